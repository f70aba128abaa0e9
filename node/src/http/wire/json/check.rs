//! Validates JSON from clients in one pass: its syntax, nesting depth, duplicate keys and field
//! names.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use pawl_cluster::limits::MAX_JSON_DEPTH;
use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use smallvec::SmallVec;

use super::BorrowedStr;
use crate::http::wire::error::abbreviate;

/// The field names that Elasticsearch reserves for document metadata.
const METADATA_FIELDS: &str = "_field_names _id _ignored _index _routing _seq_no _source _version";

/// Checks that `bytes` hold one JSON object with no duplicate keys, nested at most `extra_depth`
/// levels beyond [`MAX_JSON_DEPTH`]. An error gives the cause and the position.
pub(crate) fn check_object(bytes: &[u8], extra_depth: usize) -> Result<&str, String> {
    check(bytes, Validator { depth_left: MAX_JSON_DEPTH + extra_depth, is_document: false })
}

/// Like [`check_object`], but also rejects field names that a document may not have.
pub(crate) fn check_document(bytes: &[u8]) -> Result<&str, String> {
    check(bytes, Validator { depth_left: MAX_JSON_DEPTH, is_document: true })
}

fn check(bytes: &[u8], check: Validator) -> Result<&str, String> {
    let text = str::from_utf8(bytes)
        .map_err(|error| format!("the text is not UTF-8 at byte {}", error.valid_up_to()))?;
    let mut parser = serde_json::Deserializer::from_str(text);
    let checked = parser.deserialize_map(check).and_then(|()| parser.end());
    checked.map(|()| text).map_err(|error| {
        let line = text.split('\n').nth(error.line().saturating_sub(1)).unwrap_or("");
        match line.as_bytes().get(error.column().saturating_sub(1)..) {
            Some([b'/', b'/' | b'*', ..]) => {
                format!("JSON has no comments, at line {} column {}", error.line(), error.column())
            }
            _ => error.to_string(),
        }
    })
}

/// The keys seen so far in one object. For the first few, a linear search is faster than a tree.
#[derive(Default)]
struct SeenKeys<'a> {
    first: SmallVec<[Cow<'a, str>; 16]>,
    rest: BTreeSet<Cow<'a, str>>,
}

impl<'a> SeenKeys<'a> {
    /// Adds a key. Returns it if it is a duplicate.
    fn add(&mut self, name: Cow<'a, str>) -> Option<Cow<'a, str>> {
        if self.first.contains(&name) {
            Some(name)
        } else if self.first.len() < self.first.inline_size() {
            self.first.push(name);
            None
        } else {
            self.rest.replace(name)
        }
    }
}

#[derive(Clone, Copy)]
struct Validator {
    depth_left: usize,
    is_document: bool,
}

impl Validator {
    fn nested<E: Error>(self) -> Result<Self, E> {
        let too_deep =
            || E::custom(format_args!("nested deeper than the limit of {MAX_JSON_DEPTH}"));
        Ok(Self { depth_left: self.depth_left.checked_sub(1).ok_or_else(too_deep)?, ..self })
    }

    fn check_name(self, name: &str) -> Result<(), String> {
        // serde_json treats such a field specially: it parses the value again, with no depth limit.
        if name.starts_with("$serde_json::private::") {
            return Err(format!("the field name '{}' is reserved", abbreviate(name)));
        }
        let is_top = self.depth_left == MAX_JSON_DEPTH;
        match name.as_bytes().first().filter(|_| self.is_document) {
            Some(b'.') if name.bytes().all(|byte| byte == b'.') => {
                Err("field name cannot contain only the character [.]".into())
            }
            Some(b'_') if is_top && METADATA_FIELDS.split(' ').any(|known| known == name) => Err(
                format!("Field [{name}] is a metadata field and cannot be added inside a document"),
            ),
            _ => Ok(()),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Validator {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Validator {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let nested = self.nested()?;
        let mut names = SeenKeys::default();
        while let Some(BorrowedStr(name)) = map.next_key()? {
            self.check_name(&name).map_err(A::Error::custom)?;
            if let Some(name) = names.add(name) {
                return Err(A::Error::custom(format_args!(
                    "Duplicate field '{}'",
                    abbreviate(&name)
                )));
            }
            map.next_value_seed(nested)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let nested = self.nested()?;
        while items.next_element_seed(nested)?.is_some() {}
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_names_the_cause_and_the_position() {
        for (json, error) in [
            (&br#"{"a":1,"\u0061":2}"#[..], "Duplicate field 'a' at line 1 column 15"),
            (b"{\n // note\n}", "JSON has no comments, at line 2 column 2"),
            (b"{\"a\":\"\xff\"}", "the text is not UTF-8 at byte 6"),
            (b"[1]", "invalid type: sequence, expected a JSON object at line 1 column 0"),
            (b"{} {}", "trailing characters at line 1 column 4"),
            (br#"{"a":"#, "EOF while parsing a value at line 1 column 5"),
        ] {
            assert_eq!(check_object(json, 0).unwrap_err(), error);
        }
    }

    #[test]
    fn a_duplicate_key_is_found_among_any_number_of_fields() {
        let fields: String = (0..40).map(|field| format!(r#""{field}":0,"#)).collect();
        for last in 0..=40 {
            let json = format!(r#"{{{fields}"{last}":0}}"#);
            assert_eq!(check_object(json.as_bytes(), 0).is_ok(), last == 40);
        }
    }

    #[test]
    fn nesting_is_allowed_up_to_the_limit() {
        let nested =
            |depth: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
        assert!(check_object(nested(100).as_bytes(), 0).is_ok());
        assert!(check_object(nested(101).as_bytes(), 0).unwrap_err().contains("limit of 100"));
        assert!(check_object(nested(101).as_bytes(), 1).is_ok());
    }
}
