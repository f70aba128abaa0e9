//! `_update_by_query` and `_delete_by_query`.
//!
//! The [`matches`] of the query are read a page at a time, and each is written on the condition that
//! it has not changed since. So a document is only ever written in a state that matched. Each request
//! runs as a [task](super::tasks).

mod matches;
mod order;
mod progress;

use std::collections::VecDeque;
use std::sync::Arc;

use hyper::StatusCode;
use pawl_cluster::{Meant, Response};
use pawl_proto::operation::Condition;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{Operation, Refusal, Stamp};
use serde_json::{Value, json};
use tokio::time::Instant;

use self::matches::{Match, Matches};
use self::order::{Conflicts, Order};
use self::progress::Progress;
use super::Api;
use super::document::{self, Url};
use super::error::{ApiError, Result};
use super::reply::Reply;
use super::request::Request;
use super::tasks::{self, Detached, InFlight, Spec, Start, Stop, Target, Task};

struct Run<'a> {
    api: &'a Api,
    task: &'a Task<'a>,
    order: &'a Order,
    progress: Progress,
    /// When the conflicts began that no write has succeeded since.
    stuck_since: Option<Instant>,
}

pub(super) async fn by_query(
    api: &Api,
    request: Request<'_>,
    url: Url<'_>,
    deletes: bool,
) -> Result<Reply> {
    let target = Target {
        names: url.index.unwrap_or("_all").into(),
        doc_type: url.doc_type.map(String::from),
    };
    tasks::detach(api, request, |detached| handle(detached, target, deletes)).await
}

async fn handle(detached: Arc<Detached>, target: Target, deletes: bool) -> Result<Reply> {
    let start = Instant::now();
    let api = &detached.api;
    let mut request = detached.request();
    let url = Url { index: Some(&target.names), doc_type: target.doc_type.as_deref(), id: None };
    let (order, scope, given) = Order::read(api, &mut request, url, deletes).await?;
    let mut matches = Matches::open(api, scope, given, &order, request.claim).await?;
    let (action, name) = match deletes {
        true => ("indices:data/write/delete/byquery", "delete-by-query"),
        false => ("indices:data/write/update/byquery", "update-by-query"),
    };
    let spec = Spec {
        action,
        description: format!("{name} [{}]", target.names),
        target,
        written_indices: matches.index_names(),
        status: Progress::default().status(&order),
        client_waits: order.client_waits,
        timeout: order.options.timeout,
    };
    let task = match tasks::start(&detached, &spec).await? {
        Start::New(task) => task,
        Start::Repeat(reply) => return Ok(reply),
    };
    let mut run =
        Run { api, task: &task, order: &order, progress: Progress::default(), stuck_since: None };
    let ended = task.supervise(run.work(&mut matches)).await;
    drop(matches);
    let progress = Progress { is_cancelled: matches!(ended, Err(Stop::Cancelled)), ..run.progress };
    Ok(task.finish(progress.status(&order), progress.outcome(&order, ended, start.elapsed())).await)
}

impl Run<'_> {
    async fn work(&mut self, matches: &mut Matches<'_>) -> std::result::Result<(), Stop> {
        self.task.write_markers(&matches.lanes()).await?;
        let mut due = Instant::now();
        let mut retries_before = 0;
        while self.wanted() > 0 && self.progress.failures.is_empty() {
            let mut page = matches.next_page().await?;
            self.progress.total = matches.total().min(self.order.max_docs as u64);
            if page.is_empty() {
                // Others took all that matched, and in that time more may have come.
                let was_outrun = self.progress.written() + self.progress.noops == 0
                    && self.progress.retries > retries_before;
                if !was_outrun {
                    break;
                }
                retries_before = self.progress.retries;
                matches.start_again();
                continue;
            }
            self.throttle(due).await?;
            due = Instant::now() + self.order.pause_after(page.len());
            self.progress.batches += 1;
            while !page.is_empty() && self.wanted() > 0 && self.progress.failures.is_empty() {
                let batch = self.next_batch(&mut page).await?;
                let changed = self.write(batch, matches).await?;
                // Whoever changed those is likely to be changing their neighbours, too.
                if !changed.is_empty() {
                    self.progress.retries += changed.len();
                    page = matches.test_again(changed.into_iter().chain(page).collect()).await?;
                }
            }
        }
        Ok(())
    }

    /// How many more writes it takes to reach `max_docs`. Documents that a script skips do not count.
    fn wanted(&self) -> usize {
        self.order.max_docs - self.progress.written()
    }

    async fn throttle(&mut self, due: Instant) -> std::result::Result<(), Stop> {
        let start = Instant::now();
        if due <= start {
            return Ok(());
        }
        let resumed = self.task.pause_until(due, self.progress.status(self.order)).await;
        self.progress.throttled += start.elapsed().min(due - start);
        self.stuck_since = self.stuck_since.map(|since| since + start.elapsed());
        resumed
    }

    /// Takes the documents to write next from a page, once the task's checkpoint lists them.
    async fn next_batch(
        &mut self,
        page: &mut VecDeque<Match>,
    ) -> std::result::Result<Vec<Match>, Stop> {
        let mut in_flight = InFlight::default();
        let fits = |it: &&Match| in_flight.try_add(&it.index, it.doc_type(), &it.stored.id);
        let count = page.iter().take(self.wanted()).take_while(fits).count();
        self.task.checkpoint(self.progress.status(self.order), in_flight).await?;
        Ok(page.drain(..count).collect())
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

fn failure(found: &Match, response: Response) -> (StatusCode, Value) {
    let Match { index, stored, .. } = found;
    let url = Url { index: Some(index), doc_type: found.doc_type(), id: Some(&stored.id) };
    let error =
        document::refusal(url, Stamp { term: stored.term, seq_no: stored.seq_no }, response);
    let status = error.status();
    (
        status,
        json!({ "index": &**index, "id": stored.id, "cause": error.to_json(), "status": status.as_u16() }),
    )
}
