//! The loads, and the requests that make them up.

use std::fmt::Write;
use std::ops::RangeInclusive;

use clap::ValueEnum;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

pub(super) const BULK_DOCUMENTS: u64 = 1000;
/// Every document that [`document`] makes matches this.
pub(super) const QUERY: &str = r#"{"query":{"match":{"note":"depot"}}}"#;

/// A kind of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Load {
    /// One new document in each request, from 63 connections
    Index,
    /// The same from one connection
    IndexAlone,
    /// Gets of stored documents, from 63 connections
    Get,
    /// Scripted increments of one document, from 63 connections
    HotCounter,
    /// Creating and deleting a lock document, from 30 connections
    LockCycle,
    /// New documents in bulks of 1,000, from 6 connections
    Bulk,
    /// The same into an index whose mapping is disabled
    BulkStored,
    /// New contents for stored documents, from 63 connections
    Overwrite,
}

impl Load {
    pub(super) fn name(self) -> String {
        self.to_possible_value().expect("no load is hidden").get_name().into()
    }

    pub(super) fn connections(self) -> u32 {
        match self {
            Self::IndexAlone => 1,
            Self::Bulk | Self::BulkStored => 6,
            Self::LockCycle => 30,
            Self::Index | Self::Get | Self::HotCounter | Self::Overwrite => 63,
        }
    }

    /// Loads that need other settings have indices of their own.
    pub(super) fn index(self) -> &'static str {
        match self {
            Self::BulkStored => "pawl-bench-stored",
            Self::LockCycle => "pawl-bench-locks",
            _ => "pawl-bench",
        }
    }

    /// How many documents are stored beforehand, where the user has `requested` for some number.
    pub(super) fn preload_count(self, requested: Option<u64>) -> u64 {
        match self {
            Self::LockCycle => 0,
            Self::Get | Self::HotCounter | Self::Overwrite => requested.unwrap_or(10_000),
            _ => requested.unwrap_or(0),
        }
    }

    /// What one request counts for.
    pub(super) fn operations_per_request(self) -> f64 {
        match self {
            Self::Bulk | Self::BulkStored => BULK_DOCUMENTS as f64,
            Self::LockCycle => 0.5,
            _ => 1.0,
        }
    }

    /// Whether each of its operations adds a document that [`QUERY`] must find.
    pub(super) fn adds_hits(self) -> bool {
        matches!(self, Self::Index | Self::IndexAlone | Self::Bulk)
    }
}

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
