//! Memory limits that all the lanes of a node share.
//!
//! One limit for the node would let lanes that are stuck use it up and starve the others. So each
//! lane also has a reserve, which is half the limit divided among the lanes:
//!
//! | the other lanes hold  | a lane may add an item                              |
//! | --------------------- | --------------------------------------------------- |
//! | less than the limit   | until the node is at the limit, or to its reserve   |
//! | up to twice the limit | while it holds less than its reserve                |
//! | more                  | the same, if the item is no larger than the reserve |
//!
//! The total therefore stays below three times the limit and one item, however many lanes there are.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The totals of one node.
#[derive(Debug, Default)]
pub(crate) struct MemoryBudgets {
    /// Entries that are not applied yet.
    pub backlog: MemoryBudget,
    pub queued_writes: MemoryBudget,
    pub queued_reads: MemoryBudget,
    pub pending_replies: MemoryBudget,
    /// The rows of all lock documents, as the decided entries leave them. Zero except on the leader.
    pub lock_documents: MemoryBudget,
}

/// A sum of bytes over lanes. Only the machine's own task uses it; it is atomic so as to be `Send`.
#[derive(Debug, Default)]
pub(crate) struct MemoryBudget(Arc<AtomicUsize>);

impl MemoryBudget {
    /// Adds a lane, which holds nothing yet.
    pub fn register(&self) -> MemoryUsage {
        MemoryUsage { total: self.0.clone(), bytes: 0 }
    }

    #[cfg(test)]
    pub fn total(&self) -> usize {
        self.0.load(Relaxed)
    }
}

/// One lane's part of a [`MemoryBudget`]. Dropping it gives the bytes back.
#[derive(Debug)]
pub(crate) struct MemoryUsage {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

/// What a lane may hold while the others stay as they are.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryAllowance {
    /// It may add an item while it holds less than this, which is never zero.
    pub partition_bytes: usize,
    /// The largest item that it may add, if there is a limit.
    pub item_bytes: Option<usize>,
}

impl MemoryAllowance {
    /// Whether the other lanes hold more than twice the limit.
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

    /// What all lanes hold, this one included.
    pub fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    pub fn set(&mut self, bytes: usize) {
        self.total.store(self.total() - self.bytes + bytes, Relaxed);
        self.bytes = bytes;
    }

    pub fn add(&mut self, bytes: usize) {
        self.set(self.bytes + bytes);
    }

    pub fn subtract(&mut self, bytes: usize) {
        self.set(self.bytes.checked_sub(bytes).expect("a lane gives back only what it has added"));
    }

    pub fn allowance(&self, limit_bytes: usize) -> MemoryAllowance {
        // The budget itself holds one reference.
        let partitions = (Arc::strong_count(&self.total) - 1).max(1);
        let reserve = (limit_bytes / (2 * partitions)).max(1);
        let others = self.total() - self.bytes;
        MemoryAllowance {
            partition_bytes: limit_bytes.saturating_sub(others).max(reserve),
            item_bytes: (others > limit_bytes.saturating_mul(2)).then_some(reserve),
        }
    }

    /// Whether the lane may add an item of this size.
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
