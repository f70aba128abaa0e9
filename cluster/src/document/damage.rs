//! Operations on lost rows, which are damaged on every copy.
//!
//! An operation that needs a lost row is rejected, with an error that names the row. The exception
//! is an unconditional index or delete. It does not depend on the old document, so it can replace
//! the lost row, and that clears the damage.

use bytes::Bytes;
use pawl_proto::operation::Action;
use pawl_proto::rejection::Reason;
use pawl_proto::{Deletion, Document, Operation, Version};

use super::OperationContext;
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

/// Whether the operation may overwrite a lost document. It may not within an unreadable range:
/// there it is unknown whether the document existed, so the document count would become wrong.
pub(super) fn can_replace(operation: &Operation, damage: &Damage) -> bool {
    damage.is_lost
        && !damage.is_unreadable_range()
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
    context: &OperationContext<'_>,
    overlay: &mut Overlay<'_>,
) -> storage::Result<Document> {
    // The lost row was a tombstone if a purge queue has an item for it. The write must remove that
    // item, or it would later purge the new document.
    let mut deletion = None;
    for queue in [PurgeQueue::Tombstones, PurgeQueue::ExternalTombstones] {
        for row in overlay.range(&PurgeItem::since(queue, 0)) {
            if let Some(item) = PurgeItem::from_key(&row?.0).filter(|item| item.row == key) {
                let external = queue == PurgeQueue::ExternalTombstones;
                deletion = Some(Deletion { at_ms: item.at_ms, external });
            }
        }
    }

    let source = deletion.is_none().then(Bytes::new);
    let version = Version(context.stamp.seq_no.0.max(context.now_ms.saturating_mul(1000)));
    Ok(Document { version, stamp: context.stamp, source, routing: None, deletion })
}
