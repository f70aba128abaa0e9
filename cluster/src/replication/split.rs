//! A copy's part in splitting an index while it serves.
//!
//! No row crosses the network. Every copy of a shard builds the shard's [children](super::children)
//! from its own table, and reports to Raft, which moves all shards of the index through three steps
//! (`metadata/split.rs`):
//!
//! 1. **Copy.** Each copy divides its rows among the children, and keeps them up to date. The node
//!    that will be a child's primary also builds that child's search index.
//! 2. **Seal.** Once all in-sync copies are that far, the primaries stop their logs, and writes
//!    wait. Each copy applies its whole log, makes the children durable, and reports where the log
//!    ends.
//! 3. **Switch.** Once all in-sync copies of every shard agree on its end, Raft replaces the shards
//!    with their children, and each node turns its children into copies.
//!
//! A child continues its parent's log, in a later term, with the same client sessions and retention
//! clock. So stamps stay unique, a retry finds its outcome, and a position in the change feed keeps
//! its meaning. If the seal lasts too long, a primary has Raft lift it, and it is tried again.
//!
//! | rule | without it |
//! | --- | --- |
//! | A sealed primary logs nothing until its catalog shows that the seal is lifted. | A write is acknowledged, and the children lack it. |
//! | A report counts for one phase and one configuration of the shard. | The switch relies on a primary that has reopened its log, or been replaced. |
//! | No copy reports while rows are held. | The decision of a transaction finds its shard gone. |
//! | The children are durable before their copy reports. | A crash after the switch loses rows that no journal has. |
//! | A node without matching children gets incomplete copies. | An empty copy counts as in sync, and is promoted. |
//!
//! A primary that has not heard of the switch is like a deposed one. It is sealed, and it cannot
//! confirm a read once a child has a primary, because that node has dropped its copy of the parent.

use std::sync::{Arc, Weak};

use pawl_proto::{
    AppliedSummary, BatchId, FeedState, Index, LogEnd, PartitionId, ShardConfig, Split,
    SplitReport, Term, Unseal, command,
};

use super::children::ChildStores;
use super::copy::ShardCopy;
use crate::env::{Env, Inheritance, PendingRead, SearchEvent};
use crate::metadata::{Catalog, child_primary};
use crate::storage::{self, FlushTicket, Store, StoreWrite, catch_damage};
use crate::timing::{MAX_SEAL_TIMEOUT, RETRY_INTERVAL, SEAL_TIMEOUT, Ticks};

/// How many seals may fail before each gets twice the time of the last.
const SHORT_SEALS: u32 = 3;

/// How far a copy has got in the current phase of a split. None of it needs to survive a restart.
#[derive(Debug, Default)]
pub(super) struct SplitState {
    /// The phase, and when this copy learned of it.
    phase: Option<(u64, Ticks)>,
    /// The last batch of transactions that the copy had applied at that time.
    last_batch: BatchId,
    /// The latest sync of the children. While sealed, it is for one end of the log.
    sync: Option<(Option<LogEnd>, FlushTicket)>,
    /// The configuration and term for which the search service knows of the children.
    announced: Option<(u64, Term)>,
    /// Each is alive until one child's search index has caught up.
    indexing: Vec<Weak<()>>,
    next_proposal_at: Ticks,
    chunk_read: PendingRead,
}

