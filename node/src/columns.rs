//! Formats tables as plain text.

/// Pads each cell to the width of its column, and appends `separator` to it. Every line must have
/// the same number of cells.
pub fn align(lines: &[Vec<&str>], separator: &str) -> String {
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<usize> = (0..lines.first().map_or(0, Vec::len)).filter_map(width).collect();
    let padded = lines.iter().map(|line| {
        let cells =
            line.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}{separator}"));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    });
    padded.collect()
}
