//! Holders that stall past their leases, and wake up believing that they still have them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use pawl_tests::http::{Answer, Nodes};
use pawl_tests::process::{Cluster, PATIENCE};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{PAWL, until};

const WORKERS: usize = 5;
/// Each of these has a pause alone, and a pause during which a node is killed.
const ROUNDS: usize = 3;

#[derive(Default)]
struct Shared {
    acknowledged: AtomicU64,
    fenced_off: AtomicU64,
    /// Tells the next holder to stall between its read and its write.
    should_pause: AtomicBool,
    pauses_begun: AtomicU64,
    pauses_ended: AtomicU64,
    should_stop: AtomicBool,
}

/// Adds one to a counter over and over, by reading and writing it under a lease of two seconds.
async fn work(mut nodes: Nodes, owner: usize, uses_fence: bool, shared: Arc<Shared>) {
    let is_decided = |answer: &Answer| [200, 409].contains(&answer.status);
    let acquire = format!(r#"POST /_lock/stock {{"owner":{owner},"ttl":"2s","wait":"1m"}}"#);
    while !shared.should_stop.load(Relaxed) {
        let token = nodes.insist(&acquire, |it| it.status == 200).await.json["token"].take();
        let fence = if uses_fence { format!("?fence={token}") } else { String::new() };
        let read = nodes.insist(&format!("GET /stock/_source/1{fence}"), is_decided).await;
        let pauses = shared.should_pause.swap(false, Relaxed);
        if pauses {
            // Others can go on only when the lease is over.
            let before = shared.acknowledged.load(Relaxed);
            shared.pauses_begun.fetch_add(1, Relaxed);
            reach(&shared.acknowledged, before + 2 * WORKERS as u64).await;
        }
        // The key makes a write whose answer died with a node count exactly once.
        let write = format!(r#"PUT /stock/_doc/1{fence} {{"n":{}}}"#, count(&read) + 1);
        let key = [("idempotency-key", &*token.to_string())];
        let written = nodes.insist_with(&write, &key, is_decided).await;
        let total = if written.status == 200 { &shared.acknowledged } else { &shared.fenced_off };
        total.fetch_add(1, Relaxed);
        shared.pauses_ended.fetch_add(pauses.into(), Relaxed);
        nodes.insist(&format!("DELETE /_lock/stock?token={token}"), is_decided).await;
    }
}

fn count(answer: &Answer) -> u64 {
    answer.json["n"].as_u64().unwrap()
}

async fn reach(total: &AtomicU64, goal: u64) {
    let reached = async {
        while total.load(Relaxed) < goal {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, reached).await.expect("the workers go on");
}

/// Returns how many acknowledged updates are lost, and how many writes were refused.
async fn run(uses_fence: bool) -> (u64, u64) {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    cluster.client(0).ask(r#"PUT /stock/_doc/1 {"n":0}"#).await;
    let (shared, mut workers) = (Arc::new(Shared::default()), JoinSet::new());
    for owner in 0..WORKERS {
        let mut nodes = cluster.clients(PATIENCE);
        nodes.0.rotate_left(owner % 3);
        workers.spawn(work(nodes, owner, uses_fence, shared.clone()));
    }
    for pause in 1..=2 * ROUNDS as u64 {
        let victim = match pause % 4 {
            0 => Some(cluster.leader().await),
            2 => Some(cluster.primary("stock").await),
            _ => None,
        };
        shared.should_pause.store(true, Relaxed);
        reach(&shared.pauses_begun, pause).await;
        victim.into_iter().for_each(|node| cluster.kill(node));
        reach(&shared.pauses_ended, pause).await;
        victim.into_iter().for_each(|node| cluster.start_node(node));
        cluster.wait_until_green().await;
    }
    shared.should_stop.store(true, Relaxed);
    workers.join_all().await;
    let stored = count(&cluster.client(0).ask("GET /stock/_source/1").await);
    let (acknowledged, refused) =
        (shared.acknowledged.load(Relaxed), shared.fenced_off.load(Relaxed));
    println!("{acknowledged} updates acknowledged, {stored} stored, {refused} refused");
    (acknowledged.checked_sub(stored).expect("no update counts twice"), refused)
}

#[tokio::test]
async fn with_fences_paused_holders_and_killed_nodes_lose_no_update() {
    let (lost, refused) = run(true).await;
    assert_eq!(lost, 0);
    assert!(refused >= 2 * ROUNDS as u64, "each paused holder is refused");
}

#[tokio::test]
async fn without_fences_the_same_workers_lose_updates() {
    let (lost, refused) = run(false).await;
    assert!(lost > 0 && refused == 0);
}

#[tokio::test]
async fn a_mark_outlives_its_tombstone_every_node_and_every_copy_that_it_was_made_on() {
    let mut cluster = Cluster::start(PAWL, 3, &["--rebuild-delay", "1s"]).await;
    let mut http = cluster.client(0);
    http.ask(r#"PUT /stock {"settings":{"gc_deletes":"1ms"}}"#).await;
    let documents = ["/stock/_doc/1", "/stock/lock/1"];
    for document in documents {
        assert_eq!(http.ask(&format!("PUT {document} {{}}")).await.status, 201);
        assert_eq!(http.ask(&format!("DELETE {document}?fence=7")).await.status, 200);
        // This conflict names the tombstone for as long as there is one.
        let probe = format!("PUT {document}?version=9 {{}}");
        until(&cluster, &probe, |it| it.status == 409 && it.json["error"]["deleted"] != true).await;
    }
    cluster.kill_and_restart_all();
    cluster.wait_until_green().await;
    let newcomer = cluster.reserve();
    cluster.start_node(newcomer);
    cluster.wait_until_green().await;
    for node in 0..3 {
        let leave = format!("DELETE /_nodes/n{node}?timeout=80s");
        assert!(cluster.client(newcomer).ask(&leave).await.status < 300);
        assert!(cluster.wait_for_exit(node).await);
    }
    for document in documents {
        let mut http = cluster.client(newcomer);
        let stale = http.ask(&format!("PUT {document}?fence=6 {{}}")).await;
        assert_eq!(stale.json["error"]["current_fence"], 7, "{stale:?}");
        assert_eq!(http.ask(&format!("PUT {document}?fence=7 {{}}")).await.json["_version"], 1);
    }
}
