//! Applies a copy's committed entries to the table, and tells the search service about it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use pawl_proto::{PartitionId, RowChange, SeqNo, StoreId};

use super::children::ChildStores;
use super::copy::ShardCopy;
use crate::env::{AppliedChange, Env, IndexProgress, SearchEvent};
use crate::storage::{self, RowReader, StorageError, Store, key};
use crate::timing::MAX_APPLY_DELAY;

/// One write to the table covers at most this many times `apply_batch_bytes` of the log.
const MAX_APPLY_BATCHES: usize = 4;
/// How many bytes of log a write to the table should cover for each outcome in its summary.
const APPLY_BYTES_PER_OUTCOME: usize = 512;

/// The values of rows before a batch of entries, for the children of a split.
type OldRows = BTreeMap<Bytes, Option<Bytes>>;

/// What a batch of entries does to the table.
struct BatchChanges {
    rows: Vec<RowChange>,
    documents: Vec<AppliedChange>,
    /// During a split, the changes of documents that later entries have replaced.
    superseded: Vec<RowChange>,
    /// The position below which the records of the change feed must go, if that has moved.
    trim_point: Option<SeqNo>,
}

impl ShardCopy {
    /// Whether any committed, durable entries are not in the table yet.
    pub fn has_entries_to_apply(&self) -> bool {
        self.log.applied() < self.commit.min(self.durable)
    }

    /// Submits the next committed, durable entries below `limit` to the table, unless it is better
    /// to wait for more.
    pub fn apply_committed(&mut self, limit: Option<SeqNo>, env: &mut Env) -> storage::Result<()> {
        let end = limit.into_iter().fold(self.commit.min(self.durable), Ord::min);
        if self.applying.is_some()
            || self.apply_read.is_waiting()
            || self.applied_state.applied >= end
            || !(self.should_apply_now(env) || self.apply_read.has_started())
        {
            return Ok(());
        }
        let (end, old_rows) = self.read_old_rows(self.batch_end(end, env), env)?;
        if end == self.applied_state.applied {
            return Ok(());
        }

        // If damage keeps the children from following, no summary may name them from here on. They
        // are discarded below, and built again.
        let BatchChanges { rows: changes, documents, superseded, trim_point } =
            self.take_changes(end);
        let failed_children = self.children.take_if(|_| old_rows.is_none());
        let children = self.children.as_mut().zip(old_rows);
        let mirrored = children.map(|(it, old)| it.mirror(&changes, &superseded, &old));
        if let Some(position) = trim_point {
            env.disk.discard_rows(self.header.store, key::feed_records(SeqNo(0)..position));
            self.children.iter().for_each(|children| children.trim_feed(position, env));
        }

        let rows = changes.into_iter().map(|row| (row.key, row.value.into())).collect();
        let mut writes = mirrored.transpose()?.unwrap_or_default();
        writes.push(self.store_write(rows));
        self.partitions().for_each(|partition| self.announce_applying(partition, env));
        self.applying = Some((env.disk.write_rows(writes), documents));

        if failed_children.is_some() {
            self.children = failed_children;
            self.discard_children(env);
        }
        Ok(())
    }

    /// Returns where the next write to the table ends, at or below `end`.
    fn batch_end(&self, end: SeqNo, env: &Env) -> SeqNo {
        let mut bytes = 0;
        let last = self.log.range(self.applied_state.applied..end).find(|logged| {
            bytes += logged.encoded.len();
            bytes += self.children.as_ref().map_or(0, |it| it.shared_bytes(&logged.entry));
            bytes >= MAX_APPLY_BATCHES * env.sizes.apply_batch_bytes
        });
        last.map_or(end, |logged| logged.entry.stamp.seq_no.next())
    }

    /// Reads the rows that the children need for the entries below `end`. Returns the end of the
    /// entries whose rows were in memory, and those rows, or `None` if one of them is damaged.
    fn read_old_rows(
        &mut self,
        end: SeqNo,
        env: &mut Env,
    ) -> storage::Result<(SeqNo, Option<OldRows>)> {
        let mut old_rows = OldRows::new();
        let entries = self.log.range(self.applied_state.applied..end);
        let mut needed = self.children.iter().flat_map(|children| {
            let changes = entries.clone().flat_map(|it| {
                it.entry.changes.iter().map(|row| (it.entry.stamp.seq_no, &row.key))
            });
            changes.filter(|(_, key)| children.needs_old_row(key))
        });

        let table = env.table.clone();
        let store = Store::non_blocking(&table, self.header.store);
        while let Some((position, key)) = needed.next() {
            match store.get(key) {
                Ok(old) => drop(old_rows.insert(key.clone(), old)),
                Err(StorageError::Damaged(_)) => return Ok((end, None)),
                Err(StorageError::NotInMemory(mut read)) => {
                    if position > self.applied_state.applied {
                        self.apply_read = Default::default();
                    }
                    read.add_keys(needed.map(|(_, key)| key.clone()));
                    self.apply_read.prefetch(self.header.partition, read, env);
                    return Ok((position, Some(old_rows)));
                }
                Err(error) => return Err(error),
            }
        }
        self.apply_read = Default::default();
        Ok((end, Some(old_rows)))
    }

