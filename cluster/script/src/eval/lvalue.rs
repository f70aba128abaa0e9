//! Reads and assigns variables, fields and elements.

use super::{Evaluator, operator};
use crate::data::{ListId, Type, Value, ValueKind};
use crate::error::{Fault, InterpResult, MISSING_PROPERTY, NULL_POINTER};
use crate::library::{BuiltinCall, Method, byte_range, check_boundary, check_index, utf16_len};
use crate::syntax::ast::{BinaryOp, Expr, LValue, Local};

/// An lvalue whose subexpressions have been evaluated, so that `a[i++] += 1` increments `i` only
/// once.
enum Location<'a> {
    Local(Local),
    Param(&'a str),
    Field(Value<'a>, &'a str),
    Element(Value<'a>, Value<'a>),
}

impl<'a> Evaluator<'_, 'a> {
    pub fn read(&mut self, lvalue: &'a LValue) -> InterpResult<Value<'a>> {
        if let LValue::Local(local) = lvalue {
            return Ok(self.get_local(*local));
        }
        match (lvalue, self.locate(lvalue)?) {
            (LValue::Field { null_safe: true, .. }, Location::Field(Value::Null, _)) => {
                Ok(Value::Null)
            }
            (_, location) => self.load(&location),
        }
    }

    pub fn assign(
        &mut self,
        lvalue: &'a LValue,
        op: Option<BinaryOp>,
        value: &'a Expr,
    ) -> InterpResult<Value<'a>> {
        let location = self.locate(lvalue)?;
        let value = match op {
            Some(op) => {
                let old = self.load(&location)?;
                let operand = self.eval(value)?;
                let may_add_fraction =
                    matches!(operand.kind(), ValueKind::Float | ValueKind::Double);
                let result = operator::compound(self.heap, self.run, op, old, operand)?;

                // For an integer `count`, Java and Groovy silently drop the fraction in
                // `count += 0.75`. Pawl fails instead, and the error is uncatchable because Java
                // would not raise it.
                match may_add_fraction.then(|| self.declared_type(&location)) {
                    Some(ty) if ty.primitive().is_some() => {
                        ty.convert_implicitly(result).map_err(Fault::uncatchable)?
                    }
                    _ => result,
                }
            }
            None => self.eval(value)?,
        };
        self.store(&location, value)
    }

    pub fn increment(
        &mut self,
        lvalue: &'a LValue,
        delta: i32,
        is_postfix: bool,
    ) -> InterpResult<Value<'a>> {
        let location = self.locate(lvalue)?;
        let old = self.load(&location)?;
        let new = operator::increment(self.heap, &old, delta)?;
        let new = self.store(&location, new)?;
        Ok(if is_postfix { old } else { new })
    }

    pub fn get_local(&self, local: Local) -> Value<'a> {
        self.frame.slots_for(local).borrow()[local.slot].clone()
    }

    /// Assigns a variable, and returns the value after conversion to the variable's type.
    pub fn set_local(&mut self, local: Local, value: Value<'a>) -> InterpResult<Value<'a>> {
        let value = self.heap.assign(local.ty, value)?;
        self.frame.slots_for(local).borrow_mut()[local.slot] = value.clone();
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

    fn locate(&mut self, lvalue: &'a LValue) -> InterpResult<Location<'a>> {
        Ok(match lvalue {
            LValue::Local(local) => Location::Local(*local),
            LValue::Param(name) => Location::Param(name),
            LValue::Field { object, name, .. } => Location::Field(self.eval(object)?, name),
            LValue::Index { object, key } => Location::Element(self.eval(object)?, self.eval(key)?),
        })
    }

    fn load(&mut self, location: &Location<'a>) -> InterpResult<Value<'a>> {
        match location {
            Location::Local(local) => Ok(self.get_local(*local)),
            Location::Param(name) => self.heap.get(self.run.params, name)?.ok_or_else(|| {
                Fault::new(MISSING_PROPERTY, format!("[{name}] is not a variable or a parameter"))
            }),
            Location::Field(object, name) => self.field(object, name),
            Location::Element(Value::List(list), index) => self.element(*list, index),
            Location::Element(Value::Text(text), index) if self.heap.groovy => {
                self.heap.budget.charge_scan(text.len())?;
                let index = element_index(index, utf16_len(text))? as i64;
                Ok(self.heap.new_text(&text[byte_range(text, index, index + 1)?])?.into())
            }
            Location::Element(object, key) => {
                Ok(self.heap.lookup(object.map()?, key)?.unwrap_or_default())
            }
        }
    }

    fn element(&mut self, list: ListId, index: &Value<'a>) -> InterpResult<Value<'a>> {
        if self.is_past_the_end(list, index)? {
            return Ok(Value::Null);
        }
        let index = element_index(index, self.heap.len(list)?)?;
        Ok(self.heap.item(list, index)?.unwrap_or_default())
    }

    /// Whether `index` is past the end of a Groovy list, where a read returns null and a write
    /// extends the list. This does not apply to arrays.
    fn is_past_the_end(&mut self, list: ListId, index: &Value<'a>) -> InterpResult<bool> {
        let is_extensible = self.heap.groovy && self.heap.element_type(list).is_none();
        Ok(is_extensible && index.int()? >= self.heap.len(list)? as i64)
    }

    /// Groovy's `list[1..3]` and `text[1..-1]`. A range that runs backwards reverses the result.
    pub fn slice(
        &mut self,
        [sequence, first, last]: &'a [Expr; 3],
        inclusive: bool,
    ) -> InterpResult<Value<'a>> {
        let sequence = self.eval(sequence)?;
        let (first, last) = (self.eval(first)?.int()?, self.eval(last)?.int()?);
        self.heap.budget.charge_scan(sequence.text_bytes())?;
        let len = match &sequence {
            Value::Text(text) => utf16_len(text),
            _ => self.heap.len(sequence.list()?)?,
        };

        // Negative indices count from the end. Convert the range to ascending, half-open bounds.
        let [first, last] = [first, last].map(|it| if it < 0 { it + len as i64 } else { it });
        let is_reversed = first > last && first != len as i64;
        let (start, end) = match is_reversed {
            true => (last.saturating_add((!inclusive).into()), first.saturating_add(1)),
            false => (first, last.saturating_add(inclusive.into())),
        };

        if let Value::Text(text) = &sequence {
            let substring = &text[byte_range(text, start, end)?];
            let substring: String =
                if is_reversed { substring.chars().rev().collect() } else { substring.into() };
            return Ok(self.heap.new_text(&substring)?.into());
        }

        let end = check_boundary(end, len)?;
        let sublist = self.heap.new_sublist(sequence.list()?, check_boundary(start, end)?..end)?;
        let mut items = self.heap.copy_items(sublist)?;
        if is_reversed {
            items.reverse();
        }
        Ok(self.heap.new_list(items)?.into())
    }

    /// Reads `object.name`: a key of a map, or a getter of any other value.
    pub fn field(&mut self, object: &Value<'a>, name: &str) -> InterpResult<Value<'a>> {
        // Painless prefers a getter to a key, and `isEmpty` is a map's only getter.
        if let Value::Map(map) = object
            && (self.heap.groovy || name != "empty")
        {
            return Ok(self.heap.get(*map, name)?.unwrap_or_default());
        }
        let getter = Method::getter(name).and_then(|getter| getter.resolve(object).ok());
        let getter = getter.ok_or_else(|| no_field("read", object, name))?;
        BuiltinCall { heap: self.heap, run: self.run, this: object, args: &[] }.invoke(getter)
    }

    /// Stores `value`, and returns the value of the assignment expression.
    fn store(&mut self, location: &Location<'a>, value: Value<'a>) -> InterpResult<Value<'a>> {
        let stored = value.clone();
        match location {
            Location::Local(local) => return self.set_local(*local, value),
            Location::Param(name) => _ = self.heap.put(self.run.params, &(*name).into(), stored)?,
            Location::Field(Value::Map(map), name) => {
                _ = self.heap.put(*map, &(*name).into(), stored)?
            }
            Location::Field(entry @ Value::Object(ValueKind::Entry, _), "value") => {
                _ = self.heap.set_entry(entry, stored)?
            }
            Location::Field(object, name) => return Err(no_field("assign", object, name)),
            Location::Element(Value::List(list), index) => {
                if self.is_past_the_end(*list, index)? {
                    let len = self.heap.len(*list)?;
                    let missing = index.int()? as usize - len + 1;
                    self.heap.charge_item_scan(missing)?;
                    self.heap.splice(*list, len..len, vec![Value::Null; missing])?;
                }
                let index = element_index(index, self.heap.len(*list)?)?;
                self.heap.splice(*list, index..index + 1, vec![stored])?;
                // Read the item back, because an array may have converted it.
                return Ok(self.heap.item(*list, index)?.unwrap_or_default());
            }
            Location::Element(object, key) => _ = self.heap.put(object.map()?, key, stored)?,
        }
        Ok(value)
    }
}

/// Resolves the index in `list[index]`. Unlike in `get`, a negative index counts from the end.
fn element_index(index: &Value<'_>, len: usize) -> InterpResult<usize> {
    let index = index.int()?;
    let from_end = (-(len as i64)..0).contains(&index);
    check_index(if from_end { index + len as i64 } else { index }, len)
}

fn no_field(action: &str, object: &Value<'_>, name: &str) -> Fault {
    let message = format!("cannot {action} field [{name}] of [{}]", object.kind());
    if object.is_null() {
        Fault::new(NULL_POINTER, message)
    } else {
        Fault::illegal_argument(message)
    }
}
