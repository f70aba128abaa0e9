//! The context that a builtin receives, with helpers for arguments, callbacks and results.

use super::{Builtin, ValueResult};
use crate::data::{Heap, Object, Text, Type, Value, ViewKind};
use crate::error::InterpResult;
use crate::eval::{Function, RunContext};

/// One call of a builtin.
pub struct BuiltinCall<'c, 'a> {
    pub heap: &'c mut Heap<'a>,
    pub run: RunContext<'a>,
    /// The receiver, or null for a static method.
    pub this: &'c Value<'a>,
    pub args: &'c [Value<'a>],
}

impl<'a> BuiltinCall<'_, 'a> {
    /// Runs a builtin. First charges for one pass over the receiver and each argument that is a
    /// string, so that a builtin needs to charge only for work beyond that.
    pub fn invoke(mut self, builtin: Builtin) -> ValueResult<'a> {
        for value in self.args.iter().chain([self.this]) {
            self.heap.budget.charge_scan(value.text_bytes())?;
        }
        builtin(&mut self)
    }

    /// Runs an instance method on behalf of a static one, with the first argument as the receiver.
    pub(super) fn call_on_first_arg(&mut self, builtin: Builtin) -> ValueResult<'a> {
        let (this, args) = (&self.args[0], &self.args[1..]);
        builtin(&mut BuiltinCall { heap: self.heap, run: self.run, this, args })
    }

    pub(super) fn apply(&mut self, function: &Value<'a>, args: &[Value<'a>]) -> ValueResult<'a> {
        let function = self.heap.function(function)?.clone();
        self.run.apply(self.heap, function, args)
    }

    pub(super) fn apply_to(&mut self, function: &Value<'a>, arg: &Value<'a>) -> ValueResult<'a> {
        self.apply(function, std::slice::from_ref(arg))
    }

    pub(super) fn test_predicate(
        &mut self,
        predicate: &Value<'a>,
        arg: &Value<'a>,
    ) -> InterpResult<bool> {
        let result = self.apply_to(predicate, arg)?;
        self.heap.coerce_to_bool(&result)
    }

    pub(super) fn arity(&mut self, function: &Value<'a>) -> InterpResult<Option<usize>> {
        Ok(self.heap.function(function)?.arity())
    }

    /// Creates a function of `arity` arguments by partial application. When it is called, `builtin`
    /// receives this call's receiver (if any), then this call's arguments, and then the function's
    /// own arguments.
    pub(super) fn partial(&mut self, arity: usize, builtin: Builtin) -> ValueResult<'a> {
        let receiver = Some(self.this).filter(|this| !this.is_null());
        let bound_args = receiver.into_iter().chain(self.args).cloned().collect();
        self.heap.charge_item_memory(self.args.len() + 1)?;
        self.heap.new_object(Object::Function(Function::Partial { builtin, bound_args, arity }))
    }

    /// Copies the items of a collection, or the entries of a map.
    pub(super) fn items_of(&mut self, value: &Value<'a>) -> InterpResult<Vec<Value<'a>>> {
        let list = match value {
            Value::Map(map) => self.heap.new_view(*map, ViewKind::Entries)?.collection()?,
            _ => value.collection()?,
        };
        self.heap.copy_items(list)
    }

    /// Copies the receiver's items.
    pub(super) fn items(&mut self) -> InterpResult<Vec<Value<'a>>> {
        self.items_of(self.this)
    }

    /// Returns the variadic arguments from index `first` on. They may also be passed as one array.
    pub(super) fn varargs(&mut self, first: usize) -> InterpResult<Vec<Value<'a>>> {
        match self.args.get(first..).unwrap_or_default() {
            [Value::List(array)] => self.heap.copy_items(*array),
            items => Ok(items.to_vec()),
        }
    }

    /// Returns an argument as a string. A `char` is accepted too.
    pub(super) fn string_arg(&self, arg: usize) -> InterpResult<Text<'a>> {
        Ok(Type::STRING.convert_implicitly(self.args[arg].clone())?.text()?.clone())
    }

    pub(super) fn list(&mut self, items: Vec<Value<'a>>) -> ValueResult<'a> {
        self.heap.new_list(items).map(Value::List)
    }

    pub(super) fn text(&mut self, text: &str) -> ValueResult<'a> {
        self.heap.new_text(text).map(Value::Text)
    }
}
