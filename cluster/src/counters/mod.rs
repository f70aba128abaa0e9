//! A node's metrics: counters and latency histograms that cover the time since it started.
//!
//! Each [`Counter`] is declared once, below, with its name and a one-line doc comment. That comment
//! is also the metric's HELP text, so it is written for operators. The names appear in the node
//! statistics and in Prometheus metrics, and must stay stable. `contention` tracks the documents
//! with the most version conflicts.

mod contention;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use prometheus::{Histogram, HistogramOpts};

use self::contention::ContentionTracker;

/// The upper bounds of the buckets of every latency histogram.
pub const BUCKET_SECONDS: [f64; 16] = [
    0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0,
    60.0,
];

macro_rules! counters {
    ($(#[doc = $doc:literal] $variant:ident => $name:literal,)*) => {
        /// Something that is counted.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter {
            $(#[doc = $doc] $variant,)*
        }

        impl Counter {
            /// Every counter.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The counter's section and name in the node statistics, separated by a dot.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// A sentence that describes the counter: its doc comment.
            pub fn help(self) -> &'static str {
                match self {
                    $(Self::$variant => $doc.trim(),)*
                }
            }
        }
    };
}

counters! {
    /// Reads executed on this node as primary or Raft leader.
    Reads => "documents.reads",
    /// Writes executed on this node as primary or Raft leader.
    Writes => "documents.writes",
    /// Writes rejected because of a version conflict.
    Conflicts => "documents.conflicts",
    /// Writes rejected because their document had seen a higher fencing token.
    StaleFences => "documents.stale_fences",
    /// Tombstones and idempotency keys purged after their retention period.
    Purged => "documents.purged",
    /// Documents of shards that were deleted because their ttl had passed.
    Expired => "documents.expired",
    /// Changes and snapshot documents that this node's primaries read for the change feed.
    ChangesRead => "changes.read",
    /// Times that a primary dropped the oldest records of its change feed.
    FeedTrims => "changes.trims",
    /// Writes with a repeated idempotency key that returned their original outcome.
    IdempotencyKeysReplayed => "documents.idempotency_keys_replayed",
    /// Operations retried inside the cluster that returned their original outcome.
    RetriesReplayed => "documents.retries_replayed",
    /// Transactions that succeeded, on this node as sequencer or as their only shard's primary.
    TransactionsSucceeded => "transactions.succeeded",
    /// Transactions that were rejected there by a condition, a script, a mapping or a limit.
    TransactionsRejected => "transactions.rejected",
    /// Transactions on several shards that this node executed as sequencer.
    TransactionsSequenced => "transactions.sequenced",
    /// Batches of transactions that this node decided as sequencer.
    TransactionBatches => "transactions.batches",
    /// Times that this node had a transaction retried, because a shard was unavailable.
    TransactionsDeferred => "transactions.deferred",
    /// Decisions that the sequencer on this node took over from an earlier sequencer.
    DecisionsInherited => "transactions.decisions_inherited",
    /// Messages between the sequencer and a shard that reached this node through a third node.
    MessagesRelayed => "transactions.messages_relayed",
    /// Times that a primary on this node held documents for a batch of transactions.
    Holds => "transactions.holds",
    /// Times that a request waited on this node for documents that were held for transactions.
    HoldWaits => "transactions.hold_waits",
    /// Replicated writes that arrived after a newer write to the same document.
    StaleWritesDropped => "replication.stale_writes_dropped",
    /// Replicated writes that arrived more than once.
    DuplicateWritesDropped => "replication.repeated_writes_dropped",
    /// Replication batches rejected because they came from a deposed primary.
    OldTermsRejected => "replication.old_terms_refused",
    /// Log entries truncated because they diverged from a new primary's history.
    EntriesTruncated => "replication.entries_truncated",
    /// Times that a copy on this node became primary.
    Promotions => "replication.promotions",
    /// Times that a copy on this node took over from an earlier primary.
    Failovers => "replication.failovers",
    /// Times that a primary on this node resigned because it could not commit.
    Resignations => "replication.resignations",
    /// Copies that a primary on this node added to the in-sync set.
    CopiesCaughtUp => "replication.copies_caught_up",
    /// Copies on this node that were rebuilt from a primary's table.
    CopiesRebuilt => "replication.copies_rebuilt",
    /// Copies on this node that a split replaced with copies of the new shards.
    CopiesSplit => "replication.copies_split",
    /// Open batches that this node divided among new shards, because their shard was split.
    BatchesRerouted => "replication.batches_rerouted",
    /// Copies on this node that were found to have lost data.
    CopiesLost => "replication.copies_lost",
    /// Replicas that restarted without entries they had acknowledged to a primary on this node.
    CopiesMissingEntries => "replication.copies_found_short",
    /// Proposals by a promoted copy on this node to yield to a more up-to-date copy.
    PromotionsYielded => "replication.promotions_yielded",
    /// Leases acquired or reacquired by this node's clients.
    LocksGranted => "locks.granted",
    /// Times that a client of this node was queued for a lock.
    LockWaits => "locks.waits",
    /// Lock requests that this node withdrew because they timed out or their client disconnected.
    WaitersWithdrawn => "locks.withdrawn",
    /// Granted leases that this node released because their client had disconnected.
    GrantsAbandoned => "locks.abandoned",
    /// Times that this node, as Raft leader, evicted a lost node's waiters from the lock queue.
    Evictions => "locks.evictions",
    /// Lease expiries that this node proposed as Raft leader.
    LeasesExpired => "locks.leases_expired",
    /// Lock documents that this node expired as Raft leader.
    LockDocumentsExpired => "locks.documents_expired",
    /// Queries executed on this node, counted once for each shard.
    Searches => "search.queries",
    /// Times that a search from this node pinned its shards because of transactions.
    SearchesPinned => "search.pinned",
    /// Search indices on this node that resumed from their checkpoint at startup.
    IndicesResumed => "search.indices_resumed",
    /// Documents added to a search index on this node.
    DocumentsIndexed => "search.documents_indexed",
    /// Segments that replicas on this node fetched from their primaries.
    SegmentsFetched => "search.segments_fetched",
    /// Times that a copy on this node compared its whole search index with its rows.
    IndexScans => "search.scans",
    /// Ticks of 50 ms in which a primary on this node held writes back for its search index.
    ThrottledTicks => "search.throttled_ticks",
    /// Merges of search index segments.
    SegmentsMerged => "search.merges",
    /// Search files that failed a checksum and were rebuilt from the table.
    SearchFilesDamaged => "search.files_damaged",
    /// Bytes of search files that the scrubber has checked.
    SearchBytesScrubbed => "scrub.search_bytes",
    /// Search contexts of scrolls and points in time that expired without being released.
    ContextsExpired => "search.contexts_expired",
    /// Times that this node became Raft leader.
    ElectionsWon => "raft.elections_won",
    /// Snapshots installed from the Raft leader.
    SnapshotsInstalled => "raft.snapshots_installed",
    /// Votes that this node neither cast nor requested because it may have lost votes or entries.
    VotesWithheld => "raft.votes_withheld",
    /// Syncs of the journal.
    Syncs => "journal.syncs",
    /// Journal checkpoints, each of which starts a new segment.
    Checkpoints => "journal.checkpoints",
    /// Incomplete writes truncated from the end of the journal.
    TornTailsTruncated => "journal.torn_tails_cut",
    /// Damaged journal files that were repaired or replaced.
    JournalFilesRepaired => "journal.files_repaired",
    /// Times that the table flushed its memory buffer to files.
    TableFlushes => "table.flushes",
    /// Reads of the table that had to wait for a worker, because their blocks were not in memory.
    Prefetches => "table.prefetches",
    /// Merges of the table's sorted runs.
    TableMerges => "table.merges",
    /// Times that a table merge was postponed for lack of disk space.
    MergesPostponed => "table.merges_postponed",
    /// Rows that failed their checksum.
    RowsDamaged => "table.rows_damaged",
    /// Damaged rows that were replaced from another copy.
    RowsRepaired => "table.rows_repaired",
    /// Damaged rows that no other copy had intact.
    RowsLost => "table.rows_lost",
    /// Damaged table keys or manifests that were restored from their duplicate on the same disk.
    TableMetadataRepaired => "table.metadata_repaired",
    /// Ranges of the table whose keys were unreadable in both the original and the duplicate.
    UnreadableRangesFound => "table.holes_found",
    /// Bytes of the journal and the table that the scrubber has checked.
    BytesScrubbed => "scrub.bytes",
    /// Passes that the scrubber has completed over the journal and the table.
    ScrubPasses => "scrub.passes",
    /// Writes to the journal or the table that were retried because the disk was full.
    WritesOutOfSpace => "disk.writes_out_of_space",
    /// Times that this node found its disk slow or hung.
    DiskStalls => "disk.stalls",

    /// Times that a data machine of this node stopped taking turns.
    MachineStalls => "threads.machine_stalls",
    /// Times that a request or a peer's message waited because a state machine's queue was full.
    InboxWaits => "threads.inbox_waits",
    /// Times that a thread waited for the lock of the table's memory buffer.
    MemtableLockWaits => "threads.memtable_lock_waits",
    /// Times that a thread waited for a lock of the table's caches or its list of files.
    CacheLockWaits => "threads.cache_lock_waits",
    /// Times that a thread waited for the lock of the connections to peers.
    LinkLockWaits => "threads.link_lock_waits",
    /// Times that a thread waited for a lock of the search service.
    SearchLockWaits => "threads.search_lock_waits",
}

