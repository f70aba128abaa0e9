//! `word_delimiter` and `word_delimiter_graph`, which split tokens such as `PowerShot500` and
//! `wi-fi`, and can also join the parts again.
//!
//! Both emit the same pieces. In the graph, a joined piece spans the positions of its parts.

mod parts;

use std::cmp::Reverse;
use std::mem::take;
use std::ops::Range;

use parts::{ALPHA, Class, DIGIT, Part, Splitter};

use super::StreamFilter;
use crate::definition::Definition;
use crate::error::Result;
use crate::language::parse_words;
use crate::stream::{Run, Size, Stream, Term};
use crate::unicode::boundaries;
use crate::words::WordSet;

pub(super) struct WordDelimiter {
    splitter: Splitter,
    protected: WordSet,
    /// The classes of parts to emit by themselves.
    generated: Class,
    /// The classes of parts to join with neighbours of the same class.
    catenated: Class,
    catenates_all: bool,
    preserves_original: bool,
    ignores_keywords: bool,
    adjusts_offsets: bool,
    is_graph: bool,
}

/// One part, or several that are joined.
struct Piece {
    parts: Range<usize>,
    /// Where the piece lies in the graph, counted from the token's first position.
    positions: Range<u32>,
    /// The increment of the piece without a graph, and afterwards its actual increment.
    increment: u32,
}

impl WordDelimiter {
    pub fn parse(definition: &Definition) -> Result<Self> {
        let classes = |words, numbers, default| {
            let class = |name, class| Ok(if definition.flag(name, default)? { class } else { 0 });
            Result::Ok(class(words, ALPHA)? | class(numbers, DIGIT)?)
        };
        let is_graph = definition.type_name() == "word_delimiter_graph";
        let ignores_case = definition.flag("protected_words_case", false)?;
        Ok(Self {
            splitter: Splitter::parse(definition)?,
            protected: parse_words(definition, "protected_words", Some("_none_"), ignores_case)?,
            generated: classes("generate_word_parts", "generate_number_parts", true)?,
            catenated: classes("catenate_words", "catenate_numbers", false)?,
            catenates_all: definition.flag("catenate_all", false)?,
            preserves_original: definition.flag("preserve_original", false)?,
            ignores_keywords: is_graph && definition.flag("ignore_keywords", false)?,
            adjusts_offsets: !is_graph || definition.flag("adjust_offsets", true)?,
            is_graph,
        })
    }

    /// Chooses the pieces to emit, in the order in which they end.
    fn pieces(&self, parts: &[Part]) -> Vec<Piece> {
        if parts.len() == 1 {
            return vec![Piece { parts: 0..1, positions: 0..1, increment: 1 }];
        }
        let mut pieces = Vec::new();
        let mut position = 0;
        // The first part and the first position of the run that is being joined.
        let mut run: Option<(usize, u32)> = None;
        let mut last_run_parts = 0;
        // Without a graph, a joined piece shares the position of the piece before it, unless
        // another run has ended between them.
        let mut joined_increment = 1;
        for at in 0..=parts.len() {
            let class = parts.get(at).map_or(0, |part| part.class);
            if let Some((first, start)) = run.take_if(|(it, _)| parts[*it].class & class == 0) {
                last_run_parts = at - first;
                position = position.max(start + 1);
                if last_run_parts > 1 || parts[first].class & self.generated == 0 {
                    let increment = take(&mut joined_increment);
                    pieces.push(Piece { parts: first..at, positions: start..position, increment });
                }
                joined_increment |= u32::from(at < parts.len());
            }
            if class & self.catenated != 0 {
                run.get_or_insert((at, position));
            }
            if class & self.generated != 0 {
                let positions = position..position + 1;
                pieces.push(Piece { parts: at..at + 1, positions, increment: 1 });
                position += 1;
                joined_increment = 0;
            }
        }
        if self.catenates_all && parts.len() > last_run_parts {
            let positions = 0..position.max(1);
            pieces.push(Piece { parts: 0..parts.len(), positions, increment: joined_increment });
        }
        pieces
    }

    /// Sorts the pieces by their starts, and sets their increments. One of them takes `increment`.
    fn arrange(&self, pieces: &mut [Piece], increment: &mut u32) {
        if self.is_graph {
            pieces.sort_by_key(|piece| (piece.parts.start, Reverse(piece.parts.end)));
            let mut position = 0;
            for piece in pieces {
                piece.increment = take(increment) + piece.positions.start - position;
                position = piece.positions.start;
            }
        } else if let Some(first) = pieces.first_mut() {
            first.increment = take(increment).max(u32::from(!self.preserves_original));
            pieces.sort_by_key(|piece| (piece.parts.start, Reverse(piece.increment)));
        }
    }

    /// Emits the pieces of one token.
    fn emit(
        &self,
        term: &Term,
        parts: &[Part],
        increment: &mut u32,
        original: &str,
        output: &mut Stream,
    ) -> Result<()> {
        let mut pieces = self.pieces(parts);
        if self.preserves_original {
            let spanned = pieces.iter().map(|piece| piece.positions.end).max().unwrap_or(1);
            let length = if self.is_graph { spanned } else { term.position_length };
            output.push(term.clone().placed(take(increment), length))?;
        }
        self.arrange(&mut pieces, increment);

        let cuts = Vec::from_iter(boundaries(&term.text));
        let offsets = term.char_offsets(original).filter(|_| self.adjusts_offsets);
        // Without such offsets, Lucene's older filter still skips the delimiters before a lone part.
        let lone_start = match (parts, original.get(term.offsets.clone())) {
            ([only], Some(source)) if !self.is_graph => {
                boundaries(source).nth(only.chars.start).map(|at| term.offsets.start + at)
            }
            _ => None,
        };
        for Piece { parts: range, positions, increment } in pieces {
            let parts = &parts[range];
            let texts = parts.iter().map(|it| &term.text[cuts[it.chars.start]..cuts[it.chars.end]]);
            let increment = increment.max(output.terms.is_empty().into());
            let mut piece = term.variant(String::from_iter(texts), increment);
            if let Some(offsets) = &offsets {
                let last = &parts[parts.len() - 1];
                piece.offsets = offsets[parts[0].chars.start]..offsets[last.chars.end];
            } else if let Some(start) = lone_start {
                piece.offsets.start = start;
            }
            piece.position_length = if self.is_graph { positions.len() as u32 } else { 1 };
            piece.is_keyword &= self.is_graph;
            output.push(piece)?;
        }
        Ok(())
    }
}

impl StreamFilter for WordDelimiter {
    fn apply(&self, input: Stream, run: &mut Run) -> Result<Stream> {
        let mut output = Stream::after(&input);
        let mut increment = 0;
        for mut term in input.terms {
            increment += term.increment;
            Size { tokens: term.text.len() / 8, bytes: 0 }.check()?;
            let parts = self.splitter.split(&term.text);
            let is_whole =
                matches!(&parts[..], [part] if part.chars.len() == term.text.chars().count());
            if is_whole
                || self.ignores_keywords && term.is_keyword
                || self.protected.contains(&term.text)
            {
                term.increment = take(&mut increment);
                output.push(term)?;
            } else if !parts.is_empty() || self.preserves_original {
                self.emit(&term, &parts, &mut increment, run.original, &mut output)?;
            } else if !self.is_graph && term.increment == 1 && !output.terms.is_empty() {
                // A token of only delimiters leaves no hole here, though it does in the graph.
                increment -= 1;
            }
        }
        Ok(output)
    }

    fn bound(&self, input: Size) -> Size {
        input.with_pieces(3, 1)
    }
}
