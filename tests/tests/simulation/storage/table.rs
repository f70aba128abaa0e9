//! The table beside a map that says what it should hold.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use pawl_cluster::counters::{Counter, Counters};
use pawl_cluster::limits::{MERGE_READ_ATTEMPTS, Sizes};
use pawl_cluster::storage::{
    Damage, Rows, StorageError, Table, TableScrub, Urgency, Value, is_out_of_space,
};
use pawl_tests::Rng;
use pawl_tests::sim::disk::{Disk, Harm, Part};
use rand::{RngExt, SeedableRng};

use super::now;

type Model = BTreeMap<Bytes, Bytes>;

const KEYS: u32 = 120;
const ALL: Range<Bytes> = Bytes::new()..Bytes::from_static(&[0xFF]);

fn key(number: u32) -> Bytes {
    format!("key-{number:04}").into()
}

struct Bench {
    disk: Disk,
    table: Table,
    counters: Arc<Counters>,
    rng: Rng,
    newest: Model,
    /// The states that a restart may find: the last that is durable, and one that was under way.
    durable: Vec<Model>,
}

fn open(disk: &Disk, counters: Arc<Counters>) -> Result<Table, StorageError> {
    let sizes = Sizes {
        table_file_bytes: 2500,
        table_block_bytes: 200,
        table_cache_bytes: 20_000,
        ..Sizes::default()
    };
    now(Table::open(disk.folder(Part::Table), sizes, counters))
}

impl Bench {
    fn new(seed: u64, disk: Disk) -> Self {
        let counters = Arc::<Counters>::default();
        let table = open(&disk, counters.clone()).unwrap();
        Self {
            disk,
            table,
            counters,
            rng: Rng::seed_from_u64(seed),
            newest: Model::new(),
            durable: vec![Model::new()],
        }
    }

    /// A table of several runs.
    fn filled(seed: u64) -> Self {
        let mut bench = Self::new(seed, Disk::new(seed, 0));
        for _ in 0..3 {
            bench.write(50);
            bench.flush().unwrap();
        }
        bench
    }

    /// The table as a restart finds it, on a disk of its own.
    fn reopened(&self) -> Self {
        Self { newest: self.newest.clone(), ..Self::new(0, self.disk.duplicate(0)) }
    }

    fn put(&mut self, key: Bytes, value: Option<Bytes>) {
        self.table.write(&[(key.clone(), Value::from(value.clone()))]);
        self.newest.remove(&key);
        self.newest.extend(value.map(|value| (key, value)));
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
        self.durable.push(self.newest.clone());
        now(self.table.flush())?;
        self.durable = vec![self.newest.clone()];
        Ok(())
    }

    fn discard(&mut self, keys: Range<Bytes>) -> io::Result<()> {
        let mut rest = self.durable.clone();
        rest.iter_mut().for_each(|state| state.retain(|key, _| !keys.contains(key)));
        self.durable.extend(rest.clone());
        now(self.table.discard(std::slice::from_ref(&keys)))?;
        self.newest.retain(|key, _| !keys.contains(key));
        self.durable = rest;
        Ok(())
    }

    fn step(&mut self) -> io::Result<()> {
        match self.rng.random_range(0..12) {
            0 => {
                let start = self.rng.random_range(0..KEYS);
                self.discard(key(start)..key(start + 20))
            }
            1..6 => now(self.table.merge_step(Urgency::Busy)).map(drop),
            _ => {
                self.write(20);
                self.flush()
            }
        }
    }

    /// Merges until nothing more is worth it. A step that meets damage is tried many times.
    fn merge(&self, urgency: Urgency) {
        while (0..MERGE_READ_ATTEMPTS).any(|_| now(self.table.merge_step(urgency)).unwrap()) {}
    }

    fn scrub(&self) {
        let mut scrub = now(TableScrub::start(&self.table)).unwrap();
        while now(scrub.step(&self.table)).unwrap().is_some() {}
    }

    /// Checks that no lookup or scan gives a wrong answer, and returns the damage that lookups met.
    fn check(&self) -> Vec<Damage> {
        let damage = |error| {
            if let StorageError::Damaged(damage) = error { damage } else { panic!("{error}") }
        };
        let mut failed = Vec::new();
        for key in (0..KEYS).map(key) {
            match self.table.get(&key) {
                Ok(value) => assert_eq!(value.as_ref(), self.newest.get(&key), "{key:?}"),
                Err(error) => failed.push(damage(error)),
            }
        }
        let (mut unseen, mut last) = (self.newest.clone(), None);
        for row in self.table.range(ALL) {
            match row.map_err(damage) {
                Ok((key, value)) => {
                    assert!(
                        last.replace(key.clone()) < Some(key.clone()) && self.newest[&key] == value
                    );
                    unseen.remove(&key);
                }
                Err(damage) => unseen.retain(|key, _| !damage.keys().contains(key)),
            }
        }
        assert!(unseen.is_empty(), "a scan left out {unseen:?} in silence");
        failed
    }

