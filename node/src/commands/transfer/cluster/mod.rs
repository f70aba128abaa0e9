//! Imports from a running Elasticsearch, OpenSearch or Pawl cluster.
//!
//! All selected indices are checked, then all are copied, and then all are verified. The source is
//! not locked, so a write during the import cannot be prevented, but verification detects it.
//!
//! | file | contents |
//! | --- | --- |
//! | `source.rs` | Connects to the source, and identifies its product and version. |
//! | `resources.rs`, `templates.rs`, `listing.rs` | Templates, scripts, pipelines and data streams. |
//! | `scroll.rs` | Reads one shard in `_seq_no` order, so that a copy can resume. |
//! | `copy.rs` | Copies and verifies one index. |
//! | `coverage.rs` | Compares how many documents have each field. |

mod copy;
mod coverage;
mod listing;
mod resources;
mod scroll;
mod source;
mod templates;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use self::copy::IndexCopy;
use self::source::SourceCluster;
use super::completion;
use super::definition::{mapping, settings};
use super::plan::{ImportPlan, aliases};
use super::report::{ImportReport, Severity};
use super::selection::{IndexSelection, SYSTEM_NOTICE};
use super::snapshot::PawlIndex;
use crate::cli::ImportArgs;
use crate::remote::{RemoteCluster, escape_segment};

const EXCLUDE_HINT: &str = "or leave it out, as in --index '*,-name'";

pub(super) fn import(args: &ImportArgs, target: &RemoteCluster, target_uuid: &Value) -> Result<()> {
    let source = SourceCluster::open(args)?;
    ensure!(
        source.info["cluster_uuid"] != *target_uuid,
        "the source and the target (--url) are the same cluster"
    );

    // Check the source as a whole.
    let mut report = ImportReport::default();
    let mut selection = IndexSelection::read(&source.remote, &source.patterns)?;
    aliases::add_alias_indices(&source.remote, &mut selection.definitions)?;
    let drops_types = args.drop_types || !source.has_types();
    let resources = resources::check(&source, target, &mut selection, drops_types, &mut report)?;
    for name in &selection.system {
        report.add(Severity::Notice, name, SYSTEM_NOTICE);
    }
    for name in &selection.data_streams {
        let message = format!(
            "Pawl has no data streams. Import its backing indices by their names, {EXCLUDE_HINT}"
        );
        report.add(Severity::DataLoss, name, message);
    }
    if selection.definitions.is_empty() {
        report.add(Severity::Error, "the source", "it has no index to import");
    }

    // Check each index, and then the aliases, which can span indices.
    let mut copies = Vec::new();
    let mut withheld_aliases = BTreeSet::new();
    for (index, definition) in selection.definitions {
        let aliases = definition["aliases"].as_object().cloned().unwrap_or_default();
        let copy = check_index(args, &source, target, &index, definition, &mut report);
        match copy.with_context(|| format!("cannot check {index}"))? {
            Some(copy) => copies.push(copy),
            None => withheld_aliases.extend(aliases.into_iter().map(|(name, _)| name)),
        }
    }
    let mut plans: Vec<&mut ImportPlan> = copies.iter_mut().map(|copy| &mut copy.plan).collect();
    aliases::check(&mut plans, target, &mut report)?;
    if !report.print_and_check(args)? {
        return Ok(());
    }

    let copied = copies
        .iter()
        .map(|copy| copy.run(args).with_context(|| format!("cannot import {}", copy.plan.index)));
    let copied: Vec<_> = copied.collect::<Result<_>>()?;

    // Verify only after all copies, because the first index may change while the last is copied.
    let loaded = copies.into_iter().zip(copied).map(|(copy, copied)| {
        let index = copy.plan.index.clone();
        copy.verify(args, copied).with_context(|| format!("cannot verify {index}"))
    });
    let loaded = loaded.collect::<Result<_>>()?;
    resources.iter().try_for_each(|resource| resource.copy_to(target))?;
    completion::finish(target, loaded, withheld_aliases, &report)
}

/// Checks one index, and prepares its copy. Returns `None` if its documents cannot be read.
fn check_index<'a>(
    args: &ImportArgs,
    source: &'a SourceCluster,
    target: &'a RemoteCluster,
    index: &str,
    mut definition: Value,
    report: &mut ImportReport,
) -> Result<Option<IndexCopy<'a>>> {
    let count = source.remote.request("GET", &format!("/{}/_count", escape_segment(index)), "")?;
    let blocker = match count.status {
        _ if count.text.contains("index_closed_exception") => Some("it is closed. Open it".into()),
        403 => Some(format!("{}. Import as a user who can read it", count.reason())),
        _ if !mapping::stores_full_source(&definition["mappings"]) => {
            Some("its `_source` is disabled or filtered. Load it from the original data".into())
        }
        _ => count.success_body().map(|_| None)?,
    };
    if let Some(blocker) = blocker {
        report.add(Severity::DataLoss, index, format!("{blocker}, {EXCLUDE_HINT}"));
        return Ok(None);
    }

    // A scroll sees only the writes that have been refreshed.
    if !args.refreshed
        && let Err(error) = source.remote.refresh(index)
    {
        let message = "it cannot be refreshed, so its latest writes may be missed. Import as a \
                       user who can refresh it, or have it refreshed and add --refreshed. The \
                       source's error";
        report.add_item(Severity::DataLoss, index, message, format!("{error:#}"));
    }

    let drops_types = args.drop_types || !source.has_types();
    let pawl_source =
        source.is_pawl().then(|| PawlIndex::new(&source.remote, index, &definition["settings"]));
    let pawl_source = pawl_source.transpose()?;
    pawl_source
        .iter()
        .try_for_each(|pawl_source| pawl_source.complete_definition(&mut definition))?;
    let plan = ImportPlan::new(target, index, &definition, drops_types, report)?;

    let settings = settings::flatten(&definition["settings"]);
    let setting = |name| settings.get(name).and_then(Value::as_str).unwrap_or_default();
    let source_id = format!("{} {}", source.info["cluster_uuid"], setting("uuid"));
    if !args.add {
        plan.check_is_empty(target, &source_id, report)?;
    }

    let mut shards = setting("number_of_shards").parse().context("it has no number of shards")?;
    let mut pawl_index = None;
    if let Some(pawl_source) = pawl_source {
        pawl_index = check_rows(pawl_source, &plan, report);
        // If the rows cannot be read directly, the lock documents must be scrolled too. A search
        // presents them as one extra shard.
        shards += u32::from(pawl_index.is_none());
    }

    // In Pawl, a mapping applies to all documents whenever they were written, so the coverage of a
    // field cannot differ in the copy.
    let compared_fields =
        if source.is_pawl() { Vec::new() } else { plan.equal_fields(&definition) };
    let source = &source.remote;
    let copy = IndexCopy {
        source,
        target,
        plan,
        source_id,
        shards,
        drops_types,
        pawl_index,
        compared_fields,
    };
    copy.check_fractions(report)?;
    Ok(Some(copy))
}

/// Returns the index, or `None` if the user cannot read the state alongside its documents.
fn check_rows<'a>(
    index: PawlIndex<'a>,
    plan: &ImportPlan,
    report: &mut ImportReport,
) -> Option<PawlIndex<'a>> {
    if let Err(error) = index.check_access() {
        let message = "its tombstones, fencing tokens, idempotency keys and ttls cannot be read. \
                       Import as a user with the `admin` privilege on the source cluster. The \
                       source's error";
        report.add_item(Severity::Change, &plan.index, message, format!("{error:#}"));
        return None;
    }
    Some(index)
}
