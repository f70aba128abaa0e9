//! Checks and reads JSON from clients, without turning documents into trees.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use pawl_cluster::limits::JSON_DEPTH;
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The fields of an object in their order, with their values as text.
pub(super) type Fields<'a> = Vec<(Cow<'a, str>, &'a RawValue)>;

/// Checks that `bytes` are one JSON object with no repeated key, nested no deeper than the limit
/// with `wrapping` levels to spare. An error names the cause and the position.
pub(super) fn check_object(bytes: &[u8], wrapping: usize) -> Result<&str, String> {
    let text = str::from_utf8(bytes)
        .map_err(|error| format!("the text is not UTF-8 at byte {}", error.valid_up_to()))?;
    let mut parser = serde_json::Deserializer::from_str(text);
    let checked = parser
        .deserialize_map(Check { depth_left: JSON_DEPTH + wrapping })
        .and_then(|()| parser.end());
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

/// The fields of an object.
pub(super) fn fields(text: &str) -> Result<Fields<'_>, String> {
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.deserialize_map(ListFields).map_err(|error| error.to_string())
}

/// A string, number or boolean as text: clients send ids and versions as either.
pub(super) fn scalar(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get().as_bytes().first()? {
        b'"' => serde_json::from_str::<Text<'_>>(value.get()).ok().map(|text| text.0),
        b'{' | b'[' | b'n' => None,
        _ => Some(value.get().into()),
    }
}

pub(super) fn is_null(value: &RawValue) -> bool {
    value.get() == "null"
}

pub(super) fn is_object(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct ListFields;

impl<'de> Visitor<'de> for ListFields {
    type Value = Fields<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::new();
        while let Some((Text(name), value)) = map.next_entry()? {
            fields.push((name, value));
        }
        Ok(fields)
    }
}

#[derive(Clone, Copy)]
struct Check {
    depth_left: usize,
}

impl Check {
    fn inside<E: Error>(self) -> Result<Self, E> {
        let too_deep = || E::custom(format_args!("nested deeper than the limit of {JSON_DEPTH}"));
        Ok(Self { depth_left: self.depth_left.checked_sub(1).ok_or_else(too_deep)? })
    }
}

impl<'de> DeserializeSeed<'de> for Check {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Check {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (inside, mut names) = (self.inside()?, BTreeSet::new());
        while let Some(Text(name)) = map.next_key()? {
            // serde_json gives such a field a meaning: it parses the value again, with no limit.
            if name.starts_with("$serde_json::private::") {
                return Err(A::Error::custom(format_args!("the field name '{name}' is reserved")));
            }
            if let Some(name) = names.replace(name) {
                return Err(A::Error::custom(format_args!("Duplicate field '{name}'")));
            }
            map.next_value_seed(inside)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let inside = self.inside()?;
        while items.next_element_seed(inside)?.is_some() {}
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
    fn nesting_is_allowed_up_to_the_limit() {
        let nested =
            |depth: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
        assert!(check_object(nested(100).as_bytes(), 0).is_ok());
        assert!(check_object(nested(101).as_bytes(), 0).unwrap_err().contains("limit of 100"));
        assert!(check_object(nested(101).as_bytes(), 1).is_ok());
    }
}
