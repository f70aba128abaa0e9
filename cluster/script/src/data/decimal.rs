//! Java's `BigDecimal`: an integer and a scale, with Java's rules for the scale of each result.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::fmt;

use num_bigint::{BigInt, Sign};

use super::number::division_by_zero;
use super::{ArithmeticOp, Number};
use crate::error::{ARITHMETIC, Fault, InterpResult, NUMBER_FORMAT};
use crate::limits::MAX_DECIMAL_DIGITS;

/// The names of Java's rounding modes.
pub const ROUNDING_MODES: &str = "UP DOWN CEILING FLOOR HALF_UP HALF_DOWN HALF_EVEN UNNECESSARY";

/// The number `unscaled / 10^scale`. Equality follows Java, so 1.0 does not equal 1.00.
#[derive(Clone, Debug)]
pub struct Decimal {
    unscaled: BigInt,
    scale: i64,
    /// Conversions are cached, because they are costly and `Value::double` and `Value::int` do not
    /// charge for them.
    double: OnceCell<f64>,
    exact_long: OnceCell<Option<i64>>,
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.scale == other.scale && self.unscaled == other.unscaled
    }
}

fn power_of_ten(exponent: i64) -> BigInt {
    BigInt::from(10).pow(exponent.max(0) as u32)
}

fn check_scale(scale: i64) -> InterpResult<()> {
    if scale.unsigned_abs() > MAX_DECIMAL_DIGITS as u64 { Err(too_many_digits()) } else { Ok(()) }
}

fn too_many_digits() -> Fault {
    Fault::new(ARITHMETIC, format!("a BigDecimal is limited to {MAX_DECIMAL_DIGITS} digits"))
        .uncatchable()
}

/// The error for text that is not a number. The message matches Java's, because scripts often store
/// it in the document.
pub fn not_a_number(text: &str) -> Fault {
    Fault::new(NUMBER_FORMAT, format!("For input string: \"{text}\""))
}

impl From<i64> for Decimal {
    fn from(value: i64) -> Self {
        Decimal::unchecked(value.into(), 0)
    }
}

impl Decimal {
    pub fn new(unscaled: impl Into<BigInt>, scale: i64) -> InterpResult<Decimal> {
        let unscaled = unscaled.into();
        check_scale(scale)?;
        // A digit takes a little less than 10/3 bits.
        if unscaled.bits() > MAX_DECIMAL_DIGITS as u64 * 10 / 3 {
            return Err(too_many_digits());
        }
        Ok(Decimal::unchecked(unscaled, scale))
    }

    fn unchecked(unscaled: BigInt, scale: i64) -> Decimal {
        Decimal { unscaled, scale, double: OnceCell::new(), exact_long: OnceCell::new() }
    }

