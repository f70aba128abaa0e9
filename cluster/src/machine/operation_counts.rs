//! Counts and times the document operations that this node coordinates, for `_stats`.
//!
//! The coordinator is the one place that sees each operation exactly once, however often it is
//! resent and whichever copies execute it.

use std::collections::BTreeMap;

use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::written::Effect;
use pawl_proto::{Activity, Operation, OperationStats, Outcome, PartitionId};

use crate::env::Batch;
use crate::metadata::Catalog;

/// Selects one of a partition's activities.
type Selector = fn(&mut OperationStats) -> &mut Activity;

/// An operation whose outcome has arrived in this turn.
#[derive(Debug)]
struct Completed {
    partition: PartitionId,
    activity: Selector,
    started_ms: u64,
    /// The number of operations that ran together, and share the elapsed time.
    shared_by: u64,
}

#[derive(Debug, Default)]
pub(super) struct OperationCounts {
    partitions: BTreeMap<PartitionId, OperationStats>,
    /// A reply arrives before its turn has read the clock, so it is timed at the end of the turn.
    completed: Vec<Completed>,
}

impl OperationCounts {
    /// Records the outcomes of the first operations of a batch.
    pub fn record(
        &mut self,
        partition: PartitionId,
        operations: &[Operation],
        outcomes: &[Outcome],
        started_ms: u64,
    ) {
        for (operation, outcome) in operations.iter().zip(outcomes) {
            if let Some(Action::Transaction(transaction)) = &operation.action
                && let Some(Kind::TransactionResult(result)) = &outcome.kind
            {
                let shared_by = (outcomes.len() * result.outcomes.len()) as u64;
                let items = transaction.items.iter().zip(&result.outcomes);
                for (item, outcome) in items.filter(|(item, _)| !item.is_read_only) {
                    self.count(item.partition, &item.operation, outcome, started_ms, shared_by);
                }
            } else {
                self.count(partition, operation, outcome, started_ms, outcomes.len() as u64);
            }
        }
    }

    fn count(
        &mut self,
        partition: PartitionId,
        operation: &Operation,
        outcome: &Outcome,
        started_ms: u64,
        shared_by: u64,
    ) {
        let activity: Selector = match (&outcome.kind, &operation.action) {
            (Some(Kind::Found(_)), _) => |it| &mut it.found,
            (Some(Kind::Missing(_)), _) => |it| &mut it.missing,
            (Some(Kind::Written(written)), _) => match written.effect() {
                Effect::Created | Effect::Updated => |it| &mut it.indexed,
                Effect::Deleted | Effect::NotFound => |it| &mut it.deleted,
                Effect::Noop => return stats_of(&mut self.partitions, partition).noops += 1,
            },
            (Some(Kind::Rejected(_)), Some(Action::Index(_) | Action::Update(_))) => {
                return stats_of(&mut self.partitions, partition).rejected += 1;
            }
            _ => return,
        };
        self.completed.push(Completed { partition, activity, started_ms, shared_by });
    }

    pub fn end_turn(&mut self, now_ms: u64) {
        for Completed { partition, activity, started_ms, shared_by } in self.completed.drain(..) {
            let activity = activity(stats_of(&mut self.partitions, partition));
            activity.total += 1;
            activity.micros += now_ms.saturating_sub(started_ms) * 1000 / shared_by;
        }
    }

    pub fn forget_deleted_indices(&mut self, catalog: &Catalog) {
        self.partitions.retain(|partition, _| catalog.index(partition.index).is_some());
    }

    /// Returns the counts, with the operations of the `open` batches as the current ones.
    pub fn stats<'a>(&self, open: impl Iterator<Item = &'a Batch>) -> Vec<OperationStats> {
        let mut partitions = self.partitions.clone();
        for batch in open {
            for operation in &batch.operations {
                let activity: Selector = match operation.action {
                    Some(Action::Get(_)) => |it| &mut it.found,
                    Some(Action::Index(_) | Action::Update(_)) => |it| &mut it.indexed,
                    Some(Action::Delete(_)) => |it| &mut it.deleted,
                    _ => continue,
                };
                activity(stats_of(&mut partitions, batch.partition)).current += 1;
            }
        }
        partitions.into_values().collect()
    }
}

fn stats_of(
    partitions: &mut BTreeMap<PartitionId, OperationStats>,
    partition: PartitionId,
) -> &mut OperationStats {
    partitions
        .entry(partition)
        .or_insert_with(|| OperationStats { partition, ..Default::default() })
}
