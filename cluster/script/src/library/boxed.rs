//! The static members of `Byte`, `Short`, `Integer`, `Long`, `Float` and `Double`.

use std::cmp::Ordering;

use super::format::unsigned;
use super::{BuiltinCall, CONSTANT, MethodTable, ValueResult, math, number};
use crate::data::{ArithmeticOp, Number, Primitive, Type, Value, parse_integer, parse_number};
use crate::error::{Fault, InterpResult, NUMBER_FORMAT};

/// The members that all these classes share. Each method converts its arguments to the class's
/// type.
macro_rules! common {
    ($ty:ident, $parse:literal, $min:expr, $max:expr) => {{
        const TY: Primitive = Primitive::$ty;
        &[
            ("MIN_VALUE", CONSTANT, |_| Ok(Number::$ty($min).into())),
            ("MAX_VALUE", CONSTANT, |_| Ok(Number::$ty($max).into())),
            ($parse, 1, |c| value_of(c, TY)),
            ("valueOf", 1, |c| value_of(c, TY)),
            ("new", 1, |c| value_of(c, TY)),
            ("toString", 1, |c| arg(c, 0, TY).and_then(|it| c.text(&it.to_string()))),
            ("hashCode", 1, |c| arg(c, 0, TY).and_then(|it| Ok(c.heap.hash(&it.into())?.into()))),
            ("compare", 2, |c| Ok(number::compare(arg(c, 0, TY)?, arg(c, 1, TY)?))),
            (
                "min",
                2,
                |c| Ok(math::extreme(arg(c, 0, TY)?, arg(c, 1, TY)?, Ordering::Less).into()),
            ),
            ("max", 2, |c| {
                Ok(math::extreme(arg(c, 0, TY)?, arg(c, 1, TY)?, Ordering::Greater).into())
            }),
            ("sum", 2, |c| Ok(arg(c, 0, TY)?.apply(ArithmeticOp::Add, arg(c, 1, TY)?)?.into())),
        ]
    }};
}

macro_rules! integral {
    ($ty:ident, $parse:literal) => {{
        const TY: Primitive = Primitive::$ty;
        &[
            ($parse, 2, |c| parse_in_radix(c, TY)),
            ("valueOf", 2, |c| parse_in_radix(c, TY)),
            ("signum", 1, |c| Ok(arg(c, 0, TY)?.long().cmp(&0).into())),
            ("toHexString", 1, |c| bits(c, TY).and_then(|it| c.text(&format!("{it:x}")))),
            ("toOctalString", 1, |c| bits(c, TY).and_then(|it| c.text(&format!("{it:o}")))),
            ("toBinaryString", 1, |c| bits(c, TY).and_then(|it| c.text(&format!("{it:b}")))),
            ("bitCount", 1, |c| Ok(bits(c, TY)?.count_ones().cast_signed().into())),
        ]
    }};
}

macro_rules! floating {
    ($ty:ident, $rust:ty) => {{
        const TY: Primitive = Primitive::$ty;
        &[
            ("NaN", CONSTANT, |_| Ok(<$rust>::NAN.into())),
            ("POSITIVE_INFINITY", CONSTANT, |_| Ok(<$rust>::INFINITY.into())),
            ("NEGATIVE_INFINITY", CONSTANT, |_| Ok(<$rust>::NEG_INFINITY.into())),
            ("isNaN", 1, |c| Ok(arg(c, 0, TY)?.double().is_nan().into())),
            ("isInfinite", 1, |c| Ok(arg(c, 0, TY)?.double().is_infinite().into())),
            ("isFinite", 1, |c| Ok(arg(c, 0, TY)?.double().is_finite().into())),
        ]
    }};
}

pub const BYTE: &[MethodTable] = &[common!(Byte, "parseByte", i8::MIN, i8::MAX)];
pub const SHORT: &[MethodTable] = &[common!(Short, "parseShort", i16::MIN, i16::MAX)];
pub const INTEGER: &[MethodTable] =
    &[common!(Int, "parseInt", i32::MIN, i32::MAX), integral!(Int, "parseInt")];
pub const LONG: &[MethodTable] =
    &[common!(Long, "parseLong", i64::MIN, i64::MAX), integral!(Long, "parseLong")];
pub const FLOAT: &[MethodTable] =
    &[common!(Float, "parseFloat", f32::from_bits(1), f32::MAX), floating!(Float, f32)];
pub const DOUBLE: &[MethodTable] =
    &[common!(Double, "parseDouble", f64::from_bits(1), f64::MAX), floating!(Double, f64)];

fn arg(call: &mut BuiltinCall<'_, '_>, index: usize, ty: Primitive) -> InterpResult<Number> {
    call.heap.assign(Type::of(ty), call.args[index].clone())?.number()
}

fn bits(call: &mut BuiltinCall<'_, '_>, ty: Primitive) -> InterpResult<u64> {
    unsigned(&arg(call, 0, ty)?.into())
}

fn value_of<'a>(call: &mut BuiltinCall<'_, 'a>, ty: Primitive) -> ValueResult<'a> {
    match &call.args[0] {
        Value::Text(text) => parse_number(text, ty),
        Value::Null if ty.is_integral() => parse_number("null", ty),
        _ => arg(call, 0, ty),
    }
    .map(Value::from)
}

fn parse_in_radix<'a>(call: &mut BuiltinCall<'_, 'a>, ty: Primitive) -> ValueResult<'a> {
    match call.args[1].int()? {
        radix @ 2..=36 => parse_integer(call.args[0].text()?, radix as u32, ty).map(Value::from),
        radix => Err(Fault::new(NUMBER_FORMAT, format!("[{radix}] is not a radix"))),
    }
}
