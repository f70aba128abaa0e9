//! Expressions, whose operands are evaluated from left to right.

use std::rc::Rc;

use super::{Frame, Function, Machine, operator};
use crate::data::{Exception, Object, Order, Type, Value};
use crate::error::{Fault, Outcome};
use crate::library::{self, Builtin, Call, Method};
use crate::syntax::ast::{Expr, ExprKind, Infix, Link, Local, Owner, Routine, UnaryOp};

impl<'a> Machine<'_, 'a> {
    pub fn eval(&mut self, expr: &'a Expr) -> Outcome<Value<'a>> {
        self.compute(&expr.kind).map_err(|fault| fault.at(expr.offset))
    }

    pub fn test(&mut self, condition: &'a Expr) -> Outcome<bool> {
        let value = self.eval(condition)?;
        self.heap.truth(&value).map_err(|fault| fault.at(condition.offset))
    }

    fn compute(&mut self, kind: &'a ExprKind) -> Outcome<Value<'a>> {
        self.heap.budget.step()?;
        match kind {
            ExprKind::Literal(literal) => Ok(literal.value()),
            ExprKind::List(items) => self.list(items),
            ExprKind::Map(pairs) => self.map(pairs),
            ExprKind::Ctx => Ok(self.run.ctx.into()),
            ExprKind::Params => Ok(self.run.params.into()),
            ExprKind::Read(place) => self.read(place),
            ExprKind::Assign { place, op, value } => self.assign(place, *op, value),
            ExprKind::Increment { place, by, yields_old } => {
                self.increment(place, *by, *yields_old)
            }
            ExprKind::Unary(op, operand) => self.unary(*op, operand),
            ExprKind::Chain(first, links) => self.chain(first, links),
            ExprKind::Conditional { condition, then, otherwise, ty, groovy_ty } => {
                let chosen = if self.test(condition)? { then } else { otherwise };
                let value = self.eval(chosen)?;
                Ok(promoted(value, if self.heap.groovy { *groovy_ty } else { *ty }))
            }
            ExprKind::Call { receiver, method, args, null_safe } => match self.eval(receiver)? {
                Value::Null if *null_safe => Ok(Value::Null),
                this => self.call_method(method, this, args),
            },
            ExprKind::Static(builtin, args, _) => self.call(*builtin, Value::Null, args),
            ExprKind::Invoke(name, args, _) => self.invoke(Function::Defined(name), args),
            ExprKind::Apply(local, args) => self.apply(*local, args),
            ExprKind::Lambda(routine) => self.lambda(routine),
            ExprKind::Reference(owner, name) => self.reference(owner, name),
            ExprKind::Pattern(pattern) => library::use_pattern(self.heap, pattern),
            ExprKind::PatternText(pattern) => {
                library::use_pattern(self.heap, pattern).map(|_| pattern.source().into())
            }
            ExprKind::Array(ty, sizes) => self.array(*ty, sizes),
            ExprKind::ArrayOf(element, items) => {
                self.eval_all(items).and_then(|items| self.heap.new_array(*element, items))
            }
            ExprKind::Template(parts) => self.template(parts),
            ExprKind::Exception(class, args) => self.exception(class, args),
            ExprKind::Spread(list, name) => self.spread(list, name),
            ExprKind::Slice { parts, inclusive } => self.slice(parts, *inclusive),
        }
    }

    fn unary(&mut self, op: UnaryOp, operand: &'a Expr) -> Outcome<Value<'a>> {
        let value = self.eval(operand)?;
        operator::unary(self.heap, op, value)
    }

    fn invoke(&mut self, function: Function<'a>, args: &'a [Expr]) -> Outcome<Value<'a>> {
        let args = self.eval_all(args)?;
        self.run.apply(self.heap, function, &args)
    }

    fn apply(&mut self, local: Local, args: &'a [Expr]) -> Outcome<Value<'a>> {
        let function = self.get_local(local);
        let function = self.heap.function(&function)?.clone();
        self.invoke(function, args)
    }

    fn lambda(&mut self, routine: &'a Routine) -> Outcome<Value<'a>> {
        let copies = routine.captures_values && !self.heap.groovy;
        // Otherwise the first lambda of a call keeps its variables for the rest of the run.
        if copies || Rc::strong_count(&self.frame) == 1 {
            self.heap.budget.allocate(size_of::<Frame>())?;
            self.heap.allocate_items(self.frame.slots.borrow().len())?;
        }
        let frame = if copies { Rc::new(Frame::clone(&self.frame)) } else { self.frame.clone() };
        self.heap.new_object(Object::Function(Function::Lambda(routine, frame)))
    }

    fn reference(&mut self, owner: &'a Owner, name: &'a str) -> Outcome<Value<'a>> {
        let function = match owner {
            Owner::Script => Function::Defined(name),
            Owner::Class(class) => Function::Unbound(*class, name),
            Owner::Value(object) => Function::Bound(self.eval(object)?, name),
        };
        self.heap.new_object(Object::Function(function))
    }

    fn array(&mut self, ty: Type, sizes: &'a [Expr]) -> Outcome<Value<'a>> {
        let sizes = self.eval_all(sizes)?;
        self.filled(ty, &sizes, 0)
    }

    fn filled(&mut self, ty: Type, sizes: &[Value<'a>], depth: usize) -> Outcome<Value<'a>> {
        let Some(size) = sizes.get(depth) else { return Ok(ty.initial()) };
        self.heap.budget.descend(depth)?;
        let size = usize::try_from(size.int()?);
        let size = size.map_err(|_| Fault::illegal("an array cannot have a negative size"))?;
        self.heap.scan_items(size)?;
        let items = (0..size).map(|_| self.filled(ty, sizes, depth + 1)).collect::<Outcome<_>>()?;
        self.heap.new_array(sizes[depth + 1..].iter().fold(ty, |ty, _| ty.array()), items)
    }

    fn template(&mut self, parts: &'a [Expr]) -> Outcome<Value<'a>> {
        let parts = self.eval_all(parts)?;
        Ok(self.heap.join(&parts, "")?.into())
    }

    fn exception(&mut self, class: &'a str, args: &'a [Expr]) -> Outcome<Value<'a>> {
        let message = self.eval_all(args)?.into_iter().next().unwrap_or_default();
        self.heap.new_object(Object::Exception(Exception { class: class.into(), message }))
    }

    fn spread(&mut self, list: &'a Expr, name: &str) -> Outcome<Value<'a>> {
        let list = self.eval(list)?;
        if list.is_null() {
            return Ok(list);
        }
        let mut items = self.heap.copy_items(list.collection()?)?;
        for item in items.iter_mut().filter(|item| !item.is_null()) {
            self.heap.budget.step()?;
            *item = self.field(item, name)?;
        }
        Ok(self.heap.new_list(items)?.into())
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
        let map =
            self.heap.new_map(if self.heap.groovy { Order::Insertion } else { Order::Hash })?;
        for (key, value) in pairs {
            let (key, value) = (self.eval(key)?, self.eval(value)?);
            self.heap.put(map, &key, value)?;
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
            Infix::And => Ok((self.heap.truth(&left)? && self.test(&link.operand)?).into()),
            Infix::Or => Ok((self.heap.truth(&left)? || self.test(&link.operand)?).into()),
            Infix::Elvis(ty) if self.heap.groovy => {
                let is_true = self.heap.is_truthy(&left)?;
                Ok(promoted(if is_true { left } else { self.eval(&link.operand)? }, ty))
            }
            Infix::Elvis(_) if left.is_null() => self.eval(&link.operand),
            Infix::Elvis(_) => Ok(left),
            Infix::Binary(op) => {
                let right = self.eval(&link.operand)?;
                operator::binary(self.heap, self.run, op, left, right)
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
        Call { heap: self.heap, run: self.run, this: &this, args: &args }.start(builtin)
    }
}

/// Converts the chosen branch of a conditional to the type of both.
fn promoted(value: Value<'_>, ty: Type) -> Value<'_> {
    match (&value, ty.primitive()) {
        (Value::Number(number, _), Some(to)) if number.primitive() != to => number.cast(to).into(),
        _ => value,
    }
}
