//! Every interval and timeout.
//!
//! No safety guarantee depends on these values. They determine only how soon a fault is noticed,
//! and when a lease expires. The state machine counts time in [`Ticks`]; the tasks around it use
//! [`Duration`]s.

use std::ops::{Add, Sub};
use std::time::Duration;

/// The time between two ticks of the state machine.
pub const TICK: Duration = Duration::from_millis(50);

/// A duration in ticks, or a point in time as the number of ticks since the node started.
///
/// Ticks that a node misses while it is paused are not counted. So a node that resumes does not
/// mistake its own pause for its peers' silence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

impl Ticks {
    /// The fewest ticks that last at least `duration`.
    pub const fn at_least(duration: Duration) -> Self {
        let ticks = duration.as_millis().div_ceil(TICK.as_millis());
        Self(if ticks > u32::MAX as u128 { u32::MAX as u64 } else { ticks as u64 })
    }

    /// Whether a task that runs every `period` is due at this tick.
    pub fn is_multiple_of(self, period: Self) -> bool {
        self.0.is_multiple_of(period.0)
    }
}

impl Add for Ticks {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for Ticks {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

const fn millis(millis: u64) -> Ticks {
    Ticks::at_least(Duration::from_millis(millis))
}

/// The interval between heartbeats, both Raft's and the failure detector's.
pub const HEARTBEAT_INTERVAL: Ticks = millis(100);
/// A peer that is silent for this long is considered down.
pub const PEER_TIMEOUT: Ticks = millis(1500);
/// A peer must have been up for this long before it is given work only to balance the load.
pub const MIN_UPTIME_FOR_REBALANCE: Ticks = millis(5000);
/// How much longer than [`PEER_TIMEOUT`] a restarted node waits for a silent member before it takes
/// part in Raft. The member may need [`LINK_TIMEOUT`] to notice that its connection to the previous
/// incarnation is dead.
pub const REJOIN_TIMEOUT: Ticks = millis(3000);
/// The shortest Raft election timeout.
pub const MIN_ELECTION_TIMEOUT: Ticks = millis(1000);
/// The exclusive upper bound of Raft's election timeout.
pub const MAX_ELECTION_TIMEOUT: Ticks = millis(1700);
/// When the Raft leader's process is known to have ended, the voters campaign this far apart.
pub const ELECTION_STAGGER: Ticks = millis(150);
/// How long a small message waits for its reply before it is sent again.
pub const RETRY_INTERVAL: Ticks = millis(250);
/// How long the blocks of a finished prefetch stay in memory, if its read is not repeated.
pub const IDLE_PREFETCH_TIMEOUT: Ticks = millis(500);
/// How long a client request or a large message waits for its reply before it is sent again. After
/// a broken connection it is resent without this wait, unless it is a metadata change.
pub const RESEND_INTERVAL: Ticks = millis(1000);
/// With backoff, the resend interval doubles up to this.
pub const MAX_RESEND_INTERVAL: Ticks = millis(4000);
/// The longest that committed entries are held back to fill a batch before they are applied to the
/// table.
pub const MAX_APPLY_DELAY: Ticks = millis(500);
/// A replica that has unacknowledged entries and makes no progress for this long has failed.
pub const REPLICA_STALL_TIMEOUT: Ticks = millis(8000);
/// A primary that has been unable to commit for this long resigns.
pub const RESIGN_TIMEOUT: Ticks = millis(2000);
/// A pending reply that is still not safe to send after this long is dropped. The coordinator
/// resends its request.
pub const PENDING_REPLY_TTL: Ticks = millis(10_000);
/// A request that has been sent waits at least this long for its reply, however short its timeout.
pub const REPLY_GRACE_PERIOD: Ticks = millis(1000);
/// The sequencer waits at least this long for a shard to hold a batch's rows, before it decides the
/// batch without that shard.
pub const MIN_HOLD_TIMEOUT: Ticks = millis(250);
/// For a shard that is slow but does reply, that time doubles up to this.
pub const MAX_HOLD_TIMEOUT: Ticks = millis(8000);
/// How long the sequencer waits for a transaction's shards to apply it. After that, the
/// coordinating node waits for them instead.
pub const APPLY_CONFIRMATION_TIMEOUT: Ticks = millis(1000);
/// How long a shard stays pinned for a search that does not follow.
pub const PIN_TIMEOUT: Ticks = millis(2000);
/// The longest that writes wait for room in a log because a search is waiting for its snapshot.
pub const MAX_SNAPSHOT_STALL: Ticks = millis(1000);
/// How long writes wait for the end of a split, before its shards are opened again. The time
/// doubles once a few attempts have failed.
pub const SEAL_TIMEOUT: Ticks = millis(1000);
/// For copies that are slow but do finish, that time doubles up to this.
pub const MAX_SEAL_TIMEOUT: Ticks = millis(8000);
/// A change feed is trimmed once its oldest record is overdue by an eighth of the retention period,
/// or by this.
pub const MAX_FEED_TRIM_DELAY: Duration = Duration::from_secs(60);
/// How long a stats collection waits for a node's reply.
pub const STATS_TIMEOUT: Ticks = millis(2000);
/// The interval between checks of the free disk space, steps of the scrubber, and retries on a full
/// disk.
pub const DISK_POLL_INTERVAL: Ticks = millis(250);
/// A disk is stalled when a write to the journal has waited this long for its sync.
pub const JOURNAL_STALL_TIMEOUT: Ticks = millis(3000);
/// A disk is also stalled when the table has completed none of its pending writes for this long.
pub const TABLE_STALL_TIMEOUT: Ticks = millis(15_000);
/// And when none of a state machine's outstanding prefetches has finished for this long.
pub const READ_STALL_TIMEOUT: Ticks = millis(5000);
/// A data machine that has not reported for this long stalls its node, as a hung disk does.
pub const MACHINE_STALL_TIMEOUT: Ticks = millis(3000);
/// After this long, the node stops. It can neither checkpoint its journal nor drain that machine's
/// queue.
pub const MACHINE_FAILURE_TIMEOUT: Ticks = millis(120_000);
/// A stalled disk is healthy again once it has stayed within half of both stall timeouts for this
/// long.
pub const DISK_RECOVERY_PERIOD: Ticks = millis(3000);
/// The interval between flushes of the table, however little it has buffered. Deletes free disk
/// space only after a flush.
pub const TABLE_FLUSH_INTERVAL: Ticks = millis(5000);
/// A table that has not flushed for this long is idle, and runs merges that a busy table would not
/// find worthwhile.
pub const TABLE_IDLE_TIMEOUT: Ticks = millis(7000);
/// The interval between repair requests for a row that no other copy could supply last time.
pub const LOST_ROW_RETRY_INTERVAL: Ticks = millis(5000);
/// Conflicts are counted in windows of this length. The statistics cover the last two.
pub const CONTENTION_WINDOW: Ticks = millis(300_000);
/// How long a partition retains its log after a backup has read a page from it.
pub const BACKUP_LOG_RETENTION: Ticks = millis(30_000);
/// The interval between warnings that a node's wall clock is wrong.
pub const CLOCK_WARNING_INTERVAL: Ticks = millis(60_000);
/// A partition with rows that await purging logs its retention clock at least this often.
pub const RETENTION_RECORD_INTERVAL: Ticks = millis(300_000);
/// How long a stopping node tries to hand its roles over.
pub const HANDOVER_TIMEOUT: Ticks = millis(5000);

/// How long a stopping node waits for its open requests.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);
/// The default timeout of a request.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The default timeout of an administrative request about the cluster or an index.
pub const ADMIN_TIMEOUT: Duration = Duration::from_secs(30);
/// A transaction that finds a shard unavailable is retried after one tick, and then with a pause
/// that doubles up to this.
pub const MAX_TRANSACTION_RETRY_PAUSE: Duration = Duration::from_millis(400);
/// The default for how long a node may be down before its copies are rebuilt elsewhere.
pub const REBUILD_DELAY: Duration = Duration::from_secs(60);
/// How long a tombstone is kept, unless the index sets `gc_deletes`.
pub const GC_DELETES: Duration = Duration::from_secs(60);
/// How long an idempotency key is remembered, unless the index sets `idempotency_window`.
pub const IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);

/// A wall clock that differs from the other members' clocks by more than this is considered wrong.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(5);

/// The interval between attempts to start on a full disk.
pub const START_RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// How long the scrubber pauses after the node starts, and between two passes over the files.
pub const SCRUB_PAUSE: Duration = Duration::from_secs(20);
/// How long a single node with an empty data directory listens before it bootstraps a cluster, in
/// case the members of an existing cluster are dialling it.
pub const BOOTSTRAP_DELAY: Duration = Duration::from_millis(600);
/// How long a joining node waits before it logs what it is waiting for, or looks for other members
/// to request admission from.
pub const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);
/// The interval between handshakes with the seeds while some member is unreachable.
pub const SEED_RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The time to live of a lease whose request specifies none.
pub const DEFAULT_LEASE_TTL: Duration = Duration::from_secs(30);
/// The longest time to live of a lease or a lock document.
pub const MAX_LEASE_TTL: Duration = Duration::from_hours(7 * 24);
/// The longest time to live of any other document.
pub const MAX_DOCUMENT_TTL: Duration = Duration::from_hours(36_500 * 24);
/// The longest that one request may wait for a change.
pub const MAX_CHANGES_WAIT: Duration = Duration::from_hours(1);
/// How long a node waits for a shard's next commit on behalf of its waiting readers, before they
/// read the shard again anyway.
pub const COMMIT_WATCH_TIMEOUT: Duration = Duration::from_secs(10);
/// A waiting reader that keeps being woken by writes that its filter rejects pauses between its
/// reads, for up to this long.
pub const MAX_FILTERED_READ_PAUSE: Duration = Duration::from_millis(32);
/// The longest that one request may wait for a lock.
pub const MAX_LOCK_WAIT: Duration = Duration::from_hours(24);
/// The margin that the Raft leader adds to each time to live, in case its clock runs faster than
/// the holder's.
pub const LEASE_MARGIN_PERCENT: u64 = 1;

