//! Reads and writes the files of one copy's segments and checkpoint, which are named
//! `STORE-NUMBER`.
//!
//! No file is synced. Whatever is missing or damaged is rebuilt from the table.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use pawl_proto::StoreId;
use pawl_search::{
    ChunkedBytes, IndexCheckpoint, IndexSnapshot, LogCoverage, RandomAccessFile, Result, Segment,
    SegmentCache,
};
use tokio::sync::Notify;

use super::chunk_files::ChunkFiles;
use super::pool::ThreadPool;
use super::segment_file::{SegmentFile, UnwrittenSegment};
use super::space::{OutOfSpace, SpaceTracker, WritePriority};
use crate::client::Client;
use crate::counters::Counter;
use crate::host::BlobStore;

/// The number in the checkpoint's file name. Segment numbers start above it.
const CHECKPOINT_NUMBER: u64 = 0;

/// The resources that the search files of all copies on a node share.
pub(super) struct SearchStorage {
    pub blob_store: Arc<dyn BlobStore>,
    pub space: SpaceTracker,
    pub cache: SegmentCache,
    pub client: Client,
    removal_pool: ThreadPool,
    /// The numbers of the files that were there at startup, until their copy has loaded them.
    found: Mutex<BTreeMap<StoreId, BTreeSet<u64>>>,
    /// The number of the node's latest segment.
    last_number: AtomicU64,
}

impl SearchStorage {
    /// Lists the files, and removes every one that does not belong to one of `live_stores`.
    pub fn open(
        blob_store: Arc<dyn BlobStore>,
        live_stores: &BTreeSet<StoreId>,
        client: Client,
        removal_pool: ThreadPool,
    ) -> Self {
        let mut found: BTreeMap<StoreId, BTreeSet<u64>> = BTreeMap::new();
        for name in blob_store.list().unwrap_or_default() {
            match parse_file_name(&name).filter(|(store, _)| live_stores.contains(store)) {
                Some((store, number)) => drop(found.entry(store).or_default().insert(number)),
                None => drop(blob_store.remove(&name)),
            }
        }
        let last_number = found.values().flatten().copied().max().unwrap_or(CHECKPOINT_NUMBER);
        Self {
            space: SpaceTracker::new(blob_store.clone(), client.sizes()),
            blob_store,
            cache: SegmentCache::new(client.sizes().search_cache_bytes),
            client,
            removal_pool,
            found: found.into(),
            last_number: last_number.into(),
        }
    }

    pub fn next_segment_number(&self) -> u64 {
        self.last_number.fetch_add(1, Relaxed) + 1
    }

    /// Keeps new segments from getting the names of those in `snapshot`.
    pub fn reserve_names(&self, snapshot: &IndexSnapshot) {
        self.last_number.fetch_max(snapshot.segment_names().max().unwrap_or(0), Relaxed);
    }

    /// Writes a file if there is space. The error text may be shown to a client.
    pub fn write(
        &self,
        name: &str,
        bytes: ChunkedBytes,
        priority: WritePriority,
    ) -> std::result::Result<(), String> {
        // Chunks that are on disk already free their space as they are copied.
        let needed_bytes = if bytes.is_in_memory() { bytes.size_bytes() } else { 0 };
        let Some(_reservation) = self.space.reserve_disk(priority, needed_bytes) else {
            return Err("the disk has no room for more search files".into());
        };
        let written = self.blob_store.write(name, bytes);
        written.map_err(|error| format!("a search file could not be written: {error}"))
    }

    /// Removes a file on a pool thread, because the caller may be one that must not wait for the
    /// disk. If the removal fails, the next startup finds the file obsolete.
    pub fn remove_later(&self, name: String) {
        let blob_store = self.blob_store.clone();
        self.removal_pool.spawn(move || drop(blob_store.remove(&name)));
    }

