//! `ChronoUnit`: units of time, and arithmetic in those units.

use jiff::civil::DateTimeRound;
use jiff::{RoundMode, SignedDuration, Span};

use super::{Temporal, invalid, out_of_range};
use crate::error::{DATE_TIME, Fault, InterpResult};

/// The names of the units, in the order of `ChronoUnit::ALL`.
pub const UNIT_NAMES: &str = "NANOS MICROS MILLIS SECONDS MINUTES HOURS DAYS WEEKS MONTHS YEARS";

/// A unit of time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ChronoUnit(jiff::Unit);

impl ChronoUnit {
    pub const NANOS: ChronoUnit = ChronoUnit(jiff::Unit::Nanosecond);
    pub const MICROS: ChronoUnit = ChronoUnit(jiff::Unit::Microsecond);
    pub const MILLIS: ChronoUnit = ChronoUnit(jiff::Unit::Millisecond);
    pub const SECONDS: ChronoUnit = ChronoUnit(jiff::Unit::Second);
    pub const MINUTES: ChronoUnit = ChronoUnit(jiff::Unit::Minute);
    pub const HOURS: ChronoUnit = ChronoUnit(jiff::Unit::Hour);
    pub const DAYS: ChronoUnit = ChronoUnit(jiff::Unit::Day);
    pub const WEEKS: ChronoUnit = ChronoUnit(jiff::Unit::Week);
    pub const MONTHS: ChronoUnit = ChronoUnit(jiff::Unit::Month);
    pub const YEARS: ChronoUnit = ChronoUnit(jiff::Unit::Year);

    const ALL: [ChronoUnit; 10] = [
        ChronoUnit::NANOS,
        ChronoUnit::MICROS,
        ChronoUnit::MILLIS,
        ChronoUnit::SECONDS,
        ChronoUnit::MINUTES,
        ChronoUnit::HOURS,
        ChronoUnit::DAYS,
        ChronoUnit::WEEKS,
        ChronoUnit::MONTHS,
        ChronoUnit::YEARS,
    ];

    /// Returns the unit called `name`, which must be one of [`UNIT_NAMES`].
    pub fn by_name(name: &str) -> ChronoUnit {
        let found = UNIT_NAMES.split(' ').zip(ChronoUnit::ALL).find(|(known, _)| *known == name);
        found.expect("only the listed units have values").1
    }

    pub fn span(self, count: i64) -> InterpResult<Span> {
        let span = Span::new();
        Ok(match self.0 {
            jiff::Unit::Nanosecond => span.try_nanoseconds(count),
            jiff::Unit::Microsecond => span.try_microseconds(count),
            jiff::Unit::Millisecond => span.try_milliseconds(count),
            jiff::Unit::Second => span.try_seconds(count),
            jiff::Unit::Minute => span.try_minutes(count),
            jiff::Unit::Hour => span.try_hours(count),
            jiff::Unit::Day => span.try_days(count),
            jiff::Unit::Week => span.try_weeks(count),
            jiff::Unit::Month => span.try_months(count),
            jiff::Unit::Year => span.try_years(count),
        }?)
    }

    /// Returns the duration of `count` units. A day counts as 24 hours. Fails for months and years,
    /// which have no fixed length.
    pub fn duration(self, count: i64) -> InterpResult<SignedDuration> {
        if self.0 > jiff::Unit::Week {
            return Err(Fault::new(DATE_TIME, "months and years have no exact duration"));
        }
        Ok(self.span(count)?.to_duration(jiff::SpanRelativeTo::days_are_24_hours())?)
    }

    /// Returns the length of one unit. As in Java, a year is estimated at 365.2425 days.
    pub fn estimated_duration(self) -> InterpResult<SignedDuration> {
        const YEAR: SignedDuration = SignedDuration::from_secs(31_556_952);
        match self {
            ChronoUnit::YEARS => Ok(YEAR),
            ChronoUnit::MONTHS => Ok(YEAR / 12),
            _ => self.duration(1),
        }
    }

    /// Returns the number of complete units in `duration`.
    pub fn count(self, duration: SignedDuration) -> InterpResult<i64> {
        i64::try_from(duration.as_nanos() / self.duration(1)?.as_nanos())
            .map_err(|_| out_of_range())
    }

    /// Returns the number of complete units from `start` to `end`. Days and longer units are
    /// counted in the local time of `start`'s zone.
    pub fn between(self, start: &Temporal, end: &Temporal) -> InterpResult<i64> {
        let (start, end) =
            (&start.zoned, end.zoned.with_time_zone(start.zoned.time_zone().clone()));
        let calendar = || start.datetime().until((self.0, end.datetime()));
        Ok(match self {
            ChronoUnit::DAYS => calendar()?.get_days().into(),
            ChronoUnit::WEEKS => calendar()?.get_weeks().into(),
            ChronoUnit::MONTHS => complete_months(start.datetime(), end.datetime()),
            ChronoUnit::YEARS => complete_months(start.datetime(), end.datetime()) / 12,
            _ => self.count(start.duration_until(&end))?,
        })
    }

    /// Rounds `temporal` down to the start of this unit.
    pub fn truncate(self, temporal: &Temporal) -> InterpResult<Temporal> {
        let floor = DateTimeRound::new().smallest(self.0).mode(RoundMode::Floor);
        temporal.with_local(temporal.zoned.datetime().round(floor).map_err(invalid)?)
    }
}

/// Counts complete months as Java does. A month is complete only when the same day and time are
/// reached again, so there are none from 31 January to 29 February.
fn complete_months(start: jiff::civil::DateTime, end: jiff::civil::DateTime) -> i64 {
    let months = |it: jiff::civil::DateTime| i64::from(it.year()) * 12 + i64::from(it.month());
    let months = months(end) - months(start);
    let within = (end.day(), end.time()).cmp(&(start.day(), start.time()));
    if within as i64 == -months.signum() { months - months.signum() } else { months }
}
