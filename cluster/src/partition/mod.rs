//! What a shard and an index's lock documents have in common. Each is a *lane*: a log of entries
//! over a set of rows.
//!
//! A [`Log`] holds the entries that are not in the rows yet, and the newest value of each row that
//! they touch. A [`Overlay`] reads through it to the rows. On the node that leads the lane, a
//! [`Executor`] decides operations against that view, appends the results, and holds each answer
//! until it is safe. The two kinds of lane differ only in how an entry becomes committed and how
//! a round is confirmed.

mod exec_context;
mod executor;
mod job;
mod pending_replies;
mod quota;
mod retention;
mod rounds;
mod scheduler;
mod sweeper;
mod visibility;

pub(crate) use exec_context::{DiskSpace, ExecContext};
pub(crate) use executor::{Executor, as_context_search, build_reply, reply_retry_later};
pub(crate) use pending_replies::PartitionProgress;
pub(crate) use quota::LockDocumentQuota;
pub(crate) use rounds::LeadershipRounds;
pub(crate) use scheduler::{FairScheduler, TurnBudget};
