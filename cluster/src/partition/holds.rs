//! A shard's part in the [sequencer's](crate::sequencer) protocol: it holds rows for a batch of
//! transactions, and later applies the batch's decision.
//!
//! A shard has at most one *hold* at a time. Every request from the sequencer ends the current
//! hold, and may begin another:
//!
//! 1. One entry applies the decision, if the request has one for the current hold, and releases
//!    the rows.
//! 2. The operations that were waiting for those rows run. So a plain operation waits for one
//!    batch at most, however many follow.
//! 3. Further entries record the new hold, and reserve a stamp for each write that it may lead to.
//! 4. Once all this is committed, the shard replies with the held rows.
//!
//! All transactions wait for that reply, so a shard never waits for room in its log. Half of the
//! log is open to holds and decisions even when plain writes have filled it. Beyond that, the shard
//! refuses the hold, and the batch continues without it.
//!
//! | rule | without it |
//! | --- | --- |
//! | A hold is logged, and never times out. | A new primary accepts a write, which the decision then overwrites. |
//! | Every read waits for an exclusive hold. | A client sees a transaction on one shard, and then not on another. |
//! | Every write waits for any hold, even of a missing document. | A transaction's check is false by the time that it commits. |
//! | The log keeps the id of the latest request, and earlier ones are ignored. | A delayed request holds rows again, and a repeated decision is applied twice. |
//! | A decision is applied even if the log or the disk is full. | The transaction is applied on some of its shards only. |

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;

use bytes::Bytes;
use pawl_proto::operation::Action;
use pawl_proto::{
    BatchId, DecisionQuery, Entry, Hold, NodeId, Operation, ParticipantReply, ParticipantRequest,
    PartitionId, SeqNo, TransactionInfo, peer_message,
};

use super::job::BatchJob;
use crate::document;
use crate::env::Env;
use crate::log::is_salvage_between;
use crate::metadata::Catalog;
use crate::storage::key;
use crate::timing::{PENDING_REPLY_TTL, RETRY_INTERVAL, Ticks};

/// A request from the sequencer that the shard has yet to reply to.
#[derive(Debug)]
pub(super) struct PendingRequest {
    pub from: NodeId,
    pub request: ParticipantRequest,
}

impl PendingRequest {
    /// Returns a reply without held rows.
    pub fn reply(&self) -> ParticipantReply {
        participant_reply(&self.request)
    }
}

/// The current hold, and the jobs that wait for its end.
#[derive(Debug, Default)]
pub(super) struct Holds {
    /// The hold as of the end of the log.
    hold: Hold,
    /// Whether each held row is exclusive.
    rows: BTreeMap<Bytes, bool>,
    pub pending: Option<PendingRequest>,
    /// In order of arrival, each with the time at which it began to wait.
    waiting: Vec<(BatchJob, Ticks)>,
    next_query_at: Ticks,
    /// Where each unapplied hold or decision ends in the log, and its size.
    backlog: VecDeque<(SeqNo, usize)>,
    backlog_bytes: usize,
}

impl Holds {
    pub fn hold(&self) -> &Hold {
        &self.hold
    }

    pub fn is_holding(&self) -> bool {
        !self.rows.is_empty()
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.rows.contains_key(key)
    }

    /// Records a hold that has been appended to the log.
    pub fn set(&mut self, hold: Hold) {
        self.rows = hold.rows.iter().map(|row| (row.key.clone(), row.is_exclusive)).collect();
        self.hold = hold;
    }

    /// Records that a hold or a decision has added `bytes` to the log, which now ends at `end`.
    pub fn add_backlog(&mut self, end: SeqNo, bytes: usize) {
        self.backlog.push_back((end, bytes));
        self.backlog_bytes += bytes;
    }

    pub fn trim_backlog(&mut self, applied: SeqNo) {
        while let Some((_, bytes)) = self.backlog.pop_front_if(|(end, _)| *end <= applied) {
            self.backlog_bytes -= bytes;
        }
    }

    /// The size of the holds and decisions that have not been applied to the table.
    pub fn backlog_bytes(&self) -> usize {
        self.backlog_bytes
    }

    /// Keeps a request, unless a later one has superseded it.
    pub fn accept(&mut self, from: NodeId, request: ParticipantRequest) {
        let latest = self.pending.as_ref().map_or(self.hold.batch, |it| it.request.batch);
        if request.batch >= latest {
            self.pending = Some(PendingRequest { from, request });
        }
    }

    /// Whether the pending request is a new release while nothing is held. Its id must still be
    /// logged, so that a delayed request for a hold is ignored.
    pub fn is_release_of_nothing(&self) -> bool {
        let is_new_release =
            |it: &PendingRequest| it.request.hold.is_none() && it.request.batch != self.hold.batch;
        !self.is_holding() && self.pending.as_ref().is_some_and(is_new_release)
    }

