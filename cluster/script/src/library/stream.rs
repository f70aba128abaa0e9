//! Streams.
//!
//! Stages such as `filter` and `map` are lazy: they run only when an item is pulled, so `findFirst`
//! and `anyMatch` stop early, as in Java. Other operations, such as `sorted`, `limit` and
//! `flatMap`, pull their input immediately.

use std::cmp::Ordering;
use std::rc::Rc;

use super::collection::{self, add_all};
use super::{
    BuiltinCall, MethodTable, VARIADIC, ValueResult, closure, list, optional, order, void,
};
use crate::data::{ListId, Number, Object, Primitive, Stream, StreamStage, Type, Value};
use crate::error::InterpResult;

/// The methods of a stream.
pub const METHODS: MethodTable = &[
    ("filter", 1, |c| {
        element(c).and_then(|ty| append_stages(c, [StreamStage::Filter(c.args[0].clone())], ty))
    }),
    ("peek", 1, |c| {
        element(c).and_then(|ty| append_stages(c, [StreamStage::Peek(c.args[0].clone())], ty))
    }),
    ("map", 1, |c| element(c).and_then(|ty| map_to(c, ty))),
    ("mapToObj", 1, |c| map_to(c, Type::DEF)),
    ("mapToInt", 1, |c| map_to(c, Type::INT)),
    ("mapToLong", 1, |c| map_to(c, Type::LONG)),
    ("mapToDouble", 1, |c| map_to(c, Type::DOUBLE)),
    ("asDoubleStream", 0, |c| append_stages(c, [StreamStage::Convert(Type::DOUBLE)], Type::DOUBLE)),
    ("asLongStream", 0, |c| append_stages(c, [StreamStage::Convert(Type::LONG)], Type::LONG)),
    ("boxed", 0, |c| append_stages(c, [], Type::DEF)),
    ("flatMap", 1, flat_map),
    ("distinct", 0, |c| {
        all_items(c).and_then(|it| closure::distinct(c, it)).and_then(|it| of(c, it))
    }),
    ("sorted", 0, sorted),
    ("sorted", 1, sorted),
    ("limit", 1, |c| {
        pull(c, c.this, count_arg(c)?, |_, _| Ok(true)).and_then(|items| of(c, items))
    }),
    ("skip", 1, |c| {
        let rest = all_items(c)?.into_iter().skip(count_arg(c)?).collect();
        of(c, rest)
    }),
    ("collect", 1, |c| to_list(c).and_then(|items| c.apply_to(&c.args[0], &items))),
    ("toList", 0, to_list),
    ("toArray", VARIADIC, |c| {
        let element = element(c)?;
        let items = all_items(c)?;
        c.heap.new_array(element, items)
    }),
    ("iterator", 0, |c| to_list(c).and_then(|items| collection::iterator(c, &items))),
    ("forEach", 1, for_each),
    ("forEachOrdered", 1, for_each),
    ("count", 0, |c| Ok((all_items(c)?.len() as i64).into())),
    ("sum", 0, sum),
    ("average", 0, |c| {
        average(&all_items(c)?).and_then(|mean| optional::of_type(c, mean, Type::DOUBLE))
    }),
    ("min", 0, |c| min_or_max(c, Ordering::Less)),
    ("min", 1, |c| min_or_max(c, Ordering::Less)),
    ("max", 0, |c| min_or_max(c, Ordering::Greater)),
    ("max", 1, |c| min_or_max(c, Ordering::Greater)),
    ("reduce", 1, |c| reduce(c).and_then(|result| optional_of(c, result))),
    ("reduce", 2, reduce),
    ("anyMatch", 1, |c| Ok(any_tests_as(c, true)?.into())),
    ("noneMatch", 1, |c| Ok((!any_tests_as(c, true)?).into())),
    ("allMatch", 1, |c| Ok((!any_tests_as(c, false)?).into())),
    ("findFirst", 0, find_first),
    ("findAny", 0, find_first),
];

/// The static methods of a stream class with the given element type.
macro_rules! sources {
    ($element:expr) => {
        &[
            ("empty", 0, |c| typed(c, Vec::new(), $element)),
            ("of", VARIADIC, |c| c.varargs(0).and_then(|items| typed(c, items, $element))),
            ("concat", 2, |c| {
                let both = [all_of(c, &c.args[0])?, all_of(c, &c.args[1])?].concat();
                typed(c, both, $element)
            }),
            ("range", 2, |c| range(c, c.args[1].int()?, $element)),
            ("rangeClosed", 2, |c| range(c, c.args[1].int()?.saturating_add(1), $element)),
        ]
    };
}

