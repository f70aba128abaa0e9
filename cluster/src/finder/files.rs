//! The files of one copy's segments, named `STORE-NUMBER`.
//!
//! They only spare a restart the work of indexing. None is synced, and one that is missing or
//! damaged is simply done without.

use std::collections::BTreeSet;
use std::sync::Arc;

use pawl_proto::StoreId;
use pawl_search::{OwnedBytes, Result, Segment};

use crate::host::Shelf;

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
            if Some(store) != self.store {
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

    pub fn keep(&self, number: u64, bytes: Vec<u8>) -> Result<Segment> {
        let Some(name) = self.name(number).filter(|_| bytes.len() >= self.least_bytes) else {
            return Segment::open(number, &OwnedBytes::new(bytes));
        };
        self.shelf.write(&name, &bytes).inspect_err(|_| self.remove(number))?;
        Segment::open(number, &self.shelf.read(&name)?)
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
