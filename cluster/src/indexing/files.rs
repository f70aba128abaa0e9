//! Reads and writes the files of one copy's segments and checkpoint, which are named
//! `STORE-NUMBER`.
//!
//! No file is synced. Whatever is missing or damaged is rebuilt from the table.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use pawl_proto::StoreId;
use pawl_search::{
    ChunkedBytes, IndexCheckpoint, IndexSnapshot, LogCoverage, RandomAccessFile, Result, Segment,
    SegmentCache,
};
use tokio::sync::Notify;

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
    /// Smaller segments stay in memory.
    pub min_file_bytes: usize,
    pub client: Client,
    pub removal_pool: ThreadPool,
}

impl SearchStorage {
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
    pub segment: Segment,
    pub file: Option<Arc<SegmentFile>>,
}

/// The files that were found at startup.
pub(super) struct LoadedFiles {
    /// The intact segments, in the order of their first writes.
    pub segments: Vec<NewSegment>,
    pub checkpoint: Option<IndexCheckpoint>,
    /// No file has a higher number, not even one that is about to be removed.
    pub last_number: u64,
}

impl CopyFiles {
    /// Opens and verifies all of the copy's files. Segments that are damaged, or that have an
    /// earlier format, are removed.
    pub fn load(&self) -> Result<LoadedFiles> {
        let names = self.storage.blob_store.list()?;
        let listed = names.iter().filter_map(|name| parse_file_name(name));
        let numbers: BTreeSet<u64> =
            listed.filter(|(store, _)| Some(*store) == self.store).map(|(_, it)| it).collect();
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
        Ok(LoadedFiles {
            segments,
            checkpoint,
            last_number: numbers.last().copied().unwrap_or(CHECKPOINT_NUMBER),
        })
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
            Ok(segment) => return Some(NewSegment { segment, file: Some(file) }),
            Err(_) if Segment::is_outdated(&*file) => {}
            Err(error) => file.report_damage(&error.to_string()),
        }
        None
    }

    /// Whether a segment of this size should be written to a file, space permitting.
    pub fn needs_file(&self, bytes: usize) -> bool {
        self.store.is_some() && bytes >= self.storage.min_file_bytes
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
        bytes: &ChunkedBytes,
        priority: WritePriority,
    ) -> Result<std::result::Result<NewSegment, OutOfSpace>> {
        let size_bytes = bytes.size_bytes();
        let file: Arc<dyn RandomAccessFile> =
            match self.file_name(number).filter(|_| self.needs_file(size_bytes)) {
                None => Arc::new(bytes.to_contiguous()),
                Some(name) => {
                    let opened = self.write(&name, bytes, priority).and_then(|()| {
                        let unreadable = || "a search file could not be read back".into();
                        self.open(number, name, size_bytes).ok_or_else(unreadable)
                    });
                    let reason = match opened {
                        Ok(segment) => return Ok(Ok(segment)),
                        Err(reason) => reason,
                    };

                    let Some(reservation) = self.storage.space.reserve_memory(priority, size_bytes)
                    else {
                        return Ok(Err(OutOfSpace { bytes: size_bytes, reason }));
                    };
                    Arc::new(UnwrittenSegment {
                        bytes: bytes.to_contiguous(),
                        _reservation: reservation,
                    })
                }
            };
        Ok(Ok(NewSegment {
            segment: Segment::open(number, file, &self.storage.cache)?,
            file: None,
        }))
    }

    /// Writes a file if there is space. The error text may be shown to a client.
    fn write(
        &self,
        name: &str,
        bytes: &ChunkedBytes,
        priority: WritePriority,
    ) -> std::result::Result<(), String> {
        let Some(_reservation) = self.storage.space.reserve_disk(priority, bytes.size_bytes())
        else {
            return Err("the disk has no room for more search files".into());
        };
        let written = self.storage.blob_store.write(name, bytes);
        written.map_err(|error| format!("a search file could not be written: {error}"))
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
            self.write(&name, &IndexCheckpoint::encode(snapshot, coverage), WritePriority::Merge)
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

/// Removes every file that does not belong to one of `live_stores`.
pub(super) fn remove_orphans(blob_store: &dyn BlobStore, live_stores: &BTreeSet<StoreId>) {
    let is_live = |name: &String| {
        parse_file_name(name).is_some_and(|(store, _)| live_stores.contains(&store))
    };
    let names = blob_store.list().unwrap_or_default().into_iter();
    names.filter(|name| !is_live(name)).for_each(|name| drop(blob_store.remove(&name)));
}

fn file_name(store: StoreId, number: u64) -> String {
    format!("{store}-{number}")
}

fn parse_file_name(name: &str) -> Option<(StoreId, u64)> {
    let (store, number) = name.split_once('-')?;
    Some((StoreId(u64::from_str_radix(store, 16).ok()?), number.parse().ok()?))
}
