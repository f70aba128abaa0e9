//! Java's primitive numbers. Arithmetic follows Java's promotion rules, but never wraps.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::error::{ARITHMETIC, Fault, InterpResult};

/// A number of one of Java's primitive types.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Byte(i8),
    Short(i16),
    Char(u16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// The `double` that Painless's `Math.max`, `min` and `abs` return for integer arguments. It
    /// behaves as a `double` in arithmetic and in `toString`, but is written to the document as an
    /// exact integer, without `.0`.
    IntegralDouble(i64),
}

/// The numeric types, in the order of promotion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Primitive {
    Byte,
    Short,
    Char,
    Int,
    Long,
    Float,
    Double,
}

/// The operators that apply to integers and floats alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArithmeticOp {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Primitive {
    /// The type in which Java computes with operands of these two types.
    pub fn promote(self, other: Primitive) -> Primitive {
        self.max(other).max(Primitive::Int)
    }

    pub fn is_integral(self) -> bool {
        self <= Primitive::Long
    }

    pub fn bits(self) -> u32 {
        match self {
            Primitive::Byte => 8,
            Primitive::Short | Primitive::Char => 16,
            Primitive::Int | Primitive::Float => 32,
            Primitive::Long | Primitive::Double => 64,
        }
    }
}

impl Number {
    /// Returns an `int` if the value fits in one, and otherwise a `long`. JSON integers are read
    /// this way.
    pub fn int_or_long(value: i64) -> Number {
        i32::try_from(value).map_or(Number::Long(value), Number::Int)
    }

    pub fn primitive(self) -> Primitive {
        match self {
            Number::Byte(_) => Primitive::Byte,
            Number::Short(_) => Primitive::Short,
            Number::Char(_) => Primitive::Char,
            Number::Int(_) => Primitive::Int,
            Number::Long(_) => Primitive::Long,
            Number::Float(_) => Primitive::Float,
            Number::Double(_) | Number::IntegralDouble(_) => Primitive::Double,
        }
    }

    /// Returns the value as an integer, or `None` for a `Float` or a `Double`.
    pub fn integer(self) -> Option<i64> {
        match self {
            Number::Byte(value) => Some(value.into()),
            Number::Short(value) => Some(value.into()),
            Number::Char(value) => Some(value.into()),
            Number::Int(value) => Some(value.into()),
            Number::Long(value) | Number::IntegralDouble(value) => Some(value),
            Number::Float(_) | Number::Double(_) => None,
        }
    }

    /// Returns the value as a `long`, if that is exact.
    pub fn to_exact_long(self) -> Option<i64> {
        self.integer().or_else(|| {
            let value = self.double();
            let fits = (i64::MIN as f64..-(i64::MIN as f64)).contains(&value);
            (fits && value.fract() == 0.0).then_some(value as i64)
        })
    }

    pub fn double(self) -> f64 {
        match self {
            Number::Float(value) => value.into(),
            Number::Double(value) => value,
            _ => self.long() as f64,
        }
    }

    /// Converts to `float`. An integer is converted directly, because going through `double` would
    /// round it twice.
    fn float(self) -> f32 {
        if self.primitive().is_integral() { self.long() as f32 } else { self.double() as f32 }
    }

    /// Java's cast to `long`.
    pub fn long(self) -> i64 {
        match self {
            Number::Float(value) => value as i64,
            Number::Double(value) => value as i64,
            _ => self.integer().unwrap_or_default(),
        }
    }

    /// Java's cast, which may drop bits and fractions.
    pub fn cast(self, to: Primitive) -> Number {
        let int = || match self.primitive().is_integral() {
            true => self.long() as i32,
            false => self.double() as i32,
        };
        match to {
            Primitive::Byte => Number::Byte(int() as i8),
            Primitive::Short => Number::Short(int() as i16),
            Primitive::Char => Number::Char(int() as u16),
            Primitive::Int => Number::Int(int()),
            Primitive::Long => Number::Long(self.long()),
            Primitive::Float => Number::Float(self.float()),
            Primitive::Double => Number::Double(self.double()),
        }
    }

    /// Like `cast`, but returns `None` if conversion to an integer type would wrap or drop a
    /// fraction.
    pub fn convert(self, to: Primitive) -> Option<Number> {
        let converted = self.cast(to);
        (!to.is_integral() || converted.integer() == self.to_exact_long()).then_some(converted)
    }

    /// Applies an arithmetic operator. An `int` result that needs more than 32 bits is widened to
    /// `long`, and a result beyond 64 bits is an error.
    #[inline]
    pub fn apply(self, op: ArithmeticOp, other: Number) -> InterpResult<Number> {
        match (self, other) {
            (Number::Int(a), Number::Int(b)) => {
                op.on_longs(a.into(), b.into()).map(Number::int_or_long)
            }
            (Number::Long(a), Number::Int(b)) => op.on_longs(a, b.into()).map(Number::Long),
            _ => self.apply_promoted(op, other),
        }
    }

    fn apply_promoted(self, op: ArithmeticOp, other: Number) -> InterpResult<Number> {
        Ok(match self.primitive().promote(other.primitive()) {
            Primitive::Double => Number::Double(op.on_doubles(self.double(), other.double())),
            // A `double` has enough digits that rounding twice gives the same `float`.
            Primitive::Float => {
                Number::Float(op.on_doubles(self.float().into(), other.float().into()) as f32)
            }
            Primitive::Long => Number::Long(op.on_longs(self.long(), other.long())?),
            _ => Number::int_or_long(op.on_longs(self.long(), other.long())?),
        })
    }

    pub fn negate(self) -> InterpResult<Number> {
        self.apply(ArithmeticOp::Multiply, Number::Int(-1))
    }

