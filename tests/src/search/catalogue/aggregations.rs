//! Generated aggregations of the catalogue whose results are exact.

use rand::RngExt;
use serde_json::{Value, json};

use super::queries::{leaf, variant_query};
use super::spelt_point;
use crate::Rng;
use crate::search::queries::pick;

const ZONES: [&str; 5] =
    ["UTC", "Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe", "+05:45"];
const BUCKETS: [fn(&mut Rng) -> Value; 7] =
    [date_histogram, histogram, ranges, filters, nested, composite, terms];

/// Generates a bucket aggregation of the `number`th kind.
pub(super) fn bucket(rng: &mut Rng, number: usize) -> Value {
    let mut aggregation = BUCKETS[number % BUCKETS.len()](rng);
    if aggregation.get("aggs").is_none() && rng.random_bool(0.6) {
        aggregation["aggs"] = json!({ "inner": metric(rng) });
    }
    aggregation
}

pub(super) fn metric(rng: &mut Rng) -> Value {
    let number = pick(rng, &["cost", "sold", "scores", "extra.width"]);
    let choices = [
        json!({ "stats": { "field": pick(rng, &[number, "added"]) } }),
        json!({ "extended_stats": { "field": number, "sigma": 1.5, "missing": 2 } }),
        json!({ "value_count": { "field": pick(rng, &[number, "tags", "maker", "place"]) } }),
        // These have so few values that the count is exact on both sides.
        json!({ "cardinality": { "field": pick(rng, &["tags", "maker", "scores", "shop"]) } }),
        json!({ "max": { "field": pick(rng, &["checked", "cost"]) } }),
        json!({ "top_hits": { "size": 2, "sort": [{ "price": "desc" }, "number"], "_source": ["name"], "docvalue_fields": ["brand"] } }),
    ];
    pick(rng, &choices)
}

fn date_histogram(rng: &mut Rng) -> Value {
    let mut options = json!({ "field": pick(rng, &["added", "added", "checked"]), "time_zone": pick(rng, &ZONES), "min_doc_count": pick(rng, &[0, 0, 2]) });
    match rng.random_bool(0.7) {
        true => {
            options["calendar_interval"] =
                pick(rng, &["day", "1w", "month", "quarter", "1y"]).into()
        }
        false => options["fixed_interval"] = pick(rng, &["36h", "10d"]).into(),
    }
    match rng.random_range(0..6) {
        0 => options["offset"] = "+6h".into(),
        1 => options["format"] = "yyyy-MM-dd HH:mm".into(),
        2 => options["extended_bounds"] = json!({ "min": "2023-11-20", "max": "2025-01-10" }),
        3 => options["keyed"] = true.into(),
        _ => {}
    }
    json!({ "date_histogram": options })
}

fn histogram(rng: &mut Rng) -> Value {
    let (field, interval) = pick(rng, &[("cost", 37.5), ("sold", 250.0), ("scores", 2.0)]);
    let mut options =
        json!({ "field": field, "interval": interval, "min_doc_count": pick(rng, &[0, 1]) });
    match rng.random_range(0..5) {
        0 => options["offset"] = 0.5.into(),
        1 => options["missing"] = 3.into(),
        2 => options["order"] = json!({ "_count": "desc" }),
        _ => {}
    }
    json!({ "histogram": options })
}

fn ranges(rng: &mut Rng) -> Value {
    let (keyed, split) = (rng.random_bool(0.3), rng.random_range(1..200));
    let numbers =
        json!([{ "to": split }, { "from": split, "to": 300.5, "key": "middle" }, { "from": 2 }]);
    // OpenSearch miscounts distances unless their ranges ascend.
    let distances =
        json!([{ "to": split }, { "from": split, "to": 300.5, "key": "middle" }, { "from": 250 }]);
    let dates =
        json!([{ "to": "2024-03-31||/M" }, { "from": "2024-03-31", "to": "2024-03-31||+7M" }]);
    let choices = [
        json!({ "range": { "field": pick(rng, &["cost", "sold", "scores"]), "ranges": numbers, "keyed": keyed } }),
        json!({ "date_range": { "field": "added", "ranges": dates, "time_zone": pick(rng, &ZONES), "keyed": keyed } }),
        json!({ "ip_range": { "field": "client", "ranges": [{ "mask": "10.1.0.0/20" }, { "from": "10.2.5.0" }], "keyed": keyed } }),
        json!({ "geo_distance": { "field": "place", "origin": spelt_point(rng).as_array().map_or(json!("50, 12"), |it| json!(it)), "unit": "km", "ranges": distances } }),
    ];
    pick(rng, &choices)
}

fn filters(rng: &mut Rng) -> Value {
    let choices = [
        json!({ "filter": leaf(rng) }),
        json!({ "filters": { "filters": { "one": leaf(rng), "two": leaf(rng) }, "other_bucket": true } }),
        json!({ "filters": { "filters": [leaf(rng), leaf(rng)] } }),
        json!({ "missing": { "field": pick(rng, &["maker", "sold", "tags"]) } }),
        json!({ "global": {} }),
    ];
    pick(rng, &choices)
}

fn nested(rng: &mut Rng) -> Value {
    let back = json!({ "products": { "reverse_nested": {}, "aggs": { "inner": metric(rng) } } });
    let stock = json!({ "nested": { "path": "variants.stock" }, "aggs": { "count": { "sum": { "field": "variants.stock.count" } } } });
    let choices = [
        json!({ "terms": { "field": "variants.colour" }, "aggs": back }),
        json!({ "filter": variant_query(rng), "aggs": { "prices": { "stats": { "field": "variants.price" } }, "stock": stock } }),
        json!({ "histogram": { "field": "variants.size", "interval": 5 } }),
    ];
    json!({ "nested": { "path": "variants" }, "aggs": { "inner": pick(rng, &choices) } })
}

fn composite(rng: &mut Rng) -> Value {
    let order = pick(rng, &["asc", "desc"]);
    let second = [
        json!({ "date_histogram": { "field": "added", "calendar_interval": "month", "time_zone": pick(rng, &ZONES) } }),
        json!({ "histogram": { "field": "price", "interval": 100, "order": order } }),
        json!({ "terms": { "field": "sold" } }),
    ];
    let first = json!({ "terms": { "field": pick(rng, &["maker", "tags"]), "order": order, "missing_bucket": rng.random_bool(0.5) } });
    let mut options = json!({ "size": pick(rng, &[5, 40]), "sources": [{ "first": first }, { "second": pick(rng, &second) }] });
    if rng.random_bool(0.4) {
        options["after"] = json!({ "first": "muller", "second": 200 });
    }
    json!({ "composite": options })
}

/// Its large `shard_size` makes every count exact. OpenSearch gives the name of the index as the
/// key of a `constant_keyword`, so that field is left out.
fn terms(rng: &mut Rng) -> Value {
    let mut options =
        json!({ "field": pick(rng, &["maker", "extra.room_label", "tags"]), "shard_size": 10_000 });
    if rng.random_bool(0.5) {
        options[pick(rng, &["include", "exclude"])] = "[tL].*[1e]".into();
    }
    json!({ "terms": options })
}
