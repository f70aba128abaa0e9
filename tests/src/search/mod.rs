//! Compares Pawl's search with that of a running OpenSearch.
//!
//! Both get the same generated orders ([`corpus`]) and products (`catalogue`). [`compare()`] checks
//! that generated queries return the same results, and [`benchmark()`] measures their speed.
//! [`import()`] and [`import_shop()`] check migrations from OpenSearch to Pawl.

mod benchmark;
mod catalogue;
mod compare;
pub mod corpus;
mod estimates;
mod import;
mod queries;
mod shop;

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

pub use benchmark::benchmark;
pub use compare::compare;
pub use import::import;
pub use shop::import_shop;

use crate::http::HttpClient;
use crate::process;

/// An existing index with this name is deleted from the given OpenSearch.
const INDEX: &str = "pawl-corpus";
const BULK_SIZE: u64 = 2000;
const JSON_HEADERS: &[(&str, &str)] = &[("content-type", "application/json")];

fn connect(url: &str) -> HttpClient {
    process::client(url.trim_start_matches("http://").trim_end_matches('/'))
}

/// Sends a request that must succeed.
async fn request_ok(http: &mut HttpClient, request: &str) -> Result<Value> {
    let response =
        http.send(request, JSON_HEADERS).await.map_err(|it| anyhow::anyhow!("{it:?}"))?;
    ensure!(response.status < 300, "{request:.300} -> {:.500}", response.text);
    Ok(response.json)
}

/// Recreates the index of orders, and loads it.
async fn load_corpus(
    http: &mut HttpClient,
    documents: u64,
    version: impl Fn(u64) -> u64,
) -> Result<()> {
    create_index(http, INDEX, json!({ "mappings": corpus::mapping() })).await?;
    load(http, INDEX, 0..documents, |number| (version(number), corpus::document(number))).await
}

/// Recreates the index of products, and loads it.
async fn load_catalogue(http: &mut HttpClient, documents: u64) -> Result<()> {
    create_index(http, catalogue::INDEX, catalogue::definition()).await?;
    load(http, catalogue::INDEX, 0..documents, |number| (1, catalogue::document(number))).await
}

/// Recreates an index with 3 shards. With 3 routing shards too, OpenSearch puts each document in the
/// same shard as Pawl does, so both compute scores from the same statistics.
async fn create_index(http: &mut HttpClient, index: &str, mut definition: Value) -> Result<()> {
    request_ok(http, &format!("DELETE /{index}?ignore_unavailable=true")).await?;
    definition["settings"]["number_of_shards"] = 3.into();
    definition["settings"]["number_of_routing_shards"] = 3.into();
    request_ok(http, &format!("PUT /{index} {definition}")).await.map(drop)
}

/// Writes numbered documents. `generate` returns the version and the source of each.
async fn load(
    http: &mut HttpClient,
    index: &str,
    numbers: Range<u64>,
    generate: impl Fn(u64) -> (u64, Value),
) -> Result<()> {
    let start = Instant::now();
    for first in numbers.clone().step_by(BULK_SIZE as usize) {
        let line = |number: u64| {
            let (version, source) = generate(number);
            let action = json!({ "_id": number, "version": version, "version_type": "external" });
            format!("{}\n{source}\n", json!({ "index": action }))
        };
        let lines: String = (first..numbers.end.min(first + BULK_SIZE)).map(line).collect();
        let response = request_ok(
            http,
            &format!("POST /{index}/_bulk?filter_path=errors,items.*.error {lines}"),
        )
        .await?;
        ensure!(
            response["errors"] == false,
            "a bulk request failed: {:.500}",
            response.to_string()
        );
    }

    request_ok(http, &format!("POST /{index}/_refresh?")).await?;
    let documents = numbers.count();
    println!("{documents} documents of {index} are searchable after {:.1?}", start.elapsed());
    Ok(())
}
