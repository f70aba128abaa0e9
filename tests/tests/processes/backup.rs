//! `pawl backup` and `pawl restore`.

use std::path::{Path, PathBuf};

use pawl_tests::process::Cluster;
use serde_json::Value;

use crate::transcript::replay_on;
use crate::{PAWL, fill, run, until};

async fn back_up(cluster: &Cluster, folder: &Path) {
    let (status, said) = run(cluster.tool(&["backup"]).arg(folder)).await;
    assert_eq!(status, 0, "{said}");
}

async fn restore(cluster: &Cluster, folder: &Path) -> (i32, String) {
    run(cluster.tool(&["restore"]).arg(folder)).await
}

#[tokio::test]
async fn each_shard_is_kept_as_it_was_at_one_moment_under_load_and_through_a_failover() {
    pawl_tests::bench::backup(Path::new(PAWL), 20_000).await.unwrap();
}

#[tokio::test]
async fn all_that_a_cluster_holds_comes_back_in_one_of_another_size() {
    let (old, folder) = (Cluster::start(PAWL, 1, &[]).await, tempfile::tempdir().unwrap());
    replay_on(&old, include_str!("../../fixtures/written.txt")).await;
    let url = format!("http://keeper:kept-for-good@{}", old.address(0));
    assert_eq!(run(old.tool(&["backup", "--url", &url]).arg(folder.path())).await.0, 0);
    let new = Cluster::start(PAWL, 3, &["--lock-types", "other"]).await;
    let (status, said) = restore(&new, folder.path()).await;
    assert_eq!(status, 0, "{said}");
    replay_on(&new, include_str!("../../fixtures/kept.txt")).await;
}

#[tokio::test]
async fn no_stamp_or_token_from_before_a_restore_is_given_out_again() {
    /// Writes to a shard, a lock document and a new index, and takes a lock.
    async fn go_on(cluster: &Cluster, later: &str) -> Vec<Value> {
        let (mut http, mut answers) = (cluster.client(0), Vec::new());
        for path in ["/i/_doc/1", "/i/lock/1", later] {
            answers.push(http.ask(&format!("PUT {path} {{}}")).await.json["_primary_term"].clone());
        }
        answers.push(
            http.ask(&format!("POST /_lock/l?owner={later}&mode=shared")).await.json["token"]
                .clone(),
        );
        answers
    }
    let (old, folder) = (Cluster::start(PAWL, 1, &[]).await, tempfile::tempdir().unwrap());
    go_on(&old, "/early/_doc/1").await;
    back_up(&old, folder.path()).await;
    let mut last = go_on(&old, "/later/_doc/1").await;
    for _ in 0..2 {
        let new = Cluster::start(PAWL, 1, &[]).await;
        assert_eq!(restore(&new, folder.path()).await.0, 0);
        let stale = new.client(0).ask("PUT /i/_doc/1?if_seq_no=0&if_primary_term=1 {}").await;
        assert_eq!((stale.status, &stale.json["error"]["current_version"]), (409, &1.into()));
        let numbers = go_on(&new, "/later/_doc/1").await;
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
async fn a_damaged_or_partial_backup_is_refused_before_anything_is_written() {
    let (old, temporary) = (Cluster::start(PAWL, 1, &[]).await, tempfile::tempdir().unwrap());
    let (new, folder) = (Cluster::start(PAWL, 1, &[]).await, temporary.path());
    fill(&old, 100).await;
    back_up(&old, folder).await;
    assert!(run(old.tool(&["backup"]).arg(folder)).await.1.contains("it is not empty"));
    let files: Vec<PathBuf> = folder.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    assert_eq!(files.len(), 4);
    for file in &files {
        let whole = std::fs::read(file).unwrap();
        let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
        let cut = whole[..whole.len() / 2].to_vec();
        for damaged in [
            None,
            Some(Vec::new()),
            Some(cut),
            Some(flipped(0)),
            Some(flipped(whole.len() / 2)),
            Some(whole.repeat(2)),
        ] {
            damaged
                .map_or_else(|| std::fs::remove_file(file), |it| std::fs::write(file, it))
                .unwrap();
            let (status, said) = restore(&new, folder).await;
            assert!(status == 1 && said.contains("cannot restore from"), "{file:?}: {said}");
        }
        std::fs::write(file, whole).unwrap();
    }
    let manifest = std::fs::read_to_string(folder.join("manifest.json")).unwrap();
    std::fs::write(folder.join("manifest.json"), r#"{"format":99}"#).unwrap();
    assert!(restore(&new, folder).await.1.contains("it has format 99, and this release reads 1"));
    std::fs::write(folder.join("manifest.json"), manifest).unwrap();
    assert_eq!(run(new.tool(&["restore", "--check"]).arg(folder)).await.0, 0);
    let health = new.client(0).ask("GET /_cluster/health").await.json;
    assert_eq!((&health["status"], &health["active_shards"]), (&"green".into(), &0.into()));
    assert!(restore(&old, folder).await.1.contains("only into a cluster without indices"));
    new.client(0).ask("POST /_lock/l?owner=early&ttl=1h").await;
    assert!(restore(&new, folder).await.1.contains("only while no lock is held"));
}

#[tokio::test]
async fn a_restore_that_is_cut_short_shows_nothing_and_can_be_run_again() {
    let (old, folder) = (Cluster::start(PAWL, 1, &[]).await, tempfile::tempdir().unwrap());
    fill(&old, 10).await;
    back_up(&old, folder.path()).await;
    let mut new = Cluster::start(PAWL, 1, &[]).await;
    let metadata = std::fs::read(folder.path().join("metadata")).unwrap()[4..].to_vec();
    let begun =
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
        let page = prost::Message::encode_to_vec(&pawl_proto::Page { rows, next: None });
        let path = format!("/_restore/{}/0?format=1", begun.json["ids"]["kept"].as_str().unwrap());
        let answer = new.client(0).send_bytes("POST", &path, &[], page.into()).await.unwrap();
        assert!(answer.status == 400 && answer.text.contains("malformed"), "{}", answer.text);
    }
    new.kill(0);
    new.start_node(0);
    until(&new, "GET /_cluster/health", |it| {
        it.json["reasons"][0] == "a restore has begun and not ended"
    })
    .await;
    for request in ["GET /kept/_doc/1", "PUT /kept/_doc/1 {}", "POST /_lock/l?owner=me"] {
        assert_eq!(new.client(0).ask(request).await.status, 503);
    }
    assert_eq!(restore(&new, folder.path()).await.0, 0);
    assert_eq!(new.client(0).ask("GET /kept/_count").await.json["count"], 10);
}
