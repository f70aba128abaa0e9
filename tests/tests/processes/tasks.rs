//! Update-by-query and delete-by-query as tasks, and the errors for unsupported routes.

use std::collections::BTreeSet;

use futures::StreamExt;
use pawl_proto::IndexId;
use pawl_tests::disks::full::on_tmpfs;
use pawl_tests::http::{HttpClient, basic_auth};
use pawl_tests::process::Cluster;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::transcript::replay;
use crate::{PAWL, retry_until, run_command};

const INCREMENT: &str = r#"{"script":"ctx._source.n++"}"#;
/// Throttles a task so that it writes one document and then pauses for longer than any test runs.
const PAUSED_PARAMS: &str = "scroll_size=1&requests_per_second=0.0001";

/// Writes `count` documents with `n = 0` to the index `items`.
async fn fill(cluster: &Cluster, count: usize) {
    let lines: String =
        (0..count).map(|id| format!("{{\"index\":{{\"_id\":{id}}}}}\n{{\"n\":0}}\n")).collect();
    let response = cluster.client(0).request(&format!("POST /items/_bulk {lines}")).await;
    assert_eq!(response.json["errors"], false);
}

/// Returns the ids of the incremented documents, and asserts that none was incremented twice.
async fn incremented_ids(client: &mut HttpClient) -> BTreeSet<String> {
    let found = client.request("GET /items/_search?q=n:%3E0&size=10000").await.json;
    let hits = found["hits"]["hits"].as_array().unwrap();
    assert!(hits.iter().all(|hit| hit["_source"]["n"] == 1), "{found}");
    hits.iter().map(|hit| hit["_id"].as_str().unwrap().to_owned()).collect()
}

fn increment_request(params: &str) -> String {
    format!("POST /items/_update_by_query?{params} {INCREMENT}")
}

async fn start_task(client: &mut HttpClient, params: &str) -> String {
    let response =
        client.request(&increment_request(&format!("wait_for_completion=false&{params}"))).await;
    response.json["task"].as_str().expect(&response.text).to_owned()
}

/// Starts a task, and waits until it has written one document and paused.
async fn start_paused(cluster: &Cluster, client: &mut HttpClient) -> String {
    let task = start_task(client, PAUSED_PARAMS).await;
    let request = format!("GET /_tasks/{task}");
    retry_until(cluster, &request, |it| it.json["task"]["status"]["updated"] == 1).await;
    task
}

async fn wait_for_result(client: &mut HttpClient, task: &str) -> Value {
    let response =
        client.request(&format!("GET /_tasks/{task}?wait_for_completion&timeout=80s")).await;
    assert_eq!(response.json["completed"], true, "{}", response.text);
    response.json
}

async fn list_tasks(client: &mut HttpClient, params: &str) -> Vec<String> {
    let response = client.request(&format!("GET /_tasks?group_by=parents&{params}")).await;
    response.json["tasks"].as_object().expect(&response.text).keys().cloned().collect()
}

async fn wait_for_any_task(cluster: &Cluster) {
    retry_until(cluster, "GET /_tasks?group_by=none", |it| it.json["tasks"][0].is_object()).await;
}

#[tokio::test]
async fn parameters_and_idempotency_keys() {
    replay(include_str!("transcripts/tasks.txt")).await;
}

#[tokio::test]
async fn a_request_continues_when_its_client_disconnects_and_a_retry_attaches_to_it() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    fill(&cluster, 40).await;
    let request = increment_request("scroll_size=2&requests_per_second=10");
    let key = [("idempotency-key", "k")];
    let mut first = cluster.client(0);
    tokio::select! {
        _ = first.send(&request, &key) => {}
        () = wait_for_any_task(&cluster) => {}
    }
    drop(first);
    let repeat = cluster.client(1).send(&request, &key).await.unwrap();
    assert_eq!((repeat.status, &repeat.json["updated"]), (200, &json!(40)));
    assert_eq!(incremented_ids(&mut cluster.client(2)).await.len(), 40);

    let request = increment_request("scroll_size=2&wait_for_completion=false");
    let task = cluster.client(2).send(&request, &key).await.unwrap().json["task"].clone();
    assert_eq!(
        wait_for_result(&mut cluster.client(0), task.as_str().unwrap()).await["response"],
        repeat.json
    );

    let mut second = cluster.client(0);
    tokio::select! {
        _ = second.request("POST /items/_delete_by_query?q=*&scroll_size=2&requests_per_second=10") => {}
        () = wait_for_any_task(&cluster) => {}
    }
    drop(second);
    let tasks = list_tasks(&mut cluster.client(1), "include_completed&actions=*/delete/*").await;
    assert_eq!(wait_for_result(&mut cluster.client(1), &tasks[0]).await["response"]["deleted"], 40);
}

