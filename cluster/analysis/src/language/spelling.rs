//! Folds the variants of letters and digits. Each function appends its result to `output`.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use tantivy::tokenizer::{AsciiFoldingFilter, RawTokenizer, TokenFilter, TokenStream, Tokenizer};
use unicode_normalization::char::{compose, decompose_canonical, decompose_compatible};

use crate::unicode::{self, ranges};

pub(crate) fn lowercase(text: &str, output: &mut String) {
    output.extend(text.chars().map(unicode::lowercase));
}

pub(crate) fn uppercase(text: &str, output: &mut String) {
    output.extend(text.chars().map(unicode::uppercase));
}

pub(crate) fn turkish_lowercase(text: &str, output: &mut String) {
    let mut chars = text.chars().peekable();
    while let Some(char) = chars.next() {
        let is_dotless = char == 'I' && chars.next_if_eq(&'\u{307}').is_none();
        output.push(if is_dotless { 'ı' } else { unicode::lowercase(char) });
    }
}

/// Also removes accents, and the difference between the two forms of sigma.
pub(crate) fn greek_lowercase(text: &str, output: &mut String) {
    for mut char in text.chars().map(unicode::lowercase) {
        if "άέήίϊΐύϋΰόώ".contains(char) {
            decompose_canonical(char, |part| char = if part >= 'α' { part } else { char });
        }
        output.push(if char == 'ς' { 'σ' } else { char });
    }
}

/// Tantivy has Lucene's table, but offers it only as a filter of its own tokens.
pub(crate) fn ascii_folding(text: &str, output: &mut String) {
    let mut tokenizer = AsciiFoldingFilter.transform(RawTokenizer::default());
    tokenizer.token_stream(text).process(&mut |token| *output += &token.text);
}

pub(crate) fn decimal_digits(text: &str, output: &mut String) {
    // Unicode assigns digits only in whole runs from 0 to 9.
    static DIGITS: LazyLock<Vec<RangeInclusive<usize>>> =
        LazyLock::new(|| ranges(r"\p{Nd}").collect());
    output.extend(text.chars().map(|char| {
        let run = DIGITS.iter().find(|run| run.contains(&(char as usize)));
        run.map_or(char, |run| (b'0' + ((char as usize - run.start()) % 10) as u8) as char)
    }));
}

/// Narrows full-width ASCII, and widens half-width Katakana.
pub(crate) fn cjk_width(text: &str, output: &mut String) {
    for char in text.chars() {
        let mut folded = char;
        if matches!(char, '\u{FF01}'..='\u{FF5E}' | '\u{FF65}'..='\u{FF9F}') {
            decompose_compatible(char, |it| folded = it);
        }
        let base = output.chars().next_back().filter(|it| ('ウ'..='ヽ').contains(it));
        if let Some(voiced) = base.filter(|_| folded != char).and_then(|it| compose(it, folded)) {
            output.pop();
            folded = voiced;
        }
        output.push(folded);
    }
}

/// Folds umlauts and `ß`, and their spellings `ae`, `oe` and `ue`.
pub(crate) fn german(text: &str, output: &mut String) {
    let mut follows_vowel = false;
    let mut may_be_umlaut = false;
    for char in text.chars() {
        match char {
            'e' if may_be_umlaut => {}
            'ä' => output.push('a'),
            'ö' => output.push('o'),
            'ü' => output.push('u'),
            'ß' => *output += "ss",
            _ => output.push(char),
        }
        may_be_umlaut = char == 'a' || char == 'o' || char == 'u' && !follows_vowel;
        follows_vowel = "aeiouyqäöü".contains(char);
    }
}

/// Spells the Scandinavian vowels as `å`, `æ` and `ø`.
pub(crate) fn scandinavian(text: &str, output: &mut String) {
    let mut chars = text.chars().peekable();
    while let Some(char) = chars.next() {
        let mut followed_by = |letters: &str| chars.next_if(|it| letters.contains(*it)).is_some();
        let lower = match char {
            'a' | 'A' if followed_by("aoAO") => 'å',
            'a' | 'A' if followed_by("eE") => 'æ',
            'o' | 'O' if followed_by("eoEO") => 'ø',
            'ä' | 'Ä' => 'æ',
            'ö' | 'Ö' => 'ø',
            _ => char,
        };
        output.push(if lower != char && char.is_uppercase() {
            unicode::uppercase(lower)
        } else {
            lower
        });
    }
}

/// Spells the Scandinavian vowels as `a` and `o`.
pub(crate) fn scandinavian_folding(text: &str, output: &mut String) {
    let mut chars = text.chars().peekable();
    while let Some(char) = chars.next() {
        let (folded, absorbed) = match char {
            'å' | 'ä' | 'æ' => ('a', ""),
            'Å' | 'Ä' | 'Æ' => ('A', ""),
            'ö' | 'ø' => ('o', ""),
            'Ö' | 'Ø' => ('O', ""),
            'a' | 'A' => (char, "aeoAEO"),
            'o' | 'O' => (char, "eoEO"),
            _ => (char, ""),
        };
        chars.next_if(|next| absorbed.contains(*next));
        output.push(folded);
    }
}
