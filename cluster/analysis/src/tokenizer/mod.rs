//! Tokenizers, which split text into tokens.

pub(crate) mod standard;

use std::ops::Range;

use crate::limits::MAX_TOKEN_CHARS;

/// Finds the runs of token characters. A token also ends with the character that brings it to
/// `MAX_TOKEN_CHARS` UTF-16 units.
pub(crate) fn runs(
    text: &str,
    is_token: impl Fn(char) -> bool,
    mut emit: impl FnMut(Range<usize>),
) {
    let mut start = 0;
    let mut units = 0;
    for (at, char) in text.char_indices() {
        let is_token = is_token(char);
        if units > 0 && (!is_token || units >= MAX_TOKEN_CHARS) {
            emit(start..at);
            units = 0;
        }
        if is_token {
            start = if units == 0 { at } else { start };
            units += char.len_utf16();
        }
    }
    if units > 0 {
        emit(start..text.len());
    }
}
