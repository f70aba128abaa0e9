//! Salvages a cluster from the journal of one stopped node.

use std::sync::Arc;

use pawl_proto::{Frame, record};

use crate::consensus::{self, SalvageError, SalvageOptions, SalvageReport};
use crate::counters::Counters;
use crate::replication::RecoveredState;
use crate::storage::{Directory, Journal, OnGap, Replay, StorageError};

/// Rewrites a stopped node's metadata so that it can lead without the lost members, using whatever
/// is left of its own copies. Only reports the effects, unless `options.should_write` is set.
pub async fn salvage(
    journal: Arc<dyn Directory>,
    options: &SalvageOptions,
) -> Result<SalvageReport, SalvageError> {
    let replay = Replay::read(journal.as_ref(), OnGap::Truncate)?;
    let RecoveredState { identity, raft, copies } = RecoveredState::from_replay(&replay)?;
    let me = identity.ok_or(SalvageError::NoCluster)?.node;

    // If the journal ends at a gap, any copy may have lost entries, so none counts as complete.
    let local_copies = copies
        .iter()
        .map(|(id, copy)| (*id, copy.is_complete() && !replay.is_truncated()))
        .collect();
    let (record, mut report) = consensus::salvage(me, raft, options, &local_copies)?;
    report.is_journal_truncated = replay.is_truncated();
    if report.is_journal_truncated && report.survivors.len() > 1 {
        return Err(SalvageError::DamagedJournalWithSurvivors);
    }

    // Write one frame, so that a crash applies either the whole salvage or none of it.
    if options.should_write {
        let headers = report
            .forced_complete
            .iter()
            .map(|copy| record::Kind::CopyHeader(copies[copy].salvaged_header()));
        let records = headers.chain([record::Kind::Raft(record)]).map(Into::into).collect();
        let mut journal = Journal::open(journal, &replay, 0, &Counters::default()).await?;
        journal.append(&Frame { records }).await.map_err(StorageError::Io)?;
    }
    Ok(report)
}
