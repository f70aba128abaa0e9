//! `ChronoUnit`.

use jiff::civil::DateTimeRound;
use jiff::{RoundMode, SignedDuration, Span};

use super::{Moment, out_of_range};
use crate::error::{DATE_TIME, Fault, Outcome};

/// The names of the units, in the order of [`Unit::ALL`].
pub const UNITS: &str = "NANOS MICROS MILLIS SECONDS MINUTES HOURS DAYS WEEKS MONTHS YEARS";

/// A unit of time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Unit(jiff::Unit);

impl Unit {
    pub const NANOS: Unit = Unit(jiff::Unit::Nanosecond);
    pub const MICROS: Unit = Unit(jiff::Unit::Microsecond);
    pub const MILLIS: Unit = Unit(jiff::Unit::Millisecond);
    pub const SECONDS: Unit = Unit(jiff::Unit::Second);
    pub const MINUTES: Unit = Unit(jiff::Unit::Minute);
    pub const HOURS: Unit = Unit(jiff::Unit::Hour);
    pub const DAYS: Unit = Unit(jiff::Unit::Day);
    pub const WEEKS: Unit = Unit(jiff::Unit::Week);
    pub const MONTHS: Unit = Unit(jiff::Unit::Month);
    pub const YEARS: Unit = Unit(jiff::Unit::Year);

    const ALL: [Unit; 10] = [
        Unit::NANOS,
        Unit::MICROS,
        Unit::MILLIS,
        Unit::SECONDS,
        Unit::MINUTES,
        Unit::HOURS,
        Unit::DAYS,
        Unit::WEEKS,
        Unit::MONTHS,
        Unit::YEARS,
    ];

    /// `name` is one of [`UNITS`].
    pub fn named(name: &str) -> Unit {
        let found = UNITS.split(' ').zip(Unit::ALL).find(|(known, _)| *known == name);
        found.expect("only the listed units have values").1
    }

    pub fn span(self, count: i64) -> Outcome<Span> {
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

    /// A day counts as 24 hours. Months and years have no one length.
    pub fn duration(self, count: i64) -> Outcome<SignedDuration> {
        if self.0 > jiff::Unit::Week {
            return Err(Fault::new(DATE_TIME, "months and years have no exact duration"));
        }
        Ok(self.span(count)?.to_duration(jiff::SpanRelativeTo::days_are_24_hours())?)
    }

    /// How many whole units there are in `duration`.
    pub fn count(self, duration: SignedDuration) -> Outcome<i64> {
        i64::try_from(duration.as_nanos() / self.duration(1)?.as_nanos())
            .map_err(|_| out_of_range())
    }

    /// How many whole units lie between two moments. Days and longer go by the first one's calendar.
    pub fn between(self, start: &Moment, end: &Moment) -> Outcome<i64> {
        let (start, end) = (&start.at, end.at.with_time_zone(start.at.time_zone().clone()));
        let calendar = || start.datetime().until((self.0, end.datetime()));
        Ok(match self {
            Unit::DAYS => calendar()?.get_days().into(),
            Unit::WEEKS => calendar()?.get_weeks().into(),
            Unit::MONTHS => whole_months(start.datetime(), end.datetime()),
            Unit::YEARS => whole_months(start.datetime(), end.datetime()) / 12,
            _ => self.count(start.duration_until(&end))?,
        })
    }

    /// The start of the unit in which `moment` lies.
    pub fn truncate(self, moment: &Moment) -> Outcome<Moment> {
        let floor = DateTimeRound::new().smallest(self.0).mode(RoundMode::Floor);
        moment.with_clock(moment.at.datetime().round(floor)?)
    }
}

/// For Java a month is over when its day and time come round again, which 31 January to
/// 29 February does not reach.
fn whole_months(start: jiff::civil::DateTime, end: jiff::civil::DateTime) -> i64 {
    let months = |it: jiff::civil::DateTime| i64::from(it.year()) * 12 + i64::from(it.month());
    let (months, within) =
        (months(end) - months(start), (end.day(), end.time()).cmp(&(start.day(), start.time())));
    if within as i64 == -months.signum() { months - months.signum() } else { months }
}