    /// Compares as `<` and `==` do. Returns `None` if either number is NaN.
    pub fn compare(self, other: Number) -> Option<Ordering> {
        if let (Number::Int(a), Number::Int(b)) = (self, other) {
            return Some(a.cmp(&b));
        }
        match self.primitive().promote(other.primitive()) {
            Primitive::Double => self.double().partial_cmp(&other.double()),
            Primitive::Float => self.float().partial_cmp(&other.float()),
            _ => Some(self.long().cmp(&other.long())),
        }
    }

    /// A total order for sorting, with NaN last. Unlike `compare`, it is transitive even when
    /// several integers round to the same floating-point value.
    pub fn total_order(self, other: Number) -> Ordering {
        let as_integer =
            |number: Number| number.integer().map_or(number.double() as i128, i128::from);
        // The sign of a NaN depends on the processor, so it must not affect the result.
        let float = |number: Number| Some(number.double()).filter(|f| !f.is_nan());
        let by_float = match (float(self), float(other)) {
            (Some(a), Some(b)) => a.total_cmp(&b),
            (a, b) => a.is_none().cmp(&b.is_none()),
        };
        by_float.then_with(|| as_integer(self).cmp(&as_integer(other)))
    }

    /// Returns the bits that Java's `equals` and `hashCode` use. All NaNs of a type have the same
    /// bits.
    pub fn to_bits(self) -> i64 {
        match self {
            Number::Float(value) if value.is_nan() => 0x7fc0_0000,
            Number::Float(value) => value.to_bits().into(),
            _ if self.primitive().is_integral() => self.long(),
            _ if self.double().is_nan() => 0x7ff8 << 48,
            _ => self.double().to_bits().cast_signed(),
        }
    }

    /// Converts a character code to a Rust `char`. An unpaired surrogate is an error.
    pub fn character(self) -> InterpResult<char> {
        let code = self.long();
        let char = u32::try_from(code).ok().and_then(char::from_u32);
        char.ok_or_else(|| {
            Fault::unsupported(format!("the code [{code}] is a surrogate or is out of range"))
        })
    }
}

impl ArithmeticOp {
    fn on_longs(self, a: i64, b: i64) -> InterpResult<i64> {
        match self {
            ArithmeticOp::Add => a.checked_add(b),
            ArithmeticOp::Subtract => a.checked_sub(b),
            ArithmeticOp::Multiply => a.checked_mul(b),
            _ if b == 0 => return Err(division_by_zero()),
            ArithmeticOp::Divide => a.checked_div(b),
            // `Long.MIN_VALUE % -1` is 0, although the quotient overflows.
            ArithmeticOp::Remainder => Some(a.wrapping_rem(b)),
        }
        .ok_or_else(overflow)
    }

    fn on_doubles(self, a: f64, b: f64) -> f64 {
        match self {
            ArithmeticOp::Add => a + b,
            ArithmeticOp::Subtract => a - b,
            ArithmeticOp::Multiply => a * b,
            ArithmeticOp::Divide => a / b,
            ArithmeticOp::Remainder => a % b,
        }
    }
}

/// The fault for an integer result beyond 64 bits.
pub fn overflow() -> Fault {
    Fault::new(ARITHMETIC, "long overflow: the result does not fit in 64 bits").uncatchable()
}

pub fn division_by_zero() -> Fault {
    Fault::new(ARITHMETIC, "/ by zero")
}

/// Prints as Java does, except that a `char` is printed as its code. The output for a finite number
/// is valid JSON.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (*self, self.double()) {
            _ if self.primitive().is_integral() => write!(f, "{}", self.long()),
            (_, f64::INFINITY) => f.write_str("Infinity"),
            (_, f64::NEG_INFINITY) => f.write_str("-Infinity"),
            (_, value) if value.is_nan() => f.write_str("NaN"),
            (Number::Float(value), _) => write_float(f, &scientific(value, f32::DIGITS)),
            (_, value) => write_float(f, &scientific(value, f64::DIGITS)),
        }
    }
}

/// Returns the digits that Java prints, in the form `d.dddEn`.
///
/// Java uses the fewest digits that identify the value, but at least two, and picks the closest
/// decimal of that length. Rust's shortest form differs if it has only one digit, or if two
/// candidates are equally close, which can happen only with more than `safe_digits` digits.
fn scientific<F: fmt::UpperExp + FromStr + PartialEq>(value: F, safe_digits: u32) -> String {
    let shortest = format!("{value:E}");
    let digits = shortest.bytes().take_while(|it| *it != b'E').filter(u8::is_ascii_digit).count();
    if (2..=safe_digits as usize).contains(&digits) {
        return shortest;
    }
    let closest = format!("{value:.*E}", digits.max(2) - 1);
    if digits == 1 || closest.parse().ok() == Some(value) { closest } else { shortest }
}

/// Writes a number in Java's layout, which has an exponent only outside the range from 0.001 to 10
/// million.
fn write_float(f: &mut fmt::Formatter<'_>, scientific: &str) -> fmt::Result {
    let (mantissa, exponent) = scientific.split_once('E').ok_or(fmt::Error)?;
    let (first, rest) = mantissa.split_once('.').ok_or(fmt::Error)?;
    let rest = rest.trim_end_matches('0');
    match exponent.parse::<isize>().map_err(|_| fmt::Error)? {
        exponent @ 0..7 => {
            let width = exponent.unsigned_abs();
            let (integer_part, fraction) = rest.split_at(width.min(rest.len()));
            write!(f, "{first}{integer_part:0<width$}.{fraction:0<1}")
        }
        exponent @ -3..0 => {
            let (sign, first) = first.split_at(first.len() - 1);
            let width = exponent.unsigned_abs();
            write!(f, "{sign}0.{first:0>width$}{rest}")
        }
        _ => f.write_str(scientific),
    }
}
