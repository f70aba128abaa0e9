//! Fields that documents have and the index does not: a search that depends on one is refused.

use std::sync::atomic::AtomicBool;

use pawl_proto::{Query, Question};
use serde_json::{Value, json};

use super::Lane;
use super::options::{assert_finds, assert_refuses, find_with, lane};
use crate::Request;

/// `site.area` has the given mapping.
fn farms(area: Value) -> Lane {
    let site = json!({ "properties": { "town": { "type": "keyword" }, "area": area } });
    lane(
        json!({ "crop": { "type": "text" }, "site": site }),
        json!([{ "crop": "rye", "site": { "area": { "acres": 4 } } }, { "site": { "town": "ely" } }]),
    )
}

/// Queries that name `site.area`, a path inside it or a pattern for it, or ask if its parent exists.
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

fn for_write() -> Question {
    Question { is_for_write: Some(true), ..Question::default() }
}

#[test]
fn no_search_reaches_an_unsearchable_field() {
    let lane = farms(json!({ "type": "unsearchable", "reason": "it was a shape" }));
    let refusal = "[site.area] cannot be searched: it was a shape";
    let by_default = ["multi_match", "query_string", "simple_query_string"]
        .map(|kind| json!({ kind: { "query": "rye" } }));
    for query in naming_area().into_iter().chain(by_default) {
        assert_refuses(&lane, json!({ "query": query }), refusal);
        assert_refuses(&lane, json!({ "post_filter": query }), refusal);
        let question = Question { body: "{}".into(), ..Question::default() };
        let filtered = Query { question, filters: json!([query]).to_string().into(), rank: 0 };
        let run =
            Request::run(&filtered, "i", &lane.mapping(), &lane.view, &AtomicBool::new(false));
        assert!(run.is_err_and(|error| error.to_string().contains(refusal)), "{query}");
    }
    for path in ["site.area", "site.area.acres"] {
        assert_refuses(&lane, json!({ "sort": { path: { "unmapped_type": "long" } } }), refusal);
        let sum = json!({ "a": { "sum": { "field": path } } });
        assert_refuses(&lane, json!({ "aggs": sum }), refusal);
        let outer = json!({ "b": { "terms": { "field": "site.town" }, "aggs": sum } });
        assert_refuses(&lane, json!({ "aggs": outer }), refusal);
    }
    avoiding_area().into_iter().for_each(|(query, ids)| assert_finds(&lane, query, ids));
}

#[test]
fn only_the_query_of_a_write_may_not_name_a_disabled_object() {
    let lane = farms(json!({ "enabled": false }));
    for query in naming_area() {
        let refusal = find_with(&lane, &query, for_write()).expect_err(&query.to_string());
        assert!(refusal.contains("the object [site.area] has [enabled: false]"), "{refusal}");
        assert!(find_with(&lane, &query, Question::default()).is_ok(), "{query}");
    }
    let anywhere = (json!({ "query_string": { "query": "rye" } }), &[0][..]);
    for (query, ids) in avoiding_area().into_iter().chain([anywhere]) {
        assert_eq!(find_with(&lane, &query, for_write()).as_deref(), Ok(ids), "{query}");
    }
}

#[test]
fn a_write_to_a_disabled_index_may_only_query_its_metadata() {
    let mut lane = Lane { declared: json!({ "enabled": false }), ..Lane::default() };
    lane.write([(0, json!({ "crop": "rye" })), (1, json!({}))]);
    let without_crop = json!({ "bool": { "must_not": { "exists": { "field": "crop" } } } });
    assert!(find_with(&lane, &without_crop, for_write()).unwrap_err().contains("[crop]"));
    assert_eq!(find_with(&lane, &json!({ "term": { "_id": 1 } }), for_write()), Ok(vec![1]));
    assert_eq!(
        find_with(&lane, &json!({ "term": { "_type": "_doc" } }), for_write()),
        Ok(vec![0, 1])
    );
}

#[test]
fn exists_is_refused_for_a_field_that_is_only_stored() {
    let lane = lane(json!({ "photo": { "type": "binary" } }), json!([{ "photo": "YQ==" }]));
    assert_refuses(&lane, json!({ "query": { "exists": { "field": "photo" } } }), "[photo]");
}

#[test]
fn exists_on_an_object_is_refused_if_a_stored_field_in_it_is_not_indexed() {
    let photo =
        |is_stored| json!({ "properties": { "photo": { "type": "binary", "store": is_stored } } });
    let lane = lane(json!({ "front": photo(true), "back": photo(false) }), json!([{}]));
    assert_refuses(&lane, json!({ "query": { "exists": { "field": "front" } } }), "[front.photo]");
    assert_finds(&lane, json!({ "exists": { "field": "back" } }), &[]);
}

#[test]
fn exists_finds_a_stored_misfit_unless_the_mapping_asks_to_leave_it_out() {
    let lane = lane(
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
        assert_finds(&lane, json!({ "exists": { "field": name } }), ids);
    }
}
