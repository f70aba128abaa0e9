//! Functions, lambdas and closures.

use std::collections::BTreeMap;

use super::ast::{Expr, ExprKind, Local, Place, Routine, Stmt, StmtKind};
use super::lexer::{Kind, Token};
use super::parser::{Parser, is_name};
use super::typing;
use crate::data::Type;
use crate::error::{Fault, Outcome};

/// A script's functions. One may be used before it is defined, so uses are checked at the end.
#[derive(Default)]
pub struct Functions<'s> {
    defined: BTreeMap<Box<str>, Vec<Routine>>,
    /// Each with its number of arguments, unless it is a reference.
    used: Vec<(Token<'s>, Option<usize>)>,
}

/// How a lambda, or one within it, uses variables that it does not declare.
#[derive(Default)]
pub struct Captures {
    pub reads: bool,
    pub assigns: bool,
}

impl<'s> Functions<'s> {
    pub fn note_use(&mut self, name: Token<'s>, arity: Option<usize>) {
        self.used.push((name, arity));
    }

    pub fn finish(self) -> Outcome<BTreeMap<Box<str>, Vec<Routine>>> {
        match self.used.iter().find(|(name, arity)| !self.has(name.text, *arity)) {
            None => Ok(self.defined),
            Some((name, arity)) => {
                let arity = arity.map(|it| format!(" with [{it}] arguments")).unwrap_or_default();
                Err(Fault::illegal(format!("unknown function [{}]{arity}", name.text))
                    .at(name.offset))
            }
        }
    }

    /// The type that a function returns, if it is defined by now.
    pub fn result(&self, name: &str, arity: usize) -> Type {
        let mut routines = self.defined.get(name).into_iter().flatten();
        routines.find(|it| it.params.len() == arity).map_or(Type::DEF, |it| it.result)
    }

    fn has(&self, name: &str, arity: Option<usize>) -> bool {
        let mut routines = self.defined.get(name).into_iter().flatten();
        routines.any(|routine| arity.is_none_or(|arity| arity == routine.params.len()))
    }
}

