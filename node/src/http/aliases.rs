//! Reads and changes aliases.

use std::collections::BTreeMap;

use hyper::StatusCode;
use pawl_cluster::Catalog;
use pawl_cluster::limits::ALIASES;
use pawl_cluster::search;
use pawl_proto::admin_request::Change;
use pawl_proto::refusal::Reason;
use pawl_proto::{Alias, AliasChange, AliasChanges, Index};
use serde_json::{Map, Value, json};

use super::error::{ApiError, Result};
use super::params::{Params, Place};
use super::reply::Reply;
use super::request::Request;
use super::selection::{self, Selection, fits, is_pattern};
use super::{Api, access, indices};

type Object = Map<String, Value>;

pub(super) async fn get(
    api: &Api,
    mut request: Request<'_>,
    indices: &str,
    names: Option<&str>,
) -> Result<Reply> {
    let (timeout, selection) = indices::common_params(&mut request)?;
    request.finish_without_body()?;
    let catalog = selection::fresh_catalog(api, indices, timeout).await?;
    let (indices, patterns) = (
        selection.indices(api, &catalog, indices)?,
        selection::split(names.unwrap_or("*")).collect::<Vec<_>>(),
    );
    let mut shown = Object::new();
    for index in &indices {
        let aliases = show(index, |name| patterns.iter().any(|pattern| fits(pattern, name)));
        if names.is_none() || !aliases.is_empty() {
            shown.insert(index.name.clone(), json!({ "aliases": aliases }));
        }
    }
    let is_missing = |name: &&&str| {
        !is_pattern(name) && indices.iter().all(|it| !it.aliases.contains_key(**name))
    };
    let missing: Vec<&str> = patterns.iter().filter(is_missing).copied().collect();
    // A test for existence has only the status to go by.
    if missing.is_empty() && !(shown.is_empty() && request.head.method == hyper::Method::HEAD) {
        return Ok(Reply::ok(&shown.into()));
    }
    shown.insert("error".into(), format!("alias [{}] missing", missing.join(",")).into());
    shown.insert("status".into(), 404.into());
    Ok(Reply::json(StatusCode::NOT_FOUND, &shown.into()))
}

/// Those of an index's aliases whose names are wanted.
pub(super) fn show(index: &Index, is_wanted: impl Fn(&str) -> bool) -> Object {
    let show = |Alias { filter, index_routing, search_routing, is_write_index }: &Alias| {
        let options = [
            ("filter", filter.as_ref().and_then(|json| serde_json::from_slice(json).ok())),
            ("index_routing", index_routing.clone().map(Value::from)),
            ("search_routing", search_routing.clone().map(Value::from)),
            ("is_write_index", is_write_index.map(Value::from)),
        ];
        options.into_iter().filter_map(|(name, value)| Some((name, value?))).collect::<Value>()
    };
    index
        .aliases
        .iter()
        .filter(|(name, _)| is_wanted(name))
        .map(|(name, it)| (name.clone(), show(it)))
        .collect()
}

/// `PUT` or `DELETE` on one alias, which is `verb` as an action.
pub(super) async fn change_one(
    api: &Api,
    request: Request<'_>,
    verb: &str,
    indices: &str,
    names: &str,
) -> Result<Reply> {
    let mut action =
        if request.has_body() { indices::definition(&request)? } else { Object::new() };
    action.insert("index".into(), indices.into());
    action.insert("aliases".into(), selection::split(names).collect());
    apply(api, request, &[json!({ verb: action })]).await
}

/// `POST /_aliases`, whose actions take effect together or not at all.
pub(super) async fn change(api: &Api, request: Request<'_>) -> Result<Reply> {
    let mut body = indices::definition(&request)?;
    match (body.remove("actions"), body.keys().next()) {
        (_, Some(key)) => Err(ApiError::unreadable(format!("[aliases] unknown field [{key}]"))),
        (Some(Value::Array(actions)), _) if !actions.is_empty() => {
            apply(api, request, &actions).await
        }
        _ => Err(ApiError::invalid("No action specified")),
    }
}

/// The `aliases` of a new index.
pub(super) fn read_all(given: Object) -> Result<BTreeMap<String, Alias>> {
    let read_one = |(name, options): (String, Value)| {
        check_name(&name)?;
        Ok((name, read(object("an alias", &options)?.clone())?))
    };
    given.into_iter().map(read_one).collect()
}

async fn apply(api: &Api, mut request: Request<'_>, actions: &[Value]) -> Result<Reply> {
    let timeout = request.params.admin_timeout()?;
    request.params.finish()?;
    let (catalog, mut changes) = (api.client.status(timeout).await?.catalog, Vec::new());
    for action in actions {
        let mut verbs = object("an action", action)?.iter();
        let (Some((verb, options)), None) = (verbs.next(), verbs.next()) else {
            return Err(ApiError::unreadable(
                "an action must have one of [add], [remove] and [remove_index]",
            ));
        };
        add_changes(api, verb, object(verb, options)?.clone(), &catalog, &mut changes)?;
    }
    if changes.is_empty() {
        return Err(ApiError::aliases_missing("none of those named"));
    }
    let applied = api.client.change(Change::Aliases(AliasChanges { changes }), timeout).await?;
    let acknowledged = indices::acknowledged(applied, |reason| {
        matches!(reason, Reason::NotFound(_)).then(|| ApiError::no_index("one of the actions"))
    })?;
    Ok(Reply::ok(&json!({ "acknowledged": acknowledged })))
}

