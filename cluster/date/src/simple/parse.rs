//! Collects the values of fields from the start of a text, by the rules of `SimpleDateFormat`.

use super::SimpleParseOptions;
use super::item::Item;
use crate::field::Field::{self, *};
use crate::locale::{TextStyle, strip_prefix};
use crate::offset::OffsetStyle;
use crate::{Error, Locale, Result, Zone, zone_name};

/// The fields that a text gave, in order. A later one overrides an earlier one.
#[derive(Debug, Default)]
pub(super) struct Parsed {
    pub fields: Vec<(Field, i64)>,
    /// Whether the year lacks its century.
    pub has_short_year: bool,
}

pub(super) fn parse_items(
    items: &[Item],
    text: &str,
    locale: Locale,
    options: &mut SimpleParseOptions,
) -> Result<Parsed> {
    let (mut parsed, mut rest) = (Parsed::default(), text);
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
                // The width counts only where another number follows at once.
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
    if rest.len() == text.len() { Err(Error::MISMATCH) } else { Ok(parsed) }
}

/// Unicode's space separators.
fn is_space(char: char) -> bool {
    char.is_whitespace() && !char.is_control() && !matches!(char, '\u{2028}' | '\u{2029}')
}

/// Reads an integer, and returns its length too.
fn parse_integer(text: &str) -> Result<(i64, usize)> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let rest = unsigned.trim_start_matches(|char: char| char.is_ascii_digit());
    if rest.len() == unsigned.len() && !rest.starts_with(char::is_numeric) {
        return Err(Error::MISMATCH);
    }
    // Java would go on to read an exponent, or the digits of another script.
    let exponent = rest.strip_prefix('E').map(|it| it.strip_prefix('-').unwrap_or(it));
    let has_more_digits = exponent.unwrap_or(rest).starts_with(char::is_numeric);
    let length = text.len() - rest.len();
    match text[..length].parse::<i32>() {
        Ok(value) if !has_more_digits => Ok((value.into(), length)),
        _ => Err(Error::unsupported("a field that is not a plain 32-bit integer")),
    }
}

/// Restates an hour that counts from 1 as one that counts from 0.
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

/// Reads a full or a short name, in any case.
fn parse_name(field: Field, text: &str, locale: Locale) -> Option<(i64, &str)> {
    let styles = [TextStyle::Full, TextStyle::Short];
    let mut names = styles.into_iter().flat_map(|style| locale.names(field, style));
    names.find_map(|(value, name)| Some((value, strip_prefix(text, name, true)?)))
}

/// Reads `+0100`, `GMT`, `GMT+1:00` or a name, and returns an offset in seconds.
fn parse_zone<'a>(text: &'a str, current: &mut Zone) -> Result<(i64, &'a str)> {
    match strip_prefix(text, "GMT", true) {
        Some(offset) if offset.starts_with(['+', '-']) => {
            let style = OffsetStyle { pads_hour: false, ..OffsetStyle::new(":", 2, 2) };
            style.parse(offset).ok_or(Error::MISMATCH)
        }
        Some(rest) => Ok((0, rest)),
        None if text.starts_with(|char: char| char.is_ascii_alphabetic()) => {
            let unsupported = || Error::unsupported("this name of a time zone");
            let (name, rest) = zone_name::parse(text, true).ok_or_else(unsupported)?;
            // Java tries the names of the current zone first, so `CST` may be China's.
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
