//! `_field_caps`: the types that fields have across several indices, and what they can be used for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::search::{Mapping, matches_pattern};
use pawl_cluster::{SearchOptions, SearchTarget};
use pawl_proto::search::Freshness;
use pawl_proto::{IndexId, SearchSpec};
use serde_json::{Map, Value, json};

use super::check_patterns;
use crate::http::api::search::{RawSearchBody, SearchScope, validation};
use crate::http::context::Api;
use crate::http::resolve;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::split_list;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// Memory for one field of one index, while the response is built.
const FIELD_BYTES: usize = 64;

/// Which fields a request asks about.
struct Selection {
    patterns: Vec<String>,
    /// If not empty, only fields of these types.
    types: Vec<String>,
    /// `filters`, such as `-metadata`.
    filters: Vec<String>,
    includes_unmapped: bool,
}

/// The indices in which one field has one type.
#[derive(Default)]
struct Usage<'a> {
    indices: Vec<&'a str>,
    non_searchable: Vec<&'a str>,
    non_aggregatable: Vec<&'a str>,
    is_metadata: bool,
    meta: BTreeMap<&'a str, BTreeSet<&'a str>>,
}

pub(crate) async fn capabilities(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
) -> Result<ApiResponse> {
    let RawSearchBody(mut body) = RawSearchBody::from_request(api, &mut request).await?;
    let (timeout, indices_options) = resolve::common_params(&mut request)?;
    let params = &mut request.params;
    let in_body = match body.shift_remove("fields") {
        Some(Value::String(list)) => Some(split_list(&list)),
        other => other.map(serde_json::from_value).transpose().map_err(ApiError::malformed_body)?,
    };
    let selection = Selection {
        patterns: params.list("fields")?.or(in_body).unwrap_or_default(),
        types: params.list("types")?.unwrap_or_default(),
        filters: params.list("filters")?.unwrap_or_default(),
        includes_unmapped: params.flag("include_unmapped")?.unwrap_or(false),
    };
    params.choice("include_empty_fields", &[("true", ())])?;
    params.finish()?;
    selection.check()?;
    let filter = body.shift_remove("index_filter");
    if let Some(key) = body.keys().next() {
        return Err(ApiError::unsupported(format!("[{key}] in _field_caps")));
    }

    let (catalog, mut targets) =
        SearchScope::new(names, indices_options).resolve(api, timeout).await?;
    if let Some(filter) = filter {
        targets = matching(targets, filter, timeout, api, &request).await?;
    }
    let ids: BTreeSet<IndexId> = targets.iter().map(|target| target.partition.index).collect();
    let named = |id| Some((catalog.index(id)?.name.clone(), catalog.mapping(id)?.clone()));
    let mappings: BTreeMap<String, Arc<Mapping>> = ids.into_iter().filter_map(named).collect();
    let field_count: usize = mappings.values().map(|mapping| mapping.field_count()).sum();
    request.reservation.grow(field_count * FIELD_BYTES)?;
    let cost = field_count * FIELD_BYTES * selection.patterns.len();
    Ok(ApiResponse::ok(&api.workers.run(cost, move || selection.describe(&mappings)).await))
}

/// Keeps the targets of the indices in which `filter` matches a document.
async fn matching(
    targets: Vec<SearchTarget>,
    filter: Value,
    timeout: Duration,
    api: &Api,
    request: &Request<'_>,
) -> Result<Vec<SearchTarget>> {
    let raw_body = RawSearchBody(Map::from_iter([
        ("query".into(), filter),
        ("terminate_after".into(), 1.into()),
    ]));
    let mut spec = SearchSpec { count_limit: 1, ..raw_body.into_spec(api) };
    let search = validation::prepare(&mut spec, api, timeout, request.reservation).await?;
    let options = SearchOptions { freshness: Freshness::Default, keep_alive: None, timeout };
    let mut kept = Vec::new();
    for of_index in targets.chunk_by(|one, other| one.partition.index == other.partition.index) {
        let results = api
            .client
            .search(of_index, &spec, &search.sort, 0, options, request.reservation)
            .await?;
        kept.extend(of_index.iter().filter(|_| results.total > 0).cloned());
    }
    Ok(kept)
}

