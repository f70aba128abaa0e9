//! Many clients contend for one document or mapping in a three-node cluster.

use futures::future::join_all;
use pawl_tests::process::Cluster;

use crate::PAWL;

const CLIENTS: usize = 48;

#[tokio::test]
async fn every_scripted_increment_is_accepted_and_counted() {
    const INCREMENTS: usize = 3000;
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    let request = r#"POST /counts/_update/1 {"script":{"source":"ctx._source.n += params.by","params":{"by":1}},"upsert":{"n":1}}"#;
    let clients = (0..CLIENTS).map(async |client| {
        let (mut http, mut versions) = (cluster.client(client % 3), Vec::new());
        for _ in (client..INCREMENTS).step_by(CLIENTS) {
            let response = http.request(request).await;
            versions
                .push(response.json["_version"].as_u64().unwrap_or_else(|| panic!("{response:?}")));
        }
        versions
    });
    let mut versions = join_all(clients).await.concat();
    versions.sort_unstable();
    assert!(versions.into_iter().eq(1..=INCREMENTS as u64));
    assert_eq!(cluster.client(1).request("GET /counts/_source/1").await.json["n"], INCREMENTS);
}

#[tokio::test]
async fn one_client_wins_a_create_lock() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    for round in 0..10 {
        // An ordinary document, which is in a shard, and a lock document, which is in Raft.
        for (path, create) in [
            (format!("/mutex/_doc/{round}"), "?op_type=create"),
            (format!("/fs/lock/{round}"), "/_create"),
        ] {
            let clients = (0..CLIENTS).map(async |client| {
                cluster
                    .client(client % 3)
                    .request(&format!(r#"PUT {path}{create} {{"owner":{client}}}"#))
                    .await
                    .status
            });
            let statuses = join_all(clients).await;
            assert_eq!(statuses.iter().filter(|status| **status == 409).count(), CLIENTS - 1);
            let winner = statuses.iter().position(|status| *status == 201).unwrap();
            assert_eq!(
                cluster.client(2).request(&format!("GET {path}")).await.json["_source"]["owner"],
                winner
            );
        }
    }
}

#[tokio::test]
async fn eighty_buyers_get_exactly_the_fifty_items_in_stock() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    cluster.client(0).request(r#"PUT /stock/_doc/sku {"left":50}"#).await;
    let buyers = (0..80).map(async |buyer| {
        let mut http = cluster.client(buyer % 3);
        loop {
            let read = http.request("GET /stock/_doc/sku").await.json;
            let Some(left) = read["_source"]["left"].as_u64().unwrap().checked_sub(1) else {
                return false;
            };
            let condition = match buyer % 2 {
                0 => format!(
                    "if_seq_no={}&if_primary_term={}",
                    read["_seq_no"], read["_primary_term"]
                ),
                _ => format!("version={}", read["_version"]),
            };
            match http
                .request(&format!(r#"PUT /stock/_doc/sku?{condition} {{"left":{left}}}"#))
                .await
                .status
            {
                200 => return true,
                status => assert_eq!(status, 409),
            }
        }
    });
    assert_eq!(join_all(buyers).await.into_iter().filter(|bought| *bought).count(), 50);
    let last = cluster.client(1).request("GET /stock/_doc/sku").await.json;
    assert_eq!((&last["_source"]["left"], &last["_version"]), (&0.into(), &51.into()));
}

#[tokio::test]
async fn updates_that_return_their_source_each_see_their_own() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    let request =
        r#"POST /tickets/_update/1?_source=n {"script":"ctx._source.n++","upsert":{"n":1}}"#;
    let take_ticket = async |mut http: pawl_tests::http::HttpClient| {
        http.request(request).await.json["get"]["_source"]["n"].as_u64().unwrap()
    };
    let mut tickets =
        futures::future::join_all((0..200).map(|_| take_ticket(cluster.client(0)))).await;
    tickets.sort();
    assert!(tickets.into_iter().eq(1..=200));
}

#[tokio::test]
async fn concurrent_mapping_updates_lose_no_field() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    cluster.client(0).request("PUT /maps").await;
    let add = async |field: usize| {
        let request =
            format!(r#"PUT /maps/_mapping {{"properties":{{"f{field}":{{"type":"long"}}}}}}"#);
        assert_eq!(cluster.client(field % 3).request(&request).await.status, 200);
    };
    futures::future::join_all((0..12).map(add)).await;
    let mapping = cluster.client(1).request("GET /maps/_mapping/_doc").await.json;
    assert_eq!(mapping["maps"]["mappings"]["properties"].as_object().unwrap().len(), 12);
}
