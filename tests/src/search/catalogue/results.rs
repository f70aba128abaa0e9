//! Generated searches of the catalogue: a query, and the options that shape its results.

use rand::RngExt;
use serde_json::{Value, json};

use super::queries::{self, TEXTUAL, variant_query};
use super::text::Language;
use super::{COLOURS, aggregations, repeat, spelt_point};
use crate::Rng;
use crate::search::queries::pick;

/// Generates the `number`th search, cycling through the kinds of query and of option. The last sort
/// key is a unique field, so that the order of the hits is fully determined.
pub(in crate::search) fn search(rng: &mut Rng, number: usize) -> Value {
    let mut sort = repeat(rng, 1, sort_key);
    sort.push(json!({ "number": pick(rng, &["asc", "desc"]) }));
    if rng.random_bool(0.6) {
        sort.insert(0, "_score".into());
    }
    let mut body = json!({
        "query": queries::query(rng, number),
        "sort": sort,
        "size": pick(rng, &[10, 3, 30]),
        "from": pick(rng, &[0, 0, 0, 5]),
        "track_total_hits": true,
        "_source": ["number", "name"],
    });
    // The number of options has no factor in common with the number of kinds of query.
    match number % 11 {
        0 | 1 => highlight(rng, &mut body),
        2 => inner_hits(rng, &mut body),
        3 => collapse(rng, &mut body),
        4 => fields(rng, &mut body),
        5 => name_queries(rng, &mut body),
        6 => body["min_score"] = pick(rng, &[0.777, 2.345]).into(),
        _ => {
            body["aggs"] = json!({ "first": aggregations::bucket(rng, number), "second": aggregations::metric(rng) })
        }
    }
    // OpenSearch sometimes undercounts the matches when it skips documents by such a sort key. An
    // aggregation makes it visit them all.
    let options = body["sort"][0].as_object().and_then(|key| key.values().next());
    let is_converted =
        options.is_some_and(|it| it.get("nested").or(it.get("numeric_type")).is_some());
    if is_converted && body["aggs"].is_null() {
        body["aggs"] = json!({ "all": { "value_count": { "field": "number" } } });
    }
    body
}

/// OpenSearch has no median of nested values, and sorts a `wildcard` field in the wrong order. It
/// never responds if a hit of a descending sort by a `date_nanos` has no value.
fn sort_key(rng: &mut Rng) -> Value {
    let (order, mode) =
        (pick(rng, &["asc", "desc"]), pick(rng, &["min", "max", "sum", "avg", "median"]));
    let variants = json!({ "path": "variants", "filter": { "term": { "variants.colour": pick(rng, &COLOURS) } } });
    let mut stock = variants.clone();
    stock["nested"] = json!({ "path": "variants.stock" });
    let choices = [
        json!({ pick(rng, &["maker", "cost", "extra.width"]): order }),
        json!({ "checked": "asc" }),
        json!({ "scores": { "order": order, "mode": mode } }),
        json!({ "checked": { "order": order, "numeric_type": "date" } }),
        json!({ "variants.size": { "order": order, "mode": pick(rng, &["min", "max", "sum", "avg"]), "nested": variants } }),
        json!({ "variants.colour": { "order": order, "nested": { "path": "variants" } } }),
        json!({ "variants.stock.count": { "order": order, "mode": pick(rng, &["min", "max", "sum"]), "nested": stock } }),
        json!({ "_geo_distance": { "place": spelt_point(rng), "order": order, "unit": "km" } }),
    ];
    pick(rng, &choices)
}

fn highlight(rng: &mut Rng, body: &mut Value) {
    let language = pick(rng, &Language::ALL);
    body["query"] = pick(rng, &TEXTUAL)(rng, language);
    let choices = [
        json!({}),
        json!({ "number_of_fragments": 0, "pre_tags": ["["], "post_tags": ["]"] }),
        json!({ "fragment_size": 40, "number_of_fragments": 20 }),
        json!({ "fragment_size": 0, "number_of_fragments": 20, "encoder": "html" }),
        json!({ "require_field_match": false, "no_match_size": 25 }),
    ];
    body["highlight"] = pick(rng, &choices);
    body["highlight"]["fields"] = json!({ language.field(): {}, "name": {} });
}

fn inner_hits(rng: &mut Rng, body: &mut Value) {
    let choices = [
        json!({}),
        json!({ "name": "best", "size": 2, "from": 1, "sort": [{ "variants.price": "desc" }], "_source": ["variants.colour"] }),
        json!({ "_source": false, "docvalue_fields": ["variants.size"], "highlight": { "fields": { "variants.note": {} } } }),
    ];
    let nested = match rng.random_bool(0.7) {
        true => {
            json!({ "path": "variants", "query": variant_query(rng), "inner_hits": pick(rng, &choices) })
        }
        false => {
            let stock = json!({ "path": "variants.stock", "query": { "term": { "variants.stock.store": "s1" } }, "inner_hits": {} });
            pick(
                rng,
                &[
                    json!({ "path": "variants", "query": { "nested": stock }, "inner_hits": {} }),
                    stock,
                ],
            )
        }
    };
    body["query"] = json!({ "bool": { "should": [body["query"].take(), { "nested": nested }] } });
}

fn collapse(rng: &mut Rng, body: &mut Value) {
    body["collapse"] = json!({ "field": pick(rng, &["brand", "sold", "extra.room_label"]) });
    if rng.random_bool(0.5) {
        body["collapse"]["inner_hits"] = json!({ "name": "others", "size": 2, "sort": [{ "price": "asc" }, "number"], "_source": ["price"] });
    }
}

fn fields(rng: &mut Rng, body: &mut Value) {
    let dates = json!({ "field": "added", "format": pick(rng, &["epoch_millis", "yyyy/MM/dd"]) });
    let nanos = json!({ "field": "checked", "format": "strict_date_optional_time_nanos" });
    let price = json!({ "field": "price", "format": "#,##0.0" });
    match rng.random_bool(0.5) {
        true => {
            body["fields"] = json!([
                "name", "maker", "text.d*", "cost", nanos, "scores", "extra.*", "client", dates
            ])
        }
        false => {
            body["docvalue_fields"] =
                json!(["tags", "maker", "price", price, nanos, "scores", "client", "place", dates])
        }
    }
}

fn name_queries(rng: &mut Rng, body: &mut Value) {
    let named = |name: &str, query: Value| json!({ "bool": { "must": query, "_name": name } });
    let clauses = [
        named("first", body["query"].take()),
        named("second", queries::leaf(rng)),
        json!({ "term": { "tags": { "value": "t0", "_name": "tagged" } } }),
    ];
    body["query"] = json!({ "bool": { "should": clauses } });
}
