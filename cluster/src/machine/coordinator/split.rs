//! Divides the open batches of a shard that has been split among the new shards.
//!
//! The old shard may have executed some operations without its reply arriving. Every new shard has
//! inherited those outcomes, so each operation goes to the shard that now has its document, under
//! its original request number. The parts run concurrently, and their outcomes are joined for the
//! client.
//!
//! | rule | without it |
//! | --- | --- |
//! | An operation keeps its request number. | A write is applied before the split, and again after it. |
//! | All batches are divided before any is sent to a new shard. | That shard is told that an open request is closed, and forgets its outcome. |
//! | A transaction goes to the first new shard, which only repeats its outcome or rejects it. | The transaction is planned anew, and runs twice. |

use std::collections::BTreeMap;

use pawl_proto::operation::Action;
use pawl_proto::{Index, Operation, Outcome, PartitionId};

use super::{Coordinator, OpenBatch};
use crate::counters::Counter;
use crate::document::{self, shard_of};
use crate::env::{Batch, Env, Reply, RequestFailure};
use crate::metadata::Catalog;

/// Collects the outcomes of a batch's parts.
#[derive(Debug)]
pub(super) struct DividedBatch {
    /// The request number of the batch's first operation, and the number after its last.
    numbers: std::ops::Range<u64>,
    /// The last operations of the batch, which had no outcome when it was first divided.
    operations: Vec<Operation>,
    outcomes: BTreeMap<u64, Outcome>,
    open_parts: usize,
    failure: Option<RequestFailure>,
}

impl Coordinator {
    /// Divides the batches that are due, if their shard has been split. A change of the catalog
    /// makes all batches due.
    pub(super) fn divide_batches_of_split_shards(&mut self, catalog: &Catalog, env: &mut Env) {
        let split = self.due.iter().filter(|(partition, _)| catalog.is_split(*partition));
        for key in split.copied().collect::<Vec<_>>() {
            if let Some(index) = catalog.index(key.0.index)
                && self
                    .open
                    .get(&key)
                    .is_some_and(|it| it.batch.operations.iter().all(names_documents))
                && let Some(open) = self.open.remove(&key)
            {
                self.divide(open, key.1, index, env);
            }
        }
    }

    /// Replaces a batch, whose next operation has the request number `number`, with its parts.
    fn divide(&mut self, mut open: OpenBatch, number: u64, index: &Index, env: &mut Env) {
        env.counters.increment(Counter::BatchesRerouted);
        if open.numbers.is_empty() {
            let operations = open.batch.operations.clone();
            let numbers = number - open.outcomes.len() as u64..number + operations.len() as u64;
            open.numbers = numbers.clone().collect();
            let outcomes = BTreeMap::new();
            let divided =
                DividedBatch { numbers, operations, outcomes, open_parts: 1, failure: None };
            self.divided.insert(open.call, divided);
        }

        let mut parts: BTreeMap<PartitionId, (Vec<u64>, Vec<Operation>)> = BTreeMap::new();
        let operations = std::mem::take(&mut open.batch.operations);
        for (number, operation) in open.remaining_numbers().iter().zip(operations) {
            let routing = operation.routing.as_ref().unwrap_or(&operation.id);
            let shard = match document::as_transaction(&operation) {
                Some(_) => open.batch.partition.shard(),
                None => shard_of(routing, index.shards.len() as u32),
            };
            let part = parts.entry(index.partition(shard)).or_default();
            part.0.push(*number);
            part.1.push(operation);
        }

        self.divided.entry(open.call).and_modify(|divided| divided.open_parts += parts.len());
        for (partition, (numbers, operations)) in parts {
            let key = (partition, numbers[0]);
            let batch = Batch {
                partition,
                operations,
                reservation: open.batch.reservation.clone(),
                opaque_id: open.batch.opaque_id.clone(),
                ..open.batch
            };
            self.open.insert(
                key,
                OpenBatch { numbers, ..OpenBatch::new(open.call, batch, open.deadline) },
            );
            self.due.push(key);
        }
        self.finish_part(open, None, env);
    }

    /// Records the outcomes of a part, and replies to the client if it is the last.
    pub(super) fn finish_part(
        &mut self,
        part: OpenBatch,
        failure: Option<RequestFailure>,
        env: &mut Env,
    ) {
        let divided =
            self.divided.get_mut(&part.call).expect("every part belongs to a divided batch");
        divided.outcomes.extend(part.numbers.into_iter().zip(part.outcomes));
        divided.open_parts -= 1;
        if divided.failure != Some(RequestFailure::OutcomeUnknown) {
            divided.failure = failure.or(divided.failure);
        }
        if divided.open_parts > 0 {
            return;
        }

        let DividedBatch { numbers, mut operations, mut outcomes, failure, .. } =
            self.divided.remove(&part.call).expect("it was just found");
        let prefix: Vec<Outcome> = numbers.clone().map_while(|it| outcomes.remove(&it)).collect();
        operations.drain(..operations.len() - (numbers.count() - prefix.len()));

        // A reply has outcomes for a prefix only. Writes beyond it may have taken effect.
        let has_later_writes = !outcomes.is_empty() && !operations.iter().all(document::is_read);
        let failure = if has_later_writes { Some(RequestFailure::OutcomeUnknown) } else { failure };
        let unfinished = failure.map(|failure| (failure, operations));
        env.reply(part.call, Reply::Executed { outcomes: prefix, copies: part.copies, unfinished });
    }
}

/// Whether an operation is addressed to documents. Any other is addressed to its shard, and fails.
fn names_documents(operation: &Operation) -> bool {
    matches!(
        operation.action,
        Some(
            Action::Get(_)
                | Action::Index(_)
                | Action::Update(_)
                | Action::Delete(_)
                | Action::Transaction(_)
        )
    )
}
