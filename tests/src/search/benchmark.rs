//! Measures search latency and throughput, in Pawl and in OpenSearch.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::corpus::{STATUSES, seller, time, words};
use super::{INDEX, connect, load_corpus, request_ok};
use crate::Rng;
use crate::http::HttpClient;
use crate::process::Cluster;

/// The name of a load, and a generator of random searches of that kind.
type SearchLoad = (&'static str, fn(&mut Rng) -> Value);

const LOADS: [SearchLoad; 4] = [
    ("term", |rng| json!({ "query": { "term": { "seller": seller(rng) } } })),
    ("range with sort", |rng| {
        let from = time(rng).as_millisecond();
        let range = json!({ "gte": from, "lt": from + rng.random_range(1..90) * 86_400_000 });
        json!({ "query": { "range": { "at": range } }, "sort": [{ "price": "desc" }] })
    }),
    ("match", |rng| json!({ "query": { "match": { "body": words(rng, 3, 20_000) } } })),
    ("terms aggregation", |rng| {
        let query = json!({ "term": { "status": STATUSES[rng.random_range(0..STATUSES.len())] } });
        json!({ "size": 0, "query": query, "aggs": { "sellers": { "terms": { "field": "seller" } } } })
    }),
];
const ROUND_DURATION: Duration = Duration::from_secs(4);
const ROUNDS: usize = 3;
const CONCURRENT_CLIENTS: usize = 6;

/// Runs each load from one client and from several. OpenSearch is first warmed up on the same
/// loads.
pub async fn benchmark(
    program: &Path,
    opensearch: &[String],
    documents: u64,
    warmup: Duration,
) -> Result<()> {
    if let Some(first) = opensearch.first() {
        load_corpus(&mut connect(first), documents, |_| 1).await?;
        let client = |number: usize| connect(&opensearch[number % opensearch.len()]);
        for load in LOADS.iter().cycle().take(2 * LOADS.len()) {
            run_round(load, &client, CONCURRENT_CLIENTS, warmup / (2 * LOADS.len()) as u32).await?;
        }
        measure("OpenSearch", &client).await?;
    }

    let cluster = Cluster::start(program, 3, &[]).await;
    load_corpus(&mut cluster.client(0), documents, |_| 1).await?;
    // Pawl's replicas index in the background. Wait until they have finished indexing and merging,
    // because OpenSearch was measured long after it had finished that work.
    let start = Instant::now();
    let mut merges = None;
    while cluster.sum_counter("search", "documents_indexed").await < 3 * documents
        || merges.replace(cluster.sum_counter("search", "merges").await) != merges
    {
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
    println!("the replicas caught up after another {:.0?}", start.elapsed());

    measure("Pawl", &|number| cluster.client(number % 3)).await?;
    println!("peak memory {:?} MiB", [0, 1, 2].map(|node| cluster.peak_mib(node)));
    Ok(())
}

async fn measure(name: &str, client: &dyn Fn(usize) -> HttpClient) -> Result<()> {
    for load in &LOADS {
        let (mut latencies, mut rates) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            latencies.extend(run_round(load, client, 1, ROUND_DURATION).await?);
            rates.push(
                run_round(load, client, CONCURRENT_CLIENTS, ROUND_DURATION).await?.len() as u64
                    / ROUND_DURATION.as_secs(),
            );
        }

        latencies.sort();
        rates.sort_unstable();
        let (median, p99, rate) = (
            latencies[latencies.len() / 2],
            latencies[latencies.len() * 99 / 100],
            rates[ROUNDS / 2],
        );
        println!(
            "{}, {name}: one client: median {median:.2?}, p99 {p99:.2?}; {CONCURRENT_CLIENTS} clients: {rate} per second",
            load.0
        );
    }
    Ok(())
}

/// Returns how long each search took. Every round sends the same searches.
async fn run_round(
    (_, generate): &SearchLoad,
    client: &dyn Fn(usize) -> HttpClient,
    clients: usize,
    duration: Duration,
) -> Result<Vec<Duration>> {
    let end = Instant::now() + duration;
    let run = |number: usize| async move {
        let mut http = client(number);
        let mut rng = Rng::seed_from_u64(number as u64);
        let mut times = Vec::new();
        while Instant::now() < end {
            let request =
                format!("POST /{INDEX}/_search?request_cache=false {}", generate(&mut rng));
            let start = Instant::now();
            request_ok(&mut http, &request).await?;
            times.push(start.elapsed());
        }
        anyhow::Ok(times)
    };
    Ok(futures::future::try_join_all((0..clients).map(run)).await?.concat())
}