    fn row_files(&self) -> Vec<String> {
        let mut names = self.disk.folder(Part::Table).list().unwrap();
        names.retain(|name| name.ends_with(".rows"));
        names
    }
}

#[test]
fn it_holds_what_a_map_holds_through_flushes_merges_and_discards() {
    for seed in 0..20 {
        let mut bench = Bench::new(seed, Disk::new(seed, 0));
        for _ in 0..100 {
            bench.step().unwrap();
            bench.write(3);
            assert_eq!(bench.check(), []);
        }
        assert!(bench.counters.get(Counter::TableMerges) > 0);
    }
}

#[test]
fn a_power_cut_at_any_call_leaves_the_last_flush_or_the_one_under_way() {
    const STEPS: usize = 30;
    for seed in 0..4 {
        let mut whole = Bench::new(seed, Disk::new(0, 0));
        (0..STEPS).for_each(|_| whole.step().unwrap());
        assert!(whole.counters.get(Counter::TableMerges) > 0);
        for calls in 0..whole.disk.calls() {
            let mut bench = Bench::new(seed, Disk::new(calls, 0));
            bench.disk.cut_power_after(Some(calls));
            assert!((0..STEPS).any(|_| bench.step().is_err()));
            // In half of the runs, the process is killed first, and the power fails as it restarts.
            if calls % 2 == 0 {
                bench.disk.cut_power_after(Some(calls / 2 % 8));
                if let Ok(table) = open(&bench.disk, Arc::default()) {
                    bench.durable = vec![table.range(ALL).map(Result::unwrap).collect()];
                    now(table.remove_unlisted_files()).ok();
                }
            }
            bench.disk.lose_power();
            let table = open(&bench.disk, Arc::default()).unwrap();
            let found: Model = table.range(ALL).map(Result::unwrap).collect();
            assert!(bench.durable.contains(&found), "seed {seed}, after {calls} calls");
        }
    }
}

#[test]
fn running_out_of_space_at_any_point_changes_nothing_and_leaves_no_file_behind() {
    let mut failures = 0;
    for seed in 0..150 {
        let mut bench = Bench::filled(seed);
        for _ in 0..15 {
            bench.disk.set_free_bytes(Some(bench.rng.random_range(0..30_000)));
            if let Err(error) = bench.step() {
                assert!(is_out_of_space(&error));
                failures += 1;
            }
            assert_eq!(bench.check(), []);
        }
        let crashed = bench.disk.duplicate(0);
        let found: Model =
            open(&crashed, Arc::default()).unwrap().range(ALL).map(Result::unwrap).collect();
        assert!(bench.durable.contains(&found), "seed {seed}");
        bench.disk.set_free_bytes(None);
        bench.discard(ALL).unwrap();
        assert_eq!(bench.row_files(), [""; 0], "seed {seed}");
    }
    assert!(failures > 100);
}

#[test]
fn removed_rows_give_their_space_back_with_a_fraction_of_it_free() {
    let mut bench = Bench::new(1, Disk::new(1, 0));
    for number in 0..2000 {
        let value = (0..300).map(|_| bench.rng.random::<u8>()).collect();
        bench.put(key(number * 7 % 2000), Some(value));
        if number % 100 == 99 {
            bench.flush().unwrap();
            bench.merge(Urgency::Busy);
        }
    }
    let full_bytes = bench.table.size_bytes();
    (0..2000).step_by(2).for_each(|number| bench.put(key(number), None));
    bench.flush().unwrap();
    bench.disk.set_free_bytes(Some(0));
    bench.merge(Urgency::LowOnSpace);
    assert!(
        bench.table.size_bytes() > full_bytes && bench.counters.get(Counter::MergesPostponed) > 0
    );
    bench.disk.set_free_bytes(Some(bench.disk.used_bytes() / 10));
    bench.merge(Urgency::LowOnSpace);
    assert!(bench.table.size_bytes() < full_bytes * 52 / 100);
    assert_eq!(bench.check(), []);
}

