//! Reads a journal file together with its mirror, and repairs each from the other.

use std::io;

use itertools::Itertools;

use super::frame::{self, SegmentScan};
use crate::storage::Result;
use crate::storage::directory::{
    Directory, PAGE_BYTES, is_out_of_space, none_if_damaged, read_all, remove_if_present, write_all,
};

const MIRROR_SUFFIX: &str = ".mirror";
/// How much of a file is read to check its format. This always includes the header.
const FORMAT_CHECK_BYTES: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FileKind {
    Snapshot,
    Segment,
}

impl FileKind {
    fn extension(self) -> &'static str {
        match self {
            Self::Snapshot => ".snapshot",
            Self::Segment => ".segment",
        }
    }
}

/// Identifies a journal file and its mirror, which should have the same contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FilePair {
    pub number: u64,
    pub kind: FileKind,
}

/// The contents of a [`FilePair`], as recovered from both files.
pub(super) struct PairContents {
    pub pair: FilePair,
    pub scan: SegmentScan,
    /// For the file and for its mirror, the pages that differ from the recovered contents.
    bad_pages: [Vec<usize>; 2],
}

impl FilePair {
    /// Returns the pairs of which at least one file exists, in ascending order.
    pub fn list(directory: &dyn Directory) -> io::Result<Vec<Self>> {
        let parse = |name: &String| {
            let name = name.strip_suffix(MIRROR_SUFFIX).unwrap_or(name);
            [FileKind::Snapshot, FileKind::Segment].into_iter().find_map(|kind| {
                Some(Self { number: name.strip_suffix(kind.extension())?.parse().ok()?, kind })
            })
        };
        let mut pairs: Vec<Self> = directory.list()?.iter().filter_map(parse).collect();
        pairs.sort_unstable();
        pairs.dedup();
        Ok(pairs)
    }

    /// Returns the names of the file and of its mirror, in that order.
    pub fn names(self) -> [String; 2] {
        ["", MIRROR_SUFFIX]
            .map(|suffix| format!("{:012}{}{suffix}", self.number, self.kind.extension()))
    }

    /// Fails if either file has a format that this release cannot read.
    pub fn check_format(self, directory: &dyn Directory) -> Result<()> {
        for name in self.names() {
            let start = directory
                .open(&name)
                .and_then(|it| it.read(0, it.length()?.min(FORMAT_CHECK_BYTES) as usize));
            frame::format_of(&none_if_damaged(start)?.unwrap_or_default())?;
        }
        Ok(())
    }

    pub fn read(self, directory: &dyn Directory) -> Result<PairContents> {
        let [file, mirror] = self.names();
        let copies = [read_all(directory, &file)?, read_all(directory, &mirror)?];
        let scan = frame::scan(self.number, &copies)?;
        let bad_pages = copies.map(|found| {
            let mut found = found.chunks(PAGE_BYTES);
            let is_bad = |page: &[u8]| found.next().is_none_or(|found| !found.starts_with(page));
            scan.bytes.chunks(PAGE_BYTES).positions(is_bad).collect()
        });
        Ok(PairContents { pair: self, scan, bad_pages })
    }

    pub fn remove(self, directory: &dyn Directory) -> io::Result<()> {
        self.names().iter().try_for_each(|name| remove_if_present(directory, name))
    }

    /// Copies both files to `NAME.damaged-N`, which the journal ignores.
    pub async fn preserve_damaged(self, directory: &dyn Directory) -> io::Result<()> {
        let existing = directory.list()?;
        for name in self.names().into_iter().filter(|name| existing.contains(name)) {
            let mut names = (1..).map(|number| format!("{name}.damaged-{number}"));
            let copy = names.find(|it| !existing.contains(it)).expect("some number is free");
            write_all(directory, &copy, &read_all(directory, &name)?).await?;
        }
        directory.sync().await
    }
}

impl PairContents {
    /// Whether the main file lacks data that its mirror has. The reverse does not count as damage,
    /// since the mirror is normally behind after a power cut.
    pub fn is_file_damaged(&self) -> bool {
        !self.bad_pages[0].is_empty()
    }

    /// Makes both files contain exactly the recovered frames, and syncs them. Returns whether there
    /// was space for the mirror.
    ///
    /// An intact file is synced too: a killed process may have left frames unsynced, and they must
    /// be durable before the node acts on them.
    pub async fn restore(&self, directory: &dyn Directory) -> io::Result<bool> {
        let [file, mirror] = self.pair.names();
        self.restore_copy(directory, &file, &self.bad_pages[0]).await?;
        match self.restore_copy(directory, &mirror, &self.bad_pages[1]).await {
            Err(error) if is_out_of_space(&error) => {
                remove_if_present(directory, &mirror).map(|()| false)
            }
            restored => restored.map(|()| true),
        }
    }

    /// Rewrites only the given pages. A good page may hold the only copy of a frame, which a crash
    /// during a rewrite could destroy.
    async fn restore_copy(
        &self,
        directory: &dyn Directory,
        name: &str,
        pages: &[usize],
    ) -> io::Result<()> {
        let file = directory.create(name)?;
        for offset in pages.iter().map(|page| page * PAGE_BYTES) {
            let end = self.scan.bytes.len().min(offset + PAGE_BYTES);
            file.write(offset as u64, &self.scan.bytes[offset..end])?;
        }
        file.truncate(self.scan.bytes.len() as u64)?;
        file.sync().await
    }
}
