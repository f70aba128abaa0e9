//! The tokenizers that look at one character at a time: runs of characters, and their n-grams.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::definition::{Definition, invalid, unescape};
use crate::error::Result;
use crate::unicode::{Category, boundaries, category, is_letter, is_whitespace};

/// Finds the runs of token characters. A token also ends with the character that brings it to
/// `max_units` UTF-16 units.
pub(super) fn runs(
    text: &str,
    max_units: usize,
    is_token: impl Fn(char) -> bool,
    mut emit: impl FnMut(Range<usize>) -> Result<()>,
) -> Result<()> {
    let mut start = 0;
    let mut units = 0;
    for (at, char) in text.char_indices() {
        let is_token = is_token(char);
        if units > 0 && (!is_token || units >= max_units) {
            emit(start..at)?;
            units = 0;
        }
        if is_token {
            start = if units == 0 { at } else { start };
            units += char.len_utf16();
        }
    }
    if units > 0 { emit(start..text.len()) } else { Ok(()) }
}

const CLASS_NAMES: &str = "letter, digit, whitespace, punctuation, symbol";

/// Characters, given one by one or by the names of their classes.
#[derive(Default)]
pub(crate) struct CharSet {
    classes: Vec<fn(char) -> bool>,
    chars: BTreeSet<char>,
}

impl CharSet {
    pub(super) fn separators(definition: &Definition) -> Result<Self> {
        let mut set = Self::default();
        for item in BTreeSet::from_iter(definition.list("tokenize_on_chars").unwrap_or_default()) {
            match item.parse().ok().or_else(|| unescape(&item)?.parse().ok()) {
                Some(char) => drop(set.chars.insert(char)),
                None => set.add_class("tokenize_on_chars", &item, "one character")?,
            }
        }
        Ok(set)
    }

    pub(super) fn token_chars(definition: &Definition) -> Result<Self> {
        let mut set = Self::default();
        let names = definition.list("token_chars").unwrap_or_default();
        for name in BTreeSet::from_iter(names.iter().map(|name| name.trim().to_lowercase())) {
            match name.as_str() {
                "custom" => set.chars.extend(definition.required("custom_token_chars")?.chars()),
                _ => set.add_class("token_chars", &name, "custom")?,
            }
        }
        if names.is_empty() {
            set.classes.push(|_| true);
        }
        Ok(set)
    }

    fn add_class(&mut self, parameter: &str, name: &str, alternative: &str) -> Result<()> {
        self.classes.push(match name {
            "letter" => is_letter,
            "digit" => |it| category(it) == Category::Digit,
            "whitespace" => is_whitespace,
            "punctuation" => |it| category(it) == Category::Punctuation,
            "symbol" => |it| category(it) == Category::Symbol,
            _ => return Err(invalid(parameter, name, &format!("{CLASS_NAMES} or {alternative}"))),
        });
        Ok(())
    }

    pub(super) fn contains(&self, char: char) -> bool {
        self.chars.contains(&char) || self.classes.iter().any(|contains| contains(char))
    }
}

/// `ngram` and `edge_ngram`.
pub(crate) struct Grams {
    pub(super) min: usize,
    pub(super) max: usize,
    pub(super) is_edge: bool,
    pub(super) chars: CharSet,
}

impl Grams {
    pub(super) fn tokenize(
        &self,
        text: &str,
        mut emit: impl FnMut(Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let grams_of_run = |run: Range<usize>| {
            let word = &text[run.clone()];
            let shortest = boundaries(word).zip(boundaries(word).skip(self.min));
            for (start, end) in shortest.take(if self.is_edge { 1 } else { usize::MAX }) {
                for extra in boundaries(&word[end..]).take(self.max - self.min + 1) {
                    emit(run.start + start..run.start + end + extra)?;
                }
            }
            Ok(())
        };
        runs(text, usize::MAX, |it| self.chars.contains(it), grams_of_run)
    }
}
