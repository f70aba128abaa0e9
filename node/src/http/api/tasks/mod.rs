//! Tasks: long-running requests that outlive their connection, and that any node can report on and
//! cancel.
//!
//! A task runs on the node that received the request, and does not move if that node fails. The
//! goal is that a client can always find out what a task did, even after such a failure. This
//! module does not know what a task does: its status and its response are opaque JSON.
//!
//! # Records and checkpoints
//!
//! A handler is [detached](detach) from its connection, and [starts](start) a [`Task`]. The task
//! has a record in an internal index, which its node updates once a second, and at a
//! [checkpoint](Task::checkpoint) before each batch of writes. A checkpoint holds the counts so far
//! and the ids of the documents about to be written. Every update of a record is a compare-and-set,
//! so the record also acts as a fence:
//!
//! | event | effect |
//! | --- | --- |
//! | Any node sets the cancelled flag. | The next checkpoint conflicts and finds the flag, so no further batch starts. |
//! | Any node changes the rate. | The next update conflicts, and adopts the new rate. |
//! | An observer decides that the task's node is dead, and records a failure. | The record has the counts up to the last checkpoint, and the writes in flight. If the node was only slow, its next checkpoint conflicts and the task stops, so the report remains true. |
//!
//! There is no background monitor. An observer is any request that reads the task.
//!
//! If the client waits for the response and sends no idempotency key, the task gets a record only
//! after [`limits::RECORD_DELAY`]. So a short request costs no extra write.
//!
//! # Idempotency keys
//!
//! A key maps to a task id through a write-once value. A retry finds that task, and returns its id
//! or its result instead of running again. The exception is a task that failed without changing
//! anything, which a retry replaces with a new attempt. A task with a key also leaves a marker in
//! its indices, so that a restored or imported copy of them rejects a retry.
//!
//! # Files
//!
//! | file | job |
//! | --- | --- |
//! | `detached`, `launch` | Detach a request, and start its task or find the earlier one. |
//! | `runner` | The running task: heartbeats, checkpoints and the final outcome. |
//! | `observer` | Reads and cancels tasks from any node, and detects failed ones. |
//! | `handlers`, `render` | The `_tasks` API. |
//! | `reshaping` | Shows splits and changes of mapping as tasks. |
//! | `record`, `store`, `slots` | The record, its storage, and the choice of a slot for it. |
//! | `key`, `marker` | Idempotency keys. |
//! | `limits` | Sizes and intervals. |

mod detached;
mod handlers;
mod key;
mod launch;
mod limits;
mod marker;
mod observer;
mod record;
mod render;
mod reshaping;
mod runner;
mod slots;
mod store;

pub(crate) use detached::{DetachedRequest, detach};
pub(crate) use handlers::{cancel, get, list, parse_rate, rethrottle};
pub(crate) use key::TaskTarget;
pub(crate) use launch::{StartResult, start};
pub(crate) use marker::is_marker;
pub(crate) use record::{InFlightWrites, TaskOutcome};
pub(crate) use runner::{StopReason, Task, TaskSpec};
