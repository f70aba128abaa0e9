//! Collects the best hits of a partition.
//!
//! Within a segment, a document's sort values are represented as *ranks*: integers for which lower
//! is better, whatever the field's type and the sort direction. Only the segment's best documents
//! are converted to values that can be compared across segments and partitions.
//!
//! With `collapse`, only the best hit of each group is kept. A document that is worse than the last
//! hit of a full set cannot matter then either: its group has a better hit, or is not in the set.

use std::collections::BTreeSet;
use std::ops::Range;

use pawl_proto::{Hit, Scalar};
use tantivy::DocId;

use super::rank::INFINITE_RANK;
use super::{BoundSort, Rank, Ranker};
use crate::index::Column;
use crate::limits::MAX_VALUE_BYTES;
use crate::mapping::FieldKind;
use crate::matcher::{DocMask, WINDOW_DOCS};
use crate::{Error, Result, Segment, scalar};

/// The best hits of the segments searched so far, in sort order.
pub(crate) struct TopHits<'a> {
    keys: &'a BoundSort<'a>,
    size: usize,
    after: Option<Hit>,
    with_scores: bool,
    /// The path and the type of the field to collapse by.
    collapse: Option<(&'a str, &'a FieldKind)>,
    hits: Vec<Hit>,
    max_bytes: usize,
}

/// A hit's rank for each sort key, followed by its position as the tie-breaker.
type RankTuple = Vec<Rank>;

/// The best hits of one segment.
pub(crate) struct SegmentTopHits<'a> {
    rankers: Vec<Ranker<'a>>,
    size: usize,
    first_position: u64,
    /// Exclusive bounds for a new hit: the last hit of the previous page (`after`), and the worst
    /// of a full set of hits (`bottom`).
    bounds: (Option<RankTuple>, Option<RankTuple>),
    /// Unsorted hits with their scores. Cut back to `size` whenever there are twice as many.
    candidates: Vec<(RankTuple, f32)>,
    /// The column of the field to collapse by.
    groups: Option<Column>,
    has_multivalued_group: bool,
    /// A reusable buffer for the ranks of the first sort key.
    first_ranks: Vec<Rank>,
}

impl<'a> TopHits<'a> {
    pub fn new(
        keys: &'a BoundSort<'a>,
        size: usize,
        after: Option<Hit>,
        with_scores: bool,
    ) -> Self {
        Self {
            keys,
            size,
            after,
            with_scores,
            collapse: None,
            hits: Vec::new(),
            max_bytes: MAX_VALUE_BYTES,
        }
    }

    /// Fits the sort values into this much memory. They are held up to three times: for a segment,
    /// for the partition, and encoded.
    pub fn within_memory(self, bytes: Option<u64>) -> Self {
        Self {
            max_bytes: bytes.map_or(self.max_bytes, |it| self.max_bytes.min(it as usize / 3)),
            ..self
        }
    }

    pub fn collapsed_by(self, collapse: Option<(&'a str, &'a FieldKind)>) -> Self {
        Self { collapse, ..self }
    }

