//! The stores in which a copy builds the shards that will replace it, its *children*.
//!
//! The children have the copy's rows below a key, as of its applied point. Two things keep that
//! true. A chunk of rows is read only while the table is at the applied point, and moves the key
//! on. Applied changes to rows below the key are written to the children too.
//!
//! Either kind of write includes the copy's summary, which records the key. So the children survive
//! a restart exactly as far as the copy does.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use pawl_proto::{Entry, PartitionId, RowChange, SeqNo, SplitProgress, StoreId};
use prost::Message;
use rand::RngExt;

use crate::document::split::RowSplitter;
use crate::env::{AppliedChange, Env};
use crate::storage::{self, RowReader, StoreWrite, catch_damage, key};

#[derive(Debug)]
pub(super) struct ChildStores {
    parent: PartitionId,
    pub progress: SplitProgress,
    /// The size of the changes that were applied since the last chunk.
    applied_bytes: usize,
    /// The documents of each child in the table write that is in progress, for the search service.
    pub applying: Vec<Vec<AppliedChange>>,
}

impl ChildStores {
    /// Creates empty children for a split of an index from `old_shards` to `new_shards`.
    pub fn create(parent: PartitionId, old_shards: u32, new_shards: u32, env: &mut Env) -> Self {
        // A copy's first store is named after the copy's id, which never reaches the upper half.
        let first_store = StoreId(env.rng.random_range(1 << 63..u64::MAX - u64::from(new_shards)));
        let docs = vec![0; (new_shards / old_shards) as usize];
        Self::new(
            parent,
            SplitProgress { first_store, next_key: Some(Bytes::new()), docs, old_shards },
        )
    }

    pub fn new(parent: PartitionId, progress: SplitProgress) -> Self {
        Self { parent, progress, applied_bytes: 0, applying: Vec::new() }
    }

    /// The number of shards that the index has after the split.
    pub fn new_shards(&self) -> u32 {
        self.progress.old_shards * self.progress.docs.len() as u32
    }

    pub fn has_all_rows(&self) -> bool {
        self.progress.next_key.is_none()
    }

    /// Returns each child and its store, in order.
    pub fn iter(&self) -> impl Iterator<Item = (PartitionId, StoreId)> + use<> {
        let parent = self.parent;
        let SplitProgress { first_store, old_shards, .. } = self.progress;
        (0..self.progress.docs.len() as u32).map(move |child| {
            let shard = parent.shard() + child * old_shards;
            let partition = PartitionId::new(parent.index, parent.generation() + 1, shard);
            (partition, StoreId(first_store.0 + u64::from(child)))
        })
    }

    /// Returns the writes that copy the next chunk of `rows`, or `None` if damage must be repaired
    /// first. The chunk is larger than what was applied since the last one, so the copying ends
    /// however fast the shard grows.
    pub fn copy_chunk(
        &mut self,
        rows: &dyn RowReader,
        min_bytes: usize,
    ) -> storage::Result<Option<Vec<StoreWrite>>> {
        let Some(from) = self.progress.next_key.clone() else { return Ok(None) };
        let max_bytes = min_bytes + self.applied_bytes;
        let mut splitter = self.splitter();
        let mut read_bytes = 0;
        let mut next_key = None;

        for row in rows.range(key::range_from(from)) {
            match catch_damage(row)? {
                Ok((key, value)) if read_bytes.max(splitter.bytes) < max_bytes => {
                    read_bytes += key.len() + value.len();
                    splitter.add(&RowChange { key, value: Some(value) }, None)?;
                }
                Err(_) if read_bytes == 0 => return Ok(None),
                Ok((key, _)) | Err(storage::Damage { key, .. }) => {
                    next_key = Some(key);
                    break;
                }
            }
        }
        self.applied_bytes = 0;
        self.progress.next_key = next_key;
        Ok(Some(self.writes(splitter)))
    }

    /// Whether [`Self::mirror`] needs the row that a change of `key` replaces.
    pub fn needs_old_row(&self, key: &Bytes) -> bool {
        key::is_document(key) && self.has_reached(key)
    }

    fn has_reached(&self, key: &Bytes) -> bool {
        self.progress.next_key.as_ref().is_none_or(|next| key < next)
    }

    /// Returns the writes that give the children these changes, which replace `old_rows`.
    /// `superseded` has the changes of documents that later ones in the same batch have replaced.
    pub fn mirror(
        &mut self,
        changes: &[RowChange],
        superseded: &[RowChange],
        old_rows: &BTreeMap<Bytes, Option<Bytes>>,
    ) -> storage::Result<Vec<StoreWrite>> {
        let mut splitter = self.splitter();
        for change in changes {
            self.applied_bytes += change.encoded_len();
            if self.has_reached(&change.key) {
                splitter.add(change, old_rows.get(&change.key).cloned().flatten())?;
            }
        }

        self.applying = changed_documents(&splitter, superseded)?;
        Ok(self.writes(splitter))
    }

    /// Drops the records of the change feed below `position`. Only the first child has any.
    pub fn trim_feed(&self, position: SeqNo, env: &mut Env) {
        env.disk.discard_rows(self.progress.first_store, key::feed_records(SeqNo(0)..position));
    }

    /// How much more is written for an entry because every child gets some of its rows.
    pub fn shared_bytes(&self, entry: &Entry) -> usize {
        let shared = entry.changes.iter().filter(|change| RowSplitter::is_shared(&change.key));
        shared.map(RowChange::encoded_len).sum::<usize>() * self.progress.docs.len()
    }

    fn splitter(&self) -> RowSplitter {
        RowSplitter::new(self.progress.old_shards, self.progress.docs.len())
    }

    fn writes(&mut self, splitter: RowSplitter) -> Vec<StoreWrite> {
        let mut writes = Vec::new();
        for (position, ((_, store), child)) in self.iter().zip(splitter.children).enumerate() {
            let docs = &mut self.progress.docs[position];
            *docs = docs.saturating_add_signed(child.docs_delta);
            let rows: Vec<_> =
                child.rows.into_iter().map(|row| (row.key, row.value.into())).collect();
            writes.extend((!rows.is_empty()).then_some(StoreWrite { store, rows, summary: None }));
        }
        writes
    }
}

/// Returns the documents that a batch changes in each child.
///
/// A document that enters a child and leaves it within the batch changes none of the child's rows.
/// It is listed as removed all the same, because the child's search index may come from a
/// checkpoint or from the primary, as of a position in the middle of the batch.
fn changed_documents(
    splitter: &RowSplitter,
    superseded: &[RowChange],
) -> storage::Result<Vec<Vec<AppliedChange>>> {
    let mut transient = vec![BTreeSet::new(); splitter.children.len()];
    for change in superseded {
        if let Some(child) = splitter.destination(change)? {
            transient[child].insert(change.key.clone());
        }
    }

    let children = splitter.children.iter().zip(transient).map(|(child, mut transient)| {
        let mut rows = child.rows.clone();
        rows.retain(|row| key::is_document(&row.key));
        for row in &rows {
            transient.remove(&row.key);
        }
        rows.extend(transient.into_iter().map(|key| RowChange { key, value: None }));
        rows.into_iter().map(|row| AppliedChange { row, is_new: false }).collect()
    });
    Ok(children.collect())
}
