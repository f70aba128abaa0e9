//! The catalog: the cluster's members, indices, templates, settings, stored scripts and accounts.
//!
//! Every change publishes a new catalog. The maps that grow with the number of indices are
//! persistent, so two catalogs share what has not changed, and their difference is cheap to find.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use pawl_proto::{
    Accounts, ClusterId, Configuration, CopyId, Incarnation, Index, IndexId, Member, MetaSnapshot,
    NodeId, PartitionId, PendingDeletion, Placement, ReplicaRange, ShardConfig, StoredScript, Term,
};
use pawl_search::Mapping;

use super::load::TotalsCache;
use super::remap::IndexMappings;
use crate::document::shard_of;
use crate::limits::DEFAULT_COPIES;

/// The first term of a new shard, unless the cluster was restored from a backup.
pub(crate) const FIRST_TERM: Term = Term(1);

/// The internal index whose only shard is the sequencer, without that shard.
pub(crate) fn sequencer_index() -> Index {
    let mapping = r#"{"enabled":false}"#.into();
    Index { id: IndexId::SEQUENCER, name: "_sequencer".into(), mapping, ..Index::default() }
}

pub(crate) type Indices = OrdMap<IndexId, Arc<Index>>;

/// The metadata as of one point in the Raft log.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    /// The cluster's id. Absent until this node has bootstrapped or joined a cluster.
    pub cluster: Option<ClusterId>,
    /// The nodes of the cluster, up or down.
    pub members: BTreeMap<NodeId, Member>,
    /// The names of initial members that have not joined yet. No index is created until they have,
    /// since it would get too few copies.
    pub awaited_members: Vec<String>,
    /// Stored scripts by id.
    pub scripts: OrdMap<String, StoredScript>,
    /// Types whose documents are lock documents in every index.
    pub lock_types: Vec<String>,
    /// Users, roles and API keys.
    pub accounts: Arc<Accounts>,
    /// Templates and cluster settings.
    pub configuration: Arc<Configuration>,
    /// Whether a restore is in progress, in which case the indices are incomplete.
    pub is_restoring: bool,
    /// The first term of new indices, if the cluster was restored from a backup.
    pub first_term: Option<Term>,
    pub(crate) pending_deletions: Vec<PendingDeletion>,
    /// The ids of removed nodes, which may never rejoin.
    pub(super) removed: BTreeSet<NodeId>,
    pub(crate) indices: Indices,
    pub(super) names: OrdMap<String, IndexId>,
    /// This and the next two are derived from `indices`, for fast lookup.
    pub(super) aliases: OrdMap<String, Vec<IndexId>>,
    pub(super) mappings: OrdMap<IndexId, IndexMappings>,
    pub(super) totals: TotalsCache,
    pub(crate) last_copy: CopyId,
}

impl Catalog {
    /// The type of the lock documents in [`IndexId::INTERNAL`]. Clients cannot write it.
    pub const INTERNAL_LOCK_TYPE: &str = "_lock";

    /// Whether the cluster is ready for its first index.
    pub fn is_formed(&self) -> bool {
        self.cluster.is_some() && self.awaited_members.is_empty()
    }

    /// The index with this id.
    pub fn index(&self, id: IndexId) -> Option<&Index> {
        self.indices.get(&id).map(Arc::as_ref)
    }

    pub(crate) fn index_mut(&mut self, id: IndexId) -> Option<&mut Index> {
        self.indices.get_mut(&id).map(Arc::make_mut)
    }

    pub(crate) fn index_ids(&self) -> Vec<IndexId> {
        self.indices.keys().copied().collect()
    }

    /// The indices that have been created, changed or deleted since `earlier`.
    pub(crate) fn changed_indices<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = IndexId> {
        earlier.indices.diff(&self.indices).map(|change| match change {
            DiffItem::Add(id, _)
            | DiffItem::Update { new: (id, _), .. }
            | DiffItem::Remove(id, _) => *id,
        })
    }

