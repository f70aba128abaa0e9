//! Turns the documents of the source into writes to the destination.

use std::collections::VecDeque;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use pawl_cluster::limits::MAX_DOCUMENT_BYTES;
use pawl_cluster::script::{
    Phase, ReindexOutput, Script, ScriptError, ScriptInput, UpdateAction, panic_guard,
};
use pawl_cluster::{Client, DocumentRequest, IndexTarget};
use pawl_proto::operation::{Action, Condition, Ttl};
use pawl_proto::{Delete, Empty, Operation, ScriptFailure, Version};

use super::config::{Destination, ReindexConfig, Routing, WriteMode};
use crate::http::api::by_query::Match;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::names::DEFAULT_TYPE;
use crate::http::wire::{json, names};

/// One call transforms documents until their results reach this size, or their scripts this many
/// steps. That bounds the memory of a batch, and the time for which it occupies a thread.
pub(super) const MAX_BATCH_BYTES: usize = 4 << 20;
const MAX_BATCH_STEPS: u64 = 20_000_000;

/// The write that a source document leads to, or `None` if the script skips it.
pub(super) type Transformed = Option<DocumentRequest>;

pub(super) struct Transformer {
    client: Client,
    dest: Destination,
    script: Option<(Script, pawl_proto::Script)>,
    should_refresh: bool,
}

impl Transformer {
    pub async fn new(api: &Api, config: &ReindexConfig) -> Result<Self> {
        let mut script = None;
        if let Some(text) = config.script.clone() {
            let source = String::from_utf8_lossy(&text.source).into_owned();
            let compile =
                move || panic_guard::catch_panic(Phase::Compile, || Script::compile(&source));
            script =
                Some((api.workers.run(usize::MAX, compile).await.map_err(script_error)?, text));
        }
        let should_refresh = config.job.should_refresh;
        Ok(Self { client: api.client.clone(), dest: config.dest.clone(), script, should_refresh })
    }

    /// Transforms the first documents of `page`, until `max_writes` of them lead to a write.
    pub fn next_batch(
        &self,
        page: &mut VecDeque<Match>,
        max_writes: usize,
    ) -> Result<VecDeque<Transformed>> {
        let mut batch = VecDeque::new();
        let mut writes = 0;
        let mut bytes = 0;
        let mut steps = 0;
        while writes < max_writes
            && bytes < MAX_BATCH_BYTES
            && steps < MAX_BATCH_STEPS
            && let Some(document) = page.pop_front()
        {
            let request = self.transform(&document, &mut steps)?;
            if let Some(request) = &request {
                writes += 1;
                bytes += prost::Message::encoded_len(&request.operation);
            }
            batch.push_back(request);
        }
        Ok(batch)
    }

