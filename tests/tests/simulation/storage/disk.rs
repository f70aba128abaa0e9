//! The simulated disk must behave as the real one does, and lose what a power cut can lose.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use pawl_cluster::storage::Folder;
use pawl_cluster::system::Directory;
use pawl_tests::sim::disk::{Disk, Part};

use super::now;

fn check_calls(folder: &dyn Folder) {
    let file = folder.create("a").unwrap();
    file.write(2, b"cdef").unwrap();
    folder.create("a").unwrap().write(1, b"b").unwrap();
    file.truncate(5).unwrap();
    now(file.sync()).unwrap();
    file.evict(0, 5);
    assert_eq!((file.length().unwrap(), file.read(0, 5).unwrap()), (5, b"\0bcde".to_vec()));
    assert_eq!(file.read(4, 2).unwrap_err().kind(), ErrorKind::UnexpectedEof);
    folder.rename("a", "b").unwrap();
    now(folder.sync()).unwrap();
    assert_eq!(folder.list().unwrap(), ["b"]);
    assert_eq!(folder.open("a").err().unwrap().kind(), ErrorKind::NotFound);
    folder.remove("b").unwrap();
    assert_eq!(folder.remove("b").unwrap_err().kind(), ErrorKind::NotFound);
    assert!(file.read(1, 1).unwrap() == b"b" && folder.free_bytes().unwrap() > 0);
}

#[test]
fn the_real_and_the_simulated_file_system_answer_alike() {
    let folder = tempfile::tempdir().unwrap();
    check_calls(&Directory::new(folder.path().join("table")).unwrap());
    check_calls(Disk::new(1, 0).folder(Part::Table).as_ref());
}

#[test]
fn a_power_cut_keeps_what_was_synced_and_any_part_of_the_rest() {
    let outcomes = (0..300).map(|seed| {
        let disk = Disk::new(seed, 0);
        let folder = disk.folder(Part::Table);
        let file = folder.create("synced").unwrap();
        file.write(0, b"a..").unwrap();
        now(file.sync()).unwrap();
        now(folder.sync()).unwrap();
        file.write(1, b"bc").unwrap();
        folder.create("unsynced").unwrap();
        disk.lose_power();
        let bytes = folder.open("synced").unwrap().read(0, 3).unwrap();
        (String::from_utf8(bytes).unwrap(), folder.open("unsynced").is_ok())
    });
    let expected = ["a..", "a.c", "ab.", "abc"]
        .into_iter()
        .flat_map(|it| [(it.into(), false), (it.into(), true)]);
    assert_eq!(outcomes.collect::<BTreeSet<_>>(), expected.collect());
}
