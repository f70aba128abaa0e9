//! Tests that each option of a query, sort or aggregation either takes effect or is rejected by
//! name.

use std::sync::atomic::AtomicBool;

use pawl_proto::{AliasNames, Query, SearchResult, SearchSpec};
use serde_json::{Map, Value, json};

use super::TestPartition;
use crate::{ParsedSearch, Result};

/// Creates a partition whose documents have the ids 0, 1 and so on.
pub(super) fn partition(properties: Value, documents: Value) -> TestPartition {
    let mut partition =
        TestPartition { declared: json!({ "properties": properties }), ..TestPartition::default() };
    partition.write(documents.as_array().unwrap().iter().cloned().enumerate());
    partition
}

fn hardware() -> TestPartition {
    partition(
        json!({
            "label": { "type": "text" }, "bin": { "type": "keyword" },
            "stock": { "type": "long" }, "sold": { "type": "boolean" },
        }),
        json!([
            { "label": "BOLT-M8-ZINC", "bin": "north", "stock": 1, "sold": true },
            { "label": "bolt cutter", "bin": "North-East", "stock": 2, "sold": false },
            { "label": "m8 washer", "bin": "east" },
            {},
        ]),
    )
}

fn run(partition: &TestPartition, body: &Value, spec: SearchSpec) -> Result<SearchResult> {
    let body = body.to_string().into();
    let spec = SearchSpec { body, size: 100, count_limit: u64::MAX, ..spec };
    let query = Query { spec, ..Query::default() };
    ParsedSearch::run(
        &query,
        "parts-1",
        &partition.mapping(),
        &partition.snapshot,
        &AtomicBool::new(false),
    )
}

fn ids_of(partition: &TestPartition, result: &SearchResult) -> Vec<usize> {
    let positions = result.hits.iter().map(|hit| hit.position);
    let stored = partition.snapshot.fetch(positions, false, usize::MAX).unwrap();
    stored.iter().map(|it| it.id.parse().unwrap()).collect()
}

/// Returns the ids of the matches in ascending order, or the error message.
pub(super) fn find_with(
    partition: &TestPartition,
    query: &Value,
    spec: SearchSpec,
) -> std::result::Result<Vec<usize>, String> {
    let result = run(partition, &json!({ "query": query, "sort": "_id" }), spec);
    result.map(|it| ids_of(partition, &it)).map_err(|error| error.to_string())
}

#[track_caller]
pub(super) fn assert_finds(partition: &TestPartition, query: Value, ids: &[usize]) {
    assert_eq!(find_with(partition, &query, SearchSpec::default()).as_deref(), Ok(ids), "{query}");
}

#[track_caller]
pub(super) fn assert_rejects(partition: &TestPartition, body: Value, expected: &str) {
    let error =
        run(partition, &body, SearchSpec::default()).expect_err(&body.to_string()).to_string();
    assert!(error.contains(expected), "{body}: {error}");
}

#[test]
fn analyze_wildcard_splits_a_prefix_in_a_text_field_only() {
    let partition = hardware();
    for kind in ["query_string", "simple_query_string"] {
        let query = |text: &str, field: &str, operator: &str, analyzes: bool| {
            json!({ kind: {
                "query": text, "fields": [field], "default_operator": operator,
                "analyze_wildcard": analyzes,
            } })
        };
        assert_finds(&partition, query("BOLT-M*", "label", "and", false), &[]);
        assert_finds(&partition, query("BOLT-M*", "label", "and", true), &[0]);
        assert_finds(&partition, query("BOLT-M*", "label", "or", true), &[0, 1, 2]);
        assert_finds(&partition, query("North-E*", "bin", "and", true), &[1]);
        let without_term: &[usize] = if kind == "query_string" { &[2] } else { &[] };
        assert_finds(&partition, query("washer %*", "label", "and", true), without_term);
    }
}

