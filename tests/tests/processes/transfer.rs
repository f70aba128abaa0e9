//! `pawl import` and `pawl export`, between two clusters and through files.

use std::process::Stdio;

use pawl_tests::process::Cluster;
use serde_json::{Value, json};

use crate::{PAWL, fill};

const DOCUMENTS: &str = "GET /shop/_search?sort=_id&version&filter_path=hits.hits";
const DEFINITION: &str =
    "GET /shop?filter_path=*.aliases,*.mappings,*.settings.index.number_of_shards";

/// Whether it succeeded, and what it said.
async fn run(arguments: &[&str], cluster: &Cluster) -> (bool, String) {
    let (status, said) = crate::run(&mut cluster.tool(arguments)).await;
    (status == 0, said)
}

async fn pair() -> (Cluster, Cluster) {
    tokio::join!(Cluster::start(PAWL, 1, &[]), Cluster::start(PAWL, 1, &[]))
}

#[tokio::test]
async fn an_index_arrives_whole_from_a_cluster_and_through_a_file() {
    let ((source, target), folder) = (pair().await, tempfile::tempdir().unwrap());
    let (mut from, mut to) = (source.client(0), target.client(0));
    for request in [
        r#"PUT /shop {"settings":{"number_of_shards":2},"aliases":{"Open":{"filter":{"term":{"n":1}}}},"mappings":{"properties":{"n":{"type":"short"}}}}"#,
        r#"PUT /shop/_doc/a%2F%C3%BC?version=7&version_type=external&routing=r {"n":1,"price":1.50}"#,
        r#"PUT /shop/item/b {"text":"two\nlines"}"#,
        r#"PUT /shop/lock/c {}"#,
    ] {
        assert!(from.ask(request).await.status < 300);
    }
    let (url, file) =
        (format!("http://{}/sh*", source.address(0)), folder.path().join("a b.ndjson"));
    let file = file.to_str().unwrap();
    assert!(run(&["export", "shop", "-o", file], &source).await.0);
    for origin in [&url, file] {
        let (is_done, said) = run(&["import", origin], &target).await;
        assert!(
            is_done && said.contains("3 documents here") && said.contains("number_of_replicas"),
            "{said}"
        );
        for request in [DOCUMENTS, DEFINITION] {
            assert_eq!(to.ask(request).await.text, from.ask(request).await.text);
        }
        assert_eq!(target.cat("indices").await.len(), 1);
        let (is_done, said) = run(&["import", origin], &target).await;
        assert!(!is_done && said.contains("--add"), "{said}");
        assert!(run(&["import", origin, "--add"], &target).await.0);
        to.ask(r#"PUT /shop/item/b {"text":"later"}"#).await;
        let (is_done, said) = run(&["import", origin, "--add"], &target).await;
        assert!(!is_done && said.contains("\"b\" is refused"), "{said}");
        to.ask("DELETE /shop,.pawl-import").await;
    }
}

#[tokio::test]
async fn an_import_that_is_killed_goes_on_where_it_was() {
    let (source, target) = pair().await;
    fill(&source, 12_000).await;
    let url = format!("http://{}", source.address(0));
    let mut first = target.tool(&["import", &url]).stderr(Stdio::null()).spawn().unwrap();
    while target.count("documents", "writes").await < 4000 {}
    first.kill().await.unwrap();
    source.client(0).ask(r#"PUT /kept/_doc/0 {"id":0,"changed":true}"#).await;
    let (is_done, said) = run(&["import", &url], &target).await;
    assert!(
        is_done && said.contains("going on after") && said.contains("12000 documents here"),
        "{said}"
    );
    assert!(target.count("documents", "writes").await < 14_500);
    assert_eq!(target.client(0).ask("GET /kept/_doc/0").await.json["_version"], 2);
}

#[tokio::test]
async fn an_untidy_file_is_read_and_a_faulty_one_is_named() {
    let (cluster, folder) = (Cluster::start(PAWL, 1, &[]).await, tempfile::tempdir().unwrap());
    let path = folder.path().join("lines");
    let import = async |text: &str, index: &str| {
        std::fs::write(&path, text).unwrap();
        run(&["import", path.to_str().unwrap(), "--index", index], &cluster).await
    };
    let (is_done, said) =
        import("\u{feff}{\"n\":1}\r\n\r\n{\"n\":1}\r\n{\"_id\":7,\"_source\":{\"n\":2}}", "plain")
            .await;
    assert!(is_done && said.contains("3 documents here"), "{said}");
    let mut http = cluster.client(0);
    assert_eq!(http.ask("GET /plain/_source/7").await.json, json!({ "n": 2 }));
    let (is_done, said) = import("{}\n{\"n\":\n", "broken").await;
    assert!(!is_done && said.contains("line 2"), "{said}");
    http.ask(r#"PUT /strict {"mappings":{"properties":{"n":{"type":"long"}}}}"#).await;
    let (is_done, said) =
        import("{\"n\":1}\n{\"_id\":\"x\",\"_source\":{\"n\":\"one\"}}", "strict").await;
    assert!(!is_done && said.contains("\"x\" is refused") && said.contains("field [n]"), "{said}");
    assert_eq!(http.ask("GET /strict/_count").await.json["count"], Value::from(1));
    let nobody = format!("http://user:secret@127.0.0.1:{}", pawl_tests::process::free_port());
    let (is_done, said) = run(&["import", &nobody], &cluster).await;
    assert!(!is_done && said.contains("no answer from") && !said.contains("secret"), "{said}");
}
