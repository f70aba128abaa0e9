//! Compares Pawl's search with that of a running OpenSearch.
//!
//! Both get the same generated [`corpus`]. [`compare()`] checks that generated queries return the
//! same results, [`benchmark()`] measures their speed, and [`import()`] checks a migration from
//! OpenSearch to Pawl.

mod benchmark;
mod compare;
pub mod corpus;
mod import;
mod queries;

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

pub use benchmark::benchmark;
pub use compare::compare;
pub use import::import;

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
async fn request_ok(http: &mut HttpClient, request: &str) -> Result<serde_json::Value> {
    let response =
        http.send(request, JSON_HEADERS).await.map_err(|it| anyhow::anyhow!("{it:?}"))?;
    ensure!(response.status < 300, "{request:.300} -> {:.500}", response.text);
    Ok(response.json)
}

/// Recreates the index with 3 shards, and loads the corpus. With 3 routing shards too, OpenSearch
/// puts each document in the same shard as Pawl does, so both compute scores from the same
/// statistics.
async fn load_corpus(
    http: &mut HttpClient,
    documents: u64,
    version: impl Fn(u64) -> u64,
) -> Result<()> {
    let start = Instant::now();
    request_ok(http, &format!("DELETE /{INDEX}?ignore_unavailable=true")).await?;
    let settings = json!({ "number_of_shards": 3, "number_of_routing_shards": 3 });
    request_ok(
        http,
        &format!("PUT /{INDEX} {}", json!({ "settings": settings, "mappings": corpus::mapping() })),
    )
    .await?;

    for first in (0..documents).step_by(BULK_SIZE as usize) {
        let line = |number: u64| {
            let action =
                json!({ "_id": number, "version": version(number), "version_type": "external" });
            format!("{}\n{}\n", json!({ "index": action }), corpus::document(number))
        };
        let lines: String = (first..documents.min(first + BULK_SIZE)).map(line).collect();
        let response =
            request_ok(http, &format!("POST /{INDEX}/_bulk?filter_path=errors {lines}")).await?;
        ensure!(response["errors"] == false, "a bulk request failed");
    }

    request_ok(http, &format!("POST /{INDEX}/_refresh?")).await?;
    println!("{documents} documents are searchable after {:.1?}", start.elapsed());
    Ok(())
}
