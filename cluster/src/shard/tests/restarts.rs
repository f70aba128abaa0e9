//! Copies whose disks lose what they had confirmed.

use pawl_proto::peer_message::Kind;
use pawl_proto::reconfigure::Step;
use pawl_proto::{InSync, SeqNo, Term};

use super::rig::*;
use crate::counters::Counter;

/// Three copies have acknowledged two writes of `x`, and B has restarted with only the first.
fn with_short_copy() -> Rig {
    let mut rig = Rig::new(&[A, B, C]);
    rig.ask(A, put("x"));
    let kept = rig.nodes[B].journal.len();
    assert_eq!(rig.ask(A, put("x")), "wrote 2");
    rig.nodes[B].journal.truncate(kept);
    rig.cut(A, B);
    rig.restart(B);
    assert_eq!(rig.peek(B, "x"), "found 1");
    rig
}

/// Carries A's latest message across the cut.
fn carry_last_to_b(rig: &mut Rig) {
    let (.., message) = rig.wire.pop().unwrap();
    rig.hand(A, B, message);
    rig.settle();
}

#[test]
fn a_primary_sends_a_restarted_copy_what_its_disk_has_lost() {
    let mut rig = with_short_copy();
    assert_eq!(rig.fault(B), Some(Fault::Unverified));
    rig.regain_sight(A, B);
    assert_eq!((rig.peek(B, "x"), rig.fault(B)), ("found 2".into(), None));
    assert_eq!(rig.nodes[A].env.counters.get(Counter::CopiesFoundShort), 1);
}

#[test]
fn a_restarted_copy_is_verified_only_once_it_has_every_committed_entry() {
    let mut rig = with_short_copy();
    rig.hear(A, B);
    rig.pass(1);
    carry_last_to_b(&mut rig);
    assert_eq!(rig.fault(B), Some(Fault::Unverified));
}

/// The primary may still count what the earlier run acknowledged, and commit more on that ground.
#[test]
fn a_message_for_an_earlier_run_verifies_nothing() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.cut(A, B);
    rig.send(A, vec![get("x")]);
    rig.restart(B);
    carry_last_to_b(&mut rig);
    assert_eq!(rig.fault(B), Some(Fault::Unverified));
}

/// The copy's answer to such a message leaves its primary with nothing more to send.
#[test]
fn a_restarted_copy_of_an_idle_shard_is_verified_all_the_same() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.cut(A, B);
    rig.send(A, vec![get("x")]);
    rig.restart(B);
    rig.mend(A, B);
    assert_eq!(rig.fault(B), Some(Fault::Unverified));
    rig.hear(A, B);
    rig.pass(30);
    assert_eq!(rig.fault(B), None);
}

#[test]
fn an_acknowledgement_of_an_earlier_run_commits_nothing() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.cut(A, B);
    let write = rig.send(A, vec![put("x")]);
    let (.., entries) = rig.wire.pop().unwrap();
    let kept = rig.nodes[B].journal.len();
    rig.hand(A, B, entries);
    rig.settle();
    let (.., late_ack) = rig.wire.pop().unwrap();
    assert!(matches!(&late_ack, Kind::Ack(ack) if ack.durable == SeqNo(1)));
    rig.nodes[B].journal.truncate(kept);
    rig.restart(B);
    rig.hear(A, B);
    rig.pass(1);
    rig.hand(B, A, late_ack);
    rig.settle();
    assert_eq!(rig.answer(&write), "waiting");
}

#[test]
fn a_short_copy_that_is_promoted_passes_the_promotion_on() {
    let mut rig = with_short_copy();
    rig.cut(A, C);
    rig.promote(B);
    assert_eq!(rig.ask(B, get("x")), "");
    rig.commit_proposals();
    assert_eq!(rig.shard().primary, placement(C));
    rig.tell(&[B, C]);
    rig.lose_sight(C, A);
    rig.commit_proposals();
    rig.tell(&[C]);
    assert_eq!([rig.ask(C, get("x")), rig.peek(B, "x")], ["found 2", "found 2"]);
}

