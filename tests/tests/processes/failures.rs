//! Nodes that are killed, paused and restarted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use pawl_tests::bench::CounterLoad;
use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use pawl_tests::workload::{self, ClientOptions, History, Role, WorkloadClient};
use pawl_tests::{Rng, chaos};
use rand::SeedableRng;
use rustix::process::Signal;

use crate::PAWL;

async fn counter(cluster: &Cluster, node: usize) -> u64 {
    cluster.client(node).request("GET /counts/_source/1").await.json["n"].as_u64().unwrap()
}

/// The workload's checkers verify that no acknowledged write is lost and that no read is stale.
#[tokio::test]
async fn killing_every_node_under_load_loses_nothing() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    workload::create_indices(&mut cluster.clients(TEST_TIMEOUT), 3, 2).await;
    let (history, stop) = (History::default(), Arc::new(AtomicBool::new(false)));
    let options = ClientOptions {
        max_think_ms: 2,
        timeout_ms: 30_000,
        lock_document_ratio: 0.25,
        node_switch_probability: 0.5,
    };
    let client = |seed| {
        WorkloadClient::new(
            cluster.clients(TEST_TIMEOUT),
            history.clone(),
            options,
            Rng::seed_from_u64(seed),
        )
    };
    let clients: Vec<_> =
        (0..8).map(|seed| tokio::spawn(client(seed).run(Role::Writer, stop.clone()))).collect();
    let load = CounterLoad::start(&cluster, "counts", &[0, 1, 2], 4);
    for _ in 0..3 {
        load.wait_for(500).await;
        (0..3).for_each(|node| cluster.kill(node));
        let start = Instant::now();
        (0..3).for_each(|node| cluster.start_node(node));
        // The 5 s below is a loose bound, not a benchmark: recovery takes a fraction of it.
        cluster
            .clients(TEST_TIMEOUT)
            .retry_until("PUT /docs/_doc/back {}", |it| it.status < 300)
            .await;
        assert!(
            start.elapsed() < Duration::from_secs(5),
            "writes resumed after {:?}",
            start.elapsed()
        );
        cluster.wait_until_green().await;
    }
    stop.store(true, Ordering::Relaxed);
    futures::future::try_join_all(clients).await.unwrap();
    let totals = load.finish().await;
    assert!(
        (totals.acknowledged..=totals.acknowledged + totals.failed)
            .contains(&counter(&cluster, 0).await)
    );
    history.final_read(&mut cluster.clients(TEST_TIMEOUT)).await;
    history.check().unwrap();
}

#[tokio::test]
async fn requests_during_a_failover_succeed_and_count_once() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    cluster.client(0).request("PUT /counts").await;
    let mut expected = 0;
    for signal in [Signal::KILL, Signal::STOP, Signal::TERM] {
        let victim = cluster.primary("counts").await;
        let others = [(victim + 1) % 3, (victim + 2) % 3];
        let load = CounterLoad::start(&cluster, "counts", &others, 8);
        load.wait_for(200).await;
        cluster.signal(victim, signal);
        load.wait_for(500).await;
        let totals = load.finish().await;
        expected += totals.acknowledged;
        assert_eq!(totals.failed, 0);
        cluster.kill(victim);
        cluster.start_node(victim);
        cluster.wait_until_green().await;
        assert_eq!(counter(&cluster, victim).await, expected);
    }
}

#[tokio::test]
async fn a_node_without_a_majority_reports_it_and_applies_nothing() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let mut http = cluster.client(0);
    http.request(r#"PUT /counts/_doc/1 {"n":1}"#).await;
    http.request("PUT /fs/lock/a {}").await;
    [1, 2].into_iter().for_each(|node| cluster.kill(node));
    let mut alone = cluster.clients(TEST_TIMEOUT);
    alone
        .retry_until("GET /_cat/nodes?timeout=0", |it| {
            it.text.matches("down").count() == 2 && !it.text.contains('*')
        })
        .await;
    for request in [
        "GET /counts/_doc/1?timeout=1s",
        "PUT /fs/lock/b?timeout=1s {}",
        "PUT /new/_doc/1?timeout=1s {}",
        "GET /_cluster/health?timeout=1s",
    ] {
        assert_eq!(http.request(request).await.status, 503, "{request}");
    }
    // If n0 is the primary, it may log this write but cannot commit it, so the outcome is unknown.
    // Otherwise n0 knows that it never sent the write, and returns 503.
    let write = http.request(r#"PUT /counts/_doc/2?timeout=1s {"n":2}"#).await;
    assert!(
        write.status == 503 || write.json["error"]["type"] == "write_outcome_unknown_exception",
        "{write:?}"
    );
    assert_eq!(http.request("GET /counts/_source/1?preference=_local").await.json["n"], 1);
    [1, 2].into_iter().for_each(|node| cluster.start_node(node));
    cluster.wait_until_green().await;
    for request in ["GET /fs/lock/b", "GET /new/_doc/1"] {
        assert_eq!(http.request(request).await.status, 404, "{request}");
    }
}

#[tokio::test]
async fn an_isolated_primary_is_replaced_and_serves_no_stale_read() {
    let cluster = Cluster::start_behind_proxies(PAWL, 3).await;
    cluster.client(0).request(r#"PUT /counts/_doc/1 {"n":1}"#).await;
    cluster.wait_until_green().await;
    let primary = cluster.primary("counts").await;
    let others = [(primary + 1) % 3, (primary + 2) % 3];
    cluster.block_routes(others.into_iter().flat_map(|other| [(primary, other), (other, primary)]));
    assert_eq!(
        cluster.client(others[0]).request(r#"PUT /counts/_doc/1 {"n":2}"#).await.status,
        200
    );
    let mut old = cluster.client(primary);
    assert_eq!(old.request("GET /counts/_source/1?preference=_local").await.json["n"], 1);
    assert_eq!(old.request("GET /counts/_source/1?timeout=1s").await.status, 503);
    cluster.block_routes([]);
    assert_eq!(counter(&cluster, primary).await, 2);
}

#[tokio::test]
async fn idempotency_keys_and_external_tombstones_outlive_purges_and_restarts() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let (increment, key) = (
        r#"POST /counts/_update/1 {"script":"ctx._source.n++","upsert":{"n":1}}"#,
        [("idempotency-key", "offset-7")],
    );
    let first = cluster.client(0).send(increment, &key).await.unwrap();
    cluster.client(0).request("DELETE /mirror/_doc/1?version=9&version_type=external").await;
    // An index that sets `gc_deletes` purges even the tombstones of external versions.
    cluster.client(0).request(r#"PUT /brief {"settings":{"gc_deletes":"1ms"}}"#).await;
    cluster.client(0).request("DELETE /brief/_doc/1?version=9&version_type=external").await;
    cluster.kill_and_restart_all();
    cluster.wait_until_green().await;
    let late = |index| format!("PUT /{index}/_doc/1?version=8&version_type=external {{}}");
    cluster.clients(TEST_TIMEOUT).retry_until(&late("brief"), |it| it.status == 201).await;
    assert_eq!(cluster.client(1).request(&late("mirror")).await.json["error"]["deleted"], true);
    assert_eq!(cluster.client(2).send(increment, &key).await.unwrap().json, first.json);
    assert_eq!(counter(&cluster, 1).await, 1);
}

#[tokio::test]
async fn a_short_chaos_run_keeps_every_guarantee() {
    chaos::run(PAWL.as_ref(), Duration::from_secs(15), 1).await.unwrap();
}
