//! Reading and assigning variables, fields and elements.

use super::{Machine, operator};
use crate::data::{Arithmetic, Kind, ListId, Number, Value};
use crate::error::{Fault, MISSING_PROPERTY, NULL_POINTER, Outcome};
use crate::library::{Call, Method, boundary_in, position_in};
use crate::syntax::ast::{BinaryOp, Expr, Local, Place};

/// A place whose subexpressions are evaluated, so that `a[i++] += 1` advances `i` only once.
enum Location<'a> {
    Local(Local),
    Param(&'a str),
    Field(Value<'a>, &'a str),
    Element(Value<'a>, Value<'a>),
}

impl<'a> Machine<'_, 'a> {
    pub fn read(&mut self, place: &'a Place) -> Outcome<Value<'a>> {
        match (place, self.locate(place)?) {
            (Place::Field { null_safe: true, .. }, Location::Field(Value::Null, _)) => {
                Ok(Value::Null)
            }
            (_, location) => self.load(&location),
        }
    }

    pub fn assign(
        &mut self,
        place: &'a Place,
        op: Option<BinaryOp>,
        value: &'a Expr,
    ) -> Outcome<Value<'a>> {
        let location = self.locate(place)?;
        let value = match op {
            Some(op) => {
                let (old, operand) = (self.load(&location)?, self.eval(value)?);
                operator::compound(self.heap, op, old, operand)?
            }
            None => self.eval(value)?,
        };
        self.store(&location, value)
    }

    pub fn increment(&mut self, place: &'a Place, by: i64, yields_old: bool) -> Outcome<Value<'a>> {
        let location = self.locate(place)?;
        let old = self.load(&location)?;
        let new = old.number()?.apply(Arithmetic::Add, Number::Int(by))?;
        let new = self.store(&location, new.into())?;
        Ok(if yields_old { old } else { new })
    }

    pub fn get_local(&self, local: Local) -> Value<'a> {
        self.frame.holding(local).borrow()[local.slot].clone()
    }

    /// Returns the value as the variable's type converted it.
    pub fn set_local(&mut self, local: Local, value: Value<'a>) -> Outcome<Value<'a>> {
        let value = local.ty.accept(value)?;
        self.frame.holding(local).borrow_mut()[local.slot] = value.clone();
        Ok(value)
    }

    fn locate(&mut self, place: &'a Place) -> Outcome<Location<'a>> {
        Ok(match place {
            Place::Local(local) => Location::Local(*local),
            Place::Param(name) => Location::Param(name),
            Place::Field { object, name, .. } => Location::Field(self.eval(object)?, name),
            Place::Index { object, key } => Location::Element(self.eval(object)?, self.eval(key)?),
        })
    }

    fn load(&mut self, location: &Location<'a>) -> Outcome<Value<'a>> {
        match location {
            Location::Local(local) => Ok(self.get_local(*local)),
            Location::Param(name) => self.heap.get(self.run.params, name)?.ok_or_else(|| {
                Fault::new(MISSING_PROPERTY, format!("[{name}] is not a variable or a parameter"))
            }),
            Location::Field(object, name) => self.field(object, name),
            Location::Element(Value::List(list), index) => self.element(*list, index),
            Location::Element(object, key) => {
                Ok(self.heap.lookup(object.map()?, key)?.unwrap_or_default())
            }
        }
    }

    fn element(&mut self, list: ListId, index: &Value<'a>) -> Outcome<Value<'a>> {
        let index = element_index(index, self.heap.len(list)?)?;
        Ok(self.heap.item(list, index)?.unwrap_or_default())
    }

    /// Groovy's `list[1..3]` and `list[1..-1]`.
    pub fn slice(
        &mut self,
        [list, first, last]: &'a [Expr; 3],
        inclusive: bool,
    ) -> Outcome<Value<'a>> {
        let list = self.eval(list)?.list()?;
        let (first, last, len) =
            (self.eval(first)?.int()?, self.eval(last)?.int()?, self.heap.len(list)?);
        let from_start = |index: i64| if index < 0 { index + len as i64 } else { index };
        let end = boundary_in(from_start(last).saturating_add(inclusive.into()), len)?;
        let part = self.heap.new_part(list, boundary_in(from_start(first), end)?..end)?;
        let items = self.heap.copy_items(part)?;
        Ok(self.heap.new_list(items)?.into())
    }

    /// A key of a map, or on anything else the short form of a getter.
    pub fn field(&mut self, object: &Value<'a>, name: &str) -> Outcome<Value<'a>> {
        if let Value::Map(map) = object {
            return Ok(self.heap.get(*map, name)?.unwrap_or_default());
        }
        let getter = Method::getter(name).and_then(|getter| getter.on(object).ok());
        let getter = getter.ok_or_else(|| no_field("read", object, name))?;
        Call { heap: self.heap, run: self.run, this: object, args: &[] }.start(getter)
    }

    /// Returns the value of the assignment.
    fn store(&mut self, location: &Location<'a>, value: Value<'a>) -> Outcome<Value<'a>> {
        let stored = value.clone();
        match location {
            Location::Local(local) => return self.set_local(*local, value),
            Location::Param(name) => _ = self.heap.put(self.run.params, (*name).into(), stored)?,
            Location::Field(Value::Map(map), name) => {
                _ = self.heap.put(*map, (*name).into(), stored)?
            }
            Location::Field(entry @ Value::Object(Kind::Entry, _), "value") => {
                _ = self.heap.set_entry(entry, stored)?
            }
            Location::Field(object, name) => return Err(no_field("assign", object, name)),
            Location::Element(Value::List(list), index) => {
                let index = element_index(index, self.heap.len(*list)?)?;
                self.heap.splice(*list, index..index + 1, vec![stored])?;
            }
            Location::Element(object, key) => {
                let (map, key) = (object.map()?, self.heap.key(key)?);
                self.heap.put(map, key, stored)?;
            }
        }
        Ok(value)
    }
}

/// In brackets, unlike in `get`, a negative index counts from the end.
fn element_index(index: &Value<'_>, len: usize) -> Outcome<usize> {
    let index = index.int()?;
    let from_end = (-(len as i64)..0).contains(&index);
    position_in(if from_end { index + len as i64 } else { index }, len)
}

fn no_field(action: &str, object: &Value<'_>, name: &str) -> Fault {
    let message = format!("cannot {action} field [{name}] of [{}]", object.kind());
    if object.is_null() { Fault::new(NULL_POINTER, message) } else { Fault::illegal(message) }
}
