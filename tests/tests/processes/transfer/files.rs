//! Imports from files in each supported format, both well-formed and malformed.

use std::process::Stdio;

use pawl_tests::http::gzip;
use pawl_tests::process::Cluster;
use serde_json::json;

use super::{assert_output, get, index_names, prepare, run_tool, run_tool_piped};
use crate::PAWL;

async fn import(cluster: &Cluster, bytes: impl AsRef<[u8]>, flags: &[&str]) -> (bool, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    run_tool(&[&["import", file.path().to_str().unwrap()], flags].concat(), cluster).await
}

#[tokio::test]
async fn the_same_documents_are_imported_from_every_format() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let lines = "\u{feff}{\"n\":1}\r\n\r\n{\"n\":1}\r\n{\"_id\":7,\"_source\":{\"n\":2.50}}";
    let array = "\u{feff} [\n {\"n\":\n1},\n {\"n\":1},\n {\"n\":2.50, \"_id\":\"7\"}\n]\n";
    let bulk = "{\"index\":{}}\n{\"n\":1}\n{\"create\":{}}\n{\"n\":1}\n{\"index\":{\"_id\":7}}\n{\"n\":2.50}";
    for (number, text) in [lines, array, bulk].into_iter().enumerate() {
        let [plain, gzipped] = ["plain", "packed"].map(|name| format!("{name}{number}"));
        assert_output(
            import(&cluster, text, &["-i", &plain]).await,
            true,
            &["3 documents in the target"],
        );
        let piped =
            run_tool_piped(&["import", "-", "-i", &gzipped], &gzip(text.as_bytes()), &cluster)
                .await;
        assert_output(piped, true, &["3 documents in the target"]);
        for index in [plain, gzipped] {
            let source = cluster.client(0).request(&format!("GET /{index}/_source/7")).await;
            assert_eq!(source.text, r#"{"n":2.50}"#);
        }
    }
}

