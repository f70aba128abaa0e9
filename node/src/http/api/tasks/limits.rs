//! The limits and intervals of tasks. All are measured on monotonic clocks.

use std::time::Duration;

/// The records of a cluster, of running and of completed tasks. A task's number determines its slot,
/// so this is part of the disk format.
pub const RECORD_SLOTS: u64 = 1024;
/// The ids in one checkpoint. A batch ends early to keep within this.
pub const MAX_IN_FLIGHT_BYTES: usize = 24 * 1024;
/// The failures in a stored response, and again its error.
pub const MAX_STORED_ERROR_BYTES: usize = 8 * 1024;

/// How long a record is kept after its last update.
pub const RESULT_TTL: Duration = Duration::from_hours(24);
/// The same for a task whose client has waited for its answer.
pub const DELIVERED_RESULT_TTL: Duration = Duration::from_mins(10);
/// How long a request with a waiting client runs before it gets a record.
pub const RECORD_DELAY: Duration = Duration::from_millis(500);
/// Between updates of a running task's record.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Between reads of a record that is being watched.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A task whose node is down has failed when its record has not changed for this long.
pub const DOWN_NODE_TIMEOUT: Duration = Duration::from_secs(5);
/// The same for a task whose node is up.
pub const UP_NODE_TIMEOUT: Duration = Duration::from_secs(20);
/// However short a request's timeout, updates of its record wait this long, to outlast an election.
pub const MIN_STORE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a finished task's answer waits for its record to be updated.
pub const MAX_RESPONSE_DELAY: Duration = Duration::from_secs(2);
