//! A copy as the journal tells it.

use std::collections::BTreeMap;

use bytes::Bytes;
use pawl_proto::copy_header::Contents;
use pawl_proto::{CopyHeader, SeqNo, StoreId};
use prost::DecodeError;

use crate::log::{LoggedEntry, term_history};

/// The sum of a copy's records, replayed in order.
#[derive(Debug, Default)]
pub(crate) struct StoredCopy {
    pub(super) header: CopyHeader,
    pub(super) entries: BTreeMap<SeqNo, LoggedEntry>,
}

impl StoredCopy {
    pub fn is_complete(&self) -> bool {
        self.header.contents() == Contents::Complete
    }

    pub fn store(&self) -> StoreId {
        self.header.store
    }

    /// The header with which a salvage makes an incomplete copy count as whole. What the copy held
    /// before an unfinished rebuild is older than what it has now, but has no rows missing.
    pub fn salvaged_header(&self) -> CopyHeader {
        let mut header =
            CopyHeader { watermark: SeqNo(0), is_salvaged: Some(true), ..self.header.clone() };
        header.set_contents(Contents::Complete);
        if let Some(previous) = header.previous.take() {
            (header.store, header.history) = (previous.store, previous.history);
        }
        header
    }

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
