//! The proleptic Gregorian calendar, over Java's range of years.
//!
//! `jiff` stops at the year 9999, and Java at 999,999,999. The calendar repeats every 400 years, so
//! a date is shifted into `jiff`'s range by a multiple of that cycle, and the result is shifted
//! back.

use jiff::{SignedDuration, civil};

use crate::{Error, Result};

pub(crate) const MAX_YEAR: i64 = 999_999_999;
pub(crate) const SECONDS_PER_DAY: i64 = 86_400;
pub(crate) const NANOS_PER_MILLI: i64 = 1_000_000;
pub(crate) const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub(crate) const DAYS_PER_CYCLE: i64 = 146_097;
const YEARS_PER_CYCLE: i64 = 400;
const EPOCH: civil::DateTime = civil::DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// A date, as days since 1970-01-01.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Date(pub(crate) i64);

impl Date {
    pub(crate) fn new(year: i64, month: i64, day: i64) -> Option<Self> {
        let (month, day) = (month.try_into().ok()?, day.try_into().ok()?);
        let date = civil::Date::new(year.rem_euclid(YEARS_PER_CYCLE) as i16, month, day).ok()?;
        (-MAX_YEAR..=MAX_YEAR).contains(&year).then(|| Self::in_cycle_of(year, date))
    }

    /// Like `new`, but clamps a day past the end of the month to the month's last day.
    pub(crate) fn clamped(year: i64, month: i64, day: i64) -> Option<Self> {
        (day.min(28)..=day.min(31)).rev().find_map(|day| Self::new(year, month, day))
    }

    pub(crate) fn of_year_day(year: i64, day: i64) -> Option<Self> {
        let date = Self::new(year, 1, 1)?.plus_days(day.clamp(0, 367) - 1);
        (date.year() == year).then_some(date)
    }

    /// Returns the first day of a month. A month outside 1 to 12 carries into the year.
    pub(crate) fn first_of_month(year: i64, month: i64) -> Self {
        let year = year + (month - 1).div_euclid(12);
        let month = (month - 1).rem_euclid(12) as i8 + 1;
        Self::in_cycle_of(year, civil::date(year.rem_euclid(YEARS_PER_CYCLE) as i16, month, 1))
    }

    /// Shifts `date`, which must be in the years 0 to 399, into the 400-year cycle that contains
    /// `year`.
    fn in_cycle_of(year: i64, date: civil::Date) -> Self {
        Self(Self::from(date).0 + year.div_euclid(YEARS_PER_CYCLE) * DAYS_PER_CYCLE)
    }

    /// The year, month and day.
    pub(crate) fn year_month_day(self) -> (i64, i64, i64) {
        let days = SignedDuration::from_hours(24 * self.0.rem_euclid(DAYS_PER_CYCLE));
        let date = EPOCH.date().saturating_add(days);
        let year = i64::from(date.year()) + self.0.div_euclid(DAYS_PER_CYCLE) * YEARS_PER_CYCLE;
        (year, date.month().into(), date.day().into())
    }

    pub(crate) fn year(self) -> i64 {
        self.year_month_day().0
    }

    /// Returns the day of the week, from 1 for Monday to 7 for Sunday.
    pub(crate) fn weekday(self) -> i64 {
        // 1970-01-01 was a Thursday.
        (self.0 + 3).rem_euclid(7) + 1
    }

    pub(crate) fn plus_days(self, days: i64) -> Self {
        Self(self.0 + days)
    }

    /// Returns the first date on or after this one that falls on `weekday`.
    pub(crate) fn next_or_same(self, weekday: i64) -> Self {
        self.plus_days((weekday - self.weekday()).rem_euclid(7))
    }

    /// Combines this date with a time of day, in nanoseconds since midnight. A time outside the day
    /// carries into the date.
    pub fn at_time(self, nano_of_day: i64) -> DateTime {
        DateTime {
            seconds: self.0 * SECONDS_PER_DAY + nano_of_day.div_euclid(NANOS_PER_SECOND),
            nanos: nano_of_day.rem_euclid(NANOS_PER_SECOND),
        }
    }
}

impl From<civil::Date> for Date {
    fn from(date: civil::Date) -> Self {
        Self(date.duration_since(EPOCH.date()).as_secs() / SECONDS_PER_DAY)
    }
}

