//! Templates, cluster settings, rollover, blocks, hidden indices and `_cat`.

use std::cell::Cell;

use futures::future::{join, join_all};
use pawl_tests::process::Cluster;

use crate::transcript::{replay, replay_on};
use crate::{PAWL, retry_until, run_command};

#[tokio::test]
async fn templates_apply_to_every_new_index() {
    replay(include_str!("transcripts/administration/templates.txt")).await;
}

#[tokio::test]
async fn cluster_settings_are_validated_and_enforced() {
    replay(include_str!("transcripts/administration/cluster_settings.txt")).await;
}

#[tokio::test]
async fn a_rollover_moves_the_writes_of_an_alias() {
    replay(include_str!("transcripts/administration/rollover.txt")).await;
}

#[tokio::test]
async fn each_block_stops_its_own_requests() {
    replay(include_str!("transcripts/administration/blocks.txt")).await;
}

#[tokio::test]
async fn index_settings_hide_indices_and_expand_replicas() {
    replay(include_str!("transcripts/administration/index_settings.txt")).await;
}

#[tokio::test]
async fn templates_and_rollovers_extend_no_privilege() {
    replay(include_str!("transcripts/administration/privileges.txt")).await;
}

#[tokio::test]
async fn cat_tables_are_selected_sorted_and_formatted() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    replay_on(&cluster, include_str!("transcripts/administration/cat.txt")).await;
    let text = async |path: &str| cluster.client(0).request(&format!("GET {path}")).await.text;
    assert_eq!(text("/_cat/indices?v&h=i,pri&s=p:desc").await, "i     pri\nwide  10\nsmall 2\n");
    assert!(text("/_cat/aliases?help").await.starts_with("alias          | a "));
    assert!(text("/_cat").await.contains("/_cat/templates/{name}\n"));

    let size =
        async |unit| text(&format!("/_cat/indices/small?h=pri.store.size&bytes={unit}")).await;
    assert!(size("b").await.trim().parse::<u64>().unwrap() > 0);
    assert_eq!(size("gb").await, "0\n");
}

#[tokio::test]
async fn templates_and_settings_survive_a_restart_and_a_restore() {
    const WRITTEN: &str = r#"
PUT /_component_template/shards {"template":{"settings":{"number_of_shards":2}}}
-> 200
PUT /_index_template/new {"index_patterns":"new-*","composed_of":["shards"]}
-> 200
PUT /_template/old {"index_patterns":"old-*","aliases":{"old":{}}}
-> 200
PUT /_cluster/settings {"persistent":{"action.auto_create_index":"*-1"},"transient":{"search.max_buckets":5}}
-> 200
PUT /frozen {"settings":{"blocks.read_only":true,"hidden":true}}
-> 200"#;
    const KEPT: &str = r#"
POST /_bulk {"index":{"_index":"new-1"}}⏎{}⏎{"index":{"_index":"old-1"}}⏎{}⏎{"index":{"_index":"old-2"}}⏎{}⏎{"index":{"_index":"frozen"}}⏎{}⏎
-> 200 {"items":[{"index":{"status":201}},{"index":{"status":201}},{"index":{"status":404}},{"index":{"status":403}}]}
GET /_all
-> 200 {"new-1":{"settings":{"index":{"number_of_shards":"2"}}},"old-1":{"aliases":{"old":{}}},"frozen":null}"#;
    let mut old = Cluster::start(PAWL, 1, &[]).await;
    replay_on(&old, WRITTEN).await;
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(run_command(old.cli(&["backup"]).arg(directory.path())).await.0, 0);
    old.kill_and_restart_all();
    old.wait_until_green().await;
    replay_on(&old, KEPT).await;

    let new = Cluster::start(PAWL, 1, &[]).await;
    let (status, output) = run_command(new.cli(&["restore"]).arg(directory.path())).await;
    assert_eq!(status, 0, "{output}");
    replay_on(&new, KEPT).await;
    replay_on(&new, "GET /_cluster/settings?filter_path=transient.*\n=> 200 {}").await;
}