    /// Starts a segment, converting the bounds so far into its ranks.
    pub fn for_segment(
        &self,
        segment: &Segment,
        first_position: u64,
    ) -> Result<SegmentTopHits<'a>> {
        let rankers = self.keys.rankers(segment, first_position)?;
        let ranks_of = |hit: &Hit| {
            let ranks = rankers.iter().zip(&hit.sort).map(|(ranker, value)| ranker.rank_of(value));
            ranks.chain([Ok(hit.position.into())]).collect::<Result<RankTuple>>()
        };
        let bottom = self.hits.last().filter(|_| self.hits.len() == self.size);
        let bounds =
            (self.after.as_ref().map(ranks_of).transpose()?, bottom.map(ranks_of).transpose()?);
        Ok(SegmentTopHits {
            rankers,
            size: self.size,
            first_position,
            bounds,
            candidates: Vec::new(),
            groups: self.collapse.map(|(path, _)| segment.column(path)).transpose()?,
            has_multivalued_group: false,
            first_ranks: Vec::new(),
        })
    }

    /// Converts a segment's best candidates into hits, and merges them with the earlier hits.
    pub fn finish_segment(&mut self, mut segment_hits: SegmentTopHits<'_>) -> Result<()> {
        segment_hits.truncate();
        if let Some((path, _)) = self.collapse.filter(|_| segment_hits.has_multivalued_group) {
            return Err(Error::illegal(format!(
                "failed to collapse: the field [{path}] must be single valued"
            )));
        }
        let candidates = &segment_hits.candidates;
        let mut bytes = 0;
        let mut charge = |value: &Scalar| {
            bytes += value_bytes(value);
            check_size(bytes, self.max_bytes)
        };
        let first = self.hits.len();
        for (ranks, score) in candidates {
            let position = ranks[ranks.len() - 1] as u64;
            let score = self.with_scores.then_some(*score);
            let doc = (position - segment_hits.first_position) as DocId;
            let group =
                self.collapse.map(|(_, kind)| segment_hits.group_value(doc, kind)).transpose()?;
            group.iter().try_for_each(&mut charge)?;
            let sort = Vec::with_capacity(segment_hits.rankers.len());
            self.hits.push(Hit { sort, position, score, group, ..Hit::default() });
        }
        for (key, ranker) in segment_hits.rankers.iter().enumerate() {
            ranker.for_each_value(
                candidates.iter().map(|(ranks, _)| ranks[key]),
                |at, value| {
                    charge(&value)?;
                    self.hits[first + at].sort.push(value);
                    Ok(())
                },
            )?;
        }

        self.hits.sort_by(|one, other| self.keys.sort.compare(one, other));
        collapse(&mut self.hits);
        self.hits.truncate(self.size);
        check_size(self.hits.iter().map(sort_bytes).sum(), self.max_bytes)
    }

    pub fn finish(self) -> Vec<Hit> {
        self.hits
    }
}

/// Keeps only the first hit of each group. Hits without a group are all kept.
pub fn collapse(hits: &mut Vec<Hit>) {
    let mut seen = BTreeSet::new();
    hits.retain(|hit| {
        hit.group.as_ref().is_none_or(|group| seen.insert(prost::Message::encode_to_vec(group)))
    });
}

fn sort_bytes(hit: &Hit) -> usize {
    hit.sort.iter().chain(&hit.group).map(value_bytes).sum()
}

fn check_size(bytes: usize, max_bytes: usize) -> Result<()> {
    if bytes > max_bytes {
        return Err(Error::illegal(format!(
            "the sort values of a shard exceed the limit of {max_bytes} bytes"
        )));
    }
    Ok(())
}

fn value_bytes(scalar: &Scalar) -> usize {
    scalar::as_bytes(scalar).map_or(0, <[u8]>::len)
}

