//! Chooses the slot for a new task record.
//!
//! The choice may be based on stale information. That is safe, because the write that claims the
//! slot is a compare-and-set.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pawl_cluster::Client;
use pawl_proto::Stamp;

use super::limits::RECORD_SLOTS;
use super::store::{StoredRecord, has_restarted};
use crate::http::context::Api;

/// A slot, with the stamp of the record to replace unless it is empty.
pub(super) type SlotCandidate = (u64, Option<Stamp>);

/// Prefers the slots that this node last saw empty, which usually avoids reading all the records.
pub(super) struct SlotAllocator<'a> {
    empty_slots: &'a Mutex<BTreeSet<u64>>,
    client: &'a Client,
}

impl<'a> SlotAllocator<'a> {
    pub fn new(api: &'a Api) -> Self {
        Self { empty_slots: &api.tasks.empty_slots, client: &api.client }
    }

    /// Returns a slot that is probably empty.
    pub fn guess(&self) -> SlotCandidate {
        (self.take_empty().unwrap_or_else(|| self.client.random() % RECORD_SLOTS), None)
    }

    /// Returns an empty slot, or else a finished task to evict. Returns `None` if every slot holds
    /// a running task.
    ///
    /// The evicted task belongs to the caller with the most finished tasks, so that one busy caller
    /// cannot displace the results of the others. Among that caller's tasks, delivered results go
    /// first, and then the oldest.
    pub fn choose(&self, occupied: &[StoredRecord]) -> Option<SlotCandidate> {
        let used: BTreeSet<u64> = occupied.iter().map(|it| it.record.id.slot()).collect();
        *self.empty() = (0..RECORD_SLOTS).filter(|slot| !used.contains(slot)).collect();
        if let Some(slot) = self.take_empty() {
            return Some((slot, None));
        }

        let catalog = self.client.catalog();
        let has_ended =
            |it: &&StoredRecord| it.record.outcome.is_some() || has_restarted(&catalog, &it.record);
        let mut ended: Vec<&StoredRecord> = occupied.iter().filter(has_ended).collect();
        ended.sort_by_key(|it| (&it.record.owner, !it.record.is_answered, it.stamp.seq_no));
        let by_owner = ended.chunk_by(|a, b| a.record.owner == b.record.owner);
        let largest = by_owner.max_by_key(|owned| (owned.len(), Reverse(owned[0].stamp.seq_no)))?;
        Some((largest[0].record.id.slot(), Some(largest[0].stamp)))
    }

    pub fn mark_empty(&self, slot: u64) {
        self.empty().insert(slot);
    }

    /// Takes a random empty slot, so that two nodes rarely try the same one.
    fn take_empty(&self) -> Option<u64> {
        let mut empty = self.empty();
        let position = (self.client.random() as usize).checked_rem(empty.len())?;
        let slot = *empty.iter().nth(position)?;
        empty.take(&slot)
    }

    fn empty(&self) -> MutexGuard<'_, BTreeSet<u64>> {
        self.empty_slots.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
