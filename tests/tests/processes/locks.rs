//! The lock service and the ttl of lock documents: the cases that need concurrent requests, faults
//! or large inputs. The sequential cases are in `transcripts/locks.txt`.

use std::time::{Duration, Instant};

use pawl_tests::http::{HttpResponse, NoResponse};
use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::{PAWL, retry_until};

type Waiter = JoinHandle<Result<HttpResponse, NoResponse>>;

fn acquire_request(owner: &str, mode: &str, wait: &str) -> String {
    format!(
        "POST /_lock/job {}",
        json!({ "owner": owner, "mode": mode, "ttl": "1h", "wait": wait })
    )
}

/// Requests the lock in the background, and returns once `owner` is in the queue.
async fn enqueue_waiter(cluster: &Cluster, node: usize, owner: &str, mode: &str) -> Waiter {
    let (mut http, request) = (cluster.client(node), acquire_request(owner, mode, "1h"));
    let waiter = tokio::spawn(async move { http.send(&request, &[]).await });
    retry_until(cluster, "GET /_lock/job", |it| owners(&it.json["waiters"]).contains(&owner)).await;
    waiter
}

async fn await_grant(waiter: Waiter) -> u64 {
    let response = waiter.await.unwrap().unwrap();
    response.json["token"].as_u64().unwrap_or_else(|| panic!("{response:?}"))
}

async fn acquire_exclusive(cluster: &Cluster, node: usize, owner: &str) -> u64 {
    let response = cluster.client(node).request(&acquire_request(owner, "exclusive", "0s")).await;
    response.json["token"].as_u64().unwrap_or_else(|| panic!("{response:?}"))
}

/// Releases a lease, and returns the owners that hold the lock afterwards.
async fn release(cluster: &Cluster, node: usize, token: u64) -> Vec<String> {
    let mut http = cluster.client(node);
    assert_eq!(http.request(&format!("DELETE /_lock/job?token={token}")).await.status, 200);
    owners(&http.request("GET /_lock/job").await.json["holders"])
        .into_iter()
        .map(Into::into)
        .collect()
}

fn owners(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().filter_map(|it| it["owner"].as_str()).collect()
}

#[tokio::test]
async fn waiters_at_any_node_are_served_in_order_and_readers_do_not_pass_a_writer() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    let first = acquire_exclusive(&cluster, 0, "first").await;
    let readers = [
        enqueue_waiter(&cluster, 1, "a", "shared").await,
        enqueue_waiter(&cluster, 2, "b", "shared").await,
    ];
    let writer = enqueue_waiter(&cluster, 0, "writer", "exclusive").await;
    let late = enqueue_waiter(&cluster, 1, "late", "shared").await;
    assert_eq!(release(&cluster, 2, first).await, ["a", "b"]);
    assert_eq!(
        cluster.client(0).request(&acquire_request("later", "shared", "0s")).await.status,
        409
    );
    let [a, b] = readers.map(await_grant);
    assert_eq!(release(&cluster, 0, a.await).await, ["b"]);
    assert_eq!(release(&cluster, 1, b.await).await, ["writer"]);
    assert_eq!(release(&cluster, 2, await_grant(writer).await).await, ["late"]);
    assert_eq!(await_grant(late).await, first + 4);
}

#[tokio::test]
async fn a_waiter_that_disconnects_or_loses_its_node_leaves_the_queue() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let first = acquire_exclusive(&cluster, 0, "first").await;
    let disconnected = enqueue_waiter(&cluster, 0, "impatient", "exclusive").await;
    let stopped = enqueue_waiter(&cluster, 1, "stopped", "exclusive").await;
    let killed = enqueue_waiter(&cluster, 2, "killed", "exclusive").await;
    let last = enqueue_waiter(&cluster, 0, "last", "exclusive").await;
    disconnected.abort();
    cluster.signal(1, Signal::TERM);
    assert_eq!(stopped.await.unwrap().unwrap().status, 503);
    assert!(cluster.wait_for_exit(1).await);
    cluster.start_node(1);
    cluster.wait_until_green().await;
    cluster.kill(2);
    assert!(killed.await.unwrap().is_err());
    retry_until(&cluster, "GET /_lock/job", |it| owners(&it.json["waiters"]) == ["last"]).await;
    assert_eq!(release(&cluster, 1, first).await, ["last"]);
    assert_eq!(await_grant(last).await, first + 1);
}

