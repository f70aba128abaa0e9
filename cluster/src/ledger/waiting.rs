//! The one rule for every answer: it waits until all that it saw is committed, and until the
//! term has been confirmed in a round that began after its request arrived.

use std::collections::{BTreeMap, VecDeque};

use pawl_proto::{Answer, NodeId, SeqNo};

use crate::finder::Ask;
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
    pub since: Ticks,
}

#[derive(Debug)]
pub(super) enum Withheld {
    Answer(NodeId, Answer),
    /// Its answer is worked out afterwards, from an index that holds only committed writes.
    Search(Box<Ask>),
}

/// Answers that are not safe yet.
#[derive(Debug, Default)]
pub(super) struct Waiting {
    for_round: VecDeque<(u64, SeqNo, Held)>,
    for_commit: BTreeMap<SeqNo, Vec<Held>>,
    for_disk: BTreeMap<SeqNo, Vec<Held>>,
}

impl Waiting {
    pub fn hold(&mut self, held: Held, need: Need) {
        match need {
            Need::Commit(point) => self.for_commit.entry(point).or_default().push(held),
            Need::Round(round, point) => self.for_round.push_back((round, point, held)),
            Need::OwnDisk(point) => self.for_disk.entry(point).or_default().push(held),
        }
    }

    /// Hands out the answers that have become safe.
    pub fn release(&mut self, progress: Progress, mut send: impl FnMut(Held)) {
        while let Some((_, seen, held)) =
            self.for_round.pop_front_if(|(round, ..)| *round <= progress.confirmed_round)
        {
            if seen <= progress.commit {
                send(held);
            } else {
                self.hold(held, Need::Commit(seen));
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

    /// Drops old answers, which bounds this queue while the lane is stuck.
    pub fn expire(&mut self, now: Ticks) {
        let is_fresh = |held: &Held| now - held.since < ANSWER_LIFE;
        self.for_round.retain(|(.., held)| is_fresh(held));
        for waiting in [&mut self.for_commit, &mut self.for_disk] {
            waiting.retain(|_, all| {
                all.retain(is_fresh);
                !all.is_empty()
            });
        }
    }
}