#[test]
fn the_defaults_that_java_builders_send_change_nothing() {
    let partition = hardware();
    for query in [
        json!({ "query_string": {
            "query": "washer", "default_field": "label", "fields": [], "type": "best_fields",
            "use_dis_max": true, "tie_breaker": 0.0, "default_operator": "or",
            "auto_generate_phrase_queries": false, "max_determinized_states": 10000,
            "enable_position_increments": true, "fuzziness": "AUTO", "fuzzy_prefix_length": 0,
            "fuzzy_max_expansions": 50, "phrase_slop": 0, "escape": false,
            "split_on_whitespace": true, "fuzzy_transpositions": true, "boost": 1.0,
        } }),
        json!({ "match": { "label": {
            "query": "washer", "type": "boolean", "operator": "OR", "prefix_length": 0,
            "max_expansions": 50, "lenient": false, "zero_terms_query": "NONE",
        } } }),
        json!({ "bool": {
            "must": { "term": { "bin": "east" } }, "disable_coord": false, "adjust_pure_negative": true,
        } }),
    ] {
        assert_finds(&partition, query, &[2]);
    }
    let fuzzy = json!({ "query_string": { "query": "wosher~", "fuzziness": "AUTO" } });
    assert_finds(&partition, fuzzy, &[2]);
}

#[test]
fn a_query_looks_only_at_the_fields_that_it_names() {
    let query = json!({ "query": "east", "default_field": "label", "fields": [] });
    assert_finds(&hardware(), json!({ "query_string": query }), &[]);
    let both = json!({ "query": "east", "default_field": "label", "fields": ["bin"] });
    assert_rejects(&hardware(), json!({ "query": { "query_string": both } }), "[default_field]");
    let only = partition(json!({ "bin": { "type": "keyword" } }), json!([{ "bin": "a" }, {}]));
    assert_finds(&only, json!({ "query_string": { "query": "*", "fields": ["bin"] } }), &[0]);
    assert_finds(&only, json!({ "query_string": { "query": "*" } }), &[0, 1]);
}

#[test]
fn an_analyzer_in_a_query_applies_to_any_type_of_field() {
    let partition = hardware();
    let text = json!({ "query": "North-East", "analyzer": "standard" });
    assert_finds(&partition, json!({ "match": { "bin": text } }), &[0, 2]);
    assert_rejects(
        &partition,
        json!({ "query": { "match_phrase": { "bin": text } } }),
        "positions",
    );
    let prefix = json!({ "query": "NOR*", "fields": ["bin"], "analyzer": "standard" });
    assert_finds(&partition, json!({ "simple_query_string": prefix }), &[0]);
    let numbers = json!({ "query": "2 7", "analyzer": "whitespace" });
    assert_finds(&partition, json!({ "match": { "stock": numbers } }), &[1]);
}

#[test]
fn a_term_with_zero_fuzziness_is_not_tokenized() {
    assert_finds(&hardware(), json!({ "query_string": { "query": "label:BOLT~0" } }), &[0, 1]);
    assert_finds(&hardware(), json!({ "query_string": { "query": "label:BOLT-M8~0" } }), &[]);
}

#[test]
fn the_default_fields_count_against_the_limit_only_when_they_are_used() {
    let properties: Map<_, _> =
        (0..1100).map(|n| (format!("c{n}"), json!({ "type": "long" }))).collect();
    let partition = partition(properties.into(), json!([{ "c7": 1 }, { "c7": 2 }]));
    assert_finds(&partition, json!({ "query_string": { "query": "c7:2" } }), &[1]);
    assert_rejects(
        &partition,
        json!({ "query": { "query_string": { "query": "2" } } }),
        "1024 clauses",
    );
}

#[test]
fn a_query_on_the_index_name_matches_its_aliases() {
    let aliases = [("parts-1".into(), AliasNames { names: vec!["stock".into()] })].into();
    let spec = SearchSpec { aliases, ..SearchSpec::default() };
    for (query, count) in [
        (json!({ "term": { "_index": "stock" } }), 4),
        (json!({ "terms": { "_index": ["other", "parts-1"] } }), 4),
        (json!({ "prefix": { "_index": "sto" } }), 4),
        (json!({ "query_string": { "query": "_index:st?ck" } }), 4),
        (json!({ "term": { "_index": "other" } }), 0),
    ] {
        let request =
            ParsedSearch::parse(json!({ "query": query }).to_string().as_bytes()).unwrap();
        assert!(request.check(false).unwrap().needs_aliases, "{query}");
        assert_eq!(find_with(&hardware(), &query, spec.clone()).unwrap().len(), count, "{query}");
    }
}

#[test]
fn only_a_typed_query_may_spell_booleans_as_numbers() {
    let typed = SearchSpec { is_typed: Some(true), ..SearchSpec::default() };
    for query in [
        json!({ "term": { "sold": 0 } }),
        json!({ "range": { "stock": { "from": 1, "include_lower": "no" } } }),
    ] {
        assert_eq!(find_with(&hardware(), &query, typed.clone()), Ok(vec![1]));
        assert!(find_with(&hardware(), &query, SearchSpec::default()).is_err());
    }
}

