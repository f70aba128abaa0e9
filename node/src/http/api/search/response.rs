//! Renders a page of search hits and its aggregations.

use pawl_cluster::search::{Mapping, ParsedSearch};
use pawl_cluster::{MemoryReservation, MergedResults, RequestFailure, SearchTarget};
use pawl_proto::{Hit, HitDetails, Index, StoredDocument};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::aggregations;
use super::response_options::ResponseOptions;
use crate::http::api::document::Projected;
use crate::http::context::Api;
use crate::http::wire::error::Result;
use crate::http::wire::names::DEFAULT_TYPE;
use crate::http::wire::response::JsonWriter;
use crate::http::wire::workers::YieldBudget;

pub(super) struct ResponsePage<'a> {
    pub response_options: &'a ResponseOptions,
    pub request: &'a ParsedSearch,
    pub total: u64,
    pub start: Instant,
    /// The field name and the value of the scroll id or point-in-time id.
    pub id: Option<(&'static str, &'a str)>,
}

struct HitRow<'a> {
    hit: &'a Hit,
    stored: &'a StoredDocument,
    index: &'a Index,
    mapping: &'a Mapping,
    projected: Projected,
}

impl ResponsePage<'_> {
    pub async fn render(
        &self,
        mut results: MergedResults,
        api: &Api,
        reservation: &MemoryReservation,
    ) -> Result<Vec<u8>> {
        let aggregations =
            aggregations::render(self.request, self.response_options, &mut results, api).await?;
        reservation.grow(aggregations.as_ref().map_or(0, String::len))?;

        let hits = self.render_hits(&results, api).await?;
        Ok(JsonWriter::bytes(|out| {
            if let Some((name, id)) = self.id {
                out.field(name, id);
            }
            out.field("took", self.start.elapsed().as_millis()).field("timed_out", false);
            render_terminated_early(self.request, &results, out);
            render_shards(&results.targets, out);
            out.raw("hits", &hits);
            if let Some(json) = &aggregations {
                out.raw("aggregations", json.as_bytes());
            }
        }))
    }

    /// Renders the object `hits`.
    pub async fn render_hits(&self, results: &MergedResults, api: &Api) -> Result<Vec<u8>> {
        let catalog = api.client.catalog();
        let projection = self.response_options.projection()?;

        // Project the sources first, because that may wait for a worker and the writer cannot.
        let mut rows = Vec::new();
        let mut budget = YieldBudget::default();
        for (hit, stored) in results.hits.iter().filter_map(|hit| Some((hit, hit.stored.as_ref()?)))
        {
            let (index, mapping) = catalog
                .index_with_mapping(results.partition_of(hit).index)
                .ok_or(RequestFailure::NoIndex)?;
            let mut projected = projection.apply(Some(&stored.source), &index.name, api).await;
            let fetched = hit.details.as_ref().and_then(|it| it.fields.as_deref());
            projected.fields =
                merge_fields(projected.fields, fetched, self.request.group_of(hit, mapping));
            budget.charge(projection.cost(stored.source.len())).await;
            rows.push(HitRow { hit, stored, index, mapping, projected });
        }

        Ok(JsonWriter::bytes(|out| {
            self.render_total(out);
            out.field("max_score", results.max_score);
            out.objects("hits", &rows, |row, out| self.render_hit(row, out));
        }))
    }

    fn render_total(&self, out: &mut JsonWriter<'_>) {
        match (self.response_options.count_to, self.response_options.is_total_plain) {
            (None, false) => out,
            (None, true) => out.field("total", -1),
            (Some(_), true) => out.field("total", self.total),
            (Some(limit), false) => out.object("total", |out| {
                let relation = if self.total > limit { "gte" } else { "eq" };
                out.field("value", self.total.min(limit)).field("relation", relation);
            }),
        };
    }

    fn render_hit(
        &self,
        HitRow { hit, stored, index, mapping, projected }: &HitRow<'_>,
        out: &mut JsonWriter<'_>,
    ) {
        let response_options = self.response_options;
        let sort = &self.request.sort;
        out.field("_index", &index.name);
        if response_options.is_typed
            || response_options.shows_type
            || stored.doc_type != DEFAULT_TYPE
        {
            out.field("_type", &stored.doc_type);
        }
        if !response_options.hides_id {
            out.field("_id", &stored.id);
        }
        if response_options.shows_version {
            out.field("_version", stored.version.0);
        }
        if response_options.shows_stamp {
            out.field("_seq_no", stored.seq_no.0).field("_primary_term", stored.term.0);
        }
        out.field("_score", hit.score);
        if let Some(routing) = &stored.routing {
            out.field("_routing", routing);
        }
        if !stored.ignored.is_empty() {
            out.field("_ignored", &stored.ignored);
        }
        projected.render(out);
        if response_options.is_sorted
            && (response_options.shows_position || !sort.is_by_relevance())
        {
            let mut values = sort.render(hit, mapping);
            values.extend(
                (response_options.shows_position && !sort.ends_with_position())
                    .then(|| hit.position.into()),
            );
            out.field("sort", values);
        }
        if let Some(details) = &hit.details {
            render_details(details, out);
        }
    }
}

/// Combines a hit's stored fields, the fields that its partition fetched, and the value that it was
/// collapsed by.
fn merge_fields(
    stored: Option<Vec<u8>>,
    fetched: Option<&[u8]>,
    group: Option<(&str, Value)>,
) -> Option<Vec<u8>> {
    let group = group.filter(|(_, value)| !value.is_null());
    if group.is_none() && (stored.is_none() || fetched.is_none()) {
        return stored.or(fetched.map(Vec::from));
    }
    let mut merged = Map::from_iter(group.map(|(name, value)| (name.into(), json!([value]))));
    for json in stored.as_deref().into_iter().chain(fetched) {
        merged.extend(serde_json::from_slice::<Map<String, Value>>(json).unwrap_or_default());
    }
    Some(Value::Object(merged).to_string().into())
}

fn render_details(details: &HitDetails, out: &mut JsonWriter<'_>) {
    for (name, json) in
        [("highlight", &details.highlight), ("matched_queries", &details.matched_queries)]
    {
        if let Some(json) = json {
            out.raw(name, json);
        }
    }
    if !details.inner_hits.is_empty() {
        out.object("inner_hits", |out| {
            details.inner_hits.iter().for_each(|(name, json)| out.raw_named(name, json))
        });
    }
}

pub(super) fn render_terminated_early(
    request: &ParsedSearch,
    results: &MergedResults,
    out: &mut JsonWriter<'_>,
) {
    if request.may_terminate_early() {
        out.field("terminated_early", results.terminated_early);
    }
}

/// Renders `_shards`. There are no partial results: if any shard fails, the whole search fails.
/// Lock document partitions are not counted.
pub(super) fn render_shards(targets: &[SearchTarget], out: &mut JsonWriter<'_>) {
    let count = targets.iter().filter(|target| target.partition.shard.is_some()).count();
    out.object("_shards", |out| {
        out.field("total", count).field("successful", count).field("skipped", 0).field("failed", 0);
    });
}
