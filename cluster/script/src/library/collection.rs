//! The methods that lists and sets share, iterators, and `Collections`.

use super::{BuiltinCall, MethodTable, VARIADIC, ValueResult, list, map, stream, void};
use crate::data::{Cursor, Heap, KeyOrder, ListId, Number, Object, Type, Value};
use crate::error::{Fault, ILLEGAL_STATE, InterpResult, NO_SUCH_ELEMENT};
use crate::eval;

/// The methods of a list or a set.
pub const METHODS: MethodTable = &[
    ("size", 0, |c| Ok(len(c)?.into())),
    ("getLength", 0, |c| Ok(len(c)?.into())),
    ("isEmpty", 0, |c| Ok((len(c)? == 0).into())),
    ("contains", 1, |c| Ok(c.heap.contains(c.this.collection()?, &c.args[0])?.into())),
    ("containsAll", 1, |c| {
        for item in c.heap.copy_items(c.args[0].collection()?)? {
            if !c.heap.contains(c.this.collection()?, &item)? {
                return Ok(false.into());
            }
        }
        Ok(true.into())
    }),
    ("add", 1, add),
    ("addAll", 1, |c| c.items_of(&c.args[0]).and_then(|items| add_all(c, c.this, items))),
    ("remove", 1, remove),
    ("removeElement", 1, remove),
    ("removeIf", 1, |c| retain(c, false)),
    ("removeAll", 1, |c| retain(c, false)),
    ("retainAll", 1, |c| retain(c, true)),
    ("clear", 0, |c| {
        let all = 0..len(c)?;
        c.heap.splice(c.this.collection()?, all, Vec::new()).map(void)
    }),
    ("iterator", 0, |c| iterator(c, c.this)),
    ("stream", 0, |c| stream::from_list(c, c.this.collection()?, Type::DEF)),
    ("toArray", VARIADIC, |c| c.items().and_then(|items| c.heap.new_array(Type::OBJECT, items))),
    ("toList", 0, to_list),
    ("asList", 0, to_list),
    ("toSet", 0, |c| {
        let items = c.items()?;
        c.heap
            .new_sized_map(KeyOrder::Hash, items.len())
            .and_then(|map| c.heap.new_set_in(map, items))
    }),
    ("clone", 0, |c| {
        let items = c.items()?;
        match c.heap.element_type(c.this.collection()?) {
            Some(element) => c.heap.new_array(element, items),
            None => collection_like(c.heap, c.this, items),
        }
    }),
    ("join", 0, |c| join(c, "")),
    ("join", 1, |c| join(c, c.args[0].text()?)),
    ("first", 0, |c| end_item(c, |_| 0)),
    ("getFirst", 0, |c| end_item(c, |_| 0)),
    ("last", 0, |c| end_item(c, |len| len - 1)),
    ("getLast", 0, |c| end_item(c, |len| len - 1)),
    // The rest are Groovy's, and do not modify the receiver.
    ("plus", 1, |c| eval::add(c.heap, c.this, c.args[0].clone())),
    ("minus", 1, |c| eval::subtract(c.heap, c.this, c.args[0].clone())),
    ("intersect", 1, |c| {
        // Groovy takes the items, and so their order, from the smaller collection.
        let (own, other) = (c.this.collection()?, c.args[0].collection()?);
        let (from, within) = if len(c)? < c.heap.len(other)? { (own, other) } else { (other, own) };
        let shared = filter_by_membership(c.heap, from, within, true)?;
        collection_like(c.heap, c.this, shared)
    }),
    ("disjoint", 1, disjoint),
    ("reverse", 0, |c| c.items().and_then(|items| c.list(items.into_iter().rev().collect()))),
    ("take", 1, |c| split_items(c, |count, _| count).and_then(|(front, _)| c.list(front))),
    ("drop", 1, |c| split_items(c, |count, _| count).and_then(|(_, back)| c.list(back))),
    ("takeRight", 1, |c| {
        split_items(c, |count, len| len - count).and_then(|(_, back)| c.list(back))
    }),
    ("dropRight", 1, |c| {
        split_items(c, |count, len| len - count).and_then(|(front, _)| c.list(front))
    }),
    ("flatten", 0, |c| {
        let mut flat = Vec::new();
        flatten(c.heap, c.this.collection()?, &mut flat, 0)?;
        collection_like(c.heap, c.this, flat)
    }),
];

/// The methods of an iterator.
pub const ITERATOR_METHODS: MethodTable = &[
    ("hasNext", 0, |c| c.heap.cursor(c.this).map(|it| (it.next < it.len).into())),
    ("next", 0, next),
    ("remove", 0, remove_last_returned),
];

/// The static members of `HashSet`.
pub const HASH_SET_STATICS: MethodTable = &[
    ("new", 0, |c| new_set(c, KeyOrder::Hash)),
    ("new", 1, |c| new_set(c, KeyOrder::Hash)),
    ("of", VARIADIC, |c| c.heap.new_set(c.args.to_vec(), KeyOrder::Insertion)),
];

