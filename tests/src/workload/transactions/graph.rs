//! Checks a history of transactions on lists for strict serializability, in the manner of Elle.
//!
//! Every append adds a unique entry, so the final lists show which transactions took effect, and in
//! what order they wrote each list. That gives four kinds of dependency, each of which forces one
//! transaction before another:
//!
//! | dependency | the later transaction |
//! | --- | --- |
//! | write-write | appended the next entry of a list |
//! | write-read | read a list that ended with the earlier one's entry |
//! | read-write | appended the first entry that the earlier one did not see |
//! | real time | started after the earlier one had ended |
//!
//! The history is strictly serializable if and only if these have no cycle. A plain get or update
//! counts as a transaction with one operation.

use std::collections::{BTreeMap, BTreeSet};

/// What a transaction did with one list, which is named by its path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListOp {
    /// It saw this many entries. A read is recorded only if it happened before the same
    /// transaction's appends to that list.
    Read(String, usize),
    Append(String, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Succeeded,
    /// Its appends never take effect. Any reads are what the rejection revealed.
    Rejected,
    /// Its appends take effect at any time after its start, or never.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct RecordedTransaction {
    /// Logical times.
    pub start: i64,
    pub end: i64,
    pub status: Status,
    pub ops: Vec<ListOp>,
}

impl RecordedTransaction {
    fn appends(&self) -> impl Iterator<Item = (&String, u64)> {
        self.ops.iter().filter_map(|op| match op {
            ListOp::Append(path, entry) => Some((path, *entry)),
            ListOp::Read(..) => None,
        })
    }
}

/// What a search or a backup showed. Its shards need not be read at one instant, so it is not part
/// of the graph.
#[derive(Debug)]
struct Snapshot {
    start: i64,
    /// The snapshot covers the lists whose path contains this.
    scope: String,
    lengths: BTreeMap<String, usize>,
}

#[derive(Debug, Default)]
pub struct AppendHistory {
    pub transactions: Vec<RecordedTransaction>,
    snapshots: Vec<Snapshot>,
    /// The longest content that was seen of each list.
    longest: BTreeMap<String, Vec<u64>>,
    /// Two contents of a list, of which neither is a prefix of the other.
    divergence: Option<String>,
    pub final_lists: BTreeMap<String, Vec<u64>>,
}

/// For each entry that took effect, its position in its list and the transaction that appended it.
type Writers = BTreeMap<u64, (usize, usize)>;

impl AppendHistory {
    /// Records the content of a list that a client has seen, and returns its length.
    pub fn observe(&mut self, path: &str, entries: Vec<u64>) -> usize {
        let length = entries.len();
        let longest = self.longest.entry(path.into()).or_default();
        if entries.starts_with(longest) {
            *longest = entries;
        } else if !longest.starts_with(&entries) {
            self.divergence.get_or_insert(format!("{path} was {longest:?}, and also {entries:?}"));
        }
        length
    }

    /// Returns the greatest length that any client has seen of a list.
    pub fn longest_length(&self, path: &str) -> usize {
        self.longest.get(path).map_or(0, Vec::len)
    }

    /// Records a search or a backup of the lists whose path contains `scope`.
    pub fn record_snapshot(&mut self, start: i64, scope: &str, lists: Vec<(String, Vec<u64>)>) {
        let lengths = lists.into_iter().map(|(path, entries)| {
            let length = self.observe(&path, entries);
            (path, length)
        });
        let lengths = lengths.collect();
        self.snapshots.push(Snapshot { start, scope: scope.into(), lengths });
    }