pub const STREAM_STATICS: MethodTable = sources!(Type::DEF);
pub const INT_STREAM_STATICS: MethodTable = sources!(Type::INT);
pub const LONG_STREAM_STATICS: MethodTable = sources!(Type::LONG);
pub const DOUBLE_STREAM_STATICS: MethodTable = sources!(Type::DOUBLE);

/// Creates a stream over `source`, whose items must all have the type `element`.
pub fn from_list<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    source: ListId,
    element: Type,
) -> ValueResult<'a> {
    call.heap.new_object(Object::Stream(Stream { source, stages: Rc::new([]), element }))
}

fn typed<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    items: Vec<Value<'a>>,
    element: Type,
) -> ValueResult<'a> {
    call.heap.new_array(element, items).and_then(|array| from_list(call, array.list()?, element))
}

/// Creates a stream of `items` with the receiver's element type.
fn of<'a>(call: &mut BuiltinCall<'_, 'a>, items: Vec<Value<'a>>) -> ValueResult<'a> {
    element(call).and_then(|element| typed(call, items, element))
}

fn element(call: &mut BuiltinCall<'_, '_>) -> InterpResult<Type> {
    Ok(call.heap.stream(call.this)?.element)
}

/// Creates an optional with the receiver's element type.
fn optional_of<'a>(call: &mut BuiltinCall<'_, 'a>, item: Value<'a>) -> ValueResult<'a> {
    element(call).and_then(|element| optional::of_type(call, item, element))
}

fn range<'a>(call: &mut BuiltinCall<'_, 'a>, end: i64, element: Type) -> ValueResult<'a> {
    let start = call.args[0].int()?;
    call.heap.charge_item_memory(end.saturating_sub(start).max(0) as usize)?;
    typed(call, (start..end).map(Value::from).collect(), element)
}

fn append_stages<'a, const N: usize>(
    call: &mut BuiltinCall<'_, 'a>,
    new_stages: [StreamStage<'a>; N],
    element: Type,
) -> ValueResult<'a> {
    let Stream { source, stages, .. } = call.heap.stream(call.this)?.clone();
    call.heap.budget.charge_memory((stages.len() + N) * size_of::<StreamStage>())?;
    let stages = stages.iter().cloned().chain(new_stages).collect();
    call.heap.new_object(Object::Stream(Stream { source, stages, element }))
}

fn map_to<'a>(call: &mut BuiltinCall<'_, 'a>, ty: Type) -> ValueResult<'a> {
    append_stages(call, [StreamStage::Map(call.args[0].clone()), StreamStage::Convert(ty)], ty)
}

/// Pulls items through the stages of `stream`, and returns the first `limit` that satisfy
/// `predicate`.
fn pull<'c, 'a>(
    call: &mut BuiltinCall<'c, 'a>,
    stream: &Value<'a>,
    limit: usize,
    predicate: impl Fn(&mut BuiltinCall<'c, 'a>, &Value<'a>) -> InterpResult<bool>,
) -> InterpResult<Vec<Value<'a>>> {
    let Stream { source, stages, .. } = call.heap.stream(stream)?.clone();
    let len = call.heap.len(source)?;
    let mut pulled = Vec::new();
    for index in 0..len {
        if pulled.len() == limit {
            break;
        }
        call.heap.budget.charge_step()?;
        let item = call.heap.item(source, index)?.unwrap_or_default();
        if let Some(item) = apply_stages(call, &stages, item)?
            && predicate(call, &item)?
        {
            pulled.push(item);
        }
        call.heap.check_len(source, len)?;
    }
    Ok(pulled)
}

fn apply_stages<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    stages: &[StreamStage<'a>],
    mut item: Value<'a>,
) -> InterpResult<Option<Value<'a>>> {
    for stage in stages {
        call.heap.budget.charge_step()?;
        match stage {
            StreamStage::Filter(predicate) if !call.test_predicate(predicate, &item)? => {
                return Ok(None);
            }
            StreamStage::Filter(_) => {}
            StreamStage::Peek(action) => _ = call.apply_to(action, &item)?,
            StreamStage::Map(function) => item = call.apply_to(function, &item)?,
            StreamStage::Convert(ty) => item = call.heap.assign(*ty, item)?,
        }
    }
    Ok(Some(item))
}