impl Selection {
    fn check(&self) -> Result<()> {
        if self.patterns.is_empty() {
            return Err(ApiError::validation_failed("no fields specified"));
        }
        let is_known = |filter: &&String| {
            ["+metadata", "-metadata", "-parent", "-nested", "-multifield"]
                .contains(&filter.as_str())
        };
        match self.filters.iter().find(|filter| !is_known(filter)) {
            Some(filter) => {
                Err(ApiError::unsupported(format!("the filter [{filter}] in _field_caps")))
            }
            None => check_patterns(&self.patterns),
        }
    }

    fn describe(&self, mappings: &BTreeMap<String, Arc<Mapping>>) -> Value {
        let has_filter = |name| self.filters.iter().any(|it| it == name);
        let mut fields = BTreeMap::<&str, BTreeMap<&str, Usage<'_>>>::new();
        for (index, mapping) in mappings {
            let all: Vec<_> = mapping.capabilities().collect();
            let selected = all.iter().filter(|field| {
                !field.is_object
                    && self.patterns.iter().any(|pattern| matches_pattern(pattern, field.path))
                    && (self.types.is_empty() || self.types.iter().any(|it| it == field.type_name))
                    && !has_filter(if field.is_metadata { "-metadata" } else { "+metadata" })
                    && !(field.is_nested && has_filter("-nested"))
                    && !(field.is_multi_field && has_filter("-multifield"))
            });
            let mut paths: BTreeSet<&str> = selected.map(|field| field.path).collect();
            let parents =
                paths.iter().flat_map(|path| path.match_indices('.').map(|(end, _)| &path[..end]));
            let parents: BTreeSet<&str> = parents.filter(|_| !has_filter("-parent")).collect();
            paths.extend(
                all.iter().filter(|it| it.is_object && parents.contains(it.path)).map(|it| it.path),
            );

            for field in all.iter().filter(|field| paths.contains(field.path)) {
                let usage =
                    fields.entry(field.path).or_default().entry(field.type_name).or_default();
                usage.indices.push(index);
                usage.non_searchable.extend((!field.is_searchable).then_some(index.as_str()));
                usage.non_aggregatable.extend((!field.is_aggregatable).then_some(index.as_str()));
                usage.is_metadata = field.is_metadata;
                field
                    .meta
                    .iter()
                    .for_each(|(key, value)| _ = usage.meta.entry(key).or_default().insert(value));
            }
        }

        for by_type in fields.values_mut().filter(|_| self.includes_unmapped) {
            let mapped: BTreeSet<&str> =
                by_type.values().flat_map(|it| it.indices.clone()).collect();
            let indices: Vec<&str> =
                mappings.keys().map(String::as_str).filter(|it| !mapped.contains(it)).collect();
            if !indices.is_empty() {
                let usage = Usage {
                    non_searchable: indices.clone(),
                    non_aggregatable: indices.clone(),
                    indices,
                    ..Usage::default()
                };
                by_type.insert("unmapped", usage);
            }
        }
        let render = |(path, by_type)| render_field(path, by_type);
        json!({ "indices": Vec::from_iter(mappings.keys()), "fields": fields.into_iter().map(render).collect::<Map<_, _>>() })
    }
}

/// Indices are listed only where they differ from each other.
fn render_field(path: &str, by_type: BTreeMap<&str, Usage<'_>>) -> (String, Value) {
    let render = |(type_name, usage): (&&str, &Usage<'_>)| {
        let mut json = json!({
            "type": type_name,
            "metadata_field": usage.is_metadata,
            "searchable": usage.non_searchable.is_empty(),
            "aggregatable": usage.non_aggregatable.is_empty(),
        });
        if by_type.len() > 1 {
            json["indices"] = json!(usage.indices);
        }
        for (key, indices) in [
            ("non_searchable_indices", &usage.non_searchable),
            ("non_aggregatable_indices", &usage.non_aggregatable),
        ] {
            if (1..usage.indices.len()).contains(&indices.len()) {
                json[key] = json!(indices);
            }
        }
        if !usage.meta.is_empty() {
            json["meta"] = json!(usage.meta);
        }
        (type_name.to_string(), json)
    };
    (path.into(), by_type.iter().map(render).collect::<Map<_, _>>().into())
}
