//! A write waits until Raft has committed the types of its new fields.

use pawl_proto::operation::{Action, Condition};
use pawl_proto::{
    Empty, InferFields, InferredField, Operation, Script, Update, command, inferred_field, update,
};

use super::harness::*;
use crate::timing::RESEND_INTERVAL;

fn commit_fields(cluster: &mut TestCluster) {
    for fields in std::mem::take(&mut cluster.proposed_fields) {
        cluster.commit(command::Kind::InferFields(fields));
    }
    cluster.publish_catalog(&[A, B, C]);
}

#[test]
fn a_write_with_a_new_field_waits_and_blocks_no_other() {
    let mut cluster = TestCluster::with_mapping(&[A, B, C], "{}");
    let bulk = cluster
        .send(A, vec![put("a"), put_source("a", r#"{"n":1}"#), put_source("a", r#"{"n":"x"}"#)]);
    assert_eq!([cluster.reply_to(&bulk), cluster.execute(A, put("b"))], ["waiting", "wrote 1"]);
    assert_eq!(cluster.execute(A, get("a")), "found 1");
    commit_fields(&mut cluster);
    assert_eq!(cluster.reply_to(&bulk), "wrote 1, wrote 2, refused");
}

#[test]
fn the_type_that_another_shard_proposed_first_wins() {
    let mut cluster = TestCluster::with_mapping(&[A, B, C], "{}");
    let write = cluster.send(A, vec![put_source("a", r#"{"n":"x","m":1}"#)]);
    let long = inferred_field::Type::Long.into();
    let fields = vec![InferredField { path: "n".into(), r#type: long, ..InferredField::default() }];
    cluster.proposed_fields.insert(0, InferFields { fields, ..cluster.proposed_fields[0].clone() });
    commit_fields(&mut cluster);
    assert_eq!(cluster.reply_to(&write), "refused");
    // The rejected write has not fixed the type of `m`.
    let write = cluster.send(A, vec![put_source("a", r#"{"m":true}"#)]);
    commit_fields(&mut cluster);
    assert_eq!(cluster.reply_to(&write), "wrote 1");
}

#[test]
fn after_a_lost_proposal_the_coordinator_must_resend_the_rest() {
    let mut cluster = TestCluster::with_mapping(&[A, B, C], "{}");
    let bulk = cluster.send(A, vec![put("a"), put_source("a", r#"{"n":1}"#)]);
    cluster.proposed_fields.clear();
    cluster.run_ticks(RESEND_INTERVAL.0);
    assert_eq!(cluster.reply_to(&bulk), "wrote 1");
    cluster.retry(A, &bulk);
    commit_fields(&mut cluster);
    assert_eq!(cluster.reply_to(&bulk), "wrote 1, wrote 2");
}

#[test]
fn a_script_that_names_a_field_after_the_time_adds_one_field() {
    let mut cluster = TestCluster::with_mapping(&[A, B, C], "{}");
    cluster.execute(A, put("a"));
    let source = "ctx._source[ctx._now + '-' + UUID.randomUUID()] = 1".into();
    let change = Some(update::Change::Script(Script { source, ..Script::default() }));
    let action = Some(Action::Update(Update { change, ..Update::default() }));
    let write = cluster.send(A, vec![Operation { action, ..put("a") }]);
    cluster.nodes[A].env.wall_ms += 5;
    commit_fields(&mut cluster);
    assert_eq!(cluster.reply_to(&write), "wrote 2");
}

#[test]
fn a_document_does_not_change_while_a_write_to_it_waits_for_fields() {
    let mut cluster = TestCluster::with_mapping(&[A, B, C], "{}");
    let create = |source| with_condition(Condition::Absent(Empty {}), put_source("a", source));
    let [first, second] = [r#"{"n":1}"#, "{}"].map(|source| cluster.send(A, vec![create(source)]));
    assert_eq!(cluster.reply_to(&second), "waiting");
    commit_fields(&mut cluster);
    assert_eq!([cluster.reply_to(&first), cluster.reply_to(&second)], ["wrote 1", "refused"]);
}

#[test]
fn the_writes_that_have_waited_for_one_proposal_share_the_next() {
    let mut cluster = TestCluster::with_mapping(&[A, B, C], "{}");
    let sources = [r#"{"a":1}"#, r#"{"b":1}"#, r#"{"c":1}"#, r#"{"b":"x"}"#];
    let writes = sources.map(|source| cluster.send(A, vec![put_source(source, source)]));
    commit_fields(&mut cluster);
    commit_fields(&mut cluster);
    assert_eq!(
        writes.map(|it| cluster.reply_to(&it)),
        ["wrote 1", "wrote 1", "wrote 1", "refused"]
    );
}
