//! The index API: creates, returns and deletes indices, and manages their `settings`, [`mapping`]
//! and [`aliases`]. It also has their [`templates`], [`rollover`] and [`blocks`], and the
//! [`cluster_settings`].
//!
//! All of these are cluster metadata, so each change is a Raft command. A request that targets
//! several indices changes them one at a time, and is not atomic. If it fails after the first
//! index, it reports an unknown outcome. Alias actions are the exception: they are applied in one
//! command.

pub(crate) mod aliases;
pub(crate) mod blocks;
pub(crate) mod cluster_settings;
mod create;
mod definition;
pub(crate) mod mapping;
pub(crate) mod rollover;
mod settings;
mod split;
pub(crate) mod templates;

use std::time::Duration;

use pawl_cluster::limits::MAX_DEFINITION_BYTES;
use pawl_cluster::search::is_typed_mapping;
use pawl_cluster::{Catalog, RequestFailure};
use pawl_proto::admin_request::Change;
use pawl_proto::index_blocked::Block;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{Index, ShardCount, UpdateSettings};
use serde_json::{Map, Value, json};

pub(crate) use create::create;
pub(crate) use settings::check_setting;

use self::settings::ParsedSettings;
use crate::http::context::Api;
use crate::http::resolve::{self, IndicesOptions, common_params};
use crate::http::wire::admin::{Deadline, INCLUDE_TYPE_NAME, parse_definition};
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::names;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

pub(crate) async fn delete(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
) -> Result<ApiResponse> {
    let (timeout, indices_options) = common_params(&mut request)?;
    request.finish_without_body()?;
    let catalog = resolve::fresh_catalog(api, names, timeout).await?;
    resolve::check_destructive(api, &catalog, names)?;
    let indices_options = IndicesOptions { allow_aliases: false, ..indices_options };
    let indices = indices_options.resolve_indices(api, &catalog, names)?;
    let acknowledged = change_each(api, &indices, timeout, |it| Change::DeleteIndex(it.id)).await?;
    Ok(ApiResponse::ok(&json!({ "acknowledged": acknowledged })))
}

pub(crate) async fn update_settings(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
) -> Result<ApiResponse> {
    let (timeout, indices_options) = common_params(&mut request)?;
    let preserve_existing = request.params.flag("preserve_existing")?.unwrap_or(false);
    request.params.flag("flat_settings")?;
    request.params.finish()?;
    let mut body = parse_definition(&request)?;
    if body.len() == 1
        && let Some(Value::Object(settings)) = body.get("settings")
    {
        body = settings.clone();
    }
    let parsed = ParsedSettings::parse(body)?;
    parsed.check_dynamic()?;

    let deadline = Deadline::after(timeout);
    let catalog = resolve::fresh_catalog(api, names, timeout).await?;
    let indices = indices_options.resolve_indices(api, &catalog, names)?;
    if parsed.changes_analysis_limits() {
        for index in &indices {
            let update = parsed.clone();
            let current = index.settings.raw.clone();
            api.workers.run(MAX_DEFINITION_BYTES, move || update.check_analysis(&current)).await?;
        }
    }
    let shard_count = parsed.shards.filter(|_| !preserve_existing);
    let shard_count = shard_count.map(|shards| ShardCount { shards, now_ms: api.client.wall_ms() });
    if let Some(ShardCount { shards, .. }) = shard_count {
        split::check(api, &catalog, &indices, shards, deadline).await?;
    }

    let change = |index: &Index| {
        let mut names = parsed.names.clone();
        let values = parsed.values.clone();
        if preserve_existing {
            let existing = settings::flat_settings(index, &catalog);
            names.retain(|name| !existing.contains_key(name));
        }
        // The number of shards is no stored setting. It changes when the split has finished.
        names.retain(|name| name != settings::SHARDS);
        Change::UpdateSettings(UpdateSettings { index: index.id, names, values, shard_count })
    };
    let mut acknowledged = change_each(api, &indices, timeout, change).await?;
    if parsed.changes_blocks() {
        acknowledged &= blocks::drain_writes(api, &indices, deadline).await.iter().all(|it| *it);
    }
    Ok(ApiResponse::ok(&json!({ "acknowledged": acknowledged })))
}

