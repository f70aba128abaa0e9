//! Totals over all indices, kept up to date from the changes alone. So creating an index costs the
//! same however many there are.

use std::collections::BTreeMap;

use imbl::ordmap::DiffItem;
use pawl_proto::{Index, NodeId};
use prost::Message;

use super::catalog::Indices;
use super::split::planned_shards;

/// How many copies and primaries each node has.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeLoad {
    copies: BTreeMap<NodeId, usize>,
    primaries: BTreeMap<NodeId, usize>,
    /// The copies that are not yet in sync.
    recoveries: BTreeMap<NodeId, usize>,
}

impl NodeLoad {
    pub fn copies(&self, node: NodeId) -> usize {
        self.copies.get(&node).copied().unwrap_or(0)
    }

    pub fn primaries(&self, node: NodeId) -> usize {
        self.primaries.get(&node).copied().unwrap_or(0)
    }

    pub fn recoveries(&self, node: NodeId) -> usize {
        self.recoveries.get(&node).copied().unwrap_or(0)
    }

    pub fn has_recoveries(&self) -> bool {
        !self.recoveries.is_empty()
    }

    pub fn move_copy(&mut self, from: Option<NodeId>, to: Option<NodeId>) {
        move_count(&mut self.copies, from, to);
    }

    pub fn move_primary(&mut self, from: Option<NodeId>, to: NodeId) {
        move_count(&mut self.primaries, from, Some(to));
    }

    pub fn add_recovery(&mut self, node: NodeId) {
        move_count(&mut self.recoveries, None, Some(node));
    }
}

fn move_count(counts: &mut BTreeMap<NodeId, usize>, from: Option<NodeId>, to: Option<NodeId>) {
    if let Some(node) = from
        && let Some(count) = counts.remove(&node).filter(|count| *count > 1)
    {
        counts.insert(node, count - 1);
    }
    if let Some(node) = to {
        *counts.entry(node).or_default() += 1;
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Totals {
    pub load: NodeLoad,
    /// The shards that there will be once all splits have finished.
    pub planned_shards: usize,
    pub aliases: usize,
    pub alias_bytes: usize,
}

impl Totals {
    /// Adds an index to the totals, or subtracts it.
    fn count(&mut self, index: &Index, is_added: bool) {
        let change =
            |total: &mut usize, by| *total = if is_added { *total + by } else { *total - by };
        change(&mut self.planned_shards, planned_shards(index));
        change(&mut self.aliases, index.aliases.len());
        change(&mut self.alias_bytes, index.aliases.values().map(Message::encoded_len).sum());

        let count = |counts: &mut _, node| match is_added {
            true => move_count(counts, None, Some(node)),
            false => move_count(counts, Some(node), None),
        };
        for shard in &index.shards {
            count(&mut self.load.primaries, shard.primary.node);
            for copy in &shard.assigned {
                count(&mut self.load.copies, copy.node);
                if !shard.in_sync.contains(copy) {
                    count(&mut self.load.recoveries, copy.node);
                }
            }
        }
    }
}

/// The totals of the indices that it was last asked about.
#[derive(Clone, Debug, Default)]
pub(crate) struct TotalsCache {
    counted: Indices,
    totals: Totals,
}

impl TotalsCache {
    pub fn of(&mut self, indices: &Indices) -> &Totals {
        for change in self.counted.diff(indices) {
            let (old, new) = match change {
                DiffItem::Add(_, new) => (None, Some(new)),
                DiffItem::Update { old: (_, old), new: (_, new) } => (Some(old), Some(new)),
                DiffItem::Remove(_, old) => (Some(old), None),
            };
            old.into_iter().for_each(|index| self.totals.count(index, false));
            new.into_iter().for_each(|index| self.totals.count(index, true));
        }
        self.counted = indices.clone();
        &self.totals
    }
}

/// What a cache holds is not part of a catalog's value.
impl PartialEq for TotalsCache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use pawl_proto::{Alias, CopyId, IndexId, Placement, ShardConfig};
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn totals_that_follow_the_changes_equal_totals_that_are_counted_afresh() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        let mut indices = Indices::new();
        let mut cache = TotalsCache::default();
        for step in 0..500 {
            let id = IndexId(rng.random_range(0..100));
            let copy = |node| Placement { copy: CopyId(step), node: NodeId(node) };
            let assigned: Vec<_> = (rng.random_range(0..3)..4).map(copy).collect();
            let in_sync = assigned[..rng.random_range(1..=assigned.len())].to_vec();
            let shard =
                ShardConfig { primary: assigned[0], assigned, in_sync, ..Default::default() };
            let aliases = (0..step % 3).map(|it| (it.to_string(), Alias::default())).collect();
            let index = Index { id, shards: vec![shard; 2], aliases, ..Index::default() };
            if rng.random_ratio(1, 3) {
                indices.remove(&id)
            } else {
                indices.insert(id, index.into())
            };
            if rng.random() {
                assert_eq!(cache.of(&indices), TotalsCache::default().of(&indices));
            }
        }
        assert_eq!(cache.of(&Indices::new()), &Totals::default());
    }
}
