//! Equality, hashes, order and truth.

use std::cmp::Ordering;

use super::heap::ITEM_BYTES;
use super::{Heap, Kind, ListId, MapId, Number, Object, ObjectId, Value};
use crate::error::Outcome;

/// Walking a string by UTF-16 units takes this many times as long as copying it.
const UNIT_COST: usize = 8;

impl<'a> Heap<'a> {
    /// Java's `equals`: by content, and an integer never equals a float.
    pub fn equals(&mut self, a: &Value<'a>, b: &Value<'a>) -> Outcome<bool> {
        self.equals_within(a, b, 0)
    }

    pub(super) fn equals_within(
        &mut self,
        a: &Value<'a>,
        b: &Value<'a>,
        depth: usize,
    ) -> Outcome<bool> {
        self.budget.scan(ITEM_BYTES + a.text_bytes().min(b.text_bytes()))?;
        Ok(match (a, b) {
            (Value::Null, Value::Null) => true,
            (Value::Bool(a), Value::Bool(b)) => a == b,
            (Value::Number(a, _), Value::Number(b, _)) => a == b,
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

    fn sets_equal(&mut self, a: ListId, b: ListId, depth: usize) -> Outcome<bool> {
        self.budget.descend(depth)?;
        for item in self.copy_items(a)? {
            if self.position_within(b, &item, depth + 1)?.is_none() {
                return Ok(false);
            }
        }
        Ok(self.len(a)? == self.len(b)?)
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

    fn objects_equal(&mut self, a: ObjectId, b: ObjectId, depth: usize) -> Outcome<bool> {
        self.budget.descend(depth)?;
        Ok(match (self.object(a), self.object(b)) {
            (Object::Entry(a), Object::Entry(b)) => {
                let (a, b) = (a.clone(), b.clone());
                self.equals(&a.key.into(), &b.key.into())?
                    && self.equals_within(&a.value, &b.value, depth + 1)?
            }
            (Object::Optional(a), Object::Optional(b)) => {
                self.equals_within(&a.clone(), &b.clone(), depth + 1)?
            }
            (Object::Decimal(a), Object::Decimal(b)) => a == b && a.scale() == b.scale(),
            (Object::Duration(a), Object::Duration(b)) => a == b,
            (Object::Moment(a), Object::Moment(b)) => a.at == b.at && a.zone() == b.zone(),
            (Object::Period(a), Object::Period(b)) => a.fieldwise() == b.fieldwise(),
            (Object::Zone(a), Object::Zone(b)) => a == b,
            _ => false,
        })
    }

    /// Java's `hashCode`, for all that JSON has.
    pub fn hash(&mut self, value: &Value<'a>) -> Outcome<i32> {
        self.hash_within(value, 0)
    }

    fn hash_within(&mut self, value: &Value<'a>, depth: usize) -> Outcome<i32> {
        let fold = |bits: u64| (bits ^ (bits >> 32)) as i32;
        let mix = |hash: i32, next: i32| hash.wrapping_mul(31).wrapping_add(next);
        self.budget.descend(depth)?;
        self.budget.scan(value.text_bytes() * UNIT_COST)?;
        Ok(match value {
            Value::Bool(true) => 1231,
            Value::Bool(false) => 1237,
            Value::Number(Number::Int(int), _) => {
                i32::try_from(*int).unwrap_or(fold(int.cast_unsigned()))
            }
            // Adding zero makes one of 0.0 and -0.0, which are equal.
            Value::Number(Number::Float(float), _) => fold((float + 0.0).to_bits()),
            Value::Text(text) => text.encode_utf16().map(i32::from).fold(0, mix),
            Value::List(list) => self.copy_items(*list)?.iter().try_fold(1, |hash, item| {
                self.hash_within(item, depth + 1).map(|next| mix(hash, next))
            })?,
            Value::Set(set) => self.copy_items(*set)?.iter().try_fold(0_i32, |sum, item| {
                self.hash_within(item, depth + 1).map(|next| sum.wrapping_add(next))
            })?,
            Value::Map(map) => {
                let mut sum = 0_i32;
                for (key, value) in self.copy_fields(*map)? {
                    let hash = self.hash(&key.into())? ^ self.hash_within(&value, depth + 1)?;
                    sum = sum.wrapping_add(hash);
                }
                sum
            }
            Value::Null | Value::Object(..) | Value::Enum(..) | Value::Opaque(_) => 0,
        })
    }

    /// The natural order of two values of one sort.
    pub fn order(&mut self, a: &Value<'a>, b: &Value<'a>) -> Outcome<Ordering> {
        self.budget.scan(ITEM_BYTES + a.text_bytes().min(b.text_bytes()) * UNIT_COST)?;
        Ok(match a {
            // Java orders strings by UTF-16 unit, which differs from the order of their bytes.
            Value::Text(text) => text.encode_utf16().cmp(b.text()?.encode_utf16()),
            Value::Bool(truth) => truth.cmp(&b.bool()?),
            Value::Object(Kind::BigDecimal, _) => { *self.decimal(a)? }.cmp(self.decimal(b)?),
            Value::Object(Kind::Duration, _) => { *self.duration(a)? }.cmp(self.duration(b)?),
            Value::Object(..) => {
                self.moment(a)?.at.timestamp().cmp(&self.moment(b)?.at.timestamp())
            }
            _ => a.number()?.total_order(b.number()?),
        })
    }

    /// Groovy's truth, in which null, zero and all that is empty are false.
    pub fn is_truthy(&mut self, value: &Value<'a>) -> Outcome<bool> {
        Ok(match value {
            Value::Null => false,
            Value::Bool(truth) => *truth,
            Value::Number(number, _) => number.float() != 0.0,
            Value::Text(text) => !text.is_empty(),
            Value::List(list) | Value::Set(list) => self.len(*list)? > 0,
            Value::Map(map) => !self.fields(*map)?.is_empty(),
            Value::Object(..) | Value::Enum(..) | Value::Opaque(_) => true,
        })
    }
}
