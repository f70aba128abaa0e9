//! Java's `GregorianCalendar`, which switches to the Julian calendar before 15 October 1582.

use crate::calendar::{Date, DateTime, WeekFields};
use crate::field::Field::{self, *};
use crate::{Error, Result, Zone};

/// 1582-10-15.
const FIRST_GREGORIAN_DAY: Date = Date(-141_427);
/// 1 March of the Julian year 0, in days since the epoch. Counting years from March puts the leap
/// day at the end of the year, which simplifies the arithmetic.
const JULIAN_ORIGIN: i64 = -719_470;
const DAYS_PER_FOUR_YEARS: i64 = 1461;

/// Returns a date in the hybrid calendar. A month or day that is out of range carries over.
pub(super) fn date(year: i64, month: i64, day: i64) -> Date {
    let gregorian = Date::first_of_month(year, month).plus_days(day - 1);
    let months = year * 12 + month - 3;
    let (year, month) = (months.div_euclid(12), months.rem_euclid(12));
    let days = (year * DAYS_PER_FOUR_YEARS).div_euclid(4) + (153 * month + 2) / 5 + day - 1;
    if gregorian >= FIRST_GREGORIAN_DAY { gregorian } else { Date(JULIAN_ORIGIN + days) }
}

fn julian_year_month_day(date: Date) -> (i64, i64, i64) {
    let quarter_days = 4 * (date.0 - JULIAN_ORIGIN) + 3;
    let year = quarter_days.div_euclid(DAYS_PER_FOUR_YEARS);
    let day_of_year = quarter_days.rem_euclid(DAYS_PER_FOUR_YEARS) / 4;
    let month = (5 * day_of_year + 2) / 153;
    (year + (month + 2) / 12, (month + 2) % 12 + 1, day_of_year - (153 * month + 2) / 5 + 1)
}

/// Returns the value of a field at a local time, in the hybrid calendar.
pub(super) fn field_value(field: Field, local: DateTime, week_fields: WeekFields) -> Result<i64> {
    let day = local.date();
    let (year, month, day_of_month) =
        if day >= FIRST_GREGORIAN_DAY { day.year_month_day() } else { julian_year_month_day(day) };
    Ok(match field {
        Era => (year >= 1).into(),
        YearOfEra => year.max(1 - year),
        Month => month,
        DayOfMonth => day_of_month,
        DayOfYear => day.0 - date(year, 1, 1).0 + 1,
        WeekBasedYear | WeekOfYear | WeekOfMonth | AlignedWeekOfMonth if year <= 1583 => {
            return Err(weeks_unsupported());
        }
        _ => field
            .value_on_date(day, week_fields)
            .or(field.value_at_time(local.nano_of_day()))
            .unwrap_or_default(),
    })
}

pub(super) fn weeks_unsupported() -> Error {
    Error::unsupported("counting weeks before 1584 with SimpleDateFormat")
}

/// Rejects a time before 1900 in a zone that has transitions. Java's legacy classes ignore
/// transitions before 1900, so their offsets differ from those of `java.time`.
pub(super) fn check_zone(zone: &Zone, time: DateTime) -> Result<()> {
    let start = Date::first_of_month(1900, 1).plus_days(1).at_time(0);
    let has_transitions = || zone.rules().following(jiff::Timestamp::MIN).next().is_some();
    match time < start && has_transitions() {
        true => {
            Err(Error::unsupported(format!("the zone [{zone}] before 1900 in SimpleDateFormat")))
        }
        false => Ok(()),
    }
}
