//! The lane that a desk works on, and the limits on what may be added to its log.

use pawl_proto::limit_reached::Limit;
use pawl_proto::refusal::Reason;
use pawl_proto::{Change, Entry, Index, LimitReached, Operation, SeqNo, Stamp, Term};
use pawl_script::limits::BYTES_PER_STEP;
use pawl_search::Mapping;
use prost::Message;

use super::{Allowance, Log, Logged, Quota, Rounds, View, quota};
use crate::document::{self, Author, Context, Decision, LaneKind, ScriptInputs};
use crate::limits::BACKLOG_BYTES;
use crate::machine::Env;
use crate::meta::Catalog;
use crate::storage::{self, Rows};

/// Whether the disks behind a lane have room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    Open,
    /// Only deletes are taken, since they are how a client makes room.
    DiskFull,
}

/// The lane that a desk works on.
pub(crate) struct Workplace<'a> {
    pub catalog: &'a Catalog,
    pub index: &'a Index,
    pub mapping: &'a Mapping,
    pub log: &'a mut Log,
    pub rows: &'a dyn Rows,
    pub rounds: &'a mut Rounds,
    /// The term in the stamps of new entries.
    pub term: Term,
    pub kind: LaneKind,
    pub gate: Gate,
    /// What the node's limit on backlogs leaves for this lane.
    pub backlog: Allowance,
    /// Only lock documents have one.
    pub quota: Option<&'a mut Quota>,
}

impl Workplace<'_> {
    pub(super) fn next_stamp(&self) -> Stamp {
        Stamp { term: self.term, seq_no: self.log.end() }
    }

    pub(super) fn gate(&self) -> Gate {
        if self.index.id == Catalog::INTERNAL_INDEX { Gate::Open } else { self.gate }
    }

    pub fn has_room(&self) -> bool {
        self.log.backlog_bytes() < BACKLOG_BYTES.min(self.backlog.lane_bytes)
    }

    /// The limit that a client's decided write would pass, if there is one.
    pub(super) fn exceeded_limit(
        &self,
        Decision { changes, docs_delta, .. }: &Decision,
        env: &Env,
    ) -> storage::Result<Option<Reason>> {
        if changes.is_empty() {
            return Ok(None);
        }
        let entry_bytes = || changes.iter().map(Change::encoded_len).sum::<usize>();
        if self.backlog.item_bytes.is_some_and(|limit| entry_bytes() > limit) {
            return Ok(Some(limit_reached(Limit::NodeBacklog, env.sizes.node_backlog_bytes)));
        }
        // The internal index has a fixed number of lock documents.
        let is_limited = self.index.id != Catalog::INTERNAL_INDEX;
        let Some(quota) = self.quota.as_ref().filter(|_| is_limited) else { return Ok(None) };
        let is_admitted = quota.admits(quota::growth(changes, self.log, self.rows)?, *docs_delta);
        Ok((!is_admitted).then(|| limit_reached(Limit::LockDocuments, quota.limit_bytes)))
    }

    /// Adds an entry at the end of the log.
    pub(super) fn append(&mut self, entry: &Entry) -> storage::Result<()> {
        assert_eq!(entry.stamp, self.next_stamp(), "a leader's log has no gap");
        if let Some(quota) = &mut self.quota {
            quota.record(quota::growth(&entry.changes, self.log, self.rows)?);
        }
        self.log.offer(Logged::new(entry));
        Ok(())
    }

    /// Decides an operation against the newest state, and returns how much of the log it saw.
    pub(super) fn decide(
        &self,
        operation: &Operation,
        author: Author,
        inputs: ScriptInputs,
        retention_ms: u64,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<(Decision, SeqNo)> {
        let mut view = View::new(self.log, self.rows);
        let mut context = Context {
            index: self.index,
            mapping: self.mapping,
            stamp: self.next_stamp(),
            author,
            now_ms: env.wall_ms,
            retention_ms,
            kind: self.kind,
            scripts: &mut env.scripts,
            inputs,
            steps,
            counters: &env.counters,
        };
        let decision = document::decide(operation, &mut view, &mut context);
        let decision = document::refuse_if_lost(decision, Decision::answer)?;
        *steps += (view.read_bytes() / BYTES_PER_STEP) as u64;
        Ok((decision, view.seen()))
    }
}

pub(super) fn limit_reached(limit: Limit, limit_bytes: usize) -> Reason {
    Reason::LimitReached(LimitReached { limit: limit.into(), limit_bytes: limit_bytes as u64 })
}
