//! The document API, in both dialects.
//!
//! A request of either dialect, alone or in a bulk, becomes an [`item::Item`] and an operation.
//! The cluster sees only the operation. The item remembers enough to word the answer.

mod actions;
mod bulk;
mod condition;
mod item;
mod metadata;
mod multi_get;
mod options;
mod projection;
mod response;
mod single;
mod source;
mod update;
mod write;

pub(crate) use actions::check_action;
#[cfg(feature = "fuzzing")]
pub use actions::fuzz_bulk;
pub(crate) use bulk::bulk;
pub(crate) use multi_get::multi_get;
pub(crate) use options::{for_writes, reject_ingest};
pub(crate) use projection::{Projected, Projection};
pub(crate) use response::conditional_write_error;
pub(crate) use single::{get, source, write};
pub(crate) use write::OpType;
