//! Tasks: requests that go on without their client, and that any node can show and cancel.
//!
//! A handler is [detached](detach) from its connection, and [starts](start) a [`Task`]. The task has
//! a [`record`] in the internal index ([`store`]), which its node updates once a second and at a
//! [checkpoint](Task::checkpoint) before each batch of writes. A checkpoint lists the documents
//! about to be written. Every update is a compare-and-set, which gives these guarantees:
//!
//! | event | effect |
//! | --- | --- |
//! | Any node sets the cancelled flag. | The next checkpoint conflicts and finds the flag, so no further batch starts. |
//! | An [`observer`] finds the task's node dead, and records a failure. | The record has the counts up to the last checkpoint and the writes in flight. If the node was only slow, its next checkpoint conflicts and the task stops, so the report is still true. |
//!
//! A request whose client waits, and that has no idempotency [`key`], gets a record only if it lasts
//! longer than [`limits::RECORD_DELAY`]. So short requests cost no extra write.
//!
//! A task with a key also leaves a [`marker`] in its indices, so that a copy of them rejects a repeat.
//!
//! Nothing here knows what a task does. Its status and its response are opaque JSON.

mod detached;
mod handlers;
mod key;
mod launch;
mod limits;
mod marker;
mod observer;
mod record;
mod render;
mod runner;
mod slots;
mod store;

pub(crate) use detached::{DetachedRequest, detach};
pub(crate) use handlers::{cancel, get, list};
pub(crate) use key::TaskTarget;
pub(crate) use launch::{StartResult, start};
pub(crate) use marker::is_marker;
pub(crate) use record::{InFlightWrites, TaskOutcome};
pub(crate) use runner::{StopReason, Task, TaskSpec};
