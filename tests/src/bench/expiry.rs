//! Measures how fast documents that expire together are deleted, and the cost to other writes.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::time::{sleep, sleep_until};

use super::bench_cluster::BenchCluster;

/// A generous estimate of how many documents are written and indexed in a second.
const FILL_RATE: u64 = 15_000;
/// The `index` load slows down as its index grows. So its baseline must last about as long as the
/// expiry, and consist of the same rounds.
const BASELINE_ROUNDS: u32 = 10;
const ROUND_TIME: Duration = Duration::from_secs(5);
/// Longer than tombstones last, plus the time to merge the tables that held them.
const RECLAIM_TIME: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Writes documents with one expiry time, and runs the `index` load before and after that time.
pub async fn expiry(program: &Path, documents: u64) -> Result<()> {
    let target = BenchCluster::start(program).await;
    let mut http = target.cluster.client(0);
    http.request(r#"PUT /carts {"settings":{"number_of_shards":3}}"#).await;
    target.recreate_bench_index(json!({})).await?;
    let empty_mib = target.disk_mib();

    let lifetime = Duration::from_secs(documents / FILL_RATE) + ROUND_TIME * (BASELINE_ROUNDS + 1);
    let deadline = Instant::now() + lifetime;
    let deadline_ms = (SystemTime::UNIX_EPOCH.elapsed()? + lifetime).as_millis();
    target.fill("carts", documents, &format!(r#","expires_at":{deadline_ms}"#)).await?;
    target.wait_until_indexed().await;
    ensure!(target.count("carts").await == documents, "some documents are missing or expired");
    let full_mib = target.disk_mib();
    let flags = format!("--keep --warm 0 --rounds 1 --seconds {}", ROUND_TIME.as_secs());
    let mut before = 0.0;
    for _ in 0..BASELINE_ROUNDS {
        before += target.bench("index", &flags).await?.per_second / f64::from(BASELINE_ROUNDS);
    }
    target.recreate_bench_index(json!({})).await?;
    ensure!(Instant::now() < deadline, "the documents expired before the measurement began");

    sleep_until(deadline.into()).await;
    let mut rates = Vec::new();
    let writes = async {
        while target.sum_metric("pawl_documents_expired_total").await < documents {
            rates.push(target.bench("index", &flags).await?.per_second);
        }
        anyhow::Ok(())
    };
    let gone = async {
        while target.sum_metric("pawl_documents_expired_total").await < documents {
            sleep(POLL_INTERVAL).await;
        }
        let deleted = deadline.elapsed();
        ensure!(target.count("carts").await == 0, "a search finds expired documents");
        Ok((deleted, deadline.elapsed()))
    };
    let ((), (deleted, unsearchable)) = tokio::try_join!(writes, gone)?;
    let during = rates.iter().sum::<f64>() / rates.len() as f64;
    println!(
        "{documents} documents: deleted after {deleted:.1?}, not found after {unsearchable:.1?}"
    );
    println!(
        "index: {before:.0}/s before, {during:.0}/s meanwhile: {:.0}%",
        100.0 * during / before
    );

    http.request("DELETE /pawl-bench").await;
    println!("MiB on disk: {empty_mib:?} empty, {full_mib:?} full");
    while deadline.elapsed() < RECLAIM_TIME {
        sleep(Duration::from_secs(15)).await;
        println!("MiB on disk after {:.0?}: {:?}", deadline.elapsed(), target.disk_mib());
    }
    println!("{}", target.memory());
    Ok(())
}
