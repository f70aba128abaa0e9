//! Applies operators to values. Defers to the `groovy` module where Groovy's semantics differ.

use super::{RunContext, groovy};
use crate::data::{ArithmeticOp, Heap, ListId, Number, Primitive, Value, ValueKind};
use crate::error::InterpResult;
use crate::library::{self, filter_by_membership};
use crate::syntax::ast::{BinaryOp, BitwiseOp, Comparison, UnaryOp};

/// Applies a prefix operator, a cast, `as` or `instanceof`.
pub fn unary<'a>(heap: &mut Heap<'a>, op: UnaryOp, value: Value<'a>) -> InterpResult<Value<'a>> {
    heap.budget.charge_scan(value.text_bytes())?;
    Ok(match (op, &value) {
        (UnaryOp::Not, _) => (!heap.coerce_to_bool(&value)?).into(),
        (UnaryOp::Negate, Value::Decimal(decimal)) => heap.new_decimal(decimal.negate())?,
        (UnaryOp::Negate, _) => value.number()?.negate()?.into(),
        (UnaryOp::Plus, Value::Decimal(_)) => value,
        (UnaryOp::Plus, _) => value.number()?.apply(ArithmeticOp::Multiply, Number::Int(1))?.into(),
        // Groovy's `~/pattern/`.
        (UnaryOp::Complement, Value::Text(_) | Value::Object(ValueKind::Pattern, _)) => {
            library::compile_pattern(heap, &value)?
        }
        (UnaryOp::Complement, _) => bitwise(BitwiseOp::Xor, &value, &Value::from(-1))?,
        (UnaryOp::Cast(ty), _) => heap.cast(ty, value)?,
        (UnaryOp::Convert(ty), _) => heap.coerce(ty, value)?,
        (UnaryOp::InstanceOf(ty), _) => heap.is_instance(ty, &value).into(),
    })
}

/// Applies an operator to two operands that are already evaluated.
pub fn binary<'a>(
    heap: &mut Heap<'a>,
    run: RunContext<'a>,
    op: BinaryOp,
    a: Value<'a>,
    b: Value<'a>,
) -> InterpResult<Value<'a>> {
    Ok(match op {
        BinaryOp::Arithmetic(op) => arithmetic(heap, op, a, b)?,
        BinaryOp::Bitwise(BitwiseOp::ShiftLeft) if !a.is_numeric() => append(heap, a, b)?,
        BinaryOp::Bitwise(op) => bitwise(op, &a, &b)?,
        BinaryOp::Compare(op) => compare(heap, op, &a, &b)?.into(),
        BinaryOp::Equal => equal(heap, &a, &b)?.into(),
        BinaryOp::NotEqual => (!equal(heap, &a, &b)?).into(),
        BinaryOp::Identical => identical(heap, &a, &b)?.into(),
        BinaryOp::NotIdentical => (!identical(heap, &a, &b)?).into(),
        BinaryOp::Find if heap.groovy => library::new_matcher(heap, &b, &a)?,
        BinaryOp::Find => library::is_match(heap, &b, &a, false)?.into(),
        BinaryOp::Match => library::is_match(heap, &b, &a, true)?.into(),
        BinaryOp::ThreeWayCompare if a.is_null() || b.is_null() => {
            b.is_null().cmp(&a.is_null()).into()
        }
        BinaryOp::ThreeWayCompare => groovy::compare(heap, &a, &b)?.into(),
        BinaryOp::In => groovy::is_case(heap, run, &b, &a)?.into(),
        BinaryOp::Power => groovy::power(heap, &a, &b)?,
        BinaryOp::Range { inclusive } => groovy::range(heap, &a, &b, inclusive)?,
    })
}

