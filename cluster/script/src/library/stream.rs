//! Streams. Filters and mappings wait until an item is drawn, so `findFirst` and `anyMatch` stop
//! early, as in Java. A stage that needs more than one item draws them at once.

use std::cmp::Ordering;
use std::rc::Rc;

use super::collection::{self, add_all};
use super::{Answer, Call, Table, VARIADIC, closure, list, optional, order, void};
use crate::data::{ListId, Number, Object, Primitive, Stage, Stream, Type, Value};
use crate::error::Outcome;

/// The methods of a stream.
pub const METHODS: Table = &[
    ("filter", 1, |c| element(c).and_then(|ty| then(c, [Stage::Filter(c.args[0].clone())], ty))),
    ("peek", 1, |c| element(c).and_then(|ty| then(c, [Stage::Peek(c.args[0].clone())], ty))),
    ("map", 1, |c| element(c).and_then(|ty| map_to(c, ty))),
    ("mapToObj", 1, |c| map_to(c, Type::DEF)),
    ("mapToInt", 1, |c| map_to(c, Type::INT)),
    ("mapToLong", 1, |c| map_to(c, Type::LONG)),
    ("mapToDouble", 1, |c| map_to(c, Type::DOUBLE)),
    ("asDoubleStream", 0, |c| then(c, [Stage::Convert(Type::DOUBLE)], Type::DOUBLE)),
    ("asLongStream", 0, |c| then(c, [Stage::Convert(Type::LONG)], Type::LONG)),
    ("boxed", 0, |c| then(c, [], Type::DEF)),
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
    ("toArray", VARIADIC, |c| {
        let (element, items) = (element(c)?, all(c)?);
        c.heap.new_array(element, items)
    }),
    ("iterator", 0, |c| to_list(c).and_then(|items| collection::iterator(c, &items))),
    ("forEach", 1, for_each),
    ("forEachOrdered", 1, for_each),
    ("count", 0, |c| Ok((all(c)?.len() as i64).into())),
    ("sum", 0, sum),
    ("average", 0, |c| average(&all(c)?).and_then(|mean| optional::of_type(c, mean, Type::DOUBLE))),
    ("min", 0, |c| extreme(c, Ordering::Less)),
    ("min", 1, |c| extreme(c, Ordering::Less)),
    ("max", 0, |c| extreme(c, Ordering::Greater)),
    ("max", 1, |c| extreme(c, Ordering::Greater)),
    ("reduce", 1, |c| reduce(c).and_then(|result| found(c, result))),
    ("reduce", 2, reduce),
    ("anyMatch", 1, |c| Ok(has(c, true)?.into())),
    ("noneMatch", 1, |c| Ok((!has(c, true)?).into())),
    ("allMatch", 1, |c| Ok((!has(c, false)?).into())),
    ("findFirst", 0, find_first),
    ("findAny", 0, find_first),
];

/// The static methods of a class of streams.
macro_rules! sources {
    ($element:expr) => {
        &[
            ("empty", 0, |c| typed(c, Vec::new(), $element)),
            ("of", VARIADIC, |c| c.rest(0).and_then(|items| typed(c, items, $element))),
            ("concat", 2, |c| {
                let both = [all_of(c, &c.args[0])?, all_of(c, &c.args[1])?].concat();
                typed(c, both, $element)
            }),
            ("range", 2, |c| range(c, c.args[1].int()?, $element)),
            ("rangeClosed", 2, |c| range(c, c.args[1].int()?.saturating_add(1), $element)),
        ]
    };
}

pub const OBJECTS: Table = sources!(Type::DEF);
pub const INTS: Table = sources!(Type::INT);
pub const LONGS: Table = sources!(Type::LONG);
pub const DOUBLES: Table = sources!(Type::DOUBLE);

/// A stream of items that are all of the type `element`.
pub fn over<'a>(call: &mut Call<'_, 'a>, source: ListId, element: Type) -> Answer<'a> {
    call.heap.new_object(Object::Stream(Stream { source, stages: Rc::new([]), element }))
}

fn typed<'a>(call: &mut Call<'_, 'a>, items: Vec<Value<'a>>, element: Type) -> Answer<'a> {
    call.heap.new_array(element, items).and_then(|array| over(call, array.list()?, element))
}

/// A stream of the receiver's type.
fn of<'a>(call: &mut Call<'_, 'a>, items: Vec<Value<'a>>) -> Answer<'a> {
    element(call).and_then(|element| typed(call, items, element))
}

