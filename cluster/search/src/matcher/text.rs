//! Matches terms in a text field, and scores them with Lucene's BM25.
//!
//! ```text
//! score = boost * idf * freq / (freq + K1 * (1 - B + B * length / average length))
//! ```
//!
//! The arithmetic is arranged as in Lucene, in `f32`, so that the scores round in the same way.

use std::sync::Arc;

use tantivy::DocId;
use tantivy::fieldnorm::FieldNormReader;
use tantivy::postings::BlockSegmentPostings;

use super::{DocMask, Matcher, Scores, WINDOW_DOCS};
use crate::index::FieldNorms;

/// How quickly repeated occurrences of a term stop adding to the score.
const K1: f32 = 1.2;
/// How much a long field is penalised.
const B: f32 = 0.75;

/// The statistics of a text field over all segments.
pub(super) struct Bm25Statistics {
    doc_count: u64,
    /// `1 / (K1 * (1 - B + B * length / average))`, precomputed for each one-byte norm.
    length_factors: [f32; 256],
}

impl Bm25Statistics {
    pub fn new(doc_count: u64, total_terms: u64) -> Self {
        let average = (total_terms as f64 / doc_count.max(1) as f64) as f32;
        let norm_inverse = |norm| {
            let length = FieldNormReader::id_to_fieldnorm(norm as u8) as f32;
            1.0 / (K1 * (1.0 - B + B * length / average))
        };
        Self { doc_count, length_factors: std::array::from_fn(norm_inverse) }
    }

    /// The inverse document frequency of a term that occurs in `doc_freq` documents.
    pub fn idf(&self, doc_freq: u64) -> f32 {
        (1.0 + (self.doc_count.saturating_sub(doc_freq) as f64 + 0.5) / (doc_freq as f64 + 0.5))
            .ln() as f32
    }
}

/// The score of one occurrence in a text of the average length.
pub(super) fn average_length_score(weight: f32) -> f32 {
    weight - weight / (1.0 + 1.0 / K1)
}

pub(super) struct Bm25Scorer {
    pub weight: f32,
    pub statistics: Arc<Bm25Statistics>,
    /// If this is empty, every field counts as one token long.
    pub field_norms: Arc<FieldNorms>,
}

impl Bm25Scorer {
    pub fn score(&self, doc: DocId, freq: f32) -> f64 {
        let norm = self.field_norms.norms.get(doc as usize).copied().unwrap_or(1);
        let norm_inverse = self.statistics.length_factors[usize::from(norm)];
        (self.weight - self.weight / (1.0 + freq * norm_inverse)).into()
    }
}

pub(super) struct TermMatcher {
    pub postings: BlockSegmentPostings,
    pub scorer: Bm25Scorer,
}

/// Calls `visit` with the offset of each candidate that has the term, and the term's frequency there.
///
/// The candidates and the postings each skip ahead to the other. If the candidates are dense, it is
/// faster to scan the rest of a block once it has been decoded.
fn for_each_match(
    postings: &mut BlockSegmentPostings,
    base: DocId,
    candidates: &DocMask,
    mut visit: impl FnMut(usize, u32),
) {
    let mut from = 0;
    let is_sparse = candidates.is_sparse();
    while let Some(candidate) = candidates.next_set_bit(from) {
        let first = postings.seek(base + candidate as DocId);
        let end = if is_sparse { 0 } else { postings.block_len() };
        for index in first..end.max(first + 1) {
            // After the last posting this is tantivy's `TERMINATED`, which is beyond any window.
            let at = (postings.doc(index) - base) as usize;
            if at >= WINDOW_DOCS {
                return;
            }
            from = at + 1;
            if candidates.contains(at) {
                visit(at, postings.freq(index));
            }
        }
    }
}

impl Matcher for TermMatcher {
    fn filter_window(&mut self, base: DocId, mask: &mut DocMask, mut scores: Option<&mut Scores>) {
        for_each_match(&mut self.postings, base, &std::mem::take(mask), |at, freq| {
            mask.insert(at);
            if let Some(scores) = &mut scores {
                scores[at] = self.scorer.score(base + at as DocId, freq as f32);
            }
        });
    }

    fn max_score(&self) -> f64 {
        self.scorer.weight.into()
    }

    fn cost(&self) -> u32 {
        self.postings.doc_freq()
    }
}

/// Scores several terms as one, by the sum of their frequencies.
pub(super) struct SynonymMatcher {
    pub postings: Vec<BlockSegmentPostings>,
    pub scorer: Bm25Scorer,
}

impl Matcher for SynonymMatcher {
    fn filter_window(&mut self, base: DocId, mask: &mut DocMask, mut scores: Option<&mut Scores>) {
        let candidates = std::mem::take(mask);
        for postings in &mut self.postings {
            for_each_match(postings, base, &candidates, |at, freq| {
                if let Some(sums) = &mut scores {
                    sums[at] = f64::from(freq) + if mask.contains(at) { sums[at] } else { 0.0 };
                }
                mask.insert(at);
            });
        }
        if let Some(scores) = scores {
            mask.for_each(|at| {
                scores[at] = self.scorer.score(base + at as DocId, scores[at] as f32)
            });
        }
    }

    fn max_score(&self) -> f64 {
        self.scorer.weight.into()
    }

    fn cost(&self) -> u32 {
        self.postings.iter().map(BlockSegmentPostings::doc_freq).fold(0, u32::saturating_add)
    }
}
