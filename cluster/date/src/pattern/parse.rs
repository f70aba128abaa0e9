//! The first phase of parsing: collects field values from a text.
//!
//! Each parsing function returns the remaining text, or `None` if the text does not match.

use super::ParsedFields;
use super::item::{Item, NumberItem, NumberStyle};
use crate::field::{Field, FieldValues};
use crate::locale::{TextStyle, strip_prefix};
use crate::{Locale, Zone, zone_name};

pub(super) struct Parser {
    pub locale: Locale,
    pub ignores_case: bool,
}

impl Parser {
    pub fn items<'a>(
        &self,
        items: &[Item],
        text: &'a str,
        out: &mut ParsedFields,
    ) -> Option<&'a str> {
        let mut rest = text;
        for item in items {
            rest = match item {
                Item::Literal(char) => self.literal(*char, rest)?,
                Item::Number(number) => {
                    self::parse_number(number, rest, self.locale, &mut out.fields)?
                }
                Item::Optional(inner) if self.cannot_start(inner, rest) => rest,
                Item::Optional(inner) => {
                    // If the section does not match, discard anything that it has parsed.
                    let before = (out.fields.present, out.zone.clone(), out.name_offset);
                    self.items(inner, rest, out).unwrap_or_else(|| {
                        (out.fields.present, out.zone, out.name_offset) = before;
                        rest
                    })
                }
                Item::Padded(width, inner) => {
                    let (padded, after) = rest.split_at_checked(*width)?;
                    let inner = std::slice::from_ref(&**inner);
                    self.items(inner, padded.trim_start_matches(' '), out)?
                        .is_empty()
                        .then_some(after)?
                }
                Item::Text(field, style) => self.name(*field, *style, rest, &mut out.fields)?,
                Item::Offset { style, zero } => {
                    let zero = strip_prefix(rest, zero, self.ignores_case).map(|rest| (0, rest));
                    let (seconds, rest) = zero.or_else(|| style.parse(rest))?;
                    out.fields.set(Field::OffsetSeconds, seconds).then_some(rest)?
                }
                Item::GmtOffset(style) => {
                    let rest = rest.strip_prefix("GMT")?;
                    let (seconds, rest) =
                        if rest.starts_with(['+', '-']) { style.parse(rest)? } else { (0, rest) };
                    out.fields.set(Field::OffsetSeconds, seconds).then_some(rest)?
                }
                Item::ZoneId | Item::RegionId => parse_zone_id(rest, out)?,
                Item::ZoneName { is_full } => parse_zone_id_or_name(rest, *is_full, out)?,
            };
        }
        Some(rest)
    }

    /// A cheap check that skips most absent optional sections without attempting to parse them.
    fn cannot_start(&self, items: &[Item], text: &str) -> bool {
        match items.first() {
            Some(Item::Literal(char)) => self.literal(*char, text).is_none(),
            _ => text.is_empty(),
        }
    }

    fn literal<'a>(&self, expected: char, text: &'a str) -> Option<&'a str> {
        text.strip_prefix(|char: char| {
            char == expected || self.ignores_case && char.eq_ignore_ascii_case(&expected)
        })
    }

    fn name<'a>(
        &self,
        field: Field,
        style: TextStyle,
        text: &'a str,
        fields: &mut FieldValues,
    ) -> Option<&'a str> {
        let longest = |style| {
            let names = self.locale.names(field, style);
            let matches = names.filter_map(|(value, name)| {
                Some((value, name, strip_prefix(text, name, self.ignores_case)?))
            });
            // Several months share a narrow name such as `J`. Java picks the last, as does
            // `max_by_key`.
            matches.max_by_key(|(_, name, _)| name.len()).map(|(value, _, rest)| (value, rest))
        };

        // Since Java 23, the root locale's full names are the same as its short names.
        let accepts_short = style == TextStyle::Full && self.locale == Locale::Root;
        let (value, rest) =
            longest(style).or_else(|| longest(TextStyle::Short).filter(|_| accepts_short))?;
        fields.set(field, value).then_some(rest)
    }
}

fn parse_zone_id<'a>(text: &'a str, out: &mut ParsedFields) -> Option<&'a str> {
    let (zone, rest) = Zone::parse(text)?;
    out.zone = Some(zone);
    Some(rest)
}

/// Parses a zone id or a short zone name, whichever is longer. The name wins a tie. Full names are
/// not supported, so if `is_full` is set, only an id is accepted.
fn parse_zone_id_or_name<'a>(
    text: &'a str,
    is_full: bool,
    out: &mut ParsedFields,
) -> Option<&'a str> {
    let id_rest = parse_zone_id(text, out);
    match zone_name::parse(text, false).filter(|_| !is_full) {
        Some((name, rest)) if id_rest.is_none_or(|it| it.len() >= rest.len()) => {
            (out.zone, out.name_offset) = (Some(name.zone), Some(name.offset));
            Some(rest)
        }
        _ => id_rest,
    }
}

fn parse_number<'a>(
    number: &NumberItem,
    text: &'a str,
    locale: Locale,
    fields: &mut FieldValues,
) -> Option<&'a str> {
    let NumberItem { field, style, min_digits, max_digits, reserved_digits } = *number;
    let (sign, text) = match (text.as_bytes().first(), style) {
        (Some(b'-'), NumberStyle::Signed | NumberStyle::SignedIfWide) => (Some(-1), &text[1..]),
        (Some(b'+'), NumberStyle::SignedIfWide) => (Some(1), &text[1..]),
        (Some(b'.'), NumberStyle::Fraction) if min_digits == 0 => (None, &text[1..]),
        (_, NumberStyle::Fraction) if min_digits == 0 => return Some(text),
        _ => (None, text),
    };

    // Take as many digits as possible, except for those reserved for the numbers that follow.
    let window = &text.as_bytes()[..text.len().min(max_digits + reserved_digits)];
    let available = window.iter().position(|it| !it.is_ascii_digit()).unwrap_or(window.len());
    let count = min_digits.max(available.saturating_sub(reserved_digits));
    if available < min_digits {
        return None;
    }
    let (digits, rest) = text.split_at(count);
    let magnitude = digits
        .bytes()
        .try_fold(0_i64, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))?;

    let value = match (style, sign) {
        (_, Some(-1)) if magnitude == 0 => return None,
        (_, Some(-1)) => -magnitude,
        (NumberStyle::SignedIfWide, plus) if plus.is_some() != (count > min_digits) => return None,
        // The 100-year range starts at the week-based year of 2000-01-01. That day is in the last
        // ISO week of 1999.
        (NumberStyle::TwoDigitYear, _)
            if (field, locale, magnitude) == (Field::WeekBasedYear, Locale::Root, 99) =>
        {
            1999
        }
        (NumberStyle::TwoDigitYear, _) => 2000 + magnitude,
        (NumberStyle::Fraction, _) => magnitude * 10_i64.pow(9 - count as u32),
        _ => magnitude,
    };
    fields.set(field, value).then_some(rest)
}
