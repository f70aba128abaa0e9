//! The transactions that wait for a batch, in order of arrival.

use std::collections::{BTreeMap, VecDeque};

use itertools::Itertools;
use pawl_proto::operation::Action;
use pawl_proto::{
    ForwardRequest, Incarnation, IndexId, InferFields, InferredField, NodeId, Operation,
    PartitionId, Transaction, command,
};

use crate::document::ScriptInputs;
use crate::env::Env;
use crate::limits::{MAX_BATCH_BYTES, MAX_TRANSACTION_BATCH_ITEMS};
use crate::metadata::Catalog;
use crate::partition::request_bytes;
use crate::timing::{RESEND_INTERVAL, Ticks};

pub(super) type RequestId = (NodeId, Incarnation, u64);

/// A transaction that has no outcome yet.
#[derive(Debug)]
pub(super) struct QueuedTransaction {
    /// The request, without its operation.
    pub request: ForwardRequest,
    pub transaction: Transaction,
    /// The approximate memory that the transaction uses.
    pub bytes: usize,
    /// The time and random seed of its scripts, if it has run once and must run again.
    pub script_inputs: Option<ScriptInputs>,
    /// The most transactions that its batch may have. Lowered if a batch's rows are too large.
    pub max_batch_size: usize,
}

impl QueuedTransaction {
    /// Returns `None` unless the request consists of one transaction.
    pub fn new(mut request: ForwardRequest) -> Option<Self> {
        let bytes = size_of::<Self>() + request_bytes(&request);
        let [operation] = std::mem::take(&mut request.operations).try_into().ok()?;
        let Operation { action: Some(Action::Transaction(transaction)), .. } = operation else {
            return None;
        };
        let transaction = *transaction;
        Some(Self { request, transaction, bytes, script_inputs: None, max_batch_size: usize::MAX })
    }

    pub fn id(&self) -> RequestId {
        (self.request.origin.node, self.request.origin.incarnation, self.request.number)
    }

    /// Returns the shard of each item. A shard may occur several times.
    pub fn shards(&self) -> impl Iterator<Item = PartitionId> {
        self.transaction.items.iter().map(|item| item.partition).dedup()
    }
}

/// A transaction that waits for Raft to add its new fields to the mappings.
#[derive(Debug)]
struct AwaitingFields {
    queued: QueuedTransaction,
    /// How many inferred fields each of those indices had.
    known: Vec<(IndexId, usize)>,
    deadline: Ticks,
}

#[derive(Debug, Default)]
pub(super) struct TransactionQueue {
    ready: VecDeque<QueuedTransaction>,
    awaiting_fields: Vec<AwaitingFields>,
}

impl TransactionQueue {
    pub fn push(&mut self, queued: QueuedTransaction) {
        self.ready.push_back(queued);
    }

    /// Returns transactions that a batch did not execute to the front of the queue.
    pub fn put_back(&mut self, transactions: impl DoubleEndedIterator<Item = QueuedTransaction>) {
        transactions.rev().for_each(|queued| self.ready.push_front(queued));
    }

    /// Removes the transactions that have a shard for which `is_available` is false.
    pub fn take_unless(
        &mut self,
        is_available: impl Fn(PartitionId) -> bool,
    ) -> Vec<QueuedTransaction> {
        let mut cache = BTreeMap::new();
        let mut is_available = |shard| *cache.entry(shard).or_insert_with(|| is_available(shard));
        let mut unavailable = Vec::new();
        if !self.ready.iter().flat_map(QueuedTransaction::shards).all(&mut is_available) {
            for queued in std::mem::take(&mut self.ready) {
                if queued.shards().all(&mut is_available) {
                    self.ready.push_back(queued);
                } else {
                    unavailable.push(queued);
                }
            }
        }
        unavailable
    }

    /// Takes as many of the first transactions as fit into one batch.
    pub fn take_batch(&mut self) -> VecDeque<QueuedTransaction> {
        let mut batch = VecDeque::new();
        let mut items = 0;
        let mut bytes = 0;
        let mut max_size = usize::MAX;
        while bytes < MAX_BATCH_BYTES
            && let Some(next) = self.ready.pop_front_if(|next| {
                batch.len() < max_size.min(next.max_batch_size)
                    && items + next.transaction.items.len() <= MAX_TRANSACTION_BATCH_ITEMS
            })
        {
            items += next.transaction.items.len();
            bytes += next.bytes;
            max_size = max_size.min(next.max_batch_size);
            batch.push_back(next);
        }
        batch
    }

    /// Proposes a transaction's new fields, and sets it aside until a mapping has changed.
    ///
    /// Of several proposals against the same mapping, only the first can succeed. So a transaction
    /// proposes nothing for an index for which another is already waiting.
    pub fn await_fields(
        &mut self,
        queued: QueuedTransaction,
        fields: BTreeMap<IndexId, Vec<InferredField>>,
        catalog: &Catalog,
        env: &mut Env,
    ) {
        let mut known = Vec::new();
        for (index, fields) in fields {
            let count = inferred_count(catalog, index).unwrap_or_default();
            if !self.awaiting_fields.iter().any(|other| other.known.contains(&(index, count))) {
                let known = count as u32;
                env.propose(command::Kind::InferFields(InferFields {
                    index,
                    known,
                    fields,
                    remap: None,
                }));
            }
            known.push((index, count));
        }
        let deadline = env.now + RESEND_INTERVAL;
        self.awaiting_fields.push(AwaitingFields { queued, known, deadline });
    }

    /// Requeues the transactions whose mappings have all changed. Returns those whose proposal is
    /// presumed lost.
    pub fn resume_awaiting_fields(
        &mut self,
        catalog: &Catalog,
        now: Ticks,
    ) -> Vec<QueuedTransaction> {
        let has_changed = |it: &mut AwaitingFields| {
            it.known.iter().all(|(index, count)| inferred_count(catalog, *index) != Some(*count))
        };
        let resumed: Vec<_> = self.awaiting_fields.extract_if(.., has_changed).collect();
        self.put_back(resumed.into_iter().map(|it| it.queued));
        self.awaiting_fields.extract_if(.., |it| now >= it.deadline).map(|it| it.queued).collect()
    }
}

fn inferred_count(catalog: &Catalog, index: IndexId) -> Option<usize> {
    catalog.index(index).map(|index| index.inferred.len())
}
