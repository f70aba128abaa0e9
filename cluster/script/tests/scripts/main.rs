//! Tests of the script language through the crate's public interface, and their shared helpers.

mod bounds;
mod compared;
mod documents;
mod expressions;
mod fuzz;
mod generated;
mod grammar;
mod groovy;
mod keys;
mod methods;
mod numbers;
mod statements;
mod transactions;

use pawl_script::{Phase, Script, ScriptError, ScriptInput, UpdateAction};

fn input<'a>(source: &'a str, params: &'a str) -> ScriptInput<'a> {
    ScriptInput {
        source: source.as_bytes(),
        params: params.as_bytes(),
        index: "ferries",
        doc_type: "_doc",
        id: "dawn",
        routing: None,
        version: Some(6),
        now_ms: 1234,
        creating: false,
        by_query: false,
        groovy: false,
        seed: [1; 32],
    }
}

fn run(script: &str, source: &str, params: &str) -> Result<UpdateAction, ScriptError> {
    Script::compile(script)?.run(&input(source, params), &mut 0)
}

/// Runs `script` on `source`, and returns the updated document.
#[track_caller]
fn updated_source(script: &str, source: &str, params: &str) -> String {
    match run(script, source, params) {
        Ok(UpdateAction::Index(json)) => String::from_utf8(json).unwrap(),
        other => panic!("{script}: {other:?}"),
    }
}

/// Checks that `script` leaves `json` in the variable `x`.
#[track_caller]
fn assert_x(script: &str, json: &str) {
    let document = updated_source(&format!("def x; {script}\nctx._source.x = x"), "{}", "");
    assert_eq!(document, format!(r#"{{"x":{json}}}"#), "{script}");
}

#[track_caller]
fn assert_eval(expression: &str, json: &str) {
    assert_x(&format!("x = {expression}"), json);
}

/// Checks that `script` compiles and then fails with `class`.
#[track_caller]
fn assert_fails(script: &str, class: &str) -> ScriptError {
    let error = run(script, "{}", "").expect_err(script);
    assert!(error.phase != Phase::Compile && error.class == class, "{script}: {error:?}");
    error
}

/// Checks that `script` fails to compile, with a message that contains `expected_text`.
#[track_caller]
fn assert_rejected(script: &str, expected_text: &str) {
    let error = Script::compile(script).expect_err(script);
    assert_eq!(error.phase, Phase::Compile);
    assert!(error.message.contains(expected_text), "{script}: {error}");
}
