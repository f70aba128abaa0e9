//! Keeps the best hits.
//!
//! Within a segment a document's sort values are *ranks*: whole numbers, the lower the better. Only
//! the few that survive it are turned into values that other segments and lanes can compare.

use std::ops::Range;

use pawl_proto::Hit;
use pawl_proto::scalar::Value;
use tantivy::DocId;

use crate::sort::{Keys, Rank, Ranker};
use crate::{Result, Segment, scalar};

/// The best hits of the segments so far, in order.
pub(super) struct Top<'a> {
    keys: &'a Keys<'a>,
    size: usize,
    after: Option<Hit>,
    with_scores: bool,
    hits: Vec<Hit>,
}

/// The ranks of a hit for each key of the sort, and last its position.
type Row = Vec<Rank>;

/// The best hits of one segment.
pub(super) struct Best<'a> {
    rankers: Vec<Ranker<'a>>,
    size: usize,
    first_position: u64,
    /// A hit must come after this, and before that.
    bounds: (Option<Row>, Option<Row>),
    rows: Vec<(Row, f32)>,
    firsts: Vec<Rank>,
}

impl<'a> Top<'a> {
    pub fn new(keys: &'a Keys<'a>, size: usize, after: Option<Hit>, with_scores: bool) -> Self {
        Self { keys, size, after, with_scores, hits: Vec::new() }
    }

    pub fn enter(&self, segment: &Segment, first_position: u64) -> Result<Best<'a>> {
        let rankers = self.keys.rankers(segment, first_position)?;
        let row = |hit: &Hit| {
            let ranks = rankers.iter().zip(&hit.sort).map(|(ranker, value)| ranker.rank_of(value));
            ranks.chain([Ok(hit.position.into())]).collect::<Result<Row>>()
        };
        let worst = self.hits.last().filter(|_| self.hits.len() == self.size);
        let bounds = (self.after.as_ref().map(row).transpose()?, worst.map(row).transpose()?);
        Ok(Best {
            rankers,
            size: self.size,
            first_position,
            bounds,
            rows: Vec::new(),
            firsts: Vec::new(),
        })
    }

    pub fn take(&mut self, mut best: Best<'_>) -> Result<()> {
        best.cut();
        let mut bytes = 0;
        for (row, score) in &best.rows {
            let sort = best.rankers.iter().zip(row).map(|(ranker, rank)| ranker.value_of(*rank));
            let (position, score) = (row[row.len() - 1] as u64, self.with_scores.then_some(*score));
            let hit = Hit { sort: sort.collect::<Result<_>>()?, position, score, stored: None };
            bytes += sort_bytes(&hit);
            scalar::check_bytes(bytes, "sort values")?;
            self.hits.push(hit);
        }
        self.hits.sort_by(|one, other| self.keys.sort.compare(one, other));
        self.hits.truncate(self.size);
        scalar::check_bytes(self.hits.iter().map(sort_bytes).sum(), "sort values")
    }

    pub fn finish(self) -> Vec<Hit> {
        self.hits
    }
}

fn sort_bytes(hit: &Hit) -> usize {
    hit.sort
        .iter()
        .map(|it| if let Some(Value::Bytes(bytes)) = &it.value { bytes.len() } else { 0 })
        .sum()
}

impl Best<'_> {
    /// Whether any of these documents might be a hit.
    pub fn has_hope(&self, docs: Range<DocId>) -> bool {
        let ((after, worst), (least, most)) = (&self.bounds, self.rankers[0].extent(docs));
        self.size > 0
            && after.as_ref().is_none_or(|after| after[0] <= most)
            && worst.as_ref().is_none_or(|worst| least <= worst[0])
    }

    /// What a later document must score more than, where only the score counts.
    pub fn score_to_beat(&self) -> Option<f32> {
        let ([ranker], Some(worst)) = (&self.rankers[..], &self.bounds.1) else { return None };
        ranker.falling_score(worst[0])
    }

    pub fn offer(&mut self, docs: &[DocId], score: impl Fn(DocId) -> f32) {
        self.rankers[0].ranks(docs, &score, &mut self.firsts);
        let least = self.bounds.0.as_ref().map_or(Rank::MIN, |after| after[0]);
        let mut most = self.bounds.1.as_ref().map_or(Rank::MAX, |worst| worst[0]);
        // Where each document beats those before it, as with the newest first, most lose to others
        // in their own window.
        let mut hopeful: Vec<Rank> =
            self.firsts.iter().copied().filter(|it| least < *it && *it < most).collect();
        if hopeful.len() > self.size {
            most = *hopeful.select_nth_unstable(self.size - 1).1;
        }
        let mut row = Row::new();
        for (at, &doc) in docs.iter().enumerate() {
            if !(least..=most).contains(&self.firsts[at]) {
                continue;
            }
            row.clear();
            row.push(self.firsts[at]);
            row.extend(self.rankers[1..].iter().map(|ranker| ranker.rank(doc, &score)));
            row.push((self.first_position + u64::from(doc)).into());
            let (after, worst) = &self.bounds;
            if after.as_ref().is_none_or(|it| row > *it)
                && worst.as_ref().is_none_or(|it| row < *it)
            {
                self.rows.push((row.clone(), score(doc)));
                if self.rows.len() >= 2 * self.size {
                    self.cut();
                }
            }
        }
    }

    /// Drops all but the best, the worst of which is then the one to beat.
    fn cut(&mut self) {
        if self.rows.len() > self.size {
            let (_, worst, _) =
                self.rows.select_nth_unstable_by(self.size - 1, |a, b| a.0.cmp(&b.0));
            self.bounds.1 = Some(worst.0.clone());
            self.rows.truncate(self.size);
        }
    }
}
