//! Applies clients' changes to the catalog: indices, settings, inferred fields and stored scripts.
//!
//! Other changes, such as those to aliases, templates and accounts, are dispatched to their own
//! files.

use std::sync::Arc;

use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    Conflict, CreateIndex, Empty, Index, IndexId, InferFields, MetadataChanged, NodeId, NodeSet,
    Outcome, PendingDeletion, SearchFailure, ShardConfig, UpdateSettings,
};

use super::{
    Catalog, FIRST_TERM, Leases, NodeLoad, accounts, aliases, cluster_settings, index_settings,
    members, remap, restore, split, templates,
};
use crate::document::blocks;
use crate::limits::MAX_CLUSTER_SHARDS;

pub(super) const NOT_FOUND: Reason = Reason::NotFound(Empty {});

/// A rejection that the client sees as an error of the type `kind`.
pub(super) fn invalid(kind: &str, reason: String) -> Reason {
    Reason::Incompatible(SearchFailure { kind: kind.into(), reason, ..SearchFailure::default() })
}

impl Catalog {
    /// Checks that the blocks on `index` allow a change to it.
    pub fn check_blocks(index: &Index, change: &Change) -> Result<(), Reason> {
        match change {
            Change::DeleteIndex(_) => blocks::check_deletion(index),
            Change::UpdateSettings(update) => blocks::check_settings_change(index, &update.names),
            _ => blocks::check_metadata_change(index),
        }
    }

    /// Checks that an index could be created, without creating it.
    pub fn check_creation(&self, create: CreateIndex) -> Result<(), Reason> {
        create_index(&mut self.clone(), create)
    }
}

/// Applies the change that was committed at `raft_index`, and returns the outcome for its client.
pub(crate) fn apply(
    catalog: &mut Catalog,
    leases: &mut Leases,
    raft_index: u64,
    change: Option<Change>,
) -> Outcome {
    let result = match change {
        Some(Change::CreateIndex(create)) => create_index(catalog, create),
        Some(Change::DeleteIndex(id)) => {
            let allowed = catalog.index(id).map_or(Ok(()), blocks::check_deletion);
            allowed.and_then(|()| delete_index(catalog, id, raft_index))
        }
        Some(Change::UpdateSettings(update)) => update_settings(catalog, update, raft_index),
        Some(Change::ReplaceMapping(replace)) => remap::begin(catalog, replace, raft_index),
        Some(Change::EndRemap(end)) => remap::end(catalog, end),
        Some(Change::InferFields(fields)) => infer_fields(catalog, fields),
        Some(Change::Aliases(changes)) => aliases::apply_changes(catalog, changes, raft_index),
        Some(Change::Templates(changes)) => templates::apply_changes(catalog, changes),
        Some(Change::ClusterSettings(changes)) => cluster_settings::apply_changes(catalog, changes),
        Some(Change::PutScript(script)) => {
            catalog.scripts.insert(script.id.clone(), script);
            Ok(())
        }
        Some(Change::DeleteScript(id)) => catalog.scripts.remove(&id).map(drop).ok_or(NOT_FOUND),
        Some(Change::RemoveMember(remove)) => members::remove(catalog, remove),
        Some(Change::Account(change)) => accounts::apply_change(catalog, change),
        Some(Change::BeginRestore(begin)) => restore::begin(catalog, leases, begin, raft_index),
        Some(Change::EndRestore(end)) => restore::end(catalog, end),
        Some(Change::RaiseTokens(token)) => {
            leases.skip_tokens(token.0.saturating_sub(leases.stats().last_token.0));
            Ok(())
        }
        None => Err(Reason::Malformed("the request specifies no change".into())),
    };
    result.map_or_else(Outcome::from, |()| {
        Kind::MetadataChanged(MetadataChanged { raft_index }).into()
    })
}

fn create_index(catalog: &mut Catalog, create: CreateIndex) -> Result<(), Reason> {
    let CreateIndex { mut index, shards, avoid, configuration_version, rollover } = create;
    if let Some(rollover) = &rollover {
        aliases::prepare_rollover(catalog, rollover, &mut index)?;
    }
    if let Some(existing) = catalog.index_named(&index.name).or(catalog.index(index.id)) {
        return Err(Reason::IndexExists(existing.id));
    }
    if catalog.is_pending_deletion(&index.name) {
        return Err(Reason::IndexBeingDeleted(Empty {}));
    }
    if configuration_version.is_some_and(|it| it != catalog.configuration.version) {
        return Err(Reason::Conflict(Conflict::default()));
    }
    if shards == 0 || catalog.non_leaving_members().next().is_none() {
        return Err(Reason::Malformed("an index needs at least one shard and one node".into()));
    }
    let totals = catalog.totals.of(&catalog.indices).clone();
    if totals.planned_shards + shards as usize > MAX_CLUSTER_SHARDS {
        return Err(Reason::TooManyShards(MAX_CLUSTER_SHARDS as u64));
    }
    cluster_settings::check_new_index(catalog, &index, shards)?;

    let mut load = totals.load;
    let copies = catalog.target_copies(&index);
    index.shards = (0..shards).map(|_| new_shard(catalog, copies, &avoid, &mut load)).collect();
    index.first_term = catalog.first_term;

    // An index from a backup starts with the shards and the fields that it had then, and without
    // their past.
    index.mapping = Catalog::declared_fields(&index).clone();
    index.remap = None;
    index.ended_remap = None;
    index.split = None;
    index.completed_splits.clear();

    // The catalog changes only if its aliases are valid afterwards.
    let mut changed = catalog.clone();
    let names: Vec<String> = index.aliases.keys().chain([&index.name]).cloned().collect();
    if let Some(rollover) = &rollover {
        aliases::retire_write_index(&mut changed, rollover);
    }
    changed.insert_index(index);
    changed.check_aliases(&names)?;
    *catalog = changed;
    Ok(())
}

