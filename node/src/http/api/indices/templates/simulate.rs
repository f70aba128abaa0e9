//! Shows what composable templates would give an index, without changing anything.

use std::sync::Arc;

use pawl_cluster::Catalog;
use pawl_cluster::limits::MAX_DEFINITION_BYTES;
use pawl_proto::template::Kind;
use pawl_proto::{Index, IndexDefinition, Template};
use serde_json::{Value, json};

use super::parse;
use crate::http::api::indices::definition;
use crate::http::api::indices::settings::SettingsFormat;
use crate::http::context::Api;
use crate::http::resolve;
use crate::http::wire::admin;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::names::check_index_name;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// Simulates the creation of the index `name`, as if the template in the body had been added.
pub(crate) async fn simulate_index(
    api: &Api,
    request: Request<'_>,
    name: &str,
) -> Result<ApiResponse> {
    let name = resolve::date_math(api, name)?.into_owned();
    check_index_name(&name)?;
    let (catalog, format) = catalog_with_body(api, request, &unused_name(api)).await?;
    let simulate = move || {
        let Some(template) = catalog.composable_template_for(&name, false) else {
            return Ok(ApiResponse::ok(&json!({})));
        };
        let index = catalog.compose_index(&name, &IndexDefinition::default())?.index;
        Ok(respond(index, template, &catalog, &format))
    };
    api.workers.run(MAX_DEFINITION_BYTES, simulate).await
}

/// Simulates the template in the body, or else the stored template `name`.
pub(crate) async fn simulate(
    api: &Api,
    request: Request<'_>,
    name: Option<&str>,
) -> Result<ApiResponse> {
    if name.is_none() && !request.has_body() {
        return Err(ApiError::validation_failed(
            "either index name or index template body must be specified for simulation",
        ));
    }
    let name = name.map_or_else(|| unused_name(api), String::from);
    let (catalog, format) = catalog_with_body(api, request, &name).await?;
    let simulate = move || {
        let template = catalog.templates(Kind::Composable).get(&name).ok_or_else(|| {
            ApiError::illegal_argument(format!(
                "unable to simulate template [{name}] that does not exist"
            ))
        })?;
        let index = catalog.compose_template((&name, template))?;
        Ok(respond(index, (&name, template), &catalog, &format))
    };
    api.workers.run(MAX_DEFINITION_BYTES, simulate).await
}

fn unused_name(api: &Api) -> String {
    format!("simulate_template_{:016x}", api.client.random())
}

/// Returns the current catalog, with the request's template under `name` if it has one.
async fn catalog_with_body(
    api: &Api,
    mut request: Request<'_>,
    name: &str,
) -> Result<(Arc<Catalog>, SettingsFormat)> {
    let timeout = request.params.admin_timeout()?;
    let is_create = request.params.flag("create")?.unwrap_or(false);
    let format = SettingsFormat::from_params(None, &mut request.params)?;
    request.params.ignore(&["cause"]);
    request.params.finish()?;

    let catalog = api.client.status(timeout).await?.catalog;
    if !request.has_body() {
        return Ok((catalog, format));
    }
    let template = parse::parse(Kind::Composable, name, admin::parse_definition(&request)?)?;
    let changes = super::put_changes(&catalog, Kind::Composable, name, &template, is_create)?;
    Ok((super::check(api, catalog, changes).await?.into(), format))
}

fn respond(
    index: Index,
    (name, template): (&str, &Template),
    catalog: &Catalog,
    format: &SettingsFormat,
) -> ApiResponse {
    let definition = IndexDefinition {
        setting_names: index.settings.raw.keys().cloned().collect(),
        settings: index.settings,
        shards: None,
        mapping: Some(index.mapping),
        aliases: index.aliases,
    };
    let others =
        catalog.overlapping_templates(Kind::Composable, template).filter(|it| it.0 != name);
    let overlapping = catalog.overlapping_templates(Kind::Legacy, template).chain(others);
    let overlapping: Value = overlapping
        .map(|(name, it)| json!({ "name": name, "index_patterns": it.patterns }))
        .collect();
    ApiResponse::ok(&json!({
        "template": definition::render(&definition, format),
        "overlapping": overlapping,
    }))
}
