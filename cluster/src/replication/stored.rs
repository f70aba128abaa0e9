//! A copy of a shard as the journal records it, before it is checked against the table.

use std::collections::BTreeMap;

use bytes::Bytes;
use pawl_proto::copy_header::Contents;
use pawl_proto::{CopyHeader, PartitionId, SeqNo, StoreId};
use prost::DecodeError;

use crate::log::{LoggedEntry, term_history};

/// The result of replaying one copy's journal records in order.
#[derive(Debug, Default)]
pub(crate) struct StoredCopy {
    pub(super) header: CopyHeader,
    pub(super) entries: BTreeMap<SeqNo, LoggedEntry>,
}

impl StoredCopy {
    pub fn is_complete(&self) -> bool {
        self.header.contents() == Contents::Complete
    }

    pub fn partition(&self) -> PartitionId {
        self.header.partition
    }

    pub fn store(&self) -> StoreId {
        self.header.store
    }

    /// Returns the header with which a salvage declares an incomplete copy complete.
    ///
    /// After an unfinished rebuild, the header goes back to the previous store. That store is older
    /// than the partial one, but has no rows missing.
    pub fn salvaged_header(&self) -> CopyHeader {
        let mut header =
            CopyHeader { watermark: SeqNo(0), is_salvaged: Some(true), ..self.header.clone() };
        header.set_contents(Contents::Complete);
        if let Some(previous) = header.previous.take() {
            (header.store, header.history) = (previous.store, previous.history);
        }
        header
    }

    /// Adopts a header, and repeats the truncation that it implies: a new store discards all
    /// entries, and a new history discards those that conflict with it.
    pub fn replay_header(&mut self, header: CopyHeader) {
        if header.store != self.header.store {
            self.entries.clear();
        }
        self.entries
            .retain(|_, logged| term_history::contains(&header.history, logged.entry.stamp));
        self.header = header;
    }

    pub fn replay_entries(&mut self, entries: Vec<Bytes>) -> Result<(), DecodeError> {
        for encoded in entries {
            let logged = LoggedEntry::decode(encoded)?;
            self.entries.insert(logged.entry.stamp.seq_no, logged);
        }
        Ok(())
    }
}
