//! Recognises common mistakes in newline-delimited JSON, to give a helpful error.

use serde::de::IgnoredAny;

/// Explains why a line is not a single JSON object, if the cause is the layout of the whole body.
/// Unless `is_complete` is set, `line` is only a prefix of the line.
pub(crate) fn layout_error(line: &[u8], is_complete: bool) -> Option<&'static str> {
    let line = line.trim_ascii();
    if line.starts_with(b"[") {
        return Some("the body is a JSON array, but must have one JSON object on each line");
    }
    let mut values = serde_json::Deserializer::from_slice(line).into_iter::<IgnoredAny>();
    match values.next()? {
        Ok(_) if line[values.byte_offset()..].trim_ascii_start().starts_with(b"{") => Some(
            "several JSON objects are on one line; curl strips the newlines of a file with -d, \
             and keeps them with --data-binary",
        ),
        Err(error) if is_complete && error.is_eof() && line.starts_with(b"{") => {
            Some("a JSON object does not end on its line; the body must not be pretty-printed")
        }
        _ => None,
    }
}
