//! Values as Java's `toString` shows them.

use super::{Heap, ListId, MapId, Text, Value};
use crate::error::Outcome;

impl<'a> Heap<'a> {
    pub fn display(&mut self, value: &Value<'a>) -> Outcome<Text<'a>> {
        match value {
            Value::Text(text) => Ok(text.clone()),
            _ => self.join(std::slice::from_ref(value), ""),
        }
    }

    /// Shows `values` one after another, with `separator` between them.
    pub fn join(&mut self, values: &[Value<'a>], separator: &str) -> Outcome<Text<'a>> {
        let mut printer = Printer { heap: self, text: String::new() };
        printer.values(values, separator, 0)?;
        Ok(Text::Shared(printer.text.into()))
    }

    /// The map key that `value` stands for. JSON has only string keys, so 7 and '7' are one key.
    pub fn key(&mut self, value: &Value<'a>) -> Outcome<Text<'a>> {
        match value {
            Value::Null | Value::List(_) | Value::Map(_) | Value::Entry(_) => {
                Err(value.mismatch("String"))
            }
            _ => self.display(value),
        }
    }

    /// Looks `key` up in `map`. Null can be looked for, although it cannot be a key.
    pub fn lookup(&mut self, map: MapId, key: &Value<'a>) -> Outcome<Option<Value<'a>>> {
        if key.is_null() {
            return Ok(None);
        }
        let key = self.key(key)?;
        self.get(map, &key)
    }
}

struct Printer<'h, 'a> {
    heap: &'h mut Heap<'a>,
    text: String,
}

impl<'a> Printer<'_, 'a> {
    fn push(&mut self, text: &str) -> Outcome<()> {
        self.heap.budget.allocate(text.len())?;
        self.text.push_str(text);
        Ok(())
    }

    fn values(&mut self, values: &[Value<'a>], separator: &str, depth: usize) -> Outcome<()> {
        for (index, value) in values.iter().enumerate() {
            self.push(if index == 0 { "" } else { separator })?;
            self.value(value, depth)?;
        }
        Ok(())
    }

    fn value(&mut self, value: &Value<'a>, depth: usize) -> Outcome<()> {
        self.heap.budget.step()?;
        match value {
            Value::Null => self.push("null"),
            Value::Bool(truth) => self.push(&truth.to_string()),
            Value::Number(number, _) => self.push(&number.to_string()),
            Value::Text(text) => self.push(text),
            Value::Opaque(json) => self.push(json),
            Value::List(list) => self.list(*list, depth),
            Value::Map(map) => self.map(*map, depth),
            Value::Entry(entry) => {
                self.heap.budget.descend(depth)?;
                let entry = self.heap.entry(*entry);
                self.values(&[entry.key.into(), entry.value], "=", depth + 1)
            }
        }
    }

    fn list(&mut self, list: ListId, depth: usize) -> Outcome<()> {
        self.heap.budget.descend(depth)?;
        let items = self.heap.copy_items(list)?;
        self.push("[")?;
        self.values(&items, ", ", depth + 1)?;
        self.push("]")
    }

    fn map(&mut self, map: MapId, depth: usize) -> Outcome<()> {
        self.heap.budget.descend(depth)?;
        self.push("{")?;
        for (index, (key, value)) in self.heap.copy_fields(map)?.into_iter().enumerate() {
            self.push(if index == 0 { "" } else { ", " })?;
            self.values(&[key.into(), value], "=", depth + 1)?;
        }
        self.push("}")
    }
}
