//! Reads and extends the mapping of an index, which is kept as it was given.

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
        mapping.retain(|name, _| {
            doc_type.is_none_or(|wanted| wanted.split(',').any(|it| it == name || it == "_all"))
        });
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
    indices.iter().try_for_each(|index| extended(index, &given, doc_type).map(drop))?;
    let mut acknowledged = true;
    for (done, index) in indices.into_iter().enumerate() {
        let left = timeout.saturating_sub(start.elapsed());
        acknowledged &= match extend(api, index.id, &given, doc_type, left).await {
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
    given: &Map<String, Value>,
    doc_type: Option<&str>,
    timeout: Duration,
) -> Result<bool> {
    let start = Instant::now();
    let left = || timeout.saturating_sub(start.elapsed());
    loop {
        let catalog = api.client.status(left()).await?.catalog;
        // If someone has just deleted the index, it is as if this had come first.
        let Some(index) = catalog.index(id) else { return Ok(true) };
        let change = Change::ReplaceMapping(extended(index, given, doc_type)?);
        let applied = api.client.change(change, left()).await?;
        match applied.outcome.kind {
            Some(Kind::Changed(_)) => return Ok(applied.acknowledged),
            _ if left().is_zero() => return Err(Failure::Overloaded.into()),
            _ => {}
        }
    }
}

fn extended(
    index: &Index,
    given: &Map<String, Value>,
    doc_type: Option<&str>,
) -> Result<ReplaceMapping> {
    let mut mapping = Value::Object(of(index));
    // `_doc` is the type of a mapping that has none.
    let doc_type = doc_type.filter(|name| *name != "_doc" || mapping.get("_doc").is_some());
    merge(doc_type.iter().fold(&mut mapping, |mapping, name| &mut mapping[name]), given, "")?;
    let new = mapping.to_string();
    ApiError::check_size("the mapping", new.len(), DEFINITION_BYTES)?;
    Ok(ReplaceMapping { index: index.id, old: index.mapping.clone(), new: new.into() })
}

/// Adds new fields, and replaces the parameters that are given again.
fn merge(old: &mut Value, new: &Map<String, Value>, path: &str) -> Result<()> {
    if !old.is_object() {
        *old = json!({});
    } else if !path.is_empty() && kind(old.get("type")) != kind(new.get("type")) {
        let (from, to) = (kind(old.get("type")), kind(new.get("type")));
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
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            merge(&mut old[key][name], object(field, &path)?, &path)?;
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
