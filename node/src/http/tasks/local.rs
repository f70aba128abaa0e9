//! What the tasks of one node share.

use std::sync::Arc;

use hyper::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;

use super::limits::{MAX_OPEN_TASKS, MAX_RECORDED_TASKS, STOP_TIMEOUT};
use super::slots::SlotAllocator;
use crate::http::error::{ApiError, Result};

pub(in crate::http) struct LocalTasks {
    open: Arc<Semaphore>,
    recorded: Arc<Semaphore>,
    pub(super) slots: SlotAllocator,
    is_stopping: watch::Sender<bool>,
}

impl Default for LocalTasks {
    fn default() -> Self {
        Self {
            open: Semaphore::new(MAX_OPEN_TASKS as usize).into(),
            recorded: Semaphore::new(MAX_RECORDED_TASKS).into(),
            slots: SlotAllocator::default(),
            is_stopping: watch::Sender::new(false),
        }
    }
}

impl LocalTasks {
    /// Stops each task before its next batch, and waits until all have recorded their outcomes.
    pub async fn stop_all(&self) {
        self.is_stopping.send_replace(true);
        timeout(STOP_TIMEOUT, self.open.acquire_many(MAX_OPEN_TASKS)).await.ok();
    }

    pub(super) fn is_stopping(&self) -> bool {
        *self.is_stopping.borrow()
    }

    pub(super) async fn stopping(&self) {
        self.is_stopping.subscribe().wait_for(|it| *it).await.ok();
    }

    pub(super) fn open_permit(&self) -> Result<OwnedSemaphorePermit> {
        let permit = self.open.clone().try_acquire_owned();
        permit.map_err(|_| too_many_tasks("this node", MAX_OPEN_TASKS as usize))
    }

    pub(super) fn record_permit(&self) -> Result<OwnedSemaphorePermit> {
        let permit = self.recorded.clone().try_acquire_owned();
        permit.map_err(|_| too_many_tasks("this node", MAX_RECORDED_TASKS))
    }
}

pub(super) fn too_many_tasks(scope: &str, limit: usize) -> ApiError {
    let reason = format!("{scope} has reached its limit of {limit} running tasks");
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "es_rejected_execution_exception", reason)
}
