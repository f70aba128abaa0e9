//! Reads, awaits and cancels tasks from any node, and records the failure of those whose node died.
//!
//! A task has failed when its node has restarted, or when its record stays unchanged while an
//! observer watches it. The wall clock only decides whether to watch.

use std::time::Duration;

use tokio::time::sleep;

use super::limits::{POLL, SILENCE_WHILE_DOWN, SILENCE_WHILE_UP};
use super::record::{Record, TaskId};
use super::store::{Entry, Store, has_restarted};
use crate::http::Api;
use crate::http::error::Result;

pub(super) struct Observer<'a> {
    api: &'a Api,
    store: Store,
}

impl<'a> Observer<'a> {
    pub fn new(api: &'a Api, timeout: Duration) -> Self {
        Self { api, store: Store::new(api, timeout) }
    }

    /// All records as they are stored. Any that is running may be of a dead node.
    pub async fn stored(&self) -> Result<Vec<Record>> {
        Ok(self.store.all().await?.into_iter().map(|entry| entry.record).collect())
    }

    /// The task's present state.
    pub async fn find(&self, id: TaskId) -> Result<Option<Record>> {
        self.watch(id, false).await
    }

    /// The task's state when it has ended. `None` if its record is gone by then.
    pub async fn wait(&self, id: TaskId) -> Result<Option<Record>> {
        self.watch(id, true).await
    }

    /// Sets the cancelled flag, and returns the record if the task is still running.
    pub async fn cancel(&self, id: TaskId) -> Result<Option<Record>> {
        loop {
            let entry = self.store.get(id).await?.filter(|it| it.record.outcome.is_none());
            let Some(Entry { mut record, stamp }) = entry else { return Ok(None) };
            let was_cancelled = std::mem::replace(&mut record.is_cancelled, true);
            if was_cancelled || self.store.put(&record, Some(stamp)).await?.is_some() {
                return Ok(Some(record));
            }
        }
    }

    async fn watch(&self, id: TaskId, until_end: bool) -> Result<Option<Record>> {
        let mut last_seen_ms = None;
        // Counts only the sleeps, so that time without a Raft leader is not held against the task.
        let mut silence = Duration::ZERO;
        loop {
            // A task archives its outcome before it deletes its record, so this order misses none.
            let Some(Entry { mut record, stamp }) = self.store.get(id).await? else {
                return Ok(self.store.archived(id).await?);
            };
            if record.outcome.is_some() {
                return Ok(Some(record));
            }
            let has_advanced = last_seen_ms.is_some_and(|it| it != record.running_ms);
            last_seen_ms = Some(record.running_ms);
            if has_advanced {
                silence = Duration::ZERO;
            }
            let status = self.api.client.local_status().await?;
            let is_up = status.running.contains(&id.node());
            let limit = if is_up { SILENCE_WHILE_UP } else { SILENCE_WHILE_DOWN };
            if has_restarted(&status.catalog, &record) || silence >= limit {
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
            sleep(POLL).await;
            silence += POLL;
        }
    }

    fn looks_recent(&self, record: &Record) -> bool {
        let saved_ms = record.started_ms.saturating_add(record.running_ms);
        Duration::from_millis(self.api.client.wall_ms().abs_diff(saved_ms)) < SILENCE_WHILE_UP
    }
}
