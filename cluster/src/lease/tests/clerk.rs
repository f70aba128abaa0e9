use std::sync::Arc;

use super::*;
use crate::lease::{Clerk, Errand, Verdict};
use crate::limits::Sizes;
use crate::machine::{CallId, Env, Reply};
use crate::storage::memory_table;
use crate::timing::Ticks;

/// One node's clerk, with one client.
struct Desk {
    service: Service,
    clerk: Clerk,
    env: Env,
    has_leader: bool,
    /// Proposed, and not yet committed.
    proposals: Vec<LeaseRequests>,
    client: Option<Arc<()>>,
    patience: Option<Arc<()>>,
}

const ME: NodeId = NodeId(1);
const TIMEOUT: u64 = 100;

impl Desk {
    /// The client asks for `X`, which another holds under token 1 if `is_held`.
    fn asking(is_held: bool, has_leader: bool) -> Self {
        let table = memory_table();
        let env = Env::new((ME, Boot(1)), 0, Sizes::default(), table, Arc::default());
        let (service, clerk, proposals) = (Service::default(), Clerk::default(), Vec::new());
        let (client, patience) = (Arc::new(()), Arc::new(()));
        let errand = Errand {
            action: wait("me: X"),
            timeout: Ticks(TIMEOUT),
            patience: Arc::downgrade(&patience),
            presence: Arc::downgrade(&client),
        };
        let (client, patience) = (Some(client), Some(patience));
        let mut desk = Self { service, clerk, env, has_leader, proposals, client, patience };
        if is_held {
            desk.service.apply(take("other: X"));
        }
        desk.clerk.submit(CallId(0), errand, &mut desk.env);
        desk.turn();
        desk
    }

    fn queued() -> Self {
        let mut desk = Self::asking(true, true);
        desk.commit();
        desk
    }

    fn turn(&mut self) {
        let leases = &mut self.service.leases;
        self.clerk.follow(leases.take_events(), leases, &mut self.env);
        let propose = |batch| {
            self.proposals.push(batch);
            true
        };
        self.clerk.advance(self.has_leader.then_some((STRANGER, Term(1))), propose, &mut self.env);
        self.env.is_tick = false;
    }

    fn pass(&mut self, ticks: u64) {
        for _ in 0..ticks {
            (self.env.now, self.env.is_tick) = (self.env.now + Ticks(1), true);
            self.turn();
        }
    }

    /// Commits until nothing more is proposed.
    fn commit(&mut self) {
        self.turn();
        while !self.proposals.is_empty() {
            self.proposals.drain(..).for_each(|batch| self.service.leases.apply(batch));
            self.turn();
        }
    }

    /// What the client has been told.
    fn told(&mut self) -> String {
        let told = self.env.take_effects().replies.into_iter().map(|(_, reply)| match reply {
            Reply::Decided(Ok(Verdict::Held(grant))) => format!("held {}", grant.token),
            Reply::Decided(Ok(_)) => "refused".to_owned(),
            other => format!("{other:?}"),
        });
        told.collect()
    }
}

#[test]
fn a_waiter_is_refused_only_once_its_withdrawal_is_committed() {
    let mut desk = Desk::queued();
    desk.pass(2 * TIMEOUT);
    assert!(desk.proposals.is_empty());
    desk.patience = None;
    desk.pass(5);
    assert_eq!(desk.told(), "");
    desk.commit();
    desk.service.apply(release(1));
    assert_eq!((desk.told(), desk.service.holders()), ("refused".into(), vec![]));
}

#[test]
fn a_grant_that_overtakes_the_withdrawal_stands() {
    let mut desk = Desk::queued();
    desk.patience = None;
    desk.pass(1);
    desk.service.apply(release(1));
    desk.commit();
    assert_eq!((desk.told(), desk.service.holders()), ("held 2".into(), vec!["me"]));
}

#[test]
fn a_client_that_leaves_keeps_neither_a_place_nor_a_grant() {
    for is_granted_first in [false, true] {
        let mut desk = Desk::queued();
        desk.client = None;
        desk.pass(1);
        if is_granted_first {
            desk.service.apply(release(1));
        }
        desk.commit();
        assert!(
            desk.service.leases.table.waiters.is_empty() && !desk.service.holders().contains(&"me")
        );
    }
}

#[test]
fn a_request_is_said_not_to_be_applied_only_if_it_was_never_proposed() {
    for (has_leader, failure) in [(false, "NoLeader"), (true, "Unknown")] {
        let mut desk = Desk::asking(false, has_leader);
        desk.pass(TIMEOUT);
        assert_eq!(desk.told(), format!("Decided(Err({failure}))"));
        desk.has_leader = true;
        desk.commit();
        assert!(desk.service.holders().is_empty());
    }
}

#[test]
fn an_attempt_that_arrives_after_its_request_was_given_up_is_void() {
    let mut desk = Desk::asking(false, true);
    desk.pass(TIMEOUT);
    let late = std::mem::take(&mut desk.proposals).remove(0);
    desk.pass(TIMEOUT);
    desk.commit();
    desk.service.leases.apply(late);
    assert!(desk.service.holders().is_empty());
}

#[test]
fn a_waiter_that_was_evicted_asks_again() {
    let mut desk = Desk::queued();
    desk.service.leases.evict(Evict { node: ME, boot: Boot(1) });
    desk.commit();
    assert_eq!(desk.told(), "");
    desk.service.apply(release(1));
    desk.turn();
    assert_eq!(desk.told(), "held 2");
}

#[test]
fn a_grant_that_comes_inside_a_snapshot_is_passed_on_or_given_back() {
    for is_present in [true, false] {
        let mut desk = Desk::queued();
        desk.client.take_if(|_| !is_present);
        desk.pass(1);
        desk.service.apply(release(1));
        desk.service.leases = Leases::from_snapshot(desk.service.leases.to_snapshot());
        desk.commit();
        assert_eq!(desk.told() == "held 2", is_present);
        assert_eq!(desk.service.holders() == ["me"], is_present);
    }
}

#[test]
fn a_client_is_not_told_of_a_lease_that_is_already_over() {
    let mut desk = Desk::queued();
    [release(1), release(2)].into_iter().for_each(|action| desk.service.apply(action));
    desk.commit();
    assert_eq!(desk.told(), "held 3");
}
