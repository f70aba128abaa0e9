//! Compares date handling in scripts with results that `tests/recorded/compare` recorded from
//! OpenSearch.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pawl_script::{Script, ScriptError, ScriptInput, UpdateAction};
use serde_json::Value;

const RECORDED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/recorded");

/// Runs the script, and returns the field `x` of the resulting document.
fn run(script: &Script, params: &str, now_ms: u64) -> Result<Value, ScriptError> {
    let input = ScriptInput {
        source: b"{}",
        params: params.as_bytes(),
        index: "ferries",
        doc_type: "_doc",
        id: "dawn",
        routing: None,
        version: Some(1),
        now_ms,
        creating: false,
        by_query: false,
        groovy: false,
        seed: [1; 32],
    };
    match script.run(&input, &mut 0)? {
        UpdateAction::Index(json) => {
            Ok(serde_json::from_slice::<Value>(&json).unwrap()["x"].take())
        }
        other => panic!("{params}: {other:?}"),
    }
}

#[test]
fn dates_match_recorded_opensearch_results() {
    let source = std::fs::read_to_string(format!("{RECORDED}/dates.painless")).unwrap();
    let script = Script::compile(&source).unwrap();
    let directory =
        std::env::var_os("PAWL_RECORDING").unwrap_or(format!("{RECORDED}/sample").into());
    let recording =
        std::fs::read_to_string(PathBuf::from(directory).join("scripts.jsonl")).unwrap();
    let mut counts = BTreeMap::<_, usize>::new();
    for line in recording.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let category = match run(&script, line, case["now"].as_u64().unwrap_or(0)) {
            Ok(ours) if ours == case["answer"] => "agree",
            Err(_) if case["answer"].is_null() => "are rejected by both",
            Err(error) if error.class == "painless_error" => "are rejected as unsupported",
            ours => {
                println!("{line} Pawl: {}", ours.map_or_else(|it| it.message, |it| it.to_string()));
                "differ"
            }
        };
        *counts.entry(category).or_default() += 1;
    }
    let cases = recording.lines().count();
    println!("scripts: of {cases}, {counts:?}");
    assert!(!counts.contains_key("differ"));
    assert!(counts["agree"] + counts["are rejected by both"] > cases * 19 / 20);
}

#[test]
fn unsupported_features_cannot_be_caught() {
    let source = "try { DateTimeFormatter.ofPattern(params.pattern) }
        catch (IllegalArgumentException e) { ctx._source.x = 'invalid' }";
    let script = Script::compile(source).unwrap();
    assert_eq!(run(&script, r#"{"pattern":"h b"}"#, 0).unwrap(), "invalid");
    let error = run(&script, r#"{"pattern":"h B"}"#, 0).unwrap_err();
    assert_eq!(error.message, "[B] in a date pattern is not supported");
}
