//! `Collectors`.
//!
//! A collector is a partially applied function from the list of a stream's items to the result. Its
//! builtin receives the arguments that the collector was created with, followed by that list.

use std::cmp::Ordering;

use super::collection::add_all;
use super::{BuiltinCall, MethodTable, ValueResult, closure, map, optional, order, stream};
use crate::data::{KeyOrder, MapId, Number, Value};
use crate::error::{Fault, ILLEGAL_STATE, InterpResult};

/// The static methods of `Collectors`.
pub const STATICS: MethodTable = &[
    ("toList", 0, |c| c.partial(1, |c| Ok(c.args[0].clone()))),
    ("toSet", 0, |c| {
        c.partial(1, |c| items(c).and_then(|items| c.heap.new_set(items, KeyOrder::Hash)))
    }),
    ("toCollection", 1, |c| c.partial(1, to_collection)),
    ("toMap", 2, |c| c.partial(1, to_map)),
    ("toMap", 3, |c| c.partial(1, to_map)),
    ("toMap", 4, |c| c.partial(1, to_map)),
    ("joining", 0, |c| c.partial(1, joining)),
    ("joining", 1, |c| c.partial(1, joining)),
    ("joining", 3, |c| c.partial(1, joining)),
    ("counting", 0, |c| c.partial(1, |c| Ok((items(c)?.len() as i64).into()))),
    ("summingInt", 1, |c| {
        c.partial(1, |c| closure::sum_numbers(Number::Int(0), &mapped_items(c)?))
    }),
    ("summingLong", 1, |c| {
        c.partial(1, |c| closure::sum_numbers(Number::Long(0), &mapped_items(c)?))
    }),
    ("summingDouble", 1, |c| {
        c.partial(1, |c| stream::compensated_sum(&mapped_items(c)?).map(Value::from))
    }),
    ("averagingInt", 1, |c| c.partial(1, averaging)),
    ("averagingLong", 1, |c| c.partial(1, averaging)),
    ("averagingDouble", 1, |c| c.partial(1, averaging)),
    ("minBy", 1, |c| c.partial(1, |c| min_or_max(c, Ordering::Less))),
    ("maxBy", 1, |c| c.partial(1, |c| min_or_max(c, Ordering::Greater))),
    ("groupingBy", 1, |c| c.partial(1, grouping)),
    ("groupingBy", 2, |c| c.partial(1, grouping)),
    ("groupingBy", 3, |c| c.partial(1, grouping)),
    ("partitioningBy", 1, |c| c.partial(1, partitioning)),
    ("partitioningBy", 2, |c| c.partial(1, partitioning)),
    ("mapping", 2, |c| c.partial(1, |c| mapped_items(c).and_then(|items| downstream(c, items)))),
    ("collectingAndThen", 2, |c| {
        c.partial(1, |c| {
            c.apply_to(&c.args[0], &c.args[2]).and_then(|it| c.apply_to(&c.args[1], &it))
        })
    }),
];

/// Returns the arguments that the collector was created with.
fn bound_args<'c, 'a>(call: &BuiltinCall<'c, 'a>) -> &'c [Value<'a>] {
    &call.args[..call.args.len() - 1]
}

fn items<'a>(call: &mut BuiltinCall<'_, 'a>) -> InterpResult<Vec<Value<'a>>> {
    call.items_of(&call.args[call.args.len() - 1])
}

fn mapped_items<'a>(call: &mut BuiltinCall<'_, 'a>) -> InterpResult<Vec<Value<'a>>> {
    items(call)?.iter().map(|item| call.apply_to(&call.args[0], item)).collect()
}

/// Passes items to the downstream collector, which is the last bound argument after the function.
/// If there is none, returns the items as a list.
fn downstream<'a>(call: &mut BuiltinCall<'_, 'a>, items: Vec<Value<'a>>) -> ValueResult<'a> {
    let items = call.list(items)?;
    bound_args(call)[1..]
        .last()
        .map_or(Ok(items.clone()), |collector| call.apply_to(collector, &items))
}

fn new_map<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    supplier: Option<&Value<'a>>,
) -> InterpResult<MapId> {
    match supplier {
        Some(supplier) => call.apply(supplier, &[])?.map(),
        None => call.heap.new_map(KeyOrder::Hash),
    }
}

fn to_collection<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let collection = call.apply(&call.args[0], &[])?;
    items(call).and_then(|items| add_all(call, &collection, items)).map(|_| collection)
}

fn to_map<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let bound_args = bound_args(call);
    let map = new_map(call, bound_args.get(3))?;
    for item in items(call)? {
        let (key, value) =
            (call.apply_to(&bound_args[0], &item)?, call.apply_to(&bound_args[1], &item)?);
        if let Some(merger) = bound_args.get(2) {
            let (this, args) = (&map.into(), &[key, value, merger.clone()]);
            BuiltinCall { heap: call.heap, run: call.run, this, args }.invoke(map::merge)?;
            continue;
        }
        if call.heap.put(map, &key, value)?.is_some() {
            let key = call.heap.display(&key)?;
            return Err(Fault::new(ILLEGAL_STATE, format!("duplicate key [{}]", &*key)));
        }
    }
    Ok(map.into())
}

fn joining<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let separator = bound_args(call).first().map_or(Ok(""), |it| it.text().map(|text| &**text))?;
    let joined = items(call).and_then(|items| call.heap.join(&items, separator))?.into();
    match bound_args(call) {
        [_, prefix, suffix] => {
            Ok(call.heap.join(&[prefix.clone(), joined, suffix.clone()], "")?.into())
        }
        _ => Ok(joined),
    }
}

fn averaging<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let mean = stream::average(&mapped_items(call)?)?;
    Ok(if mean.is_null() { 0.0.into() } else { mean })
}

fn min_or_max<'a>(call: &mut BuiltinCall<'_, 'a>, direction: Ordering) -> ValueResult<'a> {
    let found = items(call).and_then(|items| order::min_or_max(call, items, direction))?;
    optional::new(call, found.unwrap_or_default())
}

fn grouping<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let supplier = if let [_, supplier, _] = bound_args(call) { Some(supplier) } else { None };
    new_map(call, supplier).and_then(|map| group_into(call, map))
}

fn partitioning<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let map = call.heap.new_map(KeyOrder::Insertion)?;
    for key in [false, true] {
        call.list(Vec::new()).and_then(|empty| call.heap.put(map, &key.into(), empty))?;
    }
    group_into(call, map)
}

fn group_into<'a>(call: &mut BuiltinCall<'_, 'a>, map: MapId) -> ValueResult<'a> {
    let items = items(call)?;
    closure::group(call, items, map, |call, item| call.apply_to(&call.args[0], item), downstream)
}
