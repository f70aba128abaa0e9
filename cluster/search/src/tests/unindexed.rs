//! Tests that a search is rejected if it depends on a field that documents have but the index
//! lacks.

use std::sync::atomic::AtomicBool;

use pawl_proto::{Query, SearchSpec};
use serde_json::{Value, json};

use super::TestPartition;
use super::options::{assert_finds, assert_rejects, find_with, partition};
use crate::ParsedSearch;

/// Creates a partition in which `site.area` has the given mapping.
fn farms(area: Value) -> TestPartition {
    let site = json!({ "properties": { "town": { "type": "keyword" }, "area": area } });
    partition(
        json!({ "crop": { "type": "text" }, "site": site }),
        json!([{ "crop": "rye", "site": { "area": { "acres": 4 } } }, { "site": { "town": "ely" } }]),
    )
}

/// Queries that name `site.area`, a path inside it or a pattern for it, or test whether its parent
/// exists.
fn naming_area() -> Vec<Value> {
    let mut queries = Vec::new();
    for path in ["site.area", "site.area.acres"] {
        for kind in ["term", "prefix", "wildcard", "match", "match_phrase"] {
            queries.push(json!({ kind: { path: "4" } }));
        }
        queries.push(json!({ "terms": { path: [] } }));
        queries.push(json!({ "range": { path: { "gt": 1 } } }));
        queries.push(json!({ "match": { path: { "query": "4", "lenient": true } } }));
    }
    for name in ["site.area", "site.area.acres", "site.*", "s*", "site.area.a*", "*area"] {
        queries.push(json!({ "exists": { "field": name } }));
        for kind in ["multi_match", "query_string", "simple_query_string"] {
            queries
                .push(json!({ kind: { "query": "4", "fields": ["crop", name], "lenient": true } }));
        }
        for text in ["4", "4*", "*", ">1", "\"4 5\"", "4~0"] {
            let text = format!("{}:{text}", name.replace('*', "\\*"));
            queries.push(json!({ "query_string": { "query": text, "lenient": true } }));
        }
    }
    queries.push(json!({ "exists": { "field": "site" } }));
    queries.push(json!({ "query_string": { "query": "_exists_:site" } }));
    queries.into_iter().map(|query| json!({ "bool": { "must_not": query } })).collect()
}

