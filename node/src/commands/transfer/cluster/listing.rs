//! Lists the source's templates, pipelines and scripts, with APIs that not every source has.

use anyhow::Result;
use serde_json::Value;

use super::source::SourceCluster;
use crate::commands::transfer::report::{ImportReport, Severity};

/// The subject of findings about the source as a whole.
pub(super) const SUBJECT: &str = "the source";

/// Returns the source's response, or null if its version lacks the API or the user may not call it.
/// The latter is reported with the severity `if_forbidden`.
pub(super) fn get_or_null(
    source: &SourceCluster,
    path: &str,
    if_forbidden: Severity,
    report: &mut ImportReport,
) -> Result<Value> {
    let response = source.remote.request("GET", path, "")?;
    match response.status {
        400 | 404 | 405 | 410 => Ok(Value::Null),
        401 | 403 => {
            let message = "its templates, pipelines, data streams or stored scripts cannot be listed. \
                           Import as a user who can read these paths";
            report.add_item(if_forbidden, SUBJECT, message, path.split('?').next().unwrap_or(path));
            Ok(Value::Null)
        }
        _ => response.json().map_err(|error| error.context(format!("cannot read {path}"))),
    }
}

/// Whether this is one of the many templates and pipelines that Elasticsearch installs itself.
pub(super) fn is_built_in(name: &str, definition: &Value) -> bool {
    const PREFIXES: [&str; 4] = [".", "xpack_monitoring_", "ilm-history", "security_audit_log"];
    definition["_meta"]["managed"] == true || PREFIXES.iter().any(|it| name.starts_with(it))
}

pub(super) fn entries(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

pub(super) fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
