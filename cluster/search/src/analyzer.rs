//! Splits text into the words that are indexed and searched for.

use std::sync::LazyLock;

use regex::Regex;
use unicode_segmentation::UnicodeSegmentation;

use crate::limits::{KEYWORD_BYTES, WORD_CHARS};

/// Digits, `#` and `*` count as emoji too, but are none by themselves.
static EMOJI: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[\p{Emoji}--\p{ASCII}]").expect("the pattern is valid"));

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
        let mut take = |word: &str| {
            let mut word = word;
            if self.lowercases()
                && !word.bytes().all(|it| it.is_ascii() && !it.is_ascii_uppercase())
            {
                lower.clear();
                lower.extend(word.chars().map(lowercase));
                word = &lower;
            }
            while word.len() > WORD_CHARS
                && let Some((end, _)) = word.char_indices().nth(WORD_CHARS)
            {
                found(&word[..end]);
                word = &word[end..];
            }
            if !word.is_empty() {
                found(word);
            }
        };
        match self {
            Self::Standard if text.is_ascii() => text.unicode_words().for_each(take),
            Self::Standard => {
                let is_word =
                    |it: &&str| it.chars().any(char::is_alphanumeric) || EMOJI.is_match(it);
                text.split_word_bounds().filter(is_word).for_each(take);
            }
            Self::Simple => text.split(|it: char| !it.is_alphabetic()).for_each(take),
            Self::Whitespace => text.split(is_java_whitespace).for_each(&mut take),
            Self::Keyword => found(&text[..text.floor_char_boundary(KEYWORD_BYTES)]),
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn words(analyzer: Analyzer, text: &str) -> String {
        let mut words = Vec::new();
        analyzer.split(text, |word| words.push(word.to_owned()));
        words.join("|")
    }

    #[test]
    fn each_analyzer_splits_as_in_lucene() {
        let text = "Don't e-mail Bob_7@a.org 3.14";
        assert_eq!(words(Analyzer::Standard, text), "don't|e|mail|bob_7|a.org|3.14");
        assert_eq!(words(Analyzer::Simple, text), "don|t|e|mail|bob|a|org");
        assert_eq!(words(Analyzer::Whitespace, text), "Don't|e-mail|Bob_7@a.org|3.14");
        assert_eq!(words(Analyzer::Standard, "ΟΔΟΣ İz 東京 👍 #"), "οδοσ|iz|東|京|👍");
    }

    #[test]
    fn a_long_word_is_cut_into_pieces() {
        let expected = format!("{}|é", "é".repeat(WORD_CHARS));
        assert_eq!(words(Analyzer::Standard, &"É".repeat(WORD_CHARS + 1)), expected);
    }
}
