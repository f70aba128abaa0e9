//! Processes JSON as text.
//!
//! Documents are never parsed into trees, which would take many times their size in memory and
//! reformat their numbers. `check` validates the text once, on arrival. After that, `values`,
//! `indent`, `digest` and [`FieldFilter`] can walk its tokens without handling errors. `ndjson`
//! explains malformed bulk bodies.
//!
//! This file splits a small object or array into its elements, which borrow from the input.

mod check;
mod digest;
mod indent;
mod ndjson;
mod values;

use std::borrow::Cow;
use std::fmt;

use pawl_cluster::limits::MAX_REQUEST_FIELDS;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub(crate) use check::{check_document, check_object};
pub(crate) use digest::digest;
pub(crate) use indent::indent;
pub(crate) use ndjson::layout_error;
pub(crate) use pawl_cluster::search::FieldFilter;
pub(crate) use values::values_at;

/// The fields of an object in their original order, with unparsed values.
pub(crate) type Fields<'a> = Vec<(Cow<'a, str>, &'a RawValue)>;

/// Splits an object into at most [`MAX_REQUEST_FIELDS`] fields. It is meant for the structure of a
/// request, and not for documents.
pub(crate) fn fields(text: &str) -> Result<Fields<'_>, String> {
    fields_within(text, MAX_REQUEST_FIELDS)
}

/// Splits an object into its fields. Fails if there are more than `limit`.
pub(crate) fn fields_within(text: &str, limit: usize) -> Result<Fields<'_>, String> {
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.deserialize_map(FieldsVisitor { limit }).map_err(|error| error.to_string())
}

/// Splits an array into its items. Fails if there are more than `limit`.
pub(crate) fn items(array: &RawValue, limit: usize) -> Result<Vec<&RawValue>, String> {
    let mut parser = serde_json::Deserializer::from_str(array.get());
    parser.deserialize_seq(ItemsVisitor { limit }).map_err(|error| error.to_string())
}

/// Returns a string, number or boolean as text. Clients send ids and versions both as strings and
/// as numbers.
pub(crate) fn scalar(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get().as_bytes().first()? {
        b'"' => unquote(value.get().as_bytes()),
        b'{' | b'[' | b'n' => None,
        _ => Some(value.get().into()),
    }
}

pub(crate) fn is_null(value: &RawValue) -> bool {
    value.get() == "null"
}

pub(crate) fn is_object(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

fn unquote(string: &[u8]) -> Option<Cow<'_, str>> {
    serde_json::from_slice::<BorrowedStr<'_>>(string).ok().map(|text| text.0)
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct BorrowedStr<'a>(#[serde(borrow)] Cow<'a, str>);

struct FieldsVisitor {
    limit: usize,
}

impl<'de> Visitor<'de> for FieldsVisitor {
    type Value = Fields<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some((BorrowedStr(name), value)) = map.next_entry()? {
            if fields.len() == self.limit {
                return Err(Error::custom(format_args!("more than {} fields", self.limit)));
            }
            fields.push((name, value));
        }
        Ok(fields)
    }
}

struct ItemsVisitor {
    limit: usize,
}

impl<'de> Visitor<'de> for ItemsVisitor {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = array.next_element()? {
            if items.len() == self.limit {
                return Err(Error::custom(format_args!(
                    "more than the limit of {} items",
                    self.limit
                )));
            }
            items.push(item);
        }
        Ok(items)
    }
}
