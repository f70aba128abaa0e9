//! What a shard's entries say about transactions: the current hold, and how far they have got.

use pawl_proto::{BatchId, Entry, TransactionState};

/// Updates `state` with the next entry of the log.
pub(crate) fn record_entry(state: &mut TransactionState, entry: &Entry) {
    let Some(info) = &entry.transaction_info else { return };
    if info.is_atomic {
        state.progress.end = entry.stamp.seq_no.next();
    }
    if let Some(batch) = info.batch {
        state.progress.last_batch = batch;
    }
    if let Some(hold) = &info.hold {
        state.hold = hold.clone();
    }
}

/// Returns the batch whose decision an entry applies, if it applies one.
pub(crate) fn applied_batch(entry: &Entry) -> Option<BatchId> {
    entry.transaction_info.as_ref()?.batch
}
