//! What each operator does to values.

use super::Run;
use crate::data::{Arithmetic, Fields, Heap, Kind, ListId, Number, Type, Value, overflow};
use crate::error::Outcome;
use crate::library::{self, filter};
use crate::syntax::ast::{BinaryOp, Bits, Comparison, UnaryOp};

/// Applies a prefix operator, a cast, `as` or `instanceof`.
pub fn unary<'a>(
    heap: &mut Heap<'a>,
    run: Run<'a>,
    op: UnaryOp,
    value: Value<'a>,
) -> Outcome<Value<'a>> {
    heap.budget.scan(value.text_bytes())?;
    Ok(match op {
        UnaryOp::Not => (!run.truth(heap, &value)?).into(),
        UnaryOp::Negate => value.number()?.negate()?.into(),
        UnaryOp::Plus => value.number()?.into(),
        // Groovy's `~/pattern/`.
        UnaryOp::Complement if value.kind() == Kind::Pattern => value,
        UnaryOp::Complement => (!value.int()?).into(),
        UnaryOp::Cast(ty) => cast(heap, ty, value)?,
        UnaryOp::Convert(ty) => convert(heap, ty, value)?,
        UnaryOp::InstanceOf(ty) => ty.includes(&value).into(),
    })
}

/// A `char` is a string of one, so a cast between it and its code must make a new value.
fn cast<'a>(heap: &mut Heap<'a>, ty: Type, value: Value<'a>) -> Outcome<Value<'a>> {
    match &value {
        Value::Number(Number::Int(code), _) if ty.is_char() => {
            let char =
                char::from_u32((*code as u16).into()).ok_or_else(|| value.mismatch("char"))?;
            Ok(heap.new_text(&char.to_string())?.into())
        }
        Value::Text(text) if ty.conversion() == Some(Kind::Long) => {
            let char: char = text.parse().map_err(|_| value.mismatch("Number"))?;
            ty.cast(i64::from(u32::from(char)).into())
        }
        _ => ty.cast(value),
    }
}

fn convert<'a>(heap: &mut Heap<'a>, ty: Type, value: Value<'a>) -> Outcome<Value<'a>> {
    match (ty.conversion(), &value) {
        (Some(Kind::Boolean), _) => Ok(heap.is_truthy(&value)?.into()),
        (_, Value::Null) => ty.cast(value),
        (Some(Kind::String), _) => Ok(heap.display(&value)?.into()),
        (Some(Kind::Long), Value::Text(text)) => library::parse_int(text.trim(), 10),
        (Some(Kind::Double), Value::Text(text)) => library::parse_float(text),
        (Some(Kind::Set), Value::List(list)) => {
            heap.copy_items(*list).and_then(|items| heap.new_set(items, false))
        }
        (Some(Kind::List), Value::Set(set)) => {
            heap.copy_items(*set).and_then(|items| heap.new_list(items)).map(Value::List)
        }
        _ => ty.cast(value),
    }
}

/// Applies an operator to two operands that are already evaluated.
pub fn binary<'a>(
    heap: &mut Heap<'a>,
    op: BinaryOp,
    a: Value<'a>,
    b: Value<'a>,
) -> Outcome<Value<'a>> {
    Ok(match op {
        BinaryOp::Arithmetic(op) => arithmetic(heap, op, a, b)?,
        BinaryOp::Bits(Bits::ShiftLeft) if a.number().is_err() => append(heap, a, b)?,
        BinaryOp::Bits(op) => bits(op, &a, &b)?,
        BinaryOp::Compare(op) => compare(heap, op, &a, &b)?.into(),
        BinaryOp::Equal => equal(heap, &a, &b)?.into(),
        BinaryOp::NotEqual => (!equal(heap, &a, &b)?).into(),
        BinaryOp::Same => same(heap, &a, &b)?.into(),
        BinaryOp::NotSame => (!same(heap, &a, &b)?).into(),
        BinaryOp::Find => library::is_match(heap, &b, &a, false)?.into(),
        BinaryOp::Match => library::is_match(heap, &b, &a, true)?.into(),
        BinaryOp::Order if a.is_null() || b.is_null() => {
            (b.is_null().cmp(&a.is_null()) as i64).into()
        }
        BinaryOp::Order => (heap.order(&a, &b)? as i64).into(),
        BinaryOp::In => match b {
            Value::Null => false.into(),
            Value::Map(map) => heap.lookup(map, &a)?.is_some().into(),
            _ => heap.position(b.collection()?, &a)?.is_some().into(),
        },
        BinaryOp::Power => power(a.number()?, b.number()?)?,
        BinaryOp::Range { inclusive } => range(heap, a.int()?, b.int()?, inclusive)?,
    })
}

/// As `binary`, except that `list += 'text'` appends instead of turning the list into a string.
pub fn compound<'a>(
    heap: &mut Heap<'a>,
    op: BinaryOp,
    a: Value<'a>,
    b: Value<'a>,
) -> Outcome<Value<'a>> {
    match (op, &a) {
        (BinaryOp::Arithmetic(Arithmetic::Add), Value::List(_) | Value::Set(_)) => add(heap, &a, b),
        _ => binary(heap, op, a, b),
    }
}