impl SplitState {
    /// Does one turn's work. Returns whether the copy must be polled again before the next tick.
    pub fn advance(
        &mut self,
        copy: &mut ShardCopy,
        is_primary: bool,
        catalog: &Catalog,
        env: &mut Env,
    ) -> storage::Result<bool> {
        let partition = copy.header.partition;
        let (Some(index), Some(shard)) = (catalog.index(partition.index), catalog.shard(partition))
        else {
            return Ok(false);
        };

        // An outdated catalog may lack the switch for which the children are needed.
        if (index.split.is_none() && copy.children.is_none())
            || !catalog.has_admitted(env.me, env.incarnation)
        {
            return Ok(false);
        }
        if copy.children.as_ref().is_some_and(|it| !is_usable(it, index, env)) {
            copy.discard_children(env);
        }
        let Some(split) = index.split.as_ref().filter(|_| copy.is_complete()) else {
            return Ok(false);
        };
        if copy.children.is_none() {
            *self = Self::default();
            copy.create_children(index.shards.len() as u32, split.shards, env);
        }

        if self.phase.is_none_or(|(phase, _)| phase != split.phase) {
            self.phase = Some((split.phase, env.now));
            self.last_batch = copy.applied_state.transactions.progress.last_batch;
            self.sync = None;
            self.next_proposal_at = env.now;
        }
        let elapsed = self.phase.map_or(Ticks(0), |(_, since)| env.now - since);
        if split.is_sealed && is_primary && elapsed >= seal_timeout(split) {
            self.propose(
                command::Kind::Unseal(Unseal { index: index.id, phase: split.phase }),
                env,
            );
            return Ok(false);
        }
        if copy.children.as_ref().is_some_and(|it| !it.has_all_rows()) {
            return copy_chunk(copy, &mut self.chunk_read, env);
        }

        // The catalog's primary vouches that the log will not grow, so it must be acting as such.
        let is_trusted = copy.is_verified && (is_primary || shard.primary.copy != copy.header.copy);
        let end = split.is_sealed.then(|| copy.applied_end());
        if split.is_sealed {
            copy.apply_target = copy.log.end();
            let is_settled = copy.log.applied() == copy.log.end()
                && copy.applied_state.transactions.hold.rows.is_empty();
            if !is_settled {
                return Ok(true);
            }
        }
        if !self.sync_children(copy, end, env) {
            return Ok(true);
        }
        self.announce_children(copy, index, shard, env);

        // After a failed seal, writes get at least as much time as the next seal may take. And a
        // hold that has lasted since then would make that one fail too.
        let transactions = &copy.applied_state.transactions;
        let is_hold_stuck = !transactions.hold.rows.is_empty()
            && transactions.progress.last_batch == self.last_batch;
        let is_ready = split.is_sealed
            || (self.indexing.iter().all(|handle| handle.strong_count() == 0)
                && (split.failed_seals == 0 || (elapsed >= seal_timeout(split) && !is_hold_stuck)));
        let report = SplitReport {
            partition,
            copy: copy.header.copy,
            phase: split.phase,
            config_version: shard.config_version,
            end,
        };
        if is_ready && is_trusted && !split.reports.contains(&report) {
            self.propose(command::Kind::SplitReport(report), env);
        }
        Ok(false)
    }

    /// Makes the children durable, and returns whether they are. With an `end`, they first get the
    /// summaries with which they start as copies. Without one, the sync only leaves less to flush
    /// while writes wait.
    fn sync_children(&mut self, copy: &ShardCopy, end: Option<LogEnd>, env: &mut Env) -> bool {
        if let Some((synced_end, ticket)) = self.sync
            && synced_end == end
        {
            return env.disk.is_flushed(ticket);
        }

        if let Some(children) = copy.children.as_ref().filter(|_| end.is_some()) {
            let parent = copy.applied_state.summary();
            let writes = children.iter().zip(&children.progress.docs).enumerate();
            let writes = writes.map(|(position, ((_, store), &docs))| {
                // Only the first child has the parent's records.
                let feed = parent.feed.map(|feed| match position {
                    0 => feed,
                    _ => FeedState { start: parent.applied, ..feed },
                });
                let summary = Some(AppliedSummary { docs, feed, ..parent.clone() });
                StoreWrite { store, rows: Vec::new(), summary }
            });
            env.disk.write_rows(writes.collect());
        }
        self.sync = Some((end, env.disk.flush_table()));
        self.next_proposal_at = env.now;
        false
    }

