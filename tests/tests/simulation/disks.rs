//! Directed schedules of disk faults on whole nodes.

use std::time::Duration;

use futures::executor::block_on;
use pawl_cluster::counters::Counter;
use pawl_cluster::limits::Sizes;
use pawl_cluster::{Salvage, SalvageError, SalvageOrder};
use pawl_tests::sim::Ending;
use pawl_tests::sim::disk::{Harm, Part, Speed};

use crate::scene::Scene;

/// A checkpoint after every few documents, so that the table has the only copy of most.
fn small_segments() -> Sizes {
    Sizes { segment_bytes: 20_000, scrub_pause: Duration::from_secs(1), ..Sizes::default() }
}

impl Scene {
    fn health(&mut self) -> (String, String) {
        let health = self.insist("GET /_cluster/health?timeout=1s".into()).json;
        (health["status"].as_str().unwrap().into(), health["reasons"].to_string())
    }

    fn wait_until_green(&mut self) {
        self.insist("GET /_cluster/health?wait_for_status=green&timeout=1s".into());
    }

    fn primary(&self) -> usize {
        let catalog = self.cluster.clients()[0].catalog();
        let node = catalog.index_named("docs").unwrap().shards[0].primary.node;
        catalog.members[&node].profile.name[1..].parse().unwrap()
    }

    fn try_salvage(&mut self, node: usize, uses_incomplete: bool) -> Result<Salvage, SalvageError> {
        self.cluster.end(node, Ending::Kill);
        let disk = self.cluster.disk(node).duplicate(0);
        let order = SalvageOrder { lost: Vec::new(), uses_incomplete, writes: true };
        let report = block_on(pawl_cluster::salvage(disk.folder(Part::Journal), &order))?;
        self.cluster.disk(node).roll_back(Part::Journal, &disk.image());
        self.cluster.start(node);
        Ok(report)
    }

    fn salvage(&mut self, node: usize) -> Salvage {
        self.try_salvage(node, false).unwrap()
    }
}

#[test]
fn a_node_that_has_forgotten_a_start_and_whose_clock_went_back_rejoins() {
    let mut scene = Scene::new(3, Sizes::default());
    scene.write(0..10);
    let image = scene.cluster.disk(0).image();
    scene.wait(5);
    scene.restart();
    scene.wait(5);
    scene.write(10..20);
    scene.cluster.end(0, Ending::PowerCut);
    scene.cluster.disk(0).roll_back(Part::Journal, &image);
    scene.cluster.move_clock(0, -3_600_000);
    scene.cluster.start(0);
    scene.wait(10);
    assert_eq!(scene.cluster.reached()["restarts for an outdated boot"], 1);
    scene.cluster.start(0);
    scene.wait_until_green();
    scene.assert_finds(20);
}

#[test]
fn a_primary_that_loses_a_table_file_hands_over_and_is_rebuilt() {
    let mut scene = Scene::new(3, small_segments());
    scene.write_segments();
    let (primary, disk) = (scene.primary(), scene.cluster.disk(scene.primary()));
    let name = disk.files(Part::Table).into_keys().next().unwrap();
    disk.harm(Part::Table, &name, 0, Harm::Truncate);
    scene.wait(4);
    assert!(scene.primary() != primary);
    scene.wait_until_green();
    scene.assert_finds(150);
    assert_eq!([Counter::CopiesRebuilt, Counter::RowsLost].map(|it| scene.count(it)), [1, 0]);
}

#[test]
fn a_sole_copy_that_has_lost_writes_stays_red_and_keeps_its_files_until_it_is_salvaged() {
    let mut scene = Scene::new(1, small_segments());
    let disk = scene.cluster.disk(0);
    scene.write(0..50);
    scene.wait(7);
    let image = disk.image();
    scene.write(50..100);
    scene.wait(12);
    scene.cluster.end(0, Ending::PowerCut);
    disk.roll_back(Part::Table, &image);
    let unlisted = disk.folder(Part::Table).create("000000009999.rows").unwrap();
    scene.cluster.start(0);
    scene.wait(10);
    let (color, reasons) = scene.health();
    assert!(
        color == "red" && reasons.contains("[docs][0] has a copy on n0 that has lost"),
        "{reasons}"
    );
    assert_eq!(scene.ask("GET /docs/_doc/1?timeout=1s").status, 503);
    assert!(
        disk.folder(Part::Table).open("000000009999.rows").is_ok() && unlisted.length().is_ok()
    );

    assert_eq!(scene.salvage(0).stale, ["[docs][0]"]);
    scene.wait_until_green();
    scene.write(100..110);
    scene.restart();
    scene.wait_until_green();
    scene.assert_finds(60);
}

