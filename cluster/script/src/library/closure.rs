//! The methods that Groovy gave to collections and maps, and that Painless took over.
//!
//! The items of a map are its entries. A function that takes two arguments gets key and value.

use super::collection::{add_all, by_value, collection_like};
use super::{Answer, Call, Table, index_or_minus_one, new_map_like};
use crate::data::{Arithmetic, Entry, Kind, MapId, Number, Order, Value};
use crate::error::Outcome;
use crate::eval;

/// The methods of a list, a set or a map.
pub const METHODS: Table = &[
    ("forEach", 1, each),
    ("each", 1, each),
    ("eachWithIndex", 1, |c| {
        for (index, item) in c.items()?.into_iter().enumerate() {
            c.apply(&c.args[0], &[item, index.into()])?;
        }
        Ok(c.this.clone())
    }),
    ("any", 1, |c| Ok(first(c, true)?.is_some().into())),
    ("every", 1, |c| Ok(first(c, false)?.is_none().into())),
    ("find", 1, |c| Ok(first(c, true)?.map(|(_, item)| item).unwrap_or_default())),
    ("findIndexOf", 1, |c| Ok(index_or_minus_one(first(c, true)?.map(|(index, _)| index)))),
    ("findAll", 1, |c| partition(c).and_then(|[passed, _]| like_receiver(c, passed))),
    ("split", 1, |c| {
        let [passed, failed] = partition(c)?;
        let both = vec![like_receiver(c, passed)?, like_receiver(c, failed)?];
        c.list(both)
    }),
    ("count", 1, count),
    ("collect", 1, |c| results(c).and_then(|results| c.list(results))),
    ("collect", 2, |c| {
        results(c).and_then(|results| add_all(c, &c.args[0], results)).map(|_| c.args[0].clone())
    }),
    ("collectMany", 1, |c| {
        let all = c.list(Vec::new())?;
        for some in results(c)? {
            c.items_of(&some).and_then(|items| add_all(c, &all, items))?;
        }
        Ok(all)
    }),
    ("collectEntries", 1, collect_entries),
    ("findResults", 1, |c| {
        results(c)
            .and_then(|results| c.list(results.into_iter().filter(|it| !it.is_null()).collect()))
    }),
    ("findResult", 1, |c| find_result(c, Value::Null)),
    ("findResult", 2, |c| find_result(c, c.args[0].clone())),
    ("groupBy", 1, |c| grouped(c, like_receiver)),
    ("countBy", 1, |c| grouped(c, |_, group| Ok(group.len().into()))),
    ("inject", 1, |c| c.items().and_then(|items| reduce(c, items))),
    ("inject", 2, |c| c.items().and_then(|items| reduce(c, items))),
    ("sum", 0, |c| c.items().and_then(|items| sum(c, &items))),
    ("sum", 1, |c| match c.args[0].kind() {
        Kind::Function => results(c).and_then(|results| sum(c, &results)),
        _ => c.items().and_then(|items| sum(c, &[c.args, &items].concat())),
    }),
];

/// Calls the last argument on an item.
fn visit<'a>(call: &mut Call<'_, 'a>, item: &Value<'a>) -> Answer<'a> {
    let function = &call.args[call.args.len() - 1];
    if call.this.kind() == Kind::Map && call.arity(function)? != Some(1) {
        let Entry { key, value, .. } = call.heap.entry(item)?.clone();
        return call.apply(function, &[key, value]);
    }
    call.apply_to(function, item)
}

fn passes<'a>(call: &mut Call<'_, 'a>, item: &Value<'a>) -> Outcome<bool> {
    let verdict = visit(call, item)?;
    call.heap.truth(&verdict)
}

fn results<'a>(call: &mut Call<'_, 'a>) -> Outcome<Vec<Value<'a>>> {
    call.items()?.iter().map(|item| visit(call, item)).collect()
}

fn each<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    call.items()?.iter().try_for_each(|item| visit(call, item).map(drop))?;
    Ok(call.this.clone())
}

/// The first item for which the test gives `wanted`, and its position.
fn first<'a>(call: &mut Call<'_, 'a>, wanted: bool) -> Outcome<Option<(usize, Value<'a>)>> {
    for (index, item) in call.items()?.into_iter().enumerate() {
        if passes(call, &item)? == wanted {
            return Ok(Some((index, item)));
        }
    }
    Ok(None)
}

fn find_result<'a>(call: &mut Call<'_, 'a>, otherwise: Value<'a>) -> Answer<'a> {
    for item in call.items()? {
        let result = visit(call, &item)?;
        if !result.is_null() {
            return Ok(result);
        }
    }
    Ok(otherwise)
}

