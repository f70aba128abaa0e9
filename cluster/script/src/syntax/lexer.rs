//! Splits a script into tokens.

use logos::{Lexer, Logos};

use super::Language;

/// The maximum number of components in a package name, as in `java.util.concurrent.atomic`.
const MAX_PACKAGE_DEPTH: usize = 4;

/// The category of a token. Keywords and individual symbols have no variants: the parser recognises
/// them by their text, which also allows a keyword to be a field name.
#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\f]+")]
#[logos(extras = bool)]
pub enum TokenKind {
    #[regex(r"[A-Za-z_$][A-Za-z0-9_$]*")]
    Identifier,
    #[regex(r"[0-9]+[lL]?|0[xX][0-9a-fA-F]+[lL]?")]
    Integer,
    #[regex(r"[0-9]+\.[0-9]+([eE][+-]?[0-9]+)?[fFdD]?|[0-9]+[eE][+-]?[0-9]+[fFdD]?|[0-9]+[fFdD]")]
    Decimal,
    #[token("'", string)]
    #[token("\"", string)]
    StringLiteral,
    #[regex(r"[(){}\[\],;.:?~]|\?\.|\?:|::|->|\+\+|--|&&|\|\||===|!==|=~|==~")]
    #[regex(r"\.\.<?|<=>|\*\*|\*\.")]
    #[regex(r"([-+*/%&|^!=<>]|<<|>>|>>>)=?")]
    Symbol,
    #[token("//", line_comment)]
    #[token("/*", block_comment)]
    Comment,
    /// `/pattern/flags`. Only the preceding token distinguishes its slash from a division.
    Regex,
    /// Text that is not a valid token. The parser reports it on reaching it, so that errors are
    /// found in source order.
    Invalid,
    End,
}

/// A token, with its text and its byte offset in the script.
#[derive(Clone, Copy, Debug)]
pub struct Token<'s> {
    pub kind: TokenKind,
    pub text: &'s str,
    pub offset: usize,
    /// Whether a line break precedes the token. A line break can take the place of a semicolon.
    pub starts_line: bool,
    /// Whether the innermost enclosing bracket is `(` or `[`, inside which no statement can start.
    pub is_enclosed: bool,
}

/// Tokenises `source`, which is at byte offset `start` in the script. Comments are dropped, and the
/// last token is always `End`.
pub fn tokenize<'s>(source: &'s str, start: usize, language: &Language) -> Vec<Token<'s>> {
    let mut tokens = Vec::new();
    let mut previous_end = 0;
    let mut brackets = Vec::new();

    // Consult the language only if the source could contain an interpolated or triple-quoted
    // string.
    let has_groovy_strings = ["$", "'''", "\"\"\""].iter().any(|it| source.contains(it));
    let mut lexer =
        TokenKind::lexer_with_extras(source, has_groovy_strings && language.is_groovy());

    while let Some(kind) = lexer.next() {
        let mut kind = kind.unwrap_or(TokenKind::Invalid);
        if matches!(lexer.slice(), "/" | "/=") && expects_operand(&tokens) {
            kind = if regex(&mut lexer) { TokenKind::Regex } else { TokenKind::Invalid };
        }
        if kind != TokenKind::Comment {
            let span = lexer.span();
            let starts_line = source[previous_end..span.start].contains('\n');
            previous_end = span.end;
            let offset = start + span.start;
            let text = &source[span];
            let is_enclosed = brackets.last().is_some_and(|open| *open != "{");
            match text {
                "(" | "[" | "{" => brackets.push(text),
                ")" | "]" | "}" => _ = brackets.pop(),
                _ => {}
            }
            tokens.push(Token { kind, offset, text, starts_line, is_enclosed });
            shorten_class_name(&mut tokens);
        }
    }

    let offset = start + source.len();
    tokens.push(Token {
        kind: TokenKind::End,
        text: "",
        offset,
        starts_line: false,
        is_enclosed: false,
    });
    tokens
}

