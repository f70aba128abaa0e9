//! Reading and assigning variables, fields and elements.

use super::{Machine, operator};
use crate::data::{Kind, ListId, Type, Value};
use crate::error::{Fault, MISSING_PROPERTY, NULL_POINTER, Outcome};
use crate::library::{Call, Method, boundary_in, cut, position_in, units};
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
        if let Place::Local(local) = place {
            return Ok(self.get_local(*local));
        }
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
                let may_add_fraction = matches!(operand.kind(), Kind::Float | Kind::Double);
                let result = operator::compound(self.heap, self.run, op, old, operand)?;
                // Java and Groovy would drop the fraction of `count += 0.75`, and throw nothing.
                match may_add_fraction.then(|| self.declared_type(&location)) {
                    Some(ty) if ty.primitive().is_some() => {
                        ty.accept(result).map_err(Fault::uncatchable)?
                    }
                    _ => result,
                }
            }
            None => self.eval(value)?,
        };
        self.store(&location, value)
    }

    pub fn increment(&mut self, place: &'a Place, by: i32, yields_old: bool) -> Outcome<Value<'a>> {
        let location = self.locate(place)?;
        let old = self.load(&location)?;
        let new = operator::increment(self.heap, &old, by)?;
        let new = self.store(&location, new)?;
        Ok(if yields_old { old } else { new })
    }

    pub fn get_local(&self, local: Local) -> Value<'a> {
        self.frame.holding(local).borrow()[local.slot].clone()
    }

    /// Returns the value as the variable's type converted it.
    pub fn set_local(&mut self, local: Local, value: Value<'a>) -> Outcome<Value<'a>> {
        let value = self.heap.assign(local.ty, value)?;
        self.frame.holding(local).borrow_mut()[local.slot] = value.clone();
        Ok(value)
    }

    fn declared_type(&self, location: &Location<'a>) -> Type {
        match location {
            Location::Local(local) => local.ty,
            Location::Element(Value::List(list), _) => {
                self.heap.element_type(*list).unwrap_or(Type::DEF)
            }
            _ => Type::DEF,
        }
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
            Location::Element(Value::Text(text), index) if self.heap.groovy => {
                self.heap.budget.scan(text.len())?;
                let index = element_index(index, units(text))? as i64;
                Ok(self.heap.new_text(&text[cut(text, index, index + 1)?])?.into())
            }
            Location::Element(object, key) => {
                Ok(self.heap.lookup(object.map()?, key)?.unwrap_or_default())
            }
        }
    }

    fn element(&mut self, list: ListId, index: &Value<'a>) -> Outcome<Value<'a>> {
        if self.is_past_the_end(list, index)? {
            return Ok(Value::Null);
        }
        let index = element_index(index, self.heap.len(list)?)?;
        Ok(self.heap.item(list, index)?.unwrap_or_default())
    }

    /// In Groovy a list has null at every index past its end. An array does not.
    fn is_past_the_end(&mut self, list: ListId, index: &Value<'a>) -> Outcome<bool> {
        let is_extensible = self.heap.groovy && self.heap.element_type(list).is_none();
        Ok(is_extensible && index.int()? >= self.heap.len(list)? as i64)
    }

    /// Groovy's `list[1..3]` and `text[1..-1]`. A range that runs backwards reverses the result.
    pub fn slice(
        &mut self,
        [whole, first, last]: &'a [Expr; 3],
        inclusive: bool,
    ) -> Outcome<Value<'a>> {
        let whole = self.eval(whole)?;
        let (first, last) = (self.eval(first)?.int()?, self.eval(last)?.int()?);
        self.heap.budget.scan(whole.text_bytes())?;
        let len = match &whole {
            Value::Text(text) => units(text),
            _ => self.heap.len(whole.list()?)?,
        };
        let [first, last] = [first, last].map(|it| if it < 0 { it + len as i64 } else { it });
        let is_reversed = first > last && first != len as i64;
        let (start, end) = match is_reversed {
            true => (last.saturating_add((!inclusive).into()), first.saturating_add(1)),
            false => (first, last.saturating_add(inclusive.into())),
        };
        if let Value::Text(text) = &whole {
            let part = &text[cut(text, start, end)?];
            let part: String = if is_reversed { part.chars().rev().collect() } else { part.into() };
            return Ok(self.heap.new_text(&part)?.into());
        }
        let end = boundary_in(end, len)?;
        let part = self.heap.new_part(whole.list()?, boundary_in(start, end)?..end)?;
        let mut items = self.heap.copy_items(part)?;
        if is_reversed {
            items.reverse();
        }
        Ok(self.heap.new_list(items)?.into())
    }

    /// A key of a map, or on anything else the short form of a getter.
    pub fn field(&mut self, object: &Value<'a>, name: &str) -> Outcome<Value<'a>> {
        // Painless prefers a getter to a key, and `isEmpty` is the only one that a map has.
        if let Value::Map(map) = object
            && (self.heap.groovy || name != "empty")
        {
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
            Location::Param(name) => _ = self.heap.put(self.run.params, &(*name).into(), stored)?,
            Location::Field(Value::Map(map), name) => {
                _ = self.heap.put(*map, &(*name).into(), stored)?
            }
            Location::Field(entry @ Value::Object(Kind::Entry, _), "value") => {
                _ = self.heap.set_entry(entry, stored)?
            }
            Location::Field(object, name) => return Err(no_field("assign", object, name)),
            Location::Element(Value::List(list), index) => {
                if self.is_past_the_end(*list, index)? {
                    let len = self.heap.len(*list)?;
                    let missing = index.int()? as usize - len + 1;
                    self.heap.scan_items(missing)?;
                    self.heap.splice(*list, len..len, vec![Value::Null; missing])?;
                }
                let index = element_index(index, self.heap.len(*list)?)?;
                self.heap.splice(*list, index..index + 1, vec![stored])?;
                // An array may have converted it.
                return Ok(self.heap.item(*list, index)?.unwrap_or_default());
            }
            Location::Element(object, key) => _ = self.heap.put(object.map()?, key, stored)?,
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
