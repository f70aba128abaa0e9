//! Holds each reply until it is safe to send.
//!
//! One rule covers reads, writes and rejections. A reply waits until:
//!
//! - every entry that its request saw is committed, so that no failover can undo what it reports;
//! - the term has been confirmed in a round that began after the request arrived, so that no other
//!   leader can have completed a write that the request should have seen.
//!
//! The only exception is a successful write whose client asked for asynchronous replication.

use std::collections::{BTreeMap, VecDeque};

use pawl_proto::peer_message::Kind;
use pawl_proto::{ForwardReply, NodeId, ParticipantReply, SeqNo};

use crate::env::{Env, MemoryUsage, ShardSearch};
use crate::timing::{PENDING_REPLY_TTL, Ticks};

/// How far a partition has committed, synced and confirmed its term.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PartitionProgress {
    /// Every entry below this is committed.
    pub commit: SeqNo,
    /// Every entry below this is on the leader's own disk.
    pub durable: SeqNo,
    pub confirmed_round: u64,
}

/// What must happen before a reply is sent.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ReleaseCondition {
    /// The request logged an entry, so the commit point must reach this point. That commit also
    /// confirms the term after the request arrived, so no round is needed.
    Commit(SeqNo),
    /// The request logged nothing, so this round must be confirmed, and the entries that the
    /// request saw must be committed.
    Round(u64, SeqNo),
    /// The client opted out of waiting for the replicas, so only the leader's own disk must reach
    /// this point.
    LocalDisk(SeqNo),
}

#[derive(Debug)]
pub(crate) struct PendingReply {
    pub payload: PendingPayload,
    /// The approximate memory that the reply uses.
    pub bytes: usize,
    pub held_since: Ticks,
}

#[derive(Debug)]
pub(crate) enum PendingPayload {
    Reply(NodeId, ForwardReply),
    ToSequencer(NodeId, Box<ParticipantReply>),
    /// A search, which runs only after its release, on an index that holds only committed writes.
    Search(Box<ShardSearch>),
}

/// The replies that are not yet safe to send, by what they are waiting for.
#[derive(Debug)]
pub(crate) struct PendingReplies {
    usage: MemoryUsage,
    max_bytes: usize,
    /// In order of round, each with the point that must be committed as well.
    awaiting_round: VecDeque<(u64, SeqNo, PendingReply)>,
    awaiting_commit: BTreeMap<SeqNo, Vec<PendingReply>>,
    awaiting_disk: BTreeMap<SeqNo, Vec<PendingReply>>,
}

impl PendingReplies {
    pub fn new(env: &Env) -> Self {
        Self {
            usage: env.budgets.pending_replies.register(),
            max_bytes: env.sizes.pending_reply_bytes,
            awaiting_round: VecDeque::new(),
            awaiting_commit: BTreeMap::new(),
            awaiting_disk: BTreeMap::new(),
        }
    }

    /// Whether the node's limit on pending replies lets this partition produce another.
    pub fn has_room(&self) -> bool {
        self.admits(0)
    }

    pub fn admits(&self, bytes: usize) -> bool {
        self.usage.admits(bytes, self.max_bytes)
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

    /// Sends the replies that have become safe, and returns the searches that may now run.
    pub fn release(&mut self, progress: PartitionProgress, env: &mut Env) -> Vec<ShardSearch> {
        let mut searches = Vec::new();
        let mut send = |pending: PendingReply| {
            self.usage.subtract(pending.bytes);
            match pending.payload {
                PendingPayload::Reply(to, reply) => env.send(to, Kind::ForwardReply(reply)),
                PendingPayload::ToSequencer(to, reply) => {
                    env.send_or_relay(to, Kind::ParticipantReply(reply))
                }
                PendingPayload::Search(search) => searches.push(*search),
            }
        };

        // A reply whose round is confirmed may still have to wait for a commit.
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
        searches
    }

    /// Drops replies that have waited for [`PENDING_REPLY_TTL`]. By then their coordinators have
    /// retried or given up.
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
