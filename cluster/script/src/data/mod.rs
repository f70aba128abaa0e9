//! The values of a run, the arena that holds them, and their way in from JSON and out again.

mod budget;
mod compare;
mod convert;
mod decimal;
mod display;
mod hash;
mod hash_order;
mod heap;
mod key;
mod kind;
mod list;
mod map;
mod number;
mod number_format;
mod object;
mod parse;
mod read;
mod text;
mod types;
mod value;
mod write;

pub use budget::Budget;
pub use decimal::{Decimal, ROUNDING_MODES, not_a_number};
pub use heap::Heap;
pub use kind::ValueKind;
pub use list::{ListId, ViewKind};
pub use map::{KeyOrder, MapId};
pub use number::{ArithmeticOp, Number, Primitive, overflow};
pub use number_format::{NumberFormat, group_digits};
pub use object::{
    Cursor, Exception, MapEntry, Matcher, Object, ObjectId, Optional, Stream, StreamStage,
};
pub use parse::{parse_integer, parse_number};
pub use text::Text;
pub use types::Type;
pub use value::Value;
