//! Merges a partial document into a source.
//!
//! Objects are merged recursively, and any other value in the patch replaces the old value. Only
//! the objects that the patch touches are parsed. Everything else is copied as text, which
//! preserves the exact formatting of numbers.

use std::borrow::Cow;
use std::fmt;

use indexmap::IndexMap;
use serde::Deserializer as _;
use serde::de::{self, Error as _, MapAccess, Visitor};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Deserializer, Error};

use crate::limits::{MAX_JSON_DEPTH, MAX_MERGED_BYTES, MAX_MERGED_FIELDS};

type Fields<'a> = IndexMap<String, &'a RawValue>;

type Pairs<'a> = Vec<(&'a RawValue, &'a RawValue)>;

/// How much of its arrays, and of the objects in them, one merge parses to detect that they are
/// unchanged.
const MAX_COMPARED_BYTES: usize = 1 << 20;
/// The cost of parsing one field and writing it back, in script steps.
const STEPS_PER_FIELD: usize = 4;
/// Parsing this many bytes costs about as much as one script step.
const BYTES_PER_STEP: usize = 32;

/// Returns the merged source, or `None` if the patch changes nothing. Adds its cost to `steps`.
pub(super) fn merge(
    source: &[u8],
    patch: &[u8],
    steps: &mut u64,
) -> Result<Option<Vec<u8>>, Error> {
    let text = |bytes| str::from_utf8(bytes).map_err(Error::custom);
    let mut merger = JsonMerger::default();
    let merged = merger.merge(text(source)?, text(patch)?, 1);
    *steps += (merger.fields * STEPS_PER_FIELD
        + (merger.bytes + merger.compared_bytes) / BYTES_PER_STEP) as u64;
    Ok(merged?.map(|text| Box::<str>::from(text).into_string().into_bytes()))
}

/// Counts the work of one merge. A merge blocks the state machine, so its work must be bounded.
#[derive(Default)]
struct JsonMerger {
    fields: usize,
    bytes: usize,
    compared_bytes: usize,
}

impl JsonMerger {
    fn merge(
        &mut self,
        source: &str,
        patch: &str,
        depth: usize,
    ) -> Result<Option<Box<RawValue>>, Error> {
        if depth > MAX_JSON_DEPTH {
            return Err(Error::custom("the partial document is nested too deeply"));
        }

        let source = self.parse_fields(source)?.into_iter();
        let mut merged: IndexMap<String, Cow<'_, RawValue>> =
            source.map(|(name, value)| (name, Cow::Borrowed(value))).collect();

        let mut changed = false;
        for (name, new) in self.parse_fields(patch)? {
            let replacement = match merged.get(&name) {
                Some(old) if is_object(old) && is_object(new) => {
                    self.merge(old.get(), new.get(), depth + 1)?.map(Cow::Owned)
                }
                Some(old) if self.is_equal(old, new, depth + 1) => None,
                _ => Some(Cow::Borrowed(new)),
            };
            if let Some(replacement) = replacement {
                merged.insert(name, replacement);
                changed = true;
            }
        }
        changed.then(|| to_raw_value(&merged)).transpose()
    }

    /// Whether two values are equal apart from formatting. Values that are too large to compare
    /// count as different.
    fn is_equal(&mut self, old: &RawValue, new: &RawValue, depth: usize) -> bool {
        let (old, new) = (old.get(), new.get());
        let pairs = match (old.as_bytes()[0], new.as_bytes()[0]) {
            _ if old == new || depth > MAX_JSON_DEPTH + 1 => return old == new,
            (b'{', b'{') => self.pair_fields(old, new),
            (b'[', b'[') => self.pair_items(old, new),
            _ => return is_equal_scalar(old, new),
        };
        pairs.is_some_and(|pairs| {
            pairs.into_iter().all(|(old, new)| self.is_equal(old, new, depth + 1))
        })
    }

    fn pair_fields<'a>(&mut self, old: &'a str, new: &'a str) -> Option<Pairs<'a>> {
        self.can_compare(old, new)?;
        let [old, new] = [old, new].map(|text| JsonMerger::default().parse_fields(text).ok());
        let (old, new) = (old?, new?);
        let pairs = old.iter().map(|(name, old)| Some((*old, *new.get(name)?)));
        (old.len() == new.len()).then(|| pairs.collect())?
    }

    fn pair_items<'a>(&mut self, old: &'a str, new: &'a str) -> Option<Pairs<'a>> {
        self.can_compare(old, new)?;
        let [old, new] = [old, new].map(|text| serde_json::from_str::<Vec<&RawValue>>(text).ok());
        let (old, new) = (old?, new?);
        (old.len() == new.len()).then(|| old.into_iter().zip(new).collect())
    }

