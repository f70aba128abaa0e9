//! Recovers a cluster that has permanently lost a majority of its voters.
//!
//! This is the last resort, and runs offline on one surviving node. It declares that node's
//! metadata to be the cluster's, removes the lost members, and starts a new Raft log with that node
//! as the only voter. Changes that only the lost nodes had are gone, so the report lists the shards
//! that may have lost acknowledged writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pawl_proto::{
    CopyId, Index, IndexId, NodeId, PartitionId, Placement, RaftRecord, ShardConfig, Term,
};
use raft::Storage;

use super::Consensus;
use crate::log::SALVAGE_JUMP;
use crate::metadata::{Catalog, FIRST_TERM, MetaState, members, sequencer_index};
use crate::storage::{self, RaftLog, StorageError};

/// The operator's options for a salvage.
#[derive(Clone, Debug, Default)]
pub struct SalvageOptions {
    /// The names of the members that will never come back.
    pub lost: Vec<String>,
    /// Whether to use this node's incomplete copies even where other survivors have in-sync copies.
    pub use_incomplete: bool,
    /// Whether to write the changes. If false, the salvage is a dry run.
    pub should_write: bool,
}

/// What a salvage does, or would do.
#[derive(Debug, Default)]
pub struct SalvageReport {
    /// The term and index of this node's last Raft entry. The salvage should run on the survivor
    /// with the highest position, because any other would undo changes that the rest have seen.
    pub position: (u64, u64),
    /// The members that are kept.
    pub survivors: Vec<String>,
    /// Shards that continue from this node's copy although it was out of sync or is incomplete.
    /// They may lack acknowledged writes.
    pub stale: Vec<String>,
    /// Shards that stay red, because no survivor has an in-sync copy and this node has no copy at
    /// all.
    pub lost: Vec<String>,
    /// Shards whose local copy is incomplete, and which continue from other survivors' copies.
    pub incomplete: Vec<String>,
    /// Whether the sequencer continues from a stale copy, or from nothing. Transactions that were
    /// in progress may then be applied on only some of their shards.
    pub has_lost_decisions: bool,
    /// Whether the journal is damaged, in which case it is truncated at the damage.
    pub is_journal_truncated: bool,
    /// The incomplete local copies that are treated as complete from now on.
    pub(crate) forced_complete: Vec<CopyId>,
}

/// Why a salvage failed.
#[derive(Debug, thiserror::Error)]
pub enum SalvageError {
    /// The journal cannot be read or written.
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// The data directory has never belonged to a cluster.
    #[error("it has never belonged to a cluster")]
    NoCluster,
    /// A name that was given as lost does not belong to another member.
    #[error("{0} is not another member of its cluster")]
    NotAMember(String),
    /// The journal is damaged, and other members survive. The metadata before the damage may lack
    /// entire indices, which the other members would then drop.
    #[error(
        "its journal is damaged, so a salvage would undo changes that the other members have; \
         start this node with --join to rebuild it from them, salvage one of them instead, or \
         name them all in --lost"
    )]
    DamagedJournalWithSurvivors,
}

/// Builds the journal record that restarts Raft without the lost members. `local_copies` maps each
/// of this node's copies to whether it is known to be complete.
pub(crate) fn salvage(
    me: NodeId,
    log: RaftLog,
    options: &SalvageOptions,
    local_copies: &BTreeMap<CopyId, bool>,
) -> Result<(RaftRecord, SalvageReport), SalvageError> {
    let term = log.hard_state.term;
    let (mut state, position) = replay_all(log)?;
    state.leases.skip_tokens(SALVAGE_JUMP);

    let catalog = Arc::make_mut(&mut state.catalog);
    let report = SalvageReport { position, ..salvage_catalog(catalog, me, options, local_copies)? };
    for index in catalog.indices.keys() {
        state.lock_documents.entry(*index).or_default().applied_state.applied.0 += SALVAGE_JUMP;
    }
    let record = Consensus::initial_record(
        me,
        position.1 + SALVAGE_JUMP,
        term + SALVAGE_JUMP,
        state.encode(),
    );
    Ok((record, report))
}

