//! One name: who holds it, who waits for it, and who may have it next.

use std::collections::BTreeSet;

use pawl_proto::{FencingToken, QueuePosition};

/// Before every waiter.
pub(super) const FRONT: QueuePosition = QueuePosition(0);
/// Behind every waiter.
pub(super) const BACK: QueuePosition = QueuePosition(u64::MAX);

/// A lock that is held or waited for.
#[derive(Debug, Default)]
pub(super) struct Lock {
    pub holders: BTreeSet<FencingToken>,
    /// How the holders hold it, if there are any.
    pub is_shared: bool,
    /// Who waits to share it.
    readers: BTreeSet<QueuePosition>,
    /// Who waits to have it alone.
    writers: BTreeSet<QueuePosition>,
}

impl Lock {
    /// Whether a request at `position` may have the lock now: it conflicts with no holder, and with no
    /// waiter before it. The second half is what keeps readers from starving a writer.
    pub fn admits(&self, shared: bool, position: QueuePosition) -> bool {
        let is_before =
            |waiters: &BTreeSet<QueuePosition>| waiters.first().is_some_and(|it| *it < position);
        (self.holders.is_empty() || (shared && self.is_shared))
            && !is_before(&self.writers)
            && (shared || !is_before(&self.readers))
    }

    /// The waiters that this lock admits now, and may not have while a request stood at `position`.
    /// A holder stands at the [`FRONT`].
    ///
    /// A reader is never in a reader's way, so the ancestors of a busy tree cost nothing to leave.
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

    /// The first `count` waiters in their order, each with whether it would share.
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
