//! `ChronoField`: reads and sets the individual fields of a date and time.

use super::{ChronoUnit, Temporal};
use crate::data::ValueKind;
use crate::error::{DATE_TIME, Fault, InterpResult};

pub const FIELD_NAMES: &str = "YEAR MONTH_OF_YEAR DAY_OF_MONTH DAY_OF_YEAR DAY_OF_WEEK EPOCH_DAY \
    HOUR_OF_DAY MINUTE_OF_HOUR SECOND_OF_MINUTE MILLI_OF_SECOND NANO_OF_SECOND INSTANT_SECONDS";
pub const DAY_NAMES: &str = "MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY";
pub const MONTH_NAMES: &str =
    "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER";

const SECONDS_PER_DAY: i64 = 24 * 3600;

impl Temporal {
    /// Returns the value of `field`, which must be one of [`FIELD_NAMES`].
    pub fn get(&self, field: &str) -> i64 {
        self.value_and_unit(field).0
    }

    /// Sets a field by adding the difference in the field's unit. As in Java, a day that does not
    /// exist in the new month is clamped to the month's last day.
    pub fn with(&self, field: &str, value: i64) -> InterpResult<Temporal> {
        let (old, unit) = self.value_and_unit(field);
        let local = unit
            .span(value.saturating_sub(old))
            .and_then(|span| Ok(self.zoned.datetime().checked_add(span)?))
            .map_err(|fault| match (field, value) {
                ("YEAR" | "EPOCH_DAY" | "INSTANT_SECONDS", _) | ("DAY_OF_WEEK", 1..=7) => fault,
                // No other valid value changes the year, so Java rejects this one too.
                _ => fault.catchable(),
            })?;
        let moved = match field {
            "INSTANT_SECONDS" => self.plus(unit.span(value.saturating_sub(old))?)?,
            _ => self.with_local(local)?,
        };

        // An out-of-range value has carried into the next field, so it does not read back. Check
        // the local time too, because the zone may have moved a valid time out of a gap.
        let unzoned = Temporal::of_local(ValueKind::LocalDateTime, local, &self.zone())?;
        if unzoned.get(field) != value && moved.get(field) != value {
            return Err(Fault::new(DATE_TIME, format!("[{value}] is not a valid [{field}]")));
        }
        Ok(moved)
    }

    fn value_and_unit(&self, field: &str) -> (i64, ChronoUnit) {
        let zoned = &self.zoned;
        // `jiff` rounds towards zero, whereas Java rounds down.
        let seconds =
            zoned.timestamp().as_second() - i64::from(zoned.timestamp().subsec_nanosecond() < 0);
        match field {
            "YEAR" => (zoned.year().into(), ChronoUnit::YEARS),
            "MONTH_OF_YEAR" => (zoned.month().into(), ChronoUnit::MONTHS),
            "DAY_OF_MONTH" => (zoned.day().into(), ChronoUnit::DAYS),
            "DAY_OF_YEAR" => (zoned.day_of_year().into(), ChronoUnit::DAYS),
            "DAY_OF_WEEK" => (zoned.weekday().to_monday_one_offset().into(), ChronoUnit::DAYS),
            "EPOCH_DAY" => (
                (seconds + i64::from(zoned.offset().seconds())).div_euclid(SECONDS_PER_DAY),
                ChronoUnit::DAYS,
            ),
            "HOUR_OF_DAY" => (zoned.hour().into(), ChronoUnit::HOURS),
            "MINUTE_OF_HOUR" => (zoned.minute().into(), ChronoUnit::MINUTES),
            "SECOND_OF_MINUTE" => (zoned.second().into(), ChronoUnit::SECONDS),
            "MILLI_OF_SECOND" => (zoned.millisecond().into(), ChronoUnit::MILLIS),
            "NANO_OF_SECOND" => (zoned.subsec_nanosecond().into(), ChronoUnit::NANOS),
            "INSTANT_SECONDS" => (seconds, ChronoUnit::SECONDS),
            _ => unreachable!("only the listed fields have values"),
        }
    }
}
