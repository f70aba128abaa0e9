//! The table and a clerk, with Raft in the test's hands.

mod clerk;
mod invariants;
mod model;
mod replay;
mod table;

use pawl_proto::lease_request::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::*;

use super::{Event, Leases};

/// Terms as `owner: a b`, where a name in capitals is exclusive.
fn terms(text: &str) -> Terms {
    let (owner, names) = text.split_once(": ").unwrap();
    let hold = |name: &str| Hold { name: name.to_lowercase(), shared: name == name.to_lowercase() };
    Terms { owner: owner.into(), holds: names.split(' ').map(hold).collect() }
}

fn take(text: &str) -> Action {
    Action::Acquire(Acquire { terms: terms(text), ttl_ms: 1000, may_wait: false })
}

fn wait(text: &str) -> Action {
    Action::Acquire(Acquire { terms: terms(text), ttl_ms: 1000, may_wait: true })
}

fn release(token: u64) -> Action {
    Action::Release(Held { token: Token(token), ..Held::default() })
}

fn renew(token: u64) -> Action {
    Action::Renew(Held { token: Token(token), ..Held::default() })
}

fn word(outcome: &Outcome) -> String {
    match outcome.kind.as_ref() {
        Some(Kind::Held(token)) => format!("held {token}"),
        Some(Kind::Queued(place)) => format!("queued {place}"),
        Some(Kind::Released(count)) => format!("released {count}"),
        Some(Kind::Refused(Refusal { reason: Some(Reason::LockConflict(_)) })) => "conflict".into(),
        Some(Kind::Refused(Refusal { reason: Some(Reason::LocksFull(_)) })) => "full".into(),
        _ => "refused".into(),
    }
}

/// A table, and another node that numbers its requests from 1.
#[derive(Default)]
struct Service {
    leases: Leases,
    number: u64,
}

const STRANGER: NodeId = NodeId(9);

impl Service {
    fn apply(&mut self, action: Action) {
        self.number += 1;
        let origin = Origin { node: STRANGER, boot: Boot(1), oldest_open: self.number };
        let requests = vec![LeaseRequest { number: self.number, action: Some(action) }];
        self.leases.apply(LeaseRequests { origin, requests });
    }

    /// Returns what the queued requests are told, with their numbers, and then this one's outcome.
    fn ask(&mut self, action: Action) -> String {
        self.apply(action);
        self.answers()
    }

    fn answers(&mut self) -> String {
        let answers = self.leases.take_events().into_iter().filter_map(|event| match event {
            Event::Answered(asker, outcome) if asker.number == self.number => Some(word(&outcome)),
            Event::Answered(asker, outcome) => {
                Some(format!("#{} {}", asker.number, word(&outcome)))
            }
            _ => None,
        });
        answers.collect::<Vec<_>>().join(", ")
    }

    fn expect<const N: usize>(&mut self, script: [(Action, &str); N]) {
        for (line, (action, expected)) in script.into_iter().enumerate() {
            assert_eq!(self.ask(action), expected, "line {}", line + 1);
        }
    }

    fn holders(&self) -> Vec<&str> {
        self.leases.table.leases.values().map(|lease| &*lease.terms.owner).collect()
    }
}