    pub fn report_damage(&self, name: &str, reason: &str) {
        tracing::warn!(name, reason, "a search file is damaged, and will be rebuilt");
        self.client.counters().increment(Counter::SearchFilesDamaged);
    }

    /// Reads a store's encoded checkpoint, if it has one.
    pub fn read_checkpoint(&self, store: StoreId) -> io::Result<Option<Vec<u8>>> {
        match self.blob_store.read(&file_name(store, CHECKPOINT_NUMBER)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }
}

/// The search files of one copy.
#[derive(Clone)]
pub(super) struct CopyFiles {
    pub storage: Arc<SearchStorage>,
    /// If this is `None`, all segments stay in memory.
    pub store: Option<StoreId>,
    pub on_damage: Arc<Notify>,
}

/// A segment that has not been added to a snapshot yet.
pub(super) struct NewSegment {
    pub segment: Arc<Segment>,
    pub file: Option<Arc<SegmentFile>>,
}

/// The files that were found at startup.
pub(super) struct LoadedFiles {
    /// The intact segments, in the order of their first writes.
    pub segments: Vec<NewSegment>,
    pub checkpoint: Option<IndexCheckpoint>,
}

impl CopyFiles {
    /// Takes the numbers of the files that the copy had at startup, if any.
    pub fn take_found(&self) -> Option<BTreeSet<u64>> {
        self.storage.found.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.store?)
    }

    /// Opens and verifies the copy's files. Segments that are damaged, or that have an earlier
    /// format, are removed.
    pub fn load(&self, numbers: &BTreeSet<u64>) -> LoadedFiles {
        let mut segments: Vec<NewSegment> = numbers
            .range(CHECKPOINT_NUMBER + 1..)
            .filter_map(|it| self.load_segment(*it))
            .collect();
        segments.sort_by_key(|it| (it.segment.first_seq_no(), it.segment.name()));

        let checkpoint = self.read_checkpoint().unwrap_or_else(|_| {
            self.report_damaged_checkpoint();
            None
        });
        let missing = checkpoint
            .iter()
            .flat_map(IndexCheckpoint::segment_names)
            .filter(|it| !numbers.contains(it));
        for name in missing.filter_map(|number| self.file_name(number)) {
            self.storage.report_damage(&name, "it is missing");
        }
        LoadedFiles { segments, checkpoint }
    }

    fn load_segment(&self, number: u64) -> Option<NewSegment> {
        let name = self.file_name(number)?;
        // If the size cannot be read, opening the file fails, and the damage is reported there.
        let size_bytes = self.storage.blob_store.size_bytes(&name).unwrap_or(0);
        let loaded = self.open(number, name, size_bytes)?;
        loaded.segment.verify_all().ok()?;
        // Retain the file only once it is verified. On the early returns, dropping it removes it.
        loaded.file.as_ref()?.set_retained(true);
        Some(loaded)
    }

    /// Opens a segment's file. If that fails, the file is removed.
    fn open(&self, number: u64, name: String, size_bytes: usize) -> Option<NewSegment> {
        let file = Arc::new(SegmentFile::new(name, size_bytes, self));
        match Segment::open(number, file.clone(), &self.storage.cache) {
            Ok(segment) => return Some(NewSegment { segment: segment.into(), file: Some(file) }),
            Err(_) if Segment::is_outdated(&*file) => {}
            Err(error) => file.report_damage(&error.to_string()),
        }
        None
    }

    /// Whether a segment of this size should be written to a file, space permitting.
    pub fn needs_file(&self, bytes: usize) -> bool {
        self.store.is_some() && bytes >= self.storage.client.sizes().min_search_file_bytes
    }

    /// Returns temporary files for a new segment, if it is larger than `max_bytes`.
    pub fn chunk_files(
        &self,
        number: u64,
        bytes: usize,
        max_bytes: usize,
        priority: WritePriority,
    ) -> Option<Arc<ChunkFiles>> {
        (self.needs_file(bytes) && bytes > max_bytes)
            .then(|| ChunkFiles::new(self.storage.clone(), number, priority).into())
    }