/// The static members of `LinkedHashSet`.
pub const LINKED_HASH_SET_STATICS: MethodTable = &[
    ("new", 0, |c| new_set(c, KeyOrder::Insertion)),
    ("new", 1, |c| new_set(c, KeyOrder::Insertion)),
];

/// The static members of `TreeSet`.
pub const TREE_SET_STATICS: MethodTable =
    &[("new", 0, |c| new_set(c, KeyOrder::Sorted)), ("new", 1, |c| new_set(c, KeyOrder::Sorted))];

/// The static methods of `Collections`, except those that compare items, which are in `order`.
pub const COLLECTIONS_STATICS: MethodTable = &[
    ("emptyList", 0, |c| c.list(Vec::new())),
    ("emptySet", 0, |c| c.heap.new_set(Vec::new(), KeyOrder::Hash)),
    ("emptyMap", 0, map::of),
    ("singletonList", 1, |c| c.list(c.args.to_vec())),
    ("singleton", 1, |c| c.heap.new_set(c.args.to_vec(), KeyOrder::Hash)),
    ("singletonMap", 2, map::of),
    // No other code sees a script's values, so these return their argument without a wrapper.
    ("unmodifiableList", 1, |c| Ok(c.args[0].list()?.into())),
    ("unmodifiableSet", 1, |c| c.args[0].collection().map(|_| c.args[0].clone())),
    ("unmodifiableMap", 1, |c| Ok(c.args[0].map()?.into())),
    ("nCopies", 2, |c| {
        let count = list::check_boundary(c.args[0].int()?, i32::MAX as usize)?;
        c.heap.charge_item_memory(count)?;
        c.list(vec![c.args[1].clone(); count])
    }),
    ("addAll", VARIADIC, |c| {
        let to = c.args.first().unwrap_or(&Value::Null);
        c.varargs(1).and_then(|items| add_all(c, to, items))
    }),
    ("reverse", 1, |c| {
        list::transform_in_place(c, &c.args[0], |_, items| Ok(items.into_iter().rev().collect()))
    }),
    ("swap", 3, |c| c.call_on_first_arg(list::swap)),
    ("disjoint", 2, |c| c.call_on_first_arg(disjoint)),
    ("frequency", 2, |c| c.call_on_first_arg(super::closure::count)),
];

/// Collects `items` into a set if `like` is a set, and otherwise into a list.
pub fn collection_like<'a>(
    heap: &mut Heap<'a>,
    like: &Value<'a>,
    items: Vec<Value<'a>>,
) -> ValueResult<'a> {
    match like {
        Value::Set(set) if heap.set_key_order(*set) == KeyOrder::Sorted => {
            heap.new_set(items, KeyOrder::Sorted)
        }
        Value::Set(_) => heap.new_set(items, KeyOrder::Insertion),
        _ => heap.new_list(items).map(Value::List),
    }
}

/// Returns the items of `list` that are in `other`, or if `keep_shared` is false, those that are
/// not.
pub fn filter_by_membership<'a>(
    heap: &mut Heap<'a>,
    list: ListId,
    other: ListId,
    keep_shared: bool,
) -> InterpResult<Vec<Value<'a>>> {
    let mut others = other;
    if heap.groovy {
        let items: Vec<_> =
            heap.copy_items(other)?.iter().map(|item| comparison_key(heap, item)).collect();
        // Search a short list linearly. Hashing reads all of an item, whereas a comparison usually
        // stops early.
        others = match items.len() {
            ..=8 => heap.new_list(items)?,
            _ => heap.new_set(items, KeyOrder::Insertion)?.collection()?,
        };
    }

    let mut kept = Vec::new();
    for item in heap.copy_items(list)? {
        if heap.contains(others, &comparison_key(heap, &item))? == keep_shared {
            kept.push(item);
        }
    }
    Ok(kept)
}

/// Normalises an item for comparison. Groovy's collection methods treat 1, 1L and 1.0 as equal.
pub fn comparison_key<'a>(heap: &Heap<'a>, item: &Value<'a>) -> Value<'a> {
    if !heap.groovy || !item.is_numeric() {
        return item.clone();
    }
    item.int()
        .map(Number::Long)
        .or_else(|_| item.double().map(Number::Double))
        .map_or(Value::Null, Value::from)
}

pub fn len(call: &mut BuiltinCall<'_, '_>) -> InterpResult<usize> {
    call.heap.len(call.this.collection()?)
}

pub fn add<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    Ok(call.heap.add(call.this.collection()?, call.args[0].clone())?.into())
}

/// Returns whether the collection grew.
pub fn add_all<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    to: &Value<'a>,
    items: Vec<Value<'a>>,
) -> ValueResult<'a> {
    let mut grew = false;
    for item in items {
        grew |= call.heap.add(to.collection()?, item)?;
    }
    Ok(grew.into())
}

