//! The parser's state, and the helpers that statement and expression parsing share.

use super::ast::{Expr, Program, nested_too_deeply};
use super::function::{Captures, FunctionTable};
use super::lexer::{Token, TokenKind, tokenize};
use super::scope::Scope;
use super::{Language, STEPS_PER_BYTE};
use crate::data::{Budget, Type};
use crate::error::{Fault, InterpResult};
use crate::limits::MAX_DEPTH;

const KEYWORDS: &[&str] = &[
    "assert",
    "break",
    "catch",
    "continue",
    "do",
    "else",
    "false",
    "for",
    "if",
    "in",
    "instanceof",
    "new",
    "null",
    "return",
    "this",
    "throw",
    "true",
    "try",
    "while",
];

/// The parser: a position in the tokens, and what is in scope there.
///
/// The first error ends the parse, so no method restores this state on failure. After an error, the
/// state may still be that of a nested lambda.
pub struct Parser<'s> {
    /// Never empty: the last token is `End`.
    tokens: Vec<Token<'s>>,
    position: usize,
    depth: usize,
    pub language: &'s Language,
    pub scope: Scope<'s>,
    /// The number of loops that enclose the current position.
    pub loop_depth: usize,
    /// The number of `switch` statements that enclose the current position.
    pub switch_depth: usize,
    /// The height of the tallest expression so far in the current function or lambda.
    pub max_height: usize,
    /// How the current lambda uses the variables of enclosing scopes.
    pub captures: Captures,
    pub functions: FunctionTable<'s>,
    /// Charged for compiling regular expressions and interpolated expressions.
    pub budget: &'s mut Budget,
}

impl<'s> Parser<'s> {
    pub fn new(tokens: Vec<Token<'s>>, language: &'s Language, budget: &'s mut Budget) -> Self {
        let scope = Scope::default();
        let functions = FunctionTable::default();
        Parser {
            tokens,
            position: 0,
            depth: 0,
            language,
            scope,
            loop_depth: 0,
            switch_depth: 0,
            max_height: 0,
            captures: Captures::default(),
            functions,
            budget,
        }
    }

    pub fn program(mut self) -> InterpResult<Program> {
        let mut body = Vec::new();
        while self.peek().kind != TokenKind::End {
            if !self.eat(";") && !self.import()? && !self.function()? {
                body.push(self.statement()?);
            }
        }
        Ok(Program { body, slots: self.scope.leave_frame(), functions: self.functions.finish()? })
    }

    /// Parses an expression that is interpolated in a string, at `offset` in the script.
    pub fn embedded_expression(&mut self, code: &'s str, offset: usize) -> InterpResult<Expr> {
        self.budget.charge_steps(code.len() * STEPS_PER_BYTE)?;
        let outer_tokens =
            std::mem::replace(&mut self.tokens, tokenize(code, offset, self.language));
        let outer_position = std::mem::take(&mut self.position);
        let expr = self.expression()?;
        if self.peek().kind != TokenKind::End {
            return Err(self.unexpected("[}]"));
        }
        (self.tokens, self.position) = (outer_tokens, outer_position);
        Ok(expr)
    }

    /// Skips a Groovy `import`, if one comes next. Every supported class is available without one.
    fn import(&mut self) -> InterpResult<bool> {
        if !self.at("import") || self.lookahead(1).kind != TokenKind::Identifier {
            return Ok(false);
        }
        self.advance();
        self.identifier()?;
        while self.eat(".") && !self.eat("*") {
            self.identifier()?;
        }
        Ok(true)
    }

