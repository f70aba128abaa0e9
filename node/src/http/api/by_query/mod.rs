//! `_update_by_query` and `_delete_by_query`.
//!
//! The job reads the matches of the query one page at a time. It writes each document on the
//! condition that its stamp has not changed since it matched, so a document is only ever modified
//! in a state that matched the query. If the condition fails, `conflicts` decides what follows:
//! abort, count the conflict and proceed, or check the document against the query again and retry.
//!
//! The request as a whole is not atomic. It runs as a [task](super::tasks), which checkpoints
//! before each batch of writes, so that it can be cancelled and can report what it did if its node
//! fails.
//!
//! `config` parses the request. The other files also serve [`reindex`](super::reindex): `options`
//! parses the common options, `matches` pages through the matching documents, and `progress` counts
//! the results and builds the response.

mod config;
mod matches;
mod options;
mod progress;

use std::collections::VecDeque;
use std::sync::Arc;

use pawl_cluster::{DocumentResponse, IndexTarget};
use pawl_proto::operation::Condition;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{Operation, Rejection, Stamp};
use tokio::time::Instant;

pub(super) use config::parse_script;
pub(super) use matches::{Match, MatchCursor};
pub(super) use options::{ConflictPolicy, JobKind, JobOptions};
pub(super) use progress::ByQueryProgress;

use self::config::ByQueryConfig;
use super::document;
use super::tasks::{
    self, DetachedRequest, InFlightWrites, StartResult, StopReason, Task, TaskSpec, TaskTarget,
};
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::resource::UrlParts;
use crate::http::wire::response::ApiResponse;

struct ByQueryJob<'a> {
    api: &'a Api,
    task: &'a Task<'a>,
    config: &'a ByQueryConfig,
    progress: ByQueryProgress,
    /// When the current series of conflicts began. A successful write resets it, and retries stop
    /// once it is older than the timeout.
    conflicting_since: Option<Instant>,
}

pub(crate) async fn by_query(
    api: &Api,
    request: Request<'_>,
    url: UrlParts<'_>,
    is_delete: bool,
) -> Result<ApiResponse> {
    let target = TaskTarget {
        names: url.index.unwrap_or("_all").into(),
        doc_type: url.doc_type.map(String::from),
    };
    tasks::detach(api, request, |detached| handle(detached, target, is_delete)).await
}

async fn handle(
    detached: Arc<DetachedRequest>,
    target: TaskTarget,
    is_delete: bool,
) -> Result<ApiResponse> {
    let start = Instant::now();
    let api = &detached.api;
    let mut request = detached.request();
    let url =
        UrlParts { index: Some(&target.names), doc_type: target.doc_type.as_deref(), id: None };
    let (config, scope, raw_body) =
        ByQueryConfig::from_request(api, &mut request, url, is_delete).await?;
    let mut matches =
        MatchCursor::open(api, scope, raw_body, &config.job, request.reservation).await?;

    let name = if is_delete { "delete-by-query" } else { "update-by-query" };
    let spec = TaskSpec {
        action: config.job.kind.action(),
        description: format!("{name} [{}]", target.names),
        target,
        read_indices: Vec::new(),
        rate: config.job.rate,
        written_indices: matches.index_names(),
        status: ByQueryProgress::default().status(),
        wait_for_completion: config.job.wait_for_completion,
        timeout: config.job.writes.timeout,
    };
    let task = match tasks::start(&detached, &spec).await? {
        StartResult::New(task) => task,
        StartResult::Repeat(response) => return Ok(response),
    };

    let mut job = ByQueryJob {
        api,
        task: &task,
        config: &config,
        progress: ByQueryProgress::default(),
        conflicting_since: None,
    };
    let result = task.supervise(job.run(&mut matches)).await;
    drop(matches);
    Ok(job.progress.finish(&task, &config.job, result, start.elapsed()).await)
}