fn arithmetic<'a>(
    heap: &mut Heap<'a>,
    op: Arithmetic,
    a: Value<'a>,
    b: Value<'a>,
) -> Outcome<Value<'a>> {
    match (op, &a, &b) {
        (Arithmetic::Add, Value::Text(_), _) | (Arithmetic::Add, _, Value::Text(_)) => {
            Ok(heap.join(&[a, b], "")?.into())
        }
        (Arithmetic::Add, Value::List(_) | Value::Set(_) | Value::Map(_), _) => add(heap, &a, b),
        (Arithmetic::Subtract, Value::List(_) | Value::Set(_), _) => subtract(heap, &a, b),
        _ => Ok(a.number()?.apply(op, b.number()?)?.into()),
    }
}

/// Groovy's `+`, which makes a new collection or map. A collection on the right stands for its
/// items.
pub fn add<'a>(heap: &mut Heap<'a>, to: &Value<'a>, more: Value<'a>) -> Outcome<Value<'a>> {
    if let Value::Map(map) = to {
        let sum = heap.new_map(Fields::new())?;
        heap.put_all(sum, *map)?;
        return heap.put_all(sum, more.map()?).map(|()| sum.into());
    }
    let mut items = heap.copy_items(to.collection()?)?;
    let more = as_collection(heap, more)?;
    items.extend(heap.copy_items(more)?);
    library::collection_like(heap, to, items)
}

/// Groovy's `-`, likewise.
pub fn subtract<'a>(
    heap: &mut Heap<'a>,
    from: &Value<'a>,
    unwanted: Value<'a>,
) -> Outcome<Value<'a>> {
    let unwanted = as_collection(heap, unwanted)?;
    let items = filter(heap, from.collection()?, unwanted, false)?;
    library::collection_like(heap, from, items)
}

fn as_collection<'a>(heap: &mut Heap<'a>, value: Value<'a>) -> Outcome<ListId> {
    value.collection().or_else(|_| heap.new_list(vec![value]))
}

/// Groovy's `<<`, which adds in place.
fn append<'a>(heap: &mut Heap<'a>, to: Value<'a>, item: Value<'a>) -> Outcome<Value<'a>> {
    match to {
        Value::Map(map) => heap.put_all(map, item.map()?)?,
        _ => _ = heap.add(to.collection()?, item)?,
    }
    Ok(to)
}

fn power<'a>(base: Number, exponent: Number) -> Outcome<Value<'a>> {
    match (base, exponent) {
        (Number::Int(base), Number::Int(exponent @ 0..)) => {
            let power = u32::try_from(exponent).ok().and_then(|it| base.checked_pow(it));
            power.map(Value::from).ok_or_else(overflow)
        }
        _ => Ok(base.float().powf(exponent.float()).into()),
    }
}

/// The integers from `first` towards `last`, upwards or downwards.
fn range<'a>(heap: &mut Heap<'a>, first: i64, last: i64, inclusive: bool) -> Outcome<Value<'a>> {
    let len = (first.abs_diff(last) as usize).saturating_add(inclusive.into());
    heap.scan_items(len)?;
    let step = if last < first { -1 } else { 1 };
    Ok(heap.new_list((0..len as i64).map(|at| (first + at * step).into()).collect())?.into())
}

/// Integers behave as Java's `long`: a shift takes its distance modulo 64, and may drop bits.
fn bits<'a>(op: Bits, a: &Value<'a>, b: &Value<'a>) -> Outcome<Value<'a>> {
    Ok(match (op, a) {
        (Bits::And, Value::Bool(a)) => (a & b.bool()?).into(),
        (Bits::Or, Value::Bool(a)) => (a | b.bool()?).into(),
        (Bits::Xor, Value::Bool(a)) => (a ^ b.bool()?).into(),
        (Bits::And, _) => (a.int()? & b.int()?).into(),
        (Bits::Or, _) => (a.int()? | b.int()?).into(),
        (Bits::Xor, _) => (a.int()? ^ b.int()?).into(),
        (Bits::ShiftLeft, _) => (a.int()? << (b.int()? & 63)).into(),
        (Bits::ShiftRight, _) => (a.int()? >> (b.int()? & 63)).into(),
        (Bits::ShiftRightUnsigned, _) => {
            (a.int()?.cast_unsigned() >> (b.int()? & 63)).cast_signed().into()
        }
    })
}

fn compare<'a>(heap: &mut Heap<'a>, op: Comparison, a: &Value<'a>, b: &Value<'a>) -> Outcome<bool> {
    let order = match a {
        Value::Text(_) | Value::Object(..) => Some(heap.order(a, b)?),
        _ => a.number()?.compare(b.number()?),
    };
    Ok(order.is_some_and(|order| match op {
        Comparison::Less => order.is_lt(),
        Comparison::LessOrEqual => order.is_le(),
        Comparison::Greater => order.is_gt(),
        Comparison::GreaterOrEqual => order.is_ge(),
    }))
}

/// `==` is `equals`, except that it compares an integer with a float by value.
pub fn equal<'a>(heap: &mut Heap<'a>, a: &Value<'a>, b: &Value<'a>) -> Outcome<bool> {
    match (a, b) {
        (Value::Number(a, _), Value::Number(b, _)) => Ok(a.compare(*b).is_some_and(|o| o.is_eq())),
        _ => heap.equals(a, b),
    }
}

/// `===`. Only what can change has an identity apart from its content.
fn same<'a>(heap: &mut Heap<'a>, a: &Value<'a>, b: &Value<'a>) -> Outcome<bool> {
    match (a, b) {
        (Value::List(a), Value::List(b)) | (Value::Set(a), Value::Set(b)) => Ok(a == b),
        (Value::Map(a), Value::Map(b)) => Ok(a == b),
        _ => heap.equals(a, b),
    }
}
