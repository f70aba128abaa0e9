//! The lock service and times to live, where it takes more than one request at a time to see.

use std::time::{Duration, Instant};

use pawl_tests::http::{Answer, Silence};
use pawl_tests::process::{Cluster, PATIENCE};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::{PAWL, until};

type Waiter = JoinHandle<Result<Answer, Silence>>;

fn acquire(owner: &str, mode: &str, wait: &str) -> String {
    format!(
        "POST /_lock/job {}",
        json!({ "owner": owner, "mode": mode, "ttl": "1h", "wait": wait })
    )
}

/// Returns once `owner` stands in the queue.
async fn wait(cluster: &Cluster, node: usize, owner: &str, mode: &str) -> Waiter {
    let (mut http, request) = (cluster.client(node), acquire(owner, mode, "1h"));
    let waiter = tokio::spawn(async move { http.send(&request, &[]).await });
    until(cluster, "GET /_lock/job", |it| owners(&it.json["waiters"]).contains(&owner)).await;
    waiter
}

async fn granted(waiter: Waiter) -> u64 {
    let answer = waiter.await.unwrap().unwrap();
    answer.json["token"].as_u64().unwrap_or_else(|| panic!("{answer:?}"))
}

async fn hold(cluster: &Cluster, node: usize, owner: &str) -> u64 {
    let answer = cluster.client(node).ask(&acquire(owner, "exclusive", "0s")).await;
    answer.json["token"].as_u64().unwrap_or_else(|| panic!("{answer:?}"))
}

/// Returns who holds the lock afterwards.
async fn release(cluster: &Cluster, node: usize, token: u64) -> Vec<String> {
    let mut http = cluster.client(node);
    assert_eq!(http.ask(&format!("DELETE /_lock/job?token={token}")).await.status, 200);
    owners(&http.ask("GET /_lock/job").await.json["holders"]).into_iter().map(Into::into).collect()
}

fn owners(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().filter_map(|it| it["owner"].as_str()).collect()
}

#[tokio::test]
async fn waiters_at_any_node_are_served_in_order_and_readers_do_not_pass_a_writer() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    let first = hold(&cluster, 0, "first").await;
    let readers = [wait(&cluster, 1, "a", "shared").await, wait(&cluster, 2, "b", "shared").await];
    let writer = wait(&cluster, 0, "writer", "exclusive").await;
    let late = wait(&cluster, 1, "late", "shared").await;
    assert_eq!(release(&cluster, 2, first).await, ["a", "b"]);
    assert_eq!(cluster.client(0).ask(&acquire("later", "shared", "0s")).await.status, 409);
    let [a, b] = readers.map(granted);
    assert_eq!(release(&cluster, 0, a.await).await, ["b"]);
    assert_eq!(release(&cluster, 1, b.await).await, ["writer"]);
    assert_eq!(release(&cluster, 2, granted(writer).await).await, ["late"]);
    assert_eq!(granted(late).await, first + 4);
}

#[tokio::test]
async fn a_waiter_that_hangs_up_or_loses_its_node_leaves_the_queue() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let first = hold(&cluster, 0, "first").await;
    let impatient = wait(&cluster, 0, "impatient", "exclusive").await;
    let stopped = wait(&cluster, 1, "stopped", "exclusive").await;
    let killed = wait(&cluster, 2, "killed", "exclusive").await;
    let last = wait(&cluster, 0, "last", "exclusive").await;
    impatient.abort();
    cluster.signal(1, Signal::TERM);
    assert_eq!(stopped.await.unwrap().unwrap().status, 503);
    assert!(cluster.wait_for_exit(1).await);
    cluster.start_node(1);
    cluster.wait_until_green().await;
    cluster.kill(2);
    assert!(killed.await.unwrap().is_err());
    until(&cluster, "GET /_lock/job", |it| owners(&it.json["waiters"]) == ["last"]).await;
    assert_eq!(release(&cluster, 1, first).await, ["last"]);
    assert_eq!(granted(last).await, first + 1);
}

