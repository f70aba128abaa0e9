//! A reimplementation of Lucene's standard tokenizer.
//!
//! It follows the word boundaries of Unicode's UAX #29, and also keeps emoji sequences and runs of
//! Southeast Asian scripts together. The rules are two finite automata: [`WordState`] for words and
//! numbers, and [`OtherState`] for everything else.
//!
//! At each position, the longest match of either automaton is a token. If neither matches, one
//! character is skipped. A match looks at most `max_units` UTF-16 units ahead.

use std::ops::Range;

use super::class::*;
use crate::error::Result;

const JOINER: char = '\u{200D}';
const TEXT_SELECTOR: char = '\u{FE0E}';
const EMOJI_SELECTOR: char = '\u{FE0F}';
const KEYCAP: char = '\u{20E3}';
const CANCEL_TAG: char = '\u{E007F}';

const STARTS_WORD: Class = LETTER | NUMBER | KATAKANA;
const STARTS_OTHER: Class =
    IDEOGRAPH | SOUTHEAST_ASIAN | EMOJI | SKIN_TONE | REGIONAL_INDICATOR | KEYCAP_BASE;

pub(super) fn tokenize(
    text: &str,
    max_units: usize,
    mut emit: impl FnMut(Range<usize>) -> Result<()>,
) -> Result<()> {
    let classes = ClassTable::new();
    let mut connectors = PrefixRun::new(max_units);
    let mut joiners = PrefixRun::new(max_units);
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let class = classes.class_of(first);
        if class == 0 {
            rest = &rest[first.len_utf8()..];
            continue;
        }

        let mut length = ascii_word_len(rest, max_units).unwrap_or(0);
        if length == 0 {
            let is_connector = |char| classes.class_of(char) & (CONNECTOR | EXTEND) != 0;
            let starts_word = class & STARTS_WORD != 0
                || class & CONNECTOR != 0
                    && connectors.is_followed_by(rest, is_connector, STARTS_WORD, classes);
            if starts_word {
                length = longest_match(rest, WordState::Start, classes, max_units);
            }
            let starts_other = class & STARTS_OTHER != 0
                || first == JOINER
                    && joiners.is_followed_by(rest, |it| it == JOINER, EMOJI, classes);
            if starts_other {
                length = length.max(longest_match(rest, OtherState::Start, classes, max_units));
            }
        }

        if length > 0 {
            let start = text.len() - rest.len();
            emit(start..start + length)?;
        }
        rest = &rest[length.max(first.len_utf8())..];
    }
    Ok(())
}

/// Returns the length of the token at the very start of `text`, or 0.
pub(super) fn word_len(text: &str, max_units: usize) -> usize {
    let classes = ClassTable::new();
    let first = text.chars().next().map_or(0, |it| classes.class_of(it));
    let other = longest_match(text, OtherState::Start, classes, max_units);
    match first & (STARTS_WORD | CONNECTOR) {
        0 => other,
        _ => other.max(longest_match(text, WordState::Start, classes, max_units)),
    }
}

/// Whether a token is a word or a number. One that is also an emoji counts as an emoji.
pub(super) fn is_word(token: &str) -> bool {
    let classes = ClassTable::new();
    let first = token.chars().next().map_or(0, |it| classes.class_of(it));
    let is_other = || longest_match(token, OtherState::Start, classes, usize::MAX) == token.len();
    first & (STARTS_WORD | CONNECTOR) != 0 && (first & (EMOJI | KEYCAP_BASE) == 0 || !is_other())
}

/// The fast path. Returns the length of the leading ASCII letters and digits, unless what follows
/// them might extend the token.
fn ascii_word_len(text: &str, max_units: usize) -> Option<usize> {
    let length = text.bytes().take(max_units).take_while(u8::is_ascii_alphanumeric).count();
    let is_complete = match &text.as_bytes()[length..] {
        [b'.' | b',' | b':' | b';' | b'\'', after @ ..] => matches!(after, [] | [b' ', ..]),
        [next, ..] => next.is_ascii() && *next != b'_',
        [] => true,
    };
    is_complete.then_some(length)
}

