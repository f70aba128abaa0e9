//! Operations on lost rows, which are damaged on every copy.
//!
//! An operation that needs a lost row is rejected, with an error that names the row. The exception
//! is an unconditional index or delete. It does not depend on the old document, so it can replace
//! the lost row, and that clears the damage.

use bytes::Bytes;
use pawl_proto::operation::Action;
use pawl_proto::rejection::Reason;
use pawl_proto::{Deletion, Document, Operation, Stamp, Version};

use crate::log::Overlay;
use crate::storage::{self, Damage, PurgeItem, PurgeQueue, StorageError};

/// Converts the error for a lost row into a rejection. Damage that may still be repaired remains an
/// error.
pub(crate) fn reject_if_lost<T>(
    result: storage::Result<T>,
    on_rejection: impl FnOnce(Reason) -> T,
) -> storage::Result<T> {
    match result {
        Err(StorageError::Damaged(damage)) if damage.is_lost => {
            Ok(on_rejection(Reason::Damaged(damage.to_string())))
        }
        result => result,
    }
}

/// Whether `damage` is a single lost row. Only such a document may be overwritten. Within an
/// unreadable range it is unknown whether it existed, so the document count would become wrong.
pub(super) fn is_lost_row(damage: &Damage) -> bool {
    damage.is_lost && !damage.is_unreadable_range()
}

/// Whether the operation may overwrite a damaged document.
pub(super) fn can_replace(operation: &Operation, damage: &Damage) -> bool {
    is_lost_row(damage)
        && operation.condition.is_none()
        && matches!(operation.action, Some(Action::Index(_) | Action::Delete(_)))
}

/// Builds a stand-in for a lost document, for the write that replaces it.
///
/// Its version is at least as high as any internal version that the document can have had. A
/// document has had no more writes than its shard or, if it was restored from another cluster, than
/// one for each microsecond since 1970.
pub(super) fn placeholder_document(
    key: &Bytes,
    stamp: Stamp,
    now_ms: u64,
    overlay: &mut Overlay<'_>,
) -> storage::Result<Document> {
    // The purge queues tell whether the lost row was a tombstone or had a ttl. The write must
    // remove its item, which would later purge the new document.
    let mut deletion = None;
    let mut expires_at_ms = None;
    for queue in
        [PurgeQueue::Tombstones, PurgeQueue::ExternalTombstones, PurgeQueue::ExpiringDocuments]
    {
        for row in overlay.range(&PurgeItem::since(queue, 0)) {
            let Some(item) = PurgeItem::from_key(&row?.0).filter(|item| item.row == key) else {
                continue;
            };
            if queue == PurgeQueue::ExpiringDocuments {
                expires_at_ms = Some(item.at_ms);
            } else {
                let external = queue == PurgeQueue::ExternalTombstones;
                deletion = Some(Deletion { at_ms: item.at_ms, external, is_expiry: None });
            }
        }
    }

    let source = deletion.is_none().then(Bytes::new);
    let version = Version(stamp.seq_no.0.max(now_ms.saturating_mul(1000)));
    Ok(Document { version, stamp, source, deletion, expires_at_ms, ..Document::default() })
}
