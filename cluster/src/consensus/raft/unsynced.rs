//! Queues Raft's `Ready`s until they are synced, and keeps a follower going if its disk stalls.
//!
//! Raft holds back a follower's messages until the `Ready` that produced them is durable. A
//! follower with a hung disk would therefore fall silent and receive no more entries. Its metadata
//! would go stale, and it could no longer route its clients' requests. So a stalled follower
//! applies committed entries without waiting for its disk, and holds back only the messages that
//! depend on what the disk holds:
//!
//! | message | when it is sent |
//! | --- | --- |
//! | A vote, or an acknowledgement of entries | After the sync, as usual. |
//! | An *unsynced ack*: a flagged duplicate of an acknowledgement | At once. The leader sends more entries, but counts nothing towards a commit. |
//! | A proposal, a read, a rejection, or a heartbeat response | At once, since it says nothing about the disk. |
//!
//! The node cannot become leader with those entries unsynced. Its vote for itself must be synced
//! first, and that comes later in the journal.

use std::collections::VecDeque;

use raft::eraftpb::{Message, MessageType};
use raft::{ProgressState, Raft, StateRole};

use crate::storage::{JournalTicket, RaftLog};

/// The most `Ready`s that are queued, with their messages, while the disk is stalled.
const MAX_STALLED_READIES: usize = 64;

/// A `Ready` that is not yet synced, and the messages that must wait until it is.
#[derive(Debug)]
pub(super) struct UnsyncedReady {
    pub ticket: JournalTicket,
    pub number: u64,
    /// The size of its record in the journal.
    pub bytes: usize,
    pub messages: Vec<Message>,
}

/// The unsynced `Ready`s, oldest first.
#[derive(Debug, Default)]
pub(super) struct UnsyncedQueue {
    readies: VecDeque<UnsyncedReady>,
    bytes: usize,
}

impl UnsyncedQueue {
    /// Queues a `Ready`. If the disk is stalled and the queue is full, it absorbs the newest queued
    /// one, whose messages are dropped. That is safe because Raft retries when it gets no response.
    /// The oldest are kept: if they were absorbed instead, a slow disk under steady load would
    /// never catch up with the front of the queue.
    pub fn push(&mut self, mut ready: UnsyncedReady, is_stalled: bool) {
        self.bytes += ready.bytes;
        if is_stalled && self.readies.len() >= MAX_STALLED_READIES {
            let absorbed = self.readies.pop_back().expect("the queue is not empty");
            ready.ticket = ready.ticket.max(absorbed.ticket);
            ready.bytes += absorbed.bytes;
        }
        self.readies.push_back(ready);
    }

    /// Removes and returns the oldest `Ready`, if it is synced.
    pub fn pop(&mut self, is_synced: impl Fn(JournalTicket) -> bool) -> Option<UnsyncedReady> {
        let ready = self.readies.pop_front_if(|ready| is_synced(ready.ticket))?;
        self.bytes -= ready.bytes;
        Some(ready)
    }

    /// The total size of the queued journal records.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn messages_mut(&mut self) -> impl Iterator<Item = &mut Vec<Message>> {
        self.readies.iter_mut().map(|ready| &mut ready.messages)
    }
}

/// Whether a message acknowledges entries.
pub(super) fn is_acknowledgement(message: &Message) -> bool {
    message.msg_type == MessageType::MsgAppendResponse && !message.reject
}

/// Whether a follower's message remains true even if its disk loses unsynced writes.
pub(super) fn needs_no_sync(message: &Message) -> bool {
    use MessageType::{MsgAppendResponse, MsgHeartbeatResponse, MsgPropose, MsgReadIndex};
    match message.msg_type {
        MsgHeartbeatResponse | MsgPropose | MsgReadIndex => true,
        MsgAppendResponse => message.reject,
        _ => false,
    }
}

/// Handles an unsynced ack on the leader, by sending the entries that follow the acknowledged ones.
/// Only flow control changes. Commits and leadership transfers depend on `matched`, which is left
/// as it is.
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

    // An empty append would only trigger the same unsynced ack again, in an endless loop.
    if progress.next_idx <= last_index {
        raft.send_append(ack.from);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A `Ready` that writes nothing may still acknowledge the entries of earlier ones.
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
