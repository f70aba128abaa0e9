//! Directed tests of disk faults on complete nodes.

use std::time::Duration;

use futures::executor::block_on;
use pawl_cluster::counters::Counter;
use pawl_cluster::limits::Sizes;
use pawl_cluster::{SalvageError, SalvageOptions, SalvageReport};
use pawl_tests::sim::KillType;
use pawl_tests::sim::disk::{DirectoryKind, DiskSpeed, FileDamage};

use crate::scenario::Scenario;

/// Sizes that cause a checkpoint every few documents, so that most documents are only in the table.
fn small_segments() -> Sizes {
    Sizes { journal_segment_bytes: 20_000, scrub_pause: Duration::from_secs(1), ..Sizes::default() }
}

impl Scenario {
    fn health(&mut self) -> (String, String) {
        let health = self.retry_until_ok("GET /_cluster/health?timeout=1s".into()).json;
        (health["status"].as_str().unwrap().into(), health["reasons"].to_string())
    }

    fn wait_until_green(&mut self) {
        self.retry_until_ok("GET /_cluster/health?wait_for_status=green&timeout=1s".into());
    }

    /// Kills a node, salvages its journal, and restarts the node if the salvage succeeds.
    fn try_salvage(
        &mut self,
        node: usize,
        use_incomplete: bool,
    ) -> Result<SalvageReport, SalvageError> {
        self.cluster.kill(node, KillType::Kill);

        // The salvage runs outside the simulation, so it needs a disk without latency.
        let disk = self.cluster.disk(node).duplicate(0);
        let options = SalvageOptions { lost: Vec::new(), use_incomplete, should_write: true };
        let report =
            block_on(pawl_cluster::salvage(disk.directory(DirectoryKind::Journal), &options))?;
        self.cluster.disk(node).roll_back(DirectoryKind::Journal, &disk.image());
        self.cluster.start(node);
        Ok(report)
    }

    fn salvage(&mut self, node: usize) -> SalvageReport {
        self.try_salvage(node, false).unwrap()
    }
}

#[test]
fn a_node_that_lost_an_incarnation_and_whose_clock_went_back_rejoins() {
    let mut scenario = Scenario::new(3, Sizes::default());
    scenario.write(0..10);
    let image = scenario.cluster.disk(0).image();
    scenario.wait(5);
    scenario.restart();
    scenario.wait(5);
    scenario.write(10..20);
    scenario.cluster.kill(0, KillType::PowerCut);
    scenario.cluster.disk(0).roll_back(DirectoryKind::Journal, &image);
    scenario.cluster.bump_clock(0, -3_600_000);
    scenario.cluster.start(0);
    scenario.wait(10);
    assert_eq!(scenario.cluster.coverage()["restarts for an outdated incarnation"], 1);
    scenario.cluster.start(0);
    scenario.wait_until_green();
    scenario.assert_finds(20);
}

#[test]
fn a_primary_that_loses_a_table_file_hands_over_and_is_rebuilt() {
    let mut scenario = Scenario::new(3, small_segments());
    scenario.write_segments();
    let (primary, disk) = (scenario.primary(), scenario.cluster.disk(scenario.primary()));
    let name = disk.files(DirectoryKind::Table).into_keys().next().unwrap();
    disk.damage(DirectoryKind::Table, &name, 0, FileDamage::Truncate);
    scenario.wait(4);
    assert!(scenario.primary() != primary);
    scenario.wait_until_green();
    scenario.assert_finds(150);
    assert_eq!([Counter::CopiesRebuilt, Counter::RowsLost].map(|it| scenario.counter(it)), [1, 0]);
}

#[test]
fn a_sole_copy_that_has_lost_writes_stays_red_and_keeps_its_files_until_it_is_salvaged() {
    let mut scenario = Scenario::new(1, small_segments());
    let disk = scenario.cluster.disk(0);
    scenario.write(0..50);
    scenario.wait(7);
    let image = disk.image();
    scenario.write(50..100);
    scenario.wait(12);
    scenario.cluster.kill(0, KillType::PowerCut);
    disk.roll_back(DirectoryKind::Table, &image);
    let unlisted = disk.directory(DirectoryKind::Table).create("000000009999.rows").unwrap();
    scenario.cluster.start(0);
    scenario.wait(10);
    let (color, reasons) = scenario.health();
    assert!(
        color == "red" && reasons.contains("[docs][0] has a copy on n0 that has lost"),
        "{reasons}"
    );
    assert_eq!(scenario.request("GET /docs/_doc/1?timeout=1s").status, 503);
    assert!(
        disk.directory(DirectoryKind::Table).open("000000009999.rows").is_ok()
            && unlisted.length().is_ok()
    );

    assert_eq!(scenario.salvage(0).stale, ["[docs][0]"]);
    scenario.wait_until_green();
    scenario.write(100..110);
    scenario.restart();
    scenario.wait_until_green();
    scenario.assert_finds(60);
}

