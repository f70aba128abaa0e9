//! The methods of numbers.

use super::{BuiltinCall, MethodTable, ValueResult, math};
use crate::data::{ArithmeticOp, Decimal, Number, Primitive, Type, Value, ValueKind};

/// The methods of a number of any type.
pub const METHODS: MethodTable = &[
    ("byteValue", 0, |c| cast(c, Type::of(Primitive::Byte))),
    ("shortValue", 0, |c| cast(c, Type::of(Primitive::Short))),
    ("intValue", 0, |c| cast(c, Type::INT)),
    ("longValue", 0, |c| cast(c, Type::LONG)),
    ("floatValue", 0, |c| cast(c, Type::FLOAT)),
    ("doubleValue", 0, |c| cast(c, Type::DOUBLE)),
    ("isNaN", 0, |c| Ok(c.this.double()?.is_nan().into())),
    ("isInfinite", 0, |c| Ok(c.this.double()?.is_infinite().into())),
    ("compareTo", 1, |c| match (c.this, &c.args[0]) {
        (Value::Number(a, _), Value::Number(b, _)) if b.primitive() <= a.primitive() => {
            Ok(compare(*a, b.cast(a.primitive())))
        }
        (a, b) => Ok(c.heap.compare(a, b)?.into()),
    }),
    // The rest are Groovy's.
    ("toInteger", 0, |c| cast(c, Type::INT)),
    ("toLong", 0, |c| cast(c, Type::LONG)),
    ("toFloat", 0, |c| cast(c, Type::FLOAT)),
    ("toDouble", 0, |c| match c.this {
        Value::Number(float @ Number::Float(it), _) if it.is_finite() => {
            Ok(Decimal::from_number(*float)?.double().into())
        }
        _ => cast(c, Type::DOUBLE),
    }),
    ("toBigDecimal", 0, |c| c.heap.decimal_of(c.this).and_then(|it| c.heap.new_decimal(it))),
    ("abs", 0, |c| math::abs(c.this.number()?).map(Value::from)),
    ("round", 0, |c| math::round(c.this, true)),
    ("round", 1, |c| {
        let factor = 10_f64.powf(c.args[0].int()? as f64);
        let rounded = (c.this.double()? * factor + 0.5).floor() / factor;
        Ok(if c.this.kind() == ValueKind::Float { (rounded as f32).into() } else { rounded.into() })
    }),
    ("intdiv", 1, |c| {
        Ok(math::integer(c.this)?.apply(ArithmeticOp::Divide, math::integer(&c.args[0])?)?.into())
    }),
    ("times", 1, |c| {
        let mut iterations = (0..c.this.int()?).map(Number::int_or_long);
        iterations.try_for_each(|it| c.apply_to(&c.args[0], &it.into()).map(drop))?;
        Ok(Value::Null)
    }),
];

fn cast<'a>(call: &mut BuiltinCall<'_, 'a>, ty: Type) -> ValueResult<'a> {
    call.heap.cast(ty, call.this.clone())
}

/// Java's `compare` for two numbers of the same type. For `byte`, `short` and `char`, it returns
/// their difference.
pub fn compare<'a>(a: Number, b: Number) -> Value<'a> {
    match a.primitive() < Primitive::Int {
        true => ((a.long() - b.long()) as i32).into(),
        false => a.total_order(b).into(),
    }
}
