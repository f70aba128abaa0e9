//! Corrupts stored bytes on many disks, but leaves an intact copy of every row and journal record.
//! The cluster must therefore lose nothing.
//!
//! The rows that a corrupt byte affects depend on the table's file format. So each candidate is
//! first tried on a duplicate of the disk, and the production table code reports which rows it
//! cannot read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use pawl_cluster::limits::Sizes;
use pawl_cluster::storage::{RowReader, StorageError, Table};
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::disk::{DirectoryKind, FileDamage, SimDisk};
use crate::Rng;

/// The length of a table key's prefix: the kind of row, and the id of its store. The id differs
/// between copies, so it is stripped before rows are compared.
const STORE_PREFIX_BYTES: usize = 9;
const MAX_ATTEMPTS: usize = 16;

/// What has been damaged so far in a run.
#[derive(Debug, Default)]
pub(super) struct BitRot {
    /// For each damaged row, the only machine on which it may be damaged.
    rows: BTreeMap<Bytes, usize>,
    /// The journal files of which one copy has been damaged, by machine and name.
    journal_files: BTreeSet<(usize, String)>,
}

impl BitRot {
    /// Damages a table file, at an offset that affects no row that is already damaged on another
    /// machine. Returns the name of the fault, or `None` if it finds no such offset.
    pub fn damage_table(
        &mut self,
        machine: usize,
        disk: &SimDisk,
        rng: &mut Rng,
    ) -> Option<&'static str> {
        let mut files = disk.files(DirectoryKind::Table);
        files.retain(|name, _| name.ends_with(".rows"));

        // Most of a file's bytes are keys and small values, which are stored twice, so damage to
        // them makes no row unreadable. Usually insist on damage that does.
        let must_hit_rows = rng.random_ratio(2, 3);
        for _ in 0..MAX_ATTEMPTS {
            let (name, bytes) = files.iter().choose(rng)?;
            // Most of a small file is padding.
            let at = (0..bytes.len()).filter(|at| bytes[*at] != 0).choose(rng)?;
            let damage = *[
                FileDamage::BitFlip,
                FileDamage::BitFlip,
                FileDamage::ZeroPage,
                FileDamage::BadSector,
                FileDamage::Truncate,
            ]
            .choose(rng)?;

            let trial = disk.duplicate(0);
            trial.damage(DirectoryKind::Table, name, at, damage);
            let Some(rows) = damaged_rows(&trial) else { continue };
            if must_hit_rows && rows.is_empty() {
                continue;
            }
            if rows.iter().all(|row| self.rows.get(row).is_none_or(|owner| *owner == machine)) {
                self.rows.extend(rows.into_iter().map(|row| (row, machine)));
                disk.damage(DirectoryKind::Table, name, at, damage);
                let machines: BTreeSet<_> = self.rows.values().collect();
                return Some(if machines.len() > 1 {
                    "damage to the tables of several nodes"
                } else {
                    "damage to one table"
                });
            }
        }
        None
    }

    /// Damages either a journal file or its mirror, provided that the other has the same bytes
    /// durably. Each pair is damaged at most once.
    pub fn damage_journal(
        &mut self,
        machine: usize,
        disk: &SimDisk,
        rng: &mut Rng,
    ) -> Option<&'static str> {
        let files = disk.files(DirectoryKind::Journal);
        let mirrors = files
            .iter()
            .filter_map(|(name, bytes)| Some((name.strip_suffix(".mirror")?, name, bytes)));
        let (name, mirror_name, mirror) =
            mirrors.filter(|(name, ..)| files.contains_key(*name)).choose(rng)?;
        let at = (0..mirror.len()).choose(rng)?;

        // Skip a mirror that lags behind its file, because it may end in a torn frame.
        if files[name].strip_prefix(&mirror[..])?.iter().any(|byte| *byte != 0) {
            return None;
        }
        if !self.journal_files.insert((machine, name.into())) {
            return None;
        }

        match rng.random() {
            true => disk.damage(DirectoryKind::Journal, name, at, FileDamage::BitFlip),
            false => {
                let damage = *[
                    FileDamage::BitFlip,
                    FileDamage::ZeroPage,
                    FileDamage::BadSector,
                    FileDamage::Truncate,
                ]
                .choose(rng)?;
                disk.damage(DirectoryKind::Journal, mirror_name, at, damage);
            }
        }
        Some("damage to one copy of a journal")
    }

    /// Whether a machine's journal may depend on its mirror, which the node deletes on a full disk.
    pub fn has_damaged_journal(&self, machine: usize) -> bool {
        self.journal_files.iter().any(|(damaged, _)| *damaged == machine)
    }
}

/// Returns the keys of the rows that the table on `disk` cannot read, or `None` if the table has an
/// unreadable range, whose rows are unknown.
fn damaged_rows(disk: &SimDisk) -> Option<Vec<Bytes>> {
    let table = Table::open(disk.directory(DirectoryKind::Table), Sizes::default(), Arc::default());
    let table =
        table.now_or_never().expect("the duplicate disk has no latency").expect("the table opens");
    let errors = table.range(Bytes::new()..Bytes::from_static(&[0xFF])).filter_map(Result::err);
    let key = |error| match error {
        StorageError::Damaged(damage) if !damage.is_unreadable_range() => {
            Some(damage.key.slice(STORE_PREFIX_BYTES..))
        }
        _ => None,
    };
    errors.map(key).collect()
}
