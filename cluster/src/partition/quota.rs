//! Limits the total size of lock documents, which every node keeps in memory.
//!
//! The leader enforces the limit when it executes a write. Applying an entry or a snapshot never
//! checks it, so a node can still load data that is over the limit, and that data can still shrink.

use bytes::Bytes;
use pawl_proto::{Document, RowChange};
use prost::Message;

use crate::env::{MemoryBudget, MemoryUsage};
use crate::log::Log;
use crate::storage::{self, RowReader, key};

/// The memory that a row needs apart from its strings: its slot in a map, two allocations with
/// their reference counts, and its numeric fields.
const ROW_OVERHEAD_BYTES: usize = 256;

/// The size of one index's lock documents, including entries that are logged but not yet applied.
#[derive(Debug)]
pub(crate) struct LockDocumentQuota {
    usage: MemoryUsage,
    pub limit_bytes: usize,
}

impl LockDocumentQuota {
    pub fn new<'a>(
        rows: impl IntoIterator<Item = (&'a Bytes, &'a Bytes)>,
        budget: &MemoryBudget,
        limit_bytes: usize,
    ) -> Self {
        let mut usage = budget.register();
        usage.set(rows.into_iter().map(|(key, value)| row_bytes(key, value)).sum());
        Self { usage, limit_bytes }
    }

    /// Whether a client's write may be logged.
    ///
    /// Deleting a live document is always allowed, although the tombstone can be larger than the
    /// document. In return, no document is created while the limit is exceeded, even in place of a
    /// larger tombstone. Otherwise alternating the two could grow the total without bound.
    pub(crate) fn admits(&self, growth: isize, docs_delta: i32) -> bool {
        let fits = self.usage.total().saturating_add_signed(growth) <= self.limit_bytes;
        fits || docs_delta < 0 || (docs_delta == 0 && growth <= 0)
    }

    pub(super) fn record(&mut self, growth: isize) {
        let bytes = self.usage.bytes().checked_add_signed(growth);
        self.usage.set(bytes.expect("only rows that were counted are removed"));
    }
}

/// Returns the number of bytes by which the rows grow if `changes` are appended to the log. The
/// changes must have distinct keys.
pub(super) fn growth(
    changes: &[RowChange],
    log: &Log,
    rows: &dyn RowReader,
) -> storage::Result<isize> {
    let mut growth = 0;
    for RowChange { key, value } in changes {
        let old = match log.newest(key) {
            Some((_, pending)) => pending.cloned(),
            None => rows.get(key)?,
        };
        let size = |value: Option<&Bytes>| value.map_or(0, |it| row_bytes(key, it)).cast_signed();
        growth += size(value.as_ref()) - size(old.as_ref());
    }
    Ok(growth)
}

/// Returns the size that a row is charged. Numbers count as fixed overhead, not by their encoded
/// length. Otherwise a renewal would grow its row whenever a version, a stamp or a fence needed one
/// more byte, and could be rejected at the limit.
fn row_bytes(key: &[u8], value: &Bytes) -> usize {
    let text_bytes = if key::is_fence(key) {
        0
    } else if key::is_expiry(key) {
        // The value repeats the id and the type that are in the key.
        key.len()
    } else if key::is_document(key)
        && let Ok(Document { source, routing, .. }) = Document::decode(value.clone())
    {
        source.map_or(0, |it| it.len()) + routing.map_or(0, |it| it.len())
    } else {
        value.len()
    };
    ROW_OVERHEAD_BYTES + key.len() + text_bytes
}
