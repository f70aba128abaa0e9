//! The `inner_hits` of `collapse`: for each hit, a further search for the other hits of its group.
//!
//! Those searches use the search contexts of the main one, so that the whole response shows the same
//! writes.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use pawl_cluster::search::ParsedSearch;
use pawl_cluster::search::limits::MAX_INNER_HITS;
use pawl_cluster::{MemoryReservation, MergedResults, RequestFailure, SearchOptions, SearchTarget};
use pawl_proto::search::Freshness;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::RawSearchBody;
use super::body::SearchBody;
use super::response::ResponsePage;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::{ParamLocation, Params};
use crate::http::wire::response::JsonWriter;

/// The number of further searches for one request: its hits, times its `inner_hits`.
const MAX_GROUP_SEARCHES: usize = 2000;
const MAX_CONCURRENT_GROUP_SEARCHES: usize = 8;
const DEFAULT_SIZE: usize = 3;
/// The keys of a search body that an `inner_hits` may have.
const INNER_KEYS: &str = "from size sort _source stored_fields fields docvalue_fields script_fields highlight \
    version seq_no_primary_term track_scores explain collapse";

/// What is needed to search the groups of a collapsed search.
#[derive(Debug, Default)]
pub(super) struct GroupSearches {
    /// The name of each `inner_hits`, and its options as the body of a search.
    inner_hits: Vec<(String, Map<String, Value>)>,
    query: Option<Value>,
    post_filter: Option<Value>,
}

impl GroupSearches {
    /// Removes the `inner_hits` from the body's `collapse`, if it has any.
    pub fn take(body: &mut Map<String, Value>) -> Result<Self> {
        let Some(Value::Object(collapse)) = body.get_mut("collapse") else {
            return Ok(Self::default());
        };
        let listed = match collapse.shift_remove("inner_hits") {
            None | Some(Value::Null) => return Ok(Self::default()),
            Some(Value::Array(listed)) => listed,
            Some(one) => vec![one],
        };
        if listed.len() > MAX_INNER_HITS {
            return Err(ApiError::illegal_argument(format!(
                "[collapse] may have at most {MAX_INNER_HITS} [inner_hits]"
            )));
        }
        let inner_hits = listed.into_iter().map(parse_inner_hits).collect::<Result<_>>()?;
        Ok(Self {
            inner_hits,
            query: body.get("query").cloned(),
            post_filter: body.get("post_filter").cloned(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.inner_hits.is_empty()
    }

    /// Adds the inner hits to each hit of `results`, whose targets must have search contexts.
    async fn run(
        &self,
        main: &SearchBody,
        request: &ParsedSearch,
        results: &mut MergedResults,
        timeout: Duration,
        api: &Api,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<()> {
        if results.hits.len() * self.inner_hits.len() > MAX_GROUP_SEARCHES {
            return Err(ApiError::illegal_argument(format!(
                "the hits of a page times the [inner_hits] of [collapse] may be at most {MAX_GROUP_SEARCHES}"
            )));
        }
        let start = Instant::now();
        let catalog = api.client.catalog();
        let mut groups = Vec::new();
        for hit in &results.hits {
            let mapping =
                catalog.mapping(results.partition_of(hit).index).ok_or(RequestFailure::NoIndex)?;
            groups.push(match request.group_of(hit, mapping) {
                Some((field, Value::Null)) => {
                    json!({ "bool": { "must_not": { "exists": { "field": field } } } })
                }
                Some((field, value)) => json!({ "term": { field: value } }),
                None => json!({ "match_none": {} }),
            });
        }

        let targets = &results.targets;
        let search = async |group: &Value, options: &Map<String, Value>| {
            let mut raw_body = RawSearchBody(options.clone());
            let queries = Vec::from_iter(&self.query);
            raw_body
                .0
                .insert("query".into(), json!({ "bool": { "filter": group, "must": queries } }));
            raw_body.0.extend(self.post_filter.clone().map(|it| ("post_filter".into(), it)));
            let mut params = Params::new(ParamLocation::Body("[inner_hits]"), Vec::new());
            let mut body = SearchBody::parse(raw_body, false, &mut params, &catalog)?;
            body.response_options.inherit_from(&main.response_options);
            body.check_inner_window(&catalog, targets)?;
            let request = body.prepare_like(&main.spec, api).await?;

            let timeout = timeout.saturating_sub(start.elapsed());
            let options =
                SearchOptions { freshness: Freshness::Default, keep_alive: None, timeout };
            let found = api
                .client
                .search(targets, &body.spec, &request.sort, body.from, options, reservation)
                .await?;
            let page = ResponsePage {
                response_options: &body.response_options,
                request: &request,
                total: found.total,
                start,
                id: None,
            };
            let hits = page.render_hits(&found, api).await?;
            reservation.grow(hits.len())?;
            Ok::<_, ApiError>(JsonWriter::bytes(|out| _ = out.raw("hits", &hits)))
        };
        let searches: Vec<_> = groups
            .iter()
            .flat_map(|group| self.inner_hits.iter().map(|(_, options)| search(group, options)))
            .collect();
        let rendered: Vec<Vec<u8>> =
            stream::iter(searches).buffered(MAX_CONCURRENT_GROUP_SEARCHES).try_collect().await?;

        let mut rendered = rendered.into_iter();
        for hit in &mut results.hits {
            let named = self
                .inner_hits
                .iter()
                .zip(&mut rendered)
                .map(|((name, _), json)| (name.clone(), json.into()));
            hit.details.get_or_insert_default().inner_hits.extend(named);
        }
        Ok(())
    }
}

/// Runs a collapsed search that has `inner_hits`.
pub(super) async fn search(
    targets: &[SearchTarget],
    body: &SearchBody,
    request: &ParsedSearch,
    options: SearchOptions,
    api: &Api,
    reservation: &Arc<MemoryReservation>,
) -> Result<MergedResults> {
    let start = Instant::now();
    let remaining = || options.timeout.saturating_sub(start.elapsed());
    // The contexts of a point in time are there already.
    let options = SearchOptions {
        keep_alive: options.keep_alive.or(body.pit.is_none().then_some(options.timeout)),
        ..options
    };
    let mut results = api
        .client
        .search(targets, &body.spec, &request.sort, body.from, options, reservation)
        .await?;
    let expanded =
        body.group_searches.run(body, request, &mut results, remaining(), api, reservation).await;
    if body.pit.is_none() {
        api.client.release_contexts_in_background(results.targets.clone());
    }
    expanded.map(|()| results)
}

fn parse_inner_hits(value: Value) -> Result<(String, Map<String, Value>)> {
    let Value::Object(mut options) = value else {
        return Err(ApiError::invalid_structure("[inner_hits] must be an object"));
    };
    options.retain(|key, value| !value.is_null() && key != "ignore_unmapped");
    let Some(Value::String(name)) = options.shift_remove("name") else {
        return Err(ApiError::illegal_argument(
            "the [inner_hits] of [collapse] must have a [name]",
        ));
    };
    let is_known = |key: &&String| INNER_KEYS.split_whitespace().any(|it| it == *key);
    if let Some(key) = options.keys().find(|key| !is_known(key)) {
        return Err(ApiError::unsupported(format!("[{key}] in [inner_hits]")));
    }
    if options.get("collapse").is_some_and(|it| it.get("inner_hits").is_some()) {
        return Err(ApiError::illegal_argument(
            "a [collapse] within [inner_hits] cannot have [inner_hits]",
        ));
    }
    options.entry("size").or_insert(DEFAULT_SIZE.into());
    Ok((name, options))
}
