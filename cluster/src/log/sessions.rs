//! Remembers outcomes by request id, so that a request that is retried inside the cluster runs at
//! most once.
//!
//! This is the scheme of RIFL, and of Raft's client sessions. The "client" is the coordinating
//! node, and a request id consists of that node, its incarnation and a request number. Every
//! request also carries the number of its coordinator's oldest open request. All requests below
//! that are *closed*: the coordinator will not retry them, so their outcomes are discarded. A
//! delayed attempt of a closed request must not run, since it may have run before. A session is
//! thus only as large as its window of open requests.
//!
//! A node has a coordinator in each of its state machines, and they close their requests
//! independently. So each has its own range of numbers, and its own window in the node's session.
//!
//! A write's outcome is logged in the same entry as the write, so the two survive a failover or are
//! truncated together. When the entry is applied, the outcome moves into [`AppliedState`], which is
//! stored with the rows.

use std::collections::BTreeMap;

use pawl_proto::{
    AppliedSummary, Entry, FeedState, Incarnation, NodeId, Outcome, RequestOrigin, RequestOutcome,
    RowChange, SeqNo, SessionOutcomes, Term, TransactionState,
};

use super::outcomes::OutcomeMap;
use super::{feed, transactions};

/// Later than any real incarnation. It marks a session that is closed for good.
const LAST_INCARNATION: Incarnation = Incarnation(u64::MAX);

/// The bits of a request number below those that identify its coordinator.
const COUNTER_BITS: u32 = 48;

pub(crate) fn first_request_number(coordinator: u32) -> u64 {
    u64::from(coordinator) << COUNTER_BITS
}

pub(crate) fn coordinator_of(number: u64) -> u32 {
    (number >> COUNTER_BITS) as u32
}

/// The open requests of one node, in its latest known incarnation.
#[derive(Clone, Debug, Default)]
struct ClientSession {
    incarnation: Incarnation,
    /// By coordinator.
    windows: BTreeMap<u32, RequestWindow>,
}

#[derive(Clone, Debug, Default)]
struct RequestWindow {
    oldest_open: u64,
    outcomes: OutcomeMap,
}

impl ClientSession {
    fn is_closed(&self, incarnation: Incarnation, number: u64) -> bool {
        let oldest_open = self.windows.get(&coordinator_of(number)).map_or(0, |it| it.oldest_open);
        (incarnation, number) < (self.incarnation, oldest_open)
    }

    fn insert(&mut self, incarnation: Incarnation, number: u64, outcome: Outcome) {
        if !self.is_closed(incarnation, number) {
            self.window(number).outcomes.insert(number, outcome);
        }
    }

    fn window(&mut self, number: u64) -> &mut RequestWindow {
        let coordinator = coordinator_of(number);
        self.windows.entry(coordinator).or_insert_with(|| RequestWindow {
            oldest_open: first_request_number(coordinator),
            outcomes: OutcomeMap::default(),
        })
    }
}

/// The outcomes that a retry may still need, by coordinating node.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClientSessions(BTreeMap<NodeId, ClientSession>);

impl ClientSessions {
    /// Closes the requests that precede the origin's oldest open request, including all those of
    /// its earlier incarnations.
    pub fn advance_oldest_open(&mut self, origin: &RequestOrigin) {
        self.advance_session(origin);
    }

    /// Returns the number of outcomes in all sessions.
    pub fn outcome_count(&self) -> usize {
        let windows = self.0.values().flat_map(|session| session.windows.values());
        windows.map(|window| window.outcomes.len()).sum()
    }

    /// Whether the coordinator has finished with this request. A closed request must not be
    /// executed, because it may have run already and its outcome is gone.
    pub fn is_closed(&self, origin: &RequestOrigin, number: u64) -> bool {
        self.0
            .get(&origin.node)
            .is_some_and(|session| session.is_closed(origin.incarnation, number))
    }

