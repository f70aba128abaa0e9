use super::*;
use crate::lease::LockQuery;
use crate::lease::listing::page;
use crate::limits::{LISTED_LOCKS, LISTED_ROWS, LOCK_TABLE_BYTES};

#[test]
fn readers_that_come_after_a_writer_wait_behind_it_and_then_go_together() {
    Service::default().expect([
        (take("a: x"), "held 1"),
        (wait("b: X"), "queued 1"),
        (take("c: x"), "conflict"),
        (wait("c: x"), "queued 2"),
        (wait("d: x"), "queued 3"),
        (wait("e: X"), "queued 4"),
        (release(1), "#2 held 2, released 1"),
        (release(2), "#4 held 3, #5 held 4, released 1"),
        (release(4), "released 1"),
        (release(3), "#6 held 5, released 1"),
    ]);
}

#[test]
fn a_waiter_for_several_locks_holds_none_and_is_passed_on_none() {
    Service::default().expect([
        (take("a: Y"), "held 1"),
        (wait("b: X Y"), "queued 1"),
        (wait("c: X"), "queued 2"),
        (Action::Force(pawl_proto::Force { name: "x".into(), within: None }), "refused"),
        (Action::Withdraw(2), "#2 conflict, #3 held 2, released 0"),
    ]);
}

#[test]
fn an_owner_that_asks_again_keeps_its_token_or_its_place() {
    Service::default().expect([
        (take("a: X"), "held 1"),
        (wait("b: X"), "queued 1"),
        (wait("c: X"), "queued 2"),
        (take("a: X"), "held 1"),
        (take("a: x"), "conflict"),
        (wait("b: X"), "queued 1"),
        (Action::Withdraw(2), "#2 conflict, released 0"),
        (release(1), "#6 held 2, released 1"),
    ]);
}

#[test]
fn a_grant_is_given_back_only_if_nobody_was_told_of_it() {
    Service::default().expect([
        (take("a: X"), "held 1"),
        (take("a: X"), "held 1"),
        (Action::Abandon(Token(1)), "released 0"),
        (Action::Abandon(Token(1)), "released 1"),
    ]);
}

#[test]
fn a_token_works_only_on_the_locks_of_its_lease_and_force_ends_whole_leases() {
    let named = |name: &str| {
        Action::Release(Held { token: Token(1), name: Some(name.into()), within: None })
    };
    Service::default().expect([
        (take("a: x Y"), "held 1"),
        (take("b: x"), "held 2"),
        (named("z"), "refused"),
        (Action::Force(pawl_proto::Force { name: "x".into(), within: None }), "released 2"),
        (named("y"), "refused"),
        (take("c: X Y"), "held 3"),
    ]);
}

#[test]
fn a_request_that_comes_twice_is_decided_once() {
    let mut service = Service::default();
    service.expect([(take("a: X"), "held 1"), (release(1), "released 1")]);
    for earlier in [0, 1] {
        service.number = earlier;
        assert_eq!(service.ask(take("a: X")), "");
    }
    assert!(service.holders().is_empty());
}

#[test]
fn an_expiry_is_void_after_a_renewal_and_in_another_leaders_term() {
    let mut service = Service::default();
    service.expect([(take("a: X"), "held 1"), (renew(1), "held 1")]);
    for (renewals, logged_in, holders) in [(0, 5, 1), (1, 6, 1), (1, 5, 0)] {
        let expire = Expire { term: Term(5), leases: vec![Lapse { token: Token(1), renewals }] };
        service.leases.expire(expire, Term(logged_in));
        assert_eq!(service.holders().len(), holders);
    }
}

#[test]
fn an_eviction_grants_nothing_to_the_node_that_it_evicts() {
    let mut service = Service::default();
    service.expect([
        (take("a: x"), "held 1"),
        (wait("b: X"), "queued 1"),
        (wait("c: x"), "queued 2"),
    ]);
    service.leases.evict(Evict { node: STRANGER, boot: Boot(2) });
    assert_eq!(service.answers(), "");
    service.leases.evict(Evict { node: STRANGER, boot: Boot(1) });
    assert_eq!(service.answers(), "#2 conflict, conflict");
    assert_eq!(service.holders(), ["a"]);
}

#[test]
fn a_full_table_takes_no_new_lease_and_still_renews() {
    let mut service = Service::default();
    let large = format!("{}: X", "a".repeat(LOCK_TABLE_BYTES - 1000));
    service.expect([
        (take(&large), "held 1"),
        (take("b: Y"), "full"),
        (wait("b: X"), "full"),
        (renew(1), "held 1"),
        (release(1), "released 1"),
        (take("b: Y"), "held 2"),
    ]);
}

#[test]
fn pages_show_each_lock_once_and_end_at_their_limit_on_rows() {
    let mut service = Service::default();
    for owner in 0..=LISTED_LOCKS {
        let names: Vec<String> = (0..15).map(|name| format!("job-{name:02}")).collect();
        service.apply(take(&format!("{owner}: {}", names.join(" "))));
    }
    service.apply(take("a: JOB K"));
    let list = |after: Option<&str>, size| {
        let query = LockQuery::Page { prefix: "job-".into(), after: after.map(Into::into), size };
        let page = page(&service.leases.table, &query);
        (page.locks.first().map(|lock| lock.name.clone()).unwrap(), page.locks.len(), page.has_more)
    };
    assert_eq!(list(Some("a"), 2), ("job-00".into(), 2, true));
    assert_eq!(list(None, 100), ("job-00".into(), LISTED_ROWS / LISTED_LOCKS, true));
    assert_eq!(list(Some("job-09"), 5), ("job-10".into(), 5, false));
}
