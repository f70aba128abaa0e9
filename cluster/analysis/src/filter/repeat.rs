//! The filters that emit several versions of a token in one position.

use super::select::WITHOUT_DUPLICATES;
use super::{Filter, StreamFilter, TermFilter};
use crate::error::Result;
use crate::stream::{Run, Size, Stream, Term};

/// `asciifolding` with `preserve_original`.
pub(super) struct FoldAndKeep;

impl StreamFilter for FoldAndKeep {
    fn apply(&self, input: Stream, _: &mut Run) -> Result<Stream> {
        let mut output = Stream::after(&input);
        let mut scratch = String::new();
        for mut term in input.terms {
            let original = term.variant(&term.text, 0);
            TermFilter::ASCII_FOLDING.apply(&mut term, &mut scratch);
            let has_changed = term.text != original.text;
            output.push(term)?;
            if has_changed {
                output.push(original)?;
            }
        }
        Ok(output)
    }

    fn bound(&self, input: Size) -> Size {
        input.times(3)
    }
}

/// Emits each token twice: once protected from stemmers, and once not.
pub(super) struct KeywordRepeat;

impl StreamFilter for KeywordRepeat {
    fn apply(&self, input: Stream, _: &mut Run) -> Result<Stream> {
        let mut output = Stream::after(&input);
        for term in input.terms {
            output.push(Term { is_keyword: true, ..term.clone() })?;
            output.push(Term { is_keyword: false, increment: 0, ..term })?;
        }
        Ok(output)
    }

    fn bound(&self, input: Size) -> Size {
        input.times(2)
    }
}

/// Runs each token through several chains of filters. An empty chain keeps the original.
pub(crate) struct Multiplexer(pub Vec<Vec<Filter>>);

impl StreamFilter for Multiplexer {
    fn apply(&self, input: Stream, run: &mut Run) -> Result<Stream> {
        let mut output = Stream::after(&input);
        let mut holes = 0;
        for term in input.terms {
            holes += term.increment;
            for chain in &self.0 {
                let mut single = Stream::default();
                single.push(term.variant(&term.text, 0))?;
                let versions = chain.iter().try_fold(single, |it, filter| filter.apply(it, run))?;
                for mut version in versions.terms {
                    version.increment += std::mem::take(&mut holes);
                    output.push(version)?;
                }
            }
        }
        output.trailing_holes += holes;
        WITHOUT_DUPLICATES.apply(output, run)
    }

    fn bound(&self, _: Size) -> Size {
        Size::UNBOUNDED
    }
}
