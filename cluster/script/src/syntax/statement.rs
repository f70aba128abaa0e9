//! Statements, by recursive descent.

use super::ast::{Expr, ExprKind, Handler, Local, Loop, Stmt, StmtKind};
use super::lexer::{Kind, Token};
use super::parser::{Parser, is_name, unknown_class};
use super::typing;
use crate::data::{Kind as ValueKind, Type};
use crate::error::{Fault, Outcome, is_exception, snake_case};

impl Parser<'_> {
    /// Statements up to a closing brace, or to the next label of a `switch`.
    pub fn statements(&mut self) -> Outcome<Vec<Stmt>> {
        let mut body = Vec::new();
        while !self.at("}") && !self.at_label() && self.peek().kind != Kind::End {
            if !self.eat(";") {
                body.push(self.statement()?);
            }
        }
        Ok(body)
    }

    pub fn statement(&mut self) -> Outcome<Stmt> {
        let token = self.peek();
        let parse = match token.text {
            "{" => Self::block,
            "if" => Self::if_ladder,
            "while" => Self::while_loop,
            "for" => Self::for_loop,
            "try" => Self::try_catch,
            "switch" if self.ahead(1).text == "(" => Self::switch,
            _ => Self::terminated,
        };
        Ok(Stmt { kind: self.nested(parse)?, offset: token.offset })
    }

    fn block(&mut self) -> Outcome<StmtKind> {
        self.expect("{")?;
        let body = self.scoped(Self::statements)?;
        self.expect("}")?;
        Ok(StmtKind::Block(body))
    }

    /// A block that belongs to a keyword, and so is no further level of nesting.
    pub fn braces(&mut self) -> Outcome<Stmt> {
        Ok(Stmt { offset: self.peek().offset, kind: self.block()? })
    }

    /// The body of a branch or loop.
    fn body(&mut self) -> Outcome<Stmt> {
        if self.at("{") { self.braces() } else { self.scoped(Self::statement) }
    }

    fn loop_body(&mut self) -> Outcome<Stmt> {
        self.loops += 1;
        let body = self.body()?;
        self.loops -= 1;
        Ok(body)
    }

    /// `keyword (condition)`.
    fn condition(&mut self, keyword: &str) -> Outcome<Expr> {
        self.expect(keyword)?;
        self.expect("(")?;
        let condition = self.expression()?;
        self.expect(")")?;
        Ok(condition)
    }

    fn if_ladder(&mut self) -> Outcome<StmtKind> {
        let mut branches = Vec::new();
        loop {
            branches.push((self.condition("if")?, self.body()?));
            if self.at(";") && self.ahead(1).text == "else" {
                self.advance();
            }
            if !self.eat("else") {
                return Ok(StmtKind::If { branches, otherwise: None });
            }
            if !self.at("if") {
                return Ok(StmtKind::If { branches, otherwise: Some(Box::new(self.body()?)) });
            }
        }
    }

    fn while_loop(&mut self) -> Outcome<StmtKind> {
        let condition = Some(self.condition("while")?);
        let body = self.loop_body()?;
        let looped = Loop { setup: None, condition, tests_first: true, advance: vec![], body };
        Ok(StmtKind::Loop(Box::new(looped)))
    }

    fn do_loop(&mut self) -> Outcome<StmtKind> {
        self.expect("do")?;
        let body = self.loop_body()?;
        let condition = Some(self.condition("while")?);
        let looped = Loop { setup: None, condition, tests_first: false, advance: vec![], body };
        Ok(StmtKind::Loop(Box::new(looped)))
    }

    fn for_loop(&mut self) -> Outcome<StmtKind> {
        self.expect("for")?;
        self.expect("(")?;
        let offset = self.peek().offset;
        let ty = self.declared_type()?;
        self.scoped(|parser| {
            if is_name(parser.peek()) && matches!(parser.ahead(1).text, ":" | "in") {
                return parser.for_each(ty.unwrap_or(Type::DEF));
            }
            let setup = match ty {
                Some(ty) => Some(parser.declaration(ty)?),
                None if parser.at(";") => None,
                None => Some(StmtKind::Expr(parser.expression()?)),
            };
            parser.counted_loop(setup.map(|kind| Stmt { kind, offset }))
        })
    }

    fn for_each(&mut self, ty: Type) -> Outcome<StmtKind> {
        let name = self.name()?;
        self.advance();
        let over = self.expression()?;
        self.expect(")")?;
        let local = self.scope.declare(name.text, ty).map_err(|fault| fault.at(name.offset))?;
        Ok(StmtKind::ForEach { local, over, body: Box::new(self.loop_body()?) })
    }

    fn counted_loop(&mut self, setup: Option<Stmt>) -> Outcome<StmtKind> {
        self.expect(";")?;
        let condition = if self.at(";") { None } else { Some(self.expression()?) };
        self.expect(";")?;
        let advance = self.separated(")", Self::expression)?;
        let body = self.loop_body()?;
        Ok(StmtKind::Loop(Box::new(Loop { setup, condition, tests_first: true, advance, body })))
    }

    fn try_catch(&mut self) -> Outcome<StmtKind> {
        self.expect("try")?;
        let (body, mut handlers) = (Box::new(self.braces()?), Vec::new());
        while self.eat("catch") {
            handlers.push(self.scoped(Self::handler)?);
        }
        let finally = if self.eat("finally") { Some(Box::new(self.braces()?)) } else { None };
        if handlers.is_empty() && finally.is_none() {
            return Err(self.unexpected("[catch]"));
        }
        Ok(StmtKind::Try { body, handlers, finally })
    }

    /// What follows `catch`. Groovy may leave out the class.
    fn handler(&mut self) -> Outcome<Handler> {
        self.expect("(")?;
        let mut classes = Vec::new();
        while self.ahead(1).text != ")" {
            let class = self.word()?;
            if !is_exception(class.text) {
                return Err(unknown_class(class));
            }
            classes.push(snake_case(class.text));
            self.eat("|");
        }
        if classes.is_empty() {
            classes.push("exception".into());
        }
        let local = self.declare(Type::DEF)?;
        self.expect(")")?;
        Ok(Handler { classes, local, body: self.braces()? })
    }

    fn switch(&mut self) -> Outcome<StmtKind> {
        let (subject, mut cases) = (self.condition("switch")?, Vec::new());
        self.expect("{")?;
        self.switches += 1;
        while self.at_label() {
            let label = if self.advance().text == "case" { Some(self.expression()?) } else { None };
            self.expect(":")?;
            cases.push((label, self.scoped(Self::statements)?));
        }
        self.switches -= 1;
        self.expect("}")?;
        Ok(StmtKind::Switch { subject, cases })
    }

    fn at_label(&self) -> bool {
        self.switches > 0 && (self.at("case") || self.at("default"))
    }

    /// A statement that Java would end with a semicolon.
    fn terminated(&mut self) -> Outcome<StmtKind> {
        let kind = match self.peek().text {
            ";" => Ok(StmtKind::Block(Vec::new())),
            "do" => self.do_loop(),
            "break" => self.jump(StmtKind::Break),
            "continue" => self.jump(StmtKind::Continue),
            "return" => self.return_statement(),
            "throw" => self.throw(),
            "assert" => self.assert(),
            _ => self.declaration_or_expression(),
        }?;
        if !self.at_statement_end() {
            return Err(self.unexpected("[;]"));
        }
        self.eat(";");
        Ok(kind)
    }

    fn at_statement_end(&self) -> bool {
        let next = self.peek();
        next.starts_line || next.kind == Kind::End || matches!(next.text, ";" | "}" | "else")
    }

    fn jump(&mut self, jump: StmtKind) -> Outcome<StmtKind> {
        let Token { text, offset, .. } = self.advance();
        if self.loops == 0 && (text == "continue" || self.switches == 0) {
            return Err(Fault::illegal(format!("[{text}] is outside a loop")).at(offset));
        }
        Ok(jump)
    }

    fn return_statement(&mut self) -> Outcome<StmtKind> {
        self.expect("return")?;
        Ok(StmtKind::Return(if self.at_statement_end() {
            None
        } else {
            Some(self.typed_expression()?)
        }))
    }

    /// An expression whose value goes to a variable or a result.
    fn typed_expression(&mut self) -> Outcome<Expr> {
        let mut expr = self.expression()?;
        typing::expect_type(&mut expr);
        Ok(expr)
    }

    fn throw(&mut self) -> Outcome<StmtKind> {
        self.expect("throw")?;
        self.expression().map(StmtKind::Throw)
    }

    fn assert(&mut self) -> Outcome<StmtKind> {
        self.expect("assert")?;
        let condition = self.expression()?;
        let message = if self.eat(":") || self.eat(",") { Some(self.expression()?) } else { None };
        Ok(StmtKind::Assert { condition, message })
    }

    fn declaration_or_expression(&mut self) -> Outcome<StmtKind> {
        match self.declared_type()? {
            Some(ty) => self.declaration(ty),
            None => self.expression().map(StmtKind::Expr),
        }
    }

    /// The type that opens a declaration, if one starts here.
    pub fn declared_type(&mut self) -> Outcome<Option<Type>> {
        let is_final = self.ahead(1).kind == Kind::Word && self.eat("final");
        let (first, second) = (self.peek(), self.ahead(1));
        // Two names in a row can only be meant as a declaration, of a type that does not exist.
        if is_name(first) && is_name(second) && !second.starts_line && second.text != "as" {
            return Err(unknown_class(first));
        }
        let ty = self.type_before(|next| next.peek().kind == Kind::Word);
        Ok(ty.or(is_final.then_some(Type::DEF)))
    }

    /// Declares the name that comes next.
    pub fn declare(&mut self, ty: Type) -> Outcome<Local> {
        let name = self.name()?;
        self.scope.declare(name.text, ty).map_err(|fault| fault.at(name.offset))
    }

    fn declaration(&mut self, ty: Type) -> Outcome<StmtKind> {
        let mut variables = vec![self.variable(ty)?];
        while self.eat(",") {
            variables.push(self.variable(ty)?);
        }
        Ok(StmtKind::Declare(variables))
    }

    fn variable(&mut self, ty: Type) -> Outcome<(Local, Option<Expr>)> {
        let name = self.name()?;
        if self.at("(") {
            let message = "a function must be defined outside any block";
            return Err(Fault::illegal(message).at(name.offset));
        }
        let value = if self.eat("=") { Some(self.typed_expression()?) } else { None };
        if let Some(value) = &value
            && let ExprKind::Literal(literal) = &*value.kind
            && let Err(fault) = ty.accept(literal.value())
        {
            let groovy_converts = matches!(ty.kind(), Some(ValueKind::String | ValueKind::Boolean))
                || literal.value().is_numeric();
            if !(groovy_converts && self.dialect.is_groovy()) {
                return Err(fault.at(value.offset));
            }
        }
        let local = self.scope.declare(name.text, ty).map_err(|fault| fault.at(name.offset))?;
        Ok((local, value))
    }
}
