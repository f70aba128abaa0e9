//! How long searches take, here and in OpenSearch.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::corpus::{STATUSES, seller, time, words};
use super::{INDEX, call, connect, fill};
use crate::Rng;
use crate::http::Http;
use crate::process::Cluster;

/// Each makes searches of one kind, of which few are alike.
type Load = (&'static str, fn(&mut Rng) -> Value);

const LOADS: [Load; 4] = [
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
const ROUND: Duration = Duration::from_secs(4);
const ROUNDS: usize = 3;
const CROWD: usize = 6;

/// Runs each load from one client and from several. OpenSearch is first warmed on the same loads.
pub async fn race(
    program: &Path,
    opensearch: &[String],
    documents: u64,
    warming: Duration,
) -> Result<()> {
    if let Some(first) = opensearch.first() {
        fill(&mut connect(first), documents, |_| 1).await?;
        let client = |number: usize| connect(&opensearch[number % opensearch.len()]);
        for load in LOADS.iter().cycle().take(2 * LOADS.len()) {
            round(load, &client, CROWD, warming / (2 * LOADS.len()) as u32).await?;
        }
        measure("OpenSearch", &client).await?;
    }
    let cluster = Cluster::start(program, 3, &[]).await;
    fill(&mut cluster.client(0), documents, |_| 1).await?;
    // The replicas index in the background, and OpenSearch has long since finished its own work.
    let (start, mut merges) = (Instant::now(), None);
    while cluster.count("search", "documents_indexed").await < 3 * documents
        || merges.replace(cluster.count("search", "merges").await) != merges
    {
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
    println!("the replicas have caught up after {:.0?} more", start.elapsed());
    measure("Pawl", &|number| cluster.client(number % 3)).await?;
    println!("peak memory {:?} MiB", [0, 1, 2].map(|node| cluster.peak_mib(node)));
    Ok(())
}

async fn measure(name: &str, client: &dyn Fn(usize) -> Http) -> Result<()> {
    for load in &LOADS {
        let (mut alone, mut rates) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            alone.extend(round(load, client, 1, ROUND).await?);
            rates.push(round(load, client, CROWD, ROUND).await?.len() as u64 / ROUND.as_secs());
        }
        alone.sort();
        rates.sort_unstable();
        let (median, p99, rate) =
            (alone[alone.len() / 2], alone[alone.len() * 99 / 100], rates[ROUNDS / 2]);
        println!(
            "{}, {name}: alone median {median:.2?}, p99 {p99:.2?}; {CROWD} clients {rate} a second",
            load.0
        );
    }
    Ok(())
}

/// Returns how long each search took. Every round sends the same searches.
async fn round(
    (_, make): &Load,
    client: &dyn Fn(usize) -> Http,
    clients: usize,
    length: Duration,
) -> Result<Vec<Duration>> {
    let end = Instant::now() + length;
    let run = |number: usize| async move {
        let (mut http, mut rng, mut times) =
            (client(number), Rng::seed_from_u64(number as u64), Vec::new());
        while Instant::now() < end {
            let request = format!("POST /{INDEX}/_search?request_cache=false {}", make(&mut rng));
            let start = Instant::now();
            call(&mut http, &request).await?;
            times.push(start.elapsed());
        }
        anyhow::Ok(times)
    };
    Ok(futures::future::try_join_all((0..clients).map(run)).await?.concat())
}