fn element(call: &mut Call<'_, '_>) -> Outcome<Type> {
    Ok(call.heap.stream(call.this)?.element)
}

/// An optional of the receiver's type.
fn found<'a>(call: &mut Call<'_, 'a>, item: Value<'a>) -> Answer<'a> {
    element(call).and_then(|element| optional::of_type(call, item, element))
}

fn range<'a>(call: &mut Call<'_, 'a>, end: i64, element: Type) -> Answer<'a> {
    let start = call.args[0].int()?;
    call.heap.allocate_items(end.saturating_sub(start).max(0) as usize)?;
    typed(call, (start..end).map(Value::from).collect(), element)
}

fn then<'a, const N: usize>(
    call: &mut Call<'_, 'a>,
    more: [Stage<'a>; N],
    element: Type,
) -> Answer<'a> {
    let Stream { source, stages, .. } = call.heap.stream(call.this)?.clone();
    call.heap.budget.allocate((stages.len() + N) * size_of::<Stage>())?;
    let stages = stages.iter().cloned().chain(more).collect();
    call.heap.new_object(Object::Stream(Stream { source, stages, element }))
}

fn map_to<'a>(call: &mut Call<'_, 'a>, ty: Type) -> Answer<'a> {
    then(call, [Stage::Map(call.args[0].clone()), Stage::Convert(ty)], ty)
}

/// The first `limit` items of `stream` that are `wanted`.
fn draw<'c, 'a>(
    call: &mut Call<'c, 'a>,
    stream: &Value<'a>,
    limit: usize,
    wanted: impl Fn(&mut Call<'c, 'a>, &Value<'a>) -> Outcome<bool>,
) -> Outcome<Vec<Value<'a>>> {
    let Stream { source, stages, .. } = call.heap.stream(stream)?.clone();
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
            Stage::Convert(ty) => item = call.heap.assign(*ty, item)?,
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
    found(call, first.unwrap_or_default())
}

fn flat_map<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let flat = call.list(Vec::new())?;
    for item in all(call)? {
        let inner = call.apply_to(&call.args[0], &item)?;
        if !inner.is_null() {
            all_of(call, &inner).and_then(|items| add_all(call, &flat, items))?;
        }
    }
    call.items_of(&flat).and_then(|items| of(call, items))
}

fn sorted<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    all(call).and_then(|items| order::sorted(call, items)).and_then(|items| of(call, items))
}

fn extreme<'a>(call: &mut Call<'_, 'a>, wanted: Ordering) -> Answer<'a> {
    let item = all(call).and_then(|items| order::extreme(call, items, wanted))?;
    found(call, item.unwrap_or_default())
}

fn reduce<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let (element, (start, function)) = (element(call)?, call.args.split_at(call.args.len() - 1));
    let mut items = start.iter().cloned().chain(all(call)?);
    let Some(first) = items.next() else { return Ok(Value::Null) };
    items.try_fold(element.accept(first)?, |so_far, item| {
        element.accept(call.apply(&function[0], &[so_far, item])?)
    })
}

fn sum<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    match element(call)?.primitive().unwrap_or(Primitive::Int) {
        Primitive::Double => compensated_sum(&all(call)?).map(Value::from),
        ty => closure::total(Number::Int(0).cast(ty), &all(call)?),
    }
}

/// Kahan's summation, which Java's streams use: 0.1, 0.2 and 0.3 make 0.6.
pub fn compensated_sum(items: &[Value<'_>]) -> Outcome<f64> {
    let (mut sum, mut excess, mut simple) = (0.0, 0.0, 0.0_f64);
    for item in items {
        let (value, before) = (item.float()?, sum);
        let corrected = value - excess;
        sum += corrected;
        excess = (sum - before) - corrected;
        simple += value;
    }
    Ok(if simple.is_infinite() { simple } else { sum - excess })
}

/// Null if there are no items. Integers are added exactly.
pub fn average<'a>(items: &[Value<'a>]) -> Answer<'a> {
    let integer = |item: &Value<'a>| item.number().ok()?.integer().map(i128::from);
    let sum = match items.iter().map(integer).sum::<Option<i128>>() {
        Some(sum) => sum as f64,
        None => compensated_sum(items)?,
    };
    Ok(if items.is_empty() { Value::Null } else { (sum / items.len() as f64).into() })
}
