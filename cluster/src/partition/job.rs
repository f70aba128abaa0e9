//! The forwarded parts that a desk has accepted, and those among them that wait for the mapping.

use std::collections::BTreeSet;

use bytes::Bytes;
use pawl_proto::{
    ForwardRequest, Incarnation, Index, InferFields, InferredField, NodeId, Operation, Outcome,
    SeqNo, command,
};
use pawl_search::Mapping;
use prost::Message;

use crate::document::{self, ScriptInputs};
use crate::env::Env;
use crate::limits::MAX_BATCH_BYTES;
use crate::storage::key;
use crate::timing::{RESEND_INTERVAL, Ticks};

/// A forwarded part, and how far it has been run.
#[derive(Debug)]
pub(super) struct BatchJob {
    pub request: ForwardRequest,
    /// About how much memory it takes.
    pub bytes: usize,
    pub may_log: bool,
    /// It found the queue full: what has not run before is refused.
    pub overloaded: bool,
    pub outcomes: Vec<Outcome>,
    pub reply_bytes: usize,
    /// The first outcomes, which are known to be in an entry.
    pub logged_outcomes: usize,
    pub observed_point: SeqNo,
    pub wrote: bool,
    /// What the next operation's script was given, if that has run once and is to run again.
    /// A script that names a field after the time would otherwise need a new field on every run.
    pub script_inputs: Option<ScriptInputs>,
    /// It has waited too long for the mapping, and is answered as far as it has come.
    ends_early: bool,
}

impl BatchJob {
    pub fn new(request: ForwardRequest) -> Self {
        Self {
            bytes: size_of::<Self>() + size_of_val(&*request.operations) + request.encoded_len(),
            may_log: request.operations.iter().any(document::may_write),
            overloaded: false,
            outcomes: Vec::with_capacity(request.operations.len()),
            reply_bytes: 0,
            logged_outcomes: 0,
            observed_point: SeqNo(0),
            wrote: false,
            script_inputs: None,
            ends_early: false,
            request,
        }
    }

    pub fn id(&self) -> (NodeId, Incarnation, u64) {
        (self.request.origin.node, self.request.origin.incarnation, self.request.number)
    }

    pub fn request_number(&self, position: usize) -> u64 {
        self.request.number.saturating_add(position as u64)
    }

    pub fn next_operation(&self) -> &Operation {
        &self.request.operations[self.outcomes.len()]
    }

    /// Takes the outcome of the next operation.
    pub fn push(&mut self, outcome: Outcome) {
        self.reply_bytes += outcome.encoded_len();
        self.outcomes.push(outcome);
    }

    pub fn needs_log(&self) -> bool {
        self.may_log && !self.overloaded
    }

    /// An answer that grows large is cut short, and the sender asks for the rest.
    pub fn is_done(&self) -> bool {
        self.outcomes.len() == self.request.operations.len()
            || self.reply_bytes >= MAX_BATCH_BYTES
            || self.ends_early
    }
}

/// The jobs whose next write has fields that the mapping lacks.
///
/// All shards of an index must agree on a field's type, so Raft decides it before the write is
/// logged. The proposal holds only if no other was applied first. Either way the list of inferred
/// fields grows, and the write is then decided again.
///
/// Other jobs go on meanwhile, but not on the same document. They would change what the write
/// stores, so that it might need other fields each time.
#[derive(Debug, Default)]
pub(super) struct AwaitingFields {
    /// In their order, each with whether it needs fields itself.
    jobs: Vec<(BatchJob, bool)>,
    /// The keys of the documents whose writes need fields.
    documents: BTreeSet<Bytes>,
    /// The fields to propose at the end of this turn.
    fields_to_propose: Vec<InferredField>,
    /// How many inferred fields the open proposal knew of, and when it is taken for lost.
    proposal: Option<(usize, Ticks)>,
}

impl AwaitingFields {
    /// Whether an operation must wait behind a write to its document.
    pub fn blocks(&self, operation: &Operation) -> bool {
        !self.documents.is_empty()
            && key::is_within_limits(operation)
            && self.documents.contains(&document_key(operation))
    }

    /// Takes a job whose next operation needs `fields`, or with none is held up.
    pub fn push(&mut self, job: BatchJob, fields: Vec<InferredField>, mapping: &Mapping) {
        let needs_fields = !fields.is_empty();
        if needs_fields {
            self.documents.insert(document_key(job.next_operation()));
            // A second proposal against the same list could not succeed too.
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

    pub fn propose(&mut self, index: &Index, env: &mut Env) {
        if !self.fields_to_propose.is_empty() {
            let (known, fields) =
                (index.inferred.len(), std::mem::take(&mut self.fields_to_propose));
            self.proposal = Some((known, env.now + RESEND_INTERVAL));
            env.propose(command::Kind::InferFields(InferFields {
                index: index.id,
                known: known as u32,
                fields,
            }));
        }
    }

    /// Takes the jobs out if the list has grown, or if the proposal seems lost. In that case each
    /// sender asks for the rest of its part, which proposes the fields again.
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

fn document_key(operation: &Operation) -> Bytes {
    key::document(&operation.doc_type, &operation.id)
}
