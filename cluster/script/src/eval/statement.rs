//! Executes statements.

use super::{Evaluator, groovy};
use crate::data::{Exception, Object, Value, ViewKind};
use crate::error::{ASSERTION, Fault, InterpResult};
use crate::syntax::ast::{CatchClause, Expr, Local, Loop, Stmt, StmtKind};

/// The cost of formatting a fault's message and catching it.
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
    /// Given the flow out of a loop's body, returns the flow out of the loop, or `None` if the loop
    /// continues.
    fn after_loop(self) -> Option<Flow> {
        match self {
            Flow::Next | Flow::Continue => None,
            Flow::Break => Some(Flow::Next),
            Flow::Return => Some(Flow::Return),
        }
    }
}

impl<'a> Evaluator<'_, 'a> {
    pub fn block(&mut self, body: &'a [Stmt]) -> InterpResult<Flow> {
        for stmt in body {
            let flow = self.execute(stmt)?;
            if flow != Flow::Next {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    pub fn execute(&mut self, stmt: &'a Stmt) -> InterpResult<Flow> {
        self.execute_kind(&stmt.kind).map_err(|fault| fault.at(stmt.offset))
    }

    fn execute_kind(&mut self, kind: &'a StmtKind) -> InterpResult<Flow> {
        self.heap.budget.charge_step()?;
        match kind {
            StmtKind::Expr(expr) => self.eval(expr).map(|_| Flow::Next),
            StmtKind::Declare(variables) => self.declare(variables),
            StmtKind::Block(body) => self.block(body),
            StmtKind::If { branches, otherwise } => self.execute_if(branches, otherwise.as_deref()),
            StmtKind::Loop(loop_stmt) => self.execute_loop(loop_stmt),
            StmtKind::ForEach { local, iterable, body } => self.for_each(*local, iterable, body),
            StmtKind::Break => Ok(Flow::Break),
            StmtKind::Continue => Ok(Flow::Continue),
            StmtKind::Return(value) => {
                self.result = value.as_ref().map(|value| self.eval(value)).transpose()?;
                Ok(Flow::Return)
            }
            StmtKind::Throw(exception) => self.throw(exception),
            StmtKind::Try { body, handlers, finally } => {
                self.execute_try(body, handlers, finally.as_deref())
            }
            StmtKind::Switch { subject, cases } => self.switch(subject, cases),
            StmtKind::Assert { condition, message } => self.assert(condition, message.as_ref()),
        }
    }

    fn declare(&mut self, variables: &'a [(Local, Option<Expr>)]) -> InterpResult<Flow> {
        for (local, value) in variables {
            let value = match value {
                Some(value) => self.eval(value)?,
                None => self.heap.budget.charge_step().map(|()| local.ty.default_value())?,
            };
            self.set_local(*local, value)?;
        }
        Ok(Flow::Next)
    }

    fn execute_if(
        &mut self,
        branches: &'a [(Expr, Stmt)],
        otherwise: Option<&'a Stmt>,
    ) -> InterpResult<Flow> {
        for (condition, body) in branches {
            if self.eval_condition(condition)? {
                return self.execute(body);
            }
        }
        otherwise.map_or(Ok(Flow::Next), |body| self.execute(body))
    }

    fn execute_loop(&mut self, loop_stmt: &'a Loop) -> InterpResult<Flow> {
        if let Some(init) = &loop_stmt.init {
            self.execute(init)?;
        }
        let mut unconditional = !loop_stmt.tests_first;
        while unconditional
            || loop_stmt.condition.as_ref().map_or(Ok(true), |c| self.eval_condition(c))?
        {
            if let Some(flow) = self.execute(&loop_stmt.body)?.after_loop() {
                return Ok(flow);
            }
            for expr in &loop_stmt.update {
                self.eval(expr)?;
            }
            unconditional = false;
        }
        Ok(Flow::Next)
    }

    fn for_each(&mut self, local: Local, iterable: &'a Expr, body: &'a Stmt) -> InterpResult<Flow> {
        let mut list = match self.eval(iterable)? {
            Value::Map(map) => self.heap.new_view(map, ViewKind::Entries)?.collection()?,
            other => other.collection().map_err(|fault| fault.at(iterable.offset))?,
        };

        // Iterate over a snapshot of a map, so that the body is free to modify the map.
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
            self.heap.check_len(list, len)?;
        }
        Ok(Flow::Next)
    }

    fn switch(
        &mut self,
        subject: &'a Expr,
        cases: &'a [(Option<Expr>, Vec<Stmt>)],
    ) -> InterpResult<Flow> {
        // Find the first matching case. `default` applies only if none matches, wherever it
        // appears.
        let subject = self.eval(subject)?;
        let mut start = cases.len();
        for (position, (label, _)) in cases.iter().enumerate() {
            self.heap.budget.charge_step()?;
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

        // Fall through the cases from there until a `break`.
        for (_, body) in &cases[start..] {
            self.heap.budget.charge_step()?;
            match self.block(body)? {
                Flow::Next => {}
                Flow::Break => break,
                other => return Ok(other),
            }
        }
        Ok(Flow::Next)
    }

    fn execute_try(
        &mut self,
        body: &'a Stmt,
        handlers: &'a [CatchClause],
        finally: Option<&'a Stmt>,
    ) -> InterpResult<Flow> {
        let result = self.execute(body).or_else(|fault| self.execute_catch(fault, handlers));

        // Skip `finally` after an uncatchable fault, such as an exceeded limit. Otherwise a
        // `return` inside it could swallow the fault.
        let is_fatal = result.as_ref().is_err_and(|fault| !fault.is_caught_by("throwable"));
        match finally.filter(|_| !is_fatal).map(|finally| self.execute(finally)).transpose()? {
            None | Some(Flow::Next) => result,
            Some(flow) => Ok(flow),
        }
    }

    fn execute_catch(&mut self, fault: Fault, handlers: &'a [CatchClause]) -> InterpResult<Flow> {
        for handler in handlers {
            self.heap.budget.charge_steps(CATCH_STEPS + handler.classes.len())?;
            if handler.classes.iter().any(|class| fault.is_caught_by(class)) {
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

    fn throw(&mut self, exception: &'a Expr) -> InterpResult<Flow> {
        let exception = self.eval(exception)?;
        Err(self.heap.exception_to_fault(&exception)?)
    }

    fn assert(&mut self, condition: &'a Expr, message: Option<&'a Expr>) -> InterpResult<Flow> {
        if self.eval_condition(condition)? {
            return Ok(Flow::Next);
        }
        let message = message.map_or(Ok("assertion failed".into()), |it| self.eval(it))?;
        Err(Fault::new(ASSERTION, &*self.heap.display(&message)?))
    }
}
