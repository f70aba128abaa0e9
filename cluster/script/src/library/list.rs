//! The positional methods of `List` and `Deque`, and `Arrays`.

use super::collection::{self, len, no_element};
use super::{
    BuiltinCall, MethodTable, VARIADIC, ValueResult, closure, index_or_minus_one, order, stream,
    text, void,
};
use crate::data::{Type, Value, ValueKind};
use crate::error::{Fault, INDEX_OUT_OF_BOUNDS, InterpResult};

/// The methods that a list has and a set lacks.
pub const METHODS: MethodTable = &[
    ("get", 1, |c| index(c, 0).and_then(|index| item(c, index))),
    ("set", 2, |c| index(c, 0).and_then(|index| replace(c, index, vec![c.args[1].clone()]))),
    ("indexOf", 1, |c| Ok(index_or_minus_one(c.heap.position(c.this.list()?, &c.args[0])?))),
    ("lastIndexOf", 1, last_index_of),
    ("add", 2, |c| insert(c, c.args[0].int()?, vec![c.args[1].clone()]).map(void)),
    ("addAll", 2, |c| c.items_of(&c.args[1]).and_then(|items| insert(c, c.args[0].int()?, items))),
    // An integer argument is an index, as in Painless. Anything else is an item to remove, as in
    // Groovy.
    ("remove", 1, |c| match (c.args[0].kind(), &c.args[0]) {
        (ValueKind::Long, _) if c.heap.groovy => collection::remove(c),
        _ if c.heap.is_view(c.this.list()?) => collection::remove(c),
        (_, Value::Number(number, _)) if number.integer().is_some() => remove_at(c),
        _ => collection::remove(c),
    }),
    ("removeAt", 1, remove_at),
    ("subList", 2, |c| {
        let end = check_boundary(c.args[1].int()?, len(c)?)?;
        Ok(c.heap.new_sublist(c.this.list()?, check_boundary(c.args[0].int()?, end)?..end)?.into())
    }),
    ("replaceAll", 1, |c| {
        transform_in_place(c, c.this, |c, items| {
            items.iter().map(|it| c.apply_to(&c.args[0], it)).collect()
        })
    }),
    ("sort", 0, sort),
    ("sort", 1, sort),
    ("unique", 0, unique),
    ("unique", 1, unique),
    ("swap", 2, swap),
    ("addFirst", 1, add_first),
    ("offerFirst", 1, add_first),
    ("addLast", 1, collection::add),
    ("offer", 1, collection::add),
    ("offerLast", 1, collection::add),
    ("remove", 0, |c| take_first(c)?.ok_or_else(no_element)),
    ("removeFirst", 0, |c| take_first(c)?.ok_or_else(no_element)),
    ("removeLast", 0, |c| take_last(c)?.ok_or_else(no_element)),
    ("poll", 0, |c| Ok(take_first(c)?.unwrap_or_default())),
    ("pollFirst", 0, |c| Ok(take_first(c)?.unwrap_or_default())),
    ("pollLast", 0, |c| Ok(take_last(c)?.unwrap_or_default())),
    ("peek", 0, |c| item(c, 0)),
    ("peekFirst", 0, |c| item(c, 0)),
    ("peekLast", 0, |c| len(c).and_then(|len| item(c, len.saturating_sub(1)))),
    // The top of a stack is at the front in Java, and at the back in Groovy 2.
    ("push", 1, |c| if c.heap.groovy { collection::add(c) } else { add_first(c) }),
    ("pop", 0, |c| {
        if c.heap.groovy { take_last(c) } else { take_first(c) }?.ok_or_else(no_element)
    }),
];

/// The static members of `ArrayList`.
pub const STATICS: MethodTable = &[
    ("new", 0, |c| c.list(Vec::new())),
    ("new", 1, |c| initial_items(c).and_then(|items| c.list(items))),
    ("of", VARIADIC, |c| c.list(c.args.to_vec())),
];

/// The static methods of `Arrays`.
pub const ARRAYS_STATICS: MethodTable = &[
    ("asList", VARIADIC, |c| match c.args {
        [Value::List(array)] => {
            let all = 0..c.heap.len(*array)?;
            Ok(c.heap.new_sublist(*array, all)?.into())
        }
        items => c.list(items.to_vec()),
    }),
    ("stream", 1, |c| {
        let array = c.args[0].list()?;
        let element = c.heap.element_type(array).filter(|it| !it.is_nullable());
        stream::from_list(c, array, element.unwrap_or(Type::DEF))
    }),
    ("sort", 1, |c| c.call_on_first_arg(sort)),
    ("sort", 2, |c| c.call_on_first_arg(sort)),
    ("toString", 1, text::value_of),
    ("equals", 2, |c| arrays_equal(c, &c.args[0], &c.args[1], 0).map(Value::from)),
    ("deepEquals", 2, |c| arrays_equal(c, &c.args[0], &c.args[1], 0).map(Value::from)),
];