/// Removes the first item that equals the argument, and returns whether there was one.
pub fn remove<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    Ok(call.heap.remove_item(call.this.collection()?, &call.args[0])?.into())
}

/// Keeps or removes the items that match the argument, which is a collection or a predicate.
/// Returns whether any item was removed.
fn retain<'a>(call: &mut BuiltinCall<'_, 'a>, keep_matching: bool) -> ValueResult<'a> {
    let mut keep = Vec::new();
    for item in call.items()? {
        let is_match = match &call.args[0] {
            Value::List(other) | Value::Set(other) => call.heap.contains(*other, &item)?,
            predicate => call.test_predicate(predicate, &item)?,
        };
        keep.push(is_match == keep_matching);
    }
    Ok(call.heap.retain(call.this.collection()?, &keep)?.into())
}

fn to_list<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    call.items().and_then(|items| call.list(items))
}

/// Constructs a set. The optional argument is a collection to copy, or an initial capacity.
fn new_set<'a>(call: &mut BuiltinCall<'_, 'a>, order: KeyOrder) -> ValueResult<'a> {
    match call.args.first() {
        None => call.heap.new_set(Vec::new(), order),
        Some(Value::Number(..)) => {
            map::with_capacity(call, order).and_then(|map| call.heap.new_set_in(map, Vec::new()))
        }
        Some(other) => call
            .heap
            .copy_items(other.collection()?)
            .and_then(|items| copied_set(call, items, order)),
    }
}

/// Copies items into a new set. Java sizes the table for all of them, including duplicates, and
/// that affects the iteration order.
fn copied_set<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    items: Vec<Value<'a>>,
    order: KeyOrder,
) -> ValueResult<'a> {
    let map = call.heap.new_sized_map(order, (items.len() * 4).div_ceil(3).max(16))?;
    call.heap.new_set_in(map, items)
}

fn join<'a>(call: &mut BuiltinCall<'_, 'a>, separator: &str) -> ValueResult<'a> {
    call.items().and_then(|items| call.heap.join(&items, separator)).map(Value::Text)
}

fn disjoint<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let (one, other) = (call.this.collection()?, call.args[0].collection()?);
    Ok(filter_by_membership(call.heap, one, other, true)?.is_empty().into())
}

/// Returns the first or the last item, or fails if there is none. `index` maps the length to the
/// item's position.
fn end_item<'a>(call: &mut BuiltinCall<'_, 'a>, index: fn(usize) -> usize) -> ValueResult<'a> {
    match len(call)? {
        0 => Err(no_element()),
        len => Ok(call.heap.item(call.this.collection()?, index(len))?.unwrap_or_default()),
    }
}

pub fn no_element() -> Fault {
    Fault::new(NO_SUCH_ELEMENT, "no element is available")
}

/// Splits a copy of the items in two. `split_index` computes the split point from the call's
/// argument, clamped to the length, and the length itself.
fn split_items<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    split_index: fn(usize, usize) -> usize,
) -> InterpResult<(Vec<Value<'a>>, Vec<Value<'a>>)> {
    let mut front = call.items()?;
    let count = call.args[0].int()?.clamp(0, front.len() as i64) as usize;
    let back = front.split_off(split_index(count, front.len()));
    Ok((front, back))
}

fn flatten<'a>(
    heap: &mut Heap<'a>,
    list: ListId,
    flat: &mut Vec<Value<'a>>,
    depth: usize,
) -> InterpResult<()> {
    heap.budget.charge_nesting(depth)?;
    for item in heap.copy_items(list)? {
        match item {
            Value::List(inner) | Value::Set(inner) => flatten(heap, inner, flat, depth + 1)?,
            _ => heap.charge_item_memory(1).map(|()| flat.push(item))?,
        }
    }
    Ok(())
}

pub fn iterator<'a>(call: &mut BuiltinCall<'_, 'a>, collection: &Value<'a>) -> ValueResult<'a> {
    let list = collection.collection()?;
    let len = call.heap.len(list)?;
    call.heap.new_object(Object::Cursor(Cursor { list, len, next: 0, can_remove: false }))
}

fn next<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let cursor = *call.heap.cursor(call.this)?;
    call.heap.check_len(cursor.list, cursor.len)?;
    let item = call.heap.item(cursor.list, cursor.next)?.ok_or_else(no_element)?;
    *call.heap.cursor(call.this)? = Cursor { next: cursor.next + 1, can_remove: true, ..cursor };
    Ok(item)
}

fn remove_last_returned<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let Cursor { list, len, next, can_remove } = *call.heap.cursor(call.this)?;
    if !can_remove {
        return Err(Fault::new(ILLEGAL_STATE, "[remove] must follow [next]"));
    }
    call.heap.check_len(list, len)?;
    call.heap.splice(list, next - 1..next, Vec::new())?;
    *call.heap.cursor(call.this)? =
        Cursor { list, len: len - 1, next: next - 1, can_remove: false };
    Ok(Value::Null)
}