#[tokio::test]
async fn an_invalid_file_is_explained_and_nothing_is_written() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let gzipped = gzip("{\"n\":1}\n".repeat(50).as_bytes());
    let cases: [(&[u8], &[&str]); 34] = [
        (br#"{"_index":"a","_id":"1","_score":1,"fields":{"n":[1]}}"#, &["without _source"]),
        (br#"{"_index":"a","_id":"1","found":false}"#, &["without _source"]),
        (br#"{"took":1,"hits":{"hits":[{"_id":"1","_source":{}}]}}"#, &["response to a search"]),
        (br#"{"_shards":{},"hits":{"hits":[]}}"#, &["response to a search"]),
        (br#"{"responses":[{"hits":{"hits":[]}}]}"#, &["response to an msearch"]),
        (br#"{"docs":[{"_index":"a","_id":"1","error":{}}]}"#, &["response to an mget"]),
        (br#"{"a":{"mappings":{}},"b":{"mappings":{"t":{}}}}"#, &["request for mappings"]),
        (br#"{"note":"x","_source":{}}"#, &["[note] next to _source"]),
        (br#"{"_parent":"p","_source":{}}"#, &["[_parent] next to _source"]),
        (br#"{"fields":{"_parent":"p"},"_source":{}}"#, &["[fields._parent]"]),
        (br#"{"routing":"a","_routing":"b","_source":{}}"#, &["two different routing"]),
        (br#"{"_op_type":"delete","_id":1,"_source":{}}"#, &["_op_type is [delete]"]),
        (br#"{"_op_type":"update","_id":1,"doc":{}}"#, &["_op_type is [update]"]),
        (br#"{"_definition":"a word","n":1}"#, &["[n] next to _definition"]),
        (b"{\"update\":{\"_id\":1}}\n{}", &["line 2", "script or doc is missing"]),
        (b"{\"update\":{\"_id\":1}}\n{\"n\":1}", &["line 2", "unknown field [n]"]),
        (b"{\"delete\":{\"_id\":1,\"version_type\":\"external\"}}", &["needs a version"]),
        (b"", &["is empty"]),
        (b"{}\n{\n \"n\": 1\n}", &["line 2", "jq -c"]),
        (b"{}\nn,m\n", &["line 2", "not a JSON object"]),
        (b"{}\n{/* c */}", &["line 2", "no comments"]),
        (b"[{}, 5]", &["item 2", "not a JSON object"]),
        (b"[{}]\n[{}]", &["not one JSON array"]),
        (b"\xff\xfe{\0}\0", &["UTF-16"]),
        (b"PK\x03\x04", &["zip archive"]),
        (&gzipped[..gzipped.len() - 6], &["line 51"]),
        (b"{\"_id\":{\"$oid\":\"1\"}}", &["_id must be a string"]),
        (b"{\"_id\":1}\n{}\n{\"_id\":\"1\",\"n\":2}", &["same id", "lines 1 and 3"]),
        (b"{\"n\":1}\n{\"_id\":\"x\",\"n\":\"one\"}", &["\"x\" on line 2", "field [n]"]),
        (b"{}\n{\"delete\":{\"_id\":1}}", &["line 2", "bulk action"]),
        (b"{\"index\":{}}\n{}\n{\"n\":1}", &["line 3", "bulk format"]),
        (b"{\"index\":{\"_id\":1}}\n{\"index\":{\"_id\":2}}\n{}", &["line 2", "has no source"]),
        (b"{\"index\":{\"_id\":1}}\n", &["no line after it"]),
        (b"{\"index\":{\"pipeline\":\"p\"}}\n{}", &["line 1", "[pipeline]"]),
    ];
    for (bytes, texts) in cases {
        assert_output(import(&cluster, bytes, &["-i", "i"]).await, false, texts);
    }
    assert_output(import(&cluster, "{}", &[]).await, false, &["--index"]);
    assert_output(import(&cluster, "{}", &["-i", "Upper"]).await, false, &["must be lowercase"]);
    assert_output(
        import(&cluster, "{}", &["-i", "i", "--dry-run"]).await,
        true,
        &["would proceed"],
    );
    assert_eq!(index_names(&cluster).await, [""; 0]);
}

#[tokio::test]
async fn an_import_that_may_skip_documents_still_fails() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    prepare(&cluster, &[r#"PUT /i {"mappings":{"properties":{"n":{"type":"long"}}}}"#]).await;
    let incompatible = "{\"n\":1}\n{\"_id\":\"x\",\"n\":\"one\"}";
    assert_output(
        import(&cluster, incompatible, &["-i", "i", "--allow-changes"]).await,
        false,
        &["\"x\" was rejected"],
    );
    assert_eq!(get(&cluster, "/i/_count").await["count"], 1);
    let duplicates = "{\"_id\":1}\n{\"_id\":1}";
    assert_output(
        import(&cluster, duplicates, &["-i", "i", "--add", "--allow-changes"]).await,
        false,
        &["same id"],
    );
}

#[tokio::test]
async fn a_bulk_file_is_applied_in_order() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let bulk = r#"{"create":{"_index":"a","_id":"1"}}
        {"n":1}
        {"index":{"_index":"b","_type":"item","_id":"2","_routing":"r"}}
        {"n":2}
        {"update":{"_index":"a","_id":"1"}}
        {"script":"ctx._source.n *= 10"}
        {"index":{"_index":"a","_id":"3"}}
        {}
        {"delete":{"_index":"a","_id":"3"}}
        {"delete":{"_index":"a","_id":"never"}}
        {"update":{"_index":"a","_id":"1"}}
        {"doc":{"m":5}}"#;
    assert_output(
        import(&cluster, bulk, &[]).await,
        true,
        &["a: 6 of the file's 6 actions written", "--drop-types"],
    );
    assert_eq!(get(&cluster, "/a/_source/1").await, json!({ "n": 10, "m": 5 }));
    assert_eq!(get(&cluster, "/a/_count").await["count"], 1);
    assert_eq!(get(&cluster, "/b/item/2?routing=r").await["_routing"], "r");
    let missing = "{\"update\":{\"_id\":\"9\"}}\n{\"doc\":{}}";
    assert_output(
        import(&cluster, missing, &["-i", "a", "--add"]).await,
        false,
        &["\"9\" was rejected"],
    );
}

#[tokio::test]
async fn a_bulk_file_that_is_resumed_applies_each_update_once() {
    let (cluster, file) =
        (Cluster::start(PAWL, 1, &[]).await, tempfile::NamedTempFile::new().unwrap());
    let update = |number: u32| {
        let action = json!({ "update": { "_id": number % 500 } });
        format!("{action}\n{}\n", json!({ "script": "ctx._source.n++", "upsert": { "n": 1 } }))
    };
    std::fs::write(&file, (0..5000).map(update).collect::<String>()).unwrap();
    let arguments = ["import", file.path().to_str().unwrap(), "-i", "i"];
    let mut first = cluster.cli(&arguments).stderr(Stdio::null()).spawn().unwrap();
    while cluster.sum_counter("documents", "writes").await < 700 {}
    first.kill().await.unwrap();
    assert_output(run_tool(&arguments, &cluster).await, true, &["resuming after"]);
    assert_eq!(get(&cluster, "/i/_count?q=n:10").await["count"], 500);
}

#[tokio::test]
async fn an_export_without_end_lines_or_state_still_imports() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let definition = json!({
        "aliases": { "all": {} },
        "mappings": { "properties": { "n": { "type": "long" } } },
        "settings": { "index.number_of_replicas": "0", "index.number_of_shards": "2", "index.uuid": "1f" },
    });
    let lines = ["a", "b"].map(|index| {
        let document = json!({ "_index": index, "_id": "1", "_version": 4, "_source": { "n": 1 } });
        format!("{}\n{document}\n", json!({ "_index": index, "_definition": definition }))
    });
    assert_output(import(&cluster, lines.concat(), &[]).await, true, &[]);
    assert_eq!(get(&cluster, "/b/_doc/1").await["_version"], 4);
    assert_eq!(get(&cluster, "/all/_count").await["count"], 2);
}

#[tokio::test]
async fn actions_for_different_documents_may_not_collide() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let first = json!({ "index": { "_index": "north", "_id": "k" } });
    for second in [
        json!({ "index": { "_index": "south", "_id": "k" } }),
        json!({ "index": { "_index": "north", "_id": "k", "routing": 7 } }),
        json!({ "index": { "_index": "north", "_id": "k", "_type": "other" } }),
        json!({ "delete": { "_index": "south", "_id": "k" } }),
    ] {
        let body = if second["delete"].is_null() { "{}" } else { "" };
        let bulk = format!("{first}\n{{}}\n{second}\n{body}");
        let imported = import(&cluster, bulk, &["-i", "i", "--drop-types"]).await;
        assert_output(imported, false, &["same id", "nothing was written"]);
    }
    assert_output(
        import(&cluster, format!("{first}\n{{}}\n").repeat(2), &["-i", "i"]).await,
        true,
        &[],
    );
}

#[tokio::test]
async fn equal_lines_of_different_files_are_different_documents() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let [first, second] = ["{\"n\":0}\n{\"n\":1}", "{\"n\":0}\n{\"n\":2}"].map(str::as_bytes);
    for (bytes, count) in [(first, 2), (second, 4), (first, 4), (&gzip(second)[..], 4)] {
        assert_output(import(&cluster, bytes, &["-i", "i", "--add"]).await, true, &[]);
        assert_eq!(get(&cluster, "/i/_count").await["count"], count);
    }
}

#[tokio::test]
async fn a_hit_keeps_its_routing_under_any_name() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let hits = r#"{"_id":"a","routing":"r","_op_type":"index","_source":{}}
        {"_id":"b","fields":{"_routing":"r"},"_score":1,"sort":[3],"_source":{}}
        {"_id":"c","fields":{"_routing":["r"]},"_routing":"r","_seq_no":4,"_source":{}}"#;
    assert_output(import(&cluster, hits, &["-i", "i"]).await, true, &[]);
    assert_eq!(get(&cluster, "/i/_count?q=_routing:r").await["count"], 3);
}

#[tokio::test]
async fn the_first_value_in_the_file_decides_a_type_on_every_shard() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let numbers: String = (0..30).map(|it| format!("{}\n", json!({ "code": it }))).collect();
    for id in 0..6 {
        let index = format!("i{id}");
        let create = format!(r#"PUT /{index} {{"settings":{{"number_of_shards":4}}}}"#);
        prepare(&cluster, &[&create]).await;
        let lines = format!("{}\n{numbers}", json!({ "_id": id, "code": "007" }));
        assert_output(import(&cluster, lines, &["-i", &index]).await, true, &[]);
        let mapping = get(&cluster, &format!("/{index}/_mapping")).await;
        assert_eq!(mapping[&index]["mappings"]["properties"]["code"]["type"], "text");
    }
}

#[tokio::test]
async fn a_fraction_in_a_field_that_may_have_been_inferred_is_a_change() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let long = json!({ "type": "long" });
    let fields = json!({ "units": long, "cost": { "properties": { "net": long } } });
    let definition =
        json!({ "mappings": { "properties": fields }, "settings": { "index.uuid": "1f" } });
    let lines = [
        json!({ "_index": "i", "_definition": definition }),
        json!({ "_index": "i", "_source": { "units": 2.0, "cost": [{ "net": 3 }, { "net": 0.5 }] } }),
    ];
    let file = json!(lines).to_string();
    assert_output(import(&cluster, &file, &[]).await, false, &["[double] for: cost.net\n"]);
    prepare(&cluster, &[r#"PUT /i {"mappings":{"properties":{"cost.net":{"type":"double"}}}}"#])
        .await;
    assert_output(import(&cluster, &file, &[]).await, true, &[]);
    let sum = get(&cluster, r#"/i/_search {"aggs":{"a":{"sum":{"field":"cost.net"}}}}"#).await;
    assert_eq!(sum["aggregations"]["a"]["value"], 3.5);
}
