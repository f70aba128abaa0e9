//! Streams. Filters and mappings wait until an item is drawn, so `findFirst` and `anyMatch` stop
//! early, as in Java. A stage that needs more than one item draws them at once.

use std::cmp::Ordering;
use std::rc::Rc;

use super::collection::{self, add_all};
use super::{Answer, Call, Table, VARIADIC, closure, list, optional, order, void};
use crate::data::{ListId, Number, Object, Stage, Stream, Type, Value};
use crate::error::Outcome;

/// The methods of a stream.
pub const METHODS: Table = &[
    ("filter", 1, |c| then(c, [Stage::Filter(c.args[0].clone())])),
    ("peek", 1, |c| then(c, [Stage::Peek(c.args[0].clone())])),
    ("map", 1, |c| map_to(c, Type::DEF)),
    ("mapToObj", 1, |c| map_to(c, Type::DEF)),
    ("mapToInt", 1, |c| map_to(c, Type::INT)),
    ("mapToLong", 1, |c| map_to(c, Type::LONG)),
    ("mapToDouble", 1, |c| map_to(c, Type::DOUBLE)),
    ("asDoubleStream", 0, |c| then(c, [Stage::Convert(Type::DOUBLE)])),
    ("asLongStream", 0, |c| Ok(c.this.clone())),
    ("boxed", 0, |c| Ok(c.this.clone())),
    ("flatMap", 1, flat_map),
    ("distinct", 0, |c| all(c).and_then(|it| closure::distinct(c, it)).and_then(|it| of(c, it))),
    ("sorted", 0, sorted),
    ("sorted", 1, sorted),
    ("limit", 1, |c| draw(c, c.this, count(c)?, |_, _| Ok(true)).and_then(|items| of(c, items))),
    ("skip", 1, |c| {
        let rest = all(c)?.into_iter().skip(count(c)?).collect();
        of(c, rest)
    }),
    ("collect", 1, |c| to_list(c).and_then(|items| c.apply_to(&c.args[0], &items))),
    ("toList", 0, to_list),
    ("toArray", VARIADIC, to_list),
    ("iterator", 0, |c| to_list(c).and_then(|items| collection::iterator(c, &items))),
    ("forEach", 1, for_each),
    ("forEachOrdered", 1, for_each),
    ("count", 0, |c| Ok(all(c)?.len().into())),
    ("sum", 0, sum),
    ("average", 0, |c| average(&all(c)?).and_then(|mean| optional::new(c, mean))),
    ("min", 0, |c| extreme(c, Ordering::Less)),
    ("min", 1, |c| extreme(c, Ordering::Less)),
    ("max", 0, |c| extreme(c, Ordering::Greater)),
    ("max", 1, |c| extreme(c, Ordering::Greater)),
    ("reduce", 1, |c| reduce(c).and_then(|result| optional::new(c, result))),
    ("reduce", 2, reduce),
    ("anyMatch", 1, |c| Ok(has(c, true)?.into())),
    ("noneMatch", 1, |c| Ok((!has(c, true)?).into())),
    ("allMatch", 1, |c| Ok((!has(c, false)?).into())),
    ("findFirst", 0, find_first),
    ("findAny", 0, find_first),
];

/// The static methods of `Stream` and its numeric kin.
pub const SOURCES: Table = &[
    ("empty", 0, |c| of(c, Vec::new())),
    ("of", VARIADIC, |c| c.rest(0).and_then(|items| of(c, items))),
    ("concat", 2, |c| {
        let both = [all_of(c, &c.args[0])?, all_of(c, &c.args[1])?].concat();
        of(c, both)
    }),
    ("range", 2, |c| range(c, c.args[1].int()?)),
    ("rangeClosed", 2, |c| range(c, c.args[1].int()?.saturating_add(1))),
];

pub fn over<'a>(call: &mut Call<'_, 'a>, source: ListId) -> Answer<'a> {
    call.heap.new_object(Object::Stream(Stream { source, stages: Rc::new([]) }))
}

fn of<'a>(call: &mut Call<'_, 'a>, items: Vec<Value<'a>>) -> Answer<'a> {
    call.heap.new_list(items).and_then(|list| over(call, list))
}

fn range<'a>(call: &mut Call<'_, 'a>, end: i64) -> Answer<'a> {
    let start = call.args[0].int()?;
    call.heap.allocate_items(end.saturating_sub(start).max(0) as usize)?;
    of(call, (start..end).map(Value::from).collect())
}

