//! Run-time values, the arena that holds them, and their conversion from and to JSON.
//!
//! A [`Value`] is cheap to clone. It holds a scalar or a string directly, and refers to a list, map
//! or object by its index in the run's [`Heap`]. Most operations are therefore methods of `Heap`,
//! which also owns the [`Budget`] that they charge for their work.
//!
//! Most scripts touch a few fields of a document, so JSON is parsed lazily, one level at a time.
//! Strings borrow from the input where they can, and a number keeps its original text. A nested
//! array or object that the script never opens is copied to the output without being parsed. That
//! is why even reading a list or a map takes `&mut Heap`, and can fail.
//!
//! | files | contents |
//! | --- | --- |
//! | `value`, `kind`, `text` | values, their run-time types, and strings |
//! | `heap`, `budget` | the arena, and the accounting of steps and memory |
//! | `list`, `map`, `key`, `object` | the contents of the arena |
//! | `hash`, `hash_order` | Java's `hashCode`, and the iteration order of `HashMap` |
//! | `number`, `decimal` | arithmetic on primitives and on `BigDecimal` |
//! | `types`, `convert` | declared types, assignment conversion and casts |
//! | `compare` | equality, ordering and truthiness |
//! | `display`, `number_format`, `parse` | `toString`, `DecimalFormat`, and number parsing |
//! | `read`, `write` | JSON input and output |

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
