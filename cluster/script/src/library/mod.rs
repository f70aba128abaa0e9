//! The methods that scripts can call.
//!
//! Each is a row of a table: a name, a number of arguments and a function. To add a method, add a
//! row. `method` says which kinds of value have which tables, and `class` does so for the static
//! side. Names are looked up when a script is compiled, so a call only picks by its receiver.

mod amount;
mod boxed;
mod builder;
mod call;
mod character;
mod class;
mod closure;
mod collection;
mod collector;
mod decimal;
mod format;
mod formatter;
mod list;
mod map;
mod math;
mod method;
mod number;
mod number_format;
mod object;
mod optional;
mod order;
mod random;
mod regex;
mod signature;
mod stream;
mod temporal;
mod text;

pub use call::BuiltinCall;
pub use class::Class;
pub use collection::{collection_like, filter_by_membership};
pub use list::{check_boundary, check_index};
pub use map::new_map_like;
pub use math::pow;
pub use method::Method;
pub use regex::{compile_pattern, intern_pattern, is_match, new_matcher};
pub use signature::{method_result_type, static_result_type};
pub use text::{byte_range, repeat_text, utf16_len};

use crate::data::Value;
use crate::error::InterpResult;

/// The body of a method. It may index `args` up to the arity of its row.
pub type Builtin = for<'a> fn(&mut BuiltinCall<'_, 'a>) -> ValueResult<'a>;

type ValueResult<'a> = InterpResult<Value<'a>>;
type MethodTable = &'static [(&'static str, usize, Builtin)];

/// The arity of a row that is read without parentheses.
pub const CONSTANT: usize = usize::MAX;
/// The arity of a row that takes any number of arguments.
const VARIADIC: usize = usize::MAX - 1;

fn accepts_arity(declared_arity: usize, arity: usize) -> bool {
    declared_arity == arity || (declared_arity == VARIADIC && arity != CONSTANT)
}

/// The result of a search, as Java reports it.
fn index_or_minus_one<'a>(index: Option<usize>) -> Value<'a> {
    index.map_or(Value::from(-1), Value::from)
}

/// The result of a method that has none.
fn void<'a, T>(_: T) -> Value<'a> {
    Value::Null
}
