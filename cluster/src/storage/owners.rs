//! Tracks which stores belong to a copy, and removes what belongs to none.
//!
//! Each state machine knows only its own copies. So the table's worker keeps this list, in the same
//! order as the writes: a store is claimed before its first write, and released by its purge.
//!
//! An *orphan* is a store that was present at startup, and that no copy has claimed. Usually a
//! crash left it behind, between dropping a copy and purging its rows. But if the journal has lost
//! its latest state, it may be all that remains of a shard. So the control machine decides when
//! orphans can go.

use std::collections::BTreeSet;
use std::io;

use pawl_proto::StoreId;

use super::{Result, Store, Table};

#[derive(Debug)]
pub(crate) struct StoreOwners {
    claimed: BTreeSet<StoreId>,
    /// `None` once the orphans have been removed.
    orphans: Option<BTreeSet<StoreId>>,
}

impl StoreOwners {
    pub fn new(table: &Table) -> Result<Self> {
        Ok(Self { claimed: BTreeSet::new(), orphans: Some(Store::all(table)?) })
    }

    pub fn claim(&mut self, store: StoreId) {
        self.claimed.insert(store);
        if let Some(orphans) = &mut self.orphans {
            orphans.remove(&store);
        }
    }

    pub fn release(&mut self, store: StoreId) {
        self.claimed.remove(&store);
    }

    /// Returns the orphans, which the caller must purge.
    pub fn take_orphans(&mut self) -> Vec<StoreId> {
        self.orphans.take().into_iter().flatten().collect()
    }

    /// Repairs the damage that no copy repairs: it rewrites unreadable summaries, and discards the
    /// unreadable ranges that remain between stores after the damaged stores have been replaced.
    pub async fn repair_table(&self, table: &Table) -> io::Result<()> {
        table.repair_summaries()?;

        // The orphans lie between the claimed stores too.
        let ranges = Store::unreadable_ranges_outside(table, &self.claimed);
        if self.orphans.is_none() && !ranges.is_empty() {
            table.discard(&ranges).await?;
        }
        Ok(())
    }
}
