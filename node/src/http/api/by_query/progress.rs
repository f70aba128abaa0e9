//! Counts the results of an update or delete by query, and builds the task's status and outcome
//! from them.

use std::time::Duration;

use hyper::StatusCode;
use serde_json::{Map, Value, json};

use super::config::ByQueryConfig;
use crate::http::api::tasks::{StopReason, TaskOutcome};

#[derive(Debug, Default)]
pub(super) struct ByQueryProgress {
    /// The number of matches at the start, capped at `max_docs`.
    pub total: u64,
    pub updated: usize,
    pub deleted: usize,
    pub noops: usize,
    pub conflicts: usize,
    /// The number of conflicts after which the document was checked against the query again.
    pub retries: usize,
    pub batches: usize,
    pub throttled: Duration,
    pub failures: Vec<(StatusCode, Value)>,
    pub is_cancelled: bool,
}

impl ByQueryProgress {
    /// The number of documents that are known to have been changed.
    pub fn written(&self) -> usize {
        self.updated + self.deleted
    }

    /// The `status` of the task.
    pub fn status(&self, config: &ByQueryConfig) -> Value {
        let mut status = self.counts(config);
        status.insert("created".into(), 0.into());
        status.into()
    }

    pub fn outcome(
        mut self,
        config: &ByQueryConfig,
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
        response.extend(self.counts(config));
        if config.is_delete() {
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

    fn counts(&self, config: &ByQueryConfig) -> Map<String, Value> {
        let counts = [
            ("total", self.total.into()),
            ("updated", self.updated.into()),
            ("deleted", self.deleted.into()),
            ("batches", self.batches.into()),
            ("version_conflicts", self.conflicts.into()),
            ("noops", self.noops.into()),
            ("retries", json!({ "bulk": self.retries, "search": 0 })),
            ("throttled_millis", (self.throttled.as_millis() as u64).into()),
            ("requests_per_second", config.rate.unwrap_or(-1.0).into()),
            ("throttled_until_millis", 0.into()),
        ];
        let cancelled = self.is_cancelled.then(|| ("canceled", "by user request".into()));
        counts.into_iter().chain(cancelled).map(|(name, value)| (name.into(), value)).collect()
    }
}
