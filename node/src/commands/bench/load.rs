//! The loads, and the requests that make them up.

use std::fmt::Write;
use std::ops::RangeInclusive;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use crate::cli::{BULK_DOCUMENTS, Load};

/// Every document that [`document`] makes matches this.
pub(super) const QUERY: &str = r#"{"query":{"match":{"note":"depot"}}}"#;

pub(super) struct BenchRequest {
    pub method: &'static str,
    pub path: String,
    pub body: String,
}

/// The requests of one connection.
pub(super) struct RequestGenerator {
    load: Load,
    preloaded: u64,
    rng: Xoshiro256PlusPlus,
    /// The id of the lock that it holds.
    held_lock: Option<String>,
    own_lock: String,
}

impl RequestGenerator {
    pub fn new(load: Load, preloaded: u64) -> Self {
        let mut rng: Xoshiro256PlusPlus = rand::make_rng();
        Self { load, preloaded, own_lock: new_id(&mut rng), rng, held_lock: None }
    }

    pub fn next(&mut self) -> BenchRequest {
        let (index, rng) = (self.load.index(), &mut self.rng);
        let (method, path, body) = match self.load {
            Load::Index | Load::IndexAlone => {
                ("PUT", format!("_doc/{}", new_id(rng)), document(rng))
            }
            Load::Overwrite => {
                ("PUT", format!("_doc/{}", rng.random_range(1..=self.preloaded)), document(rng))
            }
            Load::Get => {
                ("GET", format!("_doc/{}", rng.random_range(1..=self.preloaded)), "".into())
            }
            Load::HotCounter => (
                "POST",
                "_update/1?retry_on_conflict=1000".into(),
                r#"{"script":{"source":"ctx._source.left += params.inc","params":{"inc":1}}}"#
                    .into(),
            ),
            Load::LockCycle => match self.held_lock.take() {
                Some(id) => ("DELETE", format!("_doc/{id}"), "".into()),
                None => (
                    "PUT",
                    format!("_create/{}", self.held_lock.insert(self.own_lock.clone())),
                    "{}".into(),
                ),
            },
            Load::Bulk | Load::BulkStored => {
                ("POST", "_bulk".into(), bulk(1..=BULK_DOCUMENTS, |_, rng| new_id(rng), rng))
            }
        };
        BenchRequest { method, path: format!("/{index}/{path}"), body }
    }
}

/// A bulk of the documents that are stored beforehand, whose ids are their numbers.
pub(super) fn preload_bulk(numbers: RangeInclusive<u64>) -> String {
    bulk(numbers, |number, _| number.to_string(), &mut rand::make_rng())
}

fn bulk(
    numbers: RangeInclusive<u64>,
    id: impl Fn(u64, &mut Xoshiro256PlusPlus) -> String,
    rng: &mut Xoshiro256PlusPlus,
) -> String {
    numbers.fold(String::new(), |mut body, number| {
        writeln!(body, "{{\"index\":{{\"_id\":\"{}\"}}}}\n{}", id(number, rng), document(rng))
            .expect("a string grows");
        body
    })
}

/// Ids are random, which is the hardest case for any store.
fn new_id(rng: &mut Xoshiro256PlusPlus) -> String {
    format!("{:024x}", rng.random::<u128>() >> 32)
}

/// About 290 bytes: numbers, a date, keywords and two texts.
fn document(rng: &mut Xoshiro256PlusPlus) -> String {
    let [sku, left, price, shop, one, two, three, dock, team, depot, second] =
        [1_000_000_000, 999, 9999, 500, 5000, 5000, 5000, 50, 50, 500, 59]
            .map(|max: u32| rng.random_range(1..=max));
    format!(
        "{{\"sku\":\"sku-{sku}\",\"left\":{left},\"price\":{price}.5,\"open\":true,\
         \"seller\":\"shop-{shop}\",\"title\":\"item w{one} w{two} w{three} in stock\",\
         \"note\":\"packed at dock w{dock} by team w{team} and sent on the morning round to depot \
         w{depot}, to be signed for on arrival\",\"at\":\"2024-05-22T17:26:{second:02}Z\"}}"
    )
}