fn then<'a, const N: usize>(call: &mut Call<'_, 'a>, more: [Stage<'a>; N]) -> Answer<'a> {
    let Stream { source, stages } = call.heap.stream(call.this)?.clone();
    call.heap.budget.allocate((stages.len() + N) * size_of::<Stage>())?;
    let stages = stages.iter().cloned().chain(more).collect();
    call.heap.new_object(Object::Stream(Stream { source, stages }))
}

fn map_to<'a>(call: &mut Call<'_, 'a>, ty: Type) -> Answer<'a> {
    then(call, [Stage::Map(call.args[0].clone()), Stage::Convert(ty)])
}

/// The first `limit` items of `stream` that are `wanted`.
fn draw<'c, 'a>(
    call: &mut Call<'c, 'a>,
    stream: &Value<'a>,
    limit: usize,
    wanted: impl Fn(&mut Call<'c, 'a>, &Value<'a>) -> Outcome<bool>,
) -> Outcome<Vec<Value<'a>>> {
    let Stream { source, stages } = call.heap.stream(stream)?.clone();
    let (len, mut drawn) = (call.heap.len(source)?, Vec::new());
    for index in 0..len {
        if drawn.len() == limit {
            break;
        }
        call.heap.budget.step()?;
        let item = call.heap.item(source, index)?.unwrap_or_default();
        if let Some(item) = pass_through(call, &stages, item)?
            && wanted(call, &item)?
        {
            drawn.push(item);
        }
        call.heap.expect_len(source, len)?;
    }
    Ok(drawn)
}

fn pass_through<'a>(
    call: &mut Call<'_, 'a>,
    stages: &[Stage<'a>],
    mut item: Value<'a>,
) -> Outcome<Option<Value<'a>>> {
    for stage in stages {
        call.heap.budget.step()?;
        match stage {
            Stage::Filter(predicate) if !call.holds(predicate, &item)? => return Ok(None),
            Stage::Filter(_) => {}
            Stage::Peek(action) => _ = call.apply_to(action, &item)?,
            Stage::Map(function) => item = call.apply_to(function, &item)?,
            Stage::Convert(ty) => item = ty.accept(item)?,
        }
    }
    Ok(Some(item))
}

fn all_of<'a>(call: &mut Call<'_, 'a>, stream: &Value<'a>) -> Outcome<Vec<Value<'a>>> {
    draw(call, stream, usize::MAX, |_, _| Ok(true))
}

fn all<'a>(call: &mut Call<'_, 'a>) -> Outcome<Vec<Value<'a>>> {
    all_of(call, call.this)
}

fn count(call: &Call<'_, '_>) -> Outcome<usize> {
    list::boundary_in(call.args[0].int()?, i64::MAX as usize)
}

fn to_list<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    all(call).and_then(|items| call.list(items))
}

fn for_each<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let visit = |call: &mut Call<'_, 'a>, item: &Value<'a>| {
        call.apply_to(&call.args[0], item).map(|_| false)
    };
    draw(call, call.this, usize::MAX, visit).map(void)
}

/// Whether the test gives `verdict` for any item.
fn has(call: &mut Call<'_, '_>, verdict: bool) -> Outcome<bool> {
    let found =
        draw(call, call.this, 1, |call, item| Ok(call.holds(&call.args[0], item)? == verdict))?;
    Ok(!found.is_empty())
}

fn find_first<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let first = draw(call, call.this, 1, |_, _| Ok(true))?.pop();
    optional::new(call, first.unwrap_or_default())
}

fn flat_map<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let flat = call.list(Vec::new())?;
    for item in all(call)? {
        let inner = call.apply_to(&call.args[0], &item)?;
        if !inner.is_null() {
            all_of(call, &inner).and_then(|items| add_all(call, &flat, items))?;
        }
    }
    over(call, flat.list()?)
}

fn sorted<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    all(call).and_then(|items| order::sorted(call, items)).and_then(|items| of(call, items))
}

fn extreme<'a>(call: &mut Call<'_, 'a>, wanted: Ordering) -> Answer<'a> {
    let found = all(call).and_then(|items| order::extreme(call, items, wanted))?;
    optional::new(call, found.unwrap_or_default())
}

fn reduce<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    all(call).and_then(|items| closure::reduce(call, items))
}

/// The sum of no doubles is still a double.
fn sum<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let zero = call.heap.stream(call.this)?.stages.iter().rev().find_map(|stage| match stage {
        Stage::Convert(ty) => ty.initial().number().ok(),
        _ => None,
    });
    closure::total(zero.unwrap_or(Number::Int(0)), &all(call)?)
}

/// Null if there are no items.
pub fn average<'a>(items: &[Value<'a>]) -> Answer<'a> {
    let sum = closure::total(Number::Float(0.0), items)?.float()?;
    Ok(if items.is_empty() { Value::Null } else { (sum / items.len() as f64).into() })
}
