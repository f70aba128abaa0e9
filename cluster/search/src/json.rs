//! Helpers for reading the JSON objects of queries and mappings.

use std::borrow::Cow;
use std::str::FromStr;

use serde_json::{Map, Value};

use crate::{Error, Result};

/// The options in a JSON object, which a parser takes one by one.
///
/// [`finish`](Self::finish) rejects any option that is left, so none can be ignored by oversight.
/// An option whose value is null counts as absent.
pub(crate) struct JsonOptions<'a> {
    what: &'a str,
    remaining: Vec<(&'a str, &'a Value)>,
}

impl<'a> JsonOptions<'a> {
    /// `what` names the object in errors.
    pub fn new(what: &'a str, value: &'a Value) -> Result<Self> {
        let fields = object(what, value)?.iter().filter(|(_, value)| !value.is_null());
        Ok(Self { what, remaining: fields.map(|(name, value)| (name.as_str(), value)).collect() })
    }

    /// Like [`new`](Self::new), but a value that is not an object is shorthand for the option
    /// `main_field`, as in `{"term":{"id":7}}`.
    pub fn with_shorthand(what: &'a str, main_field: &'a str, value: &'a Value) -> Result<Self> {
        if value.is_object() {
            return Self::new(what, value);
        }
        Ok(Self { what, remaining: vec![(main_field, value)] })
    }

    pub fn what(&self) -> &'a str {
        self.what
    }

    /// Returns an option without taking it.
    pub fn peek(&self, name: &str) -> Option<&'a Value> {
        self.remaining.iter().find(|(key, _)| *key == name).map(|(_, value)| *value)
    }

    pub fn take(&mut self, name: &str) -> Option<&'a Value> {
        Some(self.remaining.remove(self.remaining.iter().position(|(key, _)| *key == name)?).1)
    }

    pub fn required(&mut self, name: &str) -> Result<&'a Value> {
        self.take(name).ok_or_else(|| Error::parsing(format!("[{}] needs [{name}]", self.what)))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<Cow<'a, str>>> {
        self.take(name).map(|value| text(name, value)).transpose()
    }

    pub fn required_text(&mut self, name: &str) -> Result<Cow<'a, str>> {
        text(name, self.required(name)?)
    }

    /// Takes a number or a boolean, which may be quoted.
    pub fn parsed<T: FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        let what = self.what;
        let invalid =
            |text: &str| Error::parsing(format!("invalid value [{text}] for [{name}] in [{what}]"));
        self.text(name)?.map(|text| text.parse().map_err(|_| invalid(&text))).transpose()
    }

    /// Takes a boolean. With `allows_legacy`, it may be spelt as any [`legacy_boolean`].
    pub fn flag(&mut self, name: &str, allows_legacy: bool) -> Result<Option<bool>> {
        let field = self.remaining.iter().find(|(field, _)| allows_legacy && *field == name);
        match field.and_then(|(_, value)| legacy_boolean(&text(name, value).ok()?)) {
            Some(flag) => Ok(self.take(name).map(|_| flag)),
            None => self.parsed(name),
        }
    }

    /// Takes an option that must be one of `choices`, ignoring ASCII case.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        let chosen = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(&text));
        chosen.map(|(_, value)| Some(*value)).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(choice, _)| *choice).collect();
            let what = self.what;
            let names = names.join(", ");
            Error::unsupported(format!("[{text}] for [{name}] in [{what}]; use one of [{names}]"))
        })
    }

    /// Accepts an option only if it has one of `values`, which describe what Pawl does anyway.
    pub fn allow_only(&mut self, name: &str, values: &[&str]) -> Result<()> {
        let choices: Vec<_> = values.iter().map(|value| (*value, ())).collect();
        self.choice(name, &choices).map(drop)
    }

    /// Discards options that cannot change a result.
    pub fn ignore(&mut self, names: &[&str]) {
        self.remaining.retain(|(name, _)| !names.contains(name));
    }

    /// Takes all the options that are left.
    pub fn take_remaining(&mut self) -> Vec<(&'a str, &'a Value)> {
        std::mem::take(&mut self.remaining)
    }

    /// Rejects the first option that has not been taken.
    pub fn finish(&self) -> Result<()> {
        match self.remaining.first() {
            Some((name, _)) => Err(Error::unsupported(format!("[{name}] in [{}]", self.what))),
            None => Ok(()),
        }
    }
}

/// Parses a boolean in any of the spellings that Elasticsearch 2 documents.
pub fn legacy_boolean(text: &str) -> Option<bool> {
    match text {
        "true" | "1" | "on" | "yes" => Some(true),
        "false" | "0" | "off" | "no" => Some(false),
        _ => None,
    }
}

pub(crate) fn object<'a>(what: &str, value: &'a Value) -> Result<&'a Map<String, Value>> {
    value.as_object().ok_or_else(|| Error::parsing(format!("[{what}] must be an object")))
}

/// Returns the only field of an object such as `{"term":…}`.
pub(crate) fn single_field<'a>(what: &str, value: &'a Value) -> Result<(&'a str, &'a Value)> {
    let mut fields = object(what, value)?.iter();
    match (fields.next(), fields.next()) {
        (Some((name, value)), None) => Ok((name, value)),
        (None, _) => Err(Error::parsing(format!("[{what}] is empty"))),
        (Some((first, _)), Some((second, _))) => Err(Error::parsing(format!(
            "[{what}] must have one field, but has both [{first}] and [{second}]"
        ))),
    }
}

/// Returns a string, number or boolean as text.
pub(crate) fn text<'a>(what: &str, value: &'a Value) -> Result<Cow<'a, str>> {
    match value {
        Value::String(text) => Ok(text.into()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string().into()),
        _ => Err(Error::parsing(format!("[{what}] must be a string, a number or a boolean"))),
    }
}

/// Returns the items of an array. Any other value is treated as a list of one.
pub(crate) fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
