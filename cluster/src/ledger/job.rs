//! The forwarded parts that a desk has accepted, and those among them that wait for the mapping.

use std::collections::BTreeSet;

use bytes::Bytes;
use pawl_proto::{
    Boot, Forward, Index, Infer, InferredField, NodeId, Operation, Outcome, SeqNo, command,
};
use pawl_search::Mapping;
use prost::Message;

use crate::document::{self, ScriptInputs, key};
use crate::limits::PART_BYTES;
use crate::machine::Env;
use crate::timing::{RESEND, Ticks};

/// A forwarded part, and how far it has been run.
#[derive(Debug)]
pub(super) struct Job {
    pub forward: Forward,
    /// About how much memory it takes.
    pub bytes: usize,
    pub may_log: bool,
    /// It found the queue full: what has not run before is refused.
    pub overloaded: bool,
    pub outcomes: Vec<Outcome>,
    pub answer_bytes: usize,
    /// The first outcomes, which are known to be in an entry.
    pub logged: usize,
    pub seen: SeqNo,
    pub wrote: bool,
    /// What the next operation's script was given, if that has run once and is to run again.
    /// A script that names a field after the time would otherwise need a new field on every run.
    pub script_inputs: Option<ScriptInputs>,
    /// It has waited too long for the mapping, and is answered as far as it has come.
    is_cut_short: bool,
}

impl Job {
    pub fn new(forward: Forward) -> Self {
        Self {
            bytes: size_of::<Self>() + size_of_val(&*forward.operations) + forward.encoded_len(),
            may_log: forward.operations.iter().any(document::may_log),
            overloaded: false,
            outcomes: Vec::with_capacity(forward.operations.len()),
            answer_bytes: 0,
            logged: 0,
            seen: SeqNo(0),
            wrote: false,
            script_inputs: None,
            is_cut_short: false,
            forward,
        }
    }

    pub fn id(&self) -> (NodeId, Boot, u64) {
        (self.forward.origin.node, self.forward.origin.boot, self.forward.number)
    }

    pub fn number(&self, position: usize) -> u64 {
        self.forward.number.saturating_add(position as u64)
    }

    pub fn next_operation(&self) -> &Operation {
        &self.forward.operations[self.outcomes.len()]
    }

    /// Takes the outcome of the next operation.
    pub fn push(&mut self, outcome: Outcome) {
        self.answer_bytes += outcome.encoded_len();
        self.outcomes.push(outcome);
    }

    pub fn needs_log(&self) -> bool {
        self.may_log && !self.overloaded
    }

    /// An answer that grows large is cut short, and the sender asks for the rest.
    pub fn is_done(&self) -> bool {
        self.outcomes.len() == self.forward.operations.len()
            || self.answer_bytes >= PART_BYTES
            || self.is_cut_short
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
    jobs: Vec<(Job, bool)>,
    /// The keys of the documents whose writes need fields.
    documents: BTreeSet<Bytes>,
    /// The fields to propose at the end of this turn.
    batch: Vec<InferredField>,
    /// How many inferred fields the open proposal knew of, and when it is taken for lost.
    proposal: Option<(usize, Ticks)>,
}

impl AwaitingFields {
    /// Whether an operation must wait behind a write to its document.
    pub fn holds_up(&self, operation: &Operation) -> bool {
        !self.documents.is_empty()
            && key::fits(operation)
            && self.documents.contains(&document_key(operation))
    }

    /// Takes a job whose next operation needs `fields`, or with none is held up.
    pub fn push(&mut self, job: Job, fields: Vec<InferredField>, mapping: &Mapping) {
        let needs_fields = !fields.is_empty();
        if needs_fields {
            self.documents.insert(document_key(job.next_operation()));
            // A second proposal against the same list could not succeed too.
            let fits = || self.batch.is_empty() || mapping.can_add_together(&self.batch, &fields);
            if self.proposal.is_none() && fits() {
                self.batch.extend(fields);
            }
        }
        self.jobs.push((job, needs_fields));
    }

    pub fn propose(&mut self, index: &Index, env: &mut Env) {
        if !self.batch.is_empty() {
            let (known, fields) = (index.inferred.len(), std::mem::take(&mut self.batch));
            self.proposal = Some((known, env.now + RESEND));
            env.propose(command::Kind::Infer(Infer {
                index: index.id,
                known: known as u32,
                fields,
            }));
        }
    }

    /// Takes the jobs out if the list has grown, or if the proposal seems lost. In that case each
    /// sender asks for the rest of its part, which proposes the fields again.
    pub fn take_ready(&mut self, index: &Index, now: Ticks) -> Vec<Job> {
        let Some((known, deadline)) = self.proposal else { return Vec::new() };
        let has_grown = index.inferred.len() != known;
        if !has_grown && now < deadline {
            return Vec::new();
        }
        let jobs = std::mem::take(self).jobs.into_iter();
        jobs.map(|(job, needs_fields)| Job { is_cut_short: needs_fields && !has_grown, ..job })
            .collect()
    }
}

fn document_key(operation: &Operation) -> Bytes {
    key::document(&operation.doc_type, &operation.id)
}
