use pawl_script::{Input, Script, Verdict};

use crate::{fails, input, run, updated};

#[test]
fn untouched_numbers_keep_their_spelling() {
    let numbers = "[1.50,1E5,-0,123456789012345678901234567890,1e999]";
    let source = format!(r#"{{"z":1.10,"read":{numbers},"unread":{numbers}}}"#);
    assert_eq!(updated("ctx._source.read.size()", &source, ""), source);
    assert_eq!(updated("ctx._source.p = params.p", "{}", r#"{"p":2.500}"#), r#"{"p":2.500}"#);
}

#[test]
fn an_integer_beyond_64_bits_is_never_rounded() {
    let (source, params) = (r#"{"n":99999999999999999998}"#, r#"{"n":99999999999999999999}"#);
    assert_eq!(updated("assert ctx._source.n != params.n", source, params), source);
    assert_eq!(run("ctx._source.n++", source, "").unwrap_err().class, "arithmetic_exception");
}

#[test]
fn the_result_is_compact_and_its_strings_survive() {
    let source =
        r#" { "a\"" : "x\ny", "half": "\ud800", "in": { "s" : " \\", "t": [ "\" ]" ] } } "#;
    let compact = r#"{"a\"":"x\ny","half":"\ud800","in":{"s":" \\","t":["\" ]"]}}"#;
    assert_eq!(updated("", source, ""), compact);
}

#[test]
fn ctx_describes_the_document_and_only_that_part_is_read_only() {
    let script =
        "ctx._source = [m: [ctx._index, ctx._type, ctx._id, ctx._version, ctx._routing, ctx._now]]";
    assert_eq!(updated(script, "{}", ""), r#"{"m":["ferries","_doc","dawn",6,null,1234]}"#);
    fails("ctx._id = 'dusk'", "illegal_argument_exception");
}

#[test]
fn ctx_op_decides_the_verdict() {
    assert_eq!(run("ctx.op = 'delete'; ctx._source = null", "{}", ""), Ok(Verdict::Delete));
    assert_eq!(run("ctx.op = 'noop'", "{}", ""), Ok(Verdict::Noop));
    assert_eq!(run("ctx.op = 'none'", "{}", ""), Ok(Verdict::Noop));
    fails("ctx.op = 'sink'", "illegal_argument_exception");
    fails("ctx.op = 'create'", "illegal_argument_exception");
    fails("ctx.remove('op')", "illegal_argument_exception");
}

#[test]
fn ctx_op_starts_as_create_in_a_scripted_upsert() {
    let script = Script::compile("ctx._source.op = ctx.op").unwrap();
    let verdict = script.run(&Input { creating: true, ..input("{}", "") }, &mut 0);
    assert_eq!(verdict, Ok(Verdict::Index(br#"{"op":"create"}"#.to_vec())));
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
        fails(script, "illegal_argument_exception");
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