    /// Charges a comparison to its own budget. Comparing only saves a needless write, so it must
    /// never cause a merge to exceed its limits.
    fn can_compare(&mut self, old: &str, new: &str) -> Option<()> {
        self.compared_bytes += old.len() + new.len();
        (self.compared_bytes <= MAX_COMPARED_BYTES).then_some(())
    }

    fn parse_fields<'a>(&mut self, object: &'a str) -> Result<Fields<'a>, Error> {
        self.bytes += object.len();
        if self.bytes > MAX_MERGED_BYTES {
            return Err(limit_error(MAX_MERGED_BYTES, "bytes"));
        }
        Deserializer::from_str(object).deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for &mut JsonMerger {
    type Value = Fields<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Fields::new();
        while let Some((name, value)) = map.next_entry()? {
            self.fields += 1;
            if self.fields > MAX_MERGED_FIELDS {
                return Err(limit_error(MAX_MERGED_FIELDS, "fields"));
            }
            fields.insert(name, value);
        }
        Ok(fields)
    }
}

fn limit_error<E: de::Error>(limit: usize, unit: &str) -> E {
    E::custom(format_args!("the partial update reached its limit of {limit} {unit} to parse"))
}

/// Compares strings after unescaping, and decimal fractions without their trailing zeros. Numbers
/// are never parsed as floats, because two long numbers could round to the same float.
fn is_equal_scalar(old: &str, new: &str) -> bool {
    fn fraction(text: &str) -> Option<&str> {
        let is_plain = text.bytes().all(|byte| matches!(byte, b'-' | b'.' | b'0'..=b'9'));
        (is_plain && text.contains('.')).then(|| text.trim_end_matches('0'))
    }
    match (serde_json::from_str::<String>(old), serde_json::from_str::<String>(new)) {
        (Ok(old), Ok(new)) => old == new,
        _ => fraction(old).is_some_and(|old| Some(old) == fraction(new)),
    }
}

fn is_object(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

#[cfg(test)]
mod tests {
    fn merge(source: &str, patch: &str) -> Option<String> {
        let merged = super::merge(source.as_bytes(), patch.as_bytes(), &mut 0).unwrap();
        merged.map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn objects_merge_and_all_else_is_replaced() {
        let source = r#"{"a":{"x":1,"y":2},"l":[1,2],"n":1,"o":{"x":1}}"#;
        let patch = r#"{"new":null,"o":3,"n":{"x":1},"l":[3],"a":{"z":3,"x":0}}"#;
        let merged = r#"{"a":{"x":0,"y":2,"z":3},"l":[3],"n":{"x":1},"o":3,"new":null}"#;
        assert_eq!(merge(source, patch).unwrap(), merged);
    }

    #[test]
    fn untouched_numbers_keep_their_spelling() {
        let source = r#"{"z":1.50,"y":1E5,"x":{"big":123456789012345678901234567890,"n":1}}"#;
        assert_eq!(merge(source, r#"{"x":{"n":2}}"#).unwrap(), source.replace(":1}", ":2}"));
    }

    #[test]
    fn another_spelling_of_the_same_value_is_no_change() {
        let source = r#"{"s":"é","f":1.5,"l":[{"a":1,"b":2}],"o":{"a":1}}"#;
        let patch = r#"{"s":"\u00e9","f":1.500,"l":[ {"b":2, "a":1} ],"o":{}}"#;
        assert_eq!(merge(source, patch), None);
    }

    #[test]
    fn values_that_a_float_would_confuse_are_a_change() {
        for (old, new) in [
            ("123456789012345678901234567890", "123456789012345678901234567891"),
            ("0.10000000000000000001", "0.10000000000000000002"),
            ("1", "1.0"),
            ("10", "1"),
            ("1.0e10", "1.0e1"),
            ("1", "\"1\""),
            ("[1]", "[1,2]"),
            (r#"[{"a":1}]"#, r#"[{"b":1}]"#),
        ] {
            let [source, patch] = [old, new].map(|value| format!(r#"{{"v":{value}}}"#));
            assert_eq!(merge(&source, &patch), Some(patch));
        }
    }

    #[test]
    fn a_merge_that_would_stall_the_node_is_rejected() {
        let error = |source: String, patch: String| {
            super::merge(source.as_bytes(), patch.as_bytes(), &mut 0).unwrap_err().to_string()
        };
        let fields: Vec<String> =
            (0..=super::MAX_MERGED_FIELDS).map(|n| format!(r#""{n}":0"#)).collect();
        assert!(error(format!("{{{}}}", fields.join(",")), "{}".into()).contains("500000 fields"));
        let nested = |core: &str| format!("{}{core}{}", r#"{"a":"#.repeat(90), "}".repeat(90));
        let large = format!(r#""{}""#, "x".repeat(2 << 20));
        assert!(error(nested(&large), nested("1")).contains("134217728 bytes"));
    }
}
