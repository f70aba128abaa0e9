//! `_mapping/field`: the definitions of single fields.

use pawl_cluster::search::matches_pattern;
use pawl_proto::index_blocked::Block;
use serde_json::{Map, Value, json};

use super::check_patterns;
use crate::http::context::Api;
use crate::http::resolve;
use crate::http::wire::admin::INCLUDE_TYPE_NAME;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::split_list;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// About how much JSON one field gives.
const FIELD_BYTES: usize = 256;

pub(crate) async fn field_mappings(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
    patterns: &str,
) -> Result<ApiResponse> {
    let with_defaults = request.params.flag("include_defaults")?.unwrap_or(false);
    let includes_type = request.params.flag(INCLUDE_TYPE_NAME)?.unwrap_or(false);
    let (timeout, indices_options) = resolve::common_params(&mut request)?;
    request.finish_without_body()?;
    let patterns = split_list(patterns);
    check_patterns(&patterns)?;

    let catalog = resolve::fresh_catalog(api, names, timeout).await?;
    let mut response = Map::new();
    for index in indices_options.resolve_indices(api, &catalog, names)? {
        if index.settings.blocks_metadata() {
            return Err(ApiError::index_blocked(&index.name, Block::Metadata));
        }
        let mapping = catalog.write_mapping(index.id).cloned().unwrap_or_default();
        let cost = mapping.field_count() * FIELD_BYTES;
        let patterns = patterns.clone();
        let describe = move || {
            let is_wanted =
                |path: &str| patterns.iter().any(|pattern| matches_pattern(pattern, path));
            let entry = |(path, definition): (&str, _)| {
                let name = path.rsplit('.').next().unwrap_or(path);
                (
                    path.to_owned(),
                    json!({ "full_name": path, "mapping": { name: Value::Object(definition) } }),
                )
            };
            mapping
                .field_definitions(is_wanted, with_defaults)
                .into_iter()
                .map(entry)
                .collect::<Map<_, _>>()
        };
        let fields = api.workers.run(cost, describe).await;
        request.reservation.grow(fields.len() * FIELD_BYTES)?;
        let mappings = if includes_type { json!({ "_doc": fields }) } else { fields.into() };
        response.insert(index.name.clone(), json!({ "mappings": mappings }));
    }
    Ok(ApiResponse::ok(&response.into()))
}