/// A value for each [`Counter`], shared by a node's tasks.
#[derive(Debug)]
pub struct Counters {
    counts: [AtomicU64; Counter::ALL.len()],
    pub(crate) sync_time: Histogram,
    pub(crate) lock_wait: Histogram,
    pub(crate) contention: ContentionTracker,
}

impl Default for Counters {
    fn default() -> Self {
        let histogram = |name, help| {
            Histogram::with_opts(HistogramOpts::new(name, help).buckets(BUCKET_SECONDS.into()))
                .expect("the name and the buckets are valid")
        };
        Self {
            counts: std::array::from_fn(|_| AtomicU64::default()),
            sync_time: histogram(
                "journal_sync_duration_seconds",
                "How long the journal took to write and sync a batch.",
            ),
            lock_wait: histogram(
                "locks_wait_duration_seconds",
                "How long this node's clients waited for a lock, whether or not they got it.",
            ),
            contention: ContentionTracker::default(),
        }
    }
}

impl Counters {
    /// Returns the current value of a counter.
    pub fn get(&self, counter: Counter) -> u64 {
        self.counts[counter as usize].load(Ordering::Relaxed)
    }

    /// Returns the latency histograms.
    pub fn histograms(&self) -> [&Histogram; 2] {
        [&self.sync_time, &self.lock_wait]
    }

