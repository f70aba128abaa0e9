//! Sorting, minimum and maximum, and `Comparator`.

use std::cmp::Ordering;

use super::collection::no_element;
use super::{BuiltinCall, MethodTable, ValueResult, list};
use crate::data::Value;
use crate::error::InterpResult;

/// Groovy's ordering methods for a list or a set. On a list, the in-place `sort` in `list.rs` takes
/// precedence.
pub const COLLECTION_METHODS: MethodTable = &[
    ("sort", 0, sorted_copy),
    ("sort", 1, sorted_copy),
    ("toSorted", 0, sorted_copy),
    ("toSorted", 1, sorted_copy),
    ("min", 0, |c| Ok(min_item(c)?.unwrap_or_default())),
    ("min", 1, |c| Ok(min_item(c)?.unwrap_or_default())),
    ("max", 0, |c| Ok(max_item(c)?.unwrap_or_default())),
    ("max", 1, |c| Ok(max_item(c)?.unwrap_or_default())),
];

/// The static methods of `Collections` that compare items.
pub const COLLECTIONS_STATICS: MethodTable = &[
    ("sort", 1, |c| c.call_on_first_arg(list::sort)),
    ("sort", 2, |c| c.call_on_first_arg(list::sort)),
    ("min", 1, |c| c.call_on_first_arg(|c| min_item(c)?.ok_or_else(no_element))),
    ("min", 2, |c| c.call_on_first_arg(|c| min_item(c)?.ok_or_else(no_element))),
    ("max", 1, |c| c.call_on_first_arg(|c| max_item(c)?.ok_or_else(no_element))),
    ("max", 2, |c| c.call_on_first_arg(|c| max_item(c)?.ok_or_else(no_element))),
    ("reverseOrder", 0, reversed),
    ("reverseOrder", 1, reversed),
];

/// The static methods of `Comparator`.
pub const COMPARATOR_STATICS: MethodTable = &[
    ("naturalOrder", 0, |c| {
        c.partial(2, |c| comparison_result(c.heap.compare(&c.args[0], &c.args[1])?))
    }),
    ("reverseOrder", 0, reversed),
    ("comparing", 1, comparing),
    ("comparing", 2, comparing),
    ("comparingInt", 1, comparing),
    ("comparingLong", 1, comparing),
    ("comparingDouble", 1, comparing),
    ("nullsFirst", 1, |c| c.partial(2, |c| with_nulls(c, Ordering::Less))),
    ("nullsLast", 1, |c| c.partial(2, |c| with_nulls(c, Ordering::Greater))),
];

/// The methods of a comparator.
pub const COMPARATOR_METHODS: MethodTable = &[
    ("reversed", 0, reversed),
    ("thenComparing", 1, then_comparing),
    ("thenComparing", 2, then_comparing),
    ("thenComparingInt", 1, then_comparing),
    ("thenComparingLong", 1, then_comparing),
    ("thenComparingDouble", 1, then_comparing),
];

/// The static methods of `Map.Entry`.
pub const ENTRY_STATICS: MethodTable = &[
    ("comparingByKey", 0, |c| c.partial(2, by_entry_key)),
    ("comparingByKey", 1, |c| c.partial(2, by_entry_key)),
    ("comparingByValue", 0, |c| c.partial(2, by_entry_value)),
    ("comparingByValue", 1, |c| c.partial(2, by_entry_value)),
];

/// Compares two values. `comparator` is a two-argument comparator, or a one-argument Groovy closure
/// that returns a sort key. If it is absent or null, the natural order applies.
fn compare<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    comparator: Option<&Value<'a>>,
    a: &Value<'a>,
    b: &Value<'a>,
) -> InterpResult<Ordering> {
    let Some(comparator) = comparator.filter(|comparator| !comparator.is_null()) else {
        return call.heap.compare(a, b);
    };
    if call.arity(comparator)? == Some(1) {
        return compare_by_key(call, comparator, None, a, b);
    }
    let sign = call.apply(comparator, &[a.clone(), b.clone()])?.double()?;
    // Groovy takes the `intValue` of what a closure returns.
    let sign = if call.heap.groovy { sign.trunc() } else { sign };
    Ok(sign.partial_cmp(&0.0).unwrap_or(Ordering::Equal))
}

fn compare_by_key<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    key: &Value<'a>,
    comparator: Option<&Value<'a>>,
    a: &Value<'a>,
    b: &Value<'a>,
) -> InterpResult<Ordering> {
    let (a, b) = (call.apply_to(key, a)?, call.apply_to(key, b)?);
    compare(call, comparator, &a, &b)
}

