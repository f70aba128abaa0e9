//! The values of a run, the arena that holds them, and their way in from JSON and out again.

mod budget;
mod compare;
mod display;
mod heap;
mod kind;
mod list;
mod map;
mod number;
mod object;
mod read;
mod text;
mod types;
mod value;
mod write;

pub use budget::Budget;
pub use heap::Heap;
pub use kind::Kind;
pub use list::{ListId, Side};
pub use map::{Fields, MapId};
pub use number::{Arithmetic, Number, overflow};
pub use object::{Cursor, Entry, Exception, Matcher, Object, ObjectId, Stage, Stream};
pub use text::Text;
pub use types::Type;
pub use value::Value;
