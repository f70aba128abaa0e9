//! Checks that a backup is complete, has only committed states, and has each shard at one point.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Backup, INDICES, source};
use crate::workload::transactions::is_transactional;
use crate::workload::{AcknowledgedWrites, path};

/// One version of a document.
#[derive(Clone, Debug, PartialEq)]
pub struct DocumentState {
    version: u64,
    /// Null for a tombstone.
    source: Value,
}

impl DocumentState {
    /// Parses the response to a get. Returns `None` if the document was not found.
    pub fn read(found: &Value) -> Option<Self> {
        Some(Self { version: found["_version"].as_u64()?, source: found["_source"].clone() })
    }
}

/// A document in a backup.
#[derive(Debug)]
pub struct BackedUpDocument {
    state: DocumentState,
    /// The highest sequence number among the backed-up documents of this document's shard.
    shard_seq_no: u64,
    /// The document's state in the cluster at the end of the run, or `None` if it does not exist.
    pub final_state: Option<DocumentState>,
}

#[derive(Debug)]
pub struct BackupRecord {
    /// The highest version of each document that was acknowledged before the backup began.
    required: BTreeMap<String, u64>,
    pub documents: BTreeMap<String, BackedUpDocument>,
}

impl BackupRecord {
    /// Records a backup. `acknowledged` has the writes that were acknowledged before it started.
    pub fn new(backup: &Backup, acknowledged: &AcknowledgedWrites) -> Self {
        let prefixes = INDICES.map(|index| path(index, ""));
        let required = acknowledged
            .iter()
            .filter(|(path, _)| prefixes.iter().any(|prefix| path.starts_with(prefix)))
            .filter_map(|(path, writes)| Some((path.clone(), *writes.keys().last()?)))
            .collect();

        let mut documents = BTreeMap::new();
        for partition in &backup.partitions {
            let all: Vec<_> = partition.documents().collect();
            let shard_seq_no = all.iter().map(|(_, it)| it.stamp.seq_no.0).max().unwrap_or(0);
            for (id, it) in all {
                let state = DocumentState { version: it.version.0, source: source(&it) };
                documents.insert(
                    path(&partition.index, &id),
                    BackedUpDocument { state, shard_seq_no, final_state: None },
                );
            }
        }
        Self { required, documents }
    }

    /// Checks the backup. `acknowledged` has the writes of the entire run.
    pub fn check(&self, acknowledged: &AcknowledgedWrites) -> Result<(), String> {
        for (path, version) in &self.required {
            if self.documents.get(path).is_none_or(|document| document.state.version < *version) {
                return Err(format!("acknowledged version {version} of {path} is missing"));
            }
        }
        for (path, document) in &self.documents {
            if !document.was_committed(path) {
                return Err(format!("{path} has a state that was never committed: {document:?}"));
            }
            // A transaction's sequence numbers are reserved some time before it is applied.
            let writes = acknowledged.get(path).filter(|_| !is_transactional(path));
            if writes.is_some_and(|writes| document.is_behind_its_shard(writes)) {
                return Err(format!("{path} is older than the rest of its shard: {document:?}"));
            }
        }
        Ok(())
    }
}

impl BackedUpDocument {
    /// Whether the document's final state equals the backed-up state or could have followed it.
    /// Only registers, accounts, locks and the documents of requests by query are ever deleted.
    fn was_committed(&self, path: &str) -> bool {
        match &self.final_state {
            Some(final_state) => {
                *final_state == self.state || final_state.version > self.state.version
            }
            None => {
                ["/_doc/r", "/_doc/a", "/_doc/q", "-lock"].iter().any(|kind| path.contains(kind))
            }
        }
    }

    /// Whether the backup lacks a write to this document that precedes the latest write that it has
    /// of the shard. If so, the backup does not show the shard at one point.
    fn is_behind_its_shard(&self, writes: &BTreeMap<u64, u64>) -> bool {
        writes.range(self.state.version + 1..).any(|(_, seq_no)| *seq_no <= self.shard_seq_no)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The backup has version 2 of one document, and its shard up to sequence number 20. Version 3
    /// was acknowledged with `next_seq_no`.
    fn check(required: (&str, u64), final_state: Option<(u64, &str)>, next_seq_no: u64) -> String {
        let state = |(version, text): (u64, &str)| DocumentState { version, source: text.into() };
        let document = BackedUpDocument {
            state: state((2, "a")),
            shard_seq_no: 20,
            final_state: final_state.map(state),
        };
        let required = [(required.0.into(), required.1)].into();
        let record = BackupRecord { required, documents: [("d".into(), document)].into() };
        record.check(&[("d".into(), [(3, next_seq_no)].into())].into()).err().unwrap_or_default()
    }

    #[test]
    fn each_checker_can_fail() {
        let later = Some((3, "b"));
        assert_eq!(check(("d", 2), later, 21), "");
        assert_eq!(check(("d", 3), later, 21), "acknowledged version 3 of d is missing");
        assert_eq!(check(("e", 1), later, 21), "acknowledged version 1 of e is missing");
        assert!(check(("d", 2), later, 19).contains("older than the rest of its shard"));
        for final_state in [None, Some((1, "a")), Some((2, "b"))] {
            assert!(check(("d", 1), final_state, 21).contains("never committed"));
        }
    }
}
