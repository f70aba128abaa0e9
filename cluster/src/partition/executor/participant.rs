//! Carries out the sequencer's requests. [`crate::partition::holds`] has the rules.

use pawl_proto::{
    Entry, HeldState, Hold, HoldRequest, NodeId, ParticipantReply, ParticipantRequest,
    TransactionInfo,
};
use prost::Message;

use super::Executor;
use crate::counters::Counter;
use crate::env::Env;
use crate::limits::MAX_TRANSACTION_BATCH_ITEMS;
use crate::partition::ExecContext;
use crate::partition::job::BatchJob;
use crate::partition::pending_replies::{PendingPayload, PendingReply, ReleaseCondition};
use crate::storage::{self, StorageError};

impl Executor {
    /// Accepts a request from the sequencer, which must be addressed to this executor's term.
    pub fn submit_participant_request(&mut self, from: NodeId, request: ParticipantRequest) {
        let is_valid = |hold: &HoldRequest| {
            !hold.rows.is_empty() && hold.stamps as usize <= MAX_TRANSACTION_BATCH_ITEMS
        };
        if request.hold.as_ref().is_none_or(is_valid) {
            self.holds.accept(from, request);
        }
    }

    /// Ends the current hold if the sequencer has asked for that, and requeues the jobs that were
    /// waiting for it. This waits for room in the log only if nothing is held.
    pub(super) fn end_hold(
        &mut self,
        context: &mut ExecContext<'_>,
        env: &mut Env,
    ) -> storage::Result<()> {
        self.holds.trim_backlog(context.log.applied());
        // Each refused hold is followed by a release, which would grow a full log without bound.
        if self.holds.is_release_of_nothing() && !self.has_room_for_hold(context) {
            return Ok(());
        }
        if let Some((entry, needs_refresh)) = self.holds.ending_entry() {
            self.append_for_sequencer(entry, 1, context, env)?;
            if needs_refresh {
                self.visibility.refresh(context.log.end(), env.now);
            }
            for job in self.holds.take_waiting().rev() {
                self.resume(job);
            }
        }
        if let Some(pending) = self.holds.pending.take_if(|it| it.request.hold.is_none()) {
            self.reply_to_sequencer(pending.from, pending.reply(), context, env);
        }
        Ok(())
    }

    /// Begins the hold that the sequencer has asked for, if any, unless jobs that waited for the
    /// previous one have yet to run. A repeated request only gets the rows again.
    pub(super) fn begin_hold(
        &mut self,
        context: &mut ExecContext<'_>,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<()> {
        if self.reads.hold.is_waiting() {
            return Ok(());
        }
        let mut result = self.try_begin_hold(context, steps, env);
        if let Err(StorageError::NotInMemory(read)) = &mut result {
            let request = self.holds.pending.iter().flat_map(|it| &it.request.hold);
            read.add_keys(request.flat_map(|it| &it.rows).map(|row| row.key.clone()));
        }
        self.reads.hold.complete(result, context.partition, env).map(drop)
    }

    /// If this fails after the hold is logged, the next attempt continues like a repeated request.
    fn try_begin_hold(
        &mut self,
        context: &mut ExecContext<'_>,
        steps: &mut u64,
        env: &mut Env,
    ) -> storage::Result<()> {
        let Some(pending) = &self.holds.pending else { return Ok(()) };
        let ParticipantRequest { batch, hold: Some(request), .. } = &pending.request else {
            return Ok(());
        };
        let (from, reply, max_bytes) = (pending.from, pending.reply(), request.max_bytes);

        if !self.holds.is_holding() {
            let has_waited = |job: &BatchJob| job.has_waited_for_hold;
            let is_write_first = self.write_queue.front().is_some_and(has_waited);
            // The decision cannot be refused later, so this is where a full log slows transactions.
            if !self.has_room_for_hold(context) || (is_write_first && !context.has_room()) {
                self.holds.pending = None;
                self.reply_to_sequencer(from, reply, context, env);
                return Ok(());
            }
            if is_write_first || self.read_queue.front().is_some_and(has_waited) {
                return Ok(());
            }

            let batch = *batch;
            let rows = request.rows.clone();
            let stamps = request.stamps.into();
            self.expire_before_hold(rows.iter().map(|row| &row.key), context, env)?;

            let hold = Hold { batch, rows, first_stamp: context.next_stamp() };
            let info = TransactionInfo { hold: Some(hold), ..TransactionInfo::default() };
            let entry = Entry { transaction_info: Some(info.into()), ..Entry::default() };
            self.append_for_sequencer(entry, stamps, context, env)?;
            env.counters.increment(Counter::Holds);
        }

        let Hold { rows, first_stamp, .. } = self.holds.hold();
        let retention_ms = self.retention.reading_ms(env.now);
        let keys = rows.iter().map(|row| &row.key);
        let (state, _) = context.read_held_state(keys, max_bytes, retention_ms, steps)?;
        let state = Some(HeldState {
            first_stamp: *first_stamp,
            has_feed: self.feed.start().is_some(),
            ..state
        });
        self.holds.pending = None;
        self.reply_to_sequencer(from, ParticipantReply { state, ..reply }, context, env);
        Ok(())
    }

    fn has_room_for_hold(&self, context: &ExecContext<'_>) -> bool {
        let is_within_share = self.holds.backlog_bytes() < context.max_backlog_bytes().div_ceil(2);
        !context.backlog.is_node_exhausted()
            && !context.is_sealed()
            && context.log.backlog_bytes() < context.index_allowance.hold_bytes
            && (context.has_room() || is_within_share)
    }

    fn append_for_sequencer(
        &mut self,
        entry: Entry,
        stamps: u64,
        context: &mut ExecContext<'_>,
        env: &Env,
    ) -> storage::Result<()> {
        let before = context.log.backlog_bytes();
        self.append_with_stamps(entry, stamps, context, env)?;
        self.holds.add_backlog(context.log.end(), context.log.backlog_bytes() - before);
        Ok(())
    }

    /// Sends a reply once the whole log is committed. It needs no round: what it reports stays true
    /// until the sequencer's next request, whichever copy is primary by then.
    fn reply_to_sequencer(
        &mut self,
        to: NodeId,
        reply: ParticipantReply,
        context: &ExecContext<'_>,
        env: &Env,
    ) {
        let bytes = size_of::<PendingReply>() + reply.encoded_len();
        if self.pending_replies.admits(bytes) {
            let payload = PendingPayload::ToSequencer(to, reply.into());
            let condition = ReleaseCondition::Commit(context.log.end());
            self.pending_replies
                .push(PendingReply { payload, bytes, held_since: env.now }, condition);
        }
    }
}
