//! Tracks the damage that reads, merges and the scrubber have found, until it is repaired.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use bytes::Bytes;

use super::keys;
use crate::limits::MAX_DAMAGE_REPORTS;

/// Rows that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The key of the row, or the start of the range.
    pub key: Bytes,
    /// How much is damaged.
    pub extent: DamageExtent,
    /// Whether all other copies have been asked, and none can repair the damage.
    pub is_lost: bool,
}

/// How much one [`Damage`] covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DamageExtent {
    /// One row, whose correct value has this checksum.
    Row(u64),
    /// All keys up to this one, exclusive. It is not known which of them have rows.
    RangeUntil(Bytes),
}

impl Damage {
    /// The keys that the damage covers.
    pub fn keys(&self) -> Range<Bytes> {
        match &self.extent {
            DamageExtent::Row(_) => self.key.clone()..keys::after(&self.key),
            DamageExtent::RangeUntil(end) => self.key.clone()..end.clone(),
        }
    }

    /// Whether this is an unreadable range, as opposed to a single row.
    pub fn is_unreadable_range(&self) -> bool {
        matches!(self.extent, DamageExtent::RangeUntil(_))
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.extent {
            DamageExtent::Row(_) => write!(f, "{}", crate::storage::key::describe(&self.key))?,
            DamageExtent::RangeUntil(_) => write!(f, "a range of documents")?,
        }
        f.write_str(if self.is_lost {
            " is damaged, and no other copy has it intact"
        } else {
            " is damaged, and is being repaired from another copy"
        })
    }
}

/// The known damage. The list is only a hint: an item may be outdated, because a reader can report
/// damage just after a write has replaced the row. The list is also bounded, and damage that does
/// not fit is found again later.
#[derive(Debug, Default)]
pub(super) struct DamageList {
    rows: BTreeMap<Bytes, Damage>,
    unreadable_ranges: Vec<Range<Bytes>>,
    /// The portions of the unreadable ranges that no other copy can supply.
    lost: Vec<Range<Bytes>>,
}

impl DamageList {
    /// Records a damaged row, and returns whether it was added to the list.
    pub fn record_row(&mut self, key: &[u8], checksum: u64) -> bool {
        let extent = DamageExtent::Row(checksum);
        if self.rows.get(key).is_some_and(|known| known.extent == extent) {
            return false;
        }

        // If the list is full, evict a lost row in favour of this one, which may be repairable.
        if self.rows.len() >= MAX_DAMAGE_REPORTS {
            self.rows.extract_if(.., |_, row| row.is_lost).next();
        }
        let is_new = self.rows.len() < MAX_DAMAGE_REPORTS;
        if is_new {
            let key = Bytes::copy_from_slice(key);
            self.rows.insert(key.clone(), Damage { key, extent, is_lost: false });
        }
        is_new
    }

    /// Records an unreadable range, and returns whether it was added to the list.
    pub fn record_unreadable(&mut self, unreadable: &Range<Bytes>) -> bool {
        let covers =
            |known: &Range<Bytes>| known.start <= unreadable.start && unreadable.end <= known.end;
        let is_new = !self.unreadable_ranges.iter().any(covers)
            && self.unreadable_ranges.len() < MAX_DAMAGE_REPORTS;
        if is_new {
            self.unreadable_ranges.push(unreadable.clone());
        }
        is_new
    }

    /// Describes the damage at `key` for a reader, including whether it is known to be lost.
    pub fn damage_at(&self, key: &[u8], extent: DamageExtent) -> Damage {
        let is_lost = match extent {
            DamageExtent::Row(_) => self.rows.get(key).is_some_and(|row| row.is_lost),
            DamageExtent::RangeUntil(_) => self.lost.iter().any(|lost| keys::contains(lost, key)),
        };
        Damage { key: Bytes::copy_from_slice(key), extent, is_lost }
    }

    /// The damage within a range.
    pub fn within(&self, keys: &Range<Bytes>) -> Vec<Damage> {
        let unreadable_ranges = self
            .unreadable_ranges
            .iter()
            .filter_map(|unreadable| keys::intersection(unreadable, keys));
        let unreadable_ranges = unreadable_ranges.map(|unreadable| {
            self.damage_at(&unreadable.start, DamageExtent::RangeUntil(unreadable.end))
        });
        unreadable_ranges.chain(self.rows.range(keys.clone()).map(|(_, row)| row.clone())).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.unreadable_ranges.is_empty()
    }

    pub fn remove_row(&mut self, key: &[u8]) {
        self.rows.remove(key);
    }

    pub fn remove_range(&mut self, removed: &Range<Bytes>) {
        self.rows.retain(|key, _| !removed.contains(key));
        subtract(&mut self.unreadable_ranges, removed);
        subtract(&mut self.lost, removed);
    }

    /// Stores `damage.is_lost`. A row is marked as lost only if its checksum is still the same.
    pub fn set_lost(&mut self, damage: &Damage) {
        if damage.is_unreadable_range() {
            subtract(&mut self.lost, &damage.keys());
            self.lost.extend(damage.is_lost.then(|| damage.keys()));
        } else if let Some(row) = self.rows.get_mut(&damage.key) {
            row.is_lost = damage.is_lost && row.extent == damage.extent;
        }
    }
}

fn subtract(ranges: &mut Vec<Range<Bytes>>, removed: &Range<Bytes>) {
    *ranges = ranges.iter().flat_map(|range| keys::subtract(range, removed)).collect();
}