    pub fn peek(&self) -> Token<'s> {
        self.lookahead(0)
    }

    pub fn lookahead(&self, distance: usize) -> Token<'s> {
        self.tokens[(self.position + distance).min(self.tokens.len() - 1)]
    }

    pub fn advance(&mut self) -> Token<'s> {
        let token = self.peek();
        self.position += 1;
        token
    }

    /// Whether the next token is this word or symbol. A string literal never matches, because its
    /// text includes the quotes.
    pub fn at(&self, text: &str) -> bool {
        self.peek().text == text
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.at(text);
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, text: &str) -> InterpResult<()> {
        if self.eat(text) { Ok(()) } else { Err(self.unexpected(&format!("[{text}]"))) }
    }

    /// Consumes any identifier, including a keyword.
    pub fn identifier(&mut self) -> InterpResult<Token<'s>> {
        if self.peek().kind == TokenKind::Identifier {
            Ok(self.advance())
        } else {
            Err(self.unexpected("a name"))
        }
    }

    /// Consumes an identifier that can name a variable.
    pub fn name(&mut self) -> InterpResult<Token<'s>> {
        if is_name(self.peek()) { Ok(self.advance()) } else { Err(self.unexpected("a name")) }
    }

    pub fn unexpected(&self, expected: &str) -> Fault {
        let Token { kind, text, offset, .. } = self.peek();
        let message = match kind {
            TokenKind::End => format!("expected {expected} but the script ends"),
            TokenKind::Invalid if text.starts_with(['\'', '"']) => {
                "the string is never closed".into()
            }
            TokenKind::Invalid if text.starts_with("/*") => "the comment is never closed".into(),
            TokenKind::Invalid if text.starts_with('/') => {
                "the regular expression is never closed".into()
            }
            _ => format!("expected {expected} but found [{text}]"),
        };
        Fault::illegal_argument(message).at(offset)
    }

    /// Runs `parse` one nesting level deeper. Every recursive cycle in the grammar passes through
    /// here, which bounds the parser's stack.
    pub fn nested<T>(
        &mut self,
        parse: impl FnOnce(&mut Self) -> InterpResult<T>,
    ) -> InterpResult<T> {
        if self.depth == MAX_DEPTH {
            return Err(nested_too_deeply().at(self.peek().offset));
        }
        self.depth += 1;
        let parsed = parse(self)?;
        self.depth -= 1;
        Ok(parsed)
    }

    /// Runs `parse` in a new block scope.
    pub fn scoped<T>(
        &mut self,
        parse: impl FnOnce(&mut Self) -> InterpResult<T>,
    ) -> InterpResult<T> {
        let block_start = self.scope.open_block();
        let parsed = parse(self)?;
        self.scope.close_block(block_start);
        Ok(parsed)
    }

    /// Parses comma-separated items, up to and including `close`.
    pub fn comma_separated<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> InterpResult<T>,
    ) -> InterpResult<Vec<T>> {
        let mut items = Vec::new();
        while !self.at(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                break;
            }
        }
        self.expect(close)?;
        Ok(items)
    }

    /// Parses a type, if one comes next and `follows` accepts the tokens after it. Otherwise
    /// consumes nothing.
    pub fn type_followed_by(&mut self, follows: impl FnOnce(&Self) -> bool) -> Option<Type> {
        Type::by_name(self.peek().text)?;
        let start = self.position;
        let ty = self.type_name().ok().filter(|_| follows(self));
        if ty.is_none() {
            self.position = start;
        }
        ty
    }

    /// Parses `(Type)`, if that comes next.
    pub fn cast(&mut self) -> Option<Type> {
        if !self.eat("(") {
            return None;
        }
        let ty = self.type_followed_by(|next| next.at(")"));
        self.position = if ty.is_some() { self.position + 1 } else { self.position - 1 };
        ty
    }

    pub fn type_name(&mut self) -> InterpResult<Type> {
        let name = self.identifier()?;
        let mut ty = Type::by_name(name.text).ok_or_else(|| unknown_class(name))?;
        self.skip_type_arguments()?;
        while self.at("[") && self.lookahead(1).text == "]" {
            self.position += 2;
            ty = ty.array();
        }
        Ok(ty)
    }

    /// Skips type arguments, as in `List<String>`. Groovy allows them, and ignores them.
    pub fn skip_type_arguments(&mut self) -> InterpResult<()> {
        let mut open = usize::from(self.eat("<"));
        while open > 0 {
            let token = self.peek();
            match token.text {
                "<" => open += 1,
                ">" | ">>" | ">>>" if token.text.len() <= open => open -= token.text.len(),
                "," | "." | "?" | "[" | "]" => {}
                _ if token.kind == TokenKind::Identifier => {}
                _ => return Err(self.unexpected("[>]")),
            }
            self.advance();
        }
        Ok(())
    }
}

/// The error for a class that the library does not have.
pub fn unknown_class(name: Token<'_>) -> Fault {
    Fault::illegal_argument(format!("unknown class [{}]", name.text)).at(name.offset)
}

/// Whether `token` can name a variable: an identifier that is neither a keyword nor a type.
pub fn is_name(token: Token<'_>) -> bool {
    token.kind == TokenKind::Identifier
        && !KEYWORDS.contains(&token.text)
        && Type::by_name(token.text).is_none()
}
