//! The tokens that pass from one step of an analyzer to the next.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::limits::{MAX_OUTPUT_BYTES, MAX_TOKENS};
use crate::unicode::{boundaries, units};

/// Lucene's token types, by the names that `_analyze` shows and `keep_types` selects.
pub(crate) mod kind {
    pub const WORD: &str = "word";
    pub const ALPHANUM: &str = "<ALPHANUM>";
    pub const NUM: &str = "<NUM>";
    pub const IDEOGRAPHIC: &str = "<IDEOGRAPHIC>";
    pub const HIRAGANA: &str = "<HIRAGANA>";
    pub const KATAKANA: &str = "<KATAKANA>";
    pub const HANGUL: &str = "<HANGUL>";
    pub const APOSTROPHE: &str = "<APOSTROPHE>";
    pub const ACRONYM: &str = "<ACRONYM>";
    pub const EMAIL: &str = "<EMAIL>";
}

/// A token between two steps.
#[derive(Clone, Debug, Default)]
pub(crate) struct Term {
    pub text: String,
    /// The distance from the previous token's position. More than 1 leaves a hole.
    pub increment: u32,
    pub position_length: u32,
    /// Bytes of the original text, always on character boundaries.
    pub offsets: Range<usize>,
    pub kind: &'static str,
    /// Whether stemmers must leave the token alone.
    pub is_keyword: bool,
}

impl Term {
    /// A token in the next position.
    pub fn new(text: impl Into<String>, offsets: Range<usize>, kind: &'static str) -> Self {
        let text = text.into();
        Self { text, increment: 1, position_length: 1, offsets, kind, is_keyword: false }
    }

    /// A copy with another text and increment.
    pub fn variant(&self, text: impl Into<String>, increment: u32) -> Self {
        Self { text: text.into(), increment, offsets: self.offsets.clone(), ..*self }
    }

    pub fn placed(self, increment: u32, position_length: u32) -> Self {
        Self { increment, position_length, ..self }
    }

    /// The offset in `original` of each character of the token, and of its end. Lucene assumes that
    /// they correspond only if the token is as long as the text that it came from.
    pub fn char_offsets(&self, original: &str) -> Option<Vec<usize>> {
        let source = original.get(self.offsets.clone())?;
        let is_aligned = source.len() <= 4 * self.text.len()
            && units(source) == units(&self.text)
            && source.chars().count() == self.text.chars().count();
        is_aligned.then(|| boundaries(source).map(|at| self.offsets.start + at).collect())
    }
}

/// All tokens of one value, within the limits.
#[derive(Debug, Default)]
pub(crate) struct Stream {
    pub terms: Vec<Term>,
    /// The positions after the last token whose tokens were removed.
    pub trailing_holes: u32,
    text_bytes: usize,
}

impl Stream {
    /// An empty stream that ends as `input` does.
    pub fn after(input: &Self) -> Self {
        Self { trailing_holes: input.trailing_holes, ..Self::default() }
    }

    pub fn push(&mut self, term: Term) -> Result<()> {
        self.text_bytes += term.text.len();
        Size { tokens: self.terms.len() + 1, bytes: self.text_bytes }.check()?;
        self.terms.push(term);
        Ok(())
    }
}

/// The size of a stream, or an upper bound on it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    pub tokens: usize,
    pub bytes: usize,
}

impl Size {
    /// The bound for a step that may fail on any text.
    pub const UNBOUNDED: Self = Self { tokens: usize::MAX, bytes: usize::MAX };

    pub fn times(self, factor: usize) -> Self {
        let [tokens, bytes] = [self.tokens, self.bytes].map(|it| it.saturating_mul(factor));
        Self { tokens, bytes }
    }

    /// The bound if each byte may start `count` more tokens of up to `bytes` each.
    pub fn with_pieces(self, count: usize, bytes: usize) -> Self {
        let pieces = self.bytes.saturating_mul(count);
        Self {
            tokens: self.tokens.saturating_add(pieces),
            bytes: self.bytes.saturating_add(pieces.saturating_mul(bytes)),
        }
    }

    /// The bound if each token may grow by `bytes`.
    pub fn padded(self, bytes: usize) -> Self {
        Self { bytes: self.bytes.saturating_add(self.tokens.saturating_mul(bytes)), ..self }
    }

    pub fn check(self) -> Result<()> {
        if self.tokens > MAX_TOKENS {
            return Err(Error::new(format!("analysis produces more than {MAX_TOKENS} tokens")));
        }
        if self.bytes > MAX_OUTPUT_BYTES {
            return Err(Error::new(format!(
                "analysis produces more than {MAX_OUTPUT_BYTES} bytes"
            )));
        }
        Ok(())
    }
}

/// The state of the analysis of one value.
pub(crate) struct Run<'a> {
    pub original: &'a str,
    steps_left: usize,
}

impl<'a> Run<'a> {
    const BASE_STEPS: usize = 1 << 20;
    const STEPS_PER_BYTE: usize = 32;

    pub fn new(original: &'a str) -> Self {
        Self { original, steps_left: Self::BASE_STEPS + Self::STEPS_PER_BYTE * original.len() }
    }

    /// Accounts for work that is not linear in the text, such as backtracking.
    pub fn charge(&mut self, steps: usize) -> Result<()> {
        self.steps_left = self.steps_left.checked_sub(steps).ok_or_else(too_much_work)?;
        Ok(())
    }
}

pub(crate) fn too_much_work() -> Error {
    Error::new("a pattern or word list of the analyzer needs too many steps for this text")
}
