//! What each operator does to values.

use super::{Run, groovy};
use crate::data::{Arithmetic, Heap, Kind, ListId, Number, Primitive, Value};
use crate::error::Outcome;
use crate::library::{self, filter};
use crate::syntax::ast::{BinaryOp, Bits, Comparison, UnaryOp};

/// Applies a prefix operator, a cast, `as` or `instanceof`.
pub fn unary<'a>(heap: &mut Heap<'a>, op: UnaryOp, value: Value<'a>) -> Outcome<Value<'a>> {
    heap.budget.scan(value.text_bytes())?;
    Ok(match (op, &value) {
        (UnaryOp::Not, _) => (!heap.truth(&value)?).into(),
        (UnaryOp::Negate, Value::Decimal(decimal)) => heap.new_decimal(decimal.negate())?,
        (UnaryOp::Negate, _) => value.number()?.negate()?.into(),
        (UnaryOp::Plus, Value::Decimal(_)) => value,
        (UnaryOp::Plus, _) => value.number()?.apply(Arithmetic::Multiply, Number::Int(1))?.into(),
        // Groovy's `~/pattern/`.
        (UnaryOp::Complement, Value::Text(_) | Value::Object(Kind::Pattern, _)) => {
            library::compiled(heap, &value)?
        }
        (UnaryOp::Complement, _) => bits(Bits::Xor, &value, &Value::from(-1))?,
        (UnaryOp::Cast(ty), _) => heap.cast(ty, value)?,
        (UnaryOp::Convert(ty), _) => heap.coerce(ty, value)?,
        (UnaryOp::InstanceOf(ty), _) => heap.is_instance(ty, &value).into(),
    })
}

/// Applies an operator to two operands that are already evaluated.
pub fn binary<'a>(
    heap: &mut Heap<'a>,
    run: Run<'a>,
    op: BinaryOp,
    a: Value<'a>,
    b: Value<'a>,
) -> Outcome<Value<'a>> {
    Ok(match op {
        BinaryOp::Arithmetic(op) => arithmetic(heap, op, a, b)?,
        BinaryOp::Bits(Bits::ShiftLeft) if !a.is_numeric() => append(heap, a, b)?,
        BinaryOp::Bits(op) => bits(op, &a, &b)?,
        BinaryOp::Compare(op) => compare(heap, op, &a, &b)?.into(),
        BinaryOp::Equal => equal(heap, &a, &b)?.into(),
        BinaryOp::NotEqual => (!equal(heap, &a, &b)?).into(),
        BinaryOp::Same => same(heap, &a, &b)?.into(),
        BinaryOp::NotSame => (!same(heap, &a, &b)?).into(),
        BinaryOp::Find if heap.groovy => library::new_matcher(heap, &b, &a)?,
        BinaryOp::Find => library::is_match(heap, &b, &a, false)?.into(),
        BinaryOp::Match => library::is_match(heap, &b, &a, true)?.into(),
        BinaryOp::Order if a.is_null() || b.is_null() => b.is_null().cmp(&a.is_null()).into(),
        BinaryOp::Order => groovy::compare(heap, &a, &b)?.into(),
        BinaryOp::In => groovy::is_case(heap, run, &b, &a)?.into(),
        BinaryOp::Power => groovy::power(heap, &a, &b)?,
        BinaryOp::Range { inclusive } => groovy::range(heap, &a, &b, inclusive)?,
    })
}

/// As `binary`, except that `list += 'text'` appends instead of turning the list into a string, and
/// that in Painless a number keeps its type.
pub fn compound<'a>(
    heap: &mut Heap<'a>,
    run: Run<'a>,
    op: BinaryOp,
    a: Value<'a>,
    b: Value<'a>,
) -> Outcome<Value<'a>> {
    match (op, &a, &b) {
        (BinaryOp::Arithmetic(Arithmetic::Add), Value::List(_) | Value::Set(_), _) => {
            add(heap, &a, b)
        }
        _ if heap.groovy => binary(heap, run, op, a, b),
        (BinaryOp::Arithmetic(op), Value::Number(a, _), Value::Number(b, _)) => {
            Ok(narrowed(a.apply(op, *b)?, *a).into())
        }
        (BinaryOp::Bits(op), Value::Number(old, _), _) if old.primitive().is_integral() => {
            Ok(bits(op, &a, &b)?.number()?.cast(old.primitive()).into())
        }
        _ => binary(heap, run, op, a, b),
    }
}