fn all_of<'a>(call: &mut BuiltinCall<'_, 'a>, stream: &Value<'a>) -> InterpResult<Vec<Value<'a>>> {
    pull(call, stream, usize::MAX, |_, _| Ok(true))
}

fn all_items<'a>(call: &mut BuiltinCall<'_, 'a>) -> InterpResult<Vec<Value<'a>>> {
    all_of(call, call.this)
}

fn count_arg(call: &BuiltinCall<'_, '_>) -> InterpResult<usize> {
    list::check_boundary(call.args[0].int()?, i64::MAX as usize)
}

fn to_list<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    all_items(call).and_then(|items| call.list(items))
}

fn for_each<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let visit = |call: &mut BuiltinCall<'_, 'a>, item: &Value<'a>| {
        call.apply_to(&call.args[0], item).map(|_| false)
    };
    pull(call, call.this, usize::MAX, visit).map(void)
}

/// Whether the predicate returns `expected` for any item. Stops at the first such item.
fn any_tests_as(call: &mut BuiltinCall<'_, '_>, expected: bool) -> InterpResult<bool> {
    let found = pull(call, call.this, 1, |call, item| {
        Ok(call.test_predicate(&call.args[0], item)? == expected)
    })?;
    Ok(!found.is_empty())
}

fn find_first<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let first = pull(call, call.this, 1, |_, _| Ok(true))?.pop();
    optional_of(call, first.unwrap_or_default())
}

fn flat_map<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let flat = call.list(Vec::new())?;
    for item in all_items(call)? {
        let inner = call.apply_to(&call.args[0], &item)?;
        if !inner.is_null() {
            all_of(call, &inner).and_then(|items| add_all(call, &flat, items))?;
        }
    }
    call.items_of(&flat).and_then(|items| of(call, items))
}

fn sorted<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    all_items(call).and_then(|items| order::sorted(call, items)).and_then(|items| of(call, items))
}

fn min_or_max<'a>(call: &mut BuiltinCall<'_, 'a>, direction: Ordering) -> ValueResult<'a> {
    let item = all_items(call).and_then(|items| order::min_or_max(call, items, direction))?;
    optional_of(call, item.unwrap_or_default())
}

fn reduce<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let element = element(call)?;
    let (start, function) = call.args.split_at(call.args.len() - 1);
    let mut items = start.iter().cloned().chain(all_items(call)?);
    let Some(first) = items.next() else { return Ok(Value::Null) };
    items.try_fold(element.convert_implicitly(first)?, |accumulator, item| {
        element.convert_implicitly(call.apply(&function[0], &[accumulator, item])?)
    })
}

fn sum<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    match element(call)?.primitive().unwrap_or(Primitive::Int) {
        Primitive::Double => compensated_sum(&all_items(call)?).map(Value::from),
        ty => closure::sum_numbers(Number::Int(0).cast(ty), &all_items(call)?),
    }
}

/// Kahan summation, as in Java's streams, where the sum of 0.1, 0.2 and 0.3 is 0.6.
pub fn compensated_sum(items: &[Value<'_>]) -> InterpResult<f64> {
    let (mut sum, mut compensation, mut naive_sum) = (0.0, 0.0, 0.0_f64);
    for item in items {
        let value = item.double()?;
        let before = sum;
        let corrected = value - compensation;
        sum += corrected;
        compensation = (sum - before) - corrected;
        naive_sum += value;
    }
    // An infinite sum makes the compensation NaN, so fall back to the naive sum.
    Ok(if naive_sum.is_infinite() { naive_sum } else { sum - compensation })
}

/// Returns the mean, or null if there are no items. Integers are summed exactly.
pub fn average<'a>(items: &[Value<'a>]) -> ValueResult<'a> {
    let integer = |item: &Value<'a>| item.number().ok()?.integer().map(i128::from);
    let sum = match items.iter().map(integer).sum::<Option<i128>>() {
        Some(sum) => sum as f64,
        None => compensated_sum(items)?,
    };
    Ok(if items.is_empty() { Value::Null } else { (sum / items.len() as f64).into() })
}
