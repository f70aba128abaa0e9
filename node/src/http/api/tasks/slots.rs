//! Chooses the slot for a new record. The write that takes it is conditional, so a choice may be stale.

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

/// Tries the slots that this node last saw empty first, which saves reading all records.
pub(super) struct SlotAllocator<'a> {
    empty_slots: &'a Mutex<BTreeSet<u64>>,
    client: &'a Client,
}

impl<'a> SlotAllocator<'a> {
    pub fn new(api: &'a Api) -> Self {
        Self { empty_slots: &api.tasks.empty_slots, client: &api.client }
    }

    /// A slot that is likely to be empty.
    pub fn guess(&self) -> SlotCandidate {
        (self.take_empty().unwrap_or_else(|| self.client.random() % RECORD_SLOTS), None)
    }

    /// An empty slot, or else a result of the caller that has the most, so that one busy caller does
    /// not displace the results of the others. Answered ones go first, and then the oldest. `None` if
    /// every slot has a running task.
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

    /// A random one, so that two nodes rarely try the same.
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
