//! The methods of numbers, `Math`, `Integer`, `Long` and `Double`.

use std::cmp::Ordering;
use std::f64::consts::{E, PI};

use super::{Answer, CONSTANT, Call, Table, text};
use crate::data::{Arithmetic, Number, Type, Value, overflow};
use crate::error::{Fault, NUMBER_FORMAT};

/// The methods of a number.
pub const METHODS: Table = &[
    ("intValue", 0, |c| Type::INT.cast(c.this.clone())),
    ("longValue", 0, |c| Type::LONG.cast(c.this.clone())),
    ("floatValue", 0, |c| Type::FLOAT.cast(c.this.clone())),
    ("doubleValue", 0, |c| Ok(c.this.float()?.into())),
    ("isNaN", 0, |c| Ok(c.this.float()?.is_nan().into())),
    ("isInfinite", 0, |c| Ok(c.this.float()?.is_infinite().into())),
    // The rest are Groovy's.
    ("toInteger", 0, |c| Type::INT.cast(c.this.clone())),
    ("toLong", 0, |c| Type::LONG.cast(c.this.clone())),
    ("toFloat", 0, |c| Type::FLOAT.cast(c.this.clone())),
    ("toDouble", 0, |c| Ok(c.this.float()?.into())),
    ("abs", 0, abs),
    ("round", 0, round),
    ("round", 1, |c| {
        let factor = 10_f64.powf(c.args[0].int()? as f64);
        Ok(((c.this.float()? * factor + 0.5).floor() / factor).into())
    }),
    ("intdiv", 1, |c| {
        Ok(Number::Int(c.this.int()?)
            .apply(Arithmetic::Divide, c.args[0].int().map(Number::Int)?)?
            .into())
    }),
    ("times", 1, |c| {
        (0..c.this.int()?).try_for_each(|round| c.apply_to(&c.args[0], &round.into()).map(drop))?;
        Ok(Value::Null)
    }),
];

/// The static side of `Math`.
pub const MATH: Table = &[
    ("PI", CONSTANT, |_| Ok(PI.into())),
    ("E", CONSTANT, |_| Ok(E.into())),
    ("min", 2, |c| extreme(c, Ordering::Less)),
    ("max", 2, |c| extreme(c, Ordering::Greater)),
    ("abs", 1, |c| c.on_first(abs)),
    ("round", 1, |c| c.on_first(round)),
    ("floor", 1, |c| on_float(c, f64::floor)),
    ("ceil", 1, |c| on_float(c, f64::ceil)),
    ("rint", 1, |c| on_float(c, f64::round_ties_even)),
    ("signum", 1, |c| on_float(c, |x| if x == 0.0 { x } else { x.signum() })),
    ("sqrt", 1, |c| on_float(c, f64::sqrt)),
    ("cbrt", 1, |c| on_float(c, f64::cbrt)),
    ("exp", 1, |c| on_float(c, f64::exp)),
    ("expm1", 1, |c| on_float(c, f64::exp_m1)),
    ("log", 1, |c| on_float(c, f64::ln)),
    ("log10", 1, |c| on_float(c, f64::log10)),
    ("log1p", 1, |c| on_float(c, f64::ln_1p)),
    ("sin", 1, |c| on_float(c, f64::sin)),
    ("cos", 1, |c| on_float(c, f64::cos)),
    ("tan", 1, |c| on_float(c, f64::tan)),
    ("asin", 1, |c| on_float(c, f64::asin)),
    ("acos", 1, |c| on_float(c, f64::acos)),
    ("atan", 1, |c| on_float(c, f64::atan)),
    ("sinh", 1, |c| on_float(c, f64::sinh)),
    ("cosh", 1, |c| on_float(c, f64::cosh)),
    ("tanh", 1, |c| on_float(c, f64::tanh)),
    ("toRadians", 1, |c| on_float(c, f64::to_radians)),
    ("toDegrees", 1, |c| on_float(c, f64::to_degrees)),
    ("pow", 2, |c| Ok(c.args[0].float()?.powf(c.args[1].float()?).into())),
    ("atan2", 2, |c| Ok(c.args[0].float()?.atan2(c.args[1].float()?).into())),
    ("hypot", 2, |c| Ok(c.args[0].float()?.hypot(c.args[1].float()?).into())),
    ("copySign", 2, |c| Ok(c.args[0].float()?.copysign(c.args[1].float()?).into())),
    ("floorDiv", 2, |c| floored(c, Arithmetic::Divide)),
    ("floorMod", 2, |c| floored(c, Arithmetic::Remainder)),
    ("addExact", 2, |c| arithmetic(c, Arithmetic::Add)),
    ("subtractExact", 2, |c| arithmetic(c, Arithmetic::Subtract)),
    ("multiplyExact", 2, |c| arithmetic(c, Arithmetic::Multiply)),
    ("toIntExact", 1, |c| {
        Ok(i64::from(i32::try_from(c.args[0].int()?).map_err(|_| overflow())?).into())
    }),
];

