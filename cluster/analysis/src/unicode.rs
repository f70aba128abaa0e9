//! Characters as Java sees them.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex_syntax::hir::{self, HirKind};

/// A group of Unicode's general categories.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Category {
    Upper,
    Lower,
    OtherLetter,
    Mark,
    Digit,
    OtherNumber,
    Punctuation,
    Symbol,
    Other,
}

/// The category of every code point in planes 0 to 3, and so of every letter.
static CATEGORIES: LazyLock<Box<[Category]>> = LazyLock::new(|| {
    let mut categories = vec![Category::Other; 4 << 16];
    for (category, class) in [
        (Category::Upper, r"\p{Lu}"),
        (Category::Lower, r"\p{Ll}"),
        (Category::OtherLetter, r"[\p{Lt}\p{Lm}\p{Lo}]"),
        (Category::Mark, r"\p{M}"),
        (Category::Digit, r"\p{Nd}"),
        (Category::OtherNumber, r"[\p{Nl}\p{No}]"),
        (Category::Punctuation, r"\p{P}"),
        (Category::Symbol, r"\p{S}"),
    ] {
        for range in ranges(class) {
            categories.get_mut(range).unwrap_or_default().fill(category);
        }
    }
    categories.into()
});

pub(crate) fn category(char: char) -> Category {
    CATEGORIES.get(char as usize).copied().unwrap_or(Category::Other)
}

/// Returns the code points of a character class, given in regular expression syntax.
pub(crate) fn ranges(class: &str) -> impl Iterator<Item = RangeInclusive<usize>> + use<> {
    let parsed = regex_syntax::parse(class).expect("the class is valid").into_kind();
    let HirKind::Class(hir::Class::Unicode(class)) = parsed else {
        unreachable!("each class has several characters");
    };
    let ranges: Vec<_> = class.iter().map(|it| it.start() as usize..=it.end() as usize).collect();
    ranges.into_iter()
}

/// Java's `Character.isLetter`.
pub(crate) fn is_letter(char: char) -> bool {
    matches!(category(char), Category::Upper | Category::Lower | Category::OtherLetter)
}

/// Java's `Character.isWhitespace`, which excludes non-breaking spaces.
pub(crate) fn is_whitespace(char: char) -> bool {
    match char {
        '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}' => false,
        '\u{1c}'..='\u{1f}' => true,
        _ => char.is_whitespace(),
    }
}

/// Lowercases to exactly one character, regardless of context, as Lucene does.
pub fn lowercase(char: char) -> char {
    char.to_lowercase().next().unwrap_or(char)
}

/// Uppercases to exactly one character, so `ß` stays as it is.
pub(crate) fn uppercase(char: char) -> char {
    let mut upper = char.to_uppercase();
    // Greek letters with an iota subscript have both a long and a single upper case.
    let shift = match char as u32 {
        _ if upper.len() == 1 => return upper.next().unwrap_or(char),
        code @ 0x1F80..=0x1FAF if code & 8 == 0 => 8,
        0x1FB3 | 0x1FC3 | 0x1FF3 => 9,
        _ => 0,
    };
    char::from_u32(char as u32 + shift).unwrap_or(char)
}

/// The length of a text in UTF-16 code units, in which Lucene counts.
pub(crate) fn units(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().map(char::len_utf16).sum() }
}

/// The number of bytes in the first `count` UTF-16 units of a text, without splitting a character.
pub(crate) fn prefix_bytes(text: &str, count: usize) -> usize {
    let mut seen = 0;
    let excess = text.char_indices().find(|(_, char)| {
        seen += char.len_utf16();
        seen > count
    });
    excess.map_or(text.len(), |(at, _)| at)
}

/// The byte offset of each character, and of the end of the text.
pub(crate) fn boundaries(text: &str) -> impl Iterator<Item = usize> {
    text.char_indices().map(|(at, _)| at).chain([text.len()])
}
