//! Random combinations of components, on awkward texts.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::analysis;
use crate::recorded::recording;

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "new york", "ny", "tv", "the", "a", "Wi-Fi", "500", "'s", "é", "ß", "İ", "ï", "中文", "ｶﾞ",
    "👍", "\u{301}", "<b>", "<p ", "</", "<!--", "<![CDATA[", "&amp;", "&#", "a@b.com",
    "http://", ".", "/", "-", "$", "\\", " ", " ", "\n", "ing", "ement", "=>", ",", "(", ")",
    "[", "]", "(?", "*",
];

/// The definitions in the recorded cases, for each of the three kinds of step.
static COMPONENTS: LazyLock<[Vec<Value>; 3]> = LazyLock::new(|| {
    let mut cases = recording("analyzers.jsonl");
    cases.retain(|case| case["texts"].is_array());
    ["char_filter", "tokenizer", "filter"].map(|section| {
        let steps = cases.iter().flat_map(|case| {
            let names = &case["analysis"]["analyzer"]["it"][section];
            let names = names.as_array().map_or(std::slice::from_ref(names), Vec::as_slice);
            names.iter().filter_map(Value::as_str).map(|name| {
                let defined = case["analysis"][section].get(name);
                defined.cloned().unwrap_or_else(|| json!({ "type": name }))
            })
        });
        let mut steps = Vec::from_iter(steps);
        steps.sort_by_cached_key(Value::to_string);
        steps.dedup();
        steps
    })
});

fn text() -> impl Strategy<Value = String> {
    prop::collection::vec(select(PIECES), 0..10).prop_map(|pieces| pieces.concat())
}

/// Checks what the search index relies on, if the definitions are valid.
fn check(definitions: &Value, text: &str) {
    let Ok(analyzer) = analysis(definitions).analyzer("it") else { return };
    let mut last = None;
    let result = analyzer.analyze(text, |token| {
        assert!(text.get(token.offsets).is_some() && token.position_length > 0);
        assert!(last.replace(token.position) <= Some(token.position));
    });
    match result {
        Ok(end) => assert!(last < Some(end)),
        Err(_) => assert!(analyzer.can_fail(text.len())),
    }
    analyzer.normalize(text);
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_chain_gives_ordered_tokens_with_valid_offsets(picks: [Index; 6], text in text()) {
        let [chars, tokenizers, filters] = &*COMPONENTS;
        let [a, b, c, d, e, f] = picks;
        let it = json!({ "char_filter": ["a", "b"], "tokenizer": "c", "filter": ["d", "e", "f"] });
        let definitions = json!({
            "analyzer": { "it": it },
            "char_filter": { "a": a.get(chars), "b": b.get(chars) },
            "tokenizer": { "c": c.get(tokenizers) },
            "filter": { "d": d.get(filters), "e": e.get(filters), "f": f.get(filters) },
        });
        check(&definitions, &text);
    }

    #[test]
    fn no_rule_or_pattern_panics(rule in text(), other in text(), text in text()) {
        let replace = json!({ "type": "pattern_replace", "pattern": rule, "replacement": other });
        for (section, step) in [
            ("char_filter", json!({ "type": "mapping", "mappings": [format!("{rule}=>{other}")] })),
            ("char_filter", replace),
            ("tokenizer", json!({ "type": "simple_pattern", "pattern": rule })),
            ("filter", json!({ "type": "synonym", "synonyms": [rule, other], "lenient": true })),
            ("filter", json!({ "type": "synonym_graph", "synonyms": [rule], "format": "wordnet" })),
        ] {
            let mut it = json!({ "tokenizer": "whitespace" });
            it[section] = "step".into();
            check(&json!({ "analyzer": { "it": it }, section: { "step": step } }), &text);
        }
    }
}
