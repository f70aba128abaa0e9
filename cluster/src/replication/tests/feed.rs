//! A reader of a shard's feed gets every committed change once, or is told that it has missed some.

use std::time::Duration;

use bytes::Bytes;
use pawl_proto::operation::Action;
use pawl_proto::*;

use super::harness::*;
use super::partitions::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Reads the feed of `X`, and keeps its position.
#[derive(Clone)]
struct Reader(FeedPosition);

impl Reader {
    fn from_beginning() -> Self {
        Self(FeedPosition { snapshot_key: Some(Bytes::new()), ..FeedPosition::default() })
    }

    fn from_now(cluster: &mut TestCluster) -> Self {
        let mut reader = Self(FeedPosition::default());
        assert_eq!(reader.read(cluster, 1), "[]");
        reader
    }

    fn request(&self, max_changes: u32) -> Operation {
        let from = self.0.clone();
        let read = ReadChanges { from, max_changes, max_bytes: u64::MAX, ..Default::default() };
        Operation { action: Some(Action::ReadChanges(read.into())), ..Operation::default() }
    }

    fn read(&mut self, cluster: &mut TestCluster, max_changes: u32) -> String {
        let request = cluster.start(X, self.request(max_changes));
        if let Some([Outcome { kind: Some(outcome::Kind::Changes(page)) }]) =
            cluster.outcomes(&request)
        {
            self.0 = page.next.clone();
        }
        cluster.reply_to(&request)
    }
}

fn cluster_with_feed(max_bytes: Option<u64>) -> TestCluster {
    let mut cluster = new_cluster();
    cluster.set_feed(Some(HOUR.as_millis() as u64), max_bytes);
    cluster.run_ticks(1);
    cluster
}

fn write(cluster: &mut TestCluster, operations: impl IntoIterator<Item = Operation>) {
    operations.into_iter().for_each(|operation| drop(cluster.run(X, operation)));
}

#[test]
fn every_version_comes_once_from_the_log_from_the_table_and_from_the_next_primary() {
    let mut cluster = cluster_with_feed(None);
    let start = Reader::from_now(&mut cluster);
    write(&mut cluster, [put("a"), transaction([(X, put("a")), (X, put("a"))]), delete("a")]);
    cluster.run(SEQUENCER, transaction([(X, put("b")), (Y, put("c")), (X, put("b"))]));

    let check = |cluster: &mut TestCluster| {
        let mut reader = start.clone();
        let pages = [2, 3, 2, 2].map(|size| reader.read(cluster, size));
        assert_eq!(pages, ["[a1 a2]", "[a3 -a4 b1]", "[b2]", "[]"]);
    };
    check(&mut cluster);
    cluster.run_ticks(30);
    [A, B].into_iter().for_each(|node| cluster.checkpoint(node));
    check(&mut cluster);
    cluster.fail_over(X, B, &[A, B, C]);
    check(&mut cluster);
}

#[test]
fn a_change_is_delivered_only_once_it_is_committed() {
    let mut cluster = cluster_with_feed(None);
    let mut reader = Reader::from_now(&mut cluster);
    cluster.nodes[B].is_disk_stalled = true;
    cluster.start(X, put("a"));
    assert_eq!(cluster.run(X, get("other")), "missing");
    assert_eq!(reader.read(&mut cluster, 9), "waiting");

    cluster.nodes[B].is_disk_stalled = false;
    cluster.run_until_idle();
    assert_eq!(reader.read(&mut cluster, 9), "[a1]");
}

#[test]
fn a_snapshot_runs_into_the_changes_without_a_gap_or_a_repeat() {
    let mut cluster = cluster_with_feed(None);
    write(&mut cluster, ["a", "b", "c", "d", "e"].map(put));
    let mut reader = Reader::from_beginning();
    assert_eq!(reader.read(&mut cluster, 2), "[a1 b1]");
    write(&mut cluster, [put("d"), put("a"), delete("b"), delete("c"), put("A")]);
    assert_eq!(reader.read(&mut cluster, 4), "[a2 -b2 A1 d2]");
    write(&mut cluster, [put("e"), put("d")]);
    assert_eq!(reader.read(&mut cluster, 9), "[d3 e2]");
}

#[test]
fn changes_are_kept_for_the_retention_time_and_an_idle_reader_never_expires() {
    let mut cluster = cluster_with_feed(None);
    let behind = Reader::from_now(&mut cluster);
    cluster.run(X, put("a"));
    let mut idle = Reader::from_now(&mut cluster);
    cluster.run_ticks(30);

    cluster.skip_time(HOUR - Duration::from_secs(5));
    assert_eq!(behind.clone().read(&mut cluster, 9), "[a1]");
    cluster.skip_time(HOUR);
    cluster.run_ticks(30);
    assert_eq!(behind.clone().read(&mut cluster, 9), "cursor expired");
    assert_eq!(idle.read(&mut cluster, 9), "[]");
    assert!([A, B, C].iter().all(|node| cluster.keys(*node, X).len() == 1));
}

#[test]
fn a_feed_stays_within_its_size_on_every_copy() {
    let mut cluster = cluster_with_feed(Some(1000));
    let mut behind = Reader::from_now(&mut cluster);
    let mut following = behind.clone();
    for version in 1..200 {
        cluster.run(X, put("a"));
        cluster.run_ticks(1);
        assert_eq!(following.read(&mut cluster, 9), format!("[a{version}]"));
    }
    assert_eq!(behind.read(&mut cluster, 9), "cursor expired");
    assert!([A, B, C].iter().all(|node| cluster.keys(*node, X).len() < 40));
}

#[test]
fn a_cursor_does_not_survive_a_time_without_the_feed() {
    let mut cluster = cluster_with_feed(None);
    let mut reader = Reader::from_now(&mut cluster);
    cluster.set_feed(None, None);
    cluster.run(X, put("unrecorded"));
    cluster.set_feed(Some(1000), None);
    assert_eq!(reader.read(&mut cluster, 9), "cursor expired");
}

#[test]
fn a_cursor_does_not_survive_a_salvage() {
    let mut cluster = cluster_with_feed(None);
    let mut reader = Reader::from_now(&mut cluster);
    cluster.salvage(&[A, B, C]);
    cluster.publish_catalog(&[A, B, C]);
    assert_eq!(reader.read(&mut cluster, 9), "cursor expired");
}
