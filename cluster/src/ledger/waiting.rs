//! The one rule for every answer: it waits until all that it saw is committed, and until the
//! term has been confirmed in a round that began after its request arrived.

use std::collections::{BTreeMap, VecDeque};

use pawl_proto::{Answer, NodeId, SeqNo};

use super::Usage;
use crate::finder::Ask;
use crate::limits::HELD_ANSWER_BYTES;
use crate::timing::{ANSWER_LIFE, Ticks};

/// How far a lane has come.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress {
    pub commit: SeqNo,
    /// The leader's own disk has every entry below this.
    pub durable: SeqNo,
    pub confirmed_round: u64,
}

/// What makes an answer safe.
#[derive(Clone, Copy, Debug)]
pub(super) enum Need {
    /// The request logged an entry. Committing that is itself a round that began after it.
    Commit(SeqNo),
    /// The request logged nothing, so it needs a round, and then the commit of what it saw.
    Round(u64, SeqNo),
    /// The client opted out of waiting for the replicas.
    OwnDisk(SeqNo),
}

#[derive(Debug)]
pub(super) struct Held {
    pub what: Withheld,
    /// About how much memory it takes.
    pub bytes: usize,
    pub since: Ticks,
}

#[derive(Debug)]
pub(super) enum Withheld {
    Answer(NodeId, Answer),
    /// Its answer is worked out afterwards, from an index that holds only committed writes.
    Search(Box<Ask>),
}

/// Answers that are not safe yet.
#[derive(Debug)]
pub(super) struct Waiting {
    usage: Usage,
    for_round: VecDeque<(u64, SeqNo, Held)>,
    for_commit: BTreeMap<SeqNo, Vec<Held>>,
    for_disk: BTreeMap<SeqNo, Vec<Held>>,
}

impl Waiting {
    pub fn new(usage: Usage) -> Self {
        Self {
            usage,
            for_round: VecDeque::new(),
            for_commit: BTreeMap::new(),
            for_disk: BTreeMap::new(),
        }
    }

    /// Whether the node's limit on held answers lets this lane work out another.
    pub fn has_room(&self) -> bool {
        self.admits(0)
    }

    pub fn admits(&self, bytes: usize) -> bool {
        self.usage.admits(bytes, HELD_ANSWER_BYTES)
    }

    pub fn hold(&mut self, held: Held, need: Need) {
        self.usage.add(held.bytes);
        match need {
            Need::Commit(point) => self.for_commit.entry(point).or_default().push(held),
            Need::Round(round, point) => self.for_round.push_back((round, point, held)),
            Need::OwnDisk(point) => self.for_disk.entry(point).or_default().push(held),
        }
    }

    /// Hands out the answers that have become safe.
    pub fn release(&mut self, progress: Progress, mut send: impl FnMut(Held)) {
        let mut send = |held: Held| {
            self.usage.subtract(held.bytes);
            send(held);
        };
        while let Some((_, seen, held)) =
            self.for_round.pop_front_if(|(round, ..)| *round <= progress.confirmed_round)
        {
            if seen <= progress.commit {
                send(held);
            } else {
                self.for_commit.entry(seen).or_default().push(held);
            }
        }
        for (waiting, reached) in
            [(&mut self.for_commit, progress.commit), (&mut self.for_disk, progress.durable)]
        {
            while let Some(first) = waiting.first_entry()
                && *first.key() <= reached
            {
                first.remove().into_iter().for_each(&mut send);
            }
        }
    }

    /// Drops old answers, whose requests have come again or been given up.
    pub fn expire(&mut self, now: Ticks) {
        let mut is_fresh = |held: &Held| {
            let is_fresh = now - held.since < ANSWER_LIFE;
            if !is_fresh {
                self.usage.subtract(held.bytes);
            }
            is_fresh
        };
        self.for_round.retain(|(.., held)| is_fresh(held));
        for waiting in [&mut self.for_commit, &mut self.for_disk] {
            waiting.retain(|_, all| {
                all.retain(&mut is_fresh);
                !all.is_empty()
            });
        }
    }
}
