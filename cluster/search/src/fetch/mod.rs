//! The fetch phase: what a hit contains besides its stored document.
//!
//! | part of a hit | comes from |
//! | --- | --- |
//! | `fields` | the values in its source (`fields.rs`, `document.rs`) |
//! | `highlight` | those values, and the terms of the query (`highlight/`) |
//! | `matched_queries` | running each named query on the one document |
//! | `inner_hits` | running each `nested` query on the document's children (`inner.rs`) |
//!
//! The coordinating node renders the top-level hits of a search, and adds these parts as they are.
//! Inner hits, and the hits of aggregations, are rendered here completely (`render.rs`).

mod document;
mod fields;
mod highlight;
mod inner;
mod render;
mod request;

use std::ops::Range;

use pawl_proto::{HitDetails, StoredDocument};
use serde_json::{Map, Value};
use tantivy::DocId;

pub(crate) use inner::InnerHitsRequests;
pub(crate) use render::HitRenderer;
pub(crate) use request::{FetchOptions, HitsRequest};

use self::document::ParsedDocument;
use self::fields::FieldFetcher;
use self::highlight::Highlighter;
use self::inner::InnerHits;
use crate::limits::MAX_HIT_DETAIL_BYTES;
use crate::matcher::{DocScorer, Searcher};
use crate::query::QueryPlan;
use crate::{Error, Result, Segment, scalar};

/// A root document or a nested one.
#[derive(Clone, Copy)]
struct HitLocation<'a> {
    document: &'a ParsedDocument<'a>,
    /// The index of the nested object within `document`.
    object: Option<usize>,
    /// The root segment or the child segment that has the hit, and its id there.
    segment: &'a Segment,
    doc: DocId,
}

/// Computes the details of the hits of one query, which all have the same nested path.
pub(crate) struct Fetcher<'a> {
    searcher: &'a Searcher<'a>,
    options: &'a FetchOptions,
    fields: FieldFetcher<'a>,
    highlighter: Highlighter<'a>,
    named_queries: Vec<(&'a str, ReusedScorer<'a>)>,
    inner_hits: Vec<InnerHits<'a>>,
    /// By node id, the fields whose values these hits or their inner hits need.
    wanted: Vec<bool>,
}

/// Whether the hits of `plan` have details even without any fetch options.
pub(crate) fn has_details(plan: &QueryPlan) -> bool {
    match plan {
        QueryPlan::Named(..) => true,
        QueryPlan::Nested(nested) if nested.inner_hits.is_some() => true,
        _ => plan.children().into_iter().any(|(_, child)| has_details(child)),
    }
}

fn details_too_large() -> Error {
    Error::illegal(format!(
        "the highlights, fields and inner hits of a hit exceed the limit of {MAX_HIT_DETAIL_BYTES} bytes"
    ))
}

impl<'a> Fetcher<'a> {
    /// `scope` is the nested path of the hits, which is empty for root documents.
    pub fn new(
        options: &'a FetchOptions,
        plan: &'a QueryPlan,
        inner_hits: &'a InnerHitsRequests,
        scope: &str,
        searcher: &'a Searcher<'a>,
    ) -> Result<Self> {
        let mut fetcher = Self {
            searcher,
            options,
            fields: FieldFetcher::new(&options.fields, searcher.mapping, scope)?,
            highlighter: Highlighter::new(&options.highlight, plan, searcher)?,
            named_queries: Vec::new(),
            inner_hits: Vec::new(),
            wanted: vec![false; searcher.mapping.field_count() + 1],
        };
        fetcher.add_queries(plan, inner_hits, true)?;
        for node_id in fetcher.fields.node_ids().chain(fetcher.highlighter.node_ids()) {
            fetcher.wanted[node_id] = true;
        }
        Ok(fetcher)
    }

