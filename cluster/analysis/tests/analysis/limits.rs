//! The limits on tokens, on work and on definitions.

use pawl_analysis::limits::{MAX_FILTERS, MAX_TERM_BYTES, MAX_TOKEN_CHARS, MAX_TOKENS};
use pawl_analysis::{Analysis, Analyzer};
use serde_json::json;

use crate::{analysis, terms, with_filter};

fn failure(analysis: &Analysis, text: &str) -> String {
    let analyzer = analysis.analyzer("it").unwrap();
    assert!(analyzer.can_fail(text.len()));
    analyzer.analyze(text, |_| panic!("a failure emits nothing")).unwrap_err().to_string()
}

#[test]
fn a_long_token_is_split_at_the_maximum_length() {
    for name in ["standard", "simple"] {
        let analyzer = Analysis::default().analyzer(name).unwrap();
        let tokens = terms(&analyzer, &"É".repeat(MAX_TOKEN_CHARS + 1));
        assert_eq!(tokens, ["é".repeat(MAX_TOKEN_CHARS), "é".into()]);
    }
}

#[test]
fn only_the_end_of_a_long_run_of_connectors_joins_a_token() {
    let tokens = terms(&Analyzer::standard(), &("_".repeat(100_000) + "ab"));
    assert_eq!(tokens, ["_".repeat(MAX_TOKEN_CHARS - 1) + "a", "b".into()]);
}

#[test]
fn a_long_term_is_truncated_between_characters() {
    let keyword = Analysis::default().analyzer("keyword").unwrap();
    let tokens = terms(&keyword, &format!("a{}", "é".repeat(MAX_TERM_BYTES)));
    assert_eq!(tokens[0].len(), MAX_TERM_BYTES - 1);
}

#[test]
fn only_analyzers_that_multiply_or_backtrack_can_fail() {
    for name in ["standard", "english", "french"] {
        assert!(!Analysis::default().analyzer(name).unwrap().can_fail(usize::MAX));
    }
    let prefixes = with_filter("standard", json!({ "type": "edge_ngram", "max_gram": 20 }));
    assert!(!prefixes.analyzer("it").unwrap().can_fail(10_000));
}

#[test]
fn too_many_tokens_or_bytes_fail() {
    let grams = with_filter("keyword", json!({ "type": "ngram" }));
    assert!(failure(&grams, &"a".repeat(MAX_TOKENS / 2 + 1)).contains("tokens"));
    let paths = with_filter("path_hierarchy", json!({ "type": "lowercase" }));
    assert!(failure(&paths, &"/a".repeat(10_000)).contains("bytes"));
    let rule = format!("a => {}", "a".repeat(200));
    let growing = analysis(&json!({
        "analyzer": { "it": { "tokenizer": "standard", "char_filter": ["grow", "grow", "grow"] } },
        "char_filter": { "grow": { "type": "mapping", "mappings": [rule] } },
    }));
    assert!(failure(&growing, "a").contains("bytes"));
}

#[test]
fn backtracking_is_bounded_for_the_whole_text() {
    let filter = json!({ "type": "pattern_replace", "pattern": "^(a|(?=a)a)+(?=b)" });
    let analysis = with_filter("whitespace", filter);
    assert!(failure(&analysis, &"a".repeat(60)).contains("too many steps"));
    let word = "a".repeat(13) + " ";
    assert_eq!(terms(&analysis.analyzer("it").unwrap(), &word).len(), 1);
    assert!(failure(&analysis, &word.repeat(5000)).contains("too many steps"));
}

#[test]
fn definitions_are_bounded() {
    let filters = vec!["lowercase"; MAX_FILTERS + 1];
    let long =
        analysis(&json!({ "analyzer": { "it": { "tokenizer": "letter", "filter": filters } } }));
    assert!(long.check().unwrap_err().to_string().contains("at most 64 filters"));

    let group = Vec::from_iter((0..1001).map(|it| it.to_string())).join(",");
    let synonyms = with_filter("standard", json!({ "type": "synonym", "synonyms": [group] }));
    assert!(synonyms.check().unwrap_err().to_string().contains("pairs"));

    let repeated = analysis(&json!({
        "analyzer": { "it": { "tokenizer": "letter", "filter": vec!["words"; 20] } },
        "filter": { "words": { "type": "stop", "stopwords": "a".repeat(1 << 20) } },
    }));
    assert!(repeated.check().unwrap_err().to_string().contains("in total"));
}
