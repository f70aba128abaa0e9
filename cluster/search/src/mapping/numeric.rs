//! Encodes numbers, dates and booleans as *codes*: `i64` values that sort in the same order.
//!
//! The index then needs only one kind of numeric column, range filter and sort.
//!
//! | type | code |
//! | --- | --- |
//! | signed integers | the value |
//! | `unsigned_long` | the value minus 2^63 |
//! | floats | the bits of the `f64`, transformed to preserve order |
//! | `scaled_float` | the value times the scaling factor, rounded |
//! | `boolean` | 0 or 1 |
//! | `date` | milliseconds since the epoch |
//! | `date_nanos` | nanoseconds since the epoch |

use jiff::tz::TimeZone;
use pawl_proto::Scalar;
use tantivy::{f64_to_u64, i64_to_u64, u64_to_f64, u64_to_i64};

use crate::date::{DateFormat, Rounding};
use crate::{Error, Result, scalar};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum NumericKind {
    Integer {
        bits: u32,
    },
    Unsigned,
    Float {
        bits: u32,
    },
    /// A `scaled_float`. `factor` holds the bits of an `f64`, so that the type can be hashed.
    Scaled {
        factor: u64,
    },
    Boolean,
    Date(DateFormat),
    DateNanos(DateFormat),
}

/// `(ceil, floor)`: the lowest code that is not below a value, and the highest that is not above
/// it.
///
/// They are equal if the value has an exact code. If it falls between two codes, `ceil` is greater
/// than `floor`, so the range is empty. An imprecise date, such as a day, spans many codes.
pub(crate) type CodeBounds = (i128, i128);

/// The context in which the dates of a query are parsed.
#[derive(Clone, Debug)]
pub(crate) struct DateContext {
    pub now_ms: u64,
    pub zone: TimeZone,
    /// Overrides the field's format.
    pub format: Option<DateFormat>,
}

impl DateContext {
    pub fn at(now_ms: u64) -> Self {
        Self { now_ms, zone: TimeZone::UTC, format: None }
    }
}

impl NumericKind {
    /// The format of a `date` or a `date_nanos`.
    pub fn date_format(&self) -> Option<&DateFormat> {
        if let Self::Date(format) | Self::DateNanos(format) = self { Some(format) } else { None }
    }

    /// Prints the code of a date in `format`, or else in the field's own. Returns `None` if this is
    /// not a date type.
    pub fn print_date(&self, code: i64, format: Option<&DateFormat>) -> Option<String> {
        match self {
            Self::Date(own) => Some(format.unwrap_or(own).print(code)),
            Self::DateNanos(own) => Some(format.unwrap_or(own).print_nanos(code)),
            _ => None,
        }
    }

    /// Encodes a value from a document. A fraction in an integer is truncated if `coerces`, and
    /// rejected otherwise.
    pub fn encode(&self, text: &str, coerces: bool) -> Result<i64> {
        let out_of_range = || Error::illegal(format!("Value [{text}] is out of range"));
        let code = match self {
            Self::Date(format) => return format.parse(text, Rounding::Down, &TimeZone::UTC),
            Self::DateNanos(format) => return nanos_code(text, format.parse_nanos(text)?),
            Self::Boolean if text.is_empty() => return Ok(0),
            Self::Boolean => return parse_boolean(text).map(i64::from),
            Self::Float { bits } => {
                let number = round_to_precision(parse_real(text)?, *bits);
                return if number.is_finite() {
                    Ok(real_code(number))
                } else {
                    Err(out_of_range())
                };
            }
            Self::Scaled { factor } => parse_scaled(text, *factor)?,
            Self::Integer { .. } | Self::Unsigned => match integer_bounds(text)? {
                (ceil, floor) if ceil != floor && !coerces => {
                    return Err(Error::illegal(format!("Value [{text}] has a decimal part")));
                }
                (ceil, floor) => (if floor < 0 { ceil } else { floor }).saturating_sub(self.bias()),
            },
        };
        let (min, max) = if let Self::Integer { bits } = self {
            integer_range(*bits)
        } else {
            integer_range(64)
        };
        i64::try_from(code).ok().filter(|code| (min..=max).contains(code)).ok_or_else(out_of_range)
    }

    /// Returns the bounds of a value from a query.
    pub fn bounds(&self, text: &str, date_context: &DateContext) -> Result<CodeBounds> {
        match self {
            Self::Date(field_format) => {
                let DateContext { now_ms, zone, format } = date_context;
                let evaluate = |rounding| {
                    format.as_ref().unwrap_or(field_format).evaluate(text, rounding, zone, *now_ms)
                };
                Ok((evaluate(Rounding::Down)?.into(), evaluate(Rounding::Up)?.into()))
            }
            Self::DateNanos(field_format) => {
                let DateContext { now_ms, zone, format } = date_context;
                let format = format.as_ref().unwrap_or(field_format);
                let evaluate = |rounding| format.evaluate_instant(text, rounding, zone, *now_ms);
                Ok((evaluate(Rounding::Down)?.to_nanos(), evaluate(Rounding::Up)?.to_nanos()))
            }
            Self::Boolean => parse_boolean(text).map(|value| (value.into(), value.into())),
            Self::Integer { .. } | Self::Unsigned => {
                integer_bounds(text).map(|(ceil, floor)| (ceil - self.bias(), floor - self.bias()))
            }
            Self::Float { bits } => {
                Ok(self.bounds_of(&scalar::real(round_to_precision(parse_real(text)?, *bits))))
            }
            Self::Scaled { factor } => parse_scaled(text, *factor).map(|code| (code, code)),
        }
    }