/// A date and a time of day, without a zone. An instant is its date and time in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DateTime {
    /// Seconds since 1970-01-01T00:00.
    pub(crate) seconds: i64,
    pub(crate) nanos: i64,
}

impl DateTime {
    /// The instant this many milliseconds after the epoch.
    pub fn from_millis(millis: i64) -> Self {
        Self { seconds: millis.div_euclid(1000), nanos: millis.rem_euclid(1000) * NANOS_PER_MILLI }
    }

    /// The instant this many nanoseconds after the epoch. The seconds must fit in 64 bits.
    pub fn from_nanos(nanos: i128) -> Self {
        let per_second = i128::from(NANOS_PER_SECOND);
        Self {
            seconds: nanos.div_euclid(per_second) as i64,
            nanos: nanos.rem_euclid(per_second) as i64,
        }
    }

    /// Converts to nanoseconds since the epoch.
    pub fn to_nanos(self) -> i128 {
        i128::from(self.seconds) * i128::from(NANOS_PER_SECOND) + i128::from(self.nanos)
    }

    /// Converts to milliseconds since the epoch, rounding down.
    pub fn to_millis(self) -> Result<i64> {
        let millis = i128::from(self.seconds) * 1000 + i128::from(self.nanos / NANOS_PER_MILLI);
        millis.try_into().map_err(|_| Error::OUT_OF_RANGE)
    }

    /// The date.
    pub fn date(self) -> Date {
        Date(self.seconds.div_euclid(SECONDS_PER_DAY))
    }

    /// The nanoseconds since midnight.
    pub fn nano_of_day(self) -> i64 {
        self.seconds.rem_euclid(SECONDS_PER_DAY) * NANOS_PER_SECOND + self.nanos
    }

    pub(crate) fn plus_seconds(self, seconds: i64) -> Self {
        Self { seconds: self.seconds + seconds, ..self }
    }
}

impl From<civil::DateTime> for DateTime {
    fn from(time: civil::DateTime) -> Self {
        let since_midnight = time.time().duration_since(civil::Time::midnight());
        Date::from(time.date()).at_time(since_midnight.as_nanos() as i64)
    }
}

impl TryFrom<DateTime> for civil::DateTime {
    type Error = Error;

    fn try_from(time: DateTime) -> Result<Self> {
        let since_epoch = SignedDuration::new(time.seconds, time.nanos as i32);
        EPOCH.checked_add(since_epoch).map_err(|_| Error::unsupported("a year beyond 9999"))
    }
}

/// The rules for numbering weeks, like Java's `WeekFields`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WeekFields {
    first_weekday: i64,
    /// The minimum number of days that week 1 must have within its year or month.
    min_days: i64,
}

impl WeekFields {
    pub const ISO: Self = Self { first_weekday: 1, min_days: 4 };
    pub const US: Self = Self { first_weekday: 7, min_days: 1 };

    /// The position of a weekday in the week, from 1.
    pub fn local_day_of_week(self, weekday: i64) -> i64 {
        (weekday - self.first_weekday).rem_euclid(7) + 1
    }

    /// The inverse of `local_day_of_week`.
    pub fn weekday(self, local_day_of_week: i64) -> i64 {
        (self.first_weekday + local_day_of_week - 2).rem_euclid(7) + 1
    }

    /// Returns the first day of week number `week`, in the year or month that begins on `first`.
    pub fn week_start(self, first: Date, week: i64) -> Date {
        first
            .plus_days(self.min_days - 7)
            .next_or_same(self.first_weekday)
            .plus_days(7 * (week - 1))
    }

    /// Returns the week number of `date`, in the year or month that begins on `first`. Days before
    /// week 1 are in week 0.
    pub fn week_number(self, first: Date, date: Date) -> i64 {
        (date.0 - self.week_start(first, 1).0).div_euclid(7) + 1
    }

    /// Returns the week-based year of `date` and its week number in that year. Around 1 January,
    /// the week-based year can differ from the calendar year.
    pub fn year_and_week(self, date: Date) -> (i64, i64) {
        let in_year = |year| (year, self.week_number(Date::first_of_month(year, 1), date));
        let year = date.year();
        let later = [year + 1, year].into_iter().map(in_year).find(|(_, week)| *week >= 1);
        later.unwrap_or_else(|| in_year(year - 1))
    }
}
