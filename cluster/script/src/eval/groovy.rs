//! The operators that behave differently in Groovy and in Java.
//!
//! Elasticsearch 2 compiles a literal such as `0.1` as a `double`, so a `BigDecimal` arises only
//! from integer division or when a script creates one explicitly.

use std::cmp::Ordering;

use super::RunContext;
use super::operator::{add, subtract};
use crate::data::{
    ArithmeticOp, Decimal, Heap, KeyOrder, Number, Primitive, Value, ValueKind, overflow,
};
use crate::error::InterpResult;
use crate::library;

/// For a non-terminating quotient, both the extra digits of precision beyond those of the operands,
/// and the lower bound on the scale that it is rounded to.
const DIVISION_DIGITS: i64 = 10;

pub fn arithmetic<'a>(
    heap: &mut Heap<'a>,
    op: ArithmeticOp,
    a: Value<'a>,
    b: Value<'a>,
) -> InterpResult<Value<'a>> {
    match (op, &a, &b) {
        (ArithmeticOp::Add, Value::List(_) | Value::Set(_), _)
        | (ArithmeticOp::Add, Value::Map(_), Value::Map(_)) => add(heap, &a, b),
        (ArithmeticOp::Add, Value::Text(_), _) | (ArithmeticOp::Add, _, Value::Text(_)) => {
            Ok(heap.join(&[a, b], "")?.into())
        }
        (ArithmeticOp::Subtract, Value::List(_) | Value::Set(_), _) => subtract(heap, &a, b),
        (ArithmeticOp::Subtract, Value::Map(map), Value::Map(removed)) => {
            let rest = heap.new_map(KeyOrder::Insertion)?;
            for (key, value) in heap.copy_fields(*map)? {
                let other = heap.lookup(*removed, &key)?;
                if !other.map_or(Ok(false), |other| equal(heap, &value, &other))? {
                    heap.put(rest, &key, value)?;
                }
            }
            Ok(rest.into())
        }
        (ArithmeticOp::Subtract, Value::Text(text), Value::Text(substring)) => {
            heap.budget.charge_scan(text.len() + substring.len())?;
            Ok(heap.new_text(&text.replacen(&**substring, "", 1))?.into())
        }
        (ArithmeticOp::Multiply, Value::Text(text), _) => {
            library::repeat_text(heap, text, b.int()?).and_then(|it| Ok(heap.new_text(&it)?.into()))
        }
        _ => numeric_arithmetic(heap, op, &a, &b),
    }
}

fn is_floating(value: &Value<'_>) -> bool {
    matches!(value.kind(), ValueKind::Float | ValueKind::Double)
}

/// Applies Groovy's numeric promotion: a `float` is widened to `double`, and the quotient of two
/// integers is a `BigDecimal`.
fn numeric_arithmetic<'a>(
    heap: &mut Heap<'a>,
    op: ArithmeticOp,
    a: &Value<'a>,
    b: &Value<'a>,
) -> InterpResult<Value<'a>> {
    if is_floating(a) || is_floating(b) {
        return Ok(Number::Double(a.double()?).apply(op, Number::Double(b.double()?))?.into());
    }
    if let (Value::Number(a, _), Value::Number(b, _)) = (a, b)
        && op != ArithmeticOp::Divide
    {
        return Ok(a.apply(op, *b)?.into());
    }
    let (a, b) = (heap.decimal_of(a)?, heap.decimal_of(b)?);
    heap.new_decimal(if op == ArithmeticOp::Divide { divide(&a, &b)? } else { a.apply(op, &b)? })
}

/// Divides as Groovy does. A non-terminating quotient is rounded twice: first to a number of
/// significant digits, and then to a scale.
fn divide(a: &Decimal, b: &Decimal) -> InterpResult<Decimal> {
    if let Some(exact) = a.exact_quotient(b)? {
        return Ok(exact);
    }

    // Estimate the scale that gives `precision` digits, and correct it with a trial division.
    let precision = a.precision().max(b.precision()) + DIVISION_DIGITS;
    let mut scale = precision - (a.precision() - a.scale()) + (b.precision() - b.scale());
    scale -= a.divide(b, scale, "DOWN")?.precision() - precision;
    let quotient = a.divide(b, scale, "HALF_UP")?;

    // Rounding up may have added a digit.
    let scale = scale - (quotient.precision() - precision);
    quotient.round(scale.min(a.scale().max(b.scale()).max(DIVISION_DIGITS)), "HALF_UP")
}

