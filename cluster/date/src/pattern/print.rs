//! Prints the items of a pattern.

use super::Temporal;
use super::item::{Form, Item, Number};
use crate::field::Field;
use crate::{Error, Locale, Result, zone_name};

/// Returns false if `temporal` lacks a part that an item needs.
pub(super) fn items(
    items: &[Item],
    temporal: &Temporal,
    locale: Locale,
    out: &mut String,
) -> Result<bool> {
    for item in items {
        match text(item, temporal, locale)? {
            Some(text) => *out += &text,
            None => return Ok(false),
        }
    }
    Ok(true)
}

fn text(item: &Item, temporal: &Temporal, locale: Locale) -> Result<Option<String>> {
    let value = |field: Field| match field.is_of_date() {
        true => field.of_date(temporal.date?, locale.weeks()),
        false => field.of_time(temporal.time?),
    };
    let zone = temporal.zone.as_ref();
    Ok(match item {
        Item::Literal(char) => Some(char.to_string()),
        Item::Number(number) => value(number.field).map(|it| digits(number, it)).transpose()?,
        Item::Text(field, style) => value(*field).map(|it| locale.name(*field, *style, it).into()),
        Item::Offset { style, zero } => {
            temporal.offset.map(|it| style.print(it).unwrap_or_else(|| (*zero).into()))
        }
        Item::GmtOffset(style) => {
            temporal.offset.map(|it| format!("GMT{}", style.print(it).unwrap_or_default()))
        }
        Item::ZoneId => zone.map(ToString::to_string),
        Item::RegionId => zone.filter(|it| !it.is_offset()).map(ToString::to_string),
        Item::ZoneName { is_full } => {
            let name = |(zone, instant)| zone_name::print(zone, instant, *is_full);
            zone.zip(temporal.instant()).map(name).transpose()?
        }
        Item::Padded(width, inner) => match text(inner, temporal, locale)? {
            Some(text) if text.len() > *width => {
                return Err(Error::invalid(format!("[{text}] is wider than its padding")));
            }
            text => text.map(|text| " ".repeat(width - text.len()) + &text),
        },
        Item::Optional(inner) => {
            let mut section = String::new();
            let is_complete = items(inner, temporal, locale, &mut section)?;
            Some(if is_complete { section } else { String::new() })
        }
    })
}

fn digits(number: &Number, value: i64) -> Result<String> {
    let Number { field, form, min_digits, max_digits, .. } = *number;
    let magnitude = match form {
        Form::Fraction => {
            let all = format!("{value:09}");
            let count = all.trim_end_matches('0').len().clamp(min_digits, max_digits);
            let point = if min_digits == 0 && count > 0 { "." } else { "" };
            return Ok(format!("{point}{}", &all[..count]));
        }
        Form::TwoDigitYear => return Ok(format!("{:02}", value.abs() % 100)),
        _ => format!("{:0min_digits$}", value.abs()),
    };
    if magnitude.len() > max_digits {
        return Err(Error::invalid(format!("the {field:?} {value} has too many digits to print")));
    }
    Ok(match form {
        _ if value < 0 => format!("-{magnitude}"),
        Form::SignedIfWide if magnitude.len() > min_digits => format!("+{magnitude}"),
        _ => magnitude,
    })
}
