//! The state that all tasks on one node share: concurrency limits and the shutdown signal.
//!
//! The tasks themselves are in `api::tasks`.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;

use crate::http::wire::error::{ApiError, Result};

pub(crate) struct LocalTasks {
    /// Each running task holds one permit.
    open: Arc<Semaphore>,
    /// Each running task that has a record holds one permit.
    recorded: Arc<Semaphore>,
    /// The record slots that this node last saw empty.
    pub empty_slots: Mutex<BTreeSet<u64>>,
    is_stopping: watch::Sender<bool>,
}

impl Default for LocalTasks {
    fn default() -> Self {
        Self {
            open: Semaphore::new(MAX_OPEN_TASKS as usize).into(),
            recorded: Semaphore::new(MAX_RECORDED_TASKS).into(),
            empty_slots: Mutex::default(),
            is_stopping: watch::Sender::new(false),
        }
    }
}

impl LocalTasks {
    /// Stops each task before its next batch, and waits up to [`STOP_TIMEOUT`] for all of them to
    /// record their outcomes.
    pub async fn stop_all(&self) {
        self.is_stopping.send_replace(true);
        timeout(STOP_TIMEOUT, self.open.acquire_many(MAX_OPEN_TASKS)).await.ok();
    }

    pub(crate) fn is_stopping(&self) -> bool {
        *self.is_stopping.borrow()
    }

    pub(crate) async fn stopping(&self) {
        self.is_stopping.subscribe().wait_for(|it| *it).await.ok();
    }

    pub(crate) fn open_permit(&self) -> Result<OwnedSemaphorePermit> {
        let permit = self.open.clone().try_acquire_owned();
        permit.map_err(|_| too_many_tasks("this node", MAX_OPEN_TASKS as usize))
    }

    pub(crate) fn record_permit(&self) -> Result<OwnedSemaphorePermit> {
        let permit = self.recorded.clone().try_acquire_owned();
        permit.map_err(|_| too_many_tasks("this node", MAX_RECORDED_TASKS))
    }
}

pub(crate) fn too_many_tasks(scope: &str, limit: usize) -> ApiError {
    let reason = format!("{scope} has reached its limit of {limit} running tasks");
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "es_rejected_execution_exception", reason)
}

/// The most tasks that may run on one node, with or without a record.
pub const MAX_OPEN_TASKS: u32 = 1024;
/// The most tasks with a record that may run on one node.
pub const MAX_RECORDED_TASKS: usize = 256;
/// How long a stopping node waits for its tasks to record their outcomes.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(5);