    /// Returns the bounds of a value that may come from a field of another type.
    pub fn bounds_of(&self, value: &Scalar) -> CodeBounds {
        let number = scalar::as_real(value).unwrap_or(f64::INFINITY);
        let (ceil, floor) = match (self, scalar::as_integer(value)) {
            (Self::Float { .. }, _) => (real_code(number).into(), real_code(number).into()),
            (Self::Scaled { factor }, _) => {
                let (factor, scaled_value) =
                    (f64::from_bits(*factor), number * f64::from_bits(*factor));
                ceil_and_floor(if scaled_value.round() / factor == number {
                    scaled_value.round()
                } else {
                    scaled_value
                })
            }
            (_, Some(integer)) => (integer, integer),
            (_, None) => ceil_and_floor(number),
        };
        (ceil - self.bias(), floor - self.bias())
    }

    pub fn decode(&self, code: i64) -> Scalar {
        match self {
            Self::Float { .. } | Self::Scaled { .. } => scalar::real(self.to_real(code)),
            _ => scalar::integer(i128::from(code) + self.bias()),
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

    /// The codes that a missing value sorts as: the lowest and the highest.
    pub fn extremes(&self) -> (i64, i64) {
        match self {
            Self::Float { .. } => (real_code(f64::NEG_INFINITY), real_code(f64::INFINITY)),
            Self::Integer { bits: ..=32 } | Self::Boolean => integer_range(32),
            _ => integer_range(64),
        }
    }

    /// The amount that is subtracted from a value to give its code.
    fn bias(&self) -> i128 {
        if *self == Self::Unsigned { 1 << 63 } else { 0 }
    }
}

pub(crate) fn real_code(number: f64) -> i64 {
    u64_to_i64(f64_to_u64(number))
}

fn nanos_code(text: &str, nanos: i128) -> Result<i64> {
    let outside = |limit| {
        Error::illegal(format!(
            "date[{text}] is {limit} and cannot be stored in nanosecond resolution"
        ))
    };
    if nanos < 0 {
        return Err(outside("before the epoch in 1970"));
    }
    nanos.try_into().map_err(|_| outside("after 2262-04-11T23:47:16.854775807"))
}

fn integer_range(bits: u32) -> (i64, i64) {
    (i64::MIN >> (64 - bits), i64::MAX >> (64 - bits))
}

fn parse_real(text: &str) -> Result<f64> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| {
        Error::invalid("number_format_exception", format!("[{text}] is not a number"))
    })
}

/// Returns the ceiling and the floor of a number. Plain decimals within the 64-bit range are parsed
/// exactly, however many digits they have.
pub(super) fn integer_bounds(text: &str) -> Result<CodeBounds> {
    let (integer_part, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    match integer_part.parse::<i128>() {
        Ok(value)
            if value.unsigned_abs() <= u64::MAX.into()
                && fraction.bytes().all(|it| it.is_ascii_digit()) =>
        {
            let rest = i128::from(fraction.bytes().any(|digit| digit != b'0'));
            Ok(if integer_part.starts_with('-') {
                (value, value - rest)
            } else {
                (value + rest, value)
            })
        }
        _ => parse_real(text).map(ceil_and_floor),
    }
}

/// Clamps the number first, to just outside the range of codes, so that later arithmetic cannot
/// overflow.
fn ceil_and_floor(number: f64) -> CodeBounds {
    let number = number.clamp(-1e20, 1e20);
    (number.ceil() as i128, number.floor() as i128)
}

/// Scales a number and rounds it. As with Java's `Math.round`, a half rounds up even below zero.
fn parse_scaled(text: &str, factor: u64) -> Result<i128> {
    let scaled_value = parse_real(text)? * f64::from_bits(factor);
    let (ceil, floor) = ceil_and_floor(scaled_value);
    Ok(if scaled_value - scaled_value.floor() >= 0.5 { ceil } else { floor })
}

fn round_to_precision(number: f64, bits: u32) -> f64 {
    match bits {
        16 => half::f16::from_f64(number).to_f64(),
        32 => (number as f32).into(),
        _ => number,
    }
}

fn parse_boolean(text: &str) -> Result<bool> {
    match text {
        "true" => Ok(true),
        "false" => Ok(false),
        _ => Err(Error::illegal(format!(
            "Failed to parse value [{text}] as only [true] or [false] are allowed."
        ))),
    }
}
