//! The last resort, for when a majority of the voters is gone for good: one survivor's metadata is
//! declared to be the cluster's, and that survivor its only voter.

use std::collections::BTreeSet;
use std::sync::Arc;

use pawl_proto::{CopyId, NodeId, RaftRecord, Shard, Term};
use raft::Storage;

use super::{Consensus, RaftLog, State, members};
use crate::storage::{self, StorageError};

/// The lost nodes may have known of later terms, entries and copies than this one, and clients of
/// later stamps and tokens. Every count jumps this far, so that theirs are outdated and none is
/// used twice.
const LEAP: u64 = 1 << 32;

/// What a salvage does, or would do.
#[derive(Debug, Default)]
pub struct Salvage {
    /// The term and index of this node's last Raft entry. Only the survivor with the highest knows
    /// all that the others have done, and any other would undo some of it.
    pub position: (u64, u64),
    /// The members that are kept.
    pub survivors: Vec<String>,
    /// Shards that go on from this node's copy although it was not in sync, and so may lack
    /// acknowledged writes.
    pub stale: Vec<String>,
    /// Shards that stay red, since no survivor has an in-sync copy and this node has none at all.
    pub lost: Vec<String>,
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
}

/// The record that starts Raft anew without the `lost` members. `whole` are this node's copies.
pub(crate) fn salvage(
    me: NodeId,
    log: RaftLog,
    lost: &[String],
    whole: &BTreeSet<CopyId>,
) -> Result<(RaftRecord, Salvage), SalvageError> {
    let term = log.hard_state.term;
    let (mut state, position) = replay_all(log)?;
    state.leases.skip_tokens(LEAP);
    let catalog = Arc::make_mut(&mut state.catalog);
    catalog.members.get_mut(&me).ok_or(SalvageError::NoCluster)?.leaving = false;
    for name in lost.iter().collect::<BTreeSet<_>>() {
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
            if !keep_survivors(shard) {
                let own = shard.assigned.iter().find(|placement| whole.contains(&placement.copy));
                shard.in_sync.extend(own);
                let list = if own.is_some() { &mut report.stale } else { &mut report.lost };
                list.push(format!("[{}][{number}]", index.name));
            }
        }
    }
    Ok((Consensus::genesis(me, position.1 + LEAP, term + LEAP, state.encode()), report))
}

/// Makes a shard wait for a promotion among its surviving in-sync copies, and returns whether it
/// has any.
fn keep_survivors(shard: &mut Shard) -> bool {
    shard.in_sync.retain(|placement| shard.assigned.contains(placement));
    (shard.term, shard.config) = (Term(shard.term.0 + LEAP), shard.config + LEAP);
    shard.primary_boot = Default::default();
    !shard.in_sync.is_empty()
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
