//! Generated orders of about 500 bytes, with every type of field. Some fields are missing, some are
//! arrays, and some are left to inference.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::Rng;

/// The statuses that an order can have.
pub const STATUSES: [&str; 5] = ["open", "paid", "In Transit", "done", "lost"];
const SYLLABLES: [&str; 20] = [
    "ba", "ke", "li", "mo", "nu", "pa", "re", "si", "to", "vu", "da", "fe", "gi", "ho", "ju", "za",
    "we", "xi", "yo", "çé",
];
/// 2024-01-01, and the year after it.
const YEAR_MS: std::ops::Range<i64> = 1_704_067_200_000..1_735_689_600_000;

/// The mapping, with every field except those that are left to inference.
pub fn mapping() -> Value {
    let field_type = |name: &str| json!({ "type": name });
    json!({ "properties": {
        "number": field_type("long"),
        "status": field_type("keyword"),
        "seller": field_type("keyword"),
        "tags": field_type("keyword"),
        "quantity": field_type("integer"),
        "sizes": field_type("short"),
        "price": field_type("double"),
        "weight": field_type("float"),
        "tax": { "type": "scaled_float", "scaling_factor": 100 },
        "urgent": field_type("boolean"),
        "at": field_type("date"),
        "due": { "type": "date", "format": "dd/MM/yyyy" },
        "client": field_type("ip"),
        "title": { "type": "text", "fields": { "raw": field_type("keyword") } },
        "body": field_type("text"),
        "codes": { "type": "text", "analyzer": "whitespace" },
        "buyer": { "properties": { "city": field_type("keyword"), "tier": field_type("byte") } },
        "audit": { "type": "object", "enabled": false },
        "lines": { "type": "nested", "properties": { "item": field_type("keyword"), "count": field_type("integer") } },
    }})
}

/// Returns a number below `count`. The nth is about n times rarer than the first, like the words of
/// a natural language (Zipf's law).
pub fn skewed(rng: &mut Rng, count: u32) -> u32 {
    (f64::from(count + 1).powf(rng.random()) as u32 - 1).min(count - 1)
}

/// One of the `count` most common words.
pub fn word(rng: &mut Rng, count: u32) -> String {
    let digits =
        std::iter::successors(Some(skewed(rng, count) as usize + SYLLABLES.len()), |rest| {
            Some(rest / SYLLABLES.len()).filter(|rest| *rest > 0)
        });
    digits.map(|rest| SYLLABLES[rest % SYLLABLES.len()]).collect()
}

/// Returns `count` words, drawn from the `vocabulary` most common ones.
pub fn words(rng: &mut Rng, count: usize, vocabulary: u32) -> String {
    (0..count).map(|_| word(rng, vocabulary)).collect::<Vec<_>>().join(" ")
}

/// One of 500 sellers.
pub fn seller(rng: &mut Rng) -> String {
    format!("shop-{}", skewed(rng, 500))
}

/// One of 2,000 items.
pub fn item(rng: &mut Rng) -> String {
    format!("item-{}", skewed(rng, 2000))
}

/// A time in 2024.
pub fn time(rng: &mut Rng) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(rng.random_range(YEAR_MS)).expect("the year is in range")
}

/// Generates the document with this number, which is the same in every run.
pub fn document(number: u64) -> Value {
    let rng = &mut Rng::seed_from_u64(number);
    let [title, body, more, tags, sizes] =
        [2..5, 8..20, 3..8, 0..4, 0..3].map(|count| rng.random_range(count));
    let mut document = json!({
        "number": number,
        "status": STATUSES.choose(rng),
        "seller": seller(rng),
        "tags": (0..tags).map(|_| format!("t{}", skewed(rng, 30))).collect::<Vec<_>>(),
        "quantity": rng.random_range(-5..100),
        "sizes": (0..sizes).map(|_| rng.random_range(30..45)).collect::<Vec<_>>(),
        "price": f64::from(rng.random_range(0..100_000)) / 100.0,
        "weight": f64::from(rng.random_range(1..5000)) / 10.0,
        "tax": f64::from(rng.random_range(0..2500)) / 100.0,
        "urgent": rng.random_bool(0.2),
        "at": time(rng).to_string(),
        "due": time(rng).strftime("%d/%m/%Y").to_string(),
        "client": format!("10.{}.{}.7", rng.random_range(0..4), rng.random_range(0..40)),
        "title": words(rng, title, 300).replacen("ba", "Ba", 1),
        "body": [format!("{}.", words(rng, body, 20_000)), words(rng, more, 20_000).replacen(' ', ", ", 1)],
        "codes": format!("A-{} b/{}", rng.random_range(0..50), rng.random_range(0..50)),
        "buyer": { "city": word(rng, 100), "tier": rng.random_range(0..4) },
        "audit": { "by": word(rng, 10) },
        "note": words(rng, 2, 50),
        "rank": rng.random_range(0..1000),
        "lines": (0..rng.random_range(1..4)).map(|_| json!({ "item": item(rng), "count": rng.random_range(1..10) })).collect::<Vec<_>>(),
    });
    let fields = document.as_object_mut().expect("the document is an object");
    fields.retain(|name, _| {
        !["quantity", "weight", "due", "seller", "buyer", "note"].contains(&&**name)
            || rng.random_bool(0.9)
    });
    document
}