    pub fn parse(text: &str) -> InterpResult<Decimal> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (integer_part, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let unsigned = integer_part.strip_prefix(['+', '-']).unwrap_or(integer_part);
        if !unsigned.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            return Err(not_a_number(text));
        }
        if unsigned.len() + fraction.len() > MAX_DECIMAL_DIGITS {
            return Err(too_many_digits());
        }
        match ([integer_part, fraction].concat().parse::<BigInt>(), exponent.parse::<i32>()) {
            (Ok(unscaled), Ok(exponent)) => {
                Decimal::new(unscaled, fraction.len() as i64 - i64::from(exponent))
            }
            _ => Err(not_a_number(text)),
        }
    }

    /// Converts a number through its printed form, so that the `double` 0.1 becomes exactly 0.1.
    pub fn from_number(number: Number) -> InterpResult<Decimal> {
        Decimal::parse(&number.to_string())
    }

    /// Returns the exact value of a `double`, like Java's `new BigDecimal(double)`.
    pub fn from_exact_double(value: f64) -> InterpResult<Decimal> {
        // A binary fraction of n bits has exactly n decimal digits. Doubling is exact, so it counts
        // the bits.
        let doubled = std::iter::successors(Some(value), |it| Some(it * 2.0));
        let digits = doubled.take_while(|it| it.is_finite() && it.fract() != 0.0).count();
        Decimal::parse(&format!("{value:.digits$}"))
    }

    pub fn scale(&self) -> i64 {
        self.scale
    }

    /// How many digits the unscaled value has.
    pub fn precision(&self) -> i64 {
        self.digits().len() as i64
    }

    /// The digits of the unscaled value, without a sign.
    pub fn digits(&self) -> String {
        self.unscaled.magnitude().to_string()
    }

    /// Estimates the number of digits in the plain notation. Operations are charged by this size.
    pub fn approx_digits(&self) -> usize {
        (self.unscaled.bits() / 3 + self.scale.unsigned_abs()) as usize
    }

    pub fn signum(&self) -> i32 {
        self.unscaled.sign().cmp(&Sign::NoSign) as i32
    }

    pub fn negate(&self) -> Decimal {
        Decimal::unchecked(-&self.unscaled, self.scale)
    }

    pub fn abs(&self) -> Decimal {
        if self.signum() < 0 { self.negate() } else { self.clone() }
    }

    /// Compares by numeric value, ignoring the scale.
    pub fn compare(&self, other: &Decimal) -> Ordering {
        let (a, b, _) = self.aligned(other);
        a.cmp(&b)
    }

    /// Rescales both numbers to the larger scale. Returns the two unscaled values and that scale.
    fn aligned(&self, other: &Decimal) -> (BigInt, BigInt, i64) {
        let scale = self.scale.max(other.scale);
        let align = |it: &Decimal| &it.unscaled * power_of_ten(scale - it.scale);
        (align(self), align(other), scale)
    }

    /// Computes an exact result. A non-terminating quotient is an error.
    pub fn apply(&self, op: ArithmeticOp, other: &Decimal) -> InterpResult<Decimal> {
        let (a, b, scale) = self.aligned(other);
        match op {
            ArithmeticOp::Add => Decimal::new(a + b, scale),
            ArithmeticOp::Subtract => Decimal::new(a - b, scale),
            ArithmeticOp::Multiply => {
                Decimal::new(&self.unscaled * &other.unscaled, self.scale + other.scale)
            }
            ArithmeticOp::Divide => self.exact_quotient(other)?.ok_or_else(|| {
                let message = "the quotient is non-terminating; give a scale and a rounding mode";
                Fault::new(ARITHMETIC, message)
            }),
            ArithmeticOp::Remainder => {
                let quotient = self
                    .divide(other, 0, "DOWN")?
                    .with_preferred_scale(self.scale - other.scale)?;
                self.apply(ArithmeticOp::Subtract, &quotient.apply(ArithmeticOp::Multiply, other)?)
            }
        }
    }

    /// Returns the exact quotient, or `None` if its decimal expansion does not terminate.
    pub fn exact_quotient(&self, divisor: &Decimal) -> InterpResult<Option<Decimal>> {
        if divisor.signum() == 0 {
            return Err(division_by_zero());
        }

        // Each factor of 2 or 5 in the divisor adds at most one digit to a terminating quotient,
        // and the divisor has fewer such factors than it has bits.
        let extra = divisor.unscaled.bits() as i64;
        let preferred = self.scale - divisor.scale;
        let dividend = &self.unscaled * power_of_ten(extra);
        let unscaled = &dividend / &divisor.unscaled;
        let is_exact = &unscaled * &divisor.unscaled == dividend;
        let quotient = Decimal::unchecked(unscaled, preferred + extra);
        is_exact.then(|| quotient.with_preferred_scale(preferred)).transpose()
    }

    /// Returns the quotient, rounded to `scale`. `mode` is one of `ROUNDING_MODES`.
    pub fn divide(&self, divisor: &Decimal, scale: i64, mode: &str) -> InterpResult<Decimal> {
        check_scale(scale)?;
        if divisor.signum() == 0 {
            return Err(division_by_zero());
        }

        let shift = scale + divisor.scale - self.scale;
        let (a, b) =
            (&self.unscaled * power_of_ten(shift), &divisor.unscaled * power_of_ten(-shift));
        let quotient = &a / &b;
        let remainder = &a % &b;
        let sign = self.signum() * divisor.signum();

        let to_half = (remainder.magnitude() * 2_u8).cmp(b.magnitude());
        let away_from_zero = match mode {
            _ if remainder.sign() == Sign::NoSign => false,
            "UP" => true,
            "DOWN" => false,
            "CEILING" => sign > 0,
            "FLOOR" => sign < 0,
            "HALF_UP" => to_half.is_ge(),
            "HALF_DOWN" => to_half.is_gt(),
            "HALF_EVEN" => to_half.is_gt() || (to_half.is_eq() && quotient.bit(0)),
            _ => return Err(Fault::new(ARITHMETIC, "digits would be lost; give a rounding mode")),
        };
        Decimal::new(if away_from_zero { quotient + sign } else { quotient }, scale)
    }

    pub fn round(&self, scale: i64, mode: &str) -> InterpResult<Decimal> {
        self.divide(&Decimal::from(1), scale, mode)
    }

    pub fn pow(&self, exponent: i64) -> InterpResult<Decimal> {
        if exponent < 0 {
            return Err(Fault::new(ARITHMETIC, "the exponent must not be negative"));
        }
        // Reject a huge result up front. `new` would reject it too, but only after it was computed.
        if (self.approx_digits().max(1) as i64).saturating_mul(exponent)
            > 4 * MAX_DECIMAL_DIGITS as i64
        {
            return Err(too_many_digits());
        }
        Decimal::new(self.unscaled.pow(exponent as u32), self.scale * exponent)
    }

    pub fn strip_trailing_zeros(&self) -> InterpResult<Decimal> {
        self.with_preferred_scale(if self.signum() == 0 { 0 } else { -(MAX_DECIMAL_DIGITS as i64) })
    }

    /// Returns the same value at the scale closest to `preferred` that loses no digits.
    fn with_preferred_scale(&self, preferred: i64) -> InterpResult<Decimal> {
        let zeros = self.digits().bytes().rev().take_while(|digit| *digit == b'0').count();
        let scale =
            if self.signum() == 0 { preferred } else { preferred.max(self.scale - zeros as i64) };
        self.round(scale, "UNNECESSARY")
    }

    /// Returns the integer part, if it fits in a `long`.
    pub fn truncate(&self) -> Option<i64> {
        self.round(0, "DOWN").ok()?.unscaled.try_into().ok()
    }

    /// Returns the value as a `long`, if that is exact.
    pub fn to_exact_long(&self) -> Option<i64> {
        *self
            .exact_long
            .get_or_init(|| self.truncate().filter(|it| self.compare(&Decimal::from(*it)).is_eq()))
    }

    pub fn double(&self) -> f64 {
        *self.double.get_or_init(|| self.to_string().parse().unwrap_or(f64::NAN))
    }

    pub fn float(&self) -> f32 {
        self.to_string().parse().unwrap_or(f32::NAN)
    }

    /// Java's `hashCode`.
    pub fn hash_code(&self) -> i32 {
        let words = self.unscaled.iter_u32_digits().rev();
        let hash = words.fold(0_u32, |hash, word| hash.wrapping_mul(31).wrapping_add(word));
        hash.cast_signed().wrapping_mul(31 * self.signum()).wrapping_add(self.scale as i32)
    }

    /// Java's `toPlainString`, which never has an exponent.
    pub fn to_plain_string(&self) -> String {
        let sign = if self.signum() < 0 { "-" } else { "" };
        let scale = self.scale.unsigned_abs();
        match self.scale {
            ..=0 if self.signum() == 0 => "0".into(),
            ..=0 => format!("{}{}", self.unscaled, "0".repeat(scale as usize)),
            _ => {
                let digits = format!("{:0>1$}", self.digits(), scale as usize + 1);
                let (integer_part, fraction) = digits.split_at(digits.len() - scale as usize);
                format!("{sign}{integer_part}.{fraction}")
            }
        }
    }
}

/// Java's `toString`, which is also valid JSON.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exponent = self.precision() - 1 - self.scale;
        if self.scale >= 0 && exponent >= -6 {
            return f.write_str(&self.to_plain_string());
        }
        let mantissa = Decimal::unchecked(self.unscaled.clone(), self.precision() - 1);
        write!(f, "{}E{exponent:+}", mantissa.to_plain_string())
    }
}
