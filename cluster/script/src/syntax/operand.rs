//! Parses operands: literals and names, with the field accesses, subscripts and calls that follow
//! them.

use super::ast::{BinaryOp, Expr, ExprKind, InfixOp, LValue, Literal, MethodRefTarget};
use super::lexer::{Token, TokenKind};
use super::literal;
use super::parser::{Parser, is_name, unknown_class};
use crate::data::Type;
use crate::error::{Fault, InterpResult, is_exception, snake_case};
use crate::library::{CONSTANT, Class, Method, static_result_type};

impl Parser<'_> {
    pub fn operand(&mut self) -> InterpResult<Expr> {
        let mut expr = self.primary()?;
        loop {
            let token = self.peek();
            expr = match token.text {
                "." | "?." => self.member(expr),
                // At the start of a line, `[` begins a list literal in the next statement.
                "[" if !token.starts_line => self.element(expr),
                "*." => Expr::new(ExprKind::Spread(expr, self.name_after_symbol()?), token.offset),
                "::" => Expr::new(
                    ExprKind::MethodRef(MethodRefTarget::Value(expr), self.name_after_symbol()?),
                    token.offset,
                ),
                _ => return Ok(expr),
            }?;
        }
    }

    /// Skips a symbol, and returns the identifier that follows it.
    fn name_after_symbol(&mut self) -> InterpResult<Box<str>> {
        self.advance();
        Ok(self.identifier()?.text.into())
    }

    fn member(&mut self, object: Expr) -> InterpResult<Expr> {
        let null_safe = self.advance().text == "?.";
        let token = self.peek();
        let name = match token.kind {
            // Groovy allows a quoted name, for a key that is not an identifier.
            TokenKind::StringLiteral => {
                match self.atom().map_err(|fault| fault.at(token.offset))? {
                    ExprKind::Literal(Literal::Text(name)) => name,
                    _ if null_safe => {
                        return Err(
                            Fault::illegal_argument("[?.] needs a constant name").at(token.offset)
                        );
                    }
                    template => {
                        let key = Expr::new(template, token.offset)?;
                        return Expr::new(
                            ExprKind::Read(LValue::Index { object, key }),
                            token.offset,
                        );
                    }
                }
            }
            _ => self.identifier()?.text.into(),
        };

        if !self.at("(") && !self.at_closure() {
            return Expr::new(
                ExprKind::Read(LValue::Field { object, name, null_safe }),
                token.offset,
            );
        }
        let args = self.arguments()?;
        let method = Method::find(&name, args.len());
        let method = method.ok_or_else(|| unknown_method(&name, args.len()).at(token.offset))?;
        Expr::new(ExprKind::MethodCall { receiver: object, method, args, null_safe }, token.offset)
    }

    fn element(&mut self, object: Expr) -> InterpResult<Expr> {
        let offset = self.advance().offset;
        let mut key = self.expression()?;
        self.expect("]")?;

        // A subscript that ends in a range operator, as in `list[1..3]`, is a slice.
        if let ExprKind::Chain(_, links) = &mut *key.kind
            && let Some(InfixOp::Binary(BinaryOp::Range { inclusive })) =
                links.last().map(|it| it.op)
            && let Some(last) = links.pop()
        {
            let parts = [object, key, last.operand];
            return Expr::new(ExprKind::Slice { parts, inclusive }, offset);
        }
        Expr::new(ExprKind::Read(LValue::Index { object, key }), offset)
    }

    /// Parses a call's arguments. In Groovy, a final closure argument can follow the parentheses,
    /// or replace them.
    fn arguments(&mut self) -> InterpResult<Vec<Expr>> {
        let mut args = Vec::new();
        if !self.at_closure() {
            self.expect("(")?;
            args = self.comma_separated(")", Self::expression)?;
        }
        if self.at_closure() {
            args.push(self.closure()?);
        }
        Ok(args)
    }

    fn at_closure(&self) -> bool {
        self.at("{") && !self.peek().starts_line
    }

    fn primary(&mut self) -> InterpResult<Expr> {
        let token = self.peek();
        let kind = match token.text {
            "(" => return self.parenthesized(),
            "{" => return self.closure(),
            "[" => self.collection(),
            "new" => self.new_expression(),
            _ => self.atom(),
        };
        Expr::new(kind.map_err(|fault| fault.at(token.offset))?, token.offset)
    }

    fn parenthesized(&mut self) -> InterpResult<Expr> {
        self.expect("(")?;
        let inner = self.expression()?;
        self.expect(")")?;
        Ok(inner)
    }

    fn atom(&mut self) -> InterpResult<ExprKind> {
        let token = self.peek();
        let literal = match (token.kind, token.text) {
            (TokenKind::Integer, text) => literal::integer(text, false)?,
            (TokenKind::Decimal, text) => literal::decimal(text)?,
            (TokenKind::StringLiteral | TokenKind::Regex, text) if self.is_template(text) => {
                self.advance();
                return self.template(token);
            }
            (TokenKind::StringLiteral, text) => {
                Literal::Text(literal::unescape(literal::between_quotes(text))?)
            }
            (TokenKind::Regex, _) => {
                return literal::pattern(self.advance().text, self.budget).map(ExprKind::Pattern);
            }
            (_, "null") => Literal::Null,
            (_, "true") => Literal::Bool(true),
            (_, "false") => Literal::Bool(false),
            _ => return self.resolve_name(),
        };
        self.advance();
        Ok(ExprKind::Literal(literal))
    }

    /// Whether a token is a Groovy string that may have interpolations. In Groovy, `/text/` is also
    /// such a string, which methods accept as a pattern.
    fn is_template(&self, token: &str) -> bool {
        let is_slashy = token.starts_with('/') && token.ends_with('/');
        (is_slashy || (token.starts_with('"') && token.contains('$'))) && self.language.is_groovy()
    }

    /// Resolves a name. A declared variable takes precedence, then `ctx` and `params`, and then a
    /// class. Any other name is a function if it is called, and otherwise a script parameter.
    fn resolve_name(&mut self) -> InterpResult<ExprKind> {
        let (name, next) = (self.peek(), self.lookahead(1));
        let is_call = next.text == "(" && !next.starts_line;
        let local = self.scope.find(name.text);
        self.captures.reads |= local.is_some_and(|local| local.frames_up > 0);
        let kind = match (name.text, local, Class::by_name(name.text)) {
            (_, Some(local), _) if is_call => {
                self.advance();
                return Ok(ExprKind::ClosureCall(local, self.arguments()?));
            }
            (_, Some(local), _) => ExprKind::Read(LValue::Local(local)),
            ("ctx", ..) => ExprKind::Ctx,
            ("params", ..) => ExprKind::Params,
            (.., class) if next.text == "::" => return self.method_ref(class),
            (.., Some(class)) if next.text == "." => return self.static_member(class),
            _ if looks_like_class(name) && next.text == "." => return Err(unknown_class(name)),
            _ if !is_name(name) => return Err(self.unexpected("an expression")),
            _ if is_call => {
                self.advance();
                let args = self.arguments()?;
                self.functions.record_use(name, Some(args.len()));
                let result = self.functions.result_type(name.text, args.len());
                return Ok(ExprKind::FunctionCall(name.text.into(), args, result));
            }
            _ => ExprKind::Read(LValue::Param(name.text.into())),
        };
        self.advance();
        Ok(kind)
    }

    fn method_ref(&mut self, class: Option<&'static Class>) -> InterpResult<ExprKind> {
        let owner = self.advance();
        self.expect("::")?;
        let name = self.identifier()?;
        if owner.text == "this" {
            self.functions.record_use(name, None);
            return Ok(ExprKind::MethodRef(MethodRefTarget::Script, name.text.into()));
        }
        if class.is_none() && Type::by_name(owner.text).is_none() {
            return Err(unknown_class(owner));
        }
        if !class.is_some_and(|class| class.has_static_method(name.text))
            && !Method::exists(name.text)
        {
            return Err(Fault::illegal_argument(format!(
                "unknown method [{}::{}]",
                owner.text, name.text
            )));
        }
        Ok(ExprKind::MethodRef(MethodRefTarget::Class(class), name.text.into()))
    }

    fn static_member(&mut self, class: &Class) -> InterpResult<ExprKind> {
        let owner = self.advance().text;
        let name = self.name_after_symbol()?;
        if self.at("(") {
            return self.static_call(class, owner, &name);
        }
        if let Some((kind, name)) = class.variant(&name) {
            return Ok(ExprKind::Literal(Literal::Enum(kind, name)));
        }
        let unknown = || Fault::illegal_argument(format!("unknown constant [{owner}.{name}]"));
        Ok(ExprKind::StaticCall(
            class.static_method(&name, CONSTANT).ok_or_else(unknown)?,
            Vec::new(),
            static_result_type(owner, &name),
        ))
    }

    fn new_expression(&mut self) -> InterpResult<ExprKind> {
        self.expect("new")?;
        let name = self.identifier()?;
        if self.at("[") {
            return self.array(Type::by_name(name.text).ok_or_else(|| unknown_class(name))?);
        }
        if is_exception(name.text) {
            return Ok(ExprKind::NewException(snake_case(name.text), self.arguments()?));
        }
        let class = Class::by_name(name.text).ok_or_else(|| unknown_class(name))?;
        self.skip_type_arguments()?;
        self.static_call(class, name.text, "new")
    }

    /// Parses what follows `new T`: either `[] {a, b}`, or sizes in brackets.
    fn array(&mut self, ty: Type) -> InterpResult<ExprKind> {
        if self.lookahead(1).text == "]" {
            ["[", "]", "{"].iter().try_for_each(|symbol| self.expect(symbol))?;
            return self
                .comma_separated("}", Self::expression)
                .map(|items| ExprKind::ArrayLiteral(ty, items));
        }
        let mut sizes = Vec::new();
        while self.eat("[") {
            sizes.push(self.expression()?);
            self.expect("]")?;
        }
        Ok(ExprKind::NewArray(ty, sizes))
    }

    fn static_call(&mut self, class: &Class, owner: &str, name: &str) -> InterpResult<ExprKind> {
        let args = self.arguments()?;
        let unknown = || unknown_method(&format!("{owner}.{name}"), args.len());
        Ok(ExprKind::StaticCall(
            class.static_method(name, args.len()).ok_or_else(unknown)?,
            args,
            static_result_type(owner, name),
        ))
    }

    /// Parses `[a, b]`, `[k: v]` or `[:]`. The token after the first expression distinguishes a
    /// list from a map.
    fn collection(&mut self) -> InterpResult<ExprKind> {
        self.expect("[")?;
        if self.eat(":") {
            return self.expect("]").map(|()| ExprKind::Map(Vec::new()));
        }
        let (mut items, mut pairs) = (Vec::new(), Vec::new());
        self.comma_separated("]", |parser| {
            let first = if parser.at_bare_key() {
                let key = parser.advance();
                Expr::new(ExprKind::Literal(Literal::Text(key.text.into())), key.offset)?
            } else {
                parser.expression()?
            };
            if items.is_empty() && (parser.at(":") || !pairs.is_empty()) {
                parser.expect(":")?;
                pairs.push((first, parser.expression()?));
            } else {
                items.push(first);
            }
            Ok(())
        })?;
        Ok(if pairs.is_empty() { ExprKind::List(items) } else { ExprKind::Map(pairs) })
    }

    /// Whether the next token is an unquoted string key, as in `[name: 1]`. In Groovy, any
    /// identifier is. In Painless, only an undeclared one is, since it could have no other meaning.
    fn at_bare_key(&self) -> bool {
        let key = self.peek();
        let has_value = || {
            self.scope.find(key.text).is_some()
                || matches!(key.text, "null" | "true" | "false" | "ctx" | "params")
        };
        key.kind == TokenKind::Identifier
            && self.lookahead(1).text == ":"
            && (!has_value() || self.language.is_groovy())
    }
}

/// Whether an undeclared name is probably a class. It is then reported at compile time as an
/// unknown class, rather than at run time as a missing parameter.
fn looks_like_class(name: Token<'_>) -> bool {
    name.kind == TokenKind::Identifier && name.text.starts_with(char::is_uppercase)
}

fn unknown_method(name: &str, arity: usize) -> Fault {
    Fault::illegal_argument(format!("unknown method [{name}] with [{arity}] arguments"))
}
