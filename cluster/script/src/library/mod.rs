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
mod moment;
mod number;
mod number_format;
mod object;
mod optional;
mod order;
mod random;
mod regex;
mod signature;
mod stream;
mod text;

pub use call::Call;
pub use class::Class;
pub use collection::{collection_like, filter};
pub use list::{boundary_in, position_in};
pub use map::new_map_like;
pub use math::pow;
pub use method::Method;
pub use regex::{compiled, is_match, new_matcher, use_pattern};
pub use signature::{method_result, static_result};
pub use text::{cut, repeated, units};

use crate::data::Value;
use crate::error::Outcome;

/// The body of a method. It may index `args` up to the arity of its row.
pub type Builtin = for<'a> fn(&mut Call<'_, 'a>) -> Answer<'a>;

type Answer<'a> = Outcome<Value<'a>>;
type Table = &'static [(&'static str, usize, Builtin)];

/// The arity of a row that is read without parentheses.
pub const CONSTANT: usize = usize::MAX;
/// The arity of a row that takes any number of arguments.
const VARIADIC: usize = usize::MAX - 1;

fn takes(row_arity: usize, arity: usize) -> bool {
    row_arity == arity || (row_arity == VARIADIC && arity != CONSTANT)
}

/// The result of a search, as Java reports it.
fn index_or_minus_one<'a>(index: Option<usize>) -> Value<'a> {
    index.map_or(Value::from(-1), Value::from)
}

/// The result of a method that has none.
fn void<'a, T>(_: T) -> Value<'a> {
    Value::Null
}
