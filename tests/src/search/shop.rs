//! Tests that a shop moves from OpenSearch with all that it depends on: a catalogue with its own
//! analyzers and nested variants, monthly indices of orders behind a template, and a stored script.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::process::Command;

use super::compare::compare_searches;
use super::{
    INDEX, catalogue, connect, corpus, load, load_catalogue, load_corpus, queries, request_ok,
};
use crate::http::HttpClient;
use crate::process::Cluster;

/// The name of the template, of its component, of its alias and of the script.
const ORDERS: &str = "pawl-orders";
const IMPORTED_MONTHS: u64 = 3;

/// Fails unless the import has no complaint, and both systems then give the same answers, even
/// after each has created the next month's index from the template.
pub async fn import_shop(
    program: &Path,
    opensearch: &str,
    documents: u64,
    searches: usize,
) -> Result<()> {
    let mut theirs = connect(opensearch);
    load_catalogue(&mut theirs, documents).await?;
    // The `terms` lookups of the generated searches read this index.
    load_corpus(&mut theirs, 100, |_| 1).await?;
    define_orders(&mut theirs).await?;
    for month in 0..IMPORTED_MONTHS {
        load_month(&mut theirs, month, documents).await?;
    }

    let cluster = Cluster::start(program, 3, &[]).await;
    let indices = format!("{},{INDEX},{ORDERS}-*", catalogue::INDEX);
    let output = Command::new(program)
        .args(["import", opensearch, "--index", &indices, "--url", cluster.address(0)])
        .output()
        .await?;
    let report = String::from_utf8([output.stdout, output.stderr].concat())?;
    print!("{report}");
    ensure!(output.status.success(), "the import ended with {}", output.status);
    // Any changed result gives status 1. The only notices allowed are of settings such as replicas.
    let mut notices = report.lines().filter(|line| line.starts_with(' '));
    ensure!(
        notices.all(|it| it.contains("concern the source's operation")),
        "the import had a complaint"
    );

    let mut ours = cluster.client(1);
    let mut updated = Vec::new();
    for http in [&mut ours, &mut theirs] {
        load_month(http, IMPORTED_MONTHS, documents).await?;
        // The script runs in a spare index, so that it changes no search.
        let script = json!({ "script": { "id": ORDERS, "params": { "by": 2 } }, "scripted_upsert": true, "upsert": { "quantity": 5 } });
        let path = format!("/{ORDERS}-spare/_update/1?_source&filter_path=get._source");
        updated.push(request_ok(http, &format!("POST {path} {script}")).await?);
        request_ok(http, &format!("DELETE /{ORDERS}-spare")).await?;
    }
    ensure!(updated[0] == updated[1], "the script gave {} and {}", updated[0], updated[1]);

    compare_searches(&cluster, &mut theirs, catalogue::INDEX, catalogue::search, searches, 1)
        .await?;
    compare_searches(&cluster, &mut theirs, ORDERS, queries::search, searches, 1).await
}

async fn define_orders(http: &mut HttpClient) -> Result<()> {
    let component = json!({ "template": { "mappings": corpus::mapping() } });
    let template = json!({
        "index_patterns": [format!("{ORDERS}-*")],
        "composed_of": [ORDERS],
        "template": {
            "settings": { "number_of_shards": 2, "number_of_routing_shards": 2 },
            "aliases": { ORDERS: {} },
        },
    });
    let script =
        json!({ "script": { "lang": "painless", "source": "ctx._source.quantity += params.by" } });
    for request in [
        format!("DELETE /{ORDERS}-*"),
        format!("PUT /_component_template/{ORDERS} {component}"),
        format!("PUT /_index_template/{ORDERS} {template}"),
        format!("PUT /_scripts/{ORDERS} {script}"),
    ] {
        request_ok(http, &request).await?;
    }
    Ok(())
}

/// Writes to the index of a month, which the first write creates.
async fn load_month(http: &mut HttpClient, month: u64, documents: u64) -> Result<()> {
    let index = format!("{ORDERS}-2024.{:02}", month + 1);
    let numbers = month * documents..(month + 1) * documents;
    load(http, &index, numbers, |number| (1, corpus::document(number))).await
}
