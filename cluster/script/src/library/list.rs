//! The methods of `List`, `Arrays` and `Collections`.

use std::cmp::Ordering;

use super::{Call, Table, VARIADIC, index_or_minus_one};
use crate::data::{Heap, ListId, Number, Value};
use crate::error::{Fault, INDEX_OUT_OF_BOUNDS, Outcome};

/// The methods of a list.
pub const METHODS: Table = &[
    ("size", 0, |c| Ok(len(c)?.into())),
    ("getLength", 0, |c| Ok(len(c)?.into())),
    ("isEmpty", 0, |c| Ok((len(c)? == 0).into())),
    ("get", 1, get),
    ("set", 2, set),
    ("contains", 1, |c| Ok(c.heap.position(c.this.list()?, &c.args[0])?.is_some().into())),
    ("containsAll", 1, |c| {
        Ok(filter(c.heap, c.args[0].list()?, c.this.list()?, false)?.is_empty().into())
    }),
    ("indexOf", 1, |c| Ok(index_or_minus_one(c.heap.position(c.this.list()?, &c.args[0])?))),
    ("lastIndexOf", 1, last_index_of),
    ("add", 1, |c| insert(c, None, c.args)),
    ("add", 2, |c| insert(c, Some(c.args[0].int()?), &c.args[1..]).map(|_| Value::Null)),
    ("addAll", 1, |c| add_all(c, None, c.args[0].list()?)),
    ("addAll", 2, |c| add_all(c, Some(c.args[0].int()?), c.args[1].list()?)),
    ("remove", 1, remove),
    ("removeAll", 1, |c| retain(c, false)),
    ("retainAll", 1, |c| retain(c, true)),
    ("clear", 0, |c| c.heap.items_mut(c.this.list()?).map(Vec::clear).map(|()| Value::Null)),
    ("subList", 2, sub_list),
    ("sort", 0, |c| sort(c.heap, c.this.list()?).map(|_| c.this.clone())),
    ("sort", 1, |c| match &c.args[0] {
        Value::Null => sort(c.heap, c.this.list()?),
        other => Err(other.mismatch("null")),
    }),
    ("join", 1, |c| {
        let items = c.heap.copy_items(c.this.list()?)?;
        Ok(c.heap.join(&items, c.args[0].text()?)?.into())
    }),
];

/// `new ArrayList(...)`.
pub const CONSTRUCTORS: Table = &[
    ("new", 0, |c| new(c, Vec::new())),
    ("new", 1, |c| match &c.args[0] {
        // A capacity, which is only a hint.
        Value::Number(..) => new(c, Vec::new()),
        other => c.heap.copy_items(other.list()?).and_then(|items| new(c, items)),
    }),
];

/// The static methods of `Arrays`.
pub const ARRAYS: Table = &[("asList", VARIADIC, |c| match c.args {
    // Arrays are lists already.
    [array @ Value::List(_)] => Ok(array.clone()),
    items => new(c, items.to_vec()),
})];

/// The static methods of `Collections`.
pub const COLLECTIONS: Table = &[
    ("emptyList", 0, |c| new(c, Vec::new())),
    ("singletonList", 1, |c| new(c, c.args.to_vec())),
    ("sort", 1, |c| sort(c.heap, c.args[0].list()?)),
    ("reverse", 1, reverse),
    ("min", 1, |c| extreme(c, Ordering::Less)),
    ("max", 1, |c| extreme(c, Ordering::Greater)),
];

/// Checks that `index` names one of `len` items.
pub fn position_in(index: i64, len: usize) -> Outcome<usize> {
    usize::try_from(index)
        .ok()
        .filter(|index| *index < len)
        .ok_or_else(|| out_of_bounds(index, len))
}

/// Checks that `index` lies before, between or after `len` items.
fn boundary_in(index: i64, len: usize) -> Outcome<usize> {
    position_in(index, len + 1).map_err(|_| out_of_bounds(index, len))
}

fn out_of_bounds(index: i64, len: usize) -> Fault {
    Fault::new(INDEX_OUT_OF_BOUNDS, format!("index {index} is out of bounds for length {len}"))
}

/// The items of `list` that are in `other`, or with `shared` false those that are not.
pub fn filter<'a>(
    heap: &mut Heap<'a>,
    list: ListId,
    other: ListId,
    shared: bool,
) -> Outcome<Vec<Value<'a>>> {
    let mut kept = Vec::new();
    for item in heap.copy_items(list)? {
        if heap.position(other, &item)?.is_some() == shared {
            kept.push(item);
        }
    }
    Ok(kept)
}

