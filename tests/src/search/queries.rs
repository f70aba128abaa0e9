//! Generated searches of the orders, with the basic queries and aggregations.

use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::INDEX;
use super::corpus::{self, STATUSES, time, word, words};
use crate::Rng;

/// The number of kinds of query that [`query`] generates.
const QUERY_KINDS: usize = 24;

pub(super) fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices.choose(rng).expect("there is a choice").clone()
}

/// Generates the `number`th search, cycling through the kinds of query. The last sort key is a
/// unique field, so that the order of the hits is fully determined.
pub(super) fn search(rng: &mut Rng, number: usize) -> Value {
    let mut sort: Vec<Value> = (0..rng.random_range(0..3)).map(|_| sort_key(rng)).collect();
    sort.push(json!({ "number": pick(rng, &["asc", "desc"]) }));
    if rng.random_bool(0.4) {
        sort.insert(0, "_score".into());
    }
    // When OpenSearch need not count every match, it can skip some that tie on the first key.
    let count_limit = if sort.len() > 1 && sort[0] != "_score" { json!(true) } else { json!(500) };
    let mut body = json!({
        "query": query(rng, number % QUERY_KINDS, 0),
        "sort": sort,
        "from": pick(rng, &[0, 0, 0, 7, 300]),
        "size": pick(rng, &[10, 10, 1, 60]),
        "track_total_hits": pick(rng, &[json!(true), json!(true), count_limit]),
        "version": true,
        "_source": pick(rng, &[json!(true), json!(["buyer.*", "price"]), json!({ "excludes": ["b*"] })]),
    });
    if rng.random_bool(0.5) {
        body["aggs"] = json!({ "groups": terms(rng, true), "value": metric(rng) });
    }
    body
}

fn sort_key(rng: &mut Rng) -> Value {
    let order = pick(rng, &["asc", "desc"]);
    let fields = [
        "status",
        "seller",
        "tags",
        "quantity",
        "sizes",
        "price",
        "weight",
        "tax",
        "urgent",
        "at",
        "due",
        "client",
        "title.raw",
        "buyer.city",
        "note.keyword",
        "rank",
    ];
    match pick(rng, &fields) {
        "quantity" => {
            json!({ "quantity": { "order": order, "missing": pick(rng, &["_first", "_last", "40"]) } })
        }
        "seller" => {
            json!({ "seller": { "order": order, "missing": pick(rng, &["_first", "_last", "shop-3x"]) } })
        }
        "sizes" => json!({ "sizes": { "order": order, "mode": pick(rng, &["min", "max"]) } }),
        field => json!({ field: order }),
    }
}

/// A field and a value that some document is likely to have.
fn field_and_value(rng: &mut Rng) -> (&'static str, Value) {
    let document = corpus::document(rng.random_range(0..1000));
    let fields = [
        "status", "seller", "quantity", "price", "weight", "tax", "urgent", "at", "due", "client",
        "rank",
    ];
    match rng.random_range(0..7) {
        0 => ("tags", format!("t{}", rng.random_range(0..30)).into()),
        1 => ("buyer.city", word(rng, 100).into()),
        2 => ("title.raw", document["title"].clone()),
        _ => fields
            .sample(rng, fields.len())
            .find_map(|it| Some((*it, document.get(*it)?.clone())))
            .expect("some fields are in every document"),
    }
}

