//! Outcomes by request id, so that a retry inside the cluster gets the first answer.
//!
//! A request id is its sender's node, boot and a number. Every request also says which is its
//! sender's oldest open one. Outcomes below that mark are forgotten and their ids refused, so the
//! table is as small as the window of open requests.

use std::collections::BTreeMap;

use pawl_proto::{Boot, Entry, NodeId, Origin, Outcome, Replies, Reply, SeqNo, Summary, Term};

use super::outcomes::Outcomes;

/// Later than any run of a node.
const LAST_BOOT: Boot = Boot(u64::MAX);

#[derive(Clone, Debug, Default)]
struct Sender {
    boot: Boot,
    oldest_open: u64,
    outcomes: Outcomes,
}

impl Sender {
    fn is_done_with(&self, boot: Boot, number: u64) -> bool {
        (boot, number) < (self.boot, self.oldest_open)
    }

    fn insert(&mut self, boot: Boot, number: u64, outcome: Outcome) {
        if !self.is_done_with(boot, number) {
            self.outcomes.insert(number, outcome);
        }
    }
}

/// The outcomes that may still be asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Requests(BTreeMap<NodeId, Sender>);

impl Requests {
    /// Takes note of a sender's mark.
    pub fn advance(&mut self, origin: &Origin) {
        self.advanced(origin);
    }

    /// How many outcomes it holds.
    pub fn count(&self) -> usize {
        self.0.values().map(|sender| sender.outcomes.len()).sum()
    }

    /// Whether the sender is done with this request. It may have run before, so it must not now.
    pub fn is_closed(&self, origin: &Origin, number: u64) -> bool {
        self.0.get(&origin.node).is_some_and(|sender| sender.is_done_with(origin.boot, number))
    }

    pub fn get(&self, origin: &Origin, number: u64) -> Option<&Outcome> {
        let sender = self.0.get(&origin.node).filter(|sender| sender.boot == origin.boot)?;
        sender.outcomes.get(number)
    }

    pub fn insert(&mut self, origin: &Origin, number: u64, outcome: Outcome) {
        self.advanced(origin).insert(origin.boot, number, outcome);
    }

    pub fn extend<'a>(&mut self, all: impl IntoIterator<Item = &'a Replies>) {
        for Replies { origin, replies } in all {
            let sender = self.advanced(origin);
            for Reply { number, outcome } in replies {
                sender.insert(origin.boot, *number, outcome.clone());
            }
        }
    }

    /// Takes note of an entry's outcomes, and drops those of the nodes that it forgets.
    pub fn absorb(&mut self, entry: &Entry) {
        self.extend(&entry.replies);
        for node in &entry.forgotten {
            self.0.remove(node);
        }
    }

    /// Drops a node's outcomes, and keeps only a mark that closes all its requests.
    pub fn close_all(&mut self, node: NodeId) {
        self.advance(&Origin { node, boot: LAST_BOOT, oldest_open: u64::MAX });
    }

    /// The nodes that it knows of and that may have open requests.
    pub fn senders(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().filter(|(_, sender)| sender.boot != LAST_BOOT).map(|(node, _)| *node)
    }

    pub fn to_replies(&self) -> Vec<Replies> {
        let reply = |(number, outcome): (u64, &Outcome)| Reply { number, outcome: outcome.clone() };
        let senders = self.0.iter().map(|(&node, sender)| Replies {
            origin: Origin { node, boot: sender.boot, oldest_open: sender.oldest_open },
            replies: sender.outcomes.iter().map(reply).collect(),
        });
        senders.collect()
    }

    fn advanced(&mut self, origin: &Origin) -> &mut Sender {
        let sender = self.0.entry(origin.node).or_default();
        if origin.boot > sender.boot {
            *sender = Sender { boot: origin.boot, ..Sender::default() };
        }
        if origin.boot == sender.boot && origin.oldest_open > sender.oldest_open {
            sender.oldest_open = origin.oldest_open;
            sender.outcomes.forget_below(origin.oldest_open);
        }
        sender
    }
}

/// What the committed entries of a lane add up to, beside their rows. It is stored with the rows,
/// which is how request ids outlive the log.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settled {
    pub applied: SeqNo,
    pub docs: u64,
    /// That of the last entry, unless an earlier release applied it.
    pub last_term: Option<Term>,
    pub requests: Requests,
    /// The last reading of the retention clock that an entry has recorded.
    pub retention_ms: Option<u64>,
}

impl Settled {
    pub fn absorb(&mut self, entry: &Entry) {
        assert_eq!(entry.stamp.seq_no, self.applied, "entries are applied in order");
        assert!(self.last_term <= Some(entry.stamp.term), "terms never fall along a log");
        (self.applied, self.last_term) = (self.applied.next(), Some(entry.stamp.term));
        self.docs = self.docs.saturating_add_signed(entry.docs_delta.into());
        self.requests.absorb(entry);
        self.retention_ms = entry.retention_ms.or(self.retention_ms);
    }

    pub fn summary(&self) -> Summary {
        Summary {
            applied: self.applied,
            docs: self.docs,
            requests: self.requests.to_replies(),
            last_term: self.last_term,
            is_partial: None,
            retention_ms: self.retention_ms,
        }
    }
}

impl From<&Summary> for Settled {
    fn from(summary: &Summary) -> Self {
        let mut requests = Requests::default();
        requests.extend(&summary.requests);
        Self {
            applied: summary.applied,
            docs: summary.docs,
            requests,
            last_term: summary.last_term,
            retention_ms: summary.retention_ms,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(boot: u64, oldest_open: u64) -> Origin {
        Origin { node: NodeId(1), boot: Boot(boot), oldest_open }
    }

    #[test]
    fn the_table_holds_only_the_open_window() {
        let mut requests = Requests::default();
        for number in 10..1000 {
            requests.insert(&origin(1, number - 2), number, Outcome::default());
        }
        assert_eq!(requests.to_replies()[0].replies.len(), 3);
        assert!(requests.is_closed(&origin(1, 0), 996));
        assert!(requests.get(&origin(1, 0), 997).is_some());
    }

    #[test]
    fn a_new_boot_closes_every_request_of_the_old_one() {
        let mut requests = Requests::default();
        requests.insert(&origin(1, 0), 5, Outcome::default());
        requests.advance(&origin(2, 0));
        assert!(requests.is_closed(&origin(1, 0), 6));
        assert!(!requests.is_closed(&origin(2, 0), 5));
        assert_eq!(requests.get(&origin(2, 0), 5), None);
    }

    #[test]
    fn a_summary_carries_outcomes_and_marks() {
        let mut settled = Settled::default();
        settled.requests.insert(&origin(3, 4), 5, Outcome::default());
        let requests = Settled::from(&settled.summary()).requests;
        assert!(requests.get(&origin(3, 0), 5).is_some());
        assert_eq!([3, 4].map(|number| requests.is_closed(&origin(3, 0), number)), [true, false]);
    }
}
