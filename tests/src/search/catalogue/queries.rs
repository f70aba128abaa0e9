//! Generated queries of the catalogue.

use base64::Engine;
use rand::RngExt;
use serde_json::{Value, json};

use super::text::Language::{self, English, German};
use super::{BRANDS, COLOURS, point, repeat, spelt_point};
use crate::Rng;
use crate::search::corpus::time;
use crate::search::queries::pick;

type Generator = fn(&mut Rng) -> Value;

/// The queries that search the text of one language.
pub(super) const TEXTUAL: [fn(&mut Rng, Language) -> Value; 6] =
    [plain_match, phrase, prefix_form, fuzzy, term_pattern, query_string];
const LEAVES: [Generator; 6] = [analyzed, multi_match, keyword, date, geo, nested];
const COMPOUND: [Generator; 4] = [dis_max, function_score, function_score, wrapped];

/// Generates a query of the `number`th kind.
pub(super) fn query(rng: &mut Rng, number: usize) -> Value {
    let kind = number % (TEXTUAL.len() + LEAVES.len() + COMPOUND.len());
    match kind.checked_sub(TEXTUAL.len()) {
        None => {
            let language = pick(rng, &Language::ALL);
            TEXTUAL[kind](rng, language)
        }
        Some(kind) => [&LEAVES[..], &COMPOUND].concat()[kind](rng),
    }
}

pub(super) fn leaf(rng: &mut Rng) -> Value {
    let kind = rng.random_range(0..TEXTUAL.len() + LEAVES.len());
    query(rng, kind)
}

fn operator(rng: &mut Rng) -> &'static str {
    pick(rng, &["or", "or", "and"])
}

fn words(rng: &mut Rng, language: Language) -> String {
    let count = rng.random_range(1..4);
    language.words(rng, count)
}

fn plain_match(rng: &mut Rng, language: Language) -> Value {
    json!({ "match": { language.field(): { "query": words(rng, language), "operator": operator(rng) } } })
}

fn phrase(rng: &mut Rng, language: Language) -> Value {
    let count = rng.random_range(2..4);
    json!({ "match_phrase": { language.field(): { "query": language.words(rng, count), "slop": pick(rng, &[0, 0, 2]) } } })
}

fn prefix_form(rng: &mut Rng, language: Language) -> Value {
    let text = format!("{} {}", language.word(rng), language.prefix(rng));
    match rng.random_bool(0.5) {
        // With fewer expansions, OpenSearch's choice would depend on the order of its segments.
        true => {
            json!({ "match_phrase_prefix": { language.field(): { "query": text, "max_expansions": 500 } } })
        }
        false => {
            json!({ "match_bool_prefix": { language.field(): { "query": text, "operator": operator(rng) } } })
        }
    }
}

fn fuzzy(rng: &mut Rng, language: Language) -> Value {
    let fuzziness = pick(rng, &["AUTO", "AUTO:4,8", "1", "2"]);
    let (prefix_length, max_expansions) = (pick(rng, &[0, 0, 1]), pick(rng, &[50, 50, 3]));
    match rng.random_bool(0.5) {
        true => json!({ "fuzzy": { language.field(): {
            "value": language.misspelt(rng), "fuzziness": fuzziness, "prefix_length": prefix_length,
            "max_expansions": max_expansions, "transpositions": rng.random_bool(0.7),
        }}}),
        false => json!({ "match": { language.field(): {
            "query": format!("{} {}", language.misspelt(rng), language.misspelt(rng)), "fuzziness": fuzziness,
            "prefix_length": prefix_length, "max_expansions": max_expansions, "operator": operator(rng),
        }}}),
    }
}

fn term_pattern(rng: &mut Rng, language: Language) -> Value {
    let (one, other) = (language.prefix(rng), language.prefix(rng));
    let pattern = pick(
        rng,
        &[
            format!("{one}.*"),
            format!("({one}|{other})[a-z]{{0,3}}"),
            format!("@{one}@&.{{2,5}}"),
            "<30-50>.?".into(),
            r"[^a-r]\w+e".into(),
        ],
    );
    json!({ "regexp": { language.field(): pattern } })
}