/// Whether an operand comes after `tokens`, in which case a `/` starts a regex rather than a
/// division.
fn expects_operand(tokens: &[Token<'_>]) -> bool {
    match tokens {
        [] => true,
        [.., dot, _] if matches!(dot.text, "." | "?.") => false,
        [.., last] if last.kind == TokenKind::Symbol => {
            !matches!(last.text, ")" | "]" | "++" | "--")
        }
        [.., last] => matches!(last.text, "return" | "assert" | "else" | "case" | "in"),
    }
}

/// If `tokens` ends with a qualified class name, merges it into one token. `java.util.List` becomes
/// `List`, and `Map.Entry` keeps its full name.
fn shorten_class_name(tokens: &mut Vec<Token<'_>>) {
    let last = tokens.len() - 1;
    if !tokens[last].text.starts_with(char::is_uppercase) {
        return;
    }
    let mut first = last;
    while first >= 2 && last - first < 2 * MAX_PACKAGE_DEPTH && tokens[first - 1].text == "." {
        first -= 2;
    }
    let text = match (tokens[first].text, tokens[last].text) {
        _ if first > 0 && matches!(tokens[first - 1].text, "." | "?.") => return,
        ("Map", "Entry") if first + 2 == last => "Map.Entry",
        ("java", class) => class,
        _ => return,
    };
    tokens[first].text = text;
    tokens.truncate(first + 1);
}

// Strings and comments are scanned by hand, because in an unoptimised build the generated lexer
// recurses once per iteration of a loop over several states. An unterminated string or comment
// consumes the rest of the source, so that no byte is scanned twice.

/// Scans a string literal. The lexer's `extras` flag selects Groovy's string syntax.
fn string(lexer: &mut Lexer<'_, TokenKind>) -> bool {
    let rest = &lexer.source().as_bytes()[lexer.span().start..];
    if !lexer.extras {
        return quoted(lexer, rest[0]);
    }
    let quote = opening_quote(rest);
    let end = end_of_nested(&rest[quote.len()..], quote);
    skip_to(lexer, end.map(|end| end + quote.len() - 1))
}

/// Returns the opening delimiter of a string: one quote or three.
fn opening_quote(text: &[u8]) -> &[u8] {
    &text[..if text.starts_with(&[text[0]; 3]) { 3 } else { 1 }]
}

/// Returns the length of the code that follows a `${`, including the closing `}`.
pub fn end_of_interpolation(text: &str) -> Option<usize> {
    end_of_nested(text.as_bytes(), b"}")
}

/// Returns the offset just after the matching `closing`, skipping nested strings and
/// interpolations.
fn end_of_nested<'t>(text: &'t [u8], closing: &'t [u8]) -> Option<usize> {
    let mut closers = vec![closing];
    let mut at = 0;
    while let Some(&closing) = closers.last() {
        let rest = text.get(at..)?;
        let (len, opened) = match (closing[0], rest) {
            (_, []) => return None,
            _ if rest.starts_with(closing) => {
                closers.pop();
                (closing.len(), None)
            }
            (_, [b'\\', ..]) => (2, None),
            (b'"', [b'$', b'{', ..]) => (2, Some(&b"}"[..])),
            (b'}', [b'{', ..]) => (1, Some(closing)),
            (b'}', [b'"' | b'\'', ..]) => (opening_quote(rest).len(), Some(opening_quote(rest))),
            _ => (1, None),
        };
        closers.extend(opened);
        at += len;
    }
    Some(at)
}

fn quoted(lexer: &mut Lexer<'_, TokenKind>, quote: u8) -> bool {
    let mut escaped = false;
    let end = lexer.remainder().bytes().position(|byte| {
        let closes = byte == quote && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    });
    skip_to(lexer, end.map(|end| end + 1))
}

fn regex(lexer: &mut Lexer<'_, TokenKind>) -> bool {
    let closed = quoted(lexer, b'/');
    lexer.bump(lexer.remainder().bytes().take_while(u8::is_ascii_alphabetic).count());
    closed
}

fn line_comment(lexer: &mut Lexer<'_, TokenKind>) {
    skip_to(lexer, lexer.remainder().find('\n'));
}

fn block_comment(lexer: &mut Lexer<'_, TokenKind>) -> bool {
    skip_to(lexer, lexer.remainder().find("*/").map(|end| end + 2))
}

fn skip_to(lexer: &mut Lexer<'_, TokenKind>, end: Option<usize>) -> bool {
    lexer.bump(end.unwrap_or(lexer.remainder().len()));
    end.is_some()
}
