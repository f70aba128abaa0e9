//! Splits a large index under load while a node is killed, and then changes the type of a field.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use tokio::time::sleep;

use super::bench_cluster::{BenchCluster, NODES};
use super::feed_reader::FeedReader;
use super::growth::source;
use crate::http::HttpClient;

const SHARDS: u32 = 6;
const WRITERS: usize = 8;
/// The first id that `BenchCluster::fill` writes.
const FIRST_ID: usize = 2;
/// How long the killed node stays down.
const DOWNTIME: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The requests of one kind that clients have completed.
#[derive(Debug, Default)]
struct Requests {
    count: Cell<u64>,
    slowest: Cell<Duration>,
}

impl Requests {
    /// Sends a request, which must succeed at the first attempt.
    async fn send(&self, http: &mut HttpClient, request: &str) -> Result<serde_json::Value> {
        let start = Instant::now();
        let response = http.request(request).await;
        ensure!(response.status < 300, "{request:.100} failed: {:.500}", response.text);
        self.count.set(self.count.get() + 1);
        self.slowest.set(self.slowest.get().max(start.elapsed()));
        Ok(response.json)
    }

    /// Formats the totals, and resets them.
    fn take(&self) -> String {
        format!("{} (slowest {:.2?})", self.count.take(), self.slowest.take())
    }
}

/// Clients that overwrite, get and search the documents, and follow their changes.
struct Load {
    /// The newest acknowledged version of each document, by id.
    versions: RefCell<Vec<u32>>,
    is_stopped: Cell<bool>,
    running_writers: Cell<usize>,
    writes: Requests,
    gets: Requests,
    searches: Requests,
}

impl Load {
    fn random_id(&self) -> usize {
        rand::random_range(FIRST_ID..self.versions.borrow().len())
    }

    async fn write_and_get(&self, mut http: HttpClient) -> Result<()> {
        while !self.is_stopped.get() {
            let id = self.random_id();
            let put = format!("PUT /big/_doc/{id} {}", source(id as u64));
            let written = self.writes.send(&mut http, &put).await?["_version"].as_u64();
            let read = self.gets.send(&mut http, &format!("GET /big/_doc/{id}")).await?;
            ensure!(read["_version"].as_u64() >= written, "a get of {id} missed a write");
            let newest = &mut self.versions.borrow_mut()[id];
            *newest = (*newest).max(written.unwrap_or_default() as u32);
        }
        self.running_writers.set(self.running_writers.get() - 1);
        Ok(())
    }

