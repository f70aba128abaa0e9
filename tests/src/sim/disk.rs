//! A disk that loses unsynced writes in a crash, and can be slow, full, failing or damaged.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use pawl_cluster::storage::{self, RowIter, Rows, Segments, StorageError, Table};
use pawl_proto::Change;
use rand::{RngExt, SeedableRng};

use super::shelf::SimShelf;
use crate::Rng;

#[derive(Debug, Default)]
struct File {
    bytes: Vec<u8>,
    synced: usize,
}

#[derive(Debug)]
struct Platter {
    files: BTreeMap<u64, File>,
    open: u64,
    rows: BTreeMap<Bytes, Bytes>,
    /// How to undo each change of the table since its last sync.
    undo: Vec<Change>,
    shelf: SimShelf,
    rng: Rng,
    max_latency_ms: u64,
    is_full: bool,
    fails_next_sync: bool,
    is_table_damaged: bool,
    unreadable_text: Option<&'static str>,
}

/// One node's disk. It outlives the node's crashes.
#[derive(Clone, Debug)]
pub struct Disk(Arc<Mutex<Platter>>);

impl Disk {
    /// An empty disk whose syncs take up to `max_latency_ms`, and now and then ten times that.
    pub fn new(seed: u64, max_latency_ms: u64) -> Self {
        Self(Arc::new(Mutex::new(Platter {
            files: BTreeMap::new(),
            open: 0,
            rows: BTreeMap::new(),
            undo: Vec::new(),
            shelf: SimShelf::new(seed),
            rng: Rng::seed_from_u64(seed),
            max_latency_ms,
            is_full: false,
            fails_next_sync: false,
            is_table_damaged: false,
            unreadable_text: None,
        })))
    }

    fn platter(&self) -> MutexGuard<'_, Platter> {
        self.0.lock().expect("nothing panics on the disk")
    }

    /// Its search files.
    pub fn shelf(&self) -> SimShelf {
        self.platter().shelf.clone()
    }

    /// How long the next operation takes.
    pub(super) fn latency(&self) -> Duration {
        let disk = &mut *self.platter();
        let factor = if disk.rng.random_ratio(1, 50) { 10 } else { 1 };
        Duration::from_millis(disk.rng.random_range(0..=disk.max_latency_ms * factor))
    }

    /// Loses the latest changes of the table, which a process buffers. With `power_fails`, the
    /// journal's unsynced bytes are cut short, zeroed or scrambled too, and some search files cut.
    pub fn crash(&self, power_fails: bool) {
        let disk = &mut *self.platter();
        if power_fails {
            disk.shelf.lose_power();
        }
        let kept = disk.rng.random_range(0..=disk.undo.len());
        for Change { key, value } in disk.undo.drain(kept..).rev() {
            put(&mut disk.rows, key, value);
        }
        for file in disk.files.values_mut().filter(|it| power_fails && it.synced < it.bytes.len()) {
            let at = disk.rng.random_range(file.synced..file.bytes.len());
            // What was written into padding leaves zeros where it is lost.
            let was_padded = at % 2 == 0;
            match disk.rng.random_range(0..4) {
                0 if was_padded => file.bytes[file.synced..].fill(0),
                1 if was_padded => file.bytes[at..].fill(0),
                2 if was_padded => file.bytes[file.synced..=at].fill(0),
                0 => file.bytes.truncate(file.synced),
                1 => file.bytes.truncate(at),
                2 => file.bytes[at] ^= 0xFF,
                _ => {}
            }
        }
    }

    pub(super) fn set_full(&self, is_full: bool) {
        self.platter().is_full = is_full;
        self.shelf().set_full(is_full);
    }

    pub(super) fn fail_next_sync(&self, fails: bool) {
        self.platter().fails_next_sync = fails;
    }

    /// Makes every read of the table fail its checksum.
    pub(super) fn damage_table(&self) {
        self.platter().is_table_damaged = true;
    }

    /// Makes reads fail for just the rows whose values hold this text.
    pub fn fail_reads_of_rows_with(&self, text: Option<&'static str>) {
        self.platter().unreadable_text = text;
    }

    fn check_row(&self, value: Bytes) -> storage::Result<Bytes> {
        match self.platter().unreadable_text {
            Some(text) if String::from_utf8_lossy(&value).contains(text) => {
                Err(StorageError::TableDamaged("a simulated row is damaged".into()))
            }
            _ => Ok(value),
        }
    }

    /// Flips a bit early in the journal, if there is enough after it to show that it is no torn
    /// tail.
    pub(super) fn damage_journal(&self) -> bool {
        let disk = &mut *self.platter();
        let Some(file) = disk.files.values_mut().next().filter(|file| file.synced > 1000) else {
            return false;
        };
        let first_frame_bytes =
            u32::from_le_bytes([12, 13, 14, 15].map(|at| file.bytes[at])) as usize;
        if file.synced <= 24 + first_frame_bytes {
            return false;
        }
        file.bytes[disk.rng.random_range(0..24 + first_frame_bytes)] ^= 1;
        true
    }

    pub(super) fn wipe_table(&self) {
        let disk = &mut *self.platter();
        (disk.rows, disk.undo, disk.is_table_damaged) = (BTreeMap::new(), Vec::new(), false);
    }

    pub(super) fn wipe(&self) {
        self.wipe_table();
        self.platter().files.clear();
    }

    /// The summary and rows of each store that has rows, without the store's id.
    pub(super) fn stores(&self) -> Vec<Vec<(Bytes, Bytes)>> {
        let mut stores: BTreeMap<Bytes, Vec<(Bytes, Bytes)>> = BTreeMap::new();
        for (key, value) in &self.platter().rows {
            stores.entry(key.slice(1..9)).or_default().push((key.slice(9..), value.clone()));
        }
        stores.into_values().filter(|rows| rows.len() > 1).collect()
    }

    /// Takes the time of a sync. One that fails may have written anything.
    async fn wait_for_sync(&self) -> io::Result<()> {
        let latency = self.latency();
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        match std::mem::take(&mut self.platter().fails_next_sync) {
            true => Err(io::Error::other("the simulated sync failed")),
            false => Ok(()),
        }
    }

    fn readable(&self) -> storage::Result<MutexGuard<'_, Platter>> {
        let damaged = || StorageError::TableDamaged("a simulated checksum does not match".into());
        Some(self.platter()).filter(|disk| !disk.is_table_damaged).ok_or_else(damaged)
    }
}

