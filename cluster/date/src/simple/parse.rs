//! Collects the values of fields from the start of a text, by the rules of `SimpleDateFormat`.

use super::SimpleParseOptions;
use super::item::Item;
use crate::field::Field::{self, *};
use crate::locale::{TextStyle, strip_prefix};
use crate::offset::OffsetStyle;
use crate::{Error, Locale, Result, Zone, zone_name};

/// The parsed fields, in the order of the text. A later field overrides an earlier one.
#[derive(Debug, Default)]
pub(super) struct Parsed {
    pub fields: Vec<(Field, i64)>,
    /// Whether the year was written as two digits, without its century.
    pub has_short_year: bool,
}

pub(super) fn parse_items(
    items: &[Item],
    text: &str,
    locale: Locale,
    options: &mut SimpleParseOptions,
) -> Result<Parsed> {
    let mut parsed = Parsed::default();
    let mut rest = text;
    for (index, item) in items.iter().enumerate() {
        let trimmed = || rest.trim_start_matches([' ', '\t']);
        let (field, value, after) = match *item {
            Item::Literal(expected) => {
                let is_same = |char| {
                    char == expected || options.is_lenient && is_space(char) && is_space(expected)
                };
                rest = rest.strip_prefix(is_same).ok_or(Error::MISMATCH)?;
                continue;
            }
            Item::Number(field, width) => {
                // The width applies only if another number follows directly, as in `yyyyMMdd`.
                let is_adjacent = matches!(items.get(index + 1), Some(Item::Number(..)));
                let window = if is_adjacent { rest.get(..width) } else { Some(rest) };
                let window = window.ok_or(Error::MISMATCH)?;
                let digits = window.trim_start_matches([' ', '\t']);
                let (value, length) = parse_integer(digits)?;
                if matches!(field, YearOfEra | WeekBasedYear) {
                    parsed.has_short_year = width <= 2 && length == 2 && !digits.starts_with('-');
                }
                let (field, value) = from_clock_hour(field, value, options.is_lenient)?;
                (field, value, &rest[window.len() - digits.len() + length..])
            }
            Item::Text(field, _) => {
                let (value, after) = parse_name(field, rest, locale).ok_or(Error::MISMATCH)?;
                (field, value, after)
            }
            Item::ZoneName { .. } | Item::Rfc822Offset => {
                let (seconds, after) = parse_zone(trimmed(), &mut options.zone)?;
                (OffsetSeconds, seconds, after)
            }
            Item::IsoOffset(style) => {
                let zero = trimmed().strip_prefix('Z').map(|after| (0, after));
                let (seconds, after) = zero.or(style.parse(trimmed())).ok_or(Error::MISMATCH)?;
                (OffsetSeconds, seconds, after)
            }
        };
        parsed.fields.push((field, value));
        rest = after;
    }

    // As in Java, trailing text is ignored, but a parse that consumes nothing fails.
    if rest.len() == text.len() { Err(Error::MISMATCH) } else { Ok(parsed) }
}

/// Whether `char` is one of Unicode's space separators.
fn is_space(char: char) -> bool {
    char.is_whitespace() && !char.is_control() && !matches!(char, '\u{2028}' | '\u{2029}')
}

/// Parses an integer at the start of `text`. Returns its value and its length in bytes.
fn parse_integer(text: &str) -> Result<(i64, usize)> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let rest = unsigned.trim_start_matches(|char: char| char.is_ascii_digit());
    if rest.len() == unsigned.len() && !rest.starts_with(char::is_numeric) {
        return Err(Error::MISMATCH);
    }

    // Java would also consume an exponent or non-ASCII digits. Stopping before them would silently
    // give a different value, so they are reported as unsupported.
    let exponent = rest.strip_prefix('E').map(|it| it.strip_prefix('-').unwrap_or(it));
    let has_more_digits = exponent.unwrap_or(rest).starts_with(char::is_numeric);
    let length = text.len() - rest.len();
    match text[..length].parse::<i32>() {
        Ok(value) if !has_more_digits => Ok((value.into(), length)),
        _ => Err(Error::unsupported("a field that is not a plain 32-bit integer")),
    }
}

/// Converts a clock hour (1 to 12, or 1 to 24) to the equivalent zero-based field.
fn from_clock_hour(field: Field, value: i64, is_lenient: bool) -> Result<(Field, i64)> {
    let zero_based_field = match field {
        ClockHourOfDay => HourOfDay,
        ClockHourOfAmPm => HourOfAmPm,
        _ => return Ok((field, value)),
    };
    if !is_lenient {
        field.check(value)?;
    }
    Ok((zero_based_field, if value == *field.range().end() { 0 } else { value }))
}

/// Parses a full or a short name, ignoring case.
fn parse_name(field: Field, text: &str, locale: Locale) -> Option<(i64, &str)> {
    let styles = [TextStyle::Full, TextStyle::Short];
    let mut names = styles.into_iter().flat_map(|style| locale.names(field, style));
    names.find_map(|(value, name)| Some((value, strip_prefix(text, name, true)?)))
}

/// Parses `+0100`, `GMT`, `GMT+1:00` or a zone name, and returns the offset in seconds. A name that
/// does not belong to the `current` zone replaces that zone.
fn parse_zone<'a>(text: &'a str, current: &mut Zone) -> Result<(i64, &'a str)> {
    match strip_prefix(text, "GMT", true) {
        Some(offset) if offset.starts_with(['+', '-']) => {
            let style = OffsetStyle { pads_hour: false, ..OffsetStyle::new(":", 2, 2) };
            style.parse(offset).ok_or(Error::MISMATCH)
        }
        Some(rest) => Ok((0, rest)),
        None if text.starts_with(|char: char| char.is_ascii_alphabetic()) => {
            let unsupported = || Error::unsupported("this time zone name");
            let (name, rest) = zone_name::parse(text, true).ok_or_else(unsupported)?;
            // Java tries the names of the current zone first, so `CST` can mean China Standard
            // Time.
            match zone_name::current_names(current).into_iter().find(|it| it.0 == name.name) {
                Some((_, offset)) => Ok((offset, rest)),
                None => {
                    *current = name.zone;
                    Ok((name.offset, rest))
                }
            }
        }
        None => OffsetStyle::new("", 2, 2).parse(text).ok_or(Error::MISMATCH),
    }
}
