//! A broken invariant stops the node, and no request can break one.

use super::*;

#[test]
#[should_panic(expected = "a lock is held or waited for")]
fn a_lock_that_outlives_its_lease_stops_the_node() {
    let mut service = Service::default();
    service.apply(take("one: A"));
    service.leases.table.locks.entry("b".into()).or_default().holders.insert(Token(1));
    service.apply(release(1));
}

#[test]
fn terms_that_name_a_lock_twice_break_no_invariant() {
    Service::default().expect([
        (take("one: A a A"), "held 1"),
        (wait("two: a A"), "queued 1"),
        (release(1), "#2 held 2, released 1"),
        (release(2), "released 1"),
        (take("three: A"), "held 3"),
    ]);
}

#[test]
fn a_snapshot_whose_counter_is_behind_its_leases_repeats_no_token() {
    let mut service = Service::default();
    service.apply(take("one: A"));
    let snapshot = LeaseSnapshot { last_token: Token(0), ..service.leases.to_snapshot() };
    service.leases = Leases::from_snapshot(snapshot);
    assert_eq!(service.ask(take("two: B")), "held 2");
}

#[test]
fn a_snapshot_without_leases_repeats_no_token() {
    let mut service = Service::default();
    service.expect([(take("one: A"), "held 1"), (release(1), "released 1")]);
    service.leases = Leases::from_snapshot(service.leases.to_snapshot());
    assert_eq!(service.ask(take("two: A")), "held 2");
}
