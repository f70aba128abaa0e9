//! `_reindex`: copies the documents that match a query to another index of the same cluster.
//!
//! The job reads its source with the cursor of the [by-query requests](super::by_query), and runs
//! as the same kind of [task](super::tasks). Its script runs on this node rather than on a shard,
//! because it may choose the shard.
//!
//! Each source document is written at most once, even through a failover:
//!
//! | rule | without it |
//! | --- | --- |
//! | A cursor that loses its snapshot resumes after the last document that it returned. | A script that generates ids copies the first pages twice. |
//! | The job never repeats a write. Only the coordinator does, under the same request id. | The old and the new primary both apply a write. |
//! | No write may go to an index that the job reads. | A new snapshot contains the job's own output, which is copied again. |
//! | An idempotency key is scoped to the source. | The first attempt creates the destination, and a retry finds a new scope. |
//!
//! `config` parses the request, and `transform` turns documents into writes.

mod config;
mod transform;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use pawl_cluster::{AccessTarget, DocumentRequest};
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{Index, IndexId, Level, Operation, PartitionId, Rejection};
use tokio::time::Instant;

use self::config::ReindexConfig;
use self::transform::{MAX_BATCH_BYTES, Transformed, Transformer};
use super::by_query::{ByQueryProgress, ConflictPolicy, Match, MatchCursor};
use super::document;
use super::search::SearchScope;
use super::tasks::{
    self, DetachedRequest, InFlightWrites, StartResult, StopReason, Task, TaskSpec, TaskTarget,
};
use crate::http::authorize;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::names::DEFAULT_TYPE;
use crate::http::wire::params::{ParamLocation, Params};
use crate::http::wire::request::Request;
use crate::http::wire::resource::UrlParts;
use crate::http::wire::response::ApiResponse;

struct ReindexJob<'a> {
    api: &'a Api,
    task: &'a Task<'a>,
    config: &'a ReindexConfig,
    transformer: Arc<Transformer>,
    sources: &'a [String],
    /// The destinations that have the task's markers.
    marked: BTreeSet<IndexId>,
    progress: ByQueryProgress,
}

pub(crate) async fn reindex(api: &Api, request: Request<'_>) -> Result<ApiResponse> {
    tasks::detach(api, request, handle).await
}

async fn handle(detached: Arc<DetachedRequest>) -> Result<ApiResponse> {
    let start = Instant::now();
    let api = &detached.api;
    let mut request = detached.request();
    let (config, search) = ReindexConfig::from_request(api, &mut request).await?;
    let ReindexConfig { job: options, source, dest, .. } = &config;

    // The route requires `write`, while the source needs only `read`.
    let reader = Api { index_level: Some(Level::Read), ..api.clone() };
    let url =
        UrlParts { index: Some(&source.names), doc_type: source.doc_types.as_deref(), id: None };
    let mut no_params = Params::new(ParamLocation::Body("[source]"), Vec::new());
    let scope = SearchScope::from_params(url, &mut no_params)?;
    let mut matches =
        MatchCursor::open(&reader, scope, search, options, request.reservation).await?;
    let sources = matches.index_names();
    let written_index = resolve_destination(api, &dest.index, &sources)?;
    let transformer = Transformer::new(api, &config).await?.into();

    let spec = TaskSpec {
        action: options.kind.action(),
        description: format!("reindex from [{}] to [{}]", source.names, dest.index),
        target: TaskTarget { names: source.names.clone(), doc_type: None },
        written_indices: vec![written_index],
        read_indices: sources,
        rate: options.rate,
        status: ByQueryProgress::default().status(),
        wait_for_completion: options.wait_for_completion,
        timeout: options.writes.timeout,
    };
    let task = match tasks::start(&detached, &spec).await? {
        StartResult::New(task) => task,
        StartResult::Repeat(response) => return Ok(response),
    };

    let mut job = ReindexJob {
        api,
        task: &task,
        config: &config,
        transformer,
        sources: &spec.read_indices,
        marked: BTreeSet::new(),
        progress: ByQueryProgress::default(),
    };
    let result = task.supervise(job.run(&mut matches)).await;
    drop(matches);
    Ok(job.progress.finish(&task, options, result, start.elapsed()).await)
}

/// Returns the index that a write to `name` goes to, which the caller must have access to, and
/// which must not be one of the `sources`.
fn resolve_destination(api: &Api, name: &str, sources: &[String]) -> Result<String> {
    let catalog = api.client.catalog();
    if !authorize::can_access(api, &catalog, name) {
        return Err(authorize::index_access_denied(api, AccessTarget::Index(name)));
    }
    let aliased: Vec<_> = catalog.indices_with_alias(name).collect();
    // An alias without a write index is left for the writes to reject.
    let index = match &aliased[..] {
        [(only, _)] => &only.name,
        all => all.iter().find(|it| it.1.is_write_index()).map_or(name, |it| &it.0.name),
    };
    if sources.iter().any(|source| source == index) {
        return Err(ApiError::validation_failed(format!(
            "reindex cannot write into an index its reading from [{index}]"
        )));
    }
    Ok(index.to_owned())
}

