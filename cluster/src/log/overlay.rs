//! The newest state of a lane, and a note of how much of the log a reader has come to rely on.

use std::ops::Range;

use bytes::Bytes;
use itertools::Itertools;
use pawl_proto::SeqNo;
use prost::Message;

use super::Log;
use crate::storage::{self, RowReader};

/// A scan goes past every row that is not applied yet, and each counts as this much reading.
const SKIPPED_ROW_BYTES: usize = 16;

/// Reads the rows as the log leaves them, pending writes included.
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

    /// The size of all the values that it has read.
    pub fn read_bytes(&self) -> usize {
        self.read_bytes
    }

    /// What was read holds for good once the commit point is here.
    pub fn observed_point(&self) -> SeqNo {
        self.observed_point
    }

    /// The value of one row.
    pub fn get_decoded<M: Message + Default>(&mut self, key: &[u8]) -> storage::Result<Option<M>> {
        // The log is asked first, and forgets a row only when the table has all of it. So a
        // table that is halfway through a batch is never read where that would show.
        let value = match self.log.newest(key) {
            Some((seq_no, value)) => {
                self.observed_point = self.observed_point.max(seq_no.next());
                value.cloned()
            }
            None => self.rows.get(key)?,
        };
        self.read_bytes += value.as_ref().map_or(0, Bytes::len);
        value.map(storage::decode).transpose()
    }

    /// The first `limit` rows of a range.
    pub fn scan(
        &mut self,
        keys: &Range<Bytes>,
        limit: usize,
    ) -> storage::Result<Vec<(Bytes, Bytes)>> {
        self.range(keys).take(limit).collect()
    }

    /// The rows of a range, in order.
    pub fn range(
        &mut self,
        keys: &Range<Bytes>,
    ) -> impl Iterator<Item = storage::Result<(Bytes, Bytes)>> {
        let log = self.observe_entire_log();
        self.read_bytes += log.newest_rows().len() * SKIPPED_ROW_BYTES;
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

    /// The log, all of which the reader then relies on.
    pub fn observe_entire_log(&mut self) -> &'a Log {
        self.observed_point = self.log.end();
        self.log
    }
}
