//! Sorting, least and greatest, and `Comparator`.

use std::cmp::Ordering;

use super::collection::no_element;
use super::{Answer, Call, Table, list};
use crate::data::Value;
use crate::error::Outcome;

/// Groovy's methods of a list or a set. A list's own `sort` works in place.
pub const COLLECTION: Table = &[
    ("sort", 0, sorted_copy),
    ("sort", 1, sorted_copy),
    ("toSorted", 0, sorted_copy),
    ("toSorted", 1, sorted_copy),
    ("min", 0, |c| Ok(least(c)?.unwrap_or_default())),
    ("min", 1, |c| Ok(least(c)?.unwrap_or_default())),
    ("max", 0, |c| Ok(greatest(c)?.unwrap_or_default())),
    ("max", 1, |c| Ok(greatest(c)?.unwrap_or_default())),
];

/// The static methods of `Collections` that need an order.
pub const COLLECTIONS: Table = &[
    ("sort", 1, |c| c.on_first(list::sort)),
    ("sort", 2, |c| c.on_first(list::sort)),
    ("min", 1, |c| c.on_first(|c| least(c)?.ok_or_else(no_element))),
    ("min", 2, |c| c.on_first(|c| least(c)?.ok_or_else(no_element))),
    ("max", 1, |c| c.on_first(|c| greatest(c)?.ok_or_else(no_element))),
    ("max", 2, |c| c.on_first(|c| greatest(c)?.ok_or_else(no_element))),
    ("reverseOrder", 0, reversed),
    ("reverseOrder", 1, reversed),
];

/// The static methods of `Comparator`.
pub const COMPARATORS: Table = &[
    ("naturalOrder", 0, |c| c.partial(2, |c| verdict(c.heap.order(&c.args[0], &c.args[1])?))),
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
pub const COMPARATOR: Table = &[
    ("reversed", 0, reversed),
    ("thenComparing", 1, then_comparing),
    ("thenComparing", 2, then_comparing),
    ("thenComparingInt", 1, then_comparing),
    ("thenComparingLong", 1, then_comparing),
    ("thenComparingDouble", 1, then_comparing),
];

/// The static methods of `Map.Entry`.
pub const ENTRY: Table = &[
    ("comparingByKey", 0, |c| c.partial(2, by_entry_key)),
    ("comparingByKey", 1, |c| c.partial(2, by_entry_key)),
    ("comparingByValue", 0, |c| c.partial(2, by_entry_value)),
    ("comparingByValue", 1, |c| c.partial(2, by_entry_value)),
];

/// Orders by a comparator, by a Groovy closure that gives a key, or with neither naturally.
fn compare<'a>(
    call: &mut Call<'_, 'a>,
    by: Option<&Value<'a>>,
    a: &Value<'a>,
    b: &Value<'a>,
) -> Outcome<Ordering> {
    let Some(by) = by.filter(|by| !by.is_null()) else { return call.heap.order(a, b) };
    if call.arity(by)? == Some(1) {
        return by_keys(call, by, None, a, b);
    }
    let sign = call.apply(by, &[a.clone(), b.clone()])?.float()?;
    // Groovy takes the `intValue` of what a closure returns.
    let sign = if call.heap.groovy { sign.trunc() } else { sign };
    Ok(sign.partial_cmp(&0.0).unwrap_or(Ordering::Equal))
}

fn by_keys<'a>(
    call: &mut Call<'_, 'a>,
    key: &Value<'a>,
    by: Option<&Value<'a>>,
    a: &Value<'a>,
    b: &Value<'a>,
) -> Outcome<Ordering> {
    let (a, b) = (call.apply_to(key, a)?, call.apply_to(key, b)?);
    compare(call, by, &a, &b)
}

/// A stable sort by the call's argument, if it has one. The standard library's sort cannot stop at
/// a fault, and may panic on an order that contradicts itself.
pub fn sorted<'a>(call: &mut Call<'_, 'a>, mut items: Vec<Value<'a>>) -> Outcome<Vec<Value<'a>>> {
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

fn sorted_copy<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    call.items().and_then(|items| sorted(call, items)).and_then(|items| call.list(items))
}

fn least<'a>(call: &mut Call<'_, 'a>) -> Outcome<Option<Value<'a>>> {
    call.items().and_then(|items| extreme(call, items, Ordering::Less))
}

fn greatest<'a>(call: &mut Call<'_, 'a>) -> Outcome<Option<Value<'a>>> {
    call.items().and_then(|items| extreme(call, items, Ordering::Greater))
}

/// The first item that lies furthest to the `wanted` side, by the call's argument if it has one.
pub fn extreme<'a>(
    call: &mut Call<'_, 'a>,
    items: Vec<Value<'a>>,
    wanted: Ordering,
) -> Outcome<Option<Value<'a>>> {
    let mut items = items.into_iter();
    let Some(mut best) = items.next() else { return Ok(None) };
    for item in items {
        // Groovy passes over nulls.
        if call.heap.groovy && call.args.is_empty() && (item.is_null() || best.is_null()) {
            best = if best.is_null() { item } else { best };
        } else if compare(call, call.args.first(), &item, &best)? == wanted {
            best = item;
        }
    }
    Ok(Some(best))
}

fn verdict<'a>(order: Ordering) -> Answer<'a> {
    Ok(order.into())
}

/// What a comparator was made from, and the two values that it is asked about.
fn operands<'c, 'a>(call: &Call<'c, 'a>) -> (&'c [Value<'a>], &'c Value<'a>, &'c Value<'a>) {
    let (given, pair) = call.args.split_at(call.args.len() - 2);
    (given, &pair[0], &pair[1])
}

fn reversed<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    call.partial(2, |call| {
        let (given, a, b) = operands(call);
        verdict(compare(call, given.first(), b, a)?)
    })
}

fn comparing<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    call.partial(2, |call| {
        let (given, a, b) = operands(call);
        verdict(by_keys(call, &given[0], given.get(1), a, b)?)
    })
}

fn then_comparing<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    call.partial(2, |call| {
        let (given, a, b) = operands(call);
        verdict(match compare(call, given.first(), a, b)? {
            Ordering::Equal if call.arity(&given[1])? == Some(2) => {
                compare(call, given.get(1), a, b)?
            }
            Ordering::Equal => by_keys(call, &given[1], given.get(2), a, b)?,
            decided => decided,
        })
    })
}

fn with_nulls<'a>(call: &mut Call<'_, 'a>, null_is: Ordering) -> Answer<'a> {
    let (given, a, b) = operands(call);
    verdict(match (a.is_null(), b.is_null()) {
        (true, true) => Ordering::Equal,
        (true, false) => null_is,
        (false, true) => null_is.reverse(),
        (false, false) => compare(call, given.first(), a, b)?,
    })
}

fn by_entry_key<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let (given, a, b) = operands(call);
    let (a, b) = (call.heap.entry(a)?.key.clone(), call.heap.entry(b)?.key.clone());
    verdict(compare(call, given.first(), &a, &b)?)
}

fn by_entry_value<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let (given, a, b) = operands(call);
    let (a, b) = (call.heap.entry(a)?.value.clone(), call.heap.entry(b)?.value.clone());
    verdict(compare(call, given.first(), &a, &b)?)
}
