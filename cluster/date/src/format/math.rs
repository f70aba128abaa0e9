//! Date math, such as the `-1d/d` of `now-1d/d`.

use super::RoundDirection;
use crate::calendar::{Date, DateTime, NANOS_PER_SECOND};
use crate::{Error, Result, Zone};

#[derive(Clone, Copy)]
enum Unit {
    Months(i64),
    Days(i64),
    Seconds(i64),
}

/// Applies the operations in `math` to an instant, from left to right, using the calendar of
/// `zone`.
pub(super) fn apply(
    start: DateTime,
    math: &str,
    rounding: RoundDirection,
    zone: &Zone,
) -> Result<DateTime> {
    let invalid = || Error::invalid(format!("[{math}] is not valid date math"));
    let mut time = ZonedInstant { instant: start, zone };
    let mut chars = math.chars().peekable();
    while let Some(operator) = chars.next() {
        let digits: String = std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)).collect();
        let count: i32 =
            if digits.is_empty() { 1 } else { digits.parse().map_err(|_| invalid())? };
        let unit = match chars.next() {
            Some('y') => Unit::Months(12),
            Some('M') => Unit::Months(1),
            Some('w') => Unit::Days(7),
            Some('d') => Unit::Days(1),
            Some('h' | 'H') => Unit::Seconds(3600),
            Some('m') => Unit::Seconds(60),
            Some('s') => Unit::Seconds(1),
            _ => return Err(invalid()),
        };

        time = match (operator, count, rounding) {
            ('+', ..) => time.plus(count.into(), unit)?,
            ('-', ..) => time.plus(-i64::from(count), unit)?,
            ('/', 1, RoundDirection::Down) => time.start_of(unit),
            ('/', 1, RoundDirection::Up) => {
                let next = time.start_of(unit).plus(1, unit)?.instant;
                ZonedInstant { instant: next.date().at_time(next.nano_of_day() - 1), zone }
            }
            _ => return Err(invalid()),
        };

        // Fail as soon as the time is out of range, so that the next operation cannot overflow.
        time.instant.to_millis()?;
    }
    Ok(time.instant)
}

#[derive(Clone, Copy)]
struct ZonedInstant<'a> {
    instant: DateTime,
    zone: &'a Zone,
}

impl ZonedInstant<'_> {
    fn local(self) -> DateTime {
        self.instant.plus_seconds(self.zone.offset_at(self.instant))
    }

    /// Moves to another local time. If that time occurs twice, keeps the current offset, as Java
    /// does.
    fn with_local(self, local: DateTime) -> Self {
        let offset = self.zone.offset_at(self.instant);
        Self { instant: self.zone.to_instant(local, Some(offset)), ..self }
    }

    fn with_date(self, date: Date) -> Self {
        self.with_local(date.at_time(self.local().nano_of_day()))
    }

    /// Adds `count` units. Days and months move the local date, and shorter units move the instant,
    /// so adding a day across a daylight saving change keeps the time of day.
    fn plus(self, count: i64, unit: Unit) -> Result<Self> {
        let date = self.local().date();
        Ok(match unit {
            Unit::Months(months) => {
                let (year, month, day) = date.year_month_day();
                let (year, month, _) =
                    Date::first_of_month(year, month + count * months).year_month_day();
                self.with_date(Date::clamped(year, month, day).ok_or(Error::OUT_OF_RANGE)?)
            }
            Unit::Days(days) => self.with_date(date.plus_days(count * days)),
            Unit::Seconds(seconds) => {
                Self { instant: self.instant.plus_seconds(count * seconds), ..self }
            }
        })
    }

    /// Rounds down to the start of the unit, in local time. Weeks start on Monday.
    fn start_of(self, unit: Unit) -> Self {
        let local = self.local();
        let date = local.date();
        let (year, month, _) = local.date().year_month_day();
        let first_day = match unit {
            Unit::Months(months) => Date::first_of_month(year, month - (month - 1) % months),
            Unit::Days(days) => date.plus_days(-((date.weekday() - 1) % days)),
            Unit::Seconds(seconds) => {
                let nanos = local.nano_of_day();
                return self.with_local(date.at_time(nanos - nanos % (seconds * NANOS_PER_SECOND)));
            }
        };
        self.with_date(first_day).with_local(first_day.at_time(0))
    }
}
