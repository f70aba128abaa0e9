//! The simulated disk must behave as the real one does, and lose what a crash can lose.

use bytes::Bytes;
use pawl_cluster::storage::{Rows, Segments, Table};
use pawl_cluster::system::{SegmentFiles, TableFiles};
use pawl_proto::Change;
use pawl_tests::sim::disk::Disk;

fn change(key: &'static str, value: Option<&'static str>) -> Change {
    Change { key: key.into(), value: value.map(Bytes::from) }
}

fn keys(table: &dyn Rows) -> Vec<Bytes> {
    table.range("a".into().."z".into()).map(|row| row.unwrap().0).collect()
}

/// `open` gives the same table each time, as it is after a crash.
async fn check_table<T: Table>(open: impl Fn() -> T) {
    let table = open();
    table.write(["c", "a", "b", "z"].map(|key| change(key, Some("1"))).into()).unwrap();
    table.write(vec![change("a", Some("")), change("b", None), change("never", None)]).unwrap();
    assert_eq!(keys(&table), ["a", "c"]);
    table.sync().await.unwrap();
    drop(table);
    let table = open();
    let values = ["a", "b", "c"].map(|key| table.get(key.as_bytes()).unwrap());
    assert_eq!(values, [Some("".into()), None, Some("1".into())]);
}

async fn check_segments<S: Segments>(open: impl Fn() -> S) {
    let mut segments = open();
    for number in [10, 9, 11] {
        segments.open(number, 0).unwrap();
        segments.append(b"abc").await.unwrap();
        segments.append(b"def").await.unwrap();
    }
    segments.remove(11).unwrap();
    let mut segments = open();
    assert_eq!(segments.list().unwrap(), [9, 10]);
    segments.open(10, 4).unwrap();
    segments.append(b"!").await.unwrap();
    let [old, last] = [9, 10].map(|it| String::from_utf8(open().read(it).unwrap()).unwrap());
    assert_eq!([&old, last.trim_end_matches('\0')], ["abcdef", "abcd!"]);
    assert!(segments.read(11).is_err() && segments.free_bytes().unwrap() > 0);
}

#[tokio::test]
async fn the_real_disk_keeps_what_was_synced() {
    let folder = tempfile::tempdir().unwrap();
    check_table(|| TableFiles::open(&folder.path().join("table")).unwrap()).await;
    check_segments(|| SegmentFiles::new(folder.path().join("journal")).unwrap()).await;
}

#[tokio::test]
async fn the_simulated_disk_keeps_what_was_synced() {
    let disk = Disk::new(1, 0);
    let open = || {
        disk.crash(true);
        disk.clone()
    };
    check_table(open).await;
    check_segments(open).await;
}

#[test]
fn the_simulated_table_loses_any_number_of_its_latest_changes() {
    let kept = (0..50).map(|seed| {
        let disk = Disk::new(seed, 0);
        disk.write(["a", "b", "c"].map(|key| change(key, Some("1"))).into()).unwrap();
        disk.crash(false);
        String::from_utf8(keys(&disk).concat()).unwrap()
    });
    assert_eq!(
        kept.collect::<std::collections::BTreeSet<_>>(),
        ["", "a", "ab", "abc"].map(String::from).into()
    );
}
