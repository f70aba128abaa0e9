//! The rows of one shard that some transactions need, copied into memory and changed there.

use std::collections::BTreeSet;

use bytes::Bytes;
use pawl_proto::{DocumentChange, HeldState, RowChange, Stamp, UnreadableRow};
use prost::Message;

use crate::limits::MAX_TRANSACTION_ROW_BYTES;
use crate::log::Overlay;
use crate::storage::{self, StorageError, decode};

/// Reads the rows that have these keys, and returns them if they total no more than `max_bytes`.
/// The caller fills in the remaining fields.
pub(crate) fn read_held_state<'a>(
    keys: impl Iterator<Item = &'a Bytes>,
    max_bytes: u64,
    overlay: &mut Overlay<'_>,
) -> storage::Result<HeldState> {
    let mut state = HeldState::default();
    for key in keys {
        match overlay.get(key) {
            Ok(None) => {}
            Ok(Some(value)) => {
                state.total_bytes += value.len() as u64;
                state.rows.push(RowChange { key: key.clone(), value: Some(value) });
            }
            Err(StorageError::Damaged(damage)) => state.damaged.push(UnreadableRow {
                key: key.clone(),
                description: damage.to_string(),
                is_lost: damage.is_lost,
            }),
            Err(error) => return Err(error),
        }
        if state.total_bytes > MAX_TRANSACTION_ROW_BYTES as u64 {
            break;
        }
    }
    if state.total_bytes > max_bytes {
        state.rows = Vec::new();
    }
    Ok(state)
}

/// One shard's part in the execution of one or more transactions.
#[derive(Debug)]
pub(crate) struct Workspace {
    pub(super) rows: imbl::OrdMap<Bytes, Bytes>,
    pub(super) damaged: Vec<UnreadableRow>,
    /// The keys that finished transactions have changed.
    pub(super) changed: BTreeSet<Bytes>,
    pub(super) retention_ms: u64,
    /// Every write of the finished transactions, in order. `None` if the change feed is off.
    pub(super) writes: Option<Vec<DocumentChange>>,
    /// Whether writes that store a document are rejected.
    pub is_disk_full: bool,
    /// The stamp of the next write of a document.
    pub next_stamp: Stamp,
    /// The change in the number of live documents.
    pub docs_delta: i32,
    /// Whether an item has asked for a refresh.
    pub needs_refresh: bool,
}

impl From<HeldState> for Workspace {
    fn from(state: HeldState) -> Self {
        Self {
            rows: state.rows.into_iter().filter_map(|row| Some((row.key, row.value?))).collect(),
            damaged: state.damaged,
            changed: BTreeSet::new(),
            writes: state.has_feed.then(Vec::new),
            retention_ms: state.retention_ms,
            is_disk_full: state.is_disk_full,
            next_stamp: state.first_stamp,
            docs_delta: 0,
            needs_refresh: false,
        }
    }
}

impl Workspace {
    /// Returns the final value of every changed row. A document that fifty transactions have
    /// changed appears once.
    pub fn changes(&self) -> Vec<RowChange> {
        let change =
            |key: &Bytes| RowChange { key: key.clone(), value: self.rows.get(key).cloned() };
        self.changed.iter().map(change).collect()
    }

    /// Returns the writes for the change feed. The last of each document is left empty, because
    /// [`Self::changes`] has it.
    pub fn writes(&self) -> Vec<DocumentChange> {
        let without_last = |write: &DocumentChange| match self.rows.get(&write.key) {
            Some(last) if *last == write.document => {
                DocumentChange { document: Bytes::new(), ..write.clone() }
            }
            _ => write.clone(),
        };
        self.writes.iter().flatten().map(without_last).collect()
    }

    pub(super) fn get_decoded<M: Message + Default>(
        &self,
        key: &[u8],
    ) -> storage::Result<Option<M>> {
        self.rows.get(key).cloned().map(decode).transpose()
    }

    /// Sets or removes a row, and returns the change that undoes this.
    pub(super) fn replace(&mut self, RowChange { key, value }: RowChange) -> RowChange {
        let old = match value {
            Some(value) => self.rows.insert(key.clone(), value),
            None => self.rows.remove(&key),
        };
        RowChange { key, value: old }
    }
}
