//! `top_hits`: the best documents of a bucket.
//!
//! The search has no fetch phase for aggregations. Each partition renders the best hits of the
//! buckets that it returns, and the coordinating node chooses among them.

use std::rc::Rc;

use pawl_proto::{Hit, PartialAggregation, TopHit};
use serde_json::{Value, json};
use tantivy::DocId;

use crate::aggregation::aggregator::{Aggregator, Parents, SegmentView, Shard};
use crate::aggregation::definition::{Definition, ParseContext, Partials, Siblings};
use crate::aggregation::doc_set::Batch;
use crate::aggregation::render::Renderer;
use crate::fetch::{HitRenderer, HitsRequest};
use crate::json::JsonOptions;
use crate::sort::Ranker;
use crate::{Result, scalar};

pub(in crate::aggregation) struct TopHits {
    request: HitsRequest,
    has_max_score: bool,
    /// Empty for root documents.
    nested_path: String,
}

struct TopHitsAggregator {
    top_hits: Rc<TopHits>,
    /// Every segment so far.
    views: Vec<SegmentView>,
    /// The documents of the current segment, which are ranked when it is finished.
    matches: Vec<Match>,
    /// Indexed by the parent's bucket ordinal.
    buckets: Vec<BucketHits>,
}

#[derive(Clone, Copy)]
struct Match {
    parent: u32,
    doc: DocId,
    score: f32,
}

#[derive(Default)]
struct BucketHits {
    total: u64,
    max_score: f32,
    /// In sort order.
    best: Vec<Candidate>,
}

struct Candidate {
    hit: Hit,
    /// The position of the segment in `views`.
    view: usize,
    doc: DocId,
}

impl TopHits {
    pub fn parse(options: &mut JsonOptions<'_>, context: &ParseContext<'_>) -> Result<Self> {
        let tracks_scores =
            options.peek("track_scores").is_some_and(|it| it == true || it == "true");
        let request = HitsRequest::from_options(options)?;
        request.sort.check_comparable(context.mappings)?;
        context
            .mappings
            .iter()
            .try_for_each(|it| request.check_window("the top hits aggregator", it))?;
        Ok(Self {
            has_max_score: tracks_scores || request.sort.is_by_relevance(),
            request,
            nested_path: context.nested_path.unwrap_or("").into(),
        })
    }

    fn window(&self) -> usize {
        self.request.from + self.request.size
    }
}

impl Definition for TopHits {
    fn type_name(&self) -> &'static str {
        "top_hits"
    }

    fn aggregator(self: Rc<Self>, _: &Siblings, _: Parents) -> Box<dyn Aggregator> {
        let buckets = Vec::new();
        Box::new(TopHitsAggregator {
            top_hits: self,
            views: Vec::new(),
            matches: Vec::new(),
            buckets,
        })
    }

    fn render(&self, partials: &Partials<'_>, _: &Siblings, out: &mut Renderer) -> Result<()> {
        let HitsRequest { from, size, sort, .. } = &self.request;
        let mut hits: Vec<&TopHit> = partials.iter().flat_map(|partial| &partial.hits).collect();
        // Hits with different numbers of sort values would have no total order.
        let key_count = hits.first().map(|first| first.hit.sort.len());
        hits.retain(|it| Some(it.hit.sort.len()) == key_count);
        hits.sort_by(|one, other| sort.compare(&one.hit, &other.hit));

        let total = partials.iter().fold(0, |sum, partial| partial.count.saturating_add(sum));
        let max_scores = partials.iter().filter(|it| it.count > 0 && self.has_max_score);
        let max_score = max_scores.map(|partial| partial.max as f32).reduce(f32::max);
        out.key("hits").object(|out| {
            match out.is_total_plain {
                true => out.key("total").value(total),
                false => out.key("total").value(json!({ "value": total, "relation": "eq" })),
            }
            out.key("max_score").value(max_score);
            out.key("hits").array(|out| {
                hits.iter().skip(*from).take(*size).for_each(|hit| out.raw(&hit.json));
                Ok(())
            })
        })
    }

    fn needs_scores(&self) -> bool {
        self.request.with_scores
    }

    fn fetches_documents(&self) -> bool {
        true
    }

    fn queries(&self) -> Vec<&Value> {
        self.request.sort.queries().collect()
    }
}

impl Aggregator for TopHitsAggregator {
    fn start_segment(&mut self, view: &SegmentView, _: &Shard<'_>) -> Result<()> {
        self.views.push(view.clone());
        Ok(())
    }

