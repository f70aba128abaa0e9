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

use crate::storage::{JournalTicket, RaftLog};

/// The steps whose messages a node with a stalled disk keeps.
const MAX_STALLED_READIES: usize = 64;

/// A step of raft's that is not on disk yet, and the messages that must wait until it is.
#[derive(Debug)]
pub(super) struct UnsyncedReady {
    pub ticket: JournalTicket,
    pub number: u64,
    /// The size of its record in the journal.
    pub bytes: usize,
    pub messages: Vec<Message>,
}

/// The steps that wait, the oldest first.
#[derive(Debug, Default)]
pub(super) struct UnsyncedQueue {
    readies: VecDeque<UnsyncedReady>,
    bytes: usize,
}

impl UnsyncedQueue {
    /// While the disk is stalled, a step past the limit absorbs the one before it and drops that
    /// one's messages. Raft repeats what goes unanswered. The oldest steps are left alone, since
    /// under a steady load a slow disk would otherwise never catch up with the first.
    pub fn push(&mut self, mut ready: UnsyncedReady, is_stalled: bool) {
        self.bytes += ready.bytes;
        if is_stalled && self.readies.len() >= MAX_STALLED_READIES {
            let absorbed = self.readies.pop_back().expect("the queue is not empty");
            ready.ticket = ready.ticket.max(absorbed.ticket);
            ready.bytes += absorbed.bytes;
        }
        self.readies.push_back(ready);
    }

    /// Takes the oldest step, if it is durable.
    pub fn pop(&mut self, is_synced: impl Fn(JournalTicket) -> bool) -> Option<UnsyncedReady> {
        let ready = self.readies.pop_front_if(|ready| is_synced(ready.ticket))?;
        self.bytes -= ready.bytes;
        Some(ready)
    }

    /// The size of their records.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn messages_mut(&mut self) -> impl Iterator<Item = &mut Vec<Message>> {
        self.readies.iter_mut().map(|ready| &mut ready.messages)
    }
}

/// Whether a message says that its sender has entries.
pub(super) fn is_acknowledgement(message: &Message) -> bool {
    message.msg_type == MessageType::MsgAppendResponse && !message.reject
}

/// Whether a follower's message holds whatever its disk loses.
pub(super) fn needs_no_sync(message: &Message) -> bool {
    use MessageType::{MsgAppendResponse, MsgHeartbeatResponse, MsgPropose, MsgReadIndex};
    match message.msg_type {
        MsgHeartbeatResponse | MsgPropose | MsgReadIndex => true,
        MsgAppendResponse => message.reject,
        _ => false,
    }
}

/// Has a leader go on sending after the entries that a follower has received. It leaves `matched`
/// as it is, which is all that a commit or a transfer of the lead depends on.
pub(super) fn on_unsynced_ack(raft: &mut Raft<RaftLog>, ack: &Message) {
    let last_index = raft.raft_log.last_index();
    if raft.state != StateRole::Leader || ack.term != raft.term || ack.index > last_index {
        return;
    }
    let Some(progress) = raft.mut_prs().get_mut(ack.from) else { return };
    match progress.state {
        ProgressState::Probe => {
            progress.become_replicate();
            progress.optimistic_update(ack.index.max(progress.matched));
        }
        ProgressState::Replicate => progress.ins.free_to(ack.index),
        ProgressState::Snapshot => return,
    }
    // An empty append would be answered by the same receipt again.
    if progress.next_idx <= last_index {
        raft.send_append(ack.from);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A step that stores nothing may still acknowledge the entries of those before it.
    #[test]
    fn a_ready_waits_for_the_disk_writes_of_those_that_it_has_absorbed() {
        let mut queue = UnsyncedQueue::default();
        let ready =
            |number, ticket| UnsyncedReady { ticket, number, bytes: 1, messages: Vec::new() };
        (1..=100).for_each(|number| queue.push(ready(number, JournalTicket(number)), true));
        queue.push(ready(101, JournalTicket::default()), true);
        let mut last_released = |synced| {
            let released =
                std::iter::from_fn(|| queue.pop(|ticket| ticket <= JournalTicket(synced)));
            released.last().map(|ready| ready.number)
        };
        assert_eq!(last_released(99), Some(MAX_STALLED_READIES as u64 - 1));
        assert_eq!(last_released(100), Some(101));
        assert_eq!(queue.bytes(), 0);
    }
}