#[test]
fn after_all_have_restarted_a_candidate_waits_for_every_copy_that_is_up() {
    let mut rig = with_short_copy();
    rig.restart(A);
    rig.restart(C);
    rig.cut(B, C);
    rig.promote(C);
    rig.pass(5);
    assert_eq!(rig.ask(C, get("x")), "");
    rig.mend(B, C);
    assert_eq!(rig.ask(C, get("x")), "found 2");
}

#[test]
fn a_restarted_copy_does_not_lead_on_its_own_word() {
    let mut rig = with_short_copy();
    rig.lose_sight(B, A);
    rig.lose_sight(B, C);
    rig.promote(B);
    rig.pass(5);
    assert_eq!((rig.ask(B, get("x")), rig.fault(B)), ("".into(), Some(Fault::Unverified)));
}

#[test]
fn two_restarted_copies_that_agree_go_on_without_the_third() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.ask(A, put("x"));
    for node in [B, C] {
        rig.lose_sight(node, A);
        rig.restart(node);
    }
    rig.lose_sight(B, A);
    rig.promote(B);
    rig.commit_proposals();
    rig.tell(&[B]);
    assert_eq!(rig.ask(B, get("x")), "found 1");
}

/// A counts B's old acknowledgement, so C's alone would commit a write that B then disowns.
#[test]
fn a_copy_that_has_answered_a_candidate_helps_no_earlier_primary() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.cut(A, C);
    let kept = rig.nodes[B].journal.len();
    let write = rig.send(A, vec![put("x")]);
    rig.nodes[B].journal.truncate(kept);
    rig.cut(A, B);
    rig.restart(B);
    rig.nodes[B].is_disk_stalled = true;
    rig.promote_unsettled(B);
    rig.turn(B);
    let query = rig.wire.iter().position(|(_, to, it)| *to == C && matches!(it, Kind::LogQuery(_)));
    let (.., query) = rig.wire.remove(query.unwrap());
    rig.cut(B, C);
    rig.hand(B, C, query);
    rig.mend(A, C);
    assert_eq!(rig.answer(&write), "waiting");
}

/// B has forgotten term 2, and would help A to commit behind the back of that term's primary.
#[test]
fn a_restarted_copy_takes_no_entries_until_its_metadata_is_current() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.restart_uninformed(B);
    let write = rig.send(A, vec![put("x")]);
    assert_eq!([rig.answer(&write), rig.peek(B, "x")], ["waiting", "missing"]);
    rig.tell(&[B]);
    rig.pass(30);
    assert_eq!(rig.answer(&write), "wrote 1");
}

#[test]
fn a_copy_whose_journal_has_lost_it_altogether_is_not_taken_for_new() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.ask(A, put("x"));
    rig.nodes[B].journal.clear();
    rig.cut(A, B);
    rig.restart(B);
    assert_eq!(rig.fault(B), Some(Fault::Unverified));
}

#[test]
fn a_longer_log_of_an_earlier_term_is_not_the_further_one() {
    let mut rig = Rig::new(&[A, B, C]);
    [B, C].into_iter().for_each(|node| rig.cut(A, node));
    rig.send(A, vec![put("never committed"), put("never committed")]);
    rig.wire.clear();
    let old_journal = rig.nodes[A].journal.clone();
    rig.promote(B);
    [B, C].into_iter().for_each(|node| rig.mend(A, node));
    assert_eq!(rig.ask(B, put("x")), "wrote 1");
    rig.nodes[A].journal = old_journal;
    [A, B, C].into_iter().for_each(|node| rig.restart(node));
    rig.promote(A);
    rig.commit_proposals();
    rig.tell(&[A, B, C]);
    let primary = rig.shard().primary.node.0 as usize - 1;
    assert_eq!(
        [rig.ask(primary, get("x")), rig.ask(primary, get("never committed"))],
        ["found 1", "missing"]
    );
}

