//! Rows that fail their checksum.

use pawl_proto::operation::{Action, Condition};
use pawl_proto::{Document, Operation, Row, Version};
use prost::Message;

use super::rig::*;
use crate::counters::Counter;
use crate::timing::GC_DELETES;

/// Too long to be stored with its key, and with nothing for compression to take out.
fn source(id: &str) -> String {
    format!(
        r#"{{"{id}-marker":"0123456789 abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVWXYZ"}}"#
    )
}

/// Every copy has these documents in files, and none in its log.
fn stored(ids: &[&str]) -> Rig {
    let mut rig = Rig::new(&[A, B, C]);
    for id in ids {
        rig.ask(A, Operation { action: Some(Action::Index(source(id).into())), ..put(id) });
        rig.pass(2);
        [A, B, C].into_iter().for_each(|node| rig.flush(node));
    }
    rig
}

fn damage(rig: &Rig, node: usize, id: &str) {
    assert_eq!(rig.nodes[node].folder.damage(format!("{id}-marker").as_bytes()), 1);
}

/// Damages a row that was just written on every copy, and lets the primary find that out.
fn lose_everywhere(rig: &mut Rig, id: &str) {
    rig.pass(2);
    for node in [A, B, C] {
        rig.flush(node);
        damage(rig, node, id);
    }
    rig.peek(A, id);
    rig.pass(3);
}

fn count(rig: &Rig, counter: Counter) -> [u64; 3] {
    [A, B, C].map(|node| rig.nodes[node].env.counters.get(counter))
}

#[test]
fn each_copy_repairs_its_own_damaged_row_from_the_others() {
    let mut rig = stored(&["x", "y", "z"]);
    for (node, id) in [(A, "x"), (B, "y"), (C, "z")] {
        damage(&rig, node, id);
        assert_eq!(rig.peek(node, id), "");
    }
    rig.pass(2);
    for node in [A, B, C] {
        assert_eq!(["x", "y", "z"].map(|id| rig.peek(node, id)), ["found 1"; 3]);
        assert_eq!(rig.fault(node), None);
    }
    assert_eq!(count(&rig, Counter::CopiesRebuilt), [0; 3]);
}

#[test]
fn an_answer_ends_before_a_row_that_is_being_repaired() {
    let mut rig = stored(&["x", "y"]);
    damage(&rig, A, "y");
    let request = rig.send(A, vec![put("x"), put("y"), put("x")]);
    assert_eq!(rig.answer(&request), "wrote 2");
    rig.pass(1);
    rig.retry(A, &request);
    assert_eq!(rig.answer(&request), "wrote 2, wrote 2, wrote 3");
}

#[test]
fn a_row_is_not_lost_while_a_copy_has_yet_to_answer() {
    let mut rig = stored(&["x"]);
    [A, B].into_iter().for_each(|node| damage(&rig, node, "x"));
    rig.cut(A, C);
    rig.peek(A, "x");
    rig.pass(3);
    assert_eq!((rig.peek(A, "x"), rig.fault(A)), ("".into(), Some(Fault::DamagedRows)));
    rig.mend(A, C);
    assert_eq!(rig.ask(A, get("x")), "found 1");
}

fn with_lost_row() -> Rig {
    let mut rig = stored(&["x", "y"]);
    [A, B, C].into_iter().for_each(|node| damage(&rig, node, "x"));
    rig.peek(A, "x");
    rig.pass(3);
    rig
}

#[test]
fn a_row_that_is_damaged_everywhere_fails_by_name_until_it_is_overwritten() {
    let mut rig = with_lost_row();
    let refusal = "document [x] is damaged, and no other copy has it intact";
    assert_eq!([rig.ask(A, get("x")), rig.ask(A, get("y"))], [refusal, "found 1"]);
    assert_eq!(rig.ask(A, when(Condition::Version(Version(1)), put("x"))), refusal);
    assert_eq!(rig.fault(A), Some(Fault::LostRows));
    assert_eq!(rig.ask(A, put("x")), "wrote 3");
    rig.pass(3);
    assert_eq!(
        [A, B, C].map(|node| (rig.peek(node, "x"), rig.fault(node))),
        [(); 3].map(|()| ("found 3".into(), None))
    );
    assert_eq!(rig.nodes[A].shards.stats()[0].docs, 2);
}

#[test]
fn a_lost_tombstone_does_not_purge_the_document_that_replaces_it() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.ask(A, Operation { routing: Some(source("x")), ..delete("x") });
    lose_everywhere(&mut rig, "x");
    assert_eq!(rig.ask(A, put("x")), "wrote 2");
    rig.skip(GC_DELETES);
    rig.pass(3);
    assert_eq!((rig.ask(A, get("x")), rig.nodes[A].shards.stats()[0].docs), ("found 2".into(), 1));
}

/// C's table goes back to nothing, and its journal has only what follows a checkpoint.
fn lose_table(rig: &mut Rig) {
    rig.checkpoint(C);
    rig.nodes[C].folder = Default::default();
    rig.restart(C);
    assert_eq!(rig.fault(C), Some(Fault::Incomplete));
}

