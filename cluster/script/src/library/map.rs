//! The methods of `Map` and `Map.Entry`.

use super::{BuiltinCall, MethodTable, VARIADIC, ValueResult, closure, list, order, void};
use crate::data::{Heap, KeyOrder, MapId, Value, ViewKind};
use crate::error::{Fault, InterpResult};
use crate::eval;

/// The methods of a map.
pub const METHODS: MethodTable =
    &[
        ("size", 0, |c| Ok(c.heap.map_len(c.this.map()?)?.into())),
        ("isEmpty", 0, |c| Ok((c.heap.map_len(c.this.map()?)? == 0).into())),
        ("get", 1, get),
        ("getOrDefault", 2, |c| Ok(lookup(c)?.unwrap_or_else(|| c.args[1].clone()))),
        ("getByPath", 1, |c| {
            by_path(c)?.ok_or_else(|| Fault::illegal_argument("there is no value at that path"))
        }),
        ("getByPath", 2, |c| Ok(by_path(c)?.unwrap_or_else(|| c.args[1].clone()))),
        ("containsKey", 1, |c| Ok(lookup(c)?.is_some().into())),
        ("containsValue", 1, |c| {
            let values = view(c, ViewKind::Values)?.list()?;
            Ok(c.heap.position(values, &c.args[0])?.is_some().into())
        }),
        ("put", 2, |c| put(c, c.args[1].clone())),
        ("putAll", 1, |c| c.heap.put_all(c.this.map()?, c.args[0].map()?).map(void)),
        ("putIfAbsent", 2, |c| match get(c)? {
            Value::Null => put(c, c.args[1].clone()),
            present => Ok(present),
        }),
        ("replace", 2, |c| {
            if lookup(c)?.is_some() { put(c, c.args[1].clone()) } else { Ok(Value::Null) }
        }),
        ("replace", 3, |c| if_value_matches(c, |c| put(c, c.args[2].clone()))),
        ("remove", 1, remove),
        ("remove", 2, |c| if_value_matches(c, remove)),
        ("clear", 0, |c| c.heap.clear(c.this.map()?).map(void)),
        ("keySet", 0, |c| view(c, ViewKind::Keys)),
        ("values", 0, |c| view(c, ViewKind::Values)),
        ("entrySet", 0, |c| view(c, ViewKind::Entries)),
        ("firstKey", 0, |c| key_at(c, 0)),
        ("lastKey", 0, |c| {
            let last = c.heap.map_len(c.this.map()?)?.saturating_sub(1);
            key_at(c, last)
        }),
        ("compute", 2, compute),
        ("computeIfPresent", 2, |c| if get(c)?.is_null() { Ok(Value::Null) } else { compute(c) }),
        ("computeIfAbsent", 2, |c| match begin_compute(c)? {
            Value::Null => match c.apply_to(&c.args[1], &c.args[0])? {
                Value::Null => Ok(Value::Null),
                value => store_computed(c, value),
            },
            present => Ok(present),
        }),
        ("merge", 3, merge),
        ("replaceAll", 1, |c| {
            for (key, value) in c.heap.copy_fields(c.this.map()?)? {
                let value = c.apply(&c.args[0], &[key.clone(), value])?;
                c.heap.put(c.this.map()?, &key, value)?;
            }
            Ok(Value::Null)
        }),
        ("clone", 0, |c| {
            let copy = c.heap.new_map(c.heap.map_order(c.this.map()?))?;
            c.heap.put_all(copy, c.this.map()?).map(|()| copy.into())
        }),
        // The rest are Groovy's.
        ("get", 2, |c| {
            lookup(c)?.map_or_else(|| put(c, c.args[1].clone()).map(|_| c.args[1].clone()), Ok)
        }),
        ("plus", 1, |c| eval::add(c.heap, c.this, c.args[0].clone())),
        ("subMap", 1, sub_map),
        ("sort", 0, |c| {
            let sorted = c.heap.new_map(KeyOrder::Sorted)?;
            c.heap.put_all(sorted, c.this.map()?).map(|()| sorted.into())
        }),
        ("sort", 1, |c| {
            let entries = c.items().and_then(|entries| order::sorted(c, entries))?;
            c.heap.new_map(KeyOrder::Insertion).and_then(|map| closure::put_pairs(c, map, &entries))
        }),
    ];

/// The methods of an element of `entrySet()`.
pub const ENTRY_METHODS: MethodTable = &[
    ("getKey", 0, |c| Ok(c.heap.entry(c.this)?.key.clone())),
    ("getValue", 0, |c| Ok(c.heap.entry(c.this)?.value.clone())),
    ("setValue", 1, |c| c.heap.set_entry(c.this, c.args[0].clone())),
];

/// The static members of `HashMap`.
pub const HASH_MAP_STATICS: MethodTable = &[
    ("new", 0, |c| new(c, KeyOrder::Hash)),
    ("new", 1, |c| new(c, KeyOrder::Hash)),
    ("of", VARIADIC, of),
];

/// The static members of `LinkedHashMap`.
pub const LINKED_HASH_MAP_STATICS: MethodTable =
    &[("new", 0, |c| new(c, KeyOrder::Insertion)), ("new", 1, |c| new(c, KeyOrder::Insertion))];

