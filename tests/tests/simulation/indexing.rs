//! Directed tests of indexing on the primary only, and of the limit on its lag.

use std::time::Duration;

use pawl_cluster::counters::Counter;
use pawl_cluster::host::BlobStore;
use pawl_cluster::limits::Sizes;
use pawl_tests::sim::KillType;
use pawl_tests::sim::disk::DiskSpeed;

use crate::scenario::{SEGMENT_DOCUMENTS, Scenario};

const THREE_SEGMENTS: usize = 3 * SEGMENT_DOCUMENTS;

fn lagging_shards(scenario: &mut Scenario) -> u64 {
    scenario.retry_until_ok("GET /_cluster/health".into()).json["search_lagging_shards"]
        .as_u64()
        .unwrap()
}

#[test]
fn a_document_is_indexed_once_and_a_new_primary_indexes_only_the_last_writes() {
    let mut scenario = Scenario::new(3, Sizes::default());
    scenario.write_segments();
    scenario.delete(0..5);
    scenario.wait(3);
    assert_eq!(scenario.counter(Counter::DocumentsIndexed), THREE_SEGMENTS as u64);
    assert_eq!(scenario.counter(Counter::SegmentsFetched), 2 * 3);

    // The primary has yet to index these: five new documents, five overwrites and five deletes.
    let primary = scenario.primary();
    scenario.write(THREE_SEGMENTS - 5..THREE_SEGMENTS + 5);
    scenario.delete(5..10);
    scenario.cluster.kill(primary, KillType::Kill);
    scenario.assert_finds(THREE_SEGMENTS - 5);
    assert_eq!(scenario.counter(Counter::DocumentsIndexed), THREE_SEGMENTS as u64 + 10);
    assert_eq!(scenario.counter(Counter::IndexScans), 0);
}

#[test]
fn a_replica_that_could_fetch_nothing_is_reported_and_indexes_what_it_lacks_once_promoted() {
    // It finds the documents by their keys or, with no room for those, by a scan.
    for search_backlog_bytes in [1 << 20, 0] {
        let sizes = Sizes { search_backlog_bytes, index_lag_bytes: 10_000, ..Sizes::default() };
        let mut scenario = Scenario::new(3, sizes);
        scenario.write_segments();
        assert_eq!(lagging_shards(&mut scenario), 0);
        let primary = scenario.primary();
        let replicas = || (0..3).filter(|node| *node != primary);
        replicas().for_each(|node| scenario.blob_store(node).reject_writes(true));
        scenario.write(0..200);
        scenario.run(async |mut nodes| {
            drop(nodes.0[0].request("POST /docs/_forcemerge?max_num_segments=1").await)
        });
        scenario.wait(3);
        assert_eq!(lagging_shards(&mut scenario), 2);

        scenario.cluster.kill(primary, KillType::Kill);
        replicas().for_each(|node| scenario.blob_store(node).reject_writes(false));
        scenario.assert_finds(200);
        scenario.wait(5);
        assert_eq!(lagging_shards(&mut scenario), 0);
    }
}

#[test]
fn a_large_segment_is_merged_and_fetched_through_temporary_files() {
    let sizes =
        Sizes { buffered_segment_bytes: 10_000, search_chunk_bytes: 4000, ..Sizes::default() };
    let mut scenario = Scenario::new(3, sizes);
    scenario.write_segments();
    scenario.retry_until_ok("POST /docs/_forcemerge?max_num_segments=1".into());
    scenario.wait(40);
    for node in 0..3 {
        let files = scenario.blob_store(node);
        assert_eq!(files.list().unwrap().len(), 2, "a checkpoint and one segment");
        assert!(files.write_count() > 1000 * THREE_SEGMENTS as u64 / 4000);
    }

    let primary = scenario.primary();
    scenario.cluster.kill(primary, KillType::Kill);
    scenario.assert_finds(THREE_SEGMENTS);
    assert_eq!(scenario.counter(Counter::DocumentsIndexed), THREE_SEGMENTS as u64);
}

#[test]
fn writers_wait_for_a_slow_indexer_but_not_for_a_stuck_one() {
    let mut scenario = Scenario::new(1, Sizes { index_lag_bytes: 20_000, ..Sizes::default() });
    scenario.write(0..1);
    scenario.cluster.disk(0).delay_indexing(Duration::from_millis(500));
    for first in (0..300).step_by(10) {
        scenario.write(first..first + 10);
        let lag = first as u64 + 10 - scenario.counter(Counter::DocumentsIndexed).min(first as u64);
        assert!(lag <= 30, "{lag} documents are not indexed");
    }
    assert!(scenario.counter(Counter::ThrottledTicks) > 0);

    scenario.cluster.disk(0).delay_indexing(Duration::from_secs(100));
    scenario.write(300..600);
    assert!(scenario.counter(Counter::DocumentsIndexed) < 400);
}