#[test]
fn a_salvage_resumes_from_what_precedes_a_gap_in_the_journal() {
    let mut scenario = Scenario::new(1, Sizes::default());
    (0..3).for_each(|id| scenario.write(id..id + 1));
    scenario.wait(1);
    scenario.cluster.kill(0, KillType::Kill);
    assert_eq!(
        scenario.cluster.disk(0).flip_text(DirectoryKind::Journal, &Scenario::padding(1)[..40]),
        2
    );
    let report = scenario.salvage(0);
    assert!(report.is_journal_truncated && report.stale == ["[docs][0]"]);
    scenario.wait_until_green();
    scenario.assert_finds(1);
}

#[test]
fn a_node_whose_journal_is_gone_neither_bootstraps_a_cluster_nor_erases_its_table() {
    let mut scenario = Scenario::new(1, small_segments());
    scenario.write_segments();
    scenario.cluster.kill(0, KillType::Kill);
    let disk = scenario.cluster.disk(0);
    disk.files(DirectoryKind::Journal)
        .keys()
        .for_each(|name| disk.damage(DirectoryKind::Journal, name, 0, FileDamage::Remove));
    let table = disk.files(DirectoryKind::Table);
    scenario.cluster.start(0);
    let waited = scenario.cluster.run_client("wait", Duration::from_secs(9), async {
        tokio::time::sleep(Duration::from_secs(5)).await
    });
    assert!(waited.unwrap_err().to_string().contains("it is empty, and the table is not"));
    assert!(disk.files(DirectoryKind::Table) == table);
}

#[test]
fn a_disk_without_a_free_byte_stops_no_node_and_no_shard() {
    let mut scenario = Scenario::new(3, Sizes { journal_padding_bytes: 0, ..small_segments() });
    scenario.write(0..50);
    let full = scenario.primary();
    for restarts in [false, true] {
        // Refill the disk repeatedly, because the node frees space by removing the journal's
        // mirror.
        for id in 0..8 {
            scenario.cluster.disk(full).set_free_bytes(Some(0));
            scenario.delete([id + 8 * usize::from(restarts)].into_iter());
        }
        if restarts {
            scenario.cluster.kill(full, KillType::Kill);
            scenario.cluster.disk(full).set_free_bytes(Some(0));
            scenario.cluster.start(full);
        }
        scenario.wait(10);
    }
    assert!(scenario.counter(Counter::WritesOutOfSpace) > 0);
    scenario.cluster.disk(full).set_free_bytes(None);
    scenario.wait_until_green();
    scenario.write(50..60);
    scenario.assert_finds(44);
}

#[test]
fn a_keyed_delete_waits_for_the_item_before_it_that_a_full_disk_has_rejected() {
    const BULK: &str = concat!(
        "POST /docs/_bulk ",
        "{\"index\":{\"_id\":0,\"idempotency_key\":\"a\"}}\n{}\n",
        "{\"delete\":{\"_id\":0,\"idempotency_key\":\"b\"}}\n",
    );
    let mut scenario = Scenario::new(1, Sizes::default());
    scenario.write(0..1);
    for (free_bytes, statuses) in [(Some(100 << 20), [429, 429]), (None, [200, 200])] {
        scenario.cluster.disk(0).set_free_bytes(free_bytes);
        scenario.wait(5);
        let items = scenario.request(BULK).json["items"].take();
        assert_eq!([&items[0]["index"]["status"], &items[1]["delete"]["status"]], statuses);
    }
    assert_eq!(scenario.request("GET /docs/_doc/0").status, 404);
}

