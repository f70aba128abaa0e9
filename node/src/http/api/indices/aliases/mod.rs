//! `_alias` and `_aliases`: returns and changes aliases.
//!
//! Every change, including a `PUT` or `DELETE` of one alias, is expressed as a list of actions.
//! `actions` converts the list into catalog changes, which one Raft command applies atomically.

mod actions;

use std::collections::BTreeMap;

use hyper::StatusCode;
use pawl_proto::admin_request::Change;
use pawl_proto::rejection::Reason;
use pawl_proto::{Alias, AliasChanges};
use serde_json::{Value, json};

pub(crate) use actions::parse_aliases;

use self::actions::{AliasPlan, JsonObject, expect_object};
use crate::http::context::Api;
use crate::http::resolve::{self, is_pattern, matches_expression};
use crate::http::wire::admin;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

pub(crate) async fn get<'a>(
    api: &Api,
    mut request: Request<'_>,
    indices: &str,
    names: Option<&'a str>,
) -> Result<ApiResponse> {
    request.params.add_default("expand_wildcards", "all");
    let (timeout, indices_options) = resolve::common_params(&mut request)?;
    request.finish_without_body()?;
    let catalog = resolve::fresh_catalog(api, indices, timeout).await?;
    let indices = indices_options.resolve_indices(api, &catalog, indices)?;
    let patterns = resolve::split_names(names.unwrap_or("*")).collect::<Vec<_>>();

    // After the first pattern, an item that starts with `-` excludes. The last item that matches an
    // alias decides whether it is returned.
    let first_pattern = patterns.iter().position(|it| is_pattern(it)).unwrap_or(patterns.len());
    let item = |(position, text): (usize, &&'a str)| match text.strip_prefix('-') {
        Some(excluded) if position > first_pattern => (excluded, false),
        _ => (*text, true),
    };
    let items: Vec<(&str, bool)> = patterns.iter().enumerate().map(item).collect();
    let is_requested =
        |name: &str| items.iter().rfind(|it| matches_expression(it.0, name)).is_some_and(|it| it.1);
    let mut body = JsonObject::new();
    for index in &indices {
        let aliases = to_json(&index.aliases, is_requested);
        if names.is_none() || !aliases.is_empty() {
            super::check_metadata_readable(index)?;
            body.insert(index.name.clone(), json!({ "aliases": aliases }));
        }
    }

    let is_missing =
        |name: &&str| !is_pattern(name) && indices.iter().all(|it| !it.aliases.contains_key(*name));
    let mut missing: Vec<&str> =
        items.iter().filter(|it| it.1).map(|it| it.0).filter(is_missing).collect();
    // HEAD tests for existence and has no body, so an empty result must return 404.
    if missing.is_empty() && !(body.is_empty() && request.head.method == hyper::Method::HEAD) {
        return Ok(ApiResponse::ok(&body.into()));
    }
    missing.sort_unstable();
    missing.dedup();
    let noun = if missing.len() > 1 { "aliases" } else { "alias" };
    body.insert("error".into(), format!("{noun} [{}] missing", missing.join(",")).into());
    body.insert("status".into(), 404.into());
    Ok(ApiResponse::json(StatusCode::NOT_FOUND, &body.into()))
}

/// Renders the aliases for which `is_requested` holds.
pub(crate) fn to_json(
    aliases: &BTreeMap<String, Alias>,
    is_requested: impl Fn(&str) -> bool,
) -> JsonObject {
    let render_alias = |alias: &Alias| {
        let Alias { filter, index_routing, search_routing, is_write_index, is_hidden } = alias;
        let options = [
            ("filter", filter.as_ref().and_then(|json| serde_json::from_slice(json).ok())),
            ("index_routing", index_routing.clone().map(Value::from)),
            ("search_routing", search_routing.clone().map(Value::from)),
            ("is_write_index", is_write_index.map(Value::from)),
            ("is_hidden", is_hidden.map(Value::from)),
        ];
        options.into_iter().filter_map(|(name, value)| Some((name, value?))).collect::<Value>()
    };
    aliases
        .iter()
        .filter(|(name, _)| is_requested(name))
        .map(|(name, it)| (name.clone(), render_alias(it)))
        .collect()
}

/// Handles `PUT` or `DELETE` on an alias URL, by converting it to the action `action_name`.
pub(crate) async fn change_one(
    api: &Api,
    request: Request<'_>,
    action_name: &str,
    indices: &str,
    names: &str,
) -> Result<ApiResponse> {
    let mut action = admin::parse_optional_definition(&request)?;
    for (key, in_url) in [("index", indices), ("alias", names)] {
        if action.remove(key).is_some_and(|in_body| in_body != in_url) {
            return Err(ApiError::illegal_argument(format!(
                "the body and the URL give a different [{key}]"
            )));
        }
    }
    if action.contains_key("aliases") {
        return Err(ApiError::illegal_argument("[aliases] belongs in the URL of this request"));
    }
    action.insert("index".into(), indices.into());
    action.insert("aliases".into(), resolve::split_names(names).collect());
    apply(api, request, &[json!({ action_name: action })]).await
}

/// Handles `POST /_aliases`, whose actions are applied atomically.
pub(crate) async fn change(api: &Api, request: Request<'_>) -> Result<ApiResponse> {
    let mut body = admin::parse_definition(&request)?;
    match (body.remove("actions"), body.keys().next()) {
        (_, Some(key)) => Err(ApiError::malformed_body(format!("[aliases] unknown field [{key}]"))),
        (Some(Value::Array(actions)), _) if !actions.is_empty() => {
            apply(api, request, &actions).await
        }
        _ => Err(ApiError::validation_failed("No action specified")),
    }
}

async fn apply(api: &Api, mut request: Request<'_>, actions: &[Value]) -> Result<ApiResponse> {
    let timeout = request.params.admin_timeout()?;
    request.params.finish()?;

    let catalog = api.client.status(timeout).await?.catalog;
    let mut plan = AliasPlan::default();
    for action in actions {
        let mut entries = expect_object("an action", action)?.iter();
        let (Some((action_name, options)), None) = (entries.next(), entries.next()) else {
            return Err(ApiError::malformed_body(
                "an action must have one of [add], [remove] and [remove_index]",
            ));
        };
        plan.add_action(api, action_name, expect_object(action_name, options)?.clone(), &catalog)?;
    }

    let changes = plan.finish(&catalog)?;
    let applied = api.client.change(Change::Aliases(AliasChanges { changes }), timeout).await?;
    let acknowledged = admin::acknowledged(applied, |reason| {
        matches!(reason, Reason::NotFound(_))
            .then(|| ApiError::index_not_found("one of the actions"))
    })?;
    Ok(ApiResponse::ok(&json!({ "acknowledged": acknowledged })))
}
