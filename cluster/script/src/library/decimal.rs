//! `BigDecimal`, up to 28 digits. A result that needs more is an error, and is never rounded.

use rust_decimal::prelude::ToPrimitive;
use rust_decimal::{Decimal, RoundingStrategy};

use super::{Answer, CONSTANT, Call, Table, number};
use crate::data::{Kind, Number, Object, Value, overflow};
use crate::error::{ARITHMETIC, Fault, Outcome};

pub const ROUNDING_MODES: &str = "UP DOWN CEILING FLOOR HALF_UP HALF_DOWN HALF_EVEN UNNECESSARY";

/// The methods of a decimal.
pub const METHODS: Table = &[
    ("add", 1, |c| binary(c, Decimal::checked_add, u32::max)),
    ("subtract", 1, |c| binary(c, Decimal::checked_sub, u32::max)),
    ("multiply", 1, |c| binary(c, Decimal::checked_mul, |a, b| a + b)),
    ("remainder", 1, |c| divisor(c).and_then(|_| binary(c, Decimal::checked_rem, u32::max))),
    ("divide", 1, divide_exactly),
    ("divide", 2, |c| this(c).and_then(|it| divide(c, it.scale().into()))),
    ("divide", 3, |c| divide(c, c.args[1].int()?)),
    ("negate", 0, |c| this(c).and_then(|it| new(c, if it.is_zero() { it } else { -it }))),
    ("abs", 0, |c| this(c).and_then(|it| new(c, it.abs()))),
    ("min", 1, |c| Ok(if this(c)? <= operand(c)? { c.this } else { &c.args[0] }.clone())),
    ("max", 1, |c| Ok(if this(c)? >= operand(c)? { c.this } else { &c.args[0] }.clone())),
    ("signum", 0, |c| Ok((this(c)?.cmp(&Decimal::ZERO) as i64).into())),
    ("scale", 0, |c| Ok(i64::from(this(c)?.scale()).into())),
    ("setScale", 1, |c| this(c).and_then(|it| rounded(c, it, c.args[0].int()?, "UNNECESSARY"))),
    ("setScale", 2, |c| this(c).and_then(|it| rounded(c, it, c.args[0].int()?, mode(c)?))),
    ("stripTrailingZeros", 0, |c| this(c).and_then(|it| new(c, it.normalize()))),
    ("toPlainString", 0, |c| Ok(c.heap.display(c.this)?.into())),
    ("doubleValue", 0, |c| number::parse_float(&this(c)?.to_string())),
    ("floatValue", 0, |c| number::parse_float(&this(c)?.to_string())),
    ("longValue", 0, |c| this(c)?.to_i64().map(Value::from).ok_or_else(overflow)),
    ("intValue", 0, |c| this(c)?.to_i64().map(Value::from).ok_or_else(overflow)),
];

/// The static side of `BigDecimal`.
pub const CONSTRUCTORS: Table = &[
    ("new", 1, value_of),
    ("valueOf", 1, value_of),
    ("valueOf", 2, |c| {
        let decimal = Decimal::try_new(c.args[0].int()?, scale(c.args[1].int()?)?);
        new(c, decimal.map_err(|_| too_many_digits())?)
    }),
    ("ZERO", CONSTANT, |c| new(c, Decimal::ZERO)),
    ("ONE", CONSTANT, |c| new(c, Decimal::ONE)),
    ("TEN", CONSTANT, |c| new(c, Decimal::TEN)),
];

fn new<'a>(call: &mut Call<'_, 'a>, decimal: Decimal) -> Answer<'a> {
    call.heap.new_object(Object::Decimal(decimal))
}

/// A double gives the decimal that it is printed as.
fn value_of<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let text = match &call.args[0] {
        Value::Opaque(json) => (*json).into(),
        Value::Number(Number::Int(int), _) => return new(call, (*int).into()),
        other => call.heap.display(other)?,
    };
    let parse =
        if text.contains(['e', 'E']) { Decimal::from_scientific } else { Decimal::from_str_exact };
    new(call, parse(&text).map_err(|_| number::not_a_number(&text))?)
}

