//! Checks the source cluster's data streams, templates, pipelines and stored scripts. None of these
//! is copied, so any that could matter are reported.

use anyhow::Result;
use pawl_cluster::search::matches_pattern;
use pawl_proto::BackupMetadata;
use prost::Message;
use serde_json::Value;

use super::source::SourceCluster;
use crate::commands::backup;
use crate::commands::transfer::report::{ImportReport, Severity};
use crate::commands::transfer::selection::IndexSelection;
use crate::remote::{RemoteCluster, escape_segment, is_transient_failure};

const SUBJECT: &str = "the source";

pub(super) fn check(
    source: &SourceCluster,
    target: &RemoteCluster,
    selection: &mut IndexSelection,
    report: &mut ImportReport,
) -> Result<()> {
    // An index does not record which scripts and pipelines its clients use, and using a missing one
    // fails with an error rather than silently. So they stop only an import of the whole cluster.
    let severity =
        if source.patterns.is_everything() { Severity::Change } else { Severity::Notice };
    for (id, text) in stored_scripts(source, severity, report)? {
        let on_target =
            target.request("GET", &format!("/_scripts/{}", escape_segment(&id)), "")?.json();
        if !on_target.is_ok_and(|on_target| on_target["script"]["source"] == text) {
            let message = "stored scripts are not copied. Store them with PUT /_scripts/ID";
            report.add_item(severity, SUBJECT, message, id);
        }
    }

    // Pawl has none of the remaining resources.
    if source.is_pawl() {
        return Ok(());
    }
    let pipelines = get_or_null(source, "/_ingest/pipeline", severity, report)?;
    for (name, _) in entries(&pipelines).filter(|(name, it)| !is_built_in(name, it)) {
        let message =
            "Pawl has no ingest pipelines, so clients must do the work of these pipelines";
        report.add_item(severity, SUBJECT, message, name);
    }

    // A data stream is also found through its backing indices, but only if the user can see them.
    for stream in
        items(&get_or_null(source, "/_data_stream", Severity::Notice, report)?["data_streams"])
    {
        if let Some(name) = stream["name"].as_str().filter(|it| source.patterns.selects(it)) {
            selection.add_data_stream(name, &source.patterns);
        }
    }
    check_templates(source, selection, report)
}

/// Reports the templates that would apply to future indices with names like the imported ones.
fn check_templates(
    source: &SourceCluster,
    selection: &IndexSelection,
    report: &mut ImportReport,
) -> Result<()> {
    let legacy = get_or_null(source, "/_template", Severity::Change, report)?;
    let composable = get_or_null(source, "/_index_template", Severity::Change, report)?;
    let composable = items(&composable["index_templates"]);
    let composable =
        composable.filter_map(|it| Some((it["name"].as_str()?, &it["index_template"])));
    for (name, template) in entries(&legacy).chain(composable) {
        let applies = |pattern: &str| {
            selection.definitions.keys().any(|index| matches_pattern(pattern, index))
                || (source.patterns.overlaps(pattern)
                    && !pattern.starts_with('.')
                    && !is_built_in(name, template))
        };
        if items(&template["index_patterns"]).filter_map(Value::as_str).any(applies) {
            let message = "Pawl has no index templates. Create each new index with the settings \
                           and mappings of these templates";
            report.add_item(Severity::Change, SUBJECT, message, name);
        }
    }
    Ok(())
}

/// Returns the id and source text of each stored script.
fn stored_scripts(
    source: &SourceCluster,
    severity: Severity,
    report: &mut ImportReport,
) -> Result<Vec<(String, Value)>> {
    if !source.is_pawl() {
        let path = "/_cluster/state/metadata?filter_path=metadata.stored_scripts";
        let state = get_or_null(source, path, severity, report)?;
        let scripts = entries(&state["metadata"]["stored_scripts"]);
        return Ok(scripts.map(|(id, script)| (id.into(), script["source"].clone())).collect());
    }

    // Pawl lists its stored scripts in the backup metadata.
    let response = source.remote.request_bytes(
        "GET",
        &backup::versioned_path("/_backup"),
        Default::default(),
        is_transient_failure,
    )?;
    if response.status == 403 {
        let message = "stored scripts are not copied, and this user cannot list them";
        report.add(severity, SUBJECT, message);
        return Ok(Vec::new());
    }
    let scripts = BackupMetadata::decode(response.success_body()?)?.scripts;
    Ok(scripts.into_iter().map(|script| (script.id, script.source.into())).collect())
}

/// Returns the source's response, or null if its version lacks the API or the user may not call it.
/// The latter is reported with the severity `if_forbidden`.
fn get_or_null(
    source: &SourceCluster,
    path: &str,
    if_forbidden: Severity,
    report: &mut ImportReport,
) -> Result<Value> {
    let response = source.remote.request("GET", path, "")?;
    match response.status {
        400 | 404 | 405 | 410 => Ok(Value::Null),
        401 | 403 => {
            let message = "templates, pipelines, data streams and stored scripts are not copied. \
                           To check them, import as a user who can read these paths";
            report.add_item(if_forbidden, SUBJECT, message, path.split('?').next().unwrap_or(path));
            Ok(Value::Null)
        }
        _ => response.json().map_err(|error| error.context(format!("cannot read {path}"))),
    }
}

/// Whether this is one of the many templates and pipelines that Elasticsearch installs itself.
fn is_built_in(name: &str, definition: &Value) -> bool {
    const PREFIXES: [&str; 4] = [".", "xpack_monitoring_", "ilm-history", "security_audit_log"];
    definition["_meta"]["managed"] == true || PREFIXES.iter().any(|it| name.starts_with(it))
}

fn entries(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