    /// Whether a segment is in memory only because it could not be written to disk.
    pub fn is_unwritten(&self, segment: &Segment) -> bool {
        segment.is_in_memory() && self.needs_file(segment.size_bytes())
    }

    /// Stores and opens a new segment. A segment that needs a file is written to disk, and falls
    /// back to memory if that fails and its priority allows it. Other segments stay in memory.
    pub fn create_segment(
        &self,
        number: u64,
        mut bytes: ChunkedBytes,
        priority: WritePriority,
    ) -> Result<std::result::Result<NewSegment, OutOfSpace>> {
        let size_bytes = bytes.size_bytes();
        let file: Arc<dyn RandomAccessFile> =
            match self.file_name(number).filter(|_| self.needs_file(size_bytes)) {
                None => Arc::new(bytes.to_contiguous()?),
                Some(name) => {
                    let is_in_memory = bytes.is_in_memory();
                    let to_write =
                        if is_in_memory { bytes.clone() } else { std::mem::take(&mut bytes) };
                    let opened = self.storage.write(&name, to_write, priority).and_then(|()| {
                        let unreadable = || "a search file could not be read back".into();
                        self.open(number, name, size_bytes).ok_or_else(unreadable)
                    });
                    let reason = match opened {
                        Ok(segment) => return Ok(Ok(segment)),
                        Err(reason) => reason,
                    };

                    let reserve = || self.storage.space.reserve_memory(priority, size_bytes);
                    let Some(reservation) = is_in_memory.then(reserve).flatten() else {
                        return Ok(Err(OutOfSpace { bytes: size_bytes, reason }));
                    };
                    Arc::new(UnwrittenSegment {
                        bytes: bytes.to_contiguous()?,
                        _reservation: reservation,
                    })
                }
            };
        Ok(Ok(NewSegment {
            segment: Segment::open(number, file, &self.storage.cache)?.into(),
            file: None,
        }))
    }

    fn read_checkpoint(&self) -> Result<Option<IndexCheckpoint>> {
        let Some(store) = self.store else { return Ok(None) };
        self.storage
            .read_checkpoint(store)?
            .map_or(Ok(None), |bytes| IndexCheckpoint::decode(&bytes))
    }

    pub fn report_damaged_checkpoint(&self) {
        let reason = "the checkpoint cannot be read, or fails its checksum";
        self.file_name(CHECKPOINT_NUMBER).inspect(|name| self.storage.report_damage(name, reason));
    }

    /// Removes the old checkpoint, and returns whether a new one could be written.
    pub fn replace_checkpoint(&self, snapshot: &IndexSnapshot, coverage: LogCoverage) -> bool {
        self.remove_checkpoint();
        let write = |name: String| {
            self.storage.write(
                &name,
                IndexCheckpoint::encode(snapshot, coverage),
                WritePriority::Merge,
            )
        };
        self.storage.space.has_space(WritePriority::Merge, 0)
            && !snapshot.segments().any(|segment| self.is_unwritten(segment))
            && self.file_name(CHECKPOINT_NUMBER).is_some_and(|name| write(name).is_ok())
    }

    /// Removes the checkpoint. Errors are ignored, because the next startup validates any
    /// checkpoint that it finds.
    pub fn remove_checkpoint(&self) {
        self.file_name(CHECKPOINT_NUMBER)
            .inspect(|name| drop(self.storage.blob_store.remove(name)));
    }

    fn file_name(&self, number: u64) -> Option<String> {
        self.store.map(|store| file_name(store, number))
    }
}

fn file_name(store: StoreId, number: u64) -> String {
    format!("{store}-{number}")
}

fn parse_file_name(name: &str) -> Option<(StoreId, u64)> {
    let (store, number) = name.split_once('-')?;
    Some((StoreId(u64::from_str_radix(store, 16).ok()?), number.parse().ok()?))
}