/// A run of characters, such as underscores, that can start a token only if the right character
/// follows it. The result is cached, because rescanning a long run from each of its positions would
/// take quadratic time.
struct PrefixRun {
    max_units: usize,
    /// The number of bytes after the run that was last scanned.
    bytes_after: Option<usize>,
    /// A token can start in that run only where at most this many bytes of text remain.
    max_bytes_left: usize,
}

impl PrefixRun {
    fn new(max_units: usize) -> Self {
        Self { max_units, bytes_after: None, max_bytes_left: 0 }
    }

    /// Whether the run at the start of `text` is followed by a character of the `expected` class,
    /// within the maximum length of a token.
    fn is_followed_by(
        &mut self,
        text: &str,
        is_in_run: impl Fn(char) -> bool,
        expected: Class,
        classes: ClassTable,
    ) -> bool {
        if self.bytes_after.is_none_or(|after| text.len() <= after) {
            let after = text.trim_start_matches(is_in_run);
            let next = after.chars().next().filter(|next| classes.class_of(*next) & expected != 0);
            self.bytes_after = Some(after.len());
            self.max_bytes_left = next.map_or(0, |next| {
                let run = text[..text.len() - after.len()].chars().rev();
                let mut units = next.len_utf16();
                let within_limit = run.take_while(|char| {
                    units += char.len_utf16();
                    units <= self.max_units
                });
                after.len() + within_limit.map(char::len_utf8).sum::<usize>()
            });
        }
        text.len() <= self.max_bytes_left
    }
}

/// A state of a finite automaton.
trait AutomatonState: Copy {
    fn next(self, char: char, class: Class) -> Option<Self>;
    /// Whether a token may end here.
    fn is_final(self) -> bool;
}

/// Returns the length in bytes of the longest match at the start of `text`, or 0.
fn longest_match(
    text: &str,
    mut state: impl AutomatonState,
    classes: ClassTable,
    max_units: usize,
) -> usize {
    let mut length = 0;
    let mut units = 0;
    for (at, char) in text.char_indices() {
        units += char.len_utf16();
        match state.next(char, classes.class_of(char)) {
            Some(next) if units <= max_units => state = next,
            _ => break,
        }
        if state.is_final() {
            length = at + char.len_utf8();
        }
    }
    length
}

/// The automaton for words and numbers. Each state is named after what was last read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WordState {
    Start,
    Letter,
    Hebrew,
    Number,
    Katakana,
    Connector,
    MidLetter,
    MidNumber,
    /// A `"` after a Hebrew letter. Another Hebrew letter must follow.
    HebrewDoubleQuote,
    /// A Hebrew letter followed by `'`, or two joined by `"`.
    HebrewQuoted,
}

impl AutomatonState for WordState {
    fn next(self, char: char, class: Class) -> Option<Self> {
        let is = |expected: Class| class & expected != 0;
        Some(match self {
            _ if is(EXTEND) => self,
            Self::MidLetter => is(LETTER).then_some(Self::Letter)?,
            Self::MidNumber => is(NUMBER).then_some(Self::Number)?,
            Self::HebrewDoubleQuote => is(HEBREW).then_some(Self::HebrewQuoted)?,
            Self::Start if is(CONNECTOR) => Self::Start,
            _ if is(CONNECTOR) => Self::Connector,
            Self::Start | Self::Connector | Self::Katakana if is(KATAKANA) => Self::Katakana,
            Self::Katakana => return None,
            _ if is(HEBREW) => Self::Hebrew,
            _ if is(LETTER) => Self::Letter,
            _ if is(NUMBER) => Self::Number,
            Self::Hebrew if char == '\'' => Self::HebrewQuoted,
            Self::Hebrew if char == '"' => Self::HebrewDoubleQuote,
            Self::Letter | Self::Hebrew if is(MID_LETTER) => Self::MidLetter,
            Self::Number if is(MID_NUMBER) => Self::MidNumber,
            _ => return None,
        })
    }

    fn is_final(self) -> bool {
        !matches!(self, Self::Start | Self::MidLetter | Self::MidNumber | Self::HebrewDoubleQuote)
    }
}

