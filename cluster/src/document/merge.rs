//! Merges a partial document into a source.
//!
//! Only the objects that the patch reaches into are parsed. Every other value is carried over as
//! text, which keeps the spelling of its numbers.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::de::Error as _;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Error, Value};

use crate::limits::JSON_DEPTH;

type Fields<'a> = IndexMap<String, &'a RawValue>;

/// The merged source, or `None` if the patch changes nothing.
pub(super) fn merge(source: &[u8], patch: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    let merged = merge_fields(serde_json::from_slice(source)?, serde_json::from_slice(patch)?, 1)?;
    Ok(merged.map(|text| Box::<str>::from(text).into_string().into_bytes()))
}

fn merge_fields(
    source: Fields<'_>,
    patch: Fields<'_>,
    depth: usize,
) -> Result<Option<Box<RawValue>>, Error> {
    if depth > JSON_DEPTH {
        return Err(Error::custom("the partial document is nested too deeply"));
    }
    let mut merged: IndexMap<String, Cow<'_, RawValue>> =
        source.into_iter().map(|(name, value)| (name, Cow::Borrowed(value))).collect();
    let mut changed = false;
    for (name, new) in patch {
        let replacement = match merged.get(&name) {
            Some(old) if is_object(old) && is_object(new) => {
                merge_fields(fields(old)?, fields(new)?, depth + 1)?.map(Cow::Owned)
            }
            Some(old) if same(old, new, depth + 1)? => None,
            _ => Some(Cow::Borrowed(new)),
        };
        if let Some(replacement) = replacement {
            merged.insert(name, replacement);
            changed = true;
        }
    }
    changed.then(|| to_raw_value(&merged)).transpose()
}

/// Whether two values differ in spelling at most.
fn same(old: &RawValue, new: &RawValue, depth: usize) -> Result<bool, Error> {
    let (old_text, new_text) = (old.get(), new.get());
    if old_text == new_text || depth > JSON_DEPTH + 1 {
        return Ok(old_text == new_text);
    }
    let pairs: Option<Vec<(&RawValue, &RawValue)>> = if is_object(old) && is_object(new) {
        let (old, new) = (fields(old)?, fields(new)?);
        let pairs = old.iter().map(|(name, old)| Some((*old, *new.get(name)?)));
        (old.len() == new.len()).then(|| pairs.collect()).flatten()
    } else if old_text.starts_with('[') && new_text.starts_with('[') {
        let old: Vec<&RawValue> = serde_json::from_str(old_text)?;
        let new: Vec<&RawValue> = serde_json::from_str(new_text)?;
        (old.len() == new.len()).then(|| old.into_iter().zip(new).collect())
    } else {
        return Ok(same_scalar(old_text, new_text));
    };
    let Some(pairs) = pairs else { return Ok(false) };
    pairs.into_iter().try_fold(true, |all, (old, new)| Ok(all && same(old, new, depth + 1)?))
}

/// Strings are compared without their escapes, and fractions without their trailing zeros. No
/// number is read as a float, in which two long ones could look the same.
fn same_scalar(old: &str, new: &str) -> bool {
    fn fraction(text: &str) -> Option<&str> {
        (text.contains('.') && !text.contains(['e', 'E'])).then(|| text.trim_end_matches('0'))
    }
    match (serde_json::from_str(old), serde_json::from_str(new)) {
        (Ok(Value::String(old)), Ok(Value::String(new))) => old == new,
        (Ok(Value::Number(_)), Ok(Value::Number(_))) => {
            fraction(old).is_some_and(|old| Some(old) == fraction(new))
        }
        _ => false,
    }
}

fn is_object(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

fn fields(object: &RawValue) -> Result<Fields<'_>, Error> {
    serde_json::from_str(object.get())
}

#[cfg(test)]
mod tests {
    fn merge(source: &str, patch: &str) -> Option<String> {
        let merged = super::merge(source.as_bytes(), patch.as_bytes()).unwrap();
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
}