/// What `Integer`, `Long`, `Float` and `Double` all have.
pub const BOXED: Table = &[
    ("compare", 2, |c| Ok((c.args[0].number()?.total_order(c.args[1].number()?) as i64).into())),
    ("min", 2, |c| extreme(c, Ordering::Less)),
    ("max", 2, |c| extreme(c, Ordering::Greater)),
    ("sum", 2, |c| arithmetic(c, Arithmetic::Add)),
];

/// `Integer` and `Long` alike, since every integer has 64 bits.
pub const WHOLE: Table = &[
    ("parseInt", 1, whole),
    ("parseInt", 2, whole),
    ("parseLong", 1, whole),
    ("parseLong", 2, whole),
    ("valueOf", 1, whole),
    ("valueOf", 2, whole),
    ("toString", 1, text::value_of),
    ("signum", 1, |c| Ok(c.args[0].int()?.signum().into())),
];

/// `Double` and `Float` alike.
pub const FRACTIONAL: Table = &[
    ("NaN", CONSTANT, |_| Ok(f64::NAN.into())),
    ("POSITIVE_INFINITY", CONSTANT, |_| Ok(f64::INFINITY.into())),
    ("NEGATIVE_INFINITY", CONSTANT, |_| Ok(f64::NEG_INFINITY.into())),
    ("parseDouble", 1, fractional),
    ("parseFloat", 1, fractional),
    ("valueOf", 1, fractional),
    ("toString", 1, |c| Ok(c.heap.display(&c.args[0].float()?.into())?.into())),
    ("isNaN", 1, |c| Ok(c.args[0].float()?.is_nan().into())),
    ("isInfinite", 1, |c| Ok(c.args[0].float()?.is_infinite().into())),
    ("isFinite", 1, |c| Ok(c.args[0].float()?.is_finite().into())),
];

/// What depends on the width of an `Integer`.
pub const INTEGER: Table = &[
    ("MIN_VALUE", CONSTANT, |_| Ok(i64::from(i32::MIN).into())),
    ("MAX_VALUE", CONSTANT, |_| Ok(i64::from(i32::MAX).into())),
    ("toHexString", 1, |c| c.text(&format!("{:x}", c.args[0].int()? as i32))),
    ("toBinaryString", 1, |c| c.text(&format!("{:b}", c.args[0].int()? as i32))),
    ("bitCount", 1, |c| Ok(i64::from((c.args[0].int()? as i32).count_ones()).into())),
];

/// What depends on the width of a `Long`.
pub const LONG: Table = &[
    ("MIN_VALUE", CONSTANT, |_| Ok(i64::MIN.into())),
    ("MAX_VALUE", CONSTANT, |_| Ok(i64::MAX.into())),
    ("toHexString", 1, |c| c.text(&format!("{:x}", c.args[0].int()?))),
    ("toBinaryString", 1, |c| c.text(&format!("{:b}", c.args[0].int()?))),
    ("bitCount", 1, |c| Ok(i64::from(c.args[0].int()?.count_ones()).into())),
];