fn new<'a>(call: &mut Call<'_, 'a>, items: Vec<Value<'a>>) -> Outcome<Value<'a>> {
    Ok(call.heap.new_list(items)?.into())
}

fn len(call: &mut Call<'_, '_>) -> Outcome<usize> {
    call.heap.len(call.this.list()?)
}

fn get<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    let items = call.heap.items(call.this.list()?)?;
    Ok(items[position_in(call.args[0].int()?, items.len())?].clone())
}

fn set<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    let items = call.heap.items_mut(call.this.list()?)?;
    let index = position_in(call.args[0].int()?, items.len())?;
    Ok(std::mem::replace(&mut items[index], call.args[1].clone()))
}

fn last_index_of<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    for (index, item) in call.heap.copy_items(call.this.list()?)?.iter().enumerate().rev() {
        if call.heap.equals(item, &call.args[0])? {
            return Ok(index.into());
        }
    }
    Ok(index_or_minus_one(None))
}

/// Inserts before `index`, or at the end. Returns whether the list grew.
fn insert<'a>(
    call: &mut Call<'_, 'a>,
    index: Option<i64>,
    items: &[Value<'a>],
) -> Outcome<Value<'a>> {
    let len = len(call)?;
    let index = index.map_or(Ok(len), |index| boundary_in(index, len))?;
    call.heap.insert(call.this.list()?, index, items)?;
    Ok((!items.is_empty()).into())
}

fn add_all<'a>(call: &mut Call<'_, 'a>, index: Option<i64>, more: ListId) -> Outcome<Value<'a>> {
    let items = call.heap.copy_items(more)?;
    insert(call, index, &items)
}

/// An integer is a position, as in Painless. Anything else is an item to look for, as in Groovy.
fn remove<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    if let Value::Number(Number::Int(index), _) = call.args[0] {
        let index = position_in(index, len(call)?)?;
        return remove_at(call, index);
    }
    let found = call.heap.position(call.this.list()?, &call.args[0])?;
    Ok(found.map(|index| remove_at(call, index)).transpose()?.is_some().into())
}

fn remove_at<'a>(call: &mut Call<'_, 'a>, index: usize) -> Outcome<Value<'a>> {
    let moved = len(call)? - index;
    call.heap.scan_items(moved)?;
    Ok(call.heap.items_mut(call.this.list()?)?.remove(index))
}

/// Returns whether the list shrank.
fn retain<'a>(call: &mut Call<'_, 'a>, shared: bool) -> Outcome<Value<'a>> {
    let kept = filter(call.heap, call.this.list()?, call.args[0].list()?, shared)?;
    let items = call.heap.items_mut(call.this.list()?)?;
    let shrank = kept.len() < items.len();
    *items = kept;
    Ok(shrank.into())
}

fn sub_list<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    let items = call.heap.items(call.this.list()?)?;
    let end = boundary_in(call.args[1].int()?, items.len())?;
    let part = items[boundary_in(call.args[0].int()?, end)?..end].to_vec();
    Ok(call.heap.new_view(part)?.into())
}

fn sort<'a>(heap: &mut Heap<'a>, list: ListId) -> Outcome<Value<'a>> {
    let items = heap.copy_items(list)?;
    let passes = items.len().checked_ilog2().unwrap_or(0) as usize + 1;
    heap.scan_items(items.len() * passes)?;
    // Sorting may panic if the order is not total, so mixed lists are refused first.
    for pair in items.windows(2) {
        heap.budget.scan(pair[1].text_bytes().saturating_mul(passes))?;
        pair[0].order(&pair[1])?;
    }
    heap.items_mut(list)?.sort_by(|a, b| a.order(b).unwrap_or(Ordering::Equal));
    Ok(Value::Null)
}

fn reverse<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    let items = call.heap.items_mut(call.args[0].list()?)?;
    items.reverse();
    let moved = items.len();
    call.heap.scan_items(moved).map(|()| Value::Null)
}

/// The first item that lies furthest to the `wanted` side.
fn extreme<'a>(call: &mut Call<'_, 'a>, wanted: Ordering) -> Outcome<Value<'a>> {
    let mut items = call.heap.copy_items(call.args[0].list()?)?.into_iter();
    let first = items.next().ok_or_else(|| out_of_bounds(0, 0))?;
    items.try_fold(first, |best, item| {
        call.heap.budget.scan(item.text_bytes())?;
        Ok(if item.order(&best)? == wanted { item } else { best })
    })
}