#[test]
fn damage_at_any_place_costs_only_some_values_and_is_found_and_repaired() {
    let sound = Bench::filled(1);
    let (mut repaired_rows, mut repaired_metadata) = (0, 0);
    for (name, bytes) in sound.disk.files(Part::Table) {
        let places = (0..bytes.len()).filter(|at| bytes[*at] != 0).step_by(29);
        let harms =
            [Harm::Flip, Harm::Flip, Harm::Zero, Harm::Flip, Harm::BadSector, Harm::Truncate];
        for (at, harm) in places.zip(harms.into_iter().cycle()) {
            // Then both copies of the keys are gone.
            if harm == Harm::Truncate && at < 4096 && name.ends_with(".rows") {
                continue;
            }
            let mut bench = sound.reopened();
            bench.disk.harm(Part::Table, &name, at, harm);
            bench.scrub();
            let found = bench.table.damage(&ALL);
            assert_eq!(bench.check(), found, "{harm:?} at {at} of {name}");
            assert!(
                found.iter().all(|it| !it.is_hole()) && (harm != Harm::Flip || found.len() <= 4)
            );

            // The damage survives a merge as damage.
            if at % 5 == 0 {
                bench.merge(Urgency::LowOnSpace);
                assert_eq!(bench.reopened().check(), found);
            }
            for Damage { key, .. } in &found {
                assert!(!bench.table.repair(key.clone(), "another value".into()).unwrap());
                assert!(bench.table.repair(key.clone(), bench.newest[key].clone()).unwrap());
            }
            bench.flush().unwrap();
            repaired_rows += found.len();
            repaired_metadata += bench.counters.get(Counter::TableMetadataRepaired);
            let bench = bench.reopened();
            bench.scrub();
            assert!(bench.check().is_empty() && !bench.table.has_damage());
            assert_eq!(bench.counters.get(Counter::TableMetadataRepaired), 0);
        }
    }
    assert!(repaired_rows > 100 && repaired_metadata > 100);
}

#[test]
fn a_lost_file_is_a_hole_that_never_shows_older_rows_until_it_is_discarded() {
    let sound = Bench::filled(2);
    for (name, harm) in itertools::iproduct!(sound.row_files(), [Harm::Remove, Harm::Truncate]) {
        let mut bench = sound.reopened();
        bench.disk.harm(Part::Table, &name, 10, harm);
        bench.scrub();
        assert!(bench.table.damage(&ALL).iter().any(Damage::is_hole));
        for _ in 0..8 {
            bench.write(10);
            bench.flush().unwrap();
            bench.merge(Urgency::LowOnSpace);
            assert!(!bench.check().is_empty() && !bench.reopened().check().is_empty());
        }
        let is_kept = bench.disk.folder(Part::Table).open(&format!("{name}.damaged")).is_ok();
        assert_eq!(is_kept, harm == Harm::Truncate);
        bench.discard(ALL).unwrap();
        assert!(bench.check().is_empty() && !bench.table.has_damage());
    }
}

#[test]
fn a_read_that_fails_for_a_while_does_not_make_a_merge_lose_the_row() {
    let mut bench = Bench::filled(3);
    bench.put(key(0), Some("this value is too long to be stored together with its key".into()));
    bench.flush().unwrap();
    bench.disk.garble_reads_of(Some("too long"));
    for _ in 1..MERGE_READ_ATTEMPTS {
        assert!(
            !now(bench.table.merge_step(Urgency::LowOnSpace)).unwrap() && bench.table.has_damage()
        );
    }
    bench.disk.garble_reads_of(None);
    bench.merge(Urgency::LowOnSpace);
    assert_eq!((bench.reopened().check(), bench.counters.get(Counter::TableMerges)), (vec![], 1));
}

#[test]
fn files_whose_manifests_are_lost_stay_until_they_are_given_up() {
    let mut bench = Bench::filled(4);
    let files = bench.row_files();
    ["manifest-1", "manifest-2"]
        .iter()
        .for_each(|name| bench.disk.harm(Part::Table, name, 9, Harm::Flip));
    for _restart in 0..2 {
        bench = bench.reopened();
        bench.write(10);
        bench.flush().unwrap();
        bench.discard(ALL).unwrap();
        assert_eq!(bench.row_files(), files);
    }
    now(bench.table.remove_unlisted_files()).unwrap();
    assert_eq!(bench.row_files(), [""; 0]);
}

#[test]
fn a_merge_that_gives_up_on_a_row_keeps_the_file_that_had_it() {
    let mut bench = Bench::filled(3);
    bench.put(key(0), Some("this value is too long to be stored together with its key".into()));
    bench.flush().unwrap();
    let name = bench.row_files().pop().unwrap();
    let sound = bench.disk.files(Part::Table)[&name].clone();
    bench.disk.garble_reads_of(Some("too long"));
    for _ in 0..3 {
        bench.merge(Urgency::LowOnSpace);
        (1..KEYS).for_each(|number| bench.put(key(number), None));
        bench.flush().unwrap();
    }
    let mut kept = bench.disk.files(Part::Table);
    kept.retain(|name, _| name.ends_with(".damaged"));
    assert!(kept == [(format!("{name}.damaged"), sound)].into());
}

#[test]
fn the_scrubber_notices_a_file_whose_keys_survive_only_in_memory() {
    let bench = Bench::filled(1);
    bench.check();
    let name = bench.row_files().pop().unwrap();
    // The last byte of each copy of the file's index.
    let last = bench.disk.files(Part::Table)[&name].len() - 1;
    [last % 4096, last]
        .into_iter()
        .for_each(|at| bench.disk.harm(Part::Table, &name, at, Harm::Flip));
    bench.scrub();
    let failed = bench.reopened().check().len();
    assert!(bench.table.has_damage() || failed == 0, "{failed} keys fail after a restart");
}
