//! What a builtin works with.

use super::{Answer, Builtin};
use crate::data::{Heap, Object, Side, Text, Type, Value};
use crate::error::Outcome;
use crate::eval::{Function, Run};

/// One call of a builtin.
pub struct Call<'c, 'a> {
    pub heap: &'c mut Heap<'a>,
    pub run: Run<'a>,
    /// The receiver, or null for a static method.
    pub this: &'c Value<'a>,
    pub args: &'c [Value<'a>],
}

impl<'a> Call<'_, 'a> {
    /// Pays for one pass over every string involved, so that a builtin charges only for more.
    pub fn start(mut self, builtin: Builtin) -> Answer<'a> {
        for value in self.args.iter().chain([self.this]) {
            self.heap.budget.scan(value.text_bytes())?;
        }
        builtin(&mut self)
    }

    /// Runs a method as a static one, whose first argument is the receiver.
    pub(super) fn on_first(&mut self, builtin: Builtin) -> Answer<'a> {
        let (this, args) = (&self.args[0], &self.args[1..]);
        builtin(&mut Call { heap: self.heap, run: self.run, this, args })
    }

    pub(super) fn apply(&mut self, function: &Value<'a>, args: &[Value<'a>]) -> Answer<'a> {
        let function = self.heap.function(function)?.clone();
        self.run.apply(self.heap, function, args)
    }

    pub(super) fn apply_to(&mut self, function: &Value<'a>, arg: &Value<'a>) -> Answer<'a> {
        self.apply(function, std::slice::from_ref(arg))
    }

    pub(super) fn holds(&mut self, predicate: &Value<'a>, arg: &Value<'a>) -> Outcome<bool> {
        let verdict = self.apply_to(predicate, arg)?;
        self.heap.truth(&verdict)
    }

    pub(super) fn arity(&mut self, function: &Value<'a>) -> Outcome<Option<usize>> {
        Ok(self.heap.function(function)?.arity())
    }

    /// A function of `arity` arguments. `builtin` gets the receiver, if there is one, then the
    /// arguments of this call, and then the function's own.
    pub(super) fn partial(&mut self, arity: usize, builtin: Builtin) -> Answer<'a> {
        let receiver = Some(self.this).filter(|this| !this.is_null());
        let given = receiver.into_iter().chain(self.args).cloned().collect();
        self.heap.allocate_items(self.args.len() + 1)?;
        self.heap.new_object(Object::Function(Function::Partial { builtin, given, arity }))
    }

    /// A copy of the items of a collection, or of the entries of a map.
    pub(super) fn items_of(&mut self, value: &Value<'a>) -> Outcome<Vec<Value<'a>>> {
        let list = match value {
            Value::Map(map) => self.heap.new_view(*map, Side::Entries)?.collection()?,
            _ => value.collection()?,
        };
        self.heap.copy_items(list)
    }

    /// The receiver's items.
    pub(super) fn items(&mut self) -> Outcome<Vec<Value<'a>>> {
        self.items_of(self.this)
    }

    /// Variable arguments from `first` on, which may also be given as one array.
    pub(super) fn rest(&mut self, first: usize) -> Outcome<Vec<Value<'a>>> {
        match self.args.get(first..).unwrap_or_default() {
            [Value::List(array)] => self.heap.copy_items(*array),
            items => Ok(items.to_vec()),
        }
    }

    /// An argument as a string, for which a `char` will do.
    pub(super) fn string(&self, arg: usize) -> Outcome<Text<'a>> {
        Ok(Type::STRING.accept(self.args[arg].clone())?.text()?.clone())
    }

    pub(super) fn list(&mut self, items: Vec<Value<'a>>) -> Answer<'a> {
        self.heap.new_list(items).map(Value::List)
    }

    pub(super) fn text(&mut self, text: &str) -> Answer<'a> {
        self.heap.new_text(text).map(Value::Text)
    }
}
