//! Keeps the bytes that a prefetch has read, until the read that needs them has been repeated.
//!
//! The caches could evict them first, and the read would then never finish. Files are immutable, so
//! a pinned block cannot become outdated. A failed read is pinned too: the repeated read then finds
//! the same damage as a blocking read would.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Mutex;

use bytes::Bytes;

use super::cache::BlockId;
use crate::storage::lock;

/// Identifies the pins of one prefetch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PinSet(u64);

#[derive(Default)]
pub(super) struct PinnedBlocks(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each block as it was read, or `None` if it was unreadable, and the number of its pins.
    blocks: BTreeMap<BlockId, (Option<Bytes>, usize)>,
    /// The blocks of each set, and the size of those that it was the first to pin. The others take
    /// no further memory, so a repeated prefetch gets past what its predecessors have read.
    sets: BTreeMap<PinSet, (Vec<BlockId>, usize)>,
    last_set: PinSet,
    total_bytes: usize,
}

impl PinnedBlocks {
    pub fn new_set(&self) -> PinSet {
        let mut state = lock(&self.0);
        state.last_set.0 += 1;
        state.last_set
    }

    pub fn pin(&self, set: PinSet, id: BlockId, bytes: Option<Bytes>) {
        let State { blocks, sets, total_bytes, .. } = &mut *lock(&self.0);
        let (ids, set_bytes) = sets.entry(set).or_default();
        ids.push(id);

        // The latest read replaces an earlier one, which may have failed only for a while.
        let (pinned, pins) = blocks.entry(id).or_default();
        *total_bytes = *total_bytes - length(pinned) + length(&bytes);
        *set_bytes += if *pins == 0 { length(&bytes) } else { 0 };
        *pinned = bytes;
        *pins += 1;
    }

    /// Returns the result of reading a block, if that is pinned.
    pub fn get(&self, id: BlockId) -> Option<Option<Bytes>> {
        lock(&self.0).blocks.get(&id).map(|(bytes, _)| bytes.clone())
    }

    pub fn release(&self, set: PinSet) {
        let State { blocks, sets, total_bytes, .. } = &mut *lock(&self.0);
        for id in sets.remove(&set).unwrap_or_default().0 {
            let Entry::Occupied(mut block) = blocks.entry(id) else { unreachable!("it is pinned") };
            block.get_mut().1 -= 1;
            if block.get().1 == 0 {
                *total_bytes -= length(&block.remove().0);
            }
        }
    }

    pub fn set_bytes(&self, set: PinSet) -> usize {
        lock(&self.0).sets.get(&set).map_or(0, |(_, bytes)| *bytes)
    }

    pub fn total_bytes(&self) -> usize {
        lock(&self.0).total_bytes
    }
}

fn length(bytes: &Option<Bytes>) -> usize {
    bytes.as_ref().map_or(0, Bytes::len)
}
