//! The forwarded parts that a desk has accepted, and those among them that wait for the mapping.

use pawl_proto::{Boot, Forward, Index, Infer, InferredField, NodeId, Outcome, SeqNo, command};
use prost::Message;

use crate::document::{self, ScriptInputs};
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
/// fields grows, and the write is then decided again. Other jobs go on meanwhile.
#[derive(Debug, Default)]
pub(super) struct AwaitingFields {
    jobs: Vec<Job>,
    /// How many inferred fields the index had when the first of them stopped.
    known: usize,
    deadline: Ticks,
}

impl AwaitingFields {
    pub fn push(&mut self, job: Job, fields: Vec<InferredField>, index: &Index, env: &mut Env) {
        // A second proposal against the same list could not succeed too.
        if self.jobs.is_empty() {
            (self.known, self.deadline) = (index.inferred.len(), env.now + RESEND);
            let infer = Infer { index: index.id, known: self.known as u32, fields };
            env.propose(command::Kind::Infer(infer));
        }
        self.jobs.push(job);
    }

    /// Takes the jobs out if the list has grown or their time is up. The proposal may have been
    /// lost. The sender then asks for the rest of its part, which proposes the fields again.
    pub fn take_ready(&mut self, index: &Index, now: Ticks) -> Vec<Job> {
        if index.inferred.len() == self.known {
            if now < self.deadline {
                return Vec::new();
            }
            self.jobs.iter_mut().for_each(|job| job.is_cut_short = true);
        }
        std::mem::take(&mut self.jobs)
    }
}