fn add_changes(
    api: &Api,
    verb: &str,
    mut options: Object,
    catalog: &Catalog,
    changes: &mut Vec<AliasChange>,
) -> Result<()> {
    let selection =
        Selection { takes_aliases: false, allows_none: verb == "remove", ..Selection::default() };
    let named = names(&mut options, ["index", "indices"])?.join(",");
    let indices = selection.indices(api, catalog, &named)?;
    let names = if verb == "remove_index" {
        super::selection::refuse_all(&named)?;
        Vec::new()
    } else {
        names(&mut options, ["alias", "aliases"])?
    };
    let must_exist = options.remove("must_exist").map(|it| it == true || it == "true");
    let alias = read(options)?;
    for index in &indices {
        let change =
            |name, alias, must_exist| AliasChange { index: index.id, name, alias, must_exist };
        match verb {
            "add" => {
                names
                    .iter()
                    .try_for_each(|name| check_name(name).and(access::check_name(api, name)))?;
                changes.extend(
                    names.iter().map(|name| change(Some(name.clone()), Some(alias.clone()), false)),
                );
            }
            // What a client has seen there may be gone by the time that the change is applied. Then two
            // swaps have raced, and the later must not leave the alias on two indices.
            "remove" => {
                let held =
                    index.aliases.keys().filter(|held| names.iter().any(|name| fits(name, held)));
                changes.extend(
                    held.map(|name| change(Some(name.clone()), None, must_exist != Some(false))),
                );
            }
            "remove_index" => changes.push(change(None, None, false)),
            _ => {
                return Err(ApiError::unreadable(format!("[alias_action] unknown field [{verb}]")));
            }
        }
        if changes.len() > ALIASES {
            return Err(ApiError::illegal(format!(
                "a request may make {ALIASES} changes to aliases"
            )));
        }
    }
    let is_missing =
        |name: &&String| indices.iter().all(|it| it.aliases.keys().all(|held| !fits(name, held)));
    match names.iter().find(is_missing) {
        Some(name) if verb == "remove" && must_exist.unwrap_or(!is_pattern(name)) => {
            Err(ApiError::aliases_missing(name))
        }
        _ => Ok(()),
    }
}

fn read(mut options: Object) -> Result<Alias> {
    let filter = options.remove("filter").filter(|it| !it.is_null() && *it != json!({}));
    if let Some(filter) = &filter
        && !search::Request::parse(json!({ "query": filter }).to_string().as_bytes())?
            .check()?
            .is_empty()
    {
        return Err(ApiError::unsupported("a terms lookup in the filter of an alias"));
    }
    let mut params = Params::new(Place::Body("an alias"), Vec::new());
    params.add_values(&options)?;
    let mut text =
        |name| params.text(name).map(|it| it.map(String::from).filter(|it| !it.is_empty()));
    let (routing, index_routing, search_routing) =
        (text("routing")?, text("index_routing")?, text("search_routing")?);
    let alias = Alias {
        filter: filter.map(|filter| filter.to_string().into()),
        index_routing: index_routing.or(routing.clone()),
        search_routing: search_routing.or(routing),
        is_write_index: params.flag("is_write_index")?,
    };
    params.choice("is_hidden", &[("false", ())])?;
    params.finish()?;
    super::document::check_length("routing", alias.index_routing())?;
    if alias.index_routing().contains(',') {
        return Err(ApiError::illegal("an alias has several index routing values"));
    }
    Ok(alias)
}

/// Takes a name or several from whichever of two keys has them.
fn names(options: &mut Object, keys: [&str; 2]) -> Result<Vec<String>> {
    let given = keys.iter().filter_map(|key| options.remove(*key));
    let names = given.flat_map(|it| if let Value::Array(names) = it { names } else { vec![it] });
    let names: Option<Vec<String>> = names.map(|name| name.as_str().map(String::from)).collect();
    let missing =
        || ApiError::invalid(format!("One of [{}] or [{}] is required", keys[0], keys[1]));
    names.filter(|names| !names.is_empty()).ok_or_else(missing)
}

/// As for an index, but for the case of its letters.
fn check_name(name: &str) -> Result<()> {
    indices::check_name(&name.to_lowercase()).map_err(|cause| {
        ApiError::bad("invalid_alias_name_exception", format!("Invalid alias name [{name}]"))
            .caused_by(cause)
    })
}

fn object<'a>(what: &str, value: &'a Value) -> Result<&'a Object> {
    value.as_object().ok_or_else(|| ApiError::unreadable(format!("{what} must be an object")))
}