fn query_string(rng: &mut Rng, language: Language) -> Value {
    let (typo, word, start) = (language.misspelt(rng), language.word(rng), language.prefix(rng));
    let fields = [language.field(), "name^2"];
    let (typo, start) = (typo.replace(['-', '\''], ""), start.replace(['-', '\''], ""));
    match rng.random_bool(0.6) {
        true => {
            let text = pick(
                rng,
                &[
                    format!("{typo}~ {word}"),
                    format!("{typo}~1^2 -{word}"),
                    format!("/{start}.*/ AND \"{word}\""),
                ],
            );
            json!({ "query_string": { "query": text, "fields": fields, "default_operator": operator(rng) } })
        }
        false => {
            json!({ "simple_query_string": { "query": format!("{typo}~1 | \"{word}\" {start}*"), "fields": fields } })
        }
    }
}

/// Queries of the fields with custom analyzers.
fn analyzed(rng: &mut Rng) -> Value {
    let text = words(rng, English);
    let with_synonym =
        format!("{} {}", pick(rng, &["tv", "television set", "NY", "new york"]), English.word(rng));
    let (field, text) = match rng.random_range(0..8) {
        0 => ("name.complete", English.prefix(rng)),
        1 => ("name.trigrams", English.misspelt(rng)),
        2 => ("text.en.synonyms", format!("{} {text}", pick(rng, &["sofa", "Light"]))),
        3 => ("summary", with_synonym),
        4 => ("text.de.folded", words(rng, German)),
        5 => ("text.zh.single", words(rng, Language::Chinese)),
        6 => ("html", format!("{text} & b")),
        _ => ("all", text),
    };
    match rng.random_bool(0.25) && field != "summary" {
        true => json!({ "match_phrase": { field: text } }),
        false => {
            json!({ "match": { field: { "query": text, "operator": operator(rng), "auto_generate_synonyms_phrase_query": rng.random_bool(0.7) } } })
        }
    }
}

fn multi_match(rng: &mut Rng) -> Value {
    let mut options = json!({
        "query": format!("{} {}", words(rng, English), English.prefix(rng)),
        "fields": pick(rng, &[json!(["name^2", "text.zh.single", "text.en"]), json!(["all", "text.de.folded^3", "tags"]), json!(["name", "html"])]),
        "type": pick(rng, &["cross_fields", "cross_fields", "bool_prefix", "best_fields"]),
        "operator": operator(rng),
        "tie_breaker": pick(rng, &[0.0, 0.3]),
    });
    match options["type"].as_str() {
        Some("best_fields") => options["fuzziness"] = "AUTO".into(),
        Some("bool_prefix") if rng.random_bool(0.5) => {
            options["type"] = "phrase_prefix".into();
            options["fields"] = json!(["name", "all^2"]);
        }
        _ => {}
    }
    json!({ "multi_match": options })
}

fn keyword(rng: &mut Rng) -> Value {
    let (brand, colour) = (pick(rng, &BRANDS), pick(rng, &COLOURS));
    let choices = [
        json!({ "term": { "maker": brand } }),
        json!({ "terms": { "brand": [brand, "none"] } }),
        json!({ "prefix": { "brand": "MÜL" } }),
        json!({ "fuzzy": { "brand": "Muler" } }),
        json!({ "term": { "shop": pick(rng, &["north", "south"]) } }),
        json!({ "wildcard": { "path": format!("/{colour}/*-{}?.html", rng.random_range(1..90)) } }),
        json!({ "regexp": { "path": format!("/{colour}/[A-Z].*Item-1[0-9]\\.html") } }),
        // OpenSearch 3 has a complement only if the flags name it.
        json!({ "regexp": { "path": {
            "value": format!("/@&~(/{colour}/@)"), "flags": "COMPLEMENT|INTERSECTION|ANYSTRING",
        } } }),
        json!({ "regexp": { "name.raw": { "value": "THE .*", "case_insensitive": true } } }),
        json!({ "term": { "extra.room_label": German.word(rng) } }),
        json!({ "range": { "extra.width": { "gte": rng.random_range(0..200) } } }),
        json!({ "range": { "cost": { "lt": rng.random_range(0..300) } } }),
        json!({ "exists": { "field": pick(rng, &["maker", "place", "checked", "variants", "all", "shop"]) } }),
    ];
    pick(rng, &choices)
}