/// Applies the operator of a compound assignment. This differs from `binary` in two ways:
/// `list += 'text'` appends instead of concatenating strings, and in Painless a number keeps its
/// type.
pub fn compound<'a>(
    heap: &mut Heap<'a>,
    run: RunContext<'a>,
    op: BinaryOp,
    a: Value<'a>,
    b: Value<'a>,
) -> InterpResult<Value<'a>> {
    match (op, &a, &b) {
        (BinaryOp::Arithmetic(ArithmeticOp::Add), Value::List(_) | Value::Set(_), _) => {
            add(heap, &a, b)
        }
        _ if heap.groovy => binary(heap, run, op, a, b),
        (BinaryOp::Arithmetic(op), Value::Number(a, _), Value::Number(b, _)) => {
            Ok(narrow(a.apply(op, *b)?, *a).into())
        }
        (BinaryOp::Bitwise(op), Value::Number(old, _), _) if old.primitive().is_integral() => {
            Ok(bitwise(op, &a, &b)?.number()?.cast(old.primitive()).into())
        }
        _ => binary(heap, run, op, a, b),
    }
}

/// `++` and `--`.
pub fn increment<'a>(heap: &mut Heap<'a>, old: &Value<'a>, delta: i32) -> InterpResult<Value<'a>> {
    if heap.groovy && old.is_numeric() && old.kind() != ValueKind::Char {
        return groovy::arithmetic(heap, ArithmeticOp::Add, old.clone(), delta.into());
    }
    let old = old.number()?;
    Ok(narrow(old.apply(ArithmeticOp::Add, Number::Int(delta))?, old).into())
}

/// Casts the result of a compound assignment to the type of the old value, as Painless does. If the
/// cast would wrap or drop a fraction, returns the result unchanged.
fn narrow(result: Number, old: Number) -> Number {
    if result.primitive() == old.primitive() {
        return result;
    }
    result.convert(old.primitive()).unwrap_or(result)
}

pub fn arithmetic<'a>(
    heap: &mut Heap<'a>,
    op: ArithmeticOp,
    a: Value<'a>,
    b: Value<'a>,
) -> InterpResult<Value<'a>> {
    match (op, &a, &b) {
        _ if heap.groovy => groovy::arithmetic(heap, op, a, b),
        (_, Value::Number(a, _), Value::Number(b, _)) => Ok(a.apply(op, *b)?.into()),
        (ArithmeticOp::Add, Value::Text(_), _) | (ArithmeticOp::Add, _, Value::Text(_)) => {
            Ok(heap.join(&[a, b], "")?.into())
        }
        (ArithmeticOp::Add, Value::List(_) | Value::Set(_) | Value::Map(_), _) => add(heap, &a, b),
        (ArithmeticOp::Subtract, Value::List(_) | Value::Set(_), _) => subtract(heap, &a, b),
        _ => Ok(a.number()?.apply(op, b.number()?)?.into()),
    }
}

/// Groovy's `+` on a collection or a map, which returns a new one. If `added` is a collection, each
/// of its items is added.
pub fn add<'a>(heap: &mut Heap<'a>, to: &Value<'a>, added: Value<'a>) -> InterpResult<Value<'a>> {
    if let Value::Map(map) = to {
        let sum = library::new_map_like(heap, *map)?;
        heap.put_all(sum, *map)?;
        return heap.put_all(sum, added.map()?).map(|()| sum.into());
    }
    let mut items = heap.copy_items(to.collection()?)?;
    let added = as_collection(heap, added)?;
    items.extend(heap.copy_items(added)?);
    library::collection_like(heap, to, items)
}

/// Groovy's `-` on a collection, which returns a new one. If `removed` is a collection, each of its
/// items is removed.
pub fn subtract<'a>(
    heap: &mut Heap<'a>,
    from: &Value<'a>,
    removed: Value<'a>,
) -> InterpResult<Value<'a>> {
    let removed = as_collection(heap, removed)?;
    let items = filter_by_membership(heap, from.collection()?, removed, false)?;
    library::collection_like(heap, from, items)
}

