//! Reads and extends the mapping of an index.

use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::limits::DEFINITION_BYTES;
use pawl_cluster::search::{Mapping, extend_mapping};
use pawl_cluster::{Catalog, Failure};
use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::{Index, IndexId, ReplaceMapping};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::error::{ApiError, Result};
use super::reply::Reply;
use super::request::Request;
use super::{Api, indices, selection};

type Object = Map<String, Value>;

/// The declared and the inferred fields.
pub(super) fn of(index: &Index, catalog: &Catalog) -> Object {
    catalog.mapping(index.id).map(|mapping| mapping.definition()).unwrap_or_default()
}

pub(super) async fn get(
    api: &Api,
    request: Request<'_>,
    names: &str,
    doc_type: Option<&str>,
) -> Result<Reply> {
    indices::describe(api, request, names, |index, catalog| {
        let mut mapping = of(index, catalog);
        match doc_type.filter(|name| *name != "_all") {
            // Inferred fields belong to no type.
            Some(wanted) if mapping.contains_key("properties") && wanted != "_doc" => {
                mapping = Object::from_iter([(wanted.into(), mapping.into())]);
            }
            Some("_doc") if !mapping.contains_key("_doc") => {}
            Some(wanted) => mapping.retain(|name, _| wanted.split(',').any(|it| it == name)),
            None => {}
        }
        json!({ "mappings": mapping })
    })
    .await
}

pub(super) async fn put(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
    doc_type: Option<&str>,
) -> Result<Reply> {
    let (timeout, selection) = indices::common_params(&mut request)?;
    request.params.ignore(&["update_all_types"]);
    request.params.choice("write_index_only", &[("false", ())])?;
    request.params.finish()?;
    let mut given = indices::definition(&request)?;
    match given.get(doc_type.unwrap_or("_doc")).filter(|_| given.len() == 1) {
        Some(Value::Object(inner)) if doc_type.is_some() => given = inner.clone(),
        Some(_) => {
            return Err(ApiError::illegal("Types cannot be provided in put mapping requests"));
        }
        None => {}
    }
    let start = Instant::now();
    let catalog = selection::fresh_catalog(api, names, timeout).await?;
    let indices = selection.indices(api, &catalog, names)?;
    // No index is changed if the new fields do not fit another.
    let addition = Arc::new(Addition { given, doc_type: doc_type.map(str::to_owned) });
    for index in &indices {
        addition.change(index, &catalog, api).await?;
    }
    let mut acknowledged = true;
    for (done, index) in indices.into_iter().enumerate() {
        let left = timeout.saturating_sub(start.elapsed());
        acknowledged &= match extend(api, index.id, &addition, left).await {
            // The request as a whole can no longer be said not to have been applied.
            Err(_) if done > 0 => return Err(Failure::Unknown.into()),
            acknowledged => acknowledged?,
        };
    }
    Ok(Reply::ok(&json!({ "acknowledged": acknowledged })))
}

/// Gives a new index, which has its settings already, its declared fields.
pub(super) async fn declare(api: &Api, index: Index, given: Object) -> Result<Index> {
    let old = Mapping::new(b"{}", &[], pawl_cluster::search::Settings::of(&index.settings.given));
    let (addition, empty) = (Addition { given, doc_type: None }, index.clone());
    let apply = move || addition.apply(&empty, &old).map(|(declared, _)| declared);
    let mapping = api.workers.run(DEFINITION_BYTES, apply).await?;
    Ok(Index { mapping: mapping.into(), ..index })
}

/// A change is refused if another came first, and is then made again on top of that one. Returns
/// whether every node acted on it in time.
async fn extend(
    api: &Api,
    id: IndexId,
    addition: &Arc<Addition>,
    timeout: Duration,
) -> Result<bool> {
    let start = Instant::now();
    let left = || timeout.saturating_sub(start.elapsed());
    loop {
        let catalog = api.client.status(left()).await?.catalog;
        // If someone has just deleted the index, it is as if this had come first.
        let Some(index) = catalog.index(id) else { return Ok(true) };
        let change = Change::ReplaceMapping(addition.change(index, &catalog, api).await?);
        let applied = api.client.change(change, left()).await?;
        match applied.outcome.kind {
            Some(Kind::Changed(_)) => return Ok(applied.acknowledged),
            _ if left().is_zero() => return Err(Failure::Overloaded.into()),
            _ => {}
        }
    }
}

/// What a request adds to a mapping.
struct Addition {
    given: Object,
    doc_type: Option<String>,
}

impl Addition {
    async fn change(
        self: &Arc<Self>,
        index: &Index,
        catalog: &Catalog,
        api: &Api,
    ) -> Result<ReplaceMapping> {
        let (addition, copy) = (self.clone(), index.clone());
        let old = catalog.mapping(index.id).cloned().unwrap_or_default();
        let apply = move || -> Result<String> {
            let (declared, mapping) = addition.apply(&copy, &old)?;
            mapping.check_routing_after(&old)?;
            Ok(declared)
        };
        Ok(ReplaceMapping {
            index: index.id,
            old: index.mapping.clone(),
            new: api.workers.run(DEFINITION_BYTES, apply).await?.into(),
            inferred: Some(index.inferred.len() as u32),
        })
    }

    /// Returns the declared fields that the index would then have, and its whole mapping.
    fn apply(&self, index: &Index, old: &Mapping) -> Result<(String, Mapping)> {
        let mut declared = serde_json::from_slice(&index.mapping).unwrap_or_default();
        extend_mapping(&mut declared, &self.given, self.doc_type.as_deref())?;
        let declared = Value::Object(declared).to_string();
        ApiError::check_size("the mapping", declared.len(), DEFINITION_BYTES)?;
        let mapping = Mapping::new(declared.as_bytes(), &index.inferred, old.settings().clone());
        mapping.check_after(old)?;
        Ok((declared, mapping))
    }
}
