//! Reads the newest state of a partition: its rows, with the log's unapplied writes laid over them.
//!
//! Those writes may be uncommitted, and a failover could still truncate them. So the overlay tracks
//! how much of the log its reads depend on, and the reply is held until that much is committed. A
//! read of a row with no unapplied write does not wait for the writes of other rows.

use std::ops::Range;

use bytes::Bytes;
use itertools::Itertools;
use pawl_proto::SeqNo;
use prost::Message;

use super::Log;
use crate::storage::{self, RowReader};

/// A scan visits every unapplied row, in its range or not, and is charged this many bytes for each.
const SKIPPED_ROW_BYTES: usize = 16;

/// A reader of the rows as they will be once the entire log is applied.
pub(crate) struct Overlay<'a> {
    log: &'a Log,
    rows: &'a dyn RowReader,
    observed_point: SeqNo,
    read_bytes: usize,
}

impl<'a> Overlay<'a> {
    pub fn new(log: &'a Log, rows: &'a dyn RowReader) -> Self {
        Self { log, rows, observed_point: SeqNo(0), read_bytes: 0 }
    }

    /// Returns the total size of the values read so far.
    pub fn read_bytes(&self) -> usize {
        self.read_bytes
    }

    /// Returns the point that the commit point must reach before the results read so far are final.
    pub fn observed_point(&self) -> SeqNo {
        self.observed_point
    }

    /// Reads and decodes one row.
    pub fn get_decoded<M: Message + Default>(&mut self, key: &[u8]) -> storage::Result<Option<M>> {
        self.get(key)?.map(storage::decode).transpose()
    }

    /// Reads one row.
    pub fn get(&mut self, key: &[u8]) -> storage::Result<Option<Bytes>> {
        // The log is consulted first, and keeps a row's value until the table has finished the
        // batch that contains it. So a half-written batch in the table is never visible.
        let value = match self.log.newest(key) {
            Some((seq_no, value)) => {
                self.observed_point = self.observed_point.max(seq_no.next());
                value.cloned()
            }
            None => self.rows.get(key)?,
        };
        self.read_bytes += value.as_ref().map_or(0, Bytes::len);
        Ok(value)
    }

    /// Returns the first `limit` rows of a key range.
    pub fn scan(
        &mut self,
        keys: &Range<Bytes>,
        limit: usize,
    ) -> storage::Result<Vec<(Bytes, Bytes)>> {
        self.range(keys).take(limit).collect()
    }

    /// Returns the rows of a key range, in key order. The result depends on the entire log.
    pub fn range(
        &mut self,
        keys: &Range<Bytes>,
    ) -> impl Iterator<Item = storage::Result<(Bytes, Bytes)>> {
        let log = self.observe_entire_log();
        self.read_bytes += log.newest_rows().len() * SKIPPED_ROW_BYTES;

        // Merge the log's values with the table's rows, omitting rows that the log replaces or
        // removes.
        let pending = log.newest_rows().filter(|(key, _)| keys.contains(*key));
        let pending = pending.filter_map(|(key, value)| Some((key.clone(), value?.clone())));
        let applied = self.rows.range(keys.clone());
        applied
            .filter(|row| !matches!(row, Ok((key, _)) if log.newest(key).is_some()))
            .merge_by(pending.sorted().map(Ok), |one, other| match (one, other) {
                (Ok(one), Ok(other)) => one.0 < other.0,
                _ => true,
            })
            .inspect(|row| self.read_bytes += row.as_ref().map_or(0, |(_, value)| value.len()))
    }

    /// Returns the log, and records that the reader depends on all of it.
    pub fn observe_entire_log(&mut self) -> &'a Log {
        self.observed_point = self.log.end();
        self.log
    }
}
