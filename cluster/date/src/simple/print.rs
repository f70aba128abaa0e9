//! Prints the items of a `SimpleDateFormat` pattern.

use super::calendar::{check_zone, field_value};
use super::item::Item;
use crate::field::Field;
use crate::offset::OffsetStyle;
use crate::{DateTime, Locale, Result, Zone, zone_name};

pub(super) fn print_items(
    items: &[Item],
    instant: DateTime,
    zone: &Zone,
    locale: Locale,
) -> Result<String> {
    check_zone(zone, instant)?;
    let offset = zone.offset_at(instant);
    let value = |field| field_value(field, instant.plus_seconds(offset), locale.week_fields());
    let text = |item: &Item| {
        Ok(match *item {
            Item::Literal(char) => char.into(),
            Item::Number(year @ (Field::YearOfEra | Field::WeekBasedYear), 2) => {
                format!("{:02}", value(year)? % 100)
            }
            Item::Number(field, width) => {
                let digits = value(field)?.to_string();
                "0".repeat(width.saturating_sub(digits.len())) + &digits
            }
            Item::Text(field, style) => locale.name(field, style, value(field)?).into(),
            Item::ZoneName { is_full } if zone.is_offset() => match offset {
                0 => zone_name::print(&Zone::NAMED_UTC, instant, is_full)?,
                _ => format!("GMT{zone}"),
            },
            Item::ZoneName { is_full } => zone_name::print(zone, instant, is_full)?,
            Item::Rfc822Offset => {
                OffsetStyle::new("", 2, 2).print(offset).unwrap_or("+0000".into())
            }
            Item::IsoOffset(style) => style.print(offset).unwrap_or("Z".into()),
        })
    };
    items.iter().map(text).collect::<Result<String>>()
}
