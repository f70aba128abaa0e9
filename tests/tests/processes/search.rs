//! Search on real nodes: during failures, after its files are lost, and used as a work queue.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use pawl_tests::http::NodeClients;
use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use pawl_tests::workload::search::agrees_with_get;
use serde_json::{Value, json};

use crate::{PAWL, fill};

async fn assert_search_matches_get(cluster: &Cluster, known: usize, live: usize) {
    let (mut nodes, ids) =
        (cluster.clients(TEST_TIMEOUT), (0..known).map(|id| id.to_string()).collect());
    assert_eq!(
        tokio::time::timeout(TEST_TIMEOUT, agrees_with_get(&mut nodes, "kept", ids)).await,
        Ok(Ok(live))
    );
}

async fn count(nodes: &mut NodeClients, index: &str, query: Value) -> Value {
    let request = format!("POST /{index}/_count {}", json!({ "query": query }));
    nodes.retry_until(&request, |it| it.status == 200).await.json["count"].take()
}

#[tokio::test]
async fn an_index_with_a_disabled_mapping_is_indexed_from_its_first_search_on() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    let mut http = cluster.client(0);
    http.request(r#"PUT /kept {"settings":{"refresh_interval":-1},"mappings":{"enabled":false}}"#)
        .await;
    for count in [100, 200] {
        fill(&cluster, count).await;
        assert_eq!(http.request("POST /kept/_refresh").await.status, 200);
        assert_eq!(cluster.sum_counter("search", "documents_indexed").await == 0, count == 100);
        assert_search_matches_get(&cluster, count, count).await;
    }
}

