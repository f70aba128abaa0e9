//! A document that is only appended to, and the checkers that its final content makes possible.

use std::collections::BTreeSet;

use serde_json::Value;

/// What a client was told of an append.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Acknowledged {
        version: u64,
    },
    Refused,
    /// No definite answer came, or it came under `replication=async`.
    Unknown,
}

#[derive(Debug, Default)]
pub struct History {
    pub appends: Vec<(u64, Fate)>,
    pub reads: Vec<Vec<u64>>,
    /// Pairs of entries that one bulk appended in this order.
    pub ordered: Vec<(u64, u64)>,
    /// The content at the end.
    pub last: Vec<u64>,
}

/// The content that a read shows.
pub fn entries(found: &Value) -> Vec<u64> {
    found["_source"]["entries"].as_array().into_iter().flatten().filter_map(Value::as_u64).collect()
}

impl History {
    pub fn highest_acknowledged(&self) -> u64 {
        let version = |(_, fate): &(u64, Fate)| {
            if let Fate::Acknowledged { version } = fate { *version } else { 0 }
        };
        self.appends.iter().map(version).max().unwrap_or(0)
    }

    pub fn check(&self) -> Result<(), String> {
        self.none_applied_twice()?;
        self.no_refused_write_applied()?;
        self.no_acknowledged_write_lost()?;
        self.no_read_undone()?;
        self.bulks_keep_their_order()
    }

    fn none_applied_twice(&self) -> Result<(), String> {
        let mut seen = BTreeSet::new();
        let twice = self.last.iter().find(|entry| !seen.insert(**entry));
        twice.map_or(Ok(()), |entry| Err(format!("write {entry} was applied twice")))
    }

    fn no_refused_write_applied(&self) -> Result<(), String> {
        let applied = self
            .appends
            .iter()
            .find(|(entry, fate)| *fate == Fate::Refused && self.last.contains(entry));
        applied.map_or(Ok(()), |(entry, _)| Err(format!("refused write {entry} was applied")))
    }

    /// Each write makes one version, so an acknowledged one must be at the place that it was told.
    fn no_acknowledged_write_lost(&self) -> Result<(), String> {
        let lost = self.appends.iter().find(|(entry, fate)| {
            matches!(fate, Fate::Acknowledged { version } if self.last.get(*version as usize - 1) != Some(entry))
        });
        lost.map_or(Ok(()), |(entry, _)| Err(format!("acknowledged write {entry} was lost")))
    }

    fn no_read_undone(&self) -> Result<(), String> {
        let undone = self.reads.iter().find(|read| !self.last.starts_with(read));
        undone.map_or(Ok(()), |read| Err(format!("a read showed {read:?}, which was undone")))
    }

    fn bulks_keep_their_order(&self) -> Result<(), String> {
        let place = |entry: &u64| self.last.iter().position(|it| it == entry);
        let swapped = self
            .ordered
            .iter()
            .find(|(first, second)| place(second).is_some() && place(first) > place(second));
        swapped.map_or(Ok(()), |pair| Err(format!("the bulk items {pair:?} were swapped")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_checker_can_fail() {
        let check = |last: &[u64]| {
            let appends = vec![
                (1, Fate::Acknowledged { version: 1 }),
                (2, Fate::Refused),
                (3, Fate::Unknown),
            ];
            History { appends, reads: vec![vec![1, 3]], ordered: vec![(4, 5)], last: last.to_vec() }
                .check()
        };
        assert_eq!(check(&[1, 3, 4, 5]), Ok(()));
        assert_eq!(check(&[1, 3, 3]).unwrap_err(), "write 3 was applied twice");
        assert_eq!(check(&[1, 3, 2]).unwrap_err(), "refused write 2 was applied");
        assert_eq!(check(&[3]).unwrap_err(), "acknowledged write 1 was lost");
        assert_eq!(check(&[1]).unwrap_err(), "a read showed [1, 3], which was undone");
        assert_eq!(check(&[1, 3, 5, 4]).unwrap_err(), "the bulk items (4, 5) were swapped");
    }
}
