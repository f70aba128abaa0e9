//! `_update_by_query` and `_delete_by_query`.
//!
//! The [`matches`] of the query are read a page at a time, and each is written on the condition that
//! it has not changed since. So a document is only ever written in a state that matched.

mod matches;
mod order;

use std::collections::VecDeque;
use std::time::Duration;

use hyper::StatusCode;
use pawl_cluster::{Meant, Response};
use pawl_proto::operation::Condition;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{Operation, Refusal, Stamp};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use self::matches::{Match, Matches};
use self::order::{Conflicts, Order};
use super::Api;
use super::document::{self, DEFAULT_TYPE, Url};
use super::error::{ApiError, Result};
use super::reply::Reply;
use super::request::Request;

/// What has been done so far.
#[derive(Debug, Default)]
struct Progress {
    updated: usize,
    deleted: usize,
    noops: usize,
    conflicts: usize,
    /// The conflicts that were tested against the query again.
    retries: usize,
    batches: usize,
    throttled: Duration,
    failures: Vec<(StatusCode, Value)>,
}

struct Run<'a> {
    api: &'a Api,
    order: Order,
    progress: Progress,
    /// When the conflicts began that no write has succeeded since.
    stuck_since: Option<Instant>,
}

pub(super) async fn by_query(
    api: &Api,
    mut request: Request<'_>,
    url: Url<'_>,
    deletes: bool,
) -> Result<Reply> {
    let start = Instant::now();
    let (order, scope, given) = Order::read(api, &mut request, url, deletes).await?;
    let mut matches = Matches::open(api, scope, given, &order, request.claim).await?;
    let mut run = Run { api, order, progress: Progress::default(), stuck_since: None };
    let ended = run.work(&mut matches).await;
    let total = matches.total().min(run.order.max_docs as u64);
    let Run { order, mut progress, .. } = run;
    match &ended {
        Err(error) if progress.updated + progress.deleted == 0 && progress.failures.is_empty() => {
            return Err(error.clone());
        }
        Err(error) => progress.failures.push((
            error.status(),
            json!({ "status": error.status().as_u16(), "cause": error.to_json() }),
        )),
        Ok(()) => {}
    }
    let Progress { updated, deleted, noops, conflicts, retries, batches, throttled, failures } =
        progress;
    // Clients resend on 429 and 503, which would run a script twice on what is done.
    let is_resent =
        |status: &StatusCode| matches!(status.as_u16(), 429 | 503) && updated + deleted > 0;
    let statuses = failures
        .iter()
        .map(|(it, _)| if is_resent(it) { StatusCode::INTERNAL_SERVER_ERROR } else { *it });
    let unknown = failures.iter().any(|(status, _)| *status == StatusCode::INTERNAL_SERVER_ERROR);
    let status = if unknown {
        StatusCode::INTERNAL_SERVER_ERROR
    } else {
        statuses.max().unwrap_or(StatusCode::OK)
    };
    Ok(Reply::object(status, |out| {
        out.field("took", start.elapsed().as_millis())
            .field("timed_out", false)
            .field("total", total);
        if !deletes {
            out.field("updated", updated);
        }
        out.field("deleted", deleted)
            .field("batches", batches)
            .field("version_conflicts", conflicts);
        out.field("noops", noops).field("retries", json!({ "bulk": retries, "search": 0 }));
        out.field("throttled_millis", throttled.as_millis())
            .field("requests_per_second", order.rate.unwrap_or(-1.0));
        out.field("throttled_until_millis", 0);
        out.field("failures", failures.iter().map(|(_, failure)| failure).collect::<Vec<_>>());
        if let Err(error) = &ended {
            out.field("error", error.to_json_with_root()).field("status", status.as_u16());
        }
    }))
}

