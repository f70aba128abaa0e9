//! What each operator does to values.

use crate::data::{Arithmetic, Heap, ListId, Value};
use crate::error::Outcome;
use crate::library::filter;
use crate::syntax::ast::{BinaryOp, Bits, Comparison, UnaryOp};

/// Applies a prefix operator, a cast or `instanceof`.
pub fn unary(op: UnaryOp, value: Value<'_>) -> Outcome<Value<'_>> {
    Ok(match op {
        UnaryOp::Not => (!value.bool()?).into(),
        UnaryOp::Negate => value.number()?.negate()?.into(),
        UnaryOp::Plus => value.number()?.into(),
        UnaryOp::Complement => (!value.int()?).into(),
        UnaryOp::Cast(ty) => ty.cast(value)?,
        UnaryOp::InstanceOf(ty) => ty.includes(&value).into(),
    })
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
        BinaryOp::Bits(op) => bits(op, &a, &b)?,
        BinaryOp::Compare(op) => compare(heap, op, &a, &b)?.into(),
        BinaryOp::Equal => equal(heap, &a, &b)?.into(),
        BinaryOp::NotEqual => (!equal(heap, &a, &b)?).into(),
        BinaryOp::Same => same(heap, &a, &b)?.into(),
        BinaryOp::NotSame => (!same(heap, &a, &b)?).into(),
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
        (BinaryOp::Arithmetic(Arithmetic::Add), Value::List(list)) => list_plus(heap, *list, b),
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
        (Arithmetic::Add, Value::List(list), _) => list_plus(heap, *list, b),
        (Arithmetic::Subtract, Value::List(list), _) => list_minus(heap, *list, b),
        _ => Ok(a.number()?.apply(op, b.number()?)?.into()),
    }
}

/// As in Groovy, the result is a new list, and a list on the right stands for its items.
fn list_plus<'a>(heap: &mut Heap<'a>, list: ListId, more: Value<'a>) -> Outcome<Value<'a>> {
    let mut items = heap.copy_items(list)?;
    match more {
        Value::List(more) => items.extend(heap.copy_items(more)?),
        item => items.push(item),
    }
    items.shrink_to_fit();
    Ok(heap.new_list(items)?.into())
}

fn list_minus<'a>(heap: &mut Heap<'a>, list: ListId, unwanted: Value<'a>) -> Outcome<Value<'a>> {
    let unwanted = match unwanted {
        Value::List(unwanted) => unwanted,
        item => heap.new_list(vec![item])?,
    };
    let items = filter(heap, list, unwanted, false)?;
    Ok(heap.new_list(items)?.into())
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
    heap.budget.scan(a.text_bytes().min(b.text_bytes()))?;
    let order = match a {
        Value::Text(_) => Some(a.order(b)?),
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
fn equal<'a>(heap: &mut Heap<'a>, a: &Value<'a>, b: &Value<'a>) -> Outcome<bool> {
    match (a, b) {
        (Value::Number(a, _), Value::Number(b, _)) => Ok(a.compare(*b).is_some_and(|o| o.is_eq())),
        _ => heap.equals(a, b),
    }
}

/// `===`. Only what can change has an identity apart from its content.
fn same<'a>(heap: &mut Heap<'a>, a: &Value<'a>, b: &Value<'a>) -> Outcome<bool> {
    match (a, b) {
        (Value::List(a), Value::List(b)) => Ok(a == b),
        (Value::Map(a), Value::Map(b)) => Ok(a == b),
        _ => heap.equals(a, b),
    }
}