/// A stable merge sort, ordered by the call's argument if it has one.
///
/// The standard library's sort is unsuitable: it cannot stop when the comparator fails, and it may
/// panic if a script's comparator is inconsistent.
pub fn sorted<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    mut items: Vec<Value<'a>>,
) -> InterpResult<Vec<Value<'a>>> {
    if items.len() < 2 {
        return Ok(items);
    }
    let mut merged = Vec::with_capacity(items.len());
    let back = items.split_off(items.len() / 2);
    let (front, mut back) = (sorted(call, items)?, sorted(call, back)?.into_iter().peekable());
    for item in front {
        while let Some(next) = back.peek()
            && compare(call, call.args.first(), next, &item)?.is_lt()
        {
            merged.extend(back.next());
        }
        merged.push(item);
    }
    merged.extend(back);
    Ok(merged)
}

fn sorted_copy<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    call.items().and_then(|items| sorted(call, items)).and_then(|items| call.list(items))
}

fn min_item<'a>(call: &mut BuiltinCall<'_, 'a>) -> InterpResult<Option<Value<'a>>> {
    call.items().and_then(|items| min_or_max(call, items, Ordering::Less))
}

fn max_item<'a>(call: &mut BuiltinCall<'_, 'a>) -> InterpResult<Option<Value<'a>>> {
    call.items().and_then(|items| min_or_max(call, items, Ordering::Greater))
}

/// Returns the first minimum or maximum item, according to `direction`. Items are ordered by the
/// call's argument if it has one.
pub fn min_or_max<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    items: Vec<Value<'a>>,
    direction: Ordering,
) -> InterpResult<Option<Value<'a>>> {
    let mut items = items.into_iter();
    let Some(mut best) = items.next() else { return Ok(None) };
    for item in items {
        // Groovy skips nulls.
        if call.heap.groovy && call.args.is_empty() && (item.is_null() || best.is_null()) {
            best = if best.is_null() { item } else { best };
        } else if compare(call, call.args.first(), &item, &best)? == direction {
            best = item;
        }
    }
    Ok(Some(best))
}

fn comparison_result<'a>(order: Ordering) -> ValueResult<'a> {
    Ok(order.into())
}

/// Splits a comparator's arguments into those that it was created with, and the two values to
/// compare.
fn operands<'c, 'a>(call: &BuiltinCall<'c, 'a>) -> (&'c [Value<'a>], &'c Value<'a>, &'c Value<'a>) {
    let (bound_args, pair) = call.args.split_at(call.args.len() - 2);
    (bound_args, &pair[0], &pair[1])
}

fn reversed<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    call.partial(2, |call| {
        let (bound_args, a, b) = operands(call);
        comparison_result(compare(call, bound_args.first(), b, a)?)
    })
}

fn comparing<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    call.partial(2, |call| {
        let (bound_args, a, b) = operands(call);
        comparison_result(compare_by_key(call, &bound_args[0], bound_args.get(1), a, b)?)
    })
}

fn then_comparing<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    call.partial(2, |call| {
        let (bound_args, a, b) = operands(call);
        comparison_result(match compare(call, bound_args.first(), a, b)? {
            Ordering::Equal if call.arity(&bound_args[1])? == Some(2) => {
                compare(call, bound_args.get(1), a, b)?
            }
            Ordering::Equal => compare_by_key(call, &bound_args[1], bound_args.get(2), a, b)?,
            unequal => unequal,
        })
    })
}

fn with_nulls<'a>(call: &mut BuiltinCall<'_, 'a>, null_order: Ordering) -> ValueResult<'a> {
    let (bound_args, a, b) = operands(call);
    comparison_result(match (a.is_null(), b.is_null()) {
        (true, true) => Ordering::Equal,
        (true, false) => null_order,
        (false, true) => null_order.reverse(),
        (false, false) => compare(call, bound_args.first(), a, b)?,
    })
}

fn by_entry_key<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let (bound_args, a, b) = operands(call);
    let (a, b) = (call.heap.entry(a)?.key.clone(), call.heap.entry(b)?.key.clone());
    comparison_result(compare(call, bound_args.first(), &a, &b)?)
}

fn by_entry_value<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let (bound_args, a, b) = operands(call);
    let (a, b) = (call.heap.entry(a)?.value.clone(), call.heap.entry(b)?.value.clone());
    comparison_result(compare(call, bound_args.first(), &a, &b)?)
}
