//! Outcomes by request id, so that a retry inside the cluster gets the first answer.
//!
//! A request id is its sender's node, boot and a number. Every request also says which is its
//! sender's oldest open one. Outcomes below that mark are forgotten and their ids refused, so the
//! table is as small as the window of open requests.

use std::collections::BTreeMap;

use pawl_proto::{
    AppliedSummary, Entry, Incarnation, NodeId, Outcome, RequestOrigin, RequestOutcome, SeqNo,
    SessionOutcomes, Term,
};

use super::outcomes::OutcomeMap;

/// Later than any run of a node.
const LAST_INCARNATION: Incarnation = Incarnation(u64::MAX);

#[derive(Clone, Debug, Default)]
struct ClientSession {
    incarnation: Incarnation,
    oldest_open: u64,
    outcomes: OutcomeMap,
}

impl ClientSession {
    fn is_closed(&self, incarnation: Incarnation, number: u64) -> bool {
        (incarnation, number) < (self.incarnation, self.oldest_open)
    }

    fn insert(&mut self, incarnation: Incarnation, number: u64, outcome: Outcome) {
        if !self.is_closed(incarnation, number) {
            self.outcomes.insert(number, outcome);
        }
    }
}

/// The outcomes that may still be asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClientSessions(BTreeMap<NodeId, ClientSession>);

impl ClientSessions {
    /// Takes note of a sender's mark.
    pub fn advance_oldest_open(&mut self, origin: &RequestOrigin) {
        self.advance_session(origin);
    }

    /// How many outcomes it holds.
    pub fn outcome_count(&self) -> usize {
        self.0.values().map(|session| session.outcomes.len()).sum()
    }

    /// Whether the sender is done with this request. It may have run before, so it must not now.
    pub fn is_closed(&self, origin: &RequestOrigin, number: u64) -> bool {
        self.0
            .get(&origin.node)
            .is_some_and(|session| session.is_closed(origin.incarnation, number))
    }

    pub fn get(&self, origin: &RequestOrigin, number: u64) -> Option<&Outcome> {
        let session =
            self.0.get(&origin.node).filter(|session| session.incarnation == origin.incarnation)?;
        session.outcomes.get(number)
    }

    pub fn insert(&mut self, origin: &RequestOrigin, number: u64, outcome: Outcome) {
        self.advance_session(origin).insert(origin.incarnation, number, outcome);
    }

    pub fn extend<'a>(&mut self, sessions: impl IntoIterator<Item = &'a SessionOutcomes>) {
        for SessionOutcomes { origin, outcomes } in sessions {
            let session = self.advance_session(origin);
            for RequestOutcome { number, outcome } in outcomes {
                session.insert(origin.incarnation, *number, outcome.clone());
            }
        }
    }

    /// Takes note of an entry's outcomes, and drops those of the nodes that it forgets.
    pub fn record_entry(&mut self, entry: &Entry) {
        self.extend(&entry.outcomes);
        for node in &entry.removed_nodes {
            self.0.remove(node);
        }
    }

    /// Drops a node's outcomes, and keeps only a mark that closes all its requests.
    pub fn close_all(&mut self, node: NodeId) {
        self.advance_oldest_open(&RequestOrigin {
            node,
            incarnation: LAST_INCARNATION,
            oldest_open: u64::MAX,
        });
    }

    /// The nodes that it knows of and that may have open requests.
    pub fn open_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.0
            .iter()
            .filter(|(_, session)| session.incarnation != LAST_INCARNATION)
            .map(|(node, _)| *node)
    }

    pub fn to_proto(&self) -> Vec<SessionOutcomes> {
        let request_outcome = |(number, outcome): (u64, &Outcome)| RequestOutcome {
            number,
            outcome: outcome.clone(),
        };
        let sessions = self.0.iter().map(|(&node, session)| SessionOutcomes {
            origin: RequestOrigin {
                node,
                incarnation: session.incarnation,
                oldest_open: session.oldest_open,
            },
            outcomes: session.outcomes.iter().map(request_outcome).collect(),
        });
        sessions.collect()
    }

    fn advance_session(&mut self, origin: &RequestOrigin) -> &mut ClientSession {
        let session = self.0.entry(origin.node).or_default();
        if origin.incarnation > session.incarnation {
            *session =
                ClientSession { incarnation: origin.incarnation, ..ClientSession::default() };
        }
        if origin.incarnation == session.incarnation && origin.oldest_open > session.oldest_open {
            session.oldest_open = origin.oldest_open;
            session.outcomes.remove_below(origin.oldest_open);
        }
        session
    }
}

