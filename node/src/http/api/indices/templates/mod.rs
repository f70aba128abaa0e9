//! `_template`, `_index_template` and `_component_template`: stores, returns and deletes templates.
//!
//! `parse` and `render` convert a template from and to JSON, and `simulate` shows what templates
//! would give an index. The rules for applying them are in the cluster's `metadata/templates`.

mod parse;
mod render;
mod simulate;

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use pawl_cluster::Catalog;
use pawl_cluster::limits::MAX_DEFINITION_BYTES;
use pawl_cluster::search::matches_pattern;
use pawl_proto::admin_request::Change;
use pawl_proto::template::Kind;
use pawl_proto::{Template, TemplateChanges};
use serde_json::{Value, json};

pub(crate) use simulate::{simulate, simulate_index};

use super::settings::SettingsFormat;
use crate::http::context::Api;
use crate::http::resolve::split_names;
use crate::http::wire::admin::{self, Deadline, INCLUDE_TYPE_NAME};
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::resource::TemplateKind;
use crate::http::wire::response::ApiResponse;

pub(crate) async fn get(
    api: &Api,
    mut request: Request<'_>,
    kind: TemplateKind,
    names: Option<&str>,
) -> Result<ApiResponse> {
    let kind = stored_kind(kind);
    let timeout = request.params.admin_timeout()?;
    let format = SettingsFormat::from_params(None, &mut request.params)?;
    let includes_type = request.params.flag(INCLUDE_TYPE_NAME)?;
    request.params.ignore(&["local"]);
    request.finish_without_body()?;

    let catalog = api.client.status(timeout).await?.catalog;
    let is_requested = |name: &str| {
        names.is_none_or(|names| split_names(names).any(|it| matches_pattern(it, name)))
    };
    let mut found = Vec::new();
    for (name, template) in catalog.templates(kind).iter().filter(|it| is_requested(it.0)) {
        let mut rendered = render::render(kind, template, &format);
        if let (Some(includes), Some(Value::Object(mapping))) =
            (includes_type, rendered.get_mut("mappings"))
        {
            super::apply_include_type_name(mapping, includes)?;
        }
        found.push((name.clone(), rendered));
    }

    let missing = names.filter(|_| found.is_empty());
    let body = match (kind, missing) {
        (Kind::Legacy, _) => found.into_iter().collect(),
        (_, Some(name)) if !name.contains('*') => {
            return Err(ApiError::not_found(format!("{} matching [{name}] not found", noun(kind))));
        }
        _ => {
            let key = noun(kind).replace(' ', "_");
            let items = found.into_iter().map(|(name, it)| json!({ "name": name, &key: it }));
            json!({ format!("{key}s"): items.collect::<Value>() })
        }
    };
    Ok(ApiResponse::json(
        if missing.is_some() { StatusCode::NOT_FOUND } else { StatusCode::OK },
        &body,
    ))
}

pub(crate) async fn put(
    api: &Api,
    mut request: Request<'_>,
    kind: TemplateKind,
    name: &str,
) -> Result<ApiResponse> {
    let kind = stored_kind(kind);
    let timeout = request.params.admin_timeout()?;
    let is_create = request.params.flag("create")?.unwrap_or(false);
    let order = if kind == Kind::Legacy { request.params.number::<i32>("order")? } else { None };
    request.params.ignore(&["cause", "flat_settings", INCLUDE_TYPE_NAME]);
    request.params.finish()?;
    let mut template = parse::parse(kind, name, admin::parse_definition(&request)?)?;
    template.priority = template.priority.or(order.map(i64::from));
    change(api, timeout, |catalog| put_changes(catalog, kind, name, &template, is_create)).await
}

pub(crate) async fn delete(
    api: &Api,
    mut request: Request<'_>,
    kind: TemplateKind,
    names: &str,
) -> Result<ApiResponse> {
    let kind = stored_kind(kind);
    let timeout = request.params.admin_timeout()?;
    request.finish_without_body()?;
    change(api, timeout, |catalog| {
        let existing = || catalog.templates(kind).keys();
        let is_missing =
            |it: &&str| *it != "*" && !existing().any(|name| matches_pattern(it, name));
        if let Some(name) = split_names(names).find(is_missing) {
            let reason = format!("index_template [{name}] missing");
            return Err(ApiError::new(
                StatusCode::NOT_FOUND,
                "index_template_missing_exception",
                reason,
            ));
        }
        let remove =
            existing().filter(|name| split_names(names).any(|it| matches_pattern(it, name)));
        Ok(TemplateChanges { remove: remove.cloned().collect(), ..no_changes(catalog, kind) })
    })
    .await
}

/// Prepares, checks and applies a change. If another came first, starts again from the newer
/// catalog.
async fn change(
    api: &Api,
    timeout: Duration,
    prepare: impl Fn(&Catalog) -> Result<TemplateChanges>,
) -> Result<ApiResponse> {
    let deadline = Deadline::after(timeout);
    loop {
        let catalog = api.client.status(deadline.remaining()).await?.catalog;
        let changes = prepare(&catalog)?;
        check(api, catalog, changes.clone()).await?;
        let applied = api.client.change(Change::Templates(changes), deadline.remaining()).await?;
        if !deadline.should_retry(&applied)? {
            let acknowledged = admin::acknowledged(applied, |_| None)?;
            return Ok(ApiResponse::ok(&json!({ "acknowledged": acknowledged })));
        }
    }
}

/// Returns the catalog as it would be after the changes, if they are valid.
async fn check(api: &Api, catalog: Arc<Catalog>, changes: TemplateChanges) -> Result<Catalog> {
    let check = move || catalog.check_template_changes(&changes);
    Ok(api.workers.run(MAX_DEFINITION_BYTES, check).await?)
}

fn put_changes(
    catalog: &Catalog,
    kind: Kind,
    name: &str,
    template: &Template,
    is_create: bool,
) -> Result<TemplateChanges> {
    if is_create && catalog.templates(kind).contains_key(name) {
        return Err(ApiError::illegal_argument(format!("{} [{name}] already exists", noun(kind))));
    }
    Ok(TemplateChanges {
        put: [(name.into(), template.clone())].into(),
        ..no_changes(catalog, kind)
    })
}

fn no_changes(catalog: &Catalog, kind: Kind) -> TemplateChanges {
    let configuration_version = catalog.configuration.version;
    TemplateChanges { configuration_version, kind: kind.into(), ..TemplateChanges::default() }
}

fn stored_kind(kind: TemplateKind) -> Kind {
    match kind {
        TemplateKind::Legacy => Kind::Legacy,
        TemplateKind::Composable => Kind::Composable,
        TemplateKind::Component => Kind::Component,
    }
}

/// What Elasticsearch's messages call a template of this kind.
fn noun(kind: Kind) -> &'static str {
    match kind {
        Kind::Legacy => "index_template",
        Kind::Composable => "index template",
        Kind::Component => "component template",
    }
}