    pub fn get(&self, origin: &RequestOrigin, number: u64) -> Option<&Outcome> {
        let session =
            self.0.get(&origin.node).filter(|session| session.incarnation == origin.incarnation)?;
        session.windows.get(&coordinator_of(number))?.outcomes.get(number)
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

    /// Records an entry's outcomes, and drops the sessions of the nodes that it lists as removed.
    pub fn record_entry(&mut self, entry: &Entry) {
        self.extend(&entry.outcomes);
        self.extend(entry.transaction_info.iter().flat_map(|info| &info.outcomes));
        for node in &entry.removed_nodes {
            self.0.remove(node);
        }
    }

    /// Drops a node's outcomes, and leaves a marker that closes all its past and future requests.
    pub fn close_all(&mut self, node: NodeId) {
        self.advance_oldest_open(&RequestOrigin {
            node,
            incarnation: LAST_INCARNATION,
            oldest_open: u64::MAX,
        });
    }

    /// Returns the nodes whose sessions have not been closed by [`Self::close_all`].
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
        let sessions = self.0.iter().flat_map(|(&node, ClientSession { incarnation, windows })| {
            windows.values().map(move |window| SessionOutcomes {
                origin: RequestOrigin {
                    node,
                    incarnation: *incarnation,
                    oldest_open: window.oldest_open,
                },
                outcomes: window.outcomes.iter().map(request_outcome).collect(),
            })
        });
        sessions.collect()
    }

    /// Returns the origin's session, after discarding the outcomes that the origin has closed.
    fn advance_session(&mut self, origin: &RequestOrigin) -> &mut ClientSession {
        let session = self.0.entry(origin.node).or_default();
        if origin.incarnation > session.incarnation {
            *session =
                ClientSession { incarnation: origin.incarnation, ..ClientSession::default() };
        }
        if origin.incarnation == session.incarnation
            && let window = session.window(origin.oldest_open)
            && origin.oldest_open > window.oldest_open
        {
            window.oldest_open = origin.oldest_open;
            window.outcomes.remove_below(origin.oldest_open);
        }
        session
    }
}

/// Everything that a partition's applied entries have produced, apart from its rows. It is stored
/// with the rows as a summary, which is how outcomes outlive the log.
#[derive(Clone, Debug, Default)]
pub(crate) struct AppliedState {
    /// This state reflects every entry below this point.
    pub applied: SeqNo,
    /// The number of live documents.
    pub docs: u64,
    /// The term of the last applied entry. `None` if there is none, or if it was applied by an
    /// earlier release that did not record this.
    pub last_term: Option<Term>,
    pub sessions: ClientSessions,
    /// The latest reading of the retention clock that an applied entry has recorded.
    pub retention_ms: Option<u64>,
    pub transactions: TransactionState,
    /// `None` while the change feed is off.
    pub feed: Option<FeedState>,
}

impl AppliedState {
    /// Applies the next entry. Returns its record for the change feed, which must be stored too.
    pub fn apply(&mut self, entry: &Entry) -> Option<RowChange> {
        assert_eq!(entry.stamp.seq_no, self.applied, "entries are applied in order");
        assert!(self.last_term <= Some(entry.stamp.term), "terms never decrease along a log");
        self.applied = self.applied.next();
        self.last_term = Some(entry.stamp.term);
        self.docs = self.docs.saturating_add_signed(entry.docs_delta.into());
        self.sessions.record_entry(entry);
        self.retention_ms = entry.retention_ms.or(self.retention_ms);
        transactions::record_entry(&mut self.transactions, entry);
        feed::record_entry(&mut self.feed, entry)
    }

    pub fn summary(&self) -> AppliedSummary {
        AppliedSummary {
            applied: self.applied,
            docs: self.docs,
            sessions: self.sessions.to_proto(),
            last_term: self.last_term,
            is_partial: None,
            split: None,
            feed: self.feed,
            retention_ms: self.retention_ms,
            transactions: Some(self.transactions.clone()).filter(|it| *it != Default::default()),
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
            transactions: summary.transactions.clone().unwrap_or_default(),
            feed: summary.feed,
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
