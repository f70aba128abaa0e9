//! The methods of every value, of functions and of exceptions.

use super::{BuiltinCall, MethodTable, VARIADIC, ValueResult, list, text};
use crate::data::Value;
use crate::error::{Fault, NULL_POINTER};

/// The methods of every value except null.
pub const METHODS: MethodTable = &[
    ("equals", 1, |c| Ok(c.heap.equals(c.this, &c.args[0])?.into())),
    ("hashCode", 0, hash),
    ("toString", 0, |c| Ok(c.heap.display_in_language(c.this)?.into())),
    ("compareTo", 1, |c| Ok(c.heap.compare(c.this, &c.args[0])?.into())),
    ("booleanValue", 0, |c| Ok(c.this.bool()?.into())),
];

/// The static methods of `Objects`.
pub const OBJECTS_STATICS: MethodTable =
    &[
        ("equals", 2, |c| Ok(c.heap.equals(&c.args[0], &c.args[1])?.into())),
        ("deepEquals", 2, |c| list::arrays_equal(c, &c.args[0], &c.args[1], 0).map(Value::from)),
        ("hashCode", 1, |c| c.call_on_first_arg(hash)),
        ("hash", VARIADIC, |c| {
            let list = c.varargs(0).and_then(|items| c.list(items))?;
            Ok(c.heap.hash(&list)?.into())
        }),
        ("isNull", 1, |c| Ok(c.args[0].is_null().into())),
        ("nonNull", 1, |c| Ok((!c.args[0].is_null()).into())),
        ("toString", 1, text::value_of),
        ("toString", 2, |c| {
            if c.args[0].is_null() { Ok(c.args[1].clone()) } else { text::value_of(c) }
        }),
        ("requireNonNull", 1, |c| require_non_null(&c.args[0], "a required value is null")),
        ("requireNonNull", 2, |c| require_non_null(&c.args[0], c.args[1].text()?)),
        ("requireNonNullElse", 2, |c| Ok(c.args[usize::from(c.args[0].is_null())].clone())),
    ];

/// The methods that invoke Java's functional interfaces and Groovy's closures.
pub const FUNCTION_METHODS: MethodTable = &[
    ("apply", VARIADIC, invoke),
    ("accept", VARIADIC, invoke),
    ("test", VARIADIC, invoke),
    ("call", VARIADIC, invoke),
    ("get", 0, invoke),
    ("compare", 2, invoke),
    ("negate", 0, |c| c.partial(1, |c| Ok((!c.test_predicate(&c.args[0], &c.args[1])?).into()))),
];

/// The static methods of `Function`.
pub const FUNCTION_STATICS: MethodTable =
    &[("identity", 0, |c| c.partial(1, |c| Ok(c.args[0].clone())))];

/// The methods of an exception.
pub const EXCEPTION_METHODS: MethodTable =
    &[("getMessage", 0, |c| Ok(c.heap.exception(c.this)?.message.clone()))];

fn hash<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    Ok(call.heap.hash(call.this)?.into())
}

fn invoke<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    call.apply(call.this, call.args)
}

pub fn require_non_null<'a>(value: &Value<'a>, message: &str) -> ValueResult<'a> {
    if value.is_null() { Err(Fault::new(NULL_POINTER, message)) } else { Ok(value.clone()) }
}