#[tokio::test]
async fn a_restart_resumes_from_the_checkpoint_and_indexes_the_writes_after_it() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut http = cluster.client(0);
    fill(&cluster, 6000).await;
    assert_search_matches_get(&cluster, 6000, 6000).await;
    // A checkpoint is written after the indexing pass that served a search. So it is on disk once
    // a second pass has served another search.
    http.request("DELETE /kept/_doc/0").await;
    assert_search_matches_get(&cluster, 6000, 5999).await;
    http.request("DELETE /kept/_doc/1").await;
    http.request(r#"PUT /kept/_doc/2 {"id":2}"#).await;
    http.request(r#"PUT /kept/_doc/6000 {"id":6000}"#).await;
    cluster.kill_and_restart_all();
    cluster.wait_until_green().await;
    assert_search_matches_get(&cluster, 6001, 5999).await;
    assert_eq!(cluster.sum_counter("search", "indices_resumed").await, 1);
}

#[tokio::test]
async fn a_checkpoint_of_another_terms_writes_is_not_trusted() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    let (data, fork) = (cluster.data_dir(0), cluster.data_dir(0).with_extension("fork"));
    fill(&cluster, 6000).await;
    cluster.kill(0);
    assert!(Command::new("cp").arg("-R").args([&data, &fork]).status().unwrap().success());
    // The two directories each write a different document at the same log position, the fork in a
    // later term. The original then starts with the fork's search files. Its log never mentions the
    // fork's document, so replaying the log cannot mask a wrongly trusted checkpoint.
    for (starts, id) in [(1, 6000), (2, 6001)] {
        for _ in 0..starts {
            cluster.kill_and_restart_all();
            cluster.wait_until_green().await;
            assert_search_matches_get(&cluster, 6000, 6000).await;
        }
        cluster.client(0).request(&format!(r#"PUT /kept/_doc/{id} {{"id":{id}}}"#)).await;
        assert_search_matches_get(&cluster, 6002, 6001).await;
        // Wait for a checkpoint, which is written at most once a second.
        tokio::time::sleep(Duration::from_millis(1500)).await;
        cluster.kill(0);
        let swap = data.with_extension("swap");
        for (from, to) in [(&data, &swap), (&fork, &data), (&swap, &fork)] {
            std::fs::rename(from, to).unwrap();
        }
    }
    std::fs::remove_dir_all(data.join("search")).unwrap();
    std::fs::rename(fork.join("search"), data.join("search")).unwrap();
    cluster.start_node(0);
    cluster.wait_until_green().await;
    assert_search_matches_get(&cluster, 6002, 6001).await;
}

#[tokio::test]
async fn search_agrees_with_get_after_its_files_are_deleted_damaged_or_out_of_date() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    cluster
        .client(0)
        .request(r#"PUT /kept {"settings":{"number_of_shards":3,"gc_deletes":"1ms"}}"#)
        .await;
    fill(&cluster, 6000).await;
    assert_search_matches_get(&cluster, 6000, 6000).await;
    let files = |node| {
        std::fs::read_dir(cluster.data_dir(node).join("search"))
            .unwrap()
            .map(|it| it.unwrap().path())
    };
    let old: Vec<_> =
        (0..3).flat_map(files).map(|path| (std::fs::read(&path).unwrap(), path)).collect();
    assert!(old.len() >= 3);
    let mut http = cluster.client(1);
    let deleted =
        http.request(r#"POST /kept/_delete_by_query {"query":{"range":{"id":{"lt":500}}}}"#).await;
    let updated = http
        .request(
            r#"POST /kept/_update_by_query?q=id:%3E%3D5800 {"script":"ctx._source.late = true"}"#,
        )
        .await;
    assert_eq!((&deleted.json["deleted"], &updated.json["updated"]), (&json!(500), &json!(200)));
    (0..3).for_each(|node| cluster.kill(node));
    (0..3).for_each(|node| std::fs::remove_dir_all(cluster.data_dir(node).join("search")).unwrap());
    // n0 gets no search files back, n1 gets its outdated files, and n2 gets damaged ones.
    for (mut bytes, path) in
        old.into_iter().filter(|(_, path)| !path.starts_with(cluster.data_dir(0)))
    {
        let middle = bytes.len() / 2;
        bytes[middle] ^= u8::from(path.starts_with(cluster.data_dir(2)));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    (0..3).for_each(|node| cluster.start_node(node));
    cluster.wait_until_green().await;
    assert_search_matches_get(&cluster, 6000, 5500).await;
    // Kill each node in turn, so that the primaries move and other nodes' indices are searched.
    for node in 0..3 {
        cluster.kill(node);
        assert_search_matches_get(&cluster, 6000, 5500).await;
        cluster.start_node(node);
        cluster.wait_until_green().await;
    }
    assert!(cluster.log(2).contains("a search file is damaged"));
}

#[tokio::test]
async fn a_refresh_holds_through_a_failover_and_a_search_never_lacks_a_shard() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let mut nodes = cluster.clients(TEST_TIMEOUT);
    nodes.0[0].request(r#"PUT /slow {"settings":{"refresh_interval":"-1"}}"#).await;
    nodes.0[0]
        .request(r#"PUT /lone {"settings":{"number_of_shards":3,"number_of_replicas":0}}"#)
        .await;
    nodes.0[1].request("PUT /slow/_doc/1 {}").await;
    assert_eq!(count(&mut nodes, "slow", json!({ "match_all": {} })).await, 0);
    nodes.0[2].request("PUT /slow/_doc/2?refresh=wait_for {}").await;
    let primary = cluster.primary("slow").await;
    let id = nodes.0[0].request("POST /lone/_search?scroll=1m").await.json["_scroll_id"].take();
    cluster.kill(primary);
    assert_eq!(count(&mut nodes, "slow", json!({ "match_all": {} })).await, 2);
    let mut survivor = cluster.client((primary + 1) % 3);
    let partial = survivor.request("GET /lone/_search?timeout=1s").await;
    assert_eq!((partial.status, &partial.json["hits"]), (503, &Value::Null));
    let scrolled =
        survivor.request(&format!("POST /_search/scroll {}", json!({ "scroll_id": id }))).await;
    assert_eq!(
        (scrolled.status, &scrolled.json["error"]["type"]),
        (404, &json!("search_context_missing_exception"))
    );
}

#[tokio::test]
async fn six_workers_claim_each_task_once_while_a_node_is_killed() {
    const TASKS: usize = 600;
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let mut nodes = cluster.clients(TEST_TIMEOUT);
    nodes.0[0].request(r#"PUT /tasks {"settings":{"number_of_shards":3}}"#).await;
    let task =
        |id| format!("{{\"index\":{{\"_id\":{id}}}}}\n{{\"state\":\"open\",\"claims\":[]}}\n");
    nodes.0[0]
        .request(&format!("POST /tasks/_bulk {}", (0..TASKS).map(task).collect::<String>()))
        .await;
    let open = json!({ "term": { "state": "open" } });
    let work = |worker: usize| {
        let (mut nodes, open) = (cluster.clients(TEST_TIMEOUT), open.clone());
        nodes.0.rotate_left(worker % 3);
        tokio::spawn(async move {
            let mut reported = Vec::new();
            for attempt in 0.. {
                let claim = format!("{worker}-{attempt}");
                let source = "ctx._source.state = 'taken'; ctx._source.claims.add(params.claim)";
                let body = json!({ "query": open, "script": { "source": source, "params": { "claim": claim } } });
                let request =
                    format!("POST /tasks/_update_by_query?conflicts=retry&max_docs=10 {body}");
                // If its coordinating node died, the worker cannot know which tasks it claimed.
                let Ok(response) = nodes.0[0].send(&request, &[]).await else {
                    nodes.0.rotate_left(1);
                    continue;
                };
                assert_eq!(response.status, 200, "{}", response.text);
                reported.push((claim, response.json["updated"].as_u64().unwrap()));
                if response.json["updated"] != 10 {
                    assert_eq!(
                        count(&mut nodes, "tasks", open).await,
                        0,
                        "tasks remain after {}",
                        response.text
                    );
                    break;
                }
            }
            reported
        })
    };
    let workers: Vec<_> = (0..6).map(work).collect();
    let primary = cluster.primary("tasks").await;
    while count(&mut nodes, "tasks", open.clone()).await.as_u64() > Some(500) {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    cluster.kill(primary);
    assert_ne!(
        count(&mut nodes, "tasks", open).await,
        0,
        "the node must be killed while tasks remain"
    );
    let reported = futures::future::try_join_all(workers).await.unwrap().concat();
    let request = format!("POST /tasks/_mget {}", json!({ "ids": (0..TASKS).collect::<Vec<_>>() }));
    let tasks = nodes.retry_until(&request, |it| it.status == 200).await.json["docs"].take();
    let claims: Vec<&Value> =
        tasks.as_array().unwrap().iter().map(|it| &it["_source"]["claims"]).collect();
    assert!(claims.iter().all(|claims| claims.as_array().unwrap().len() == 1), "{claims:?}");
    for (claim, updated) in reported {
        assert_eq!(claims.iter().filter(|claims| claims[0] == claim).count() as u64, updated);
    }
}

#[tokio::test]
async fn an_update_by_query_continues_when_its_search_contexts_are_lost() {
    let mut cluster = Cluster::start(PAWL, 3, &[]).await;
    let mut nodes = cluster.clients(TEST_TIMEOUT);
    nodes.0[0].request(r#"PUT /kept {"settings":{"number_of_shards":3}}"#).await;
    fill(&cluster, 600).await;
    let mut http = cluster.client(0);
    let request = r#"POST /kept/_update_by_query?scroll_size=20&requests_per_second=300&sort=id {"script":"ctx._source.id += 1000"}"#;
    let update = tokio::spawn(async move { http.request(request).await });
    let moved = |min: u64| json!({ "range": { "id": { "gte": min } } });
    while count(&mut nodes, "kept", moved(1000)).await == 0 {}
    cluster.kill(1);
    let response = update.await.unwrap();
    assert_eq!(
        (response.status, &response.json["updated"]),
        (200, &json!(600)),
        "{}",
        response.text
    );
    assert_eq!(
        [
            count(&mut nodes, "kept", moved(1000)).await,
            count(&mut nodes, "kept", moved(2000)).await
        ],
        [600, 0]
    );
}

#[tokio::test]
async fn a_scroll_and_a_point_in_time_keep_their_snapshot_on_any_node_until_they_expire() {
    let cluster = Cluster::start(PAWL, 3, &[]).await;
    let mut nodes = cluster.clients(TEST_TIMEOUT).0;
    nodes[0].request(r#"PUT /kept {"settings":{"number_of_shards":3}}"#).await;
    fill(&cluster, 250).await;
    let pit = json!({ "id": nodes[0].request("POST /kept/_pit?keep_alive=1m").await.json["id"] });
    let mut page = nodes[0].request("POST /kept/_search?scroll=1m&size=100&sort=_doc").await.json;
    nodes[1].request(r#"POST /kept/_delete_by_query {"query":{"match_all":{}}}"#).await;
    let ids = |page: &Value| {
        page["hits"]["hits"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["_source"]["id"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    let (mut scrolled, mut paged, mut after) = (Vec::new(), Vec::new(), Value::Null);
    for node in &mut nodes {
        scrolled.extend(ids(&page));
        page = node
            .request(&format!(
                "POST /_search/scroll {}",
                json!({ "scroll_id": page["_scroll_id"] })
            ))
            .await
            .json;
        // All hits have the same sort value, so paging relies on the implicit tiebreaker.
        let body = json!({ "pit": pit, "size": 100, "sort": "pad.keyword", "search_after": after });
        let response = node.request(&format!("POST /_search {body}")).await.json;
        paged.extend(ids(&response));
        after = response["hits"]["hits"][99]["sort"].clone();
    }
    for found in [scrolled, paged] {
        assert_eq!((found.len(), found.into_iter().collect::<BTreeSet<_>>().len()), (250, 250));
    }
    assert_eq!(nodes[2].request(&format!("DELETE /_pit {pit}")).await.json["num_freed"], 3);
    let brief = nodes[0].request("POST /kept/_pit?keep_alive=100ms").await.json;
    crate::retry_until(
        &cluster,
        &format!("POST /_search {}", json!({ "pit": { "id": brief["id"] } })),
        |it| it.status == 404,
    )
    .await;
}

#[tokio::test]
async fn scrolls_past_the_limit_are_rejected_until_one_is_cleared() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut http = cluster.client(0);
    http.request(r#"PUT /wide {"settings":{"number_of_shards":50}}"#).await;
    let mut last = Value::Null;
    for _ in 0..pawl_cluster::limits::MAX_SEARCH_CONTEXTS / 50 {
        last = http.request("POST /wide/_pit?keep_alive=1h").await.json["id"].take();
    }
    let rejected = http.request("POST /wide/_search?scroll=1m").await;
    assert!(rejected.status == 429 && rejected.text.contains("limit of 2000"), "{}", rejected.text);
    assert_eq!(http.request("POST /wide/_search").await.status, 200);
    http.request(&format!("DELETE /_pit {}", json!({ "id": last }))).await;
    assert_eq!(http.request("POST /wide/_search?scroll=1m").await.status, 200);
}

#[tokio::test]
async fn a_query_with_too_many_clauses_or_buckets_is_rejected() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut http = cluster.client(0);
    http.request(&format!(
        "PUT /many/_doc/1 {}",
        json!({ "text": "a", "n": (0..66_000).collect::<Vec<_>>() })
    ))
    .await;
    let match_query = |count| json!({ "query": { "match": { "text": "a ".repeat(count) } } });
    let buckets =
        |size| json!({ "size": 0, "aggs": { "n": { "terms": { "field": "n", "size": size } } } });
    for (within, past, limit) in [
        (match_query(1024), match_query(1025), "1024"),
        (buckets(65_535), buckets(65_536), "65535"),
    ] {
        assert_eq!(http.request(&format!("POST /many/_search {within}")).await.status, 200);
        let rejected = http.request(&format!("POST /many/_search {past}")).await;
        assert!(rejected.status == 400 && rejected.text.contains(limit), "{:.300}", rejected.text);
    }
}

#[tokio::test]
async fn a_delete_by_query_leaves_a_later_index_of_the_same_name_alone() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let (mut nodes, mut http) = (cluster.clients(TEST_TIMEOUT), cluster.client(0));
    let load = |k: &str| {
        let document = |id| format!("{{\"index\":{{\"_id\":{id}}}}}\n{{\"k\":\"{k}\"}}\n");
        format!("POST /q/_bulk {}", (0..2).map(document).collect::<String>())
    };
    nodes.0[0].request(&load("old")).await;
    let request = "POST /q/_delete_by_query?q=k:old&scroll_size=1&requests_per_second=0.3";
    let delete = tokio::spawn(async move { http.request(request).await });
    while count(&mut nodes, "q", json!({ "match_all": {} })).await == 2 {}
    // The task reads its next page before it pauses. Give it time, so that it holds a stale hit.
    tokio::time::sleep(Duration::from_millis(500)).await;
    nodes.0[0].request("DELETE /q").await;
    nodes.0[0].request(&load("new")).await;
    delete.await.unwrap();
    assert_eq!(count(&mut nodes, "q", json!({ "match_all": {} })).await, 2);
}

#[tokio::test]
async fn an_update_by_query_searches_again_when_all_its_hits_were_deleted() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let (mut other, mut http) = (cluster.client(0), cluster.client(0));
    http.request("PUT /jobs/_doc/0 {}").await;
    let churning = async {
        for job in 0..50 {
            let next = job + 1;
            let lines = format!(
                "{{\"index\":{{\"_id\":{next}}}}}\n{{}}\n{{\"delete\":{{\"_id\":{job}}}}}\n"
            );
            other.request(&format!("POST /jobs/_bulk {lines}")).await;
        }
    };
    let claiming = async {
        for _ in 0..5 {
            let response =
                http.request("POST /jobs/_update_by_query?conflicts=retry&max_docs=1").await;
            assert_eq!(response.json["updated"], 1, "{}", response.text);
        }
    };
    tokio::join!(churning, claiming);
}

#[tokio::test]
async fn an_update_by_query_does_not_retry_for_as_long_as_others_write() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut http = cluster.client(0);
    http.request("PUT /hot/_doc/1 {}").await;
    let rewrite = async |mut http: pawl_tests::http::HttpClient| loop {
        http.request("PUT /hot/_doc/1 {}").await;
    };
    tokio::select! {
        _ = futures::future::join_all((0..4).map(|_| rewrite(cluster.client(0)))) => {}
        response = http.request("POST /hot/_update_by_query?conflicts=retry&timeout=300ms") => {
            let counts = (&response.json["updated"], &response.json["version_conflicts"]);
            let (written, given_up) = ((200, (&json!(1), &json!(0))), (409, (&json!(0), &json!(1))));
            assert!([written, given_up].contains(&(response.status, counts)), "{}", response.text);
        }
    }
}

#[tokio::test]
async fn a_search_sees_a_shard_at_one_instant_while_it_is_written() {
    let cluster = Cluster::start(PAWL, 1, &[]).await;
    let mut writer = cluster.client(0);
    writer.request(r#"PUT /laps {"settings":{"number_of_shards":1}}"#).await;
    let mut run = async |laps: std::ops::Range<u64>| {
        for (lap, id) in laps.flat_map(|lap| (0..10).map(move |id| (lap, id))) {
            let response = writer.request(&format!(r#"PUT /laps/_doc/{id} {{"lap":{lap}}}"#)).await;
            assert!(response.status < 300, "{}", response.text);
        }
    };
    let watch = async |mut http: pawl_tests::http::HttpClient| loop {
        let response = http.request(r#"POST /laps/_search {"sort":"_id"}"#).await;
        let hits = response.json["hits"]["hits"].as_array().expect(&response.text);
        let laps: Vec<u64> = hits.iter().map(|it| it["_source"]["lap"].as_u64().unwrap()).collect();
        // In a consistent snapshot, a prefix of the documents is one lap ahead of the rest.
        let is_an_instant = laps.is_sorted_by(|one, next| one >= next) && laps[0] <= laps[9] + 1;
        assert!(is_an_instant, "{laps:?}");
    };
    run(0..1).await;
    tokio::select! {
        () = run(1..100) => {}
        _ = futures::future::join_all((0..3).map(|_| watch(cluster.client(0)))) => {}
    }
}
