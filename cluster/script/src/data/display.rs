//! Values as Java's `toString` shows them.

use super::{Heap, Kind, ListId, MapId, Object, ObjectId, Text, Value};
use crate::error::Outcome;

/// What it costs to print a date or a decimal.
pub(super) const FORMAT_STEPS: usize = 8;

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
            Value::Enum(_, name) => self.push(name),
            Value::List(list) | Value::Set(list) => self.list(*list, depth),
            Value::Map(map) => self.map(*map, depth),
            Value::Object(kind, id) => self.object(*kind, *id, depth),
        }
    }

    fn object(&mut self, kind: Kind, id: ObjectId, depth: usize) -> Outcome<()> {
        self.heap.budget.descend(depth)?;
        let (opening, inside, closing) = match self.heap.object(id) {
            Object::Entry(entry) => (format!("{}=", &*entry.key), entry.value.clone(), ""),
            Object::Exception(it) => (format!("{}: ", &*it.class), it.message.clone(), ""),
            Object::Optional(Value::Null) => return self.push("Optional.empty"),
            Object::Optional(value) => ("Optional[".into(), value.clone(), "]"),
            object => {
                let text = match object {
                    Object::Builder(text) => text.clone(),
                    Object::Decimal(decimal) => decimal.to_string(),
                    Object::Duration(duration) => duration.to_string(),
                    Object::Moment(moment) => moment.to_string(),
                    Object::Pattern(searcher) => searcher.source().to_owned(),
                    Object::Period(period) if period.is_zero() => "P0D".into(),
                    Object::Period(period) => period.to_string(),
                    Object::Zone(zone) => zone.to_string(),
                    _ => kind.to_string(),
                };
                self.heap.budget.spend(FORMAT_STEPS)?;
                return self.push(&text);
            }
        };
        self.push(&opening)?;
        self.value(&inside, depth + 1)?;
        self.push(closing)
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
