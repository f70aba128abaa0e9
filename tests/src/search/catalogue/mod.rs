//! A generated product catalogue, with custom analysis, nested variants and the less common field
//! types, and generated searches of it.

mod aggregations;
mod queries;
mod results;
mod text;

use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

pub(super) use self::results::search;
use self::text::Language::{Chinese, English, German};
use super::corpus::{skewed, time};
use super::queries::pick;
use crate::Rng;

pub(super) const INDEX: &str = "pawl-catalogue";

const COLOURS: [&str; 6] = ["red", "blue", "green", "black", "white", "grey"];
const BRANDS: [&str; 8] = ["Müller", "MULLER", "Nørd", "Acme", "acme", "Éclat", "Oak & Co", "家乐"];
/// Places near the date line and a pole are among them.
const PLACES: [(f64, f64); 5] =
    [(52.5, 13.4), (48.1, 11.6), (39.9, 116.4), (-17.8, 179.5), (88.0, -40.0)];

/// The settings and the mapping.
pub(super) fn definition() -> Value {
    let analyzer =
        |tokenizer: &str, filters: &[&str]| json!({ "tokenizer": tokenizer, "filter": filters });
    let analysis = json!({
        "char_filter": { "ampersand": { "type": "mapping", "mappings": ["& => and"] } },
        "tokenizer": { "trigram": { "type": "ngram", "min_gram": 3, "max_gram": 3, "token_chars": ["letter"] } },
        "filter": {
            "starts": { "type": "edge_ngram", "min_gram": 2, "max_gram": 6 },
            "words": { "type": "synonym", "synonyms": ["sofa, couch", "lamp, light"] },
            "phrases": { "type": "synonym_graph", "synonyms": ["tv, television set", "ny, new york"] },
        },
        "analyzer": {
            "folded": analyzer("standard", &["lowercase", "asciifolding"]),
            "complete": analyzer("standard", &["lowercase", "starts"]),
            "trigrams": analyzer("trigram", &["lowercase"]),
            "with_words": analyzer("standard", &["lowercase", "words", "stop", "porter_stem"]),
            "with_phrases": analyzer("standard", &["lowercase", "phrases"]),
            "markup": { "char_filter": ["html_strip", "ampersand"], "tokenizer": "standard", "filter": ["lowercase"] },
        },
        "normalizer": { "plain": { "filter": ["lowercase", "asciifolding"] } },
    });
    let of_type = |name: &str| json!({ "type": name });
    let text = |analyzer: &str| json!({ "type": "text", "analyzer": analyzer });
    let mappings = json!({
        "numeric_detection": true,
        "dynamic_templates": [
            { "labels": { "path_match": "extra.*", "match": "*_label", "mapping": of_type("keyword") } },
            { "counts": { "match_mapping_type": "long", "mapping": of_type("integer") } },
        ],
        "properties": {
            "number": of_type("long"),
            "shop": { "type": "constant_keyword", "value": "north" },
            "name": { "type": "text", "copy_to": "all", "fields": {
                "complete": { "type": "text", "analyzer": "complete", "search_analyzer": "standard" },
                "trigrams": text("trigrams"),
                "raw": of_type("keyword"),
            }},
            "summary": { "type": "text", "copy_to": "all", "search_analyzer": "with_phrases", "analyzer": "standard" },
            "all": text("folded"),
            "html": text("markup"),
            "text": { "properties": {
                "en": { "type": "text", "analyzer": "english", "fields": { "synonyms": text("with_words") } },
                "de": { "type": "text", "analyzer": "german", "fields": { "folded": text("folded") } },
                "zh": { "type": "text", "analyzer": "cjk", "fields": { "single": text("standard") } },
            }},
            "brand": { "type": "keyword", "normalizer": "plain", "meta": { "source": "supplier" } },
            "maker": { "type": "alias", "path": "brand" },
            "path": { "type": "wildcard", "doc_values": true },
            "tags": of_type("keyword"),
            "price": of_type("double"),
            "cost": { "type": "alias", "path": "price" },
            "sold": of_type("integer"),
            "scores": of_type("long"),
            "added": of_type("date"),
            "checked": of_type("date_nanos"),
            "client": of_type("ip"),
            "place": of_type("geo_point"),
            "variants": { "type": "nested", "properties": {
                "colour": of_type("keyword"),
                "size": of_type("integer"),
                "price": of_type("double"),
                "note": text("english"),
                "stock": { "type": "nested", "properties": { "store": of_type("keyword"), "count": of_type("integer") } },
            }},
        },
    });
    json!({ "settings": { "analysis": analysis }, "mappings": mappings })
}

