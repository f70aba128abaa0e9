//! The files of one copy's segments and of its bookmark, named `STORE-NUMBER`.
//!
//! They only spare a restart the work of indexing. None is synced, and one that is missing or
//! damaged is simply done without.

use std::collections::BTreeSet;
use std::sync::Arc;

use pawl_proto::StoreId;
use pawl_search::{Bookmark, Pieces, Reach, Result, Segment, View};

use crate::host::Shelf;

/// No segment has this number.
const BOOKMARK: u64 = 0;

#[derive(Clone)]
pub(super) struct Files {
    pub shelf: Arc<dyn Shelf>,
    /// Without one, segments stay in memory.
    pub store: Option<StoreId>,
    /// So do those that are smaller than this.
    pub least_bytes: usize,
}

impl Files {
    /// The segments that are whole, in the order of their writes. Other files are removed.
    pub fn load(&self) -> Result<Vec<Segment>> {
        let mut segments = Vec::new();
        for (name, store, number) in list(self.shelf.as_ref())? {
            if Some(store) != self.store || number == BOOKMARK {
                continue;
            }
            // Checked through a mapping of its own, whose pages then need not stay in memory.
            let is_whole = self.shelf.read(&name).is_ok_and(|bytes| Segment::is_whole(&bytes));
            match is_whole.then(|| Segment::open(number, &self.shelf.read(&name)?)) {
                Some(Ok(segment)) => segments.push(segment),
                _ => {
                    tracing::warn!(
                        name,
                        "a search file is damaged or outdated, and will be made again"
                    );
                    self.shelf.remove(&name)?;
                }
            }
        }
        segments.sort_by_key(|segment| (segment.first_seq_no(), segment.name()));
        Ok(segments)
    }

    pub fn keep(&self, number: u64, bytes: Pieces) -> Result<Segment> {
        let Some(name) = self.name(number).filter(|_| bytes.size_bytes() >= self.least_bytes)
        else {
            return Segment::open(number, &bytes.joined());
        };
        self.shelf.write(&name, &bytes).inspect_err(|_| self.remove(number))?;
        Segment::open(number, &self.shelf.read(&name)?)
    }

    /// Whether a view is worth a bookmark. One with no file is quick to make again.
    pub fn has_any_of(&self, view: &View) -> bool {
        self.store.is_some() && view.largest_bytes() >= self.least_bytes.max(1)
    }

    pub fn bookmark(&self) -> Option<Bookmark> {
        Bookmark::read(&self.shelf.read(&self.name(BOOKMARK)?).ok()?)
    }

    /// If that fails, the next start takes longer.
    pub fn keep_bookmark(&self, view: &View, reach: Reach) {
        let bytes = Bookmark::write(view, reach, self.least_bytes);
        self.remove_bookmark();
        self.name(BOOKMARK).inspect(|name| drop(self.shelf.write(name, &bytes)));
    }

    pub fn remove_bookmark(&self) {
        self.remove(BOOKMARK);
    }

    /// A file that stays is found to be of no use at the next start.
    pub fn remove(&self, number: u64) {
        self.name(number).inspect(|name| drop(self.shelf.remove(name)));
    }

    fn name(&self, number: u64) -> Option<String> {
        self.store.map(|store| format!("{store}-{number}"))
    }
}

/// Removes the files of all stores but these.
pub(super) fn sweep(shelf: &dyn Shelf, kept: &BTreeSet<StoreId>) {
    let files = list(shelf).unwrap_or_default().into_iter();
    files
        .filter(|(_, store, _)| !kept.contains(store))
        .for_each(|(name, ..)| drop(shelf.remove(&name)));
}

fn list(shelf: &dyn Shelf) -> std::io::Result<Vec<(String, StoreId, u64)>> {
    let parse = |name: String| {
        let (store, number) = name.split_once('-')?;
        let (store, number) = (u64::from_str_radix(store, 16).ok()?, number.parse().ok()?);
        Some((name, StoreId(store), number))
    };
    Ok(shelf.list()?.into_iter().filter_map(parse).collect())
}
