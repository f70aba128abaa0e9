//! The closure-based methods that Groovy adds to collections and maps, and that Painless adopted.
//!
//! The items of a map are its entries. A function with one parameter receives the entry, and any
//! other function receives the key and the value.

use super::collection::{add_all, collection_like, comparison_key};
use super::{BuiltinCall, MethodTable, ValueResult, index_or_minus_one, new_map_like};
use crate::data::{ArithmeticOp, KeyOrder, MapEntry, MapId, Number, Value, ValueKind};
use crate::error::InterpResult;
use crate::eval;

/// The methods of a list, a set or a map.
pub const METHODS: MethodTable = &[
    ("forEach", 1, each),
    ("each", 1, each),
    ("eachWithIndex", 1, |c| {
        for (index, item) in c.items()?.into_iter().enumerate() {
            c.apply(&c.args[0], &[item, index.into()])?;
        }
        Ok(c.this.clone())
    }),
    ("any", 1, |c| Ok(find_first(c, true)?.is_some().into())),
    ("every", 1, |c| Ok(find_first(c, false)?.is_none().into())),
    ("find", 1, |c| Ok(find_first(c, true)?.map(|(_, item)| item).unwrap_or_default())),
    ("findIndexOf", 1, |c| Ok(index_or_minus_one(find_first(c, true)?.map(|(index, _)| index)))),
    ("findAll", 1, |c| partition(c).and_then(|[passed, _]| collect_like_receiver(c, passed))),
    ("split", 1, |c| {
        let [passed, failed] = partition(c)?;
        let both = vec![collect_like_receiver(c, passed)?, collect_like_receiver(c, failed)?];
        c.list(both)
    }),
    ("count", 1, count),
    ("collect", 1, |c| map_items(c).and_then(|results| c.list(results))),
    ("collect", 2, |c| {
        map_items(c).and_then(|results| add_all(c, &c.args[0], results)).map(|_| c.args[0].clone())
    }),
    ("collectMany", 1, |c| {
        let all = c.list(Vec::new())?;
        for nested in map_items(c)? {
            c.items_of(&nested).and_then(|items| add_all(c, &all, items))?;
        }
        Ok(all)
    }),
    ("collectEntries", 1, collect_entries),
    ("findResults", 1, |c| {
        map_items(c)
            .and_then(|results| c.list(results.into_iter().filter(|it| !it.is_null()).collect()))
    }),
    ("findResult", 1, |c| find_result(c, Value::Null)),
    ("findResult", 2, |c| find_result(c, c.args[0].clone())),
    ("groupBy", 1, |c| group_by(c, collect_like_receiver)),
    ("countBy", 1, |c| group_by(c, |_, group| Ok(group.len().into()))),
    ("inject", 1, |c| c.items().and_then(|items| reduce(c, items))),
    ("inject", 2, |c| c.items().and_then(|items| reduce(c, items))),
    ("sum", 0, |c| c.items().and_then(|items| sum(c, &items))),
    ("sum", 1, |c| match c.args[0].kind() {
        ValueKind::Function => map_items(c).and_then(|results| sum(c, &results)),
        _ => c.items().and_then(|items| sum(c, &[c.args, &items].concat())),
    }),
];

/// Calls the closure, which is the last argument, on an item.
fn apply_closure<'a>(call: &mut BuiltinCall<'_, 'a>, item: &Value<'a>) -> ValueResult<'a> {
    let function = &call.args[call.args.len() - 1];
    if call.this.kind() == ValueKind::Map && call.arity(function)? != Some(1) {
        let MapEntry { key, value, .. } = call.heap.entry(item)?.clone();
        return call.apply(function, &[key, value]);
    }
    call.apply_to(function, item)
}

fn test_closure<'a>(call: &mut BuiltinCall<'_, 'a>, item: &Value<'a>) -> InterpResult<bool> {
    let result = apply_closure(call, item)?;
    call.heap.coerce_to_bool(&result)
}

fn map_items<'a>(call: &mut BuiltinCall<'_, 'a>) -> InterpResult<Vec<Value<'a>>> {
    call.items()?.iter().map(|item| apply_closure(call, item)).collect()
}

fn each<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    call.items()?.iter().try_for_each(|item| apply_closure(call, item).map(drop))?;
    Ok(call.this.clone())
}

/// Returns the first item for which the closure returns `expected`, with its index.
fn find_first<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    expected: bool,
) -> InterpResult<Option<(usize, Value<'a>)>> {
    for (index, item) in call.items()?.into_iter().enumerate() {
        if test_closure(call, &item)? == expected {
            return Ok(Some((index, item)));
        }
    }
    Ok(None)
}

fn find_result<'a>(call: &mut BuiltinCall<'_, 'a>, otherwise: Value<'a>) -> ValueResult<'a> {
    for item in call.items()? {
        let result = apply_closure(call, &item)?;
        if !result.is_null() {
            return Ok(result);
        }
    }
    Ok(otherwise)
}

/// Splits the items into those for which the closure is true, and the others.
fn partition<'a>(call: &mut BuiltinCall<'_, 'a>) -> InterpResult<[Vec<Value<'a>>; 2]> {
    let mut partitions = [Vec::new(), Vec::new()];
    for item in call.items()? {
        partitions[usize::from(!test_closure(call, &item)?)].push(item);
    }
    Ok(partitions)
}

