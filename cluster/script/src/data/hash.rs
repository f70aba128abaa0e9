//! Java's `hashCode`. Scripts can call it, and it determines the iteration order of a `HashMap`.

use super::{Heap, Object, ObjectId, Value, ValueKind};
use crate::error::InterpResult;
use crate::time::Temporal;

/// The cost of iterating over a string by UTF-16 code unit, relative to copying it.
pub(super) const UTF16_COST_FACTOR: usize = 8;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

impl<'a> Heap<'a> {
    /// Returns Java's `hashCode`, or zero where Java would use an object's identity hash.
    pub fn hash(&mut self, value: &Value<'a>) -> InterpResult<i32> {
        self.hash_at_depth(value, 0)
    }

    fn hash_at_depth(&mut self, value: &Value<'a>, depth: usize) -> InterpResult<i32> {
        self.budget.charge_nesting(depth)?;
        self.budget.charge_scan(value.text_bytes() * UTF16_COST_FACTOR)?;
        Ok(match value {
            Value::Bool(true) => 1231,
            Value::Bool(false) => 1237,
            Value::Number(number, _) if number.primitive().bits() == 64 => {
                hash_long(number.to_bits())
            }
            Value::Number(number, _) => number.to_bits() as i32,
            Value::Decimal(decimal) => decimal.hash_code(),
            Value::Text(text) => hash_text(text),
            Value::List(list) if self.element_type(*list).is_some() || self.is_view(*list) => 0,
            Value::List(list) => self.copy_items(*list)?.iter().try_fold(1, |hash, item| {
                self.hash_at_depth(item, depth + 1).map(|next| mix(hash, next))
            })?,
            Value::Set(set) => self.copy_unordered(*set)?.iter().try_fold(0_i32, |sum, item| {
                self.hash_at_depth(item, depth + 1).map(|next| sum.wrapping_add(next))
            })?,
            Value::Map(map) => {
                self.copy_stored_fields(*map)?.iter().try_fold(0_i32, |sum, (key, value)| {
                    self.hash_field(key, value, depth).map(|next| sum.wrapping_add(next))
                })?
            }
            Value::Object(_, id) => self.hash_object(*id, depth)?,
            Value::Null | Value::Enum(..) | Value::Opaque(_) => 0,
        })
    }

    fn hash_field(
        &mut self,
        key: &Value<'a>,
        value: &Value<'a>,
        depth: usize,
    ) -> InterpResult<i32> {
        Ok(self.hash_at_depth(key, depth + 1)? ^ self.hash_at_depth(value, depth + 1)?)
    }

    fn hash_object(&mut self, id: ObjectId, depth: usize) -> InterpResult<i32> {
        Ok(match self.object(id) {
            Object::Entry(it) => self.hash_field(&it.key.clone(), &it.value.clone(), depth)?,
            Object::Optional(it) => self.hash_at_depth(&it.content.clone(), depth + 1)?,
            Object::Duration(duration) => hash_nanos(duration.as_nanos()),
            Object::Temporal(temporal) => hash_temporal(temporal),
            Object::Period(period) => i32::from(period.get_years())
                .wrapping_add(period.get_months().rotate_left(8))
                .wrapping_add(period.get_days().rotate_left(16)),
            _ => 0,
        })
    }
}

fn hash_long(bits: i64) -> i32 {
    (bits ^ (bits >> 32)) as i32
}

fn mix(hash: i32, next: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(next)
}

fn hash_text(text: &str) -> i32 {
    text.encode_utf16().map(i32::from).fold(0, mix)
}

/// Computes the hash of an `Instant` or a `Duration`.
fn hash_nanos(nanos: i128) -> i32 {
    let second = NANOS_PER_SECOND.into();
    let (seconds, nanos) = (nanos.div_euclid(second) as i64, nanos.rem_euclid(second) as i32);
    hash_long(seconds).wrapping_add(nanos.wrapping_mul(51))
}

fn hash_temporal(temporal: &Temporal) -> i32 {
    let zoned = &temporal.zoned;
    let (year, month, day) =
        (i32::from(zoned.year()), i32::from(zoned.month()), i32::from(zoned.day()));
    let date = (year & !0x7ff) ^ ((year << 11) + (month << 6) + day);
    let seconds =
        (i64::from(zoned.hour()) * 60 + i64::from(zoned.minute())) * 60 + i64::from(zoned.second());
    let local = date ^ hash_long(seconds * NANOS_PER_SECOND + i64::from(zoned.subsec_nanosecond()));
    let offset = zoned.offset().seconds();
    match temporal.kind {
        ValueKind::Date => hash_long(zoned.timestamp().as_millisecond()),
        ValueKind::Instant => hash_nanos(zoned.timestamp().as_nanosecond()),
        ValueKind::ZonedDateTime => {
            let id = temporal.zone().to_string();
            let zone =
                if id == "Z" || id.starts_with(['+', '-']) { offset } else { hash_text(&id) };
            local ^ offset ^ zone.rotate_left(3)
        }
        _ => local ^ offset,
    }
}
