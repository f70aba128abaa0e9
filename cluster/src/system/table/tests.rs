use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::limits::TABLE_FRESH_FILES;

fn key(number: u32) -> Bytes {
    // Some are too long to lie in the buffer's nodes.
    format!("{number:05}{}", "-".repeat(number as usize % 60)).into()
}

fn all(rows: &dyn Rows, keys: Range<u32>) -> Vec<(Bytes, Bytes)> {
    rows.range(key(keys.start)..key(keys.end)).try_collect().unwrap()
}

fn fill(table: &TableFiles, keys: Range<u32>, value: &str) {
    let change = |number| Change { key: key(number), value: Some(value.to_owned().into()) };
    table.write(keys.map(change).collect()).unwrap();
}

fn wait_until(is_so: impl Fn() -> bool) {
    let pause = |_: &u32| std::thread::sleep(Duration::from_millis(10));
    assert!((0..6000).inspect(pause).any(|_| is_so()));
}

#[test]
fn it_is_a_map_that_a_crash_takes_back_to_the_last_sync() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Xoshiro256PlusPlus::seed_from_u64(1));
    let mut table = TableFiles::open(folder.path()).unwrap();
    let (mut model, mut synced) = (BTreeMap::<Bytes, Bytes>::new(), BTreeMap::new());
    for step in 0..200 {
        for _ in 0..rng.random_range(0..600) {
            let key = key(rng.random_range(0..2000));
            let value = rng.random_bool(0.7).then(|| Bytes::from(step.to_string()));
            model.remove(&key);
            model.extend(value.clone().map(|value| (key.clone(), value)));
            table.write(vec![Change { key, value }]).unwrap();
        }
        match rng.random_range(0..10) {
            0 => {
                drop(table);
                (table, model) = (TableFiles::open(folder.path()).unwrap(), synced.clone());
            }
            1..4 => {
                table.flush().unwrap();
                synced = model.clone();
            }
            _ => {}
        }
        let start = rng.random_range(0..2000);
        let keys = start..rng.random_range(start..=2000);
        assert_eq!(all(&table, keys.clone()), all(&model, keys), "step {step}");
        for key in (0..50).map(|_| key(rng.random_range(0..2000))) {
            assert_eq!(table.get(&key).unwrap().as_ref(), model.get(&key), "step {step}");
        }
    }
    assert!(table.tree.table_count() <= 2 * usize::from(TABLE_FRESH_FILES) + 2);
}

#[test]
fn a_scan_misses_no_row_that_is_flushed_under_it() {
    let folder = tempfile::tempdir().unwrap();
    let table = TableFiles::open(folder.path()).unwrap();
    fill(&table, 0..1000, "1");
    let mut scan = table.range(key(0)..key(1000));
    assert_eq!(scan.by_ref().take(300).count(), 300);
    table.flush().unwrap();
    assert!(scan.map(|row| row.unwrap().0).eq((300..1000).map(key)));
}

#[test]
fn discarded_rows_give_their_space_back_and_their_neighbours_stay() {
    let folder = tempfile::tempdir().unwrap();
    let table = TableFiles::open(folder.path()).unwrap();
    for keys in [0..1000, 200..300, 100..900] {
        fill(&table, keys, "1");
        table.flush().unwrap();
    }
    fill(&table, 95..105, "2");
    table.discard(key(100)..key(900)).unwrap();
    wait_until(|| table.tree.approximate_len() == 200);
    let kept: Vec<Bytes> = all(&table, 0..1000).into_iter().map(|(key, _)| key).collect();
    assert_eq!(kept, (0..100).chain(900..1000).map(key).collect::<Vec<_>>());
    assert_eq!(table.get(&key(99)).unwrap().unwrap(), "2");
    wait_until(|| fs::read_dir(folder.path().join("tables")).unwrap().count() == 1);
}

#[test]
fn a_file_of_discarded_rows_alone_is_removed_with_no_further_write() {
    let folder = tempfile::tempdir().unwrap();
    let table = TableFiles::open(folder.path()).unwrap();
    for keys in [0..1000, 1000..1010] {
        fill(&table, keys, "1");
        table.flush().unwrap();
    }
    table.discard(key(1000)..key(2000)).unwrap();
    wait_until(|| fs::read_dir(folder.path().join("tables")).unwrap().count() == 1);
    assert_eq!(all(&table, 0..2000).len(), 1000);
}

#[test]
fn damage_anywhere_in_the_list_of_files_is_noticed() {
    let folder = tempfile::tempdir().unwrap();
    let table = TableFiles::open(folder.path()).unwrap();
    fill(&table, 0..10, "1");
    table.flush().unwrap();
    drop(table);
    let number = fs::read(folder.path().join("current")).unwrap()[0];
    let path = folder.path().join(format!("v{number}"));
    let whole = fs::read(&path).unwrap();
    for at in (0..whole.len()).step_by(7) {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        fs::write(&path, bytes).unwrap();
        assert!(matches!(TableFiles::open(folder.path()), Err(StorageError::TableDamaged(_))));
    }
}

#[test]
fn damage_that_a_merge_meets_fails_a_later_sync() {
    let folder = tempfile::tempdir().unwrap();
    let table = TableFiles::open(folder.path()).unwrap();
    fill(&table, 0..1000, "precious");
    table.flush().unwrap();
    for file in fs::read_dir(folder.path().join("tables")).unwrap() {
        let path = file.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        bytes[1000] ^= 1;
        fs::write(path, bytes).unwrap();
    }
    let failure = (0..4 * TABLE_FRESH_FILES).find_map(|_| {
        fill(&table, 0..10, "later");
        table.flush().err()
    });
    assert!(matches!(failure, Some(StorageError::TableDamaged(_))), "{failure:?}");
}
