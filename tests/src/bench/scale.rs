//! Measures how resource use grows with the number of documents, with time, and with shards.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::bench_cluster::{BenchCluster, NODES};
use super::failover::FailoverCounts;

const COOLDOWN: Duration = Duration::from_secs(20);
const IDLE_DURATION: Duration = Duration::from_secs(30);

/// Measures gets and writes with a tenth of the documents and with all, and then a restart.
pub async fn scale(program: &Path, documents: u64) -> Result<()> {
    let mut target = BenchCluster::start(program).await;
    let failovers = FailoverCounts::read(&target.cluster).await;
    for documents in [documents / 10, documents] {
        let flags = |warm| format!("--keep --warm {warm} --seconds 5 --documents {documents}");
        let start = Instant::now();

        // After a long load, the operating system's cache has little of the table. So gets are
        // measured at once, and again when they have filled it.
        target.bench("get", &flags(0)).await?;
        target.bench("get", &flags(45)).await?;
        target.bench("overwrite", &flags(10)).await?;
        target.bench("index", &flags(10)).await?;
        let memory = target.memory();
        let disk = target.disk_mib();
        let time = start.elapsed();
        println!("{documents} documents after {time:.0?}: {memory}; {disk:?} MiB on disk");
    }

    println!("{}", failovers.format_since(&target.cluster).await);

    let cluster = &mut target.cluster;
    NODES.into_iter().for_each(|node| cluster.kill(node));
    let start = Instant::now();
    NODES.into_iter().for_each(|node| cluster.start_node(node));
    cluster.wait_until_green().await;
    let last = cluster.client(0).request(&format!("GET /pawl-bench/_doc/{documents}")).await;
    ensure!(last.json["found"] == true, "the last document is gone: {}", last.text);
    println!("all nodes killed: green and serving gets after {:.1?}", start.elapsed());
    let count = cluster.client(0).request("GET /pawl-bench/_count?timeout=80s").await;
    ensure!(
        count.json["count"].as_u64() >= Some(documents),
        "the count is too low: {}",
        count.text
    );
    println!("serving searches after {:.1?}; {}", start.elapsed(), target.memory());
    Ok(())
}

/// Overwrites the same documents, and prints disk and memory use after each minute.
pub async fn overwrites(program: &Path, documents: u64, minutes: u32) -> Result<()> {
    let target = BenchCluster::start(program).await;
    let flags = format!("--keep --warm 0 --rounds 1 --seconds 60 --documents {documents}");
    for minute in 1..=minutes {
        target.bench("overwrite", &flags).await?;
        println!("minute {minute}: {}; {:?} MiB on disk", target.memory(), target.disk_mib());
    }
    Ok(())
}

/// Prints the resource use of an empty cluster, and then of one with `shards` idle shards.
pub async fn idle(program: &Path, shards: u32) -> Result<()> {
    let start = Instant::now();
    let target = BenchCluster::start(program).await;
    println!("green after {:.2?}; {}", start.elapsed(), target.memory());

    let cluster = &target.cluster;
    let mut http = target.cluster.client(0);
    let items: String = (0..100).map(|n| format!("{{\"index\":{{}}}}\n{{\"n\":{n}}}\n")).collect();
    for index in 0..shards.div_ceil(10) {
        http.request(&format!(r#"PUT /i{index} {{"settings":{{"number_of_shards":10}}}}"#)).await;
        let response = http.request(&format!("POST /i{index}/_bulk {items}")).await;
        ensure!(response.json["errors"] == false, "{:.500}", response.text);
    }
    cluster.wait_until_green().await;

    sleep(COOLDOWN).await;
    let before = NODES.map(|node| cluster.cpu_time(node));
    sleep(IDLE_DURATION).await;
    let used =
        NODES.map(|it| 100.0 * (cluster.cpu_time(it) - before[it]).div_duration_f64(IDLE_DURATION));
    println!("{shards} idle shards: {used:.1?}% of a core; {}", target.memory());
    Ok(())
}

/// Measures creating and deleting an index beside 20 others and beside `count`, and then deleting
/// them all.
pub async fn indices(program: &Path, count: usize) -> Result<()> {
    const SAMPLES: usize = 200;
    let target = BenchCluster::start(program).await;
    let mut http = target.cluster.client(0);
    let mut timed = async |request: String| {
        let start = Instant::now();
        let response = http.request(&request).await;
        ensure!(response.status < 300, "{request}: {}", response.text);
        Ok(start.elapsed())
    };

    let mut existing = 0;
    for count in [20, count] {
        for number in std::mem::replace(&mut existing, count)..count {
            timed(format!(r#"PUT /i{number}/_doc/1 {{"n":1}}"#)).await?;
        }
        target.wait_until_indexed().await;
        let cpu_time =
            || NODES.map(|node| target.cluster.cpu_time(node)).into_iter().sum::<Duration>();
        let cpu_before = cpu_time();
        let mut times = [Vec::new(), Vec::new()];
        for sample in 0..SAMPLES {
            times[0].push(timed(format!("PUT /sample{sample}")).await?);
            times[1].push(timed(format!("DELETE /sample{sample}")).await?);
        }
        let cpu = (cpu_time() - cpu_before) / SAMPLES as u32;
        let [create, delete] = times.map(|mut it| *it.select_nth_unstable(SAMPLES / 2).1);
        println!(
            "{count} indices: create {create:.2?}, delete {delete:.2?}, {cpu:.2?} of CPU for both; {}",
            target.memory()
        );
    }

    let start = Instant::now();
    for number in 0..count {
        timed(format!("DELETE /i{number}")).await?;
    }
    println!("deleted {count} indices one by one in {:.1?}", start.elapsed());
    Ok(())
}
