//! Memory limits that all the partitions on a node share.
//!
//! With a single limit for the node, partitions that are stuck could use it up and starve the
//! healthy ones. So each partition also has a *reserve*: half the limit, divided by the number of
//! partitions.
//!
//! | the other partitions hold | a partition may add an item |
//! | --- | --- |
//! | less than the limit | while the node is below the limit, or the partition below its reserve |
//! | up to twice the limit | while the partition is below its reserve |
//! | more | likewise, but only if the item is no larger than the reserve |
//!
//! The total therefore stays below three times the limit plus one item, however many partitions
//! there are.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The memory budgets of one node.
#[derive(Debug, Default)]
pub(crate) struct MemoryBudgets {
    /// Entries that are not applied yet.
    pub backlog: MemoryBudget,
    pub queued_writes: MemoryBudget,
    pub queued_reads: MemoryBudget,
    pub pending_replies: MemoryBudget,
    /// The rows of all lock documents, including the effect of uncommitted entries. Zero except on
    /// the Raft leader.
    pub lock_documents: MemoryBudget,
    /// Writes that the primaries' search indices do not have yet.
    pub index_lag: MemoryBudget,
    /// The open batches of the coordinators, by number rather than by size.
    pub open_batches: MemoryBudget,
}

/// A byte count, summed over the partitions of all state machines.
#[derive(Debug, Default)]
pub(crate) struct MemoryBudget(Arc<AtomicUsize>);

impl MemoryBudget {
    /// Registers a partition, with a usage of zero.
    pub fn register(&self) -> MemoryUsage {
        MemoryUsage { total: self.0.clone(), bytes: 0 }
    }

    #[cfg(test)]
    pub fn total(&self) -> usize {
        self.0.load(Relaxed)
    }
}

/// One partition's share of a [`MemoryBudget`]. Dropping it releases the bytes.
#[derive(Debug)]
pub(crate) struct MemoryUsage {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

/// How much a partition may hold, given the current usage of the others.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryAllowance {
    /// The partition may add an item while it holds less than this. Never zero.
    pub partition_bytes: usize,
    /// The largest item that the partition may add, if there is such a limit.
    pub item_bytes: Option<usize>,
}

impl MemoryAllowance {
    /// Whether the other partitions hold more than twice the limit.
    pub fn is_node_exhausted(self) -> bool {
        self.item_bytes.is_some()
    }

    pub fn admits_item(self, bytes: usize) -> bool {
        self.item_bytes.is_none_or(|limit| bytes <= limit)
    }
}

impl MemoryUsage {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The usage of all partitions, including this one.
    pub fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.total.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        }
        self.bytes = bytes;
    }

    pub fn add(&mut self, bytes: usize) {
        self.set(self.bytes + bytes);
    }

    pub fn subtract(&mut self, bytes: usize) {
        self.set(self.bytes.checked_sub(bytes).expect("released more bytes than were added"));
    }

    pub fn allowance(&self, limit_bytes: usize) -> MemoryAllowance {
        // Each partition holds one reference, and the budget itself holds another.
        let partitions = (Arc::strong_count(&self.total) - 1).max(1);
        let reserve = (limit_bytes / (2 * partitions)).max(1);
        let others = self.total() - self.bytes;
        MemoryAllowance {
            partition_bytes: limit_bytes.saturating_sub(others).max(reserve),
            item_bytes: (others > limit_bytes.saturating_mul(2)).then_some(reserve),
        }
    }

    /// Whether the partition may add an item of this size.
    pub fn admits(&self, bytes: usize, limit_bytes: usize) -> bool {
        if self.total() < limit_bytes {
            return true;
        }
        let allowance = self.allowance(limit_bytes);
        self.bytes < allowance.partition_bytes && allowance.admits_item(bytes)
    }
}

impl Drop for MemoryUsage {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 100_000;

    #[test]
    fn stuck_partitions_stay_within_the_bound_and_leave_room_for_a_healthy_one() {
        for item in [10, 400, 30_000] {
            let budget = MemoryBudget::default();
            let healthy = budget.register();
            let mut stuck: Vec<MemoryUsage> = (0..256).map(|_| budget.register()).collect();
            for partition in &mut stuck {
                while partition.admits(item, LIMIT) {
                    partition.add(item);
                }
            }
            assert!((LIMIT..3 * LIMIT + item).contains(&budget.total()), "{}", budget.total());
            assert!(healthy.admits(100, LIMIT));
            drop(stuck);
            assert_eq!(budget.total(), 0);
        }
    }
}
