//! The batches that an executor has accepted, and those that wait for new fields in the mapping.

use std::collections::BTreeSet;

use bytes::Bytes;
use pawl_proto::{
    ForwardRequest, Incarnation, Index, InferFields, InferredField, NodeId, Operation, Outcome,
    SeqNo, command,
};
use pawl_search::Mapping;
use prost::Message;

use crate::document::{self, ScriptInputs};
use crate::env::{Env, PendingRead};
use crate::limits::MAX_BATCH_BYTES;
use crate::storage::MissedRead;
use crate::timing::{RESEND_INTERVAL, Ticks};

/// A batch from a coordinator, and how far it has been executed.
#[derive(Debug)]
pub(super) struct BatchJob {
    pub request: ForwardRequest,
    /// The approximate memory that the job uses.
    pub bytes: usize,
    /// Whether any operation could produce an entry: a write, or a read with a fencing token.
    pub may_log: bool,
    /// Whether the write queue was full when the batch arrived. If so, operations that have a
    /// recorded outcome repeat it, and all others are rejected.
    pub overloaded: bool,
    /// The outcomes so far, in the order of the operations.
    pub outcomes: Vec<Outcome>,
    pub reply_bytes: usize,
    /// How many of the first outcomes are known to be in an entry.
    pub logged_outcomes: usize,
    /// The outcomes so far depend on the log below this point.
    pub observed_point: SeqNo,
    /// Whether this attempt has appended an entry.
    pub wrote: bool,
    /// The time and random seed of the next operation's script, if it has run once and must run
    /// again. With new inputs, a script that names a field after the time would need a new field on
    /// every attempt.
    pub script_inputs: Option<ScriptInputs>,
    /// Whether the job has waited for a hold, and so goes before the next one.
    pub has_waited_for_hold: bool,
    /// Whether the job has waited too long for the mapping, and replies with the outcomes so far.
    ends_early: bool,
    /// The prefetches since the operation at this position first missed.
    prefetched: (usize, PendingRead),
}

impl BatchJob {
    pub fn new(request: ForwardRequest) -> Self {
        Self {
            bytes: size_of::<Self>() + request_bytes(&request),
            may_log: request.operations.iter().any(document::may_write),
            overloaded: false,
            outcomes: Vec::with_capacity(request.operations.len()),
            reply_bytes: 0,
            logged_outcomes: 0,
            observed_point: SeqNo(0),
            wrote: false,
            script_inputs: None,
            has_waited_for_hold: false,
            ends_early: false,
            prefetched: Default::default(),
            request,
        }
    }

    /// Returns the request id of the first operation, which identifies the batch.
    pub fn id(&self) -> (NodeId, Incarnation, u64) {
        (self.request.origin.node, self.request.origin.incarnation, self.request.number)
    }

    pub fn request_number(&self, position: usize) -> u64 {
        let counted = self.request.number.saturating_add(position as u64);
        self.request.numbers.get(position).copied().unwrap_or(counted)
    }

    pub fn next_operation(&self) -> &Operation {
        &self.request.operations[self.outcomes.len()]
    }

    /// Records the outcome of the next operation.
    pub fn push(&mut self, outcome: Outcome) {
        self.reply_bytes += outcome.encoded_len();
        self.outcomes.push(outcome);
    }

    /// Prefetches what the next operation has missed, and the rows of those after it. Does nothing
    /// if too many prefetches are open for another to start.
    pub fn prefetch(&mut self, mut read: MissedRead, env: &mut Env) {
        let position = self.outcomes.len();
        if self.prefetched.0 != position {
            self.prefetched = (position, PendingRead::default());
        }
        let (_, pending) = &mut self.prefetched;
        if !pending.has_started() && !env.can_prefetch() {
            return;
        }
        read.add_keys(self.request.operations[position..].iter().flat_map(document::likely_rows));
        pending.prefetch(self.request.partition, read, env);
    }

    /// Whether the job's prefetch is running, or cannot start yet.
    pub fn awaits_prefetch(&self, env: &Env) -> bool {
        let (_, pending) = &self.prefetched;
        if pending.has_started() { pending.is_waiting() } else { !env.can_prefetch() }
    }

    pub fn needs_log(&self) -> bool {
        self.may_log && !self.overloaded
    }

