//! A file of the journal and its mirror.

use std::io;

use itertools::Itertools;

use super::frame::{self, Scan};
use crate::storage::folder::{PAGE_BYTES, read_all, remove_if_present, unless_damaged, write_all};
use crate::storage::{Folder, Result, is_out_of_space};

const MIRROR: &str = ".mirror";
/// The start of a file that is sure to hold its format.
const STAMP_BYTES: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Snapshot,
    Segment,
}

impl Kind {
    fn extension(self) -> &'static str {
        match self {
            Self::Snapshot => ".snapshot",
            Self::Segment => ".segment",
        }
    }
}

/// Names two files that should have the same content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pair {
    pub number: u64,
    pub kind: Kind,
}

/// What a pair was found to hold.
pub(super) struct Contents {
    pub pair: Pair,
    pub scan: Scan,
    /// The pages in which each of the two files differs from that.
    wrong_pages: [Vec<usize>; 2],
}

impl Pair {
    /// Those of which a folder has either file, in order.
    pub fn all(folder: &dyn Folder) -> io::Result<Vec<Self>> {
        let parse = |name: &String| {
            let name = name.strip_suffix(MIRROR).unwrap_or(name);
            [Kind::Snapshot, Kind::Segment].into_iter().find_map(|kind| {
                Some(Self { number: name.strip_suffix(kind.extension())?.parse().ok()?, kind })
            })
        };
        let mut pairs: Vec<Self> = folder.list()?.iter().filter_map(parse).collect();
        pairs.sort_unstable();
        pairs.dedup();
        Ok(pairs)
    }

    /// The file, and then its mirror.
    pub fn names(self) -> [String; 2] {
        ["", MIRROR].map(|ending| format!("{:012}{}{ending}", self.number, self.kind.extension()))
    }

    /// Refuses a format that this release cannot read.
    pub fn check_format(self, folder: &dyn Folder) -> Result<()> {
        for name in self.names() {
            let start = folder
                .open(&name)
                .and_then(|it| it.read(0, it.length()?.min(STAMP_BYTES) as usize));
            frame::format_of(&unless_damaged(start)?.unwrap_or_default())?;
        }
        Ok(())
    }

    pub fn read(self, folder: &dyn Folder) -> Result<Contents> {
        let [file, mirror] = self.names();
        let copies = [read_all(folder, &file)?, read_all(folder, &mirror)?];
        let scan = frame::scan(self.number, &copies)?;
        let wrong_pages = copies.map(|found| {
            let mut found = found.chunks(PAGE_BYTES);
            let is_wrong = |page: &[u8]| found.next().is_none_or(|found| !found.starts_with(page));
            scan.bytes.chunks(PAGE_BYTES).positions(is_wrong).collect()
        });
        Ok(Contents { pair: self, scan, wrong_pages })
    }

    pub fn remove(self, folder: &dyn Folder) -> io::Result<()> {
        self.names().iter().try_for_each(|name| remove_if_present(folder, name))
    }

    /// Copies its files to names that the journal does not read.
    pub async fn keep_copy(self, folder: &dyn Folder) -> io::Result<()> {
        let taken = folder.list()?;
        for name in self.names().into_iter().filter(|name| taken.contains(name)) {
            let mut names = (1..).map(|number| format!("{name}.damaged-{number}"));
            let copy = names.find(|it| !taken.contains(it)).expect("some number is free");
            write_all(folder, &copy, &read_all(folder, &name)?).await?;
        }
        folder.sync().await
    }
}

impl Contents {
    /// Whether the file itself lacks something that its mirror has. A mirror that is merely behind
    /// is the rule after a power cut.
    pub fn is_file_damaged(&self) -> bool {
        !self.wrong_pages[0].is_empty()
    }

    /// Makes both files hold the whole frames and nothing else, durably. Even a sound file is
    /// synced: what a killed process left unsynced must be durable before anything builds on it.
    /// Returns whether there was room for the mirror.
    pub async fn restore(&self, folder: &dyn Folder) -> io::Result<bool> {
        let [file, mirror] = self.pair.names();
        self.restore_copy(folder, &file, &self.wrong_pages[0]).await?;
        match self.restore_copy(folder, &mirror, &self.wrong_pages[1]).await {
            Err(error) if is_out_of_space(&error) => {
                remove_if_present(folder, &mirror).map(|()| false)
            }
            restored => restored.map(|()| true),
        }
    }

    /// Sound pages are left alone, since each may hold the only copy of some frame.
    async fn restore_copy(
        &self,
        folder: &dyn Folder,
        name: &str,
        pages: &[usize],
    ) -> io::Result<()> {
        let file = folder.create(name)?;
        for offset in pages.iter().map(|page| page * PAGE_BYTES) {
            let end = self.scan.bytes.len().min(offset + PAGE_BYTES);
            file.write(offset as u64, &self.scan.bytes[offset..end])?;
        }
        file.truncate(self.scan.bytes.len() as u64)?;
        file.sync().await
    }
}
