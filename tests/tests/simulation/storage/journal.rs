//! Tests the journal under power cuts, full disks and damage.
//!
//! The tests append numbered records. A snapshot holds one number, and replaces all records below
//! it.

use std::io;

use pawl_cluster::counters::Counters;
use pawl_cluster::storage::{
    self, Journal, JournalScrub, OnGap, Replay, StorageError, is_out_of_space,
};
use pawl_proto::record::Kind;
use pawl_proto::{CopyEntries, CopyId, Frame};
use pawl_tests::sim::disk::{DirectoryKind, FileDamage, SimDisk};

use super::poll_once;

const RECORDS: u64 = 20;
const RECORDS_PER_SEGMENT: u64 = 7;

/// Returns how many records a replay covers, and asserts that none is missing before the last.
fn count_records(replay: &Replay) -> u64 {
    let mut count = 0;
    let counted = replay.for_each(|record| {
        match record.kind.unwrap() {
            Kind::CopyDropped(snapshot) => count = snapshot.0,
            Kind::CopyEntries(CopyEntries { copy, entries }) => {
                assert!(copy.0 == count && entries[0] == vec![count as u8; 500]);
                count += 1;
            }
            other => panic!("{other:?} was never written"),
        }
        Ok(())
    });
    counted.map(|()| count).unwrap()
}

fn open(disk: &SimDisk, on_gap: OnGap) -> storage::Result<(Journal, u64)> {
    let directory = disk.directory(DirectoryKind::Journal);
    let replay = Replay::read(directory.as_ref(), on_gap)?;
    Ok((
        poll_once(Journal::open(directory, &replay, 9000, &Counters::default()))?,
        count_records(&replay),
    ))
}

/// Appends records until there are `RECORDS`, and keeps the number of acknowledged ones in
/// `durable`.
fn fill(disk: &SimDisk, durable: &mut u64) -> storage::Result<Journal> {
    let (mut journal, first) = open(disk, OnGap::Fail)?;
    for number in first..RECORDS {
        let is_checkpoint = number > first && number % RECORDS_PER_SEGMENT == 0;
        if is_checkpoint {
            retry_if_full(disk, || poll_once(journal.start_segment()))?;
        }
        let entries = vec![vec![number as u8; 500].into()];
        let frame = Frame {
            records: vec![Kind::CopyEntries(CopyEntries { copy: CopyId(number), entries }).into()],
        };
        retry_if_full(disk, || poll_once(journal.append(&frame)))?;
        *durable = number + 1;
        if is_checkpoint {
            retry_if_full(disk, || {
                poll_once(
                    journal.files().finish_checkpoint(Kind::CopyDropped(CopyId(number)).into()),
                )
            })?;
        }
    }
    poll_once(journal.files().sync_mirror())?;
    Ok(journal)
}

/// Retries a write that ran out of space after freeing the disk, as the storage workers do once
/// there is room.
fn retry_if_full(disk: &SimDisk, mut write: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    match write() {
        Err(error) if is_out_of_space(&error) => {
            disk.set_free_bytes(None);
            write()
        }
        written => written,
    }
}

fn filled() -> (SimDisk, Journal) {
    let disk = SimDisk::new(0, 0);
    let journal = fill(&disk, &mut 0).unwrap();
    (disk, journal)
}

fn scrub(journal: &Journal) -> Option<String> {
    let files = journal.files();
    let mut scrub = JournalScrub::start(&files);
    while scrub.step(&files).unwrap().is_some() {}
    scrub.damaged
}

#[test]
fn a_power_cut_at_any_call_loses_no_acknowledged_record_even_during_recovery() {
    for (calls, seed) in itertools::iproduct!(0..filled().0.calls(), 0..10) {
        let (disk, mut durable) = (SimDisk::new(calls << 8 | seed, 0), 0);
        for calls in [calls, seed] {
            disk.cut_power_after(Some(calls));
            assert!(fill(&disk, &mut durable).is_ok() || disk.is_power_cut());
            // In some runs the process is only killed, which leaves its writes unsynced for the
            // next power cut.
            if seed % 3 == 0 && calls != seed {
                continue;
            }
            disk.lose_power();
            let (_, found) = open(&disk.duplicate(0), OnGap::Fail).unwrap();
            assert!(
                [durable, durable + 1].contains(&found) || (seed % 3 == 0 && found > durable),
                "{found} of {durable} after {calls} calls"
            );
            durable = found;
        }
        let journal = fill(&disk, &mut durable).unwrap();
        assert_eq!((scrub(&journal), open(&disk, OnGap::Fail).unwrap().1), (None, RECORDS));
    }
}

#[test]
fn a_disk_that_fills_at_any_point_loses_nothing() {
    for free_bytes in (0..30_000).step_by(97) {
        let disk = SimDisk::new(free_bytes, 0);
        disk.set_free_bytes(Some(free_bytes));
        assert_eq!(scrub(&fill(&disk, &mut 0).unwrap()), None);
        disk.lose_power();
        disk.set_free_bytes(None);
        assert_eq!(open(&disk, OnGap::Fail).unwrap().1, RECORDS);
    }
}

#[test]
fn any_damage_to_one_file_is_found_by_the_scrubber_and_repaired_by_a_start() {
    let files = filled().0.files(DirectoryKind::Journal);
    assert_eq!(files.len(), 4, "a segment and its snapshot, each with a mirror");
    for (name, bytes) in files {
        let written = bytes.iter().rposition(|byte| *byte != 0).unwrap();
        let damage_kinds = [
            FileDamage::BitFlip,
            FileDamage::ZeroPage,
            FileDamage::BadSector,
            FileDamage::Truncate,
            FileDamage::Remove,
        ];
        for (at, damage) in itertools::iproduct!((0..=written).rev().step_by(23), damage_kinds) {
            let (disk, journal) = filled();
            disk.cache(DirectoryKind::Journal, &name);
            disk.damage(DirectoryKind::Journal, &name, at, damage);
            assert_eq!(scrub(&journal).as_ref(), Some(&name), "{damage:?} at {at}");
            let (journal, found) = open(&disk, OnGap::Fail).unwrap();
            assert_eq!((found, scrub(&journal)), (RECORDS, None), "{damage:?} at {at} of {name}");
        }
    }
}

#[test]
fn a_frame_that_both_copies_have_lost_is_rejected_and_a_salvage_keeps_the_files() {
    let (disk, _) = filled();
    let segments: Vec<_> = disk
        .files(DirectoryKind::Journal)
        .into_keys()
        .filter(|it| it.contains("segment"))
        .collect();
    segments
        .iter()
        .for_each(|name| disk.damage(DirectoryKind::Journal, name, 1300, FileDamage::BitFlip));
    let damaged = disk.files(DirectoryKind::Journal);
    assert!(matches!(open(&disk, OnGap::Fail), Err(StorageError::JournalDamaged(_))));
    assert!(disk.files(DirectoryKind::Journal) == damaged);

    assert_eq!(
        [OnGap::Truncate, OnGap::Fail].map(|on_gap| open(&disk, on_gap).unwrap().1),
        [16, 16]
    );
    let kept = disk.files(DirectoryKind::Journal);
    assert!(segments.iter().all(|name| kept[&format!("{name}.damaged-1")] == damaged[name]));
}
