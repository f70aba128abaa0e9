//! The last resort, for when a majority of the voters is gone for good: one survivor's metadata is
//! declared to be the cluster's, and that survivor its only voter.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pawl_proto::{CopyId, NodeId, Placement, RaftRecord, Shard, Term};
use raft::Storage;

use super::{Consensus, RaftLog, State, members};
use crate::storage::{self, StorageError};

/// The lost nodes may have known of later terms, entries and copies than this one, and clients of
/// later stamps and tokens. Every count jumps this far, so that theirs are outdated and none is
/// used twice.
const LEAP: u64 = 1 << 32;

/// Whether a salvage lies between two terms of a shard. No number of failovers comes near its leap.
pub(crate) fn is_salvage_between(earlier: Term, later: Term) -> bool {
    later.0.saturating_sub(earlier.0) >= LEAP / 2
}

/// What the operator has asked of a salvage.
#[derive(Clone, Debug, Default)]
pub struct SalvageOrder {
    /// The members that will never come back.
    pub lost: Vec<String>,
    /// Go on from this node's incomplete copies even where other survivors have in-sync copies.
    pub uses_incomplete: bool,
    /// Do it, rather than only say what it would do.
    pub writes: bool,
}

/// What a salvage does, or would do.
#[derive(Debug, Default)]
pub struct Salvage {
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
    pub is_journal_cut: bool,
    /// The incomplete copies that are to count as whole.
    pub(crate) revived: Vec<CopyId>,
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
    OthersKnowMore,
}

/// The record that starts Raft anew without the lost members. `held` are this node's copies, each
/// with whether it is known to be whole.
pub(crate) fn salvage(
    me: NodeId,
    log: RaftLog,
    order: &SalvageOrder,
    held: &BTreeMap<CopyId, bool>,
) -> Result<(RaftRecord, Salvage), SalvageError> {
    let term = log.hard_state.term;
    let (mut state, position) = replay_all(log)?;
    state.leases.skip_tokens(LEAP);
    let catalog = Arc::make_mut(&mut state.catalog);
    catalog.members.get_mut(&me).ok_or(SalvageError::NoCluster)?.leaving = false;
    for name in order.lost.iter().collect::<BTreeSet<_>>() {
        let node =
            catalog.member_named(name).map(|member| member.profile.id).filter(|id| *id != me);
        members::expel(catalog, node.ok_or_else(|| SalvageError::NotAMember(name.clone()))?);
    }
    catalog.awaited.clear();
    catalog.next_copy.0 += LEAP;
    let survivors = catalog.members.values().map(|member| member.profile.name.clone()).collect();
    let mut report = Salvage { position, survivors, ..Salvage::default() };
    for index in catalog.indices.values_mut() {
        state.lock_documents.entry(index.id).or_default().settled.applied.0 += LEAP;
        for (number, shard) in index.shards.iter_mut().enumerate() {
            keep_survivors(shard);
            let is_incomplete = |copy: &Placement| held.get(&copy.copy) == Some(&false);
            let name = format!("[{}][{number}]", index.name);
            let own = shard.assigned.iter().find(|placement| held.contains_key(&placement.copy));
            let has_others = !shard.in_sync.iter().all(is_incomplete);
            let is_own_incomplete = own.is_some_and(is_incomplete);
            if !has_others || (is_own_incomplete && order.uses_incomplete) {
                shard.in_sync = own.into_iter().copied().collect();
                report.revived.extend(own.filter(|_| is_own_incomplete).map(|own| own.copy));
                (if own.is_some() { &mut report.stale } else { &mut report.lost }).push(name);
            } else if is_own_incomplete {
                report.incomplete.push(name);
            }
        }
    }
    Ok((Consensus::genesis(me, position.1 + LEAP, term + LEAP, state.encode()), report))
}

/// Makes a shard wait for a promotion among its surviving in-sync copies.
fn keep_survivors(shard: &mut Shard) {
    shard.in_sync.retain(|placement| shard.assigned.contains(placement));
    (shard.term, shard.config) = (Term(shard.term.0 + LEAP), shard.config + LEAP);
    shard.primary_boot = Default::default();
}

/// Applies the whole log. An entry that this node does not know to be committed may well be.
fn replay_all(mut log: RaftLog) -> storage::Result<(State, (u64, u64))> {
    let mut state = State::from_snapshot_of(&mut log)?;
    let mut position = (log.term(log.base_index()).unwrap_or(0), log.base_index());
    for entry in log.after(log.base_index()) {
        state.apply(entry).map_err(StorageError::unintelligible)?;
        position = (entry.term, entry.index);
    }
    Ok((state, position))
}
