//! The end of an import: aliases for the indices that are complete, and the exit status.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::plan::Plan;
use super::progress::Progress;
use super::report::Report;
use crate::remote::Remote;

/// An index whose source has been read to its end.
pub(super) struct Loaded {
    pub plan: Plan,
    pub progress: Progress,
    /// Whether the counts show that every document has arrived.
    pub counts_agree: bool,
    /// Whether loading it again from the start does no harm. A bulk file's updates would.
    pub is_repeatable: bool,
}

/// Aliases come last, so that no client is led to an index which is half there.
pub(super) fn finish(target: &Remote, loaded: Vec<Loaded>, report: &Report) -> Result<()> {
    let mut incomplete: BTreeSet<String> = report.losses().map(String::from).collect();
    let mut complete = Vec::new();
    for Loaded { plan, progress, counts_agree, is_repeatable } in loaded {
        if counts_agree && progress.refused == 0 && !incomplete.contains(&plan.index) {
            plan.add_aliases(target)?;
            complete.push(progress);
            continue;
        }
        if is_repeatable {
            progress.rewind(target)?;
        } else {
            Progress::close(&[progress], target)?;
        }
        incomplete.insert(plan.index);
    }
    ensure!(
        incomplete.is_empty(),
        "these are missing or differ from their source, and were given no aliases: {}",
        Vec::from_iter(incomplete).join(", ")
    );
    Progress::close(&complete, target)
}
