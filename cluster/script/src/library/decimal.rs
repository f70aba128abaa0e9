//! The methods of `BigDecimal`.

use super::{Answer, CONSTANT, Call, Table};
use crate::data::{Arithmetic, Decimal, Kind, Number, ROUNDING_MODES, Value};
use crate::error::{Fault, Outcome};
use crate::limits::MAX_DECIMAL_DIGITS;

/// The methods that a decimal has beside those of every number.
pub const METHODS: Table = &[
    ("add", 1, |c| binary(c, Arithmetic::Add)),
    ("subtract", 1, |c| binary(c, Arithmetic::Subtract)),
    ("multiply", 1, |c| binary(c, Arithmetic::Multiply)),
    ("remainder", 1, |c| binary(c, Arithmetic::Remainder)),
    ("divide", 1, |c| binary(c, Arithmetic::Divide)),
    ("divide", 2, |c| divide(c, c.this.decimal()?.scale())),
    ("divide", 3, |c| divide(c, c.args[1].int()?)),
    ("pow", 1, |c| c.heap.new_decimal(c.this.decimal()?.pow(c.args[0].int()?)?)),
    ("negate", 0, |c| c.heap.new_decimal(c.this.decimal()?.negate())),
    ("abs", 0, |c| c.heap.new_decimal(c.this.decimal()?.abs())),
    ("min", 1, |c| {
        Ok(if c.heap.order(c.this, &c.args[0])?.is_le() { c.this } else { &c.args[0] }.clone())
    }),
    ("max", 1, |c| {
        Ok(if c.heap.order(c.this, &c.args[0])?.is_ge() { c.this } else { &c.args[0] }.clone())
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

/// The static side of `BigDecimal`.
pub const CONSTRUCTORS: Table = &[
    // Painless has no constructor for a `double`. Java's keeps every digit of the binary fraction.
    ("new", 1, |c| match c.args[0] {
        Value::Number(number, _) if c.heap.groovy && number.integer().is_none() => {
            c.heap.new_decimal(Decimal::exact(number.double())?)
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

/// Painless has only `valueOf(double)`, so there 5 gives 5.0. An integer that a `double` cannot hold
/// keeps its digits.
fn value_of<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let decimal = match &call.args[0] {
        Value::Opaque(json) => Decimal::parse(json)?,
        Value::Text(text) => Decimal::parse(text)?,
        Value::Number(number, _) => match (number.integer(), Number::Double(number.double())) {
            (Some(whole), double) if call.heap.groovy || double.whole() != Some(whole) => {
                whole.into()
            }
            (_, double) => Decimal::printed(double)?,
        },
        other => other.decimal()?.clone(),
    };
    call.heap.new_decimal(decimal)
}

/// A `RoundingMode`, or the number of one, as in `BigDecimal.ROUND_HALF_UP`.
pub fn rounding_mode(mode: &Value<'_>) -> Outcome<&'static str> {
    let Value::Number(number, _) = mode else { return mode.constant(Kind::RoundingMode) };
    let name = ROUNDING_MODES.split(' ').nth(mode.int()? as usize);
    name.ok_or_else(|| Fault::illegal(format!("[{number}] is not a rounding mode")))
}

fn binary<'a>(call: &mut Call<'_, 'a>, op: Arithmetic) -> Answer<'a> {
    let operand = call.heap.decimal_of(&call.args[0])?;
    call.heap.new_decimal(call.this.decimal()?.apply(op, &operand)?)
}

fn divide<'a>(call: &mut Call<'_, 'a>, scale: i64) -> Answer<'a> {
    pay_for_scale(call, scale)?;
    let divisor = call.heap.decimal_of(&call.args[0])?;
    let mode = rounding_mode(&call.args[call.args.len() - 1])?;
    call.heap.new_decimal(call.this.decimal()?.divide(&divisor, scale, mode)?)
}

fn round<'a>(call: &mut Call<'_, 'a>, scale: i64, mode: &str) -> Answer<'a> {
    pay_for_scale(call, scale)?;
    call.heap.new_decimal(call.this.decimal()?.round(scale, mode)?)
}

/// Paid in advance, since a result that is refused has been computed all the same.
fn pay_for_scale(call: &mut Call<'_, '_>, scale: i64) -> Outcome<()> {
    call.heap.budget.spend((scale.unsigned_abs() as usize).min(MAX_DECIMAL_DIGITS))
}
