//! The files of one copy's segments and of its bookmark, named `STORE-NUMBER`.
//!
//! None is synced. Whatever is missing or damaged is made again from the table.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use pawl_proto::StoreId;
use pawl_search::{Bookmark, Cache, File, Pieces, Reach, Result, Segment, View};
use tokio::sync::Notify;

use super::pool::Pool;
use super::segment_file::{SegmentFile, Unwritten};
use super::space::{NoRoom, Purpose, Space};
use crate::Client;
use crate::counters::Counter;
use crate::host::Shelf;

/// No segment has this number.
const BOOKMARK: u64 = 0;

/// What the search files of all copies on a node share.
pub(super) struct FileStore {
    pub shelf: Arc<dyn Shelf>,
    pub space: Space,
    pub cache: Cache,
    /// Smaller segments stay in memory.
    pub least_bytes: usize,
    pub client: Client,
    pub removing: Pool,
}

impl FileStore {
    pub fn report_damage(&self, name: &str, reason: &str) {
        tracing::warn!(name, reason, "a search file is damaged, and will be made again");
        self.client.counters().count(Counter::SearchFilesDamaged);
    }

    /// The bytes of a store's bookmark, if it has one.
    pub fn read_bookmark(&self, store: StoreId) -> io::Result<Option<Vec<u8>>> {
        match self.shelf.read(&name(store, BOOKMARK)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }
}

#[derive(Clone)]
pub(super) struct Files {
    pub all: Arc<FileStore>,
    /// Without one, segments stay in memory.
    pub store: Option<StoreId>,
    pub on_damage: Arc<Notify>,
}

/// A segment that is in no view yet.
pub(super) struct NewSegment {
    pub segment: Segment,
    pub file: Option<Arc<SegmentFile>>,
}

/// What a start finds.
pub(super) struct Loaded {
    /// Those that are whole, in the order of their writes.
    pub segments: Vec<NewSegment>,
    pub bookmark: Option<Bookmark>,
    /// No file has a higher number, not even one that is about to be removed.
    pub last_name: u64,
}

impl Files {
    /// Verifies every file. Those that are damaged, or of an earlier format, are removed.
    pub fn load(&self) -> Result<Loaded> {
        let names = self.all.shelf.list()?;
        let listed = names.iter().filter_map(|name| parse(name));
        let numbers: BTreeSet<u64> =
            listed.filter(|(store, _)| Some(*store) == self.store).map(|(_, it)| it).collect();
        let mut segments: Vec<NewSegment> =
            numbers.range(BOOKMARK + 1..).filter_map(|it| self.load_segment(*it)).collect();
        segments.sort_by_key(|it| (it.segment.first_seq_no(), it.segment.name()));
        let bookmark = self.read_bookmark().unwrap_or_else(|_| {
            self.report_damaged_bookmark();
            None
        });
        let missing = bookmark.iter().flat_map(Bookmark::files).filter(|it| !numbers.contains(it));
        for name in missing.filter_map(|number| self.name(number)) {
            self.all.report_damage(&name, "it is missing");
        }
        Ok(Loaded { segments, bookmark, last_name: numbers.last().copied().unwrap_or(BOOKMARK) })
    }

    fn load_segment(&self, number: u64) -> Option<NewSegment> {
        let name = self.name(number)?;
        // A file with no size fails to open, and is reported then.
        let size_bytes = self.all.shelf.size_bytes(&name).unwrap_or(0);
        let loaded = self.open(number, name, size_bytes)?;
        loaded.segment.verify_all().ok()?;
        loaded.file.as_ref()?.set_kept(true);
        Some(loaded)
    }

    /// A file that does not open is removed.
    fn open(&self, number: u64, name: String, size_bytes: usize) -> Option<NewSegment> {
        let file = Arc::new(SegmentFile::new(name, size_bytes, self));
        match Segment::open(number, file.clone(), &self.all.cache) {
            Ok(segment) => return Some(NewSegment { segment, file: Some(file) }),
            Err(_) if Segment::is_outdated(&*file) => {}
            Err(error) => file.report_damage(&error.to_string()),
        }
        None
    }

