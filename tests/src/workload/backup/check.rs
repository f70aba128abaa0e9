//! The record of one backup, and its checkers.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Backup, INDICES, source};
use crate::workload::path;

/// One version of a document.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    version: u64,
    seq_no: u64,
    /// Null for a tombstone.
    source: Value,
}

impl State {
    /// What a get shows, if it found the document.
    pub fn read(found: &Value) -> Option<Self> {
        Some(Self {
            version: found["_version"].as_u64()?,
            seq_no: found["_seq_no"].as_u64()?,
            source: found["_source"].clone(),
        })
    }
}

/// A document in a backup.
#[derive(Debug)]
pub struct Kept {
    state: State,
    /// The highest sequence number that the backup has of this document's shard.
    shard_seq_no: u64,
    /// Its state in the cluster at the end of the run, unless it is deleted.
    pub last: Option<State>,
}

#[derive(Debug)]
pub struct Taken {
    /// The highest version of each document that was acknowledged before the backup began.
    acknowledged: BTreeMap<String, u64>,
    pub documents: BTreeMap<String, Kept>,
}

impl Taken {
    pub fn new(backup: &Backup, mut acknowledged: BTreeMap<String, u64>) -> Self {
        let prefixes = INDICES.map(|index| path(index, ""));
        acknowledged.retain(|path, _| prefixes.iter().any(|prefix| path.starts_with(prefix)));
        let mut documents = BTreeMap::new();
        for part in &backup.parts {
            let all: Vec<_> = part.documents().collect();
            let shard_seq_no = all.iter().map(|(_, it)| it.stamp.seq_no.0).max().unwrap_or(0);
            for (id, it) in all {
                let state =
                    State { version: it.version.0, seq_no: it.stamp.seq_no.0, source: source(&it) };
                documents.insert(path(&part.index, &id), Kept { state, shard_seq_no, last: None });
            }
        }
        Self { acknowledged, documents }
    }

    pub fn check(&self) -> Result<(), String> {
        for (path, version) in &self.acknowledged {
            if self.documents.get(path).is_none_or(|kept| kept.state.version < *version) {
                return Err(format!("acknowledged version {version} of {path} is missing"));
            }
        }
        for (path, kept) in &self.documents {
            kept.check(path).map_err(|broken| format!("{path} {broken}: {kept:?}"))?;
        }
        Ok(())
    }
}

impl Kept {
    fn check(&self, path: &str) -> Result<(), &'static str> {
        let is_ever_deleted = ["/_doc/r", "/_doc/q"].iter().any(|kind| path.contains(kind));
        match &self.last {
            None if is_ever_deleted => Ok(()),
            Some(last) if *last == self.state => Ok(()),
            Some(last) if last.version > self.state.version => {
                match last.seq_no > self.shard_seq_no {
                    true => Ok(()),
                    false => Err("is from an earlier point than the rest of its shard"),
                }
            }
            _ => Err("has a state that the cluster never committed"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The backup has version 2 of one document, and its shard up to sequence number 20.
    fn check(acknowledged: (&str, u64), last: Option<(u64, u64, &str)>) -> String {
        let state = |(version, seq_no, text): (u64, u64, &str)| State {
            version,
            seq_no,
            source: text.into(),
        };
        let kept = Kept { state: state((2, 10, "a")), shard_seq_no: 20, last: last.map(state) };
        let acknowledged = [(acknowledged.0.into(), acknowledged.1)].into();
        Taken { acknowledged, documents: [("d".into(), kept)].into() }
            .check()
            .err()
            .unwrap_or_default()
    }

    #[test]
    fn each_checker_can_fail() {
        let same = Some((2, 10, "a"));
        assert_eq!(check(("d", 2), same), "");
        assert_eq!(check(("d", 2), Some((3, 21, "b"))), "");
        assert_eq!(check(("d", 3), same), "acknowledged version 3 of d is missing");
        assert_eq!(check(("e", 1), same), "acknowledged version 1 of e is missing");
        assert!(check(("d", 2), Some((3, 19, "b"))).contains("from an earlier point"));
        for last in [None, Some((1, 5, "a")), Some((2, 10, "b"))] {
            assert!(check(("d", 1), last).contains("never committed"));
        }
    }
}
