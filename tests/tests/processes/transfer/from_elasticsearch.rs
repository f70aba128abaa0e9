//! Imports from mocks of Elasticsearch 6, 7 and 8.

use pawl_tests::process::Cluster;
use serde_json::{Value, json};

use super::mock::MockElasticsearch;
use super::{assert_output, get, index_names, prepare, run_tool};
use crate::PAWL;

/// Serves a mock with the index `goods`, and returns its URL. Of the index's fields, Pawl can index
/// only `code`, `name` and `note`.
async fn serve_goods_index() -> String {
    let definition = json!({
        "settings": {
            "index.analysis.normalizer.folded.filter": ["icu_folding"],
            "index.default_pipeline": "enrich",
        },
        "aliases": { "located": { "filter": { "exists": { "field": "place" } } } },
        "mappings": {
            "dynamic_templates": [{ "strings": { "match": "*", "mapping": { "type": "flattened" } } }],
            "runtime": { "weekday": { "type": "keyword" } },
            "properties": {
                "code": { "type": "keyword" },
                "place": { "type": "geo_shape" },
                "story": { "type": "text", "analyzer": "kuromoji", "copy_to": "everything" },
                "brand": { "type": "keyword", "normalizer": "folded" },
                "name": { "type": "text" },
                "everything": { "type": "text" },
                "note": { "type": "text", "fields": { "hint": { "type": "completion" } } },
            },
        },
    });
    let mut mock = MockElasticsearch::new("8.11.0");
    let sources = [r#"{"code":"1","place":{"lat":1,"lon":2},"name":"lamp"}"#, r#"{"code":"2"}"#];
    mock.add("goods", definition, &sources);
    let template = |name, pattern, is_managed| {
        let template = json!({ "index_patterns": [pattern], "data_stream": {}, "_meta": { "managed": is_managed } });
        json!({ "name": name, "index_template": template })
    };
    let templates = [template("yearly", "goods-*", false), template("builtin", "logs-*-*", true)];
    let scripts = json!({ "metadata": { "stored_scripts": { "restock": { "lang": "mustache", "source": "{}" } } } });
    mock.canned_responses.extend([
        ("/_index_template", (200, json!({ "index_templates": templates }))),
        ("/_template", (200, json!({ "legacy": { "index_patterns": ["go*"], "settings": { "final_pipeline": "p" } } }))),
        ("/_ingest/pipeline", (200, json!({ "geocode": {} }))),
        ("/_cluster/state/metadata", (200, scripts)),
    ]);
    mock.serve().await
}

const AFFECTED_FIELDS: [&str; 6] =
    ["place", "story", "brand", "everything", "note.hint", "weekday"];

#[tokio::test]
async fn all_that_would_change_is_listed_and_nothing_is_written() {
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, serve_goods_index().await);
    let others =
        ["dynamic_templates", "enrich", "[located]", "yearly", "legacy", "geocode", "restock"];
    let listed = [&AFFECTED_FIELDS[..], &others, &["--allow-changes"]].concat();
    for flags in [&[][..], &["--dry-run"]] {
        let output = assert_output(
            run_tool(&[&["import", &url], flags].concat(), &cluster).await,
            false,
            &listed,
        );
        assert!(!output.contains("builtin") && output.lines().count() < 22, "{output}");
    }
    assert_output(
        run_tool(&["import", &url, "--dry-run", "--allow-changes"], &cluster).await,
        true,
        &listed,
    );
    assert_eq!(index_names(&cluster).await, [""; 0]);
}

#[tokio::test]
async fn accepted_changes_keep_the_documents_and_the_other_fields() {
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, serve_goods_index().await);
    let own = r#"PUT /goods {"mappings":{"properties":{"story":{"type":"text"}}}}"#;
    prepare(&cluster, &[own]).await;
    let output = assert_output(
        run_tool(&["import", &url, "--allow-changes"], &cluster).await,
        true,
        &["own mapping for: story"],
    );
    assert!(!output.contains("kuromoji"), "{output}");
    let fields = get(&cluster, "/goods/_mapping").await["goods"]["mappings"]["properties"].take();
    assert_eq!(
        fields["place"],
        json!({ "type": "unsearchable", "reason": "[type: geo_shape] is not supported" })
    );
    assert_eq!(
        [&fields["story"], &fields["code"]],
        [&json!({ "type": "text" }), &json!({ "type": "keyword" })]
    );
    assert_eq!(get(&cluster, "/goods/_source/0").await["place"], json!({ "lat": 1, "lon": 2 }));
    assert_eq!(get(&cluster, "/goods/_count?q=name:lamp").await["count"], 1);
}

