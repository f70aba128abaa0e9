//! Measures how the time and memory of one bulk request grow with its size.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::growth::source;
use crate::process::Cluster;

const SIZES: [u64; 4] = [10_000, 50_000, 100_000, 200_000];
const ROUNDS: usize = 5;

/// Sends each bulk request to a new cluster, so that the node's peak memory is due to that request.
pub async fn bulk(program: &Path) -> Result<()> {
    for items in SIZES {
        let lines =
            (0..items).map(|id| format!("{{\"index\":{{\"_id\":{id}}}}}\n{}\n", source(id)));
        let request = format!("POST /bulk/_bulk?filter_path=errors {}", lines.collect::<String>());
        let (mut times, mut peak_increases) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let cluster = Cluster::start(program, 3, &[]).await;
            let mut http = cluster.client(0);
            http.request(r#"PUT /bulk {"settings":{"number_of_shards":3}}"#).await;
            let start = Instant::now();
            let before = cluster.peak_mib(0);
            let response = http.request(&request).await;
            times.push(start.elapsed().as_millis());
            peak_increases.push(cluster.peak_mib(0) - before);
            ensure!(response.json["errors"] == false, "{:.500}", response.text);
        }

        times.sort();
        peak_increases.sort();
        let body_mib = request.len() as f64 / f64::from(1 << 20);
        let median = ROUNDS / 2;
        println!(
            "{items} items, {body_mib:.1} MiB: {} ms, peak memory up by {} MiB",
            times[median], peak_increases[median]
        );
    }
    Ok(())
}
