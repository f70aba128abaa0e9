//! `_mapping`: returns and extends the mapping of an index.

use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::limits::MAX_DEFINITION_BYTES;
use pawl_cluster::search::{Mapping, extend_mapping};
use pawl_cluster::{Catalog, RequestFailure};
use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{Index, IndexId, Rejection, ReplaceMapping};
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
    catalog.mapping(index.id).map(|mapping| mapping.definition()).unwrap_or_default()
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
    let update = Arc::new(MappingUpdate { fields, doc_type: doc_type.map(str::to_owned) });
    for index in &indices {
        let replacement = update.to_replacement(index, &catalog, api).await?;
        Catalog::check_blocks(index, &Change::ReplaceMapping(replacement))?;
    }

    let mut acknowledged = true;
    for (done, index) in indices.into_iter().enumerate() {
        let remaining = timeout.saturating_sub(start.elapsed());
        acknowledged &= match extend(api, index.id, &update, remaining).await {
            // An earlier index has already changed, so the error must not claim that nothing was
            // applied.
            Err(_) if done > 0 => return Err(RequestFailure::OutcomeUnknown.into()),
            acknowledged => acknowledged?,
        };
    }
    Ok(ApiResponse::ok(&json!({ "acknowledged": acknowledged })))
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

/// Extends the mapping of one index with a compare-and-set. If another change came first, the
/// update is applied again on top of it. Returns whether every node applied the change in time.
async fn extend(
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
            Some(Kind::Rejected(Rejection { reason: Some(blocked @ Reason::IndexBlocked(_)) })) => {
                return Err(blocked.into());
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
        let old = catalog.mapping(index.id).cloned().unwrap_or_default();
        let apply = move || -> Result<String> {
            let (declared, mapping) = update.apply(&copy, &old)?;
            mapping.check_routing_update(&old)?;
            Ok(declared)
        };
        Ok(ReplaceMapping {
            index: index.id,
            old: index.mapping.clone(),
            new: api.workers.run(MAX_DEFINITION_BYTES, apply).await?.into(),
            inferred: Some(index.inferred.len() as u32),
        })
    }

    /// Returns the declared fields and the complete mapping that the index would have after the
    /// update.
    fn apply(&self, index: &Index, old: &Mapping) -> Result<(String, Mapping)> {
        let mut declared = serde_json::from_slice(&index.mapping).unwrap_or_default();
        extend_mapping(&mut declared, &self.fields, self.doc_type.as_deref())?;
        let declared = Value::Object(declared).to_string();
        ApiError::check_size("the mapping", declared.len(), MAX_DEFINITION_BYTES)?;
        let mapping = Mapping::new(declared.as_bytes(), &index.inferred, old.settings().clone());
        mapping.check_update(old)?;
        Ok((declared, mapping))
    }
}