#[tokio::test]
async fn a_waiter_keeps_its_place_through_a_failover_and_a_lease_outlives_every_node() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let leader = cluster.leader().await;
    let (follower, first) = ((leader + 1) % 3, hold(&cluster, leader, "first").await);
    let waiter = wait(&cluster, follower, "second", "exclusive").await;
    cluster.kill(leader);
    assert_eq!(release(&cluster, follower, first).await, ["second"]);
    let second = granted(waiter).await;

    cluster.kill_and_restart_all();
    cluster.wait_until_green().await;
    assert_eq!(hold(&cluster, 0, "second").await, second);
    assert!(release(&cluster, 1, second).await.is_empty());
    assert!(first < second && second < hold(&cluster, 2, "first").await);
}

#[tokio::test]
async fn a_node_without_a_majority_grants_nothing() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    [1, 2].into_iter().for_each(|node| cluster.kill(node));
    let mut http = cluster.client(0);
    let answer = http.ask(r#"POST /_lock/job?timeout=1s {"owner":"a","ttl":"1h"}"#).await;
    assert!([500, 503].contains(&answer.status), "{answer:?}");
    assert_eq!(http.ask("GET /_lock/job?timeout=1s").await.status, 503);
    // If it was proposed, it may be granted now. Then it is given back.
    [1, 2].into_iter().for_each(|node| cluster.start_node(node));
    assert_eq!(http.ask(&acquire("b", "exclusive", "1m")).await.status, 200);
}

#[tokio::test]
async fn a_lock_document_lives_while_it_is_touched_and_then_for_its_time() {
    const TTL: Duration = Duration::from_secs(3);
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let leader = cluster.leader().await;
    let mut http = cluster.client((leader + 1) % 3);
    for request in [
        "PUT /fs/lock/kept {}",
        "PUT /fs/lock/last?version=9223372036854775807&version_type=external&ttl=1ms {}",
        r#"PUT /fs/lock/brief/_create?ttl=3s {"by":"a"}"#,
    ] {
        assert_eq!(http.ask(request).await.status, 201);
    }
    let (start, mut touched_at) = (Instant::now(), Instant::now());
    while start.elapsed() < TTL {
        touched_at = Instant::now();
        let touch = http.ask(r#"POST /fs/lock/brief/_update?ttl=3s {"doc":{"by":"a"}}"#).await;
        assert_eq!((&touch.json["result"], &touch.json["_version"]), (&json!("noop"), &json!(1)));
    }
    cluster.kill(leader);
    until(&cluster, "PUT /fs/lock/brief/_create {}", |it| it.status == 201).await;
    assert!(touched_at.elapsed() >= TTL);
    assert_eq!(http.ask("GET /fs/lock/kept").await.status, 200);
    assert_eq!(http.ask("GET /fs/lock/last").await.status, 404);
}

#[tokio::test]
async fn each_limit_on_a_lease_is_named() {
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
        let refused = http.ask(&format!("POST /_lock {}", request(limit + 1))).await;
        assert!(refused.status == 400 && refused.text.contains(&limit.to_string()), "{refused:?}");
        assert_eq!(http.ask(&format!("POST /_lock {}", request(limit))).await.status, 200);
    }
}

#[tokio::test]
async fn waiters_cannot_take_the_connections_that_a_holder_needs_to_let_go() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    let _node = crate::restart_with_open_files(&mut cluster, 640).await;
    let first = hold(&cluster, 0, "first").await;
    let mut waiters = Vec::new();
    for number in 0..96 {
        waiters.push(wait(&cluster, 0, &number.to_string(), "shared").await);
    }
    let refused = cluster.client(0).ask(&acquire("more", "shared", "1h")).await;
    assert!(refused.status == 429 && refused.text.contains("limit of 96 requests"), "{refused:?}");
    let elsewhere = r#"POST /_lock/free {"owner":"more","wait":"1h"}"#;
    assert_eq!(cluster.client(0).ask(elsewhere).await.status, 200);
    assert_eq!(release(&cluster, 0, first).await.len(), 96);
    timeout(PATIENCE, futures::future::join_all(waiters.into_iter().map(granted))).await.unwrap();
}
