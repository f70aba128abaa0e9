//! The methods of `BigDecimal`.

use super::{BuiltinCall, CONSTANT, MethodTable, ValueResult};
use crate::data::{ArithmeticOp, Decimal, Number, ROUNDING_MODES, Value, ValueKind};
use crate::error::{Fault, InterpResult};
use crate::limits::MAX_DECIMAL_DIGITS;

/// The methods of a `BigDecimal`, in addition to those of every number.
pub const METHODS: MethodTable = &[
    ("add", 1, |c| binary(c, ArithmeticOp::Add)),
    ("subtract", 1, |c| binary(c, ArithmeticOp::Subtract)),
    ("multiply", 1, |c| binary(c, ArithmeticOp::Multiply)),
    ("remainder", 1, |c| binary(c, ArithmeticOp::Remainder)),
    ("divide", 1, |c| binary(c, ArithmeticOp::Divide)),
    ("divide", 2, |c| divide(c, c.this.decimal()?.scale())),
    ("divide", 3, |c| divide(c, c.args[1].int()?)),
    ("pow", 1, |c| c.heap.new_decimal(c.this.decimal()?.pow(c.args[0].int()?)?)),
    ("negate", 0, |c| c.heap.new_decimal(c.this.decimal()?.negate())),
    ("abs", 0, |c| c.heap.new_decimal(c.this.decimal()?.abs())),
    ("min", 1, |c| {
        Ok(if c.heap.compare(c.this, &c.args[0])?.is_le() { c.this } else { &c.args[0] }.clone())
    }),
    ("max", 1, |c| {
        Ok(if c.heap.compare(c.this, &c.args[0])?.is_ge() { c.this } else { &c.args[0] }.clone())
    }),
    ("signum", 0, |c| Ok(c.this.decimal()?.signum().into())),
    ("scale", 0, |c| Ok((c.this.decimal()?.scale() as i32).into())),
    ("precision", 0, |c| Ok((c.this.decimal()?.precision() as i32).into())),
    ("setScale", 1, |c| round(c, c.args[0].int()?, "UNNECESSARY")),
    ("setScale", 2, |c| round(c, c.args[0].int()?, rounding_mode(&c.args[1])?)),
    ("stripTrailingZeros", 0, |c| c.heap.new_decimal(c.this.decimal()?.strip_trailing_zeros()?)),
    ("toPlainString", 0, |c| c.text(&c.this.decimal()?.to_plain_string())),
    // The rest are Groovy's.
    ("round", 0, |c| round(c, 0, "HALF_UP")),
    ("round", 1, |c| round(c, c.args[0].int()?, "HALF_UP")),
];

/// The static members of `BigDecimal`.
pub const STATICS: MethodTable = &[
    // Painless has no constructor for a `double`. Groovy uses Java's, which keeps the exact binary
    // value.
    ("new", 1, |c| match c.args[0] {
        Value::Number(number, _) if c.heap.groovy && number.integer().is_none() => {
            c.heap.new_decimal(Decimal::from_exact_double(number.double())?)
        }
        Value::Number(..) => c.heap.decimal_of(&c.args[0]).and_then(|it| c.heap.new_decimal(it)),
        _ => value_of(c),
    }),
    ("valueOf", 1, value_of),
    ("valueOf", 2, |c| c.heap.new_decimal(Decimal::new(c.args[0].int()?, c.args[1].int()?)?)),
    ("ZERO", CONSTANT, |c| c.heap.new_decimal(0.into())),
    ("ONE", CONSTANT, |c| c.heap.new_decimal(1.into())),
    ("TEN", CONSTANT, |c| c.heap.new_decimal(10.into())),
    ("ROUND_UP", CONSTANT, |_| Ok(0.into())),
    ("ROUND_DOWN", CONSTANT, |_| Ok(1.into())),
    ("ROUND_CEILING", CONSTANT, |_| Ok(2.into())),
    ("ROUND_FLOOR", CONSTANT, |_| Ok(3.into())),
    ("ROUND_HALF_UP", CONSTANT, |_| Ok(4.into())),
    ("ROUND_HALF_DOWN", CONSTANT, |_| Ok(5.into())),
    ("ROUND_HALF_EVEN", CONSTANT, |_| Ok(6.into())),
];

/// Implements `BigDecimal.valueOf`. Painless has only `valueOf(double)`, so there 5 becomes 5.0. An
/// integer that a `double` cannot represent exactly keeps its digits.
fn value_of<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let decimal = match &call.args[0] {
        Value::Opaque(json) => Decimal::parse(json)?,
        Value::Text(text) => Decimal::parse(text)?,
        Value::Number(number, _) => match (number.integer(), Number::Double(number.double())) {
            (Some(integer), double)
                if call.heap.groovy || double.to_exact_long() != Some(integer) =>
            {
                integer.into()
            }
            (_, double) => Decimal::from_number(double)?,
        },
        other => other.decimal()?.clone(),
    };
    call.heap.new_decimal(decimal)
}

/// Accepts a `RoundingMode`, or its integer constant, such as `BigDecimal.ROUND_HALF_UP`.
pub fn rounding_mode(mode: &Value<'_>) -> InterpResult<&'static str> {
    let Value::Number(number, _) = mode else { return mode.enum_constant(ValueKind::RoundingMode) };
    let name = ROUNDING_MODES.split(' ').nth(mode.int()? as usize);
    name.ok_or_else(|| Fault::illegal_argument(format!("[{number}] is not a rounding mode")))
}

fn binary<'a>(call: &mut BuiltinCall<'_, 'a>, op: ArithmeticOp) -> ValueResult<'a> {
    let operand = call.heap.decimal_of(&call.args[0])?;
    call.heap.new_decimal(call.this.decimal()?.apply(op, &operand)?)
}

fn divide<'a>(call: &mut BuiltinCall<'_, 'a>, scale: i64) -> ValueResult<'a> {
    charge_scale(call, scale)?;
    let divisor = call.heap.decimal_of(&call.args[0])?;
    let mode = rounding_mode(&call.args[call.args.len() - 1])?;
    call.heap.new_decimal(call.this.decimal()?.divide(&divisor, scale, mode)?)
}

fn round<'a>(call: &mut BuiltinCall<'_, 'a>, scale: i64, mode: &str) -> ValueResult<'a> {
    charge_scale(call, scale)?;
    call.heap.new_decimal(call.this.decimal()?.round(scale, mode)?)
}

/// Charges for a result's scale in advance, because a result that is rejected as too large has
/// still been computed.
fn charge_scale(call: &mut BuiltinCall<'_, '_>, scale: i64) -> InterpResult<()> {
    call.heap.budget.charge_steps((scale.unsigned_abs() as usize).min(MAX_DECIMAL_DIGITS))
}
