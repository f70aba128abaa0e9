//! A write waits until Raft has decided the types of its new fields.

use pawl_proto::operation::{Action, Condition};
use pawl_proto::{
    Absent, Infer, InferredField, Operation, Script, Update, command, inferred_field, update,
};

use super::rig::*;
use crate::timing::RESEND;

fn commit_fields(rig: &mut Rig) {
    for fields in std::mem::take(&mut rig.proposed_fields) {
        rig.commit(command::Kind::Infer(fields));
    }
    rig.tell(&[A, B, C]);
}

#[test]
fn a_write_with_a_new_field_waits_and_holds_up_no_other() {
    let mut rig = Rig::with_mapping(&[A, B, C], "{}");
    let bulk = rig.send(A, vec![put("a"), store("a", r#"{"n":1}"#), store("a", r#"{"n":"x"}"#)]);
    assert_eq!([rig.answer(&bulk), rig.ask(A, put("b"))], ["waiting", "wrote 1"]);
    assert_eq!(rig.ask(A, get("a")), "found 1");
    commit_fields(&mut rig);
    assert_eq!(rig.answer(&bulk), "wrote 1, wrote 2, refused");
}

#[test]
fn the_type_that_another_shard_proposed_first_holds() {
    let mut rig = Rig::with_mapping(&[A, B, C], "{}");
    let write = rig.send(A, vec![store("a", r#"{"n":"x","m":1}"#)]);
    let long = inferred_field::Type::Long.into();
    let fields = vec![InferredField { path: "n".into(), r#type: long, format: None }];
    rig.proposed_fields.insert(0, Infer { fields, ..rig.proposed_fields[0].clone() });
    commit_fields(&mut rig);
    assert_eq!(rig.answer(&write), "refused");
    // The refused write has decided nothing about `m`.
    let write = rig.send(A, vec![store("a", r#"{"m":true}"#)]);
    commit_fields(&mut rig);
    assert_eq!(rig.answer(&write), "wrote 1");
}

#[test]
fn after_a_lost_proposal_the_sender_is_asked_to_send_the_rest_again() {
    let mut rig = Rig::with_mapping(&[A, B, C], "{}");
    let bulk = rig.send(A, vec![put("a"), store("a", r#"{"n":1}"#)]);
    rig.proposed_fields.clear();
    rig.pass(RESEND.0);
    assert_eq!(rig.answer(&bulk), "wrote 1");
    rig.retry(A, &bulk);
    commit_fields(&mut rig);
    assert_eq!(rig.answer(&bulk), "wrote 1, wrote 2");
}

#[test]
fn a_script_that_names_a_field_after_the_time_adds_one_field() {
    let mut rig = Rig::with_mapping(&[A, B, C], "{}");
    rig.ask(A, put("a"));
    let source = "ctx._source[ctx._now + '-' + UUID.randomUUID()] = 1".into();
    let change = Some(update::Change::Script(Script { source, ..Script::default() }));
    let action = Some(Action::Update(Update { change, ..Update::default() }));
    let write = rig.send(A, vec![Operation { action, ..put("a") }]);
    rig.nodes[A].env.wall_ms += 5;
    commit_fields(&mut rig);
    assert_eq!(rig.answer(&write), "wrote 2");
}

#[test]
fn a_document_does_not_change_while_a_write_to_it_waits_for_fields() {
    let mut rig = Rig::with_mapping(&[A, B, C], "{}");
    let create = |source| when(Condition::Absent(Absent {}), store("a", source));
    let [first, second] = [r#"{"n":1}"#, "{}"].map(|source| rig.send(A, vec![create(source)]));
    assert_eq!(rig.answer(&second), "waiting");
    commit_fields(&mut rig);
    assert_eq!([rig.answer(&first), rig.answer(&second)], ["wrote 1", "refused"]);
}

#[test]
fn the_writes_that_have_waited_for_one_proposal_share_the_next() {
    let mut rig = Rig::with_mapping(&[A, B, C], "{}");
    let sources = [r#"{"a":1}"#, r#"{"b":1}"#, r#"{"c":1}"#, r#"{"b":"x"}"#];
    let writes = sources.map(|source| rig.send(A, vec![store(source, source)]));
    commit_fields(&mut rig);
    commit_fields(&mut rig);
    assert_eq!(writes.map(|it| rig.answer(&it)), ["wrote 1", "wrote 1", "wrote 1", "refused"]);
}
