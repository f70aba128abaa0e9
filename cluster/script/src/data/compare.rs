//! Equality and order.

use std::cmp::Ordering;

use super::heap::ITEM_BYTES;
use super::{Heap, ListId, MapId, Value};
use crate::error::Outcome;

impl<'a> Heap<'a> {
    /// Java's `equals`: by content, and an integer never equals a float.
    pub fn equals(&mut self, a: &Value<'a>, b: &Value<'a>) -> Outcome<bool> {
        self.equals_within(a, b, 0)
    }

    /// The position of the first item in `list` that equals `wanted`.
    pub fn position(&mut self, list: ListId, wanted: &Value<'a>) -> Outcome<Option<usize>> {
        let mut index = 0;
        while let Some(item) = self.item(list, index)? {
            if self.equals(&item, wanted)? {
                return Ok(Some(index));
            }
            index += 1;
        }
        Ok(None)
    }

    fn equals_within(&mut self, a: &Value<'a>, b: &Value<'a>, depth: usize) -> Outcome<bool> {
        self.budget.scan(ITEM_BYTES + a.text_bytes().min(b.text_bytes()))?;
        Ok(match (a, b) {
            (Value::Null, Value::Null) => true,
            (Value::Bool(a), Value::Bool(b)) => a == b,
            (Value::Number(a, _), Value::Number(b, _)) => a == b,
            (Value::Text(a), Value::Text(b)) => a == b,
            (Value::Opaque(a), Value::Opaque(b)) => a == b,
            (Value::List(a), Value::List(b)) => a == b || self.lists_equal(*a, *b, depth)?,
            (Value::Map(a), Value::Map(b)) => a == b || self.maps_equal(*a, *b, depth)?,
            (Value::Entry(a), Value::Entry(b)) => {
                self.budget.descend(depth)?;
                let (a, b) = (self.entry(*a), self.entry(*b));
                self.equals(&a.key.into(), &b.key.into())?
                    && self.equals_within(&a.value, &b.value, depth + 1)?
            }
            _ => false,
        })
    }

    fn lists_equal(&mut self, a: ListId, b: ListId, depth: usize) -> Outcome<bool> {
        self.budget.descend(depth)?;
        if self.len(a)? != self.len(b)? {
            return Ok(false);
        }
        let mut index = 0;
        while let (Some(a), Some(b)) = (self.item(a, index)?, self.item(b, index)?) {
            if !self.equals_within(&a, &b, depth + 1)? {
                return Ok(false);
            }
            index += 1;
        }
        Ok(true)
    }

    fn maps_equal(&mut self, a: MapId, b: MapId, depth: usize) -> Outcome<bool> {
        self.budget.descend(depth)?;
        if self.fields(a)?.len() != self.fields(b)?.len() {
            return Ok(false);
        }
        let mut index = 0;
        while let Some((key, value)) = self.field(a, index)? {
            match self.get(b, &key)? {
                Some(other) if self.equals_within(&value, &other, depth + 1)? => index += 1,
                _ => return Ok(false),
            }
        }
        Ok(true)
    }
}

impl Value<'_> {
    /// The natural order of two strings or two numbers. It is total within each of those kinds.
    pub fn order(&self, other: &Value<'_>) -> Outcome<Ordering> {
        match self {
            // Java orders strings by UTF-16 unit, which differs from the order of their bytes.
            Value::Text(text) => Ok(text.encode_utf16().cmp(other.text()?.encode_utf16())),
            _ => Ok(self.number()?.total_order(other.number()?)),
        }
    }
}
