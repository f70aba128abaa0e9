//! Expressions, whose operands are evaluated from left to right.

use super::{Machine, operator};
use crate::data::{Fields, Value};
use crate::error::Outcome;
use crate::library::{Builtin, Call, Method};
use crate::syntax::ast::{Expr, ExprKind, Infix, Link};

impl<'a> Machine<'_, 'a> {
    pub fn eval(&mut self, expr: &'a Expr) -> Outcome<Value<'a>> {
        self.compute(&expr.kind).map_err(|fault| fault.at(expr.offset))
    }

    pub fn test(&mut self, condition: &'a Expr) -> Outcome<bool> {
        self.eval(condition)?.bool().map_err(|fault| fault.at(condition.offset))
    }

    fn compute(&mut self, kind: &'a ExprKind) -> Outcome<Value<'a>> {
        self.heap.budget.step()?;
        match kind {
            ExprKind::Literal(literal) => Ok(literal.value()),
            ExprKind::List(items) => self.list(items),
            ExprKind::Map(pairs) => self.map(pairs),
            ExprKind::Ctx => Ok(self.ctx.into()),
            ExprKind::Params => Ok(self.params.into()),
            ExprKind::Read(place) => self.read(place),
            ExprKind::Assign { place, op, value } => self.assign(place, *op, value),
            ExprKind::Increment { place, by, yields_old } => {
                self.increment(place, *by, *yields_old)
            }
            ExprKind::Unary(op, operand) => operator::unary(*op, self.eval(operand)?),
            ExprKind::Chain(first, links) => self.chain(first, links),
            ExprKind::Conditional { condition, then, otherwise } => {
                let chosen = if self.test(condition)? { then } else { otherwise };
                self.eval(chosen)
            }
            ExprKind::Call { receiver, method, args, null_safe } => match self.eval(receiver)? {
                Value::Null if *null_safe => Ok(Value::Null),
                this => self.call_method(method, this, args),
            },
            ExprKind::Static(builtin, args) => self.call(*builtin, Value::Null, args),
        }
    }

    fn eval_all(&mut self, exprs: &'a [Expr]) -> Outcome<Vec<Value<'a>>> {
        let mut values = Vec::with_capacity(exprs.len());
        for expr in exprs {
            values.push(self.eval(expr)?);
        }
        Ok(values)
    }

    fn list(&mut self, items: &'a [Expr]) -> Outcome<Value<'a>> {
        let items = self.eval_all(items)?;
        Ok(self.heap.new_list(items)?.into())
    }

    fn map(&mut self, pairs: &'a [(Expr, Expr)]) -> Outcome<Value<'a>> {
        let map = self.heap.new_map(Fields::with_capacity(pairs.len()))?;
        for (key, value) in pairs {
            let (key, value) = (self.eval(key)?, self.eval(value)?);
            let key = self.heap.key(&key)?;
            self.heap.put(map, key, value)?;
        }
        Ok(map.into())
    }

    fn chain(&mut self, first: &'a Expr, links: &'a [Link]) -> Outcome<Value<'a>> {
        let mut value = self.eval(first)?;
        for link in links {
            value = self.link(value, link).map_err(|fault| fault.at(link.offset))?;
        }
        Ok(value)
    }

    fn link(&mut self, left: Value<'a>, link: &'a Link) -> Outcome<Value<'a>> {
        // Charged even when the operand is skipped, since a chain can be long.
        self.heap.budget.step()?;
        match link.op {
            Infix::And => Ok((left.bool()? && self.test(&link.operand)?).into()),
            Infix::Or => Ok((left.bool()? || self.test(&link.operand)?).into()),
            Infix::Elvis if left.is_null() => self.eval(&link.operand),
            Infix::Elvis => Ok(left),
            Infix::Binary(op) => {
                let right = self.eval(&link.operand)?;
                operator::binary(self.heap, op, left, right)
            }
        }
    }

    fn call_method(
        &mut self,
        method: &Method,
        this: Value<'a>,
        args: &'a [Expr],
    ) -> Outcome<Value<'a>> {
        self.call(method.on(&this)?, this, args)
    }

    fn call(&mut self, builtin: Builtin, this: Value<'a>, args: &'a [Expr]) -> Outcome<Value<'a>> {
        let args = self.eval_all(args)?;
        Call { heap: self.heap, this: &this, args: &args }.run(builtin)
    }
}