#[tokio::test]
async fn concurrent_requests_under_one_key_are_applied_once() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    fill(&cluster, 30).await;
    let send = async |node: usize| {
        let request = increment_request("scroll_size=5");
        cluster.client(node % 3).send(&request, &[("idempotency-key", "k")]).await.unwrap().json
    };
    let responses = futures::future::join_all((0..9).map(send)).await;
    assert!(responses.iter().all(|it| it["updated"] == 30 && *it == responses[0]), "{responses:?}");
    assert_eq!(incremented_ids(&mut cluster.client(0)).await.len(), 30);
    assert_eq!(list_tasks(&mut cluster.client(0), "").await, [""; 0]);
}

/// Increments every document of the index or alias `name`, with an idempotency key. Returns the
/// status code.
async fn increment_once(cluster: &Cluster, name: &str, key: &str) -> u16 {
    let request = format!("POST /{name}/_update_by_query {INCREMENT}");
    cluster.client(0).send(&request, &[("idempotency-key", key)]).await.unwrap().status
}

async fn assert_counts(cluster: &Cluster, index: &str, n: u32) {
    let found = cluster.client(0).request(&format!("GET /{index}/_count?q=n:{n}")).await;
    assert_eq!(found.json["count"], 8, "{index}");
}

#[tokio::test]
async fn a_restore_repeats_exactly_the_keyed_requests_that_it_has_undone() {
    let (cluster, directory) = (Cluster::start(PAWL, 1, &[]).await, tempfile::tempdir().unwrap());
    let create = r#"PUT /items {"settings":{"number_of_shards":3},"aliases":{"live":{}}}"#;
    assert_eq!(cluster.client(0).request(create).await.status, 200);
    fill(&cluster, 8).await;
    for name in ["items", "live"] {
        assert_eq!(increment_once(&cluster, name, "before").await, 200);
    }
    assert_eq!(run_command(cluster.cli(&["backup"]).arg(directory.path())).await.0, 0);
    for name in ["items", "live"] {
        assert_eq!(increment_once(&cluster, name, "after").await, 200);
    }
    assert_eq!(cluster.client(0).request("DELETE /items").await.status, 200);
    assert_eq!(run_command(cluster.cli(&["restore"]).arg(directory.path())).await.0, 0);
    assert_counts(&cluster, "items", 2).await;

    for _ in 0..2 {
        for name in ["items", "live"] {
            assert_eq!(increment_once(&cluster, name, "before").await, 422);
            assert_eq!(increment_once(&cluster, name, "after").await, 200);
        }
        assert_counts(&cluster, "items", 4).await;
    }
}