#[test]
fn a_salvage_goes_on_from_what_precedes_a_gap_in_the_journal() {
    let mut scene = Scene::new(1, Sizes::default());
    (0..3).for_each(|id| scene.write(id..id + 1));
    scene.wait(1);
    scene.cluster.end(0, Ending::Kill);
    assert_eq!(scene.cluster.disk(0).flip_text(Part::Journal, &Scene::padding(1)[..40]), 2);
    let report = scene.salvage(0);
    assert!(report.is_journal_cut && report.stale == ["[docs][0]"]);
    scene.wait_until_green();
    scene.assert_finds(1);
}

#[test]
fn a_node_whose_journal_is_gone_neither_founds_a_cluster_nor_erases_its_table() {
    let mut scene = Scene::new(1, small_segments());
    scene.write_segments();
    scene.cluster.end(0, Ending::Kill);
    let disk = scene.cluster.disk(0);
    disk.files(Part::Journal)
        .keys()
        .for_each(|name| disk.harm(Part::Journal, name, 0, Harm::Remove));
    let table = disk.files(Part::Table);
    scene.cluster.start(0);
    let waited = scene.cluster.drive("wait", Duration::from_secs(9), async {
        tokio::time::sleep(Duration::from_secs(5)).await
    });
    assert!(waited.unwrap_err().to_string().contains("it is empty, and the table is not"));
    assert!(disk.files(Part::Table) == table);
}

#[test]
fn a_disk_without_a_free_byte_stops_no_node_and_no_shard() {
    let mut scene = Scene::new(3, Sizes { journal_padding_bytes: 0, ..small_segments() });
    scene.write(0..50);
    let full = scene.primary();
    for restarts in [false, true] {
        // Again and again, since the node makes room by removing the journal's mirror.
        for id in 0..8 {
            scene.cluster.disk(full).set_free_bytes(Some(0));
            scene.delete([id + 8 * usize::from(restarts)].into_iter());
        }
        if restarts {
            scene.cluster.end(full, Ending::Kill);
            scene.cluster.disk(full).set_free_bytes(Some(0));
            scene.cluster.start(full);
        }
        scene.wait(10);
    }
    assert!(scene.count(Counter::WritesOutOfSpace) > 0);
    scene.cluster.disk(full).set_free_bytes(None);
    scene.wait_until_green();
    scene.write(50..60);
    scene.assert_finds(44);
}

#[test]
fn a_keyed_delete_waits_for_the_item_before_it_that_a_full_disk_has_rejected() {
    const BULK: &str = concat!(
        "POST /docs/_bulk ",
        "{\"index\":{\"_id\":0,\"idempotency_key\":\"a\"}}\n{}\n",
        "{\"delete\":{\"_id\":0,\"idempotency_key\":\"b\"}}\n",
    );
    let mut scene = Scene::new(1, Sizes::default());
    scene.write(0..1);
    for (free_bytes, statuses) in [(Some(100 << 20), [429, 429]), (None, [200, 200])] {
        scene.cluster.disk(0).set_free_bytes(free_bytes);
        scene.wait(5);
        let items = scene.ask(BULK).json["items"].take();
        assert_eq!([&items[0]["index"]["status"], &items[1]["delete"]["status"]], statuses);
    }
    assert_eq!(scene.ask("GET /docs/_doc/0").status, 404);
}

