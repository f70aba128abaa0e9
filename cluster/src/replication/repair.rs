//! Repairs individual damaged rows from the other copies of their shard.
//!
//! The table knows the key of a damaged row and the checksum of its correct value. Any copy that
//! has a value with that checksum can supply it, whatever its role and however far its log has
//! come. So a repair needs no log entry and no primary, and cannot install a wrong value.
//!
//! A row is *lost* once every other copy has replied that it cannot help. Requests for the row then
//! fail with an error that names it, instead of waiting. The copy still retries the repair
//! occasionally.
//!
//! An unreadable range cannot be repaired in this way, because its keys are unknown. It takes a
//! rebuild, and counts as lost if no other copy could be primary meanwhile.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::peer_message::Kind;
use pawl_proto::{CopyId, DamagedRow, Placement, RowReply, RowRequest, ShardConfig};

use super::copy::ShardCopy;
use crate::counters::Counter;
use crate::env::{Env, PendingRead};
use crate::storage::{self, Damage, DamageExtent, RowReader, Store, catch_damage, checksum};
use crate::timing::{LOST_ROW_RETRY_INTERVAL, RESEND_INTERVAL, Ticks};

/// The repairs in progress for one copy, by key.
#[derive(Debug, Default)]
pub(super) struct RowRepairs {
    attempts: BTreeMap<Bytes, RepairAttempt>,
    fault: Option<Fault>,
}

#[derive(Debug)]
struct RepairAttempt {
    damage: Damage,
    next_request_at: Ticks,
    /// Whether a second read has found the damage too.
    is_confirmed: bool,
    read: PendingRead,
    /// The copies that have replied that they cannot help.
    rejected_by: BTreeSet<CopyId>,
}

impl RowRepairs {
    /// Returns the most severe kind of damage that the copy has.
    pub fn fault(&self) -> Option<Fault> {
        self.fault
    }

    /// Goes through the damage that the table has found in this copy, and requests up to `budget`
    /// rows from the other copies.
    pub fn tick(
        &mut self,
        copy: &ShardCopy,
        shard: &ShardConfig,
        budget: &mut usize,
        env: &mut Env,
    ) -> storage::Result<()> {
        let table = env.table.clone();
        let store = Store::non_blocking(&table, copy.header.store);
        let others: Vec<Placement> =
            shard.assigned.iter().copied().filter(|other| other.copy != copy.header.copy).collect();

        // Start afresh from the table's list, so that rows drop out once they are repaired or
        // overwritten.
        let mut previous_attempts = std::mem::take(self).attempts;
        for damage in if copy.is_complete() { store.damage() } else { Vec::new() } {
            let known = previous_attempts
                .remove(&damage.key)
                .filter(|it| it.damage.extent == damage.extent);
            let mut attempt = known.unwrap_or(RepairAttempt {
                damage: damage.clone(),
                next_request_at: env.now,
                is_confirmed: false,
                read: PendingRead::default(),
                rejected_by: BTreeSet::new(),
            });

            if env.now >= attempt.next_request_at && *budget > 0 && !attempt.read.is_waiting() {
                *budget -= 1;
                match attempt.read.complete(
                    store.confirm_damage(&damage),
                    copy.header.partition,
                    env,
                )? {
                    Some(true) => attempt.request_row(copy, &others, env),
                    Some(false) => continue,
                    None => {}
                }
            }
            if attempt.read.has_started() && !attempt.is_confirmed {
                self.attempts.insert(damage.key, attempt);
                continue;
            }

            let is_lost = match damage.extent {
                DamageExtent::Row(_) => {
                    others.iter().all(|other| attempt.rejected_by.contains(&other.copy))
                }
                // Only a rebuild restores a range, and that needs another copy as primary.
                DamageExtent::RangeUntil(_) => {
                    !others.iter().any(|other| can_take_over(*other, shard, env))
                }
            };
            if is_lost != damage.is_lost {
                store.set_lost(&damage, is_lost);
            }
            attempt.update_is_lost(is_lost, copy, env);

            let fault = if damage.is_unreadable_range() {
                Fault::UnreadableRange
            } else if is_lost {
                Fault::LostRows
            } else {
                Fault::DamagedRows
            };
            self.fault = self.fault.max(Some(fault));
            self.attempts.insert(damage.key, attempt);
        }
        Ok(())
    }

