//! Reads, awaits and changes tasks from any node, and records the failure of tasks whose node died.
//!
//! A task is declared failed if its node has restarted, or if its record stays unchanged for too
//! long while an observer watches it. The wall clock only decides whether a record is worth
//! watching, so clock skew cannot fail a healthy task.

use std::time::Duration;

use tokio::time::sleep;

use super::limits::{DOWN_NODE_TIMEOUT, POLL_INTERVAL, UP_NODE_TIMEOUT};
use super::record::{TaskId, TaskRecord};
use super::store::{StoredRecord, TaskStore, has_restarted};
use crate::http::context::Api;
use crate::http::wire::error::Result;

pub(super) struct TaskObserver<'a> {
    api: &'a Api,
    store: TaskStore,
}

impl<'a> TaskObserver<'a> {
    pub fn new(api: &'a Api, timeout: Duration) -> Self {
        Self { api, store: TaskStore::new(api, timeout) }
    }

    /// Returns all records as stored. One that appears to be running may belong to a dead node.
    pub async fn stored(&self) -> Result<Vec<TaskRecord>> {
        Ok(self.store.all().await?.into_iter().map(|entry| entry.record).collect())
    }

    /// Returns the task's current state. If the record looks stale, this waits until it either
    /// advances or is declared failed.
    pub async fn find(&self, id: TaskId) -> Result<Option<TaskRecord>> {
        self.watch(id, false).await
    }

    /// Waits for the task to end, and returns its record, or `None` if the record is gone by then.
    pub async fn wait(&self, id: TaskId) -> Result<Option<TaskRecord>> {
        self.watch(id, true).await
    }

    /// Sets the cancelled flag, and returns the record if the task is still running.
    pub async fn cancel(&self, id: TaskId) -> Result<Option<TaskRecord>> {
        loop {
            let entry = self.store.get(id).await?.filter(|it| it.record.outcome.is_none());
            let Some(StoredRecord { mut record, stamp }) = entry else { return Ok(None) };
            let was_cancelled = std::mem::replace(&mut record.is_cancelled, true);
            if was_cancelled || self.store.put(&record, Some(stamp)).await?.is_some() {
                return Ok(Some(record));
            }
        }
    }

    /// Changes the rate, and returns the record if the task is still running.
    pub async fn rethrottle(&self, id: TaskId, rate: Option<f64>) -> Result<Option<TaskRecord>> {
        loop {
            let entry = self.store.get(id).await?.filter(|it| it.record.outcome.is_none());
            let Some(StoredRecord { mut record, stamp }) = entry else { return Ok(None) };
            record.set_rate(rate);
            if self.store.put(&record, Some(stamp)).await?.is_some() {
                return Ok(Some(record));
            }
        }
    }

    async fn watch(&self, id: TaskId, until_end: bool) -> Result<Option<TaskRecord>> {
        let mut last_seen_ms = None;
        // Counts only the sleeps, so that time spent waiting for a Raft leader does not count
        // against the task.
        let mut unchanged_for = Duration::ZERO;
        loop {
            // A task archives its outcome before it deletes its record, so reading in the opposite
            // order cannot miss both.
            let Some(StoredRecord { mut record, stamp }) = self.store.get(id).await? else {
                return Ok(self.store.archived(id).await?);
            };
            if record.outcome.is_some() {
                return Ok(Some(record));
            }

            // `running_ms` grows with each heartbeat, but not when another node sets the cancelled
            // flag.
            let has_advanced = last_seen_ms.is_some_and(|it| it != record.running_ms);
            last_seen_ms = Some(record.running_ms);
            if has_advanced {
                unchanged_for = Duration::ZERO;
            }

            // Declare the task failed with a compare-and-set. If the record has changed in the
            // meantime, read it again.
            let status = self.api.client.local_status().await?;
            let is_up = status.running.contains(&id.node());
            let limit = if is_up { UP_NODE_TIMEOUT } else { DOWN_NODE_TIMEOUT };
            if has_restarted(&status.catalog, &record) || unchanged_for >= limit {
                record.mark_interrupted();
                if self.store.put(&record, Some(stamp)).await?.is_some() {
                    tracing::warn!(task = %id, "a task was interrupted by the loss of its node");
                    return Ok(Some(record));
                }
                continue;
            }

            if !until_end && (has_advanced || (is_up && self.looks_recent(&record))) {
                return Ok(Some(record));
            }
            sleep(POLL_INTERVAL).await;
            unchanged_for += POLL_INTERVAL;
        }
    }

    fn looks_recent(&self, record: &TaskRecord) -> bool {
        let saved_ms = record.started_ms.saturating_add(record.running_ms);
        Duration::from_millis(self.api.client.wall_ms().abs_diff(saved_ms)) < UP_NODE_TIMEOUT
    }
}
