//! The methods of `Map` and `Map.Entry`.

use super::{Call, Table};
use crate::data::{Fields, Heap, MapId, Text, Value};
use crate::error::Outcome;

/// The methods of a map.
pub const METHODS: Table = &[
    ("size", 0, |c| Ok(c.heap.fields(c.this.map()?)?.len().into())),
    ("isEmpty", 0, |c| Ok(c.heap.fields(c.this.map()?)?.is_empty().into())),
    ("get", 1, |c| Ok(lookup(c)?.unwrap_or_default())),
    ("getOrDefault", 2, |c| Ok(lookup(c)?.unwrap_or_else(|| c.args[1].clone()))),
    ("containsKey", 1, |c| Ok(lookup(c)?.is_some().into())),
    ("containsValue", 1, contains_value),
    ("put", 2, put),
    ("putIfAbsent", 2, |c| match lookup(c)? {
        None | Some(Value::Null) => put(c),
        Some(present) => Ok(present),
    }),
    ("replace", 2, |c| if lookup(c)?.is_some() { put(c) } else { Ok(Value::Null) }),
    ("putAll", 1, |c| put_all(c.heap, c.this.map()?, c.args[0].map()?).map(|()| Value::Null)),
    ("remove", 1, remove),
    ("clear", 0, |c| {
        c.heap.clear(c.this.map()?);
        Ok(Value::Null)
    }),
    ("keySet", 0, |c| view(c, |(key, _)| key.into())),
    ("values", 0, |c| view(c, |(_, value)| value)),
    ("entrySet", 0, |c| Ok(c.heap.entry_set(c.this.map()?)?.into())),
];

/// The methods of an element of `entrySet()`.
pub const ENTRY: Table = &[
    ("getKey", 0, |c| Ok(c.heap.entry(c.this.entry()?).key.into())),
    ("getValue", 0, |c| Ok(c.heap.entry(c.this.entry()?).value)),
    ("setValue", 1, |c| c.heap.set_entry(c.this.entry()?, c.args[0].clone())),
];

/// `new HashMap(...)`.
pub const CONSTRUCTORS: Table = &[
    ("new", 0, |c| Ok(c.heap.new_map(Fields::new())?.into())),
    ("new", 1, |c| {
        let map = c.heap.new_map(Fields::new())?;
        // A number is a capacity, which is only a hint.
        if !matches!(c.args[0], Value::Number(..)) {
            put_all(c.heap, map, c.args[0].map()?)?;
        }
        Ok(map.into())
    }),
];

fn lookup<'a>(call: &mut Call<'_, 'a>) -> Outcome<Option<Value<'a>>> {
    call.heap.lookup(call.this.map()?, &call.args[0])
}

fn contains_value<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    for (_, value) in call.heap.copy_fields(call.this.map()?)? {
        if call.heap.equals(&value, &call.args[0])? {
            return Ok(true.into());
        }
    }
    Ok(false.into())
}

fn put<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    let key = call.heap.key(&call.args[0])?;
    Ok(call.heap.put(call.this.map()?, key, call.args[1].clone())?.unwrap_or_default())
}

fn put_all(heap: &mut Heap<'_>, into: MapId, from: MapId) -> Outcome<()> {
    for (key, value) in heap.copy_fields(from)? {
        heap.put(into, key, value)?;
    }
    Ok(())
}

fn remove<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    if call.args[0].is_null() {
        return Ok(Value::Null);
    }
    let key = call.heap.key(&call.args[0])?;
    Ok(call.heap.remove(call.this.map()?, &key)?.unwrap_or_default())
}

fn view<'a>(
    call: &mut Call<'_, 'a>,
    part: fn((Text<'a>, Value<'a>)) -> Value<'a>,
) -> Outcome<Value<'a>> {
    let items = call.heap.copy_fields(call.this.map()?)?.into_iter().map(part).collect();
    Ok(call.heap.new_view(items)?.into())
}
