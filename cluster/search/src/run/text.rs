//! Matches terms and phrases in a text field, and scores them with Lucene's BM25.
//!
//! ```text
//! score = boost * idf * freq / (freq + K1 * (1 - B + B * length / average length))
//! ```
//!
//! The arithmetic is arranged as in Lucene, in `f32`, so that the scores round in the same way.

use std::sync::Arc;

use tantivy::fieldnorm::FieldNormReader;
use tantivy::postings::{BlockSegmentPostings, Postings, SegmentPostings};
use tantivy::{DocId, DocSet};

use super::matcher::Matcher;
use super::window::{DocMask, Scores, WINDOW_DOCS};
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
    fn score(&self, doc: DocId, freq: f32) -> f64 {
        let norm = self.field_norms.norms.get(doc as usize).copied().unwrap_or(1);
        let norm_inverse = self.statistics.length_factors[usize::from(norm)];
        (self.weight - self.weight / (1.0 + freq * norm_inverse)).into()
    }
}

pub(super) struct TermMatcher {
    pub postings: BlockSegmentPostings,
    pub scorer: Bm25Scorer,
}

impl Matcher for TermMatcher {
    /// Leapfrogs: the candidates and the postings each skip ahead to the other. If the candidates
    /// are dense, it is faster to scan the rest of a block once it has been decoded.
    fn filter_window(&mut self, base: DocId, mask: &mut DocMask, mut scores: Option<&mut Scores>) {
        let candidates = std::mem::take(mask);
        let mut from = 0;
        let is_sparse = candidates.is_sparse();
        while let Some(candidate) = candidates.next_set_bit(from) {
            let first = self.postings.seek(base + candidate as DocId);
            let end = if is_sparse { 0 } else { self.postings.block_len() };
            for index in first..end.max(first + 1) {
                // After the last posting this is tantivy's `TERMINATED`, which is beyond any
                // window.
                let doc = self.postings.doc(index);
                let at = (doc - base) as usize;
                if at >= WINDOW_DOCS {
                    return;
                }
                from = at + 1;
                if candidates.contains(at) {
                    mask.insert(at);
                    if let Some(scores) = &mut scores {
                        scores[at] = self.scorer.score(doc, self.postings.freq(index) as f32);
                    }
                }
            }
        }
    }

    fn max_score(&self) -> f64 {
        self.scorer.weight.into()
    }

    fn cost(&self) -> u32 {
        self.postings.doc_freq()
    }
}

/// One term of a phrase, with its positions in the current document.
struct PhraseCursor {
    postings: SegmentPostings,
    positions: Vec<u32>,
    at: usize,
    /// The nearest earlier cursor with the same term. The two must not match the same position.
    previous_repeat: Option<usize>,
}

pub(super) struct PhraseMatcher {
    cursors: Vec<PhraseCursor>,
    slop: u32,
    scorer: Option<Bm25Scorer>,
}

impl PhraseMatcher {
    pub fn new(
        terms: &[String],
        postings: Vec<SegmentPostings>,
        slop: u32,
        scorer: Option<Bm25Scorer>,
    ) -> Self {
        let cursor = |(offset, postings)| {
            let previous_repeat =
                terms[..offset].iter().rposition(|term: &String| *term == terms[offset]);
            PhraseCursor { postings, positions: Vec::new(), at: 0, previous_repeat }
        };
        Self { cursors: postings.into_iter().enumerate().map(cursor).collect(), slop, scorer }
    }

    /// Advances the cursors to `doc`, and returns `doc` if every term occurs in it. Otherwise
    /// returns the next document of the first term that does not.
    fn align(&mut self, doc: DocId) -> DocId {
        let mut next_docs = self.cursors.iter_mut().map(|PhraseCursor { postings, .. }| {
            if postings.doc() < doc { postings.seek(doc) } else { postings.doc() }
        });
        next_docs.find(|next_doc| *next_doc > doc).unwrap_or(doc)
    }