/// Like `equals`, but also compares arrays by content.
pub fn arrays_equal<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    a: &Value<'a>,
    b: &Value<'a>,
    depth: usize,
) -> InterpResult<bool> {
    let (Value::List(a), Value::List(b)) = (a, b) else { return call.heap.equals(a, b) };
    call.heap.budget.charge_nesting(depth)?;
    let (a, b) = (call.heap.copy_items(*a)?, call.heap.copy_items(*b)?);
    a.iter().zip(&b).try_fold(a.len() == b.len(), |same, (a, b)| {
        Ok(same && arrays_equal(call, a, b, depth + 1)?)
    })
}

/// Checks that `index` is the index of an item: `0 <= index < len`.
pub fn check_index(index: i64, len: usize) -> InterpResult<usize> {
    let position = usize::try_from(index).ok().filter(|index| *index < len);
    position.ok_or_else(|| out_of_bounds(index, len))
}

/// Checks that `index` is an insertion point or a range bound: `0 <= index <= len`.
pub fn check_boundary(index: i64, len: usize) -> InterpResult<usize> {
    check_index(index, len + 1).map_err(|_| out_of_bounds(index, len))
}

fn out_of_bounds(index: i64, len: usize) -> Fault {
    Fault::new(INDEX_OUT_OF_BOUNDS, format!("index {index} is out of bounds for length {len}"))
}

/// Returns the initial items for a constructor's argument. A number is only a capacity hint.
fn initial_items<'a>(call: &mut BuiltinCall<'_, 'a>) -> InterpResult<Vec<Value<'a>>> {
    match &call.args[0] {
        Value::Number(..) => Ok(Vec::new()),
        other => call.heap.copy_items(other.collection()?),
    }
}

/// Replaces the items of `list` with the result of `change`, and returns the list.
pub fn transform_in_place<'c, 'a>(
    call: &mut BuiltinCall<'c, 'a>,
    list: &Value<'a>,
    change: impl FnOnce(&mut BuiltinCall<'c, 'a>, Vec<Value<'a>>) -> InterpResult<Vec<Value<'a>>>,
) -> ValueResult<'a> {
    let items = call.heap.copy_items(list.list()?)?;
    let len = items.len();
    let items = change(call, items)?;
    // `change` can call back into the script, which may have resized the list.
    call.heap.check_len(list.list()?, len)?;
    call.heap.splice(list.list()?, 0..len, items).map(|()| list.clone())
}

pub fn sort<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    transform_in_place(call, call.this, order::sorted)
}

fn unique<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    transform_in_place(call, call.this, closure::distinct)
}

pub fn swap<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let (one, other) = (index(call, 0)?, index(call, 1)?);
    let moved = item(call, one)?;
    let displaced = replace(call, other, vec![moved])?;
    replace(call, one, vec![displaced]).map(void)
}

/// Returns an argument as a bounds-checked index into the receiver.
fn index(call: &mut BuiltinCall<'_, '_>, arg: usize) -> InterpResult<usize> {
    check_index(call.args[arg].int()?, call.heap.len(call.this.list()?)?)
}

fn item<'a>(call: &mut BuiltinCall<'_, 'a>, index: usize) -> ValueResult<'a> {
    Ok(call.heap.item(call.this.list()?, index)?.unwrap_or_default())
}

/// Replaces the item at `index` with the items in `new`, and returns the old item.
fn replace<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    index: usize,
    new: Vec<Value<'a>>,
) -> ValueResult<'a> {
    let old = item(call, index)?;
    call.heap.splice(call.this.list()?, index..index + 1, new).map(|()| old)
}

fn remove_at<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    index(call, 0).and_then(|index| replace(call, index, Vec::new()))
}

fn take_first<'a>(call: &mut BuiltinCall<'_, 'a>) -> InterpResult<Option<Value<'a>>> {
    (len(call)? > 0).then(|| replace(call, 0, Vec::new())).transpose()
}

fn take_last<'a>(call: &mut BuiltinCall<'_, 'a>) -> InterpResult<Option<Value<'a>>> {
    len(call)?.checked_sub(1).map(|last| replace(call, last, Vec::new())).transpose()
}

fn add_first<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    insert(call, 0, call.args.to_vec())
}

/// Returns whether the list grew.
fn insert<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    index: i64,
    items: Vec<Value<'a>>,
) -> ValueResult<'a> {
    let index = check_boundary(index, len(call)?)?;
    let grew = !items.is_empty();
    call.heap.splice(call.this.list()?, index..index, items).map(|()| grew.into())
}

fn last_index_of<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    for (index, item) in call.items()?.iter().enumerate().rev() {
        if call.heap.equals(item, &call.args[0])? {
            return Ok(index.into());
        }
    }
    Ok(index_or_minus_one(None))
}