fn this(call: &mut Call<'_, '_>) -> Outcome<Decimal> {
    call.heap.decimal(call.this).copied()
}

fn operand(call: &mut Call<'_, '_>) -> Outcome<Decimal> {
    call.heap.decimal(&call.args[0]).copied()
}

fn divisor(call: &mut Call<'_, '_>) -> Outcome<Decimal> {
    Some(operand(call)?)
        .filter(|it| !it.is_zero())
        .ok_or_else(|| Fault::new(ARITHMETIC, "/ by zero"))
}

fn mode(call: &Call<'_, '_>) -> Outcome<&'static str> {
    call.args[call.args.len() - 1].constant(Kind::RoundingMode)
}

fn scale(digits: i64) -> Outcome<u32> {
    let scale = u32::try_from(digits).ok().filter(|scale| *scale <= Decimal::MAX_SCALE);
    scale.ok_or_else(|| {
        Fault::new(ARITHMETIC, format!("a scale must be 0 to {}", Decimal::MAX_SCALE))
    })
}

fn too_many_digits() -> Fault {
    Fault::new(ARITHMETIC, "the result needs more than 28 digits")
}

/// The library rounds a result that is too long, which shows as a scale that it cannot be given.
fn with_scale<'a>(call: &mut Call<'_, 'a>, mut decimal: Decimal, scale: u32) -> Answer<'a> {
    decimal.rescale(scale.min(Decimal::MAX_SCALE));
    if decimal.scale() == scale { new(call, decimal) } else { Err(too_many_digits()) }
}

fn binary<'a>(
    call: &mut Call<'_, 'a>,
    op: fn(Decimal, Decimal) -> Option<Decimal>,
    scale: fn(u32, u32) -> u32,
) -> Answer<'a> {
    let (a, b) = (this(call)?, operand(call)?);
    with_scale(call, op(a, b).ok_or_else(too_many_digits)?, scale(a.scale(), b.scale()))
}

fn quotient(call: &mut Call<'_, '_>) -> Outcome<Decimal> {
    this(call)?.checked_div(divisor(call)?).ok_or_else(too_many_digits)
}

fn divide<'a>(call: &mut Call<'_, 'a>, digits: i64) -> Answer<'a> {
    quotient(call).and_then(|quotient| rounded(call, quotient, digits, mode(call)?))
}

fn divide_exactly<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let (a, b, quotient) = (this(call)?, operand(call)?, quotient(call)?.normalize());
    // Multiplying back would round again, so the check is made on the digits themselves.
    let product = quotient.mantissa().checked_mul(b.mantissa());
    let product = product
        .and_then(|it| Decimal::try_from_i128_with_scale(it, quotient.scale() + b.scale()).ok());
    if product != Some(a) {
        return Err(Fault::new(
            ARITHMETIC,
            "the quotient does not end; give a scale and a rounding mode",
        ));
    }
    with_scale(call, quotient, quotient.scale().max(a.scale().saturating_sub(b.scale())))
}

fn rounded<'a>(call: &mut Call<'_, 'a>, decimal: Decimal, digits: i64, mode: &str) -> Answer<'a> {
    let strategy = match mode {
        "UP" => RoundingStrategy::AwayFromZero,
        "CEILING" => RoundingStrategy::ToPositiveInfinity,
        "FLOOR" => RoundingStrategy::ToNegativeInfinity,
        "HALF_UP" => RoundingStrategy::MidpointAwayFromZero,
        "HALF_DOWN" => RoundingStrategy::MidpointTowardZero,
        "HALF_EVEN" => RoundingStrategy::MidpointNearestEven,
        _ => RoundingStrategy::ToZero,
    };
    let result = decimal.round_dp_with_strategy(scale(digits)?, strategy);
    if mode == "UNNECESSARY" && result != decimal {
        return Err(Fault::new(ARITHMETIC, "digits would be lost; give a rounding mode"));
    }
    with_scale(call, result, scale(digits)?)
}
