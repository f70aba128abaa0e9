//! Every interval and deadline. No promise rests on any of them: they decide only how soon a
//! fault is noticed, and when a lease ends.

use std::ops::{Add, Sub};
use std::time::Duration;

/// The time between two ticks of the state machine.
pub const TICK: Duration = Duration::from_millis(50);

/// A number of ticks, or as a moment the number since the node started.
///
/// Only ticks that the node lived through count, so one that wakes from a pause does not blame
/// the silence on its peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

impl Ticks {
    /// The fewest ticks that last at least `duration`.
    pub const fn at_least(duration: Duration) -> Self {
        let ticks = duration.as_millis().div_ceil(TICK.as_millis());
        Self(if ticks > u32::MAX as u128 { u32::MAX as u64 } else { ticks as u64 })
    }

    /// Whether something that happens every `period` happens at this moment.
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

/// Between heartbeats, both Raft's and those between all members.
pub const HEARTBEAT_INTERVAL: Ticks = millis(100);
/// A peer that is silent for this long is down.
pub const PEER_TIMEOUT: Ticks = millis(1500);
/// A peer that has been up for this long may be given work just to even the load.
pub const MIN_UPTIME_FOR_REBALANCE: Ticks = millis(5000);
/// A restarted node waits this much longer for a silent member before it takes part in Raft. The
/// member may need [`LINK_TIMEOUT`] to notice that its connection to the last run is dead.
pub const REJOIN_TIMEOUT: Ticks = millis(3000);
/// The shortest Raft election timeout.
pub const MIN_ELECTION_TIMEOUT: Ticks = millis(1000);
/// The bound on Raft's election timeouts.
pub const MAX_ELECTION_TIMEOUT: Ticks = millis(1700);
/// When the Raft leader is known to be gone, the voters stand for election this far apart.
pub const ELECTION_STAGGER: Ticks = millis(150);
/// Before a small message that got no answer is sent again.
pub const RETRY_INTERVAL: Ticks = millis(250);
/// Before a large one is. A broken connection does not wait for this.
pub const RESEND_INTERVAL: Ticks = millis(1000);
/// The wait doubles with each resend, up to this.
pub const MAX_RESEND_INTERVAL: Ticks = millis(4000);
/// The longest that committed entries wait for more, before they go to the table.
pub const MAX_APPLY_DELAY: Ticks = millis(500);
/// A copy that owes an acknowledgement and makes no progress for this long has failed.
pub const REPLICA_STALL_TIMEOUT: Ticks = millis(8000);
/// A primary that has been unable to commit for this long resigns.
pub const RESIGN_TIMEOUT: Ticks = millis(2000);
/// An answer that is still not safe after this long is dropped. Its request will come again.
pub const PENDING_REPLY_TTL: Ticks = millis(10_000);
/// However short its timeout, a request that was sent gets this long to be answered.
pub const REPLY_GRACE_PERIOD: Ticks = millis(1000);
/// How long statistics wait for a node.
pub const STATS_TIMEOUT: Ticks = millis(2000);
/// Between looks at the free disk space, steps of the scrubber, and retries on a full disk.
pub const DISK_POLL_INTERVAL: Ticks = millis(250);
/// A disk is stalled when a write to the journal has waited this long for its sync.
pub const JOURNAL_STALL_TIMEOUT: Ticks = millis(3000);
/// And when the table has finished none of its writes for this long.
pub const TABLE_STALL_TIMEOUT: Ticks = millis(15_000);
/// It counts as sound again once it has kept within half of those times for this long.
pub const DISK_RECOVERY_PERIOD: Ticks = millis(3000);
/// Between flushes of the table, however little it has buffered. Deletes free space only after one.
pub const TABLE_FLUSH_INTERVAL: Ticks = millis(5000);
/// A table that has had no flush for this long is idle, and is merged for less gain.
pub const TABLE_IDLE_TIMEOUT: Ticks = millis(7000);
/// Between requests for a row that no other copy had when it was last asked for.
pub const LOST_ROW_RETRY_INTERVAL: Ticks = millis(5000);
/// Conflicts are counted in spans of this length, of which the last two are shown.
pub const CONTENTION_WINDOW: Ticks = millis(300_000);
/// How long a lane keeps its log for a backup that has read a page of it.
pub const BACKUP_LOG_RETENTION: Ticks = millis(30_000);
/// Between warnings that a node's wall clock is wrong.
pub const CLOCK_WARNING_INTERVAL: Ticks = millis(60_000);
/// A lane with rows that wait to be purged logs its retention clock at least this often.
pub const RETENTION_RECORD_INTERVAL: Ticks = millis(300_000);
/// How long a stopping node tries to hand its roles over.
pub const HANDOVER_TIMEOUT: Ticks = millis(5000);

/// How long a stopping node waits for its open requests.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a request waits, unless it says.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// And a request about the cluster or an index.
pub const ADMIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a node is down before its copies are rebuilt elsewhere, unless configured.
pub const REBUILD_DELAY: Duration = Duration::from_secs(60);
/// How long a tombstone is kept, unless the index says.
pub const GC_DELETES: Duration = Duration::from_secs(60);
/// How long an idempotency key is remembered, unless the index says.
pub const IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);