    pub(crate) fn add(&self, counter: Counter, amount: usize) {
        self.counts[counter as usize].fetch_add(amount as u64, Ordering::Relaxed);
    }

    pub(crate) fn increment(&self, counter: Counter) {
        self.add(counter, 1);
    }

    /// Takes a lock, and increments `waits` if another thread holds it. Poisoning can be ignored,
    /// because a panic ends the process.
    pub(crate) fn lock<'a, T>(&self, mutex: &'a Mutex<T>, waits: Counter) -> MutexGuard<'a, T> {
        mutex.try_lock().ok().unwrap_or_else(|| {
            self.increment(waits);
            mutex.lock().unwrap_or_else(PoisonError::into_inner)
        })
    }

    /// Like [`Self::lock`], for reading.
    pub(crate) fn read<'a, T>(
        &self,
        lock: &'a RwLock<T>,
        waits: Counter,
    ) -> RwLockReadGuard<'a, T> {
        lock.try_read().ok().unwrap_or_else(|| {
            self.increment(waits);
            lock.read().unwrap_or_else(PoisonError::into_inner)
        })
    }

    /// Like [`Self::lock`], for writing.
    pub(crate) fn write<'a, T>(
        &self,
        lock: &'a RwLock<T>,
        waits: Counter,
    ) -> RwLockWriteGuard<'a, T> {
        lock.try_write().ok().unwrap_or_else(|| {
            self.increment(waits);
            lock.write().unwrap_or_else(PoisonError::into_inner)
        })
    }
}
