//! Checks the history of a list: a document that is only appended to.
//!
//! Each write appends a unique entry and creates one version, so the final list is a complete log
//! of the writes that took effect. The checkers compare that log with what the clients were told.
//! Jepsen's list-append workload uses the same idea.

use std::collections::BTreeSet;

use serde_json::Value;

/// The outcome of an append, as its client observed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppendOutcome {
    Acknowledged {
        version: u64,
    },
    Rejected,
    /// There was no definite response, or the write used `replication=async` and so may be lost.
    Unknown,
}

#[derive(Debug, Default)]
pub struct ListHistory {
    /// Each attempt to append an entry, with its outcome.
    pub appends: Vec<(u64, AppendOutcome)>,
    /// The content that each read returned.
    pub reads: Vec<Vec<u64>>,
    /// Pairs of entries that one bulk request appended in this order.
    pub ordered: Vec<(u64, u64)>,
    /// The content at the end of the run.
    pub final_entries: Vec<u64>,
}

/// Returns the list in the response to a read.
pub fn entries(found: &Value) -> Vec<u64> {
    found["_source"]["entries"].as_array().into_iter().flatten().filter_map(Value::as_u64).collect()
}

impl ListHistory {
    pub fn highest_acknowledged(&self) -> u64 {
        let version = |(_, outcome): &(u64, AppendOutcome)| {
            if let AppendOutcome::Acknowledged { version } = outcome { *version } else { 0 }
        };
        self.appends.iter().map(version).max().unwrap_or(0)
    }

    pub fn check(&self) -> Result<(), String> {
        self.none_applied_twice()?;
        self.no_rejected_write_applied()?;
        self.no_acknowledged_write_lost()?;
        self.no_read_undone()?;
        self.bulks_keep_their_order()
    }

    fn none_applied_twice(&self) -> Result<(), String> {
        let mut seen = BTreeSet::new();
        let twice = self.final_entries.iter().find(|entry| !seen.insert(**entry));
        twice.map_or(Ok(()), |entry| Err(format!("write {entry} was applied twice")))
    }

    fn no_rejected_write_applied(&self) -> Result<(), String> {
        let applied = self.appends.iter().find(|(entry, outcome)| {
            *outcome == AppendOutcome::Rejected && self.final_entries.contains(entry)
        });
        applied.map_or(Ok(()), |(entry, _)| Err(format!("rejected write {entry} was applied")))
    }

    /// Each append creates one version, so the entry that was acknowledged as version n must be the
    /// nth in the list.
    fn no_acknowledged_write_lost(&self) -> Result<(), String> {
        let lost = self.appends.iter().find(|(entry, outcome)| {
            matches!(outcome, AppendOutcome::Acknowledged { version } if self.final_entries.get(*version as usize - 1) != Some(entry))
        });
        lost.map_or(Ok(()), |(entry, _)| Err(format!("acknowledged write {entry} was lost")))
    }

    /// Reads return only committed states, so each must be a prefix of the final list.
    fn no_read_undone(&self) -> Result<(), String> {
        let undone = self.reads.iter().find(|read| !self.final_entries.starts_with(read));
        undone.map_or(Ok(()), |read| Err(format!("a read returned {read:?}, which was undone")))
    }

    fn bulks_keep_their_order(&self) -> Result<(), String> {
        let position = |entry: &u64| self.final_entries.iter().position(|it| it == entry);
        let swapped = self.ordered.iter().find(|(first, second)| {
            position(second).is_some() && position(first) > position(second)
        });
        swapped.map_or(Ok(()), |pair| Err(format!("the bulk items {pair:?} were swapped")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_checker_can_fail() {
        let check = |final_entries: &[u64]| {
            let appends = vec![
                (1, AppendOutcome::Acknowledged { version: 1 }),
                (2, AppendOutcome::Rejected),
                (3, AppendOutcome::Unknown),
            ];
            ListHistory {
                appends,
                reads: vec![vec![1, 3]],
                ordered: vec![(4, 5)],
                final_entries: final_entries.to_vec(),
            }
            .check()
        };
        assert_eq!(check(&[1, 3, 4, 5]), Ok(()));
        assert_eq!(check(&[1, 3, 3]).unwrap_err(), "write 3 was applied twice");
        assert_eq!(check(&[1, 3, 2]).unwrap_err(), "rejected write 2 was applied");
        assert_eq!(check(&[3]).unwrap_err(), "acknowledged write 1 was lost");
        assert_eq!(check(&[1]).unwrap_err(), "a read returned [1, 3], which was undone");
        assert_eq!(check(&[1, 3, 5, 4]).unwrap_err(), "the bulk items (4, 5) were swapped");
    }
}
