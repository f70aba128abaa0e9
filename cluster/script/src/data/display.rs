//! Converts values to strings, as Java's `toString` does.

use jiff::{SignedDuration, Span};

use super::{Heap, ListId, MapId, Number, Object, ObjectId, Text, Value, ValueKind};
use crate::error::InterpResult;

/// The cost of formatting a date or a similar object.
pub(super) const FORMAT_STEPS: usize = 8;

impl<'a> Heap<'a> {
    pub fn display(&mut self, value: &Value<'a>) -> InterpResult<Text<'a>> {
        match value {
            Value::Text(text) => Ok(text.clone()),
            _ => self.print(std::slice::from_ref(value), "", false),
        }
    }

    /// Like `display`, but in a Groovy script a map is printed as `[key:value]`.
    pub fn display_in_language(&mut self, value: &Value<'a>) -> InterpResult<Text<'a>> {
        match value {
            Value::Text(text) => Ok(text.clone()),
            _ => self.join(std::slice::from_ref(value), ""),
        }
    }

    /// Prints `values` in the style of the script's language, with `separator` between them.
    pub fn join(&mut self, values: &[Value<'a>], separator: &str) -> InterpResult<Text<'a>> {
        self.print(values, separator, self.groovy)
    }

    fn print(
        &mut self,
        values: &[Value<'a>],
        separator: &str,
        groovy: bool,
    ) -> InterpResult<Text<'a>> {
        let mut printer = Printer { heap: self, text: String::new(), groovy };
        printer.values(values, separator, 0)?;
        Ok(Text::Shared(printer.text.into()))
    }
}

struct Printer<'h, 'a> {
    heap: &'h mut Heap<'a>,
    text: String,
    groovy: bool,
}

impl<'a> Printer<'_, 'a> {
    fn push(&mut self, text: &str) -> InterpResult<()> {
        self.heap.budget.charge_memory(text.len())?;
        self.text.push_str(text);
        Ok(())
    }

    fn values(&mut self, values: &[Value<'a>], separator: &str, depth: usize) -> InterpResult<()> {
        for (index, value) in values.iter().enumerate() {
            self.push(if index == 0 { "" } else { separator })?;
            self.value(value, depth)?;
        }
        Ok(())
    }

    fn value(&mut self, value: &Value<'a>, depth: usize) -> InterpResult<()> {
        self.heap.budget.charge_step()?;
        match value {
            Value::Null => self.push("null"),
            Value::Bool(boolean) => self.push(&boolean.to_string()),
            Value::Number(char @ Number::Char(_), _) => self.push(&char.character()?.to_string()),
            Value::Number(number, _) => self.push(&number.to_string()),
            Value::Decimal(decimal) => {
                self.heap.charge_decimal(decimal)?;
                self.push(&decimal.to_string())
            }
            Value::Text(text) => self.push(text),
            Value::Opaque(json) => self.push(json),
            Value::Enum(_, name) => self.push(name),
            Value::List(list) | Value::Set(list) => self.list(*list, depth),
            Value::Map(map) => self.map(*map, depth),
            Value::Object(kind, id) => self.object(*kind, *id, depth),
        }
    }

    fn object(&mut self, kind: ValueKind, id: ObjectId, depth: usize) -> InterpResult<()> {
        self.heap.budget.charge_nesting(depth)?;
        let (opening, inside, closing) = match self.heap.object(id) {
            Object::Entry(entry) => {
                let field = [entry.key.clone(), entry.value.clone()];
                // Groovy uses Java's `toString` for an entry, so maps inside it print as in Java.
                let groovy = std::mem::take(&mut self.groovy);
                self.values(&field, "=", depth + 1)?;
                self.groovy = groovy;
                return Ok(());
            }
            Object::Exception(it) => (format!("{}: ", &*it.class), it.message.clone(), ""),
            Object::Optional(it) => {
                let class = it.element.primitive().map(|it| format!("{it:?}")).unwrap_or_default();
                match it.content.clone() {
                    Value::Null => return self.push(&format!("Optional{class}.empty")),
                    content => (format!("Optional{class}["), content, "]"),
                }
            }
            object => {
                let text = match object {
                    Object::Builder(text) => text.clone(),
                    Object::Duration(duration) => duration_text(*duration),
                    Object::Temporal(temporal) => temporal.to_string(),
                    Object::Pattern(searcher) => searcher.pattern().display_text().to_owned(),
                    Object::Period(period) if period.is_zero() => "P0D".into(),
                    Object::Period(period) => period_text(period),
                    Object::Zone(zone) => zone.to_string(),
                    _ => kind.to_string(),
                };
                self.heap.budget.charge_steps(FORMAT_STEPS)?;
                return self.push(&text);
            }
        };
        self.push(&opening)?;
        self.value(&inside, depth + 1)?;
        self.push(closing)
    }

    fn list(&mut self, list: ListId, depth: usize) -> InterpResult<()> {
        self.heap.budget.charge_nesting(depth)?;
        let items = self.heap.copy_items(list)?;
        self.push("[")?;
        self.values(&items, ", ", depth + 1)?;
        self.push("]")
    }

    fn map(&mut self, map: MapId, depth: usize) -> InterpResult<()> {
        self.heap.budget.charge_nesting(depth)?;
        let fields = self.heap.copy_fields(map)?;
        let [opening, between, closing] = match self.groovy {
            true if fields.is_empty() => ["[:", "", "]"],
            true => ["[", ":", "]"],
            false => ["{", "=", "}"],
        };
        self.push(opening)?;
        for (index, field) in fields.into_iter().enumerate() {
            self.push(if index == 0 { "" } else { ", " })?;
            self.values(&<[_; 2]>::from(field), between, depth + 1)?;
        }
        self.push(closing)
    }
}

/// Prints a duration as Java does, with a sign on each component: `PT-1H-30M`.
fn duration_text(duration: SignedDuration) -> String {
    let sign = if duration.is_negative() { "-" } else { "" };
    let parts = duration.to_string();
    let parts = parts.trim_start_matches(['-', 'P', 'T']).split_inclusive(['H', 'M']);
    parts.fold("PT".into(), |text, part| text + sign + part)
}

fn period_text(period: &Span) -> String {
    let days = period.get_weeks() * 7 + period.get_days();
    let parts = [(period.get_years().into(), 'Y'), (period.get_months(), 'M'), (days, 'D')];
    let parts = parts.into_iter().filter(|(count, _)| *count != 0);
    parts.fold("P".into(), |text, (count, unit)| format!("{text}{count}{unit}"))
}
