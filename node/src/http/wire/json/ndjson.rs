//! Recognizes the usual mistakes in a body that must have one JSON object on each line.

use serde::de::IgnoredAny;

/// Why a line is not one JSON object, if the cause is the layout of the whole body. `line` may be
/// only the start of the line, unless it `is_complete`.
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
