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

pub(super) use actions::check_action;
#[cfg(feature = "fuzzing")]
pub use actions::fuzz_bulk;
pub(super) use bulk::bulk;
pub(super) use item::{DEFAULT_TYPE, UrlParts, check_length};
pub(super) use multi_get::multi_get;
pub(super) use options::{for_writes as write_options, parse_active_copies, reject_ingest};
pub(super) use projection::{Projected, Projection};
pub(super) use response::conditional_write_error;
pub(super) use single::{get, source, write};
pub(super) use write::OpType;
