//! Reads and extends the mapping of an index, which is kept as it was given.

use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::Failure;
use pawl_cluster::limits::DEFINITION_BYTES;
use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::{Index, IndexId, ReplaceMapping};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::error::{ApiError, Result};
use super::reply::Reply;
use super::request::Request;
use super::{Api, indices};

/// The keys under which a field has further fields.
const NESTING: [&str; 2] = ["properties", "fields"];

pub(super) fn of(index: &Index) -> Map<String, Value> {
    serde_json::from_slice(&index.mapping).unwrap_or_default()
}

pub(super) async fn get(
    api: &Api,
    request: Request<'_>,
    names: &str,
    doc_type: Option<&str>,
) -> Result<Reply> {
    indices::describe(api, request, names, |index, _| {
        let mut mapping = of(index);
        if let Some(wanted) = own_type(doc_type, &mapping).filter(|it| *it != "_all") {
            mapping.retain(|name, _| wanted.split(',').any(|it| it == name));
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
    let (timeout, lenient) = indices::common_params(&mut request)?;
    request.params.ignore(&["update_all_types", "write_index_only"]);
    request.params.finish()?;
    let mut given = indices::definition(&request)?;
    if let Some(Value::Object(inner)) =
        doc_type.filter(|_| given.len() == 1).and_then(|it| given.get(it))
    {
        given = inner.clone();
    }
    let start = Instant::now();
    let catalog = api.client.catalog_for(&names.split(',').collect::<Vec<_>>(), timeout).await?;
    let indices = indices::select(&catalog, names, lenient)?;
    // No index is changed if the new fields do not fit another.
    let addition = Arc::new(Addition { given, doc_type: doc_type.map(str::to_owned) });
    for index in &indices {
        addition.change(index, api).await?;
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
        let change = Change::ReplaceMapping(addition.change(index, api).await?);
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
    given: Map<String, Value>,
    doc_type: Option<String>,
}

impl Addition {
    async fn change(self: &Arc<Self>, index: &Index, api: &Api) -> Result<ReplaceMapping> {
        let (addition, old) = (self.clone(), of(index));
        let new = api.workers.run(DEFINITION_BYTES, move || addition.apply(old)).await?;
        ApiError::check_size("the mapping", new.len(), DEFINITION_BYTES)?;
        Ok(ReplaceMapping { index: index.id, old: index.mapping.clone(), new: new.into() })
    }

    fn apply(&self, mapping: Map<String, Value>) -> Result<String> {
        let (doc_type, mut mapping) =
            (own_type(self.doc_type.as_deref(), &mapping), Value::Object(mapping));
        let part = doc_type.iter().fold(&mut mapping, |mapping, name| &mut mapping[name]);
        merge(part, &self.given, &mut Vec::new())?;
        Ok(mapping.to_string())
    }
}

/// `_doc` is the type of a mapping that has none.
fn own_type<'a>(doc_type: Option<&'a str>, mapping: &Map<String, Value>) -> Option<&'a str> {
    doc_type.filter(|name| *name != "_doc" || mapping.contains_key("_doc"))
}

/// Adds new fields, and replaces the parameters that are given again.
fn merge<'a>(old: &mut Value, new: &'a Map<String, Value>, path: &mut Vec<&'a str>) -> Result<()> {
    if !old.is_object() {
        *old = json!({});
    } else if !path.is_empty() && kind(old.get("type")) != kind(new.get("type")) {
        let (path, from, to) = (path.join("."), kind(old.get("type")), kind(new.get("type")));
        return Err(ApiError::illegal(format!(
            "mapper [{path}] cannot be changed from type [{from}] to [{to}]"
        )));
    }
    for (key, value) in new {
        if !NESTING.contains(&key.as_str()) {
            old[key] = value.clone();
            continue;
        }
        if !old[key].is_object() {
            old[key] = json!({});
        }
        for (name, field) in object(value, key)? {
            path.push(name);
            merge(&mut old[key][name], object(field, name)?, path)?;
            path.pop();
        }
    }
    Ok(())
}

fn kind(given: Option<&Value>) -> &str {
    given.and_then(Value::as_str).unwrap_or("object")
}

fn object<'a>(value: &'a Value, name: &str) -> Result<&'a Map<String, Value>> {
    let wrong =
        || ApiError::bad("mapper_parsing_exception", format!("Expected map for property [{name}]"));
    value.as_object().ok_or_else(wrong)
}