impl ByQueryJob<'_> {
    async fn run(&mut self, matches: &mut MatchCursor<'_>) -> std::result::Result<(), StopReason> {
        self.task.write_markers(&matches.partitions()).await?;
        let mut retries_before = 0;
        while self.progress.can_continue(&self.config.job) {
            let mut page = matches.next_page().await?;
            self.progress.total = matches.total().min(self.config.job.max_docs as u64);
            if page.is_empty() {
                // If other writers won every document that matched, more may have started to match
                // in the meantime. Search again.
                let lost_all_races = self.progress.written() + self.progress.noops == 0
                    && self.progress.retries > retries_before;
                if !lost_all_races {
                    break;
                }
                retries_before = self.progress.retries;
                matches.restart();
                continue;
            }

            // Time spent throttled does not count towards the timeout for conflicts.
            let paused = self.progress.start_page(self.task, page.len()).await?;
            self.conflicting_since = self.conflicting_since.map(|since| since + paused);
            while !page.is_empty() && self.progress.can_continue(&self.config.job) {
                let batch = self.next_batch(&mut page).await?;
                let changed = self.write(batch, matches).await?;
                // The writer that changed these documents is probably changing others on the page
                // too, so recheck the whole remainder.
                if !changed.is_empty() {
                    self.progress.retries += changed.len();
                    page = matches.recheck(changed.into_iter().chain(page).collect()).await?;
                }
            }
        }
        Ok(())
    }

    /// Takes the next batch from a page, after recording its ids in the task's checkpoint.
    async fn next_batch(
        &mut self,
        page: &mut VecDeque<Match>,
    ) -> std::result::Result<Vec<Match>, StopReason> {
        let mut in_flight = InFlightWrites::default();
        let fits = |it: &&Match| in_flight.try_add(&it.index, it.doc_type(), &it.stored.id);
        let count = page
            .iter()
            .take(self.progress.remaining_docs(&self.config.job))
            .take_while(fits)
            .count();
        self.task.checkpoint(self.progress.status(), in_flight).await?;
        Ok(page.drain(..count).collect())
    }

    /// Writes a batch and counts the outcomes. Returns the documents that conflicted and should be
    /// rechecked.
    async fn write(
        &mut self,
        batch: Vec<Match>,
        matches: &mut MatchCursor<'_>,
    ) -> Result<VecDeque<Match>> {
        let requests = batch.iter().map(|it| self.write_request(it)).collect();
        let responses = self
            .api
            .client
            .execute(requests, self.config.job.writes, &self.api.client.new_reservation())
            .await;

        let mut changed = VecDeque::new();
        let mut script_error = None;
        let conflicting_since = *self.conflicting_since.get_or_insert_with(Instant::now);
        let may_retry = conflicting_since.elapsed() <= self.config.job.writes.timeout;
        for (document, response) in batch.into_iter().zip(responses) {
            let progress = &mut self.progress;
            match response.result.as_ref().map(|(outcome, _)| &outcome.kind) {
                Ok(Some(Kind::Written(written))) => {
                    progress.count(written.effect());
                    matches.record_handled(&document);
                    self.conflicting_since = None;
                }
                Ok(Some(Kind::Rejected(Rejection {
                    reason: Some(Reason::Conflict(_) | Reason::DocumentMissing(_)),
                }))) => match self.config.job.conflicts {
                    ConflictPolicy::Retry if may_retry => changed.push_back(document),
                    ConflictPolicy::Proceed => {
                        progress.conflicts += 1;
                        matches.record_handled(&document);
                    }
                    ConflictPolicy::Abort | ConflictPolicy::Retry => {
                        progress.conflicts += 1;
                        record_failure(progress, &document, response);
                    }
                },
                Ok(Some(Kind::Rejected(Rejection {
                    reason: Some(Reason::ScriptFailed(cause)),
                }))) => {
                    script_error.get_or_insert(ApiError::script_exception(cause.clone()));
                }
                Ok(Some(Kind::Rejected(Rejection { reason: Some(Reason::Malformed(cause)) }))) => {
                    script_error.get_or_insert(ApiError::illegal_argument(cause));
                }
                _ => record_failure(progress, &document, response),
            }
        }
        script_error.map_or(Ok(changed), Err)
    }

    fn write_request(
        &self,
        Match { index, stored, partition }: &Match,
    ) -> pawl_cluster::DocumentRequest {
        let operation = Operation {
            doc_type: stored.doc_type.clone(),
            id: stored.id.clone(),
            routing: stored.routing.clone(),
            action: Some(self.config.action.clone()),
            condition: Some(Condition::Stamp(Stamp { term: stored.term, seq_no: stored.seq_no })),
            refresh: self.config.job.should_refresh.then_some(true),
            ..Operation::default()
        };
        pawl_cluster::DocumentRequest {
            index: index.clone(),
            target: IndexTarget::Index(partition.index),
            operation,
        }
    }
}

fn record_failure(progress: &mut ByQueryProgress, document: &Match, response: DocumentResponse) {
    let Match { index, stored, .. } = document;
    let url = UrlParts { index: Some(index), doc_type: document.doc_type(), id: Some(&stored.id) };
    let condition = Condition::Stamp(Stamp { term: stored.term, seq_no: stored.seq_no });
    progress.fail(
        index,
        &stored.id,
        &document::conditional_write_error(url, Some(condition), response),
    );
}
