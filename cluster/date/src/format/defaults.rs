//! Converts parsed fields to an instant, using defaults for the fields that the text omits.
//!
//! OpenSearch silently drops a field that Java cannot combine with the others: the time in
//! `yyyy-MM-dd hh:mm`, or the month and day in `YYYY-MM-dd`. Pawl uses such a field if its meaning
//! is unambiguous, and otherwise rejects the text.

use super::RoundDirection;
use crate::calendar::{Date, DateTime, WeekFields};
use crate::field::Field::{self, *};
use crate::field::{FieldValues, nano_of_day};
use crate::pattern::ParsedFields;
use crate::{Error, Result, Zone};

/// Returns the instant that `parsed` denotes. `is_custom` is false for a built-in format.
pub(super) fn to_instant(
    parsed: &ParsedFields,
    is_custom: bool,
    rounding: RoundDirection,
    default_zone: &Zone,
) -> Result<DateTime> {
    let fields = &parsed.fields;
    let is_present = |field: &Field| fields.has(*field);
    let date = match parsed.date {
        Some(date) => date,
        None if parsed.time.is_some()
            || [Year, YearOfEra, WeekBasedYear, Month].iter().any(is_present) =>
        {
            date_with_defaults(fields, is_custom)?
        }
        None => return Err(Error::invalid("it has no year, month or time of day")),
    };

    // A missing time field takes its lowest value, or its highest when rounding up.
    let or_default = |field: Field| {
        let default = if rounding == RoundDirection::Up { *field.range().end() } else { 0 };
        fields.get(field).unwrap_or(default)
    };
    let hour = or_default(if fields.has(HourOfAmPm) && !fields.has(HourOfDay) {
        HourOfAmPm
    } else {
        HourOfDay
    });
    let local =
        date.at_time(nano_of_day(hour, or_default(Minute), or_default(Second), or_default(Nano)));

    match (&parsed.zone, fields.get_checked(OffsetSeconds)?) {
        // OpenSearch parses the text as UTC first, so it prefers offset 0 if the local time occurs
        // twice.
        (None, None) => Ok(default_zone.to_instant(local, Some(0))),
        (None, Some(offset)) => Ok(local.plus_seconds(-offset)),
        (Some(zone), offset) => {
            let instant = zone.to_instant(local, None);
            match offset.is_none_or(|offset| local.plus_seconds(-offset) == instant) {
                true => Ok(instant),
                false => Err(Error::unsupported("a zone together with a different offset")),
            }
        }
    }
}

/// Builds a date from fields that Java's resolver could not combine. The year defaults to 1970, and
/// the month, week and day to 1.
fn date_with_defaults(fields: &FieldValues, is_custom: bool) -> Result<Date> {
    // In a custom pattern without a week, `YYYY` is the common mistake for `yyyy`.
    let is_week_date = fields.has(WeekOfYear) || !is_custom;
    let week_year = fields.get_checked(WeekBasedYear)?;
    let year = fields.get(Year).or(fields.get(YearOfEra)).or(week_year.filter(|_| !is_week_date));
    let (month, day) = (fields.get(Month), fields.get(DayOfMonth));
    let date = match (year, month.zip(day), fields.get(DayOfYear), week_year) {
        (Some(year), Some((month, day)), ..) => {
            return Date::new(year, month, day).ok_or(Error::NO_SUCH_DATE);
        }
        (Some(year), _, Some(day), _) => {
            return Date::of_year_day(year, day).ok_or(Error::NO_SUCH_DATE);
        }
        (.., Some(year)) if is_week_date => {
            let week = fields.get_checked(WeekOfYear)?.unwrap_or(1);
            WeekFields::ISO.week_start(Date::first_of_month(year, 1), week)
        }
        _ => Date::new(year.unwrap_or(1970), month.unwrap_or(1), day.unwrap_or(1))
            .ok_or(Error::NO_SUCH_DATE)?,
    };

    // These fields may have been ignored above. Reject the text if one of them contradicts the
    // date.
    let unused = [Quarter, WeekOfYear, WeekOfMonth, AlignedWeekOfMonth, DayOfYear];
    let differs = |field: &&Field| {
        fields.has(**field) && fields.get(**field) != field.value_on_date(date, WeekFields::ISO)
    };
    match unused.iter().find(differs) {
        Some(field) => Err(Error::unsupported(format!("deriving a date from this {field:?}"))),
        None => Ok(date),
    }
}