/// The static members of `TreeMap`.
pub const TREE_MAP_STATICS: MethodTable =
    &[("new", 0, |c| new(c, KeyOrder::Sorted)), ("new", 1, |c| new(c, KeyOrder::Sorted))];

/// Creates a map from arguments that alternate between keys and values.
pub fn of<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let (pairs, []) = call.args.as_chunks::<2>() else {
        return Err(Fault::illegal_argument("the last key has no value"));
    };
    let map = call.heap.new_map(KeyOrder::Insertion)?;
    for [key, value] in pairs {
        call.heap.put(map, key, value.clone())?;
    }
    Ok(map.into())
}

/// Constructs a map. The optional argument is a map to copy, or an initial capacity.
fn new<'a>(call: &mut BuiltinCall<'_, 'a>, order: KeyOrder) -> ValueResult<'a> {
    if let [Value::Number(..)] = call.args {
        return with_capacity(call, order).map(Value::Map);
    }
    let map = call.heap.new_map(order)?;
    call.args.iter().try_for_each(|from| call.heap.put_all(map, from.map()?))?;
    Ok(map.into())
}

/// Creates a map with the capacity in the first argument. The capacity affects only the iteration
/// order of a `HashMap`.
pub fn with_capacity(call: &mut BuiltinCall<'_, '_>, order: KeyOrder) -> InterpResult<MapId> {
    call.heap.new_sized_map(order, list::check_boundary(call.args[0].int()?, i32::MAX as usize)?)
}

/// Creates an empty map for a result that is derived from `like`. It is sorted if `like` is sorted,
/// and otherwise in insertion order.
pub fn new_map_like(heap: &mut Heap<'_>, like: MapId) -> InterpResult<MapId> {
    let is_sorted = heap.map_order(like) == KeyOrder::Sorted;
    heap.new_map(if is_sorted { KeyOrder::Sorted } else { KeyOrder::Insertion })
}

fn view<'a>(call: &mut BuiltinCall<'_, 'a>, view_kind: ViewKind) -> ValueResult<'a> {
    call.heap.new_view(call.this.map()?, view_kind)
}

fn key_at<'a>(call: &mut BuiltinCall<'_, 'a>, index: usize) -> ValueResult<'a> {
    let (key, _) =
        call.heap.field(call.this.map()?, index)?.ok_or_else(super::collection::no_element)?;
    Ok(key)
}

fn lookup<'a>(call: &mut BuiltinCall<'_, 'a>) -> InterpResult<Option<Value<'a>>> {
    call.heap.lookup(call.this.map()?, &call.args[0])
}

fn get<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    Ok(lookup(call)?.unwrap_or_default())
}

fn put<'a>(call: &mut BuiltinCall<'_, 'a>, value: Value<'a>) -> ValueResult<'a> {
    Ok(call.heap.put(call.this.map()?, &call.args[0], value)?.unwrap_or_default())
}

fn remove<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    Ok(call.heap.remove(call.this.map()?, &call.args[0])?.unwrap_or_default())
}

/// Applies `change` if the key's value equals the second argument. Returns whether it did.
fn if_value_matches<'a>(call: &mut BuiltinCall<'_, 'a>, change: super::Builtin) -> ValueResult<'a> {
    match lookup(call)? {
        Some(value) if call.heap.equals(&value, &call.args[1])? => {
            change(call).map(|_| true.into())
        }
        _ => Ok(false.into()),
    }
}

/// Stores a computed value, or removes the key if the value is null.
fn store_computed<'a>(call: &mut BuiltinCall<'_, 'a>, value: Value<'a>) -> ValueResult<'a> {
    match value {
        Value::Null => remove(call).map(void),
        _ => call.heap.put_computed(call.this.map()?, &call.args[0], value.clone()).map(|()| value),
    }
}

/// Starts `compute` or a similar method: grows the table as Java would, and returns the current
/// value.
fn begin_compute<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    call.heap.prepare_to_compute(call.this.map()?).and_then(|()| get(call))
}

fn compute<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let args = [call.args[0].clone(), begin_compute(call)?];
    call.apply(&call.args[1], &args).and_then(|value| store_computed(call, value))
}

pub fn merge<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let value = match begin_compute(call)? {
        Value::Null => call.args[1].clone(),
        old => call.apply(&call.args[2], &[old, call.args[1].clone()])?,
    };
    store_computed(call, value)
}

/// Follows a path such as `lines.0.price`.
fn by_path<'a>(call: &mut BuiltinCall<'_, 'a>) -> InterpResult<Option<Value<'a>>> {
    let mut found = Some(call.this.clone());
    for segment in call.args[0].text()?.split('.') {
        call.heap.budget.charge_step()?;
        found = match (found, segment.parse()) {
            (Some(Value::Map(map)), _) => call.heap.get(map, segment)?,
            (Some(Value::List(list)), Ok(index)) => call.heap.item(list, index)?,
            _ => None,
        };
    }
    Ok(found)
}

fn sub_map<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let subset = call.heap.new_map(KeyOrder::Insertion)?;
    for key in call.items_of(&call.args[0])? {
        if let Some(value) = call.heap.lookup(call.this.map()?, &key)? {
            call.heap.put(subset, &key, value)?;
        }
    }
    Ok(subset.into())
}
