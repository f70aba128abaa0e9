//! Directed tests of search files that are damaged, run out of space or hold deleted documents.

use std::time::Duration;

use pawl_cluster::counters::Counter;
use pawl_cluster::host::BlobStore;
use pawl_cluster::limits::{DISK_RESERVE_BYTES, SCRUB_BYTES_PER_SECOND, Sizes};
use pawl_tests::sim::blob_store::BlobDamage;
use serde_json::json;

use crate::scenario::{SEGMENT_DOCUMENTS, Scenario};

const NEVER: Duration = Duration::from_hours(24);

fn with_scrub_pause(scrub_pause: Duration) -> Sizes {
    Sizes { scrub_pause, ..Sizes::default() }
}

#[test]
fn the_scrubber_replaces_only_the_damaged_segment_on_every_copy() {
    for damage in BlobDamage::ALL {
        let mut scenario = Scenario::new(3, with_scrub_pause(Duration::from_secs(2)));
        scenario.write_segments();
        let indexed = scenario.counter(Counter::DocumentsIndexed);
        let names = (0..3).map(|node| scenario.blob_store(node).list().unwrap().pop().unwrap());
        let names: Vec<String> = names.collect();
        (0..3).for_each(|node| scenario.blob_store(node).damage(&names[node], damage));
        scenario.wait(15);
        assert_eq!(scenario.counter(Counter::SearchFilesDamaged), 3, "{damage:?}");
        assert_eq!(scenario.counter(Counter::DocumentsIndexed) - indexed, SEGMENT_DOCUMENTS as u64);
        assert!(
            (0..3).all(|node| !scenario.blob_store(node).list().unwrap().contains(&names[node]))
        );
        scenario.assert_finds(3 * SEGMENT_DOCUMENTS);
    }
}

#[test]
fn the_scrubber_replaces_a_damaged_index_checkpoint() {
    let mut scenario = Scenario::new(1, with_scrub_pause(Duration::from_secs(2)));
    scenario.write_segments();
    scenario.blob_store(0).damage(&scenario.blob_store(0).list().unwrap()[0], BlobDamage::BitFlip);
    scenario.wait(5);
    assert_eq!(scenario.counter(Counter::SearchFilesDamaged), 1);
    scenario.restart();
    scenario.assert_finds(3 * SEGMENT_DOCUMENTS);
    assert_eq!(scenario.counter(Counter::SearchFilesDamaged), 1);
    assert_eq!(scenario.counter(Counter::IndicesResumed), 1);
}

#[test]
fn the_scrubber_keeps_to_its_rate() {
    let mut scenario = Scenario::new(1, with_scrub_pause(Duration::from_millis(1)));
    scenario.write(0..1000);
    scenario.wait(3);
    let before = scenario.counter(Counter::SearchBytesScrubbed);
    scenario.wait(4);
    let rate = (scenario.counter(Counter::SearchBytesScrubbed) - before) / 4;
    assert!(
        (SCRUB_BYTES_PER_SECOND / 2..SCRUB_BYTES_PER_SECOND * 11 / 10).contains(&rate),
        "{rate}"
    );
}

#[test]
fn a_search_that_meets_damage_waits_for_the_repair() {
    for damage in [BlobDamage::Remove, BlobDamage::Unreadable, BlobDamage::ZeroBlock] {
        let mut scenario = Scenario::new(1, with_scrub_pause(NEVER));
        scenario.write_segments();
        let blob_store = scenario.blob_store(0);
        blob_store.list().unwrap()[1..].iter().for_each(|name| blob_store.damage(name, damage));
        let response = scenario.request("POST /docs/_search?size=1000&sort=_id");
        let hits = response.json["hits"]["hits"].as_array().expect(&response.text);
        assert_eq!(hits.len(), 3 * SEGMENT_DOCUMENTS);
        assert_eq!(scenario.counter(Counter::SearchFilesDamaged), 3, "{damage:?}");
        scenario.assert_finds(3 * SEGMENT_DOCUMENTS);
    }
}

