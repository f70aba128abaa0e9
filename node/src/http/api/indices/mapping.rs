//! `_mapping`: returns and changes the mapping of an index.

use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::limits::MAX_DEFINITION_BYTES;
use pawl_cluster::search::{Mapping, extend_mapping, redeclare_mapping};
use pawl_cluster::timing::REMAP_RESPONSE_WAIT;
use pawl_cluster::{Catalog, RequestFailure};
use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{BeginRemap, Index, IndexId, Rejection, ReplaceMapping};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use crate::http::api::indices;
use crate::http::context::Api;
use crate::http::resolve;
use crate::http::wire::admin;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

type JsonObject = Map<String, Value>;

/// Returns an index's mapping, with both declared and inferred fields.
pub(super) fn definition(index: &Index, catalog: &Catalog) -> JsonObject {
    catalog.write_mapping(index.id).map(|mapping| mapping.definition()).unwrap_or_default()
}

pub(crate) async fn get(
    api: &Api,
    request: Request<'_>,
    names: &str,
    doc_type: Option<&str>,
) -> Result<ApiResponse> {
    indices::render_each(api, request, names, |index, catalog| {
        let mut mapping = definition(index, catalog);
        match doc_type.filter(|name| *name != "_all") {
            // Inferred fields belong to no type.
            Some(requested) if mapping.contains_key("properties") && requested != "_doc" => {
                mapping = JsonObject::from_iter([(requested.into(), mapping.into())]);
            }
            Some("_doc") if !mapping.contains_key("_doc") => {}
            Some(requested) => mapping.retain(|name, _| requested.split(',').any(|it| it == name)),
            None => {}
        }
        json!({ "mappings": mapping })
    })
    .await
}

pub(crate) async fn put(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
    doc_type: Option<&str>,
) -> Result<ApiResponse> {
    let (timeout, indices_options) = resolve::common_params(&mut request)?;
    request.params.ignore(&["update_all_types"]);
    let is_write_index_only = request.params.flag("write_index_only")?.unwrap_or(false);
    let reindexes = request.params.flag("reindex")?.unwrap_or(false);
    let waits = request.params.flag("wait_for_completion")?;
    request.params.finish()?;
    let mut fields = admin::parse_definition(&request)?;
    match fields.get(doc_type.unwrap_or("_doc")).filter(|_| fields.len() == 1) {
        Some(Value::Object(inner)) if doc_type.is_some() => fields = inner.clone(),
        Some(_) => {
            return Err(ApiError::illegal_argument(
                "Types cannot be provided in put mapping requests",
            ));
        }
        None => {}
    }

    let start = Instant::now();
    let catalog = resolve::fresh_catalog(api, names, timeout).await?;
    let mut indices = indices_options.resolve_indices(api, &catalog, names)?;
    if is_write_index_only {
        indices = write_indices(api, &catalog, names, indices)?;
    }
    // Validate the update against every index first, so that no index changes if the new fields are
    // incompatible with another.
    let update =
        Arc::new(MappingUpdate { fields, doc_type: doc_type.map(str::to_owned), reindexes });
    for index in &indices {
        let replacement = update.to_replacement(index, &catalog, api).await?;
        Catalog::check_blocks(index, &Change::ReplaceMapping(replacement))?;
    }

    let mut acknowledged = true;
    let mut remaps = Vec::new();
    for (done, index) in indices.into_iter().enumerate() {
        let remaining = timeout.saturating_sub(start.elapsed());
        let is_acknowledged = match change(api, index.id, &update, remaining).await {
            // An earlier index has already changed, so the error must not claim that nothing was
            // applied.
            Err(_) if done > 0 => return Err(RequestFailure::OutcomeUnknown.into()),
            acknowledged => acknowledged?,
        };
        acknowledged &= is_acknowledged;

        // The remap may have ended already.
        let catalog = api.client.catalog();
        let latest = catalog.index(index.id).and_then(|it| {
            it.remap.as_ref().map(|it| it.id).or(it.ended_remap.as_ref().map(|it| it.id))
        });
        let is_new = latest != index.ended_remap.as_ref().map(|it| it.id);
        remaps.extend(latest.filter(|_| is_new).map(|remap| (index.id, remap)));
    }

    // Most updates are ready at once, and their clients expect to search the new fields next.
    let remaining = timeout.saturating_sub(start.elapsed());
    let wait = match waits {
        Some(true) => remaining,
        None if !reindexes => remaining.min(REMAP_RESPONSE_WAIT),
        _ => Duration::ZERO,
    };
    let running = wait_for_remaps(api, &remaps, wait).await;
    if waits == Some(true) {
        check_outcomes(&api.client.catalog(), &remaps)?;
        acknowledged &= running.is_empty();
    }

    let mut body = json!({ "acknowledged": acknowledged });
    let tasks = if reindexes { &remaps } else { &running };
    match &tasks.iter().map(|(index, id)| format!("{index}:{id}")).collect::<Vec<_>>()[..] {
        [] => {}
        [task] => body["task"] = task.as_str().into(),
        tasks => body["tasks"] = tasks.into(),
    }
    Ok(ApiResponse::ok(&body))
}

