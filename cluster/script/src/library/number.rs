//! The methods of numbers, `Math`, `Integer`, `Long` and `Double`.

use std::cmp::Ordering;

use super::{Call, Table, text};
use crate::data::{Arithmetic, Number, Type, Value, overflow};
use crate::error::{Fault, NUMBER_FORMAT, Outcome};

/// The methods of a number.
pub const METHODS: Table = &[
    ("intValue", 0, |c| Type::INT.cast(c.this.clone())),
    ("longValue", 0, |c| Type::LONG.cast(c.this.clone())),
    ("floatValue", 0, |c| Type::FLOAT.cast(c.this.clone())),
    ("doubleValue", 0, |c| Ok(c.this.float()?.into())),
    ("compareTo", 1, |c| compare(c.this, &c.args[0])),
    ("isNaN", 0, |c| Ok(c.this.float()?.is_nan().into())),
    ("isInfinite", 0, |c| Ok(c.this.float()?.is_infinite().into())),
];

/// The static methods of `Math`.
pub const MATH: Table = &[
    ("min", 2, |c| extreme(c, Ordering::Less)),
    ("max", 2, |c| extreme(c, Ordering::Greater)),
    ("abs", 1, abs),
    ("round", 1, round),
    ("floor", 1, |c| on_float(c, f64::floor)),
    ("ceil", 1, |c| on_float(c, f64::ceil)),
    ("rint", 1, |c| on_float(c, f64::round_ties_even)),
    ("signum", 1, |c| on_float(c, |x| if x == 0.0 { x } else { x.signum() })),
    ("sqrt", 1, |c| on_float(c, f64::sqrt)),
    ("exp", 1, |c| on_float(c, f64::exp)),
    ("log", 1, |c| on_float(c, f64::ln)),
    ("log10", 1, |c| on_float(c, f64::log10)),
    ("pow", 2, |c| Ok(c.args[0].float()?.powf(c.args[1].float()?).into())),
    ("floorDiv", 2, |c| floored(c, Arithmetic::Divide)),
    ("floorMod", 2, |c| floored(c, Arithmetic::Remainder)),
];

/// `Integer` and `Long` alike, since every integer has 64 bits.
pub const INTEGER: Table = &[
    ("parseInt", 1, |c| parse_int(&c.args[0])),
    ("parseLong", 1, |c| parse_int(&c.args[0])),
    ("valueOf", 1, |c| match &c.args[0] {
        text @ Value::Text(_) => parse_int(text),
        other => Ok(other.int()?.into()),
    }),
    ("toString", 1, text::value_of),
    ("compare", 2, |c| compare(&c.args[0], &c.args[1])),
    ("min", 2, |c| extreme(c, Ordering::Less)),
    ("max", 2, |c| extreme(c, Ordering::Greater)),
];

/// `Double` and `Float` alike.
pub const DOUBLE: Table = &[
    ("parseDouble", 1, |c| parse_float(&c.args[0])),
    ("parseFloat", 1, |c| parse_float(&c.args[0])),
    ("valueOf", 1, |c| match &c.args[0] {
        text @ Value::Text(_) => parse_float(text),
        other => Ok(other.float()?.into()),
    }),
    ("toString", 1, |c| Ok(c.heap.display(&c.args[0].float()?.into())?.into())),
    ("compare", 2, |c| compare(&c.args[0], &c.args[1])),
    ("isNaN", 1, |c| Ok(c.args[0].float()?.is_nan().into())),
    ("isInfinite", 1, |c| Ok(c.args[0].float()?.is_infinite().into())),
    ("isFinite", 1, |c| Ok(c.args[0].float()?.is_finite().into())),
];

fn on_float<'a>(call: &Call<'_, 'a>, function: fn(f64) -> f64) -> Outcome<Value<'a>> {
    Ok(function(call.args[0].float()?).into())
}

fn compare<'a>(a: &Value<'a>, b: &Value<'a>) -> Outcome<Value<'a>> {
    Ok((a.number()?.total_order(b.number()?) as i64).into())
}

/// The argument that lies on the `wanted` side of the other. Two integers give an integer.
fn extreme<'a>(call: &Call<'_, 'a>, wanted: Ordering) -> Outcome<Value<'a>> {
    let (a, b) = (call.args[0].number()?, call.args[1].number()?);
    let Some(order) = a.compare(b) else { return Ok(f64::NAN.into()) };
    let chosen = if order == wanted { a } else { b };
    Ok(match (a, b) {
        (Number::Int(_), Number::Int(_)) => chosen.into(),
        _ => chosen.float().into(),
    })
}

fn abs<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    Ok(match call.args[0].number()? {
        Number::Int(int) => int.checked_abs().ok_or_else(overflow)?.into(),
        Number::Float(float) => float.abs().into(),
    })
}

/// Java rounds a half upwards, where Rust rounds it away from zero.
fn round<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    let float = match call.args[0].number()? {
        Number::Int(int) => return Ok(int.into()),
        Number::Float(float) => float,
    };
    let rounded = if float - float.floor() >= 0.5 { float.ceil() } else { float.floor() };
    let fits = (i64::MIN as f64..-(i64::MIN as f64)).contains(&rounded);
    if fits { Ok((rounded as i64).into()) } else { Err(overflow()) }
}

/// The quotient or remainder of a division that rounds down instead of towards zero.
fn floored<'a>(call: &Call<'_, 'a>, op: Arithmetic) -> Outcome<Value<'a>> {
    let (a, b) = (call.args[0].int()?, call.args[1].int()?);
    let truncated = Number::Int(a).apply(op, Number::Int(b))?;
    if a.wrapping_rem(b) == 0 || (a < 0) == (b < 0) {
        return Ok(truncated.into());
    }
    let correction = if op == Arithmetic::Divide { -1 } else { b };
    Ok(truncated.apply(Arithmetic::Add, Number::Int(correction))?.into())
}

fn parse_int<'a>(value: &Value<'a>) -> Outcome<Value<'a>> {
    let text = value.text()?;
    text.parse::<i64>().map(Value::from).map_err(|_| not_a_number(text))
}

fn parse_float<'a>(value: &Value<'a>) -> Outcome<Value<'a>> {
    let text = value.text()?;
    let float = text.trim().parse::<f64>().ok().filter(|float| float.is_finite());
    float.map(Value::from).ok_or_else(|| not_a_number(text))
}

fn not_a_number(text: &str) -> Fault {
    Fault::new(NUMBER_FORMAT, format!("cannot read [{text}] as a number"))
}