    /// Has the search service index the children: it builds the indices of those that this node
    /// will lead, and fetches the others like any replica.
    fn announce_children(
        &mut self,
        copy: &ShardCopy,
        index: &Index,
        shard: &ShardConfig,
        env: &mut Env,
    ) {
        let current = (shard.config_version, copy.header.term);
        let Some(children) = &copy.children else { return };
        if self.announced.replace(current) == Some(current) {
            return;
        }

        self.indexing.clear();
        for (partition, store) in children.iter() {
            let is_primary = child_primary(index, shard, partition.shard()).node == env.me;
            copy.announce_store(partition, store, is_primary, Arc::default(), env);
            if is_primary {
                let handle = Arc::new(());
                self.indexing.push(Arc::downgrade(&handle));
                let parent = copy.header.partition;
                env.notify_search_service(SearchEvent::CatchUp { partition, parent, handle });
            }
        }
    }

    fn propose(&mut self, command: command::Kind, env: &mut Env) {
        if env.now >= self.next_proposal_at {
            self.next_proposal_at = env.now + RETRY_INTERVAL;
            env.propose(command);
        }
    }
}

/// Whether the children belong to the index's split, and are free of damage. Nothing can repair a
/// child before the switch, so it is built again, unless the switch may already rely on it.
fn is_usable(children: &ChildStores, index: &Index, env: &Env) -> bool {
    let is_damaged = || {
        env.table.has_damage()
            && children.iter().any(|(_, store)| !Store::new(&env.table, store).damage().is_empty())
    };
    let split = index.split.as_ref();
    split.is_some_and(|it| it.shards == children.new_shards() && (it.is_sealed || !is_damaged()))
}

/// Copies the next chunk, if the table is at the copy's applied point and no other chunk is being
/// written. Returns whether to try again before the next tick.
fn copy_chunk(
    copy: &mut ShardCopy,
    read: &mut PendingRead,
    env: &mut Env,
) -> storage::Result<bool> {
    if env.peers.is_disk_full(env.me) || read.is_waiting() {
        return Ok(false);
    }
    if copy.log.applied() < copy.applied_state.applied || env.disk.has_background_write() {
        return Ok(true);
    }

    let rows = Store::non_blocking(&env.table, copy.header.store);
    let Some(children) = &mut copy.children else { return Ok(false) };
    let writes = children.copy_chunk(&rows, env.sizes.apply_batch_bytes.div_ceil(2));
    let Some(Some(mut writes)) = read.complete(writes, copy.header.partition, env)? else {
        return Ok(false);
    };
    writes.push(copy.store_write(Vec::new()));
    env.disk.write_rows_in_background(writes);
    Ok(true)
}

fn seal_timeout(split: &Split) -> Ticks {
    let doublings = (split.failed_seals.saturating_sub(SHORT_SEALS - 1)).min(u8::BITS);
    Ticks(SEAL_TIMEOUT.0 << doublings).min(MAX_SEAL_TIMEOUT)
}

/// Takes the children of a copy whose shard has been split, if they reflect exactly the end of its
/// log. Otherwise they stay with the copy, and are dropped with it.
pub(super) fn take_children(
    copy: &mut ShardCopy,
    catalog: &Catalog,
    env: &Env,
) -> storage::Result<Vec<(PartitionId, Inheritance)>> {
    let parent = copy.header.partition;
    let Some((index, children)) = catalog.index(parent.index).zip(copy.children.as_ref()) else {
        return Ok(Vec::new());
    };
    let end = copy.applied_end();
    let mut is_match = copy.is_complete()
        && children.has_all_rows()
        && index.split_end(parent) == Some(end)
        && index.shard_count(parent.generation() + 1) == children.new_shards();

    // A copy that is not in sync may have reached the end without preparing its children.
    for (_, store) in children.iter() {
        let summary = catch_damage(Store::new(&env.table, store).summary())?.unwrap_or_default();
        is_match &= summary.is_some_and(|it| it.applied == end.point);
    }

    let Some(children) = copy.children.take_if(|_| is_match) else { return Ok(Vec::new()) };
    let inheritance =
        |store| Inheritance { store, term: copy.header.term, is_verified: copy.is_verified };
    Ok(children.iter().map(|(partition, store)| (partition, inheritance(store))).collect())
}
