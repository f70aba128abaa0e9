//! The values of a run, the arena that holds them, and their way in from JSON and out again.

mod budget;
mod compare;
mod display;
mod heap;
mod number;
mod read;
mod text;
mod types;
mod value;
mod write;

pub use budget::Budget;
pub use heap::{EntryId, Fields, Heap, ListId, MapId};
pub use number::{Arithmetic, Number, overflow};
pub use text::Text;
pub use types::Type;
pub use value::Value;