fn point(rng: &mut Rng) -> (f64, f64) {
    let (lat, lon) = pick(rng, &PLACES);
    let mut near =
        |degrees: f64| (degrees * 1e4 + f64::from(rng.random_range(-15_000..15_000))).round() / 1e4;
    let (lat, lon) = (near(lat), near(lon));
    (lat, if lon > 180.0 { ((lon - 360.0) * 1e4).round() / 1e4 } else { lon })
}

/// A point in any of its spellings.
fn spelt_point(rng: &mut Rng) -> Value {
    let (lat, lon) = point(rng);
    pick(
        rng,
        &[
            json!({ "lat": lat, "lon": lon }),
            json!([lon, lat]),
            json!(format!("{lat},{lon}")),
            json!(format!("POINT ({lon} {lat})")),
        ],
    )
}

fn repeat<T>(rng: &mut Rng, max_count: usize, mut item: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.random_range(0..=max_count)).map(|_| item(rng)).collect()
}

fn price(rng: &mut Rng) -> f64 {
    f64::from(rng.random_range(100..50_000)) / 100.0
}

/// Generates the product with this number, which is the same in every run.
pub(super) fn document(number: u64) -> Value {
    let rng = &mut Rng::seed_from_u64(number);
    let [name, summary, english, german, chinese] =
        [2..5, 4..10, 1..7, 1..4, 1..4].map(|count| rng.random_range(count));
    let variant = |rng: &mut Rng| {
        let stock = |rng: &mut Rng| json!({ "store": format!("s{}", rng.random_range(0..5)), "count": rng.random_range(0..20) });
        json!({
            "colour": pick(rng, &COLOURS),
            "size": rng.random_range(30..45),
            "price": price(rng),
            "note": English.words(rng, 4),
            "stock": repeat(rng, 2, stock),
        })
    };
    let mut document = json!({
        "number": number,
        "name": English.words(rng, name),
        "summary": English.words(rng, summary),
        "html": format!("<p>{} &amp; <b>{}</b></p>", English.words(rng, 2), German.word(rng)),
        "text": {
            "en": English.sentences(rng, english),
            "de": [German.sentences(rng, german), German.sentences(rng, 1)],
            "zh": Chinese.sentences(rng, chinese),
        },
        "brand": pick(rng, &BRANDS),
        "path": format!("/{}/{}/Item-{}.html", pick(rng, &COLOURS), German.word(rng), number % 977),
        "tags": repeat(rng, 3, |rng| format!("t{}", skewed(rng, 30))),
        "price": price(rng),
        "sold": skewed(rng, 5000),
        "scores": repeat(rng, 4, |rng| rng.random_range(-3..10)),
        "added": time(rng).to_string(),
        "checked": (time(rng) + jiff::SignedDuration::from_nanos(rng.random_range(0..1_000_000))).to_string(),
        "client": format!("10.{}.{}.7", rng.random_range(0..4), rng.random_range(0..40)),
        "place": spelt_point(rng),
        "variants": repeat(rng, 4, variant),
        "extra": { "room_label": German.word(rng), "width": rng.random_range(0..200).to_string() },
    });
    let fields = document.as_object_mut().expect("the document is an object");
    fields.retain(|name, _| {
        !["brand", "sold", "place", "summary", "checked"].contains(&&**name) || rng.random_bool(0.9)
    });
    document
}
