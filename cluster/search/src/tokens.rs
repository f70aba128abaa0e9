//! A single-pass tokenizer for JSON that is already known to be valid.
//!
//! Tokens are slices of the input, so nothing is allocated and each value keeps its spelling.

use std::borrow::Cow;

/// A bracket or a scalar. Commas and colons are skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// `{` or `[`.
    Open(u8),
    /// `}` or `]`.
    Close(u8),
    /// A string with its quotes, a number, `true`, `false` or `null`.
    Scalar(&'a [u8]),
}

/// An iterator over tokens, which holds the unread input.
#[derive(Debug)]
pub struct Tokens<'a>(pub &'a [u8]);

impl<'a> Tokens<'a> {
    /// Returns the first byte of the next token, without consuming the token.
    pub fn peek(&mut self) -> Option<u8> {
        while let [b',' | b':' | b' ' | b'\t' | b'\r' | b'\n', rest @ ..] = self.0 {
            self.0 = rest;
        }
        self.0.first().copied()
    }

    /// Returns whether the current object or array has more items. If not, consumes its closing
    /// bracket.
    pub fn has_more(&mut self) -> bool {
        let has_more = !matches!(self.peek(), Some(b'}' | b']') | None);
        if !has_more {
            self.next();
        }
        has_more
    }

    /// Consumes one complete value or one field name, and returns its text.
    pub fn take_value(&mut self) -> &'a [u8] {
        self.peek();
        let start = self.0;
        let mut depth = 0;
        for token in self.by_ref() {
            match token {
                Token::Open(_) => depth += 1,
                Token::Close(_) => depth -= 1,
                Token::Scalar(_) => {}
            }
            if depth <= 0 {
                break;
            }
        }
        &start[..start.len() - self.0.len()]
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let first = self.peek()?;
        let mut after = self.0[1..].iter().copied();
        let length = match first {
            b'{' | b'[' | b'}' | b']' => Some(1),
            b'"' => {
                let mut is_escaped = false;
                let closes = |byte| {
                    let closes = byte == b'"' && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                    closes
                };
                after.position(closes).map(|end| end + 2)
            }
            _ => after.position(|byte| b",]} \t\r\n".contains(&byte)).map(|end| end + 1),
        };
        let text;
        (text, self.0) = self.0.split_at(length.unwrap_or(self.0.len()));
        Some(match first {
            b'{' | b'[' => Token::Open(first),
            b'}' | b']' => Token::Close(first),
            _ => Token::Scalar(text),
        })
    }
}

/// Returns the unescaped text of a JSON string, or any other scalar as it is spelt.
pub fn unquote(token: &[u8]) -> Cow<'_, str> {
    match token {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => String::from_utf8_lossy(inner),
        [b'"', ..] => serde_json::from_slice::<String>(token).unwrap_or_default().into(),
        _ => String::from_utf8_lossy(token),
    }
}

/// Builds a JSON object from values that may already be JSON, and so keep their spelling.
#[derive(Debug, Default)]
pub(crate) struct RawObject(Vec<u8>);

impl RawObject {
    pub fn raw(mut self, name: &str, json: &[u8]) -> Self {
        self.0.push(if self.0.is_empty() { b'{' } else { b',' });
        serde_json::to_writer(&mut self.0, name).expect("writing to a vector cannot fail");
        self.0.push(b':');
        self.0.extend_from_slice(json);
        self
    }

    pub fn value(self, name: &str, value: &serde_json::Value) -> Self {
        self.raw(name, value.to_string().as_bytes())
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.0.extend(if self.0.is_empty() { "{}" } else { "}" }.bytes());
        self.0
    }
}
