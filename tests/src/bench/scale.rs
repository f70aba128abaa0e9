//! Whether cost grows faster than the work: with documents, with time, and with shards.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::subject::{NODES, Subject};

const SETTLING: Duration = Duration::from_secs(20);
const IDLING: Duration = Duration::from_secs(30);

/// Measures gets and writes with a tenth of the documents and with all, and then a restart.
pub async fn scale(program: &Path, documents: u64) -> Result<()> {
    let mut subject = Subject::start(program).await;
    for documents in [documents / 10, documents] {
        let (flags, start) = (format!("--keep --warm 10 --documents {documents}"), Instant::now());
        subject.bench("get", &flags).await?;
        subject.bench("index", &flags).await?;
        let (memory, disk, time) = (subject.memory(), subject.disk_mib(), start.elapsed());
        println!("{documents} documents after {time:.0?}: {memory}; {disk:?} MiB on disk");
    }
    let cluster = &mut subject.cluster;
    NODES.into_iter().for_each(|node| cluster.kill(node));
    let start = Instant::now();
    NODES.into_iter().for_each(|node| cluster.start_node(node));
    cluster.wait_until_green().await;
    let last = cluster.client(0).ask(&format!("GET /pawl-bench/_doc/{documents}")).await;
    ensure!(last.json["found"] == true, "the last document is gone: {}", last.text);
    println!("all killed: green, and answering gets, after {:.1?}", start.elapsed());
    let count = cluster.client(0).ask("GET /pawl-bench/_count?timeout=80s").await;
    ensure!(count.json["count"].as_u64() >= Some(documents), "search says {}", count.text);
    println!("answering searches after {:.1?}; {}", start.elapsed(), subject.memory());
    Ok(())
}

/// Overwrites the same documents, and shows disk and memory after each minute.
pub async fn overwrites(program: &Path, documents: u64, minutes: u32) -> Result<()> {
    let subject = Subject::start(program).await;
    let flags = format!("--keep --warm 0 --rounds 1 --seconds 60 --documents {documents}");
    for minute in 1..=minutes {
        subject.bench("overwrite", &flags).await?;
        println!("minute {minute}: {}; {:?} MiB on disk", subject.memory(), subject.disk_mib());
    }
    Ok(())
}

/// Shows what a cluster costs while it is empty, and with shards that nobody uses any more.
pub async fn idle(program: &Path, shards: u32) -> Result<()> {
    let start = Instant::now();
    let subject = Subject::start(program).await;
    println!("green after {:.2?}; {}", start.elapsed(), subject.memory());
    let (cluster, mut http) = (&subject.cluster, subject.cluster.client(0));
    let items: String = (0..100).map(|n| format!("{{\"index\":{{}}}}\n{{\"n\":{n}}}\n")).collect();
    for index in 0..shards.div_ceil(10) {
        http.ask(&format!(r#"PUT /i{index} {{"settings":{{"number_of_shards":10}}}}"#)).await;
        let answer = http.ask(&format!("POST /i{index}/_bulk {items}")).await;
        ensure!(answer.json["errors"] == false, "{:.500}", answer.text);
    }
    cluster.wait_until_green().await;
    sleep(SETTLING).await;
    let before = NODES.map(|node| cluster.cpu_time(node));
    sleep(IDLING).await;
    let used = NODES.map(|it| 100.0 * (cluster.cpu_time(it) - before[it]).div_duration_f64(IDLING));
    println!("{shards} idle shards: {used:.1?}% of a core; {}", subject.memory());
    Ok(())
}
