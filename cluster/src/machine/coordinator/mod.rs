//! Sends local clients' operations to the node that can execute them, and retries through
//! failovers.
//!
//! The node that receives a request from a client is its *coordinating node*. Each of its machines
//! has a [`Coordinator`], which for each [`Batch`]:
//!
//! 1. Gives every operation a request number. With this node's id and incarnation, the number forms
//!    a request id, which stays the same in every attempt.
//! 2. Routes the batch by the local catalog: usually to the shard's primary, or to the Raft leader
//!    for lock documents. If there is none at the moment, the batch waits.
//! 3. Resends the batch by the [retry rules](crate::env::ResendTimer) until a reply arrives or the
//!    deadline passes.
//! 4. Collects the outcomes. A reply may cover only a prefix of the batch, and then the rest is
//!    sent again under its original numbers.
//!
//! # At most once
//!
//! This is the client's half of RIFL-style deduplication. The partition's
//! [client sessions](crate::log::ClientSessions) remember the outcome of each write under its
//! request id, and return it again for a retry. Every request also carries the coordinator's oldest
//! open number for that partition, which lets the partition forget all earlier outcomes.
//!
//! | rule | without it |
//! | --- | --- |
//! | Every attempt uses the same request ids. | A resent write is executed twice. |
//! | Only a reply from the latest term that was tried counts. | An old primary's rejection is reported for a write that the new primary applied. |
//! | A reply must name this incarnation. | A reply from before a restart matches a new request with the same number. |
//! | A write that was sent and is then abandoned has an unknown outcome. | The client is told that nothing changed, although the write took effect. |
//!
//! If a shard is split, its open batches are [divided](split) among the new shards, and keep their
//! request ids.
//!
//! # Memory
//!
//! The reply to a write cannot be rejected, since the write has happened, and the reply to an
//! update that returns its document can be large. To bound this memory, a batch with such updates
//! must hold one of a [limited](crate::limits::Sizes::returning_batches) number of slots while it
//! is in flight.

mod route;
mod split;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use pawl_proto::peer_message::Kind;
use pawl_proto::{
    ForwardReply, ForwardRequest, NodeId, OperationStats, Outcome, PartitionId, RequestOrigin,
};
use prost::Message;

pub(super) use self::route::Routes;
use self::route::route;
use self::split::DividedBatch;
use super::node_requests;
use super::operation_counts::OperationCounts;
use crate::document;
use crate::env::{
    Batch, CallId, CopyCounts, Env, MemoryUsage, Reply, RequestDeadline, RequestFailure,
    ResendTimer, Target,
};
use crate::limits::MAX_OPEN_BATCHES;
use crate::log::first_request_number;
use crate::timing::{RESEND_INTERVAL, Ticks};

/// A batch whose client has not had its reply yet.
#[derive(Debug)]
struct OpenBatch {
    call: CallId,
    /// The operations that have no outcome yet.
    batch: Batch,
    outcomes: Vec<Outcome>,
    /// Only for a part of a divided batch: the request number of each operation, including those
    /// that have an outcome.
    numbers: Vec<u64>,
    deadline: RequestDeadline,
    resend: ResendTimer,
    copies: CopyCounts,
    slot_state: SlotState,
    /// When the remaining operations were first examined, for statistics.
    started_ms: Option<u64>,
}

/// A batch's progress towards a slot.
#[derive(Debug)]
enum SlotState {
    /// No operation returns a written document.
    NotNeeded,
    /// The batch needs a slot, and will queue for one once it has a route.
    Needed,
    /// The batch is in `awaiting_slots`.
    Queued,
    /// The batch holds a slot, which is freed when this value is dropped.
    Granted { _slot: Arc<()> },
}

impl OpenBatch {
    fn new(call: CallId, batch: Batch, deadline: RequestDeadline) -> Self {
        let needs_slot = batch.operations.iter().any(document::returns_source);
        Self {
            slot_state: if needs_slot { SlotState::Needed } else { SlotState::NotNeeded },
            call,
            batch,
            outcomes: Vec::new(),
            numbers: Vec::new(),
            deadline,
            resend: ResendTimer::with_backoff(),
            copies: CopyCounts::default(),
            started_ms: None,
        }
    }

