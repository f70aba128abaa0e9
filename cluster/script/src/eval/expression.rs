//! Evaluates expressions. Operands are evaluated from left to right.

use std::rc::Rc;

use super::{Evaluator, Frame, Function, operator};
use crate::data::{Exception, KeyOrder, Object, Type, Value};
use crate::error::{Fault, InterpResult};
use crate::library::{self, Builtin, BuiltinCall, Method};
use crate::syntax::ast::{
    ChainLink, Expr, ExprKind, FunctionDef, InfixOp, Local, MethodRefTarget, UnaryOp,
};

impl<'a> Evaluator<'_, 'a> {
    pub fn eval(&mut self, expr: &'a Expr) -> InterpResult<Value<'a>> {
        self.eval_kind(&expr.kind).map_err(|fault| fault.at(expr.offset))
    }

    pub fn eval_condition(&mut self, condition: &'a Expr) -> InterpResult<bool> {
        let value = self.eval(condition)?;
        self.heap.coerce_to_bool(&value).map_err(|fault| fault.at(condition.offset))
    }

    fn eval_kind(&mut self, kind: &'a ExprKind) -> InterpResult<Value<'a>> {
        self.heap.budget.charge_step()?;
        match kind {
            ExprKind::Literal(literal) => Ok(literal.value()),
            ExprKind::List(items) => self.list(items),
            ExprKind::Map(pairs) => self.map(pairs),
            ExprKind::Ctx => Ok(self.run.ctx.into()),
            ExprKind::Params => Ok(self.run.params.into()),
            ExprKind::Read(lvalue) => self.read(lvalue),
            ExprKind::Assign { lvalue, op, value } => self.assign(lvalue, *op, value),
            ExprKind::Increment { lvalue, delta, is_postfix } => {
                self.increment(lvalue, *delta, *is_postfix)
            }
            ExprKind::Unary(op, operand) => self.unary(*op, operand),
            ExprKind::Chain(first, links) => self.chain(first, links),
            ExprKind::Conditional { condition, then, otherwise, ty, groovy_ty } => {
                let chosen = if self.eval_condition(condition)? { then } else { otherwise };
                let value = self.eval(chosen)?;
                Ok(promote(value, if self.heap.groovy { *groovy_ty } else { *ty }))
            }
            ExprKind::MethodCall { receiver, method, args, null_safe } => {
                match self.eval(receiver)? {
                    Value::Null if *null_safe => Ok(Value::Null),
                    this => self.call_method(method, this, args),
                }
            }
            ExprKind::StaticCall(builtin, args, _) => self.call(*builtin, Value::Null, args),
            ExprKind::FunctionCall(name, args, _) => self.invoke(Function::Defined(name), args),
            ExprKind::ClosureCall(local, args) => self.apply(*local, args),
            ExprKind::Lambda(definition) => self.lambda(definition),
            ExprKind::MethodRef(target, name) => self.reference(target, name),
            ExprKind::Pattern(pattern) => library::intern_pattern(self.heap, pattern),
            ExprKind::PatternText(pattern) => {
                library::intern_pattern(self.heap, pattern).map(|_| pattern.source().into())
            }
            ExprKind::NewArray(ty, sizes) => self.array(*ty, sizes),
            ExprKind::ArrayLiteral(element, items) => {
                self.eval_all(items).and_then(|items| self.heap.new_array(*element, items))
            }
            ExprKind::Template(parts) => self.template(parts),
            ExprKind::NewException(class, args) => self.exception(class, args),
            ExprKind::Spread(list, name) => self.spread(list, name),
            ExprKind::Slice { parts, inclusive } => self.slice(parts, *inclusive),
        }
    }

    fn unary(&mut self, op: UnaryOp, operand: &'a Expr) -> InterpResult<Value<'a>> {
        let value = self.eval(operand)?;
        operator::unary(self.heap, op, value)
    }

    fn invoke(&mut self, function: Function<'a>, args: &'a [Expr]) -> InterpResult<Value<'a>> {
        let args = self.eval_all(args)?;
        self.run.apply(self.heap, function, &args)
    }

    fn apply(&mut self, local: Local, args: &'a [Expr]) -> InterpResult<Value<'a>> {
        let function = self.get_local(local);
        let function = self.heap.function(&function)?.clone();
        self.invoke(function, args)
    }

    fn lambda(&mut self, definition: &'a FunctionDef) -> InterpResult<Value<'a>> {
        let copies = definition.captures_values && !self.heap.groovy;

        // Charge for the frame if it is copied, or if this is the first lambda to share it. Either
        // way, the lambda keeps the frame alive for the rest of the run.
        if copies || Rc::strong_count(&self.frame) == 1 {
            self.heap.budget.charge_memory(size_of::<Frame>())?;
            self.heap.charge_item_memory(self.frame.slots.borrow().len())?;
        }

        let frame = if copies { Rc::new(Frame::clone(&self.frame)) } else { self.frame.clone() };
        self.heap.new_object(Object::Function(Function::Lambda(definition, frame)))
    }

    fn reference(&mut self, target: &'a MethodRefTarget, name: &'a str) -> InterpResult<Value<'a>> {
        let function = match target {
            MethodRefTarget::Script => Function::Defined(name),
            MethodRefTarget::Class(class) => Function::Unbound(*class, name),
            MethodRefTarget::Value(object) => Function::Bound(self.eval(object)?, name),
        };
        self.heap.new_object(Object::Function(function))
    }

    fn array(&mut self, ty: Type, sizes: &'a [Expr]) -> InterpResult<Value<'a>> {
        let sizes = self.eval_all(sizes)?;
        self.new_filled_array(ty, &sizes, 0)
    }

    fn new_filled_array(
        &mut self,
        ty: Type,
        sizes: &[Value<'a>],
        depth: usize,
    ) -> InterpResult<Value<'a>> {
        let Some(size) = sizes.get(depth) else { return Ok(ty.default_value()) };
        self.heap.budget.charge_nesting(depth)?;
        let size = usize::try_from(size.int()?);
        let size =
            size.map_err(|_| Fault::illegal_argument("an array cannot have a negative size"))?;
        self.heap.charge_item_scan(size)?;
        let items = (0..size)
            .map(|_| self.new_filled_array(ty, sizes, depth + 1))
            .collect::<InterpResult<_>>()?;
        self.heap.new_array(sizes[depth + 1..].iter().fold(ty, |ty, _| ty.array()), items)
    }

    fn template(&mut self, parts: &'a [Expr]) -> InterpResult<Value<'a>> {
        let parts = self.eval_all(parts)?;
        Ok(self.heap.join(&parts, "")?.into())
    }

    fn exception(&mut self, class: &'a str, args: &'a [Expr]) -> InterpResult<Value<'a>> {
        let message = self.eval_all(args)?.into_iter().next().unwrap_or_default();
        self.heap.new_object(Object::Exception(Exception { class: class.into(), message }))
    }

    fn spread(&mut self, list: &'a Expr, name: &str) -> InterpResult<Value<'a>> {
        let list = self.eval(list)?;
        if list.is_null() {
            return Ok(list);
        }
        let mut items = self.heap.copy_items(list.collection()?)?;
        for item in items.iter_mut().filter(|item| !item.is_null()) {
            self.heap.budget.charge_step()?;
            *item = self.field(item, name)?;
        }
        Ok(self.heap.new_list(items)?.into())
    }

    fn eval_all(&mut self, exprs: &'a [Expr]) -> InterpResult<Vec<Value<'a>>> {
        let mut values = Vec::with_capacity(exprs.len());
        for expr in exprs {
            values.push(self.eval(expr)?);
        }
        Ok(values)
    }

    fn list(&mut self, items: &'a [Expr]) -> InterpResult<Value<'a>> {
        let items = self.eval_all(items)?;
        Ok(self.heap.new_list(items)?.into())
    }

    fn map(&mut self, pairs: &'a [(Expr, Expr)]) -> InterpResult<Value<'a>> {
        let map = self.heap.new_map(if self.heap.groovy {
            KeyOrder::Insertion
        } else {
            KeyOrder::Hash
        })?;
        for (key, value) in pairs {
            let (key, value) = (self.eval(key)?, self.eval(value)?);
            self.heap.put(map, &key, value)?;
        }
        Ok(map.into())
    }

    fn chain(&mut self, first: &'a Expr, links: &'a [ChainLink]) -> InterpResult<Value<'a>> {
        let mut value = self.eval(first)?;
        for link in links {
            value = self.link(value, link).map_err(|fault| fault.at(link.offset))?;
        }
        Ok(value)
    }

    fn link(&mut self, left: Value<'a>, link: &'a ChainLink) -> InterpResult<Value<'a>> {
        // Charged even when the operand is skipped, since a chain can be long.
        self.heap.budget.charge_step()?;
        match link.op {
            InfixOp::And => {
                Ok((self.heap.coerce_to_bool(&left)? && self.eval_condition(&link.operand)?).into())
            }
            InfixOp::Or => {
                Ok((self.heap.coerce_to_bool(&left)? || self.eval_condition(&link.operand)?).into())
            }
            InfixOp::Elvis(ty) if self.heap.groovy => {
                let is_true = self.heap.is_truthy(&left)?;
                Ok(promote(if is_true { left } else { self.eval(&link.operand)? }, ty))
            }
            InfixOp::Elvis(_) if left.is_null() => self.eval(&link.operand),
            InfixOp::Elvis(_) => Ok(left),
            InfixOp::Binary(op) => {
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
    ) -> InterpResult<Value<'a>> {
        self.call(method.resolve(&this)?, this, args)
    }

    fn call(
        &mut self,
        builtin: Builtin,
        this: Value<'a>,
        args: &'a [Expr],
    ) -> InterpResult<Value<'a>> {
        let args = self.eval_all(args)?;
        BuiltinCall { heap: self.heap, run: self.run, this: &this, args: &args }.invoke(builtin)
    }
}

/// Converts the chosen branch of a conditional to the common numeric type of both branches.
fn promote(value: Value<'_>, ty: Type) -> Value<'_> {
    match (&value, ty.primitive()) {
        (Value::Number(number, _), Some(to)) if number.primitive() != to => number.cast(to).into(),
        _ => value,
    }
}
