//! The steps of Raft that wait for the disk, and what a follower does when that disk stalls.
//!
//! Raft holds a follower's messages until its step is durable. A follower with a hung disk would
//! thus fall silent and get no further entries, and its node could no longer route the requests of
//! its clients. So a stalled follower applies what the others commit without waiting for its disk,
//! and sorts its messages:
//!
//! | message | when it is sent |
//! | --- | --- |
//! | A vote, or an acknowledgement of entries | After the sync, as always. |
//! | A *receipt*, which is a marked copy of an acknowledgement | At once. It lets the leader send further entries, and counts towards no commit. |
//! | A proposal, a read, a rejection, or the answer to a heartbeat | At once, since it says nothing about the disk. |
//!
//! Such a node cannot lead before a vote of its own is synced, which comes after all of this.

use std::collections::VecDeque;

use raft::eraftpb::{Message, MessageType};
use raft::{ProgressState, Raft, StateRole};

use super::RaftLog;
use crate::storage::Ticket;

/// The steps whose messages a node with a stalled disk keeps.
const STALLED_STEPS: usize = 64;

/// A step of raft's that is not on disk yet, and the messages that must wait until it is.
#[derive(Debug)]
pub(super) struct Step {
    pub ticket: Ticket,
    pub number: u64,
    /// The size of its record in the journal.
    pub bytes: usize,
    pub messages: Vec<Message>,
}

/// The steps that wait, the oldest first.
#[derive(Debug, Default)]
pub(super) struct UnsyncedSteps {
    steps: VecDeque<Step>,
    bytes: usize,
}

impl UnsyncedSteps {
    /// While the disk is stalled, a step past the limit absorbs the one before it and drops that
    /// one's messages. Raft repeats what goes unanswered. The oldest steps are left alone, since
    /// under a steady load a slow disk would otherwise never catch up with the first.
    pub fn push(&mut self, mut step: Step, is_stalled: bool) {
        self.bytes += step.bytes;
        if is_stalled && self.steps.len() >= STALLED_STEPS {
            let absorbed = self.steps.pop_back().expect("the queue is not empty");
            step.ticket = step.ticket.max(absorbed.ticket);
            step.bytes += absorbed.bytes;
        }
        self.steps.push_back(step);
    }

    /// Takes the oldest step, if it is durable.
    pub fn pop(&mut self, is_synced: impl Fn(Ticket) -> bool) -> Option<Step> {
        let step = self.steps.pop_front_if(|step| is_synced(step.ticket))?;
        self.bytes -= step.bytes;
        Some(step)
    }

    /// The size of their records.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn messages_mut(&mut self) -> impl Iterator<Item = &mut Vec<Message>> {
        self.steps.iter_mut().map(|step| &mut step.messages)
    }
}

/// Whether a message says that its sender has entries.
pub(super) fn is_acknowledgement(message: &Message) -> bool {
    message.msg_type == MessageType::MsgAppendResponse && !message.reject
}

/// Whether a follower's message holds whatever its disk loses.
pub(super) fn promises_nothing(message: &Message) -> bool {
    use MessageType::{MsgAppendResponse, MsgHeartbeatResponse, MsgPropose, MsgReadIndex};
    match message.msg_type {
        MsgHeartbeatResponse | MsgPropose | MsgReadIndex => true,
        MsgAppendResponse => message.reject,
        _ => false,
    }
}

/// Has a leader go on sending after the entries that a follower has received. It leaves `matched`
/// as it is, which is all that a commit or a transfer of the lead depends on.
pub(super) fn take_receipt(raft: &mut Raft<RaftLog>, receipt: &Message) {
    let last_index = raft.raft_log.last_index();
    if raft.state != StateRole::Leader || receipt.term != raft.term || receipt.index > last_index {
        return;
    }
    let Some(progress) = raft.mut_prs().get_mut(receipt.from) else { return };
    match progress.state {
        ProgressState::Probe => {
            progress.become_replicate();
            progress.optimistic_update(receipt.index.max(progress.matched));
        }
        ProgressState::Replicate => progress.ins.free_to(receipt.index),
        ProgressState::Snapshot => return,
    }
    // An empty append would be answered by the same receipt again.
    if progress.next_idx <= last_index {
        raft.send_append(receipt.from);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A step that stores nothing may still acknowledge the entries of those before it.
    #[test]
    fn a_step_waits_for_the_disk_writes_of_the_steps_that_it_has_absorbed() {
        let mut queue = UnsyncedSteps::default();
        let step = |number, ticket| Step { ticket, number, bytes: 1, messages: Vec::new() };
        (1..=100).for_each(|number| queue.push(step(number, Ticket(number)), true));
        queue.push(step(101, Ticket::default()), true);
        let mut last_released = |synced| {
            let released = std::iter::from_fn(|| queue.pop(|ticket| ticket <= Ticket(synced)));
            released.last().map(|step| step.number)
        };
        assert_eq!(last_released(99), Some(STALLED_STEPS as u64 - 1));
        assert_eq!(last_released(100), Some(101));
        assert_eq!(queue.bytes(), 0);
    }
}