/// How long a primary's writes wait to be indexed, unless a search needs them sooner.
pub const PRIMARY_INDEXING_DELAY: Duration = Duration::from_secs(1);
/// A replica whose search index is current asks its primary for merged segments after this long.
/// The interval doubles while nothing changes.
pub const MIN_INDEX_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// It doubles up to this.
pub const MAX_INDEX_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// The least time between two snapshots that a replica fetches.
pub const INDEX_FETCH_PAUSE: Duration = Duration::from_millis(100);
/// How long a primary holds a replica's request for a newer search index.
pub const INDEX_OFFER_WAIT: Duration = Duration::from_secs(2);
/// How long a primary keeps the segments that it has offered to a replica which stops fetching.
pub const INDEX_OFFER_TTL: Duration = Duration::from_secs(10);
/// Writes wait for an indexer only while it makes progress at least this often.
pub const INDEXING_STALL_TIMEOUT: Ticks = millis(5000);
/// The minimum interval between two checkpoints of a search index.
pub const MIN_INDEX_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// A copy that has had no write for this long also rewrites search segments that have only a few
/// deleted documents.
pub const RECLAIM_DELAY: Duration = Duration::from_secs(5);
/// The interval between checks of the disk space that is left for search files.
pub const SEARCH_SPACE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long the indexer waits before it retries indexing, or proposes new fields again.
pub const INDEXING_RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// A search of an index that cannot catch up fails this long before its timeout, so that the client
/// learns the reason.
pub const SEARCH_STALL_MARGIN: Duration = Duration::from_millis(500);
/// The longest that a scroll or a point in time is kept without being used.
pub const MAX_KEEP_ALIVE: Duration = Duration::from_hours(24);
/// The minimum initial lifetime of a search context, whose first page has yet to be fetched.
pub const MIN_KEEP_ALIVE: Duration = Duration::from_secs(1);
/// The longest that a search context is kept for the fetch phase of an ordinary search.
pub const FETCH_CONTEXT_TTL: Duration = Duration::from_secs(60);
/// How long the Raft leader waits for a shard to index its documents under a new mapping, before it
/// asks again.
pub const REMAP_POLL_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause before it asks again after a failure.
pub const REMAP_RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How long a request that extends a mapping waits for searches to switch to it.
pub const REMAP_RESPONSE_WAIT: Duration = Duration::from_secs(5);
/// The interval between sweeps for expired search contexts.
pub const CONTEXT_SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// The default for how long a client's connection may be idle.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a connection is idle before TCP sends a keepalive probe.
pub const TCP_KEEPALIVE_TIME: Duration = Duration::from_secs(10);
/// How long TCP waits for a response before it repeats the probe.
pub const TCP_KEEPALIVE_INTERVAL: Duration = Duration::from_secs(3);
/// The number of consecutive unacknowledged probes that break a connection. It is generous because
/// even loopback loses a few percent of probes when both ends send thousands at once, and a broken
/// connection costs a lock waiter its position in the queue.
pub const TCP_KEEPALIVE_PROBES: u32 = 10;

/// The interval between keepalive frames on a connection between nodes.
pub const LINK_PING_INTERVAL: Duration = Duration::from_millis(500);
/// A connection or a handshake that receives nothing for this long is closed.
pub const LINK_TIMEOUT: Duration = Duration::from_millis(2500);
/// The initial delay before reconnecting to a peer.
pub const MIN_RECONNECT_BACKOFF: Duration = Duration::from_millis(10);
/// The reconnection delay doubles up to this.
pub const MAX_RECONNECT_BACKOFF: Duration = Duration::from_millis(200);