    /// Writes the value that another copy has supplied, or records that the copy cannot help.
    pub fn on_row_reply(
        &mut self,
        copy: &ShardCopy,
        RowReply { request, value }: RowReply,
        env: &mut Env,
    ) {
        let DamagedRow { key, checksum } = request.row;
        let attempt = self.attempts.get_mut(&key);
        let Some(attempt) = attempt.filter(|it| it.damage.extent == DamageExtent::Row(checksum))
        else {
            return;
        };
        match value {
            Some(value) => env.disk.repair_row(copy.header.store, key, value),
            None => drop(attempt.rejected_by.insert(request.copy)),
        }
    }
}

impl RepairAttempt {
    /// Requests the row from all other copies, and schedules the next attempt.
    fn request_row(&mut self, copy: &ShardCopy, others: &[Placement], env: &mut Env) {
        self.is_confirmed = true;
        self.next_request_at =
            env.now + if self.damage.is_lost { LOST_ROW_RETRY_INTERVAL } else { RESEND_INTERVAL };
        let DamageExtent::Row(checksum) = self.damage.extent else { return };
        for other in others {
            let row = DamagedRow { key: self.damage.key.clone(), checksum };
            env.send(
                other.node,
                Kind::RowRequest(RowRequest {
                    partition: copy.header.partition,
                    copy: other.copy,
                    row,
                }),
            );
        }
    }

    /// Records whether the data is lost, and logs an error when it becomes so.
    fn update_is_lost(&mut self, is_lost: bool, copy: &ShardCopy, env: &Env) {
        if !std::mem::replace(&mut self.damage.is_lost, is_lost) && is_lost {
            let (index, shard) = (copy.header.partition.index, copy.header.partition.shard);
            tracing::error!(%index, shard, damage = ?self.damage.to_string(), "data is lost: no other copy can repair it");
            env.counters.increment(Counter::RowsLost);
        }
    }
}

/// Whether `other` could serve as the primary from which this copy is rebuilt.
fn can_take_over(other: Placement, shard: &ShardConfig, env: &Env) -> bool {
    shard.in_sync.contains(&other)
        && env
            .peers
            .fault(other)
            .is_none_or(|fault| fault < Fault::UnreadableRange || fault == Fault::Unverified)
}

/// Builds the reply to another copy's request for a row.
///
/// Returns `None` if this copy is complete and has a different version of the row. One of the two
/// copies is then behind, and replication will either bring the value here or overwrite it there,
/// so the row must not be declared lost.
pub(super) fn build_row_reply(
    copy: &ShardCopy,
    request: RowRequest,
    env: &Env,
) -> storage::Result<Option<RowReply>> {
    let DamagedRow { key, checksum: expected_checksum } = &request.row;

    // The value may be in the store, in the store from before a rebuild, or in the log.
    let read = |store| catch_damage(Store::non_blocking(&env.table, store).get(key));
    let stored = read(copy.header.store)?;
    let previous =
        copy.header.previous.as_ref().map(|previous| read(previous.store)).transpose()?;
    let in_table = [Some(&stored), previous.as_ref()].into_iter().flatten().flatten().flatten();
    let changes = copy.log.entries_from(copy.log.start()).flat_map(|logged| &logged.entry.changes);
    let in_log =
        changes.filter(|change| change.key == key).filter_map(|change| change.value.as_ref());
    let value = in_table.chain(in_log).find(|value| checksum(value) == *expected_checksum).cloned();

    let is_damaged_too = stored.is_err_and(|damage| {
        damage.is_unreadable_range() || damage.extent == DamageExtent::Row(*expected_checksum)
    });
    let can_reply = value.is_some() || is_damaged_too || !copy.is_complete();
    Ok(can_reply.then_some(RowReply { request, value }))
}
