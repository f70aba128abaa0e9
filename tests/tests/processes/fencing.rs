//! Lock holders that stall until their leases expire, and then write as if they still held them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use pawl_tests::http::{HttpResponse, NodeClients};
use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{PAWL, retry_until};

const WORKERS: usize = 5;
/// Each round has two pauses: one without a fault, and one during which a node is killed.
const ROUNDS: usize = 3;

#[derive(Default)]
struct SharedState {
    acknowledged: AtomicU64,
    fenced_off: AtomicU64,
    /// Tells the next holder to stall between its read and its write.
    should_pause: AtomicBool,
    pauses_begun: AtomicU64,
    pauses_ended: AtomicU64,
    should_stop: AtomicBool,
}

/// Repeatedly increments a counter, with a separate read and write under a two-second lease.
async fn run_worker(
    mut nodes: NodeClients,
    owner: usize,
    uses_fence: bool,
    shared: Arc<SharedState>,
) {
    let is_definite = |response: &HttpResponse| [200, 409].contains(&response.status);
    let acquire = format!(r#"POST /_lock/stock {{"owner":{owner},"ttl":"2s","wait":"1m"}}"#);
    while !shared.should_stop.load(Relaxed) {
        let token = nodes.retry_until(&acquire, |it| it.status == 200).await.json["token"].take();
        let fence = if uses_fence { format!("?fence={token}") } else { String::new() };
        let read = nodes.retry_until(&format!("GET /stock/_source/1{fence}"), is_definite).await;
        let pauses = shared.should_pause.swap(false, Relaxed);
        if pauses {
            // Stall until other workers have written, which proves that the lease has expired.
            let before = shared.acknowledged.load(Relaxed);
            shared.pauses_begun.fetch_add(1, Relaxed);
            wait_for_count(&shared.acknowledged, before + 2 * WORKERS as u64).await;
        }
        // With the idempotency key, a write counts once even if its response is lost with a node.
        let write = format!(r#"PUT /stock/_doc/1{fence} {{"n":{}}}"#, count(&read) + 1);
        let key = [("idempotency-key", &*token.to_string())];
        let written = nodes.retry_with_headers(&write, &key, is_definite).await;
        let total = if written.status == 200 { &shared.acknowledged } else { &shared.fenced_off };
        total.fetch_add(1, Relaxed);
        shared.pauses_ended.fetch_add(pauses.into(), Relaxed);
        nodes.retry_until(&format!("DELETE /_lock/stock?token={token}"), is_definite).await;
    }
}

fn count(response: &HttpResponse) -> u64 {
    response.json["n"].as_u64().unwrap()
}

async fn wait_for_count(total: &AtomicU64, goal: u64) {
    let reached = async {
        while total.load(Relaxed) < goal {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(TEST_TIMEOUT, reached).await.expect("the workers make progress");
}

/// Runs the workers through all rounds. Returns how many acknowledged updates were lost, and how
/// many writes were rejected.
async fn run(uses_fence: bool) -> (u64, u64) {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    cluster.client(0).request(r#"PUT /stock/_doc/1 {"n":0}"#).await;
    let (shared, mut workers) = (Arc::new(SharedState::default()), JoinSet::new());
    for owner in 0..WORKERS {
        let mut nodes = cluster.clients(TEST_TIMEOUT);
        nodes.0.rotate_left(owner % 3);
        workers.spawn(run_worker(nodes, owner, uses_fence, shared.clone()));
    }
    for pause in 1..=2 * ROUNDS as u64 {
        let victim = match pause % 4 {
            0 => Some(cluster.leader().await),
            2 => Some(cluster.primary("stock").await),
            _ => None,
        };
        shared.should_pause.store(true, Relaxed);
        wait_for_count(&shared.pauses_begun, pause).await;
        victim.into_iter().for_each(|node| cluster.kill(node));
        wait_for_count(&shared.pauses_ended, pause).await;
        victim.into_iter().for_each(|node| cluster.start_node(node));
        cluster.wait_until_green().await;
    }
    shared.should_stop.store(true, Relaxed);
    workers.join_all().await;
    let stored = count(&cluster.client(0).request("GET /stock/_source/1").await);
    let (acknowledged, rejected) =
        (shared.acknowledged.load(Relaxed), shared.fenced_off.load(Relaxed));
    println!("{acknowledged} updates acknowledged, {stored} stored, {rejected} rejected");
    (acknowledged.checked_sub(stored).expect("no update counts twice"), rejected)
}

#[tokio::test]
async fn with_fences_paused_holders_and_killed_nodes_lose_no_update() {
    let (lost, rejected) = run(true).await;
    assert_eq!(lost, 0);
    assert!(rejected >= 2 * ROUNDS as u64, "every paused holder's write is rejected");
}

#[tokio::test]
async fn without_fences_the_same_workers_lose_updates() {
    let (lost, rejected) = run(false).await;
    assert!(lost > 0 && rejected == 0);
}

#[tokio::test]
async fn a_fence_outlives_its_tombstone_restarts_and_every_original_copy() {
    let mut cluster = Cluster::start(PAWL, 3, &["--rebuild-delay", "1s"]).await;
    let mut http = cluster.client(0);
    http.request(r#"PUT /stock {"settings":{"gc_deletes":"1ms"}}"#).await;
    let documents = ["/stock/_doc/1", "/stock/lock/1"];
    for document in documents {
        assert_eq!(http.request(&format!("PUT {document} {{}}")).await.status, 201);
        assert_eq!(http.request(&format!("DELETE {document}?fence=7")).await.status, 200);
        // Wait for the purge: this conflict reports `deleted` for as long as the tombstone exists.
        let probe = format!("PUT {document}?version=9 {{}}");
        retry_until(&cluster, &probe, |it| it.status == 409 && it.json["error"]["deleted"] != true)
            .await;
    }
    cluster.kill_and_restart_all();
    cluster.wait_until_green().await;
    let newcomer = cluster.reserve_node();
    cluster.start_node(newcomer);
    cluster.wait_until_green().await;
    for node in 0..3 {
        let leave = format!("DELETE /_nodes/n{node}?timeout=80s");
        assert!(cluster.client(newcomer).request(&leave).await.status < 300);
        assert!(cluster.wait_for_exit(node).await);
    }
    for document in documents {
        let mut http = cluster.client(newcomer);
        let stale = http.request(&format!("PUT {document}?fence=6 {{}}")).await;
        assert_eq!(stale.json["error"]["current_fence"], 7, "{stale:?}");
        assert_eq!(http.request(&format!("PUT {document}?fence=7 {{}}")).await.json["_version"], 1);
    }
}
