//! The shards of an index, and how they descend from the shards that it had before its splits.
//!
//! A document belongs to the shard whose number is its routing hash modulo the number of shards. A
//! split multiplies that number, so shard `r` of `m` is replaced by the shards `r`, `r + m`,
//! `r + 2m` and so on: its *children*. Each split begins a new *generation* of shards.

use crate::{Index, LogEnd, PartitionId};

impl Index {
    /// The generation of the current shards.
    pub fn generation(&self) -> u32 {
        self.completed_splits.len() as u32
    }

    /// The number of shards that the index had in `generation`, or has now if that is not past.
    pub fn shard_count(&self, generation: u32) -> u32 {
        let split = self.completed_splits.get(generation as usize);
        split.map_or(self.shards.len(), |split| split.ends.len()) as u32
    }

    /// The current shard with this number.
    pub fn partition(&self, shard: u32) -> PartitionId {
        PartitionId::new(self.id, self.generation(), shard)
    }

    /// The current shards, in order.
    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        (0..self.shards.len() as u32).map(|shard| self.partition(shard))
    }

    /// Where the log of a shard ended, if it has been split.
    pub fn split_end(&self, partition: PartitionId) -> Option<LogEnd> {
        let split = self.completed_splits.get(partition.generation() as usize)?;
        split.ends.get(partition.shard? as usize).copied()
    }

    /// The shards of `generation` that have the documents of `partition`, which must be of that
    /// generation or an earlier one.
    pub fn descendants(
        &self,
        partition: PartitionId,
        generation: u32,
    ) -> impl Iterator<Item = PartitionId> {
        let step = self.shard_count(partition.generation()).max(1) as usize;
        let shards = (partition.shard()..self.shard_count(generation)).step_by(step);
        shards.map(move |shard| PartitionId::new(self.id, generation, shard))
    }

    /// The shard that was split into `partition`, if there is one.
    pub fn parent(&self, partition: PartitionId) -> Option<PartitionId> {
        let generation = partition.generation().checked_sub(1)?;
        let shard = partition.shard?.checked_rem(self.shard_count(generation))?;
        Some(PartitionId::new(self.id, generation, shard))
    }
}