    /// If the pending request ends the current hold, returns the entry that does so, and whether
    /// it asks for a refresh.
    pub fn ending_entry(&mut self) -> Option<(Entry, bool)> {
        let request = &mut self.pending.as_mut()?.request;
        let is_holding = !self.rows.is_empty();
        // Without a current hold, the entry of the next one records the request's id.
        if request.batch == self.hold.batch || (!is_holding && request.hold.is_some()) {
            return None;
        }

        let mut decision =
            request.decision.take().filter(|it| is_holding && it.batch == self.hold.batch);
        if is_holding
            && decision.is_none()
            && is_salvage_between(self.hold.batch.term, request.batch.term)
        {
            let rows = self.hold.rows.iter().filter(|row| row.is_exclusive);
            let documents: Vec<String> = rows.map(|row| key::describe(&row.key)).collect();
            let PartitionId { index, shard, .. } = request.partition;
            tracing::warn!(%index, shard, ?documents, "releasing documents after a salvage; their transactions may have been applied on other shards");
        }

        let info = TransactionInfo {
            is_atomic: decision.is_some(),
            batch: decision.as_ref().map(|it| it.batch),
            hold: Some(Hold { batch: request.batch, ..Hold::default() }),
            outcomes: Vec::new(),
            writes: decision.as_mut().map(|it| std::mem::take(&mut it.writes)).unwrap_or_default(),
        };
        let decision = decision.unwrap_or_default();
        let entry = Entry {
            changes: decision.changes,
            docs_delta: decision.docs_delta,
            transaction_info: Some(info.into()),
            ..Entry::default()
        };
        Some((entry, decision.refresh))
    }

    /// Whether an operation on documents must wait until the hold ends.
    pub fn blocks(&self, operation: &Operation) -> bool {
        if !self.is_holding() {
            return false;
        }
        match &operation.action {
            Some(Action::Dump(dump)) => dump.cut.is_some_and(|cut| self.precedes(cut)),
            Some(Action::ReadChanges(_)) => false,
            Some(Action::Get(get)) if get.any_type && key::is_within_limits(operation) => {
                let keys = key::documents_with_id(&operation.id);
                let keys = (Bound::Included(&keys.start), Bound::Excluded(&keys.end));
                self.rows.range::<Bytes, _>(keys).any(|(_, is_exclusive)| *is_exclusive)
            }
            _ => document::accessed_documents(operation).iter().any(|(key, may_write)| {
                self.rows.get(key).is_some_and(|is_exclusive| *is_exclusive || *may_write)
            }),
        }
    }

    /// Whether the current hold may change a document.
    pub fn has_exclusive_rows(&self) -> bool {
        self.rows.values().any(|is_exclusive| *is_exclusive)
    }

    /// Whether there is a hold whose decision, if it has one, belongs before `cut`.
    pub fn precedes(&self, cut: BatchId) -> bool {
        self.is_holding() && self.hold.batch <= cut
    }

    pub fn park(&mut self, mut job: BatchJob, now: Ticks) {
        job.has_waited_for_hold = true;
        self.waiting.push((job, now));
    }

    pub fn take_waiting(&mut self) -> impl DoubleEndedIterator<Item = BatchJob> + use<> {
        std::mem::take(&mut self.waiting).into_iter().map(|(job, _)| job)
    }

    /// Removes the jobs that have waited for [`PENDING_REPLY_TTL`]. By then their coordinators
    /// have retried or given up.
    pub fn take_expired(&mut self, now: Ticks) -> Vec<BatchJob> {
        let expired = self.waiting.extract_if(.., |(_, since)| now - *since >= PENDING_REPLY_TTL);
        expired.map(|(job, _)| job).collect()
    }

    /// Asks the sequencer to end a hold from an earlier term. The new sequencer knows of the hold
    /// only if it was decided.
    pub fn query_if_orphaned(&mut self, partition: PartitionId, catalog: &Catalog, env: &mut Env) {
        let sequencer = sequencer_of(self.hold.batch);
        if self.is_holding()
            && env.now >= self.next_query_at
            && let Some(shard) = catalog.shard(sequencer)
            && shard.term > self.hold.batch.term
        {
            self.next_query_at = env.now + RETRY_INTERVAL;
            let query = DecisionQuery { sequencer, partition };
            env.send_or_relay(shard.primary.node, peer_message::Kind::DecisionQuery(query));
        }
    }
}

/// Returns the reply to a request of the sequencer, without held rows.
pub(crate) fn participant_reply(request: &ParticipantRequest) -> ParticipantReply {
    let ParticipantRequest { partition, batch, .. } = *request;
    let sequencer = sequencer_of(batch);
    ParticipantReply { sequencer, partition, batch, is_misrouted: false, state: None }
}

fn sequencer_of(batch: BatchId) -> PartitionId {
    PartitionId { shard: Some(batch.sequencer), ..PartitionId::SEQUENCER }
}
