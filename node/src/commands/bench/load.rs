//! Generates the requests and documents of each workload.

use std::fmt::Write;
use std::ops::RangeInclusive;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use crate::cli::{BULK_DOCUMENTS, Load};

/// A query that matches every generated [`document`].
pub(super) const QUERY: &str = r#"{"query":{"match":{"note":"depot"}}}"#;

/// The initial balance of an account. Random transfers never exhaust it.
pub(super) const BALANCE: u64 = 1_000_000_000;
const TRANSFER: &str = "assert ctx.from._source.balance >= params.amount; \
    ctx.from._source.balance -= params.amount; ctx.to._source.balance += params.amount";

pub(super) struct BenchRequest {
    pub method: &'static str,
    pub path: String,
    pub body: String,
}

/// Generates the requests of one connection.
pub(super) struct RequestGenerator {
    load: Load,
    preloaded: u64,
    rng: Xoshiro256PlusPlus,
    /// The id of the lock document that this connection holds, if any.
    held_lock: Option<String>,
    own_lock: String,
}

impl RequestGenerator {
    pub fn new(load: Load, preloaded: u64) -> Self {
        let mut rng: Xoshiro256PlusPlus = rand::make_rng();
        Self { load, preloaded, own_lock: new_id(&mut rng), rng, held_lock: None }
    }

    pub fn next(&mut self) -> BenchRequest {
        let index = self.load.index();
        let rng = &mut self.rng;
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
                ("POST", "_bulk".into(), bulk(1..=BULK_DOCUMENTS, |_| (new_id(rng), document(rng))))
            }
            Load::Transfer => ("POST", "_transaction".into(), transfer(self.preloaded, rng)),
        };
        BenchRequest { method, path: format!("/{index}/{path}"), body }
    }
}

/// Returns a bulk body that preloads one document for each number, with the number as its id.
pub(super) fn preload_bulk(load: Load, numbers: RangeInclusive<u64>) -> String {
    let mut rng = rand::make_rng();
    bulk(numbers, |number| match load {
        Load::Transfer => (number.to_string(), format!("{{\"balance\":{BALANCE}}}")),
        _ => (number.to_string(), document(&mut rng)),
    })
}

/// Returns a bulk body. `item` returns the id and the source for each number.
fn bulk(numbers: RangeInclusive<u64>, mut item: impl FnMut(u64) -> (String, String)) -> String {
    numbers.fold(String::new(), |mut body, number| {
        let (id, source) = item(number);
        writeln!(body, "{{\"index\":{{\"_id\":\"{id}\"}}}}\n{source}")
            .expect("writing to a String cannot fail");
        body
    })
}

/// Returns a transaction that moves a random amount between two different accounts.
fn transfer(accounts: u64, rng: &mut Xoshiro256PlusPlus) -> String {
    let from = rng.random_range(1..=accounts);
    let to = (from + rng.random_range(0..accounts - 1)) % accounts + 1;
    let amount = rng.random_range(1..=100);
    format!(
        "{{\"documents\":{{\"from\":{{\"_id\":\"{from}\"}},\"to\":{{\"_id\":\"{to}\"}}}},\
         \"script\":{{\"source\":\"{TRANSFER}\",\"params\":{{\"amount\":{amount}}}}}}}"
    )
}

/// Returns a random id. Random keys are the hardest case for a storage engine.
fn new_id(rng: &mut Xoshiro256PlusPlus) -> String {
    format!("{:024x}", rng.random::<u128>() >> 32)
}

/// Returns a random document of about 290 bytes, with numbers, a date, keywords and two text
/// fields.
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