    /// An index with the mapping by which it is searched.
    pub fn index_with_mapping(&self, id: IndexId) -> Option<(&Index, &Mapping)> {
        Some((self.index(id)?, self.mapping(id)?))
    }

    /// An index with the mapping against which its writes are checked.
    pub(crate) fn index_for_writes(&self, id: IndexId) -> Option<(&Index, &Mapping)> {
        Some((self.index(id)?, self.write_mapping(id)?))
    }

    /// The index with this name.
    pub fn index_named(&self, name: &str) -> Option<&Index> {
        self.index(*self.names.get(name)?)
    }

    /// The internal indices that exist. Each is created when it is first needed.
    pub fn internal_indices(&self) -> impl Iterator<Item = &Index> {
        [IndexId::INTERNAL, IndexId::SEQUENCER].into_iter().filter_map(|id| self.index(id))
    }

    /// Every index except the internal ones, in order of name.
    pub fn indices(&self) -> impl Iterator<Item = &Index> {
        self.names.values().filter_map(|id| self.index(*id))
    }

    /// Whether a deleted index of this name may still be served by nodes that are cut off. Until
    /// that is ruled out, no client is told that the index is gone, and the name is not reused.
    pub fn is_pending_deletion(&self, name: &str) -> bool {
        self.pending_deletions.iter().any(|deletion| deletion.name == name)
    }

    /// The member with this name.
    pub fn member_named(&self, name: &str) -> Option<&Member> {
        self.members.values().find(|member| member.info.name == name)
    }

    /// The partition that holds a document. `routing` is the document's id, unless the request
    /// specifies a routing value.
    pub fn partition_for(&self, index: &Index, doc_type: &str, routing: &str) -> PartitionId {
        let is_lock = index.settings.lock_documents
            || self.lock_types.iter().any(|it| it == doc_type)
            || doc_type == Self::INTERNAL_LOCK_TYPE;
        if is_lock {
            PartitionId::lock_documents(index.id)
        } else {
            index.partition(shard_of(routing, index.shards.len() as u32))
        }
    }

    /// The configuration of a partition, if it is a shard that exists and has not been split.
    pub fn shard(&self, partition: PartitionId) -> Option<&ShardConfig> {
        let index = self.index(partition.index)?;
        index
            .shards
            .get(partition.shard? as usize)
            .filter(|_| partition.generation() == index.generation())
    }

    /// The partitions that now have the documents of `partition`: itself, unless it has been split.
    pub fn successors(&self, partition: PartitionId) -> Vec<PartitionId> {
        match self.index(partition.index).filter(|_| self.is_split(partition)) {
            Some(index) => index.descendants(partition, index.generation()).collect(),
            None => vec![partition],
        }
    }

    /// Whether a shard has been replaced by a split.
    pub fn is_split(&self, partition: PartitionId) -> bool {
        self.index(partition.index).is_some_and(|index| index.split_end(partition).is_some())
    }

    /// Every shard of every index.
    pub fn shards(&self) -> impl Iterator<Item = (PartitionId, &Index, &ShardConfig)> {
        self.indices.values().flat_map(|index| {
            index
                .partitions()
                .zip(&index.shards)
                .map(move |(partition, shard)| (partition, index.as_ref(), shard))
        })
    }

    /// The highest term that any stamp can have so far.
    pub fn last_term(&self) -> Term {
        self.shards().map(|(.., it)| it.term).fold(self.first_term.unwrap_or(FIRST_TERM), Ord::max)
    }

    /// Whether a shard's primary is still assigned, has not restarted since its promotion, and has
    /// not resigned.
    pub(crate) fn is_primary_current(&self, shard: &ShardConfig) -> bool {
        self.has_admitted(shard.primary.node, shard.primary_incarnation)
            && shard.assigned.contains(&shard.primary)
            && !shard.resigned
    }

    /// Whether `incarnation` is the one recorded for `node`. A node that finds its own incarnation
    /// in its catalog has applied all metadata that was committed before it started.
    pub(crate) fn has_admitted(&self, node: NodeId, incarnation: Incarnation) -> bool {
        self.members.get(&node).is_some_and(|member| member.info.incarnation == incarnation)
    }

