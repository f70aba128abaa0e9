//! `Collectors`. A collector is a function from the list of a stream's items to the result.

use std::cmp::Ordering;

use super::collection::add_all;
use super::{Answer, Call, Table, closure, map, optional, order, stream};
use crate::data::{MapId, Number, Order, Value};
use crate::error::{Fault, ILLEGAL_STATE, Outcome};

/// The static methods of `Collectors`.
pub const COLLECTORS: Table = &[
    ("toList", 0, |c| c.partial(1, |c| Ok(c.args[0].clone()))),
    ("toSet", 0, |c| {
        c.partial(1, |c| items(c).and_then(|items| c.heap.new_set(items, Order::Hash)))
    }),
    ("toCollection", 1, |c| c.partial(1, to_collection)),
    ("toMap", 2, |c| c.partial(1, to_map)),
    ("toMap", 3, |c| c.partial(1, to_map)),
    ("toMap", 4, |c| c.partial(1, to_map)),
    ("joining", 0, |c| c.partial(1, joining)),
    ("joining", 1, |c| c.partial(1, joining)),
    ("joining", 3, |c| c.partial(1, joining)),
    ("counting", 0, |c| c.partial(1, |c| Ok((items(c)?.len() as i64).into()))),
    ("summingInt", 1, |c| c.partial(1, |c| closure::total(Number::Int(0), &mapped(c)?))),
    ("summingLong", 1, |c| c.partial(1, |c| closure::total(Number::Long(0), &mapped(c)?))),
    ("summingDouble", 1, |c| {
        c.partial(1, |c| stream::compensated_sum(&mapped(c)?).map(Value::from))
    }),
    ("averagingInt", 1, |c| c.partial(1, averaging)),
    ("averagingLong", 1, |c| c.partial(1, averaging)),
    ("averagingDouble", 1, |c| c.partial(1, averaging)),
    ("minBy", 1, |c| c.partial(1, |c| extreme(c, Ordering::Less))),
    ("maxBy", 1, |c| c.partial(1, |c| extreme(c, Ordering::Greater))),
    ("groupingBy", 1, |c| c.partial(1, grouping)),
    ("groupingBy", 2, |c| c.partial(1, grouping)),
    ("groupingBy", 3, |c| c.partial(1, grouping)),
    ("partitioningBy", 1, |c| c.partial(1, partitioning)),
    ("partitioningBy", 2, |c| c.partial(1, partitioning)),
    ("mapping", 2, |c| c.partial(1, |c| mapped(c).and_then(|items| downstream(c, items)))),
    ("collectingAndThen", 2, |c| {
        c.partial(1, |c| {
            c.apply_to(&c.args[0], &c.args[2]).and_then(|it| c.apply_to(&c.args[1], &it))
        })
    }),
];

/// What the collector was made from.
fn given<'c, 'a>(call: &Call<'c, 'a>) -> &'c [Value<'a>] {
    &call.args[..call.args.len() - 1]
}

fn items<'a>(call: &mut Call<'_, 'a>) -> Outcome<Vec<Value<'a>>> {
    call.items_of(&call.args[call.args.len() - 1])
}

fn mapped<'a>(call: &mut Call<'_, 'a>) -> Outcome<Vec<Value<'a>>> {
    items(call)?.iter().map(|item| call.apply_to(&call.args[0], item)).collect()
}

/// Hands items on to the collector that was given last, if there is one after the function.
fn downstream<'a>(call: &mut Call<'_, 'a>, items: Vec<Value<'a>>) -> Answer<'a> {
    let items = call.list(items)?;
    given(call)[1..].last().map_or(Ok(items.clone()), |collector| call.apply_to(collector, &items))
}

fn new_map<'a>(call: &mut Call<'_, 'a>, supplier: Option<&Value<'a>>) -> Outcome<MapId> {
    match supplier {
        Some(supplier) => call.apply(supplier, &[])?.map(),
        None => call.heap.new_map(Order::Hash),
    }
}

fn to_collection<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let collection = call.apply(&call.args[0], &[])?;
    items(call).and_then(|items| add_all(call, &collection, items)).map(|_| collection)
}

fn to_map<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let given = given(call);
    let map = new_map(call, given.get(3))?;
    for item in items(call)? {
        let (key, value) = (call.apply_to(&given[0], &item)?, call.apply_to(&given[1], &item)?);
        if let Some(merger) = given.get(2) {
            let (this, args) = (&map.into(), &[key, value, merger.clone()]);
            Call { heap: call.heap, run: call.run, this, args }.start(map::merge)?;
            continue;
        }
        if call.heap.put(map, &key, value)?.is_some() {
            let key = call.heap.display(&key)?;
            return Err(Fault::new(ILLEGAL_STATE, format!("duplicate key [{}]", &*key)));
        }
    }
    Ok(map.into())
}

fn joining<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let separator = given(call).first().map_or(Ok(""), |it| it.text().map(|text| &**text))?;
    let joined = items(call).and_then(|items| call.heap.join(&items, separator))?.into();
    match given(call) {
        [_, prefix, suffix] => {
            Ok(call.heap.join(&[prefix.clone(), joined, suffix.clone()], "")?.into())
        }
        _ => Ok(joined),
    }
}

fn averaging<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let mean = stream::average(&mapped(call)?)?;
    Ok(if mean.is_null() { 0.0.into() } else { mean })
}

fn extreme<'a>(call: &mut Call<'_, 'a>, wanted: Ordering) -> Answer<'a> {
    let found = items(call).and_then(|items| order::extreme(call, items, wanted))?;
    optional::new(call, found.unwrap_or_default())
}

fn grouping<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let supplier = if let [_, supplier, _] = given(call) { Some(supplier) } else { None };
    new_map(call, supplier).and_then(|map| group_into(call, map))
}

fn partitioning<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let map = call.heap.new_map(Order::Insertion)?;
    for side in [false, true] {
        call.list(Vec::new()).and_then(|none| call.heap.put(map, &side.into(), none))?;
    }
    group_into(call, map)
}

fn group_into<'a>(call: &mut Call<'_, 'a>, map: MapId) -> Answer<'a> {
    let items = items(call)?;
    closure::group(call, items, map, |call, item| call.apply_to(&call.args[0], item), downstream)
}
