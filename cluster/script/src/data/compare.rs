//! Equality, ordering and truthiness of values.

use std::cmp::Ordering;

use super::hash::UTF16_COST_FACTOR;
use super::heap::ITEM_BYTES;
use super::{Heap, ListId, MapId, Matcher, Number, Object, ObjectId, Value, ValueKind};
use crate::error::InterpResult;

impl<'a> Heap<'a> {
    /// Java's `equals`. It compares by content, and numbers of different types are never equal.
    pub fn equals(&mut self, a: &Value<'a>, b: &Value<'a>) -> InterpResult<bool> {
        self.equals_at_depth(a, b, 0)
    }

    pub(super) fn equals_at_depth(
        &mut self,
        a: &Value<'a>,
        b: &Value<'a>,
        depth: usize,
    ) -> InterpResult<bool> {
        self.budget.charge_scan(ITEM_BYTES + a.text_bytes().min(b.text_bytes()))?;
        Ok(match (a, b) {
            (Value::Null, Value::Null) => true,
            (Value::Bool(a), Value::Bool(b)) => a == b,
            (Value::Number(a, _), Value::Number(b, _)) => {
                a.primitive() == b.primitive() && a.to_bits() == b.to_bits()
            }
            (Value::Decimal(a), Value::Decimal(b)) => a == b,
            (Value::Text(a), Value::Text(b)) => a == b,
            (Value::Opaque(a), Value::Opaque(b)) => a == b,
            _ if a.kind() != b.kind() => false,
            (Value::Enum(_, a), Value::Enum(_, b)) => a == b,
            (Value::List(a), Value::List(b)) => a == b || self.lists_equal(*a, *b, depth)?,
            (Value::Set(a), Value::Set(b)) => a == b || self.sets_equal(*a, *b, depth)?,
            (Value::Map(a), Value::Map(b)) => a == b || self.maps_equal(*a, *b, depth)?,
            (Value::Object(_, a), Value::Object(_, b)) => {
                a == b || self.objects_equal(*a, *b, depth)?
            }
            _ => false,
        })
    }

    fn lists_equal(&mut self, a: ListId, b: ListId, depth: usize) -> InterpResult<bool> {
        self.budget.charge_nesting(depth)?;
        // Java compares arrays by identity.
        let has_array = self.element_type(a).or(self.element_type(b)).is_some();
        if (has_array && !self.groovy) || self.len(a)? != self.len(b)? {
            return Ok(false);
        }
        let mut index = 0;
        while let (Some(a), Some(b)) = (self.item(a, index)?, self.item(b, index)?) {
            if !self.equals_at_depth(&a, &b, depth + 1)? {
                return Ok(false);
            }
            index += 1;
        }
        Ok(true)
    }

    fn sets_equal(&mut self, a: ListId, b: ListId, depth: usize) -> InterpResult<bool> {
        self.budget.charge_nesting(depth)?;
        for item in self.copy_unordered(a)? {
            if !self.contains_at_depth(b, &item, depth + 1)? {
                return Ok(false);
            }
        }
        Ok(self.len(a)? == self.len(b)?)
    }