/// Counts the items that satisfy a closure, or that equal a value.
pub fn count<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let mut count = 0_usize;
    for item in call.items()? {
        count += usize::from(match call.args[0].kind() {
            ValueKind::Function => test_closure(call, &item)?,
            _ if call.heap.groovy => eval::equal(call.heap, &item, &call.args[0])?,
            _ => call.heap.equals(&item, &call.args[0])?,
        });
    }
    Ok(count.into())
}

/// Collects a subset of the receiver's items into the same kind of container as the receiver. The
/// exception is a set in Painless, which yields a list.
fn collect_like_receiver<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    items: Vec<Value<'a>>,
) -> ValueResult<'a> {
    match call.this {
        Value::Map(map) => {
            new_map_like(call.heap, *map).and_then(|map| put_pairs(call, map, &items))
        }
        _ if call.heap.groovy => collection_like(call.heap, call.this, items),
        _ => call.list(items),
    }
}

fn collect_entries<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let map = call.heap.new_map(KeyOrder::Insertion)?;
    map_items(call).and_then(|pairs| put_pairs(call, map, &pairs))
}

pub fn put_pairs<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    map: MapId,
    pairs: &[Value<'a>],
) -> ValueResult<'a> {
    pairs.iter().try_for_each(|pair| put_pair(call, map, pair)).map(|()| map.into())
}

/// Adds `pair` to a map. It can be an entry, a `[key, value]` list, or another map.
fn put_pair<'a>(call: &mut BuiltinCall<'_, 'a>, map: MapId, pair: &Value<'a>) -> InterpResult<()> {
    let (key, value) = match pair {
        Value::Map(more) => return call.heap.put_all(map, *more),
        Value::List(pair) => {
            let key = call.heap.item(*pair, 0)?.unwrap_or_default();
            (key, call.heap.item(*pair, 1)?.unwrap_or_default())
        }
        _ => call.heap.entry(pair).map(|entry| (entry.key.clone(), entry.value.clone()))?,
    };
    call.heap.put(map, &key, value).map(drop)
}

fn group_by<'c, 'a>(
    call: &mut BuiltinCall<'c, 'a>,
    finish: fn(&mut BuiltinCall<'c, 'a>, Vec<Value<'a>>) -> ValueResult<'a>,
) -> ValueResult<'a> {
    let items = call.items()?;
    let map = call.heap.new_map(KeyOrder::Insertion)?;
    group(call, items, map, apply_closure, finish)
}

/// Groups items into `map` by key, and then replaces each group with the result of `finish`.
pub fn group<'c, 'a>(
    call: &mut BuiltinCall<'c, 'a>,
    items: Vec<Value<'a>>,
    map: MapId,
    key_of: impl Fn(&mut BuiltinCall<'c, 'a>, &Value<'a>) -> ValueResult<'a>,
    finish: impl Fn(&mut BuiltinCall<'c, 'a>, Vec<Value<'a>>) -> ValueResult<'a>,
) -> ValueResult<'a> {
    for item in items {
        let key = key_of(call, &item)?;
        call.heap.prepare_to_compute(map)?;
        match call.heap.lookup(map, &key)? {
            Some(group) => _ = call.heap.add(group.list()?, item)?,
            None => {
                call.list(vec![item]).and_then(|group| call.heap.put_computed(map, &key, group))?
            }
        }
    }

    for (key, group) in call.heap.copy_fields(map)? {
        let result = call.items_of(&group).and_then(|items| finish(call, items))?;
        call.heap.put(map, &key, result)?;
    }
    Ok(map.into())
}

/// Removes duplicates, keeping the first of each. If the call has a function argument, items are
/// compared by its result.
pub fn distinct<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    items: Vec<Value<'a>>,
) -> InterpResult<Vec<Value<'a>>> {
    let seen = call.heap.new_set(Vec::new(), KeyOrder::Insertion)?.collection()?;
    let mut kept = Vec::new();
    for item in items {
        let key = call.args.first().map_or(Ok(item.clone()), |key| call.apply_to(key, &item))?;
        if call.heap.add(seen, comparison_key(call.heap, &key))? {
            kept.push(item);
        }
    }
    Ok(kept)
}

/// Implements `inject`. The last argument is the function. The initial value is the argument before
/// it, or else the first item.
fn reduce<'a>(call: &mut BuiltinCall<'_, 'a>, items: Vec<Value<'a>>) -> ValueResult<'a> {
    let (start, function) = call.args.split_at(call.args.len() - 1);
    let mut items = start.iter().cloned().chain(items);
    let first = items.next().unwrap_or_default();
    items.try_fold(first, |accumulator, item| call.apply(&function[0], &[accumulator, item]))
}

/// Sums the items. Painless returns a `double`. Groovy applies `+`, and returns null if there are
/// no items.
fn sum<'a>(call: &mut BuiltinCall<'_, 'a>, items: &[Value<'a>]) -> ValueResult<'a> {
    if !call.heap.groovy {
        return sum_numbers(Number::Double(0.0), items);
    }
    let mut items = items.iter().cloned();
    let first = items.next().unwrap_or_default();
    items.try_fold(first, |sum, item| eval::arithmetic(call.heap, ArithmeticOp::Add, sum, item))
}

pub fn sum_numbers<'a>(zero: Number, items: &[Value<'a>]) -> ValueResult<'a> {
    items
        .iter()
        .try_fold(zero, |sum, it| sum.apply(ArithmeticOp::Add, it.number()?))
        .map(Value::from)
}
