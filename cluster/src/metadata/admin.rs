//! Applies clients' changes to the catalog: indices, settings, mappings and stored scripts.
//!
//! Changes to aliases, accounts and members, and restores, are dispatched to their own files.

use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    Conflict, CreateIndex, Empty, Index, IndexId, InferFields, MetadataChanged, NodeId, NodeSet,
    Outcome, PendingDeletion, ReplaceMapping, ShardConfig, UpdateSettings,
};
use prost::Message;

use super::{Catalog, FIRST_TERM, Leases, NodeLoad, accounts, aliases, members, restore};
use crate::limits::{MAX_CLUSTER_SHARDS, MAX_DEFINITION_BYTES, MAX_INDEX_SETTINGS};

pub(super) const NOT_FOUND: Reason = Reason::NotFound(Empty {});

/// Applies the change that was committed at `raft_index`, and returns the outcome for its client.
pub(crate) fn apply(
    catalog: &mut Catalog,
    leases: &mut Leases,
    raft_index: u64,
    change: Option<Change>,
) -> Outcome {
    let result = match change {
        Some(Change::CreateIndex(create)) => create_index(catalog, create),
        Some(Change::DeleteIndex(id)) => delete_index(catalog, id, raft_index),
        Some(Change::UpdateSettings(update)) => update_settings(catalog, update),
        Some(Change::ReplaceMapping(replace)) => replace_mapping(catalog, replace),
        Some(Change::InferFields(fields)) => infer_fields(catalog, fields),
        Some(Change::Aliases(changes)) => aliases::apply_changes(catalog, changes, raft_index),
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
    let CreateIndex { mut index, shards, avoid } = create;
    if let Some(existing) = catalog.index_named(&index.name).or(catalog.index(index.id)) {
        return Err(Reason::IndexExists(existing.id));
    }
    if catalog.is_pending_deletion(&index.name) {
        return Err(Reason::IndexBeingDeleted(Empty {}));
    }
    if shards == 0 || catalog.non_leaving_members().next().is_none() {
        return Err(Reason::Malformed("an index needs at least one shard and one node".into()));
    }
    if catalog.shards().count() + shards as usize > MAX_CLUSTER_SHARDS {
        return Err(Reason::TooManyShards(MAX_CLUSTER_SHARDS as u64));
    }

    let mut load = NodeLoad::of(catalog);
    let copies = catalog.target_copies(&index);
    index.shards = (0..shards).map(|_| new_shard(catalog, copies, &avoid, &mut load)).collect();
    index.first_term = catalog.first_term;
    let id = index.id;
    catalog.insert_index(index);
    catalog.recompute_aliases();
    catalog.check_aliases().inspect_err(|_| drop(remove_index(catalog, id)))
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

fn remove_index(catalog: &mut Catalog, id: IndexId) -> Option<Index> {
    let index = catalog.indices.remove(&id)?;
    catalog.names.remove(&index.name);
    catalog.mappings.remove(&id);
    catalog.recompute_aliases();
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
    catalog.pending_deletions.push(PendingDeletion { name: index.name, raft_index, holders });
    Ok(())
}

/// Replaces the declared mapping, unless the fields have changed since the proposer checked it.
fn replace_mapping(catalog: &mut Catalog, replace: ReplaceMapping) -> Result<(), Reason> {
    let Index { mapping, inferred, .. } =
        catalog.indices.get_mut(&replace.index).ok_or(NOT_FOUND)?;
    if *mapping != replace.old || replace.inferred.is_some_and(|it| it as usize != inferred.len()) {
        return Err(Reason::Conflict(Conflict::default()));
    }
    *mapping = replace.new;
    catalog.reload_mapping(replace.index);
    Ok(())
}

/// Appends inferred fields, unless others have been added since the proposer inferred them.
pub(super) fn infer_fields(
    catalog: &mut Catalog,
    InferFields { index, known, fields }: InferFields,
) -> Result<(), Reason> {
    let inferred = &mut catalog.indices.get_mut(&index).ok_or(NOT_FOUND)?.inferred;
    if inferred.len() != known as usize {
        return Err(Reason::Conflict(Conflict::default()));
    }
    inferred.extend(fields);
    catalog.reload_mapping(index);
    Ok(())
}

fn update_settings(catalog: &mut Catalog, update: UpdateSettings) -> Result<(), Reason> {
    let UpdateSettings { index, names, mut values } = update;
    let stored = &mut catalog.indices.get_mut(&index).ok_or(NOT_FOUND)?.settings;
    let mut settings = stored.clone();
    for name in names {
        match name.as_str() {
            "number_of_replicas" => settings.replicas = values.replicas,
            "gc_deletes" => settings.gc_deletes_ms = values.gc_deletes_ms,
            "idempotency_window" => settings.idempotency_window_ms = values.idempotency_window_ms,
            "refresh_interval" => settings.refresh_interval_ms = values.refresh_interval_ms,
            "blocks.write" => settings.blocks_writes = values.blocks_writes,
            _ => {}
        }
        match values.raw.remove(&name) {
            Some(value) => settings.raw.insert(name, value),
            None => settings.raw.remove(&name),
        };
    }

    if settings.raw.len() > MAX_INDEX_SETTINGS || settings.encoded_len() > MAX_DEFINITION_BYTES {
        let limits =
            format!("{MAX_INDEX_SETTINGS} settings, totalling {MAX_DEFINITION_BYTES} bytes");
        return Err(Reason::Malformed(format!("an index may have at most {limits}")));
    }
    *stored = settings;
    catalog.reload_mapping(index);
    Ok(())
}