    /// Adds the entries below `end` to the applied state.
    fn take_changes(&mut self, end: SeqNo) -> BatchChanges {
        // Later entries overwrite earlier ones here, so each row is written once per batch.
        let entries = self.log.range(self.applied_state.applied..end);
        let mut rows: IndexMap<&Bytes, (&RowChange, bool), RandomState> =
            IndexMap::with_capacity_and_hasher(entries.len(), RandomState::default());
        let mut records = Vec::new();
        let mut superseded = Vec::new();
        let mut trim_point = None;
        for entry in entries.map(|logged| &logged.entry) {
            if let Some(start) = &entry.feed_start {
                trim_point = Some(start.position.unwrap_or(entry.stamp.seq_no));
            }
            records.extend(self.applied_state.apply(entry));

            // If the count of documents rises by one for each that changes, all of them are new.
            let documents = entry.changes.iter().filter(|row| key::is_document(&row.key));
            let is_new = usize::try_from(entry.docs_delta) == Ok(documents.count());
            for change in &entry.changes {
                let replace = |(latest, _): &mut (_, bool)| {
                    let earlier: &RowChange = std::mem::replace(latest, change);
                    if self.children.is_some() && key::is_document(&earlier.key) {
                        superseded.push(earlier.clone());
                    }
                };
                rows.entry(&change.key).and_modify(replace).or_insert((change, is_new));
            }
        }

        records.retain(|record| key::feed_position(&record.key) >= trim_point);
        let documents = rows.values().filter(|(row, _)| key::is_document(&row.key));
        BatchChanges {
            documents: documents
                .map(|&(row, is_new)| AppliedChange { row: row.clone(), is_new })
                .collect(),
            rows: rows.values().map(|(row, _)| (*row).clone()).chain(records).collect(),
            superseded,
            trim_point,
        }
    }

    /// Whether to apply the backlog now, rather than let it grow.
    ///
    /// A small backlog waits for the next tick, so that many versions of a hot document cost one
    /// table write. It waits longer while many requests are open, up to [`MAX_APPLY_DELAY`]: every
    /// write to the table includes all their outcomes, so the cost would otherwise grow with the
    /// number of clients. A backlog that a search or a rebuild is waiting for is applied at once.
    fn should_apply_now(&self, env: &Env) -> bool {
        let bytes = self.log.backlog_bytes();
        let apply_batch_bytes = env.sizes.apply_batch_bytes;
        let outweighs_summary = || {
            self.applied_state.sessions.outcome_count() * APPLY_BYTES_PER_OUTCOME
                <= apply_batch_bytes / 4 + bytes
        };
        self.applied_state.applied < self.apply_target
            || bytes >= MAX_APPLY_BATCHES * apply_batch_bytes
            || (env.is_tick && env.now.is_multiple_of(MAX_APPLY_DELAY))
            || ((env.is_tick || bytes >= apply_batch_bytes) && outweighs_summary())
    }

    /// Notifies the search service when the copy becomes complete, and whenever its role or term
    /// changes afterwards.
    pub fn announce_role(&mut self, is_primary: bool, env: &mut Env) {
        if self.is_complete() && self.announced_is_primary.replace(is_primary) != Some(is_primary) {
            let progress = self.index_progress.clone();
            self.announce_store(
                self.header.partition,
                self.header.store,
                is_primary,
                progress,
                env,
            );
        }
    }

    /// Has the search service index a store that follows this copy's log.
    pub fn announce_store(
        &self,
        partition: PartitionId,
        store: StoreId,
        is_primary: bool,
        progress: Arc<IndexProgress>,
        env: &mut Env,
    ) {
        let children = self.children.as_ref().filter(|_| partition != self.header.partition);
        env.notify_search_service(SearchEvent::CopyReady {
            partition,
            store,
            split_shards: children.map(ChildStores::new_shards),
            pending: self.log.applied()..self.log.end(),
            horizon: self.applied_state.applied,
            transactions: self.applied_state.transactions.progress,
            term_history: self.header.history.clone(),
            is_primary,
            progress,
        });
    }

    /// Tells the search service how far the table may have got.
    fn announce_applying(&self, partition: PartitionId, env: &mut Env) {
        env.notify_search_service(SearchEvent::Applying {
            partition,
            point: self.applied_state.applied,
            transactions: self.applied_state.transactions.progress,
        });
    }
}
