//! The journal: the write-ahead log that Raft and all shard copies on a node share.
//!
//! It holds the node's identity, Raft's log and snapshot, and each copy's term, term history and
//! entries. A running node keeps all of that in memory or in the table, so the journal's records
//! are read back only at startup.
//!
//! ```text
//! N.segment     frames of records
//! N.snapshot    Raft's state as of the start of segment N
//! *.mirror      a second copy of each
//! ```
//!
//! # Appends
//!
//! [`Journal::append`] writes one checksummed frame and syncs it before the next is written. A
//! crash can therefore tear only the last frame, which was never acknowledged and is dropped at
//! startup. An invalid frame that is followed by a valid one cannot be a torn write. It is damage,
//! and is never skipped silently.
//!
//! # Checkpoints
//!
//! A checkpoint lets the journal remove its old segments:
//!
//! 1. The state machines start a new segment, and repeat in it all the state that is still needed
//!    from the earlier ones, except for the table's rows and Raft's snapshot. Those two are large,
//!    and are written in the background so that no commit waits for them.
//! 2. The table is flushed.
//! 3. [`JournalFiles::finish_checkpoint`] stores the snapshot, and then removes the old segments.
//!
//! Because the snapshot is written last, a valid `N.snapshot` proves that the segments before N are
//! obsolete, and a replay starts at the newest valid snapshot. After a crash during a checkpoint,
//! both the old and the new segment are replayed. That is harmless, since the checkpoint only
//! repeats state.
//!
//! # Mirrors
//!
//! Each frame is written to the mirror once it is durable in the segment. A commit does not wait
//! for the mirror, which is synced when the journal becomes idle. A replay takes each frame from
//! whichever file has it intact. The mirror thus also distinguishes a last frame that was damaged
//! after its sync from one that a crash tore: only the former can be in the mirror.
//!
//! Mirrors are the first thing to be removed when the disk is full. A later checkpoint recreates
//! them.
//!
//! A disk that acknowledges syncs without performing them can still lose the end of both files, and
//! leave no trace. So neither [shards](crate::replication) nor [Raft](crate::consensus) trust the
//! journal to be complete after a restart.
//!
//! # Files
//!
//! | module     | contents                                                           |
//! | ---------- | ------------------------------------------------------------------ |
//! | [`frame`]  | The byte format, and the scan that tells a torn write from damage. |
//! | [`pair`]   | A file and its mirror, and how one is repaired from the other.     |
//! | [`replay`] | Chooses and validates the files to read at startup.                |
//! | [`scrub`]  | Verifies the files of a running node.                              |

mod frame;
mod pair;
mod replay;
mod scrub;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use pawl_proto::{Frame, Record};

pub use replay::{OnGap, Replay};
pub use scrub::JournalScrub;

use self::pair::{FileKind, FilePair};
use super::directory::{none_if_damaged, remove_if_present, write_all};
use super::{Directory, File, Result, is_out_of_space, lock};
use crate::counters::Counters;

const FIRST_SEGMENT: u64 = 1;

/// The expected length and checksum of a file and its mirror, which the scrubber verifies.
#[derive(Clone, Debug, Default)]
struct FileDigest {
    length: u64,
    checksum: crc32fast::Hasher,
    /// False if the mirror was removed, or never written, because the disk was full.
    has_mirror: bool,
}

impl FileDigest {
    fn from_bytes(bytes: &[u8], has_mirror: bool) -> Self {
        let mut digest = Self { has_mirror, ..Self::default() };
        digest.extend(bytes);
        digest
    }

    fn extend(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        self.checksum.update(bytes);
    }
}

/// The sizes that decide when a checkpoint is due: what it would free, and what the last one cost.
/// Mirrors are not counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct JournalSize {
    /// All segments.
    pub segment_bytes: u64,
    /// The first frame of the current segment.
    pub checkpoint_bytes: u64,
    /// The snapshot.
    pub snapshot_bytes: u64,
}

/// The journal's files, shared between the writer and the background tasks.
pub struct JournalFiles {
    directory: Arc<dyn Directory>,
    digests: Mutex<BTreeMap<FilePair, FileDigest>>,
}