#[test]
fn writers_do_not_wait_for_the_indexing_of_a_replayed_journal() {
    let sizes =
        Sizes { index_lag_bytes: 20_000, search_segment_source_bytes: 2000, ..Sizes::default() };
    let mut scenario = Scenario::new(1, sizes);
    scenario.write(0..200);
    scenario.cluster.disk(0).delay_indexing(Duration::from_millis(100));
    scenario.restart();
    scenario.retry_until_ok("GET /docs/_doc/0".into());
    scenario.wait(1);
    scenario.write(200..201);
    assert_eq!(scenario.counter(Counter::ThrottledTicks), 0);
    assert_eq!(lagging_shards(&mut scenario), 1);
}

/// Searches while another client writes as fast as it may. Returns the search's status.
fn search_during_writes(scenario: &mut Scenario) -> u16 {
    let mut writer = scenario.cluster.client_factory(Duration::from_secs(60))().0.remove(0);
    scenario.run(async move |mut nodes| {
        let write = async {
            for batch in 0.. {
                let line = |id| format!("{{\"index\":{{\"_id\":\"{batch}-{id}\"}}}}\n{{}}\n");
                let lines: String = (0..10).map(line).collect();
                assert_eq!(writer.request(&format!("POST /docs/_bulk {lines}")).await.status, 200);
            }
        };
        let search = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            nodes.0[0].request("GET /docs/_count").await.status
        };
        tokio::select! {
            biased;
            status = search => status,
            () = write => unreachable!("the writes never end"),
        }
    })
}

#[test]
fn a_search_is_answered_while_every_write_overflows_the_backlog() {
    let mut scenario = Scenario::new(1, Sizes { search_backlog_bytes: 0, ..Sizes::default() });
    scenario.write(0..100);
    scenario.cluster.disk(0).delay_indexing(Duration::from_millis(100));
    assert_eq!(search_during_writes(&mut scenario), 200);
}

#[test]
fn the_writes_during_a_long_scan_do_not_cause_another() {
    let sizes = Sizes {
        search_backlog_bytes: 12_000,
        index_lag_bytes: 2000,
        search_segment_source_bytes: 2000,
        ..Sizes::default()
    };
    let mut scenario = Scenario::new(1, sizes);
    scenario.write(0..1);
    scenario.assert_finds(1);
    scenario.cluster.disk(0).delay_indexing(Duration::from_millis(10));

    // The keys of these documents overflow the backlog.
    scenario.write(0..400);
    scenario.wait(1);
    assert_eq!(lagging_shards(&mut scenario), 1);
    assert_eq!(search_during_writes(&mut scenario), 200);
    assert_eq!(scenario.counter(Counter::IndexScans), 1);
    let documents = scenario.retry_until_ok("GET /docs/_count".into()).json["count"].as_u64();
    assert!(documents > Some(1000), "{documents:?} documents");
}

#[test]
fn a_replica_that_has_been_searched_is_not_left_behind_by_a_primary_that_has_not() {
    let mut scenario = Scenario::new(3, Sizes { index_lag_bytes: 10_000, ..Sizes::default() });
    scenario.retry_until_ok("DELETE /docs".into());
    let index = r#"{"settings":{"number_of_replicas":2},"mappings":{"enabled":false}}"#;
    scenario.retry_until_ok(format!("PUT /docs {index}"));
    let searched = scenario.primary();
    let others = || (0..3).filter(|node| *node != searched);
    others().for_each(|node| scenario.blob_store(node).reject_writes(true));
    scenario.write(0..100);
    scenario.assert_finds(100);
    scenario.wait(10);

    scenario.cluster.kill(searched, KillType::Kill);
    scenario.write(100..101);
    scenario.cluster.start(searched);
    others().for_each(|node| scenario.blob_store(node).reject_writes(false));
    scenario.wait(5);
    scenario.write(100..200);
    scenario.wait(10);
    assert_ne!(scenario.primary(), searched);
    assert_eq!(lagging_shards(&mut scenario), 0);
}

#[test]
fn a_child_does_not_take_the_search_index_of_a_cancelled_split() {
    let mut scenario = Scenario::new(3, Sizes::default());
    scenario.write_segments();
    let primary = scenario.primary();
    let replicas = [(primary + 1) % 3, (primary + 2) % 3];
    let split = |scenario: &mut Scenario, shards: u32| {
        let request =
            format!("PUT /docs/_settings?timeout=300ms {{\"number_of_shards\":{shards}}}");
        let response = scenario.run(async move |mut it| it.0[replicas[0]].request(&request).await);
        assert_eq!(response.status, 200, "{}", response.json);
    };

    // The primary indexes its child, while the other child's index delays the switch.
    for node in replicas {
        scenario.cluster.disk(node).delay_indexing(Duration::from_secs(10));
    }
    split(&mut scenario, 2);
    scenario.wait(3);

    // The primary applies no more metadata, but keeps offering that child's index.
    scenario.cluster.disk(primary).set_speed(DiskSpeed::Hung);
    split(&mut scenario, 1);
    split(&mut scenario, 4);
    scenario.wait(2);
    scenario.cluster.kill(primary, KillType::Kill);
    for node in replicas {
        scenario.cluster.disk(node).delay_indexing(Duration::ZERO);
    }

    scenario.wait(60);
    let response = scenario.retry_until_ok("GET /docs/_count".into()).json;
    assert_eq!(response["_shards"]["total"], 4);
    assert_eq!(response["count"], THREE_SEGMENTS);
}