#[tokio::test]
async fn a_keyed_request_does_not_run_again_on_an_imported_copy() {
    let (cluster, directory) = (Cluster::start(PAWL, 1, &[]).await, tempfile::tempdir().unwrap());
    let file = directory.path().join("items.ndjson");
    let create =
        |index, shards| format!(r#"PUT /{index} {{"settings":{{"number_of_shards":{shards}}}}}"#);
    assert_eq!(cluster.client(0).request(&create("items", 2)).await.status, 200);
    fill(&cluster, 8).await;
    assert_eq!(increment_once(&cluster, "items", "first").await, 200);
    assert_eq!(run_command(cluster.cli(&["export", "items", "-o"]).arg(&file)).await.0, 0);
    for (copy, shards) in [("fewer", 1), ("more", 3)] {
        assert_eq!(cluster.client(0).request(&create(copy, shards)).await.status, 200);
        let (status, output) =
            run_command(cluster.cli(&["import", "--index", copy]).arg(&file)).await;
        assert_eq!(status, 0, "{output}");
        assert_eq!(increment_once(&cluster, copy, "first").await, 422);
        assert_eq!(increment_once(&cluster, copy, "second").await, 200);
        assert_counts(&cluster, copy, 2).await;
    }

    let swap = json!({ "actions": [
        { "remove_index": { "index": "items" } }, { "add": { "index": "more", "alias": "items" } },
    ] });
    assert_eq!(cluster.client(0).request(&format!("POST /_aliases {swap}")).await.status, 200);
    assert_eq!(increment_once(&cluster, "items", "first").await, 422);

    // Both copies have their own marker for the key "second", which must not fail the import.
    assert_eq!(run_command(cluster.cli(&["export", "more", "-o"]).arg(&file)).await.0, 0);
    let (status, output) =
        run_command(cluster.cli(&["import", "--add", "-i", "fewer"]).arg(&file)).await;
    assert_eq!(status, 0, "{output}");
    assert_counts(&cluster, "fewer", 2).await;
}

#[tokio::test]
async fn any_node_shows_and_cancels_a_task_and_its_result_survives_a_restart() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    fill(&cluster, 5).await;
    let task = start_paused(&cluster, &mut cluster.client(0)).await;
    let (node, number) = task.split_once(':').unwrap();
    let mut other = cluster.client(1);
    let nodes = other.request("GET /_tasks?detailed&actions=*byquery").await.json["nodes"].clone();
    assert_eq!(nodes[node]["name"], "n0");
    let task_info = &nodes[node]["tasks"][&task];
    assert_eq!(task_info["id"].to_string(), number);
    assert_eq!(task_info["action"], "indices:data/write/update/byquery");
    assert_eq!(task_info["description"], "update-by-query [items]");
    assert_eq!(task_info["status"]["total"], 5);
    for filter in ["actions=*reindex", "nodes=_local", "nodes=n2", "parent_task_id=ab:1"] {
        assert_eq!(list_tasks(&mut other, filter).await, [""; 0], "{filter}");
    }
    let waited =
        other.request(&format!("GET /_tasks/{task}?wait_for_completion&timeout=10ms")).await;
    assert_eq!(waited.status, 408);

    let cancel = format!("POST /_tasks/{task}/_cancel");
    assert_eq!(other.request(&cancel).await.json["nodes"][node]["tasks"][&task]["cancelled"], true);
    let ended = wait_for_result(&mut cluster.client(2), &task).await;
    assert_eq!(ended["response"]["canceled"], "by user request");
    assert_eq!(ended["response"]["updated"], 1);
    assert_eq!(incremented_ids(&mut other).await.len(), 1);
    assert!(other.request(&cancel).await.json["node_failures"].is_array());
    assert_eq!(list_tasks(&mut other, "").await, [""; 0]);

    cluster.kill_and_restart_all();
    cluster.wait_until_green().await;
    assert_eq!(wait_for_result(&mut cluster.client(0), &task).await, ended);
}

/// Asserts that an interrupted task's report accounts for exactly the documents that changed.
async fn assert_report_is_accurate(client: &mut HttpClient, report: &Value) {
    assert_eq!(report["error"]["type"], "task_interrupted_exception", "{report}");
    let groups = report["error"]["unknown_writes"].as_array().unwrap();
    let mut changed = incremented_ids(client).await;
    for id in groups.iter().flat_map(|group| group["ids"].as_array().unwrap()) {
        changed.remove(id.as_str().unwrap());
    }
    assert_eq!(report["response"]["updated"], changed.len(), "{report}");
}

