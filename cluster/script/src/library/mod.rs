//! The subset of the Java and Groovy standard libraries that scripts can call.
//!
//! Each method is one row of a `MethodTable`: a name, a number of arguments, and a [`Builtin`]
//! function that receives a [`BuiltinCall`]. To add a method, add a row. The tables are also the
//! allow-list: there is no reflection, and a script that calls an unlisted method does not compile.
//!
//! `method.rs` maps each kind of value to its tables of instance methods, and `class.rs` maps each
//! class name to its tables of static members. Names are looked up at compile time, so at run time
//! a call only has to select an implementation by the kind of its receiver. `signature.rs` lists
//! the static result types that the parser needs. Each other file implements one class or a family
//! of classes.
//!
//! A builtin must charge the budget for its work. [`BuiltinCall::invoke`] charges for one pass over
//! each string operand, and the heap's methods charge for what they do. A builtin charges for
//! anything beyond that, and does so in advance if its result can be much larger than its input.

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

/// The implementation of a method. The number of arguments has been checked against the arity in
/// its table row, so it may index `args` up to that arity.
pub type Builtin = for<'a> fn(&mut BuiltinCall<'_, 'a>) -> ValueResult<'a>;

type ValueResult<'a> = InterpResult<Value<'a>>;
type MethodTable = &'static [(&'static str, usize, Builtin)];

/// The arity of a constant, which is read without parentheses.
pub const CONSTANT: usize = usize::MAX;
/// The arity of a method that accepts any number of arguments.
const VARIADIC: usize = usize::MAX - 1;

fn accepts_arity(declared_arity: usize, arity: usize) -> bool {
    declared_arity == arity || (declared_arity == VARIADIC && arity != CONSTANT)
}

/// Converts a search result to Java's convention, in which -1 means not found.
fn index_or_minus_one<'a>(index: Option<usize>) -> Value<'a> {
    index.map_or(Value::from(-1), Value::from)
}

/// Discards a result, for a `void` method.
fn void<'a, T>(_: T) -> Value<'a> {
    Value::Null
}
