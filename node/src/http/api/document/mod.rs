//! The document API: get, index, create, update, delete, `_bulk`, `_mget` and `_transaction`.
//!
//! Each document in a request, whether typed or typeless, becomes an operation and a `RequestItem`.
//! The cluster sees only the operation, which is the same in both API styles. The item stays with
//! the handler, and holds what is needed to render the response in the request's style.
//!
//! | file | job |
//! | --- | --- |
//! | `single`, `bulk`, `multi_get`, `transaction` | The handlers. |
//! | `atomic` | What an atomic bulk and a `_transaction` share. |
//! | `actions`, `metadata` | Parse bulk lines, and the metadata of bulk and mget items. |
//! | `item` | `RequestItem`, and the operation of a get. |
//! | `write`, `update`, `source` | Validate a write and its body, and build its operation. |
//! | `options`, `condition` | Parse the options of a request, and the condition of an operation. |
//! | `projection` | Selects the parts of a document to return. |
//! | `response` | Renders outcomes and errors. |

mod actions;
mod atomic;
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
mod transaction;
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
pub(crate) use transaction::transaction;
pub(crate) use write::OpType;
