//! Compares the analyzers with tokens that `tests/recorded/compare` recorded from OpenSearch.

use std::path::PathBuf;

use serde_json::Value;

use super::*;

fn analyze(analyzer: Analyzer, text: &str) -> Vec<String> {
    let mut tokens = Vec::new();
    analyzer.tokenize(text, |token| tokens.push(token.to_owned()));
    tokens
}

#[test]
fn tokens_match_those_recorded_from_opensearch() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/recorded/sample");
    let directory = PathBuf::from(std::env::var_os("PAWL_RECORDING").unwrap_or(sample.into()));
    let recording = std::fs::read_to_string(directory.join("words.jsonl")).unwrap();
    let (mut cases, mut different) = (0, 0);
    for line in recording.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let (name, text) = (case["analyzer"].as_str().unwrap(), case["text"].as_str().unwrap());
        let ours = match Analyzer::NAMES.iter().find(|(candidate, _)| *candidate == name) {
            Some((_, analyzer)) => analyze(*analyzer, text),
            None => vec![text.chars().map(lowercase).collect()],
        };
        let theirs: Vec<String> = serde_json::from_value(case["tokens"].clone()).unwrap();
        cases += 1;
        if ours != theirs {
            let same = ours.iter().zip(&theirs).take_while(|(one, other)| one == other).count();
            let [ours, theirs] = [ours, theirs].map(|tokens| {
                tokens
                    .iter()
                    .skip(same)
                    .take(3)
                    .flat_map(|it| it.escape_default().chain(['|']))
                    .collect::<String>()
            });
            let text = text.escape_default().to_string();
            println!("{name} {text:.200}\n  Pawl {ours:.200}\n  OpenSearch {theirs:.200}");
            different += 1;
        }
    }
    println!("words: {} of {cases} agree", cases - different);
    assert!(cases > 0 && different == 0);
}

#[test]
fn a_long_token_is_split_at_the_maximum_length() {
    for analyzer in [Analyzer::Standard, Analyzer::Simple] {
        let tokens = analyze(analyzer, &"É".repeat(MAX_TOKEN_CHARS + 1));
        assert_eq!(tokens, ["é".repeat(MAX_TOKEN_CHARS), "é".into()]);
    }
}

#[test]
fn only_the_end_of_a_long_run_of_connectors_joins_a_token() {
    let text = "_".repeat(100_000) + "ab";
    assert_eq!(
        analyze(Analyzer::Standard, &text),
        ["_".repeat(MAX_TOKEN_CHARS - 1) + "a", "b".into()]
    );
}
