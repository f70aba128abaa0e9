//! Splits a token into parts at punctuation, at changes of case, and between letters and digits.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::definition::{Definition, invalid, parse_mapping};
use crate::error::Result;
use crate::unicode::{Category, category};

/// A bit set of the classes below. A delimiter has none.
pub(super) type Class = u8;
const LOWER: Class = 1;
const UPPER: Class = 2;
pub(super) const ALPHA: Class = LOWER | UPPER;
pub(super) const DIGIT: Class = 4;

pub(super) struct Part {
    /// The characters of the token, by their numbers.
    pub chars: Range<usize>,
    pub class: Class,
}

pub(super) struct Splitter {
    classes: Option<BTreeMap<char, Class>>,
    splits_on_case: bool,
    splits_on_digits: bool,
    removes_possessive: bool,
}

impl Splitter {
    pub fn parse(definition: &Definition) -> Result<Self> {
        let parse_rule = |rule: &String| {
            let (char, name) = parse_mapping(rule)?;
            let class = match name.as_str() {
                "LOWER" => Some(LOWER),
                "UPPER" => Some(UPPER),
                "ALPHA" => Some(ALPHA),
                "DIGIT" => Some(DIGIT),
                "ALPHANUM" => Some(ALPHA | DIGIT),
                "SUBWORD_DELIM" => Some(0),
                _ => None,
            };
            let expected = "a list of rules such as [$ => DIGIT]";
            char.parse().ok().zip(class).ok_or_else(|| invalid("type_table", rule, expected))
        };
        let classes = definition.list("type_table").map(|it| it.iter().map(parse_rule).collect());
        Ok(Self {
            classes: classes.transpose()?,
            splits_on_case: definition.flag("split_on_case_change", true)?,
            splits_on_digits: definition.flag("split_on_numerics", true)?,
            removes_possessive: definition.flag("stem_english_possessive", true)?,
        })
    }

    fn class_of(&self, char: char) -> Class {
        match (&self.classes, category(char)) {
            (Some(classes), _) if classes.contains_key(&char) => classes[&char],
            // Lucene's default table for Latin-1 differs from the general categories.
            (None, Category::OtherLetter) if char <= 'ÿ' => LOWER,
            (None, Category::OtherNumber) if char <= 'ÿ' => 0,
            // Lucene sees two surrogates, and never splits at them.
            _ if char.len_utf16() == 2 => ALPHA | DIGIT,
            (_, Category::Upper) => UPPER,
            (_, Category::Lower) => LOWER,
            (_, Category::OtherLetter | Category::Mark) => ALPHA,
            (_, Category::Digit | Category::OtherNumber) => DIGIT,
            _ => 0,
        }
    }

    fn is_break(&self, last: Class, next: Class) -> bool {
        let is_pair = |one: Class, other: Class| last & one != 0 && next & other != 0;
        !(last & next != 0
            || is_pair(if self.splits_on_case { UPPER } else { ALPHA }, ALPHA)
            || !self.splits_on_digits && (is_pair(ALPHA, DIGIT) || is_pair(DIGIT, ALPHA)))
    }

    pub fn split(&self, text: &str) -> Vec<Part> {
        let chars = Vec::from_iter(text.chars());
        let class_at = |at: usize| chars.get(at).map_or(0, |char| self.class_of(*char));
        let mut parts = Vec::new();
        let mut at = 0;
        while let Some(start) = (at..chars.len()).find(|at| class_at(*at) != 0) {
            let is_end = |end: &usize| self.is_break(class_at(end - 1), class_at(*end));
            let end = (start + 1..chars.len()).find(is_end).unwrap_or(chars.len());
            let class = if class_at(start) & DIGIT == 0 { ALPHA } else { class_at(start) };
            parts.push(Part { chars: start..end, class });
            let is_possessive = self.removes_possessive
                && matches!(chars[end..], ['\'', 's' | 'S', ..])
                && class_at(end - 1) & ALPHA != 0
                && class_at(end + 2) == 0;
            at = if is_possessive { end + 2 } else { end };
        }
        parts
    }
}