#[test]
fn a_scroll_that_meets_damage_is_lost() {
    let mut scenario = Scenario::new(1, with_scrub_pause(NEVER));
    scenario.write_segments();
    let id = scenario.request("POST /docs/_search?scroll=1m&size=100&sort=_doc").json["_scroll_id"]
        .take();
    scenario.blob_store(0).damage(&scenario.blob_store(0).list().unwrap()[3], BlobDamage::Remove);
    let request = format!("POST /_search/scroll {}", json!({ "scroll_id": id }));
    let page = scenario.run(async move |mut nodes| nodes.0[0].request(&request).await);
    assert!(page.status == 404 && page.text.contains("was damaged"), "{:.300}", page.text);
}

#[test]
fn damage_to_a_stopped_node_is_counted_and_repaired_at_its_start() {
    let mut scenario = Scenario::new(1, with_scrub_pause(NEVER));
    scenario.write_segments();
    for (before, damage) in (0..).zip(BlobDamage::ALL) {
        scenario
            .blob_store(0)
            .damage(&scenario.blob_store(0).list().unwrap().pop().unwrap(), damage);
        scenario.restart();
        scenario.wait(8);
        assert_eq!(scenario.counter(Counter::SearchFilesDamaged), before + 1, "{damage:?}");
        scenario.assert_finds(3 * SEGMENT_DOCUMENTS);
    }
}

#[test]
fn a_scroll_keeps_its_files_through_a_merge() {
    let mut scenario = Scenario::new(1, with_scrub_pause(NEVER));
    scenario.write_segments();
    let id = scenario.request("POST /docs/_search?scroll=1m&size=75&sort=_doc").json["_scroll_id"]
        .take();
    scenario.delete(0..3 * SEGMENT_DOCUMENTS);
    scenario.wait(10);
    let page =
        scenario.retry_until_ok(format!("POST /_search/scroll {}", json!({ "scroll_id": id })));
    assert_eq!(page.json["hits"]["hits"].as_array().unwrap().len(), 75);
    scenario.wait(70);
    assert_eq!(scenario.blob_store(0).used_bytes(), 0);
}

