//! Serialises values as compact JSON.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::budget::too_deep;
use super::display::FORMAT_STEPS;
use super::{Heap, ListId, MapId, Number, Object, Primitive, Text, Type, Value, ValueKind};
use crate::error::{Fault, InterpResult};
use crate::limits::MAX_DEPTH;

/// Extra capacity, so that a document can grow slightly without a reallocation.
const SLACK_BYTES: usize = 32;

impl<'a> Heap<'a> {
    /// Serialises `value`. `expected_bytes` is an estimate of the output size.
    pub fn write_json(
        &mut self,
        value: &Value<'a>,
        expected_bytes: usize,
    ) -> InterpResult<Vec<u8>> {
        let json = Vec::with_capacity(expected_bytes + SLACK_BYTES);
        let mut writer = Writer { heap: self, json, charged_bytes: 0, ancestors: Vec::new() };
        writer.value(value, 0)?;
        Ok(writer.json)
    }
}

struct Writer<'h, 'a> {
    heap: &'h mut Heap<'a>,
    json: Vec<u8>,
    charged_bytes: usize,
    /// The lists and maps that enclose the current value. Used to detect cycles.
    ancestors: Vec<Container>,
}

#[derive(PartialEq, Eq)]
enum Container {
    List(ListId),
    Map(MapId),
}

impl<'a> Writer<'_, 'a> {
    fn value(&mut self, value: &Value<'a>, depth: usize) -> InterpResult<()> {
        match value {
            Value::Null => self.raw("null"),
            Value::Bool(boolean) => self.raw(if *boolean { "true" } else { "false" }),
            Value::Number(_, Some(json)) | Value::Opaque(json) => self.raw(json),
            Value::Number(number, None) => self.number(*number)?,
            Value::Decimal(decimal) => {
                self.heap.charge_decimal(decimal)?;
                self.raw(&decimal.to_string());
            }
            Value::Text(text) => self.text(text),
            Value::List(list)
                if self.heap.element_type(*list) == Some(Type::of(Primitive::Byte)) =>
            {
                self.bytes(*list)?;
            }
            Value::List(list) | Value::Set(list) => self.list(*list, depth)?,
            Value::Map(map) => self.map(*map, depth)?,
            Value::Enum(_, name) => self.text(name),
            Value::Object(kind, id) => match self.heap.object(*id) {
                Object::Temporal(temporal) => {
                    self.text(&temporal.to_document_text());
                    self.heap.budget.charge_steps(FORMAT_STEPS)?;
                }
                _ if matches!(
                    kind,
                    ValueKind::Duration | ValueKind::Period | ValueKind::ZoneId
                ) =>
                {
                    let text = self.heap.display(value)?;
                    self.text(&text);
                }
                _ => return Err(Fault::illegal_argument(format!("a [{kind}] cannot be stored"))),
            },
        }

        // Charge after each value, because aliasing can make the output far larger than the heap.
        let uncharged_bytes = self.json.len() - self.charged_bytes;
        self.charged_bytes = self.json.len();
        self.heap.budget.charge_memory(uncharged_bytes)
    }

    fn raw(&mut self, json: &str) {
        self.json.extend_from_slice(json.as_bytes());
    }

    fn number(&mut self, number: Number) -> InterpResult<()> {
        match number {
            Number::Char(_) => self.text(&number.character()?.to_string()),
            Number::IntegralDouble(integer) => self.raw(&integer.to_string()),
            _ if number.double().is_finite() => self.raw(&number.to_string()),
            _ => {
                return Err(Fault::illegal_argument(format!(
                    "[{number}] cannot be stored in JSON"
                )));
            }
        }
        Ok(())
    }

    /// A `byte[]` is stored as Base64.
    fn bytes(&mut self, array: ListId) -> InterpResult<()> {
        let items = self.heap.copy_items(array)?;
        let bytes = items.iter().map(|it| Ok(it.int()? as u8)).collect::<InterpResult<Vec<_>>>()?;
        self.text(&BASE64_STANDARD.encode(bytes));
        Ok(())
    }

    fn text(&mut self, text: &str) {
        serde_json::to_writer(&mut self.json, text).expect("a string can be written to memory");
    }

    fn enter(&mut self, container: Container, depth: usize) -> InterpResult<()> {
        self.ancestors.truncate(depth);
        if self.ancestors.contains(&container) {
            // Elasticsearch's message, which the tests of its clients check for.
            return Err(Fault::illegal_argument("Iterable object is self-referencing itself"));
        }
        self.ancestors.push(container);
        self.heap.budget.charge_nesting(depth)
    }

    fn list(&mut self, list: ListId, depth: usize) -> InterpResult<()> {
        if let Some(json) = self.heap.unparsed_list(list) {
            return self.unparsed(json, depth);
        }
        self.enter(Container::List(list), depth)?;
        self.raw("[");
        let mut index = 0;
        while let Some(item) = self.heap.item(list, index)? {
            self.raw(if index == 0 { "" } else { "," });
            self.value(&item, depth + 1)?;
            index += 1;
        }
        self.raw("]");
        Ok(())
    }

    fn map(&mut self, map: MapId, depth: usize) -> InterpResult<()> {
        if let Some(json) = self.heap.unparsed_map(map) {
            return self.unparsed(json, depth);
        }
        self.enter(Container::Map(map), depth)?;
        self.raw("{");
        let mut converted = BTreeSet::new();
        let mut index = 0;
        while let Some((key, value)) = self.heap.stored_field(map, index)? {
            self.raw(if index == 0 { "" } else { "," });
            match key {
                Value::Text(name) => self.text(&name),
                _ => {
                    let name = self.field_name(map, &key, &mut converted)?;
                    self.text(&name);
                }
            }
            self.raw(":");
            self.value(&value, depth + 1)?;
            index += 1;
        }
        self.raw("}");
        Ok(())
    }

    /// Converts a key that is not a string to a field name. Fails if the name collides with another
    /// field, because one of the two values would be lost.
    fn field_name(
        &mut self,
        map: MapId,
        key: &Value<'a>,
        converted: &mut BTreeSet<String>,
    ) -> InterpResult<Text<'a>> {
        if matches!(key, Value::Null | Value::List(_) | Value::Set(_) | Value::Map(_)) {
            return Err(Fault::illegal_argument(format!(
                "a [{}] cannot be stored as a key",
                key.kind()
            )));
        }
        let name = self.heap.display(key)?;
        if self.heap.get(map, &name)?.is_some() || !converted.insert(name.to_string()) {
            return Err(Fault::illegal_argument(format!(
                "two keys of a map would be stored as [{}], one of them a [{}]; use strings as keys",
                &*name,
                key.kind()
            )));
        }
        Ok(name)
    }

    /// Copies unparsed JSON, dropping its whitespace. The depth must be checked, because the script
    /// may have moved the value to a deeper level.
    fn unparsed(&mut self, json: &str, mut depth: usize) -> InterpResult<()> {
        self.heap.budget.charge_scan(json.len())?;
        let (mut in_string, mut escaped) = (false, false);
        for byte in json.bytes() {
            match byte {
                _ if escaped => escaped = false,
                b'\\' => escaped = true,
                b'"' => in_string = !in_string,
                _ if in_string => {}
                b'[' | b'{' if depth >= MAX_DEPTH => return Err(too_deep()),
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth -= 1,
                b' ' | b'\t' | b'\r' | b'\n' => continue,
                _ => {}
            }
            self.json.push(byte);
        }
        Ok(())
    }
}
