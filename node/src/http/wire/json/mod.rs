//! JSON from and for clients. Documents are never turned into trees, which would take many times
//! their size and respell their numbers.

mod check;
mod digest;
mod filter;
mod indent;
mod ndjson;
mod paths;
mod values;

use std::borrow::Cow;
use std::fmt;

use pawl_cluster::limits::MAX_REQUEST_FIELDS;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub(crate) use check::{check_document, check_object};
pub(crate) use digest::digest;
pub(crate) use filter::FieldFilter;
pub(crate) use indent::indent;
pub(crate) use ndjson::layout_error;
pub(crate) use values::values_at;

/// The fields of an object in their order, with their values as text.
pub(crate) type Fields<'a> = Vec<(Cow<'a, str>, &'a RawValue)>;

/// The fields of an object that is part of a request, and not a document.
pub(crate) fn fields(text: &str) -> Result<Fields<'_>, String> {
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.deserialize_map(FieldsVisitor).map_err(|error| error.to_string())
}

/// The items of an array that has at most `limit`.
pub(crate) fn items(array: &RawValue, limit: usize) -> Result<Vec<&RawValue>, String> {
    let mut parser = serde_json::Deserializer::from_str(array.get());
    parser.deserialize_seq(ItemsVisitor { limit }).map_err(|error| error.to_string())
}

/// A string, number or boolean as text: clients send ids and versions as either.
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

struct FieldsVisitor;

impl<'de> Visitor<'de> for FieldsVisitor {
    type Value = Fields<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some((BorrowedStr(name), value)) = map.next_entry()? {
            if fields.len() == MAX_REQUEST_FIELDS {
                return Err(Error::custom(format_args!("more than {MAX_REQUEST_FIELDS} fields")));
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
