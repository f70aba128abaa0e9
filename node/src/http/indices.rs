//! Making, reading, changing and deleting indices.

use std::collections::BTreeMap;
use std::time::Duration;

use pawl_cluster::limits::{DEFINITION_BYTES, INDEX_NAME_BYTES};
use pawl_cluster::search::is_typed_mapping;
use pawl_cluster::{ActiveCopies, Applied, Catalog, Failure, Status};
use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::{Index, UpdateSettings};
use serde_json::{Map, Value, json};

use super::error::{ApiError, Result};
use super::reply::Reply;
use super::request::Request;
use super::selection::{self, Selection};
use super::settings::{self, Given};
use super::{Api, access, aliases, document, health, json, mapping};

/// It matters only where a mapping is shown. One that is given may have a type or not.
const INCLUDE_TYPE_NAME: &str = "include_type_name";
const FORBIDDEN: &str = " \"*\\<|,>/?#:";

pub(super) async fn create(api: &Api, mut request: Request<'_>, name: &str) -> Result<Reply> {
    let timeout = request.params.admin_timeout()?;
    let active = document::active_copies(&mut request.params)?.unwrap_or(ActiveCopies::Count(1));
    request.params.ignore(&[INCLUDE_TYPE_NAME]);
    request.params.finish()?;
    access::check_name(api, name)?;
    check_name(name)?;
    let (mut given, mut declared, mut aliases) = (Given::default(), Map::new(), BTreeMap::new());
    for (key, value) in if request.has_body() { definition(&request)? } else { Map::new() } {
        match (key.as_str(), value) {
            ("settings" | "mappings" | "aliases", Value::Null) => {}
            ("settings", Value::Object(settings)) => given = Given::parse(settings)?,
            ("mappings", Value::Object(mappings)) => declared = mappings,
            ("aliases", Value::Object(given)) => aliases = aliases::read_all(given)?,
            ("settings" | "mappings" | "aliases", _) => {
                return Err(ApiError::bad(
                    "parse_exception",
                    format!("key [{key}] must be an object"),
                ));
            }
            _ => {
                return Err(ApiError::bad(
                    "parse_exception",
                    format!("unknown key [{key}] for create index"),
                ));
            }
        }
    }
    aliases.keys().try_for_each(|alias| access::check_name(api, alias))?;
    let index = Index { name: name.into(), settings: given.values, aliases, ..Index::default() };
    let index = mapping::declare(api, index, declared).await?;
    let applied = api.client.create_index(index, given.shards.unwrap_or(1), timeout).await?;
    let acknowledged = acknowledged(applied, |reason| {
        let Reason::IndexExists(id) = reason else { return None };
        let error = ApiError::bad(
            "resource_already_exists_exception",
            format!("index [{name}/{id}] already exists"),
        );
        Some(error.with("index", name).with("index_uuid", id.to_string()))
    })?;
    let is_active = |status: &Status| {
        status.catalog.index_named(name).is_none_or(|index| {
            let needed = active.count(status.catalog.copies_asked(index));
            index.shards.iter().all(|shard| status.started(shard) >= needed)
        })
    };
    let shards_acknowledged = matches!(health::wait(api, timeout, is_active).await, Ok((_, true)));
    Ok(Reply::ok(&json!({
        "acknowledged": acknowledged,
        "shards_acknowledged": shards_acknowledged,
        "index": name,
    })))
}

pub(super) async fn delete(api: &Api, mut request: Request<'_>, names: &str) -> Result<Reply> {
    let (timeout, selection) = common_params(&mut request)?;
    request.finish_without_body()?;
    selection::refuse_all(names)?;
    let selection = Selection { takes_aliases: false, ..selection };
    change_each(api, names, selection, timeout, |index, _| Change::DeleteIndex(index.id)).await
}

pub(super) async fn update_settings(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
) -> Result<Reply> {
    let (timeout, selection) = common_params(&mut request)?;
    let preserves = request.params.flag("preserve_existing")?.unwrap_or(false);
    request.params.flag("flat_settings")?;
    request.params.finish()?;
    let mut body = definition(&request)?;
    if body.len() == 1
        && let Some(Value::Object(settings)) = body.get("settings")
    {
        body = settings.clone();
    }
    let given = Given::parse(body)?;
    given.check_dynamic()?;
    change_each(api, names, selection, timeout, |index, catalog| {
        let (mut names, values) = (given.names.clone(), given.values.clone());
        if preserves {
            let existing = settings::flat(index, catalog);
            names.retain(|name| !existing.contains_key(name));
        }
        Change::UpdateSettings(UpdateSettings { index: index.id, names, values })
    })
    .await
}

pub(super) async fn get(api: &Api, mut request: Request<'_>, names: &str) -> Result<Reply> {
    let view = settings::View::read(None, &mut request.params)?;
    describe(api, request, names, |index, catalog| {
        let (aliases, mappings) = (aliases::show(index, |_| true), mapping::of(index, catalog));
        json!({ "aliases": aliases, "mappings": mappings, "settings": view.of(index, catalog) })
    })
    .await
}

pub(super) async fn get_settings(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
    wanted: Option<&str>,
) -> Result<Reply> {
    let view = settings::View::read(wanted, &mut request.params)?;
    describe(api, request, names, |index, catalog| json!({ "settings": view.of(index, catalog) }))
        .await
}

