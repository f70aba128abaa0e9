//! Salvages a cluster from the journal of one stopped node.

use pawl_proto::record;

use crate::counters::Counters;
use crate::meta::{self, Salvage, SalvageError};
use crate::storage::{Journal, Recovered, Segments};

/// Rewrites a node's metadata so that it can lead without the members named in `lost`. Unless
/// `write` is set, it only says what that would do.
pub async fn salvage(
    segments: Box<dyn Segments>,
    lost: &[String],
    write: bool,
) -> Result<Salvage, SalvageError> {
    let mut recovered = Recovered::default();
    let mut journal =
        Journal::open(segments, &Counters::default(), |record| recovered.replay(record))?;
    let me = recovered.identity.ok_or(SalvageError::NoCluster)?.node;
    let whole = recovered.copies.iter().filter(|(_, copy)| copy.is_whole()).map(|(id, _)| *id);
    let (record, report) = meta::salvage(me, recovered.raft, lost, &whole.collect())?;
    if write {
        journal.append(vec![record::Kind::Raft(record).into()]).await?;
    }
    Ok(report)
}
