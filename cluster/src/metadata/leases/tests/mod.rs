//! Helpers that apply requests directly to a lease table, without Raft. The tests in `locks/` use
//! them too.

mod invariants;
mod model;
mod table;

use pawl_proto::lease_request::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::*;

use super::{LeaseEvent, Leases};

/// Parses a spec written as `owner: a B`. A lock in capitals is exclusive, and any other is shared.
pub(crate) fn spec(text: &str) -> LeaseSpec {
    let (owner, names) = text.split_once(": ").unwrap();
    let lock_spec =
        |name: &str| LockSpec { name: name.to_lowercase(), shared: name == name.to_lowercase() };
    LeaseSpec { owner: owner.into(), locks: names.split(' ').map(lock_spec).collect() }
}

pub(crate) fn try_acquire(text: &str) -> Action {
    Action::Acquire(Acquire { spec: spec(text), ttl_ms: 1000, may_wait: false })
}

pub(crate) fn acquire_or_wait(text: &str) -> Action {
    Action::Acquire(Acquire { spec: spec(text), ttl_ms: 1000, may_wait: true })
}

pub(crate) fn release(token: u64) -> Action {
    Action::Release(LeaseRef { token: FencingToken(token), ..LeaseRef::default() })
}

pub(crate) fn renew(token: u64) -> Action {
    Action::Renew(LeaseRef { token: FencingToken(token), ..LeaseRef::default() })
}

pub(crate) fn format_outcome(outcome: &Outcome) -> String {
    match outcome.kind.as_ref() {
        Some(Kind::Granted(token)) => format!("held {token}"),
        Some(Kind::Queued(position)) => format!("queued {position}"),
        Some(Kind::Released(count)) => format!("released {count}"),
        Some(Kind::Rejected(Rejection { reason: Some(Reason::LockConflict(_)) })) => {
            "conflict".into()
        }
        Some(Kind::Rejected(Rejection { reason: Some(Reason::LocksFull(_)) })) => "full".into(),
        _ => "rejected".into(),
    }
}

/// A lease table, with requests from another node that numbers them from 1.
#[derive(Default)]
pub(crate) struct TestService {
    pub leases: Leases,
    number: u64,
}

pub(crate) const OTHER_NODE: NodeId = NodeId(9);

impl TestService {
    pub fn apply(&mut self, action: Action) {
        self.number += 1;
        let origin = RequestOrigin {
            node: OTHER_NODE,
            incarnation: Incarnation(1),
            oldest_open: self.number,
        };
        let requests = vec![LeaseRequest { number: self.number, action: Some(action) }];
        self.leases.apply(LeaseRequests { origin, requests });
    }

    /// Applies a request. Returns the outcomes that it causes for queued requests, with their
    /// numbers, followed by its own outcome.
    pub fn request(&mut self, action: Action) -> String {
        self.apply(action);
        self.take_outcomes()
    }

    pub fn take_outcomes(&mut self) -> String {
        let outcomes = self.leases.take_events().into_iter().filter_map(|event| match event {
            LeaseEvent::Outcome(request_id, outcome) if request_id.number == self.number => {
                Some(format_outcome(&outcome))
            }
            LeaseEvent::Outcome(request_id, outcome) => {
                Some(format!("#{} {}", request_id.number, format_outcome(&outcome)))
            }
            _ => None,
        });
        outcomes.collect::<Vec<_>>().join(", ")
    }

    pub fn expect<const N: usize>(&mut self, script: [(Action, &str); N]) {
        for (line, (action, expected)) in script.into_iter().enumerate() {
            assert_eq!(self.request(action), expected, "line {}", line + 1);
        }
    }

    pub fn holders(&self) -> Vec<&str> {
        self.leases.table.leases.values().map(|lease| &*lease.spec.owner).collect()
    }
}
