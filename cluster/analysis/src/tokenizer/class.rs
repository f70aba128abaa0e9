//! The Unicode properties of characters, as Lucene's standard tokenizer sees them.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use unicode_linebreak::{BreakClass, break_property};

use crate::unicode::ranges;

/// A bit set of the properties below.
pub(super) type Class = u16;

pub(super) const LETTER: Class = 1;
pub(super) const HEBREW: Class = 1 << 1;
pub(super) const NUMBER: Class = 1 << 2;
pub(super) const KATAKANA: Class = 1 << 3;
/// Joins words of any kind, as `_` does.
pub(super) const CONNECTOR: Class = 1 << 4;
/// Joins two letters, as `'` does.
pub(super) const MID_LETTER: Class = 1 << 5;
/// Joins two digits, as `,` does.
pub(super) const MID_NUMBER: Class = 1 << 6;
/// A combining mark or a format character, which belongs to the character before it.
pub(super) const EXTEND: Class = 1 << 7;
/// A Han or Hiragana character, which is a token by itself.
pub(super) const IDEOGRAPH: Class = 1 << 8;
/// A character of a script that has no spaces between words, such as Thai.
pub(super) const SOUTHEAST_ASIAN: Class = 1 << 9;
pub(super) const EMOJI: Class = 1 << 10;
pub(super) const SKIN_TONE: Class = 1 << 11;
/// Half of a flag emoji.
pub(super) const REGIONAL_INDICATOR: Class = 1 << 12;
/// The base of a keycap emoji.
pub(super) const KEYCAP_BASE: Class = 1 << 13;

/// Lucene's standard tokenizer is generated from this version of Unicode, and drops newer
/// characters.
const ASSIGNED_CHARS: &str = r"\p{Age:12.1}";

/// The characters of each class. Those subtracted with `--` gained the property after Unicode 12.1.
const WORD_PROPERTIES: &[(Class, &str)] = &[
    (LETTER, r"\p{WB:ALetter}\p{WB:Hebrew_Letter}--[\u02E5-\u02EB\u055A\u058A\u070F\uA708-\uA716]"),
    (HEBREW, r"\p{WB:Hebrew_Letter}"),
    (NUMBER, r"\p{WB:Numeric}--[\p{Cf}\u19DA]"),
    (KATAKANA, r"\p{WB:Katakana}"),
    (CONNECTOR, r"\p{WB:ExtendNumLet}"),
    (MID_LETTER, r"\p{WB:MidLetter}\p{WB:MidNumLet}'--\u055F"),
    (MID_NUMBER, r"\p{WB:MidNum}\p{WB:MidNumLet}'\uFE10\uFE14"),
    (EXTEND, r"\p{WB:Extend}\p{WB:Format}\p{Cf}--\u200B"),
    (IDEOGRAPH, r"\p{Han}\p{Hiragana}--\x{16FE2}\x{16FE3}"),
    (SKIN_TONE, r"\p{Emoji_Modifier}"),
    (REGIONAL_INDICATOR, r"\p{WB:Regional_Indicator}"),
    (KEYCAP_BASE, "0-9#*"),
];

/// The class of every code point in planes 0 to 3, and so of every letter.
static CLASSES: LazyLock<Box<[Class]>> = LazyLock::new(|| {
    let mut classes = vec![0; 4 << 16];
    let mut add = |class: Class, range: RangeInclusive<usize>| {
        classes.iter_mut().take(range.end() + 1).skip(*range.start()).for_each(|it| *it |= class);
    };
    for (class, set) in WORD_PROPERTIES {
        ranges(&format!("[[{set}]&&{ASSIGNED_CHARS}]")).for_each(|range| add(*class, range));
    }
    // This property includes code points that are reserved for future emoji, so it is not limited
    // to the assigned characters.
    let emoji = r"[\p{Extended_Pictographic}\x{1FB00}-\x{1FBFF}]";
    ranges(emoji).for_each(|range| add(EMOJI, range));
    ranges(&format!(r"[{ASSIGNED_CHARS}&&\x00-\x{{1FFFF}}]"))
        .flatten()
        .filter(|code_point| break_property(*code_point as u32) == BreakClass::ComplexContext)
        .for_each(|code_point| add(SOUTHEAST_ASIAN, code_point..=code_point));
    classes.into()
});

/// Looks up the classes of characters.
#[derive(Clone, Copy)]
pub(super) struct ClassTable(&'static [Class]);

impl ClassTable {
    pub fn new() -> Self {
        Self(&CLASSES)
    }

    pub fn class_of(self, char: char) -> Class {
        match (self.0.get(char as usize), char) {
            (Some(class), _) => *class,
            // Tags and variation selectors.
            (None, '\u{E0001}' | '\u{E0020}'..='\u{E007F}' | '\u{E0100}'..='\u{E01EF}') => EXTEND,
            (None, _) => 0,
        }
    }
}
