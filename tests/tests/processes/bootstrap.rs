//! A node that bootstrapped its cluster alone loses its disk, and restarts with its usual flags.
//!
//! Those flags make it bootstrap a second cluster. It must discover the original one and rejoin
//! it, without ever discarding data that clients have written to the second.

use std::fs;

use pawl_proto::{ClusterId, Hello, NodeId, NodeInfo, WIRE_FORMAT};
use pawl_tests::http::NodeClients;
use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::{PAWL, assert_filled, fill, grown_cluster, wait_for_log};

fn wipe_bootstrap_node(cluster: &mut Cluster) {
    cluster.kill(0);
    fs::remove_dir_all(cluster.data_dir(0)).unwrap();
    cluster.start_node(0);
}

/// Stops a three-node cluster and wipes n0, which then bootstraps a second cluster.
async fn second_cluster() -> Cluster {
    let mut cluster = grown_cluster(3).await;
    (1..3).for_each(|node| cluster.kill(node));
    wipe_bootstrap_node(&mut cluster);
    cluster.wait_until_green().await;
    cluster
}

async fn assert_bootstrap_node_rejoins(cluster: &Cluster) {
    let mut bootstrap_node = NodeClients(vec![cluster.client(0)]);
    let found = bootstrap_node.retry_until("GET /kept/_doc/1", |it| it.status == 200);
    timeout(TEST_TIMEOUT, found).await.expect("n0 rejoins the original cluster");
    cluster.wait_until_green().await;
    assert_filled(cluster, 0, 100).await;
}

#[tokio::test]
async fn a_wiped_bootstrap_node_joins_the_members_that_connect_to_it() {
    let mut cluster = grown_cluster(3).await;
    wipe_bootstrap_node(&mut cluster);
    assert_bootstrap_node_rejoins(&cluster).await;
    assert_eq!(cluster.log(0).matches("bootstrapped a cluster").count(), 1);
}

#[tokio::test]
async fn a_bootstrap_node_that_is_contacted_late_abandons_its_empty_cluster_and_joins() {
    let mut cluster = second_cluster().await;
    (1..3).for_each(|node| cluster.start_node(node));
    assert_bootstrap_node_rejoins(&cluster).await;
    assert!(cluster.data_dir(0).join("damaged-1/journal").exists());
}

#[tokio::test]
async fn a_second_cluster_with_client_data_stops_for_a_majority_and_erases_nothing() {
    let mut cluster = second_cluster().await;
    assert_eq!(cluster.client(0).request("PUT /new/_doc/1 {}").await.status, 201);
    cluster.start_node(1);
    wait_for_log(&cluster, 0, "stop that cluster, or stop this node").await;
    assert_eq!(cluster.client(0).request("PUT /new/_doc/2 {}").await.status, 201);

    cluster.start_node(2);
    assert!(!cluster.wait_for_exit(0).await);
    assert!(cluster.log(0).contains("bootstrapped a second cluster"));
    (1..3).for_each(|node| cluster.kill(node));
    cluster.start_node(0);
    crate::retry_until(&cluster, "GET /new/_doc/2", |it| it.status == 200).await;
}

#[tokio::test]
async fn a_second_cluster_that_has_grown_keeps_running() {
    let mut cluster = second_cluster().await;
    let joiner = cluster.reserve_node();
    cluster.start_node(joiner);
    cluster.wait_until_green().await;
    (1..3).for_each(|node| cluster.start_node(node));
    wait_for_log(&cluster, 0, "stop that cluster, or stop this node").await;
    assert!(!cluster.data_dir(0).join("damaged-1").exists());
    assert_eq!(cluster.client(0).request("GET /kept").await.status, 404);
    assert_eq!(cluster.client(0).request("PUT /new/_doc/1 {}").await.status, 201);
}

/// Sends a `Hello`, and waits until the node closes the connection.
async fn send_hello(mut stream: TcpStream, hello: &Hello) {
    stream.write_u32(hello.encoded_len() as u32).await.unwrap();
    stream.write_all(&hello.encode_to_vec()).await.unwrap();
    stream.read_to_end(&mut Vec::new()).await.ok();
}

#[tokio::test]
async fn a_hello_that_its_sender_does_not_confirm_stops_nothing() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    fill(&cluster, 1).await;
    let fake_peer = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let node_info = |id, name: &str, transport_address| NodeInfo {
        id: NodeId(id),
        name: name.into(),
        transport_address,
        ..NodeInfo::default()
    };
    let hello_reply = Hello {
        format: WIRE_FORMAT,
        info: node_info(2, "n1", fake_peer.local_addr().unwrap().to_string()),
        cluster: Some(ClusterId(1)),
        is_member: true,
        reaches_majority: Some(true),
        ..Hello::default()
    };
    let address = cluster.transport_address(0);
    let hello =
        Hello { disconnected: vec![node_info(1, "n0", address.into())], ..hello_reply.clone() };
    // Do this twice: the second dial-back proves that the node has finished handling the first.
    for _ in 0..2 {
        send_hello(TcpStream::connect(address).await.unwrap(), &hello).await;
        let (dialled_back, _) = timeout(TEST_TIMEOUT, fake_peer.accept()).await.unwrap().unwrap();
        send_hello(dialled_back, &hello_reply).await;
    }
    assert_filled(&cluster, 0, 1).await;
}