    /// Returns every list that a transaction has used.
    pub fn paths(&self) -> Vec<String> {
        let ops = self.transactions.iter().flat_map(|it| &it.ops);
        let paths = ops.map(|(ListOp::Read(path, _) | ListOp::Append(path, _))| path);
        paths.collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    pub fn check(&self) -> Result<(), String> {
        self.divergence.clone().map_or(Ok(()), Err)?;
        if let Some((path, seen)) =
            self.longest.iter().find(|(path, it)| !self.list(path).starts_with(it))
        {
            return Err(format!("{path} was {seen:?}, which was undone"));
        }
        let writers = self.writers()?;
        self.check_atomicity(&writers)?;
        let mut scopes = BTreeMap::new();
        for snapshot in &self.snapshots {
            let in_scope =
                || self.final_lists.keys().filter(|it| it.contains(&snapshot.scope)).collect();
            let paths: &Vec<&String> = scopes.entry(&snapshot.scope).or_insert_with(in_scope);
            self.check_snapshot(snapshot, paths, &writers)?;
        }
        self.dependencies(&writers)?.check_acyclic(&self.transactions)
    }

    fn list(&self, path: &str) -> &[u64] {
        self.final_lists.get(path).map_or(&[], Vec::as_slice)
    }

    fn writers(&self) -> Result<Writers, String> {
        let transactions = self.transactions.iter().enumerate();
        let attempted: BTreeMap<(&String, u64), usize> = transactions
            .flat_map(|(number, it)| it.appends().map(move |it| (it, number)))
            .collect();
        let mut writers = Writers::new();
        for (path, entries) in &self.final_lists {
            for (position, entry) in entries.iter().enumerate() {
                let writer = attempted.get(&(path, *entry));
                let writer = writer.ok_or_else(|| format!("nobody appended {entry} to {path}"))?;
                if writers.insert(*entry, (position, *writer)).is_some() {
                    return Err(format!("{entry} was appended twice"));
                }
            }
        }
        Ok(writers)
    }

    fn check_atomicity(&self, writers: &Writers) -> Result<(), String> {
        for transaction in &self.transactions {
            let total = transaction.appends().count();
            let applied = transaction.appends().filter(|(_, it)| writers.contains_key(it)).count();
            let is_valid = match transaction.status {
                Status::Succeeded => applied == total,
                Status::Rejected => applied == 0,
                Status::Unknown => applied == total || applied == 0,
            };
            if !is_valid {
                return Err(format!("{applied} of {total} appends took effect: {transaction:?}"));
            }
        }
        Ok(())
    }

    /// Checks that a snapshot has every transaction whole or not at all, and has all that were
    /// acknowledged before it started. `paths` are the lists that it covers.
    fn check_snapshot(
        &self,
        snapshot: &Snapshot,
        paths: &[&String],
        writers: &Writers,
    ) -> Result<(), String> {
        let length = |path: &String| snapshot.lengths.get(path).copied().unwrap_or(0);
        for path in paths {
            for entry in &self.list(path)[length(path)..] {
                let missed = &self.transactions[writers[entry].1];
                if missed.status == Status::Succeeded && missed.end < snapshot.start {
                    return Err(format!("a snapshot lacks {entry} of the earlier {missed:?}"));
                }
                if missed.appends().any(|(other, it)| writers[&it].0 < length(other)) {
                    return Err(format!("a snapshot has part of {missed:?}, but not {entry}"));
                }
            }
        }
        Ok(())
    }

    fn dependencies(&self, writers: &Writers) -> Result<Graph, String> {
        let mut graph = Graph(vec![Vec::new(); 2 * self.transactions.len()]);
        for entries in self.final_lists.values() {
            entries
                .windows(2)
                .for_each(|it| graph.add(writers[&it[0]].1, writers[&it[1]].1, "write-write"));
        }
        for (reader, transaction) in self.transactions.iter().enumerate() {
            for op in &transaction.ops {
                let ListOp::Read(path, length) = op else { continue };
                let (seen, unseen) =
                    self.list(path).split_at_checked(*length).ok_or_else(|| {
                        format!("{transaction:?} saw entries of {path} that were undone")
                    })?;
                if seen.last().is_some_and(|entry| writers[entry].1 == reader) {
                    return Err(format!("{transaction:?} saw its own later append to {path}"));
                }
                seen.last()
                    .into_iter()
                    .for_each(|it| graph.add(writers[it].1, reader, "write-read"));
                unseen
                    .first()
                    .into_iter()
                    .for_each(|it| graph.add(reader, writers[it].1, "read-write"));
            }
        }

        // An edge for every pair in real-time order would be quadratic. So each start is a node of
        // its own, and the starts form a chain.
        let count = self.transactions.len();
        let mut by_start: Vec<usize> = (0..count).collect();
        by_start.sort_by_key(|it| self.transactions[*it].start);
        by_start.windows(2).for_each(|it| graph.add(count + it[0], count + it[1], "real time"));
        for (number, transaction) in self.transactions.iter().enumerate() {
            graph.add(count + number, number, "real time");
            let later =
                by_start.partition_point(|it| self.transactions[*it].start < transaction.end);
            if let Some(next) =
                by_start.get(later).filter(|_| transaction.status != Status::Unknown)
            {
                graph.add(number, count + next, "real time");
            }
        }
        Ok(graph)
    }
}

/// For each node, the nodes that must come before it, and why. The first nodes are the
/// transactions, and the rest their starts.
struct Graph(Vec<Vec<(usize, &'static str)>>);

impl Graph {
    fn add(&mut self, earlier: usize, later: usize, kind: &'static str) {
        if earlier != later {
            self.0[later].push((earlier, kind));
        }
    }

    /// Searches depth first for a cycle, and describes the first that it finds.
    fn check_acyclic(&self, transactions: &[RecordedTransaction]) -> Result<(), String> {
        let mut is_visited = vec![false; self.0.len()];
        let mut is_on_path = vec![false; self.0.len()];
        for root in 0..self.0.len() {
            // Each node on the path, with the number of its edges that have been followed.
            let mut path = Vec::from_iter((!is_visited[root]).then_some((root, 0)));
            while let Some((node, followed)) = path.last_mut() {
                is_visited[*node] = true;
                let edge = self.0[*node].get(*followed);
                is_on_path[*node] = edge.is_some();
                *followed += 1;
                match edge {
                    None => drop(path.pop()),
                    Some((next, _)) if is_on_path[*next] => {
                        let cycle = path.iter().skip_while(|(node, _)| node != next);
                        let steps = cycle.filter_map(|(node, followed)| {
                            let kind = self.0[*node][followed - 1].1;
                            Some(format!(
                                "\n  {:?}, which by {kind} follows",
                                transactions.get(*node)?
                            ))
                        });
                        return Err(format!("a cycle:{} the first", steps.collect::<String>()));
                    }
                    Some((next, _)) => path.extend((!is_visited[*next]).then_some((*next, 0))),
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a history from transactions such as `(0, 9, "a?0 b+1")`: from time 0 to 9, one read
    /// the list `a` as empty, and appended 1 to `b`. `final_lists` has the contents of `a` and `b`.
    fn history(transactions: &[(i64, i64, &str)], final_lists: [&[u64]; 2]) -> AppendHistory {
        let op = |text: &str| match (text[..1].into(), text[2..].parse::<u64>().unwrap()) {
            (path, length) if &text[1..2] == "?" => ListOp::Read(path, length as usize),
            (path, entry) => ListOp::Append(path, entry),
        };
        let transactions = transactions.iter().map(|&(start, end, ops)| RecordedTransaction {
            start,
            end,
            status: Status::Succeeded,
            ops: ops.split(' ').map(op).collect(),
        });
        let final_lists = ["a", "b"].map(String::from).into_iter().zip(final_lists.map(Vec::from));
        AppendHistory {
            transactions: transactions.collect(),
            final_lists: final_lists.collect(),
            ..AppendHistory::default()
        }
    }

    #[track_caller]
    fn assert_fails(history: &AppendHistory, expected: &str) {
        let error = history.check().unwrap_err();
        assert!(error.contains(expected), "{error}");
    }

    #[test]
    fn each_classic_anomaly_is_a_cycle() {
        let lost_update = history(&[(0, 9, "a?0 a+1"), (1, 8, "a?0 a+2")], [&[1, 2], &[]]);
        let write_cycle = history(&[(0, 9, "a+1 b+2"), (1, 8, "a+3 b+4")], [&[1, 3], &[4, 2]]);
        let write_skew = history(&[(0, 9, "a?0 b+1"), (1, 8, "b?0 a+2")], [&[2], &[1]]);
        let read_skew = history(&[(0, 9, "a+1 b+2"), (1, 8, "a?1 b?0")], [&[1], &[2]]);
        let stale_read = history(&[(0, 1, "a+1"), (2, 3, "b?0"), (4, 5, "a?0")], [&[1], &[]]);
        let new_then_old =
            history(&[(0, 9, "a+1 b+2"), (1, 2, "a?1"), (3, 4, "b?0")], [&[1], &[2]]);
        for anomaly in [lost_update, write_cycle, write_skew, read_skew, stale_read, new_then_old] {
            assert_fails(&anomaly, "a cycle");
        }

        let old_then_new =
            history(&[(0, 9, "a+1 b+2"), (1, 2, "b?0"), (3, 4, "a?1")], [&[1], &[2]]);
        assert_eq!(old_then_new.check(), Ok(()));
    }

    #[test]
    fn a_transaction_takes_effect_as_its_status_says() {
        let mut partial = history(&[(0, 1, "a+1 b+2")], [&[1], &[]]);
        assert_fails(&partial, "1 of 2 appends");
        partial.transactions[0].status = Status::Unknown;
        assert_fails(&partial, "1 of 2 appends");

        let mut late = history(&[(0, 1, "a+1"), (2, 3, "a?0")], [&[1], &[]]);
        late.transactions[0].status = Status::Unknown;
        assert_eq!(late.check(), Ok(()));
        late.transactions[0].status = Status::Rejected;
        assert_fails(&late, "1 of 1 appends");
        assert_fails(&history(&[(0, 1, "a+1")], [&[1, 1], &[]]), "appended twice");
    }

    #[test]
    fn a_snapshot_has_each_transaction_whole_and_all_earlier_ones() {
        let with_snapshot = |start, lists: &[(&str, u64)]| {
            let mut history = history(&[(0, 9, "a+1 b+2")], [&[1], &[2]]);
            let lists = lists.iter().map(|(path, entry)| (path.to_string(), vec![*entry]));
            history.record_snapshot(start, "", lists.collect());
            history
        };
        assert_eq!(with_snapshot(5, &[]).check(), Ok(()));
        assert_eq!(with_snapshot(5, &[("a", 1), ("b", 2)]).check(), Ok(()));
        assert_fails(&with_snapshot(5, &[("a", 1)]), "has part of");
        assert_fails(&with_snapshot(10, &[]), "lacks 1");
        assert_fails(&with_snapshot(5, &[("a", 7)]), "which was undone");
    }
}
