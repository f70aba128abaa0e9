//! `inner_hits` of a `nested` query: the children by which a hit matched.

use std::collections::BTreeMap;

use serde_json::json;

use super::render::{HitRenderer, object_of};
use super::{HitLocation, HitsRequest, ReusedScorer, details_too_large};
use crate::json::JsonOptions;
use crate::limits::{MAX_HIT_DETAIL_BYTES, MAX_INNER_HITS};
use crate::matcher::Searcher;
use crate::query::{NestedPlan, QueryPlan};
use crate::sort::{BoundSort, TopHits};
use crate::tokens::RawObject;
use crate::{Error, Result, scalar};

/// The `inner_hits` of one `nested` query.
#[derive(Debug)]
pub(super) struct InnerHitsRequest {
    name: String,
    hits: HitsRequest,
}

/// The `inner_hits` of all the `nested` queries of a plan, by their ordinals.
#[derive(Debug, Default)]
pub(crate) struct InnerHitsRequests(pub(super) BTreeMap<usize, InnerHitsRequest>);

impl InnerHitsRequests {
    pub fn parse<'a>(plans: impl IntoIterator<Item = &'a QueryPlan>) -> Result<Self> {
        let mut requests = BTreeMap::new();
        let mut unvisited = Vec::from_iter(plans);
        while let Some(plan) = unvisited.pop() {
            unvisited.extend(plan.children().into_iter().map(|(_, child)| child));
            let QueryPlan::Nested(nested) = plan else { continue };
            let Some((ordinal, body)) = &nested.inner_hits else { continue };
            let mut options = JsonOptions::new("inner_hits", body)?;
            let name = options.text("name")?.map_or(nested.path.clone(), String::from);
            // An unmapped path has no inner hits to fail on.
            options.ignore(&["ignore_unmapped"]);
            let hits = HitsRequest::from_options(&mut options)?;
            options.finish()?;
            requests.insert(*ordinal, InnerHitsRequest { name, hits });
            if requests.len() > MAX_INNER_HITS {
                return Err(Error::illegal(format!(
                    "a query may have at most {MAX_INNER_HITS} [inner_hits]"
                )));
            }
        }
        Ok(Self(requests))
    }
}

pub(super) struct InnerHits<'a> {
    pub name: &'a str,
    path: &'a str,
    request: &'a HitsRequest,
    searcher: &'a Searcher<'a>,
    scorer: ReusedScorer<'a>,
    sort: BoundSort<'a>,
    renderer: HitRenderer<'a>,
}

impl<'a> InnerHits<'a> {
    pub fn new(
        plan: &'a NestedPlan,
        request: &'a InnerHitsRequest,
        all: &'a InnerHitsRequests,
        searcher: &'a Searcher<'a>,
    ) -> Result<Self> {
        let InnerHitsRequest { name, hits: request } = request;
        request.check_window(&format!("the inner hit definition's [{name}]"), searcher.mapping)?;
        Ok(Self {
            name,
            path: &plan.path,
            request,
            searcher,
            scorer: ReusedScorer::new(&plan.query),
            sort: request.sort.bind(searcher, &plan.path)?,
            renderer: HitRenderer::with_inner_hits(
                request,
                &plan.query,
                all,
                &plan.path,
                searcher,
            )?,
        })
    }

    /// By node id, the fields whose values the inner hits need.
    pub fn wanted(&self) -> &[bool] {
        &self.renderer.fetcher.wanted
    }

    /// Renders the inner hits of one hit.
    pub fn search(&mut self, parent: HitLocation<'_>) -> Result<Vec<u8>> {
        let HitsRequest { from, size, with_scores, .. } = *self.request;
        let mut rendered = Vec::new();
        let mut matches = Vec::new();
        if let Some(nested) = parent.segment.nested(self.path)? {
            let children = nested.children(parent.doc);
            matches = self.scorer.score(self.searcher, nested.segment, children.clone())?;

            let mut top_hits = TopHits::new(&self.sort, from + size, None, with_scores);
            if size > 0 {
                let mut collected = top_hits.for_segment(nested.segment, 0)?;
                let docs: Vec<_> = matches.iter().map(|(doc, _)| *doc).collect();
                collected.collect(&docs, |doc| matches[docs.partition_point(|it| *it < doc)].1);
                top_hits.finish_segment(collected)?;
            }

            let objects =
                parent.document.objects_inside(parent.object, self.path, self.searcher.mapping);
            for hit in top_hits.finish().iter().skip(from) {
                let doc = hit.position as u32;
                let object = object_of(&objects, doc - children.start)?;
                let location = HitLocation {
                    document: parent.document,
                    object: Some(object),
                    segment: nested.segment,
                    doc,
                };
                rendered.extend((!rendered.is_empty()).then_some(b','));
                rendered.extend(self.renderer.render_at(hit, location)?);
                if rendered.len() > MAX_HIT_DETAIL_BYTES {
                    return Err(details_too_large());
                }
            }
        }

        let max_score = matches
            .iter()
            .map(|(_, score)| *score)
            .reduce(f32::max)
            .filter(|_| with_scores && size > 0);
        let total = match self.searcher.spec.is_total_plain() {
            true => json!(matches.len()),
            false => json!({ "value": matches.len(), "relation": "eq" }),
        };
        let hits = RawObject::default()
            .value("total", &total)
            .value("max_score", &max_score.map(scalar::widen_float).into())
            .raw("hits", &[b"[", &rendered[..], b"]"].concat());
        Ok(RawObject::default().raw("hits", &hits.finish()).finish())
    }
}
