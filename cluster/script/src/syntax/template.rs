//! Parses Groovy's strings, which interpolate `${expression}` and `$name.field`.

use super::ast::{Expr, ExprKind, Literal};
use super::lexer::{Token, end_of_interpolation};
use super::literal;
use super::parser::Parser;
use crate::error::{Fault, InterpResult};
use crate::pattern::Pattern;

impl<'s> Parser<'s> {
    /// Parses a string in double quotes, in triple double quotes, or between slashes.
    pub fn template(&mut self, token: Token<'s>) -> InterpResult<ExprKind> {
        let body = literal::between_quotes(token.text);
        let is_slashy = token.text.starts_with('/');
        let offset = token.offset + (token.text.len() - body.len()) / 2;
        let text = |raw: &str| {
            let text =
                if is_slashy { raw.replace(r"\/", "/").into() } else { literal::unescape(raw)? };
            Expr::new(ExprKind::Literal(Literal::Text(text)), offset)
        };

        // `at` is the scan position, and `copied` is the end of the text that is already in
        // `parts`.
        let mut parts = Vec::new();
        let mut copied = 0;
        let mut at = 0;
        while let Some(found) = body[at..].find(['$', '\\']) {
            let start = at + found;
            let rest = &body[at + found + 1..];
            at = start + 1;
            let (code, len) = match &body[start..at] {
                "\\" if is_slashy => continue,
                "\\" => {
                    at += rest.ceil_char_boundary(1);
                    continue;
                }
                _ if rest.starts_with('{') => {
                    let unclosed =
                        || Fault::illegal_argument("[${] is never closed").at(offset + start);
                    let end = end_of_interpolation(&rest[1..]).ok_or_else(unclosed)?;
                    (1..end, end + 1)
                }
                _ => match path_len(rest) {
                    0 => continue,
                    len => (0..len, len),
                },
            };
            parts.push(text(&body[copied..start])?);
            parts.push(self.embedded_expression(&rest[code.clone()], offset + at + code.start)?);
            at += len;
            copied = at;
        }

        let last = text(&body[copied..])?;
        if parts.is_empty() {
            return Ok(match *last.kind {
                ExprKind::Literal(Literal::Text(text)) if is_slashy => {
                    ExprKind::PatternText(Pattern::compile(&text, self.budget)?.into())
                }
                literal => literal,
            });
        }
        parts.push(last);
        Ok(ExprKind::Template(parts))
    }
}

/// Returns the length of the `name.field.field` path at the start of `text`.
fn path_len(text: &str) -> usize {
    let mut len = 0;
    for (index, part) in text.split('.').enumerate() {
        if !part.starts_with(|char: char| char.is_alphabetic() || char == '_') {
            break;
        }
        let name_len = part.find(|char: char| !char.is_alphanumeric() && char != '_');
        len += usize::from(index > 0) + name_len.unwrap_or(part.len());
        if name_len.is_some() {
            break;
        }
    }
    len
}
