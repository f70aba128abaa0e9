//! From text to tokens.

use logos::{Lexer, Logos};

/// As in `java.util.concurrent.atomic`.
const PACKAGE_DEPTH: usize = 4;

/// What sort of token this is. The parser tells words and symbols apart by their text, which also
/// lets a keyword be the name of a field.
#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\f]+")]
pub enum Kind {
    #[regex(r"[A-Za-z_$][A-Za-z0-9_$]*")]
    Word,
    #[regex(r"[0-9]+[lL]?|0[xX][0-9a-fA-F]+[lL]?")]
    Integer,
    #[regex(r"[0-9]+\.[0-9]+([eE][+-]?[0-9]+)?[fFdD]?|[0-9]+[eE][+-]?[0-9]+[fFdD]?|[0-9]+[fFdD]")]
    Decimal,
    #[token("'", |lexer| quoted(lexer, b'\''))]
    #[token("\"", |lexer| quoted(lexer, b'"'))]
    Quoted,
    #[regex(r"[(){}\[\],;.:?~]|\?\.|\?:|::|->|\+\+|--|&&|\|\||===|!==|=~|==~")]
    #[regex(r"\.\.<?|<=>|\*\*|\*\.")]
    #[regex(r"([-+*/%&|^!=<>]|<<|>>|>>>)=?")]
    Symbol,
    #[token("//", line_comment)]
    #[token("/*", block_comment)]
    Comment,
    /// `/pattern/flags`. Only the token before tells its slash from a division.
    Regex,
    /// Text that is no token. The parser reports it on arrival, so errors come in reading order.
    Invalid,
    End,
}

/// A token, with its text and its place in the script.
#[derive(Clone, Copy, Debug)]
pub struct Token<'s> {
    pub kind: Kind,
    pub text: &'s str,
    pub offset: usize,
    /// Whether a line break comes before it, which may stand for a semicolon.
    pub starts_line: bool,
}

/// The tokens of `source`, without comments. The last is `End`.
pub fn tokenize(source: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut previous_end = 0;
    let mut lexer = Kind::lexer(source);
    while let Some(kind) = lexer.next() {
        let mut kind = kind.unwrap_or(Kind::Invalid);
        if matches!(lexer.slice(), "/" | "/=") && expects_operand(&tokens) {
            kind = if regex(&mut lexer) { Kind::Regex } else { Kind::Invalid };
        }
        if kind != Kind::Comment {
            let span = lexer.span();
            let starts_line = source[previous_end..span.start].contains('\n');
            previous_end = span.end;
            tokens.push(Token { kind, offset: span.start, text: &source[span], starts_line });
            shorten_class_name(&mut tokens);
        }
    }
    tokens.push(Token { kind: Kind::End, text: "", offset: source.len(), starts_line: false });
    tokens
}

fn expects_operand(tokens: &[Token<'_>]) -> bool {
    match tokens {
        [] => true,
        [.., dot, _] if matches!(dot.text, "." | "?.") => false,
        [.., last] if last.kind == Kind::Symbol => !matches!(last.text, ")" | "]" | "++" | "--"),
        [.., last] => matches!(last.text, "return" | "assert" | "else" | "case" | "in"),
    }
}

/// Makes one token of a class name that ends the tokens: `java.util.List` is `List`.
fn shorten_class_name(tokens: &mut Vec<Token<'_>>) {
    let last = tokens.len() - 1;
    if !tokens[last].text.starts_with(char::is_uppercase) {
        return;
    }
    let mut first = last;
    while first >= 2 && last - first < 2 * PACKAGE_DEPTH && tokens[first - 1].text == "." {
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

// Strings and comments are scanned by hand: a generated loop over several states recurses once for
// each turn in an unoptimised build. One that never closes takes the rest of the text with it, so
// that no byte is scanned twice.

fn quoted(lexer: &mut Lexer<'_, Kind>, quote: u8) -> bool {
    let mut escaped = false;
    let end = lexer.remainder().bytes().position(|byte| {
        let closes = byte == quote && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    });
    skip_to(lexer, end.map(|end| end + 1))
}

fn regex(lexer: &mut Lexer<'_, Kind>) -> bool {
    let closed = quoted(lexer, b'/');
    lexer.bump(lexer.remainder().bytes().take_while(u8::is_ascii_alphabetic).count());
    closed
}

fn line_comment(lexer: &mut Lexer<'_, Kind>) {
    skip_to(lexer, lexer.remainder().find('\n'));
}

fn block_comment(lexer: &mut Lexer<'_, Kind>) -> bool {
    skip_to(lexer, lexer.remainder().find("*/").map(|end| end + 2))
}

fn skip_to(lexer: &mut Lexer<'_, Kind>, end: Option<usize>) -> bool {
    lexer.bump(end.unwrap_or(lexer.remainder().len()));
    end.is_some()
}
