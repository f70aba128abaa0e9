//! The simulated disk must behave like a real one, and lose whatever a real power cut can lose.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use pawl_cluster::storage::Directory;
use pawl_cluster::system::OsDirectory;
use pawl_tests::sim::disk::{DirectoryKind, SimDisk};

use super::poll_once;

fn check_calls(directory: &dyn Directory) {
    let file = directory.create("a").unwrap();
    file.write(2, b"cdef").unwrap();
    directory.create("a").unwrap().write(1, b"b").unwrap();
    file.truncate(5).unwrap();
    poll_once(file.sync()).unwrap();
    file.evict();
    assert_eq!((file.length().unwrap(), file.read(0, 5).unwrap()), (5, b"\0bcde".to_vec()));
    assert_eq!(file.read(4, 2).unwrap_err().kind(), ErrorKind::UnexpectedEof);
    directory.rename("a", "b").unwrap();
    poll_once(directory.sync()).unwrap();
    assert_eq!(directory.list().unwrap(), ["b"]);
    assert_eq!(directory.open("a").err().unwrap().kind(), ErrorKind::NotFound);
    directory.remove("b").unwrap();
    assert_eq!(directory.remove("b").unwrap_err().kind(), ErrorKind::NotFound);
    assert!(file.read(1, 1).unwrap() == b"b" && directory.free_bytes().unwrap() > 0);
}

#[test]
fn the_real_and_the_simulated_file_system_behave_alike() {
    let directory = tempfile::tempdir().unwrap();
    check_calls(&OsDirectory::new(directory.path().join("table")).unwrap());
    check_calls(SimDisk::new(1, 0).directory(DirectoryKind::Table).as_ref());
}

#[test]
fn a_power_cut_keeps_what_was_synced_and_any_part_of_the_rest() {
    let outcomes = (0..300).map(|seed| {
        let disk = SimDisk::new(seed, 0);
        let directory = disk.directory(DirectoryKind::Table);
        let file = directory.create("synced").unwrap();
        file.write(0, b"a..").unwrap();
        poll_once(file.sync()).unwrap();
        poll_once(directory.sync()).unwrap();
        file.write(1, b"bc").unwrap();
        directory.create("unsynced").unwrap();
        disk.lose_power();
        let bytes = directory.open("synced").unwrap().read(0, 3).unwrap();
        (String::from_utf8(bytes).unwrap(), directory.open("unsynced").is_ok())
    });
    let expected = ["a..", "a.c", "ab.", "abc"]
        .into_iter()
        .flat_map(|it| [(it.into(), false), (it.into(), true)]);
    assert_eq!(outcomes.collect::<BTreeSet<_>>(), expected.collect());
}
