//! Matches words and phrases of a text field, and scores them as Lucene's BM25 does.

use std::sync::Arc;

use tantivy::fieldnorm::FieldNormReader;
use tantivy::postings::{BlockSegmentPostings, Postings, SegmentPostings};
use tantivy::{DocId, DocSet};

use super::matcher::Matcher;
use super::window::{DocMask, Scores, WINDOW_DOCS};
use crate::index::FieldNorms;

const K1: f32 = 1.2;
const B: f32 = 0.75;

/// What the whole lane's documents say about a text field.
pub(super) struct Bm25Statistics {
    doc_count: u64,
    /// For each norm, what one occurrence counts for in a text of that length.
    norm_inverses: [f32; 256],
}

impl Bm25Statistics {
    pub fn new(doc_count: u64, total_terms: u64) -> Self {
        let average = (total_terms as f64 / doc_count.max(1) as f64) as f32;
        let norm_inverse = |norm| {
            let length = FieldNormReader::id_to_fieldnorm(norm as u8) as f32;
            1.0 / (K1 * (1.0 - B + B * length / average))
        };
        Self { doc_count, norm_inverses: std::array::from_fn(norm_inverse) }
    }

    /// How telling a word is, if `doc_freq` documents have it.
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
    /// Without them, every text counts as one word long.
    pub field_norms: Arc<FieldNorms>,
}

impl Bm25Scorer {
    fn score(&self, doc: DocId, freq: f32) -> f64 {
        let norm = self.field_norms.norms.get(doc as usize).copied().unwrap_or(1);
        let norm_inverse = self.statistics.norm_inverses[usize::from(norm)];
        (self.weight - self.weight / (1.0 + freq * norm_inverse)).into()
    }
}

pub(super) struct TermMatcher {
    pub postings: BlockSegmentPostings,
    pub scorer: Bm25Scorer,
}

impl Matcher for TermMatcher {
    /// The candidates and the word's documents each skip ahead to the other. Among many candidates,
    /// the rest of a block is gone through once it is unpacked.
    fn filter_window(&mut self, base: DocId, mask: &mut DocMask, mut scores: Option<&mut Scores>) {
        let (candidates, mut from) = (std::mem::take(mask), 0);
        let is_sparse = candidates.is_sparse();
        while let Some(candidate) = candidates.next_set_bit(from) {
            let first = self.postings.seek(base + candidate as DocId);
            let end = if is_sparse { 0 } else { self.postings.block_len() };
            for index in first..end.max(first + 1) {
                // Past the last document, this is a number beyond any window.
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

/// One word of a phrase, in the current document.
struct PhraseCursor {
    postings: SegmentPostings,
    positions: Vec<u32>,
    at: usize,
    /// The last place before this one that has the same word. The two cannot share a position.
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

    /// The first document from `doc` on that the next word which lacks `doc` has.
    fn align(&mut self, doc: DocId) -> DocId {
        let mut next_docs = self.cursors.iter_mut().map(|PhraseCursor { postings, .. }| {
            if postings.doc() < doc { postings.seek(doc) } else { postings.doc() }
        });
        next_docs.find(|next_doc| *next_doc > doc).unwrap_or(doc)
    }

    /// How often the phrase occurs in the current document. A loose occurrence counts for less.
    ///
    /// Each word says where the phrase would start. Their spread is how far the words are out of
    /// place, and the word that is furthest behind moves on.
    fn phrase_freq(&mut self) -> f32 {
        for cursor in &mut self.cursors {
            cursor.postings.positions(&mut cursor.positions);
            cursor.at = 0;
        }
        let (mut sum, slop) = (0.0, i64::from(self.slop));
        let mut add_match = |match_length: i64| {
            sum += if match_length <= slop { 1.0 / (1 + match_length) as f32 } else { 0.0 }
        };
        // The word that is moving, how far it may go within one occurrence, and the least spread.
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

    fn phrase_start(&self, term: usize) -> Option<i64> {
        let PhraseCursor { positions, at, .. } = &self.cursors[term];
        Some(i64::from(*positions.get(*at)?) - term as i64)
    }

    /// There are none once a word has run out of positions.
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
    /// With its word.
    first: (usize, i64),
    second: i64,
    last: i64,
}

impl Matcher for PhraseMatcher {
    fn filter_window(&mut self, base: DocId, mask: &mut DocMask, mut scores: Option<&mut Scores>) {
        let (candidates, mut from) = (std::mem::take(mask), 0);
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
