//! Words a page of hits.

use std::collections::BTreeSet;
use std::sync::Arc;

use pawl_cluster::search::{Mapping, Request};
use pawl_cluster::{Catalog, Claim, Failure, Found, Place};
use pawl_proto::{Hit, Index, IndexId, Partial, Stored};
use serde_json::Value;
use tokio::time::Instant;

use super::style::Style;
use crate::http::Api;
use crate::http::document::{DEFAULT_TYPE, Shown};
use crate::http::error::Result;
use crate::http::reply::Object;
use crate::http::workers::Stint;

/// Merging and wording one bucket takes about as long as parsing this much.
const BUCKET_COST_BYTES: usize = 16;

pub(super) struct Page<'a> {
    pub style: &'a Style,
    pub request: &'a Request,
    pub total: u64,
    pub start: Instant,
    /// That of its scroll or its point in time, with the name of the field.
    pub id: Option<(&'static str, &'a str)>,
}

struct Row<'a> {
    hit: &'a Hit,
    stored: &'a Stored,
    index: &'a Index,
    mapping: &'a Mapping,
    shown: Shown,
}

impl Page<'_> {
    pub async fn write(&self, mut found: Found, api: &Api, claim: &Claim) -> Result<Vec<u8>> {
        let (catalog, shape) = (api.client.catalog(), self.style.shape()?);
        let partials = std::mem::take(&mut found.aggregations);
        let aggregations = self.aggregations(partials, &found.places, &catalog, api).await?;
        claim.grow(aggregations.as_ref().map_or(0, String::len))?;
        let (mut rows, mut stint) = (Vec::new(), Stint::default());
        for (hit, stored) in found.hits.iter().filter_map(|hit| Some((hit, hit.stored.as_ref()?))) {
            let (index, mapping) =
                catalog.mapped(found.lane_of(hit).index).ok_or(Failure::NoIndex)?;
            let shown = shape.show(Some(&stored.source), &index.name, api).await;
            stint.count(shape.cost(stored.source.len())).await;
            rows.push(Row { hit, stored, index, mapping, shown });
        }
        Ok(Object::bytes(|out| {
            if let Some((name, id)) = self.id {
                out.field(name, id);
            }
            out.field("took", self.start.elapsed().as_millis()).field("timed_out", false);
            write_terminated_early(self.request, &found, out);
            write_shards(&found.places, out);
            out.object("hits", |out| {
                self.write_total(out);
                out.field("max_score", found.max_score);
                out.objects("hits", &rows, |row, out| self.write_hit(row, out));
            });
            if let Some(json) = &aggregations {
                out.raw("aggregations", json.as_bytes());
            }
        }))
    }

    async fn aggregations(
        &self,
        lanes: Vec<Vec<Partial>>,
        places: &[Place],
        catalog: &Catalog,
        api: &Api,
    ) -> Result<Option<String>> {
        if self.request.aggregations.is_empty() {
            return Ok(None);
        }
        let indices: BTreeSet<IndexId> = places.iter().map(|place| place.lane.index).collect();
        let mappings: Vec<Arc<Mapping>> =
            indices.into_iter().filter_map(|id| catalog.mapping(id).cloned()).collect();
        let (aggregations, has_typed_keys) =
            (self.request.aggregations.clone(), self.style.has_typed_keys);
        fn buckets(partials: &[Partial]) -> usize {
            partials.iter().flat_map(|it| &it.buckets).map(|it| 1 + buckets(&it.inner)).sum()
        }
        let cost =
            BUCKET_COST_BYTES * lanes.iter().map(|partials| buckets(partials)).sum::<usize>();
        let show = move || {
            let mappings: Vec<&Mapping> = mappings.iter().map(Arc::as_ref).collect();
            aggregations
                .show(lanes, &mappings, has_typed_keys)
                .map(|it| Value::Object(it).to_string())
        };
        Ok(Some(api.workers.run(cost, show).await?))
    }

    fn write_total(&self, out: &mut Object<'_>) {
        match (self.style.count_to, self.style.is_total_plain) {
            (None, false) => out,
            (None, true) => out.field("total", -1),
            (Some(_), true) => out.field("total", self.total),
            (Some(most), false) => out.object("total", |out| {
                let relation = if self.total > most { "gte" } else { "eq" };
                out.field("value", self.total.min(most)).field("relation", relation);
            }),
        };
    }

    fn write_hit(
        &self,
        Row { hit, stored, index, mapping, shown }: &Row<'_>,
        out: &mut Object<'_>,
    ) {
        let (style, sort) = (self.style, &self.request.sort);
        out.field("_index", &index.name);
        if style.is_typed || style.shows_type || stored.doc_type != DEFAULT_TYPE {
            out.field("_type", &stored.doc_type);
        }
        out.field("_id", &stored.id);
        if style.shows_version {
            out.field("_version", stored.version.0);
        }
        if style.shows_stamp {
            out.field("_seq_no", stored.seq_no.0).field("_primary_term", stored.term.0);
        }
        out.field("_score", hit.score);
        if let Some(routing) = &stored.routing {
            out.field("_routing", routing);
        }
        if !stored.ignored.is_empty() {
            out.field("_ignored", &stored.ignored);
        }
        shown.write(out);
        if style.is_sorted && (style.shows_position || !sort.is_by_relevance()) {
            let mut values = sort.show(hit, mapping);
            values.extend(
                (style.shows_position && !sort.ends_with_position()).then(|| hit.position.into()),
            );
            out.field("sort", values);
        }
    }
}

pub(super) fn write_terminated_early(request: &Request, found: &Found, out: &mut Object<'_>) {
    if request.may_terminate_early() {
        out.field("terminated_early", found.terminated_early);
    }
}

/// A search that has not heard from every shard has failed.
pub(super) fn write_shards(places: &[Place], out: &mut Object<'_>) {
    let count = places.iter().filter(|place| place.lane.shard.is_some()).count();
    out.object("_shards", |out| {
        out.field("total", count).field("successful", count).field("skipped", 0).field("failed", 0);
    });
}
