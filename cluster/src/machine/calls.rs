//! What this node's clients ask of the machine, and what it replies.

use std::collections::BTreeMap;
use std::sync::Arc;

use pawl_proto::admin_request::Change;
use pawl_proto::{Lane, NodeId, Operation, Outcome, Stats};

use crate::Claim;
use crate::lease::{Errand, LockPage, LockQuery, Verdict};
use crate::meta::Status;
use crate::timing::Ticks;

/// Pairs a reply with its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CallId(pub u64);

/// A request, with how long it may wait.
#[derive(Debug)]
pub(crate) enum Call {
    Run(Part, Ticks),
    Change(Change, Ticks),
    Lease(Errand),
    List(LockQuery, Ticks),
    FreshStatus(Ticks),
    LocalStatus,
    Survey(Vec<NodeId>),
    /// The node is about to stop.
    HandOver,
}

#[derive(Debug)]
pub(crate) enum Reply {
    Ran {
        /// For the first operations, or all of them.
        outcomes: Vec<Outcome>,
        copies: Copies,
        /// The other operations, and why they have none.
        leftover: Option<(Failure, Vec<Operation>)>,
    },
    Applied(Result<Applied, Failure>),
    Decided(Result<Verdict, Failure>),
    Listed(Result<LockPage, Failure>),
    Status(Result<Status, Failure>),
    Surveyed(BTreeMap<NodeId, Stats>),
    HandedOver,
}

/// Operations on one lane, to run in order: all reads or all writes.
#[derive(Debug)]
pub(crate) struct Part {
    pub lane: Lane,
    pub operations: Vec<Operation>,
    pub source: Source,
    /// Do not start before this many copies are in sync and up.
    pub active_copies: usize,
    /// Shared by all parts of the request.
    pub claim: Arc<Claim>,
    pub opaque_id: Option<String>,
}

/// Who answers, and when.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    /// The primary, when the answer is safe.
    #[default]
    Primary,
    /// The primary, when a successful write is on its own disk. A failover may lose that write.
    PrimaryAlone,
    /// This node's copy if it has one, or else any. The read may be stale or not yet safe.
    Local,
    /// A copy other than the primary if there is one. The read may be stale or not yet safe.
    Replica,
    /// The node that keeps a view of a search index.
    Node(NodeId),
}

/// The copies behind an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Copies {
    /// As many as the index asks for.
    pub total: usize,
    /// As many as were waited for.
    pub successful: usize,
}

/// A change of metadata was decided.
#[derive(Clone, Debug)]
pub struct Applied {
    /// What came of it.
    pub outcome: Outcome,
    /// Whether every node that is up had acted on it in time.
    pub acknowledged: bool,
}

/// Why a request has no outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// Nothing was changed.
    #[error("no Raft leader answered in time")]
    NoLeader,
    /// Nothing was changed.
    #[error("the shard's primary did not answer in time")]
    NoPrimary,
    /// Nothing was changed.
    #[error("only {active} of the {needed} copies that were asked for are active")]
    TooFewCopies {
        /// The copies that are in sync and up.
        active: usize,
        /// The copies that the request asked for.
        needed: usize,
    },
    /// Nothing was changed.
    #[error(
        "an index of this name is being deleted, and the nodes with its copies cannot be \
         reached; bring one back, or remove them"
    )]
    Sealing,
    /// Nothing was changed.
    #[error("the answer has reached its limit of {} bytes", crate::limits::ANSWER_BYTES)]
    AnswerTooLarge,
    /// Nothing was changed.
    #[error(
        "the request needs more than the {} bytes that a node has for all requests; send fewer \
         items at once",
        crate::limits::IN_FLIGHT_BYTES
    )]
    RequestTooLarge,
    /// Nothing was changed.
    #[error(
        "the requests in flight on this node have reached their limit of {} bytes",
        crate::limits::IN_FLIGHT_BYTES
    )]
    NoMemory,
    /// The index does not exist.
    #[error("no such index")]
    NoIndex,
    /// Nothing was changed.
    #[error("the name is not that of an alias")]
    NoAlias,
    /// Nothing was changed.
    #[error("the caller's roles do not allow this on an index or a lock that it reaches")]
    Forbidden,
    /// Nothing was changed.
    #[error("a restore has begun and not ended; if it was interrupted, run it again")]
    Restoring,
    /// No part of the result is given.
    #[error(
        "a shard did not answer the search in time; it may be busy, or still building its index"
    )]
    SearchTimedOut,
    /// The search has to start again.
    #[error("the node that kept the view of this scroll or point in time is down")]
    ViewLost,
    /// Nothing was changed.
    #[error("this node has too many open requests")]
    Overloaded,
    /// Nothing was changed.
    #[error("this node is stopping")]
    Stopping,
    /// The write was sent and not answered. It may have been applied, or may still be.
    #[error("the write was not confirmed in time, and may or may not take effect")]
    Unknown,
}
