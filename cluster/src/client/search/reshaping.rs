//! Lets a search go on when one of its indices is split or remapped meanwhile.

use std::borrow::Cow;

use pawl_proto::search::Phase;
use pawl_proto::search_failure::Cause;
use pawl_proto::{SearchResult, SearchSpec};

use super::{DistributedSearch, Result, SearchError, SearchTarget, ordinal_of};
use crate::env::RequestFailure;
use crate::metadata::Catalog;

/// Replaces each target whose shard has been split with the shards that now have its documents. A
/// search context outlives its shard, so a target that has one stays.
pub(super) fn current_targets<'a>(
    targets: &'a [SearchTarget],
    catalog: &Catalog,
) -> Cow<'a, [SearchTarget]> {
    if !targets.iter().any(|it| it.context.is_none() && catalog.is_split(it.partition)) {
        return targets.into();
    }
    let successors = |target: &'a SearchTarget| {
        let partitions = match target.context {
            Some(_) => vec![target.partition],
            None => catalog.successors(target.partition),
        };
        partitions.into_iter().map(|partition| SearchTarget { partition, ..target.clone() })
    };
    targets.iter().flat_map(successors).collect()
}

/// Adapts a search that continues after a hit to the [`current_targets`]. Ties are broken by
/// target, so the hit now belongs to the last successor of its own.
pub(super) fn current_spec<'a>(
    spec: &'a SearchSpec,
    targets: &[SearchTarget],
    catalog: &Catalog,
) -> Cow<'a, SearchSpec> {
    let mut spec = Cow::Borrowed(spec);
    if let Some(earlier) = spec.after.as_ref().and_then(|after| targets.get(..=ordinal_of(after)))
        && let Cow::Owned(current) = current_targets(earlier, catalog)
        && let Some(after) = &mut spec.to_mut().after
    {
        after.position += ((current.len() - earlier.len()) as u64) << 32;
    }
    spec
}

/// Whether a remap of one of the targets' indices has succeeded between two catalogs.
pub(super) fn has_switched(targets: &[SearchTarget], before: &Catalog, after: &Catalog) -> bool {
    targets.iter().any(|target| {
        let [before, after] = [before, after].map(|it| it.index(target.partition.index));
        before.zip(after).is_some_and(|(old, new)| old.mapping_switches != new.mapping_switches)
    })
}

impl DistributedSearch<'_> {
    /// Like [`Self::run_phase_on_all`], on the [`current_targets`]. `phase_for` is given those, and
    /// the position of one.
    pub(super) async fn run_phase_on_current(
        self,
        targets: &[SearchTarget],
        phase_for: impl Fn(&[SearchTarget], usize) -> Option<Phase>,
    ) -> Result<(Vec<SearchTarget>, Vec<SearchResult>)> {
        loop {
            let catalog = self.client.catalog();
            let targets = current_targets(targets, &catalog);
            let result = self.run_phase_on_all(&targets, |it| phase_for(&targets, it)).await;
            if !self.must_repeat(&result, &targets, &catalog).await {
                return result;
            }
        }
    }

    /// Whether an attempt that began with `catalog` failed only because an index is being reshaped,
    /// and can now be repeated. Waits for a field that is being added.
    pub(super) async fn must_repeat<T>(
        self,
        result: &Result<T>,
        targets: &[SearchTarget],
        catalog: &Catalog,
    ) -> bool {
        match result {
            Err(SearchError::Failed(RequestFailure::ShardSplit)) => true,
            Err(SearchError::Rejected(failure))
                if failure.cause() == Cause::FieldPending
                    && targets.iter().all(|target| target.context.is_none()) =>
            {
                let is_ready = |latest: &Catalog| has_switched(targets, catalog, latest);
                self.client.wait_for_catalog(is_ready, self.deadline.remaining()).await.is_ok()
            }
            _ => false,
        }
    }
}
