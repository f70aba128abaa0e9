//! A file of the journal and its mirror.

use std::io;

use itertools::Itertools;

use super::frame::{self, SegmentScan};
use crate::storage::Result;
use crate::storage::directory::{
    Directory, PAGE_BYTES, is_out_of_space, none_if_damaged, read_all, remove_if_present, write_all,
};

const MIRROR_SUFFIX: &str = ".mirror";
/// The start of a file that is sure to hold its format.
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

/// Names two files that should have the same content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FilePair {
    pub number: u64,
    pub kind: FileKind,
}

/// What a pair was found to hold.
pub(super) struct PairContents {
    pub pair: FilePair,
    pub scan: SegmentScan,
    /// The pages in which each of the two files differs from that.
    bad_pages: [Vec<usize>; 2],
}

impl FilePair {
    /// Those of which a folder has either file, in order.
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

    /// The file, and then its mirror.
    pub fn names(self) -> [String; 2] {
        ["", MIRROR_SUFFIX]
            .map(|suffix| format!("{:012}{}{suffix}", self.number, self.kind.extension()))
    }

    /// Refuses a format that this release cannot read.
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

    /// Copies its files to names that the journal does not read.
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
    /// Whether the file itself lacks something that its mirror has. A mirror that is merely behind
    /// is the rule after a power cut.
    pub fn is_file_damaged(&self) -> bool {
        !self.bad_pages[0].is_empty()
    }

    /// Makes both files hold the whole frames and nothing else, durably. Even a sound file is
    /// synced: what a killed process left unsynced must be durable before anything builds on it.
    /// Returns whether there was room for the mirror.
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

    /// Sound pages are left alone, since each may hold the only copy of some frame.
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
