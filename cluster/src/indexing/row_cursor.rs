//! Reads a lane's rows, and finds out which of them the index lacks.
//!
//! The table's rows may be newer than the point that the follower is coming to, and may change while
//! they are read. All of them are committed, and each later change is announced, so the follower can
//! even that out.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use pawl_proto::{Document, Stamp, StoreId, StoredDocument};
use pawl_search::IndexSnapshot;

use super::buffered_rows::BufferedRows;
use crate::limits::SEARCH_SEGMENT_DOCUMENTS;
use crate::storage::{self, RowReader, Store, Table, decode, key};

/// A scan looks at this many times as much as it may find to index, before it pauses.
const SCAN_FACTOR: usize = 2;

/// Where a lane's rows are.
#[derive(Clone, Debug)]
pub(super) enum RowSource {
    Store(StoreId),
    Memory(Arc<BTreeMap<Bytes, Bytes>>),
}

/// The rows that have yet to be looked at.
#[derive(Debug, Default)]
pub(super) struct RowCursor {
    /// All documents from this key on.
    pub scan_from: Option<Bytes>,
    pub keys: VecDeque<Bytes>,
    /// The rows of those keys, unless they have to be looked up in the source.
    pub buffered_rows: Option<BufferedRows>,
}

/// Some rows in the order of their keys, each with its document unless that is deleted.
pub(super) struct RowBatch {
    rows: Vec<(Bytes, Option<Document>)>,
    /// The keys from and up to which these are all the documents that there are.
    range: Option<(Bytes, Option<Bytes>)>,
}

impl RowCursor {
    pub fn is_done(&self) -> bool {
        self.scan_from.is_none() && self.keys.is_empty()
    }

    /// Whether the next batch comes from the source.
    pub fn needs_source(&self) -> bool {
        self.scan_from.is_some() || self.buffered_rows.is_none()
    }

    pub fn start_scan(&mut self) {
        // It begins after those keys were written, and so finds their changes too.
        *self = Self { scan_from: Some(key::documents().start), ..Self::default() };
    }

    /// Takes rows until they reach `bytes`. After a failure the same rows are still to be read.
    pub fn next(
        &mut self,
        source: &RowSource,
        table: &Table,
        bytes: usize,
    ) -> storage::Result<RowBatch> {
        let rows: &dyn RowReader = match source {
            RowSource::Store(store) => &Store::new(table, *store),
            RowSource::Memory(rows) => &**rows,
        };
        match self.scan_from.clone() {
            Some(from) => self.scan(rows, from, SCAN_FACTOR * bytes),
            None => self.look_up(rows, bytes),
        }
    }

    fn scan(
        &mut self,
        table: &dyn RowReader,
        from: Bytes,
        bytes: usize,
    ) -> storage::Result<RowBatch> {
        let (mut rows, mut read_bytes) = (Vec::new(), 0);
        let mut rest = None;
        for row in table.range(from.clone()..key::documents().end) {
            let (key, value) = row?;
            if read_bytes >= bytes || rows.len() >= SCAN_FACTOR * SEARCH_SEGMENT_DOCUMENTS {
                rest = Some(key);
                break;
            }
            read_bytes += value.len();
            rows.push((key, decode_live(value)?));
        }
        self.scan_from.clone_from(&rest);
        Ok(RowBatch { rows, range: Some((from, rest)) })
    }

    fn look_up(&mut self, table: &dyn RowReader, bytes: usize) -> storage::Result<RowBatch> {
        let table = self.buffered_rows.as_ref().map_or(table, |buffered_rows| buffered_rows.rows());
        let (mut rows, mut seen, mut read_bytes) = (Vec::new(), BTreeSet::new(), 0);
        let mut taken = 0;
        while read_bytes < bytes
            && rows.len() < SEARCH_SEGMENT_DOCUMENTS
            && let Some(key) = self.keys.get(taken)
        {
            taken += 1;
            if seen.insert(key.clone()) {
                let value = table.get(key)?;
                read_bytes += value.as_ref().map_or(0, Bytes::len);
                rows.push((key.clone(), value.map(decode_live).transpose()?.flatten()));
            }
        }
        self.keys.drain(..taken);
        rows.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        Ok(RowBatch { rows, range: None })
    }
}

impl RowBatch {
    /// Hides in `snapshot` what these rows have replaced, and returns those of them that it lacks, in
    /// the order of their writes.
    pub fn reconcile(
        self,
        snapshot: &mut IndexSnapshot,
    ) -> pawl_search::Result<Vec<StoredDocument>> {
        let expected = self
            .rows
            .iter()
            .map(|(row, live)| (key::without_prefix(row), live.as_ref().map(|it| it.stamp)));
        let mut expected: Vec<(&[u8], Option<Stamp>)> = expected.collect();
        match &self.range {
            Some((from, to)) => {
                let to = to
                    .as_ref()
                    .map_or(Bound::Unbounded, |to| Bound::Excluded(key::without_prefix(to)));
                snapshot.update_range(key::without_prefix(from), to, &mut expected)?;
            }
            None => snapshot.update(&mut expected)?,
        }
        let missing =
            self.rows.iter().zip(expected).filter(|(_, (_, expected))| expected.is_some());
        let mut documents: Vec<StoredDocument> =
            missing.filter_map(|((row, live), _)| to_stored_document(row, live.clone()?)).collect();
        documents.sort_unstable_by_key(|document| document.seq_no);
        Ok(documents)
    }
}

fn decode_live(value: Bytes) -> storage::Result<Option<Document>> {
    Ok(Some(decode::<Document>(value)?).filter(|document| document.source.is_some()))
}

fn to_stored_document(row: &[u8], document: Document) -> Option<StoredDocument> {
    let (id, doc_type) = key::id_and_type(row)?;
    let Document { version, stamp: Stamp { term, seq_no }, source, routing, .. } = document;
    let (id, doc_type, ignored) = (id.into(), doc_type.into(), Vec::new());
    Some(StoredDocument { doc_type, id, version, term, seq_no, routing, source: source?, ignored })
}
