//! Renders a complete hit as JSON, for `inner_hits` and `top_hits`.

use std::collections::BTreeMap;

use pawl_proto::{Hit, HitDetails};
use serde_json::{Value, json};
use tantivy::DocId;

use super::document::ParsedDocument;
use super::{Fetcher, HitLocation, HitsRequest, InnerHitsRequests};
use crate::matcher::Searcher;
use crate::query::QueryPlan;
use crate::tokens::{RawObject, Tokens};
use crate::{Error, FieldFilter, Mapping, Result, Segment, scalar};

pub(crate) struct HitRenderer<'a> {
    request: &'a HitsRequest,
    scope: &'a str,
    pub(super) fetcher: Fetcher<'a>,
}

impl<'a> HitRenderer<'a> {
    /// `plan` is the query that the hits matched, and `scope` is their nested path.
    pub fn new(
        request: &'a HitsRequest,
        plan: &'a QueryPlan,
        scope: &'a str,
        searcher: &'a Searcher<'a>,
    ) -> Result<Self> {
        static NONE: InnerHitsRequests = InnerHitsRequests(BTreeMap::new());
        Self::with_inner_hits(request, plan, &NONE, scope, searcher)
    }

    pub(super) fn with_inner_hits(
        request: &'a HitsRequest,
        plan: &'a QueryPlan,
        inner_hits: &'a InnerHitsRequests,
        scope: &'a str,
        searcher: &'a Searcher<'a>,
    ) -> Result<Self> {
        Ok(Self {
            request,
            scope,
            fetcher: Fetcher::new(&request.fetch, plan, inner_hits, scope, searcher)?,
        })
    }

    /// Renders the document `doc`, with the score and the sort values of `hit`. `root` is a segment
    /// of the snapshot. For a nested hit, `doc` is the id within the child segment.
    pub fn render(&mut self, hit: &Hit, root: &Segment, doc: DocId) -> Result<Vec<u8>> {
        let mapping = self.fetcher.searcher.mapping;
        let nested = root.nested(self.scope)?;
        let root_doc = nested.as_ref().map_or(doc, |it| it.parent(doc));
        let stored = root.document(root_doc)?;
        let document = ParsedDocument::new(&stored, mapping, &self.fetcher.wanted);
        let mut location = HitLocation { document: &document, object: None, segment: root, doc };
        if let Some(nested) = nested {
            let objects = document.objects_inside(None, self.scope, mapping);
            location.object = Some(object_of(&objects, doc - nested.children(root_doc).start)?);
            location.segment = nested.segment;
        }
        self.render_at(hit, location)
    }

    pub(super) fn render_at(&mut self, hit: &Hit, location: HitLocation<'_>) -> Result<Vec<u8>> {
        let Searcher { mapping, index, spec, .. } = self.fetcher.searcher;
        let HitLocation { document, object, .. } = location;
        let (request, stored) = (self.request, document.stored);
        let mut out = RawObject::default().value("_index", &json!(index));
        if spec.shows_type() || stored.doc_type != "_doc" {
            out = out.value("_type", &json!(stored.doc_type));
        }
        if request.with_id {
            out = out.value("_id", &json!(stored.id));
        }
        if let Some(object) = object {
            out = out.value("_nested", &nested_identity(document, object, mapping));
        }
        if request.with_version {
            out = out.value("_version", &stored.version.0.into());
        }
        if request.with_stamp {
            out = out
                .value("_seq_no", &stored.seq_no.0.into())
                .value("_primary_term", &stored.term.0.into());
        }
        out = out.value("_score", &hit.score.map(scalar::widen_float).into());
        if let Some(routing) = stored.routing.as_ref().filter(|_| object.is_none()) {
            out = out.value("_routing", &json!(routing));
        }
        if let Some(filter) = &request.source {
            out = out.raw(
                "_source",
                &match object {
                    Some(object) => {
                        filter_nested(filter, self.scope, &document.nested[object].source)
                    }
                    None => filter.apply(&stored.source),
                },
            );
        }

        let HitDetails { fields, highlight, matched_queries, inner_hits } =
            self.fetcher.details(location)?;
        for (name, json) in
            [("fields", fields), ("highlight", highlight), ("matched_queries", matched_queries)]
        {
            out = json.iter().fold(out, |out, json| out.raw(name, json));
        }
        if !request.sort.is_by_relevance() {
            out = out.value("sort", &request.sort.render(hit, mapping).into());
        }
        if !inner_hits.is_empty() {
            let named = inner_hits
                .iter()
                .fold(RawObject::default(), |out, (name, json)| out.raw(name, json));
            out = out.raw("inner_hits", &named.finish());
        }
        Ok(out.finish())
    }
}

/// Picks the nested object of a child document from those of its parent.
pub(super) fn object_of(objects: &[usize], ordinal: u32) -> Result<usize> {
    objects
        .get(ordinal as usize)
        .copied()
        .ok_or_else(|| Error::unreadable("a nested document is missing from its source"))
}

/// The `_nested` of a hit: its offset within each level, from the outermost inwards.
fn nested_identity(document: &ParsedDocument<'_>, object: usize, mapping: &Mapping) -> Value {
    let levels = std::iter::successors(Some(&document.nested[object]), |it| {
        Some(&document.nested[it.parent?])
    });
    levels.fold(Value::Null, |inner, level| {
        let parent_len =
            level.parent.map_or(0, |at| mapping.path(document.nested[at].node_id).len() + 1);
        let mut identity =
            json!({ "field": mapping.path(level.node_id)[parent_len..], "offset": level.offset });
        if !inner.is_null() {
            identity["_nested"] = inner;
        }
        identity
    })
}

/// Filters the source of a nested object, by patterns that start at the root document.
fn filter_nested(filter: &FieldFilter, path: &str, source: &[u8]) -> Vec<u8> {
    let filtered = filter.apply(&RawObject::default().raw(path, source).finish());
    let mut tokens = Tokens(&filtered);
    tokens.next();
    if !tokens.has_more() {
        return b"{}".into();
    }
    tokens.take_value();
    tokens.take_value().into()
}
