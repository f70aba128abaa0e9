//! The parts of the source cluster that belong to no index. Templates and stored scripts are copied,
//! and any pipelines and data streams that could matter are reported.

use anyhow::{Context, Result};
use pawl_proto::{BackupMetadata, StoredScript};
use prost::Message;
use serde_json::{Value, json};

use super::listing::{SUBJECT, entries, get_or_null, is_built_in, items};
use super::source::SourceCluster;
use super::templates;
use crate::commands::backup;
use crate::commands::transfer::report::{ImportReport, Severity, print_status};
use crate::commands::transfer::selection::IndexSelection;
use crate::http::validate;
use crate::remote::{RemoteCluster, escape_segment, is_transient_failure};

/// A template or a stored script that the target lacks.
pub(super) struct Resource {
    subject: String,
    path: String,
    body: String,
}

impl Resource {
    pub fn copy_to(&self, target: &RemoteCluster) -> Result<()> {
        let response = target.request("PUT", &self.path, &self.body)?;
        response.success_body().with_context(|| format!("cannot copy {}", self.subject))?;
        print_status(&self.subject, "copied");
        Ok(())
    }
}

/// Returns what must be copied, in order.
pub(super) fn check(
    source: &SourceCluster,
    target: &RemoteCluster,
    selection: &mut IndexSelection,
    drops_types: bool,
    report: &mut ImportReport,
) -> Result<Vec<Resource>> {
    // An index does not record which scripts and pipelines its clients use, and using a missing one
    // fails with an error rather than silently. So they stop only an import of the whole cluster.
    let severity =
        if source.patterns.is_everything() { Severity::Change } else { Severity::Notice };
    if !source.is_pawl() {
        check_unsupported(source, selection, severity, report)?;
    }
    let scripts = check_scripts(source, target, severity, report)?;
    let templates = templates::check(source, target, selection, drops_types, report)?;
    let templates = templates.iter().map(|it| Resource {
        subject: it.subject(),
        path: it.path(),
        body: it.body(),
    });
    let resources: Vec<_> = scripts
        .into_iter()
        .map(|it| (severity, it))
        .chain(templates.map(|it| (Severity::Change, it)))
        .collect();

    // Privileges are checked before the body, so an empty request tests them and stores nothing.
    let is_forbidden = match resources.first() {
        Some((_, first)) => target.request("PUT", &first.path, "")?.status == 403,
        None => false,
    };
    for (severity, resource) in resources.iter().filter(|_| is_forbidden) {
        report.add(
            *severity,
            &resource.subject,
            "copying it needs the privilege `admin` on the target cluster",
        );
    }
    Ok(resources.into_iter().filter(|_| !is_forbidden).map(|(_, resource)| resource).collect())
}

fn check_unsupported(
    source: &SourceCluster,
    selection: &mut IndexSelection,
    severity: Severity,
    report: &mut ImportReport,
) -> Result<()> {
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
    Ok(())
}

fn check_scripts(
    source: &SourceCluster,
    target: &RemoteCluster,
    severity: Severity,
    report: &mut ImportReport,
) -> Result<Vec<Resource>> {
    let mut missing = Vec::new();
    for StoredScript { id, lang, source } in stored_scripts(source, severity, report)? {
        let (subject, path) =
            (format!("the script {id}"), format!("/_scripts/{}", escape_segment(&id)));
        let existing = target.request("GET", &path, "")?.json().unwrap_or_default();
        match (&existing["script"]["source"], validate::script(&lang, &source)) {
            (Value::String(existing), _) if *existing == source => {}
            (Value::String(_), _) => report.add(
                severity,
                &subject,
                "the target has a different one of this name, which it keeps",
            ),
            (_, Err(reason)) => {
                report.add(severity, &subject, format!("it would be left out: {reason}"))
            }
            (_, Ok(())) => {
                let body = json!({ "script": { "lang": lang, "source": source } }).to_string();
                missing.push(Resource { subject, path, body });
            }
        }
    }
    Ok(missing)
}

fn stored_scripts(
    source: &SourceCluster,
    severity: Severity,
    report: &mut ImportReport,
) -> Result<Vec<StoredScript>> {
    if !source.is_pawl() {
        let path = "/_cluster/state/metadata?filter_path=metadata.stored_scripts";
        let state = get_or_null(source, path, severity, report)?;
        let scripts = entries(&state["metadata"]["stored_scripts"]);
        let script = |(id, script): (&str, &Value)| StoredScript {
            id: id.into(),
            lang: script["lang"].as_str().unwrap_or("painless").into(),
            source: script["source"].as_str().unwrap_or_default().into(),
        };
        return Ok(scripts.map(script).collect());
    }

    // Pawl lists its stored scripts in the backup metadata.
    let response = source.remote.request_bytes(
        "GET",
        &backup::versioned_path("/_backup"),
        Default::default(),
        is_transient_failure,
    )?;
    if response.status == 403 {
        let message = "this user cannot list its stored scripts, so they would be left out";
        report.add(severity, SUBJECT, message);
        return Ok(Vec::new());
    }
    Ok(BackupMetadata::decode(response.success_body()?)?.scripts)
}