#[test]
fn a_new_primary_commits_nothing_until_every_copy_has_reached_its_term() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.cut(A, C);
    rig.send(A, vec![put("x"), put("y")]);
    rig.wire.clear();
    rig.cut(B, C);
    rig.promote(B);
    // The opening, its acknowledgement, and the first entry.
    for _ in 0..3 {
        let (from, to, message) = rig.wire.remove(0);
        rig.wire.clear();
        rig.hand(from, to, message);
        rig.settle();
    }
    let (.., ack) = rig.wire.pop().unwrap();
    assert!(matches!(&ack, Kind::Ack(ack) if ack.durable == SeqNo(1)));
    rig.hand(C, B, ack);
    rig.settle();
    let [b, c] = [B, C].map(|node| rig.nodes[node].shards.stats().remove(0));
    assert_eq!((c.durable, b.commit), (SeqNo(1), SeqNo(0)));
}

#[test]
fn no_copy_drops_a_committed_entry_for_a_primary_that_lacks_it() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.lose_sight(A, B);
    rig.commit_proposals();
    rig.tell(&[A]);
    assert_eq!(rig.ask(A, put("x")), "wrote 1");
    rig.pass(2);
    rig.cut(A, C);
    // No single fault does this.
    rig.reconfigure(Step::InSync(InSync { copies: [A, B].map(placement).into(), resigned: false }));
    rig.promote(B);
    rig.pass(10);
    assert_eq!((rig.peek(C, "x"), rig.fault(C)), ("found 1".into(), Some(Fault::Conflicting)));
    assert_eq!(rig.shard().term, Term(2));
}

#[test]
fn a_copy_whose_table_knows_a_term_that_its_journal_has_lost_is_rebuilt() {
    let mut rig = Rig::new(&[A, B, C]);
    let kept = rig.nodes[C].journal.len();
    rig.promote(B);
    rig.ask(B, put("x"));
    rig.pass(2);
    rig.flush(C);
    rig.nodes[C].journal.truncate(kept);
    rig.restart(C);
    assert_eq!(rig.fault(C), Some(Fault::Incomplete));
    rig.regain_sight(B, C);
    assert_eq!((rig.peek(C, "x"), rig.fault(C)), ("found 1".into(), None));
}

/// B leads a new term and commits `x` and `y`. C's table keeps them, and its journal forgets the term.
fn forget_a_term(rig: &mut Rig) {
    let kept = rig.nodes[C].journal.len();
    rig.promote(B);
    rig.lose_sight(B, A);
    rig.commit_proposals();
    rig.tell(&[B]);
    assert_eq!([rig.ask(B, put("x")), rig.ask(B, put("y"))], ["wrote 1"; 2]);
    rig.pass(2);
    rig.flush(C);
    rig.nodes[C].journal.truncate(kept);
    rig.restart(C);
    assert_eq!(rig.fault(C), Some(Fault::Incomplete));
    rig.regain_sight(B, C);
}

#[test]
fn a_copy_that_forgot_a_term_does_not_spread_a_guessed_history() {
    let mut rig = Rig::new(&[A, B, C]);
    [B, C].into_iter().for_each(|node| rig.cut(A, node));
    rig.send(A, vec![put("never committed")]);
    forget_a_term(&mut rig);
    assert_eq!((rig.fault(C), rig.in_sync()), (None, [B, C].into()));
    for node in [C, B] {
        rig.promote(node);
        rig.tell(&[B, C]);
        rig.pass(3);
    }
    rig.wire.clear();
    rig.tell(&[A]);
    rig.mend(A, C);
    rig.regain_sight(B, A);
    rig.commit_proposals();
    assert_eq!(rig.in_sync(), [A, B, C].into());
    rig.promote(A);
    rig.pass(3);
    assert_eq!([rig.ask(A, get("x")), rig.ask(A, get("never committed"))], ["found 1", "missing"]);
}

#[test]
fn a_copy_that_forgot_a_term_is_rebuilt_though_it_was_rebuilt_in_the_term_before() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.ask(A, put("w"));
    rig.pass(2);
    rig.checkpoint(C);
    rig.nodes[C].folder = Default::default();
    rig.restart(C);
    rig.regain_sight(A, C);
    assert_eq!(rig.fault(C), None);
    forget_a_term(&mut rig);
    for _ in 0..20 {
        rig.commit_proposals();
        rig.tell(&[B, C]);
        rig.pass(100);
    }
    assert_eq!(rig.fault(C), None);
}
