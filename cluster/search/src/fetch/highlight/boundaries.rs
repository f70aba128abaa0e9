//! Where a text can be cut into passages. All offsets here count characters.
//!
//! The boundaries are Unicode's, adjusted where those of Java's `BreakIterator` differ in ordinary
//! text.

use std::cell::OnceCell;
use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

/// One value of a field.
pub(super) struct Text<'a> {
    text: &'a str,
    /// The byte offset of each character, and of the end.
    starts: Vec<u32>,
    sentences: OnceCell<Boundaries>,
    words: OnceCell<Boundaries>,
}

/// Ascending offsets, from 0 to the length of the text.
pub(super) struct Boundaries(Vec<usize>);

impl Boundaries {
    /// The last boundary before `offset`, or the start.
    pub fn preceding(&self, offset: usize) -> usize {
        self.0[self.0.partition_point(|it| *it < offset).saturating_sub(1)]
    }

    /// The first boundary after `offset`, or the end.
    pub fn following(&self, offset: usize) -> usize {
        self.0[self.0.partition_point(|it| *it <= offset).min(self.0.len() - 1)]
    }
}

impl<'a> Text<'a> {
    pub fn new(text: &'a str) -> Self {
        let starts =
            text.char_indices().map(|(at, _)| at).chain([text.len()]).map(|at| at as u32).collect();
        Self { text, starts, sentences: OnceCell::new(), words: OnceCell::new() }
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// Converts a byte offset.
    pub fn offset(&self, byte: usize) -> usize {
        self.starts.partition_point(|start| (*start as usize) < byte).min(self.len())
    }

    pub fn slice(&self, range: Range<usize>) -> &'a str {
        &self.text[self.starts[range.start] as usize..self.starts[range.end] as usize]
    }

    /// A line break does not end a sentence, and neither does a full stop before a number.
    pub fn sentences(&self) -> &Boundaries {
        self.sentences.get_or_init(|| {
            let unbroken = self.text.replace(['\n', '\r'], " ");
            let continues = |at: usize| {
                unbroken[at..].starts_with(char::is_numeric)
                    && unbroken[..at].trim_end().ends_with('.')
            };
            let starts = unbroken.split_sentence_bound_indices().map(|(at, _)| at);
            self.boundaries(starts.filter(|at| !continues(*at)))
        })
    }

    /// A run of Han characters is one word, and so is a word with hyphens.
    pub fn words(&self) -> &Boundaries {
        let is_han = |char: Option<char>| matches!(char, Some('\u{4e00}'..='\u{9fff}'));
        let is_letter = |char: Option<char>| char.is_some_and(char::is_alphabetic) && !is_han(char);
        let is_joined = |at: usize| {
            let (mut before, mut after) = (self.text[..at].chars().rev(), self.text[at..].chars());
            match (before.next(), after.next()) {
                (Some('-'), next) => is_letter(next) && is_letter(before.next()),
                (previous, Some('-')) => is_letter(previous) && is_letter(after.next()),
                (previous, next) => is_han(previous) && is_han(next),
            }
        };
        let starts = self.text.split_word_bound_indices().map(|(at, _)| at);
        self.words.get_or_init(|| self.boundaries(starts.filter(|at| !is_joined(*at))))
    }

    fn boundaries(&self, bytes: impl Iterator<Item = usize>) -> Boundaries {
        Boundaries(bytes.chain([self.text.len()]).map(|byte| self.offset(byte)).collect())
    }
}

/// Cuts passages of whole sentences, up to a size. A longer sentence is cut at words.
#[derive(Default)]
pub(super) struct SentenceScanner {
    /// The sentences around the last passage.
    window: Range<usize>,
    last_end: usize,
}

impl SentenceScanner {
    /// Returns the passage for a match at `start`, which must not be before the last passage.
    pub fn passage(&mut self, text: &Text<'_>, start: usize, size: usize) -> Range<usize> {
        let offset = start + 1;
        let mut passage = self.last_end..self.window.end;
        if !(self.window.start < offset && offset < self.window.end) {
            let sentences = text.sentences();
            passage = sentences.preceding(offset)..sentences.following(start);
            while passage.end < text.len()
                && sentences.following(passage.end) - passage.start <= size
            {
                passage.end = sentences.following(passage.end);
            }
            self.window = passage.clone();
        }

        if passage.len() > size {
            if offset > passage.start + size {
                passage.start = passage.start.max(text.words().preceding(offset - size));
            }
            let end = offset + size.saturating_sub(offset - passage.start);
            if end < self.window.end {
                passage.end = self.window.end.min(text.words().following(end));
            }
        }
        self.last_end = passage.end;
        passage
    }
}