/// Places a new shard on the least loaded nodes, using those in `avoid` last. Its copies are all
/// empty, so they all start in sync.
fn new_shard(
    catalog: &mut Catalog,
    copies: usize,
    avoid: &[NodeId],
    load: &mut NodeLoad,
) -> ShardConfig {
    let mut nodes: Vec<NodeId> = catalog.non_leaving_members().collect();
    nodes.sort_by_key(|node| (avoid.contains(node), load.copies(*node)));
    nodes.truncate(copies);
    nodes.sort_by_key(|node| (avoid.contains(node), load.primaries(*node)));
    nodes.iter().for_each(|node| load.move_copy(None, Some(*node)));
    load.move_primary(None, nodes[0]);
    let assigned: Vec<_> = nodes.iter().map(|node| catalog.new_placement(*node)).collect();
    ShardConfig {
        config_version: 1,
        term: catalog.first_term.unwrap_or(FIRST_TERM),
        primary: assigned[0],
        primary_incarnation: catalog.members[&nodes[0]].info.incarnation,
        in_sync: assigned.clone(),
        assigned,
        resigned: false,
    }
}

fn remove_index(catalog: &mut Catalog, id: IndexId) -> Option<Arc<Index>> {
    let index = catalog.indices.remove(&id)?;
    catalog.names.remove(&index.name);
    catalog.mappings.remove(&id);
    catalog.remove_aliases_of(&index);
    Some(index)
}

/// Removes an index, and records a pending deletion until no stale primary can serve it. See
/// `consensus/placement/deletions.rs`.
pub(super) fn delete_index(
    catalog: &mut Catalog,
    id: IndexId,
    raft_index: u64,
) -> Result<(), Reason> {
    let index = remove_index(catalog, id).ok_or(NOT_FOUND)?;
    let holders = |shard: &ShardConfig| {
        let existing = shard.in_sync.iter().filter(|copy| shard.assigned.contains(copy));
        NodeSet { nodes: existing.map(|copy| copy.node).collect() }
    };
    let holders = index.shards.iter().map(holders).collect();
    catalog.pending_deletions.push(PendingDeletion {
        name: index.name.clone(),
        raft_index,
        holders,
    });
    Ok(())
}

/// Appends inferred fields, unless others have been added since the proposer inferred them.
pub(super) fn infer_fields(
    catalog: &mut Catalog,
    InferFields { index: id, known, fields, remap }: InferFields,
) -> Result<(), Reason> {
    let index = catalog.index_mut(id).ok_or(NOT_FOUND)?;
    let (earlier, inferred) = match (remap, &mut index.remap) {
        (None, _) => (0, &mut index.inferred),
        (Some(id), Some(remap)) if remap.id == id => (index.inferred.len(), &mut remap.inferred),
        _ => return Err(Reason::Conflict(Conflict::default())),
    };
    if earlier + inferred.len() != known as usize {
        return Err(Reason::Conflict(Conflict::default()));
    }
    inferred.extend(fields);
    catalog.reload_mapping(id);
    Ok(())
}

fn update_settings(
    catalog: &mut Catalog,
    update: UpdateSettings,
    raft_index: u64,
) -> Result<(), Reason> {
    let UpdateSettings { index: id, names, values, shard_count } = update;
    let index = catalog.index(id).ok_or(NOT_FOUND)?;
    blocks::check_settings_change(index, &names)?;
    shard_count.map_or(Ok(()), |count| catalog.check_shard_count(index, count.shards))?;
    let mut settings = index.settings.clone();
    index_settings::overlay(&mut settings, &names, &values);
    index_settings::check_size(&settings)?;
    let index = catalog.index_mut(id).ok_or(NOT_FOUND)?;
    index.settings = settings;
    shard_count.into_iter().for_each(|count| split::set_shard_count(index, count, raft_index));
    catalog.reload_mapping(id);
    Ok(())
}
