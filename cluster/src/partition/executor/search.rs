//! Decides which snapshot a search needs, and passes the search on once it is safe to run.

use pawl_proto::outcome::Kind;
use pawl_proto::search::Isolation;
use pawl_proto::{Cut, ForwardRequest, Search, SearchResult, SeqNo};

use super::{Executor, StopReason, build_reply};
use crate::document;
use crate::env::{Env, ShardSearch};
use crate::partition::ExecContext;
use crate::partition::job::BatchJob;
use crate::partition::pending_replies::{PendingPayload, ReleaseCondition};

impl Executor {
    /// Runs a job that consists of a search. It waits like any read, but the search service runs
    /// it afterwards. [`crate::partition::snapshot_gate`] explains pins and cuts.
    pub(super) fn run_search(
        &mut self,
        job: &BatchJob,
        search: &Search,
        context: &mut ExecContext<'_>,
        env: &mut Env,
    ) -> StopReason {
        // An index with a `refresh_interval` has opted out of seeing transactions whole.
        let settings = &context.index.settings;
        let is_isolated = settings.refresh_interval_ms.is_none();
        let isolation = search.isolation.filter(|_| is_isolated);

        // A search reads every document, so it waits for a hold as a get would. After its pin, it
        // has already done so, and needs only the batches up to its cut.
        let must_wait = match isolation {
            Some(Isolation::Cut(Cut { batch, pin: Some(_) })) => self.holds.precedes(batch),
            _ => is_isolated && self.holds.has_exclusive_rows(),
        };
        if must_wait {
            return StopReason::Held;
        }

        let end = context.log.end();
        let (mut point, may_lag) =
            self.visibility.required_point(search.freshness(), settings, end, env.now);
        let mut needs_snapshot = !matches!(search.isolation, Some(Isolation::Pin(_)));
        let mut cut = None;
        match isolation {
            Some(Isolation::Pin(id)) => self.gate.pin(id, self.last_batch, env.now),
            Some(Isolation::Cut(Cut { batch, pin })) => {
                pin.into_iter().for_each(|id| self.gate.unpin(id));
                needs_snapshot = pin.is_some() || self.last_batch <= batch;
                point = self.gate.first_batch_after(batch).unwrap_or(point);
                cut = Some(batch);
            }
            None => {}
        }

        let payload = if needs_snapshot {
            let handle = is_isolated.then(|| self.gate.add_search(point, cut));
            let search = build_shard_search(&job.request, search);
            PendingPayload::Search(ShardSearch { point, may_lag, cut, handle, ..search }.into())
        } else {
            // The reply needs a round, since a deposed primary would report too early a batch.
            point = SeqNo(0);
            let result =
                SearchResult { last_batch: Some(self.last_batch), ..SearchResult::default() };
            let reply = build_reply(&job.request, vec![Kind::SearchResult(result.into()).into()]);
            PendingPayload::Reply(job.request.origin.node, reply)
        };
        let condition = ReleaseCondition::Round(context.rounds.request_next(), point);
        self.hold_reply(job, payload, job.bytes, condition, env);
        StopReason::Finished
    }
}

/// Returns the request for the search service, if the batch is a search in an existing search
/// context. Its snapshot is already fixed, so it needs no executor and no round.
pub(crate) fn as_context_search(request: &ForwardRequest) -> Option<Box<ShardSearch>> {
    let search = document::as_search(&request.operations).filter(|it| it.context.is_some())?;
    Some(build_shard_search(request, search).into())
}

fn build_shard_search(request: &ForwardRequest, search: &Search) -> ShardSearch {
    ShardSearch {
        reply_to: request.origin.node,
        reply: build_reply(request, Vec::new()),
        search: search.clone(),
        point: SeqNo(0),
        may_lag: false,
        cut: None,
        handle: None,
    }
}
