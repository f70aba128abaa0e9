//! The expiry of documents on real nodes. The simulator tests it under faults and wrong clocks.

use pawl_tests::process::Cluster;

use crate::transcript::{replay, replay_on};
use crate::{PAWL, fill, retry_until, run_command};

#[tokio::test]
async fn requests_with_a_ttl() {
    replay(include_str!("transcripts/expiry.txt")).await;
}

#[tokio::test]
async fn documents_that_nobody_asks_for_leave_the_search_index_after_a_restart() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    cluster.client(0).request(r#"PUT /kept {"settings":{"default_ttl":"2s"}}"#).await;
    fill(&cluster, 300).await;
    cluster.client(0).request("PUT /kept/_doc/lasting?ttl=1h {}").await;
    cluster.kill_and_restart_all();
    retry_until(&cluster, "GET /kept/_count", |it| it.json["count"] == 1).await;
    assert_eq!(cluster.client(0).request("GET /kept/_doc/lasting").await.status, 200);
}

#[tokio::test]
async fn a_backup_of_a_split_index_keeps_expiry_times_and_no_cursor() {
    let (old, new) = tokio::join!(Cluster::start(PAWL, 1, &[]), Cluster::start(PAWL, 1, &[]));
    let written = r#"
PUT /i {"settings":{"changes.retention":"1h"}}
-> 200
PUT /i/_doc/lasting?expires_at=4000000000000 {}
-> 201
PUT /i/_settings {"number_of_shards":2}
-> 200
GET /_cluster/health/i?wait_for_no_relocating_shards=true
-> 200 {"active_primary_shards":2}
PUT /i/_doc/brief?ttl=3s {}
-> 201"#;
    replay_on(&old, written).await;
    let cursor = old.client(0).request("GET /i/_changes").await.json["cursor"].clone();

    let directory = tempfile::tempdir().unwrap();
    for (cluster, command) in [(&old, "backup"), (&new, "restore")] {
        let (status, output) = run_command(cluster.cli(&[command]).arg(directory.path())).await;
        assert_eq!(status, 0, "{output}");
    }
    retry_until(&new, "GET /i/_count", |it| it.json["count"] == 1).await;
    let restored = format!(
        r#"
GET /i/_changes
-> 200 {{"changes":[{{"_id":"lasting","_expires_at":4000000000000}}]}}
POST /i/_changes {{"since":{cursor}}}
-> 410"#
    );
    replay_on(&new, &restored).await;
}
