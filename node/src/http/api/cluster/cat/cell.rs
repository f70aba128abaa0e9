//! The values in a table. They keep their types, so that rows sort by quantity and not by text.

use crate::http::wire::error::Result;
use crate::http::wire::params::Params;

const BYTE_UNITS: [(&str, u64); 6] =
    [("b", 1), ("kb", 1 << 10), ("mb", 1 << 20), ("gb", 1 << 30), ("tb", 1 << 40), ("pb", 1 << 50)];
/// In nanoseconds.
const TIME_UNITS: [(&str, u64); 7] = [
    ("nanos", 1),
    ("micros", 1000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
    ("d", 86_400_000_000_000),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cell {
    /// The value is unknown, or does not apply.
    Empty,
    Number(i128),
    Bytes(u64),
    Millis(u64),
    Text(String),
}

pub(super) type Row = Vec<Cell>;

impl Cell {
    pub fn text(value: impl ToString) -> Self {
        Self::Text(value.to_string())
    }

    pub fn number(value: impl TryInto<i128>) -> Self {
        value.try_into().map_or(Self::Empty, Self::Number)
    }

    /// The text, or a dash if there is none.
    pub fn text_or_dash(value: Option<impl ToString>) -> Self {
        value.map_or_else(|| Self::text("-"), Self::text)
    }

    pub fn format(&self, units: Units) -> Option<String> {
        Some(match self {
            Self::Empty => return None,
            Self::Number(number) => number.to_string(),
            Self::Bytes(bytes) => in_unit(*bytes, units.bytes, &BYTE_UNITS),
            Self::Millis(ms) => in_unit(ms.saturating_mul(1_000_000), units.nanos, &TIME_UNITS),
            Self::Text(text) => text.clone(),
        })
    }
}

impl From<Option<Cell>> for Cell {
    fn from(cell: Option<Cell>) -> Self {
        cell.unwrap_or(Self::Empty)
    }
}

/// The units that a request asks for. Without one, each value gets the unit that suits it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Units {
    bytes: Option<u64>,
    nanos: Option<u64>,
}

impl Units {
    pub fn from_params(params: &mut Params<'_>) -> Result<Self> {
        // A unit of size may omit its `b`.
        let short = BYTE_UNITS[1..].iter().map(|(name, size)| (&name[..1], *size));
        let byte_units: Vec<_> = BYTE_UNITS.into_iter().chain(short).collect();
        Ok(Self {
            bytes: params.choice("bytes", &byte_units)?,
            nanos: params.choice("time", &TIME_UNITS)?,
        })
    }
}

/// Prints a whole number of the chosen unit, or else up to one decimal of the largest unit that
/// fits, with its name.
fn in_unit(value: u64, chosen: Option<u64>, units: &[(&str, u64)]) -> String {
    if let Some(unit) = chosen {
        return (value / unit).to_string();
    }
    let (name, unit) = units.iter().rfind(|(_, unit)| value >= *unit).unwrap_or(&units[0]);
    match value % unit * 10 / unit {
        0 => format!("{}{name}", value / unit),
        tenths => format!("{}.{tenths}{name}", value / unit),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_is_rounded_down_in_its_unit() {
        let cells = [0, 1023, 1024, 1535, 5 << 30].map(Cell::Bytes).into_iter();
        let cells: Row = cells.chain([Cell::Millis(90_000)]).collect();
        let format = |units| Vec::from_iter(cells.iter().filter_map(|it| it.format(units)));
        assert_eq!(
            format(Units { bytes: None, nanos: None }),
            ["0b", "1023b", "1kb", "1.4kb", "5gb", "1.5m"]
        );
        assert_eq!(
            format(Units { bytes: Some(1024), nanos: Some(1_000_000_000) }),
            ["0", "0", "1", "1", "5242880", "90"]
        );
    }
}
