//! Analyzers, which split text into the terms that are indexed and searched for.
//!
//! They must produce exactly Lucene's tokens, or hits and scores would differ from OpenSearch's.
//! Token lengths are therefore counted in UTF-16 code units, as in Java. Tokens are stored in
//! segments, so any change to them needs a new `FORMAT_VERSION` in the `index` module.
//!
//! `standard.rs` is the standard tokenizer, and `class.rs` has the Unicode character classes.

mod class;
mod standard;
#[cfg(test)]
mod tests;

use self::class::{ClassTable, JAVA_LETTER};
use crate::limits::{MAX_KEYWORD_BYTES, MAX_TOKEN_CHARS};

/// The built-in Elasticsearch analyzers that Pawl supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Analyzer {
    /// Words as Unicode defines them, in lower case.
    Standard,
    /// Runs of letters, in lower case.
    Simple,
    Whitespace,
    /// The entire text as one token.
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

    /// Calls `emit` with each token, in order.
    pub fn tokenize(self, text: &str, mut emit: impl FnMut(&str)) {
        let mut lower = String::new();
        let lowercased = |token: &str| {
            if token.bytes().all(|it| it.is_ascii() && !it.is_ascii_uppercase()) {
                return emit(token);
            }
            lower.clear();
            lower.extend(token.chars().map(lowercase));
            emit(&lower);
        };
        match self {
            Self::Standard => standard::tokenize(text, lowercased),
            Self::Simple => {
                let classes = ClassTable::new();
                tokenize_by(text, |it| classes.class_of(it) & JAVA_LETTER == 0, lowercased);
            }
            Self::Whitespace => tokenize_by(text, is_java_whitespace, emit),
            Self::Keyword => emit(&text[..text.floor_char_boundary(MAX_KEYWORD_BYTES)]),
        }
    }
}

/// Splits `text` at separators. A token also ends with the character that brings it to
/// `MAX_TOKEN_CHARS` UTF-16 units.
fn tokenize_by(text: &str, is_separator: impl Fn(char) -> bool, mut emit: impl FnMut(&str)) {
    for token in text.split(is_separator).filter(|token| !token.is_empty()) {
        if token.len() <= MAX_TOKEN_CHARS {
            emit(token);
            continue;
        }
        let mut units = 0;
        let is_last = |char: char| {
            units = if units >= MAX_TOKEN_CHARS { 0 } else { units } + char.len_utf16();
            units >= MAX_TOKEN_CHARS
        };
        token.split_inclusive(is_last).for_each(&mut emit);
    }
}

/// Lowercases to exactly one character, regardless of context, as Lucene does.
pub(crate) fn lowercase(ch: char) -> char {
    ch.to_lowercase().next().unwrap_or(ch)
}

/// Java's `Character.isWhitespace`, which excludes non-breaking spaces.
fn is_java_whitespace(ch: char) -> bool {
    match ch {
        '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}' => false,
        '\u{1c}'..='\u{1f}' => true,
        _ => ch.is_whitespace(),
    }
}