fn range(rng: &mut Rng) -> Value {
    let (low, high) = (pick(rng, &["gt", "gte"]), pick(rng, &["lt", "lte"]));
    let (from, day) = (rng.random_range(0..80), time(rng).strftime("%Y-%m-%d").to_string());
    let (field, bounds) = match rng.random_range(0..10) {
        0 => ("quantity", json!({ low: f64::from(from) + 0.5, high: from + 12 })),
        1 => ("sizes", json!({ low: 30 + from / 8 })),
        2 => (
            pick(rng, &["price", "weight"]),
            json!({ low: f64::from(from) + 0.1, high: format!("{}.3", 4 * from) }),
        ),
        3 => ("tax", json!({ high: f64::from(from) / 4.0 })),
        4 => {
            ("at", json!({ low: format!("{day}||-1M/{}", pick(rng, &["d", "w", "M"])), high: day }))
        }
        5 => (
            "at",
            json!({ low: day, high: format!("{day}||+3d/d"), "time_zone": pick(rng, &["Asia/Tokyo", "-03:30"]) }),
        ),
        6 => ("due", json!({ low: day, high: "now+1y/y", "format": "yyyy-MM-dd" })),
        7 => ("client", json!({ low: format!("10.1.{}.7", from / 2), high: "10.2.9.7" })),
        8 => ("seller", json!({ low: format!("shop-{from}"), high: "shop-8" })),
        _ => ("buyer.tier", json!({ low: 1 })),
    };
    json!({ "range": { field: bounds } })
}

fn lucene_text(rng: &mut Rng) -> String {
    let [a, b, c] = [(); 3].map(|()| word(rng, 300));
    let (status, amount) = (pick(rng, &STATUSES), rng.random_range(0..90));
    pick(
        rng,
        &[
            format!("{a} {b} {c}"),
            format!("{a} AND {b} OR {c}"),
            format!("+{a} -{b} {c}^3"),
            format!("title:({a} OR {b}) AND NOT body:{c}"),
            format!("\"{a} {b}\"~2 || status:\"{status}\""),
            format!("quantity:[{amount} TO 95}} && {a}"),
            format!("price:<={amount}.5 seller:shop\\-1?"),
            format!("title:{}* -_exists_:weight", a.to_uppercase()),
            format!("NOT status:\"{status}\" AND buyer.\\*:* AND at:[2024-03-01 TO *]"),
            format!("!{a}"),
        ],
    )
}

fn simple_text(rng: &mut Rng) -> String {
    let [a, b, c] = [(); 3].map(|()| word(rng, 300));
    pick(
        rng,
        &[
            format!("{a} {b}"),
            format!("{a} + {b} | {c}"),
            format!("{a} + ({b} | {c}*)"),
            format!("\"{a} {b}\"~1 + -{c}"),
            format!("({a} \"{b} -{c}"),
        ],
    )
}

