//! `cjk_bigram`, which indexes Chinese, Japanese and Korean as overlapping pairs of characters.

use std::ops::Range;

use super::StreamFilter;
use crate::definition::Definition;
use crate::error::Result;
use crate::stream::{Run, Size, Stream, Term, kind};

pub(super) struct Bigrams {
    /// The types of the tokens to join.
    kinds: Vec<&'static str>,
    has_unigrams: bool,
}

impl Bigrams {
    pub fn parse(definition: &Definition) -> Result<Self> {
        let ignored = definition.list("ignored_scripts").unwrap_or_default();
        let scripts = [
            ("han", kind::IDEOGRAPHIC),
            ("hiragana", kind::HIRAGANA),
            ("katakana", kind::KATAKANA),
            ("hangul", kind::HANGUL),
        ];
        let joined = scripts.into_iter().filter(|(name, _)| !ignored.iter().any(|it| it == name));
        Ok(Self {
            kinds: joined.map(|(_, kind)| kind).collect(),
            has_unigrams: definition.flag("output_unigrams", false)?,
        })
    }

    /// Emits and clears a run of adjacent characters.
    fn flush(&self, chars: &mut Vec<(char, Range<usize>)>, output: &mut Stream) -> Result<()> {
        for (at, (char, offsets)) in chars.iter().enumerate() {
            if self.has_unigrams || chars.len() == 1 {
                output.push(Term::new(*char, offsets.clone(), "<SINGLE>"))?;
            }
            if let Some((next, Range { end, .. })) = chars.get(at + 1) {
                let pair =
                    Term::new(String::from_iter([char, next]), offsets.start..*end, "<DOUBLE>");
                output.push(if self.has_unigrams { pair.placed(0, 2) } else { pair })?;
            }
        }
        chars.clear();
        Ok(())
    }
}

impl StreamFilter for Bigrams {
    fn apply(&self, input: Stream, run: &mut Run) -> Result<Stream> {
        let mut output = Stream::after(&input);
        let mut chars = Vec::new();
        let mut end = 0;
        for term in input.terms {
            let is_joined = self.kinds.contains(&term.kind);
            if !is_joined || term.offsets.start != end {
                self.flush(&mut chars, &mut output)?;
            }
            end = term.offsets.end;
            if !is_joined {
                output.push(term)?;
                continue;
            }
            let cuts = term.char_offsets(run.original);
            let offsets =
                |at: usize| cuts.as_ref().map_or(term.offsets.clone(), |it| it[at]..it[at + 1]);
            for (at, char) in term.text.chars().enumerate() {
                Size { tokens: chars.len(), bytes: 0 }.check()?;
                chars.push((char, offsets(at)));
            }
        }
        self.flush(&mut chars, &mut output)?;
        Ok(output)
    }

    fn bound(&self, input: Size) -> Size {
        input.with_pieces(2, 8)
    }

    fn breaks_graph(&self) -> bool {
        self.has_unigrams
    }
}
