//! Tests the table against a model: a map with the rows that the table should hold.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use pawl_cluster::counters::{Counter, Counters};
use pawl_cluster::limits::{MAX_MERGE_READ_ATTEMPTS, Sizes};
use pawl_cluster::storage::{
    Damage, MergeUrgency, RowReader, RowValue, StorageError, Table, TableScrub, is_out_of_space,
};
use pawl_tests::Rng;
use pawl_tests::sim::disk::{DirectoryKind, FileDamage, SimDisk};
use rand::{RngExt, SeedableRng};

use super::poll_once;

type Model = BTreeMap<Bytes, Bytes>;

const KEYS: u32 = 120;
const ALL_KEYS: Range<Bytes> = Bytes::new()..Bytes::from_static(&[0xFF]);

fn key(number: u32) -> Bytes {
    format!("key-{number:04}").into()
}

struct Fixture {
    disk: SimDisk,
    table: Table,
    counters: Arc<Counters>,
    rng: Rng,
    latest: Model,
    /// The states that a restart may find: the last durable one, and any that was being written.
    durable: Vec<Model>,
}

fn open(disk: &SimDisk, counters: Arc<Counters>) -> Result<Table, StorageError> {
    let sizes = Sizes {
        table_file_bytes: 2500,
        table_block_bytes: 200,
        table_cache_bytes: 20_000,
        ..Sizes::default()
    };
    poll_once(Table::open(disk.directory(DirectoryKind::Table), sizes, counters))
}

impl Fixture {
    fn new(seed: u64, disk: SimDisk) -> Self {
        let counters = Arc::<Counters>::default();
        let table = open(&disk, counters.clone()).unwrap();
        Self {
            disk,
            table,
            counters,
            rng: Rng::seed_from_u64(seed),
            latest: Model::new(),
            durable: vec![Model::new()],
        }
    }

    /// A table with several sorted runs.
    fn filled(seed: u64) -> Self {
        let mut fixture = Self::new(seed, SimDisk::new(seed, 0));
        for _ in 0..3 {
            fixture.write(50);
            fixture.flush().unwrap();
        }
        fixture
    }

    /// Opens the table as a restart would find it, on a duplicate of the disk.
    fn reopened(&self) -> Self {
        Self { latest: self.latest.clone(), ..Self::new(0, self.disk.duplicate(0)) }
    }

    fn put(&mut self, key: Bytes, value: Option<Bytes>) {
        self.table.write(&[(key.clone(), RowValue::from(value.clone()))]);
        self.latest.remove(&key);
        self.latest.extend(value.map(|value| (key, value)));
    }

