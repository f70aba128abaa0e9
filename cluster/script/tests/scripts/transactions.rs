//! The `ctx` of a transaction: which documents a script writes, and what it returns.

use pawl_script::{NamedDocument, Script, TransactionInput, UpdateAction};

const UNTIDY: &str = r#"{ "n": 1, "price": 12.50, "tags": [ "caf\u00e9" ] }"#;

/// Runs a script on `a`, which exists, and `b`, which does not. Describes both actions and the
/// result, or the error.
fn run(script: &str) -> String {
    let document = |name, source: Option<&'static str>| NamedDocument {
        name,
        source: source.map(str::as_bytes),
        index: "ferries",
        doc_type: "_doc",
        id: name,
        routing: None,
        version: source.map(|_| 6),
    };
    let documents = [document("a", Some(UNTIDY)), document("b", None)];
    let input = TransactionInput {
        documents: &documents,
        params: br#"{"x":2}"#,
        now_ms: 1234,
        groovy: false,
        seed: [1; 32],
    };
    let output = match Script::compile(script).unwrap().run_transaction(&input, &mut 0) {
        Ok(output) => output,
        Err(error) => return error.message,
    };
    let describe = |action| match action {
        UpdateAction::Index(json) => String::from_utf8(json).unwrap(),
        UpdateAction::Delete => "delete".into(),
        UpdateAction::Noop => "noop".into(),
    };
    let actions: Vec<String> = output.actions.into_iter().map(describe).collect();
    format!("{} -> {}", actions.join(" "), String::from_utf8(output.result).unwrap())
}

#[test]
fn a_document_is_written_only_if_its_source_was_changed_or_set() {
    for unchanged in [
        "def x = ctx.a._source.tags[0]",
        "ctx.a._source.n += 1; ctx.a._source.n -= 1",
        "ctx.a._source.n++; ctx.a.op = 'noop'",
        "ctx.a._source.n++; ctx.b._source = [:]; ctx.op = 'noop'",
        "ctx.b.op = 'delete'",
    ] {
        assert_eq!(run(unchanged), "noop noop -> null", "{unchanged}");
    }
    assert_eq!(
        run("ctx.a._source.tags.add('tea')"),
        r#"{"n":1,"price":12.50,"tags":["café","tea"]} noop -> null"#
    );
    assert!(run("ctx.a._source = new HashMap(ctx.a._source)").starts_with('{'));
    assert_eq!(
        run("ctx.b._source = ['n': ctx.a._source.n + params.x]; ctx.a.op = 'delete'"),
        r#"delete {"n":3} -> null"#
    );
}

#[test]
fn the_result_is_what_the_script_returns_or_its_final_value() {
    assert_eq!(
        run("return [ctx.a._id, ctx.a._version, ctx.b._version, ctx._now]"),
        r#"noop noop -> ["a",6,null,1234]"#
    );
    assert_eq!(run("ctx.a._source.n + params.x"), "noop noop -> 3");
    assert_eq!(
        run("if (ctx.b._source == null) { return 'early' } 'late'"),
        r#"noop noop -> "early""#
    );
}

#[test]
fn a_change_that_would_be_lost_is_an_error() {
    for (script, message) in [
        ("ctx.c = ['_source': [:]]", "[ctx.c] is not one of the transaction's documents"),
        ("ctx._source = [:]", "[ctx._source] is not one of"),
        ("ctx.b = ['n': 1]", "[ctx.b] cannot be replaced"),
        ("ctx.remove('a')", "[ctx.a] cannot be replaced"),
        ("ctx.a.n = 5", "[ctx.a.n] cannot be set"),
        ("ctx.a._id = 'z'", "[ctx.a._id] cannot be changed"),
        ("ctx.a._source = null", "[ctx.a._source] must be a Map"),
        ("ctx.a.op = 'remove'", "[ctx.a.op] must be index"),
        ("ctx.op = 'delete'", "[ctx.op] cannot be [delete]"),
    ] {
        assert!(run(script).starts_with(message), "{script}: {}", run(script));
    }
}
