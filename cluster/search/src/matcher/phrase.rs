//! Matches phrases, exactly or within a slop.

use tantivy::postings::{Postings, SegmentPostings};
use tantivy::{DocId, DocSet, TERMINATED};

use super::text::Bm25Scorer;
use super::{DocMask, Matcher, Scores};
use crate::query::PhraseSlot;

/// One slot of a phrase, with the positions of its terms in the current document.
struct PhraseCursor {
    postings: Vec<SegmentPostings>,
    offset: i64,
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
    /// `postings` has those of the terms of each slot.
    pub fn new(
        slots: &[PhraseSlot],
        postings: Vec<Vec<SegmentPostings>>,
        slop: u32,
        scorer: Option<Bm25Scorer>,
    ) -> Self {
        let cursor = |(at, postings): (usize, _)| {
            let previous_repeat =
                slots[..at].iter().rposition(|slot| slot.terms == slots[at].terms);
            PhraseCursor {
                postings,
                offset: slots[at].offset.into(),
                positions: Vec::new(),
                at: 0,
                previous_repeat,
            }
        };
        Self { cursors: postings.into_iter().enumerate().map(cursor).collect(), slop, scorer }
    }

    /// Advances the cursors to `doc`, and returns `doc` if every term occurs in it. Otherwise
    /// returns the next document of the first term that does not.
    fn align(&mut self, doc: DocId) -> DocId {
        let mut next_docs = self.cursors.iter_mut().map(|PhraseCursor { postings, .. }| {
            let seek =
                |it: &mut SegmentPostings| if it.doc() < doc { it.seek(doc) } else { it.doc() };
            postings.iter_mut().map(seek).min().unwrap_or(TERMINATED)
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
    fn phrase_freq(&mut self, doc: DocId) -> f32 {
        for PhraseCursor { postings, positions, at, .. } in &mut self.cursors {
            positions.clear();
            for postings in postings.iter_mut().filter(|it| it.doc() == doc) {
                postings.append_positions_with_offset(0, positions);
            }
            if postings.len() > 1 {
                positions.sort_unstable();
            }
            *at = 0;
        }
        if self.slop == 0 {
            return self.count_exact() as f32;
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

    /// Counts the tokens of the first slot that the rest of the phrase follows. As in Lucene, two
    /// synonyms at one position count twice.
    fn count_exact(&mut self) -> usize {
        let Some((first, rest)) = self.cursors.split_first_mut() else { return 0 };
        let is_followed = |position: &&u32| {
            rest.iter_mut().all(|PhraseCursor { positions, at, offset, .. }| {
                let wanted = i64::from(**position) + *offset - first.offset;
                *at += positions[*at..].iter().take_while(|it| i64::from(**it) < wanted).count();
                positions.get(*at).is_some_and(|it| i64::from(*it) == wanted)
            })
        };
        first.positions.iter().filter(is_followed).count()
    }

    /// The start of the phrase that is implied by the current position of one term.
    fn phrase_start(&self, term: usize) -> Option<i64> {
        let PhraseCursor { positions, at, offset, .. } = &self.cursors[term];
        Some(i64::from(*positions.get(*at)?) - offset)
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
            let freq = if next_doc == doc { self.phrase_freq(doc) } else { 0.0 };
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
        let cost = |it: &PhraseCursor| {
            it.postings.iter().map(DocSet::size_hint).fold(0, u32::saturating_add)
        };
        self.cursors.iter().map(cost).min().unwrap_or(0)
    }
}
