//! Walks JSON that is known to be valid, once, and keeps the spelling of all that it passes.

/// A bracket, or a string, number or word. Commas and colons are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// `{` or `[`.
    Open(u8),
    /// `}` or `]`.
    Close(u8),
    /// With its quotes, if it has any.
    Scalar(&'a [u8]),
}

/// The text that is left.
#[derive(Debug)]
pub struct Tokens<'a>(pub &'a [u8]);

impl<'a> Tokens<'a> {
    /// The first byte of the next token.
    pub fn peek(&mut self) -> Option<u8> {
        while let [b',' | b':' | b' ' | b'\t' | b'\r' | b'\n', rest @ ..] = self.0 {
            self.0 = rest;
        }
        self.0.first().copied()
    }

    /// Whether the object or array that is open has more in it. If not, passes its end.
    pub fn has_more(&mut self) -> bool {
        let has_more = !matches!(self.peek(), Some(b'}' | b']') | None);
        if !has_more {
            self.next();
        }
        has_more
    }

    /// Passes one whole value, or one field's name, and returns its text.
    pub fn take_value(&mut self) -> &'a [u8] {
        self.peek();
        let (start, mut depth) = (self.0, 0);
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
