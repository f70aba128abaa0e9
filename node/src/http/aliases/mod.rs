//! Reads and changes aliases.

mod actions;

use hyper::StatusCode;
use pawl_proto::admin_request::Change;
use pawl_proto::refusal::Reason;
use pawl_proto::{Alias, AliasChanges, Index};
use serde_json::{Value, json};

pub(super) use actions::read_all;

use self::actions::{Object, Plan, object};
use super::error::{ApiError, Result};
use super::reply::Reply;
use super::request::Request;
use super::selection::{self, fits, is_pattern};
use super::{Api, indices};

pub(super) async fn get<'a>(
    api: &Api,
    mut request: Request<'_>,
    indices: &str,
    names: Option<&'a str>,
) -> Result<Reply> {
    let (timeout, selection) = indices::common_params(&mut request)?;
    request.finish_without_body()?;
    let catalog = selection::fresh_catalog(api, indices, timeout).await?;
    let (indices, patterns) = (
        selection.indices(api, &catalog, indices)?,
        selection::split(names.unwrap_or("*")).collect::<Vec<_>>(),
    );
    // After a pattern, a name with `-` before it excludes. The last item that fits a name decides.
    let first_pattern = patterns.iter().position(|it| is_pattern(it)).unwrap_or(patterns.len());
    let item = |(position, text): (usize, &&'a str)| match text.strip_prefix('-') {
        Some(excluded) if position > first_pattern => (excluded, false),
        _ => (*text, true),
    };
    let items: Vec<(&str, bool)> = patterns.iter().enumerate().map(item).collect();
    let is_wanted = |name: &str| items.iter().rfind(|it| fits(it.0, name)).is_some_and(|it| it.1);
    let mut shown = Object::new();
    for index in &indices {
        let aliases = show(index, is_wanted);
        if names.is_none() || !aliases.is_empty() {
            shown.insert(index.name.clone(), json!({ "aliases": aliases }));
        }
    }
    let is_missing =
        |name: &&str| !is_pattern(name) && indices.iter().all(|it| !it.aliases.contains_key(*name));
    let missing: Vec<&str> =
        items.iter().filter(|it| it.1).map(|it| it.0).filter(is_missing).collect();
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
    for (key, in_url) in [("index", indices), ("alias", names)] {
        if action.remove(key).is_some_and(|in_body| in_body != in_url) {
            return Err(ApiError::illegal(format!(
                "the body and the URL give a different [{key}]"
            )));
        }
    }
    if action.contains_key("aliases") {
        return Err(ApiError::illegal("[aliases] belongs in the URL of this request"));
    }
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

async fn apply(api: &Api, mut request: Request<'_>, actions: &[Value]) -> Result<Reply> {
    let timeout = request.params.admin_timeout()?;
    request.params.finish()?;
    let catalog = api.client.status(timeout).await?.catalog;
    let mut plan = Plan::default();
    for action in actions {
        let mut verbs = object("an action", action)?.iter();
        let (Some((verb, options)), None) = (verbs.next(), verbs.next()) else {
            return Err(ApiError::unreadable(
                "an action must have one of [add], [remove] and [remove_index]",
            ));
        };
        plan.add_action(api, verb, object(verb, options)?.clone(), &catalog)?;
    }
    let changes = plan.finish(&catalog)?;
    let applied = api.client.change(Change::Aliases(AliasChanges { changes }), timeout).await?;
    let acknowledged = indices::acknowledged(applied, |reason| {
        matches!(reason, Reason::NotFound(_)).then(|| ApiError::no_index("one of the actions"))
    })?;
    Ok(Reply::ok(&json!({ "acknowledged": acknowledged })))
}
