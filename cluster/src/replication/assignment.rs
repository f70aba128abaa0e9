//! Drops, creates, promotes and demotes one machine's copies to match the catalog.
//!
//! The Raft log and the copies share one journal, so even after a restart the catalog is never
//! older than a copy. A copy that the catalog does not list has really been unassigned.
//!
//! The children of a split may belong to other machines than their parent, and only the parent's
//! machine knows whether it has built their stores. So it announces every copy of a child that this
//! node is assigned, and no machine creates such a copy unannounced. It also journals the headers
//! of the children that it has built, in the same frame that drops the parent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pawl_proto::{CopyId, IndexId, PartitionId, record};

use super::copy::{ShardCopy, header_after_split};
use super::hosted_copy::HostedCopy;
use super::{LocalShards, split};
use crate::counters::Counter;
use crate::env::{ChildCopy, Env, Inheritance, MachineMessage, SearchEvent};
use crate::metadata::Catalog;
use crate::storage;

impl LocalShards {
    pub fn apply_catalog(&mut self, catalog: &Arc<Catalog>, env: &mut Env) -> storage::Result<()> {
        // The members determine the least in-sync set of every index.
        let earlier = self.catalog.replace(catalog.clone());
        let changed: BTreeSet<IndexId> = match earlier.filter(|it| it.members == catalog.members) {
            Some(earlier) => catalog.changed_indices(&earlier).collect(),
            None => self.hosted.keys().map(|it| it.index).chain(catalog.index_ids()).collect(),
        };
        for index in changed {
            let inherited = self.drop_unassigned(index, catalog, env)?;
            self.update_assigned(index, inherited, catalog, env)?;
        }

        // Update this last. A copy that first appears in the catalog that admits this incarnation
        // may have been assigned to an earlier one, so it must not be created as new.
        self.is_admitted = catalog.has_admitted(env.me, env.incarnation);
        Ok(())
    }

    /// Returns the stores that the dropped copies have built for their children.
    fn drop_unassigned(
        &mut self,
        index: IndexId,
        catalog: &Catalog,
        env: &mut Env,
    ) -> storage::Result<BTreeMap<PartitionId, Inheritance>> {
        let partitions =
            PartitionId::lock_documents(index)..=PartitionId::new(index, u32::MAX, u32::MAX);
        let is_unassigned = |partition: &PartitionId, hosted: &mut HostedCopy| {
            !is_assigned(hosted.copy.header.copy, *partition, catalog)
        };
        let mut inherited = BTreeMap::new();
        for (_, HostedCopy { mut copy, .. }) in self.hosted.extract_if(partitions, is_unassigned) {
            let children = split::take_children(&mut copy, catalog, env)?;
            env.counters.add(Counter::CopiesSplit, (!children.is_empty()).into());
            inherited.extend(children);
            copy.partitions().for_each(|it| env.notify_search_service(SearchEvent::CopyClosed(it)));
            env.disk.journal(record::Kind::CopyDropped(copy.header.copy));
            copy.stores().for_each(|store| env.disk.purge_when_synced(store));
        }
        Ok(inherited)
    }

    fn update_assigned(
        &mut self,
        index: IndexId,
        mut inherited: BTreeMap<PartitionId, Inheritance>,
        catalog: &Catalog,
        env: &mut Env,
    ) -> storage::Result<()> {
        for (partition, shard) in
            catalog.index(index).iter().flat_map(|it| it.partitions().zip(&it.shards))
        {
            let Some(own) = shard.assigned.iter().find(|it| it.node == env.me) else { continue };
            match catalog.index(index).and_then(|index| index.parent(partition)) {
                Some(parent) if env.owns(parent) => {
                    let inheritance = inherited.remove(&partition);
                    let child = ChildCopy { partition, copy: own.copy, inheritance };
                    self.announce_child(child, catalog, env)?;
                }
                None if env.owns(partition) && !self.hosted.contains_key(&partition) => {
                    let copy = ShardCopy::create(own.copy, partition, self.is_admitted, env)?;
                    self.hosted.insert(partition, HostedCopy::new(copy, env));
                }
                _ => {}
            }
            self.update_role(partition, catalog, env);
        }

        // These children were moved to other nodes, or split again, before this node learned of
        // them.
        for (partition, inheritance) in inherited {
            discard_child(partition, inheritance, env);
        }
        Ok(())
    }

    fn announce_child(
        &mut self,
        child: ChildCopy,
        catalog: &Catalog,
        env: &mut Env,
    ) -> storage::Result<()> {
        if env.owns(child.partition) {
            return self.on_child_copy(child, catalog, env);
        }
        if let Some(start) =
            log_start(child.partition, catalog).filter(|_| child.inheritance.is_some())
        {
            env.disk.journal(record::Kind::CopyHeader(header_after_split(child, start)));
        }
        env.send_to_machine(env.layout.owner(child.partition), MachineMessage::ChildCopy(child));
        Ok(())
    }

    /// Creates a copy that its parent's machine has announced, unless it exists. This machine's
    /// catalog may be the later one.
    pub fn on_child_copy(
        &mut self,
        child: ChildCopy,
        catalog: &Catalog,
        env: &mut Env,
    ) -> storage::Result<()> {
        let ChildCopy { partition, copy, inheritance } = child;
        match log_start(partition, catalog).filter(|_| is_assigned(copy, partition, catalog)) {
            Some(_) if self.hosted.contains_key(&partition) => {}
            Some(start) => {
                let copy = ShardCopy::create_after_split(child, start, env)?;
                self.hosted.insert(partition, HostedCopy::new(copy, env));
                self.update_role(partition, catalog, env);
            }
            None => {
                if let Some(inheritance) = inheritance {
                    env.disk.journal(record::Kind::CopyDropped(copy));
                    discard_child(partition, inheritance, env);
                }
            }
        }
        Ok(())
    }

    fn update_role(&mut self, partition: PartitionId, catalog: &Catalog, env: &mut Env) {
        if let Some(hosted) = self.hosted.get_mut(&partition)
            && let Some((index, shard)) =
                catalog.index(partition.index).zip(catalog.shard(partition))
        {
            hosted.update_role(shard, catalog.min_in_sync(index), env);
            self.activate(partition);
        }
    }
}

fn is_assigned(copy: CopyId, partition: PartitionId, catalog: &Catalog) -> bool {
    catalog.shard(partition).is_some_and(|shard| shard.assigned.iter().any(|it| it.copy == copy))
}

/// Where the log of a child begins: at the end of its parent's.
fn log_start(child: PartitionId, catalog: &Catalog) -> Option<pawl_proto::LogEnd> {
    let index = catalog.index(child.index)?;
    index.split_end(index.parent(child)?)
}

fn discard_child(partition: PartitionId, inheritance: Inheritance, env: &mut Env) {
    env.notify_search_service(SearchEvent::CopyClosed(partition));
    env.disk.purge_when_synced(inheritance.store);
}
