//! Counts and times of what a node has done since it started.

mod contention;

use std::sync::atomic::{AtomicU64, Ordering};

use prometheus::{Histogram, HistogramOpts};

use self::contention::ContentionTracker;

/// The upper bounds of the buckets of every histogram of times.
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

            /// Its section and name in the node's statistics.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// What it counts, in a sentence.
            pub fn help(self) -> &'static str {
                match self {
                    $(Self::$variant => $doc.trim(),)*
                }
            }
        }
    };
}

counters! {
    /// Reads run here, as primary or Raft leader.
    Reads => "documents.reads",
    /// Writes run here, as primary or Raft leader.
    Writes => "documents.writes",
    /// Operations refused because their condition did not hold.
    Conflicts => "documents.conflicts",
    /// Writes refused because their document had seen a higher fence.
    StaleFences => "documents.stale_fences",
    /// Tombstones and idempotency keys purged.
    Purged => "documents.purged",
    /// Repeated idempotency keys that got their first answer.
    IdempotencyKeysReplayed => "documents.idempotency_keys_replayed",
    /// Operations retried inside the cluster that got their first answer.
    RetriesReplayed => "documents.retries_replayed",
    /// Writes that arrived after a newer write of the same document.
    StaleWritesDropped => "replication.stale_writes_dropped",
    /// Writes that arrived a second time.
    DuplicateWritesDropped => "replication.repeated_writes_dropped",
    /// Batches refused because they came from a deposed primary.
    OldTermsRejected => "replication.old_terms_refused",
    /// Entries that a new term disowned.
    EntriesTruncated => "replication.entries_truncated",
    /// Times that a copy here became primary.
    Promotions => "replication.promotions",
    /// Times that a copy here took over from an earlier primary.
    Failovers => "replication.failovers",
    /// Times that a primary here said that it cannot commit.
    Resignations => "replication.resignations",
    /// Copies that a primary here brought into the in-sync set.
    CopiesCaughtUp => "replication.copies_caught_up",
    /// Copies here that were rebuilt from a primary's table.
    CopiesRebuilt => "replication.copies_rebuilt",
    /// Copies here that were found damaged.
    CopiesLost => "replication.copies_lost",
    /// Copies that came back from a restart without entries that they had confirmed to a primary here.
    CopiesMissingEntries => "replication.copies_found_short",
    /// Promotions that a copy here passed on, since another had a longer log.
    PromotionsYielded => "replication.promotions_yielded",
    /// Leases that this node's clients were given, or took again.
    LocksGranted => "locks.granted",
    /// Times that a client of this node took a place in the queue.
    LockWaits => "locks.waits",
    /// Requests that this node took out of the queue, because their time or their client was gone.
    WaitersWithdrawn => "locks.withdrawn",
    /// Grants that this node gave back, because their client was gone.
    GrantsAbandoned => "locks.abandoned",
    /// Times that this node, as Raft leader, had a lost node's waiters taken out of the queue.
    Evictions => "locks.evictions",
    /// Leases that ran out on this node's clock, as Raft leader.
    LeasesExpired => "locks.leases_expired",
    /// Lock documents that ran out on this node's clock, as Raft leader.
    LockDocumentsExpired => "locks.documents_expired",
    /// Queries run here, one for each shard.
    Searches => "search.queries",
    /// Search indices here that went on from their bookmark at a start.
    IndicesResumed => "search.indices_resumed",
    /// Documents put into a search index here.
    DocumentsIndexed => "search.documents_indexed",
    /// Merges of segments of a search index.
    SegmentsMerged => "search.merges",
    /// Search files that failed a checksum, and were made again from the table.
    SearchFilesDamaged => "search.files_damaged",
    /// Bytes of search files that the scrubber has checked.
    SearchBytesScrubbed => "scrub.search_bytes",
    /// Views of scrolls and points in time that were left to expire.
    ContextsExpired => "search.contexts_expired",
    /// Times that this node became Raft leader.
    ElectionsWon => "raft.elections_won",
    /// Snapshots taken from the Raft leader.
    SnapshotsInstalled => "raft.snapshots_installed",
    /// Votes that this node neither gave nor asked for, since it may have lost them or entries.
    VotesWithheld => "raft.votes_withheld",
    /// Syncs of the journal.
    Syncs => "journal.syncs",
    /// New segments of the journal.
    Checkpoints => "journal.checkpoints",
    /// Unfinished writes cut from the journal's end.
    TornTailsTruncated => "journal.torn_tails_cut",
    /// Damaged files of the journal that were repaired or replaced.
    JournalFilesRepaired => "journal.files_repaired",
    /// Times that the table wrote its buffer to files.
    TableFlushes => "table.flushes",
    /// Merges of the table's runs.
    TableMerges => "table.merges",
    /// Times that a merge of the table had to wait for room.
    MergesPostponed => "table.merges_postponed",
    /// Rows that failed their checksum.
    RowsDamaged => "table.rows_damaged",
    /// Damaged rows that were replaced from another copy.
    RowsRepaired => "table.rows_repaired",
    /// Damaged rows that no other copy had intact.
    RowsLost => "table.rows_lost",
    /// Damaged keys or manifests that were restored from their second copy.
    TableMetadataRepaired => "table.metadata_repaired",
    /// Ranges of the table whose keys were unreadable in both copies.
    UnreadableRangesFound => "table.holes_found",
    /// Bytes of the journal and the table that the scrubber has checked.
    BytesScrubbed => "scrub.bytes",
    /// Passes that the scrubber has finished over the journal and the table.
    ScrubPasses => "scrub.passes",
    /// Writes to the journal or the table that found the disk full, and were tried again.
    WritesOutOfSpace => "disk.writes_out_of_space",
    /// Times that this node found its disk slow or hung.
    DiskStalls => "disk.stalls",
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
    /// The count so far.
    pub fn get(&self, counter: Counter) -> u64 {
        self.counts[counter as usize].load(Ordering::Relaxed)
    }

    /// The times that are measured.
    pub fn histograms(&self) -> [&Histogram; 2] {
        [&self.sync_time, &self.lock_wait]
    }

    pub(crate) fn add(&self, counter: Counter, amount: usize) {
        self.counts[counter as usize].fetch_add(amount as u64, Ordering::Relaxed);
    }

    pub(crate) fn increment(&self, counter: Counter) {
        self.add(counter, 1);
    }
}