    /// Returns the failure to report. Any failure but `OutcomeUnknown` tells the client that
    /// nothing changed, which is certain only for reads, and for writes that were never sent.
    fn unknown_if_write_sent(&self, failure: RequestFailure) -> RequestFailure {
        if self.is_read_only() { failure } else { self.deadline.write_failure(failure) }
    }

    fn is_read_only(&self) -> bool {
        self.batch.operations.iter().all(document::is_read)
    }

    fn is_search(&self) -> bool {
        document::as_search(&self.batch.operations).is_some()
    }

    /// The request numbers of the operations without an outcome, if they do not count up.
    fn remaining_numbers(&self) -> &[u64] {
        self.numbers.get(self.outcomes.len()..).unwrap_or_default()
    }

    /// Checks that enough copies are active for the first attempt. A batch that has been sent may
    /// already have taken effect, so it continues even if copies have failed since.
    fn check_active_copies(&self, active: usize) -> Result<(), RequestFailure> {
        let needed = self.batch.active_copies;
        if active < needed && !self.deadline.was_sent() {
            Err(RequestFailure::TooFewCopies { active, needed })
        } else {
            Ok(())
        }
    }
}

/// Tracks the open batches of this node's clients, for the partitions of one machine.
#[derive(Debug)]
pub(super) struct Coordinator {
    /// Keyed by partition, and by the request number of the first operation without an outcome.
    open: BTreeMap<(PartitionId, u64), OpenBatch>,
    /// The size of `open`, as part of the node's total.
    open_count: MemoryUsage,
    next_number: u64,
    /// The batches to examine in this turn.
    due: Vec<(PartitionId, u64)>,
    /// Counts the slots in use: each one is a clone of this `Arc`.
    slots: Arc<()>,
    max_slots: usize,
    awaiting_slots: VecDeque<(PartitionId, u64)>,
    divided: BTreeMap<CallId, DividedBatch>,
    pub counts: OperationCounts,
}

impl Coordinator {
    pub fn new(env: &Env) -> Self {
        Self {
            open: BTreeMap::new(),
            open_count: env.budgets.open_batches.register(),
            next_number: first_request_number(env.machine.0),
            due: Vec::new(),
            slots: Arc::default(),
            max_slots: env.sizes.returning_batches.div_ceil(env.layout.data_machine_count()),
            awaiting_slots: VecDeque::new(),
            divided: BTreeMap::new(),
            counts: OperationCounts::default(),
        }
    }