fn put(rows: &mut BTreeMap<Bytes, Bytes>, key: Bytes, value: Option<Bytes>) -> Option<Bytes> {
    match value {
        Some(value) => rows.insert(key, value),
        None => rows.remove(&key),
    }
}

impl Segments for Disk {
    fn list(&self) -> io::Result<Vec<u64>> {
        Ok(self.platter().files.keys().copied().collect())
    }

    fn read(&self, number: u64) -> io::Result<Vec<u8>> {
        Ok(self.platter().files.get(&number).ok_or(io::ErrorKind::NotFound)?.bytes.clone())
    }

    fn open(&mut self, number: u64, length: u64) -> io::Result<()> {
        let mut disk = self.platter();
        disk.open = number;
        let file = disk.files.entry(number).or_default();
        file.bytes.truncate(length as usize);
        file.synced = file.bytes.len();
        Ok(())
    }

    fn append<'a>(&'a mut self, bytes: &'a [u8]) -> BoxFuture<'a, io::Result<()>> {
        async move {
            let open = self.platter().open;
            self.platter().files.entry(open).or_default().bytes.extend(bytes);
            self.wait_for_sync().await?;
            self.platter().files.entry(open).and_modify(|file| file.synced = file.bytes.len());
            Ok(())
        }
        .boxed()
    }

    fn remove(&mut self, number: u64) -> io::Result<()> {
        self.platter().files.remove(&number).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(if self.platter().is_full { 0 } else { u64::MAX })
    }
}

impl Rows for Disk {
    fn get(&self, key: &[u8]) -> storage::Result<Option<Bytes>> {
        let value = self.readable()?.rows.get(key).cloned();
        value.map(|value| self.check_row(value)).transpose()
    }

    fn range(&self, keys: Range<Bytes>) -> RowIter<'_> {
        let rows: Vec<_> = match self.readable() {
            Ok(disk) => Rows::range(&disk.rows, keys).collect(),
            Err(error) => vec![Err(error)],
        };
        Box::new(
            rows.into_iter()
                .map(|row| row.and_then(|(key, value)| Ok((key, self.check_row(value)?)))),
        )
    }
}

impl Table for Disk {
    fn write(&self, changes: Vec<Change>) -> storage::Result<()> {
        let disk = &mut *self.platter();
        for Change { key, value } in changes {
            let value = put(&mut disk.rows, key.clone(), value);
            disk.undo.push(Change { key, value });
        }
        Ok(())
    }

    fn discard(&self, keys: Range<Bytes>) -> storage::Result<()> {
        let keys = self.range(keys).map(|row| Ok(Change { key: row?.0, value: None }));
        Table::write(self, keys.collect::<storage::Result<_>>()?)
    }

    fn sync(&self) -> BoxFuture<'_, storage::Result<()>> {
        async {
            self.wait_for_sync().await?;
            self.platter().undo.clear();
            Ok(())
        }
        .boxed()
    }
}