/// The `**` operator. Unless the base is a `BigDecimal` with a non-negative `int` exponent, an
/// integral result has an integer type, even for floating-point operands.
pub fn power<'a>(
    heap: &mut Heap<'a>,
    base: &Value<'a>,
    exponent: &Value<'a>,
) -> InterpResult<Value<'a>> {
    if exponent.kind() == ValueKind::Int
        && let exponent @ 0.. = exponent.int()?
    {
        match base {
            Value::Decimal(decimal) => return heap.new_decimal(decimal.pow(exponent)?),
            Value::Number(number, _) if number.primitive().is_integral() => {
                let power = number.long().checked_pow(exponent as u32);
                let power = power.ok_or_else(overflow)?;
                let is_long = number.primitive() == Primitive::Long;
                return Ok(if is_long { power.into() } else { Number::int_or_long(power).into() });
            }
            _ => {}
        }
    }
    let power = Number::Double(library::pow(base.double()?, exponent.double()?));
    Ok(power.to_exact_long().map_or(power, Number::int_or_long).into())
}

/// The ordering for `<` and `<=>`. Null sorts first. A one-character string is compared with a
/// number by its character code.
pub fn compare<'a>(heap: &mut Heap<'a>, a: &Value<'a>, b: &Value<'a>) -> InterpResult<Ordering> {
    let coerce_for = |value: &Value<'a>, other: &Value<'a>| match value.as_char() {
        Some(char) if other.is_numeric() => char.into(),
        _ if value.is_numeric() && is_floating(other) => value.double().unwrap_or_default().into(),
        _ => value.clone(),
    };
    heap.compare(&coerce_for(a, b), &coerce_for(b, a))
}

/// `==`, which compares numbers by value, also inside lists and maps.
pub fn equal<'a>(heap: &mut Heap<'a>, a: &Value<'a>, b: &Value<'a>) -> InterpResult<bool> {
    equal_at_depth(heap, a, b, 0)
}

fn equal_at_depth<'a>(
    heap: &mut Heap<'a>,
    a: &Value<'a>,
    b: &Value<'a>,
    depth: usize,
) -> InterpResult<bool> {
    let is_number_like = |value: &Value<'a>| value.is_numeric() || value.as_char().is_some();
    let pairs: Vec<_> = match (a, b) {
        _ if (a.is_numeric() || b.is_numeric()) && is_number_like(a) && is_number_like(b) => {
            return Ok(compare(heap, a, b)?.is_eq());
        }
        (Value::List(a), Value::List(b)) if a != b && heap.len(*a)? == heap.len(*b)? => {
            heap.copy_items(*a)?.into_iter().zip(heap.copy_items(*b)?).collect()
        }
        (Value::Map(a), Value::Map(b)) if a != b && heap.map_len(*a)? == heap.map_len(*b)? => {
            let fields = heap.copy_stored_fields(*a)?.into_iter();
            let pair = |(key, value)| Ok(heap.lookup(*b, &key)?.map(|other| (value, other)));
            match fields.map(pair).collect::<InterpResult<_>>()? {
                Some(pairs) => pairs,
                None => return Ok(false),
            }
        }
        (Value::Set(a), Value::Set(b)) if heap.len(*a)? == heap.len(*b)? => {
            return Ok(library::filter_by_membership(heap, *a, *b, false)?.is_empty());
        }
        _ => return heap.equals(a, b),
    };
    heap.budget.charge_nesting(depth)?;
    for (a, b) in pairs {
        if !equal_at_depth(heap, &a, &b, depth + 1)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Groovy's `isCase`: whether `subject` matches a `case` label, or is `in` the value `label`.
pub fn is_case<'a>(
    heap: &mut Heap<'a>,
    run: RunContext<'a>,
    label: &Value<'a>,
    subject: &Value<'a>,
) -> InterpResult<bool> {
    match label {
        Value::List(list) | Value::Set(list) => heap.contains(*list, subject),
        Value::Map(map) => match heap.lookup(*map, subject)? {
            Some(value) if heap.groovy => heap.is_truthy(&value),
            found => Ok(found.is_some()),
        },
        Value::Object(ValueKind::Function, _) => {
            let function = heap.function(label)?.clone();
            let result = run.apply(heap, function, std::slice::from_ref(subject))?;
            heap.is_truthy(&result)
        }
        _ if subject.is_null() => Ok(label.is_null()),
        Value::Object(ValueKind::Pattern, _) => {
            let text = heap.display(subject)?.into();
            library::is_match(heap, label, &text, true)
        }
        Value::Text(text) => Ok(*text == heap.display(subject)?),
        _ => equal(heap, label, subject),
    }
}

/// Returns a list of the integers from `first` towards `last`, ascending or descending.
pub fn range<'a>(
    heap: &mut Heap<'a>,
    first: &Value<'a>,
    last: &Value<'a>,
    inclusive: bool,
) -> InterpResult<Value<'a>> {
    let ty = first.number()?.primitive();
    let first = first.int()?;
    let last = last.int()?;
    let len = (first.abs_diff(last) as usize).saturating_add(inclusive.into());
    heap.charge_item_scan(len)?;
    let step = if last < first { -1 } else { 1 };
    let item = |at| Number::int_or_long(first + at * step);
    let items = (0..len as i64).map(item).map(|it| it.convert(ty).unwrap_or(it).into());
    Ok(heap.new_list(items.collect())?.into())
}
