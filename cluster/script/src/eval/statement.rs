//! Statements and the flow of control.

use super::Machine;
use crate::data::Value;
use crate::error::{ASSERTION, CONCURRENT_MODIFICATION, Fault, Outcome};
use crate::syntax::ast::{Expr, Local, Loop, Stmt, StmtKind};

/// Where control goes after a statement.
#[derive(PartialEq)]
pub enum Flow {
    Next,
    Break,
    Continue,
    Return,
}

impl Flow {
    /// Where control goes after the loop, if a round that ended this way ends the loop.
    fn after_loop(self) -> Option<Flow> {
        match self {
            Flow::Next | Flow::Continue => None,
            Flow::Break => Some(Flow::Next),
            Flow::Return => Some(Flow::Return),
        }
    }
}

impl<'a> Machine<'_, 'a> {
    pub fn block(&mut self, body: &'a [Stmt]) -> Outcome<Flow> {
        for stmt in body {
            let flow = self.execute(stmt)?;
            if flow != Flow::Next {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    fn execute(&mut self, stmt: &'a Stmt) -> Outcome<Flow> {
        self.perform(&stmt.kind).map_err(|fault| fault.at(stmt.offset))
    }

    fn perform(&mut self, kind: &'a StmtKind) -> Outcome<Flow> {
        self.heap.budget.step()?;
        match kind {
            StmtKind::Expr(expr) => self.eval(expr).map(|_| Flow::Next),
            StmtKind::Declare(variables) => self.declare(variables),
            StmtKind::Block(body) => self.block(body),
            StmtKind::If { branches, otherwise } => self.branch(branches, otherwise.as_deref()),
            StmtKind::Loop(looped) => self.repeat(looped),
            StmtKind::ForEach { local, over, body } => self.for_each(*local, over, body),
            StmtKind::Break => Ok(Flow::Break),
            StmtKind::Continue => Ok(Flow::Continue),
            StmtKind::Return(None) => Ok(Flow::Return),
            StmtKind::Return(Some(expr)) => self.eval(expr).map(|_| Flow::Return),
            StmtKind::Throw { class, message } => self.throw(class, message.as_ref(), class),
            StmtKind::Assert { condition, message } => match self.test(condition)? {
                true => Ok(Flow::Next),
                false => self.throw(ASSERTION, message.as_ref(), "assertion failed"),
            },
        }
    }

    fn declare(&mut self, variables: &'a [(Local, Option<Expr>)]) -> Outcome<Flow> {
        for (local, value) in variables {
            let value = match value {
                Some(value) => self.eval(value)?,
                None => self.heap.budget.step().map(|()| local.ty.initial())?,
            };
            self.set_local(*local, value)?;
        }
        Ok(Flow::Next)
    }

    fn branch(
        &mut self,
        branches: &'a [(Expr, Stmt)],
        otherwise: Option<&'a Stmt>,
    ) -> Outcome<Flow> {
        for (condition, body) in branches {
            if self.test(condition)? {
                return self.execute(body);
            }
        }
        otherwise.map_or(Ok(Flow::Next), |body| self.execute(body))
    }

    fn repeat(&mut self, looped: &'a Loop) -> Outcome<Flow> {
        if let Some(setup) = &looped.setup {
            self.execute(setup)?;
        }
        let mut unconditional = !looped.tests_first;
        while unconditional || looped.condition.as_ref().map_or(Ok(true), |c| self.test(c))? {
            if let Some(flow) = self.execute(&looped.body)?.after_loop() {
                return Ok(flow);
            }
            for expr in &looped.advance {
                self.eval(expr)?;
            }
            unconditional = false;
        }
        Ok(Flow::Next)
    }

    fn for_each(&mut self, local: Local, over: &'a Expr, body: &'a Stmt) -> Outcome<Flow> {
        let list = match self.eval(over)? {
            Value::Map(map) => self.heap.entry_set(map)?,
            other => other.list().map_err(|fault| fault.at(over.offset))?,
        };
        let len = self.heap.len(list)?;
        for index in 0..len {
            let item = self.heap.item(list, index)?.unwrap_or_default();
            self.set_local(local, item)?;
            if let Some(flow) = self.execute(body)?.after_loop() {
                return Ok(flow);
            }
            // To go on would skip or repeat items without a sign.
            if self.heap.len(list)? != len {
                let message = "the list changed size during a loop over it";
                return Err(Fault::new(CONCURRENT_MODIFICATION, message));
            }
        }
        Ok(Flow::Next)
    }

    fn throw(&mut self, class: &str, message: Option<&'a Expr>, default: &str) -> Outcome<Flow> {
        let Some(message) = message else { return Err(Fault::new(class, default)) };
        let message = self.eval(message)?;
        Err(Fault::new(class, &*self.heap.display(&message)?))
    }
}
