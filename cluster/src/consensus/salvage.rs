//! The last resort, for when a majority of the voters is gone for good: one survivor's metadata is
//! declared to be the cluster's, and that survivor its only voter.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pawl_proto::{CopyId, NodeId, Placement, RaftRecord, ShardConfig, Term};
use raft::Storage;

use super::Consensus;
use crate::metadata::{MetaState, members};
use crate::storage::{self, RaftLog, StorageError};

/// The lost nodes may have known of later terms, entries and copies than this one, and clients of
/// later stamps and tokens. Every count jumps this far, so that theirs are outdated and none is
/// used twice.
const COUNTER_JUMP: u64 = 1 << 32;

/// Whether a salvage lies between two terms of a shard. No number of failovers comes near its leap.
pub(crate) fn is_salvage_between(earlier: Term, later: Term) -> bool {
    later.0.saturating_sub(earlier.0) >= COUNTER_JUMP / 2
}

/// What the operator has asked of a salvage.
#[derive(Clone, Debug, Default)]
pub struct SalvageOptions {
    /// The members that will never come back.
    pub lost: Vec<String>,
    /// Go on from this node's incomplete copies even where other survivors have in-sync copies.
    pub uses_incomplete: bool,
    /// Do it, rather than only say what it would do.
    pub should_write: bool,
}

/// What a salvage does, or would do.
#[derive(Debug, Default)]
pub struct SalvageReport {
    /// The term and index of this node's last Raft entry. Only the survivor with the highest knows
    /// all that the others have done, and any other would undo some of it.
    pub position: (u64, u64),
    /// The members that are kept.
    pub survivors: Vec<String>,
    /// Shards that go on from this node's copy although it was not in sync or is incomplete, and so
    /// may lack acknowledged writes.
    pub stale: Vec<String>,
    /// Shards that stay red, since no survivor has an in-sync copy and this node has none at all.
    pub lost: Vec<String>,
    /// Shards whose copy here is incomplete, and which are left to other survivors' copies.
    pub incomplete: Vec<String>,
    /// Whether the journal is damaged, and ends at the damage from now on.
    pub is_journal_truncated: bool,
    /// The incomplete copies that are to count as whole.
    pub(crate) forced_complete: Vec<CopyId>,
}

/// Why there can be no salvage.
#[derive(Debug, thiserror::Error)]
pub enum SalvageError {
    /// The journal cannot be read or written.
    #[error(transparent)]
    Storage(#[from] StorageError),
    /// The folder has never been in a cluster.
    #[error("it holds no cluster")]
    NoCluster,
    /// A name that was given as lost is not that of another member.
    #[error("{0} is not another member of its cluster")]
    NotAMember(String),
    /// The metadata before the damage may lack whole indices, which the others would then drop.
    #[error(
        "its journal is damaged, so it would undo what the other members know; start it with \
         --join to rebuild it from them, salvage one of them, or name them all in --lost"
    )]
    DamagedJournalWithSurvivors,
}

/// The record that starts Raft anew without the lost members. `local_copies` are this node's copies, each
/// with whether it is known to be whole.
pub(crate) fn salvage(
    me: NodeId,
    log: RaftLog,
    options: &SalvageOptions,
    local_copies: &BTreeMap<CopyId, bool>,
) -> Result<(RaftRecord, SalvageReport), SalvageError> {
    let term = log.hard_state.term;
    let (mut state, position) = replay_all(log)?;
    state.leases.skip_tokens(COUNTER_JUMP);
    let catalog = Arc::make_mut(&mut state.catalog);
    catalog.members.get_mut(&me).ok_or(SalvageError::NoCluster)?.leaving = false;
    for name in options.lost.iter().collect::<BTreeSet<_>>() {
        let node = catalog.member_named(name).map(|member| member.info.id).filter(|id| *id != me);
        members::force_remove(catalog, node.ok_or_else(|| SalvageError::NotAMember(name.clone()))?);
    }
    catalog.awaited_members.clear();
    catalog.next_copy.0 += COUNTER_JUMP;
    let survivors = catalog.members.values().map(|member| member.info.name.clone()).collect();
    let mut report = SalvageReport { position, survivors, ..SalvageReport::default() };
    for index in catalog.indices.values_mut() {
        state.lock_documents.entry(index.id).or_default().applied_state.applied.0 += COUNTER_JUMP;
        for (number, shard) in index.shards.iter_mut().enumerate() {
            keep_survivors(shard);
            let is_incomplete = |copy: &Placement| local_copies.get(&copy.copy) == Some(&false);
            let name = format!("[{}][{number}]", index.name);
            let own =
                shard.assigned.iter().find(|placement| local_copies.contains_key(&placement.copy));
            let has_others = !shard.in_sync.iter().all(is_incomplete);
            let is_own_incomplete = own.is_some_and(is_incomplete);
            if !has_others || (is_own_incomplete && options.uses_incomplete) {
                shard.in_sync = own.into_iter().copied().collect();
                report
                    .forced_complete
                    .extend(own.filter(|_| is_own_incomplete).map(|own| own.copy));
                (if own.is_some() { &mut report.stale } else { &mut report.lost }).push(name);
            } else if is_own_incomplete {
                report.incomplete.push(name);
            }
        }
    }
    Ok((
        Consensus::initial_record(
            me,
            position.1 + COUNTER_JUMP,
            term + COUNTER_JUMP,
            state.encode(),
        ),
        report,
    ))
}

/// Makes a shard wait for a promotion among its surviving in-sync copies.
fn keep_survivors(shard: &mut ShardConfig) {
    shard.in_sync.retain(|placement| shard.assigned.contains(placement));
    (shard.term, shard.config_version) =
        (Term(shard.term.0 + COUNTER_JUMP), shard.config_version + COUNTER_JUMP);
    shard.primary_incarnation = Default::default();
}

/// Applies the whole log. An entry that this node does not know to be committed may well be.
fn replay_all(mut log: RaftLog) -> storage::Result<(MetaState, (u64, u64))> {
    let mut state = MetaState::from_snapshot_of(&mut log)?;
    let mut position = (log.term(log.base_index()).unwrap_or(0), log.base_index());
    for entry in log.entries_after(log.base_index()) {
        state.apply(entry).map_err(StorageError::malformed)?;
        position = (entry.term, entry.index);
    }
    Ok((state, position))
}
