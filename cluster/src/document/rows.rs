//! Keeps the purge queues in step with the rows that they list.

use bytes::Bytes;
use pawl_proto::{Deletion, Document, RowChange};
use prost::Message;

use crate::storage::{PurgeItem, PurgeQueue};

/// Returns the item that lists a tombstone, or a document with a ttl.
pub(super) fn queue_item(key: &Bytes, document: Option<&Document>) -> Option<PurgeItem> {
    let (queue, at_ms) = match document?.deletion {
        Some(Deletion { at_ms, external: true, .. }) => (PurgeQueue::ExternalTombstones, at_ms),
        Some(Deletion { at_ms, external: false, .. }) => (PurgeQueue::Tombstones, at_ms),
        None => (PurgeQueue::ExpiringDocuments, document?.expires_at_ms?),
    };
    Some(PurgeItem { queue, at_ms, row: key.clone() })
}

/// Returns the row changes that replace one document or tombstone with another.
pub(super) fn replace_document(
    key: Bytes,
    old: Option<&Document>,
    new: Option<&Document>,
) -> Vec<RowChange> {
    let [old_item, new_item] = [old, new].map(|document| queue_item(&key, document));
    replace_row(key, new.map(|document| document.encode_to_vec().into()), old_item, new_item)
}

/// Returns the row changes that set a row's value, and replace its item in the purge queues. An old
/// item that stayed behind would later purge the new value.
pub(super) fn replace_row(
    key: Bytes,
    value: Option<Bytes>,
    old: Option<PurgeItem>,
    new: Option<PurgeItem>,
) -> Vec<RowChange> {
    let mut changes = vec![RowChange { key, value }];
    if old != new {
        changes.extend(old.map(|item| RowChange { key: item.key(), value: None }));
        changes.extend(new.map(|item| RowChange { key: item.key(), value: Some(Bytes::new()) }));
    }
    changes
}
