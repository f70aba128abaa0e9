//! What a shard's entries contribute to its change feed.
//!
//! While the feed is on, every copy derives a *record* from each entry that writes documents, and
//! stores it with the entry's rows. A record comes from the entry and not from the documents'
//! state, so it has every version, however many of them one write to the table covers. It depends
//! only on the log, so all copies have the same bytes, and it is rebuilt and repaired like any row.
//!
//! Entries also turn the feed on and off and trim it, so all copies agree on where it starts.

use std::collections::BTreeMap;

use bytes::Bytes;
use pawl_proto::{DocumentChange, Entry, FeedRecord, FeedState, RowChange};
use prost::Message;

use crate::storage::key;

/// Returns the writes of documents in an entry, in order. The purge of a tombstone is not one.
pub(crate) fn changes(entry: &Entry) -> Vec<DocumentChange> {
    let documents = entry.changes.iter().filter(|change| key::is_document(&change.key));
    let written = documents.filter_map(|change| Some((&change.key, change.value.as_ref()?)));

    let Some(info) = entry.transaction_info.as_ref().filter(|info| !info.writes.is_empty()) else {
        let change = |(key, document): (&Bytes, &Bytes)| DocumentChange {
            key: key.clone(),
            document: document.clone(),
            ..DocumentChange::default()
        };
        return written.map(change).collect();
    };

    let last_writes: BTreeMap<&Bytes, &Bytes> = written.collect();
    let with_document = |write: &DocumentChange| match last_writes.get(&write.key) {
        Some(&last) if write.document.is_empty() => {
            DocumentChange { document: last.clone(), ..write.clone() }
        }
        _ => write.clone(),
    };
    info.writes.iter().map(with_document).collect()
}

/// Updates `state` with the next entry of the log, and returns the row of its record, if it has
/// one.
pub(super) fn record_entry(state: &mut Option<FeedState>, entry: &Entry) -> Option<RowChange> {
    if let Some(start) = &entry.feed_start {
        *state = start.position.map(|start| FeedState { start, ..state.unwrap_or_default() });
    }

    let state = state.as_mut()?;
    let changes = Some(changes(entry)).filter(|changes| !changes.is_empty())?;
    let record = FeedRecord { at_ms: entry.retention_ms(), offset: state.total_bytes, changes };
    let key = key::feed_record(entry.stamp.seq_no);
    let value = record.encode_to_vec();
    state.total_bytes += (key.len() + value.len()) as u64;
    Some(RowChange { key, value: Some(value.into()) })
}