/// Waits for remaps to end, and returns those that are still running after `wait`.
async fn wait_for_remaps(
    api: &Api,
    remaps: &[(IndexId, u64)],
    wait: Duration,
) -> Vec<(IndexId, u64)> {
    let running = |catalog: &Catalog| -> Vec<_> {
        let current = |index| Some(catalog.index(index)?.remap.as_ref()?.id);
        remaps.iter().copied().filter(|(index, id)| current(*index) == Some(*id)).collect()
    };
    api.client.wait_for_catalog(|catalog| running(catalog).is_empty(), wait).await.ok();
    running(&api.client.catalog())
}

/// Returns the failure of one of the remaps, if any has failed.
fn check_outcomes(catalog: &Catalog, remaps: &[(IndexId, u64)]) -> Result<()> {
    let failure = remaps.iter().find_map(|(index, id)| {
        let index = catalog.index(*index)?;
        let failure = index.ended_remap.as_ref().filter(|it| it.id == *id)?.failure.clone()?;
        Some(ApiError::from(failure).with_detail("index", &*index.name))
    });
    failure.map_or(Ok(()), Err)
}

/// Narrows the indices that `names` selects to the write indices of the aliases that it names, if
/// it names any.
fn write_indices<'a>(
    api: &Api,
    catalog: &Catalog,
    names: &str,
    mut indices: Vec<&'a Index>,
) -> Result<Vec<&'a Index>> {
    let mut written = Vec::new();
    for name in resolve::split_names(names) {
        let name = resolve::date_math(api, name)?;
        if catalog.is_alias(&name) {
            written
                .push(catalog.resolve_alias(&name, true).map_err(ApiError::illegal_argument)?.0.id);
        }
    }
    indices.retain(|index| written.is_empty() || written.contains(&index.id));
    Ok(indices)
}

/// Changes the mapping of one index with a compare-and-set. If another change came first, the
/// update is applied again on top of it. Returns whether every node applied the change in time.
async fn change(
    api: &Api,
    id: IndexId,
    update: &Arc<MappingUpdate>,
    timeout: Duration,
) -> Result<bool> {
    let start = Instant::now();
    let remaining = || timeout.saturating_sub(start.elapsed());
    loop {
        let catalog = api.client.status(remaining()).await?.catalog;
        // The index was deleted concurrently. Act as if this update had come just before that.
        let Some(index) = catalog.index(id) else { return Ok(true) };
        let change = Change::ReplaceMapping(update.to_replacement(index, &catalog, api).await?);
        let applied = api.client.change(change, remaining()).await?;
        match applied.outcome.kind {
            Some(Kind::MetadataChanged(_)) => return Ok(applied.acknowledged),
            Some(Kind::Rejected(Rejection {
                reason: Some(reason @ (Reason::IndexBlocked(_) | Reason::Malformed(_))),
            })) => {
                return Err(reason.into());
            }
            _ if remaining().is_zero() => return Err(RequestFailure::Overloaded.into()),
            _ => {}
        }
    }
}

/// The fields that a request adds to a mapping.
struct MappingUpdate {
    fields: JsonObject,
    doc_type: Option<String>,
    /// Whether the update may change types, provided that every document fits.
    reindexes: bool,
}

impl MappingUpdate {
    async fn to_replacement(
        self: &Arc<Self>,
        index: &Index,
        catalog: &Catalog,
        api: &Api,
    ) -> Result<ReplaceMapping> {
        let update = self.clone();
        let copy = index.clone();
        let old = catalog.write_mapping(index.id).cloned().unwrap_or_default();
        let apply = move || -> Result<String> {
            let (declared, mapping) = update.apply(&copy, &old)?;
            mapping.check_routing_update(&old)?;
            Ok(declared)
        };
        Ok(ReplaceMapping {
            index: index.id,
            old: Catalog::declared_fields(index).clone(),
            new: api.workers.run(MAX_DEFINITION_BYTES, apply).await?.into(),
            inferred: Some(index.inferred.len() as u32),
            remap: Some(BeginRemap { may_fail: self.reindexes, now_ms: api.client.wall_ms() }),
        })
    }

    /// Returns the declared fields and the complete mapping that the index would have after the
    /// update.
    fn apply(&self, index: &Index, old: &Mapping) -> Result<(String, Mapping)> {
        let mut declared =
            serde_json::from_slice(Catalog::declared_fields(index)).unwrap_or_default();
        let update = if self.reindexes { redeclare_mapping } else { extend_mapping };
        update(&mut declared, &self.fields, self.doc_type.as_deref())?;
        let declared = Value::Object(declared).to_string();
        ApiError::check_size("the mapping", declared.len(), MAX_DEFINITION_BYTES)?;
        let mapping = Mapping::new(declared.as_bytes(), &index.inferred, old.settings().clone());
        if self.reindexes {
            mapping.check_replacement(old)?
        } else {
            mapping.check_update(old)?
        }
        Ok((declared, mapping))
    }
}
