//! The events that the state machine sends to the search service.
//!
//! The search service runs outside the machines, on threads of its own. These events
//! tell it which copies exist, how their tables change, and which searches it may run.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use imbl::OrdMap;
use pawl_proto::{
    BatchId, ForwardReply, NodeId, PartitionId, RowChange, Search, SeqNo, StoreId, TermStart,
    TransactionProgress,
};

use super::IndexProgress;

/// A notification from a machine to the search service.
#[derive(Debug)]
pub(crate) enum SearchEvent {
    /// A copy has become complete, or has a new role or term. Its table has every entry below
    /// `pending`, and its log holds the entries in `pending`. Those below `horizon` are being
    /// applied, and include `transactions`.
    CopyReady {
        partition: PartitionId,
        store: StoreId,
        /// For a child that a split is building, the number of shards after that split.
        split_shards: Option<u32>,
        pending: Range<SeqNo>,
        horizon: SeqNo,
        transactions: TransactionProgress,
        term_history: Vec<TermStart>,
        is_primary: bool,
        progress: Arc<IndexProgress>,
    },
    /// A copy's entries below `point` are being applied. Any of their rows may already be visible
    /// in the table.
    Applying {
        partition: PartitionId,
        point: SeqNo,
        transactions: TransactionProgress,
    },
    /// A copy's table has reached `point`, through these changes to documents.
    Applied {
        partition: PartitionId,
        changes: Vec<AppliedChange>,
        point: SeqNo,
    },
    /// Index a shard that a split is building, as if searches were waiting for it. Drop `handle`
    /// once little is left to index.
    CatchUp {
        partition: PartitionId,
        parent: PartitionId,
        handle: Arc<()>,
    },
    /// A copy has been removed, or is being rebuilt.
    CopyClosed(PartitionId),
    /// An index's lock documents, as they are at `point`.
    LockDocuments {
        partition: PartitionId,
        rows: OrdMap<Bytes, Bytes>,
        point: SeqNo,
    },
    Search(Box<ShardSearch>),
}

/// The net change of one document, over the entries of one write to the table.
#[derive(Clone, Debug)]
pub(crate) struct AppliedChange {
    pub row: RowChange,
    /// Whether it is certain that the document did not exist before those entries.
    pub is_new: bool,
}

/// One phase of a search on one partition. The machine has already confirmed that it is safe for
/// this node to serve.
#[derive(Debug)]
pub(crate) struct ShardSearch {
    pub reply_to: NodeId,
    /// The reply to send, to which the search service adds the outcome.
    pub reply: ForwardReply,
    pub search: Search,
    /// The search must see every entry below this point.
    pub point: SeqNo,
    /// Whether to reuse the snapshot of the previous such search if it reaches `point`, rather than
    /// use the latest. Set for an index with a `refresh_interval`.
    pub may_lag: bool,
    /// The search must see no batch of transactions after this one.
    pub cut: Option<BatchId>,
    /// The primary keeps later transactions out of its table until this is dropped.
    pub handle: Option<Arc<()>>,
}
