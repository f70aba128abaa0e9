//! `pawl backup` and `pawl restore`.

use std::path::{Path, PathBuf};

use pawl_tests::process::Cluster;
use serde_json::Value;

use crate::transcript::replay_on;
use crate::{PAWL, fill, retry_until, run_command};

async fn back_up(cluster: &Cluster, directory: &Path) {
    let (status, output) = run_command(cluster.cli(&["backup"]).arg(directory)).await;
    assert_eq!(status, 0, "{output}");
}

async fn restore(cluster: &Cluster, directory: &Path) -> (i32, String) {
    run_command(cluster.cli(&["restore"]).arg(directory)).await
}

#[tokio::test]
async fn each_shard_backup_is_consistent_under_load_and_through_a_failover() {
    pawl_tests::bench::backup(Path::new(PAWL), 20_000).await.unwrap();
}

#[tokio::test]
async fn a_backup_restores_everything_into_a_cluster_of_another_size() {
    let (old, directory) = (Cluster::start(PAWL, 1, &[]).await, tempfile::tempdir().unwrap());
    replay_on(&old, include_str!("../../fixtures/written.txt")).await;
    let url = format!("http://keeper:kept-for-good@{}", old.address(0));
    assert_eq!(run_command(old.cli(&["backup", "--url", &url]).arg(directory.path())).await.0, 0);
    let new = Cluster::start(PAWL, 3, &["--lock-types", "other"]).await;
    let (status, output) = restore(&new, directory.path()).await;
    assert_eq!(status, 0, "{output}");
    replay_on(&new, include_str!("../../fixtures/kept.txt")).await;
}

#[tokio::test]
async fn a_restored_index_keeps_its_age() {
    let creation_date = async |cluster: &Cluster| {
        cluster.client(0).request("GET /_cat/indices/i?format=json&h=cd").await.json[0]["cd"]
            .clone()
    };
    let old = Cluster::start(PAWL, 1, &[]).await;
    let directory = tempfile::tempdir().unwrap();
    old.client(0).request("PUT /i").await;
    back_up(&old, directory.path()).await;
    let new = Cluster::start(PAWL, 1, &[]).await;
    assert_eq!(restore(&new, directory.path()).await.0, 0);
    assert!(creation_date(&old).await.is_string());
    assert_eq!(creation_date(&new).await, creation_date(&old).await);
}

#[tokio::test]
async fn a_restored_template_must_fit_the_component_that_the_cluster_has() {
    let old = Cluster::start(PAWL, 1, &[]).await;
    let templates = r#"
PUT /_component_template/words {"template":{"settings":{"analysis":{"analyzer":{"words":{"tokenizer":"letter"}}}}}}
-> 200
PUT /_index_template/notes {"index_patterns":"notes-*","composed_of":["words"],"template":{"mappings":{"properties":{"text":{"type":"text","analyzer":"words"}}}}}
-> 200"#;
    replay_on(&old, templates).await;
    let directory = tempfile::tempdir().unwrap();
    back_up(&old, directory.path()).await;

    let new = Cluster::start(PAWL, 1, &[]).await;
    replay_on(&new, "PUT /_component_template/words {\"template\":{}}\n-> 200").await;
    let (status, output) = restore(&new, directory.path()).await;
    assert!(status == 1 && output.contains("index template [notes] invalid"), "{output}");

    replay_on(&new, "DELETE /_component_template/words\n-> 200").await;
    let (status, output) = restore(&new, directory.path()).await;
    assert_eq!(status, 0, "{output}");
    replay_on(&new, "PUT /notes-1/_doc/1 {\"text\":\"a\"}\n-> 201").await;
}

#[tokio::test]
async fn no_stamp_or_token_from_before_a_restore_is_reused() {
    /// Writes to a shard, a lock document and a new index, and acquires a lock. Returns the three
    /// primary terms and the fencing token.
    async fn write_and_lock(cluster: &Cluster, later: &str) -> Vec<Value> {
        let (mut http, mut numbers) = (cluster.client(0), Vec::new());
        for path in ["/i/_doc/1", "/i/lock/1", later] {
            numbers.push(
                http.request(&format!("PUT {path} {{}}")).await.json["_primary_term"].clone(),
            );
        }
        numbers.push(
            http.request(&format!("POST /_lock/l?owner={later}&mode=shared")).await.json["token"]
                .clone(),
        );
        numbers
    }
    let (old, directory) = (Cluster::start(PAWL, 1, &[]).await, tempfile::tempdir().unwrap());
    write_and_lock(&old, "/early/_doc/1").await;
    back_up(&old, directory.path()).await;
    let mut last = write_and_lock(&old, "/later/_doc/1").await;
    for _ in 0..2 {
        let new = Cluster::start(PAWL, 1, &[]).await;
        assert_eq!(restore(&new, directory.path()).await.0, 0);
        let stale = new.client(0).request("PUT /i/_doc/1?if_seq_no=0&if_primary_term=1 {}").await;
        assert_eq!((stale.status, &stale.json["error"]["current_version"]), (409, &1.into()));
        let numbers = write_and_lock(&new, "/later/_doc/1").await;
        for (new, old) in numbers.iter().zip(&last) {
            assert!(
                (old.as_u64().unwrap() + 1..1 << 53).contains(&new.as_u64().unwrap()),
                "{numbers:?} after {last:?}"
            );
        }
        last = numbers;
    }
}

