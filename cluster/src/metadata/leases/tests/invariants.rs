//! Tests that a broken invariant stops the node, and that no request or snapshot can break one.

use super::*;

#[test]
#[should_panic(expected = "a lock must be held or waited for")]
fn a_lock_that_outlives_its_lease_stops_the_node() {
    let mut service = TestService::default();
    service.apply(try_acquire("one: A"));
    service.leases.table.locks.entry("b".into()).or_default().holders.insert(FencingToken(1));
    service.apply(release(1));
}

#[test]
fn a_spec_that_names_a_lock_twice_breaks_no_invariant() {
    TestService::default().expect([
        (try_acquire("one: A a A"), "held 1"),
        (acquire_or_wait("two: a A"), "queued 1"),
        (release(1), "#2 held 2, released 1"),
        (release(2), "released 1"),
        (try_acquire("three: A"), "held 3"),
    ]);
}

#[test]
fn a_snapshot_whose_counter_is_behind_its_leases_repeats_no_token() {
    let mut service = TestService::default();
    service.apply(try_acquire("one: A"));
    let snapshot = LeaseSnapshot { last_token: FencingToken(0), ..service.leases.to_snapshot() };
    service.leases = Leases::from_snapshot(snapshot);
    assert_eq!(service.request(try_acquire("two: B")), "held 2");
}

#[test]
fn a_snapshot_without_leases_repeats_no_token() {
    let mut service = TestService::default();
    service.expect([(try_acquire("one: A"), "held 1"), (release(1), "released 1")]);
    service.leases = Leases::from_snapshot(service.leases.to_snapshot());
    assert_eq!(service.request(try_acquire("two: A")), "held 2");
}
