//! A reader's copy of an index, which checks each change against the previous one of its document.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::workload::{AcknowledgedWrites, expiry, transactions};

#[derive(Debug, Default)]
pub(super) struct Mirror {
    /// Whether the index keeps its tombstones, so that versions never start again.
    has_lasting_versions: bool,
    /// Whether the reader began before the first write.
    is_complete: bool,
    /// The last change of each document, and the slice that it came in.
    documents: BTreeMap<String, (usize, Value)>,
    /// How many writes of each transfer between accounts are still to come.
    open_transfers: BTreeMap<String, i64>,
}

fn stamp(change: &Value) -> [Option<u64>; 2] {
    ["_primary_term", "_seq_no"].map(|field| change[field].as_u64())
}

impl Mirror {
    pub fn new(has_lasting_versions: bool, is_complete: bool) -> Self {
        Self { has_lasting_versions, is_complete, ..Self::default() }
    }

    pub fn apply(&mut self, slice: usize, change: &Value) -> Result<(), String> {
        let id = change["_id"].as_str().ok_or("the change has no id")?;
        let previous = self.documents.insert(id.into(), (slice, change.clone()));

        if let Some((previous_slice, previous)) = &previous
            && (*previous_slice != slice
                || change["snapshot"] == true
                || stamp(change) <= stamp(previous))
        {
            return Err(format!("a change is repeated or out of order, after {previous}"));
        }

        // Only registers get external versions, which may skip numbers.
        let last_version = previous.and_then(|(_, it)| it["_version"].as_u64());
        let expected = last_version.or(self.is_complete.then_some(0)).map(|it| it + 1);
        if self.has_lasting_versions
            && !id.starts_with('r')
            && expected.is_some_and(|it| change["_version"] != it)
        {
            return Err(format!(
                "a change is missing, since the last version was {last_version:?}"
            ));
        }

        // No client deletes a document that has a ttl.
        if (change["expired"] == true)
            != (change["op"] == "delete" && id.starts_with(expiry::ID_PREFIX))
        {
            return Err("only the delete of an expired document is marked as such".into());
        }

        let transaction = &change["transaction"];
        if self.is_complete
            && transactions::is_account(id)
            && let Some(transfer) = transaction["id"].as_str()
        {
            let writes = transaction["writes"].as_i64().unwrap_or_default();
            *self.open_transfers.entry(transfer.into()).or_insert(writes) -= 1;
        }
        Ok(())
    }

    /// Checks that the slice has reached every acknowledged version of the documents that it knows.
    pub fn check_caught_up(
        &self,
        slice: usize,
        acknowledged: &AcknowledgedWrites,
    ) -> Result<(), String> {
        for (path, writes) in acknowledged {
            let Some(id) = path.strip_prefix("/docs/_doc/") else { continue };
            let seen = match self.documents.get(id) {
                Some((its_slice, change)) if *its_slice == slice => change["_version"].as_u64(),
                None if self.is_complete => None,
                _ => continue,
            };
            let highest = writes.keys().next_back().copied();
            if seen < highest {
                return Err(format!(
                    "caught_up at version {seen:?} of {path}, after {highest:?} was acknowledged"
                ));
            }
        }
        Ok(())
    }

    /// Compares the copy with the hits of a search for all documents, by id.
    pub fn check_final(&self, hits: &BTreeMap<String, Value>) -> Result<(), String> {
        for id in hits.keys().chain(self.documents.keys()) {
            let live = self.documents.get(id).map(|(_, it)| it).filter(|it| it["op"] == "index");
            let state = |it: &Value| (stamp(it), it["_version"].clone(), it["_source"].clone());
            if live.map(state) != hits.get(id).map(state) {
                return Err(format!(
                    "the feed ends with {live:?}, and the index has {:?}",
                    hits.get(id)
                ));
            }
        }
        match self.open_transfers.iter().find(|(_, missing)| **missing != 0) {
            Some((id, missing)) => Err(format!("transaction {id} lacks {missing} of its writes")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn version(number: u64) -> Value {
        json!({ "op": "index", "_id": "a", "_version": number, "_seq_no": number, "_primary_term": 1 })
    }

    fn read(versions: &[u64]) -> Result<Mirror, String> {
        let mut mirror = Mirror::new(true, true);
        versions.iter().try_for_each(|it| mirror.apply(0, &version(*it))).map(|()| mirror)
    }

    #[test]
    fn a_repeat_a_gap_and_a_missing_end_are_violations() {
        assert!(read(&[1, 2, 2]).unwrap_err().contains("repeated"));
        assert!(read(&[1, 3]).unwrap_err().contains("missing"));

        let mirror = read(&[1, 2]).unwrap();
        let acknowledged = |version| [("/docs/_doc/a".into(), [(version, 0)].into())].into();
        assert_eq!(mirror.check_caught_up(0, &acknowledged(2)), Ok(()));
        assert!(mirror.check_caught_up(0, &acknowledged(3)).is_err());
        assert_eq!(mirror.check_final(&[("a".into(), version(2))].into()), Ok(()));
        assert!(mirror.check_final(&[("a".into(), version(3))].into()).is_err());
        assert!(mirror.check_final(&BTreeMap::new()).is_err());
    }
}
