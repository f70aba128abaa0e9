//! What a builtin works with.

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
    /// Pays for one pass over every string involved, so that a builtin charges only for more.
    pub fn invoke(mut self, builtin: Builtin) -> ValueResult<'a> {
        for value in self.args.iter().chain([self.this]) {
            self.heap.budget.charge_scan(value.text_bytes())?;
        }
        builtin(&mut self)
    }

    /// Runs a method as a static one, whose first argument is the receiver.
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

    /// A function of `arity` arguments. `builtin` gets the receiver, if there is one, then the
    /// arguments of this call, and then the function's own.
    pub(super) fn partial(&mut self, arity: usize, builtin: Builtin) -> ValueResult<'a> {
        let receiver = Some(self.this).filter(|this| !this.is_null());
        let bound_args = receiver.into_iter().chain(self.args).cloned().collect();
        self.heap.charge_item_memory(self.args.len() + 1)?;
        self.heap.new_object(Object::Function(Function::Partial { builtin, bound_args, arity }))
    }

    /// A copy of the items of a collection, or of the entries of a map.
    pub(super) fn items_of(&mut self, value: &Value<'a>) -> InterpResult<Vec<Value<'a>>> {
        let list = match value {
            Value::Map(map) => self.heap.new_view(*map, ViewKind::Entries)?.collection()?,
            _ => value.collection()?,
        };
        self.heap.copy_items(list)
    }

    /// The receiver's items.
    pub(super) fn items(&mut self) -> InterpResult<Vec<Value<'a>>> {
        self.items_of(self.this)
    }

    /// Variable arguments from `first` on, which may also be given as one array.
    pub(super) fn varargs(&mut self, first: usize) -> InterpResult<Vec<Value<'a>>> {
        match self.args.get(first..).unwrap_or_default() {
            [Value::List(array)] => self.heap.copy_items(*array),
            items => Ok(items.to_vec()),
        }
    }

    /// An argument as a string, for which a `char` will do.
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