impl ReindexJob<'_> {
    async fn run(&mut self, matches: &mut MatchCursor<'_>) -> std::result::Result<(), StopReason> {
        let options = &self.config.job;
        while self.progress.can_continue(options) {
            let mut page = matches.next_page().await?;
            self.progress.total = matches.total().min(options.max_docs as u64);
            if page.is_empty() {
                break;
            }
            self.progress.start_page(self.task, page.len()).await?;
            for document in &mut page {
                matches.record_handled(document);
                let source = Some(&document.stored.source);
                let filtered =
                    self.config.source.projection.apply(source, &document.index, self.api);
                document.stored.source = filtered.await.source.unwrap_or_default();
            }

            // Without a script, the writes share their memory with the page.
            let reservation = self.api.client.new_reservation();
            if self.config.script.is_some() {
                reservation.grow(MAX_BATCH_BYTES).map_err(ApiError::from)?;
            }
            while !page.is_empty() && self.progress.can_continue(options) {
                let mut transformed = self.transform(&mut page).await?;
                while !transformed.is_empty() && self.progress.failures.is_empty() {
                    self.write_batch(&mut transformed).await?;
                }
            }
        }
        Ok(())
    }

    async fn transform(&self, page: &mut VecDeque<Match>) -> Result<VecDeque<Transformed>> {
        let transformer = self.transformer.clone();
        let max_writes = self.progress.remaining_docs(&self.config.job);
        let mut rest = std::mem::take(page);
        let transform = move || (transformer.next_batch(&mut rest, max_writes), rest);
        let transformed;
        (transformed, *page) = self.api.workers.run(usize::MAX, transform).await;
        transformed
    }

    /// Takes as many writes as a checkpoint can list, and executes them.
    async fn write_batch(
        &mut self,
        transformed: &mut VecDeque<Transformed>,
    ) -> std::result::Result<(), StopReason> {
        let mut in_flight = InFlightWrites::default();
        let mut fits = |DocumentRequest { index, operation, .. }: &DocumentRequest| {
            in_flight.try_add(index, doc_type(operation), &operation.id)
        };
        let mut requests = Vec::new();
        while let Some(request) = transformed.pop_front_if(|it| it.as_ref().is_none_or(&mut fits)) {
            self.progress.noops += usize::from(request.is_none());
            requests.extend(request);
        }

        // A script may have chosen further indices, and an alias may have moved.
        let names: BTreeSet<&str> = requests.iter().map(|request| &*request.index).collect();
        let indices =
            names.into_iter().map(|name| resolve_destination(self.api, name, self.sources));
        let indices = indices.collect::<Result<Vec<_>>>()?;
        authorize::check_still_allowed(self.api, &indices, Level::Write)?;
        self.write_markers(&indices).await?;
        self.task.checkpoint(self.progress.status(), in_flight).await?;

        let client = &self.api.client;
        let responses = client
            .execute(requests.clone(), self.config.job.writes, &client.new_reservation())
            .await;
        for (DocumentRequest { index, operation, .. }, response) in requests.iter().zip(responses) {
            match response.result.as_ref().map(|(outcome, _)| &outcome.kind) {
                Ok(Some(Kind::Written(written))) => {
                    self.progress.count(written.effect());
                    continue;
                }
                Ok(Some(Kind::Rejected(Rejection { reason: Some(Reason::Conflict(_)) }))) => {
                    self.progress.conflicts += 1;
                    if self.config.job.conflicts == ConflictPolicy::Proceed {
                        continue;
                    }
                }
                _ => {}
            }
            let id = &operation.id;
            let url = UrlParts { index: Some(index), doc_type: doc_type(operation), id: Some(id) };
            let error = document::conditional_write_error(url, operation.condition, response);
            self.progress.fail(index, id, &error);
        }

        // The batch may have created some of its indices.
        self.write_markers(&indices).await
    }

    /// Writes the task's markers to those of the indices that exist, and do not have them yet.
    async fn write_markers(&mut self, names: &[String]) -> std::result::Result<(), StopReason> {
        let catalog = self.api.client.catalog();
        let indices = names.iter().filter_map(|name| catalog.index_named(name));
        let partitions: Vec<PartitionId> = indices
            .filter(|index| self.marked.insert(index.id))
            .flat_map(Index::partitions)
            .collect();
        self.task.write_markers(&partitions).await
    }
}

/// The type of an operation, or `None` if it is typeless.
fn doc_type(operation: &Operation) -> Option<&str> {
    Some(operation.doc_type.as_str()).filter(|name| *name != DEFAULT_TYPE)
}
