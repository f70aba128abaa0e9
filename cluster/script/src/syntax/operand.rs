//! What operators apply to: literals, names, and the fields, elements and calls that follow them.

use super::ast::{Expr, ExprKind, Literal, Place};
use super::lexer::{Kind, Token};
use super::parser::{Parser, is_name};
use super::{literal, unsupported};
use crate::error::{Fault, Outcome};
use crate::library::{Class, Method};

impl Parser<'_> {
    pub fn operand(&mut self) -> Outcome<Expr> {
        let mut expr = self.primary()?;
        loop {
            expr = match self.peek().text {
                "." | "?." => self.member(expr),
                "[" => self.element(expr),
                _ => return Ok(expr),
            }?;
        }
    }

    fn member(&mut self, object: Expr) -> Outcome<Expr> {
        let null_safe = self.advance().text == "?.";
        let name = self.word()?;
        let kind = match self.peek().text {
            "(" => {
                let args = self.arguments()?;
                let method = Method::find(name.text, args.len());
                let method = method.ok_or_else(|| unsupported::method(name, args.len()))?;
                ExprKind::Call { receiver: object, method, args, null_safe }
            }
            "{" if !self.peek().starts_line => {
                return Err(unsupported::feature("closures", self.peek()));
            }
            _ => ExprKind::Read(Place::Field { object, name: name.text.into(), null_safe }),
        };
        Expr::new(kind, name.offset)
    }

    fn element(&mut self, object: Expr) -> Outcome<Expr> {
        let offset = self.advance().offset;
        let key = self.expression()?;
        self.expect("]")?;
        Expr::new(ExprKind::Read(Place::Index { object, key }), offset)
    }

    fn arguments(&mut self) -> Outcome<Vec<Expr>> {
        self.expect("(")?;
        self.separated(")", Self::expression)
    }

    fn primary(&mut self) -> Outcome<Expr> {
        let token = self.peek();
        let kind = match token.text {
            "(" => return self.parenthesized(),
            "[" => self.collection(),
            "new" => self.construction(),
            "/" | "/=" => Err(unsupported::feature(unsupported::REGEXES, token)),
            "{" => Err(unsupported::feature("closures", token)),
            _ => self.atom(),
        };
        Expr::new(kind.map_err(|fault| fault.at(token.offset))?, token.offset)
    }

    fn parenthesized(&mut self) -> Outcome<Expr> {
        self.expect("(")?;
        let inner = self.expression()?;
        self.expect(")")?;
        Ok(inner)
    }

    fn atom(&mut self) -> Outcome<ExprKind> {
        let token = self.peek();
        let literal = match (token.kind, token.text) {
            (Kind::Integer, text) => literal::integer(text, false)?,
            (Kind::Decimal, text) => literal::decimal(text)?,
            (Kind::Quoted, text) => literal::quoted(text)?,
            (_, "null") => Literal::Null,
            (_, "true") => Literal::Bool(true),
            (_, "false") => Literal::Bool(false),
            _ => return self.named(),
        };
        self.advance();
        Ok(ExprKind::Literal(literal))
    }

    /// Resolves a name: to a variable if one is declared, else to a class, else to a parameter.
    fn named(&mut self) -> Outcome<ExprKind> {
        let (name, next) = (self.peek(), self.ahead(1).text);
        let kind = match (name.text, self.scope.find(name.text), Class::named(name.text)) {
            ("ctx", ..) => ExprKind::Ctx,
            ("params", ..) => ExprKind::Params,
            (_, Some(local), _) => ExprKind::Read(Place::Local(local)),
            (_, _, Some(class)) if next == "." => return self.static_member(class),
            _ if !is_name(name) => return Err(self.unexpected("an expression")),
            _ if next == "(" => return Err(unsupported::feature("user functions", name)),
            _ if looks_like_class(name, next) => return Err(unsupported::class(name)),
            _ => ExprKind::Read(Place::Param(name.text.into())),
        };
        self.advance();
        Ok(kind)
    }

    fn static_member(&mut self, class: &Class) -> Outcome<ExprKind> {
        let owner = self.advance().text;
        self.expect(".")?;
        let name = self.word()?.text;
        if !self.at("(") {
            let unknown = || Fault::illegal(format!("unknown constant [{owner}.{name}]"));
            return Ok(ExprKind::Literal(Literal::Number(
                class.constant(name).ok_or_else(unknown)?,
            )));
        }
        self.static_call(class, owner, name)
    }

    fn construction(&mut self) -> Outcome<ExprKind> {
        self.expect("new")?;
        let name = self.word()?;
        if self.at("[") {
            return Err(unsupported::feature("array constructors", self.peek()));
        }
        if self.at(".") {
            return Err(unsupported::feature("qualified class names", name));
        }
        let class = Class::named(name.text).ok_or_else(|| unsupported::class(name))?;
        self.skip_type_arguments()?;
        self.static_call(class, name.text, "new")
    }

    fn static_call(&mut self, class: &Class, owner: &str, name: &str) -> Outcome<ExprKind> {
        let args = self.arguments()?;
        let arity = args.len();
        let builtin = class.function(name, arity).ok_or_else(|| {
            Fault::illegal(format!("unknown method [{owner}.{name}] with [{arity}] arguments"))
        })?;
        Ok(ExprKind::Static(builtin, args))
    }

    /// `[a, b]`, `[k: v]` or `[:]`. Which it is shows only after the first expression.
    fn collection(&mut self) -> Outcome<ExprKind> {
        self.expect("[")?;
        if self.eat(":") {
            return self.expect("]").map(|()| ExprKind::Map(Vec::new()));
        }
        let (mut items, mut pairs) = (Vec::new(), Vec::new());
        self.separated("]", |parser| {
            let first = parser.expression()?;
            if items.is_empty() && (parser.at(":") || !pairs.is_empty()) {
                parser.expect(":")?;
                pairs.push((map_key(first), parser.expression()?));
            } else {
                items.push(first);
            }
            Ok(())
        })?;
        Ok(if pairs.is_empty() { ExprKind::List(items) } else { ExprKind::Map(pairs) })
    }
}

/// An undeclared name means nothing to Painless, and in `[name: 1]` Groovy takes it as a string.
fn map_key(mut key: Expr) -> Expr {
    if let ExprKind::Read(Place::Param(name)) = &mut *key.kind {
        *key.kind = ExprKind::Literal(Literal::Text(std::mem::take(name)));
    }
    key
}

/// Whether an undeclared name is better reported now, as a class, than later as a parameter.
fn looks_like_class(name: Token<'_>, next: &str) -> bool {
    let is_qualifier = name.text == "java" || name.text.starts_with(char::is_uppercase);
    (is_qualifier && next == ".") || unsupported::is_listed_class(name)
}