#[tokio::test]
async fn a_task_whose_node_is_killed_is_reported_with_what_it_did_and_is_not_run_again() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    fill(&cluster, 5000).await;
    let key = [("idempotency-key", "k")];
    let request = increment_request("scroll_size=2&wait_for_completion=false");
    let task = cluster.client(0).send(&request, &key).await.unwrap().json["task"].clone();
    let task = task.as_str().unwrap();
    let has_begun = |status: &Value| status["updated"].as_u64() > Some(0);
    retry_until(&cluster, &format!("GET /_tasks/{task}"), |it| {
        has_begun(&it.json["task"]["status"])
    })
    .await;
    cluster.kill(0);

    let mut other = cluster.client(1);
    let report = wait_for_result(&mut other, task).await;
    assert_eq!(report["error"]["unknown_writes"][0]["ids"].as_array().unwrap().len(), 2);
    let repeat = other.send(&increment_request("scroll_size=2"), &key).await.unwrap();
    assert_eq!((repeat.status, &repeat.json["error"]), (500, &report["error"]));
    assert_report_is_accurate(&mut other, &report).await;
}

#[tokio::test]
async fn a_task_that_was_reported_as_failed_does_not_continue_when_its_node_resumes() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    fill(&cluster, 5000).await;
    let mut waiting = cluster.client(0);
    let pause = async {
        wait_for_any_task(&cluster).await;
        let task = list_tasks(&mut cluster.client(1), "").await.remove(0);
        cluster.signal(0, Signal::STOP);
        let report = wait_for_result(&mut cluster.client(1), &task).await;
        cluster.signal(0, Signal::CONT);
        report
    };
    let request = increment_request("scroll_size=2");
    let (response, report) = tokio::join!(waiting.request(&request), pause);
    assert_eq!(response.status, 500, "{}", response.text);
    assert_report_is_accurate(&mut cluster.client(1), &report).await;
}

#[tokio::test]
async fn a_restart_ends_a_task_with_exact_counts() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    fill(&cluster, 5).await;
    let task = start_paused(&cluster, &mut cluster.client(0)).await;
    cluster.restart_gracefully(0).await;
    let report = wait_for_result(&mut cluster.client(0), &task).await;
    assert_eq!(report["error"]["type"], "node_closed_exception");
    assert_eq!(report["response"]["updated"], 1);

    let task = start_paused(&cluster, &mut cluster.client(0)).await;
    cluster.kill_and_restart_all();
    cluster.wait_until_green().await;
    assert_eq!(list_tasks(&mut cluster.client(0), "").await, [""; 0]);
    let report = wait_for_result(&mut cluster.client(0), &task).await;
    assert_eq!(report["error"]["unknown_writes"], json!([]));
    assert_eq!(report["response"]["updated"], 1);
}

