//! Flipped bits in the table's files, and their repair from other copies.

use std::ops::{Range, RangeInclusive};
use std::time::{Duration, Instant};

use pawl_tests::Rng;
use pawl_tests::disks::Documents;
use pawl_tests::http::{HttpResponse, NodeClients};
use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::files::{any_contains, edit_file, journal_segments, table_files};
use crate::PAWL;

const NODES: Range<usize> = 0..3;
const IDS: Range<u64> = 0..30;
/// How long a read may fail while its document is being repaired.
const REPAIR_TIMEOUT: Duration = Duration::from_secs(30);

fn random_text(seed: u64, letters: RangeInclusive<char>, length: usize) -> String {
    let mut rng = Rng::seed_from_u64(seed);
    (0..length).map(|_| rng.random_range(letters.clone())).collect()
}

/// Returns a string that occurs only in document `id`, by which a test finds that document on
/// disk. No other text is in capitals, so compression leaves the marker intact.
fn marker(id: u64) -> String {
    random_text(id, 'A'..='Z', 16)
}

/// Returns the source of document `id`. It is larger than a table block, so the block with its
/// marker holds no other document.
fn source(id: u64) -> Value {
    let [before, after] = [2 * id, 2 * id + 1].map(|seed| random_text(seed, 'a'..='z', 4500));
    json!({ "text": format!("{before}{}{after}", marker(id)) })
}

async fn write_documents(cluster: &Cluster, index: &str, replicas: usize, ids: Range<u64>) {
    let mut http = cluster.client(0);
    let body = json!({
        "settings": { "number_of_replicas": replicas },
        "mappings": { "enabled": false },
    });
    assert_eq!(http.request(&format!("PUT /{index} {body}")).await.status, 200);
    for id in ids {
        assert_eq!(
            http.request(&format!("PUT /{index}/_doc/{id} {}", source(id))).await.status,
            201
        );
    }
}

/// For each `(node, id)` in `targets`, flips one bit of that document in that node's table.
///
/// The node must have no other intact version of the document. So this first writes filler until
/// the document has left the journal, and flips the bits while all nodes are down and so have
/// nothing cached.
async fn flip_bits(cluster: &mut Cluster, targets: &[(usize, u64)]) {
    let mut filler = Documents::create(cluster.client(0), "filler").await.unwrap();
    for &(node, id) in targets {
        while any_contains(&journal_segments(cluster, node), &marker(id)) {
            assert!(filler.count() < 5000, "the journal of n{node} still has document {id}");
            filler.add(100).await.unwrap();
        }
    }
    NODES.for_each(|node| cluster.kill(node));
    for &(node, id) in targets {
        let mut flipped = 0;
        for path in table_files(cluster, node) {
            edit_file(&path, |bytes| {
                if let Some(at) = memchr::memmem::find(bytes, marker(id).as_bytes()) {
                    bytes[at + 8] ^= 1;
                    flipped += 1;
                }
            });
        }
        assert!(flipped > 0, "document {id} was not found in the table of n{node}");
    }
    NODES.for_each(|node| cluster.start_node(node));
    cluster.clients(TEST_TIMEOUT).retry_until("GET /_cluster/health", |it| it.status == 200).await;
}

/// Retries a request on one node until its response satisfies `is_expected`. Panics with the last
/// response after [`REPAIR_TIMEOUT`].
async fn retry_on_node_until(
    cluster: &Cluster,
    node: usize,
    request: &str,
    is_expected: fn(&HttpResponse) -> bool,
) -> HttpResponse {
    let deadline = Instant::now() + REPAIR_TIMEOUT;
    let is_last = |response: &HttpResponse| is_expected(response) || Instant::now() > deadline;
    let mut node = NodeClients(vec![cluster.client(node)]);
    let response = tokio::time::timeout(TEST_TIMEOUT, node.retry_until(request, is_last))
        .await
        .expect(request);
    assert!(is_expected(&response), "{request:.100} -> {:.500}", response.text);
    response
}

/// Asserts that a node serves the documents intact, both from its local copy (if it has one) and
/// from the primary.
async fn assert_served(
    cluster: &Cluster,
    node: usize,
    index: &str,
    ids: impl Iterator<Item = u64>,
) {
    for id in ids {
        for preference in ["&preference=_local", ""] {
            let request = format!("GET /{index}/_source/{id}?timeout=2s{preference}");
            let response = retry_on_node_until(cluster, node, &request, |it| it.status < 500).await;
            assert!(response.json == source(id), "n{node}: {request} -> {:.200}", response.text);
        }
    }
}

