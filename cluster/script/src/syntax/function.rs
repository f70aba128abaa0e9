//! Parses functions, lambdas and closures.

use std::collections::BTreeMap;

use super::ast::{Expr, ExprKind, FunctionDef, LValue, Local, Stmt, StmtKind};
use super::lexer::{Token, TokenKind};
use super::parser::{Parser, is_name};
use super::typing;
use crate::data::Type;
use crate::error::{Fault, InterpResult};

/// A script's functions. A function can be used before its definition, so uses are checked at the
/// end of the parse.
#[derive(Default)]
pub struct FunctionTable<'s> {
    defined: BTreeMap<Box<str>, Vec<FunctionDef>>,
    /// Each use of a function, with its number of arguments, or `None` for a method reference.
    used: Vec<(Token<'s>, Option<usize>)>,
}

/// How a lambda, including any lambdas nested in it, uses the variables of enclosing scopes.
#[derive(Default)]
pub struct Captures {
    pub reads: bool,
    pub assigns: bool,
}

impl<'s> FunctionTable<'s> {
    pub fn record_use(&mut self, name: Token<'s>, arity: Option<usize>) {
        self.used.push((name, arity));
    }

    pub fn finish(self) -> InterpResult<BTreeMap<Box<str>, Vec<FunctionDef>>> {
        match self.used.iter().find(|(name, arity)| !self.has(name.text, *arity)) {
            None => Ok(self.defined),
            Some((name, arity)) => {
                let arity = arity.map(|it| format!(" with [{it}] arguments")).unwrap_or_default();
                Err(Fault::illegal_argument(format!("unknown function [{}]{arity}", name.text))
                    .at(name.offset))
            }
        }
    }

    /// Returns a function's result type, or `def` if the function has not been defined yet.
    pub fn result_type(&self, name: &str, arity: usize) -> Type {
        let mut overloads = self.defined.get(name).into_iter().flatten();
        overloads.find(|it| it.params.len() == arity).map_or(Type::DEF, |it| it.result_type)
    }

    fn has(&self, name: &str, arity: Option<usize>) -> bool {
        let mut overloads = self.defined.get(name).into_iter().flatten();
        overloads.any(|definition| arity.is_none_or(|arity| arity == definition.params.len()))
    }
}

impl Parser<'_> {
    /// Parses a function, if one comes next.
    pub fn function(&mut self) -> InterpResult<bool> {
        let is_header = |parser: &Self| is_name(parser.peek()) && parser.lookahead(1).text == "(";
        let result_type = match self.eat("void") {
            true => Some(Type::DEF),
            false => self.type_followed_by(is_header),
        };
        let Some(result_type) = result_type else { return Ok(false) };
        let name = self.name()?;

        // A function cannot see the script's top-level variables.
        let script_scope = std::mem::take(&mut self.scope);
        let definition = self.function_def(|parser| {
            parser.expect("(")?;
            Ok((parser.comma_separated(")", Self::parameter)?, parser.braced_block()?))
        })?;
        self.scope = script_scope;

        if self.functions.has(name.text, Some(definition.params.len())) {
            let message = format!("function [{}] is already defined", name.text);
            return Err(Fault::illegal_argument(message).at(name.offset));
        }
        let overloads = self.functions.defined.entry(name.text.into()).or_default();
        overloads.push(FunctionDef { result_type, ..definition });
        Ok(true)
    }

    /// Whether `x ->` or `(x, y) ->` comes next.
    pub fn at_lambda(&self) -> bool {
        if !self.at("(") {
            return is_name(self.peek()) && self.lookahead(1).text == "->";
        }
        let end = self.end_of_parameters(1);
        self.lookahead(end).text == ")" && self.lookahead(end + 1).text == "->"
    }

    pub fn lambda(&mut self) -> InterpResult<ExprKind> {
        let definition = self.function_def(|parser| {
            let params = match parser.eat("(") {
                true => parser.comma_separated(")", Self::parameter)?,
                false => vec![parser.parameter()?],
            };
            parser.expect("->")?;
            if parser.at("{") {
                return Ok((params, parser.braced_block()?));
            }
            let offset = parser.peek().offset;
            Ok((params, Stmt { kind: StmtKind::Expr(parser.expression()?), offset }))
        });
        definition.map(ExprKind::Lambda)
    }

    /// Groovy's `{ a, b -> ... }`, or `{ ... }` with the parameter `it`.
    pub fn closure(&mut self) -> InterpResult<Expr> {
        let offset = self.advance().offset;
        let has_implicit_param = self.lookahead(self.end_of_parameters(0)).text != "->";
        let definition = self.function_def(|parser| {
            let params = match has_implicit_param {
                true => vec![parser.scope.declare("it", Type::DEF)?],
                false => parser.comma_separated("->", Self::parameter)?,
            };
            let kind = StmtKind::Block(parser.statements()?);
            parser.expect("}")?;
            Ok((params, Stmt { kind, offset }))
        })?;
        Expr::new(
            ExprKind::Lambda(FunctionDef {
                has_implicit_param,
                captures_values: false,
                ..definition
            }),
            offset,
        )
    }

    /// Returns the lookahead distance of the first token, from `start` on, that cannot be part of a
    /// parameter list.
    fn end_of_parameters(&self, start: usize) -> usize {
        let ends = |distance: &usize| {
            let token = self.lookahead(*distance);
            token.kind != TokenKind::Identifier
                && !matches!(token.text, "," | "[" | "]" | "<" | ">")
        };
        (start..).find(ends).unwrap_or(start)
    }

    fn parameter(&mut self) -> InterpResult<Local> {
        let ty = self.declared_type()?.unwrap_or(Type::DEF);
        self.declare(ty)
    }

    /// Parses parameters and a body in a frame of their own.
    fn function_def(
        &mut self,
        parse: impl FnOnce(&mut Self) -> InterpResult<(Vec<Local>, Stmt)>,
    ) -> InterpResult<FunctionDef> {
        // The body has its own context. For example, a `break` in it cannot refer to an enclosing
        // loop.
        let outside = (self.loop_depth, self.switch_depth, self.max_height);
        (self.loop_depth, self.switch_depth, self.max_height) = (0, 0, 0);
        let outer = std::mem::take(&mut self.captures);

        self.scope.enter_frame();
        let (params, mut body) = self.nested(parse)?;
        return_last_value(&mut body);
        let slots = self.scope.leave_frame();
        let height = self.max_height;

        (self.loop_depth, self.switch_depth, self.max_height) = outside;
        let captures_values = self.captures.reads && !self.captures.assigns;
        self.captures.reads |= outer.reads;
        self.captures.assigns |= outer.assigns;
        Ok(FunctionDef {
            params,
            captures_values,
            has_implicit_param: false,
            result_type: Type::DEF,
            body,
            slots,
            height,
        })
    }
}

/// Makes the value of a function's last statement its result, by rewriting that statement as a
/// `return`.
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
                let offset = value.offset;
                let height = value.height + 1;
                let kind =
                    Box::new(ExprKind::Assign { lvalue: LValue::Local(*local), op: None, value });
                stmt.kind = StmtKind::Return(Some(Expr { kind, offset, height }));
            }
        }
        kind => {
            *kind = match std::mem::replace(kind, StmtKind::Break) {
                StmtKind::Expr(mut expr) => {
                    typing::mark_target_typed(&mut expr);
                    StmtKind::Return(Some(expr))
                }
                other => other,
            }
        }
    }
}
