//! How a script reads and writes the document, its metadata and `ctx.op`.

use pawl_script::{Script, ScriptInput, UpdateAction};

use crate::{assert_fails, input, run, updated_source};

#[test]
fn untouched_numbers_keep_their_original_text() {
    let numbers = "[1.50,1E5,-0,123456789012345678901234567890,1e999]";
    let source = format!(r#"{{"z":1.10,"read":{numbers},"unread":{numbers}}}"#);
    assert_eq!(updated_source("ctx._source.read.size()", &source, ""), source);
    assert_eq!(
        updated_source("ctx._source.p = params.p", "{}", r#"{"p":2.500}"#),
        r#"{"p":2.500}"#
    );
}

#[test]
fn an_integer_beyond_64_bits_is_never_rounded() {
    let (source, params) = (r#"{"n":99999999999999999998}"#, r#"{"n":99999999999999999999}"#);
    assert_eq!(updated_source("assert ctx._source.n != params.n", source, params), source);
    assert_eq!(run("ctx._source.n++", source, "").unwrap_err().class, "arithmetic_exception");
}

#[test]
fn the_result_is_compact_and_its_strings_survive() {
    let source =
        r#" { "a\"" : "x\ny", "half": "\ud800", "in": { "s" : " \\", "t": [ "\" ]" ] } } "#;
    let compact = r#"{"a\"":"x\ny","half":"\ud800","in":{"s":" \\","t":["\" ]"]}}"#;
    assert_eq!(updated_source("", source, ""), compact);
}

#[test]
fn ctx_metadata_describes_the_document_and_is_read_only() {
    let script =
        "ctx._source = [m: [ctx._index, ctx._type, ctx._id, ctx._version, ctx._routing, ctx._now]]";
    assert_eq!(updated_source(script, "{}", ""), r#"{"m":["ferries","_doc","dawn",6,null,1234]}"#);
    assert_fails("ctx._id = 'dusk'", "illegal_argument_exception");
}

#[test]
fn ctx_op_selects_the_update_action() {
    assert_eq!(run("ctx.op = 'delete'; ctx._source = null", "{}", ""), Ok(UpdateAction::Delete));
    assert_eq!(run("ctx.op = 'noop'", "{}", ""), Ok(UpdateAction::Noop));
    assert_eq!(run("ctx.op = 'none'", "{}", ""), Ok(UpdateAction::Noop));
    assert_fails("ctx.op = 'sink'", "illegal_argument_exception");
    assert_fails("ctx.op = 'create'", "illegal_argument_exception");
    assert_fails("ctx.remove('op')", "illegal_argument_exception");
}

#[test]
fn ctx_op_starts_as_create_in_a_scripted_upsert() {
    let script = Script::compile("ctx._source.op = ctx.op").unwrap();
    let action = script.run(&ScriptInput { creating: true, ..input("{}", "") }, &mut 0);
    assert_eq!(action, Ok(UpdateAction::Index(br#"{"op":"create"}"#.to_vec())));
}

#[test]
fn a_result_that_json_cannot_hold_is_an_error() {
    for script in [
        "ctx._source = [1]",
        "def a = []; a.add(a); ctx._source.a = a",
        "ctx._source.n = Math.sqrt(-1)",
        "ctx._source.n = 1e308 * 10",
        "ctx._source.e = ['k': 1].entrySet()",
    ] {
        assert_fails(script, "illegal_argument_exception");
    }
}

#[test]
fn input_that_is_not_an_object_is_an_error() {
    for json in ["[]", "{", r#"{"a":[1,]}"#, "{} {}", "3"] {
        assert!(run("", json, "").is_err(), "{json}");
        assert!(run("", "{}", json).is_err(), "{json}");
    }
}

#[test]
fn a_script_can_be_shared_between_threads() {
    fn shareable<T: Send + Sync + std::fmt::Debug>() {}
    shareable::<Script>();
}
