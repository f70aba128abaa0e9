//! Search files that are damaged, have no room, or hold deleted documents, and nothing else goes wrong.

use std::time::Duration;

use pawl_cluster::counters::Counter;
use pawl_cluster::host::Shelf;
use pawl_cluster::limits::{DISK_RESERVE_BYTES, SCRUB_BYTES_PER_SECOND, Sizes};
use pawl_tests::sim::shelf::Damage;
use serde_json::json;

use crate::scene::{BATCH, Scene};

const NEVER: Duration = Duration::from_hours(24);

fn scrubbing(scrub_pause: Duration) -> Sizes {
    Sizes { scrub_pause, ..Sizes::default() }
}

#[test]
fn the_scrubber_has_just_the_damaged_segment_indexed_again_on_every_copy() {
    for damage in Damage::ALL {
        let mut scene = Scene::new(3, scrubbing(Duration::from_secs(2)));
        scene.write_segments();
        let indexed = scene.count(Counter::DocumentsIndexed);
        let names = (0..3).map(|node| scene.shelf(node).list().unwrap().pop().unwrap());
        let names: Vec<String> = names.collect();
        (0..3).for_each(|node| scene.shelf(node).damage(&names[node], damage));
        scene.wait(15);
        assert_eq!(scene.count(Counter::SearchFilesDamaged), 3, "{damage:?}");
        assert_eq!(scene.count(Counter::DocumentsIndexed) - indexed, 3 * BATCH as u64);
        assert!((0..3).all(|node| !scene.shelf(node).list().unwrap().contains(&names[node])));
        scene.assert_finds(3 * BATCH);
    }
}

#[test]
fn the_scrubber_has_a_damaged_bookmark_replaced() {
    let mut scene = Scene::new(1, scrubbing(Duration::from_secs(2)));
    scene.write_segments();
    scene.shelf(0).damage(&scene.shelf(0).list().unwrap()[0], Damage::Flip);
    scene.wait(5);
    assert_eq!(scene.count(Counter::SearchFilesDamaged), 1);
    scene.restart();
    scene.assert_finds(3 * BATCH);
    assert_eq!(scene.count(Counter::SearchFilesDamaged), 1);
    assert_eq!(scene.count(Counter::IndicesResumed), 1);
}

#[test]
fn the_scrubber_keeps_to_its_rate() {
    let mut scene = Scene::new(1, scrubbing(Duration::from_millis(1)));
    scene.write(0..1000);
    scene.wait(3);
    let before = scene.count(Counter::SearchBytesScrubbed);
    scene.wait(4);
    let rate = (scene.count(Counter::SearchBytesScrubbed) - before) / 4;
    assert!(
        (SCRUB_BYTES_PER_SECOND / 2..SCRUB_BYTES_PER_SECOND * 11 / 10).contains(&rate),
        "{rate}"
    );
}

#[test]
fn a_search_that_meets_damage_waits_for_the_repair() {
    for damage in [Damage::Remove, Damage::Unreadable, Damage::Zero] {
        let mut scene = Scene::new(1, scrubbing(NEVER));
        scene.write_segments();
        let shelf = scene.shelf(0);
        shelf.list().unwrap()[1..].iter().for_each(|name| shelf.damage(name, damage));
        let answer = scene.ask("POST /docs/_search?size=1000&sort=_id");
        let hits = answer.json["hits"]["hits"].as_array().expect(&answer.text);
        assert_eq!(hits.len(), 3 * BATCH);
        assert_eq!(scene.count(Counter::SearchFilesDamaged), 3, "{damage:?}");
        scene.assert_finds(3 * BATCH);
    }
}

#[test]
fn a_scroll_that_meets_damage_is_lost() {
    let mut scene = Scene::new(1, scrubbing(NEVER));
    scene.write_segments();
    let id = scene.ask("POST /docs/_search?scroll=1m&size=100&sort=_doc").json["_scroll_id"].take();
    scene.shelf(0).damage(&scene.shelf(0).list().unwrap()[3], Damage::Remove);
    let request = format!("POST /_search/scroll {}", json!({ "scroll_id": id }));
    let page = scene.run(async move |mut nodes| nodes.0[0].ask(&request).await);
    assert!(page.status == 404 && page.text.contains("was damaged"), "{:.300}", page.text);
}

#[test]
fn damage_to_a_stopped_node_is_counted_and_repaired_at_its_start() {
    let mut scene = Scene::new(1, scrubbing(NEVER));
    scene.write_segments();
    for (before, damage) in (0..).zip(Damage::ALL) {
        scene.shelf(0).damage(&scene.shelf(0).list().unwrap().pop().unwrap(), damage);
        scene.restart();
        scene.wait(8);
        assert_eq!(scene.count(Counter::SearchFilesDamaged), before + 1, "{damage:?}");
        scene.assert_finds(3 * BATCH);
    }
}

#[test]
fn a_scroll_keeps_its_files_through_a_merge() {
    let mut scene = Scene::new(1, scrubbing(NEVER));
    scene.write_segments();
    let id = scene.ask("POST /docs/_search?scroll=1m&size=75&sort=_doc").json["_scroll_id"].take();
    scene.delete(0..3 * BATCH);
    scene.wait(10);
    let page = scene.insist(format!("POST /_search/scroll {}", json!({ "scroll_id": id })));
    assert_eq!(page.json["hits"]["hits"].as_array().unwrap().len(), 75);
    scene.wait(70);
    assert_eq!(scene.shelf(0).used_bytes(), 0);
}

