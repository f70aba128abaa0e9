//! Parses statements by recursive descent.

use super::ast::{CatchClause, Expr, ExprKind, Local, Loop, Stmt, StmtKind};
use super::lexer::{Token, TokenKind};
use super::parser::{Parser, is_name, unknown_class};
use super::typing;
use crate::data::{Type, ValueKind};
use crate::error::{Fault, InterpResult, is_exception, snake_case};

impl Parser<'_> {
    /// Parses statements up to a closing brace, or up to the next label of a `switch`.
    pub fn statements(&mut self) -> InterpResult<Vec<Stmt>> {
        let mut body = Vec::new();
        while !self.at("}") && !self.at_label() && self.peek().kind != TokenKind::End {
            if !self.eat(";") {
                body.push(self.statement()?);
            }
        }
        Ok(body)
    }

    pub fn statement(&mut self) -> InterpResult<Stmt> {
        let token = self.peek();
        let parse = match token.text {
            "{" => Self::block,
            "if" => Self::if_statement,
            "while" => Self::while_loop,
            "for" => Self::for_loop,
            "try" => Self::try_catch,
            "switch" if self.lookahead(1).text == "(" => Self::switch,
            _ => Self::simple_statement,
        };
        Ok(Stmt { kind: self.nested(parse)?, offset: token.offset })
    }

    fn block(&mut self) -> InterpResult<StmtKind> {
        self.expect("{")?;
        let body = self.scoped(Self::statements)?;
        self.expect("}")?;
        Ok(StmtKind::Block(body))
    }

    /// Parses a block that is part of another statement, and so does not count as an extra level of
    /// nesting.
    pub fn braced_block(&mut self) -> InterpResult<Stmt> {
        Ok(Stmt { offset: self.peek().offset, kind: self.block()? })
    }

    /// Parses the body of a branch or a loop.
    fn body(&mut self) -> InterpResult<Stmt> {
        if self.at("{") { self.braced_block() } else { self.scoped(Self::statement) }
    }

    fn loop_body(&mut self) -> InterpResult<Stmt> {
        self.loop_depth += 1;
        let body = self.body()?;
        self.loop_depth -= 1;
        Ok(body)
    }

    /// Parses `keyword (condition)`.
    fn condition(&mut self, keyword: &str) -> InterpResult<Expr> {
        self.expect(keyword)?;
        self.expect("(")?;
        let condition = self.expression()?;
        self.expect(")")?;
        Ok(condition)
    }

    fn if_statement(&mut self) -> InterpResult<StmtKind> {
        let mut branches = Vec::new();
        loop {
            branches.push((self.condition("if")?, self.body()?));
            if self.at(";") && self.lookahead(1).text == "else" {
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

    fn while_loop(&mut self) -> InterpResult<StmtKind> {
        let condition = Some(self.condition("while")?);
        let body = self.loop_body()?;
        let loop_stmt = Loop { init: None, condition, tests_first: true, update: vec![], body };
        Ok(StmtKind::Loop(Box::new(loop_stmt)))
    }

    fn do_loop(&mut self) -> InterpResult<StmtKind> {
        self.expect("do")?;
        let body = self.loop_body()?;
        let condition = Some(self.condition("while")?);
        let loop_stmt = Loop { init: None, condition, tests_first: false, update: vec![], body };
        Ok(StmtKind::Loop(Box::new(loop_stmt)))
    }

    fn for_loop(&mut self) -> InterpResult<StmtKind> {
        self.expect("for")?;
        self.expect("(")?;
        let offset = self.peek().offset;
        let ty = self.declared_type()?;
        self.scoped(|parser| {
            if is_name(parser.peek()) && matches!(parser.lookahead(1).text, ":" | "in") {
                return parser.for_each(ty.unwrap_or(Type::DEF));
            }
            let init = match ty {
                Some(ty) => Some(parser.declaration(ty)?),
                None if parser.at(";") => None,
                None => Some(StmtKind::Expr(parser.expression()?)),
            };
            parser.counted_loop(init.map(|kind| Stmt { kind, offset }))
        })
    }

    fn for_each(&mut self, ty: Type) -> InterpResult<StmtKind> {
        let name = self.name()?;
        self.advance();
        let iterable = self.expression()?;
        self.expect(")")?;
        let local = self.scope.declare(name.text, ty).map_err(|fault| fault.at(name.offset))?;
        Ok(StmtKind::ForEach { local, iterable, body: Box::new(self.loop_body()?) })
    }

    fn counted_loop(&mut self, init: Option<Stmt>) -> InterpResult<StmtKind> {
        self.expect(";")?;
        let condition = if self.at(";") { None } else { Some(self.expression()?) };
        self.expect(";")?;
        let update = self.comma_separated(")", Self::expression)?;
        let body = self.loop_body()?;
        Ok(StmtKind::Loop(Box::new(Loop { init, condition, tests_first: true, update, body })))
    }

    fn try_catch(&mut self) -> InterpResult<StmtKind> {
        self.expect("try")?;
        let body = Box::new(self.braced_block()?);
        let mut handlers = Vec::new();
        while self.eat("catch") {
            handlers.push(self.scoped(Self::catch_clause)?);
        }
        let finally = if self.eat("finally") { Some(Box::new(self.braced_block()?)) } else { None };
        if handlers.is_empty() && finally.is_none() {
            return Err(self.unexpected("[catch]"));
        }
        Ok(StmtKind::Try { body, handlers, finally })
    }

    /// Parses what follows `catch`. In Groovy, the exception class is optional.
    fn catch_clause(&mut self) -> InterpResult<CatchClause> {
        self.expect("(")?;
        let mut classes = Vec::new();
        while self.lookahead(1).text != ")" {
            let class = self.identifier()?;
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
        Ok(CatchClause { classes, local, body: self.braced_block()? })
    }

    fn switch(&mut self) -> InterpResult<StmtKind> {
        let subject = self.condition("switch")?;
        let mut cases = Vec::new();
        self.expect("{")?;
        self.switch_depth += 1;
        while self.at_label() {
            let label = if self.advance().text == "case" { Some(self.expression()?) } else { None };
            self.expect(":")?;
            cases.push((label, self.scoped(Self::statements)?));
        }
        self.switch_depth -= 1;
        self.expect("}")?;
        Ok(StmtKind::Switch { subject, cases })
    }

    fn at_label(&self) -> bool {
        self.switch_depth > 0 && (self.at("case") || self.at("default"))
    }

    /// Parses a statement that Java would terminate with a semicolon.
    fn simple_statement(&mut self) -> InterpResult<StmtKind> {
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
        next.starts_line || next.kind == TokenKind::End || matches!(next.text, ";" | "}" | "else")
    }

    fn jump(&mut self, jump: StmtKind) -> InterpResult<StmtKind> {
        let Token { text, offset, .. } = self.advance();
        if self.loop_depth == 0 && (text == "continue" || self.switch_depth == 0) {
            return Err(Fault::illegal_argument(format!("[{text}] is outside a loop")).at(offset));
        }
        Ok(jump)
    }

    fn return_statement(&mut self) -> InterpResult<StmtKind> {
        self.expect("return")?;
        Ok(StmtKind::Return(if self.at_statement_end() {
            None
        } else {
            Some(self.typed_expression()?)
        }))
    }

    /// Parses an expression whose value is assigned to a variable or returned, and so has a target
    /// type.
    fn typed_expression(&mut self) -> InterpResult<Expr> {
        let mut expr = self.expression()?;
        typing::mark_target_typed(&mut expr);
        Ok(expr)
    }

    fn throw(&mut self) -> InterpResult<StmtKind> {
        self.expect("throw")?;
        self.expression().map(StmtKind::Throw)
    }

    fn assert(&mut self) -> InterpResult<StmtKind> {
        self.expect("assert")?;
        let condition = self.expression()?;
        let message = if self.eat(":") || self.eat(",") { Some(self.expression()?) } else { None };
        Ok(StmtKind::Assert { condition, message })
    }

    fn declaration_or_expression(&mut self) -> InterpResult<StmtKind> {
        match self.declared_type()? {
            Some(ty) => self.declaration(ty),
            None => self.expression().map(StmtKind::Expr),
        }
    }

    /// Parses the type at the start of a declaration, if a declaration starts here.
    pub fn declared_type(&mut self) -> InterpResult<Option<Type>> {
        let is_final = self.lookahead(1).kind == TokenKind::Identifier && self.eat("final");
        let (first, second) = (self.peek(), self.lookahead(1));
        // Two names in a row can only be a declaration with an unknown type.
        if is_name(first) && is_name(second) && !second.starts_line && second.text != "as" {
            return Err(unknown_class(first));
        }
        let ty = self.type_followed_by(|next| next.peek().kind == TokenKind::Identifier);
        Ok(ty.or(is_final.then_some(Type::DEF)))
    }

    /// Declares the name that comes next.
    pub fn declare(&mut self, ty: Type) -> InterpResult<Local> {
        let name = self.name()?;
        self.scope.declare(name.text, ty).map_err(|fault| fault.at(name.offset))
    }

    fn declaration(&mut self, ty: Type) -> InterpResult<StmtKind> {
        let mut variables = vec![self.variable(ty)?];
        while self.eat(",") {
            variables.push(self.variable(ty)?);
        }
        Ok(StmtKind::Declare(variables))
    }

    fn variable(&mut self, ty: Type) -> InterpResult<(Local, Option<Expr>)> {
        let name = self.name()?;
        if self.at("(") {
            let message = "a function must be defined outside any block";
            return Err(Fault::illegal_argument(message).at(name.offset));
        }
        let value = if self.eat("=") { Some(self.typed_expression()?) } else { None };

        // Reject a literal of the wrong type at compile time, unless Groovy would convert it.
        if let Some(value) = &value
            && let ExprKind::Literal(literal) = &*value.kind
            && let Err(fault) = ty.convert_implicitly(literal.value())
        {
            let groovy_converts = matches!(ty.kind(), Some(ValueKind::String | ValueKind::Boolean))
                || literal.value().is_numeric();
            if !(groovy_converts && self.language.is_groovy()) {
                return Err(fault.at(value.offset));
            }
        }

        // Declare the variable last, so that it is not in scope in its own initialiser.
        let local = self.scope.declare(name.text, ty).map_err(|fault| fault.at(name.offset))?;
        Ok((local, value))
    }
}
