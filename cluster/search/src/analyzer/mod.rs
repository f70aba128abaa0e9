//! Splits text into the words that are indexed and searched for.

mod class;
mod standard;
#[cfg(test)]
mod tests;

use self::class::{Classes, JAVA_LETTER};
use crate::limits::{KEYWORD_BYTES, WORD_CHARS};

/// The built-in analyzers of Elasticsearch that Pawl has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Analyzer {
    /// Words as Unicode defines them, in lower case.
    Standard,
    /// Runs of letters, in lower case.
    Simple,
    Whitespace,
    /// The whole text as one word.
    Keyword,
}

impl Analyzer {
    pub const NAMES: &[(&str, Self)] = &[
        ("standard", Self::Standard),
        ("default", Self::Standard),
        ("simple", Self::Simple),
        ("whitespace", Self::Whitespace),
        ("keyword", Self::Keyword),
    ];

    pub fn lowercases(self) -> bool {
        matches!(self, Self::Standard | Self::Simple)
    }

    /// Gives `found` each word in turn.
    pub fn split(self, text: &str, mut found: impl FnMut(&str)) {
        let mut lower = String::new();
        let lowercased = |word: &str| {
            if word.bytes().all(|it| it.is_ascii() && !it.is_ascii_uppercase()) {
                return found(word);
            }
            lower.clear();
            lower.extend(word.chars().map(lowercase));
            found(&lower);
        };
        match self {
            Self::Standard => standard::split(text, lowercased),
            Self::Simple => {
                let classes = Classes::new();
                split_at(text, |it| classes.of(it) & JAVA_LETTER == 0, lowercased);
            }
            Self::Whitespace => split_at(text, is_java_whitespace, found),
            Self::Keyword => found(&text[..text.floor_char_boundary(KEYWORD_BYTES)]),
        }
    }
}

/// A word also ends with the character that gives it `WORD_CHARS` UTF-16 units.
fn split_at(text: &str, is_separator: impl Fn(char) -> bool, mut found: impl FnMut(&str)) {
    for word in text.split(is_separator).filter(|word| !word.is_empty()) {
        if word.len() <= WORD_CHARS {
            found(word);
            continue;
        }
        let mut units = 0;
        let is_last = |char: char| {
            units = if units >= WORD_CHARS { 0 } else { units } + char.len_utf16();
            units >= WORD_CHARS
        };
        word.split_inclusive(is_last).for_each(&mut found);
    }
}

/// One character for one, whatever stands around it, as in Lucene.
pub(crate) fn lowercase(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

/// Java does not split at a space that forbids a line break.
fn is_java_whitespace(letter: char) -> bool {
    match letter {
        '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}' => false,
        '\u{1c}'..='\u{1f}' => true,
        _ => letter.is_whitespace(),
    }
}
