//! The document API, in both dialects.
//!
//! A request of either dialect, alone or in a bulk, becomes an [`item::Item`] and an operation.
//! The cluster sees only the operation. The item remembers enough to word the answer.

mod actions;
mod answer;
mod bulk;
mod condition;
mod item;
mod metadata;
mod multi_get;
mod options;
mod shape;
mod single;
mod source;
mod update;
mod write;

pub(super) use actions::check_action;
#[cfg(feature = "fuzzing")]
pub use actions::fuzz_bulk;
pub(super) use answer::refusal;
pub(super) use bulk::bulk;
pub(super) use item::{DEFAULT_TYPE, Url, check_length};
pub(super) use multi_get::multi_get;
pub(super) use options::{active_copies, for_writes as write_options, refuse_ingest};
pub(super) use shape::{Shape, Shown};
pub(super) use single::{get, source, write};
pub(super) use write::Verb;