    /// Whether the job is ready to reply. A reply that grows large ends early, and the coordinator
    /// resends the remaining operations.
    pub fn is_done(&self) -> bool {
        self.outcomes.len() == self.request.operations.len()
            || self.reply_bytes >= MAX_BATCH_BYTES
            || self.ends_early
    }
}

/// The jobs whose next write has fields that the mapping lacks.
///
/// All shards of an index must agree on the type of a field, so Raft commits the type before the
/// write is logged. The proposal is a compare-and-set on the number of inferred fields, and fails
/// if another proposal was applied first. Either way the list of inferred fields grows, and the
/// write is then executed again under the new mapping.
///
/// Other jobs continue meanwhile, unless they write the same document. They would change what the
/// waiting write stores, so that it might need different fields on every attempt.
#[derive(Debug, Default)]
pub(super) struct AwaitingFields {
    /// The waiting jobs in order, each with whether it needs fields itself or is only blocked.
    jobs: Vec<(BatchJob, bool)>,
    /// The keys of the documents whose writes need fields.
    documents: BTreeSet<Bytes>,
    /// The fields to propose at the end of this turn.
    fields_to_propose: Vec<InferredField>,
    /// For the proposal in flight: the number of inferred fields that it expects, and the time at
    /// which it is presumed lost.
    proposal: Option<(usize, Ticks)>,
}

impl AwaitingFields {
    /// Whether `operation` must wait behind an earlier write to the same document.
    pub fn blocks(&self, operation: &Operation) -> bool {
        !self.documents.is_empty()
            && document_keys(operation).any(|it| self.documents.contains(&it))
    }

    /// Parks a job whose next operation needs `fields`. If `fields` is empty, the job is only
    /// blocked behind another.
    pub fn push(&mut self, job: BatchJob, fields: Vec<InferredField>, mapping: &Mapping) {
        let needs_fields = !fields.is_empty();
        if needs_fields {
            self.documents.extend(document_keys(job.next_operation()));

            // Of two proposals against the same list, only one can succeed. So these fields join
            // the next proposal if they can, and otherwise wait until the job is executed again.
            let is_compatible = || {
                self.fields_to_propose.is_empty()
                    || mapping.can_add_together(&self.fields_to_propose, &fields)
            };
            if self.proposal.is_none() && is_compatible() {
                self.fields_to_propose.extend(fields);
            }
        }
        self.jobs.push((job, needs_fields));
    }

    /// Proposes the fields that were collected in this turn, if any.
    pub fn propose(&mut self, index: &Index, env: &mut Env) {
        if !self.fields_to_propose.is_empty() {
            let known = index.inferred.len();
            let fields = std::mem::take(&mut self.fields_to_propose);
            self.proposal = Some((known, env.now + RESEND_INTERVAL));
            env.propose(command::Kind::InferFields(InferFields {
                remap: None,
                index: index.id,
                known: known as u32,
                fields,
            }));
        }
    }

    /// Returns all the waiting jobs once the list of inferred fields has grown, or the proposal is
    /// presumed lost. In the second case, the jobs that need fields end early. Their coordinators
    /// resend the remaining operations, which proposes the fields again.
    pub fn take_ready(&mut self, index: &Index, now: Ticks) -> Vec<BatchJob> {
        let Some((known, deadline)) = self.proposal else { return Vec::new() };
        let has_grown = index.inferred.len() != known;
        if !has_grown && now < deadline {
            return Vec::new();
        }
        let jobs = std::mem::take(self).jobs.into_iter();
        jobs.map(|(job, needs_fields)| BatchJob { ends_early: needs_fields && !has_grown, ..job })
            .collect()
    }
}

fn document_keys(operation: &Operation) -> impl Iterator<Item = Bytes> + use<> {
    document::accessed_documents(operation).into_iter().map(|(key, _)| key)
}

/// Estimates the memory that a request uses.
pub(crate) fn request_bytes(request: &ForwardRequest) -> usize {
    let transactions = request.operations.iter().filter_map(document::as_transaction);
    let item_bytes: usize = transactions.map(|it| size_of_val(&*it.items)).sum();
    size_of_val(&*request.operations) + item_bytes + request.encoded_len()
}
