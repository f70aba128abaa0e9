//! Tombstones are purged when their time has passed, whatever the wall clocks say.

use std::time::Duration;

use pawl_proto::operation::{Action, Condition};
use pawl_proto::{Deletion, Document, Idempotency, Operation, Row, Version};
use prost::Message;

use super::rig::*;
use crate::timing::{GC_DELETES, IDEMPOTENCY_WINDOW, RETENTION_RECORD, TICK};

const MOMENT: Duration = Duration::from_secs(1);

#[test]
fn a_tombstone_is_purged_after_a_minute_unless_its_version_is_external() {
    let mut rig = Rig::new(&[A, B, C]);
    let external = |version| Condition::External(Version(version));
    rig.send(A, vec![delete("early"), delete("late"), when(external(7), delete("mirror"))]);
    rig.skip(GC_DELETES - TICK);
    assert_eq!(rig.ask(A, put("early")), "wrote 2");
    rig.skip(MOMENT);
    rig.promote(B);
    assert_eq!([rig.ask(B, put("late")), rig.ask(B, get("early"))], ["wrote 1", "found 2"]);
    assert_eq!(rig.ask(B, when(external(6), put("mirror"))), "refused");
}

#[test]
fn no_wall_clock_purges_a_tombstone_on_its_primary_or_on_the_next() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.send(A, vec![delete("a"), delete("b"), delete("c")]);
    rig.nodes.iter_mut().for_each(|node| node.env.wall_ms = u64::MAX / 2);
    rig.pass(3);
    assert_eq!(rig.ask(A, put("a")), "wrote 2");
    rig.promote(B);
    rig.pass(3);
    assert_eq!(rig.ask(B, put("b")), "wrote 2");
    rig.skip(GC_DELETES);
    assert_eq!(rig.ask(B, put("c")), "wrote 1");
}

#[test]
fn the_next_primary_counts_on_from_where_the_last_one_was() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.ask(A, delete("a"));
    rig.skip(GC_DELETES / 2);
    rig.ask(A, delete("b"));
    // B learns that the last entry is committed, so that only its table has the clock.
    rig.skip(MOMENT);
    rig.checkpoint(B);
    rig.promote(B);
    rig.skip(GC_DELETES / 2 + MOMENT);
    assert_eq!([rig.ask(B, put("a")), rig.ask(B, put("b"))], ["wrote 1", "wrote 2"]);
}

#[test]
fn an_idle_shard_logs_its_clock_only_while_a_row_waits() {
    let mut rig = Rig::new(&[A, B, C]);
    let entries_in = |rig: &mut Rig, time| {
        let before = rig.nodes[B].shards.stats()[0].durable;
        rig.skip(time);
        rig.nodes[B].shards.stats()[0].durable.0 - before.0
    };
    let period = TICK * RETENTION_RECORD.0 as u32;
    assert_eq!(entries_in(&mut rig, IDEMPOTENCY_WINDOW * 2), 0);
    let idempotency = Some(Idempotency { key: "k".into(), ..Default::default() });
    rig.ask(A, Operation { idempotency, ..put("a") });
    assert_eq!([period / 2, period].map(|time| entries_in(&mut rig, time)), [0, 1]);
}

#[test]
fn a_restored_tombstone_is_kept_for_its_whole_time_whatever_its_date() {
    let mut rig = Rig::new(&[A, B, C]);
    rig.skip(GC_DELETES * 2);
    let restore = |id: &str, at_ms| {
        let deletion = Some(Deletion { at_ms, external: false });
        let tombstone = Document { version: Version(5), deletion, ..Document::default() };
        let row =
            Row { id: id.into(), value: Some(tombstone.encode_to_vec().into()), ..Row::default() };
        Operation { action: Some(Action::Restore(row.into())), ..put("") }
    };
    rig.send(A, vec![restore("past", 0), restore("future", u64::MAX)]);
    rig.skip(GC_DELETES - MOMENT);
    assert_eq!(rig.ask(A, put("past")), "wrote 6");
    rig.skip(MOMENT * 2);
    assert_eq!(rig.ask(A, put("future")), "wrote 1");
}