#[test]
fn every_copy_gives_back_the_space_of_deleted_documents_and_indices() {
    let mut scene = Scene::new(3, scrubbing(NEVER));
    scene.insist(r#"PUT /docs/_settings {"refresh_interval":-1}"#.into());
    scene.write(0..1000);
    // This search leaves a view behind, for later ones that may lag.
    scene.insist("POST /docs/_refresh".into());
    scene.insist("POST /docs/_search".into());
    scene.wait(10);
    let full = scene.shelf(0).used_bytes();
    // A fifth is less than what a busy copy rewrites a segment for.
    for (remainders, percent_left) in [(0..1, 80), (1..3, 40)] {
        scene.delete((0..1000).filter(|id| remainders.contains(&(id % 5))));
        scene.wait(20);
        for node in 0..3 {
            let percent = 100 * scene.shelf(node).used_bytes() / full;
            assert!(percent.abs_diff(percent_left) < 3, "{percent}% is left on n{node}");
        }
    }
    scene.insist("DELETE /docs".into());
    scene.wait(5);
    assert!((0..3).all(|node| scene.shelf(node).used_bytes() == 0));
}

#[test]
fn one_deleted_document_is_worth_a_rewrite_once_the_disk_is_nearly_full() {
    let mut scene = Scene::new(1, scrubbing(NEVER));
    scene.write(0..BATCH);
    scene.wait(3);
    scene.delete(0..1);
    scene.wait(20);
    assert_eq!(scene.count(Counter::SegmentsMerged), 0);
    scene.shelf(0).set_capacity(DISK_RESERVE_BYTES);
    scene.wait(5);
    assert_eq!(scene.count(Counter::SegmentsMerged), 1);
}

#[test]
fn indexing_uses_the_reserve_only_for_a_waiting_search() {
    let mut scene = Scene::new(1, scrubbing(NEVER));
    scene.shelf(0).set_capacity(DISK_RESERVE_BYTES);
    scene.write_segments();
    assert_eq!(scene.shelf(0).used_bytes(), 0);
    scene.assert_finds(3 * BATCH);
    assert!(scene.shelf(0).used_bytes() > 3000 * BATCH as u64);
}

#[test]
fn segments_wait_in_memory_until_the_disk_takes_them() {
    let mut scene = Scene::new(1, scrubbing(NEVER));
    scene.shelf(0).reject_writes(true);
    scene.write_segments();
    scene.assert_finds(3 * BATCH);
    scene.shelf(0).reject_writes(false);
    scene.wait(10);
    let indexed = scene.count(Counter::DocumentsIndexed);
    scene.restart();
    scene.assert_finds(3 * BATCH);
    assert_eq!(scene.count(Counter::DocumentsIndexed), indexed);
}

#[test]
fn without_room_searches_fail_deletes_free_space_and_indexing_resumes() {
    // The documents that were left out are found by their keys, or else by a scan.
    for search_backlog_bytes in [1 << 20, 0] {
        let sizes = Sizes { search_unwritten_bytes: 0, search_backlog_bytes, ..scrubbing(NEVER) };
        let mut scene = Scene::new(3, sizes);
        scene.write(0..400);
        scene.wait(10);
        let full = scene.shelf(0).used_bytes();
        (0..3).for_each(|node| scene.shelf(node).set_capacity(0));
        scene.write(400..600);
        let refused = scene.ask("POST /docs/_count?timeout=2s");
        assert!(refused.status == 503 && refused.text.contains("no room"), "{}", refused.text);
        scene.delete((0..600).step_by(2));
        scene.wait(20);
        assert!((0..3).all(|node| scene.shelf(node).used_bytes() == 0));
        (0..3).for_each(|node| scene.shelf(node).set_capacity(u64::MAX));
        scene.wait(20);
        for node in 0..3 {
            let percent = 100 * scene.shelf(node).used_bytes() / full;
            assert!(percent.abs_diff(75) < 3, "{percent}% on n{node}");
        }
        scene.assert_finds(300);
    }
}

#[test]
fn a_row_that_cannot_be_read_fails_searches_until_it_can() {
    // The row is met by a look-up of its key, or by a scan.
    for search_backlog_bytes in [1 << 20, 0] {
        let sizes = Sizes {
            search_carried_bytes: 0,
            search_backlog_bytes,
            table_memory_bytes: 0,
            ..scrubbing(NEVER)
        };
        let mut scene = Scene::new(1, sizes);
        scene.write(0..10);
        scene.assert_finds(10);
        scene.cluster.disk(0).garble_reads_of(Some("unreadable"));
        scene.bulk("{\"index\":{\"_id\":\"a\"}}\n{}\n{\"index\":{\"_id\":\"b\"}}\n{\"pad\":\"unreadable, and too long to be stored with its key\"}\n".into());
        let refused = scene.ask("POST /docs/_count?timeout=2s");
        assert!(
            refused.status == 503 && refused.text.contains("document [b] is damaged"),
            "{}",
            refused.text
        );
        scene.cluster.disk(0).garble_reads_of(None);
        scene.assert_finds(12);
    }
}