    /// The number of copies per shard that an index is configured with, which may exceed the number
    /// of nodes.
    pub fn configured_copies(&self, index: &Index) -> usize {
        let nodes = || self.non_leaving_members().count();
        if let Some(ReplicaRange { min, max }) = index.settings.auto_expand_replicas {
            let most = max.map_or(usize::MAX, |max| max as usize + 1);
            return nodes().min(most).max(min as usize + 1);
        }
        let automatic = || nodes().clamp(1, DEFAULT_COPIES);
        index.settings.replicas.map_or_else(automatic, |replicas| replicas as usize + 1)
    }

    /// The number of copies that each shard of an index should have, given the current members.
    pub(crate) fn target_copies(&self, index: &Index) -> usize {
        self.configured_copies(index).min(self.non_leaving_members().count()).max(1)
    }

    /// The size below which an in-sync set never shrinks: half the target copies, rounded up. A set
    /// that is still growing towards a raised target can be smaller.
    pub(crate) fn min_in_sync(&self, index: &Index) -> usize {
        self.target_copies(index).div_ceil(2)
    }

    /// The members that are not leaving.
    pub(crate) fn non_leaving_members(&self) -> impl Iterator<Item = NodeId> {
        self.members.values().filter(|member| !member.leaving).map(|member| member.info.id)
    }

    pub(crate) fn was_removed(&self, node: NodeId) -> bool {
        self.removed.contains(&node)
    }

    pub(crate) fn new_placement(&mut self, node: NodeId) -> Placement {
        self.last_copy.0 += 1;
        Placement { copy: self.last_copy, node }
    }

    pub(crate) fn insert_index(&mut self, index: Index) {
        if !index.id.is_internal() {
            self.names.insert(index.name.clone(), index.id);
        }
        let id = index.id;
        self.add_aliases_of(&index);
        self.indices.insert(id, index.into());
        self.reload_mapping(id);
    }

    /// Rebuilds an index's parsed mapping after its fields or settings have changed.
    pub(super) fn reload_mapping(&mut self, id: IndexId) {
        self.mappings.insert(id, IndexMappings::new(&self.indices[&id]));
    }

    pub(crate) fn to_snapshot(&self) -> MetaSnapshot {
        MetaSnapshot {
            cluster: self.cluster.unwrap_or_default(),
            awaited_members: self.awaited_members.clone(),
            members: self.members.values().cloned().collect(),
            removed: self.removed.iter().copied().collect(),
            indices: self.indices.values().map(|index| Index::clone(index)).collect(),
            scripts: self.scripts.values().cloned().collect(),
            last_copy: self.last_copy,
            lock_types: self.lock_types.clone(),
            pending_deletions: self.pending_deletions.clone(),
            accounts: Accounts::clone(&self.accounts),
            configuration: (self.configuration.version > 0)
                .then(|| Configuration::clone(&self.configuration)),
            is_restoring: self.is_restoring,
            first_term: self.first_term,
            ..MetaSnapshot::default()
        }
    }

    pub(super) fn from_snapshot(snapshot: MetaSnapshot) -> Self {
        let mut catalog = Self {
            cluster: Some(snapshot.cluster),
            members: snapshot.members.into_iter().map(|it| (it.info.id, it)).collect(),
            awaited_members: snapshot.awaited_members,
            scripts: snapshot.scripts.into_iter().map(|it| (it.id.clone(), it)).collect(),
            lock_types: snapshot.lock_types,
            pending_deletions: snapshot.pending_deletions,
            accounts: snapshot.accounts.into(),
            configuration: snapshot.configuration.unwrap_or_default().into(),
            is_restoring: snapshot.is_restoring,
            first_term: snapshot.first_term,
            removed: snapshot.removed.into_iter().collect(),
            last_copy: snapshot.last_copy,
            ..Self::default()
        };
        snapshot.indices.into_iter().for_each(|index| catalog.insert_index(index));
        catalog
    }
}
