//! Measures how soon hostile requests are rejected, and what they cost the node and its other
//! clients.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::CounterLoad;
use super::failover::finish_and_check;
use crate::http::gzip;
use crate::process::Cluster;

const MIB: usize = 1 << 20;
/// How many clients send each request at once, after one has sent it alone.
const CONCURRENT_CLIENTS: usize = 32;
/// Lets the node recover from one burst, so that the next single request is measured on its own.
const COOLDOWN: Duration = Duration::from_secs(2);
const UNREAD_RESPONSES: usize = 200;
const SHARDS: usize = 64;

struct Attack {
    name: &'static str,
    /// Each client appends its number, which spreads the requests over the shards.
    path: &'static str,
    encoding: &'static str,
    body: Bytes,
}

fn attacks() -> Vec<Attack> {
    let plain =
        |name, path, body: String| Attack { name, path, encoding: "identity", body: body.into() };
    let script = |name, source: &str| {
        plain(
            name,
            "/target/_update/",
            format!(r#"{{"script":"{source}","upsert":{{}},"scripted_upsert":true}}"#),
        )
    };
    vec![
        plain("a bulk of 99 MiB on one line", "/target/_bulk?routing=", "x".repeat(99 * MIB)),
        plain("a body of 101 MiB", "/target/_doc/", " ".repeat(101 * MIB)),
        plain(
            "a document of 99 MiB",
            "/target/_doc/",
            format!(r#"{{"t":"{}"}}"#, "x".repeat(99 * MIB)),
        ),
        Attack {
            name: "gzip of 10 GiB",
            path: "/target/_doc/",
            encoding: "gzip",
            body: gzip(&vec![b' '; 10 * MIB]).repeat(1024).into(),
        },
        plain("JSON nested 1,000,000 deep", "/target/_doc/", r#"{"a":"#.repeat(1_000_000)),
        plain(
            "a bulk of 4,000,000 deletes",
            "/target/_bulk?routing=",
            "{\"delete\":{\"_id\":1}}\n".repeat(4_000_000),
        ),
        plain(
            "an mget of 8,000,000 ids",
            "/target/_mget?routing=",
            format!(r#"{{"ids":[{}1]}}"#, "1,".repeat(8_000_000)),
        ),
        script("an endless loop", "while (true) {}"),
        script("a string that doubles for ever", "def s = 'x'; while (true) s += s"),
        script("endless recursion", "int f(int n) { f(n + 1) } f(0)"),
        script(
            "an endless search by pattern",
            "def s = 'a'.repeat(9999); while (true) s ==~ /(a*)*b/",
        ),
    ]
}

/// Sends each hostile request to one of three nodes, while other clients of that node increment a
/// counter.
pub async fn hostile(program: &Path) -> Result<()> {
    let cluster = Cluster::start(program, 3, &[]).await;
    let mut http = cluster.client(0);
    http.request(&format!(r#"PUT /target {{"settings":{{"number_of_shards":{SHARDS}}}}}"#)).await;
    http.request("PUT /counter").await;
    let attacks = attacks();
    let elections = cluster.sum_counter("raft", "elections_won").await;
    let load = CounterLoad::start(&cluster, "counter", &[0], 4);

    for attack in attacks {
        tokio::time::sleep(COOLDOWN).await;
        let single = send(&cluster, &attack, 0).await;
        let concurrent =
            join_all((0..CONCURRENT_CLIENTS).map(|client| send(&cluster, &attack, client))).await;
        let mut statuses = BTreeMap::<_, u32>::new();
        concurrent.iter().for_each(|(status, _)| *statuses.entry(status).or_default() += 1);
        ensure!(single.0 >= 400, "{} was not rejected", attack.name);
        let slowest = concurrent.iter().map(|(_, time)| time.as_millis()).max().unwrap_or(0);
        println!(
            "{}: {} in {} ms; {CONCURRENT_CLIENTS} at once: {statuses:?} within {slowest} ms; peak {} MiB; slowest other write so far {:.0?}",
            attack.name,
            single.0,
            single.1.as_millis(),
            cluster.peak_mib(0),
            load.totals().slowest
        );
    }

    // Request large responses and never read them, so that the node has to hold them in memory.
    // The document is as large as the node's memory allows, up to 15 MiB. A smaller one
    // fits the socket's buffers, so each connection asks for it several times.
    let mut mib = 15;
    while http
        .request(&format!(r#"PUT /target/_doc/large {{"t":"{}"}}"#, "x".repeat(mib * MIB)))
        .await
        .status
        != 201
    {
        mib -= 1;
        ensure!(mib > 0, "no large document was accepted");
    }
    let update =
        "POST /target/_update/large?_source HTTP/1.1\r\ncontent-length: 10\r\n\r\n{\"doc\":{}}";
    for (name, request) in
        [("gets", "GET /target/_doc/large HTTP/1.1\r\n\r\n"), ("updates", update)]
    {
        let start = Instant::now();
        let rejected = send_without_reading(&cluster, &request.repeat(15 / mib)).await?;
        println!(
            "{UNREAD_RESPONSES} {name} with unread responses of {mib} MiB: {rejected} get 429, within {} ms; peak {} MiB; slowest other write so far {:.0?}",
            start.elapsed().as_millis(),
            cluster.peak_mib(0),
            load.totals().slowest
        );
    }
    let totals = finish_and_check(&cluster, "counter", load).await?;

    let elections = cluster.sum_counter("raft", "elections_won").await - elections;
    let peaks = [0, 1, 2].map(|node| cluster.peak_mib(node));
    println!("peak memory {peaks:?} MiB; {elections} elections; other clients: {totals:?}");
    Ok(())
}

/// Sends one request. Returns its status, or 0 if there was no response, and how long it took.
async fn send(cluster: &Cluster, attack: &Attack, client: usize) -> (u16, Duration) {
    let mut http = cluster.client(0);
    let path = format!("{}{client}", attack.path);
    let start = Instant::now();
    let headers = [("content-encoding", attack.encoding)];
    let response = http.send_bytes("POST", &path, &headers, attack.body.clone()).await;
    (response.map_or(0, |response| response.status), start.elapsed())
}

/// Sends a request on many connections and reads only the statuses. Returns how many are 429.
async fn send_without_reading(cluster: &Cluster, request: &str) -> Result<usize> {
    let mut streams = Vec::new();
    for _ in 0..UNREAD_RESPONSES {
        let mut stream = TcpStream::connect(cluster.address(0)).await?;
        stream.write_all(request.as_bytes()).await?;
        streams.push(stream);
    }
    let mut rejected = 0;
    for stream in &streams {
        let mut status = [0; 12];
        stream.peek(&mut status).await?;
        rejected += usize::from(status.ends_with(b"429"));
    }
    Ok(rejected)
}