    fn collect(&mut self, batch: Batch<'_>, shard: &Shard<'_>) -> Result<()> {
        shard.cover(&mut self.buckets, batch.parents)?;
        shard.charge_for_segment(batch.docs.len() * size_of::<Match>())?;
        let scores = batch.scores.iter().copied().chain(std::iter::repeat(0.0));
        let matches = batch.docs.iter().zip(batch.parents).zip(scores);
        self.matches.extend(matches.map(|((&doc, &parent), score)| Match { parent, doc, score }));
        Ok(())
    }

    fn finish_segment(&mut self, shard: &Shard<'_>) -> Result<()> {
        let TopHits { request, nested_path, .. } = &*self.top_hits;
        let window = self.top_hits.window();
        let view = self.views.last().expect("a segment has been started");
        let sort = request.sort.bind(shard.searcher, nested_path)?;
        let rankers = sort.rankers(view.segment()?, view.first_position)?;
        let nested = view.leaf.segment.nested(nested_path)?;

        let mut matches = std::mem::take(&mut self.matches);
        matches.sort_by_key(|it| it.parent);
        for matches in matches.chunk_by(|one, other| one.parent == other.parent) {
            shard.check_cancelled()?;
            let bucket = &mut self.buckets[matches[0].parent as usize];
            bucket.total += matches.len() as u64;
            bucket.max_score = matches.iter().fold(bucket.max_score, |max, it| max.max(it.score));
            for Match { doc, score, .. } in select_best(matches, &rankers, window) {
                let values = rankers.iter().map(|it| it.value_of(it.rank(doc, |_| score)));
                let root_doc = nested.as_ref().map_or(doc, |nested| nested.parent(doc));
                let hit = Hit {
                    sort: values.collect::<Result<_>>()?,
                    position: view.first_position + u64::from(root_doc),
                    score: request.with_scores.then_some(score),
                    ..Hit::default()
                };
                // Nested objects of one document can tie, and then stay in their order.
                let at =
                    bucket.best.partition_point(|it| request.sort.compare(&it.hit, &hit).is_le());
                if at == window {
                    break;
                }
                shard.charge(candidate_bytes(&hit))?;
                bucket.best.insert(at, Candidate { hit, view: self.views.len() - 1, doc });
                if bucket.best.len() > window {
                    shard.release(bucket.best.pop().map_or(0, |last| candidate_bytes(&last.hit)));
                }
            }
        }
        Ok(())
    }

    fn results(&mut self, parents: &[u32], shard: &Shard<'_>) -> Result<Vec<PartialAggregation>> {
        let TopHits { request, nested_path, .. } = &*self.top_hits;
        let searcher = shard.searcher;
        let mut renderer = HitRenderer::new(request, &searcher.query, nested_path, searcher)?;
        let mut render = |Candidate { hit, view, doc }: &Candidate| {
            let json = renderer.render(hit, &self.views[*view].leaf.segment, *doc)?;
            shard.charge(candidate_bytes(hit) + json.len())?;
            Ok(TopHit { hit: hit.clone(), json: json.into() })
        };
        let result = |parent: &u32| {
            let Some(bucket) = self.buckets.get(*parent as usize) else {
                return Ok(Default::default());
            };
            Ok(PartialAggregation {
                count: bucket.total,
                max: bucket.max_score.into(),
                hits: bucket.best.iter().map(&mut render).collect::<Result<_>>()?,
                ..PartialAggregation::default()
            })
        };
        parents.iter().map(result).collect()
    }
}

/// Returns the best `count` matches, in sort order. Later keys are read only to break ties.
fn select_best(matches: &[Match], rankers: &[Ranker<'_>], count: usize) -> Vec<Match> {
    let rank = |ranker: &Ranker<'_>, it: &Match| ranker.rank(it.doc, |_| it.score);
    let mut best: Vec<(_, Match)> = Vec::new();
    for candidate in matches {
        let first_rank = rank(&rankers[0], candidate);
        let precedes_candidate = |(other_rank, other): &(_, Match)| {
            let later = || rankers[1..].iter().map(|it| rank(it, other).cmp(&rank(it, candidate)));
            let order = Ord::cmp(other_rank, &first_rank);
            order.then_with(|| later().find(|it| it.is_ne()).unwrap_or(order)).is_le()
        };
        if best.len() < count || best.last().is_some_and(|last| !precedes_candidate(last)) {
            best.insert(best.partition_point(precedes_candidate), (first_rank, *candidate));
            best.truncate(count);
        }
    }
    best.into_iter().map(|(_, it)| it).collect()
}

fn candidate_bytes(hit: &Hit) -> usize {
    let term_bytes: usize = hit.sort.iter().filter_map(scalar::as_bytes).map(<[u8]>::len).sum();
    size_of::<Candidate>() + size_of_val(&hit.sort[..]) + term_bytes
}
