//! Arithmetic that fails rather than wraps or truncates.

use std::cmp::Ordering;
use std::fmt;

use crate::error::{ARITHMETIC, Fault, Outcome};

/// Every number has 64 bits, whatever type it was declared with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i64),
    Float(f64),
}

/// The operators that apply to integers and floats alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Number {
    pub fn float(self) -> f64 {
        match self {
            Number::Int(int) => int as f64,
            Number::Float(float) => float,
        }
    }

    /// Two integers give an integer; a float on either side gives a float.
    pub fn apply(self, op: Arithmetic, other: Number) -> Outcome<Number> {
        if matches!(op, Arithmetic::Divide | Arithmetic::Remainder) && other.float() == 0.0 {
            return Err(Fault::new(ARITHMETIC, "/ by zero"));
        }
        match (self, other) {
            (Number::Int(a), Number::Int(b)) => {
                op.on_ints(a, b).map(Number::Int).ok_or_else(overflow)
            }
            _ => Ok(Number::Float(op.on_floats(self.float(), other.float()))),
        }
    }

    pub fn negate(self) -> Outcome<Number> {
        match self {
            Number::Int(int) => int.checked_neg().map(Number::Int).ok_or_else(overflow),
            Number::Float(float) => Ok(Number::Float(-float)),
        }
    }

    /// The order that `<` and `==` see, in which NaN has no place.
    pub fn compare(self, other: Number) -> Option<Ordering> {
        match (self, other) {
            (Number::Int(a), Number::Int(b)) => Some(a.cmp(&b)),
            _ => self.float().partial_cmp(&other.float()),
        }
    }

    /// The order for sorting. Unlike `compare` it is transitive, also where several integers round
    /// to one float.
    pub fn total_order(self, other: Number) -> Ordering {
        let whole = |number| match number {
            Number::Int(int) => i128::from(int),
            Number::Float(float) => float as i128,
        };
        // The sign of a NaN depends on the processor, so it must not decide anything.
        let float = |number: Number| Some(number.float()).filter(|f| !f.is_nan());
        let by_float = match (float(self), float(other)) {
            (Some(a), Some(b)) => a.total_cmp(&b),
            (a, b) => a.is_none().cmp(&b.is_none()),
        };
        by_float.then_with(|| whole(self).cmp(&whole(other)))
    }
}

impl Arithmetic {
    fn on_ints(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Arithmetic::Add => a.checked_add(b),
            Arithmetic::Subtract => a.checked_sub(b),
            Arithmetic::Multiply => a.checked_mul(b),
            Arithmetic::Divide => a.checked_div(b),
            // The least integer modulo -1 is 0, although the quotient overflows.
            Arithmetic::Remainder => Some(a.wrapping_rem(b)),
        }
    }

    fn on_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Arithmetic::Add => a + b,
            Arithmetic::Subtract => a - b,
            Arithmetic::Multiply => a * b,
            Arithmetic::Divide => a / b,
            Arithmetic::Remainder => a % b,
        }
    }
}

/// The fault for an integer result beyond 64 bits.
pub fn overflow() -> Fault {
    Fault::new(ARITHMETIC, "long overflow: the result does not fit in 64 bits")
}

/// Prints as Java does. For a finite number, that is also valid JSON.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Number::Int(int) => write!(f, "{int}"),
            Number::Float(f64::INFINITY) => f.write_str("Infinity"),
            Number::Float(f64::NEG_INFINITY) => f.write_str("-Infinity"),
            Number::Float(x) if x.is_nan() => f.write_str("NaN"),
            Number::Float(x) if x == 0.0 || (1e-3..1e7).contains(&x.abs()) => write!(f, "{x:?}"),
            Number::Float(x) => match format!("{x:E}") {
                text if text.contains('.') => f.write_str(&text),
                text => f.write_str(&text.replace('E', ".0E")),
            },
        }
    }
}