    fn maps_equal(&mut self, a: MapId, b: MapId, depth: usize) -> InterpResult<bool> {
        self.budget.charge_nesting(depth)?;
        if self.map_len(a)? != self.map_len(b)? {
            return Ok(false);
        }
        let mut index = 0;
        while let Some((key, value)) = self.stored_field(a, index)? {
            match self.lookup(b, &key)? {
                Some(other) if self.equals_at_depth(&value, &other, depth + 1)? => index += 1,
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    fn objects_equal(&mut self, a: ObjectId, b: ObjectId, depth: usize) -> InterpResult<bool> {
        self.budget.charge_nesting(depth)?;
        Ok(match (self.object(a), self.object(b)) {
            (Object::Entry(a), Object::Entry(b)) => {
                let (a, b) = (a.clone(), b.clone());
                self.equals_at_depth(&a.key, &b.key, depth + 1)?
                    && self.equals_at_depth(&a.value, &b.value, depth + 1)?
            }
            (Object::Optional(a), Object::Optional(b)) => {
                self.equals_at_depth(&a.content.clone(), &b.content.clone(), depth + 1)?
            }
            (Object::Duration(a), Object::Duration(b)) => a == b,
            (Object::Temporal(a), Object::Temporal(b)) => {
                a.zoned == b.zoned && a.zone() == b.zone()
            }
            (Object::Period(a), Object::Period(b)) => a.fieldwise() == b.fieldwise(),
            (Object::Zone(a), Object::Zone(b)) => a == b,
            _ => false,
        })
    }

    /// Compares two values of comparable types by their natural order, like Java's `compareTo`.
    pub fn compare(&mut self, a: &Value<'a>, b: &Value<'a>) -> InterpResult<Ordering> {
        self.budget
            .charge_scan(ITEM_BYTES + a.text_bytes().min(b.text_bytes()) * UTF16_COST_FACTOR)?;
        Ok(match a {
            _ if self.groovy && (a.is_null() || b.is_null()) => b.is_null().cmp(&a.is_null()),
            _ if a.kind() == ValueKind::BigDecimal || b.kind() == ValueKind::BigDecimal => {
                self.compare_with_decimal(a, b)?
            }
            // Java orders strings by UTF-16 code unit, which differs from UTF-8 byte order.
            Value::Text(text) => text.encode_utf16().cmp(b.text()?.encode_utf16()),
            Value::Bool(boolean) => boolean.cmp(&b.bool()?),
            Value::Object(ValueKind::Duration, _) => { *self.duration(a)? }.cmp(self.duration(b)?),
            Value::Object(..) => {
                self.temporal(a)?.zoned.timestamp().cmp(&self.temporal(b)?.zoned.timestamp())
            }
            _ => a.number()?.total_order(b.number()?),
        })
    }

    /// Compares two numbers, of which at least one is a `BigDecimal`. If the other is a `float` or
    /// a `double`, both are compared as `double`s.
    fn compare_with_decimal(&mut self, a: &Value<'a>, b: &Value<'a>) -> InterpResult<Ordering> {
        if [a, b].iter().any(|it| matches!(it.kind(), ValueKind::Float | ValueKind::Double)) {
            return Ok(Number::Double(a.double()?).total_order(Number::Double(b.double()?)));
        }
        Ok(self.decimal_of(a)?.compare(&self.decimal_of(b)?))
    }

    /// Evaluates a value as a condition. Painless accepts only a boolean.
    pub fn coerce_to_bool(&mut self, value: &Value<'a>) -> InterpResult<bool> {
        if self.groovy { self.is_truthy(value) } else { value.bool() }
    }

    /// Groovy truth: null, zero, and empty strings and collections are false.
    pub fn is_truthy(&mut self, value: &Value<'a>) -> InterpResult<bool> {
        Ok(match value {
            Value::Null => false,
            Value::Bool(boolean) => *boolean,
            Value::Number(number, _) => number.double() != 0.0,
            Value::Decimal(decimal) => decimal.signum() != 0,
            Value::Text(text) => !text.is_empty(),
            Value::List(list) | Value::Set(list) => self.len(*list)? > 0,
            Value::Map(map) => self.map_len(*map)? > 0,
            Value::Object(ValueKind::StringBuilder, _) => !self.builder(value)?.is_empty(),
            Value::Object(ValueKind::Iterator, _) => {
                self.cursor(value).map(|it| it.next < it.len)?
            }
            Value::Object(ValueKind::Matcher, _) => {
                let Matcher { pattern, text, .. } = self.matcher(value)?.clone();
                self.with_searcher(&pattern, |it, budget| it.find(&text, 0, false, budget))?
                    .is_some()
            }
            Value::Object(..) | Value::Enum(..) | Value::Opaque(_) => true,
        })
    }
}
