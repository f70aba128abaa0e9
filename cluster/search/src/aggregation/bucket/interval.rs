//! The interval of a `histogram` or a `date_histogram`, also as a source of a `composite`.
//!
//! A bucket's key is an `i64` that sorts like the start of the bucket: the milliseconds of a date,
//! or the code of a double.

use pawl_proto::Scalar;
use tantivy::{i64_to_u64, u64_to_f64};

use super::rounding::{DAY_MS, DateRounding, MAX_MILLIS, Unit};
use crate::aggregation::field::Field;
use crate::json::JsonOptions;
use crate::mapping::real_code;
use crate::{Error, Result, scalar};

const CALENDAR_UNITS: [(&str, &str, Unit); 8] = [
    ("second", "1s", Unit::Clock(1000)),
    ("minute", "1m", Unit::Clock(60_000)),
    ("hour", "1h", Unit::Clock(3_600_000)),
    ("day", "1d", Unit::Day),
    ("week", "1w", Unit::Week),
    ("month", "1M", Unit::Months(1)),
    ("quarter", "1q", Unit::Months(3)),
    ("year", "1y", Unit::Months(12)),
];

pub(super) enum Interval {
    Number { width: f64, offset: f64 },
    Date(DateRounding),
}

impl Interval {
    pub fn parse_number(options: &mut JsonOptions<'_>) -> Result<Self> {
        let width = options.parsed("interval")?.filter(|it: &f64| *it > 0.0 && it.is_finite());
        let width = width
            .ok_or_else(|| Error::illegal("[interval] must be >0 for a histogram aggregation"))?;
        let offset: f64 = options.parsed("offset")?.unwrap_or(0.0);
        if !offset.is_finite() {
            return Err(Error::illegal("[offset] must be finite"));
        }
        Ok(Self::Number { width, offset })
    }

    pub fn parse_date(options: &mut JsonOptions<'_>, field: &Field) -> Result<Self> {
        let calendar = |text: &str| {
            let unit =
                CALENDAR_UNITS.iter().find(|(name, short, _)| [*name, *short].contains(&text));
            unit.map(|(.., unit)| *unit).ok_or_else(|| {
                Error::illegal(format!(
                    "The supplied interval [{text}] could not be parsed as a calendar interval."
                ))
            })
        };
        let fixed = |name, text: &str| match parse_duration(name, text)? {
            ..=0 => Err(Error::illegal("Zero or negative time interval not supported")),
            millis => Ok(Unit::Fixed(millis)),
        };
        let intervals = (
            options.text("calendar_interval")?,
            options.text("fixed_interval")?,
            options.text("interval")?,
        );
        let unit = match intervals {
            (Some(text), None, None) => calendar(&text)?,
            (None, Some(text), None) => fixed("fixed_interval", &text)?,
            (None, None, Some(text)) => calendar(&text).or_else(|_| fixed("interval", &text))?,
            _ => {
                return Err(Error::illegal(
                    "[date_histogram] needs exactly one of [calendar_interval], [fixed_interval] \
                     and [interval]",
                ));
            }
        };
        let offset = options.text("offset")?.map_or(Ok(0), |it| parse_duration("offset", &it))?;
        Ok(Self::Date(DateRounding { unit, zone: field.zone.clone(), offset }))
    }

    /// Returns the key of the bucket of a value.
    pub fn key_of(&self, value: f64) -> i64 {
        match self {
            // Adding the offset also turns -0 into 0.
            Self::Number { width, offset } => {
                real_code(((value - offset) / width).floor() * width + offset)
            }
            Self::Date(rounding) => rounding.round(value as i64),
        }
    }

    /// Returns the key that follows `key`. Returns `None` if a double cannot tell them apart.
    pub fn next(&self, key: i64) -> Option<i64> {
        match self {
            Self::Number { width, .. } => {
                Some(self.key_of(self.start(key) + width + width / 2.0)).filter(|next| *next > key)
            }
            Self::Date(rounding) => rounding.next(key),
        }
    }

    /// The lowest value in the bucket of a key.
    pub fn start(&self, key: i64) -> f64 {
        match self {
            Self::Number { .. } => u64_to_f64(i64_to_u64(key)),
            Self::Date(_) => key as f64,
        }
    }

    /// Like [`start`](Self::start), but a date stays an integer.
    pub fn to_scalar(&self, key: i64) -> Scalar {
        match self {
            Self::Number { .. } => scalar::real(self.start(key)),
            Self::Date(_) => scalar::integer(key.into()),
        }
    }
}

/// Parses a duration such as `90m` or `-6h` into milliseconds. Only `fixed_interval` needs a unit.
fn parse_duration(name: &str, text: &str) -> Result<i64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let millis = number.trim().parse::<i64>().ok().and_then(|number| match unit {
        "nanos" => Some(number / 1_000_000),
        "micros" => Some(number / 1000),
        "" if name != "fixed_interval" => Some(number),
        "ms" => Some(number),
        "s" | "S" => number.checked_mul(1000),
        "m" => number.checked_mul(60_000),
        "h" | "H" => number.checked_mul(3_600_000),
        "d" | "D" => number.checked_mul(DAY_MS),
        _ => None,
    });
    millis.filter(|millis| (-MAX_MILLIS..=MAX_MILLIS).contains(millis)).ok_or_else(|| {
        Error::illegal(format!(
            "failed to parse [{name}] with value [{text}] as a time value: it must be a whole \
             number of [ms], [s], [m], [h] or [d]"
        ))
    })
}