#[tokio::test]
async fn a_recorded_delete_works_on_a_full_disk() {
    let cluster = Cluster::start_with_launcher(Box::new(|data| on_tmpfs(data, 300)), PAWL, 1).await;
    fill(&cluster, 5).await;
    // The disk is mounted only in the node's namespace, so reach it through /proc. The ballast file
    // leaves less free space than the node's reserve.
    let data = format!("/proc/{}/root{}", cluster.pid(0).unwrap(), cluster.data_dir(0).display());
    std::fs::write(format!("{data}/ballast"), vec![0; 60 << 20]).unwrap();
    retry_until(&cluster, r#"PUT /items/_doc/0 {"n":0}"#, |response| response.status == 429).await;

    let mut client = cluster.client(0);
    let key = [("idempotency-key", "k")];
    assert_eq!(client.send(&increment_request(""), &key).await.unwrap().status, 429);
    let delete = "POST /items/_delete_by_query?q=*&max_docs=2&wait_for_completion=false";
    let started = client.send(delete, &[("idempotency-key", "d")]).await.unwrap();
    let task = started.json["task"].as_str().expect(&started.text);
    assert_eq!(wait_for_result(&mut client, task).await["response"]["deleted"], 2);

    std::fs::remove_file(format!("{data}/ballast")).unwrap();
    retry_until(&cluster, "PUT /other/_doc/0 {}", |response| response.status == 201).await;
    assert_eq!(client.send(&increment_request(""), &key).await.unwrap().json["updated"], 3);
}

async fn add_user(cluster: &Cluster, name: &str, role: Value) -> HttpClient {
    let user = json!({ "password": "secret", "roles": [name] });
    for (kind, body) in [("role", role), ("user", user)] {
        let response =
            cluster.client(0).request(&format!("PUT /_security/{kind}/{name} {body}")).await;
        assert_eq!(response.status, 200, "{}", response.text);
    }
    cluster.client(0).with_authorization(basic_auth(name, "secret"))
}

fn writer_role() -> Value {
    json!({ "indices": [{ "names": ["items"], "privileges": ["write"] }] })
}

#[tokio::test]
async fn a_task_stops_when_its_credentials_are_revoked_or_lose_the_privilege() {
    let cluster = Cluster::start_secure(PAWL, 1, &[]).await;
    fill(&cluster, 5).await;
    let mut admin = cluster.client(0);
    let key = admin.request(r#"POST /_security/api_key {"name":"k","roles":["write"]}"#).await.json;
    let header = format!("ApiKey {}", key["encoded"].as_str().unwrap());
    let reader = json!({ "indices": [{ "names": ["items"], "privileges": ["read"] }] });
    let cases = [
        (
            cluster.client(0).with_authorization(Some(header)),
            r#"DELETE /_security/api_key {"name":"k"}"#.to_owned(),
        ),
        (
            add_user(&cluster, "ann", writer_role()).await,
            format!("PUT /_security/role/ann {reader}"),
        ),
        (add_user(&cluster, "bo", writer_role()).await, "DELETE /_security/user/bo".to_owned()),
        (
            add_user(&cluster, "cy", writer_role()).await,
            r#"POST /_security/user/cy/_password {"password":"another"}"#.to_owned(),
        ),
    ];
    for (mut client, revocation) in cases {
        let task = start_paused(&cluster, &mut client).await;
        assert_eq!(admin.request(&revocation).await.status, 200, "{revocation}");
        let report = wait_for_result(&mut admin, &task).await;
        assert_eq!(report["error"]["type"], "security_exception", "{revocation}");
        assert_eq!(report["response"]["updated"], 1, "{revocation}");
    }
}

#[tokio::test]
async fn the_tasks_of_others_require_a_cluster_privilege() {
    let cluster = Cluster::start_secure(PAWL, 1, &[]).await;
    fill(&cluster, 5).await;
    let mut ann = add_user(&cluster, "ann", writer_role()).await;
    let mut bo = add_user(&cluster, "bo", writer_role()).await;
    let mut monitor = add_user(&cluster, "monitor-user", json!({ "cluster": ["monitor"] })).await;
    let task = start_paused(&cluster, &mut ann).await;
    let (get, cancel) = (format!("GET /_tasks/{task}"), format!("POST /_tasks/{task}/_cancel"));
    for (client, statuses, visible) in [(&mut bo, [404, 404], 0), (&mut monitor, [200, 403], 1)] {
        assert_eq!(
            [client.request(&get).await.status, client.request(&cancel).await.status],
            statuses
        );
        assert_eq!(list_tasks(client, "").await.len(), visible);
        assert_eq!(client.request("POST /_tasks/_cancel").await.json, json!({ "nodes": {} }));
    }
    assert_eq!(ann.request(&get).await.json["task"]["cancelled"], false);
    assert_eq!(ann.request(&cancel).await.status, 200);
    assert_eq!(wait_for_result(&mut ann, &task).await["task"]["cancelled"], true);

    let task = start_paused(&cluster, &mut bo).await;
    cluster.client(0).request("POST /_tasks/_cancel?actions=*byquery").await;
    assert_eq!(wait_for_result(&mut bo, &task).await["task"]["cancelled"], true);

    let key = [("idempotency-key", "k")];
    assert_eq!(ann.send(&increment_request(""), &key).await.unwrap().status, 200);
    assert_eq!(bo.send(&increment_request(""), &key).await.unwrap().status, 422);

    let script = json!({ "script": "ctx._source.n = 'private' + 1" });
    let started = ann
        .request(&format!("POST /items/_update_by_query?wait_for_completion=false {script}"))
        .await;
    let task = started.json["task"].as_str().unwrap();
    assert!(wait_for_result(&mut ann, task).await.to_string().contains("private1"));
    let seen = wait_for_result(&mut monitor, task).await;
    assert!(
        seen["response"]["failures"][0]["status"] == 400 && !seen.to_string().contains("private"),
        "{seen}"
    );
    let dump = format!("POST /_backup/{}/locks?format=1", IndexId::INTERNAL);
    assert_eq!(cluster.client(0).request(&dump).await.status, 403);
}

async fn start_many(cluster: &Cluster, count: usize, params: &str) {
    let request = increment_request(params);
    let start = |_| retry_until(cluster, &request, |response| response.status == 200);
    futures::stream::iter(0..count).for_each_concurrent(16, start).await;
}

#[tokio::test]
async fn running_tasks_and_retained_results_are_bounded() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    fill(&cluster, 2).await;
    let mut client = cluster.client(0);
    let keyed = async || {
        let request = increment_request("q=n:0");
        cluster.client(0).send(&request, &[("idempotency-key", "k")]).await.unwrap().json
    };
    let first_response = keyed().await;
    let oldest = start_task(&mut client, "q=n:0").await;
    wait_for_result(&mut client, &oldest).await;

    let paused = format!("wait_for_completion=false&conflicts=proceed&{PAUSED_PARAMS}");
    start_many(&cluster, 256, &paused).await;
    let rejected = client.request(&increment_request(&paused)).await;
    assert_eq!(rejected.status, 429);
    assert!(rejected.text.contains("limit of 256 running tasks"), "{}", rejected.text);
    assert_eq!(
        client.request(&increment_request("conflicts=retry&max_docs=1")).await.json["updated"],
        1
    );
    client.request("POST /_tasks/_cancel?wait_for_completion&timeout=80s").await;

    start_many(&cluster, 1024 - 256 - 1, "wait_for_completion=false&max_docs=0").await;
    let newest = start_task(&mut client, "q=n:0").await;
    assert_eq!(wait_for_result(&mut client, &newest).await["response"]["updated"], 0);
    assert_eq!(list_tasks(&mut client, "include_completed").await.len(), 1024);
    assert_eq!(client.request(&format!("GET /_tasks/{oldest}")).await.status, 404);
    assert_eq!((&first_response["updated"], keyed().await), (&json!(2), first_response.clone()));
}

#[tokio::test]
async fn an_unsupported_route_is_reported_and_is_not_mistaken_for_a_document() {
    const ANY_METHOD: &str = "/_ilm/policy/p /_ilm/status /_xpack /_snapshot/r/s \
        /_cat/ml/data_frame/analytics /_plugins/_ism/policies/p /_search/template /_search/pipeline/p \
        /_resolve/index/i /_health_report /_nodes/n0/hot_threads \
        /_scripts/painless/_execute /_scripts/s/update /_security/user/_has_privileges \
        /_security/oauth2/token /_data_stream/_stats /_future/x/y \
        /items/_close /items/_explain/1 /items/_future \
        /items/_settings,_mappings /items/_search/template /items/ingestion/_pause \
        /items/t/_mpercolate /items/t/_search_shards /items/t/1/_explain /items/t/_validate/query";
    const ONE_METHOD: [&str; 7] = [
        "GET /_nodes/hot_threads",
        "PUT /_license",
        "POST /_nodes/reload_secure_settings",
        "PUT /_data_stream/d",
        "DELETE /_data_stream/d",
        "POST /_security/role",
        "HEAD /items/t",
    ];
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    fill(&cluster, 1).await;
    let methods = ["GET", "HEAD", "PUT", "POST", "DELETE"];
    let all = ANY_METHOD.split(' ').flat_map(|path| methods.map(|it| format!("{it} {path}")));
    let mut client = cluster.client(0);
    for request in all.chain(ONE_METHOD.map(String::from)) {
        let response = client.request(&request).await;
        let is_explained =
            request.starts_with("HEAD") || response.text.contains("Pawl does not support");
        assert!(
            response.status == 400 && is_explained,
            "{request}: {} {}",
            response.status,
            response.text
        );
    }
    assert_eq!(
        client.request("GET /_ilm/policy/p").await.json["error"]["reason"],
        "Pawl does not support lifecycle management: [GET /_ilm/policy/p]"
    );
    assert_eq!(client.request("GET /_all/_count").await.json["count"], 1);
    assert_eq!(client.request("PUT /items/_doc/_underscored {}").await.status, 201);
}
