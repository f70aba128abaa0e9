//! Applies the steps of a split: its start, the reports of the copies, and the switch to the new
//! shards. `replication/split.rs` explains the protocol from end to end.

use std::collections::BTreeMap;

use pawl_proto::rejection::Reason;
use pawl_proto::{
    CompletedSplit, CopyId, Index, IndexId, LogEnd, Placement, ShardConfig, ShardCount, Split,
    SplitReport, Term, Unseal,
};

use super::{Catalog, cluster_settings};
use crate::limits::{MAX_CLUSTER_SHARDS, MAX_SHARDS_PER_INDEX};

impl Catalog {
    /// Checks that `shards` may become an index's number of shards. That is so for its current
    /// number, which cancels a split, and for the target of the split that is in progress.
    pub fn check_shard_count(&self, index: &Index, shards: u32) -> Result<(), Reason> {
        let current = index.shards.len() as u32;
        let target = index.split.as_ref().map(|split| split.shards);
        if shards == current || Some(shards) == target {
            return Ok(());
        }

        let name = &index.name;
        let reject = |reason| Err(Reason::Malformed(reason));
        if let Some(target) = target {
            return reject(format!(
                "index [{name}] is being split into [{target}] shards; wait for that, or cancel it \
                 by setting [index.number_of_shards] to [{current}]"
            ));
        }
        if !(current..=MAX_SHARDS_PER_INDEX).contains(&shards) || !shards.is_multiple_of(current) {
            return reject(format!(
                "[index.number_of_shards] can only change to a multiple of its present value, up to \
                 [{MAX_SHARDS_PER_INDEX}]; index [{name}] has [{current}] shards, and [{shards}] is \
                 not such a multiple"
            ));
        }
        if index.settings.lock_documents {
            return reject(format!(
                "index [{name}] has only lock documents, which no shard stores"
            ));
        }
        if self.planned_shards() + (shards - current) as usize > MAX_CLUSTER_SHARDS {
            return Err(Reason::TooManyShards(MAX_CLUSTER_SHARDS as u64));
        }
        cluster_settings::check_shards_per_node(self, index, shards - current)
    }

    /// The number of shards of all indices, once their splits have finished.
    fn planned_shards(&self) -> usize {
        self.indices.values().map(|index| planned_shards(index)).sum()
    }
}

/// The number of shards of an index, once its split has finished.
pub(super) fn planned_shards(index: &Index) -> usize {
    index.split.as_ref().map_or(index.shards.len(), |split| split.shards as usize)
}

/// Begins or cancels a split. The count must have passed [`Catalog::check_shard_count`].
pub(super) fn set_shard_count(index: &mut Index, count: ShardCount, raft_index: u64) {
    let ShardCount { shards, now_ms: started_ms } = count;
    if shards as usize == index.shards.len() {
        index.split = None;
    } else if index.split.is_none() {
        let id = raft_index;
        index.split = Some(Split { shards, id, started_ms, phase: id, ..Split::default() });
    }
}

/// Records a report, and ends the phase if no other is missing.
pub(super) fn record_report(catalog: &mut Catalog, report: SplitReport, raft_index: u64) {
    let id = report.partition.index;
    let is_current = catalog
        .shard(report.partition)
        .is_some_and(|it| it.config_version == report.config_version);
    let Some(Index { split: Some(split), shards, .. }) = catalog.index_mut(id) else {
        return;
    };
    if !is_current || report.phase != split.phase {
        return;
    }

    // A change of configuration has made the earlier reports of its shard void.
    split.reports.retain(|it| {
        it.copy != report.copy
            && shards[it.partition.shard() as usize].config_version == it.config_version
    });
    split.reports.push(report);

    let reported: BTreeMap<CopyId, Option<LogEnd>> =
        split.reports.iter().map(|report| (report.copy, report.end)).collect();
    let agreed_end = |shard: &ShardConfig| {
        let end = reported.get(&shard.primary.copy)?;
        shard.in_sync.iter().all(|copy| reported.get(&copy.copy) == Some(end)).then_some(*end)
    };
    let Some(ends) = shards.iter().map(agreed_end).collect::<Option<Vec<_>>>() else { return };

    if !split.is_sealed {
        begin_phase(split, true, raft_index);
    } else if let Some(ends) = ends.into_iter().collect() {
        let completed = CompletedSplit { ends, id: split.id, started_ms: split.started_ms };
        switch(catalog, id, completed);
    }
}

pub(super) fn unseal(catalog: &mut Catalog, Unseal { index, phase }: Unseal, raft_index: u64) {
    let split = catalog.index_mut(index).and_then(|index| index.split.as_mut());
    if let Some(split) = split.filter(|split| split.phase == phase) {
        split.failed_seals += 1;
        begin_phase(split, false, raft_index);
    }
}

fn begin_phase(split: &mut Split, is_sealed: bool, raft_index: u64) {
    split.is_sealed = is_sealed;
    split.phase = raft_index;
    split.reports.clear();
}

/// Replaces the shards of an index with their children. A child has a copy wherever its parent had.
fn switch(catalog: &mut Catalog, id: IndexId, completed: CompletedSplit) {
    let mut index = catalog.index(id).expect("the caller has found the index").clone();
    let child = |number: usize| {
        let parent = &index.shards[number % index.shards.len()];
        let primary = child_primary(&index, parent, number as u32);
        let mut child = ShardConfig {
            config_version: 1,
            term: Term(parent.term.0 + 1),
            primary_incarnation: catalog
                .members
                .get(&primary.node)
                .map(|it| it.info.incarnation)
                .unwrap_or_default(),
            ..ShardConfig::default()
        };
        for old in &parent.assigned {
            let new = catalog.new_placement(old.node);
            child.assigned.push(new);
            child.in_sync.extend(parent.in_sync.contains(old).then_some(new));
            if *old == primary {
                child.primary = new;
            }
        }
        child
    };
    let children = (0..planned_shards(&index)).map(child).collect();

    index.shards = children;
    index.split = None;
    index.completed_splits.push(completed);
    catalog.indices.insert(id, index.into());
}

/// Returns the copy of `parent` whose node becomes the primary of the new shard with this number.
///
/// The primaries start out spread over the nodes, so that none has to move to a node whose search
/// index is behind. The choice changes only for the children of a copy that is out of sync.
pub(crate) fn child_primary(index: &Index, parent: &ShardConfig, number: u32) -> Placement {
    let old_shards = index.shards.len();
    let number = number as usize;
    let copies = parent.assigned.len();
    let preferred = (number % old_shards + number / old_shards) % copies.max(1);
    let in_sync = || parent.assigned.iter().filter(|copy| parent.in_sync.contains(copy));
    let substitute = || in_sync().nth(number / copies.max(1) % in_sync().count().max(1));
    let copy = parent.assigned.get(preferred).filter(|copy| parent.in_sync.contains(copy));
    *copy.or_else(substitute).unwrap_or(&parent.primary)
}
