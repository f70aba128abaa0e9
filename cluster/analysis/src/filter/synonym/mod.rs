//! `synonym` and `synonym_graph`.
//!
//! Both replace the longest phrase at each point. `synonym_graph` gives each alternative a path of
//! its own. `synonym` lays the words of an alternative over the following tokens, whatever they
//! are.

mod rules;

use std::collections::VecDeque;
use std::ops::Range;

use rules::{Entry, Rules};

use super::StreamFilter;
use crate::definition::Definition;
use crate::error::Result;
use crate::stream::{Run, Size, Stream, Term};

const SYNONYM: &str = "SYNONYM";

/// A word of a synonym. If it is the only one, it comes with the end offset and the position length
/// of the phrase that it replaces.
type PendingWord<'a> = (&'a str, Option<(usize, u32)>);

pub(crate) struct Synonyms {
    rules: Rules,
    largest_output: Size,
    is_graph: bool,
}

impl Synonyms {
    /// `analyze` runs the steps that precede the filter, so that rules match their tokens.
    pub fn parse(
        definition: &Definition,
        analyze: &dyn Fn(&str) -> Result<Stream>,
    ) -> Result<Self> {
        definition.reject("synonym_analyzer")?;
        definition.reject("synonyms_set")?;
        let rules = Rules::parse(definition, analyze)?;
        let is_graph = definition.type_name() == "synonym_graph";
        Ok(Self { largest_output: rules.largest_output(), rules, is_graph })
    }

    /// The number of pairs of phrases that the rules expand to.
    pub fn pairs(&self) -> usize {
        self.rules.pairs
    }

    fn graph(&self, mut terms: &[Term], output: &mut Stream) -> Result<()> {
        // The distance from the last token's position to the node at which that token's path ends.
        let mut to_end = 1;
        while let Some(first) = terms.first() {
            let Some((length, entry)) = self.rules.longest_match(terms) else {
                to_end = first.position_length;
                output.push(first.clone())?;
                terms = &terms[1..];
                continue;
            };
            let (matched, rest) = terms.split_at(length);
            to_end = self.emit_paths(matched, entry, to_end, output)?;
            terms = rest;
        }
        Ok(())
    }

    /// Emits the alternatives for one match: the first word of each path, then the rest of each.
    /// Returns the distance from the last of them to the node where the paths meet.
    fn emit_paths(
        &self,
        matched: &[Term],
        entry: &Entry,
        increment: u32,
        output: &mut Stream,
    ) -> Result<u32> {
        let offsets = span(matched);
        let synonyms = || entry.outputs.iter().map(|it| &self.rules.phrases[*it]);
        let paths = || {
            let word = |word: &String| Term::new(word, offsets.clone(), SYNONYM);
            let synonyms = synonyms().map(move |phrase| Vec::from_iter(phrase.iter().map(word)));
            synonyms.chain(entry.keeps_original.then(|| matched.to_vec()))
        };
        let end = 1 + paths().map(|path| path.len() as u32 - 1).sum::<u32>();

        let mut increment = increment;
        let mut free_node = 1;
        for mut path in paths() {
            let inner_nodes = path.len() as u32 - 1;
            let target = if inner_nodes == 0 { end } else { free_node };
            output.push(path.swap_remove(0).placed(std::mem::take(&mut increment), target))?;
            free_node += inner_nodes;
        }
        let mut node = 0;
        for path in paths() {
            let last = path.len() - 1;
            for (at, term) in path.into_iter().enumerate().skip(1) {
                node += 1;
                output.push(term.placed(1, if at == last { end - node } else { 1 }))?;
            }
        }
        Ok(end - node)
    }

    fn overlay(&self, terms: &[Term], output: &mut Stream) -> Result<()> {
        // The words to add at this token and at each following one.
        let mut pending: VecDeque<Vec<PendingWord>> = VecDeque::new();
        let mut pending_words = 0;
        let mut match_end = 0;
        let mut keeps_original = true;
        let mut at = 0;
        while at < terms.len() || !pending.is_empty() {
            if at >= match_end {
                let found = terms.get(at..).and_then(|rest| self.rules.longest_match(rest));
                keeps_original = found.is_none_or(|(_, entry)| entry.keeps_original);
                if let Some((length, entry)) = found {
                    match_end = at + length;
                    let extent = (
                        terms[match_end - 1].offsets.end,
                        if keeps_original { length as u32 } else { 1 },
                    );
                    for phrase in entry.outputs.iter().map(|it| &self.rules.phrases[*it]) {
                        pending_words += phrase.len();
                        Size { tokens: pending_words, bytes: 0 }.check()?;
                        pending.resize_with(pending.len().max(phrase.len()), Vec::new);
                        for (slot, word) in pending.iter_mut().zip(phrase) {
                            slot.push((word, (phrase.len() == 1).then_some(extent)));
                        }
                    }
                }
            }

            let mut increment = 1;
            if let Some(original) = terms.get(at).filter(|_| keeps_original) {
                output.push(original.clone())?;
                increment = 0;
            }
            let Range { start, end } = terms[at.min(terms.len() - 1)].offsets;
            for (word, extent) in pending.pop_front().unwrap_or_default() {
                let (end, length) = extent.unwrap_or((end, 1));
                let term = Term::new(word, start..end.max(start), SYNONYM);
                output.push(term.placed(std::mem::take(&mut increment), length))?;
            }
            at += 1;
        }
        Ok(())
    }
}

fn span(terms: &[Term]) -> Range<usize> {
    let start = terms[0].offsets.start;
    start..terms[terms.len() - 1].offsets.end.max(start)
}

impl StreamFilter for Synonyms {
    fn apply(&self, input: Stream, _: &mut Run) -> Result<Stream> {
        let mut output = Stream::after(&input);
        match self.is_graph {
            true => self.graph(&input.terms, &mut output)?,
            false => self.overlay(&input.terms, &mut output)?,
        }
        Ok(output)
    }

    fn bound(&self, input: Size) -> Size {
        let tokens = input.tokens.saturating_mul(self.largest_output.tokens + 1);
        Size { tokens, ..input.padded(self.largest_output.bytes) }
    }
}
