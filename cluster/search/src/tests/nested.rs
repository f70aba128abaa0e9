//! Nested documents, against a model that reads the sources.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{TestPartition, config};

fn partition() -> TestPartition {
    let parts = json!({ "type": "nested", "properties": { "n": { "type": "long" } } });
    let lines =
        json!({ "type": "nested", "properties": { "k": { "type": "keyword" }, "parts": parts } });
    TestPartition {
        declared: json!({ "properties": { "id": { "type": "long" }, "lines": lines } }),
        ..TestPartition::default()
    }
}

fn sources(partition: &TestPartition) -> Vec<Value> {
    let mut sources: Vec<Value> = partition
        .documents
        .values()
        .map(|it| serde_json::from_slice(&it.source).unwrap())
        .collect();
    sources.sort_by_key(|source| source["id"].as_u64());
    sources
}

/// The number of parts with `n` of at least 2, in the lines with the key `a`.
fn count_parts(source: &Value) -> usize {
    let lines = source["lines"].as_array().unwrap().iter().filter(|line| line["k"] == "a");
    lines
        .flat_map(|line| line["parts"].as_array().unwrap())
        .filter(|part| part["n"].as_i64() >= Some(2))
        .count()
}

/// Scores each document by [`count_parts`].
fn query() -> Value {
    let parts = json!({ "path": "lines.parts", "query": { "range": { "lines.parts.n": { "gte": 2 } } }, "score_mode": "sum" });
    let line = json!({ "bool": { "filter": { "term": { "lines.k": "a" } }, "must": { "nested": parts } } });
    json!({ "nested": { "path": "lines", "query": line, "score_mode": "sum" } })
}

fn assert_matches_model(partition: &TestPartition) {
    let mut expected = sources(partition);
    expected.retain(|source| count_parts(source) > 0);
    let body = json!({ "query": query(), "sort": ["id"], "track_scores": true });
    let (hits, total) = partition.page(&body, 10_000, u64::MAX, None);
    let scores: Vec<_> = hits.iter().map(|hit| hit.score.unwrap() as usize).collect();
    assert_eq!(total, expected.len() as u64);
    assert_eq!(scores, Vec::from_iter(expected.iter().map(count_parts)));
}

fn change() -> impl Strategy<Value = (usize, Value)> {
    let line = ("[ab]", prop::collection::vec(0..4, 0..3)).prop_map(|(k, parts)| json!({ "k": k, "parts": Vec::from_iter(parts.iter().map(|n| json!({ "n": n }))) }));
    let lines = prop::option::weighted(0.8, prop::collection::vec(line, 0..3));
    (0..25_usize, lines).prop_map(|(id, lines)| {
        (id, lines.map_or(Value::Null, |it| json!({ "id": id, "lines": it })))
    })
}

proptest! {
    #![proptest_config(config(20))]

    #[test]
    fn children_stay_with_their_parents_through_updates_and_merges(
        batches in prop::collection::vec(prop::collection::vec(change(), 1..6), 1..30),
    ) {
        let mut partition = partition();
        for changes in batches {
            partition.write(changes);
            partition.merge();
            assert_matches_model(&partition);
        }
    }
}

#[test]
fn the_children_of_one_parent_may_span_several_windows() {
    let mut partition = partition();
    let document = |id: usize| {
        let count = if id % 1000 == 7 { 4500 } else { id % 3 };
        let line = |at: usize| json!({ "k": if (id + at).is_multiple_of(3) { "b" } else { "a" }, "parts": [{ "n": (id + at) % 4 }] });
        (id, json!({ "id": id, "lines": Vec::from_iter((0..count).map(line)) }))
    };
    partition.write((0..4200).map(document));
    assert_matches_model(&partition);
    partition.write((0..4200).filter(|id| id % 5 > 1).map(|id| (id, Value::Null)));
    assert_matches_model(&partition);
}