    fn transform(&self, document: &Match, steps: &mut u64) -> Result<Option<DocumentRequest>> {
        let stored = &document.stored;
        let mut index = self.dest.index.clone();
        let mut version = Some(stored.version);
        let mut operation = Operation {
            doc_type: self.dest.doc_type.as_ref().unwrap_or(&stored.doc_type).clone(),
            id: stored.id.clone(),
            routing: match &self.dest.routing {
                Routing::Keep => stored.routing.clone(),
                Routing::Discard => None,
                Routing::Set(routing) => Some(routing.clone()),
            },
            action: Some(Action::Index(stored.source.clone())),
            ttl: stored.expires_at_ms.map(Ttl::AtMs),
            refresh: self.should_refresh.then_some(true),
            ..Operation::default()
        };

        // The script sees the metadata of the source, and overrides only what it changes.
        if let Some(output) = self.run_script(document, steps)? {
            operation.action = Some(match output.action {
                UpdateAction::Noop => return Ok(None),
                UpdateAction::Delete => Action::Delete(Delete {}),
                UpdateAction::Index(source) => Action::Index(check_source(source)?),
            });
            if output.index != *document.index {
                names::check_index_name(&output.index)?;
                index = output.index;
            }
            if output.doc_type != stored.doc_type {
                operation.doc_type = output.doc_type;
            }
            if output.routing != stored.routing {
                operation.routing = output.routing;
            }
            operation.id = output.id.unwrap_or_else(|| self.generate_id());
            version = output.version.map(Version);
        }

        // A search does not return the timer of a lock, so its copy would be held for ever.
        if document.partition.shard.is_none() {
            return Err(ApiError::unsupported(format!(
                "reindexing the lock document [{}]; leave it out, or copy it with `pawl import`",
                stored.id
            )));
        }
        operation.routing.take_if(|routing| routing.is_empty());
        check_address(&operation)?;
        operation.condition = match self.dest.mode {
            WriteMode::Create if matches!(operation.action, Some(Action::Index(_))) => {
                Some(Condition::Absent(Empty {}))
            }
            WriteMode::Overwrite | WriteMode::Create => {
                version.filter(|it| *it != stored.version).map(Condition::Version)
            }
            WriteMode::External => version.map(Condition::External),
            WriteMode::ExternalGte => version.map(Condition::ExternalGte),
        };
        let target = if self.dest.must_be_alias { IndexTarget::Alias } else { IndexTarget::Any };
        Ok(Some(DocumentRequest { index: index.into(), target, operation }))
    }

    fn run_script(&self, document: &Match, steps: &mut u64) -> Result<Option<ReindexOutput>> {
        let Some((compiled, script)) = &self.script else { return Ok(None) };
        let mut seed = [0; 32];
        seed.chunks_mut(8)
            .for_each(|part| part.copy_from_slice(&self.client.random().to_le_bytes()));
        let input = ScriptInput {
            source: &document.stored.source,
            params: &script.params,
            index: &document.index,
            doc_type: &document.stored.doc_type,
            id: &document.stored.id,
            routing: document.stored.routing.as_deref(),
            version: Some(document.stored.version.0),
            now_ms: self.client.wall_ms(),
            creating: false,
            groovy: script.groovy,
            by_query: true,
            seed,
        };
        let output = panic_guard::catch_panic(Phase::Run, || compiled.run_reindex(&input, steps));
        output.map(Some).map_err(script_error)
    }

    /// Like any generated id, this begins with the time, which keeps new documents close together
    /// in the table.
    fn generate_id(&self) -> String {
        let client = &self.client;
        let [time, high, low] =
            [client.wall_ms(), client.random(), client.random()].map(u64::to_be_bytes);
        BASE64_URL_SAFE_NO_PAD.encode([&time[2..], &high, &low[..1]].concat())
    }
}

fn check_source(source: Vec<u8>) -> Result<Bytes> {
    ApiError::check_size("the document", source.len(), MAX_DOCUMENT_BYTES)?;
    json::check_document(&source).map_err(|cause| {
        ApiError::illegal_argument(format!("the script has produced an invalid document: {cause}"))
    })?;
    Ok(source.into())
}

fn check_address(Operation { id, doc_type, routing, .. }: &Operation) -> Result<()> {
    if id.is_empty() {
        return Err(ApiError::validation_failed("if _id is specified it must not be empty"));
    }
    if doc_type.is_empty() || (doc_type.starts_with('_') && doc_type != DEFAULT_TYPE) {
        return Err(ApiError::validation_failed("a type must not be empty, or start with '_'"));
    }
    names::check_length("id", id)?;
    names::check_length("type", doc_type)?;
    names::check_length("routing", routing.as_deref().unwrap_or_default())
}

fn script_error(ScriptError { phase, class, message, offset }: ScriptError) -> ApiError {
    if phase == Phase::Store {
        return ApiError::illegal_argument(message);
    }
    let while_compiling = phase == Phase::Compile;
    ApiError::script_exception(ScriptFailure {
        while_compiling,
        class,
        message,
        offset: offset as u64,
    })
}