impl Parser<'_> {
    /// Parses a function, if one comes next.
    pub fn function(&mut self) -> Outcome<bool> {
        let is_header = |parser: &Self| is_name(parser.peek()) && parser.ahead(1).text == "(";
        let result = match self.eat("void") {
            true => Some(Type::DEF),
            false => self.type_before(is_header),
        };
        let Some(result) = result else { return Ok(false) };
        let name = self.name()?;
        // A function sees none of the script's variables.
        let script = std::mem::take(&mut self.scope);
        let routine = self.routine(|parser| {
            parser.expect("(")?;
            Ok((parser.separated(")", Self::parameter)?, parser.braces()?))
        })?;
        self.scope = script;
        if self.functions.has(name.text, Some(routine.params.len())) {
            let message = format!("function [{}] is already defined", name.text);
            return Err(Fault::illegal(message).at(name.offset));
        }
        let overloads = self.functions.defined.entry(name.text.into()).or_default();
        overloads.push(Routine { result, ..routine });
        Ok(true)
    }

    /// Whether `x ->` or `(x, y) ->` comes next.
    pub fn at_lambda(&self) -> bool {
        if !self.at("(") {
            return is_name(self.peek()) && self.ahead(1).text == "->";
        }
        let end = self.end_of_parameters(1);
        self.ahead(end).text == ")" && self.ahead(end + 1).text == "->"
    }

    pub fn lambda(&mut self) -> Outcome<ExprKind> {
        let routine = self.routine(|parser| {
            let params = match parser.eat("(") {
                true => parser.separated(")", Self::parameter)?,
                false => vec![parser.parameter()?],
            };
            parser.expect("->")?;
            if parser.at("{") {
                return Ok((params, parser.braces()?));
            }
            let offset = parser.peek().offset;
            Ok((params, Stmt { kind: StmtKind::Expr(parser.expression()?), offset }))
        });
        routine.map(ExprKind::Lambda)
    }

    /// Groovy's `{ a, b -> ... }`, or `{ ... }` with the parameter `it`.
    pub fn closure(&mut self) -> Outcome<Expr> {
        let offset = self.advance().offset;
        let is_implicit = self.ahead(self.end_of_parameters(0)).text != "->";
        let routine = self.routine(|parser| {
            let params = match is_implicit {
                true => vec![parser.scope.declare("it", Type::DEF)?],
                false => parser.separated("->", Self::parameter)?,
            };
            let kind = StmtKind::Block(parser.statements()?);
            parser.expect("}")?;
            Ok((params, Stmt { kind, offset }))
        })?;
        Expr::new(
            ExprKind::Lambda(Routine { is_implicit, captures_values: false, ..routine }),
            offset,
        )
    }

    /// The distance to the first token from `start` on that cannot be part of a parameter list.
    fn end_of_parameters(&self, start: usize) -> usize {
        let ends = |distance: &usize| {
            let token = self.ahead(*distance);
            token.kind != Kind::Word && !matches!(token.text, "," | "[" | "]" | "<" | ">")
        };
        (start..).find(ends).unwrap_or(start)
    }

    fn parameter(&mut self) -> Outcome<Local> {
        let ty = self.declared_type()?.unwrap_or(Type::DEF);
        self.declare(ty)
    }

    /// Parses parameters and a body in a frame of their own.
    fn routine(
        &mut self,
        parse: impl FnOnce(&mut Self) -> Outcome<(Vec<Local>, Stmt)>,
    ) -> Outcome<Routine> {
        let outside = (self.loops, self.switches, self.tallest);
        (self.loops, self.switches, self.tallest) = (0, 0, 0);
        let outer = std::mem::take(&mut self.captures);
        self.scope.enter();
        let (params, mut body) = self.nested(parse)?;
        return_last_value(&mut body);
        let (slots, height) = (self.scope.leave(), self.tallest);
        (self.loops, self.switches, self.tallest) = outside;
        let captures_values = self.captures.reads && !self.captures.assigns;
        self.captures.reads |= outer.reads;
        self.captures.assigns |= outer.assigns;
        Ok(Routine {
            params,
            captures_values,
            is_implicit: false,
            result: Type::DEF,
            body,
            slots,
            height,
        })
    }
}

/// A routine that ends with an expression returns its value.
fn return_last_value(stmt: &mut Stmt) {
    match &mut stmt.kind {
        StmtKind::Block(body) => body.last_mut().into_iter().for_each(return_last_value),
        StmtKind::If { branches, otherwise } => {
            let bodies = branches.iter_mut().map(|(_, body)| body);
            bodies.chain(otherwise.as_deref_mut()).for_each(return_last_value);
        }
        StmtKind::Try { body, handlers, .. } => {
            let bodies = handlers.iter_mut().map(|handler| &mut handler.body);
            bodies.chain([&mut **body]).for_each(return_last_value);
        }
        StmtKind::Switch { cases, .. } => {
            let last = cases.len().saturating_sub(1);
            for (position, (_, body)) in cases.iter_mut().enumerate() {
                match &mut body[..] {
                    [.., value, Stmt { kind: StmtKind::Break, .. }] => return_last_value(value),
                    [.., value] if position == last => return_last_value(value),
                    _ => {}
                }
            }
        }
        StmtKind::Declare(variables) => {
            if let [(local, value)] = &mut variables[..]
                && let Some(value) = value.take()
            {
                let (offset, height) = (value.offset, value.height + 1);
                let kind =
                    Box::new(ExprKind::Assign { place: Place::Local(*local), op: None, value });
                stmt.kind = StmtKind::Return(Some(Expr { kind, offset, height }));
            }
        }
        kind => {
            *kind = match std::mem::replace(kind, StmtKind::Break) {
                StmtKind::Expr(mut expr) => {
                    typing::expect_type(&mut expr);
                    StmtKind::Return(Some(expr))
                }
                other => other,
            }
        }
    }
}
