//! `Math`. Painless exposes only the overloads that take a `double`, whereas Groovy has them all.
//!
//! Java computes some functions with fdlibm, and these use its Rust port, `libm`. For the other
//! functions, the last bit of the result can depend on the processor, both in Java and here.

use std::cmp::Ordering;
use std::f64::consts::{E, PI};

use super::{BuiltinCall, CONSTANT, MethodTable, ValueResult};
use crate::data::{ArithmeticOp, Number, Primitive, Type, Value, ValueKind};
use crate::error::{Fault, InterpResult};

/// The static members of `Math`.
pub const STATICS: MethodTable = &[
    ("PI", CONSTANT, |_| Ok(PI.into())),
    ("E", CONSTANT, |_| Ok(E.into())),
    ("min", 2, |c| overloaded(c, |[a, b]| Ok(extreme(a, b, Ordering::Less)))),
    ("max", 2, |c| overloaded(c, |[a, b]| Ok(extreme(a, b, Ordering::Greater)))),
    ("abs", 1, |c| overloaded(c, |[number]| abs(number))),
    ("round", 1, |c| round(&c.args[0], c.heap.groovy)),
    ("signum", 1, |c| {
        let value = c.args[0].double()?;
        let sign = if value == 0.0 { value } else { value.signum() };
        let is_float =
            c.heap.groovy && !matches!(c.args[0].kind(), ValueKind::Double | ValueKind::BigDecimal);
        Ok(if is_float { (sign as f32).into() } else { sign.into() })
    }),
    ("floor", 1, |c| on_double(c, f64::floor)),
    ("ceil", 1, |c| on_double(c, f64::ceil)),
    ("rint", 1, |c| on_double(c, f64::round_ties_even)),
    ("sqrt", 1, |c| on_double(c, f64::sqrt)),
    ("cbrt", 1, |c| on_double(c, f64::cbrt)),
    ("exp", 1, |c| on_double(c, f64::exp)),
    ("expm1", 1, |c| on_double(c, libm::expm1)),
    ("log", 1, |c| on_double(c, f64::ln)),
    ("log10", 1, |c| on_double(c, libm::log10)),
    ("log1p", 1, |c| on_double(c, libm::log1p)),
    ("sin", 1, |c| on_double(c, f64::sin)),
    ("cos", 1, |c| on_double(c, f64::cos)),
    ("tan", 1, |c| on_double(c, f64::tan)),
    ("asin", 1, |c| on_double(c, libm::asin)),
    ("acos", 1, |c| on_double(c, libm::acos)),
    ("atan", 1, |c| on_double(c, libm::atan)),
    ("sinh", 1, |c| on_double(c, f64::sinh)),
    ("cosh", 1, |c| on_double(c, f64::cosh)),
    ("tanh", 1, |c| on_double(c, f64::tanh)),
    ("toRadians", 1, |c| on_double(c, f64::to_radians)),
    ("toDegrees", 1, |c| on_double(c, f64::to_degrees)),
    ("pow", 2, |c| on_doubles(c, pow)),
    ("atan2", 2, |c| on_doubles(c, libm::atan2)),
    ("hypot", 2, |c| on_doubles(c, f64::hypot)),
    ("copySign", 2, |c| on_doubles(c, f64::copysign)),
    ("IEEEremainder", 2, |c| on_doubles(c, libm::remainder)),
    ("floorDiv", 2, |c| floored(c, ArithmeticOp::Divide)),
    ("floorMod", 2, |c| floored(c, ArithmeticOp::Remainder)),
    ("addExact", 2, |c| exact(c, ArithmeticOp::Add)),
    ("subtractExact", 2, |c| exact(c, ArithmeticOp::Subtract)),
    ("multiplyExact", 2, |c| exact(c, ArithmeticOp::Multiply)),
    ("toIntExact", 1, |c| {
        Type::INT.convert_implicitly(c.args[0].clone()).map_err(Fault::catchable)
    }),
];

fn on_double<'a>(call: &BuiltinCall<'_, 'a>, function: fn(f64) -> f64) -> ValueResult<'a> {
    Ok(function(call.args[0].double()?).into())
}

fn on_doubles<'a>(call: &BuiltinCall<'_, 'a>, function: fn(f64, f64) -> f64) -> ValueResult<'a> {
    Ok(function(call.args[0].double()?, call.args[1].double()?).into())
}

