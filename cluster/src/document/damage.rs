//! Operations on rows that are damaged on every copy.
//!
//! Any operation that needs such a row is refused by name. The exception is an index or a delete
//! without a condition, which does not depend on what the document was, and so ends the damage.

use bytes::Bytes;
use pawl_proto::operation::Action;
use pawl_proto::rejection::Reason;
use pawl_proto::{Deletion, Document, Operation, Version};

use super::OperationContext;
use crate::log::Overlay;
use crate::storage::{self, Damage, PurgeItem, PurgeQueue, StorageError};

/// Turns a lost row into a refusal. Damage that may yet be repaired stays an error.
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

/// In a hole it is not even known whether there was a document, so the count would go wrong.
pub(super) fn can_replace(operation: &Operation, damage: &Damage) -> bool {
    damage.is_lost
        && !damage.is_unreadable_range()
        && operation.condition.is_none()
        && matches!(operation.action, Some(Action::Index(_) | Action::Delete(_)))
}

/// What a lost document is taken to have been.
///
/// Its version is above any that was counted: no document has had more writes than its shard, nor,
/// if it was restored from another cluster, more than one for each microsecond since 1970. A
/// tombstone has a place in a purge queue, which must go with it, or it would purge the new document.
pub(super) fn placeholder_document(
    key: &Bytes,
    context: &OperationContext<'_>,
    overlay: &mut Overlay<'_>,
) -> storage::Result<Document> {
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
