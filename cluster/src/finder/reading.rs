//! Reads a lane's rows, and finds out which of them the index lacks.
//!
//! The table's rows may be newer than the point that the follower is coming to, and may change while
//! they are read. All of them are committed, and each later change is announced, so the follower can
//! even that out.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use pawl_proto::{Document, Stamp, StoreId, Stored};
use pawl_search::View;

use super::carried::Carried;
use crate::document::key;
use crate::limits::SEGMENT_DOCUMENTS;
use crate::storage::{self, Rows, Store, Table, decode};

/// A scan looks at this many times as much as it may find to index, before it pauses.
const SCAN_FACTOR: usize = 2;

/// Where a lane's rows are.
#[derive(Clone, Debug)]
pub(super) enum Source {
    Store(StoreId),
    Memory(Arc<BTreeMap<Bytes, Bytes>>),
}

/// The rows that have yet to be looked at.
#[derive(Debug, Default)]
pub(super) struct Cursor {
    /// All documents from this key on.
    pub scan_from: Option<Bytes>,
    pub keys: VecDeque<Bytes>,
    /// The rows of those keys, unless they have to be looked up in the source.
    pub carried: Option<Carried>,
}

/// Some rows in the order of their keys, each with its document unless that is deleted.
pub(super) struct Batch {
    rows: Vec<(Bytes, Option<Document>)>,
    /// The keys from and up to which these are all the documents that there are.
    range: Option<(Bytes, Option<Bytes>)>,
}

impl Cursor {
    pub fn is_done(&self) -> bool {
        self.scan_from.is_none() && self.keys.is_empty()
    }

    /// Whether the next batch comes from the source.
    pub fn needs_source(&self) -> bool {
        self.scan_from.is_some() || self.carried.is_none()
    }

    pub fn start_scan(&mut self) {
        // It begins after those keys were written, and so finds their changes too.
        *self = Self { scan_from: Some(key::documents().start), ..Self::default() };
    }

    /// Takes rows until they reach `bytes`. After a failure the same rows are still to be read.
    pub fn next(&mut self, source: &Source, table: &Table, bytes: usize) -> storage::Result<Batch> {
        let rows: &dyn Rows = match source {
            Source::Store(store) => &Store::new(table, *store),
            Source::Memory(rows) => &**rows,
        };
        match self.scan_from.clone() {
            Some(from) => self.scan(rows, from, SCAN_FACTOR * bytes),
            None => self.look_up(rows, bytes),
        }
    }

    fn scan(&mut self, table: &dyn Rows, from: Bytes, bytes: usize) -> storage::Result<Batch> {
        let (mut rows, mut read_bytes) = (Vec::new(), 0);
        let mut rest = None;
        for row in table.range(from.clone()..key::documents().end) {
            let (key, value) = row?;
            if read_bytes >= bytes || rows.len() >= SCAN_FACTOR * SEGMENT_DOCUMENTS {
                rest = Some(key);
                break;
            }
            read_bytes += value.len();
            rows.push((key, live(value)?));
        }
        self.scan_from.clone_from(&rest);
        Ok(Batch { rows, range: Some((from, rest)) })
    }

    fn look_up(&mut self, table: &dyn Rows, bytes: usize) -> storage::Result<Batch> {
        let table = self.carried.as_ref().map_or(table, |carried| carried.rows());
        let (mut rows, mut seen, mut read_bytes) = (Vec::new(), BTreeSet::new(), 0);
        let mut taken = 0;
        while read_bytes < bytes
            && rows.len() < SEGMENT_DOCUMENTS
            && let Some(key) = self.keys.get(taken)
        {
            taken += 1;
            if seen.insert(key.clone()) {
                let value = table.get(key)?;
                read_bytes += value.as_ref().map_or(0, Bytes::len);
                rows.push((key.clone(), value.map(live).transpose()?.flatten()));
            }
        }
        self.keys.drain(..taken);
        rows.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        Ok(Batch { rows, range: None })
    }
}

impl Batch {
    /// Hides in `view` what these rows have replaced, and returns those of them that it lacks, in
    /// the order of their writes.
    pub fn settle(self, view: &mut View) -> pawl_search::Result<Vec<Stored>> {
        let wanted =
            self.rows.iter().map(|(row, live)| (key::bare(row), live.as_ref().map(|it| it.stamp)));
        let mut wanted: Vec<(&[u8], Option<Stamp>)> = wanted.collect();
        match &self.range {
            Some((from, to)) => {
                let to = to.as_ref().map_or(Bound::Unbounded, |to| Bound::Excluded(key::bare(to)));
                view.update_range(key::bare(from), to, &mut wanted)?;
            }
            None => view.update(&mut wanted)?,
        }
        let lacking = self.rows.iter().zip(wanted).filter(|(_, (_, wanted))| wanted.is_some());
        let mut documents: Vec<Stored> =
            lacking.filter_map(|((row, live), _)| stored(row, live.clone()?)).collect();
        documents.sort_unstable_by_key(|document| document.seq_no);
        Ok(documents)
    }
}

fn live(value: Bytes) -> storage::Result<Option<Document>> {
    Ok(Some(decode::<Document>(value)?).filter(|document| document.source.is_some()))
}

fn stored(row: &[u8], document: Document) -> Option<Stored> {
    let (id, doc_type) = key::id_and_type(row)?;
    let Document { version, stamp: Stamp { term, seq_no }, source, routing, .. } = document;
    let (id, doc_type, ignored) = (id.into(), doc_type.into(), Vec::new());
    Some(Stored { doc_type, id, version, term, seq_no, routing, source: source?, ignored })
}
