//! Search beside a running OpenSearch: the same [`corpus`] in both, and the same [`queries`].

mod compare;
pub mod corpus;
mod import;
mod queries;
mod race;

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

pub use compare::compare;
pub use import::import;
pub use race::race;

use crate::http::Http;
use crate::process;

/// Whatever has this name in the OpenSearch that is given is deleted.
const INDEX: &str = "pawl-corpus";
const BULK: u64 = 2000;
const JSON: &[(&str, &str)] = &[("content-type", "application/json")];

fn connect(url: &str) -> Http {
    process::client(url.trim_start_matches("http://").trim_end_matches('/'))
}

/// Sends a request that must succeed.
async fn call(http: &mut Http, request: &str) -> Result<serde_json::Value> {
    let answer = http.send(request, JSON).await.map_err(|it| anyhow::anyhow!("{it:?}"))?;
    ensure!(answer.status < 300, "{request:.300} -> {:.500}", answer.text);
    Ok(answer.json)
}

/// Makes the index anew, in 3 shards. With as many routing shards, OpenSearch puts each document in
/// the shard that Pawl does, so their scores go by the same statistics.
async fn fill(http: &mut Http, documents: u64, version: impl Fn(u64) -> u64) -> Result<()> {
    let start = Instant::now();
    call(http, &format!("DELETE /{INDEX}?ignore_unavailable=true")).await?;
    let settings = json!({ "number_of_shards": 3, "number_of_routing_shards": 3 });
    call(
        http,
        &format!("PUT /{INDEX} {}", json!({ "settings": settings, "mappings": corpus::mapping() })),
    )
    .await?;
    for first in (0..documents).step_by(BULK as usize) {
        let line = |number: u64| {
            let action =
                json!({ "_id": number, "version": version(number), "version_type": "external" });
            format!("{}\n{}\n", json!({ "index": action }), corpus::document(number))
        };
        let lines: String = (first..documents.min(first + BULK)).map(line).collect();
        let answer = call(http, &format!("POST /{INDEX}/_bulk?filter_path=errors {lines}")).await?;
        ensure!(answer["errors"] == false, "a bulk has failed");
    }
    call(http, &format!("POST /{INDEX}/_refresh?")).await?;
    println!("{documents} documents are searchable after {:.1?}", start.elapsed());
    Ok(())
}