fn as_collection<'a>(heap: &mut Heap<'a>, value: Value<'a>) -> InterpResult<ListId> {
    value.collection().or_else(|_| heap.new_list(vec![value]))
}

/// Groovy's `<<`, which adds in place.
fn append<'a>(heap: &mut Heap<'a>, to: Value<'a>, item: Value<'a>) -> InterpResult<Value<'a>> {
    match to {
        Value::Map(map) => heap.put_all(map, item.map()?)?,
        _ => _ = heap.add(to.collection()?, item)?,
    }
    Ok(to)
}

/// Applies a bitwise operator or a shift. As in Java, a shift takes its distance modulo the width
/// of its left operand, and may drop bits.
fn bitwise<'a>(op: BitwiseOp, a: &Value<'a>, b: &Value<'a>) -> InterpResult<Value<'a>> {
    match (op, a) {
        (BitwiseOp::And, Value::Bool(a)) => return Ok((a & b.bool()?).into()),
        (BitwiseOp::Or, Value::Bool(a)) => return Ok((a | b.bool()?).into()),
        (BitwiseOp::Xor, Value::Bool(a)) => return Ok((a ^ b.bool()?).into()),
        _ => {}
    }

    // The type of a shift depends only on its left operand.
    let promotes_right = matches!(op, BitwiseOp::And | BitwiseOp::Or | BitwiseOp::Xor);
    let right = if promotes_right { b.number()?.primitive() } else { Primitive::Int };
    let ty = a.number()?.primitive().promote(right).min(Primitive::Long);
    let (a, b) = (a.int()?, b.int()?);
    let distance = b & i64::from(ty.bits() - 1);
    let result = match op {
        BitwiseOp::And => a & b,
        BitwiseOp::Or => a | b,
        BitwiseOp::Xor => a ^ b,
        BitwiseOp::ShiftLeft => a << distance,
        BitwiseOp::ShiftRight => a >> distance,
        BitwiseOp::ShiftRightUnsigned => {
            ((a.cast_unsigned() & (u64::MAX >> (64 - ty.bits()))) >> distance).cast_signed()
        }
    };
    Ok(Number::Long(result).cast(ty).into())
}

fn compare<'a>(
    heap: &mut Heap<'a>,
    op: Comparison,
    a: &Value<'a>,
    b: &Value<'a>,
) -> InterpResult<bool> {
    let order = match a {
        _ if heap.groovy => Some(groovy::compare(heap, a, b)?),
        Value::Text(_) | Value::Decimal(_) | Value::Object(..) => Some(heap.compare(a, b)?),
        _ => a.number()?.compare(b.number()?),
    };
    Ok(order.is_some_and(|order| match op {
        Comparison::Less => order.is_lt(),
        Comparison::LessOrEqual => order.is_le(),
        Comparison::Greater => order.is_gt(),
        Comparison::GreaterOrEqual => order.is_ge(),
    }))
}

/// The `==` operator. It is like `equals`, but compares numbers of different types by value.
pub fn equal<'a>(heap: &mut Heap<'a>, a: &Value<'a>, b: &Value<'a>) -> InterpResult<bool> {
    match (a, b) {
        _ if heap.groovy => groovy::equal(heap, a, b),
        (Value::Number(a, _), Value::Number(b, _)) => Ok(a.compare(*b).is_some_and(|o| o.is_eq())),
        _ => heap.equals(a, b),
    }
}

/// The `===` operator. Lists, sets and maps are compared by identity, and other values with
/// `equals`.
fn identical<'a>(heap: &mut Heap<'a>, a: &Value<'a>, b: &Value<'a>) -> InterpResult<bool> {
    match (a, b) {
        (Value::List(a), Value::List(b)) | (Value::Set(a), Value::Set(b)) => Ok(a == b),
        (Value::Map(a), Value::Map(b)) => Ok(a == b),
        _ => heap.equals(a, b),
    }
}
