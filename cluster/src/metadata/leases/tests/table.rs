//! Tests the lease table's rules, mostly as scripts of requests and their expected outcomes.

use super::*;
use crate::limits::{MAX_LISTED_LOCKS, MAX_LISTED_ROWS, MAX_LOCK_TABLE_BYTES};
use crate::metadata::leases::listing::{LockQuery, list_page};

#[test]
fn readers_that_come_after_a_writer_wait_behind_it_and_then_go_together() {
    TestService::default().expect([
        (try_acquire("a: x"), "held 1"),
        (acquire_or_wait("b: X"), "queued 1"),
        (try_acquire("c: x"), "conflict"),
        (acquire_or_wait("c: x"), "queued 2"),
        (acquire_or_wait("d: x"), "queued 3"),
        (acquire_or_wait("e: X"), "queued 4"),
        (release(1), "#2 held 2, released 1"),
        (release(2), "#4 held 3, #5 held 4, released 1"),
        (release(4), "released 1"),
        (release(3), "#6 held 5, released 1"),
    ]);
}

#[test]
fn a_waiter_for_several_locks_holds_none_and_is_overtaken_on_none() {
    TestService::default().expect([
        (try_acquire("a: Y"), "held 1"),
        (acquire_or_wait("b: X Y"), "queued 1"),
        (acquire_or_wait("c: X"), "queued 2"),
        (
            Action::ForceRelease(pawl_proto::ForceRelease {
                name: "x".into(),
                allowed_names: None,
            }),
            "rejected",
        ),
        (Action::Withdraw(2), "#2 conflict, #3 held 2, released 0"),
    ]);
}

#[test]
fn an_owner_that_retries_keeps_its_token_or_its_queue_position() {
    TestService::default().expect([
        (try_acquire("a: X"), "held 1"),
        (acquire_or_wait("b: X"), "queued 1"),
        (acquire_or_wait("c: X"), "queued 2"),
        (try_acquire("a: X"), "held 1"),
        (try_acquire("a: x"), "conflict"),
        (acquire_or_wait("b: X"), "queued 1"),
        (Action::Withdraw(2), "#2 conflict, released 0"),
        (release(1), "#6 held 2, released 1"),
    ]);
}

#[test]
fn a_lease_ends_only_when_every_acquisition_is_abandoned() {
    TestService::default().expect([
        (try_acquire("a: X"), "held 1"),
        (try_acquire("a: X"), "held 1"),
        (Action::Abandon(FencingToken(1)), "released 0"),
        (Action::Abandon(FencingToken(1)), "released 1"),
    ]);
}

#[test]
fn a_token_works_only_on_the_locks_of_its_lease_and_a_force_release_ends_entire_leases() {
    let named = |name: &str| {
        Action::Release(LeaseRef {
            token: FencingToken(1),
            name: Some(name.into()),
            allowed_names: None,
        })
    };
    TestService::default().expect([
        (try_acquire("a: x Y"), "held 1"),
        (try_acquire("b: x"), "held 2"),
        (named("z"), "rejected"),
        (
            Action::ForceRelease(pawl_proto::ForceRelease {
                name: "x".into(),
                allowed_names: None,
            }),
            "released 2",
        ),
        (named("y"), "rejected"),
        (try_acquire("c: X Y"), "held 3"),
    ]);
}

#[test]
fn a_duplicate_request_is_executed_once() {
    let mut service = TestService::default();
    service.expect([(try_acquire("a: X"), "held 1"), (release(1), "released 1")]);
    for earlier in [0, 1] {
        service.number = earlier;
        assert_eq!(service.request(try_acquire("a: X")), "");
    }
    assert!(service.holders().is_empty());
}

#[test]
fn an_expiry_is_ignored_after_a_renewal_and_in_another_leaders_term() {
    let mut service = TestService::default();
    service.expect([(try_acquire("a: X"), "held 1"), (renew(1), "held 1")]);
    for (renewals, entry_term, holders) in [(0, 5, 1), (1, 6, 1), (1, 5, 0)] {
        let expire = ExpireLeases {
            term: Term(5),
            leases: vec![ExpiredLease { token: FencingToken(1), renewals }],
        };
        service.leases.expire_leases(expire, Term(entry_term));
        assert_eq!(service.holders().len(), holders);
    }
}

#[test]
fn an_eviction_grants_nothing_to_the_node_that_it_evicts() {
    let mut service = TestService::default();
    service.expect([
        (try_acquire("a: x"), "held 1"),
        (acquire_or_wait("b: X"), "queued 1"),
        (acquire_or_wait("c: x"), "queued 2"),
    ]);
    service.leases.evict_waiters(EvictWaiters { node: OTHER_NODE, incarnation: Incarnation(2) });
    assert_eq!(service.take_outcomes(), "");
    service.leases.evict_waiters(EvictWaiters { node: OTHER_NODE, incarnation: Incarnation(1) });
    assert_eq!(service.take_outcomes(), "#2 conflict, conflict");
    assert_eq!(service.holders(), ["a"]);
}

#[test]
fn a_full_table_rejects_new_leases_and_still_renews() {
    let mut service = TestService::default();
    let large = format!("{}: X", "a".repeat(MAX_LOCK_TABLE_BYTES - 1000));
    service.expect([
        (try_acquire(&large), "held 1"),
        (try_acquire("b: Y"), "full"),
        (acquire_or_wait("b: X"), "full"),
        (renew(1), "held 1"),
        (release(1), "released 1"),
        (try_acquire("b: Y"), "held 2"),
    ]);
}

#[test]
fn pages_show_each_lock_once_and_end_at_their_limit_on_rows() {
    let mut service = TestService::default();
    for owner in 0..=MAX_LISTED_LOCKS {
        let names: Vec<String> = (0..15).map(|name| format!("job-{name:02}")).collect();
        service.apply(try_acquire(&format!("{owner}: {}", names.join(" "))));
    }
    service.apply(try_acquire("a: JOB K"));
    let list = |after: Option<&str>, size| {
        let query = LockQuery::Page { prefix: "job-".into(), after: after.map(Into::into), size };
        let page = list_page(&service.leases.table, &query);
        (page.locks.first().map(|lock| lock.name.clone()).unwrap(), page.locks.len(), page.has_more)
    };
    assert_eq!(list(Some("a"), 2), ("job-00".into(), 2, true));
    assert_eq!(list(None, 100), ("job-00".into(), MAX_LISTED_ROWS / MAX_LISTED_LOCKS, true));
    assert_eq!(list(Some("job-09"), 5), ("job-10".into(), 5, false));
}