#[test]
fn an_unsupported_option_is_rejected_by_name() {
    let range = json!({ "range": { "stock": { "gte": 1, "include_lower": false } } });
    let terms = |options: Value| json!({ "aggs": { "a": { "terms": options } } });
    for (body, name) in [
        (json!({ "query": range }), "[include_lower]"),
        (json!({ "query": { "match": { "_all": "bolt" } } }), "[_all]"),
        (json!({ "query": { "term": { "_uid": "part#1" } } }), "[_uid]"),
        (json!({ "sort": { "stock": { "format": "yyyy" } } }), "[format]"),
        (terms(json!({ "field": "bin", "format": "yyyy" })), "[format]"),
        (terms(json!({ "field": "stock", "value_type": "string" })), "[value_type]"),
    ] {
        assert_rejects(&hardware(), body, name);
    }
}

#[test]
fn a_metric_keeps_the_fraction_of_its_missing_value() {
    let body = json!({ "aggs": { "a": { "sum": { "field": "stock", "missing": 0.25 } } } });
    assert_eq!(run(&hardware(), &body, SearchSpec::default()).unwrap().aggregations[0].sum, 3.5);
}

#[test]
fn search_after_accepts_a_missing_value_that_a_client_has_rounded() {
    for (kind, order, rounded) in [
        ("date", "asc", "9223372036854776000"),
        ("date", "desc", "-9223372036854776000"),
        ("long", "asc", "9.223372036854776E18"),
        ("long", "asc", "\"9223372036854775808\""),
        ("unsigned_long", "asc", "18446744073709552000"),
        ("double", "desc", "\"-Infinity\""),
        ("scaled_float", "asc", "92233720368547760"),
    ] {
        let mut field = json!({ "type": kind });
        if kind == "scaled_float" {
            field["scaling_factor"] = 100.into();
        }
        let partition = partition(json!({ "v": field }), json!([{ "v": 5 }, {}, {}, {}, {}]));
        let sort = json!([{ "v": order }, "_id"]);
        let after = json!([serde_json::from_str::<Value>(rounded).unwrap(), "2"]);
        let page =
            run(&partition, &json!({ "sort": sort, "search_after": after }), SearchSpec::default());
        assert_eq!(ids_of(&partition, &page.unwrap()), [3, 4], "{kind} {rounded}");
        assert_eq!(partition.all_sources(&json!({ "sort": sort })).len(), 5, "{kind}");
    }
    let partition = partition(json!({}), json!([{ "v": i64::MAX - 2 }, { "v": i64::MAX - 1 }]));
    let body = json!({ "sort": "v", "search_after": [i64::MAX - 2] });
    assert_eq!(ids_of(&partition, &run(&partition, &body, SearchSpec::default()).unwrap()), [1]);
}

#[test]
fn terminate_after_cuts_hits_count_and_aggregations_at_one_document() {
    let mut partition = TestPartition::default();
    for first in [0, 3000] {
        partition.write((first..first + 3000).map(|id| (id, json!({ "n": id, "odd": id % 2 }))));
    }
    for (limit, total, seen) in
        [(1, 1, 3), (1500, 1500, 3001), (3000, 3000, 6000), (9000, 3000, 6000)]
    {
        let body = json!({
            "terminate_after": limit, "post_filter": { "term": { "odd": 1 } }, "sort": { "n": "desc" },
            "aggs": { "a": { "sum": { "field": "n" } } },
        });
        let result = run(&partition, &body, SearchSpec::default()).unwrap();
        assert_eq!((result.total, result.aggregations[0].count), (total, seen), "{limit}");
        assert_eq!(result.terminated_early(), total < 3000, "{limit}");
        assert_eq!(ids_of(&partition, &result)[0] as u64, 2 * total - 1, "{limit}");
    }
}

#[test]
fn track_scores_gives_the_best_score_under_any_sort() {
    let (partition, query) = (hardware(), json!({ "match": { "label": "bolt cutter" } }));
    let best =
        run(&partition, &json!({ "query": query }), SearchSpec::default()).unwrap().hits[0].score;
    let body = json!({ "query": query, "sort": "stock", "track_scores": true });
    let sorted = run(&partition, &body, SearchSpec::default()).unwrap();
    assert!(sorted.hits[0].score < best);
    assert_eq!(sorted.max_score, best);
}