    /// Whether a segment of this size is written to a file, if there is room.
    pub fn needs_file(&self, bytes: usize) -> bool {
        self.store.is_some() && bytes >= self.all.least_bytes
    }

    /// Whether a segment is in memory only for lack of room.
    pub fn is_unwritten(&self, segment: &Segment) -> bool {
        segment.is_in_memory() && self.needs_file(segment.size_bytes())
    }

    /// Opens a new segment: in a file if it needs one and there is room, and else in memory.
    pub fn keep(
        &self,
        number: u64,
        bytes: &Pieces,
        purpose: Purpose,
    ) -> Result<std::result::Result<NewSegment, NoRoom>> {
        let size_bytes = bytes.size_bytes();
        let file: Arc<dyn File> = match self.name(number).filter(|_| self.needs_file(size_bytes)) {
            None => Arc::new(bytes.joined()),
            Some(name) => {
                let opened = self.write(&name, bytes, purpose).and_then(|()| {
                    let unreadable = || "a search file could not be read back".into();
                    self.open(number, name, size_bytes).ok_or_else(unreadable)
                });
                let reason = match opened {
                    Ok(segment) => return Ok(Ok(segment)),
                    Err(reason) => reason,
                };
                let Some(reservation) = self.all.space.reserve_memory(purpose, size_bytes) else {
                    return Ok(Err(NoRoom { bytes: size_bytes, reason }));
                };
                Arc::new(Unwritten { bytes: bytes.joined(), _reservation: reservation })
            }
        };
        Ok(Ok(NewSegment { segment: Segment::open(number, file, &self.all.cache)?, file: None }))
    }

    /// The error is for a client to read.
    fn write(
        &self,
        name: &str,
        bytes: &Pieces,
        purpose: Purpose,
    ) -> std::result::Result<(), String> {
        let Some(_reservation) = self.all.space.reserve_disk(purpose, bytes.size_bytes()) else {
            return Err("the disk has no room for more search files".into());
        };
        let written = self.all.shelf.write(name, bytes);
        written.map_err(|error| format!("a search file could not be written: {error}"))
    }

    fn read_bookmark(&self) -> Result<Option<Bookmark>> {
        let Some(store) = self.store else { return Ok(None) };
        self.all.read_bookmark(store)?.map_or(Ok(None), |bytes| Bookmark::read(&bytes))
    }

    pub fn report_damaged_bookmark(&self) {
        let reason = "the bookmark cannot be read, or fails its checksum";
        self.name(BOOKMARK).inspect(|name| self.all.report_damage(name, reason));
    }

    /// Removes the bookmark, and returns whether it could write the new one.
    pub fn replace_bookmark(&self, view: &View, reach: Reach) -> bool {
        self.remove_bookmark();
        let write = |name: String| self.write(&name, &Bookmark::write(view, reach), Purpose::Merge);
        self.all.space.has_room(Purpose::Merge, 0)
            && !view.segments().any(|segment| self.is_unwritten(segment))
            && self.name(BOOKMARK).is_some_and(|name| write(name).is_ok())
    }

    /// One that stays is found to be of no use at the next start.
    pub fn remove_bookmark(&self) {
        self.name(BOOKMARK).inspect(|name| drop(self.all.shelf.remove(name)));
    }

    fn name(&self, number: u64) -> Option<String> {
        self.store.map(|store| name(store, number))
    }
}

/// Removes all files but those of these stores.
pub(super) fn sweep(shelf: &dyn Shelf, kept: &BTreeSet<StoreId>) {
    let is_kept = |name: &String| parse(name).is_some_and(|(store, _)| kept.contains(&store));
    let names = shelf.list().unwrap_or_default().into_iter();
    names.filter(|name| !is_kept(name)).for_each(|name| drop(shelf.remove(&name)));
}

fn name(store: StoreId, number: u64) -> String {
    format!("{store}-{number}")
}

fn parse(name: &str) -> Option<(StoreId, u64)> {
    let (store, number) = name.split_once('-')?;
    Some((StoreId(u64::from_str_radix(store, 16).ok()?), number.parse().ok()?))
}