    /// Finds the named queries and the inner hits of `plan`. `is_own_scope` is false inside a
    /// `nested` query, whose named queries apply to other documents.
    pub fn add_queries(
        &mut self,
        plan: &'a QueryPlan,
        all: &'a InnerHitsRequests,
        mut is_own_scope: bool,
    ) -> Result<()> {
        match plan {
            QueryPlan::Named(name, inner) if is_own_scope => {
                self.named_queries.push((name, ReusedScorer::new(inner)))
            }
            QueryPlan::Nested(nested)
                if let Some(request) =
                    nested.inner_hits.as_ref().and_then(|(ordinal, _)| all.0.get(ordinal)) =>
            {
                let inner = InnerHits::new(nested, request, all, self.searcher)?;
                if self.inner_hits.iter().any(|it| it.name == inner.name) {
                    return Err(Error::illegal(format!(
                        "[inner_hits] already contains an entry for key [{}]",
                        inner.name
                    )));
                }
                self.wanted.iter_mut().zip(inner.wanted()).for_each(|(own, inner)| *own |= inner);
                self.inner_hits.push(inner);
                return Ok(());
            }
            QueryPlan::Nested(_) => is_own_scope = false,
            _ => {}
        }
        plan.children()
            .into_iter()
            .try_for_each(|(_, child)| self.add_queries(child, all, is_own_scope))
    }

    /// Computes the details of a root document. It is fastest in the order of the snapshot.
    pub fn root_details(
        &mut self,
        stored: &StoredDocument,
        segment: &Segment,
        doc: DocId,
    ) -> Result<HitDetails> {
        let document = ParsedDocument::new(stored, self.searcher.mapping, &self.wanted);
        self.details(HitLocation { document: &document, object: None, segment, doc })
    }

    fn details(&mut self, hit: HitLocation<'_>) -> Result<HitDetails> {
        let searcher = self.searcher;
        let to_json = |map: Map<String, Value>| {
            (!map.is_empty()).then(|| Value::Object(map).to_string().into())
        };
        let mut details = HitDetails {
            fields: to_json(self.fields.fetch(hit.document, hit.object, searcher.index)),
            highlight: to_json(self.highlighter.highlight(hit.document, hit.object, searcher)?),
            ..HitDetails::default()
        };

        let mut matched = Map::new();
        for (name, scorer) in &mut self.named_queries {
            if let [(_, score)] = scorer.score(searcher, hit.segment, hit.doc..hit.doc + 1)?[..] {
                matched.insert((*name).into(), scalar::widen_float(score).into());
            }
        }
        details.matched_queries = match self.options.with_query_scores || matched.is_empty() {
            true => to_json(matched),
            false => Some(Value::from_iter(matched.keys().cloned()).to_string().into()),
        };

        for inner in &mut self.inner_hits {
            details.inner_hits.insert(inner.name.into(), inner.search(hit)?.into());
        }
        if prost::Message::encoded_len(&details) > MAX_HIT_DETAIL_BYTES {
            return Err(details_too_large());
        }
        searcher.check().map(|()| details)
    }
}

/// Scores documents in any order, and keeps its matcher for as long as they ascend in one segment.
struct ReusedScorer<'a> {
    plan: &'a QueryPlan,
    /// The name of the scorer's segment, and the first document that it can still score.
    current: Option<(u64, DocId, DocScorer)>,
}

impl<'a> ReusedScorer<'a> {
    fn new(plan: &'a QueryPlan) -> Self {
        Self { plan, current: None }
    }

    fn score(
        &mut self,
        searcher: &Searcher<'_>,
        segment: &Segment,
        docs: Range<DocId>,
    ) -> Result<Vec<(DocId, f32)>> {
        let reusable = self
            .current
            .take()
            .filter(|(name, next, _)| *name == segment.name() && *next <= docs.start);
        let mut scorer =
            reusable.map_or_else(|| searcher.scorer(self.plan, segment), |(.., it)| Ok(it))?;
        let matches = scorer.score(docs.clone());
        self.current = Some((segment.name(), docs.end, scorer));
        Ok(matches)
    }
}
