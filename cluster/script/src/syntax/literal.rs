//! Converts number, string and regex tokens to their values.

use std::str::Chars;
use std::sync::Arc;

use super::ast::Literal;
use crate::data::{Budget, Number, Primitive, parse_number};
use crate::error::{Fault, InterpResult};
use crate::pattern::Pattern;

/// Parses an integer literal. The sign is applied here, because the minimum integer has no positive
/// counterpart.
pub fn integer(token: &str, negative: bool) -> InterpResult<Literal> {
    let digits = token.trim_end_matches(['l', 'L']);
    let magnitude = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => i128::from_str_radix(&digits[2..], 16),
        [b'0', _, ..] => i128::from_str_radix(digits, 8),
        _ => digits.parse(),
    };
    let int = magnitude.ok().and_then(|m| i64::try_from(if negative { -m } else { m }).ok());
    let int =
        int.ok_or_else(|| Fault::illegal_argument(format!("[{token}] is not a 64-bit integer")))?;
    let is_long = digits.len() < token.len();
    Ok(Literal::Number(if is_long { Number::Long(int) } else { Number::int_or_long(int) }))
}

pub fn decimal(token: &str) -> InterpResult<Literal> {
    let ty = if token.ends_with(['f', 'F']) { Primitive::Float } else { Primitive::Double };
    match parse_number(token, ty)? {
        number if number.double().is_finite() => Ok(Literal::Number(number)),
        _ => Err(Fault::illegal_argument(format!("[{token}] is too large for its type"))),
    }
}

/// Strips the opening and closing delimiters, of one or three characters, from a string token.
pub fn between_quotes(token: &str) -> &str {
    let quotes = if token.starts_with("'''") || token.starts_with(r#"""""#) { 3 } else { 1 };
    &token[quotes..token.len() - quotes]
}

/// Resolves the escapes in the text of a string.
pub fn unescape(raw: &str) -> InterpResult<Box<str>> {
    // Collect UTF-16 code units, because two `\u` escapes can form one surrogate pair.
    let mut units = Vec::new();
    let mut chars = raw.chars();
    while let Some(char) = chars.next() {
        match char {
            '\\' => units.push(escape(&mut chars)?),
            _ => units.extend_from_slice(char.encode_utf16(&mut [0; 2])),
        }
    }
    let text = String::from_utf16(&units);
    let text =
        text.map_err(|_| Fault::illegal_argument("the string holds half a surrogate pair"))?;
    Ok(text.into())
}

/// Compiles a regex literal, `/source/flags`.
pub fn pattern(token: &str, budget: &mut Budget) -> InterpResult<Arc<Pattern>> {
    let (written, flags) = token[1..].rsplit_once('/').unwrap_or_default();
    if let Some(flag) = flags.chars().find(|flag| !"ilmsux".contains(*flag)) {
        return Err(Fault::illegal_argument(format!("the regex flag [{flag}] is not supported")));
    }

    // As in Java, only the case flags have an effect in combination with the literal flag `l`.
    let (mut source, effective) = match flags.contains('l') {
        true => (regex_syntax::escape(written), "iu"),
        false => (written.to_owned(), "imsux"),
    };
    let inline: String = effective.chars().filter(|flag| flags.contains(*flag)).collect();
    if !inline.is_empty() {
        source.insert_str(0, &format!("(?{inline})"));
    }
    Ok(Arc::new(Pattern::compile(&source, budget)?.with_display_text(written)))
}

fn escape(chars: &mut Chars<'_>) -> InterpResult<u16> {
    let letter = chars.next().unwrap_or('\\');
    let unit = match letter {
        '\\' | '\'' | '"' | '$' => Some(letter as u16),
        'b' => Some(0x08),
        't' => Some(0x09),
        'n' => Some(0x0a),
        'f' => Some(0x0c),
        'r' => Some(0x0d),
        'u' => (0..4).try_fold(0, |unit, _| Some(unit * 16 + chars.next()?.to_digit(16)? as u16)),
        _ => None,
    };
    unit.ok_or_else(|| Fault::illegal_argument(format!("invalid escape [\\{letter}] in a string")))
}