#[test]
fn whichever_disk_is_hung_or_slow_writes_continue_and_its_node_rejoins() {
    for (node, speed) in
        itertools::iproduct!(0..3, [DiskSpeed::Hung, DiskSpeed::Slow(Duration::from_secs(4))])
    {
        let mut scenario = Scenario::new(3, Sizes::default());
        scenario.wait_until_green();
        scenario.cluster.disk(node).set_speed(speed);
        // Both a shard write and a metadata change must succeed within their timeouts.
        for request in ["PUT /docs/_doc/a?timeout=6s {}", "PUT /other?timeout=6s"] {
            let response =
                scenario.run(async move |mut nodes| nodes.0[(node + 1) % 3].request(request).await);
            assert!(
                response.status < 300 && response.json["acknowledged"] != false,
                "{}",
                response.text
            );
        }
        let lock = r#"POST /_lock/a {"owner":"a"}"#;
        for request in ["PUT /docs/_doc/a?timeout=2s {}", "POST /docs/_count?timeout=2s", lock] {
            let response =
                scenario.run(async move |mut nodes| nodes.0[node].request(request).await);
            assert!(response.status < 300, "through the stalled node: {}", response.text);
        }
        let health = scenario.run(async move |mut nodes| {
            nodes.0[(node + 1) % 3].request("GET /_cluster/health").await
        });
        assert!(
            health.text.contains(&format!("machine of n{node} is slow or hung")),
            "{}",
            health.text
        );
        scenario.cluster.disk(node).set_speed(DiskSpeed::Normal);
        scenario.wait_until_green();
        scenario.assert_finds(1);
    }
}

#[test]
fn the_scrubber_replaces_a_journal_that_is_damaged_in_both_copies_while_the_node_runs() {
    let mut scenario =
        Scenario::new(1, Sizes { scrub_pause: Duration::from_secs(1), ..Sizes::default() });
    (0..3).for_each(|id| scenario.write(id..id + 1));
    scenario.wait(1);
    assert_eq!(
        scenario.cluster.disk(0).flip_text(DirectoryKind::Journal, &Scenario::padding(1)[..40]),
        2
    );
    scenario.wait(3);
    scenario.restart();
    scenario.wait_until_green();
    scenario.assert_finds(3);
}

#[test]
fn rows_that_a_crash_left_of_a_dropped_copy_are_purged() {
    let mut has_crashed_between = false;
    for calls in 0..12 {
        let mut scenario = Scenario::new(1, small_segments());
        scenario.write(0..50);
        scenario.wait(12);
        let disk = scenario.cluster.disk(0);
        let has_rows =
            || disk.files(DirectoryKind::Table).keys().any(|name| name.ends_with(".rows"));
        disk.cut_power_after(Some(calls));
        scenario.request("DELETE /docs?timeout=1s");
        scenario.wait(1);
        scenario.cluster.kill(0, KillType::PowerCut);
        let had_rows = has_rows();
        scenario.cluster.start(0);
        scenario.wait(3);
        let is_deleted = scenario.request("GET /docs").status == 404;
        has_crashed_between |= is_deleted && had_rows;
        assert!(
            !is_deleted
                || disk
                    .directory(DirectoryKind::Table)
                    .list()
                    .unwrap()
                    .iter()
                    .all(|name| !name.ends_with(".rows"))
        );
    }
    assert!(has_crashed_between);
}

impl Scenario {
    /// Whether a node's table has the content of a document.
    fn table_holds(&self, node: usize, id: usize) -> bool {
        let text = &Self::padding(id).into_bytes()[..40];
        let files = self.cluster.disk(node).files(DirectoryKind::Table);
        files.values().any(|bytes| bytes.windows(text.len()).any(|window| window == text))
    }