    /// Whether a batch is waiting for [`Self::advance`].
    pub fn has_work(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn submit(&mut self, call: CallId, batch: Batch, deadline: Ticks, env: &mut Env) {
        let key = (batch.partition, self.next_number);
        self.next_number += batch.operations.len().max(1) as u64;

        let open = OpenBatch::new(call, batch, RequestDeadline::new(deadline));
        let open_elsewhere = self.open_count.total() - self.open_count.bytes();
        if open_elsewhere + self.open.len() >= MAX_OPEN_BATCHES {
            return self.finish(open, Some(RequestFailure::Overloaded), env);
        }
        self.open.insert(key, open);
        self.due.push(key);
    }

    /// Records the outcomes in a reply, and either finishes the batch or schedules its remainder.
    pub fn on_forward_reply(&mut self, from: NodeId, reply: ForwardReply, env: &mut Env) {
        // Accept only a reply from the latest target. A rejection from an earlier term says nothing
        // about what a later attempt did.
        let key = (reply.partition, reply.number);
        let target = Some(Target { node: from, term: reply.term });
        let is_expected = |open: &&mut OpenBatch| {
            open.resend.target() == target && reply.incarnation == env.incarnation
        };
        let Some(open) = self.open.get_mut(&key).filter(is_expected) else { return };

        if reply.outcomes.is_empty() {
            // The receiver cannot serve the partition yet: its catalog or this node's is out of
            // date, or a row is being repaired. Retry on the next tick.
            open.resend.restart_at(env.now + Ticks(1));
            return;
        }

        let Some(mut open) = self.open.remove(&key) else { return };
        let completed = reply.outcomes.len().min(open.batch.operations.len());
        let started_ms = open.started_ms.take().unwrap_or(env.wall_ms);
        self.counts.record(reply.partition, &open.batch.operations, &reply.outcomes, started_ms);
        if let Err(failure) =
            open.batch.reservation.add_outcomes(reply.encoded_len(), open.is_read_only())
        {
            return self.finish(open, Some(failure), env);
        }
        open.outcomes.extend(reply.outcomes.into_iter().take(completed));
        open.batch.operations.drain(..completed);
        if open.batch.operations.is_empty() {
            return self.finish(open, None, env);
        }

        // The remainder gets a new key. An entry in the slot queue has the old key, so the batch
        // must queue again.
        if matches!(open.slot_state, SlotState::Queued) {
            open.slot_state = SlotState::Needed;
        }
        let number = open.remaining_numbers().first().copied();
        let rest = (reply.partition, number.unwrap_or(reply.number + completed as u64));
        open.resend.restart_at(env.now);
        self.open.insert(rest, open);
        self.due.push(rest);
    }

    fn finish(&mut self, open: OpenBatch, failure: Option<RequestFailure>, env: &mut Env) {
        if !open.numbers.is_empty() {
            return self.finish_part(open, failure, env);
        }
        let unfinished = failure.map(|failure| (failure, open.batch.operations));
        env.reply(
            open.call,
            Reply::Executed { outcomes: open.outcomes, copies: open.copies, unfinished },
        );
    }

    /// Returns the counts of the operations on each partition, including those in progress.
    pub fn operation_stats(&self) -> Vec<OperationStats> {
        self.counts.stats(self.open.values().map(|open| &open.batch))
    }

    pub fn on_reconnect(&mut self, peer: NodeId) {
        for (key, open) in &mut self.open {
            if open.resend.on_reconnect(peer) {
                self.due.push(*key);
            }
        }
    }

    /// Sends the batches that are due, and fails those that cannot continue. `has_changed` says
    /// whether the catalog or a peer has changed since the last call, which may change any route.
    pub fn advance(&mut self, routes: &Routes<'_>, has_changed: bool, env: &mut Env) {
        if env.is_tick && env.now.is_multiple_of(RESEND_INTERVAL) {
            self.counts.forget_deleted_indices(routes.catalog);
        }
        if has_changed || env.is_tick {
            self.due = self.open.keys().copied().collect();
        }
        self.divide_batches_of_split_shards(routes.catalog, env);

        // A batch that fails or loses its route frees its slot, which can make another batch due.
        loop {
            for key in std::mem::take(&mut self.due) {
                if let Err(failure) = self.send_if_due(key, routes, env)
                    && let Some(open) = self.open.remove(&key)
                {
                    self.finish(open, Some(failure), env);
                }
            }
            self.grant_slots();
            if self.due.is_empty() {
                return self.open_count.set(self.open.len());
            }
        }
    }

    fn grant_slots(&mut self) {
        while Arc::strong_count(&self.slots) <= self.max_slots
            && let Some(key) = self.awaiting_slots.pop_front()
        {
            if let Some(open) = self.open.get_mut(&key) {
                open.slot_state = SlotState::Granted { _slot: self.slots.clone() };
                self.due.push(key);
            }
        }
    }

    /// Sends a batch if an attempt is due. Returns an error if the batch must be abandoned.
    fn send_if_due(
        &mut self,
        (partition, number): (PartitionId, u64),
        routes: &Routes<'_>,
        env: &mut Env,
    ) -> Result<(), RequestFailure> {
        // The partition keeps every outcome from `oldest_open` onwards. Long reads are left out.
        let mut earlier = self
            .open
            .range((partition, 0)..(partition, number))
            .filter(|(_, it)| !document::is_long_read(&it.batch.operations));
        let oldest_open = earlier.next().map_or(number, |((_, first), _)| *first);

        let Some(open) = self.open.get_mut(&(partition, number)) else { return Ok(()) };
        open.started_ms.get_or_insert(env.wall_ms);
        if routes.catalog.index(partition.index).is_none()
            && node_requests::as_node_request(&open.batch.operations).is_none()
        {
            return Err(open.unknown_if_write_sent(RequestFailure::NoIndex));
        }

        // A full memory pool stops only a write that has not been sent, because abandoning it later
        // would leave its outcome unknown. The limit on the response size applies in either case.
        let has_large_outcome = !matches!(open.slot_state, SlotState::NotNeeded)
            || open.batch.operations.first().and_then(document::as_transaction).is_some();
        let returns_written = !open.deadline.was_sent() && has_large_outcome;
        open.batch
            .reservation
            .check_capacity(returns_written)
            .map_err(|it| open.unknown_if_write_sent(it))?;

        let route = route(open, routes, env);
        if let Err(failure @ (RequestFailure::SearchContextLost | RequestFailure::ShardSplit)) =
            route
        {
            return Err(open.unknown_if_write_sent(failure));
        }

        // Only a batch with a route may hold a slot, so a shard that is down cannot block the
        // others.
        match open.slot_state {
            SlotState::Needed if route.is_ok() => {
                open.slot_state = SlotState::Queued;
                self.awaiting_slots.push_back((partition, number));
                return Ok(());
            }
            SlotState::Queued if open.deadline.has_passed(env.now) => {
                return Err(open.unknown_if_write_sent(RequestFailure::Overloaded));
            }
            SlotState::Queued => return Ok(()),
            SlotState::Granted { .. } if route.is_err() => open.slot_state = SlotState::Needed,
            _ => {}
        }

        // A batch that has a route gets one attempt, however short its timeout.
        let is_first_attempt = route.is_ok() && !open.deadline.was_sent();
        if open.deadline.has_passed(env.now) && !is_first_attempt {
            let timeout_failure = match partition.shard {
                _ if open.is_search() => RequestFailure::SearchTimedOut,
                Some(_) => RequestFailure::NoPrimary,
                None => RequestFailure::NoLeader,
            };
            return Err(open.unknown_if_write_sent(route.err().unwrap_or(timeout_failure)));
        }
        let Ok((target, mode, copies)) = route else { return Ok(()) };
        if !open.resend.is_due(target, env.now) {
            return Ok(());
        }

        open.resend.record_send(target, env.now);
        open.deadline.record_send(env.now);
        open.copies = copies;
        let request = ForwardRequest {
            partition,
            term: target.term,
            origin: RequestOrigin { node: env.me, incarnation: env.incarnation, oldest_open },
            number,
            operations: open.batch.operations.clone(),
            mode: mode.into(),
            opaque_id: open.batch.opaque_id.clone(),
            numbers: open.remaining_numbers().to_vec(),
        };
        env.send(target.node, Kind::ForwardRequest(request));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use pawl_proto::{Incarnation, Operation, Term};

    use super::*;
    use crate::env::ServedBy;
    use crate::limits::Sizes;
    use crate::storage::memory_table;

    /// A rejection from term 1 must not be reported for a write that term 2 may have applied.
    #[test]
    fn only_a_reply_from_the_latest_term_tried_is_accepted() {
        let (me, primary, table) = (NodeId(1), NodeId(2), memory_table());
        let mut env = Env::for_test((me, Incarnation(1)), 0, Sizes::default(), table);
        let (partition, operations) = (PartitionId::default(), vec![Operation::default()]);
        let mut coordinator = Coordinator::new(&env);
        let number = coordinator.next_number;
        let batch = Batch {
            partition,
            operations,
            served_by: ServedBy::Primary,
            active_copies: 1,
            reservation: Arc::default(),
            opaque_id: None,
        };
        coordinator.submit(CallId(1), batch, Ticks(10), &mut env);
        let open = coordinator.open.get_mut(&(partition, number)).unwrap();
        open.resend.record_send(Target { node: primary, term: Term(2) }, env.now);
        for (term, replies) in [(Term(1), 0), (Term(2), 1)] {
            let reply = ForwardReply {
                partition,
                term,
                incarnation: Incarnation(1),
                number,
                outcomes: vec![Outcome::default()],
            };
            coordinator.on_forward_reply(primary, reply, &mut env);
            assert_eq!(env.take_effects().replies.len(), replies);
        }
    }
}
