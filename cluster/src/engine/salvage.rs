//! Salvages a cluster from the journal of one stopped node.

use std::sync::Arc;

use pawl_proto::{Frame, record};

use crate::counters::Counters;
use crate::meta::{self, Salvage, SalvageError, SalvageOrder};
use crate::storage::{Folder, Journal, OnGap, Recovered, Replay, StorageError};

/// Rewrites a node's metadata so that it can lead without the lost members, and from whatever is
/// left of its own copies.
pub async fn salvage(
    journal: Arc<dyn Folder>,
    order: &SalvageOrder,
) -> Result<Salvage, SalvageError> {
    let replay = Replay::read(journal.as_ref(), OnGap::Cut)?;
    let Recovered { identity, raft, copies } = Recovered::of(&replay)?;
    let me = identity.ok_or(SalvageError::NoCluster)?.node;
    let held = copies.iter().map(|(id, copy)| (*id, copy.is_whole() && !replay.is_cut())).collect();
    let (record, mut report) = meta::salvage(me, raft, order, &held)?;
    report.is_journal_cut = replay.is_cut();
    if report.is_journal_cut && report.survivors.len() > 1 {
        return Err(SalvageError::OthersKnowMore);
    }
    if order.writes {
        let revived =
            report.revived.iter().map(|copy| record::Kind::CopyHeader(copies[copy].revived()));
        let records = revived.chain([record::Kind::Raft(record)]).map(Into::into).collect();
        let mut journal = Journal::open(journal, &replay, 0, &Counters::default()).await?;
        journal.append(&Frame { records }).await.map_err(StorageError::Io)?;
    }
    Ok(report)
}