/// What depends on the width of a `Float`.
pub const FLOAT: Table = &[
    ("MIN_VALUE", CONSTANT, |_| Type::FLOAT.cast(f64::from(f32::from_bits(1)).into())),
    ("MAX_VALUE", CONSTANT, |_| Type::FLOAT.cast(f64::from(f32::MAX).into())),
];

/// What depends on the width of a `Double`.
pub const DOUBLE: Table = &[
    ("MIN_VALUE", CONSTANT, |_| Ok(f64::from_bits(1).into())),
    ("MAX_VALUE", CONSTANT, |_| Ok(f64::MAX.into())),
];

fn on_float<'a>(call: &Call<'_, 'a>, function: fn(f64) -> f64) -> Answer<'a> {
    Ok(function(call.args[0].float()?).into())
}

fn arithmetic<'a>(call: &Call<'_, 'a>, op: Arithmetic) -> Answer<'a> {
    Ok(call.args[0].number()?.apply(op, call.args[1].number()?)?.into())
}

/// The argument that lies on the `wanted` side of the other. Two integers give an integer.
fn extreme<'a>(call: &Call<'_, 'a>, wanted: Ordering) -> Answer<'a> {
    let (a, b) = (call.args[0].number()?, call.args[1].number()?);
    let Some(order) = a.compare(b) else { return Ok(f64::NAN.into()) };
    let chosen = if order == wanted { a } else { b };
    Ok(match (a, b) {
        (Number::Int(_), Number::Int(_)) => chosen.into(),
        _ => chosen.float().into(),
    })
}

fn abs<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    Ok(match call.this.number()? {
        Number::Int(int) => int.checked_abs().ok_or_else(overflow)?.into(),
        Number::Float(float) => float.abs().into(),
    })
}

/// Java rounds a half upwards, where Rust rounds it away from zero.
fn round<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let float = match call.this.number()? {
        Number::Int(int) => return Ok(int.into()),
        Number::Float(float) => float,
    };
    let rounded = if float - float.floor() >= 0.5 { float.ceil() } else { float.floor() };
    let fits = (i64::MIN as f64..-(i64::MIN as f64)).contains(&rounded);
    if fits { Ok((rounded as i64).into()) } else { Err(overflow()) }
}

/// The quotient or remainder of a division that rounds down instead of towards zero.
fn floored<'a>(call: &Call<'_, 'a>, op: Arithmetic) -> Answer<'a> {
    let (a, b) = (call.args[0].int()?, call.args[1].int()?);
    let truncated = Number::Int(a).apply(op, Number::Int(b))?;
    if a.wrapping_rem(b) == 0 || (a < 0) == (b < 0) {
        return Ok(truncated.into());
    }
    let correction = if op == Arithmetic::Divide { -1 } else { b };
    Ok(truncated.apply(Arithmetic::Add, Number::Int(correction))?.into())
}

fn whole<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    match (&call.args[0], call.args.get(1).map_or(Ok(10), Value::int)?) {
        (Value::Number(..), _) => Ok(call.args[0].int()?.into()),
        (text, radix @ 2..=36) => parse_int(text.text()?, radix as u32),
        (_, radix) => Err(Fault::new(NUMBER_FORMAT, format!("[{radix}] is not a radix"))),
    }
}

fn fractional<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    match &call.args[0] {
        Value::Number(number, _) => Ok(number.float().into()),
        text => parse_float(text.text()?),
    }
}

/// `radix` is from 2 to 36.
pub fn parse_int<'a>(text: &str, radix: u32) -> Answer<'a> {
    i64::from_str_radix(text, radix).map(Value::from).map_err(|_| not_a_number(text))
}

pub fn parse_float<'a>(text: &str) -> Answer<'a> {
    let float = text.trim().parse::<f64>().ok().filter(|float| float.is_finite());
    float.map(Value::from).ok_or_else(|| not_a_number(text))
}

pub fn not_a_number(text: &str) -> Fault {
    Fault::new(NUMBER_FORMAT, format!("cannot read [{text}] as a number"))
}
