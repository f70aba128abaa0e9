//! Reads a partition's rows in batches, and determines which of them the index lacks.
//!
//! The table's rows may be newer than the position that the indexer is working towards, and may
//! change while they are read. That is safe: all of them are committed, and every later change is
//! added to the backlog, so a later pass corrects the difference.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use pawl_proto::{Document, Stamp, StoreId, StoredDocument};
use pawl_search::IndexSnapshot;

use super::buffered_rows::BufferedRows;
use crate::limits::SEARCH_SEGMENT_DOCUMENTS;
use crate::storage::{self, RowReader, Store, Table, decode, key};

/// A scan's batches are this many times the size of a segment, since some of their rows may be
/// indexed already.
const SCAN_FACTOR: usize = 2;

/// Where a partition's rows are: in the table, or in memory for lock documents.
#[derive(Clone, Debug)]
pub(super) enum RowSource {
    Store(StoreId),
    Memory(Arc<BTreeMap<Bytes, Bytes>>),
}

/// The rows that a pass has yet to read.
#[derive(Debug, Default)]
pub(super) struct RowCursor {
    /// During a scan, the key from which all documents remain to be read.
    pub scan_from: Option<Bytes>,
    pub keys: VecDeque<Bytes>,
    /// The rows of `keys`. If this is `None`, they are looked up in the source.
    pub buffered_rows: Option<BufferedRows>,
}

/// A batch of rows in key order. A deleted document is `None`.
pub(super) struct RowBatch {
    rows: Vec<(Bytes, Option<Document>)>,
    /// For a scan, the key range that the batch covers, with no end for the last batch. A document
    /// in this range that is not among `rows` does not exist.
    range: Option<(Bytes, Option<Bytes>)>,
}

impl RowCursor {
    pub fn is_done(&self) -> bool {
        self.scan_from.is_none() && self.keys.is_empty()
    }

    /// Whether the next batch is read from the source, rather than from buffered rows.
    pub fn needs_source(&self) -> bool {
        self.scan_from.is_some() || self.buffered_rows.is_none()
    }

    pub fn start_scan(&mut self) {
        // The pending keys can be dropped. The scan starts after their writes, so it sees them.
        *self = Self { scan_from: Some(key::documents().start), ..Self::default() };
    }

    /// Reads the next batch, of about `bytes`. On failure the cursor does not advance.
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
        let mut rows = Vec::new();
        let mut read_bytes = 0;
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
        let mut rows = Vec::new();
        let mut seen = BTreeSet::new();
        let mut read_bytes = 0;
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

        // Consume the keys only now that every read has succeeded.
        self.keys.drain(..taken);
        rows.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        Ok(RowBatch { rows, range: None })
    }
}

impl RowBatch {
    /// Marks the versions that these rows replace as deleted in `snapshot`. Returns the documents
    /// that `snapshot` lacks, in write order.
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

        // The update has cleared the stamp of each document that is already indexed.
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
    let Document { version, stamp: Stamp { term, seq_no }, source, routing, expires_at_ms, .. } =
        document;
    let (id, doc_type, ignored) = (id.into(), doc_type.into(), Vec::new());
    Some(StoredDocument {
        doc_type,
        id,
        version,
        term,
        seq_no,
        routing,
        source: source?,
        ignored,
        expires_at_ms,
    })
}
