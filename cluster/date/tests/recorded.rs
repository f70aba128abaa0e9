//! Compares date formats with results that `tests/recorded/compare` recorded from OpenSearch.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pawl_date::{Error, Format, Result, RoundDirection, Zone};
use serde_json::{Value, json};

/// The formats in which OpenSearch reads 30 February as the end of the month, and 24:00 as
/// midnight.
const SMART_FORMATS: &str = "strict_date strict_date_hour strict_date_hour_minute \
    strictDateHourMinute strict_date_hour_minute_second strict_hour strict_hour_minute basic_t_time";

fn evaluate(case: &Value) -> Result<Value> {
    let text = |key: &str| case[key].as_str();
    let format = Format::new(text("format").unwrap())?;
    if let Some(value) = text("index") {
        Ok(json!(format.parse(value, RoundDirection::Down, &Zone::UTC)?))
    } else if let Some(bound) = text("range") {
        let zone = Zone::from_id(text("zone").unwrap())?;
        let end = |rounding| format.parse_with_math(bound, rounding, &zone, 0)?.to_millis();
        Ok(json!([end(RoundDirection::Down)?, end(RoundDirection::Up)?]))
    } else {
        Ok(case["print"].as_i64().map_or(json!("valid"), |millis| json!(format.print(millis))))
    }
}

fn is_epoch_parsed_as_year(case: &Value) -> bool {
    let text = case["index"].as_str().or(case["range"].as_str()).unwrap_or_default();
    let Ok(count) = text.split("||").next().unwrap().parse::<i64>() else {
        return false;
    };
    let millis = case["answer"].as_i64().or(case["answer"][0].as_i64()).unwrap_or(0);
    let year = 1970 + millis / 31_556_952_000;
    !(-999..=9999).contains(&count) && (year - count).abs() < 100
}

/// Classifies how Pawl's result compares with OpenSearch's. Returns `None` for an unexplained
/// difference.
fn classify(case: &Value, ours: &Result<Value>) -> Option<&'static str> {
    let theirs = &case["answer"];
    let is_rejected = theirs.is_null() || theirs.is_array() && theirs[0].is_null();
    let is_smart = SMART_FORMATS.split(' ').any(|name| case["format"] == name);
    match ours {
        Ok(ours) if ours == theirs => Some("agree"),
        Err(_) if is_rejected => Some("are rejected by both"),
        Err(Error::Unsupported(_)) => Some("are rejected as unsupported"),
        // OpenSearch's defaults for rounding up conflict with week dates and 12-hour clocks, and it
        // rounds a negative epoch value down.
        Ok(Value::Array(ends))
            if ends[0] == theirs[0] && theirs[1].as_i64() < theirs[0].as_i64() =>
        {
            (ends[0].as_i64() <= ends[1].as_i64())
                .then_some("have a valid upper bound only in Pawl")
        }
        Err(Error::Invalid(cause)) if is_smart && !cause.contains("does not match") => {
            Some("are impossible dates that OpenSearch adjusts")
        }
        Ok(_) if is_epoch_parsed_as_year(case) => {
            Some("are epoch values that OpenSearch parses as years")
        }
        _ => None,
    }
}

#[test]
fn formats_match_recorded_opensearch_results() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/recorded/sample");
    let directory = PathBuf::from(std::env::var_os("PAWL_RECORDING").unwrap_or(sample.into()));
    let recording = std::fs::read_to_string(directory.join("formats.jsonl")).unwrap();
    let mut counts = BTreeMap::<_, usize>::new();
    for line in recording.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let ours = evaluate(&case);
        let category = classify(&case, &ours).unwrap_or_else(|| {
            println!("{line} Pawl: {}", ours.map_or_else(|it| it.to_string(), |it| it.to_string()));
            "differ"
        });
        *counts.entry(category).or_default() += 1;
    }
    let cases = recording.lines().count();
    println!("formats: of {cases}, {counts:?}");
    assert!(!counts.contains_key("differ"));
    assert!(counts["agree"] + counts["are rejected by both"] > cases * 9 / 10);
}