    async fn search(&self, mut http: HttpClient) -> Result<()> {
        while !self.is_stopped.get() {
            let id = self.random_id();
            let found =
                self.searches.send(&mut http, &format!("GET /big/_count?q=id:{id}")).await?;
            ensure!(found["count"] == 1, "a search for {id} found {}", found["count"]);
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Checks that a reader gets every version once, and ends with the acknowledged ones. `seen`
    /// has the version of each document that the reader starts from, or 0 if it starts from a
    /// snapshot.
    async fn follow(&self, mut reader: FeedReader, mut seen: Vec<u32>) -> Result<()> {
        loop {
            let is_final = self.running_writers.get() == 0;
            let page = reader.next_page("wait=1s").await?;
            for change in &page.changes {
                let last =
                    std::mem::replace(&mut seen[change.id.parse::<usize>()?], change.version);
                ensure!(
                    if change.snapshot { last == 0 } else { change.version == last + 1 },
                    "a reader got version {} of {} after version {last}",
                    change.version,
                    change.id
                );
            }
            if page.caught_up && is_final {
                let is_equal = seen[FIRST_ID..] == self.versions.borrow()[FIRST_ID..];
                ensure!(is_equal, "a reader does not end with the acknowledged versions");
                return Ok(());
            }
            if page.caught_up {
                sleep(POLL_INTERVAL).await;
            }
        }
    }

    fn report(&self, step: &str, start: Instant, target: &BenchCluster) {
        let [writes, gets, searches] =
            [&self.writes, &self.gets, &self.searches].map(Requests::take);
        println!("{step} after {:.1?}: {}", start.elapsed(), target.memory());
        println!("  writes {writes}, gets {gets}, searches {searches}");
    }
}

/// Takes an index from 1 shard to 6 and remaps it. Fails if any request does.
pub async fn reshape(program: &Path, documents: u64) -> Result<()> {
    let mut target = BenchCluster::start(program).await;
    let start = Instant::now();
    let create = r#"PUT /big {"settings":{"number_of_shards":1,"changes.retention":"1h"}}"#;
    target.cluster.client(0).request(create).await;
    target.fill("big", documents, "").await?;
    ensure!(target.count("big").await == documents, "some documents are missing");
    target.wait_until_indexed().await;
    println!(
        "wrote and indexed {documents} documents in {:.1?}: {}",
        start.elapsed(),
        target.memory()
    );

    // Clients use the nodes that stay up, since a request to the killed node would have to fail.
    let victim = target.cluster.primary("big").await;
    let survivors: Vec<usize> = NODES.into_iter().filter(|node| *node != victim).collect();
    let client = |number: usize| target.cluster.client(survivors[number % survivors.len()]);
    let ids = FIRST_ID + documents as usize;
    let load = Load {
        versions: RefCell::new(vec![1; ids]),
        is_stopped: Cell::new(false),
        running_writers: Cell::new(WRITERS),
        writes: Requests::default(),
        gets: Requests::default(),
        searches: Requests::default(),
    };
    let changes = load.follow(FeedReader::from_now(client(0), "big").await?, vec![1; ids]);
    let snapshot = load.follow(FeedReader::from_beginning(client(1), "big"), vec![0; ids]);
    let writers =
        try_join_all((0..WRITERS).map(|it| load.write_and_get(client(it))).collect::<Vec<_>>());
    let searcher = load.search(client(0));
    let mut admin = client(1);
    let steps = async {
        split(&mut target, &mut admin, victim, &load).await?;
        remap(&target, &mut admin, &load).await?;
        load.is_stopped.set(true);
        Ok(())
    };
    tokio::try_join!(changes, snapshot, writers, searcher, steps)?;
    ensure!(target.count("big").await == documents, "some documents are missing");
    println!("no request failed, and both readers got every version once");
    Ok(())
}

async fn split(
    target: &mut BenchCluster,
    admin: &mut HttpClient,
    victim: usize,
    load: &Load,
) -> Result<()> {
    let start = Instant::now();
    let response =
        admin.request(&format!(r#"PUT /big/_settings {{"number_of_shards":{SHARDS}}}"#)).await;
    ensure!(response.status == 200, "{}", response.text);

    while split_progress(admin).await.is_some_and(|done| done < 0.3) {
        sleep(POLL_INTERVAL).await;
    }
    ensure!(split_progress(admin).await.is_some(), "the split ended before a node was killed");
    load.report("copied 30%", start, target);
    target.cluster.kill(victim);
    sleep(DOWNTIME).await;
    target.cluster.start_node(victim);
    load.report("killed and restarted the primary's node", start, target);

    while split_progress(admin).await.is_some() {
        sleep(POLL_INTERVAL).await;
    }
    load.report(&format!("switched to {SHARDS} shards"), start, target);
    target.cluster.wait_until_green().await;
    let health = admin.request("GET /_cluster/health/big").await;
    ensure!(health.json["active_primary_shards"] == SHARDS, "{}", health.text);
    load.report("green and balanced", start, target);
    Ok(())
}

/// The fraction of the documents that the running split has copied, if there is one.
async fn split_progress(admin: &mut HttpClient) -> Option<f64> {
    let tasks =
        admin.request("GET /_tasks?actions=indices:admin/split&detailed&group_by=none").await;
    let status = &tasks.json["tasks"].get(0)?["status"];
    Some(status["copied"].as_f64()? / status["total"].as_f64()?.max(1.0))
}

async fn remap(target: &BenchCluster, admin: &mut HttpClient, load: &Load) -> Result<()> {
    let start = Instant::now();
    let request = r#"PUT /big/_mapping?reindex=true {"properties":{"id":{"type":"keyword"}}}"#;
    let response = admin.request(request).await;
    let task = response.json["task"].as_str().unwrap_or_default();
    ensure!(!task.is_empty(), "{}", response.text);
    let outcome = loop {
        let task = admin.request(&format!("GET /_tasks/{task}")).await;
        if task.json["completed"] != false {
            break task;
        }
        sleep(POLL_INTERVAL).await;
    };
    ensure!(outcome.json["response"]["acknowledged"] == true, "{}", outcome.text);
    load.report("changed the type of a field", start, target);
    Ok(())
}
