//! The one rule for every answer: it waits until all that it saw is committed, and until the
//! term has been confirmed in a round that began after its request arrived.

use std::collections::{BTreeMap, VecDeque};

use pawl_proto::{ForwardReply, NodeId, SeqNo};

use crate::env::{MemoryUsage, ShardSearch};
use crate::limits::MAX_PENDING_REPLY_BYTES;
use crate::timing::{PENDING_REPLY_TTL, Ticks};

/// How far a lane has come.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PartitionProgress {
    pub commit: SeqNo,
    /// The leader's own disk has every entry below this.
    pub durable: SeqNo,
    pub confirmed_round: u64,
}

/// What makes an answer safe.
#[derive(Clone, Copy, Debug)]
pub(super) enum ReleaseCondition {
    /// The request logged an entry. Committing that is itself a round that began after it.
    Commit(SeqNo),
    /// The request logged nothing, so it needs a round, and then the commit of what it saw.
    Round(u64, SeqNo),
    /// The client opted out of waiting for the replicas.
    LocalDisk(SeqNo),
}

#[derive(Debug)]
pub(super) struct PendingReply {
    pub payload: PendingPayload,
    /// About how much memory it takes.
    pub bytes: usize,
    pub held_since: Ticks,
}

#[derive(Debug)]
pub(super) enum PendingPayload {
    Reply(NodeId, ForwardReply),
    /// Its answer is worked out afterwards, from an index that holds only committed writes.
    Search(Box<ShardSearch>),
}

/// Answers that are not safe yet.
#[derive(Debug)]
pub(super) struct PendingReplies {
    usage: MemoryUsage,
    awaiting_round: VecDeque<(u64, SeqNo, PendingReply)>,
    awaiting_commit: BTreeMap<SeqNo, Vec<PendingReply>>,
    awaiting_disk: BTreeMap<SeqNo, Vec<PendingReply>>,
}

impl PendingReplies {
    pub fn new(usage: MemoryUsage) -> Self {
        Self {
            usage,
            awaiting_round: VecDeque::new(),
            awaiting_commit: BTreeMap::new(),
            awaiting_disk: BTreeMap::new(),
        }
    }

    /// Whether the node's limit on held answers lets this lane work out another.
    pub fn has_room(&self) -> bool {
        self.admits(0)
    }

    pub fn admits(&self, bytes: usize) -> bool {
        self.usage.admits(bytes, MAX_PENDING_REPLY_BYTES)
    }

    pub fn push(&mut self, pending: PendingReply, condition: ReleaseCondition) {
        self.usage.add(pending.bytes);
        match condition {
            ReleaseCondition::Commit(point) => {
                self.awaiting_commit.entry(point).or_default().push(pending)
            }
            ReleaseCondition::Round(round, point) => {
                self.awaiting_round.push_back((round, point, pending))
            }
            ReleaseCondition::LocalDisk(point) => {
                self.awaiting_disk.entry(point).or_default().push(pending)
            }
        }
    }

    /// Hands out the answers that have become safe.
    pub fn release(&mut self, progress: PartitionProgress, mut send: impl FnMut(PendingReply)) {
        let mut send = |pending: PendingReply| {
            self.usage.subtract(pending.bytes);
            send(pending);
        };
        while let Some((_, observed_point, pending)) =
            self.awaiting_round.pop_front_if(|(round, ..)| *round <= progress.confirmed_round)
        {
            if observed_point <= progress.commit {
                send(pending);
            } else {
                self.awaiting_commit.entry(observed_point).or_default().push(pending);
            }
        }
        for (queue, reached) in [
            (&mut self.awaiting_commit, progress.commit),
            (&mut self.awaiting_disk, progress.durable),
        ] {
            while let Some(first) = queue.first_entry()
                && *first.key() <= reached
            {
                first.remove().into_iter().for_each(&mut send);
            }
        }
    }

    /// Drops old answers, whose requests have come again or been given up.
    pub fn expire(&mut self, now: Ticks) {
        let mut is_fresh = |pending: &PendingReply| {
            let is_fresh = now - pending.held_since < PENDING_REPLY_TTL;
            if !is_fresh {
                self.usage.subtract(pending.bytes);
            }
            is_fresh
        };
        self.awaiting_round.retain(|(.., pending)| is_fresh(pending));
        for queue in [&mut self.awaiting_commit, &mut self.awaiting_disk] {
            queue.retain(|_, replies| {
                replies.retain(&mut is_fresh);
                !replies.is_empty()
            });
        }
    }
}
