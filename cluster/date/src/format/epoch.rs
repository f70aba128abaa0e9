//! The formats `epoch_second`, `epoch_millis` and `epoch_micros`.

use super::RoundDirection;
use crate::calendar::{DateTime, NANOS_PER_MILLI};

#[derive(Clone, Copy, Debug)]
pub(super) enum EpochUnit {
    Seconds,
    Millis,
    Micros,
}

impl EpochUnit {
    /// The number of fractional digits that gives nanosecond precision.
    fn fraction_digits(self) -> u32 {
        match self {
            Self::Seconds => 9,
            Self::Millis => 6,
            Self::Micros => 3,
        }
    }

    /// Parses a decimal number of this unit.
    ///
    /// With `RoundDirection::Up`, a number without a fraction means the last nanosecond of that
    /// unit.
    pub fn parse(self, text: &str, rounding: RoundDirection) -> Option<DateTime> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (integer_part, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        if !integer_part.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            return None;
        }

        let unit = 10_i128.pow(self.fraction_digits());
        let scale =
            10_i128.pow(self.fraction_digits().checked_sub(fraction.len().try_into().ok()?)?);
        let magnitude =
            i128::from(integer_part.parse::<i64>().ok().filter(|_| integer_part.len() <= 19)?)
                * unit
                + fraction.parse::<i128>().unwrap_or(0) * scale;

        let mut nanos = if text.starts_with('-') { -magnitude } else { magnitude };
        if rounding == RoundDirection::Up && !text.contains('.') {
            nanos += unit - 1;
        }
        let fits = i64::try_from(nanos.div_euclid(NANOS_PER_MILLI.into())).is_ok();
        fits.then(|| DateTime::from_nanos(nanos))
    }

    /// Prints a decimal number of this unit, with a fraction only if it needs one.
    pub fn print(self, instant: DateTime) -> String {
        let nanos = instant.to_nanos();
        let sign = if nanos < 0 { "-" } else { "" };
        let unit = 10_u128.pow(self.fraction_digits());
        let width = self.fraction_digits() as usize;
        let fraction = format!(".{:0width$}", nanos.unsigned_abs() % unit);
        format!("{sign}{}{}", nanos.unsigned_abs() / unit, fraction.trim_end_matches(['0', '.']))
    }
}