/// The automaton for every other kind of token. Each state is named after what was last read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OtherState {
    Start,
    /// An ideograph or the end of a flag, which only combining marks may follow.
    Single,
    SoutheastAsian,
    HalfFlag,
    /// The base of a keycap emoji, followed by the keycap if `is_complete`.
    KeycapBase {
        is_complete: bool,
    },
    /// The emoji variation selector after a keycap base.
    KeycapSelector,
    Keycap,
    /// A zero-width joiner, which an emoji must follow.
    Joiner {
        accepts_skin_tone: bool,
        is_first: bool,
    },
    /// An emoji or a lone skin tone, with its combining marks.
    Emoji {
        is_skin_tone: bool,
        is_first: bool,
        ends_with_joiner: bool,
    },
    EmojiSelector {
        is_first: bool,
    },
    Tag,
    CancelTag,
}

impl AutomatonState for OtherState {
    fn next(self, char: char, class: Class) -> Option<Self> {
        let is = |expected: Class| class & expected != 0;
        let is_mark = is(EXTEND) && !matches!(char, TEXT_SELECTOR | EMOJI_SELECTOR);
        let is_tag = ('\u{E0020}'..CANCEL_TAG).contains(&char);
        let emoji = |is_first| Self::Emoji {
            is_skin_tone: is(SKIN_TONE),
            is_first,
            ends_with_joiner: false,
        };
        Some(match self {
            Self::Start if is(IDEOGRAPH) && !is(EMOJI) => Self::Single,
            Self::Start if is(SOUTHEAST_ASIAN) => Self::SoutheastAsian,
            Self::Start if is(REGIONAL_INDICATOR) => Self::HalfFlag,
            Self::Start if is(KEYCAP_BASE) => Self::KeycapBase { is_complete: false },
            Self::Start if is(EMOJI | SKIN_TONE) => emoji(true),
            Self::Start if char == JOINER => {
                Self::Joiner { accepts_skin_tone: false, is_first: true }
            }
            Self::Single | Self::SoutheastAsian | Self::HalfFlag if is(EXTEND) => self,
            Self::SoutheastAsian if is(SOUTHEAST_ASIAN) => self,
            Self::HalfFlag if is(REGIONAL_INDICATOR) => Self::Single,
            Self::KeycapBase { .. } if char == KEYCAP => Self::KeycapBase { is_complete: true },
            Self::KeycapBase { .. } if char == EMOJI_SELECTOR => Self::KeycapSelector,
            Self::KeycapSelector if char == KEYCAP => Self::Keycap,
            Self::KeycapBase { .. } | Self::Keycap if is_mark => self,
            Self::Joiner { is_first, .. } if char == JOINER => {
                Self::Joiner { accepts_skin_tone: false, is_first }
            }
            Self::Joiner { accepts_skin_tone, is_first }
                if is(EMOJI) || accepts_skin_tone && is(SKIN_TONE) =>
            {
                emoji(is_first)
            }
            Self::Emoji { is_skin_tone, is_first, .. } if is_mark => {
                Self::Emoji { is_skin_tone, is_first, ends_with_joiner: char == JOINER }
            }
            Self::Emoji { ends_with_joiner: true, .. } if is(EMOJI) => emoji(false),
            Self::Emoji { is_skin_tone: false, is_first, .. } if char == EMOJI_SELECTOR => {
                Self::EmojiSelector { is_first }
            }
            Self::EmojiSelector { .. } if char == JOINER => {
                Self::Joiner { accepts_skin_tone: true, is_first: false }
            }
            Self::EmojiSelector { is_first: true } | Self::Tag if is_tag => Self::Tag,
            Self::Tag if char == CANCEL_TAG => Self::CancelTag,
            _ => return None,
        })
    }

    fn is_final(self) -> bool {
        match self {
            Self::KeycapBase { is_complete } => is_complete,
            Self::Start
            | Self::HalfFlag
            | Self::KeycapSelector
            | Self::Joiner { .. }
            | Self::Tag => false,
            _ => true,
        }
    }
}