/// Java's `pow`. Unlike C's, it returns NaN for a base of 1 or -1 with an infinite or NaN exponent.
pub fn pow(base: f64, exponent: f64) -> f64 {
    if base.abs() == 1.0 && !exponent.is_finite() { f64::NAN } else { base.powf(exponent) }
}

/// Calls a function that Java overloads for each numeric type, after converting the arguments to a
/// common type.
///
/// Painless has only the `double` overload. If all its arguments are integers, the result is
/// computed exactly and returned as a `Number::IntegralDouble`.
fn overloaded<'a, const N: usize>(
    call: &BuiltinCall<'_, 'a>,
    function: fn([Number; N]) -> InterpResult<Number>,
) -> ValueResult<'a> {
    let mut args = [Number::Int(0); N];
    for (number, arg) in args.iter_mut().zip(call.args) {
        *number = arg.number().or_else(|_| arg.double().map(Number::Double))?;
    }
    let are_integral = !call.heap.groovy && args.iter().all(|it| it.integer().is_some());
    let ty = match call.heap.groovy {
        true => args.iter().fold(Primitive::Int, |ty, it| ty.promote(it.primitive())),
        false if are_integral => Primitive::Long,
        false => Primitive::Double,
    };
    let result = function(args.map(|it| it.cast(ty)))?;
    Ok(if are_integral { Number::IntegralDouble(result.long()) } else { result }.into())
}

/// Returns the lesser or the greater of two numbers of the same type, according to `direction`.
/// Returns NaN if either is NaN.
pub fn extreme(a: Number, b: Number, direction: Ordering) -> Number {
    match (a.double().is_nan(), b.double().is_nan()) {
        (true, _) => a,
        (false, false) if a.total_order(b) == direction => a,
        _ => b,
    }
}

pub fn abs(number: Number) -> InterpResult<Number> {
    let sign = if number.double().is_sign_negative() { -1 } else { 1 };
    number.apply(ArithmeticOp::Multiply, Number::Int(sign))
}

/// Java's `Math.round`, which rounds halves towards positive infinity, whereas Rust rounds them
/// away from zero. If `overloads` is set, a `float` or an integer selects the overload that takes a
/// `float` and returns an `int`.
pub fn round<'a>(value: &Value<'a>, overloads: bool) -> ValueResult<'a> {
    let is_float = overloads && !matches!(value.kind(), ValueKind::Double | ValueKind::BigDecimal);
    let (ty, double) = match is_float {
        true => (Type::INT, value.number()?.cast(Primitive::Float).double()),
        false => (Type::LONG, value.double()?),
    };
    let rounded = if double - double.floor() >= 0.5 { double.ceil() } else { double.floor() };
    ty.convert_implicitly(if double.is_nan() { 0.0 } else { rounded }.into())
}

/// Converts a number with an integral value to an integer type. Fails if it has a fraction.
pub fn integer(value: &Value<'_>) -> InterpResult<Number> {
    match value {
        Value::Number(number, _) if number.primitive().is_integral() => Ok(*number),
        _ => value.int().map(Number::int_or_long),
    }
}

fn exact<'a>(call: &BuiltinCall<'_, 'a>, op: ArithmeticOp) -> ValueResult<'a> {
    let (a, b) = (integer(&call.args[0])?, integer(&call.args[1])?);
    let promoted = Type::of(a.primitive().promote(b.primitive()));
    a.apply(op, b)
        .and_then(|result| promoted.convert_implicitly(result.into()))
        .map_err(Fault::catchable)
}

/// Implements `floorDiv` and `floorMod`, whose division rounds down instead of towards zero.
fn floored<'a>(call: &BuiltinCall<'_, 'a>, op: ArithmeticOp) -> ValueResult<'a> {
    let (a, b) = (integer(&call.args[0])?, integer(&call.args[1])?);
    let truncated = a.apply(op, b)?;
    let remainder = a.apply(ArithmeticOp::Remainder, b)?.long();
    if remainder == 0 || (remainder < 0) == (b.long() < 0) {
        return Ok(truncated.into());
    }
    let correction = if op == ArithmeticOp::Divide { Number::Int(-1) } else { b };
    Ok(truncated.apply(ArithmeticOp::Add, correction)?.into())
}
