//! Removes the stores and table files that were present at startup, but that no copy owns.
//!
//! Usually a crash left them behind, between dropping a copy and purging its rows. But if the
//! journal or the table's manifest has lost its latest state, they may be all that remains of a
//! shard. So they are kept until every shard has a running, healthy primary.

use std::collections::BTreeSet;

use pawl_proto::StoreId;
use pawl_proto::copy_fault::Kind as Fault;

use crate::env::Env;
use crate::metadata::Catalog;
use crate::storage::{self, MaintenanceJob, Store};

/// Every store that the table had at startup. The orphans are those that no copy owns by the time
/// of [`Self::remove`].
#[derive(Debug)]
pub(super) struct OrphanStores(BTreeSet<StoreId>);

impl OrphanStores {
    pub fn find(env: &Env) -> storage::Result<Self> {
        Store::all(&env.table).map(Self)
    }

    /// Whether the catalog is current, and every shard in it has a running, healthy primary.
    pub fn can_remove(catalog: &Catalog, env: &Env) -> bool {
        catalog.has_admitted(env.me, env.incarnation)
            && catalog.shards().all(|(.., shard)| {
                let member = catalog.members.get(&shard.primary.node);
                catalog.is_primary_current(shard)
                    && member.is_some_and(|member| env.peers.is_running(&member.info))
                    && env.peers.fault(shard.primary) < Some(Fault::UnreadableRange)
            })
    }

    pub fn remove(self, owned: &BTreeSet<StoreId>, env: &mut Env) {
        self.0.difference(owned).for_each(|store| env.disk.purge_when_synced(*store));
        env.disk.queue_maintenance(MaintenanceJob::RemoveUnlistedFiles);
    }
}

/// Discards the unreadable ranges that remain between stores after the damaged stores have been
/// replaced. The [`OrphanStores`] must have been removed first, because they lie there too.
pub(super) fn discard_unowned_unreadable_ranges(mut owned: BTreeSet<StoreId>, env: &mut Env) {
    owned.extend(env.disk.pending_purges());
    let ranges = Store::unreadable_ranges_outside(&env.table, &owned);
    if !ranges.is_empty() {
        env.disk.discard(ranges);
    }
}