#[tokio::test]
async fn a_waiter_keeps_its_position_through_a_failover_and_a_lease_survives_a_full_restart() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let leader = cluster.leader().await;
    let (follower, first) = ((leader + 1) % 3, acquire_exclusive(&cluster, leader, "first").await);
    let waiter = enqueue_waiter(&cluster, follower, "second", "exclusive").await;
    cluster.kill(leader);
    assert_eq!(release(&cluster, follower, first).await, ["second"]);
    let second = await_grant(waiter).await;

    cluster.kill_and_restart_all();
    cluster.wait_until_green().await;
    assert_eq!(acquire_exclusive(&cluster, 0, "second").await, second);
    assert!(release(&cluster, 1, second).await.is_empty());
    assert!(first < second && second < acquire_exclusive(&cluster, 2, "first").await);
}

#[tokio::test]
async fn a_node_without_a_majority_grants_nothing() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    [1, 2].into_iter().for_each(|node| cluster.kill(node));
    let mut http = cluster.client(0);
    let response = http.request(r#"POST /_lock/job?timeout=1s {"owner":"a","ttl":"1h"}"#).await;
    assert!([500, 503].contains(&response.status), "{response:?}");
    assert_eq!(http.request("GET /_lock/job?timeout=1s").await.status, 503);
    // If the failed request was proposed, it may now be granted. Its client was given an error, so
    // the node must release that lease.
    [1, 2].into_iter().for_each(|node| cluster.start_node(node));
    assert_eq!(http.request(&acquire_request("b", "exclusive", "1m")).await.status, 200);
}

#[tokio::test]
async fn a_lock_document_expires_one_ttl_after_it_was_last_touched() {
    const TTL: Duration = Duration::from_secs(3);
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let leader = cluster.leader().await;
    let mut http = cluster.client((leader + 1) % 3);
    for request in [
        "PUT /fs/lock/kept {}",
        "PUT /fs/lock/last?version=9223372036854775807&version_type=external&ttl=1ms {}",
        r#"PUT /fs/lock/brief/_create?ttl=3s {"by":"a"}"#,
    ] {
        assert_eq!(http.request(request).await.status, 201);
    }
    let (start, mut touched_at) = (Instant::now(), Instant::now());
    while start.elapsed() < TTL {
        touched_at = Instant::now();
        let touch = http.request(r#"POST /fs/lock/brief/_update?ttl=3s {"doc":{"by":"a"}}"#).await;
        assert_eq!((&touch.json["result"], &touch.json["_version"]), (&json!("noop"), &json!(1)));
    }
    cluster.kill(leader);
    retry_until(&cluster, "PUT /fs/lock/brief/_create {}", |it| it.status == 201).await;
    assert!(touched_at.elapsed() >= TTL);
    assert_eq!(http.request("GET /fs/lock/kept").await.status, 200);
    assert_eq!(http.request("GET /fs/lock/last").await.status, 404);
}

#[tokio::test]
async fn each_exceeded_lease_limit_is_reported() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut http = cluster.client(0);
    let requests: [(usize, &dyn Fn(usize) -> Value); 4] = [
        (512, &|bytes| json!({ "owner": "o".repeat(bytes), "locks": ["a"] })),
        (512, &|bytes| json!({ "owner": "o", "locks": ["n".repeat(bytes)] })),
        (256, &|count| json!({ "owner": "o", "locks": (0..count).collect::<Vec<_>>() })),
        (
            256,
            &|count| json!({ "owner": "o", "tree": true, "locks": ["b", vec!["t"; count - 1].join("/")] }),
        ),
    ];
    for (limit, request) in requests {
        let rejected = http.request(&format!("POST /_lock {}", request(limit + 1))).await;
        assert!(
            rejected.status == 400 && rejected.text.contains(&limit.to_string()),
            "{rejected:?}"
        );
        assert_eq!(http.request(&format!("POST /_lock {}", request(limit))).await.status, 200);
    }
}

#[tokio::test]
async fn waiters_cannot_take_the_connections_that_a_holder_needs_to_release() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    let _node = crate::restart_with_open_files(&mut cluster, 640).await;
    let first = acquire_exclusive(&cluster, 0, "first").await;
    let mut waiters = Vec::new();
    for number in 0..96 {
        waiters.push(enqueue_waiter(&cluster, 0, &number.to_string(), "shared").await);
    }
    let rejected = cluster.client(0).request(&acquire_request("more", "shared", "1h")).await;
    assert!(
        rejected.status == 429 && rejected.text.contains("limit of 96 requests"),
        "{rejected:?}"
    );
    let elsewhere = r#"POST /_lock/free {"owner":"more","wait":"1h"}"#;
    assert_eq!(cluster.client(0).request(elsewhere).await.status, 200);
    assert_eq!(release(&cluster, 0, first).await.len(), 96);
    timeout(TEST_TIMEOUT, futures::future::join_all(waiters.into_iter().map(await_grant)))
        .await
        .unwrap();
}
