//! The filters that add parts of a token in its position.

use std::mem::take;

use super::StreamFilter;
use crate::definition::{Definition, IndexLimits, gram_sizes, invalid};
use crate::error::Result;
use crate::language::parse_words;
use crate::limits::MAX_CONFIGURED_LENGTH;
use crate::stream::{Run, Size, Stream};
use crate::unicode::boundaries;
use crate::words::WordSet;

/// `ngram` and `edge_ngram`.
pub(super) struct Grams {
    min: usize,
    max: usize,
    anchor: Anchor,
    preserves_original: bool,
}

#[derive(PartialEq, Eq)]
enum Anchor {
    Anywhere,
    Front,
    Back,
}

impl Grams {
    pub fn parse(definition: &Definition, limits: IndexLimits) -> Result<Self> {
        let is_edge = definition.type_name().starts_with("edge");
        let (min, max) =
            gram_sizes(definition, if is_edge && definition.is_built_in { 1 } else { 2 })?;
        limits.check_ngram(definition, (min, max))?;
        let anchor = match definition.text("side").unwrap_or("front") {
            _ if !is_edge => Anchor::Anywhere,
            "front" => Anchor::Front,
            "back" => Anchor::Back,
            other => return Err(invalid("side", other, "front or back")),
        };
        let preserves_original = definition.flag("preserve_original", false)?;
        Ok(Self { min, max, anchor, preserves_original })
    }
}

impl StreamFilter for Grams {
    fn apply(&self, input: Stream, _: &mut Run) -> Result<Stream> {
        let mut output = Stream::default();
        let mut increment = 0;
        let mut cuts = Vec::new();
        for term in input.terms {
            increment += term.increment;
            cuts.clear();
            cuts.extend(boundaries(&term.text));
            let length = cuts.len() - 1;
            for skipped in 0..if self.anchor == Anchor::Anywhere { length } else { 1 } {
                for size in self.min..=self.max.min(length - skipped) {
                    let start = if self.anchor == Anchor::Back { length - size } else { skipped };
                    let gram = &term.text[cuts[start]..cuts[start + size]];
                    output.push(term.variant(gram, take(&mut increment)))?;
                }
            }
            if self.preserves_original && !(self.min..=self.max).contains(&length) {
                output.push(term.variant(&term.text, take(&mut increment)))?;
            }
        }
        output.trailing_holes = increment;
        Ok(output)
    }

    fn bound(&self, input: Size) -> Size {
        let sizes = self.max - self.min + 1;
        match self.anchor {
            Anchor::Anywhere => input.with_pieces(sizes, 4 * self.max),
            Anchor::Front | Anchor::Back => input.times(sizes + 1),
        }
    }
}

/// `dictionary_decompounder`, which finds known words inside compounds.
pub(super) struct Decompounder {
    words: WordSet,
    min_word: usize,
    min_subword: usize,
    max_subword: usize,
    keeps_only_longest: bool,
}

impl Decompounder {
    pub fn parse(definition: &Definition) -> Result<Self> {
        let size = |name, default| definition.number(name, default, 1..=MAX_CONFIGURED_LENGTH);
        let ignores_case = definition.flag("word_list_case", false)?;
        let words = parse_words(definition, "word_list", None, ignores_case)?;
        Ok(Self {
            min_word: size("min_word_size", 5)?,
            min_subword: size("min_subword_size", 2)?,
            max_subword: size("max_subword_size", 15)?.min(words.longest_bytes()),
            keeps_only_longest: definition.flag("only_longest_match", false)?,
            words,
        })
    }
}

impl StreamFilter for Decompounder {
    fn apply(&self, input: Stream, run: &mut Run) -> Result<Stream> {
        let mut output = Stream::after(&input);
        for term in input.terms {
            output.push(term.clone())?;
            let cuts = Vec::from_iter(boundaries(&term.text));
            let length = cuts.len() - 1;
            for start in (0..length).filter(|_| length >= self.min_word) {
                let sizes = self.min_subword..=self.max_subword.min(length - start);
                run.charge(sizes.end().pow(2) / 64)?;
                let parts = sizes.map(|size| &term.text[cuts[start]..cuts[start + size]]);
                let mut found = parts.filter(|part| self.words.contains(part));
                let mut push = |part| output.push(term.variant(part, 0));
                match self.keeps_only_longest {
                    true => found.next_back().map_or(Ok(()), &mut push)?,
                    false => found.try_for_each(push)?,
                }
            }
        }
        Ok(output)
    }

    fn bound(&self, _: Size) -> Size {
        Size::UNBOUNDED
    }
}
