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

/// Runs `code` inside a `try`. Returns the class and message of an error that escapes the `catch`.
fn escaping_error(code: &str) -> Option<String> {
    let source = format!("try {{ def x = {code} }} catch (Exception e) {{}} ctx._source.x = 1");
    let error = run(&Script::compile(&source).unwrap(), "{}", 0).err()?;
    Some(format!("{}: {}", error.class, error.message))
}

#[test]
fn values_that_only_java_can_represent_cannot_be_caught() {
    let mut codes = vec![
        "LocalDate.of(10000, 1, 1)",
        "LocalDate.of(10000, 2, 29)",
        "LocalDate.of(9999, 12, 31)",
        "LocalDate.of(2024, 1, 1).plusYears(9000)",
        "LocalDate.of(2024, 1, 1).minusDays(8000000)",
        "LocalDate.of(2024, 1, 1).withYear(10000)",
        "LocalDate.of(2024, 1, 1).with(ChronoField.EPOCH_DAY, 8000000)",
        "LocalDate.of(9999, 12, 29).with(ChronoField.DAY_OF_WEEK, 7)",
        "Instant.ofEpochMilli(Long.MAX_VALUE)",
        "Instant.ofEpochSecond(1700000000000L)",
        "Duration.ofDays(8000000)",
        "Duration.parse('PT1H-5M')",
        "Duration.parse('P8000000D')",
        "Period.of(1, -1, 0)",
        "Period.ofYears(20000)",
        "Period.parse('P1Y-1M')",
        "Period.parse('P20000Y')",
    ];
    codes.retain(|code| escaping_error(code).is_none());
    assert!(codes.is_empty(), "caught: {codes:#?}");
}

#[test]
fn values_that_java_also_rejects_can_be_caught() {
    for code in [
        "LocalDate.of(2024, 2, 30)",
        "LocalDate.of(2024, 13, 1)",
        "LocalDate.of(10001, 2, 29)",
        "LocalDateTime.of(2024, 1, 1, 24, 0)",
        "LocalDate.of(2024, 1, 1).atTime(0, 60)",
        "LocalDate.of(2024, 1, 1).withMonth(13)",
        "LocalDate.of(2024, 1, 1).withMonth(1000000)",
        "LocalDate.of(2024, 1, 1).with(ChronoField.DAY_OF_WEEK, 8000000)",
        "Instant.EPOCH.truncatedTo(ChronoUnit.MONTHS)",
        "ZoneOffset.ofHours(19)",
        "Duration.of(1, ChronoUnit.MONTHS)",
        "Duration.parse('P1M')",
        "Duration.parse('P1Y-1M')",
        "Duration.parse('PT')",
        "Period.parse('soon')",
    ] {
        assert_eq!(escaping_error(code), None, "{code}");
        let error = run(&Script::compile(code).unwrap(), "{}", 0).unwrap_err();
        assert!(error.class.starts_with("date_time_"), "{code}: {}", error.class);
    }
}

#[test]
fn months_and_years_have_an_estimated_duration() {
    let source = "ctx._source.x = [ChronoUnit.MONTHS.getDuration().getSeconds(),
        ChronoUnit.YEARS.getDuration().getSeconds()]";
    let seconds = run(&Script::compile(source).unwrap(), "{}", 0).unwrap();
    assert_eq!(seconds.to_string(), "[2629746,31556952]");
}
