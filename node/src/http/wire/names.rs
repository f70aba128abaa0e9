//! Validates index names and the lengths of identifiers, with Elasticsearch's error messages.

use pawl_cluster::limits::{MAX_ID_BYTES, MAX_INDEX_NAME_BYTES};

use super::error::{ApiError, Result};

const FORBIDDEN_CHARS: &str = " \"*\\<|,>/?#:";

/// Checks that `name` is valid for an index.
pub(crate) fn check_index_name(name: &str) -> Result<()> {
    let Some(reason) = index_name_problem(name) else { return Ok(()) };
    let error = ApiError::bad_request(
        "invalid_index_name_exception",
        format!("Invalid index name [{name}], {reason}"),
    );
    Err(error.with_detail("index", name).with_detail("index_uuid", "_na_"))
}

/// Says why `name` is not valid for an index, if it is not.
pub(crate) fn index_name_problem(name: &str) -> Option<String> {
    Some(if name.is_empty() {
        "must not be empty".to_owned()
    } else if name.len() > MAX_INDEX_NAME_BYTES {
        format!("index name is too long, ({} > {MAX_INDEX_NAME_BYTES})", name.len())
    } else if name.starts_with(['_', '-', '+']) {
        "must not start with '_', '-', or '+'".to_owned()
    } else if name == "." || name == ".." {
        "must not be '.' or '..'".to_owned()
    } else if name.chars().any(char::is_uppercase) {
        "must be lowercase".to_owned()
    } else {
        let found = name.chars().find(|c| c.is_control() || FORBIDDEN_CHARS.contains(*c))?;
        format!("must not contain {found:?}")
    })
}

/// The type of a document in a typeless request.
pub(crate) const DEFAULT_TYPE: &str = "_doc";

/// Checks the length of an id, a type, a routing value or an idempotency key.
pub(crate) fn check_length(what: &str, text: &str) -> Result<()> {
    match text.len() {
        bytes if bytes > MAX_ID_BYTES => Err(ApiError::validation_failed(format!(
            "{what} is too long, must be no longer than {MAX_ID_BYTES} bytes but was: {bytes}"
        ))),
        _ => Ok(()),
    }
}