/// Waits until a node's table files contain the document's undamaged marker again.
async fn assert_repaired(cluster: &Cluster, node: usize, id: u64) {
    let start = Instant::now();
    while !any_contains(&table_files(cluster, node), &marker(id)) {
        assert!(start.elapsed() < TEST_TIMEOUT, "n{node} has not repaired document {id}");
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Asserts that each node has started exactly twice: initially, and after the bits were flipped.
fn assert_none_restarted(cluster: &mut Cluster) {
    assert_eq!(cluster.exited_node(), None);
    NODES.for_each(|node| assert_eq!(cluster.start_count(node), 2, "n{node} restarted itself"));
}

#[tokio::test]
async fn a_flipped_bit_on_each_node_in_different_documents_loses_nothing() {
    let mut cluster = Cluster::start(PAWL, NODES.len(), &[]).await;
    write_documents(&cluster, "kept", 2, IDS).await;
    let targets = [(0, 5), (1, 15), (2, 25)];
    flip_bits(&mut cluster, &targets).await;

    for node in NODES {
        assert_served(&cluster, node, "kept", IDS).await;
    }
    for (node, id) in targets {
        assert_repaired(&cluster, node, id).await;
    }
    cluster.wait_until_green().await;
    assert_none_restarted(&mut cluster);

    // A node hands over its primaries when it stops, so these reads reach other copies.
    for node in NODES {
        cluster.restart_gracefully(node).await;
        assert_served(&cluster, node, "kept", IDS).await;
    }
}

#[tokio::test]
async fn a_flipped_bit_in_one_index_leaves_an_index_without_replicas_intact() {
    let mut cluster = Cluster::start(PAWL, NODES.len(), &[]).await;
    let single_ids = 100..110;
    write_documents(&cluster, "single", 0, single_ids.clone()).await;
    write_documents(&cluster, "kept", 2, IDS).await;
    let node = cluster.primary("single").await;
    flip_bits(&mut cluster, &[(node, 15)]).await;

    assert_served(&cluster, node, "kept", IDS).await;
    assert_served(&cluster, node, "single", single_ids).await;
    assert_repaired(&cluster, node, 15).await;
    cluster.wait_until_green().await;
    assert_none_restarted(&mut cluster);
}

#[tokio::test]
async fn a_document_that_is_damaged_on_every_copy_fails_by_name_until_it_is_replaced() {
    let mut cluster = Cluster::start(PAWL, NODES.len(), &[]).await;
    write_documents(&cluster, "kept", 2, 1000..1030).await;
    let [rewritten, deleted] = [1010, 1020];
    let targets: Vec<_> = NODES.flat_map(|node| [(node, rewritten), (node, deleted)]).collect();
    flip_bits(&mut cluster, &targets).await;

    for &(node, id) in &targets {
        let request = format!("GET /kept/_doc/{id}?timeout=5s");
        let is_damaged =
            |it: &HttpResponse| it.json["error"]["type"] == "document_damaged_exception";
        let response = retry_on_node_until(&cluster, node, &request, is_damaged).await;
        assert_eq!(response.status, 500);
        let reason = response.json["error"]["reason"].as_str().unwrap();
        assert!(reason.contains(&id.to_string()), "{reason}");
    }
    for node in NODES {
        let others = (1000..1030).filter(|id| ![rewritten, deleted].contains(id));
        assert_served(&cluster, node, "kept", others).await;
    }

    let mut http = cluster.client(0);
    let response = http.request(&format!("PUT /kept/_doc/{rewritten} {}", source(rewritten))).await;
    assert!(response.status < 300, "{}", response.text);
    let response = http.request(&format!("DELETE /kept/_doc/{deleted}")).await;
    assert!(response.status < 300, "{}", response.text);
    for node in NODES {
        let request = format!("GET /kept/_doc/{deleted}?preference=_local");
        retry_on_node_until(&cluster, node, &request, |it| it.json["found"] == false).await;
        assert_served(&cluster, node, "kept", (1000..1030).filter(|id| *id != deleted)).await;
    }
    cluster.wait_until_green().await;
    assert_none_restarted(&mut cluster);
}