/// Appends to the journal. There is one writer per node.
pub struct Journal {
    files: Arc<JournalFiles>,
    segment: u64,
    /// `None` until the first append to the current segment.
    open: Option<OpenSegment>,
    padding_bytes: usize,
    checkpoint_bytes: u64,
}

struct OpenSegment {
    file: Arc<dyn File>,
    mirror: Option<Arc<dyn File>>,
    length: u64,
    /// The end of the zero padding. There is none left if this is not above `length`.
    padded_length: u64,
}

impl Journal {
    /// Fails if the journal has a format that this release cannot read. Changes nothing on disk.
    pub fn check_format(directory: &dyn Directory) -> Result<()> {
        FilePair::list(directory)?.into_iter().try_for_each(|pair| pair.check_format(directory))
    }

    /// Opens the journal for appending at the end of `replay`. First truncates any torn tail, and
    /// repairs damaged files from their mirrors.
    pub async fn open(
        directory: Arc<dyn Directory>,
        replay: &Replay,
        padding_bytes: usize,
        counters: &Counters,
    ) -> Result<Self> {
        let digests = replay.restore(directory.as_ref(), counters).await?;
        let last = digests.last().map_or(FIRST_SEGMENT, |(pair, _)| pair.number);
        let files = Arc::new(JournalFiles {
            directory,
            digests: Mutex::new(digests.into_iter().collect()),
        });

        // Never append to a segment of an older format. A new segment makes the older release
        // reject the directory, where it would otherwise skip the fields that it does not know.
        let segment = last + u64::from(replay.is_old_format());
        Ok(Self { files, segment, open: None, padding_bytes, checkpoint_bytes: 0 })
    }

    /// Returns a handle for the tasks that store snapshots and scrub.
    pub fn files(&self) -> Arc<JournalFiles> {
        self.files.clone()
    }

    /// Appends a frame atomically, and syncs it. If the disk is full, the caller can retry with the
    /// same frame.
    pub async fn append(&mut self, frame: &Frame) -> io::Result<()> {
        let pair = FilePair { number: self.segment, kind: FileKind::Segment };
        let directory = &self.files.directory;
        let open = match &mut self.open {
            Some(open) => open,
            none => none.insert(self.files.open_segment(pair).await?),
        };

        // On a full disk, remove all mirrors so that the retry has a chance.
        let bytes = frame::encode(self.segment, open.length, frame);
        if let Err(error) = open.write(&bytes, self.padding_bytes).await {
            if is_out_of_space(&error) {
                open.mirror = None;
                self.files.remove_mirrors()?;
            }
            return Err(error);
        }

        // The frame is durable. Copy it to the mirror, without a sync.
        match open.mirror.as_ref().map(|mirror| mirror.write(open.length, &bytes)) {
            Some(Err(error)) if is_out_of_space(&error) => {
                open.mirror = None;
                remove_if_present(directory.as_ref(), &pair.names()[1])?;
            }
            Some(Err(error)) => return Err(error),
            Some(Ok(())) | None => {}
        }

        if open.length == 0 {
            self.checkpoint_bytes = bytes.len() as u64;
        }
        open.length += bytes.len() as u64;
        let mut digests = lock(&self.files.digests);
        let digest = digests.entry(pair).or_default();
        digest.extend(&bytes);
        digest.has_mirror = open.mirror.is_some();
        Ok(())
    }

    /// Closes the current segment, and trims its padding. The next append must be a checkpoint.
    pub async fn start_segment(&mut self) -> io::Result<()> {
        let last = self.open.as_ref().expect("a node appends its identity at startup");
        last.file.truncate(last.length)?;
        last.file.sync().await?;
        self.segment += 1;
        self.open = None;
        Ok(())
    }

    /// Returns the journal's current size.
    pub fn size(&self) -> JournalSize {
        let digests = lock(&self.files.digests);
        let bytes_of = |kind| {
            digests.iter().filter(|(pair, _)| pair.kind == kind).map(|(_, it)| it.length).sum()
        };
        JournalSize {
            segment_bytes: bytes_of(FileKind::Segment),
            checkpoint_bytes: self.checkpoint_bytes,
            snapshot_bytes: bytes_of(FileKind::Snapshot),
        }
    }
}