/// `++` and `--`.
pub fn increment<'a>(heap: &mut Heap<'a>, old: &Value<'a>, by: i32) -> Outcome<Value<'a>> {
    if heap.groovy && old.is_numeric() && old.kind() != Kind::Char {
        return groovy::arithmetic(heap, Arithmetic::Add, old.clone(), by.into());
    }
    let old = old.number()?;
    Ok(narrowed(old.apply(Arithmetic::Add, Number::Int(by))?, old).into())
}

/// Painless casts the result of a compound assignment to the type of the old value. Where that
/// would wrap or drop a fraction, the result stays as it is.
fn narrowed(result: Number, old: Number) -> Number {
    if result.primitive() == old.primitive() {
        return result;
    }
    result.convert(old.primitive()).unwrap_or(result)
}

pub fn arithmetic<'a>(
    heap: &mut Heap<'a>,
    op: Arithmetic,
    a: Value<'a>,
    b: Value<'a>,
) -> Outcome<Value<'a>> {
    match (op, &a, &b) {
        _ if heap.groovy => groovy::arithmetic(heap, op, a, b),
        (_, Value::Number(a, _), Value::Number(b, _)) => Ok(a.apply(op, *b)?.into()),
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
        let sum = library::new_map_like(heap, *map)?;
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

/// A shift takes its distance modulo the width of its left operand, and may drop bits.
fn bits<'a>(op: Bits, a: &Value<'a>, b: &Value<'a>) -> Outcome<Value<'a>> {
    match (op, a) {
        (Bits::And, Value::Bool(a)) => return Ok((a & b.bool()?).into()),
        (Bits::Or, Value::Bool(a)) => return Ok((a | b.bool()?).into()),
        (Bits::Xor, Value::Bool(a)) => return Ok((a ^ b.bool()?).into()),
        _ => {}
    }
    let counts_right = matches!(op, Bits::And | Bits::Or | Bits::Xor);
    let right = if counts_right { b.number()?.primitive() } else { Primitive::Int };
    let ty = a.number()?.primitive().promote(right).min(Primitive::Long);
    let (a, b) = (a.int()?, b.int()?);
    let distance = b & i64::from(ty.bits() - 1);
    let result = match op {
        Bits::And => a & b,
        Bits::Or => a | b,
        Bits::Xor => a ^ b,
        Bits::ShiftLeft => a << distance,
        Bits::ShiftRight => a >> distance,
        Bits::ShiftRightUnsigned => {
            ((a.cast_unsigned() & (u64::MAX >> (64 - ty.bits()))) >> distance).cast_signed()
        }
    };
    Ok(Number::Long(result).cast(ty).into())
}

fn compare<'a>(heap: &mut Heap<'a>, op: Comparison, a: &Value<'a>, b: &Value<'a>) -> Outcome<bool> {
    let order = match a {
        _ if heap.groovy => Some(groovy::compare(heap, a, b)?),
        Value::Text(_) | Value::Decimal(_) | Value::Object(..) => Some(heap.order(a, b)?),
        _ => a.number()?.compare(b.number()?),
    };
    Ok(order.is_some_and(|order| match op {
        Comparison::Less => order.is_lt(),
        Comparison::LessOrEqual => order.is_le(),
        Comparison::Greater => order.is_gt(),
        Comparison::GreaterOrEqual => order.is_ge(),
    }))
}

/// `==` is `equals`, except that it compares numbers of different types by value.
pub fn equal<'a>(heap: &mut Heap<'a>, a: &Value<'a>, b: &Value<'a>) -> Outcome<bool> {
    match (a, b) {
        _ if heap.groovy => groovy::equal(heap, a, b),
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