fn date(rng: &mut Rng) -> Value {
    let checked = super::document(rng.random_range(0..500))["checked"]
        .as_str()
        .map_or(time(rng).to_string(), String::from);
    json!({ "range": { "checked": { pick(rng, &["gt", "gte"]): checked, "lte": format!("{checked}||+9d/d") } } })
}

fn geo(rng: &mut Rng) -> Value {
    let (lat, lon) = point(rng);
    let east = if lon > 179.0 { lon - 359.0 } else { lon + 1.0 };
    match rng.random_bool(0.5) {
        true => {
            json!({ "geo_distance": { "distance": pick(rng, &["40km", "90mi", "15000", "1200km"]), "place": spelt_point(rng) } })
        }
        false => {
            json!({ "geo_bounding_box": { "place": { "top_left": [lon, lat], "bottom_right": { "lat": lat - 1.0, "lon": east } } } })
        }
    }
}

pub(super) fn variant_query(rng: &mut Rng) -> Value {
    let colour = json!({ "term": { "variants.colour": pick(rng, &COLOURS) } });
    let stock = json!({ "range": { "variants.stock.count": { "gte": rng.random_range(5..20) } } });
    let choices = [
        json!({ "match": { "variants.note": words(rng, English) } }),
        json!({ "bool": { "must": colour, "filter": { "range": { "variants.size": { "lte": rng.random_range(30..40) } } } } }),
        json!({ "bool": { "must_not": colour } }),
        json!({ "bool": { "should": [colour, { "nested": { "path": "variants.stock", "query": stock, "score_mode": "sum" } }] } }),
    ];
    pick(rng, &choices)
}

fn nested(rng: &mut Rng) -> Value {
    let score_mode = pick(rng, &["avg", "max", "min", "sum", "none"]);
    let (path, query) = match rng.random_bool(0.8) {
        true => ("variants", variant_query(rng)),
        false => (
            "variants.stock",
            json!({ "term": { "variants.stock.count": rng.random_range(0..20) } }),
        ),
    };
    json!({ "nested": { "path": path, "query": query, "score_mode": score_mode } })
}

fn dis_max(rng: &mut Rng) -> Value {
    json!({ "dis_max": { "queries": [leaf(rng), leaf(rng)], "tie_breaker": pick(rng, &[0.0, 0.7]), "boost": pick(rng, &[1, 2]) } })
}

fn wrapped(rng: &mut Rng) -> Value {
    match rng.random_bool(0.5) {
        true => {
            json!({ "wrapper": { "query": base64::prelude::BASE64_STANDARD.encode(leaf(rng).to_string()) } })
        }
        false => {
            json!({ "boosting": { "positive": leaf(rng), "negative": keyword(rng), "negative_boost": 0.25 } })
        }
    }
}

fn function_score(rng: &mut Rng) -> Value {
    let function = |rng: &mut Rng| {
        let modifier = pick(rng, &["none", "log1p", "log2p", "ln1p", "ln2p", "square", "sqrt"]);
        let curve = pick(rng, &["gauss", "exp", "linear"]);
        let choices = [
            json!({ "weight": 2.5 }),
            json!({ "field_value_factor": { "field": pick(rng, &["sold", "cost"]), "factor": 1.2, "modifier": modifier, "missing": 1 } }),
            json!({ curve: { "price": { "origin": 100, "scale": 200, "offset": 10 } }, "weight": 3 }),
            json!({ curve: { "added": { "origin": "2024-06-01", "scale": "200d", "decay": 0.3 } } }),
        ];
        let mut function = pick(rng, &choices);
        if rng.random_bool(0.5) {
            function["filter"] = keyword(rng);
        }
        function
    };
    let mut options = json!({
        "query": leaf(rng),
        "functions": repeat(rng, 3, function),
        "score_mode": pick(rng, &["multiply", "sum", "avg", "first", "max", "min"]),
        "boost_mode": pick(rng, &["multiply", "replace", "sum", "avg", "max", "min"]),
        "boost": pick(rng, &[1, 1, 2]),
    });
    match rng.random_range(0..5) {
        0 => options["max_boost"] = 2.into(),
        1 => options["min_score"] = 1.234.into(),
        _ => {}
    }
    json!({ "function_score": options })
}