#[tokio::test]
async fn concurrent_templates_are_checked_against_each_other() {
    let cluster = &Cluster::start(PAWL, 3, &[]).await;
    // Each pair of templates has the same pattern and priority.
    let put = async |number: usize| {
        let body = format!(r#"{{"index_patterns":"p{}-*"}}"#, number / 2);
        let request = format!("PUT /_index_template/t{number} {body}");
        cluster.client(number % 3).request(&request).await.status
    };
    for pair in join_all((0..12).map(put)).await.chunks_mut(2) {
        pair.sort();
        assert_eq!(pair, [200, 400]);
    }
}

#[tokio::test]
async fn concurrent_rollovers_create_one_index_and_fail_no_write() {
    const ROUNDS: usize = 5;
    let cluster = &Cluster::start(PAWL, 3, &[]).await;
    let create = r#"PUT /logs-1 {"aliases":{"logs":{"is_write_index":true}}}"#;
    cluster.client(0).request(create).await;

    let is_done = Cell::new(false);
    let write = async |node: usize| {
        let mut client = cluster.client(node);
        let mut written = 0;
        while !is_done.get() {
            let response = client.request("POST /logs/_doc {}").await;
            assert_eq!(response.status, 201, "{}", response.text);
            written += 1;
        }
        written
    };
    let roll_over = async {
        for round in 0..ROUNDS {
            // A request that starts after another has finished finds its target taken.
            let request = &format!("POST /logs/_rollover/logs-{}", round + 2);
            let send = async |node: usize| cluster.client(node % 3).request(request).await;
            let (rolled, others): (Vec<_>, Vec<_>) = join_all((0..6).map(send))
                .await
                .into_iter()
                .partition(|it| it.json["rolled_over"] == true);
            assert_eq!(rolled.len(), 1);
            assert!(others.iter().all(|it| it.status == 200 || it.text.contains("already exists")));
        }
        is_done.set(true);
    };
    let (written, ()) = join(join_all((0..3).map(write)), roll_over).await;
    let counted = cluster.client(0).request("GET /logs/_count").await.json;
    assert_eq!(counted["count"], written.iter().sum::<u64>());
    assert_eq!(counted["_shards"]["total"], ROUNDS + 1);
}

#[tokio::test]
async fn no_document_changes_once_a_write_block_is_acknowledged() {
    const TRANSACTION: &str = "POST /busy/_bulk?atomic=true {\"index\":{\"routing\":\"a\"}}\n{}\n\
        {\"index\":{\"_index\":\"other\"}}\n{}\n";
    let cluster = &Cluster::start(PAWL, 3, &[]).await;
    cluster.client(0).request(r#"PUT /busy {"settings":{"number_of_shards":3}}"#).await;
    let count = async || cluster.client(1).request("GET /busy/_count").await.json["count"].take();

    let written = Cell::new(0);
    let write = async |number: usize| {
        let mut client = cluster.client(number % 3);
        let request = ["POST /busy/_doc {}", "POST /busy/lock {}", TRANSACTION][number / 3];
        loop {
            match client.request(request).await.status {
                200 | 201 => written.set(written.get() + 1),
                status => break assert_eq!(status, 403),
            }
        }
    };
    for _ in 0..5 {
        let block = async {
            let target = written.get() + 30;
            while written.get() < target {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
            let blocked = cluster.client(0).request("PUT /busy/_block/write").await;
            assert_eq!(blocked.json["acknowledged"], true);
            count().await
        };
        let (_, counted) = join(join_all((0..9).map(write)), block).await;
        assert_eq!(counted, written.get());
        assert_eq!(count().await, counted);
        cluster.client(0).request("DELETE /busy/_block/write").await;
    }
}

#[tokio::test]
async fn a_write_block_is_not_acknowledged_until_every_shard_has_confirmed_it() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    cluster.client(0).request(r#"PUT /single {"settings":{"number_of_replicas":0}}"#).await;
    let primary = cluster.primary("single").await;
    cluster.kill(primary);
    retry_until(&cluster, "GET /_cluster/health", |it| it.json["status"] == "red").await;
    let block = "PUT /single/_block/write?timeout=1s";
    let response = cluster.client((primary + 1) % 3).request(block).await.json;
    assert_eq!(response["acknowledged"], false);
    assert_eq!(response["indices"][0]["blocked"], false);

    cluster.start_node(primary);
    retry_until(&cluster, block, |it| it.json["acknowledged"] == true).await;
}

#[tokio::test]
async fn replicas_expand_with_the_cluster() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    let create = r#"PUT /all {"settings":{"number_of_replicas":0,"auto_expand_replicas":"0-all"}}"#;
    cluster.client(0).request(create).await;
    cluster.wait_until_green().await;
    let node = cluster.reserve_node();
    cluster.start_node(node);
    retry_until(&cluster, "GET /_cluster/health/all", |it| it.json["active_shards"] == 2).await;
}
