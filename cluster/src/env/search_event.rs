//! Events for the search service.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use pawl_proto::{ForwardReply, NodeId, PartitionId, RowChange, Search, SeqNo, StoreId, TermStart};

/// What the machine tells the finder.
#[derive(Debug)]
pub(crate) enum SearchEvent {
    /// A copy is whole, or has a new role or term. Its table has every entry below `pending`, which
    /// its log holds.
    CopyReady {
        partition: PartitionId,
        store: StoreId,
        pending: Range<SeqNo>,
        term_history: Vec<TermStart>,
        is_primary: bool,
    },
    /// Its table is being brought to `point`, and may have any of the rows already.
    Applying {
        partition: PartitionId,
        point: SeqNo,
    },
    /// Its table has come to `point`, by these changes to documents.
    Applied {
        partition: PartitionId,
        changes: Vec<RowChange>,
        point: SeqNo,
    },
    /// The copy is gone, or is being rebuilt.
    CopyClosed(PartitionId),
    /// An index's lock documents, as they are at `point`.
    LockDocuments {
        partition: PartitionId,
        rows: Arc<BTreeMap<Bytes, Bytes>>,
        point: SeqNo,
    },
    Search(Box<ShardSearch>),
}

/// A step of a search that is safe to answer.
#[derive(Debug)]
pub(crate) struct ShardSearch {
    pub reply_to: NodeId,
    /// As yet without its outcome.
    pub reply: ForwardReply,
    pub search: Search,
    /// It must see every entry below this.
    pub point: SeqNo,
    /// Whether it should see no more than the last such search did, if that is enough.
    pub may_lag: bool,
}