#[tokio::test]
async fn a_query_on_an_affected_field_is_rejected_and_deletes_nothing() {
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, serve_goods_index().await);
    assert_output(run_tool(&["import", &url, "--allow-changes"], &cluster).await, true, &[]);
    let mut http = cluster.client(0);
    for field in AFFECTED_FIELDS {
        let query =
            json!({ "query": { "bool": { "must_not": { "exists": { "field": field } } } } });
        for route in ["_search", "_delete_by_query"] {
            let response = http.request(&format!("POST /goods/{route} {query}")).await;
            assert!(
                response.status == 400 && response.text.contains(&format!("[{field}]")),
                "{}",
                response.text
            );
        }
    }
    assert_eq!(http.request("GET /located/_count").await.status, 400);
    assert_eq!(get(&cluster, "/goods/_count").await["count"], 2);
}

#[tokio::test]
async fn operational_settings_are_left_out_and_a_default_analyzer_is_not() {
    let mut mock = MockElasticsearch::new("7.17.0");
    let settings = json!({
        "index.blocks.write": "true",
        "index.lifecycle.name": "monthly",
        "index.routing.allocation.require.box": "warm",
        "index.search.slowlog.threshold.query.warn": "2s",
        "index.max_result_window": "50",
    });
    mock.add(
        "calm",
        json!({ "settings": settings, "mappings": { "_routing": { "required": true } } }),
        &[],
    );
    mock.add("frozen", json!({ "settings": settings }), &["{}"]);
    let mappings = json!({ "properties": { "title": { "type": "text" } } });
    let stemming = json!({ "index.analysis.analyzer.default.type": "kuromoji" });
    mock.add("stemmed", json!({ "settings": stemming, "mappings": mappings }), &[]);
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, mock.serve().await);
    assert_output(
        run_tool(&["import", &url], &cluster).await,
        false,
        &["[analysis.analyzer.default]: title"],
    );
    assert_output(
        run_tool(&["import", &url, "-i", "calm,frozen"], &cluster).await,
        true,
        &["blocks.write", "lifecycle.name"],
    );
    let mut http = cluster.client(0);
    assert_eq!(http.request("PUT /frozen/_doc/new {}").await.status, 201);
    assert_eq!(http.request("GET /frozen/_search?size=51").await.status, 400);
    assert_eq!(get(&cluster, "/calm").await["calm"]["mappings"]["_routing"]["required"], true);
}

