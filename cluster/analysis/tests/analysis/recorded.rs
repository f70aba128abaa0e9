//! Compares analyzers with the tokens that `tests/recorded/compare` recorded from OpenSearch.

use std::path::PathBuf;

use pawl_analysis::{Analysis, AnalyzeRequest};
use serde_json::{Value, json};

use crate::{analysis, terms};

pub fn recording(name: &str) -> Vec<Value> {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/recorded/sample");
    let directory = PathBuf::from(std::env::var_os("PAWL_RECORDING").unwrap_or(sample.into()));
    let lines = std::fs::read_to_string(directory.join(name)).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Describes the first difference between two lists of tokens.
fn difference(text: &str, ours: &[Value], theirs: &[Value]) -> Option<String> {
    let same = ours.iter().zip(theirs).take_while(|(one, other)| one == other).count();
    let [ours, theirs] =
        [ours, theirs].map(|it| Value::from_iter(it[same..].iter().take(3).cloned()));
    let text: String = text.chars().take(60).collect();
    (ours != theirs).then(|| format!("  {text:?}\n    Pawl       {ours}\n    OpenSearch {theirs}"))
}

#[test]
fn built_in_analyzers_match_the_tokens_recorded_from_opensearch() {
    let built_in = Analysis::default();
    let cases = recording("words.jsonl");
    let differences = Vec::from_iter(cases.iter().filter_map(|case| {
        let (name, text) = (case["analyzer"].as_str().unwrap(), case["text"].as_str().unwrap());
        let ours = match built_in.normalizer(name) {
            Ok(normalizer) => vec![normalizer.normalize(text).into_owned()],
            Err(_) => terms(&built_in.analyzer(name).unwrap(), text),
        };
        let ours = Vec::from_iter(ours.into_iter().map(Value::from));
        Some(format!("{name}\n{}", difference(text, &ours, case["tokens"].as_array().unwrap())?))
    }));
    println!("words: {} of {} agree", cases.len() - differences.len(), cases.len());
    assert!(!cases.is_empty() && differences.is_empty(), "{}", differences.join("\n"));
}

/// Returns the tokens of `_analyze` as they are recorded, and checks that indexing gets the same.
fn tokens(analysis: &Analysis, text: &str) -> Vec<Value> {
    let body = json!({ "analyzer": "it", "text": text });
    let request = AnalyzeRequest::parse(body.as_object().unwrap()).unwrap();
    let response = request.run(Some(analysis), None).unwrap();
    let shown = response["tokens"].as_array().unwrap();

    let mut indexed = Vec::new();
    let analyzer = analysis.analyzer("it").unwrap();
    let units = |bytes: usize| text[..bytes].encode_utf16().count();
    let result = analyzer.analyze(text, |it| {
        indexed.push(json!([it.text, units(it.offsets.start), units(it.offsets.end), it.position]));
    });
    result.unwrap();
    let essentials =
        |it: &Value| json!([it["token"], it["start_offset"], it["end_offset"], it["position"]]);
    assert_eq!(indexed, Vec::from_iter(shown.iter().map(essentials)));

    let row = |it: &Value| {
        let length = it["positionLength"].as_u64().unwrap_or(1);
        json!([
            it["token"],
            it["start_offset"],
            it["end_offset"],
            it["type"],
            it["position"],
            length
        ])
    };
    shown.iter().map(row).collect()
}

#[test]
fn custom_analyzers_match_the_tokens_recorded_from_opensearch() {
    let mut total = 0;
    let mut different = 0;
    for case in recording("analyzers.jsonl") {
        let definitions = &case["analysis"];
        let analysis = analysis(definitions);
        // A definition that OpenSearch has rejected has no texts.
        let verdict = analysis.check();
        if verdict.is_ok() != case["texts"].is_array() {
            println!("{definitions}: Pawl says {verdict:?}, and OpenSearch the opposite");
            different += 1;
            continue;
        }
        let texts = case["texts"].as_array().map_or(&[][..], Vec::as_slice);
        let mut differences = Vec::from_iter(texts.iter().filter_map(|pair| {
            let text = pair[0].as_str().unwrap();
            difference(text, &tokens(&analysis, text), pair[1].as_array().unwrap())
        }));
        total += texts.len();
        different += differences.len();
        if !differences.is_empty() {
            println!("{definitions}: {} of {} differ", differences.len(), texts.len());
            differences.sort_by_key(String::len);
            differences.iter().take(3).for_each(|it| println!("{it}"));
        }
    }
    println!("analyzers: {} of {total} agree", total - different);
    assert!(total > 0 && different == 0);
}

#[test]
fn a_lone_word_part_starts_after_its_delimiters_even_if_its_length_has_changed() {
    let filters = ["asciifolding", "word_delimiter"];
    let analyzer = json!({ "tokenizer": "whitespace", "filter": filters });
    let analysis = analysis(&json!({ "analyzer": { "it": analyzer } }));
    assert_eq!(tokens(&analysis, "--maße"), [json!(["masse", 2, 6, "word", 0, 1])]);
}
