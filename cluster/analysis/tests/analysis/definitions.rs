//! How definitions are resolved, compared and rejected.

use std::collections::BTreeMap;

use pawl_analysis::{Analysis, Analyzer};
use serde_json::json;

use crate::{analysis, terms, with_filter};

#[test]
fn analyzers_are_equal_if_their_steps_are() {
    let stop = |words| with_filter("standard", json!({ "type": "stop", "stopwords": words }));
    let renamed = analysis(&json!({
        "analyzer": { "other": { "type": "custom", "tokenizer": "standard", "filter": "words" } },
        "filter": { "words": { "type": "stop", "stopwords": ["a"] } },
    }));
    assert_eq!(stop(["a"]).analyzer("it"), renamed.analyzer("other"));
    assert_ne!(stop(["a"]).analyzer("it"), stop(["b"]).analyzer("it"));
    assert_eq!(renamed.analyzer("default"), Ok(Analyzer::standard()));
}

#[test]
fn a_definition_hides_the_built_in_of_its_name() {
    let analysis = analysis(&json!({
        "analyzer": { "default": { "tokenizer": "whitespace", "filter": ["stop"] } },
        "filter": { "stop": { "type": "uppercase" } },
    }));
    assert_eq!(terms(&analysis.analyzer("default").unwrap(), "the x-ray"), ["THE", "X-RAY"]);
    assert_eq!(terms(&analysis.analyzer("stop").unwrap(), "the x-ray"), ["x", "ray"]);
    assert!(analysis.defines_analyzer("default") && !analysis.defines_analyzer("default_search"));
}

#[test]
fn normalizing_applies_only_the_steps_for_single_characters() {
    let built_in = Analysis::default();
    assert_eq!(built_in.analyzer("german").unwrap().normalize("Die Häuser"), "die hauser");
    assert_eq!(built_in.analyzer("whitespace").unwrap().normalize("A b"), "A b");
    let folding = json!({ "type": "asciifolding", "preserve_original": true });
    assert_eq!(with_filter("standard", folding).analyzer("it").unwrap().normalize("É é"), "E e");
}

#[test]
fn the_end_position_includes_trailing_holes() {
    let english = Analysis::default().analyzer("english").unwrap();
    assert_eq!(english.analyze("ships of the", |_| {}), Ok(3));
    let cjk = Analysis::default().analyzer("cjk").unwrap();
    assert_eq!(cjk.analyze("搜索引擎 of the", |_| {}), Ok(5));
}

#[test]
fn synonyms_are_a_graph_for_queries_and_shingles_are_not() {
    let lengths = |filter| {
        let mut lengths = Vec::new();
        let analyzer = with_filter("standard", filter).analyzer("it").unwrap();
        analyzer.analyze("new york", |token| lengths.push(token.position_length)).unwrap();
        lengths
    };
    assert_eq!(
        lengths(json!({ "type": "synonym_graph", "synonyms": ["ny, new york"] })),
        [2, 1, 1]
    );
    assert_eq!(lengths(json!({ "type": "shingle" })), [1, 1, 1]);
}

#[test]
fn the_old_spellings_of_grams_are_accepted() {
    let grams =
        |name| with_filter("keyword", json!({ "type": name, "min_gram": 2, "max_gram": 15 }));
    assert!(grams("ngram").check().unwrap_err().to_string().contains("index.max_ngram_diff"));
    assert_eq!(grams("nGram").check(), Ok(()));
    assert_eq!(terms(&grams("nGram").analyzer("it").unwrap(), "abc"), ["ab", "abc", "bc"]);
    assert_eq!(terms(&grams("edgeNGram").analyzer("it").unwrap(), "abc"), ["ab", "abc"]);
}

#[test]
fn what_is_unsupported_is_rejected_by_name() {
    for (filter, named) in [
        (json!({ "type": "synonym", "synonyms_path": "a.txt" }), "[synonyms_path]"),
        (json!({ "type": "synonym", "synonyms_set": "a" }), "[synonyms_set]"),
        (json!({ "type": "stop", "stopwords": "_thai_" }), "[_thai_]"),
        (json!({ "type": "stemmer", "language": "light_english" }), "[light_english]"),
        (json!({ "type": "hunspell" }), "[hunspell]"),
        (json!({ "type": "pattern_replace", "pattern": "a", "flags": "CANON_EQ" }), "[CANON_EQ]"),
        (json!({ "type": "pattern_replace", "pattern": "a", "replacement": "$1" }), "[$1]"),
        (json!({ "type": "multiplexer", "filters": ["step"] }), "[multiplexer]"),
        (json!({ "type": "length", "min": "few" }), "[few]"),
    ] {
        let error = with_filter("standard", filter).check().unwrap_err().to_string();
        assert!(error.starts_with("filter [step]: ") && error.contains(named), "{error}");
    }
    let stray = BTreeMap::from([("analysis.analyser.a.type".to_owned(), "stop".to_owned())]);
    assert!(Analysis::new(&stray).check().unwrap_err().to_string().contains("analyser"));
}
