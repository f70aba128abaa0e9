//! Reads a partition's rows in batches, and determines which of them the index lacks.
//!
//! The table's rows may be newer than the position that the indexer is working towards, and may
//! change while they are read. That is safe: all of them are committed, and every later change is
//! added to the backlog, so a later pass corrects the difference.

use std::collections::VecDeque;
use std::ops::Bound;

use bytes::Bytes;
use imbl::OrdMap;
use pawl_proto::{Document, Stamp, StoreId, StoredDocument};
use pawl_search::IndexSnapshot;

use super::changes::{BufferedRow, Changes, lag_of};
use crate::limits::SEARCH_SEGMENT_DOCUMENTS;
use crate::storage::{self, RowReader, Store, Table, decode, key};

/// A scan's batches are this many times the size of a segment, since some of their rows may be
/// indexed already.
const SCAN_FACTOR: usize = 2;

/// Where a partition's rows are: in the table, or in memory for lock documents.
#[derive(Clone, Debug)]
pub(super) enum RowSource {
    Store(StoreId),
    Memory(OrdMap<Bytes, Bytes>),
}

/// The rows that a pass has yet to read.
#[derive(Debug, Default)]
pub(super) struct RowCursor {
    /// During a scan, the key from which all documents remain to be read.
    scan_from: Option<Bytes>,
    /// The changes of the pass. The first batch moves them to `keys`.
    changes: Changes,
    /// The keys that remain. One without a row is looked up in the source.
    keys: VecDeque<(Bytes, Option<BufferedRow>)>,
    /// Whether the snapshot is exactly as it was before `changes`.
    is_exact: bool,
}

/// A batch of rows. A deleted document is `None`.
pub(super) struct RowBatch {
    rows: Vec<(Bytes, Option<Document>)>,
    origin: Origin,
    pub lag_bytes: usize,
}

enum Origin {
    /// The key range that the batch covers, with no end for the last batch. A document in this
    /// range that is not among the rows does not exist.
    Scan(Bytes, Option<Bytes>),
    /// The snapshot may have any of these rows already.
    Keys,
    /// It has none of them. These are the keys for which it may have an older version.
    Exact(Vec<Bytes>),
}

impl RowCursor {
    pub fn new(is_snapshot_exact: bool) -> Self {
        Self { is_exact: is_snapshot_exact, ..Self::default() }
    }

    /// Adds changes, which are read before the rest of a scan.
    pub fn add(&mut self, mut changes: Changes) {
        assert!(!self.has_keys(), "the previous changes have been read");

        // A scan may have indexed later versions than the buffered ones.
        if self.is_scanning() {
            changes.drop_rows();
        }
        self.is_exact &= changes.has_rows();
        self.changes = changes;
    }

    pub fn is_done(&self) -> bool {
        !self.is_scanning() && !self.has_keys()
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty() || self.changes.key_count() > 0
    }

    pub fn is_scanning(&self) -> bool {
        self.scan_from.is_some()
    }

    /// Whether the next batch is read from the source, rather than from buffered rows.
    pub fn needs_source(&self) -> bool {
        self.is_scanning() || !self.changes.has_rows()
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
            RowSource::Memory(rows) => rows,
        };
        match self.scan_from.clone().filter(|_| !self.has_keys()) {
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
        // Release the memory of any changes that have interrupted the scan.
        self.changes = Changes::default();

        let mut rows = Vec::new();
        let mut lag_bytes = 0;
        let mut rest = None;
        for row in table.range(from.clone()..key::documents().end) {
            let (key, value) = row?;
            if lag_bytes >= bytes || rows.len() >= SCAN_FACTOR * SEARCH_SEGMENT_DOCUMENTS {
                rest = Some(key);
                break;
            }
            lag_bytes += lag_of(&key, Some(&value));
            rows.push((key, decode_live(value)?));
        }
        self.scan_from.clone_from(&rest);
        Ok(RowBatch { rows, origin: Origin::Scan(from, rest), lag_bytes })
    }

    fn look_up(&mut self, table: &dyn RowReader, bytes: usize) -> storage::Result<RowBatch> {
        if self.keys.is_empty() {
            self.keys = self.changes.take_distinct();
        }
        let mut rows = Vec::new();
        let mut existing = Vec::new();
        let mut lag_bytes = 0;

        // Batches of equal size leave no small segment at the end of the pass.
        let count =
            self.keys.len().div_ceil(self.keys.len().div_ceil(SEARCH_SEGMENT_DOCUMENTS).max(1));
        for (key, buffered) in self.keys.iter().take(count) {
            let value =
                buffered.as_ref().map_or_else(|| table.get(key), |it| Ok(it.value.clone()))?;
            existing.extend(buffered.iter().filter(|it| !it.is_new).map(|_| key.clone()));
            lag_bytes += lag_of(key, value.as_ref());
            rows.push((key.clone(), value.map(decode_live).transpose()?.flatten()));
            if lag_bytes >= bytes {
                break;
            }
        }

        // Consume the keys only now that every read has succeeded.
        self.keys.drain(..rows.len());
        let origin = if self.is_exact { Origin::Exact(existing) } else { Origin::Keys };
        Ok(RowBatch { rows, origin, lag_bytes })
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
        match &self.origin {
            Origin::Scan(from, to) => {
                let to = to
                    .as_ref()
                    .map_or(Bound::Unbounded, |to| Bound::Excluded(key::without_prefix(to)));
                snapshot.update_range(key::without_prefix(from), to, &mut expected)?;
            }
            Origin::Keys => snapshot.update(&mut expected)?,
            Origin::Exact(keys) => {
                snapshot.delete(keys.iter().map(|it| key::without_prefix(it)))?
            }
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