#[test]
fn every_copy_reclaims_the_space_of_deleted_documents_and_indices() {
    let mut scenario = Scenario::new(3, with_scrub_pause(NEVER));
    scenario.retry_until_ok(r#"PUT /docs/_settings {"refresh_interval":-1}"#.into());
    scenario.write(0..1000);
    // This search leaves an index snapshot behind, for later searches that are allowed to lag.
    scenario.retry_until_ok("POST /docs/_refresh".into());
    scenario.retry_until_ok("POST /docs/_search".into());
    scenario.wait(10);
    let full = scenario.blob_store(0).used_bytes();
    // Deleting a fifth of the documents is below the threshold at which a busy copy rewrites a
    // segment.
    for (remainders, percent_left) in [(0..1, 80), (1..3, 40)] {
        scenario.delete((0..1000).filter(|id| remainders.contains(&(id % 5))));
        scenario.wait(20);
        for node in 0..3 {
            let percent = 100 * scenario.blob_store(node).used_bytes() / full;
            assert!(percent.abs_diff(percent_left) < 3, "{percent}% is left on n{node}");
        }
    }
    scenario.retry_until_ok("DELETE /docs".into());
    scenario.wait(5);
    assert!((0..3).all(|node| scenario.blob_store(node).used_bytes() == 0));
}

#[test]
fn one_deleted_document_is_worth_a_rewrite_once_the_disk_is_nearly_full() {
    let mut scenario = Scenario::new(1, with_scrub_pause(NEVER));
    scenario.write(0..SEGMENT_DOCUMENTS);
    scenario.wait(3);
    scenario.delete(0..1);
    scenario.wait(20);
    assert_eq!(scenario.counter(Counter::SegmentsMerged), 0);
    scenario.blob_store(0).set_capacity(DISK_RESERVE_BYTES);
    scenario.wait(5);
    assert_eq!(scenario.counter(Counter::SegmentsMerged), 1);
}

#[test]
fn indexing_uses_the_reserve_only_for_a_waiting_search() {
    let mut scenario = Scenario::new(1, with_scrub_pause(NEVER));
    scenario.blob_store(0).set_capacity(DISK_RESERVE_BYTES);
    scenario.write_segments();
    assert_eq!(scenario.blob_store(0).used_bytes(), 0);
    scenario.assert_finds(3 * SEGMENT_DOCUMENTS);
    assert!(scenario.blob_store(0).used_bytes() > 3000 * SEGMENT_DOCUMENTS as u64);
}

#[test]
fn segments_wait_in_memory_until_the_disk_accepts_writes() {
    let mut scenario = Scenario::new(1, with_scrub_pause(NEVER));
    scenario.blob_store(0).reject_writes(true);
    scenario.write_segments();
    scenario.assert_finds(3 * SEGMENT_DOCUMENTS);
    scenario.blob_store(0).reject_writes(false);
    scenario.wait(10);
    let indexed = scenario.counter(Counter::DocumentsIndexed);
    scenario.restart();
    scenario.assert_finds(3 * SEGMENT_DOCUMENTS);
    assert_eq!(scenario.counter(Counter::DocumentsIndexed), indexed);
}

#[test]
fn on_a_full_disk_searches_fail_deletes_free_space_and_indexing_resumes() {
    // Skipped documents are found again by their keys or, with no room for a backlog, by a scan.
    for search_backlog_bytes in [1 << 20, 0] {
        let sizes =
            Sizes { search_unwritten_bytes: 0, search_backlog_bytes, ..with_scrub_pause(NEVER) };
        let mut scenario = Scenario::new(3, sizes);
        scenario.write(0..400);
        scenario.wait(10);
        let full = scenario.blob_store(0).used_bytes();
        (0..3).for_each(|node| scenario.blob_store(node).set_capacity(0));
        scenario.write(400..600);
        let rejected = scenario.request("POST /docs/_count?timeout=2s");
        assert!(rejected.status == 503 && rejected.text.contains("no room"), "{}", rejected.text);
        scenario.delete((0..600).step_by(2));
        scenario.wait(20);
        assert!((0..3).all(|node| scenario.blob_store(node).used_bytes() == 0));
        (0..3).for_each(|node| scenario.blob_store(node).set_capacity(u64::MAX));
        scenario.wait(20);
        for node in 0..3 {
            let percent = 100 * scenario.blob_store(node).used_bytes() / full;
            assert!(percent.abs_diff(75) < 3, "{percent}% on n{node}");
        }
        scenario.assert_finds(300);
    }
}

#[test]
fn a_row_that_cannot_be_read_fails_searches_until_it_can() {
    // The indexer reaches the row by its key or, with no room for a backlog, by a scan.
    for search_backlog_bytes in [1 << 20, 0] {
        let sizes = Sizes {
            search_buffered_bytes: 0,
            search_backlog_bytes,
            memtable_bytes: 0,
            ..with_scrub_pause(NEVER)
        };
        let mut scenario = Scenario::new(1, sizes);
        scenario.write(0..10);
        scenario.assert_finds(10);
        // The row is flushed before the indexer reads it.
        scenario.cluster.disk(0).delay_indexing(Duration::from_millis(300));
        scenario.cluster.disk(0).garble_reads_of(Some("unreadable"));
        scenario.bulk("{\"index\":{\"_id\":\"a\"}}\n{}\n{\"index\":{\"_id\":\"b\"}}\n{\"pad\":\"unreadable, and too long to be stored with its key\"}\n".into());
        let rejected = scenario.request("POST /docs/_count?timeout=2s");
        assert!(
            rejected.status == 503 && rejected.text.contains("document [b] is damaged"),
            "{}",
            rejected.text
        );
        scenario.cluster.disk(0).garble_reads_of(None);
        scenario.assert_finds(12);
    }
}