/// The items that pass the test, and the others.
fn partition<'a>(call: &mut Call<'_, 'a>) -> Outcome<[Vec<Value<'a>>; 2]> {
    let mut sides = [Vec::new(), Vec::new()];
    for item in call.items()? {
        sides[usize::from(!passes(call, &item)?)].push(item);
    }
    Ok(sides)
}

/// How many items pass a test, or equal a value.
pub fn count<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let mut count = 0_usize;
    for item in call.items()? {
        count += usize::from(match call.args[0].kind() {
            Kind::Function => passes(call, &item)?,
            _ if call.heap.groovy => eval::equal(call.heap, &item, &call.args[0])?,
            _ => call.heap.equals(&item, &call.args[0])?,
        });
    }
    Ok(count.into())
}

/// Puts some of the receiver's items in a map if it is one. Painless puts a set's in a list.
fn like_receiver<'a>(call: &mut Call<'_, 'a>, items: Vec<Value<'a>>) -> Answer<'a> {
    match call.this {
        Value::Map(map) => {
            new_map_like(call.heap, *map).and_then(|map| put_pairs(call, map, &items))
        }
        _ if call.heap.groovy => collection_like(call.heap, call.this, items),
        _ => call.list(items),
    }
}

fn collect_entries<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let map = call.heap.new_map(Order::Insertion)?;
    results(call).and_then(|pairs| put_pairs(call, map, &pairs))
}

pub fn put_pairs<'a>(call: &mut Call<'_, 'a>, map: MapId, pairs: &[Value<'a>]) -> Answer<'a> {
    pairs.iter().try_for_each(|pair| put_pair(call, map, pair)).map(|()| map.into())
}

/// Puts an entry, a list of key and value, or a whole map.
fn put_pair<'a>(call: &mut Call<'_, 'a>, map: MapId, pair: &Value<'a>) -> Outcome<()> {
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

fn grouped<'c, 'a>(
    call: &mut Call<'c, 'a>,
    finish: fn(&mut Call<'c, 'a>, Vec<Value<'a>>) -> Answer<'a>,
) -> Answer<'a> {
    let (items, map) = (call.items()?, call.heap.new_map(Order::Insertion)?);
    group(call, items, map, visit, finish)
}

/// Sorts items into `map` by their keys, and then replaces each group by what `finish` makes of it.
pub fn group<'c, 'a>(
    call: &mut Call<'c, 'a>,
    items: Vec<Value<'a>>,
    map: MapId,
    key_of: impl Fn(&mut Call<'c, 'a>, &Value<'a>) -> Answer<'a>,
    finish: impl Fn(&mut Call<'c, 'a>, Vec<Value<'a>>) -> Answer<'a>,
) -> Answer<'a> {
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

/// Drops each item that equals an earlier one, or whose key does if the call has a function.
pub fn distinct<'a>(call: &mut Call<'_, 'a>, items: Vec<Value<'a>>) -> Outcome<Vec<Value<'a>>> {
    let (seen, mut kept) =
        (call.heap.new_set(Vec::new(), Order::Insertion)?.collection()?, Vec::new());
    for item in items {
        let key = call.args.first().map_or(Ok(item.clone()), |key| call.apply_to(key, &item))?;
        if call.heap.add(seen, by_value(call.heap, &key))? {
            kept.push(item);
        }
    }
    Ok(kept)
}

/// Folds with the last argument, starting from the one before it or else from the first item.
fn reduce<'a>(call: &mut Call<'_, 'a>, items: Vec<Value<'a>>) -> Answer<'a> {
    let (start, function) = call.args.split_at(call.args.len() - 1);
    let mut items = start.iter().cloned().chain(items);
    let first = items.next().unwrap_or_default();
    items.try_fold(first, |so_far, item| call.apply(&function[0], &[so_far, item]))
}

/// A sum is a double in Painless. Groovy applies `+`, and gives null for no items.
fn sum<'a>(call: &mut Call<'_, 'a>, items: &[Value<'a>]) -> Answer<'a> {
    if !call.heap.groovy {
        return total(Number::Double(0.0), items);
    }
    let mut items = items.iter().cloned();
    let first = items.next().unwrap_or_default();
    items.try_fold(first, |sum, item| eval::arithmetic(call.heap, Arithmetic::Add, sum, item))
}

pub fn total<'a>(zero: Number, items: &[Value<'a>]) -> Answer<'a> {
    items.iter().try_fold(zero, |sum, it| sum.apply(Arithmetic::Add, it.number()?)).map(Value::from)
}
