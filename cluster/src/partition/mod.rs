//! Executes client operations on the node that leads a partition, and holds each reply until it is
//! safe to send.
//!
//! A *partition* is a log of entries over a set of rows (see [`crate::log`]). There are two kinds.
//! They share all the code here, and differ in how an entry is committed and how leadership is
//! confirmed:
//!
//! | partition | leader | commits by | confirms leadership by |
//! | --- | --- | --- | --- |
//! | a shard | its primary | syncing on every in-sync copy | a round trip to those copies |
//! | an index's lock documents | the Raft leader | Raft | Raft's read index |
//!
//! In this module, "leader" means either. [`crate::replication`] drives the first kind, and
//! [`crate::locks`] the second.
//!
//! # The path of a request
//!
//! 1. A coordinator sends a *batch* of operations, addressed to one term. The leader of that term
//!    has an [`Executor`] for the partition, which queues the batch as a *job*.
//! 2. In each turn, the executor runs jobs until the [`TurnBudget`] is spent. An operation whose
//!    request id already has an outcome gets that outcome again. Any other is executed by
//!    [`crate::document`] against the newest state, uncommitted writes included. So writes to one
//!    document are pipelined: none waits for the previous one to commit.
//!    If an operation needs rows from the disk, its job waits for them while other jobs run.
//! 3. A write that takes effect is appended to the log, as an entry with the new rows and the
//!    outcome. The caller replicates the entry.
//! 4. The reply is held. The caller reports its [`PartitionProgress`], and the executor releases
//!    the replies that have become safe.
//!
//! # When a reply is safe
//!
//! | rule | without it |
//! | --- | --- |
//! | Every entry that the request saw is committed. | A client sees a write that is later undone. |
//! | The term was confirmed after the request arrived. | A deposed leader returns outdated data. |
//!
//! Both rules apply to rejections as well as to reads, since a version conflict reveals state too.
//! Together they make operations on a document linearizable. An executor lives for one term. When
//! the term ends, its jobs and pending replies are dropped, and the coordinators retry at the new
//! leader.
//!
//! The exception is a successful write with `replication=async`, which waits only for the leader's
//! own disk.
//!
//! # Transactions
//!
//! A transaction on a single shard is one operation, and its changes are one entry. For any other,
//! the [sequencer](crate::sequencer) has the shard hold some documents, and jobs that need those
//! wait. While nothing is held, that costs an operation one test for an empty map.
//!
//! # Where to find what
//!
//! | file | contents |
//! | --- | --- |
//! | [`executor`] | The queues, the execution loop, and why a request runs at most once. |
//! | [`exec_context`] | The partition as the executor sees it, and the limits on its log. |
//! | [`job`] | A batch in progress, and the jobs that wait for new fields in the mapping. |
//! | [`pending_replies`] | The two rules above. |
//! | [`holds`] | The documents that are held for a batch of transactions. |
//! | [`snapshot_gate`] | How a search sees each transaction whole. |
//! | [`rounds`] | The numbering of leadership confirmation rounds. |
//! | [`scheduler`] | Fair sharing of a turn among partitions. |
//! | [`index_throttle`] | Slows writers when the search index falls behind. |
//! | [`visibility`] | Which writes a search must see. |
//! | [`retention`], [`sweeper`] | Ageing and purging of tombstones and idempotency keys. |
//! | [`expirer`] | The documents whose ttl has passed. |
//! | [`feed_trimmer`] | Where the change feed starts. |
//! | [`quota`] | The limit on the total size of lock documents. |

mod exec_context;
mod executor;
mod expirer;
mod feed_trimmer;
mod holds;
mod index_throttle;
mod job;
mod pending_replies;
mod quota;
mod retention;
mod rounds;
mod scheduler;
mod snapshot_gate;
mod sweeper;
mod visibility;

pub(crate) use exec_context::{DiskSpace, ExecContext, limit_reached};
pub(crate) use executor::{Executor, as_context_search, build_reply, reply_retry_later};
pub(crate) use holds::participant_reply;
pub(crate) use index_throttle::{IndexAllowance, IndexThrottle};
pub(crate) use job::request_bytes;
pub(crate) use pending_replies::{
    PartitionProgress, PendingPayload, PendingReplies, PendingReply, ReleaseCondition,
};
pub(crate) use quota::LockDocumentQuota;
pub(crate) use rounds::LeadershipRounds;
pub(crate) use scheduler::{FairScheduler, TurnBudget};
