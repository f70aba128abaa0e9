//! The last step of an import: adds the aliases of the complete indices, and fails if any index is
//! incomplete.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::plan::ImportPlan;
use super::progress::ImportProgress;
use super::report::{ImportReport, print_status};
use crate::remote::RemoteCluster;

/// An index whose source has been read to its end.
pub(super) struct LoadedIndex {
    pub plan: ImportPlan,
    pub progress: ImportProgress,
    /// Whether the final comparison showed that every document arrived.
    pub is_verified: bool,
    /// Whether it is safe to load the index again from the start. It is not safe for a bulk file,
    /// whose updates could be applied twice.
    pub is_idempotent: bool,
}

/// Finishes an import. Aliases are added last, so that no client reaches a partly loaded index
/// through one. `withheld_aliases` starts with the aliases of the indices that were skipped.
pub(super) fn finish(
    target: &RemoteCluster,
    loaded: Vec<LoadedIndex>,
    mut withheld_aliases: BTreeSet<String>,
    report: &ImportReport,
) -> Result<()> {
    let mut incomplete: BTreeSet<String> =
        report.subjects_with_data_loss().map(String::from).collect();
    let mut complete = Vec::new();
    for LoadedIndex { plan, progress, is_verified, is_idempotent } in loaded {
        if is_verified && progress.refused == 0 && !incomplete.contains(&plan.index) {
            complete.push((plan, progress));
            continue;
        }

        // The next import should retry every document if that is safe, and otherwise must not
        // resume this one.
        if is_idempotent {
            progress.rewind(target)?;
        } else {
            ImportProgress::delete(&[progress], target)?;
        }
        withheld_aliases.extend(plan.aliases.keys().cloned());
        incomplete.insert(plan.index);
    }

    let (plans, complete): (Vec<_>, Vec<_>) = complete.into_iter().unzip();
    for plan in plans {
        plan.add_aliases(target, &withheld_aliases)?;
        for name in plan.aliases.keys().filter(|name| withheld_aliases.contains(*name)) {
            print_status(
                &plan.index,
                format!(
                    "the alias [{name}] is left out, since another of its indices is incomplete"
                ),
            );
        }
    }

    // On failure, the complete indices keep their progress, so that a rerun accepts them as already
    // imported.
    ensure!(
        incomplete.is_empty(),
        "these indices are missing or differ from their source, and were given no aliases: {}",
        Vec::from_iter(incomplete).join(", ")
    );
    ImportProgress::delete(&complete, target)
}
