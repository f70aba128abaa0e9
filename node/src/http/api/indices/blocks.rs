//! `_block`: adds or removes a block, which is the same as changing its `index.blocks.*` setting.

use pawl_proto::admin_request::Change;
use pawl_proto::{Index, UpdateSettings};
use serde_json::{Map, Value, json};

use super::settings::ParsedSettings;
use crate::http::context::Api;
use crate::http::resolve;
use crate::http::wire::admin::Deadline;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

const BLOCKS: [&str; 5] = ["write", "read", "read_only", "read_only_allow_delete", "metadata"];

pub(crate) async fn set(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
    block: &str,
    is_blocked: bool,
) -> Result<ApiResponse> {
    let (timeout, indices_options) = resolve::common_params(&mut request)?;
    request.finish_without_body()?;
    if !BLOCKS.contains(&block) {
        return Err(ApiError::illegal_argument(format!(
            "No block found with name [{block}]. Expected one of [{}]",
            BLOCKS.join(", ")
        )));
    }
    let setting = (format!("blocks.{block}"), Value::from(is_blocked.then_some(true)));
    let parsed = ParsedSettings::parse(Map::from_iter([setting]))?;

    let deadline = Deadline::after(timeout);
    let catalog = resolve::fresh_catalog(api, names, timeout).await?;
    let indices = indices_options.resolve_indices(api, &catalog, names)?;
    let change = |index: &Index| {
        let names = parsed.names.clone();
        Change::UpdateSettings(UpdateSettings {
            index: index.id,
            names,
            values: parsed.values.clone(),
            shard_count: None,
        })
    };
    let acknowledged = super::change_each(api, &indices, timeout, change).await?;
    if !is_blocked {
        let indices = indices.iter().map(|index| json!({ "name": index.name, "unblocked": true }));
        let indices: Value = indices.collect();
        return Ok(ApiResponse::ok(&json!({ "acknowledged": acknowledged, "indices": indices })));
    }

    let drained = drain_writes(api, &indices, deadline).await;
    let acknowledged = acknowledged && drained.iter().all(|it| *it);
    let result =
        |(index, is_drained): (&&Index, bool)| json!({ "name": index.name, "blocked": is_drained });
    Ok(ApiResponse::ok(&json!({
        "acknowledged": acknowledged,
        "shards_acknowledged": acknowledged,
        "indices": indices.iter().zip(drained).map(result).collect::<Value>(),
    })))
}

/// Waits for the writes in progress on each index that blocks writes. Returns, for each index,
/// whether that finished in time.
pub(super) async fn drain_writes(api: &Api, indices: &[&Index], deadline: Deadline) -> Vec<bool> {
    let mut drained = Vec::new();
    for index in indices {
        drained.push(api.client.drain_writes(index.id, deadline.remaining()).await);
    }
    drained
}