#[tokio::test]
async fn a_damaged_or_partial_backup_is_rejected_before_anything_is_written() {
    let (old, temporary) = (Cluster::start(PAWL, 1, &[]).await, tempfile::tempdir().unwrap());
    let (new, directory) = (Cluster::start(PAWL, 1, &[]).await, temporary.path());
    fill(&old, 100).await;
    back_up(&old, directory).await;
    assert!(
        run_command(old.cli(&["backup"]).arg(directory))
            .await
            .1
            .contains("the directory is not empty")
    );
    let files: Vec<PathBuf> = directory.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    assert_eq!(files.len(), 4);
    for file in &files {
        let intact = std::fs::read(file).unwrap();
        let flipped = |at: usize| [&intact[..at], &[intact[at] ^ 1], &intact[at + 1..]].concat();
        let truncated = intact[..intact.len() / 2].to_vec();
        for damaged in [
            None,
            Some(Vec::new()),
            Some(truncated),
            Some(flipped(0)),
            Some(flipped(intact.len() / 2)),
            Some(intact.repeat(2)),
        ] {
            damaged
                .map_or_else(|| std::fs::remove_file(file), |it| std::fs::write(file, it))
                .unwrap();
            let (status, output) = restore(&new, directory).await;
            assert!(status == 1 && output.contains("cannot restore from"), "{file:?}: {output}");
        }
        std::fs::write(file, intact).unwrap();
    }
    let manifest = std::fs::read_to_string(directory.join("manifest.json")).unwrap();
    std::fs::write(directory.join("manifest.json"), r#"{"format":99}"#).unwrap();
    assert!(
        restore(&new, directory)
            .await
            .1
            .contains("the backup has format 99, but this release reads format 1")
    );
    std::fs::write(directory.join("manifest.json"), manifest).unwrap();
    assert_eq!(run_command(new.cli(&["restore", "--check"]).arg(directory)).await.0, 0);
    let health = new.client(0).request("GET /_cluster/health").await.json;
    assert_eq!((&health["status"], &health["active_shards"]), (&"green".into(), &0.into()));
    assert!(restore(&old, directory).await.1.contains("only into a cluster without indices"));
    new.client(0).request("POST /_lock/l?owner=early&ttl=1h").await;
    assert!(restore(&new, directory).await.1.contains("only while no lock is held"));
}

#[tokio::test]
async fn an_interrupted_restore_exposes_nothing_and_can_be_run_again() {
    let (old, directory) = (Cluster::start(PAWL, 1, &[]).await, tempfile::tempdir().unwrap());
    fill(&old, 10).await;
    back_up(&old, directory.path()).await;
    let mut new = Cluster::start(PAWL, 1, &[]).await;
    let metadata = std::fs::read(directory.path().join("metadata")).unwrap()[4..].to_vec();
    let begin_response =
        new.client(0).send_bytes("PUT", "/_restore?format=1", &[], metadata.into()).await.unwrap();
    let rows = [
        b"not protobuf".to_vec(),
        prost::Message::encode_to_vec(&pawl_proto::Document {
            source: Some("[]".into()),
            ..Default::default()
        }),
    ];
    for value in rows {
        let rows = vec![pawl_proto::Row { value: Some(value.into()), ..Default::default() }];
        let page =
            prost::Message::encode_to_vec(&pawl_proto::DumpPage { rows, ..Default::default() });
        let path = format!(
            "/_restore/{}/0?format=1",
            begin_response.json["ids"]["kept"].as_str().unwrap()
        );
        let response = new.client(0).send_bytes("POST", &path, &[], page.into()).await.unwrap();
        assert!(response.status == 400 && response.text.contains("malformed"), "{}", response.text);
    }
    new.kill(0);
    new.start_node(0);
    retry_until(&new, "GET /_cluster/health", |it| {
        it.json["reasons"][0] == "a restore has not finished"
    })
    .await;
    for request in ["GET /kept/_doc/1", "PUT /kept/_doc/1 {}", "POST /_lock/l?owner=me"] {
        assert_eq!(new.client(0).request(request).await.status, 503);
    }
    assert_eq!(restore(&new, directory.path()).await.0, 0);
    assert_eq!(new.client(0).request("GET /kept/_count").await.json["count"], 10);
}
