//! Tests the lease proposer against a real lease table. Each test decides when proposals commit.

use std::sync::Arc;

use pawl_proto::*;

use crate::env::{CallId, Env, LeaseCall, LeaseOutcome, Reply, Target};
use crate::limits::Sizes;
use crate::locks::proposer::LeaseProposer;
use crate::metadata::Leases;
use crate::metadata::leases::tests::*;
use crate::storage::memory_table;
use crate::timing::Ticks;

/// One node's lease proposer, with one client.
struct Fixture {
    service: TestService,
    proposer: LeaseProposer,
    env: Env,
    has_leader: bool,
    /// Proposed, and not yet committed.
    proposals: Vec<LeaseRequests>,
    client_alive: Option<Arc<()>>,
    wait_alive: Option<Arc<()>>,
}

const ME: NodeId = NodeId(1);
const TIMEOUT: u64 = 100;

impl Fixture {
    /// The client requests the lock `X`. If `is_held`, another owner holds it under token 1.
    fn requesting(is_held: bool, has_leader: bool) -> Self {
        let table = memory_table();
        let env = Env::for_test((ME, Incarnation(1)), 0, Sizes::default(), table);
        let (service, proposer, proposals) =
            (TestService::default(), LeaseProposer::default(), Vec::new());
        let (client_alive, wait_alive) = (Arc::new(()), Arc::new(()));
        let lease_call = LeaseCall {
            action: acquire_or_wait("me: X"),
            timeout: Ticks(TIMEOUT),
            wait_handle: Arc::downgrade(&wait_alive),
            client_handle: Arc::downgrade(&client_alive),
        };
        let (client_alive, wait_alive) = (Some(client_alive), Some(wait_alive));
        let mut fixture =
            Self { service, proposer, env, has_leader, proposals, client_alive, wait_alive };
        if is_held {
            fixture.service.apply(try_acquire("other: X"));
        }
        fixture.proposer.submit(CallId(0), lease_call, &fixture.service.leases, &mut fixture.env);
        fixture.turn();
        fixture
    }

    fn queued() -> Self {
        let mut fixture = Self::requesting(true, true);
        fixture.commit();
        fixture
    }

    fn turn(&mut self) {
        let leases = &mut self.service.leases;
        self.proposer.on_events(leases.take_events(), leases, &mut self.env);
        let propose = |batch| {
            self.proposals.push(batch);
            true
        };
        self.proposer.advance(
            self.has_leader.then_some(Target { node: OTHER_NODE, term: Term(1) }),
            propose,
            &mut self.env,
        );
        self.env.is_tick = false;
    }

    fn run_ticks(&mut self, ticks: u64) {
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

    /// Returns the replies that the client has received since the last call.
    fn take_replies(&mut self) -> String {
        let replies = self.env.take_effects().replies.into_iter().map(|(_, reply)| match reply {
            Reply::Lease(Ok(LeaseOutcome::Granted(grant))) => format!("held {}", grant.token),
            Reply::Lease(Ok(_)) => "rejected".to_owned(),
            other => format!("{other:?}"),
        });
        replies.collect()
    }
}

#[test]
fn a_waiter_is_rejected_only_once_its_withdrawal_is_committed() {
    let mut fixture = Fixture::queued();
    fixture.run_ticks(2 * TIMEOUT);
    assert!(fixture.proposals.is_empty());
    fixture.wait_alive = None;
    fixture.run_ticks(5);
    assert_eq!(fixture.take_replies(), "");
    fixture.commit();
    fixture.service.apply(release(1));
    assert_eq!((fixture.take_replies(), fixture.service.holders()), ("rejected".into(), vec![]));
}

#[test]
fn a_grant_that_overtakes_the_withdrawal_stands() {
    let mut fixture = Fixture::queued();
    fixture.wait_alive = None;
    fixture.run_ticks(1);
    fixture.service.apply(release(1));
    fixture.commit();
    assert_eq!((fixture.take_replies(), fixture.service.holders()), ("held 2".into(), vec!["me"]));
}

#[test]
fn a_disconnected_client_keeps_neither_a_queue_position_nor_a_grant() {
    for is_granted_first in [false, true] {
        let mut fixture = Fixture::queued();
        fixture.client_alive = None;
        fixture.run_ticks(1);
        if is_granted_first {
            fixture.service.apply(release(1));
        }
        fixture.commit();
        assert!(
            fixture.service.leases.stats().waiters == 0
                && !fixture.service.holders().contains(&"me")
        );
    }
}

#[test]
fn a_request_is_reported_as_not_applied_only_if_it_was_never_proposed() {
    for (has_leader, failure) in [(false, "NoLeader"), (true, "OutcomeUnknown")] {
        let mut fixture = Fixture::requesting(false, has_leader);
        fixture.run_ticks(TIMEOUT);
        assert_eq!(fixture.take_replies(), format!("Lease(Err({failure}))"));
        fixture.has_leader = true;
        fixture.commit();
        assert!(fixture.service.holders().is_empty());
    }
}

#[test]
fn an_attempt_that_arrives_after_its_request_timed_out_has_no_effect() {
    let mut fixture = Fixture::requesting(false, true);
    fixture.run_ticks(TIMEOUT);
    let late = std::mem::take(&mut fixture.proposals).remove(0);
    fixture.run_ticks(TIMEOUT);
    fixture.commit();
    fixture.service.leases.apply(late);
    assert!(fixture.service.holders().is_empty());
}

#[test]
fn an_evicted_waiter_retries() {
    let mut fixture = Fixture::queued();
    fixture.service.leases.evict_waiters(EvictWaiters { node: ME, incarnation: Incarnation(1) });
    fixture.commit();
    assert_eq!(fixture.take_replies(), "");
    fixture.service.apply(release(1));
    fixture.turn();
    assert_eq!(fixture.take_replies(), "held 2");
}

#[test]
fn a_grant_inside_a_snapshot_is_delivered_or_abandoned() {
    for is_connected in [true, false] {
        let mut fixture = Fixture::queued();
        fixture.client_alive.take_if(|_| !is_connected);
        fixture.run_ticks(1);
        fixture.service.apply(release(1));
        fixture.service.leases = Leases::from_snapshot(fixture.service.leases.to_snapshot());
        fixture.commit();
        assert_eq!(fixture.take_replies() == "held 2", is_connected);
        assert_eq!(fixture.service.holders() == ["me"], is_connected);
    }
}

#[test]
fn a_client_is_not_granted_a_lease_that_has_already_ended() {
    let mut fixture = Fixture::queued();
    [release(1), release(2)].into_iter().for_each(|action| fixture.service.apply(action));
    fixture.commit();
    assert_eq!(fixture.take_replies(), "held 3");
}