impl Run<'_> {
    async fn work(&mut self, matches: &mut Matches<'_>) -> Result<()> {
        let mut due = Instant::now();
        let mut retries_before = 0;
        while self.wanted() > 0 && self.progress.failures.is_empty() {
            let mut page = matches.next_page().await?;
            if page.is_empty() {
                // Others took all that matched, and in that time more may have come.
                let was_outrun =
                    self.wanted() == self.order.max_docs && self.progress.retries > retries_before;
                if !was_outrun {
                    break;
                }
                retries_before = self.progress.retries;
                matches.start_again();
                continue;
            }
            let pause = due.saturating_duration_since(Instant::now());
            self.progress.throttled += pause;
            self.stuck_since = self.stuck_since.map(|since| since + pause);
            sleep_until(due).await;
            due = Instant::now() + self.order.pause_after(page.len());
            self.progress.batches += 1;
            while !page.is_empty() && self.wanted() > 0 && self.progress.failures.is_empty() {
                let changed = self
                    .write(page.drain(..page.len().min(self.wanted())).collect(), matches)
                    .await?;
                // Whoever changed those is likely to be changing their neighbours, too.
                if !changed.is_empty() {
                    self.progress.retries += changed.len();
                    page = matches.test_again(changed.into_iter().chain(page).collect()).await?;
                }
            }
        }
        Ok(())
    }

    /// How many more successes it takes to reach `max_docs`.
    fn wanted(&self) -> usize {
        let Progress { updated, deleted, noops, .. } = self.progress;
        self.order.max_docs - (updated + deleted + noops)
    }

    /// Returns those that have changed, and are to be tested again.
    async fn write(
        &mut self,
        batch: Vec<Match>,
        matches: &mut Matches<'_>,
    ) -> Result<VecDeque<Match>> {
        let requests = batch.iter().map(|it| self.request(it)).collect();
        let responses =
            self.api.client.run(requests, self.order.options, &self.api.client.claim()).await;
        let (mut changed, mut broken_script) = (VecDeque::new(), None);
        let stuck_since = *self.stuck_since.get_or_insert_with(Instant::now);
        let may_retry = stuck_since.elapsed() <= self.order.options.timeout;
        for (found, response) in batch.into_iter().zip(responses) {
            let progress = &mut self.progress;
            match response.result.as_ref().map(|(outcome, _)| &outcome.kind) {
                Ok(Some(Kind::Written(written))) => {
                    *match written.effect() {
                        Effect::Noop => &mut progress.noops,
                        Effect::Deleted | Effect::NotFound => &mut progress.deleted,
                        Effect::Created | Effect::Updated => &mut progress.updated,
                    } += 1;
                    matches.note_written(&found);
                    self.stuck_since = None;
                }
                Ok(Some(Kind::Refused(Refusal {
                    reason: Some(Reason::Conflict(_) | Reason::DocumentMissing(_)),
                }))) => match self.order.conflicts {
                    Conflicts::Retry if may_retry => changed.push_back(found),
                    Conflicts::Proceed => progress.conflicts += 1,
                    Conflicts::Abort | Conflicts::Retry => {
                        progress.conflicts += 1;
                        progress.failures.push(failure(&found, response));
                    }
                },
                Ok(Some(Kind::Refused(Refusal { reason: Some(Reason::ScriptFailed(cause)) }))) => {
                    broken_script.get_or_insert(ApiError::script(cause.clone()));
                }
                Ok(Some(Kind::Refused(Refusal { reason: Some(Reason::Malformed(cause)) }))) => {
                    broken_script.get_or_insert(ApiError::illegal(cause));
                }
                _ => progress.failures.push(failure(&found, response)),
            }
        }
        broken_script.map_or(Ok(changed), Err)
    }

    fn request(&self, Match { index, stored, lane }: &Match) -> pawl_cluster::Request {
        let operation = Operation {
            doc_type: stored.doc_type.clone(),
            id: stored.id.clone(),
            routing: stored.routing.clone(),
            action: Some(self.order.action.clone()),
            condition: Some(Condition::Stamp(Stamp { term: stored.term, seq_no: stored.seq_no })),
            refresh: self.order.refreshes.then_some(true),
            ..Operation::default()
        };
        pawl_cluster::Request { index: index.clone(), meant: Meant::Index(lane.index), operation }
    }
}

fn failure(Match { index, stored, .. }: &Match, response: Response) -> (StatusCode, Value) {
    let doc_type = Some(stored.doc_type.as_str()).filter(|name| *name != DEFAULT_TYPE);
    let url = Url { index: Some(index), doc_type, id: Some(&stored.id) };
    let error =
        document::refusal(url, Stamp { term: stored.term, seq_no: stored.seq_no }, response);
    let status = error.status();
    (
        status,
        json!({ "index": &**index, "id": stored.id, "cause": error.to_json(), "status": status.as_u16() }),
    )
}
