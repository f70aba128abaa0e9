//! The limits and intervals of tasks. All are measured on monotonic clocks.

use std::time::Duration;

/// The number of task records in a cluster, for running and completed tasks together. A task's
/// number determines its slot, so this value is part of the disk format.
pub const RECORD_SLOTS: u64 = 1024;
/// The size of the ids in one checkpoint. A batch is cut short to stay within it.
pub const MAX_IN_FLIGHT_BYTES: usize = 24 * 1024;
/// The size of the failures in a stored response and, separately, of the stored error.
pub const MAX_STORED_ERROR_BYTES: usize = 8 * 1024;

/// How long a record is kept after its last update.
pub const RESULT_TTL: Duration = Duration::from_hours(24);
/// How long a record is kept if its result has been delivered to a waiting client.
pub const DELIVERED_RESULT_TTL: Duration = Duration::from_mins(10);
/// How long a request with a waiting client runs before it gets a record.
pub const RECORD_DELAY: Duration = Duration::from_millis(500);
/// The longest wait between two pages, however low the rate is.
pub const MAX_PAUSE: Duration = pawl_cluster::timing::MAX_KEEP_ALIVE;
/// The interval between updates of a running task's record.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// The interval between reads of a record that is being watched.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A task whose node is down is declared failed when its record has not changed for this long.
pub const DOWN_NODE_TIMEOUT: Duration = Duration::from_secs(5);
/// Like [`DOWN_NODE_TIMEOUT`], for a task whose node is up.
pub const UP_NODE_TIMEOUT: Duration = Duration::from_secs(20);
/// The minimum timeout for updating a record, however short the request's timeout is. It is long
/// enough to outlast a Raft election.
pub const MIN_STORE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the response of a finished task waits for the final update of its record.
pub const MAX_RESPONSE_DELAY: Duration = Duration::from_secs(2);
