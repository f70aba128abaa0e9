//! `ChronoField`: the parts of a date and time, to read and to set.

use super::{Moment, Unit};
use crate::data::Kind;
use crate::error::{DATE_TIME, Fault, Outcome};

pub const FIELDS: &str = "YEAR MONTH_OF_YEAR DAY_OF_MONTH DAY_OF_YEAR DAY_OF_WEEK EPOCH_DAY \
    HOUR_OF_DAY MINUTE_OF_HOUR SECOND_OF_MINUTE MILLI_OF_SECOND NANO_OF_SECOND INSTANT_SECONDS";
pub const DAYS: &str = "MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY";
pub const MONTHS: &str =
    "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER";

const SECONDS_PER_DAY: i64 = 24 * 3600;

impl Moment {
    /// `field` is one of [`FIELDS`].
    pub fn get(&self, field: &str) -> i64 {
        self.locate(field).0
    }

    /// Sets a field by moving along its unit, so a day that the new month lacks becomes its last.
    pub fn with(&self, field: &str, value: i64) -> Outcome<Moment> {
        let (old, unit) = self.locate(field);
        let clock = self.at.datetime().checked_add(unit.span(value.saturating_sub(old))?)?;
        let moved = match field {
            "INSTANT_SECONDS" => self.plus(unit.span(value.saturating_sub(old))?)?,
            _ => self.with_clock(clock)?,
        };
        // A value out of range has carried over into the next field. The clock alone is asked too,
        // since the zone may have moved a valid time out of a gap.
        let unzoned = Moment::of_clock(Kind::LocalDateTime, clock, &self.zone())?;
        if unzoned.get(field) != value && moved.get(field) != value {
            return Err(Fault::new(DATE_TIME, format!("[{value}] is not a valid [{field}]")));
        }
        Ok(moved)
    }

    fn locate(&self, field: &str) -> (i64, Unit) {
        let at = &self.at;
        // The library rounds towards zero, and Java down.
        let seconds =
            at.timestamp().as_second() - i64::from(at.timestamp().subsec_nanosecond() < 0);
        match field {
            "YEAR" => (at.year().into(), Unit::YEARS),
            "MONTH_OF_YEAR" => (at.month().into(), Unit::MONTHS),
            "DAY_OF_MONTH" => (at.day().into(), Unit::DAYS),
            "DAY_OF_YEAR" => (at.day_of_year().into(), Unit::DAYS),
            "DAY_OF_WEEK" => (at.weekday().to_monday_one_offset().into(), Unit::DAYS),
            "EPOCH_DAY" => (
                (seconds + i64::from(at.offset().seconds())).div_euclid(SECONDS_PER_DAY),
                Unit::DAYS,
            ),
            "HOUR_OF_DAY" => (at.hour().into(), Unit::HOURS),
            "MINUTE_OF_HOUR" => (at.minute().into(), Unit::MINUTES),
            "SECOND_OF_MINUTE" => (at.second().into(), Unit::SECONDS),
            "MILLI_OF_SECOND" => (at.millisecond().into(), Unit::MILLIS),
            "NANO_OF_SECOND" => (at.subsec_nanosecond().into(), Unit::NANOS),
            "INSTANT_SECONDS" => (seconds, Unit::SECONDS),
            _ => unreachable!("only the listed fields have values"),
        }
    }
}