    fn write(&mut self, rows: usize) {
        for _ in 0..rows {
            let length = self.rng.random_range(0..150);
            let value = match self.rng.random_range(0..4) {
                0 => None,
                1 => Some(vec![self.rng.random(); length].into()),
                _ => Some((0..length).map(|_| self.rng.random::<u8>()).collect()),
            };
            let key = key(self.rng.random_range(0..KEYS));
            self.put(key, value);
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.durable.push(self.latest.clone());
        poll_once(self.table.flush())?;
        self.durable = vec![self.latest.clone()];
        Ok(())
    }

    fn discard(&mut self, keys: Range<Bytes>) -> io::Result<()> {
        let mut rest = self.durable.clone();
        rest.iter_mut().for_each(|state| state.retain(|key, _| !keys.contains(key)));
        self.durable.extend(rest.clone());
        poll_once(self.table.discard(std::slice::from_ref(&keys)))?;
        self.latest.retain(|key, _| !keys.contains(key));
        self.durable = rest;
        Ok(())
    }

    fn step(&mut self) -> io::Result<()> {
        match self.rng.random_range(0..12) {
            0 => {
                let start = self.rng.random_range(0..KEYS);
                self.discard(key(start)..key(start + 20))
            }
            1..6 => poll_once(self.table.merge_step(MergeUrgency::Busy)).map(drop),
            _ => {
                self.write(20);
                self.flush()
            }
        }
    }

    /// Merges until no merge is worthwhile. A step that hits damage is retried up to the limit on
    /// read attempts.
    fn merge(&self, urgency: MergeUrgency) {
        while (0..MAX_MERGE_READ_ATTEMPTS)
            .any(|_| poll_once(self.table.merge_step(urgency)).unwrap())
        {}
    }

    fn scrub(&self) {
        let mut scrub = poll_once(TableScrub::start(&self.table)).unwrap();
        while poll_once(scrub.step(&self.table)).unwrap().is_some() {}
    }

    /// Checks that no lookup or scan returns a wrong result, and returns the damage that the
    /// lookups hit.
    fn check(&self) -> Vec<Damage> {
        let damage = |error| {
            if let StorageError::Damaged(damage) = error { damage } else { panic!("{error}") }
        };
        let mut failed = Vec::new();
        for key in (0..KEYS).map(key) {
            match self.table.get(&key) {
                Ok(value) => assert_eq!(value.as_ref(), self.latest.get(&key), "{key:?}"),
                Err(error) => failed.push(damage(error)),
            }
        }

        let (mut unseen, mut last) = (self.latest.clone(), None);
        for row in self.table.range(ALL_KEYS) {
            match row.map_err(damage) {
                Ok((key, value)) => {
                    assert!(
                        last.replace(key.clone()) < Some(key.clone()) && self.latest[&key] == value
                    );
                    unseen.remove(&key);
                }
                Err(damage) => unseen.retain(|key, _| !damage.keys().contains(key)),
            }
        }
        assert!(unseen.is_empty(), "a scan silently omitted {unseen:?}");
        failed
    }

    fn row_files(&self) -> Vec<String> {
        let mut names = self.disk.directory(DirectoryKind::Table).list().unwrap();
        names.retain(|name| name.ends_with(".rows"));
        names
    }
}

#[test]
fn it_holds_what_a_map_holds_through_flushes_merges_and_discards() {
    for seed in 0..20 {
        let mut fixture = Fixture::new(seed, SimDisk::new(seed, 0));
        for _ in 0..100 {
            fixture.step().unwrap();
            fixture.write(3);
            assert_eq!(fixture.check(), []);
        }
        assert!(fixture.counters.get(Counter::TableMerges) > 0);
    }
}

#[test]
fn a_power_cut_at_any_call_leaves_the_last_flush_or_the_one_under_way() {
    const STEPS: usize = 30;
    for seed in 0..4 {
        let mut baseline = Fixture::new(seed, SimDisk::new(0, 0));
        (0..STEPS).for_each(|_| baseline.step().unwrap());
        assert!(baseline.counters.get(Counter::TableMerges) > 0);
        for calls in 0..baseline.disk.calls() {
            let mut fixture = Fixture::new(seed, SimDisk::new(calls, 0));
            fixture.disk.cut_power_after(Some(calls));
            assert!((0..STEPS).any(|_| fixture.step().is_err()));
            // In half of the runs, the process is killed first, and the power fails as it restarts.
            if calls % 2 == 0 {
                fixture.disk.cut_power_after(Some(calls / 2 % 8));
                if let Ok(table) = open(&fixture.disk, Arc::default()) {
                    fixture.durable = vec![table.range(ALL_KEYS).map(Result::unwrap).collect()];
                    poll_once(table.remove_unlisted_files()).ok();
                }
            }
            fixture.disk.lose_power();
            let table = open(&fixture.disk, Arc::default()).unwrap();
            let found: Model = table.range(ALL_KEYS).map(Result::unwrap).collect();
            assert!(fixture.durable.contains(&found), "seed {seed}, after {calls} calls");
        }
    }
}

#[test]
fn running_out_of_space_at_any_point_changes_nothing_and_leaves_no_file_behind() {
    let mut failures = 0;
    for seed in 0..150 {
        let mut fixture = Fixture::filled(seed);
        for _ in 0..15 {
            fixture.disk.set_free_bytes(Some(fixture.rng.random_range(0..30_000)));
            if let Err(error) = fixture.step() {
                assert!(is_out_of_space(&error));
                failures += 1;
            }
            assert_eq!(fixture.check(), []);
        }
        let crashed = fixture.disk.duplicate(0);
        let found: Model =
            open(&crashed, Arc::default()).unwrap().range(ALL_KEYS).map(Result::unwrap).collect();
        assert!(fixture.durable.contains(&found), "seed {seed}");
        fixture.disk.set_free_bytes(None);
        fixture.discard(ALL_KEYS).unwrap();
        assert_eq!(fixture.row_files(), [""; 0], "seed {seed}");
    }
    assert!(failures > 100);
}

#[test]
fn the_space_of_removed_rows_is_reclaimed_with_a_fraction_of_it_free() {
    let mut fixture = Fixture::new(1, SimDisk::new(1, 0));
    for number in 0..2000 {
        let value = (0..300).map(|_| fixture.rng.random::<u8>()).collect();
        fixture.put(key(number * 7 % 2000), Some(value));
        if number % 100 == 99 {
            fixture.flush().unwrap();
            fixture.merge(MergeUrgency::Busy);
        }
    }
    let full_bytes = fixture.table.size_bytes();
    (0..2000).step_by(2).for_each(|number| fixture.put(key(number), None));
    fixture.flush().unwrap();
    fixture.disk.set_free_bytes(Some(0));
    fixture.merge(MergeUrgency::LowOnSpace);
    assert!(
        fixture.table.size_bytes() > full_bytes
            && fixture.counters.get(Counter::MergesPostponed) > 0
    );
    fixture.disk.set_free_bytes(Some(fixture.disk.used_bytes() / 10));
    fixture.merge(MergeUrgency::LowOnSpace);
    assert!(fixture.table.size_bytes() < full_bytes * 52 / 100);
    assert_eq!(fixture.check(), []);
}

#[test]
fn damage_at_any_offset_costs_only_some_values_and_is_found_and_repaired() {
    let healthy = Fixture::filled(1);
    let (mut repaired_rows, mut repaired_metadata) = (0, 0);
    for (name, bytes) in healthy.disk.files(DirectoryKind::Table) {
        let offsets = (0..bytes.len()).filter(|at| bytes[*at] != 0).step_by(29);
        let damage_kinds = [
            FileDamage::BitFlip,
            FileDamage::BitFlip,
            FileDamage::ZeroPage,
            FileDamage::BitFlip,
            FileDamage::BadSector,
            FileDamage::Truncate,
        ];
        for (at, damage) in offsets.zip(damage_kinds.into_iter().cycle()) {
            // Skip a truncation that destroys both copies of the keys.
            if damage == FileDamage::Truncate && at < 4096 && name.ends_with(".rows") {
                continue;
            }
            let mut fixture = healthy.reopened();
            fixture.disk.cache(DirectoryKind::Table, &name);
            fixture.disk.damage(DirectoryKind::Table, &name, at, damage);
            fixture.scrub();
            let found = fixture.table.damage(&ALL_KEYS);
            assert_eq!(fixture.check(), found, "{damage:?} at {at} of {name}");
            assert!(
                found.iter().all(|it| !it.is_unreadable_range())
                    && (damage != FileDamage::BitFlip || found.len() <= 4)
            );

            // A merge must preserve the damage, and neither hide it nor spread it.
            if at % 5 == 0 {
                fixture.merge(MergeUrgency::LowOnSpace);
                assert_eq!(fixture.reopened().check(), found);
            }
            for Damage { key, .. } in &found {
                assert!(!fixture.table.repair(key.clone(), "another value".into()).unwrap());
                assert!(fixture.table.repair(key.clone(), fixture.latest[key].clone()).unwrap());
            }
            fixture.flush().unwrap();
            repaired_rows += found.len();
            repaired_metadata += fixture.counters.get(Counter::TableMetadataRepaired);
            let fixture = fixture.reopened();
            fixture.scrub();
            assert!(fixture.check().is_empty() && !fixture.table.has_damage());
            assert_eq!(fixture.counters.get(Counter::TableMetadataRepaired), 0);
        }
    }
    assert!(repaired_rows > 100 && repaired_metadata > 100);
}

#[test]
fn a_lost_file_is_an_unreadable_range_that_hides_older_rows_until_it_is_discarded() {
    let healthy = Fixture::filled(2);
    for (name, damage) in
        itertools::iproduct!(healthy.row_files(), [FileDamage::Remove, FileDamage::Truncate])
    {
        let mut fixture = healthy.reopened();
        fixture.disk.damage(DirectoryKind::Table, &name, 10, damage);
        fixture.scrub();
        assert!(fixture.table.damage(&ALL_KEYS).iter().any(Damage::is_unreadable_range));
        for _ in 0..8 {
            fixture.write(10);
            fixture.flush().unwrap();
            fixture.merge(MergeUrgency::LowOnSpace);
            assert!(!fixture.check().is_empty() && !fixture.reopened().check().is_empty());
        }
        let is_kept =
            fixture.disk.directory(DirectoryKind::Table).open(&format!("{name}.damaged")).is_ok();
        assert_eq!(is_kept, damage == FileDamage::Truncate);
        fixture.discard(ALL_KEYS).unwrap();
        assert!(fixture.check().is_empty() && !fixture.table.has_damage());
    }
}

#[test]
fn a_read_that_fails_for_a_while_does_not_make_a_merge_lose_the_row() {
    let mut fixture = Fixture::filled(3);
    fixture.put(key(0), Some("this value is too long to be stored together with its key".into()));
    fixture.flush().unwrap();
    fixture.disk.garble_reads_of(Some("too long"));
    for _ in 1..MAX_MERGE_READ_ATTEMPTS {
        assert!(
            !poll_once(fixture.table.merge_step(MergeUrgency::LowOnSpace)).unwrap()
                && fixture.table.has_damage()
        );
    }
    fixture.disk.garble_reads_of(None);
    fixture.merge(MergeUrgency::LowOnSpace);
    assert_eq!(
        (fixture.reopened().check(), fixture.counters.get(Counter::TableMerges)),
        (vec![], 1)
    );
}

#[test]
fn files_whose_manifests_are_lost_stay_until_unlisted_files_are_removed() {
    let mut fixture = Fixture::filled(4);
    let files = fixture.row_files();
    ["manifest-1", "manifest-2"]
        .iter()
        .for_each(|name| fixture.disk.damage(DirectoryKind::Table, name, 9, FileDamage::BitFlip));
    for _restart in 0..2 {
        fixture = fixture.reopened();
        fixture.write(10);
        fixture.flush().unwrap();
        fixture.discard(ALL_KEYS).unwrap();
        assert_eq!(fixture.row_files(), files);
    }
    poll_once(fixture.table.remove_unlisted_files()).unwrap();
    assert_eq!(fixture.row_files(), [""; 0]);
}

#[test]
fn a_merge_that_gives_up_on_a_row_keeps_the_file_that_had_it() {
    let mut fixture = Fixture::filled(3);
    fixture.put(key(0), Some("this value is too long to be stored together with its key".into()));
    fixture.flush().unwrap();
    let name = fixture.row_files().pop().unwrap();
    let healthy = fixture.disk.files(DirectoryKind::Table)[&name].clone();
    fixture.disk.garble_reads_of(Some("too long"));
    for _ in 0..3 {
        fixture.merge(MergeUrgency::LowOnSpace);
        (1..KEYS).for_each(|number| fixture.put(key(number), None));
        fixture.flush().unwrap();
    }
    let mut kept = fixture.disk.files(DirectoryKind::Table);
    kept.retain(|name, _| name.ends_with(".damaged"));
    assert!(kept == [(format!("{name}.damaged"), healthy)].into());
}

#[test]
fn the_scrubber_notices_a_file_whose_keys_survive_only_in_memory() {
    let fixture = Fixture::filled(1);
    fixture.check();
    let name = fixture.row_files().pop().unwrap();
    // The last byte of each copy of the file's index.
    let last = fixture.disk.files(DirectoryKind::Table)[&name].len() - 1;
    [last % 4096, last]
        .into_iter()
        .for_each(|at| fixture.disk.damage(DirectoryKind::Table, &name, at, FileDamage::BitFlip));
    fixture.scrub();
    let failed = fixture.reopened().check().len();
    assert!(fixture.table.has_damage() || failed == 0, "{failed} keys fail after a restart");
}
