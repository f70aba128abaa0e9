//! Stores decisions as the sequencer's rows, so that they survive its failover.
//!
//! A shard confirms each decision before it takes part in another batch, so one row for each shard
//! is enough. The next decision overwrites it, and the row of an idle shard is removed. A decision
//! that outlives its confirmation does no harm, because it no longer matches the shard's hold.

use pawl_proto::{Decision, Entry, PartitionId, RowChange};
use prost::Message;

use crate::env::Env;
use crate::log::Overlay;
use crate::partition::ExecContext;
use crate::storage::{self, Damage, key};
use crate::timing::LOST_ROW_RETRY_INTERVAL;

/// A shard, and the decision that it is to apply, if any.
pub(super) type ShardDecision = (PartitionId, Option<Decision>);

/// Returns the changes that store a batch's decisions.
pub(super) fn row_changes(shards: &[ShardDecision]) -> Vec<RowChange> {
    let changes = shards.iter().filter_map(|(shard, decision)| {
        let value = Some(decision.as_ref()?.encode_to_vec().into());
        Some(RowChange { key: key::decision(*shard), value })
    });
    changes.collect()
}

/// Returns the changes that remove these shards' decisions.
pub(super) fn removals(shards: Vec<PartitionId>) -> Vec<RowChange> {
    shards.into_iter().map(|shard| RowChange { key: key::decision(shard), value: None }).collect()
}

/// Reads the stored decisions. Returns `None` while any is damaged.
///
/// To go on without a decision would leave its batch half applied. So if one is damaged on every
/// copy, the sequencer waits for the operator to accept that loss with a salvage.
pub(super) fn load(
    context: &mut ExecContext<'_>,
    is_salvaged: bool,
    env: &Env,
) -> storage::Result<Option<Vec<ShardDecision>>> {
    let mut decisions = Vec::new();
    let mut lost = Vec::new();
    for row in Overlay::new(context.log, context.rows).range(&key::decisions()) {
        match storage::catch_damage(row)? {
            Ok((key, value)) => {
                let decision = storage::decode(value)?;
                decisions.extend(key::decided_shard(&key).map(|shard| (shard, Some(decision))));
            }
            Err(Damage { key, is_lost: true, .. }) => lost.push(key),
            Err(_) => return Ok(None),
        }
    }

    if !lost.is_empty() && !is_salvaged {
        if env.is_tick && env.now.is_multiple_of(LOST_ROW_RETRY_INTERVAL) {
            tracing::error!(
                "a decision of the sequencer is damaged on every copy; transactions on several shards are stopped until `pawl salvage` has run"
            );
        }
        return Ok(None);
    }
    if !lost.is_empty() {
        let changes = lost.into_iter().map(|key| RowChange { key, value: None }).collect();
        super::append(Entry { changes, ..Entry::default() }, context)?;
    }
    Ok(Some(decisions))
}