impl OpenSegment {
    /// Writes `bytes` at the end of the segment, and syncs the file.
    ///
    /// A sync takes half as long if the file has not grown, because no file system metadata has to
    /// be written. So the file is padded with zeros in advance, and small frames overwrite them.
    async fn write(&mut self, bytes: &[u8], padding_bytes: usize) -> io::Result<()> {
        self.file.write(self.length, bytes)?;
        let end = self.length + bytes.len() as u64;
        // Large frames would gain little from padding, and it would double the bytes written.
        if end > self.padded_length && bytes.len() <= padding_bytes / 16 {
            match self.file.write(end, &vec![0; padding_bytes]) {
                // The padding is optional. The frame fitted, and may be a delete that frees space.
                Err(error) if is_out_of_space(&error) => {}
                padded => padded?,
            }
            self.padded_length = end + padding_bytes as u64;
        }
        self.file.sync().await
    }
}

impl JournalFiles {
    /// Finishes the checkpoint at the start of the current segment: stores its snapshot, and
    /// removes the older segments. The table must already have flushed all the entries that the
    /// checkpoint omits.
    pub async fn finish_checkpoint(&self, snapshot: Record) -> io::Result<()> {
        let number = self.current().expect("the checkpoint has been appended").0.number;
        let pair = FilePair { number, kind: FileKind::Snapshot };
        let bytes = frame::encode(number, 0, &Frame { records: vec![snapshot] });
        let [file, mirror] = pair.names();
        write_all(self.directory.as_ref(), &file, &bytes).await?;
        let has_mirror = match write_all(self.directory.as_ref(), &mirror, &bytes).await {
            Err(error) if is_out_of_space(&error) => false,
            written => written.map(|()| true)?,
        };

        // The checkpoint is about to become the only record of the state that it repeats, so its
        // mirror must be durable before the old segments are removed.
        self.sync_mirror().await?;
        self.directory.sync().await?;

        let mut digests = lock(&self.digests);
        digests.retain(|old, _| old.number >= number);
        digests.insert(pair, FileDigest::from_bytes(&bytes, has_mirror));
        drop(digests);
        let mut obsolete =
            FilePair::list(self.directory.as_ref())?.into_iter().filter(|old| old.number < number);
        obsolete.try_for_each(|old| old.remove(self.directory.as_ref()))
    }

    /// Returns the current segment's number and length, which change with every append.
    pub fn position(&self) -> (u64, u64) {
        self.current().map_or((0, 0), |(pair, digest)| (pair.number, digest.length))
    }

    /// Makes the current segment's mirror durable.
    pub async fn sync_mirror(&self) -> io::Result<()> {
        let Some((pair, _)) = self.current() else { return Ok(()) };
        match none_if_damaged(self.directory.open(&pair.names()[1]))? {
            Some(mirror) => mirror.sync().await,
            None => Ok(()),
        }
    }

    /// The free space on the journal's disk.
    pub fn free_bytes(&self) -> io::Result<u64> {
        self.directory.free_bytes()
    }

    fn current(&self) -> Option<(FilePair, FileDigest)> {
        lock(&self.digests).last_key_value().map(|(pair, digest)| (*pair, digest.clone()))
    }

    async fn open_segment(&self, pair: FilePair) -> io::Result<OpenSegment> {
        let digest =
            lock(&self.digests).get(&pair).cloned().unwrap_or(FileDigest::from_bytes(&[], true));
        let [file, mirror] = pair.names();
        let file = self.directory.create(&file)?;
        let mirror = match digest.has_mirror.then(|| self.directory.create(&mirror)) {
            Some(Err(error)) if is_out_of_space(&error) => None,
            mirror => mirror.transpose()?,
        };
        self.directory.sync().await?;
        Ok(OpenSegment { file, mirror, length: digest.length, padded_length: digest.length })
    }

    /// Removes all mirrors, to make space for frames that may contain deletes. The scrubber later
    /// requests a checkpoint, which recreates them.
    fn remove_mirrors(&self) -> io::Result<()> {
        let mut digests = lock(&self.digests);
        digests.values_mut().for_each(|digest| digest.has_mirror = false);
        digests
            .keys()
            .try_for_each(|pair| remove_if_present(self.directory.as_ref(), &pair.names()[1]))
    }
}