pub(crate) async fn get(api: &Api, mut request: Request<'_>, names: &str) -> Result<ApiResponse> {
    let settings_format = settings::SettingsFormat::from_params(None, &mut request.params)?;
    render_each(api, request, names, |index, catalog| {
        let aliases = aliases::to_json(&index.aliases, |_| true);
        let mappings = mapping::definition(index, catalog);
        json!({ "aliases": aliases, "mappings": mappings, "settings": settings_format.render(index, catalog) })
    })
    .await
}

pub(crate) async fn get_settings(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
    name_filter: Option<&str>,
) -> Result<ApiResponse> {
    let settings_format = settings::SettingsFormat::from_params(name_filter, &mut request.params)?;
    render_each(
        api,
        request,
        names,
        |index, catalog| json!({ "settings": settings_format.render(index, catalog) }),
    )
    .await
}

/// Responds with an object that maps the name of each selected index to the result of `render`.
pub(super) async fn render_each(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
    render: impl Fn(&Index, &Catalog) -> Value,
) -> Result<ApiResponse> {
    let includes_type = request.params.flag(INCLUDE_TYPE_NAME)?;
    let (timeout, indices_options) = common_params(&mut request)?;
    request.finish_without_body()?;

    let catalog = resolve::fresh_catalog(api, names, timeout).await?;
    // HEAD tests for existence and has no body, so a pattern that matches nothing must return 404.
    let allow_no_indices =
        indices_options.allow_no_indices && request.head.method != hyper::Method::HEAD;
    let indices = IndicesOptions { allow_no_indices, ..indices_options }
        .resolve_indices(api, &catalog, names)?
        .into_iter();
    let entry = |index: &Index| {
        // Whether an index exists is no secret.
        if request.head.method != hyper::Method::HEAD {
            check_metadata_readable(index)?;
        }
        let mut rendered = render(index, &catalog);
        if let (Some(includes), Some(Value::Object(mapping))) =
            (includes_type, rendered.get_mut("mappings"))
        {
            apply_include_type_name(mapping, includes)?;
        }
        Ok((index.name.clone(), rendered))
    };
    Ok(ApiResponse::ok(&indices.map(entry).collect::<Result<_>>()?))
}

fn check_metadata_readable(index: &Index) -> Result<()> {
    match index.settings.blocks_metadata() {
        true => Err(ApiError::index_blocked(&index.name, Block::Metadata)),
        false => Ok(()),
    }
}

/// Applies `include_type_name`: nests a typeless mapping under `_doc`, or unwraps a typed mapping.
fn apply_include_type_name(mapping: &mut Map<String, Value>, includes: bool) -> Result<()> {
    match (includes, is_typed_mapping(mapping)) {
        (true, false) if !mapping.is_empty() => {
            let typeless = std::mem::take(mapping);
            mapping.insert(names::DEFAULT_TYPE.into(), typeless.into());
        }
        (false, true) if mapping.len() > 1 => {
            return Err(ApiError::illegal_argument(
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

/// Applies a change to each index in turn, and returns whether all were acknowledged.
async fn change_each(
    api: &Api,
    indices: &[&Index],
    timeout: Duration,
    change: impl Fn(&Index) -> Change,
) -> Result<bool> {
    // Check the blocks first, so that a blocked index does not leave the request half applied.
    indices.iter().try_for_each(|index| Catalog::check_blocks(index, &change(index)))?;
    let mut all_acknowledged = true;
    for (done, index) in indices.iter().enumerate() {
        let applied = match api.client.change(change(index), timeout).await {
            // An earlier index has already changed, so the error must not claim that nothing was
            // applied.
            Err(_) if done > 0 => return Err(RequestFailure::OutcomeUnknown.into()),
            applied => applied?,
        };
        all_acknowledged &= match applied.outcome.kind {
            Some(Kind::MetadataChanged(_)) => applied.acknowledged,
            Some(Kind::Rejected(rejection))
                if !matches!(rejection.reason, Some(Reason::NotFound(_))) =>
            {
                return Err(if done > 0 {
                    RequestFailure::OutcomeUnknown.into()
                } else {
                    rejection.into()
                });
            }
            // The index was deleted concurrently. Act as if this change had come just before that,
            // and acknowledge it once the deletion is complete.
            _ => api.client.fresh_catalog_for(&[&index.name], timeout).await.is_ok(),
        };
    }
    Ok(all_acknowledged)
}
