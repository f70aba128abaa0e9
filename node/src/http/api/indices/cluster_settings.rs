//! `_cluster/settings`: returns, validates and changes the settings of the whole cluster.

use std::collections::BTreeMap;

use pawl_cluster::limits::MAX_CLUSTER_SETTING_BYTES;
use pawl_cluster::search::limits::MAX_BUCKETS;
use pawl_cluster::search::matches_pattern;
use pawl_cluster::timing::MAX_KEEP_ALIVE;
use pawl_proto::admin_request::Change;
use pawl_proto::{ClusterSettingChanges, SettingChanges};
use serde_json::{Value, json};

use super::definition::{self, JsonObject};
use super::settings::nesting;
use crate::http::context::Api;
use crate::http::wire::admin;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::{closest_match, parse_duration};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// The values that a setting accepts.
#[derive(Clone, Copy, Debug)]
enum Values {
    OneOf(&'static [&'static str]),
    /// A whole number, of at least this value.
    Count(i32),
    KeepAlive,
    /// A boolean, or a list of patterns that may each start with `+` or `-`.
    CreationRules,
    Any,
}

const FLAG: Values = Values::OneOf(&["true", "false"]);

const SETTINGS: [(&str, Values); 10] = [
    ("action.auto_create_index", Values::CreationRules),
    ("action.destructive_requires_name", FLAG),
    ("cluster.max_shards_per_node", Values::Count(1)),
    ("cluster.metadata.*", Values::Any),
    (
        "cluster.routing.allocation.enable",
        Values::OneOf(&["all", "primaries", "new_primaries", "none"]),
    ),
    ("cluster.routing.rebalance.enable", Values::OneOf(&["all", "none"])),
    ("search.allow_expensive_queries", FLAG),
    // This has no effect, since a scroll or a point in time always states its own keep-alive.
    ("search.default_keep_alive", Values::KeepAlive),
    ("search.max_buckets", Values::Count(0)),
    ("search.max_keep_alive", Values::KeepAlive),
];

/// The settings whose default can be written as a value.
fn defaults() -> BTreeMap<String, String> {
    let defaults = [
        ("action.auto_create_index", "true".into()),
        ("cluster.routing.allocation.enable", "all".into()),
        ("cluster.routing.rebalance.enable", "all".into()),
        ("search.allow_expensive_queries", "true".into()),
        ("search.max_buckets", MAX_BUCKETS.to_string()),
        ("search.max_keep_alive", max_keep_alive()),
    ];
    defaults.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

fn max_keep_alive() -> String {
    format!("{}h", MAX_KEEP_ALIVE.as_secs() / 3600)
}

pub(crate) async fn get(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    let timeout = request.params.admin_timeout()?;
    let is_flat = request.params.flag("flat_settings")?.unwrap_or(false);
    let includes_defaults = request.params.flag("include_defaults")?.unwrap_or(false);
    request.params.ignore(&["local"]);
    request.finish_without_body()?;

    let catalog = api.client.status(timeout).await?.catalog;
    let mut body = json!({
        "persistent": render(&catalog.configuration.persistent_settings, is_flat),
        "transient": render(&catalog.configuration.transient_settings, is_flat),
    });
    if includes_defaults {
        let mut defaults = defaults();
        defaults.retain(|name, _| catalog.cluster_setting(name).is_none());
        body["defaults"] = render(&defaults, is_flat);
    }
    Ok(ApiResponse::ok(&body))
}

pub(crate) async fn put(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    let timeout = request.params.admin_timeout()?;
    let is_flat = request.params.flag("flat_settings")?.unwrap_or(false);
    request.params.finish()?;
    ApiError::check_size("the list of settings", request.body.len(), MAX_CLUSTER_SETTING_BYTES)?;
    let mut body = admin::parse_definition(&request)?;
    let persistent = parse_changes(&mut body, "persistent")?;
    let transient = parse_changes(&mut body, "transient")?;
    definition::reject_other_keys(&body, "cluster settings")?;
    let mut response = json!({
        "acknowledged": null,
        "persistent": render(&persistent.set, is_flat),
        "transient": render(&transient.set, is_flat),
    });

    let changes = ClusterSettingChanges { persistent, transient };
    if changes == ClusterSettingChanges::default() {
        return Err(ApiError::validation_failed("no settings to update"));
    }
    let applied = api.client.change(Change::ClusterSettings(changes), timeout).await?;
    response["acknowledged"] = admin::acknowledged(applied, |_| None)?.into();
    Ok(ApiResponse::ok(&response))
}

fn render(settings: &BTreeMap<String, String>, is_flat: bool) -> Value {
    nesting::to_json(settings.iter().map(|(name, it)| (name.clone(), Some(it.clone()))), is_flat)
}

/// Any name or pattern may be reset, since that leaves nothing to honour.
fn parse_changes(body: &mut JsonObject, key: &str) -> Result<SettingChanges> {
    let settings = definition::take_object(body, key)?.unwrap_or_default();
    let mut changes = SettingChanges::default();
    for (name, value) in nesting::flatten(settings, "")? {
        match value {
            Some(value) => {
                check(&name, &value)?;
                changes.set.insert(name, value);
            }
            None => changes.reset.push(name),
        }
    }
    Ok(changes)
}

fn check(name: &str, value: &str) -> Result<()> {
    let Some((_, values)) = SETTINGS.iter().find(|(it, _)| matches_pattern(it, name)) else {
        let hint = closest_match(name, &SETTINGS.map(|(name, _)| name));
        let hint = hint.map(|known| format!("; did you mean [{known}]?")).unwrap_or_default();
        return Err(ApiError::unsupported(format!("the cluster setting [{name}]{hint}")));
    };
    let (is_valid, expected) = match *values {
        Values::OneOf(choices) => {
            (choices.contains(&value), format!("one of [{}]", choices.join(", ")))
        }
        Values::Count(min) => (
            value.parse().is_ok_and(|count: i32| count >= min),
            format!("a whole number from {min} to {}", i32::MAX),
        ),
        Values::KeepAlive => (
            parse_duration(value).is_some_and(|it| !it.is_zero() && it <= MAX_KEEP_ALIVE),
            format!("a duration above 0 and up to {}", max_keep_alive()),
        ),
        Values::CreationRules => {
            let is_rule = |rule: &str| {
                let pattern = rule.trim().trim_start_matches(['+', '-']);
                !pattern.is_empty() && !pattern.contains('"')
            };
            (
                value.split(',').all(is_rule),
                "true, false or a comma-separated list of index patterns".into(),
            )
        }
        Values::Any => return Ok(()),
    };
    is_valid.then_some(()).ok_or_else(|| {
        ApiError::illegal_argument(format!(
            "Failed to parse value [{value}] for setting [{name}], must be {expected}"
        ))
    })
}
