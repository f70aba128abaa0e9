//! Counts the results of an update by query, a delete by query or a reindex, and builds the task's status and outcome
//! from them.

use std::time::Duration;

use hyper::StatusCode;
use pawl_proto::written::Effect;
use serde_json::{Map, Value, json};

use super::options::{JobKind, JobOptions};
use crate::http::api::tasks::{StopReason, Task, TaskOutcome};
use crate::http::wire::error::ApiError;
use crate::http::wire::response::ApiResponse;

#[derive(Debug, Default)]
pub(crate) struct ByQueryProgress {
    /// The number of matches at the start, capped at `max_docs`.
    pub total: u64,
    pub created: usize,
    pub updated: usize,
    pub deleted: usize,
    pub noops: usize,
    pub conflicts: usize,
    /// The number of conflicts after which the document was checked against the query again.
    pub retries: usize,
    pub batches: usize,
    pub throttled: Duration,
    pub failures: Vec<(StatusCode, Value)>,
    is_cancelled: bool,
}

impl ByQueryProgress {
    /// The number of documents that are known to have been changed.
    pub fn written(&self) -> usize {
        self.created + self.updated + self.deleted
    }

    /// The `status` of the task.
    pub fn status(&self) -> Value {
        self.counts().into()
    }

    /// Counts a write that succeeded.
    pub fn count(&mut self, effect: Effect) {
        *match effect {
            Effect::Noop => &mut self.noops,
            Effect::Deleted | Effect::NotFound => &mut self.deleted,
            Effect::Created => &mut self.created,
            Effect::Updated => &mut self.updated,
        } += 1;
    }

    /// Records the failure of one document.
    pub fn fail(&mut self, index: &str, id: &str, error: &ApiError) {
        let status = error.status();
        let entry = json!({ "index": index, "id": id, "cause": error.to_json(), "status": status.as_u16() });
        self.failures.push((status, entry));
    }

    /// The number of writes left before `max_docs` is reached. Documents that a script skips do not
    /// count.
    pub fn remaining_docs(&self, options: &JobOptions) -> usize {
        options.max_docs - self.written()
    }

    /// Whether the job goes on to another batch.
    pub fn can_continue(&self, options: &JobOptions) -> bool {
        self.remaining_docs(options) > 0 && self.failures.is_empty()
    }

    /// Waits until the task's rate allows a page with this many `documents` to start, and counts
    /// it. Returns the time spent waiting.
    pub async fn start_page(
        &mut self,
        task: &Task<'_>,
        documents: usize,
    ) -> Result<Duration, StopReason> {
        let (paused, resumed) = task.throttle(documents, self.status()).await;
        self.throttled += paused;
        resumed?;
        self.batches += 1;
        Ok(paused)
    }

    /// Ends the task, and returns the response for a waiting client.
    pub async fn finish(
        mut self,
        task: &Task<'_>,
        options: &JobOptions,
        result: Result<(), StopReason>,
        took: Duration,
    ) -> ApiResponse {
        self.is_cancelled = matches!(result, Err(StopReason::Cancelled));
        task.finish(self.status(), self.outcome(options.kind, result, took)).await
    }

    fn outcome(
        mut self,
        kind: JobKind,
        result: Result<(), StopReason>,
        took: Duration,
    ) -> TaskOutcome {
        let error = match result {
            Err(StopReason::Failed(error)) => Some(error),
            Err(StopReason::Cancelled) | Ok(()) => None,
        };
        if let Some(error) = &error {
            if self.written() == 0 && self.failures.is_empty() {
                return TaskOutcome::rejected(error);
            }
            let failure = json!({ "status": error.status().as_u16(), "cause": error.to_json() });
            self.failures.push((error.status(), failure));
        }

        // Clients retry on 429 and 503, which would run the script again on documents that are
        // already updated. So once anything has been written, those statuses become 500.
        let is_partial_or_unknown = self.failures.iter().any(|(status, _)| match status.as_u16() {
            429 | 503 => self.written() > 0,
            other => other == 500,
        });
        let status = match is_partial_or_unknown {
            true => StatusCode::INTERNAL_SERVER_ERROR,
            false => self.failures.iter().map(|it| it.0).max().unwrap_or(StatusCode::OK),
        };

        let mut response = Map::new();
        response.insert("took".into(), (took.as_millis() as u64).into());
        response.insert("timed_out".into(), false.into());
        response.extend(self.counts());
        if kind != JobKind::Reindex {
            response.shift_remove("created");
        }
        if kind == JobKind::Delete {
            response.shift_remove("updated");
        }
        let changed_nothing = self.written() == 0 && !is_partial_or_unknown;
        response.insert("failures".into(), self.failures.into_iter().map(|it| it.1).collect());
        TaskOutcome {
            status: status.as_u16(),
            response: Some(response.into()),
            error: error.map(|error| error.to_json_with_root()),
            changed_nothing,
        }
    }

    fn counts(&self) -> Map<String, Value> {
        let counts = [
            ("total", self.total.into()),
            ("updated", self.updated.into()),
            ("created", self.created.into()),
            ("deleted", self.deleted.into()),
            ("batches", self.batches.into()),
            ("version_conflicts", self.conflicts.into()),
            ("noops", self.noops.into()),
            ("retries", json!({ "bulk": self.retries, "search": 0 })),
            ("throttled_millis", (self.throttled.as_millis() as u64).into()),
            // The task fills these two in.
            ("requests_per_second", Value::Null),
            ("throttled_until_millis", 0.into()),
        ];
        let cancelled = self.is_cancelled.then(|| ("canceled", "by user request".into()));
        counts.into_iter().chain(cancelled).map(|(name, value)| (name.into(), value)).collect()
    }
}
