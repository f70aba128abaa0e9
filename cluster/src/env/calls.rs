//! The requests that local clients make to the state machine, and its replies.
//!
//! A [`Call`] gets one [`Reply`]. If the cluster has made a decision, even a rejection, the reply
//! carries an outcome. A [`RequestFailure`] explains why there is no outcome.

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

/// A request from a local client. A `Ticks` field is the request's timeout.
#[derive(Debug)]
pub(crate) enum Call {
    Execute(Batch, Ticks),
    ChangeMetadata(Box<Change>, Ticks),
    Lease(LeaseCall),
    ListLocks(LockQuery, Ticks),
    FreshStatus(Ticks),
    LocalStatus,
    CollectStats(Vec<NodeId>),
    /// The node is about to stop, so it should hand its roles over to other nodes.
    HandOver,
}

#[derive(Debug)]
pub(crate) enum Reply {
    Executed {
        /// The outcomes of all the operations, or of a prefix of them.
        outcomes: Vec<Outcome>,
        copies: CopyCounts,
        /// The remaining operations, and the reason why they have no outcome.
        unfinished: Option<(RequestFailure, Vec<Operation>)>,
    },
    MetadataChanged(Result<MetadataChangeResult, RequestFailure>),
    Lease(Result<LeaseOutcome, RequestFailure>),
    LocksListed(Result<LockPage, RequestFailure>),
    Status(Result<ClusterStatus, RequestFailure>),
    StatsCollected(BTreeMap<NodeId, NodeStats>),
    HandedOver,
}

/// Operations to execute in order on one partition. They are all reads or all writes.
#[derive(Debug)]
pub(crate) struct Batch {
    pub partition: PartitionId,
    pub operations: Vec<Operation>,
    pub served_by: ServedBy,
    /// The batch is not sent until this many copies are in sync and up.
    pub active_copies: usize,
    /// The request's memory reservation, which all its batches share.
    pub reservation: Arc<MemoryReservation>,
    pub opaque_id: Option<String>,
}

/// Which copy serves a request, and when it replies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ServedBy {
    /// The primary, once everything that the operations observed or wrote is committed.
    #[default]
    Primary,
    /// The primary, once a successful write is on its own disk. A failover may lose that write.
    PrimaryAsync,
    /// This node's copy if it has one, or else any copy. The read may be stale or uncommitted.
    Local,
    /// A replica if there is one, or else the primary. The read may be stale or uncommitted.
    Replica,
    /// The node that holds a search context.
    Node(NodeId),
}

/// The number of copies behind a reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CopyCounts {
    /// The number of copies that the index is configured to have.
    pub total: usize,
    /// The number of copies that the reply waited for.
    pub successful: usize,
}

/// The result of a metadata change that Raft has committed.
#[derive(Clone, Debug)]
pub struct MetadataChangeResult {
    /// Whether the change took effect or was rejected.
    pub outcome: Outcome,
    /// Whether every node that is up applied the change before the timeout.
    pub acknowledged: bool,
}

/// Why a request has no outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestFailure {
    /// Nothing was changed.
    #[error("no Raft leader replied in time")]
    NoLeader,
    /// Nothing was changed.
    #[error("the shard's primary did not reply in time")]
    NoPrimary,
    /// Nothing was changed.
    #[error("only {active} of the {needed} required copies are active")]
    TooFewCopies {
        /// The copies that are in sync and up.
        active: usize,
        /// The copies that the request requires.
        needed: usize,
    },
    /// Nothing was changed.
    #[error(
        "an index of this name is being deleted, and the nodes that hold its copies are \
         unreachable; bring one of those nodes back, or remove them from the cluster"
    )]
    IndexBeingDeleted,
    /// Nothing was changed.
    #[error("the response has reached its limit of {0} bytes")]
    ReplyTooLarge(usize),
    /// Nothing was changed.
    #[error(
        "the request needs more than the {0} bytes that a node has for all requests; send fewer \
         items at once"
    )]
    RequestTooLarge(usize),
    /// Nothing was changed.
    #[error("the requests in flight on this node have reached their limit of {0} bytes")]
    NoMemory(usize),
    /// Nothing was changed.
    #[error("the leases and waiters have reached this node's limit of {0} bytes")]
    TooManyLeases(usize),
    /// The index does not exist.
    #[error("no such index")]
    NoIndex,
    /// Nothing was changed. The request must be planned again, for the index's new shards.
    #[error("the shard was split while the request was in progress; repeat the request")]
    ShardSplit,
    /// Nothing was changed.
    #[error("the name is not an alias")]
    NotAnAlias,
    /// Nothing was changed.
    #[error("the caller's roles do not allow this action on an index or lock that it affects")]
    Forbidden,
    /// Nothing was changed.
    #[error("a restore has started and not finished; if it was interrupted, run it again")]
    Restoring,
    /// No partial results are returned.
    #[error(
        "a shard did not reply to the search in time; it may be busy, or still building its index"
    )]
    SearchTimedOut,
    /// The search must start again.
    #[error("the node that held the search context of this scroll or point in time is down")]
    SearchContextLost,
    /// Nothing was changed.
    #[error("this node has too many open requests")]
    Overloaded,
    /// Nothing was changed.
    #[error("this node is stopping")]
    Stopping,
    /// The write was sent, but no reply arrived. It may have been applied, or may be applied later.
    #[error("the write was not confirmed in time, and may or may not take effect")]
    OutcomeUnknown,
}

/// A local client's request to the lock service.
#[derive(Debug)]
pub(crate) struct LeaseCall {
    pub action: Action,
    /// How long the request may wait for a Raft leader to commit it.
    pub timeout: Ticks,
    /// Alive for as long as the request may wait in the lock queue. The client times the wait,
    /// because ticks run slightly slow and would overrun a long wait by minutes.
    pub wait_handle: Weak<()>,
    /// Alive for as long as the client waits for the reply.
    pub client_handle: Weak<()>,
}

/// The outcome of a request to the lock service.
#[derive(Clone, Debug, PartialEq)]
pub enum LeaseOutcome {
    /// A lease was granted or renewed.
    Granted(Grant),
    /// This many leases were released.
    Released(u64),
    /// Nothing was changed.
    Rejected(Rejection),
}
