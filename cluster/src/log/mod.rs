//! The log of a partition, and the state that is derived from it.
//!
//! A partition (a shard, or an index's lock documents) is a set of rows plus a log of entries that
//! change them. An entry holds results, never requests: the complete new value of each row that it
//! changes, and the outcomes to repeat if the request is retried. So applying an entry needs no
//! read, and two writes of one row can be ordered by their stamps alone.
//!
//! Only committed entries are applied to the rows. The rest wait in memory, where a failover can
//! still truncate them. The newest state of a partition is therefore its rows with the unapplied
//! entries laid over them.
//!
//! These are plain data structures. [`crate::partition`] produces the entries, and
//! [`crate::replication`] journals, commits and applies those of a shard.
//!
//! | file | contents |
//! | --- | --- |
//! | [`entries`] | [`Log`]: accepts entries in any order, and **drops stale writes**. |
//! | [`overlay`] | [`Overlay`]: reads the newest state, and tracks what a read depends on. |
//! | [`term_history`] | Where each term began, which decides what a failover truncates. |
//! | [`sessions`] | [`ClientSessions`], which deduplicate retries, and [`AppliedState`]. |
//! | [`transactions`] | The hold and the last batch of transactions, as the entries record them. |
//! | [`feed`] | The records of the change feed, as the entries produce them. |
//! | [`outcomes`] | The compact map in which a session keeps its outcomes. |

mod entries;
pub(crate) mod feed;
mod outcomes;
mod overlay;
mod sessions;
pub(crate) mod term_history;
pub(crate) mod transactions;

pub(crate) use entries::{InsertResult, Log, LoggedEntry};
pub(crate) use overlay::Overlay;
pub(crate) use sessions::{AppliedState, ClientSessions, coordinator_of, first_request_number};
pub(crate) use term_history::{SALVAGE_JUMP, is_salvage_between, term_below};