/// A wall clock that is further than this from the other members' clocks is taken to be wrong.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(5);

/// Between attempts to start on a full disk.
pub const START_RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// The scrubber rests this long after a start, and between two passes over the files.
pub const SCRUB_PAUSE: Duration = Duration::from_secs(20);
/// A lone node with an empty data folder listens this long before it founds a cluster, in case the
/// members of an existing one are dialling it.
pub const BOOTSTRAP_DELAY: Duration = Duration::from_millis(600);
/// Before a node says what it is waiting for, or looks for other members to ask for admission.
pub const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);
/// Between greetings to the seeds, while some member cannot be reached.
pub const SEED_RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The time to live of a lease, unless the request says.
pub const DEFAULT_LEASE_TTL: Duration = Duration::from_secs(30);
/// The longest time to live of a lease or a lock document.
pub const MAX_LEASE_TTL: Duration = Duration::from_hours(7 * 24);
/// The longest that one request may wait for a lock.
pub const MAX_LOCK_WAIT: Duration = Duration::from_hours(24);
/// What the leader adds to each time to live, in case its clock is faster than the holder's.
pub const LEASE_MARGIN_PERCENT: u64 = 1;

/// How long a primary's writes wait to be indexed, if no search asks for them.
pub const PRIMARY_INDEXING_DELAY: Duration = Duration::from_secs(1);
/// How long a replica's do.
pub const REPLICA_INDEXING_DELAY: Duration = Duration::from_secs(5);
/// The least time between two bookmarks of a search index.
pub const MIN_INDEX_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// On a busy node, the indexing of replicas rests this many times as long as it works.
pub const REPLICA_THROTTLE_FACTOR: u32 = 19;
/// That rest ends when the node has had no write or search for this long.
pub const REPLICA_THROTTLE_IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// A copy that has had no write for this long rewrites segments with few deleted documents too.
pub const RECLAIM_DELAY: Duration = Duration::from_secs(5);
/// Between looks at the disk space that is left for search files.
pub const SEARCH_SPACE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Before indexing is tried again, or new fields are proposed again.
pub const INDEXING_RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// A search of an index that cannot catch up is told the reason this long before its timeout.
pub const SEARCH_STALL_MARGIN: Duration = Duration::from_millis(500);
/// The longest that a scroll or a point in time is kept without being used.
pub const MAX_KEEP_ALIVE: Duration = Duration::from_hours(24);
/// The least that one is kept at first, since its first page has yet to be fetched from it.
pub const MIN_KEEP_ALIVE: Duration = Duration::from_secs(1);
/// The longest that a view waits for the fetch of an ordinary search.
pub const FETCH_CONTEXT_TTL: Duration = Duration::from_secs(60);
/// Between looks for those that have expired.
pub const CONTEXT_SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// How long a client's connection may be silent, unless configured.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// Before TCP probes a silent connection.
pub const TCP_KEEPALIVE_TIME: Duration = Duration::from_secs(10);
/// Before it repeats a probe that got no answer.
pub const TCP_KEEPALIVE_INTERVAL: Duration = Duration::from_secs(3);
/// The connection is broken when so many in a row get none. Probes are lost even on loopback, some
/// in a hundred when both ends send thousands at once, and each break costs a waiter its place.
pub const TCP_KEEPALIVE_PROBES: u32 = 10;

/// Between signs of life on a connection.
pub const LINK_PING_INTERVAL: Duration = Duration::from_millis(500);
/// A connection or a handshake with no sign of life for this long is given up.
pub const LINK_TIMEOUT: Duration = Duration::from_millis(2500);
/// The first wait before dialling again.
pub const MIN_RECONNECT_BACKOFF: Duration = Duration::from_millis(10);
/// That wait doubles, up to this.
pub const MAX_RECONNECT_BACKOFF: Duration = Duration::from_millis(200);
