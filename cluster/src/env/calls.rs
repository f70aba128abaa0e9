//! What this node's clients ask of the machine, and what it replies.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use pawl_proto::admin_request::Change;
use pawl_proto::lease_request::Action;
use pawl_proto::{NodeId, NodeStats, Operation, Outcome, PartitionId, Rejection};

use super::MemoryReservation;
use crate::metadata::{ClusterStatus, Grant, LockPage, LockQuery};
use crate::timing::Ticks;

/// Pairs a reply with its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CallId(pub u64);

/// A request, with how long it may wait.
#[derive(Debug)]
pub(crate) enum Call {
    Execute(Batch, Ticks),
    ChangeMetadata(Change, Ticks),
    Lease(LeaseCall),
    ListLocks(LockQuery, Ticks),
    FreshStatus(Ticks),
    LocalStatus,
    CollectStats(Vec<NodeId>),
    /// The node is about to stop.
    HandOver,
}

#[derive(Debug)]
pub(crate) enum Reply {
    Executed {
        /// For the first operations, or all of them.
        outcomes: Vec<Outcome>,
        copies: CopyCounts,
        /// The other operations, and why they have none.
        unfinished: Option<(RequestFailure, Vec<Operation>)>,
    },
    MetadataChanged(Result<MetadataChangeResult, RequestFailure>),
    Lease(Result<LeaseOutcome, RequestFailure>),
    LocksListed(Result<LockPage, RequestFailure>),
    Status(Result<ClusterStatus, RequestFailure>),
    StatsCollected(BTreeMap<NodeId, NodeStats>),
    HandedOver,
}

/// Operations on one lane, to run in order: all reads or all writes.
#[derive(Debug)]
pub(crate) struct Batch {
    pub partition: PartitionId,
    pub operations: Vec<Operation>,
    pub served_by: ServedBy,
    /// Do not start before this many copies are in sync and up.
    pub active_copies: usize,
    /// Shared by all parts of the request.
    pub reservation: Arc<MemoryReservation>,
    pub opaque_id: Option<String>,
}

/// Who answers, and when.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ServedBy {
    /// The primary, when the answer is safe.
    #[default]
    Primary,
    /// The primary, when a successful write is on its own disk. A failover may lose that write.
    PrimaryAsync,
    /// This node's copy if it has one, or else any. The read may be stale or not yet safe.
    Local,
    /// A copy other than the primary if there is one. The read may be stale or not yet safe.
    Replica,
    /// The node that keeps a view of a search index.
    Node(NodeId),
}

/// The copies behind an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CopyCounts {
    /// As many as the index asks for.
    pub total: usize,
    /// As many as were waited for.
    pub successful: usize,
}

/// A change of metadata was decided.
#[derive(Clone, Debug)]
pub struct MetadataChangeResult {
    /// What came of it.
    pub outcome: Outcome,
    /// Whether every node that is up had acted on it in time.
    pub acknowledged: bool,
}

/// Why a request has no outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestFailure {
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
    IndexBeingDeleted,
    /// Nothing was changed.
    #[error(
        "the answer has reached its limit of {} bytes",
        crate::limits::MAX_MULTI_RESPONSE_BYTES
    )]
    ReplyTooLarge,
    /// Nothing was changed.
    #[error(
        "the request needs more than the {} bytes that a node has for all requests; send fewer \
         items at once",
        crate::limits::MAX_IN_FLIGHT_BYTES
    )]
    RequestTooLarge,
    /// Nothing was changed.
    #[error(
        "the requests in flight on this node have reached their limit of {} bytes",
        crate::limits::MAX_IN_FLIGHT_BYTES
    )]
    NoMemory,
    /// The index does not exist.
    #[error("no such index")]
    NoIndex,
    /// Nothing was changed.
    #[error("the name is not that of an alias")]
    NotAnAlias,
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
    SearchContextLost,
    /// Nothing was changed.
    #[error("this node has too many open requests")]
    Overloaded,
    /// Nothing was changed.
    #[error("this node is stopping")]
    Stopping,
    /// The write was sent and not answered. It may have been applied, or may still be.
    #[error("the write was not confirmed in time, and may or may not take effect")]
    OutcomeUnknown,
}

/// What a client wants of the lock service.
#[derive(Debug)]
pub(crate) struct LeaseCall {
    pub action: Action,
    /// How long it may go without a Raft leader's word.
    pub timeout: Ticks,
    /// Lives for as long as it may stand in the queue. Ticks would overrun a long wait by minutes.
    pub wait_handle: Weak<()>,
    /// Lives for as long as the client listens.
    pub client_handle: Weak<()>,
}

/// What the lock service has decided.
#[derive(Clone, Debug, PartialEq)]
pub enum LeaseOutcome {
    /// A lease was granted or renewed.
    Granted(Grant),
    /// This many leases were ended.
    Released(u64),
    /// Nothing was changed.
    Rejected(Rejection),
}