#[test]
fn a_rebuild_carries_a_lost_row_as_lost() {
    let mut rig = with_lost_row();
    lose_table(&mut rig);
    rig.regain_sight(A, C);
    assert_eq!(
        (count(&rig, Counter::CopiesRebuilt), rig.peek(C, "y")),
        ([0, 0, 1], "found 1".into())
    );
    rig.peek(C, "x");
    rig.pass(3);
    assert!(rig.peek(C, "x").starts_with("document [x] is damaged"));
}

#[test]
fn a_write_is_not_acknowledged_on_the_word_of_a_copy_that_is_being_rebuilt() {
    let mut rig = stored(&["x"]);
    lose_table(&mut rig);
    // The rebuild stops at this row, for as long as B cannot be asked.
    damage(&rig, A, "x");
    rig.lose_sight(A, B);
    rig.commit_proposals();
    rig.tell(&[A]);
    rig.regain_sight(A, C);
    assert_eq!((rig.in_sync(), rig.ask(A, put("y"))), ([A, C].into(), "waiting".into()));
}

#[test]
fn the_store_from_before_a_rebuild_still_repairs_a_row() {
    let mut rig = stored(&["x"]);
    rig.nodes[A].env.sizes.retained_bytes = 0;
    rig.lose_sight(A, C);
    rig.commit_proposals();
    rig.tell(&[A]);
    rig.ask(A, put("y"));
    rig.pass(2);
    [A, B].into_iter().for_each(|node| damage(&rig, node, "x"));
    rig.wire.clear();
    rig.regain_sight(A, C);
    rig.pass(30);
    assert_eq!([rig.ask(A, get("x")), rig.peek(C, "x"), rig.peek(C, "y")], ["found 1"; 3]);
}

#[test]
fn a_copy_with_a_hole_leaves_the_set_before_it_is_rebuilt() {
    let mut rig = stored(&["x", "y"]);
    rig.nodes[C].folder.0.lock().unwrap().first_entry().unwrap().get().0.lock().unwrap().clear();
    rig.peek(C, "x");
    rig.pass(3);
    assert_eq!((rig.fault(C), rig.peek(C, "y")), (Some(Fault::Hole), "found 1".into()));
    rig.commit_proposals();
    rig.tell(&[A]);
    rig.pass(3);
    assert_eq!(
        (rig.fault(C), rig.peek(C, "x"), count(&rig, Counter::CopiesRebuilt)),
        (None, "found 1".into(), [0, 0, 1])
    );
    rig.pass(20);
    assert!(!rig.nodes[C].env.table.has_damage(), "no part of the hole is left between the stores");
}

#[test]
fn the_version_of_a_restored_document_rises_when_it_is_lost_and_overwritten() {
    let mut rig = Rig::new(&[A, B, C]);
    let document =
        Document { version: Version(50), source: Some(source("x").into()), ..Document::default() };
    let row =
        Row { id: "x".into(), value: Some(document.encode_to_vec().into()), ..Row::default() };
    // The rig has no word for the outcome of a restore.
    rig.send(A, vec![Operation { action: Some(Action::Restore(row.into())), ..put("x") }]);
    assert_eq!(rig.ask(A, get("x")), "found 50");
    lose_everywhere(&mut rig, "x");
    rig.nodes[A].env.wall_ms = 1_700_000_000_000;
    let answer = rig.ask(A, put("x"));
    assert!(answer.strip_prefix("wrote ").unwrap().parse::<u64>().unwrap() > 50, "{answer}");
}

#[test]
fn a_row_under_a_merged_hole_fails_by_name_when_every_copy_has_a_hole() {
    let mut rig = stored(&["a", "x", "b", "c", "d", "x"]);
    for (node, file) in [(A, 5), (B, 0), (C, 0)] {
        let files = rig.nodes[node].folder.0.lock().unwrap();
        files.values().nth(file).unwrap().0.lock().unwrap().clear();
    }
    for _ in 0..=crate::limits::MERGE_READ_ATTEMPTS {
        let step = rig.nodes[A].env.table.merge_step(crate::storage::Urgency::Busy);
        futures::executor::block_on(step).unwrap();
    }
    [B, C].into_iter().for_each(|node| drop(rig.peek(node, "a")));
    rig.pass(3);
    for node in [B, C] {
        let (boot, faults) = (rig.nodes[node].env.boot, rig.nodes[node].shards.faults());
        let beat = pawl_proto::Heartbeat { boot, faults, hears_you: true, ..Default::default() };
        rig.nodes[A].env.peers.on_heartbeat(placement(node).node, beat);
    }
    rig.pass(200);
    assert_eq!([A, B, C].map(|node| rig.fault(node)), [Some(Fault::Hole); 3]);
    assert!(rig.ask(A, get("e")).contains("is damaged"));
    let answer = rig.ask(A, get("x"));
    assert!(answer.contains("is damaged") || answer == "found 2", "{answer:?}");
}
