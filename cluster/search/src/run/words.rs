//! Matches words and phrases of a text field, and scores them as Lucene's BM25 does.

use std::sync::Arc;

use tantivy::fieldnorm::FieldNormReader;
use tantivy::postings::{BlockSegmentPostings, Postings, SegmentPostings};
use tantivy::{DocId, DocSet};

use super::matcher::Matcher;
use super::window::{Mask, Scores, WINDOW};
use crate::index::Lengths;

const K1: f32 = 1.2;
const B: f32 = 0.75;

/// What the whole lane's documents say about a text field.
pub(super) struct Statistics {
    documents: u64,
    /// For each norm, what one occurrence counts for in a text of that length.
    inverse: [f32; 256],
}

impl Statistics {
    pub fn new(documents: u64, words: u64) -> Self {
        let average = (words as f64 / documents.max(1) as f64) as f32;
        let inverse = |norm| {
            let length = FieldNormReader::id_to_fieldnorm(norm as u8) as f32;
            1.0 / (K1 * (1.0 - B + B * length / average))
        };
        Self { documents, inverse: std::array::from_fn(inverse) }
    }

    /// How telling a word is, if `having` documents have it.
    pub fn rarity(&self, having: u64) -> f32 {
        (1.0 + (self.documents.saturating_sub(having) as f64 + 0.5) / (having as f64 + 0.5)).ln()
            as f32
    }
}

/// The score of one occurrence in a text of the average length.
pub(super) fn plain_score(weight: f32) -> f32 {
    weight - weight / (1.0 + 1.0 / K1)
}

pub(super) struct Scorer {
    pub weight: f32,
    pub statistics: Arc<Statistics>,
    /// Without them, every text counts as one word long.
    pub lengths: Arc<Lengths>,
}

impl Scorer {
    fn score(&self, doc: DocId, occurrences: f32) -> f64 {
        let norm = self.lengths.norms.get(doc as usize).copied().unwrap_or(1);
        let inverse = self.statistics.inverse[usize::from(norm)];
        (self.weight - self.weight / (1.0 + occurrences * inverse)).into()
    }
}

pub(super) struct Word {
    pub postings: BlockSegmentPostings,
    pub scorer: Scorer,
}

impl Matcher for Word {
    /// The candidates and the word's documents each skip ahead to the other. Among many candidates,
    /// the rest of a block is gone through once it is unpacked.
    fn run(&mut self, base: DocId, mask: &mut Mask, mut scores: Option<&mut Scores>) {
        let (candidates, mut from) = (std::mem::take(mask), 0);
        let is_sparse = candidates.is_sparse();
        while let Some(candidate) = candidates.next(from) {
            let first = self.postings.seek(base + candidate as DocId);
            let end = if is_sparse { 0 } else { self.postings.block_len() };
            for number in first..end.max(first + 1) {
                // Past the last document, this is a number beyond any window.
                let doc = self.postings.doc(number);
                let at = (doc - base) as usize;
                if at >= WINDOW {
                    return;
                }
                from = at + 1;
                if candidates.contains(at) {
                    mask.insert(at);
                    if let Some(scores) = &mut scores {
                        scores[at] = self.scorer.score(doc, self.postings.freq(number) as f32);
                    }
                }
            }
        }
    }

    fn ceiling(&self) -> f64 {
        self.scorer.weight.into()
    }

    fn cost(&self) -> u32 {
        self.postings.doc_freq()
    }
}

/// One word of a phrase, in the current document.
struct Cursor {
    postings: SegmentPostings,
    positions: Vec<u32>,
    at: usize,
    /// The last place before this one that has the same word. The two cannot share a position.
    twin: Option<usize>,
}

pub(super) struct Phrase {
    cursors: Vec<Cursor>,
    slop: u32,
    scorer: Option<Scorer>,
}

