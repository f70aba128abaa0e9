//! Prints the items of a pattern.

use super::TemporalParts;
use super::item::{Item, NumberItem, NumberStyle};
use crate::field::Field;
use crate::{Error, Locale, Result, zone_name};

/// Appends the items to `out`. Returns false if an item needs a part that is missing from `parts`.
pub(super) fn print_items(
    items: &[Item],
    parts: &TemporalParts,
    locale: Locale,
    out: &mut String,
) -> Result<bool> {
    for item in items {
        match print_item(item, parts, locale)? {
            Some(text) => *out += &text,
            None => return Ok(false),
        }
    }
    Ok(true)
}

fn print_item(item: &Item, parts: &TemporalParts, locale: Locale) -> Result<Option<String>> {
    let value = |field: Field| match field.is_date_based() {
        true => field.value_on_date(parts.date?, locale.week_fields()),
        false => field.value_at_time(parts.time?),
    };
    let zone = parts.zone.as_ref();
    Ok(match item {
        Item::Literal(char) => Some(char.to_string()),
        Item::Number(number) => {
            value(number.field).map(|it| print_number(number, it)).transpose()?
        }
        Item::Text(field, style) => value(*field).map(|it| locale.name(*field, *style, it).into()),
        Item::Offset { style, zero } => {
            parts.offset.map(|it| style.print(it).unwrap_or_else(|| (*zero).into()))
        }
        Item::GmtOffset(style) => {
            parts.offset.map(|it| format!("GMT{}", style.print(it).unwrap_or_default()))
        }
        Item::ZoneId => zone.map(ToString::to_string),
        Item::RegionId => zone.filter(|it| !it.is_offset()).map(ToString::to_string),
        Item::ZoneName { is_full } => {
            let name = |(zone, instant)| zone_name::print(zone, instant, *is_full);
            zone.zip(parts.instant()).map(name).transpose()?
        }
        Item::Padded(width, inner) => match print_item(inner, parts, locale)? {
            Some(text) if text.len() > *width => {
                return Err(Error::invalid(format!("[{text}] is wider than its padding")));
            }
            text => text.map(|text| " ".repeat(width - text.len()) + &text),
        },
        Item::Optional(inner) => {
            let mut section = String::new();
            let is_complete = print_items(inner, parts, locale, &mut section)?;
            Some(if is_complete { section } else { String::new() })
        }
    })
}

fn print_number(number: &NumberItem, value: i64) -> Result<String> {
    let NumberItem { field, style, min_digits, max_digits, .. } = *number;
    let magnitude = match style {
        NumberStyle::Fraction => {
            let all = format!("{value:09}");
            let count = all.trim_end_matches('0').len().clamp(min_digits, max_digits);
            let point = if min_digits == 0 && count > 0 { "." } else { "" };
            return Ok(format!("{point}{}", &all[..count]));
        }
        NumberStyle::TwoDigitYear => return Ok(format!("{:02}", value.abs() % 100)),
        _ => format!("{:0min_digits$}", value.abs()),
    };
    if magnitude.len() > max_digits {
        return Err(Error::invalid(format!("the {field:?} {value} has too many digits to print")));
    }
    Ok(match style {
        _ if value < 0 => format!("-{magnitude}"),
        NumberStyle::SignedIfWide if magnitude.len() > min_digits => format!("+{magnitude}"),
        _ => magnitude,
    })
}