/// What the committed entries of a lane add up to, beside their rows. It is stored with the rows,
/// which is how request ids outlive the log.
#[derive(Clone, Debug, Default)]
pub(crate) struct AppliedState {
    pub applied: SeqNo,
    pub docs: u64,
    /// That of the last entry, unless an earlier release applied it.
    pub last_term: Option<Term>,
    pub sessions: ClientSessions,
    /// The last reading of the retention clock that an entry has recorded.
    pub retention_ms: Option<u64>,
}

impl AppliedState {
    pub fn apply(&mut self, entry: &Entry) {
        assert_eq!(entry.stamp.seq_no, self.applied, "entries are applied in order");
        assert!(self.last_term <= Some(entry.stamp.term), "terms never fall along a log");
        (self.applied, self.last_term) = (self.applied.next(), Some(entry.stamp.term));
        self.docs = self.docs.saturating_add_signed(entry.docs_delta.into());
        self.sessions.record_entry(entry);
        self.retention_ms = entry.retention_ms.or(self.retention_ms);
    }

    pub fn summary(&self) -> AppliedSummary {
        AppliedSummary {
            applied: self.applied,
            docs: self.docs,
            sessions: self.sessions.to_proto(),
            last_term: self.last_term,
            is_partial: None,
            retention_ms: self.retention_ms,
        }
    }
}

impl From<&AppliedSummary> for AppliedState {
    fn from(summary: &AppliedSummary) -> Self {
        let mut sessions = ClientSessions::default();
        sessions.extend(&summary.sessions);
        Self {
            applied: summary.applied,
            docs: summary.docs,
            sessions,
            last_term: summary.last_term,
            retention_ms: summary.retention_ms,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(incarnation: u64, oldest_open: u64) -> RequestOrigin {
        RequestOrigin { node: NodeId(1), incarnation: Incarnation(incarnation), oldest_open }
    }

    #[test]
    fn a_session_holds_only_the_open_window() {
        let mut sessions = ClientSessions::default();
        for number in 10..1000 {
            sessions.insert(&origin(1, number - 2), number, Outcome::default());
        }
        assert_eq!(sessions.to_proto()[0].outcomes.len(), 3);
        assert!(sessions.is_closed(&origin(1, 0), 996));
        assert!(sessions.get(&origin(1, 0), 997).is_some());
    }

    #[test]
    fn a_new_incarnation_closes_every_request_of_the_old_one() {
        let mut sessions = ClientSessions::default();
        sessions.insert(&origin(1, 0), 5, Outcome::default());
        sessions.advance_oldest_open(&origin(2, 0));
        assert!(sessions.is_closed(&origin(1, 0), 6));
        assert!(!sessions.is_closed(&origin(2, 0), 5));
        assert_eq!(sessions.get(&origin(2, 0), 5), None);
    }

    #[test]
    fn a_summary_preserves_outcomes_and_the_oldest_open_request() {
        let mut applied_state = AppliedState::default();
        applied_state.sessions.insert(&origin(3, 4), 5, Outcome::default());
        let sessions = AppliedState::from(&applied_state.summary()).sessions;
        assert!(sessions.get(&origin(3, 0), 5).is_some());
        assert_eq!([3, 4].map(|number| sessions.is_closed(&origin(3, 0), number)), [true, false]);
    }
}
