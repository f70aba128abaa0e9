//! The journal: the write-ahead log that Raft and all shard copies on a node share.
//!
//! ```text
//! N.segment     frames of records
//! N.snapshot    Raft's state as of the start of segment N
//! *.mirror      a second copy of each
//! ```
//!
//! # Checkpoints
//!
//! A new segment begins with a checkpoint, which repeats all that the earlier segments still mean,
//! except for the table's rows and Raft's snapshot. Those are written in the background, so that no
//! commit waits for them: first the table is flushed, and then the snapshot is stored. A whole
//! snapshot therefore shows that the earlier segments are obsolete, and a start reads from the
//! newest one on. Until then both the old and the new segment are replayed, which does no harm.
//!
//! # Mirrors
//!
//! Each frame is written to the mirror once it is durable in the segment. A commit does not wait
//! for the mirror, which is synced when the journal falls idle. A start takes each frame from
//! whichever file has it whole. That also tells a damaged last frame from one that a crash tore.
//!
//! A disk can still lose the end of both files without a trace, if it acknowledges syncs that it has
//! not done. So neither [shards](crate::shard) nor [Raft](crate::meta) trust a journal after a start.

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

/// What a pair of files should hold.
#[derive(Clone, Debug, Default)]
struct FileDigest {
    length: u64,
    checksum: crc32fast::Hasher,
    /// False if the mirror had to go, to make room.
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

/// What a checkpoint would free, and what the last one cost. Mirrors are not counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct JournalSize {
    /// All segments.
    pub segment_bytes: u64,
    /// The first frame of the current one.
    pub checkpoint_bytes: u64,
    /// The snapshot.
    pub snapshot_bytes: u64,
}

/// The journal's files, as background work sees them.
pub struct JournalFiles {
    directory: Arc<dyn Directory>,
    digests: Mutex<BTreeMap<FilePair, FileDigest>>,
}

/// The writing end.
pub struct Journal {
    files: Arc<JournalFiles>,
    segment: u64,
    /// Absent from the start of a segment until its first append.
    open: Option<OpenSegment>,
    padding_bytes: usize,
    checkpoint_bytes: u64,
}

struct OpenSegment {
    file: Arc<dyn File>,
    mirror: Option<Arc<dyn File>>,
    length: u64,
    /// Where the zeros end, if there are any left.
    padded_length: u64,
}

impl Journal {
    /// Refuses a journal that this release cannot read, and changes nothing.
    pub fn check_format(directory: &dyn Directory) -> Result<()> {
        FilePair::list(directory)?.into_iter().try_for_each(|pair| pair.check_format(directory))
    }

    /// Goes on from a replay, after cutting a torn tail and repairing what is damaged.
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
        // A segment of an older format ends at once. Its release then refuses the folder, rather
        // than skip the fields that it does not know.
        let segment = last + u64::from(replay.is_old_format());
        Ok(Self { files, segment, open: None, padding_bytes, checkpoint_bytes: 0 })
    }

    /// For the tasks that store snapshots and scrub.
    pub fn files(&self) -> Arc<JournalFiles> {
        self.files.clone()
    }

    /// Makes a frame durable, all or nothing. If there is no room, the same frame can be tried again.
    pub async fn append(&mut self, frame: &Frame) -> io::Result<()> {
        let (pair, directory) =
            (FilePair { number: self.segment, kind: FileKind::Segment }, &self.files.directory);
        let open = match &mut self.open {
            Some(open) => open,
            none => none.insert(self.files.open_segment(pair).await?),
        };
        let bytes = frame::encode(self.segment, open.length, frame);
        if let Err(error) = open.write(&bytes, self.padding_bytes).await {
            if is_out_of_space(&error) {
                open.mirror = None;
                self.files.remove_mirrors()?;
            }
            return Err(error);
        }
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

    /// Ends the segment. The next append must be a checkpoint.
    pub async fn start_segment(&mut self) -> io::Result<()> {
        let last = self.open.as_ref().expect("a node appends as it starts");
        last.file.truncate(last.length)?;
        last.file.sync().await?;
        (self.segment, self.open) = (self.segment + 1, None);
        Ok(())
    }

    /// How large it is now.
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
    /// A sync takes half as long when the file has not grown, since only its data must be written.
    /// So small frames go into zeros that were written ahead of them.
    async fn write(&mut self, bytes: &[u8], padding_bytes: usize) -> io::Result<()> {
        self.file.write(self.length, bytes)?;
        let end = self.length + bytes.len() as u64;
        // Large frames would gain little, and be written twice.
        if end > self.padded_length && bytes.len() <= padding_bytes / 16 {
            match self.file.write(end, &vec![0; padding_bytes]) {
                // The frame itself has found room, and may be a delete that makes more.
                Err(error) if is_out_of_space(&error) => {}
                padded => padded?,
            }
            self.padded_length = end + padding_bytes as u64;
        }
        self.file.sync().await
    }
}

impl JournalFiles {
    /// Ends the checkpoint that the current segment begins with: stores its snapshot, and removes
    /// the older segments. The table must have flushed all that the checkpoint leaves out.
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
        // The checkpoint is about to become the only record of what it repeats.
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

    /// Changes with every append.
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

    /// Makes room for frames that may be deletes. The scrubber has the mirrors made again.
    fn remove_mirrors(&self) -> io::Result<()> {
        let mut digests = lock(&self.digests);
        digests.values_mut().for_each(|digest| digest.has_mirror = false);
        digests
            .keys()
            .try_for_each(|pair| remove_if_present(self.directory.as_ref(), &pair.names()[1]))
    }
}