impl SegmentTopHits<'_> {
    /// Whether any of these documents could be a hit, judging by the first sort key.
    pub fn is_competitive(&self, docs: Range<DocId>) -> bool {
        let (after, bottom) = &self.bounds;
        let (min, max) = self.rankers[0].rank_bounds(docs);
        self.size > 0
            && after.as_ref().is_none_or(|after| after[0] <= max)
            && bottom.as_ref().is_none_or(|bottom| min <= bottom[0])
    }

    /// The score that a later document must exceed. Returns `None` unless the sort is by descending
    /// score alone and there is a bottom hit.
    pub fn min_competitive_score(&self) -> Option<f32> {
        let ([ranker], Some(bottom)) = (&self.rankers[..], &self.bounds.1) else { return None };
        ranker.descending_score(bottom[0])
    }

    /// Removes documents that cannot be hits from the mask of the window at `base`, if that is
    /// cheaper than collecting them. `buffer` is scratch space.
    pub fn narrow(&self, base: DocId, mask: &mut DocMask, buffer: &mut Vec<DocId>) {
        let (after, Some(bottom)) = &self.bounds else { return };
        let ranks = after.as_ref().map_or(-INFINITE_RANK, |after| after[0])..=bottom[0];
        let window = base..base + WINDOW_DOCS as DocId;
        if !mask.is_sparse() && self.rankers[0].find_in_range(window, ranks, buffer) {
            let mut in_range = DocMask::default();
            buffer.iter().for_each(|doc| in_range.insert((doc - base) as usize));
            mask.combine(&in_range, |mask, in_range| mask & in_range);
        }
    }

    pub fn collect(&mut self, docs: &[DocId], score: impl Fn(DocId) -> f32) {
        self.rankers[0].ranks(docs, &score, &mut self.first_ranks);
        let min = self.bounds.0.as_ref().map_or(Rank::MIN, |after| after[0]);
        let mut max = self.bounds.1.as_ref().map_or(Rank::MAX, |bottom| bottom[0]);

        // If each document beats all earlier ones, as when sorting newest first, the bottom hit
        // rejects nothing. So tighten the bound to the best `size` first ranks of this window,
        // before building any tuples.
        let mut competitive: Vec<Rank> =
            self.first_ranks.iter().copied().filter(|it| min < *it && *it < max).collect();
        if competitive.len() > self.size && self.groups.is_none() {
            max = *competitive.select_nth_unstable(self.size - 1).1;
        }

        let mut ranks = RankTuple::new();
        for (at, &doc) in docs.iter().enumerate() {
            if !(min..=max).contains(&self.first_ranks[at]) {
                continue;
            }
            ranks.clear();
            ranks.push(self.first_ranks[at]);
            ranks.extend(self.rankers[1..].iter().map(|ranker| ranker.rank(doc, &score)));
            ranks.push((self.first_position + u64::from(doc)).into());
            let (after, bottom) = &self.bounds;
            if after.as_ref().is_none_or(|it| ranks > *it)
                && bottom.as_ref().is_none_or(|it| ranks < *it)
            {
                self.candidates.push((ranks.clone(), score(doc)));
                if self.candidates.len() >= 2 * self.size {
                    self.truncate();
                }
            }
        }
    }

    /// Keeps only the best `size` candidates, and makes the worst of them the new bottom.
    fn truncate(&mut self) {
        if self.groups.is_some() {
            return self.truncate_groups();
        }
        if self.candidates.len() > self.size {
            let (_, bottom, _) =
                self.candidates.select_nth_unstable_by(self.size - 1, |a, b| a.0.cmp(&b.0));
            self.bounds.1 = Some(bottom.0.clone());
            self.candidates.truncate(self.size);
        }
    }

    /// Keeps the best candidate of each of the best `size` groups.
    fn truncate_groups(&mut self) {
        let mut candidates = std::mem::take(&mut self.candidates);
        let mut seen = BTreeSet::new();
        candidates.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        candidates.retain(|(ranks, _)| {
            let codes =
                self.group_codes((ranks[ranks.len() - 1] as u64 - self.first_position) as DocId);
            self.has_multivalued_group |= codes.iter().any(|code| *code != codes[0]);
            seen.insert(codes.first().copied())
        });
        candidates.truncate(self.size);
        if let Some((bottom, _)) = candidates.last().filter(|_| candidates.len() == self.size) {
            self.bounds.1 = Some(bottom.clone());
        }
        self.candidates = candidates;
    }

    /// A document's codes or term ordinals in the field to collapse by.
    fn group_codes(&self, doc: DocId) -> Vec<i64> {
        match &self.groups {
            Some(Column::Numeric(codes)) => codes.values_for_doc(doc).collect(),
            Some(Column::Terms(terms)) => terms.term_ords(doc).map(u64::cast_signed).collect(),
            Some(Column::Empty) | None => Vec::new(),
        }
    }

    fn group_value(&self, doc: DocId, kind: &FieldKind) -> Result<Scalar> {
        Ok(match (self.group_codes(doc).first(), &self.groups, kind) {
            (Some(ord), Some(Column::Terms(terms)), _) => {
                let mut term = Vec::new();
                terms.ord_to_bytes(ord.cast_unsigned(), &mut term)?;
                scalar::bytes(&term)
            }
            (Some(code), _, FieldKind::Number(numeric)) => numeric.decode(*code),
            _ => scalar::MISSING,
        })
    }
}
