//! Splits a query in Lucene's syntax into tokens.

use std::ops::Bound;

use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    And,
    Or,
    /// `NOT`, `!` or `-`.
    Not,
    Plus,
    Open,
    Close,
    Colon,
    Boost(&'a str),
    Tilde(&'a str),
    /// The text still has its backslash escapes, here and in `Quoted`, `Regexp` and `Range`.
    Term(&'a str),
    Quoted(&'a str),
    Regexp(&'a str),
    Range(Bound<&'a str>, Bound<&'a str>),
}

pub(super) fn tokenize(text: &str) -> Result<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let number =
            || after.split_at(find_unescaped(after, |it| !it.is_ascii_digit() && it != '.'));
        let (token, remainder) = match first {
            '(' => (Token::Open, after),
            ')' => (Token::Close, after),
            ':' => (Token::Colon, after),
            '+' | '-' | '!' if after.starts_with(char::is_whitespace) => {
                (Token::Term(&rest[..1]), after)
            }
            '+' => (Token::Plus, after),
            '-' | '!' => (Token::Not, after),
            '^' => (Token::Boost(number().0), number().1),
            '~' => (Token::Tilde(number().0), number().1),
            '"' => quoted(after).map(|(text, remainder)| (Token::Quoted(text), remainder))?,
            '[' | '{' => range(first, after)?,
            ']' | '}' => {
                return Err(syntax_error(format!("[{first}] has no matching opening bracket")));
            }
            '/' => {
                let (inside, remainder) = after.split_at(find_unescaped(after, |it| it == '/'));
                let unclosed =
                    || syntax_error("a regular expression is not closed; write \\/ for a slash");
                (Token::Regexp(inside), remainder.strip_prefix('/').ok_or_else(unclosed)?)
            }
            _ => match rest.split_at(find_unescaped(rest, |it| {
                it.is_whitespace() || "!():^[]\"{}~/".contains(it)
            })) {
                ("AND" | "&&", remainder) => (Token::And, remainder),
                ("OR" | "||", remainder) => (Token::Or, remainder),
                ("NOT", remainder) => (Token::Not, remainder),
                (term, remainder) => (Token::Term(term), remainder),
            },
        };
        tokens.push(token);
        rest = remainder.trim_start();
    }
    Ok(tokens)
}

pub(super) fn syntax_error(cause: impl std::fmt::Display) -> Error {
    Error::invalid("parse_exception", format!("Failed to parse query: {cause}"))
}

/// Returns the offset of the first unescaped character that satisfies `stops`, or else the length.
fn find_unescaped(text: &str, stops: impl Fn(char) -> bool) -> usize {
    let mut is_escaped = false;
    let found = text.char_indices().find(|&(_, ch)| {
        let is_end = !is_escaped && stops(ch);
        is_escaped = !is_escaped && ch == '\\';
        is_end
    });
    found.map_or(text.len(), |(at, _)| at)
}

/// Splits `text` at the closing quote, into the quoted text and the rest.
fn quoted(text: &str) -> Result<(&str, &str)> {
    let (inside, rest) = text.split_at(find_unescaped(text, |ch| ch == '"'));
    Ok((inside, rest.strip_prefix('"').ok_or_else(|| syntax_error("a quote is not closed"))?))
}

fn range(opener: char, text: &str) -> Result<(Token<'_>, &str)> {
    let malformed =
        || syntax_error("a range must be [low TO high], with braces for exclusive bounds");
    fn value(text: &str) -> Result<(Option<&str>, &str)> {
        let text = text.trim_start();
        match text.strip_prefix('"') {
            Some(text) => quoted(text).map(|(value, rest)| (Some(value), rest)),
            None => {
                let (value, rest) = text
                    .split_at(find_unescaped(text, |it| it.is_whitespace() || "]}".contains(it)));
                Ok((Some(value).filter(|value| *value != "*"), rest))
            }
        }
    }
    let bound = |value, is_closed| match value {
        Some(value) if is_closed => Bound::Included(value),
        Some(value) => Bound::Excluded(value),
        None => Bound::Unbounded,
    };
    let (lower, rest) = value(text)?;
    let (upper, rest) = value(rest.trim_start().strip_prefix("TO").ok_or_else(malformed)?)?;
    let rest = rest.trim_start();
    let after =
        rest.strip_prefix([']', '}']).filter(|_| upper != Some("")).ok_or_else(malformed)?;
    Ok((Token::Range(bound(lower, opener == '['), bound(upper, rest.starts_with(']'))), after))
}