#[test]
fn whichever_disk_is_hung_or_slow_writes_go_on_and_its_node_rejoins() {
    for (node, speed) in
        itertools::iproduct!(0..3, [Speed::Hung, Speed::Slow(Duration::from_secs(4))])
    {
        let mut scene = Scene::new(3, Sizes::default());
        scene.wait_until_green();
        scene.cluster.disk(node).set_speed(speed);
        // Both a shard and Raft, within the time that a request may take here.
        for request in ["PUT /docs/_doc/a?timeout=6s {}", "PUT /other?timeout=6s"] {
            let answer =
                scene.run(async move |mut nodes| nodes.0[(node + 1) % 3].ask(request).await);
            assert!(answer.status < 300 && answer.json["acknowledged"] != false, "{}", answer.text);
        }
        let lock = r#"POST /_lock/a {"owner":"a"}"#;
        for request in ["PUT /docs/_doc/a?timeout=2s {}", "POST /docs/_count?timeout=2s", lock] {
            let answer = scene.run(async move |mut nodes| nodes.0[node].ask(request).await);
            assert!(answer.status < 300, "through the stalled node: {}", answer.text);
        }
        let health = scene
            .run(async move |mut nodes| nodes.0[(node + 1) % 3].ask("GET /_cluster/health").await);
        assert!(
            health.text.contains(&format!("the disk of n{node} is slow or hung")),
            "{}",
            health.text
        );
        scene.cluster.disk(node).set_speed(Speed::Normal);
        scene.wait_until_green();
        scene.assert_finds(1);
    }
}

#[test]
fn the_scrubber_replaces_a_journal_that_is_damaged_in_both_copies_while_the_node_runs() {
    let mut scene =
        Scene::new(1, Sizes { scrub_pause: Duration::from_secs(1), ..Sizes::default() });
    (0..3).for_each(|id| scene.write(id..id + 1));
    scene.wait(1);
    assert_eq!(scene.cluster.disk(0).flip_text(Part::Journal, &Scene::padding(1)[..40]), 2);
    scene.wait(3);
    scene.restart();
    scene.wait_until_green();
    scene.assert_finds(3);
}

#[test]
fn rows_that_a_crash_left_of_a_dropped_copy_are_purged() {
    let mut has_crashed_between = false;
    for calls in 0..12 {
        let mut scene = Scene::new(1, small_segments());
        scene.write(0..50);
        scene.wait(12);
        let disk = scene.cluster.disk(0);
        let has_rows = || disk.files(Part::Table).keys().any(|name| name.ends_with(".rows"));
        disk.cut_power_after(Some(calls));
        scene.ask("DELETE /docs?timeout=1s");
        scene.wait(1);
        scene.cluster.end(0, Ending::PowerCut);
        let had_rows = has_rows();
        scene.cluster.start(0);
        scene.wait(3);
        let is_deleted = scene.ask("GET /docs").status == 404;
        has_crashed_between |= is_deleted && had_rows;
        assert!(
            !is_deleted
                || disk
                    .folder(Part::Table)
                    .list()
                    .unwrap()
                    .iter()
                    .all(|name| !name.ends_with(".rows"))
        );
    }
    assert!(has_crashed_between);
}

impl Scene {
    /// Whether a node's table has the content of a document.
    fn table_holds(&self, node: usize, id: usize) -> bool {
        let text = &Self::padding(id).into_bytes()[..40];
        let files = self.cluster.disk(node).files(Part::Table);
        files.values().any(|bytes| bytes.windows(text.len()).any(|window| window == text))
    }

