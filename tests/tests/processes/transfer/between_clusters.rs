//! Imports from one Pawl cluster into another: directly, through a file and through a pipe.

use std::process::Stdio;

use pawl_tests::http::basic_auth;
use pawl_tests::process::Cluster;
use serde_json::json;

use super::{assert_output, get, index_names, prepare, run_tool, run_tool_piped};
use crate::{PAWL, fill, retry_until};

const DOCUMENTS: &str = "GET /shop/_search?sort=_id&version&filter_path=hits.hits";
const DEFINITION: &str =
    "GET /shop?filter_path=*.aliases,*.mappings,*.settings.index.number_of_shards";

async fn start_two_clusters() -> (Cluster, Cluster) {
    tokio::join!(Cluster::start(PAWL, 1, &[]), Cluster::start(PAWL, 1, &[]))
}

#[tokio::test]
async fn an_index_is_imported_completely_from_a_cluster_and_through_a_file() {
    let ((source, target), directory) = (start_two_clusters().await, tempfile::tempdir().unwrap());
    let (mut from, mut to) = (source.client(0), target.client(0));
    for request in [
        r#"PUT /shop {"settings":{"number_of_shards":2},"aliases":{"Open":{"filter":{"term":{"n":1}}}},"mappings":{"properties":{"n":{"type":"short"}}}}"#,
        r#"PUT /shop/_doc/a%2F%C3%BC?version=7&version_type=external&routing=r {"n":1,"price":1.50}"#,
        r#"PUT /shop/item/b {"text":"two\nlines"}"#,
        r#"PUT /shop/lock/c {}"#,
    ] {
        assert!(from.request(request).await.status < 300);
    }
    let (url, file) =
        (format!("http://{}/sh*", source.address(0)), directory.path().join("a b.ndjson"));
    let file = file.to_str().unwrap();
    assert!(run_tool(&["export", "shop", "-o", file], &source).await.0);
    for origin in [&url, file] {
        let (succeeded, output) = run_tool(&["import", origin], &target).await;
        assert!(
            succeeded
                && output.contains("3 documents in the target")
                && output.contains("number_of_replicas"),
            "{output}"
        );
        for request in [DOCUMENTS, DEFINITION] {
            assert_eq!(to.request(request).await.text, from.request(request).await.text);
        }
        assert_eq!(target.cat("indices").await.len(), 1);
        let (succeeded, output) = run_tool(&["import", origin], &target).await;
        assert!(!succeeded && output.contains("--add"), "{output}");
        assert!(run_tool(&["import", origin, "--add"], &target).await.0);
        to.request(r#"PUT /shop/item/b {"text":"later"}"#).await;
        let (succeeded, output) = run_tool(&["import", origin, "--add"], &target).await;
        assert!(!succeeded && output.contains("\"b\" was rejected"), "{output}");
        to.request("DELETE /shop,.pawl-import").await;
    }
}

#[tokio::test]
async fn an_import_that_is_killed_resumes_where_it_stopped() {
    let (source, target) = start_two_clusters().await;
    fill(&source, 12_000).await;
    let url = format!("http://{}", source.address(0));
    let mut first = target.cli(&["import", &url]).stderr(Stdio::null()).spawn().unwrap();
    while target.sum_counter("documents", "writes").await < 4000 {}
    first.kill().await.unwrap();
    source.client(0).request(r#"PUT /kept/_doc/0 {"id":0,"changed":true}"#).await;
    let (succeeded, output) = run_tool(&["import", &url], &target).await;
    assert!(
        succeeded
            && output.contains("resuming after")
            && output.contains("12000 documents in the target"),
        "{output}"
    );
    assert!(target.sum_counter("documents", "writes").await < 14_500);
    assert_eq!(target.client(0).request("GET /kept/_doc/0").await.json["_version"], 2);
}

const INCREMENT: &str = r#"{"script":"ctx._source.n += 1","upsert":{"n":1}}"#;

/// Creates the index `till` with every kind of row: documents, lock documents, tombstones, fences
/// and idempotency records. Most of them use custom routing.
async fn fill_with_state(cluster: &Cluster) {
    let create =
        r#"PUT /till {"settings":{"number_of_shards":2,"gc_deletes":"1h"},"aliases":{"live":{}}}"#;
    prepare(cluster, &[create, "PUT /till/lock/door?ttl=1h {}", "PUT /till/lock/gate {}"]).await;
    for id in 0..6 {
        let requests = [
            format!("DELETE /till/_doc/gone{id}?version=9&version_type=external&routing=r{id}"),
            format!("GET /till/_doc/fenced{id}?fence=700&routing=r{id}"),
            format!("POST /till/_bulk {}", keyed_increment(id)),
        ];
        prepare(cluster, &requests.each_ref().map(String::as_str)).await;
    }
}

fn keyed_increment(id: u32) -> String {
    let action =
        json!({ "update": { "_id": id, "routing": format!("r{id}"), "idempotency_key": "once" } });
    format!("{action}\n{INCREMENT}\n")
}

async fn assert_state_is_kept(cluster: &Cluster, index: &str) {
    let mut http = cluster.client(0);
    for id in 0..6 {
        let late = format!(
            "PUT /{index}/_doc/gone{id}?version=8&version_type=external&routing=r{id} {{}}"
        );
        assert_eq!(http.request(&late).await.json["error"]["current_version"], 9, "{late}");
        let stale = format!("PUT /{index}/_doc/fenced{id}?fence=699&routing=r{id} {{}}");
        assert_eq!(
            http.request(&stale).await.json["error"]["type"],
            "stale_fence_exception",
            "{stale}"
        );
        let repeat = http.request(&format!("POST /{index}/_bulk {}", keyed_increment(id))).await;
        assert_eq!(repeat.json["items"][0]["update"]["result"], "created");
        assert_eq!(
            get(cluster, &format!("/{index}/_source/{id}?routing=r{id}")).await,
            json!({ "n": 1 })
        );
    }
    assert_eq!(http.request(&format!("GET /{index}/lock/gate")).await.status, 200);
}

#[tokio::test]
async fn tombstones_fences_keys_and_ttls_are_imported_by_every_route() {
    let (source, target) = start_two_clusters().await;
    fill_with_state(&source).await;
    let exported = source.cli(&["export", "till"]).output().await.unwrap().stdout;
    let exported = String::from_utf8(exported).unwrap();
    assert_eq!(exported.matches(r#""_ttl_ms":3600000"#).count(), 1, "{exported}");
    let short_lived = exported.replace(r#""_ttl_ms":3600000"#, r#""_ttl_ms":1"#);
    for (index, shards) in
        [("same", None), ("fewer", Some(1)), ("more", Some(3)), ("double", Some(4))]
    {
        if let Some(shards) = shards {
            let settings =
                json!({ "settings": { "number_of_shards": shards, "gc_deletes": "1h" } });
            prepare(&target, &[&format!("PUT /{index} {settings}")]).await;
        }
        let imported =
            run_tool_piped(&["import", "--index", index, "-"], short_lived.as_bytes(), &target)
                .await;
        assert_output(imported, true, &["8 of the file's 8 documents written"]);
        assert_state_is_kept(&target, index).await;
        retry_until(&target, &format!("GET /{index}/lock/door"), |it| it.status == 404).await;
        // Version 3 proves that the document was imported (1) and then expired (2).
        let again = target.client(0).request(&format!("PUT /{index}/lock/door {{}}")).await;
        assert_eq!(again.json["_version"], 3);
    }
    assert_output(
        run_tool(&["import", &format!("http://{}", source.address(0))], &target).await,
        true,
        &[],
    );
    assert_state_is_kept(&target, "till").await;
    let copied = target.cli(&["export", "till"]).output().await.unwrap().stdout;
    assert!(String::from_utf8(copied).unwrap().contains(r#""_ttl_ms":3600000"#));
    let lease = target.client(0).request(r#"POST /_lock/till {"owner":"a"}"#).await;
    assert!(lease.json["token"].as_u64().unwrap() > 700, "{}", lease.text);
}

#[tokio::test]
async fn adding_never_replaces_newer_state() {
    let (source, target) = start_two_clusters().await;
    let url = format!("http://{}", source.address(0));
    let deletes =
        ["a", "b", "c"].map(|id| format!("DELETE /i/_doc/{id}?version=5&version_type=external"));
    prepare(&source, &deletes.each_ref().map(String::as_str)).await;
    prepare(&source, &["PUT /i/_doc/d?fence=10 {}"]).await;
    let own = [
        "PUT /i/_doc/a {}",
        "DELETE /i/_doc/b?version=8&version_type=external",
        "GET /i/_doc/d?fence=20",
        "PUT /i/_doc/own {}",
    ];
    prepare(&target, &own).await;
    let added = run_tool(&["import", &url, "--add"], &target).await;
    assert_output(
        added,
        true,
        &["1 documents in the target (plus 1 from before the import), and 1 in the source"],
    );
    let mut http = target.client(0);
    assert_eq!(http.request("GET /i/_doc/a").await.status, 404);
    assert_eq!(http.request("PUT /i/_doc/b?version=7&version_type=external {}").await.status, 409);
    assert_eq!(http.request("PUT /i/_doc/d?fence=15 {}").await.status, 409);
    prepare(&target, &["PUT /i/_doc/c {}"]).await;
    assert_output(
        run_tool(&["import", &url, "--add"], &target).await,
        false,
        &[r#"the tombstone of "c" was rejected"#],
    );
    assert_eq!(http.request("GET /i/_doc/c").await.status, 200);
}

#[tokio::test]
async fn an_inferred_number_field_still_widens_in_the_copy() {
    let (source, target) = start_two_clusters().await;
    let declared = r#"PUT /i {"mappings":{"properties":{"fixed":{"type":"long"}}}}"#;
    prepare(&source, &[declared, r#"PUT /i/_doc/1 {"cost":{"net":20},"fixed":20}"#]).await;
    let exported = source.cli(&["export"]).output().await.unwrap().stdout;
    assert_output(
        run_tool_piped(&["import", "-", "-i", "piped"], &exported, &target).await,
        true,
        &[],
    );
    assert_output(
        run_tool(&["import", &format!("http://{}", source.address(0))], &target).await,
        true,
        &[],
    );
    for index in ["i", "piped"] {
        prepare(
            &target,
            &[&format!(r#"PUT /{index}/_doc/2 {{"cost":{{"net":0.5}},"fixed":0.5}}"#)],
        )
        .await;
        for (field, sum) in [("cost.net", 20.5), ("fixed", 20.0)] {
            let search = json!({ "aggs": { "a": { "sum": { "field": field } } } });
            assert_eq!(
                get(&target, &format!("/{index}/_search {search}")).await["aggregations"]["a"]["value"],
                sum
            );
        }
    }
}

#[tokio::test]
async fn an_alias_is_never_moved_onto_a_copy() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    prepare(&cluster, &[r#"PUT /v1 {"aliases":{"live":{}}}"#, "PUT /v1/_doc/1 {}"]).await;
    let exported = cluster.cli(&["export", "v1"]).output().await.unwrap().stdout;
    assert_output(
        run_tool_piped(&["import", "--index", "v2", "-"], &exported, &cluster).await,
        true,
        &["gets no aliases: live"],
    );
    assert_eq!(get(&cluster, "/_alias/live").await, json!({ "v1": { "aliases": { "live": {} } } }));
    prepare(&cluster, &["DELETE /v1", "PUT /v2/_alias/live"]).await;
    assert_output(
        run_tool_piped(&["import", "-"], &exported, &cluster).await,
        false,
        &["alias [live]", "has it on [v2]"],
    );
    assert_output(
        run_tool_piped(&["import", "-", "--allow-changes"], &exported, &cluster).await,
        true,
        &[],
    );
    assert_eq!(get(&cluster, "/_alias/live").await, json!({ "v2": { "aliases": { "live": {} } } }));
}

#[tokio::test]
async fn an_alias_is_not_imported_with_only_some_of_its_indices() {
    let (source, target) = start_two_clusters().await;
    let creates =
        ["may", "june"].map(|index| format!(r#"PUT /{index} {{"aliases":{{"all":{{}}}}}}"#));
    prepare(&source, &creates.each_ref().map(String::as_str)).await;
    let url = format!("http://{}", source.address(0));
    let exported = source.cli(&["export", "may"]).output().await.unwrap().stdout;
    let texts = ["alias [all]", "also covers [june]"];
    assert_output(run_tool_piped(&["import", "-"], &exported, &target).await, false, &texts);
    assert_output(run_tool(&["import", &url, "-i", "may"], &target).await, false, &texts);
    assert_output(
        run_tool(&["import", &url, "-i", "may", "--allow-changes"], &target).await,
        true,
        &texts,
    );
    assert_eq!(target.client(0).request("GET /_alias/all").await.status, 404);
    prepare(&target, &["PUT /may/_alias/all"]).await;
    assert_output(run_tool(&["import", &url, "-i", "june"], &target).await, true, &[]);
    assert_eq!(get(&target, "/_alias/all").await, get(&source, "/_alias/all").await);
}

#[tokio::test]
async fn an_import_keeps_expiry_times_and_writes_nothing_from_a_truncated_file() {
    let (source, target) = tokio::join!(
        Cluster::start(PAWL, 1, &["--lock-types", "mutex"]),
        Cluster::start(PAWL, 1, &[])
    );
    let script = r#"PUT /_scripts/bump {"script":{"lang":"painless","source":"ctx._source.n++"}}"#;
    prepare(&source, &["PUT /a/_doc/1?ttl=1h {}", "PUT /b/mutex/m?ttl=1h {}", script]).await;
    let url = format!("http://{}", source.address(0));
    let exported = source.cli(&["export"]).output().await.unwrap().stdout;
    let lines: Vec<&[u8]> = exported.split_inclusive(|byte| *byte == b'\n').collect();
    for kept in 1..lines.len() {
        assert_output(
            run_tool_piped(&["import", "-"], &lines[..kept].concat(), &target).await,
            false,
            &["truncated"],
        );
    }
    assert_eq!(index_names(&target).await, [""; 0]);

    let expiry_time = async |cluster| {
        get(cluster, "/a/_doc/1").await["_expires_at"].as_u64().expect("the document has a ttl")
    };
    assert_output(run_tool_piped(&["import", "-"], &exported, &target).await, true, &[]);
    assert_eq!(expiry_time(&target).await, expiry_time(&source).await);
    assert!(get(&target, "/b/mutex/m").await["_expires_at"].is_u64());
    prepare(&target, &["DELETE /a,b"]).await;
    assert_output(run_tool(&["import", &url], &target).await, true, &["bump: copied"]);
    assert_eq!(expiry_time(&target).await, expiry_time(&source).await);
}

#[tokio::test]
async fn an_export_needs_only_read_on_its_index_and_an_import_admin_on_its_own() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let role =
        |names: &[&str], level| json!({ "indices": [{ "names": names, "privileges": [level] }] });
    prepare(
        &cluster,
        &["DELETE /a/_doc/1?version=3&version_type=external", "PUT /secret/_doc/1 {}"],
    )
    .await;
    let secret = get(&cluster, "/secret").await["secret"]["settings"]["index"]["uuid"].take();
    prepare(&cluster, &[r#"PUT /_security/user/root {"password":"password","roles":["admin"]}"#])
        .await;
    let mut root = cluster.client(0).with_authorization(basic_auth("root", "password"));
    let mut keys = Vec::new();
    for role in [role(&["a"], "read"), role(&["b", ".pawl-import"], "admin")] {
        let body = json!({ "name": "k", "role_descriptors": { "r": role } });
        let created = root.request(&format!("POST /_security/api_key {body}")).await;
        keys.push(created.json["encoded"].as_str().unwrap().to_owned());
    }
    let exported = cluster.cli(&["export", "--api-key", &keys[0]]).output().await.unwrap().stdout;
    for (index, key, is_allowed) in
        [("a", &keys[0], false), ("c", &keys[1], false), ("b", &keys[1], true)]
    {
        let imported =
            run_tool_piped(&["import", "-", "-i", index, "--to-api-key", key], &exported, &cluster)
                .await;
        assert_output(
            imported,
            is_allowed,
            &[if is_allowed { "written" } else { "needs the privilege `admin`" }],
        );
    }
    assert_eq!(root.request("PUT /b/_doc/1?version=2&version_type=external {}").await.status, 409);
    let mut reader = cluster.client(0).with_authorization(Some(format!("ApiKey {}", keys[0])));
    for method in ["GET", "POST"] {
        let request = format!("{method} /_backup/{}/0?format=1", secret.as_str().unwrap());
        assert_eq!(reader.request(&request).await.status, 403);
    }
}

#[tokio::test]
async fn a_tombstone_of_one_index_does_not_delete_the_document_of_another() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    prepare(&cluster, &["PUT /b/_doc/k {}", "PUT /a/_doc/k {}", "DELETE /a/_doc/k"]).await;
    prepare(&cluster, &["PUT /c/_doc/k {}", "DELETE /c/_doc/k"]).await;
    for (indices, is_safe) in [("a,b", false), ("b,c", false), ("a,c", true)] {
        let exported = cluster.cli(&["export", indices]).output().await.unwrap().stdout;
        let merged =
            run_tool_piped(&["import", "-", "-i", "all", "--add"], &exported, &cluster).await;
        assert_output(
            merged,
            is_safe,
            if is_safe { &[] } else { &["same id", "nothing was written"] },
        );
    }
}
