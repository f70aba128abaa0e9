//! `Optional`. An empty optional is represented as one that holds null.

use super::collection::no_element;
use super::{BuiltinCall, MethodTable, ValueResult, object};
use crate::data::{Object, Optional, Type, Value};

/// The methods of an optional.
pub const METHODS: MethodTable = &[
    ("isPresent", 0, |c| Ok((!content(c)?.is_null()).into())),
    ("isEmpty", 0, |c| Ok(content(c)?.is_null().into())),
    ("get", 0, get),
    ("getAsInt", 0, get),
    ("getAsLong", 0, get),
    ("getAsDouble", 0, get),
    ("orElse", 1, |c| or_else(c, |c| Ok(c.args[0].clone()))),
    ("orElseGet", 1, |c| or_else(c, |c| c.apply(&c.args[0], &[]))),
    ("orElseThrow", 0, get),
    ("orElseThrow", 1, |c| {
        or_else(c, |c| {
            Err(c.apply(&c.args[0], &[]).and_then(|thrown| c.heap.exception_to_fault(&thrown))?)
        })
    }),
    ("ifPresent", 1, map_content),
    ("map", 1, |c| map_content(c).and_then(|result| new(c, result))),
    ("flatMap", 1, |c| if content(c)?.is_null() { Ok(c.this.clone()) } else { map_content(c) }),
    ("filter", 1, |c| match content(c)? {
        value if value.is_null() || c.test_predicate(&c.args[0], &value)? => Ok(c.this.clone()),
        _ => new(c, Value::Null),
    }),
];

/// The static methods of `Optional`.
pub const STATICS: MethodTable = &[
    ("empty", 0, |c| new(c, Value::Null)),
    ("of", 1, |c| new(c, object::require_non_null(&c.args[0], "[Optional.of] cannot take null")?)),
    ("ofNullable", 1, |c| new(c, c.args[0].clone())),
];

pub fn new<'a>(call: &mut BuiltinCall<'_, 'a>, content: Value<'a>) -> ValueResult<'a> {
    of_type(call, content, Type::DEF)
}

/// Creates an optional. If `element` is a primitive, it is an `OptionalInt` or similar.
pub fn of_type<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    content: Value<'a>,
    element: Type,
) -> ValueResult<'a> {
    let content = if content.is_null() { content } else { element.convert_implicitly(content)? };
    call.heap.new_object(Object::Optional(Optional { content, element }))
}

fn content<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    Ok(call.heap.optional(call.this)?.content.clone())
}

fn get<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    or_else(call, |_| Err(no_element()))
}

fn or_else<'a>(call: &mut BuiltinCall<'_, 'a>, otherwise: super::Builtin) -> ValueResult<'a> {
    match content(call)? {
        Value::Null => otherwise(call)
            .and_then(|it| call.heap.optional(call.this)?.element.convert_implicitly(it)),
        value => Ok(value),
    }
}

fn map_content<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    match content(call)? {
        Value::Null => Ok(Value::Null),
        value => call.apply_to(&call.args[0], &value),
    }
}
