//! One named lock: a fair readers-writer lock, with its holders and waiters.

use std::collections::BTreeSet;

use pawl_proto::{FencingToken, QueuePosition};

/// A position ahead of every waiter.
pub(super) const FRONT: QueuePosition = QueuePosition(0);
/// A position behind every waiter.
pub(super) const BACK: QueuePosition = QueuePosition(u64::MAX);

/// A lock that is held or waited for.
#[derive(Debug, Default)]
pub(super) struct Lock {
    pub holders: BTreeSet<FencingToken>,
    /// Whether the holders share the lock. Meaningless if there are none.
    pub is_shared: bool,
    /// The waiters for shared mode.
    readers: BTreeSet<QueuePosition>,
    /// The waiters for exclusive mode.
    writers: BTreeSet<QueuePosition>,
}

impl Lock {
    /// Whether a request at `position` may take the lock now: it conflicts with no holder and with
    /// no earlier waiter. The second condition keeps readers from starving a writer.
    pub fn admits(&self, shared: bool, position: QueuePosition) -> bool {
        let is_before =
            |waiters: &BTreeSet<QueuePosition>| waiters.first().is_some_and(|it| *it < position);
        (self.holders.is_empty() || (shared && self.is_shared))
            && !is_before(&self.writers)
            && (shared || !is_before(&self.readers))
    }

    /// The waiters that this lock admits now, and that may have been blocked by a request that has
    /// just left `position`. A holder's position is [`FRONT`].
    ///
    /// A reader never blocks another reader, so no readers are scanned when one leaves. That keeps
    /// it cheap to release the ancestors of a busy tree.
    pub fn unblocked_by(
        &self,
        shared: bool,
        position: QueuePosition,
    ) -> impl Iterator<Item = QueuePosition> {
        let writer = self.writers.first().filter(|first| self.admits(false, **first));
        let later_readers = self.readers.range(if shared { BACK } else { position }..);
        later_readers.take_while(|reader| self.admits(true, **reader)).chain(writer).copied()
    }

    pub fn queue(&mut self, shared: bool) -> &mut BTreeSet<QueuePosition> {
        if shared { &mut self.readers } else { &mut self.writers }
    }

    /// The first `count` waiters in queue order, each with whether it wants shared mode.
    pub fn waiters(&self, count: usize) -> Vec<(QueuePosition, bool)> {
        let readers = self.readers.iter().take(count).map(|position| (*position, true));
        let writers = self.writers.iter().take(count).map(|position| (*position, false));
        let mut waiters: Vec<_> = readers.chain(writers).collect();
        waiters.sort();
        waiters.truncate(count);
        waiters
    }

    pub fn waiter_count(&self) -> usize {
        self.readers.len() + self.writers.len()
    }

    pub fn is_free(&self) -> bool {
        self.holders.is_empty() && self.waiter_count() == 0
    }
}