impl Phrase {
    pub fn new(
        words: &[String],
        postings: Vec<SegmentPostings>,
        slop: u32,
        scorer: Option<Scorer>,
    ) -> Self {
        let cursor = |(place, postings)| {
            let twin = words[..place].iter().rposition(|word: &String| *word == words[place]);
            Cursor { postings, positions: Vec::new(), at: 0, twin }
        };
        Self { cursors: postings.into_iter().enumerate().map(cursor).collect(), slop, scorer }
    }

    /// The first document from `doc` on that the next word which lacks `doc` has.
    fn align(&mut self, doc: DocId) -> DocId {
        let mut reached = self.cursors.iter_mut().map(|Cursor { postings, .. }| {
            if postings.doc() < doc { postings.seek(doc) } else { postings.doc() }
        });
        reached.find(|reached| *reached > doc).unwrap_or(doc)
    }

    /// How often the phrase occurs in the current document. A loose occurrence counts for less.
    ///
    /// Each word says where the phrase would start. Their spread is how far the words are out of
    /// place, and the word that is furthest behind moves on.
    fn occurrences(&mut self) -> f32 {
        for cursor in &mut self.cursors {
            cursor.postings.positions(&mut cursor.positions);
            cursor.at = 0;
        }
        let (mut sum, slop) = (0.0, i64::from(self.slop));
        let mut close =
            |spread: i64| sum += if spread <= slop { 1.0 / (1 + spread) as f32 } else { 0.0 };
        // The word that is moving, how far it may go within one occurrence, and the least spread.
        let mut moving: Option<(usize, i64, i64)> = None;
        while let Some(starts) = self.starts() {
            let Starts { first: (behind, start), second, last } = starts;
            let (word, reach, spread) = match moving {
                Some((word, reach, spread))
                    if self.start(word).is_some_and(|start| start <= reach) =>
                {
                    (word, reach, spread.min(last - start))
                }
                _ => {
                    moving.iter().for_each(|(.., spread)| close(*spread));
                    (behind, second, last - start)
                }
            };
            moving = Some((word, reach, spread));
            self.cursors[word].at += 1;
        }
        moving.iter().for_each(|(.., spread)| close(*spread));
        sum
    }

    fn start(&self, word: usize) -> Option<i64> {
        let Cursor { positions, at, .. } = &self.cursors[word];
        Some(i64::from(*positions.get(*at)?) - word as i64)
    }

    /// There are none once a word has run out of positions.
    fn starts(&mut self) -> Option<Starts> {
        let mut starts = Starts { first: (0, i64::MAX), second: i64::MAX, last: i64::MIN };
        for word in 0..self.cursors.len() {
            if let Some(twin) = self.cursors[word].twin {
                self.cursors[word].at = self.cursors[word].at.max(self.cursors[twin].at + 1);
            }
            let start = self.start(word)?;
            starts.second = starts.second.min(start.max(starts.first.1));
            starts.first = std::cmp::min_by_key(starts.first, (word, start), |(_, start)| *start);
            starts.last = starts.last.max(start);
        }
        Some(starts)
    }
}

struct Starts {
    /// With its word.
    first: (usize, i64),
    second: i64,
    last: i64,
}

impl Matcher for Phrase {
    fn run(&mut self, base: DocId, mask: &mut Mask, mut scores: Option<&mut Scores>) {
        let (candidates, mut from) = (std::mem::take(mask), 0);
        while let Some(at) = candidates.next(from) {
            let doc = base + at as DocId;
            let reached = self.align(doc);
            from = (at + 1).max((reached - base) as usize);
            let occurrences = if reached == doc { self.occurrences() } else { 0.0 };
            if occurrences > 0.0 {
                mask.insert(at);
                if let (Some(scores), Some(scorer)) = (&mut scores, &self.scorer) {
                    scores[at] = scorer.score(doc, occurrences);
                }
            }
        }
    }

    fn ceiling(&self) -> f64 {
        self.scorer.as_ref().map_or(0.0, |scorer| scorer.weight.into())
    }

    fn cost(&self) -> u32 {
        self.cursors.iter().map(|cursor| cursor.postings.size_hint()).min().unwrap_or(0)
    }
}
