//! Parses and prints UTC offsets. An offset has up to three parts: hours, minutes and seconds.

/// How an offset is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OffsetStyle {
    pub separator: &'static str,
    /// Whether an hour below 10 has a leading zero.
    pub pads_hour: bool,
    /// The number of parts that a parsed text must have. The remaining parts are optional.
    pub min_parsed_parts: usize,
    /// The number of parts that are always printed. Trailing zero parts beyond these are omitted.
    pub min_printed_parts: usize,
    pub max_parts: usize,
}

impl OffsetStyle {
    /// `+01:00` or `+01:00:30`, as in a zone's id.
    pub const ID: Self = Self::new(":", 2, 3);

    pub const fn new(separator: &'static str, min_parts: usize, max_parts: usize) -> Self {
        Self {
            separator,
            pads_hour: true,
            min_parsed_parts: min_parts,
            min_printed_parts: min_parts,
            max_parts,
        }
    }

    /// Parses a signed offset at the start of `text`. Returns the offset in seconds, and the
    /// remaining text.
    pub fn parse(self, text: &str) -> Option<(i64, &str)> {
        let digits = text.strip_prefix(['+', '-'])?;
        let short_hour = || parse_digits(digits, 1).filter(|_| !self.pads_hour);
        let (hours, mut rest) =
            parse_digits(digits, 2).or_else(short_hour).filter(|it| it.0 <= 23)?;

        let mut seconds = hours * 3600;
        let mut parts = 1;
        while parts < self.max_parts
            && let Some((value @ ..=59, after)) =
                rest.strip_prefix(self.separator).and_then(|it| parse_digits(it, 2))
        {
            seconds += if parts == 1 { value * 60 } else { value };
            rest = after;
            parts += 1;
        }

        let seconds = if text.starts_with('-') { -seconds } else { seconds };
        (parts >= self.min_parsed_parts).then_some((seconds, rest))
    }

    /// Prints an offset. Returns `None` if every part that this style shows is zero, because each
    /// pattern letter has its own text for that case, such as `Z`.
    pub fn print(self, seconds: i64) -> Option<String> {
        let magnitude = seconds.abs();
        let parts = &[magnitude / 3600, magnitude / 60 % 60, magnitude % 60][..self.max_parts];
        let count = self.min_printed_parts.max(parts.iter().rposition(|part| *part != 0)? + 1);
        let sign = if seconds < 0 { '-' } else { '+' };
        let width = 1 + usize::from(self.pads_hour);
        let hours = format!("{sign}{:0width$}", parts[0]);
        let later = parts[1..count].iter().map(|part| format!("{}{part:02}", self.separator));
        Some(std::iter::once(hours).chain(later).collect())
    }
}

/// Reads exactly `count` digits.
fn parse_digits(text: &str, count: usize) -> Option<(i64, &str)> {
    let (digits, rest) = text.split_at_checked(count)?;
    digits.bytes().all(|it| it.is_ascii_digit()).then_some((digits.parse().ok()?, rest))
}
