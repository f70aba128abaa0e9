//! Scripts whose results were compared with OpenSearch 3.5.
//!
//! In `compared.txt`, each script is followed by the final value of `x` or by its error, and by
//! OpenSearch's result if that differs. A script's function definitions come before a `¶`.

use pawl_script::{Phase, Script, UpdateAction};
use serde_json::Value;

use crate::run;

const DOCUMENT: &str = r#"{"n":3,"price":12.5,"name":"Harbour Lamp","tags":["new","sale","sea"],
    "nums":[3,1,4,1,5],"who":{"name":"Ada"},"stock":{"red":2,"blue":0},"at":"2024-01-31T22:15:00Z",
    "lines":[{"sku":"b","qty":1,"cost":2.5},{"sku":"a","qty":4,"cost":120}]}"#;
const PARAMS: &str = r#"{"sku":"a","more":["sea","tide"],"restock":{"red":1,"teal":6}}"#;

fn result(line: &str) -> Value {
    let (functions, body) = line.split_once(" ¶ ").unwrap_or(("", line));
    let script = format!("{functions} def doc = ctx._source; def x; {body}; ctx._source.x = x");
    match run(&script, DOCUMENT, PARAMS) {
        Ok(UpdateAction::Index(json)) => {
            serde_json::from_slice::<Value>(&json).unwrap()["x"].take()
        }
        Ok(other) => panic!("{line}: {other:?}"),
        Err(error) if error.phase == Phase::Compile => "compile error".into(),
        Err(error) => error.class.into(),
    }
}

#[test]
fn each_script_matches_its_recorded_result() {
    let lines: Vec<&str> = include_str!("compared.txt").lines().collect();
    let cases = lines
        .array_windows()
        .filter_map(|[script, next]| Some((script, next.strip_prefix("  -> ")?)));
    let checked = cases.map(|(script, expected)| {
        assert_eq!(result(script), expected.parse().unwrap_or(Value::from(expected)), "{script}");
    });
    assert!(checked.count() > 190);
}

/// Truncation causes an error at every point in the grammar. The enclosing loop and switch ensure
/// that the parser has state to abandon.
#[test]
fn a_script_truncated_anywhere_is_rejected() {
    for line in include_str!("compared.txt").lines().filter(|it| !it.starts_with([' ', '#'])) {
        let (functions, body) = line.split_once(" ¶ ").unwrap_or(("", line));
        let around =
            format!("{functions} def doc, x; while (true) {{ def y; switch (y) {{ case 1: ");
        for (end, _) in body.char_indices() {
            let script = format!("{around}{}", &body[..end]);
            let error = Script::compile(&script).err().unwrap_or_else(|| panic!("{script}"));
            assert!(script.is_char_boundary(error.offset), "{script}");
        }
    }
}