#[tokio::test]
async fn templates_and_scripts_are_copied_and_shape_only_later_indices() {
    let mut mock = MockElasticsearch::new("8.11.0");
    let analysis = json!({ "analysis": { "analyzer": { "stems": { "type": "english" } } } });
    let title = json!({ "properties": { "title": { "type": "text", "analyzer": "stems" } } });
    mock.add("orders-01", json!({}), &[r#"{"title":"lamps"}"#]);
    let composable = json!({
        "index_patterns": ["orders-*"], "composed_of": ["words"], "created_date_millis": 1,
        "template": { "mappings": title, "aliases": { "orders": {} }, "settings": { "index.lifecycle.name": "p" } },
    });
    let component = |name| json!({ "name": name, "component_template": { "template": { "settings": analysis } } });
    let scripts = json!({ "stored_scripts": { "bump": { "lang": "painless", "source": "ctx._source.n = 7" } } });
    mock.canned_responses.extend([
        (
            "/_index_template",
            (
                200,
                json!({ "index_templates": [{ "name": "monthly", "index_template": composable }] }),
            ),
        ),
        (
            "/_component_template",
            (200, json!({ "component_templates": [component("words"), component("unused")] })),
        ),
        ("/_cluster/state/metadata", (200, json!({ "metadata": scripts }))),
    ]);
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, mock.serve().await);

    // The second import finds the templates in place, and they must not change the index it creates.
    for copied in [&["the template monthly: copied", "the script bump: copied"][..], &[]] {
        prepare(&cluster, &["DELETE /orders-01?ignore_unavailable=true"]).await;
        assert_output(run_tool(&["import", &url], &cluster).await, true, copied);
        assert_eq!(get(&cluster, "/orders-01/_count?q=title:lamp").await["count"], 0);
        assert_eq!(cluster.client(0).request("GET /_alias/orders").await.status, 404);
    }
    let update = r#"POST /orders-02/_update/1 {"script":{"id":"bump"}}"#;
    prepare(&cluster, &[r#"PUT /orders-02/_doc/1 {"title":"lamps"}"#, update]).await;
    assert_eq!(get(&cluster, "/orders/_count?q=title:lamp%20AND%20n:7").await["count"], 1);
    assert_eq!(cluster.client(0).request("GET /_component_template/unused").await.status, 404);
}

#[tokio::test]
async fn no_index_is_skipped_silently() {
    let mut mock = MockElasticsearch::new("8.11.0");
    let hidden = json!({ "index.hidden": "true" });
    for name in ["plain", "shut", ".internal"] {
        mock.add(name, json!({}), &["{}"]);
    }
    mock.add("tucked", json!({ "settings": hidden }), &["{}"]);
    mock.add("pruned", json!({ "mappings": { "_source": { "enabled": false } } }), &[]);
    mock.add(".ds-clicks-1", json!({ "settings": hidden, "data_stream": "clicks" }), &["{}"]);
    mock.canned_responses
        .insert("/shut/_count", (400, json!({ "error": { "type": "index_closed_exception" } })));
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, mock.serve().await);
    let listed = [
        "shut: it is closed",
        "pruned: its `_source`",
        "clicks: Pawl has no data streams",
        ".internal: skipped",
    ];
    assert_output(run_tool(&["import", &url], &cluster).await, false, &listed);
    assert_eq!(index_names(&cluster).await, [""; 0]);
    let rest = "*,-shut,-tucked,-pruned,-clicks";
    assert_output(run_tool(&["import", &url, "-i", rest, "--dry-run"], &cluster).await, true, &[]);
    assert_output(
        run_tool(&["import", &url, "--allow-changes"], &cluster).await,
        false,
        &["no aliases: clicks, pruned, shut"],
    );
    assert_output(
        run_tool(&["import", &url, "--allow-changes", "-i", ".ds-clicks-1"], &cluster).await,
        true,
        &[],
    );
    assert_eq!(get(&cluster, "/plain,tucked,.ds-clicks-1/_count").await["count"], 3);
}

#[tokio::test]
async fn a_source_that_cannot_be_refreshed_needs_the_refreshed_flag() {
    let mut mock = MockElasticsearch::new("7.17.0");
    mock.add("i", json!({ "aliases": { "a": {} } }), &["{}"]);
    mock.canned_responses.insert("/i/_refresh", (403, json!({ "error": "no permissions" })));
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, mock.serve().await);
    assert_output(
        run_tool(&["import", &url], &cluster).await,
        false,
        &["cannot be refreshed", "--refreshed"],
    );
    assert_eq!(index_names(&cluster).await, [""; 0]);
    assert_output(
        run_tool(&["import", &url, "--allow-changes"], &cluster).await,
        false,
        &["no aliases: i"],
    );
    assert_output(run_tool(&["import", &url, "--refreshed"], &cluster).await, true, &[]);
    assert_eq!(get(&cluster, "/a/_count").await["count"], 1);
}

#[tokio::test]
async fn a_document_has_the_address_that_it_had_in_its_version() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let fields = json!({ "dynamic": "strict", "properties": { "n": { "type": "byte" } } });
    let typed = json!({ "doc": fields });
    for (version, index, mappings, flag, address) in [
        ("6.0.0", "six", &typed, None, "doc"),
        ("6.8.0", "dropped", &typed, Some("--drop-types"), "_doc"),
        ("7.10.2", "seven", &fields, None, "_doc"),
    ] {
        let mut mock = MockElasticsearch::new(version);
        mock.add(index, json!({ "mappings": mappings }), &[r#"{"n":1}"#]).doc_type = Some("doc");
        let url = mock.serve().await;
        assert_output(
            run_tool(&Vec::from_iter(["import", &url].into_iter().chain(flag)), &cluster).await,
            true,
            &[],
        );
        let mut http = cluster.client(0);
        assert_eq!(
            http.request(&format!("PUT /{index}/{address}/0/_create {{}}")).await.status,
            409
        );
        assert_eq!(
            http.request(&format!(r#"PUT /{index}/{address}/1 {{"other":1}}"#)).await.status,
            400
        );
    }
    let mut mock = MockElasticsearch::new("6.8.0");
    mock.add(
        "thin",
        json!({ "mappings": { "doc": { "_source": { "excludes": ["n"] } } } }),
        &["{}"],
    );
    assert_output(
        run_tool(&["import", &mock.serve().await], &cluster).await,
        false,
        &["thin: its `_source`"],
    );
    assert_output(
        run_tool(&["import", &MockElasticsearch::new("5.6.0").serve().await], &cluster).await,
        false,
        &["needs version 6 or later"],
    );
}

#[tokio::test]
async fn a_path_is_a_prefix_if_the_cluster_responds_there() {
    let mut mock = MockElasticsearch::new("8.11.0");
    mock.prefix = "/proxy/search";
    for name in ["a", "b", "c"] {
        mock.add(name, json!({}), &["{}"]);
    }
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, mock.serve().await);
    assert_output(
        run_tool(&["import", &format!("{url}/"), "--index", "a"], &cluster).await,
        true,
        &[],
    );
    assert_output(run_tool(&["import", &format!("{url}/b")], &cluster).await, true, &[]);
    assert_output(
        run_tool(&["import", &format!("{url}/b"), "--index", "c"], &cluster).await,
        false,
        &["path must lead to the cluster"],
    );
    assert_eq!(index_names(&cluster).await, ["a", "b"]);
    assert_output(
        run_tool(&["import", &url, "--add"], &cluster).await,
        true,
        &["c: 1 documents in the target"],
    );
}

#[tokio::test]
async fn a_busy_source_loses_and_repeats_no_page() {
    let mut mock = MockElasticsearch::new("7.17.0");
    (mock.busy_every, mock.page_limit) = (Some(3), Some(10));
    mock.add("i", json!({}), &["{}"; 200]);
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, mock.serve().await);
    assert_output(
        run_tool(&["import", &url], &cluster).await,
        true,
        &["200 documents in the target, and 200 in the source"],
    );
    // Each write takes a sequence number, so a page that was written twice would show.
    let newest = get(&cluster, "/i/_search?sort=_seq_no:desc&size=1").await;
    assert_eq!(newest["hits"]["hits"][0]["sort"], json!([199]));
}

#[tokio::test]
async fn an_invalid_document_is_reported_and_the_others_are_imported() {
    let mut mock = MockElasticsearch::new("7.17.0");
    let commented = "{/* why */\"url\":\"http://a/*b*/#c\" // end\n}";
    mock.add(
        "i",
        json!({ "aliases": { "a": {} } }),
        &["{}", commented, r#"{"n":01}"#, r#"{"n":1,"n":2}"#, "{}"],
    );
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, mock.serve().await);
    assert_output(
        run_tool(&["import", &url], &cluster).await,
        false,
        &[r#""2" cannot be read"#, r#""3" was rejected"#],
    );
    assert_eq!(get(&cluster, "/i/_source/1").await, json!({ "url": "http://a/*b*/#c" }));
    assert_eq!(get(&cluster, "/i/_count").await["count"], 3);
    assert_eq!(get(&cluster, "/i").await["i"]["aliases"], json!({}));
}

#[tokio::test]
async fn documents_that_were_there_before_do_not_hide_missing_ones() {
    let mut mock = MockElasticsearch::new("7.17.0");
    mock.add("i", json!({}), &["{}"; 2]);
    mock.canned_responses.insert("/i/_count", (200, json!({ "count": 3, "_shards": Value::Null })));
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, mock.serve().await);
    prepare(&cluster, &["PUT /i/_doc/x {}", "PUT /i/_doc/y {}", "PUT /i/_doc/0 {}"]).await;
    let counts = "2 documents in the target (plus 2 from before the import), and 3 in the source";
    assert_output(run_tool(&["import", &url, "--add"], &cluster).await, false, &[counts]);
}

#[tokio::test]
async fn a_source_that_is_down_is_reported_without_its_password() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let unreachable_url =
        format!("http://user:secret@127.0.0.1:{}", pawl_tests::process::free_port());
    let output = assert_output(
        run_tool(&["import", &unreachable_url], &cluster).await,
        false,
        &["no response from"],
    );
    assert!(!output.contains("secret"), "{output}");
}

#[tokio::test]
async fn an_update_of_the_source_during_the_import_fails_it_until_it_is_run_again() {
    let mut mock = MockElasticsearch::new("7.17.0");
    mock.add("early", json!({ "aliases": { "both": {} } }), &["{}", r#"{"n":1}"#]);
    mock.add("late", json!({ "aliases": { "both": {} } }), &["{}"]);
    mock.late_update = Some(("early", r#"{"n":2}"#));
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, mock.serve().await);
    assert_output(
        run_tool(&["import", &url], &cluster).await,
        false,
        &["early: the source has changed"],
    );
    assert_eq!(get(&cluster, "/late").await["late"]["aliases"], json!({}));
    assert_output(run_tool(&["import", &url], &cluster).await, true, &[]);
    assert_eq!(get(&cluster, "/early/_source/1").await, json!({ "n": 2 }));
    assert_eq!(get(&cluster, "/both/_count").await["count"], 3);
}

#[tokio::test]
async fn an_alias_is_added_to_all_of_its_indices_or_to_none() {
    let mut mock = MockElasticsearch::new("8.11.0");
    let aliases = json!({ "own": {}, "with_shut": {}, "with_odd": {} });
    mock.add("whole", json!({ "aliases": aliases }), &["{}"]);
    mock.add("shut", json!({ "aliases": { "with_shut": {} } }), &["{}"]);
    mock.add("odd", json!({ "aliases": { "with_odd": { "unheard_of": 1 } } }), &["{}"]);
    mock.canned_responses
        .insert("/shut/_count", (400, json!({ "error": { "type": "index_closed_exception" } })));
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, mock.serve().await);
    let imported = run_tool(&["import", &url, "--allow-changes"], &cluster).await;
    assert_output(imported, false, &["[with_shut] is left out", "[with_odd] would be left out"]);
    assert_eq!(get(&cluster, "/whole").await["whole"]["aliases"], json!({ "own": {} }));
}

#[tokio::test]
async fn an_alias_that_selects_only_by_shard_is_a_change() {
    let mut mock = MockElasticsearch::new("8.11.0");
    let aliases = json!({
        "bare": { "search_routing": "k" },
        "filtered": { "search_routing": "k", "filter": { "term": { "owner": "k" } } },
    });
    mock.add("single", json!({ "aliases": aliases }), &[]);
    mock.add(
        "split",
        json!({ "aliases": aliases, "settings": { "index.number_of_shards": "2" } }),
        &[],
    );
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, mock.serve().await);
    let listed = ["  split: an alias with routing", "Add a filter to: bare\n"];
    assert_output(run_tool(&["import", &url], &cluster).await, false, &listed);
    assert_output(run_tool(&["import", &url, "-i", "single"], &cluster).await, true, &[]);
}

#[tokio::test]
async fn a_field_that_the_source_has_not_indexed_fails_the_import_until_it_is_accepted() {
    let mut mock = MockElasticsearch::new("8.11.0");
    let fields = json!({ "early": { "type": "long" }, "late": { "type": "long" } });
    let definition = json!({ "aliases": { "live": {} }, "mappings": { "properties": fields } });
    mock.add("grown", definition, &[r#"{"early":1,"late":1}"#, "{}"]);
    mock.mapped_late = Some("late");
    let (cluster, url) = (Cluster::start(PAWL, 1, &[]).await, mock.serve().await);
    let texts = ["documents: late (1 in the target, 0 in the source)."];
    for _ in 0..2 {
        assert_output(run_tool(&["import", &url], &cluster).await, false, &texts);
        assert_eq!(cluster.client(0).request("GET /_alias/live").await.status, 404);
    }
    assert_output(run_tool(&["import", &url, "--allow-changes"], &cluster).await, true, &texts);
    assert_eq!(get(&cluster, "/live/_count").await["count"], 2);
}