    /// Creates the index `other` with one document, and waits until the document is flushed.
    fn write_other(&mut self, replicas: usize, id: usize) {
        let settings = format!(r#"{{"number_of_shards":1,"number_of_replicas":{replicas}}}"#);
        self.retry_until_ok(format!(r#"PUT /other {{"settings":{settings}}}"#));
        self.wait_until_green();
        let request = format!(r#"PUT /other/_doc/1 {{"pad":"{}"}}"#, Self::padding(id));
        assert_eq!(self.run(async move |mut nodes| nodes.0[0].request(&request).await).status, 201);
        self.wait(12);
    }
}

#[test]
fn a_sole_copy_missing_from_the_journal_is_neither_served_empty_nor_erased() {
    let mut scenario = Scenario::new(3, Sizes::default());
    scenario.wait_until_green();
    let images = [0, 1, 2].map(|node| scenario.cluster.disk(node).image());
    scenario.write_other(0, 7);
    let holder = (0..3).find(|node| scenario.table_holds(*node, 7)).unwrap();
    scenario.cluster.kill(holder, KillType::PowerCut);
    scenario.cluster.disk(holder).roll_back(DirectoryKind::Journal, &images[holder]);
    scenario.cluster.start(holder);
    scenario.wait(20);
    let status = scenario.request("GET /other/_doc/1?timeout=1s").status;
    let (is_kept, health) = (scenario.table_holds(holder, 7), scenario.health());
    assert!(status != 404 && is_kept, "status {status}, rows kept: {is_kept}, {health:?}");
}

#[test]
fn a_copy_that_is_down_is_kept_while_it_has_the_last_intact_value_of_a_row() {
    let mut scenario = Scenario::new(3, small_segments());
    scenario.write_other(1, 7);
    let holders: Vec<usize> = (0..3).filter(|node| scenario.table_holds(*node, 7)).collect();
    let [damaged, down] = holders[..] else { panic!("{holders:?}") };
    // Leave the table as the row's only source: write enough to replace the journals, and restart
    // the node to clear its in-memory log.
    scenario.write_segments();
    scenario.cluster.kill(damaged, KillType::Kill);
    scenario.cluster.start(damaged);
    scenario.wait(12);
    scenario.wait_until_green();
    scenario.cluster.kill(down, KillType::Kill);
    assert!(
        scenario.cluster.disk(damaged).flip_text(DirectoryKind::Table, &Scenario::padding(7)[..40])
            > 0
    );
    assert!(scenario.table_holds(down, 7));
    scenario.wait(75);
    scenario.cluster.start(down);
    scenario.wait(20);
    let response = scenario.request("GET /other/_doc/1?timeout=1s");
    assert_eq!(response.status, 200, "{}; kept: {}", response.text, scenario.table_holds(down, 7));
}

#[test]
fn one_salvage_is_enough_when_the_table_knows_a_term_after_the_gap() {
    let mut scenario = Scenario::new(1, Sizes::default());
    (0..2).for_each(|id| scenario.write(id..id + 1));
    scenario.restart();
    scenario.wait_until_green();
    scenario.write(2..3);
    scenario.wait(7);
    scenario.cluster.kill(0, KillType::Kill);
    assert_eq!(
        scenario.cluster.disk(0).flip_text(DirectoryKind::Journal, &Scenario::padding(1)[..40]),
        2
    );
    let report = scenario.salvage(0);
    scenario.wait(20);
    let (color, reasons) = scenario.health();
    assert_eq!(color, "green", "{reasons} after {report:?}");
}

#[test]
fn a_salvage_revives_a_shard_whose_copies_have_all_lost_writes() {
    let mut scenario = Scenario::new(3, small_segments());
    scenario.write(0..50);
    scenario.wait(7);
    let images = [0, 1, 2].map(|node| scenario.cluster.disk(node).image());
    scenario.write(50..100);
    scenario.wait(12);
    (0..3).for_each(|node| scenario.cluster.kill(node, KillType::PowerCut));
    for (node, image) in images.iter().enumerate() {
        scenario.cluster.disk(node).roll_back(DirectoryKind::Table, image);
        scenario.cluster.start(node);
    }
    scenario.wait(10);
    assert_eq!(scenario.health().0, "red");
    (1..3).for_each(|node| scenario.cluster.kill(node, KillType::Kill));
    assert_eq!(scenario.salvage(0).incomplete, ["[docs][0]"]);
    assert_eq!(scenario.try_salvage(0, true).unwrap().stale, ["[docs][0]"]);
    (1..3).for_each(|node| scenario.cluster.start(node));
    scenario.wait_until_green();
    scenario.assert_finds(50);
}

#[test]
fn a_damaged_journal_is_not_salvaged_over_the_metadata_of_healthy_nodes() {
    let mut scenario = Scenario::new(3, Sizes::default());
    scenario.wait_until_green();
    (0..2).for_each(|id| scenario.write(id..id + 1));
    scenario.write_other(2, 7);
    assert!((0..3).all(|node| scenario.table_holds(node, 7)));
    (0..3).for_each(|node| scenario.cluster.kill(node, KillType::Kill));
    assert_eq!(
        scenario.cluster.disk(0).flip_text(DirectoryKind::Journal, &Scenario::padding(1)[..40]),
        2
    );
    assert!(matches!(
        scenario.try_salvage(0, false),
        Err(SalvageError::DamagedJournalWithSurvivors)
    ));
}
