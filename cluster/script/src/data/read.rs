//! Parses JSON into values lazily, one level at a time.
//!
//! A nested array or object remains text until the script accesses its contents. The parts of a
//! document that a script ignores are therefore only scanned, and their contents are never
//! allocated.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer as _, Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use super::heap::{FIELD_BYTES, ITEM_BYTES};
use super::key::Key;
use super::map::Fields;
use super::{Heap, KeyOrder, MapId, Number, Text, Value};
use crate::error::{Fault, InterpResult};

/// Used to estimate a map's capacity from the length of its JSON, which avoids rehashing for a
/// typical document.
const TYPICAL_FIELD_BYTES: usize = 16;
const MAX_GUESSED_FIELDS: usize = 28;

impl<'a> Heap<'a> {
    /// Parses the top level of a JSON object, and validates the syntax of all of it.
    pub fn read_object(&mut self, json: &'a [u8], order: KeyOrder) -> InterpResult<MapId> {
        let map = self.add_map(Some(str::from_utf8(json).map_err(malformed)?), order)?;
        // Force the parse, so that malformed input fails even if the script never reads it.
        self.map_len(map)?;
        Ok(map)
    }

    pub(super) fn read_items(
        &mut self,
        json: &'a str,
        order: KeyOrder,
    ) -> InterpResult<Vec<Value<'a>>> {
        self.budget.charge_scan(json.len())?;
        let items = Deserializer::from_str(json).deserialize_seq(ItemReader(self, order));
        // The visitor can report an exceeded budget only as a serde error, so check for that first.
        self.budget.check()?;
        items.map_err(malformed)
    }

    pub(super) fn read_fields(
        &mut self,
        json: &'a str,
        order: KeyOrder,
    ) -> InterpResult<Fields<'a>> {
        self.budget.charge_scan(json.len())?;
        let capacity = (json.len() / TYPICAL_FIELD_BYTES).min(MAX_GUESSED_FIELDS);
        let mut parser = Deserializer::from_str(json);
        let fields = parser.deserialize_map(FieldReader { heap: self, capacity, order });
        self.budget.check()?;
        fields.and_then(|fields| parser.end().map(|()| fields)).map_err(malformed)
    }

    /// Converts one value whose syntax has already been validated. `slot_bytes` is the size of the
    /// list item or map entry that will hold it.
    fn read_value(
        &mut self,
        json: &'a str,
        slot_bytes: usize,
        order: KeyOrder,
    ) -> InterpResult<Value<'a>> {
        self.budget.charge_memory(slot_bytes)?;
        Ok(match json.as_bytes() {
            [b'{', ..] => self.add_map(Some(json), order)?.into(),
            [b'[', ..] => self.new_unparsed_list(json, order)?.into(),
            [b'"', ..] => self.read_text(json)?.map_or(Value::Opaque(json), Value::Text),
            b"null" => Value::Null,
            b"true" => true.into(),
            b"false" => false.into(),
            _ => read_number(json).map_or(Value::Opaque(json), |n| Value::Number(n, Some(json))),
        })
    }

    /// Converts a JSON string, borrowing it if it has no escapes. Returns `None` if it has an
    /// unpaired surrogate.
    fn read_text(&mut self, json: &'a str) -> InterpResult<Option<Text<'a>>> {
        if !json.contains('\\') {
            return Ok(Some(json[1..json.len() - 1].into()));
        }
        serde_json::from_str::<String>(json).ok().map(|text| self.new_text(&text)).transpose()
    }
}

fn read_number(json: &str) -> Option<Number> {
    if json.bytes().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
        json.parse().ok().filter(|float: &f64| float.is_finite()).map(Number::Double)
    } else {
        json.parse().ok().map(Number::int_or_long)
    }
}

fn malformed(error: impl fmt::Display) -> Fault {
    Fault::illegal_argument(format!("the script's input is not a JSON object: {error}"))
}

const BUDGET_EXCEEDED: &str = "the script exceeded its budget";

struct ItemReader<'h, 'a>(&'h mut Heap<'a>, KeyOrder);

impl<'a> Visitor<'a> for ItemReader<'_, 'a> {
    type Value = Vec<Value<'a>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(json) = array.next_element::<&RawValue>()? {
            let item = self.0.read_value(json.get(), ITEM_BYTES, self.1);
            items.push(item.map_err(|_| A::Error::custom(BUDGET_EXCEEDED))?);
        }
        Ok(items)
    }
}

/// A field name. Serde borrows a `Cow` only if it is a struct field with `#[serde(borrow)]`.
#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct FieldReader<'h, 'a> {
    heap: &'h mut Heap<'a>,
    capacity: usize,
    order: KeyOrder,
}

impl<'a> FieldReader<'_, 'a> {
    fn field(&mut self, key: Name<'a>, json: &'a str) -> InterpResult<(Key<'a>, Value<'a>)> {
        let key = match key.0 {
            Cow::Borrowed(key) => key.into(),
            Cow::Owned(key) => self.heap.new_text(&key)?,
        };
        Ok((Key::Text(key), self.heap.read_value(json, FIELD_BYTES, self.order)?))
    }
}

impl<'a> Visitor<'a> for FieldReader<'_, 'a> {
    type Value = Fields<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut fields = Fields::with_capacity(self.capacity);
        while let Some((key, json)) = object.next_entry::<Name, &RawValue>()? {
            let (key, value) =
                self.field(key, json.get()).map_err(|_| A::Error::custom(BUDGET_EXCEEDED))?;
            fields.insert(key, value);
        }
        Ok(fields)
    }
}
