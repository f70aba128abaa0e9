//! The filters that join neighbouring tokens.

use super::StreamFilter;
use crate::definition::{Definition, IndexLimits};
use crate::error::{Error, Result};
use crate::language::parse_words;
use crate::limits::MAX_SHINGLE_WORDS;
use crate::stream::{Run, Size, Stream, Term};
use crate::words::WordSet;

pub(super) struct Shingles {
    min: usize,
    max: usize,
    has_unigrams: bool,
    /// Whether a value that is too short for a shingle keeps its tokens.
    falls_back: bool,
    separator: String,
    /// What stands for a hole.
    filler: String,
}

const FILLER: &str = "filler";

impl Shingles {
    pub fn parse(definition: &Definition, limits: IndexLimits) -> Result<Self> {
        let min = definition.number("min_shingle_size", 2, 2..=MAX_SHINGLE_WORDS)?;
        let max = definition.number("max_shingle_size", 2, 2..=MAX_SHINGLE_WORDS)?;
        if min > max {
            return Err(Error::new(
                "[min_shingle_size] must not be greater than [max_shingle_size]",
            ));
        }
        let has_unigrams = definition.flag("output_unigrams", true)?;
        let difference = max - min + usize::from(has_unigrams);
        if difference > limits.max_shingle_diff {
            return Err(Error::new(format!(
                "In Shingle TokenFilter the difference between max_shingle_size and \
                 min_shingle_size (and +1 if outputting unigrams) must be less than or equal to: \
                 [{}] but was [{difference}]. This limit can be set by changing the \
                 [index.max_shingle_diff] index level setting.",
                limits.max_shingle_diff
            )));
        }
        Ok(Self {
            min,
            max,
            has_unigrams,
            falls_back: definition.flag("output_unigrams_if_no_shingles", false)?,
            separator: definition.text("token_separator").unwrap_or(" ").into(),
            filler: definition.text("filler_token").unwrap_or("_").into(),
        })
    }

    /// Fills each hole, but with no more fillers than a shingle with one real token can hold.
    fn fill_holes(&self, input: Stream, end: usize) -> Result<Vec<Term>> {
        let mut filled = Stream::default();
        let fill = |filled: &mut Stream, holes: u32, at: usize| {
            let mut fillers = 0..(holes as usize).min(self.max - 1);
            fillers.try_for_each(|_| filled.push(Term::new(&self.filler, at..at, FILLER)))
        };
        for term in input.terms {
            fill(&mut filled, term.increment.saturating_sub(1), term.offsets.start)?;
            filled.push(term)?;
        }
        fill(&mut filled, input.trailing_holes, end)?;
        Ok(filled.terms)
    }
}

impl StreamFilter for Shingles {
    fn apply(&self, input: Stream, run: &mut Run) -> Result<Stream> {
        let mut output = Stream::after(&input);
        let terms = self.fill_holes(input, run.original.len())?;
        let has_unigrams = self.has_unigrams || self.falls_back && terms.len() < self.min;
        for (start, first) in terms.iter().enumerate() {
            let mut increment = 1;
            let mut text = String::new();
            let mut has_word = false;
            for (last, size) in terms[start..].iter().zip(1..=self.max) {
                text.extend([if size > 1 { &self.separator } else { "" }, &last.text]);
                Size { tokens: 0, bytes: text.len() }.check()?;
                has_word |= last.kind != FILLER;
                if has_word && (size >= self.min || size == 1 && has_unigrams) {
                    let length = if has_unigrams { size } else { size - self.min + 1 };
                    let mut shingle = first.variant(&text, std::mem::take(&mut increment));
                    shingle.position_length = length as u32;
                    shingle.offsets.end = last.offsets.end.max(first.offsets.start);
                    shingle.kind = if size > 1 { "shingle" } else { first.kind };
                    output.push(shingle)?;
                }
            }
        }
        Ok(output)
    }

    fn bound(&self, input: Size) -> Size {
        let slots = Size { tokens: input.tokens.saturating_add(1), ..input };
        slots.padded(self.separator.len() + self.filler.len()).times(self.max.pow(3))
    }

    fn breaks_graph(&self) -> bool {
        self.has_unigrams || self.min != self.max
    }
}

/// `common_grams`, which joins each common word with its neighbours.
pub(super) struct CommonGrams {
    words: WordSet,
    /// Whether to leave out the single words that a pair covers.
    is_for_queries: bool,
}

const GRAM: &str = "gram";

impl CommonGrams {
    pub fn parse(definition: &Definition) -> Result<Self> {
        let ignores_case = definition.flag("ignore_case", false)?;
        let default = definition.is_built_in.then_some("_none_");
        Ok(Self {
            words: parse_words(definition, "common_words", default, ignores_case)?,
            is_for_queries: definition.flag("query_mode", false)?,
        })
    }
}

impl StreamFilter for CommonGrams {
    fn apply(&self, input: Stream, _: &mut Run) -> Result<Stream> {
        let mut output = Stream::after(&input);
        let mut ends_pair = false;
        for (at, term) in input.terms.iter().enumerate() {
            let next = input.terms.get(at + 1);
            let is_common = |term: &Term| self.words.contains(&term.text);
            let pair = next.filter(|next| is_common(term) || is_common(next)).map(|next| {
                let offsets = term.offsets.start..next.offsets.end.max(term.offsets.start);
                Term::new(format!("{}_{}", term.text, next.text), offsets, GRAM)
            });
            let is_covered = pair.is_some() || next.is_none() && ends_pair;
            if !(self.is_for_queries && is_covered) {
                output.push(term.clone())?;
            }
            ends_pair = pair.is_some();
            if let Some(pair) = pair {
                output.push(if self.is_for_queries { pair } else { pair.placed(0, 2) })?;
            }
        }
        Ok(output)
    }

    fn bound(&self, input: Size) -> Size {
        input.padded(1).times(3)
    }
}
