//! The damage that reads, merges and the scrubber have found, until it is repaired.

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
    /// Whether the other copies have been asked, and none can help.
    pub is_lost: bool,
}

/// How much one [`Damage`] covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DamageExtent {
    /// One row, whose right value has this checksum.
    Row(u64),
    /// All keys up to this one, exclusive. It is not known which of them have rows.
    RangeUntil(Bytes),
}

impl Damage {
    /// The keys that it covers.
    pub fn keys(&self) -> Range<Bytes> {
        match &self.extent {
            DamageExtent::Row(_) => self.key.clone()..keys::after(&self.key),
            DamageExtent::RangeUntil(end) => self.key.clone()..end.clone(),
        }
    }

    /// Whether it is a range of unknown rows.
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

/// An entry may be out of date, since a reader can report damage just after a write has ended it.
/// What the list has no room for is found again later.
#[derive(Debug, Default)]
pub(super) struct DamageList {
    rows: BTreeMap<Bytes, Damage>,
    unreadable_ranges: Vec<Range<Bytes>>,
    /// The parts of holes that no other copy can fill.
    lost: Vec<Range<Bytes>>,
}

impl DamageList {
    /// Notes a damaged row, and returns whether it is new to the list.
    pub fn record_row(&mut self, key: &[u8], checksum: u64) -> bool {
        let extent = DamageExtent::Row(checksum);
        if self.rows.get(key).is_some_and(|known| known.extent == extent) {
            return false;
        }
        // Rows that are lost for good must not keep out one that can be repaired.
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

    /// Notes a hole, and returns whether it is new to the list.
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

    /// What a reader is told of the damage at a key.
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

    /// Records whether any other copy can help.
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