    /// Makes the index `other` with one document, and waits until that is flushed.
    fn write_other(&mut self, replicas: usize, id: usize) {
        let settings = format!(r#"{{"number_of_shards":1,"number_of_replicas":{replicas}}}"#);
        self.insist(format!(r#"PUT /other {{"settings":{settings}}}"#));
        self.wait_until_green();
        let request = format!(r#"PUT /other/_doc/1 {{"pad":"{}"}}"#, Self::padding(id));
        assert_eq!(self.run(async move |mut nodes| nodes.0[0].ask(&request).await).status, 201);
        self.wait(12);
    }
}

#[test]
fn a_sole_copy_that_the_journal_forgot_is_neither_served_empty_nor_erased() {
    let mut scene = Scene::new(3, Sizes::default());
    scene.wait_until_green();
    let images = [0, 1, 2].map(|node| scene.cluster.disk(node).image());
    scene.write_other(0, 7);
    let holder = (0..3).find(|node| scene.table_holds(*node, 7)).unwrap();
    scene.cluster.end(holder, Ending::PowerCut);
    scene.cluster.disk(holder).roll_back(Part::Journal, &images[holder]);
    scene.cluster.start(holder);
    scene.wait(20);
    let status = scene.ask("GET /other/_doc/1?timeout=1s").status;
    let (is_kept, health) = (scene.table_holds(holder, 7), scene.health());
    assert!(status != 404 && is_kept, "status {status}, rows kept: {is_kept}, {health:?}");
}

#[test]
fn a_copy_that_is_down_is_kept_while_it_has_the_last_sound_value_of_a_row() {
    let mut scene = Scene::new(3, small_segments());
    scene.write_other(1, 7);
    let holders: Vec<usize> = (0..3).filter(|node| scene.table_holds(*node, 7)).collect();
    let [damaged, down] = holders[..] else { panic!("{holders:?}") };
    // Enough for the journals to be replaced, and a restart for the log in memory.
    scene.write_segments();
    scene.cluster.end(damaged, Ending::Kill);
    scene.cluster.start(damaged);
    scene.wait(12);
    scene.wait_until_green();
    scene.cluster.end(down, Ending::Kill);
    assert!(scene.cluster.disk(damaged).flip_text(Part::Table, &Scene::padding(7)[..40]) > 0);
    assert!(scene.table_holds(down, 7));
    scene.wait(75);
    scene.cluster.start(down);
    scene.wait(20);
    let answer = scene.ask("GET /other/_doc/1?timeout=1s");
    assert_eq!(answer.status, 200, "{}; kept: {}", answer.text, scene.table_holds(down, 7));
}

#[test]
fn one_salvage_is_enough_when_the_table_knows_a_term_after_the_gap() {
    let mut scene = Scene::new(1, Sizes::default());
    (0..2).for_each(|id| scene.write(id..id + 1));
    scene.restart();
    scene.wait_until_green();
    scene.write(2..3);
    scene.wait(7);
    scene.cluster.end(0, Ending::Kill);
    assert_eq!(scene.cluster.disk(0).flip_text(Part::Journal, &Scene::padding(1)[..40]), 2);
    let report = scene.salvage(0);
    scene.wait(20);
    let (color, reasons) = scene.health();
    assert_eq!(color, "green", "{reasons} after {report:?}");
}

#[test]
fn a_salvage_revives_a_shard_whose_copies_have_all_lost_writes() {
    let mut scene = Scene::new(3, small_segments());
    scene.write(0..50);
    scene.wait(7);
    let images = [0, 1, 2].map(|node| scene.cluster.disk(node).image());
    scene.write(50..100);
    scene.wait(12);
    (0..3).for_each(|node| scene.cluster.end(node, Ending::PowerCut));
    for (node, image) in images.iter().enumerate() {
        scene.cluster.disk(node).roll_back(Part::Table, image);
        scene.cluster.start(node);
    }
    scene.wait(10);
    assert_eq!(scene.health().0, "red");
    (1..3).for_each(|node| scene.cluster.end(node, Ending::Kill));
    assert_eq!(scene.salvage(0).incomplete, ["[docs][0]"]);
    assert_eq!(scene.try_salvage(0, true).unwrap().stale, ["[docs][0]"]);
    (1..3).for_each(|node| scene.cluster.start(node));
    scene.wait_until_green();
    scene.assert_finds(50);
}

#[test]
fn a_damaged_journal_is_not_salvaged_over_the_metadata_of_sound_nodes() {
    let mut scene = Scene::new(3, Sizes::default());
    scene.wait_until_green();
    (0..2).for_each(|id| scene.write(id..id + 1));
    scene.write_other(2, 7);
    assert!((0..3).all(|node| scene.table_holds(node, 7)));
    (0..3).for_each(|node| scene.cluster.end(node, Ending::Kill));
    assert_eq!(scene.cluster.disk(0).flip_text(Part::Journal, &Scene::padding(1)[..40]), 2);
    assert!(matches!(scene.try_salvage(0, false), Err(SalvageError::OthersKnowMore)));
}