fn query(rng: &mut Rng, kind: usize, depth: usize) -> Value {
    let clauses = |rng: &mut Rng, max_clauses| {
        let one = |rng: &mut Rng| {
            // The last four kinds are compound queries. Omit them below the top level, to limit the
            // depth.
            let kind = rng.random_range(0..if depth == 0 { QUERY_KINDS } else { QUERY_KINDS - 4 });
            query(rng, kind, depth + 1)
        };
        (0..rng.random_range(0..=max_clauses)).map(|_| one(rng)).collect::<Vec<_>>()
    };
    let (operator, count) = (pick(rng, &["or", "and"]), rng.random_range(1..5));
    let fields =
        pick(rng, &[json!(["body"]), json!(["title^2", "body"]), json!(["t*e", "note", "codes"])]);
    match kind {
        0 => json!({ "match_all": { "boost": count } }),
        1 => {
            json!({ "ids": { "values": (0..30).map(|_| rng.random_range(0..120_000)).collect::<Vec<_>>() } })
        }
        2 | 3 => {
            let (field, value) = field_and_value(rng);
            json!({ "term": { field: value } })
        }
        4 => json!({ "term": { "body": { "value": word(rng, 2000), "boost": 2 } } }),
        5 => pick(
            rng,
            &[
                json!({ "terms": { "seller": [format!("shop-{count}"), "shop-70", "none"] } }),
                json!({ "terms": { "quantity": [count, "17", 40] } }),
                json!({ "terms": { "client": ["10.3.0.0/21", "10.0.1.7"] } }),
            ],
        ),
        6 => {
            json!({ "terms": { "tags": { "index": INDEX, "id": rng.random_range(0..99).to_string(), "path": "tags" } } })
        }
        7 | 8 => range(rng),
        9 => {
            json!({ "exists": { "field": pick(rng, &["tags", "buyer", "note", "due", "audit", "none", "we*"]) } })
        }
        10 => {
            json!({ "prefix": { pick(rng, &["title", "title.raw", "buyer.city"]): word(rng, 20) } })
        }
        11 => pick(
            rng,
            &[
                json!({ "wildcard": { "seller": format!("sh?p-*{count}") } }),
                json!({ "wildcard": { "body": "*çé?e*" } }),
                json!({ "wildcard": { "status": { "value": "IN*", "case_insensitive": true } } }),
            ],
        ),
        12 => {
            json!({ "match": { "body": { "query": words(rng, count, 2000).to_uppercase(), "operator": operator } } })
        }
        13 => {
            json!({ "match": { "body": { "query": words(rng, 5, 200), "minimum_should_match": pick(rng, &["2", "-40%", "3<50%"]) } } })
        }
        14 => json!({ "match": { "codes": format!("A-{count} a-1 b/7") } }),
        15 => {
            json!({ "match_phrase": { "body": { "query": words(rng, 2 + count / 4, 30), "slop": pick(rng, &[0, 0, 1, 3]) } } })
        }
        16 => json!({ "multi_match": {
            "query": words(rng, 2, 100),
            "fields": fields,
            "type": pick(rng, &["best_fields", "most_fields", "phrase"]),
            "operator": operator,
        }}),
        17 | 18 => {
            json!({ "query_string": { "query": lucene_text(rng), "fields": fields, "default_operator": operator } })
        }
        19 => {
            json!({ "simple_query_string": { "query": simple_text(rng), "fields": fields, "default_operator": operator } })
        }
        20 => {
            json!({ "constant_score": { "filter": { "bool": { "should": clauses(rng, 2) } }, "boost": 1.5 } })
        }
        21 => {
            json!({ "bool": { "should": clauses(rng, 4), "minimum_should_match": rng.random_range(0..3) } })
        }
        _ => {
            json!({ "bool": { "must": clauses(rng, 1), "filter": clauses(rng, 1), "should": clauses(rng, 2), "must_not": clauses(rng, 1) } })
        }
    }
}

fn metric(rng: &mut Rng) -> Value {
    let field = pick(rng, &["quantity", "sizes", "price", "weight", "tax", "rank"]);
    match pick(rng, &["min", "max", "sum", "avg"]) {
        method @ ("min" | "max") if rng.random_bool(0.3) => {
            json!({ method: { "field": pick(rng, &["at", "due"]) } })
        }
        method if rng.random_bool(0.2) => json!({ method: { "field": field, "missing": 3 } }),
        method => json!({ method: { "field": field } }),
    }
}

/// Generates a terms aggregation. Its large `shard_size` makes every count exact.
fn terms(rng: &mut Rng, is_outermost: bool) -> Value {
    let fields = [
        "status",
        "tags",
        "urgent",
        "buyer.tier",
        "sizes",
        "seller",
        "quantity",
        "due",
        "client",
        "tax",
        "note.keyword",
    ];
    let field = pick(rng, &fields[..if is_outermost { fields.len() } else { 5 }]);
    let orders = [
        json!({ "_count": "desc" }),
        json!({ "_count": "asc" }),
        json!({ "_key": "desc" }),
        json!({ "most": "desc" }),
    ];
    let mut terms = json!({
        "terms": { "field": field, "size": pick(rng, &[3, 10, 50]), "shard_size": 10_000, "order": pick(rng, &orders) },
        "aggs": { "most": { "max": { "field": "number" } }, "value": metric(rng) },
    });
    match (field, rng.random_range(0..4)) {
        ("seller" | "tags", 0) => terms["terms"]["missing"] = "t1".into(),
        ("status", 0) => terms["terms"]["exclude"] = json!(["paid"]),
        (_, 1) => terms["terms"]["min_doc_count"] = 4.into(),
        (_, 2) if is_outermost && fields[..5].contains(&field) => {
            terms["aggs"]["inner"] = self::terms(rng, false)
        }
        _ => {}
    }
    terms
}
