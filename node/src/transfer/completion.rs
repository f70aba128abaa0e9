//! The end of an import: aliases for the indices that are complete, and the exit status.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::plan::Plan;
use super::progress::Progress;
use super::report::{Report, say};
use crate::remote::Remote;

/// An index whose source has been read to its end.
pub(super) struct Loaded {
    pub plan: Plan,
    pub progress: Progress,
    /// Whether the final comparison shows that every document has arrived.
    pub is_verified: bool,
    /// Whether loading it again from the start does no harm. A bulk file's updates would.
    pub is_repeatable: bool,
}

/// Aliases come last, so that no client is led to an index which is half there. `withheld`
/// has the aliases of the indices that were skipped.
pub(super) fn finish(
    target: &Remote,
    loaded: Vec<Loaded>,
    mut withheld: BTreeSet<String>,
    report: &Report,
) -> Result<()> {
    let mut incomplete: BTreeSet<String> = report.losses().map(String::from).collect();
    let mut complete = Vec::new();
    for Loaded { plan, progress, is_verified, is_repeatable } in loaded {
        if is_verified && progress.refused == 0 && !incomplete.contains(&plan.index) {
            complete.push((plan, progress));
            continue;
        }
        if is_repeatable {
            progress.rewind(target)?;
        } else {
            Progress::close(&[progress], target)?;
        }
        withheld.extend(plan.aliases.keys().cloned());
        incomplete.insert(plan.index);
    }
    let (plans, complete): (Vec<_>, Vec<_>) = complete.into_iter().unzip();
    for plan in plans {
        plan.add_aliases(target, &withheld)?;
        for name in plan.aliases.keys().filter(|name| withheld.contains(*name)) {
            say(
                &plan.index,
                format!(
                    "the alias [{name}] is left out, since another of its indices is incomplete"
                ),
            );
        }
    }
    ensure!(
        incomplete.is_empty(),
        "these are missing or differ from their source, and were given no aliases: {}",
        Vec::from_iter(incomplete).join(", ")
    );
    Progress::close(&complete, target)
}
