//! Applies a copy's committed entries to the table, and tells the search service about it.

use bytes::Bytes;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use pawl_proto::{PartitionId, RowChange, SeqNo, StoreId};

use super::copy::ShardCopy;
use crate::env::{Env, SearchEvent};
use crate::storage::{self, Store, catch_damage, key};
use crate::timing::MAX_APPLY_DELAY;

/// One write to the table covers at most this many times `apply_batch_bytes` of the log.
const MAX_APPLY_BATCHES: usize = 4;
/// How many bytes of log a write to the table should cover for each outcome in its summary.
const APPLY_BYTES_PER_OUTCOME: usize = 512;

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
            || self.applied_state.applied >= end
            || !self.should_apply_now(env)
        {
            return Ok(());
        }

        // If damage keeps the children from following, no summary may name them from here on. They
        // are discarded below, and built again.
        let (changes, trim_point) = self.take_changes(end, env);
        let rows = Store::new(&env.table, self.header.store);
        let mirrored = self.children.as_mut().map(|children| children.mirror(&changes, &rows));
        let mirrored = catch_damage(mirrored.transpose())?;
        let failed_children = self.children.take_if(|_| mirrored.is_err());

        if let Some(position) = trim_point {
            env.disk.discard_rows(self.header.store, key::feed_records(SeqNo(0)..position));
            self.children.iter().for_each(|children| children.trim_feed(position, env));
        }

        let documents = changes.iter().filter(|row| key::is_document(&row.key)).cloned().collect();
        let rows = changes.into_iter().map(|row| (row.key, row.value.into())).collect();
        let mut writes = mirrored.unwrap_or_default().unwrap_or_default();
        writes.push(self.store_write(rows));
        self.partitions().for_each(|partition| self.announce_applying(partition, env));
        self.applying = Some((env.disk.write_rows(writes), documents));

        if failed_children.is_some() {
            self.children = failed_children;
            self.discard_children(env);
        }
        Ok(())
    }

    /// Adds the next entries below `end` to the applied state. Returns the changes to the rows, and
    /// the position below which the records of the change feed must go, if that has moved.
    fn take_changes(&mut self, end: SeqNo, env: &Env) -> (Vec<RowChange>, Option<SeqNo>) {
        // Later entries overwrite earlier ones here, so each row is written once per batch.
        let mut rows: IndexMap<&Bytes, &RowChange, RandomState> = IndexMap::default();
        let mut records = Vec::new();
        let mut trim_point = None;
        let mut bytes = 0;

        for logged in self.log.range(self.applied_state.applied..end) {
            let entry = &logged.entry;
            if let Some(start) = &entry.feed_start {
                trim_point = Some(start.position.unwrap_or(entry.stamp.seq_no));
            }
            records.extend(self.applied_state.apply(entry));
            rows.extend(entry.changes.iter().map(|change| (&change.key, change)));

            bytes += logged.encoded.len();
            bytes += self.children.as_ref().map_or(0, |children| children.shared_bytes(entry));
            if bytes >= MAX_APPLY_BATCHES * env.sizes.apply_batch_bytes {
                break;
            }
        }

        records.retain(|record| key::feed_position(&record.key) >= trim_point);
        (rows.into_values().cloned().chain(records).collect(), trim_point)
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
            self.announce_store(self.header.partition, self.header.store, is_primary, env);
        }
    }

    /// Has the search service index a store that follows this copy's log.
    pub fn announce_store(
        &self,
        partition: PartitionId,
        store: StoreId,
        is_primary: bool,
        env: &mut Env,
    ) {
        env.notify_search_service(SearchEvent::CopyReady {
            partition,
            store,
            pending: self.log.applied()..self.log.end(),
            term_history: self.header.history.clone(),
            is_primary,
        });
        self.announce_applying(partition, env);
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
