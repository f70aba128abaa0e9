//! The types whose values are kept as *codes*: whole numbers that sort as the values do.

use jiff::tz::TimeZone;
use pawl_proto::Scalar;
use tantivy::{f64_to_u64, i64_to_u64, u64_to_f64, u64_to_i64};

use crate::date::{End, Format};
use crate::{Error, Result, scalar};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Numeric {
    Integer {
        bits: u32,
    },
    Unsigned,
    Float {
        bits: u32,
    },
    /// A whole number of parts. The factor is the bits of an `f64`.
    Scaled {
        factor: u64,
    },
    Boolean,
    Date(Format),
}

/// The lowest code that is not below a value, and the highest that is not above it. They cross
/// where no code is equal, and lie apart for a date such as a whole day.
pub(crate) type Span = (i128, i128);

/// What a date in a query is read by.
#[derive(Clone, Debug)]
pub(crate) struct Calendar {
    pub now_ms: u64,
    pub zone: TimeZone,
    /// In place of the field's own.
    pub format: Option<Format>,
}

impl Calendar {
    pub fn at(now_ms: u64) -> Self {
        Self { now_ms, zone: TimeZone::UTC, format: None }
    }
}

impl Numeric {
    /// The code of a value in a document. Unless `coerces`, an integer must have no fraction.
    pub fn encode(&self, text: &str, coerces: bool) -> Result<i64> {
        let out_of_range = || Error::illegal(format!("Value [{text}] is out of range"));
        let code = match self {
            Self::Date(format) => return format.read(text, End::First, &TimeZone::UTC),
            Self::Boolean if text.is_empty() => return Ok(0),
            Self::Boolean => return boolean(text).map(i64::from),
            Self::Float { bits } => {
                let number = rounded(real(text)?, *bits);
                return if number.is_finite() {
                    Ok(real_code(number))
                } else {
                    Err(out_of_range())
                };
            }
            Self::Scaled { factor } => scaled(text, *factor)?,
            Self::Integer { .. } | Self::Unsigned => match whole_span(text)? {
                (above, below) if above != below && !coerces => {
                    return Err(Error::illegal(format!("Value [{text}] has a decimal part")));
                }
                (above, below) => {
                    (if below < 0 { above } else { below }).saturating_sub(self.bias())
                }
            },
        };
        let (least, most) =
            if let Self::Integer { bits } = self { range(*bits) } else { range(64) };
        i64::try_from(code)
            .ok()
            .filter(|code| (least..=most).contains(code))
            .ok_or_else(out_of_range)
    }

    /// Where a value of a query lies among the codes.
    pub fn span(&self, text: &str, calendar: &Calendar) -> Result<Span> {
        match self {
            Self::Date(own) => {
                let Calendar { now_ms, zone, format } = calendar;
                let at = |end| format.as_ref().unwrap_or(own).evaluate(text, end, zone, *now_ms);
                Ok((at(End::First)?.into(), at(End::Last)?.into()))
            }
            Self::Boolean => boolean(text).map(|value| (value.into(), value.into())),
            Self::Integer { .. } | Self::Unsigned => {
                whole_span(text).map(|(above, below)| (above - self.bias(), below - self.bias()))
            }
            Self::Float { bits } => Ok(self.span_of(&scalar::real(rounded(real(text)?, *bits)))),
            Self::Scaled { factor } => scaled(text, *factor).map(|code| (code, code)),
        }
    }

    /// The same for a value that may come from a field of another type.
    pub fn span_of(&self, value: &Scalar) -> Span {
        let number = scalar::as_real(value).unwrap_or(f64::INFINITY);
        let (above, below) = match (self, scalar::as_whole(value)) {
            (Self::Float { .. }, _) => (real_code(number).into(), real_code(number).into()),
            (Self::Scaled { factor }, _) => {
                let (factor, parts) = (f64::from_bits(*factor), number * f64::from_bits(*factor));
                around(if parts.round() / factor == number { parts.round() } else { parts })
            }
            (_, Some(whole)) => (whole, whole),
            (_, None) => around(number),
        };
        (above - self.bias(), below - self.bias())
    }

    pub fn decode(&self, code: i64) -> Scalar {
        match self {
            Self::Float { .. } | Self::Scaled { .. } => scalar::real(self.to_real(code)),
            _ => scalar::whole(i128::from(code) + self.bias()),
        }
    }

    pub fn to_real(&self, code: i64) -> f64 {
        match self {
            Self::Float { .. } => u64_to_f64(i64_to_u64(code)),
            Self::Scaled { factor } => code as f64 / f64::from_bits(*factor),
            Self::Unsigned => i64_to_u64(code) as f64,
            _ => code as f64,
        }
    }

    /// The codes that a missing value sorts as, first or last.
    pub fn extremes(&self) -> (i64, i64) {
        match self {
            Self::Float { .. } => (real_code(f64::NEG_INFINITY), real_code(f64::INFINITY)),
            Self::Integer { bits: ..=32 } | Self::Boolean => range(32),
            _ => range(64),
        }
    }

    /// What is taken from a value to make its code.
    fn bias(&self) -> i128 {
        if *self == Self::Unsigned { 1 << 63 } else { 0 }
    }
}

pub(crate) fn real_code(number: f64) -> i64 {
    u64_to_i64(f64_to_u64(number))
}

fn range(bits: u32) -> (i64, i64) {
    (i64::MIN >> (64 - bits), i64::MAX >> (64 - bits))
}

fn real(text: &str) -> Result<f64> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| {
        Error::invalid("number_format_exception", format!("[{text}] is not a number"))
    })
}

/// The whole numbers around a number. Plain decimals are read exactly, however many digits they have.
pub(super) fn whole_span(text: &str) -> Result<Span> {
    let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    match whole.parse::<i128>() {
        Ok(value)
            if value.unsigned_abs() <= u64::MAX.into()
                && fraction.bytes().all(|it| it.is_ascii_digit()) =>
        {
            let rest = i128::from(fraction.bytes().any(|digit| digit != b'0'));
            Ok(if whole.starts_with('-') { (value, value - rest) } else { (value + rest, value) })
        }
        _ => real(text).map(around),
    }
}

/// A number far beyond every code is brought nearer, so that sums with it cannot overflow.
fn around(number: f64) -> Span {
    let number = number.clamp(-1e20, 1e20);
    (number.ceil() as i128, number.floor() as i128)
}

/// The nearest whole number of parts. As in Java, a half goes up also below zero.
fn scaled(text: &str, factor: u64) -> Result<i128> {
    let parts = real(text)? * f64::from_bits(factor);
    let (above, below) = around(parts);
    Ok(if parts - parts.floor() >= 0.5 { above } else { below })
}

fn rounded(number: f64, bits: u32) -> f64 {
    match bits {
        16 => half::f16::from_f64(number).to_f64(),
        32 => (number as f32).into(),
        _ => number,
    }
}

fn boolean(text: &str) -> Result<bool> {
    match text {
        "true" => Ok(true),
        "false" => Ok(false),
        _ => Err(Error::illegal(format!(
            "Failed to parse value [{text}] as only [true] or [false] are allowed."
        ))),
    }
}