/// Queries that do not depend on `site.area`, with their matches.
fn avoiding_area() -> [(Value, &'static [usize]); 6] {
    [
        (json!({ "query_string": { "query": "crop:rye" } }), &[0]),
        (json!({ "query_string": { "query": "*" } }), &[0, 1]),
        (json!({ "multi_match": { "query": "ely", "fields": ["c*", "site.t*"] } }), &[1]),
        (json!({ "exists": { "field": "site.town" } }), &[1]),
        (json!({ "exists": { "field": "site.are" } }), &[]),
        (json!({ "exists": { "field": "site.areas*" } }), &[]),
    ]
}

fn for_write() -> SearchSpec {
    SearchSpec { is_for_write: Some(true), ..SearchSpec::default() }
}

#[test]
fn no_search_reaches_an_unsearchable_field() {
    let partition = farms(json!({ "type": "unsearchable", "reason": "it was a shape" }));
    let rejection = "[site.area] cannot be searched: it was a shape";
    let by_default = ["multi_match", "query_string", "simple_query_string"]
        .map(|kind| json!({ kind: { "query": "rye" } }));
    for query in naming_area().into_iter().chain(by_default) {
        assert_rejects(&partition, json!({ "query": query }), rejection);
        assert_rejects(&partition, json!({ "post_filter": query }), rejection);
        let spec = SearchSpec { body: "{}".into(), ..SearchSpec::default() };
        let filtered =
            Query { spec, filters: json!([query]).to_string().into(), partition_ordinal: 0 };
        let run = ParsedSearch::run(
            &filtered,
            "i",
            &partition.mapping(),
            &partition.snapshot,
            &AtomicBool::new(false),
        );
        assert!(run.is_err_and(|error| error.to_string().contains(rejection)), "{query}");
    }
    for path in ["site.area", "site.area.acres"] {
        assert_rejects(
            &partition,
            json!({ "sort": { path: { "unmapped_type": "long" } } }),
            rejection,
        );
        let sum = json!({ "a": { "sum": { "field": path } } });
        assert_rejects(&partition, json!({ "aggs": sum }), rejection);
        let outer = json!({ "b": { "terms": { "field": "site.town" }, "aggs": sum } });
        assert_rejects(&partition, json!({ "aggs": outer }), rejection);
    }
    avoiding_area().into_iter().for_each(|(query, ids)| assert_finds(&partition, query, ids));
}

#[test]
fn only_the_query_of_a_write_may_not_name_a_disabled_object() {
    let partition = farms(json!({ "enabled": false }));
    for query in naming_area() {
        let rejection = find_with(&partition, &query, for_write()).expect_err(&query.to_string());
        assert!(rejection.contains("the object [site.area] has [enabled: false]"), "{rejection}");
        assert!(find_with(&partition, &query, SearchSpec::default()).is_ok(), "{query}");
    }
    let anywhere = (json!({ "query_string": { "query": "rye" } }), &[0][..]);
    for (query, ids) in avoiding_area().into_iter().chain([anywhere]) {
        assert_eq!(find_with(&partition, &query, for_write()).as_deref(), Ok(ids), "{query}");
    }
}

#[test]
fn a_write_to_a_disabled_index_may_only_query_its_metadata() {
    let mut partition =
        TestPartition { declared: json!({ "enabled": false }), ..TestPartition::default() };
    partition.write([(0, json!({ "crop": "rye" })), (1, json!({}))]);
    let without_crop = json!({ "bool": { "must_not": { "exists": { "field": "crop" } } } });
    assert!(find_with(&partition, &without_crop, for_write()).unwrap_err().contains("[crop]"));
    assert_eq!(find_with(&partition, &json!({ "term": { "_id": 1 } }), for_write()), Ok(vec![1]));
    assert_eq!(
        find_with(&partition, &json!({ "term": { "_type": "_doc" } }), for_write()),
        Ok(vec![0, 1])
    );
}

#[test]
fn exists_finds_a_binary_value_only_if_it_is_stored() {
    let photo =
        |is_stored| json!({ "properties": { "photo": { "type": "binary", "store": is_stored } } });
    let partition = partition(
        json!({ "front": photo(true), "back": photo(false) }),
        json!([{}, { "front": { "photo": "YQ==" }, "back": { "photo": "YQ==" } }]),
    );
    for (name, ids) in
        [("front", &[1][..]), ("front.photo", &[1]), ("back", &[]), ("back.photo", &[])]
    {
        assert_finds(&partition, json!({ "exists": { "field": name } }), ids);
    }
}

#[test]
fn exists_finds_a_stored_incompatible_value_unless_the_mapping_ignores_it() {
    let partition = partition(
        json!({
            "box": { "properties": { "size": { "type": "long" }, "lid": { "type": "object" } } },
            "lenient": { "type": "long", "ignore_malformed": true },
            "short": { "type": "keyword", "ignore_above": 1 },
        }),
        json!([
            { "box": { "size": 4 }, "lenient": 4, "short": "S" },
            { "box": { "size": "XL" }, "lenient": "XL", "short": "XL" },
            { "box": "small" },
            { "box": { "lid": "none" } },
            {},
        ]),
    );
    for (name, ids) in [
        ("box.size", &[0, 1][..]),
        ("box.*", &[0, 1, 3]),
        ("box", &[0, 1, 2, 3]),
        ("lenient", &[0]),
        ("short", &[0]),
    ] {
        assert_finds(&partition, json!({ "exists": { "field": name } }), ids);
    }
}