/// Answers with what `show` makes of each index, under its name.
pub(super) async fn describe(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
    show: impl Fn(&Index, &Catalog) -> Value,
) -> Result<Reply> {
    let includes_type = request.params.flag(INCLUDE_TYPE_NAME)?;
    let (timeout, selection) = common_params(&mut request)?;
    request.finish_without_body()?;
    let catalog = selection::fresh_catalog(api, names, timeout).await?;
    // A test for existence has only the status to go by.
    let allows_none = selection.allows_none && request.head.method != hyper::Method::HEAD;
    let indices = Selection { allows_none, ..selection }.indices(api, &catalog, names)?.into_iter();
    let entry = |index: &Index| {
        let mut shown = show(index, &catalog);
        if let (Some(includes), Some(Value::Object(mapping))) =
            (includes_type, shown.get_mut("mappings"))
        {
            apply_include_type_name(mapping, includes)?;
        }
        Ok((index.name.clone(), shown))
    };
    Ok(Reply::ok(&indices.map(entry).collect::<Result<_>>()?))
}

/// Puts a typeless mapping under `_doc`, or takes a typed one out of its type.
fn apply_include_type_name(mapping: &mut Map<String, Value>, includes: bool) -> Result<()> {
    match (includes, is_typed_mapping(mapping)) {
        (true, false) if !mapping.is_empty() => {
            let typeless = std::mem::take(mapping);
            mapping.insert(document::DEFAULT_TYPE.into(), typeless.into());
        }
        (false, true) if mapping.len() > 1 => {
            return Err(ApiError::illegal(
                "[include_type_name] cannot be false for an index with several types",
            ));
        }
        (false, true) => {
            *mapping = mapping.values().find_map(Value::as_object).cloned().unwrap_or_default();
        }
        _ => {}
    }
    Ok(())
}

pub(super) fn check_name(name: &str) -> Result<()> {
    let fault = if name.is_empty() {
        "must not be empty".to_owned()
    } else if name.len() > INDEX_NAME_BYTES {
        format!("index name is too long, ({} > {INDEX_NAME_BYTES})", name.len())
    } else if name.starts_with(['_', '-', '+']) {
        "must not start with '_', '-', or '+'".to_owned()
    } else if name == "." || name == ".." {
        "must not be '.' or '..'".to_owned()
    } else if name.chars().any(char::is_uppercase) {
        "must be lowercase".to_owned()
    } else if let Some(found) = name.chars().find(|c| c.is_control() || FORBIDDEN.contains(*c)) {
        format!("must not contain {found:?}")
    } else {
        return Ok(());
    };
    let error = ApiError::bad(
        "invalid_index_name_exception",
        format!("Invalid index name [{name}], {fault}"),
    );
    Err(error.with("index", name).with("index_uuid", "_na_"))
}

/// Whether every node acted on a change in time. `word` may word a refusal.
pub(super) fn acknowledged(
    applied: Applied,
    word: impl FnOnce(&Reason) -> Option<ApiError>,
) -> Result<bool> {
    match applied.outcome.kind {
        Some(Kind::Refused(refusal)) => {
            Err(refusal.reason.as_ref().and_then(word).unwrap_or_else(|| refusal.into()))
        }
        _ => Ok(applied.acknowledged),
    }
}

async fn change_each(
    api: &Api,
    names: &str,
    selection: Selection,
    timeout: Duration,
    change: impl Fn(&Index, &Catalog) -> Change,
) -> Result<Reply> {
    let catalog = selection::fresh_catalog(api, names, timeout).await?;
    let mut all = true;
    for (done, index) in selection.indices(api, &catalog, names)?.into_iter().enumerate() {
        let applied = match api.client.change(change(index, &catalog), timeout).await {
            // The request as a whole can no longer be said not to have been applied.
            Err(_) if done > 0 => return Err(Failure::Unknown.into()),
            applied => applied?,
        };
        all &= match applied.outcome.kind {
            Some(Kind::Changed(_)) => applied.acknowledged,
            Some(Kind::Refused(refusal))
                if !matches!(refusal.reason, Some(Reason::NotFound(_))) =>
            {
                return Err(if done > 0 { Failure::Unknown.into() } else { refusal.into() });
            }
            // Someone else has just deleted the index, which is as if this had come first.
            _ => api.client.catalog_for(&[&index.name], timeout).await.is_ok(),
        };
    }
    Ok(Reply::ok(&json!({ "acknowledged": all })))
}

/// The timeout, and how to read the names of the indices.
pub(super) fn common_params(request: &mut Request<'_>) -> Result<(Duration, Selection)> {
    request.params.ignore(&["local", INCLUDE_TYPE_NAME]);
    Ok((request.params.admin_timeout()?, Selection::read(&mut request.params)?))
}

pub(super) fn definition(request: &Request<'_>) -> Result<Map<String, Value>> {
    let body = request.body_within(DEFINITION_BYTES, "the definition of the index")?;
    serde_json::from_str(json::check_object(&body, 0).map_err(ApiError::unreadable)?)
        .map_err(ApiError::unreadable)
}
