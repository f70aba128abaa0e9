//! Analyzers, which split text into the terms that are indexed and searched for.
//!
//! They must produce exactly Lucene's tokens, or hits and scores would differ from OpenSearch's.
//! Token lengths are therefore counted in UTF-16 code units, as in Java.

mod class;
pub mod limits;
mod tokenizer;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use class::{ClassTable, JAVA_LETTER};
use limits::MAX_TERM_BYTES;

/// An invalid definition, or a text that exceeds a limit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A term, and where it occurs in the text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    /// The term.
    pub text: &'a str,
    /// The position, counted from 0. Several tokens may share one.
    pub position: u32,
    /// The number of positions that the token spans.
    pub position_length: u32,
    /// The bytes of the original text, before character filters.
    pub offsets: Range<usize>,
}

/// The analysis settings of one index.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Analysis {
    settings: BTreeMap<String, String>,
}

impl Analysis {
    /// Takes all settings of an index, keyed without `index.`.
    pub fn new(settings: &BTreeMap<String, String>) -> Self {
        let own = settings.iter().filter(|(key, _)| key.starts_with("analysis."));
        Self { settings: own.map(|(key, value)| (key.clone(), value.clone())).collect() }
    }

    /// Checks that every definition is valid and supported, whether it is used or not.
    pub fn check(&self) -> Result<(), Error> {
        match self.settings.keys().next() {
            Some(key) => Err(Error(format!("the setting [index.{key}] is not supported"))),
            None => Ok(()),
        }
    }

    /// Finds a custom or built-in analyzer. `default` falls back to `standard`.
    pub fn analyzer(&self, name: &str) -> Result<Analyzer, Error> {
        Ok(Analyzer(match name {
            "standard" | "default" => Kind::Standard,
            "simple" => Kind::Simple,
            "whitespace" => Kind::Whitespace,
            "keyword" => Kind::Keyword,
            _ => return Err(Error(format!("failed to find analyzer [{name}]"))),
        }))
    }

    /// Finds a custom or built-in normalizer.
    pub fn normalizer(&self, name: &str) -> Result<Analyzer, Error> {
        match name {
            "lowercase" => Ok(Analyzer(Kind::Lowercase)),
            _ => Err(Error(format!("failed to find normalizer [{name}]"))),
        }
    }

    /// Whether the settings define an analyzer of this name.
    pub fn defines_analyzer(&self, name: &str) -> bool {
        let prefix = format!("analysis.analyzer.{name}.");
        self.settings.keys().any(|key| key.starts_with(&prefix))
    }
}

/// An analyzer or a normalizer. Equality and the hash follow the resolved definition, and are the
/// same in every process.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Analyzer(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Standard,
    Simple,
    Whitespace,
    Keyword,
    Lowercase,
}

impl Analyzer {
    /// The `standard` analyzer.
    pub fn standard() -> Self {
        Self(Kind::Standard)
    }

    /// Emits the tokens in order of position, and returns the position after the last one,
    /// including trailing holes.
    pub fn analyze(&self, text: &str, mut emit: impl FnMut(Token<'_>)) -> Result<u32, Error> {
        let mut position = 0;
        let mut lower = String::new();
        let lowercases = self.lowercases();
        let mut found = |offsets: Range<usize>| {
            let mut text = &text[offsets.clone()];
            if lowercases && !text.bytes().all(|it| it.is_ascii() && !it.is_ascii_uppercase()) {
                lower.clear();
                lower.extend(text.chars().map(lowercase));
                text = &lower;
            }
            emit(Token { text, position, position_length: 1, offsets });
            position += 1;
        };
        match self.0 {
            Kind::Standard => tokenizer::standard::tokenize(text, found),
            Kind::Simple => {
                let classes = ClassTable::new();
                tokenizer::runs(text, |it| classes.class_of(it) & JAVA_LETTER != 0, found);
            }
            Kind::Whitespace => tokenizer::runs(text, |it| !is_java_whitespace(it), found),
            Kind::Keyword | Kind::Lowercase => found(0..text.floor_char_boundary(MAX_TERM_BYTES)),
        }
        Ok(position)
    }

    /// Returns false if every text of this size stays within the limits.
    pub fn can_fail(&self, _text_bytes: usize) -> bool {
        false
    }

    /// Applies only the steps that work on single characters, as Lucene does for keywords and for
    /// the terms of prefix, wildcard and fuzzy queries.
    pub fn normalize<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.lowercases() {
            true => text.chars().map(lowercase).collect(),
            false => text.into(),
        }
    }

    fn lowercases(&self) -> bool {
        matches!(self.0, Kind::Standard | Kind::Simple | Kind::Lowercase)
    }
}

/// Lowercases to exactly one character, regardless of context, as Lucene does.
pub fn lowercase(char: char) -> char {
    char.to_lowercase().next().unwrap_or(char)
}

/// Java's `Character.isWhitespace`, which excludes non-breaking spaces.
fn is_java_whitespace(char: char) -> bool {
    match char {
        '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}' => false,
        '\u{1c}'..='\u{1f}' => true,
        _ => char.is_whitespace(),
    }
}