    /// Returns the frequency of the phrase in the current document. As in Lucene's sloppy phrase
    /// matching, an occurrence counts as `1 / (1 + match_length)`.
    ///
    /// Each term's position, minus its offset in the phrase, implies a start for the phrase. The
    /// match length is the distance from the earliest start to the latest, which is 0 for an exact
    /// occurrence. The term with the earliest start advances until it passes the second earliest,
    /// and the shortest match length on the way counts as one occurrence if it is within the slop.
    fn phrase_freq(&mut self) -> f32 {
        for cursor in &mut self.cursors {
            cursor.postings.positions(&mut cursor.positions);
            cursor.at = 0;
        }
        let mut sum = 0.0;
        let slop = i64::from(self.slop);
        let mut add_match = |match_length: i64| {
            sum += if match_length <= slop { 1.0 / (1 + match_length) as f32 } else { 0.0 }
        };

        // The term that is advancing, the latest start that it may reach within this occurrence,
        // and the shortest match length so far.
        let mut moving: Option<(usize, i64, i64)> = None;
        while let Some(starts) = self.phrase_starts() {
            let PhraseStarts { first: (lead, start), second, last } = starts;
            let (term, limit, match_length) = match moving {
                Some((term, limit, match_length))
                    if self.phrase_start(term).is_some_and(|start| start <= limit) =>
                {
                    (term, limit, match_length.min(last - start))
                }
                _ => {
                    moving.iter().for_each(|(.., match_length)| add_match(*match_length));
                    (lead, second, last - start)
                }
            };
            moving = Some((term, limit, match_length));
            self.cursors[term].at += 1;
        }
        moving.iter().for_each(|(.., match_length)| add_match(*match_length));
        sum
    }

    /// The start of the phrase that is implied by the current position of one term.
    fn phrase_start(&self, term: usize) -> Option<i64> {
        let PhraseCursor { positions, at, .. } = &self.cursors[term];
        Some(i64::from(*positions.get(*at)?) - term as i64)
    }

    /// Returns the extremes of the implied starts, or `None` once a term has run out of positions.
    fn phrase_starts(&mut self) -> Option<PhraseStarts> {
        let mut starts = PhraseStarts { first: (0, i64::MAX), second: i64::MAX, last: i64::MIN };
        for term in 0..self.cursors.len() {
            if let Some(previous_repeat) = self.cursors[term].previous_repeat {
                self.cursors[term].at =
                    self.cursors[term].at.max(self.cursors[previous_repeat].at + 1);
            }
            let start = self.phrase_start(term)?;
            starts.second = starts.second.min(start.max(starts.first.1));
            starts.first = std::cmp::min_by_key(starts.first, (term, start), |(_, start)| *start);
            starts.last = starts.last.max(start);
        }
        Some(starts)
    }
}

struct PhraseStarts {
    /// The index of the term with the earliest start, and that start.
    first: (usize, i64),
    second: i64,
    last: i64,
}

impl Matcher for PhraseMatcher {
    fn filter_window(&mut self, base: DocId, mask: &mut DocMask, mut scores: Option<&mut Scores>) {
        let candidates = std::mem::take(mask);
        let mut from = 0;
        while let Some(at) = candidates.next_set_bit(from) {
            let doc = base + at as DocId;
            let next_doc = self.align(doc);
            from = (at + 1).max((next_doc - base) as usize);
            let freq = if next_doc == doc { self.phrase_freq() } else { 0.0 };
            if freq > 0.0 {
                mask.insert(at);
                if let (Some(scores), Some(scorer)) = (&mut scores, &self.scorer) {
                    scores[at] = scorer.score(doc, freq);
                }
            }
        }
    }

    fn max_score(&self) -> f64 {
        self.scorer.as_ref().map_or(0.0, |scorer| scorer.weight.into())
    }

    fn cost(&self) -> u32 {
        self.cursors.iter().map(|cursor| cursor.postings.size_hint()).min().unwrap_or(0)
    }
}