/// Removes the lost members, and leaves each shard with the copies that it can continue from.
pub(crate) fn salvage_catalog(
    catalog: &mut Catalog,
    me: NodeId,
    options: &SalvageOptions,
    local_copies: &BTreeMap<CopyId, bool>,
) -> Result<SalvageReport, SalvageError> {
    catalog.members.get_mut(&me).ok_or(SalvageError::NoCluster)?.leaving = false;
    for name in options.lost.iter().collect::<BTreeSet<_>>() {
        let node = catalog.member_named(name).map(|member| member.info.id).filter(|id| *id != me);
        members::force_remove(catalog, node.ok_or_else(|| SalvageError::NotAMember(name.clone()))?);
    }
    catalog.awaited_members.clear();
    catalog.last_copy.0 += SALVAGE_JUMP;

    let survivors = catalog.members.values().map(|member| member.info.name.clone()).collect();
    let mut report = SalvageReport { survivors, ..SalvageReport::default() };
    for id in catalog.index_ids() {
        let index = catalog.index_mut(id).expect("the index was just listed");
        for (number, shard) in index.shards.iter_mut().enumerate() {
            keep_survivors(shard);

            let is_incomplete = |copy: &Placement| local_copies.get(&copy.copy) == Some(&false);
            let name = format!("[{}][{number}]", index.name);
            let own =
                shard.assigned.iter().find(|placement| local_copies.contains_key(&placement.copy));

            // Fall back to the local copy if no usable in-sync copy survives, or if the operator
            // asked for it. Copies on other nodes are assumed to be complete.
            let has_others = !shard.in_sync.iter().all(is_incomplete);
            let is_own_incomplete = own.is_some_and(is_incomplete);
            if !has_others || (is_own_incomplete && options.use_incomplete) {
                shard.in_sync = own.into_iter().copied().collect();
                report
                    .forced_complete
                    .extend(own.filter(|_| is_own_incomplete).map(|own| own.copy));
                match (index.id, own) {
                    (IndexId::SEQUENCER, _) => report.has_lost_decisions = true,
                    (_, Some(_)) => report.stale.push(name),
                    (_, None) => report.lost.push(name),
                }
            } else if is_own_incomplete {
                report.incomplete.push(name);
            }
        }
    }
    replace_lost_sequencer(catalog, me);
    Ok(report)
}

/// Gives a sequencer that has lost all its in-sync copies an empty copy on this node. Its term has
/// jumped and it has no decisions, so it releases every hold.
///
/// This node's metadata may be older than the sequencer, while its shards already have holds. So a
/// missing sequencer counts as lost.
fn replace_lost_sequencer(catalog: &mut Catalog, me: NodeId) {
    if catalog.index(IndexId::SEQUENCER).is_none() {
        let term = catalog.first_term.unwrap_or(FIRST_TERM);
        let mut shard = ShardConfig { term, ..ShardConfig::default() };
        keep_survivors(&mut shard);
        catalog.insert_index(Index { shards: vec![shard], ..sequencer_index() });
    }
    if catalog.shard(PartitionId::SEQUENCER).is_some_and(|shard| shard.in_sync.is_empty()) {
        let copy = catalog.new_placement(me);
        for shard in catalog.index_mut(IndexId::SEQUENCER).into_iter().flat_map(|it| &mut it.shards)
        {
            shard.assigned = vec![copy];
            shard.in_sync = vec![copy];
        }
    }
}

/// Drops the lost copies from the in-sync set and deposes the primary, so that the planner promotes
/// one of the survivors.
fn keep_survivors(shard: &mut ShardConfig) {
    shard.in_sync.retain(|placement| shard.assigned.contains(placement));
    shard.term = Term(shard.term.0 + SALVAGE_JUMP);
    shard.config_version += SALVAGE_JUMP;
    shard.primary_incarnation = Default::default();
}

/// Applies every entry in the log, including those past the commit index, since they may have been
/// committed without this node's knowledge. Also returns the last entry's term and index.
fn replay_all(mut log: RaftLog) -> storage::Result<(MetaState, (u64, u64))> {
    let mut state = MetaState::from_snapshot_of(&mut log)?;
    let mut position = (log.term(log.base_index()).unwrap_or(0), log.base_index());
    for entry in log.entries_after(log.base_index()) {
        state.apply(entry).map_err(StorageError::malformed)?;
        position = (entry.term, entry.index);
    }
    Ok((state, position))
}
