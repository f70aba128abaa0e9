//! Statements and the flow of control.

use super::{Machine, groovy};
use crate::data::{Exception, Object, Side, Value};
use crate::error::{ASSERTION, Fault, Outcome};
use crate::syntax::ast::{Expr, Handler, Local, Loop, Stmt, StmtKind};

/// What it costs to word a fault and to catch it.
const CATCH_STEPS: usize = 10;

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

    pub fn execute(&mut self, stmt: &'a Stmt) -> Outcome<Flow> {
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
            StmtKind::Return(value) => {
                self.result = value.as_ref().map(|value| self.eval(value)).transpose()?;
                Ok(Flow::Return)
            }
            StmtKind::Throw(exception) => self.throw(exception),
            StmtKind::Try { body, handlers, finally } => {
                self.attempt(body, handlers, finally.as_deref())
            }
            StmtKind::Switch { subject, cases } => self.switch(subject, cases),
            StmtKind::Assert { condition, message } => self.assert(condition, message.as_ref()),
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
        let mut list = match self.eval(over)? {
            Value::Map(map) => self.heap.new_view(map, Side::Entries)?.collection()?,
            other => other.collection().map_err(|fault| fault.at(over.offset))?,
        };
        // The body may change a map as it likes: the loop goes over the fields that it had.
        if self.heap.is_view(list) {
            let items = self.heap.copy_items(list)?;
            list = self.heap.new_list(items)?;
        }
        let len = self.heap.len(list)?;
        for index in 0..len {
            let item = self.heap.item(list, index)?.unwrap_or_default();
            self.set_local(local, item)?;
            if let Some(flow) = self.execute(body)?.after_loop() {
                return Ok(flow);
            }
            self.heap.expect_len(list, len)?;
        }
        Ok(Flow::Next)
    }

    fn switch(
        &mut self,
        subject: &'a Expr,
        cases: &'a [(Option<Expr>, Vec<Stmt>)],
    ) -> Outcome<Flow> {
        let (subject, mut start) = (self.eval(subject)?, cases.len());
        for (position, (label, _)) in cases.iter().enumerate() {
            self.heap.budget.step()?;
            let Some(label) = label else {
                start = position;
                continue;
            };
            let label = self.eval(label)?;
            if groovy::is_case(self.heap, self.run, &label, &subject)? {
                start = position;
                break;
            }
        }
        for (_, body) in &cases[start..] {
            self.heap.budget.step()?;
            match self.block(body)? {
                Flow::Next => {}
                Flow::Break => break,
                other => return Ok(other),
            }
        }
        Ok(Flow::Next)
    }

    fn attempt(
        &mut self,
        body: &'a Stmt,
        handlers: &'a [Handler],
        finally: Option<&'a Stmt>,
    ) -> Outcome<Flow> {
        let outcome = self.execute(body).or_else(|fault| self.handle(fault, handlers));
        // A `finally` that returns would swallow a limit, as no `catch` can.
        let is_fatal = outcome.as_ref().is_err_and(|fault| !fault.is_a("throwable"));
        match finally.filter(|_| !is_fatal).map(|finally| self.execute(finally)).transpose()? {
            None | Some(Flow::Next) => outcome,
            Some(flow) => Ok(flow),
        }
    }

    fn handle(&mut self, fault: Fault, handlers: &'a [Handler]) -> Outcome<Flow> {
        for handler in handlers {
            self.heap.budget.spend(CATCH_STEPS + handler.classes.len())?;
            if handler.classes.iter().any(|class| fault.is_a(class)) {
                let class = self.heap.new_text(fault.class())?;
                let message = self.heap.new_text(fault.message())?.into();
                let caught =
                    self.heap.new_object(Object::Exception(Exception { class, message }))?;
                self.set_local(handler.local, caught)?;
                return self.execute(&handler.body);
            }
        }
        Err(fault)
    }

    fn throw(&mut self, exception: &'a Expr) -> Outcome<Flow> {
        let exception = self.eval(exception)?;
        Err(self.heap.fault(&exception)?)
    }

    fn assert(&mut self, condition: &'a Expr, message: Option<&'a Expr>) -> Outcome<Flow> {
        if self.test(condition)? {
            return Ok(Flow::Next);
        }
        let message = message.map_or(Ok("assertion failed".into()), |it| self.eval(it))?;
        Err(Fault::new(ASSERTION, &*self.heap.display(&message)?))
    }
}
