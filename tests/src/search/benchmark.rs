//! Measures search latency and throughput, in Pawl and in OpenSearch.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::corpus::{STATUSES, item, seller, time, word, words};
use super::queries::pick;
use super::{INDEX, connect, load_corpus, request_ok};
use crate::Rng;
use crate::http::HttpClient;
use crate::process::Cluster;

/// The name of a load, and a generator of random searches of that kind.
type SearchLoad = (&'static str, fn(&mut Rng) -> Value);

/// The name of a system, and a way to connect its numbered clients.
type System<'a> = (&'static str, &'a dyn Fn(usize) -> HttpClient);

const LOADS: [SearchLoad; 8] = [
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
    ("date histogram", |rng| {
        let histogram = json!({ "field": "at", "calendar_interval": pick(rng, &["day", "month"]), "time_zone": "Europe/Berlin" });
        json!({ "size": 0, "query": dashboard_query(rng), "aggs": { "times": { "date_histogram": histogram } } })
    }),
    ("cardinality", |rng| {
        let field = pick(rng, &["seller", "title.raw", "price"]);
        json!({ "size": 0, "query": dashboard_query(rng), "aggs": { "distinct": { "cardinality": { "field": field } } } })
    }),
    ("nested", |rng| {
        let line = json!({ "must": { "term": { "lines.item": item(rng) } }, "filter": { "range": { "lines.count": { "gte": rng.random_range(1..10) } } } });
        json!({ "query": { "nested": { "path": "lines", "query": { "bool": line } } } })
    }),
    ("fuzzy", |rng| {
        let text = format!("{}x {}", word(rng, 20_000), word(rng, 20_000));
        json!({ "query": { "match": { "body": { "query": text, "fuzziness": "AUTO" } } } })
    }),
];
const ROUND_DURATION: Duration = Duration::from_secs(2);
const ROUNDS: usize = 3;
const CONCURRENT_CLIENTS: usize = 6;

/// All orders, or those with one status.
fn dashboard_query(rng: &mut Rng) -> Value {
    let status = json!({ "term": { "status": pick(rng, &STATUSES) } });
    pick(rng, &[json!({ "match_all": {} }), status])
}

/// Runs each load from one client and from several. OpenSearch is first warmed up on the same loads,
/// and then the two systems take turns, so that a drift in the machine's speed affects both.
pub async fn benchmark(
    program: &Path,
    opensearch: &[String],
    documents: u64,
    warmup: Duration,
) -> Result<()> {
    let cluster = Cluster::start(program, 3, &[]).await;
    load_corpus(&mut cluster.client(0), documents, |_| 1).await?;
    // Pawl's replicas index in the background. Wait until they have finished indexing and merging,
    // which would take time from both systems.
    let start = Instant::now();
    let mut merges = None;
    while cluster.sum_counter("search", "documents_indexed").await < 3 * documents
        || merges.replace(cluster.sum_counter("search", "merges").await) != merges
    {
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
    println!("the replicas caught up after another {:.0?}", start.elapsed());

    let ours = |number: usize| cluster.client(number % 3);
    let theirs = |number: usize| connect(&opensearch[number % opensearch.len()]);
    let mut systems: Vec<System<'_>> = vec![("Pawl", &ours)];
    if !opensearch.is_empty() {
        load_corpus(&mut theirs(0), documents, |_| 1).await?;
        for load in LOADS.iter().cycle().take(2 * LOADS.len()) {
            run_round(load, &theirs, CONCURRENT_CLIENTS, warmup / (2 * LOADS.len()) as u32).await?;
        }
        systems.push(("OpenSearch", &theirs));
    }

    for load in &LOADS {
        measure(load, &systems).await?;
    }
    println!("peak memory {:?} MiB", [0, 1, 2].map(|node| cluster.peak_mib(node)));
    Ok(())
}

async fn measure(load: &SearchLoad, systems: &[System<'_>]) -> Result<()> {
    let mut results = vec![(Vec::new(), Vec::new()); systems.len()];
    for _ in 0..ROUNDS {
        for ((_, client), (latencies, rates)) in systems.iter().zip(&mut results) {
            latencies.extend(run_round(load, client, 1, ROUND_DURATION).await?);
            let start = Instant::now();
            let count = run_round(load, client, CONCURRENT_CLIENTS, ROUND_DURATION).await?.len();
            rates.push((count as f64 / start.elapsed().as_secs_f64()).round() as u64);
        }
    }

    for ((name, _), (mut latencies, mut rates)) in systems.iter().zip(results) {
        latencies.sort();
        rates.sort_unstable();
        let (median, p99) = (latencies[latencies.len() / 2], latencies[latencies.len() * 99 / 100]);
        println!(
            "{}, {name}: one client: median {median:.2?}, p99 {p99:.2?}; {CONCURRENT_CLIENTS} clients: {} per second",
            load.0,
            rates[ROUNDS / 2]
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
