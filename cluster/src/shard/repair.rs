//! Repairs single damaged rows from the other copies of their shard.
//!
//! The table knows the key of a damaged row and the checksum of its right value. Any copy that has
//! a value with that checksum can supply it, whatever its role and however far its log has come.
//! So a repair needs no log entry and no primary, and cannot install a wrong value.
//!
//! A row is *lost* once every other copy has said that it cannot help. From then on requests for it
//! fail by name rather than wait. It is still asked for now and then.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::peer_message::Kind;
use pawl_proto::{CopyId, DamagedRow, Placement, RowReply, RowRequest, Shard};

use super::copy::ShardCopy;
use crate::counters::Counter;
use crate::machine::Env;
use crate::storage::{self, Damage, Extent, Rows, Store, catch_damage, checksum};
use crate::timing::{LOST_ROW_RETRY, RESEND, Ticks};

/// The damage of one copy, by key.
#[derive(Debug, Default)]
pub(super) struct Repairs {
    attempts: BTreeMap<Bytes, Attempt>,
    fault: Option<Fault>,
}

#[derive(Debug)]
struct Attempt {
    damage: Damage,
    ask_at: Ticks,
    /// The copies that have said that they cannot help.
    refused: BTreeSet<CopyId>,
}

impl Repairs {
    /// The worst of the damage.
    pub fn fault(&self) -> Option<Fault> {
        self.fault
    }

    /// Looks at the table's list of damage, and asks for up to `budget` rows.
    pub fn tick(
        &mut self,
        copy: &ShardCopy,
        shard: &Shard,
        budget: &mut usize,
        env: &mut Env,
    ) -> storage::Result<()> {
        let table = env.table.clone();
        let store = Store::new(&table, copy.header.store);
        let others: Vec<Placement> =
            shard.assigned.iter().copied().filter(|other| other.copy != copy.header.copy).collect();
        let mut earlier = std::mem::take(self).attempts;
        for damage in if copy.is_whole() { store.damage() } else { Vec::new() } {
            let known = earlier.remove(&damage.key).filter(|it| it.damage.extent == damage.extent);
            let mut attempt = known.unwrap_or(Attempt {
                damage: damage.clone(),
                ask_at: env.now,
                refused: BTreeSet::new(),
            });
            if env.now >= attempt.ask_at && *budget > 0 {
                *budget -= 1;
                if !store.confirm_damage(&damage)? {
                    continue;
                }
                attempt.ask(copy, &others, env);
            }
            let is_lost = match damage.extent {
                Extent::Row(_) => others.iter().all(|other| attempt.refused.contains(&other.copy)),
                // Only a rebuild fills a hole, and for that another copy must take over.
                Extent::Until(_) => !others.iter().any(|other| can_take_over(*other, shard, env)),
            };
            if is_lost != damage.is_lost {
                store.set_lost(&damage, is_lost);
            }
            attempt.note_verdict(is_lost, copy, env);
            let fault = if damage.is_hole() {
                Fault::Hole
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

    pub fn on_reply(
        &mut self,
        copy: &ShardCopy,
        RowReply { request, value }: RowReply,
        env: &mut Env,
    ) {
        let DamagedRow { key, checksum } = request.row;
        let attempt = self.attempts.get_mut(&key);
        let Some(attempt) = attempt.filter(|it| it.damage.extent == Extent::Row(checksum)) else {
            return;
        };
        match value {
            Some(value) => env.disk.repair_row(copy.header.store, key, value),
            None => drop(attempt.refused.insert(request.copy)),
        }
    }
}

impl Attempt {
    fn ask(&mut self, copy: &ShardCopy, others: &[Placement], env: &mut Env) {
        self.ask_at = env.now + if self.damage.is_lost { LOST_ROW_RETRY } else { RESEND };
        let Extent::Row(checksum) = self.damage.extent else { return };
        for other in others {
            let row = DamagedRow { key: self.damage.key.clone(), checksum };
            env.send(
                other.node,
                Kind::RowRequest(RowRequest { lane: copy.header.lane, copy: other.copy, row }),
            );
        }
    }

    fn note_verdict(&mut self, is_lost: bool, copy: &ShardCopy, env: &Env) {
        if !std::mem::replace(&mut self.damage.is_lost, is_lost) && is_lost {
            let (index, shard) = (copy.header.lane.index, copy.header.lane.shard);
            tracing::error!(%index, shard, damage = ?self.damage.to_string(), "data is lost");
            env.counters.count(Counter::RowsLost);
        }
    }
}

fn can_take_over(other: Placement, shard: &Shard, env: &Env) -> bool {
    shard.in_sync.contains(&other)
        && env
            .peers
            .fault(other)
            .is_none_or(|fault| fault < Fault::Hole || fault == Fault::Unverified)
}

/// The reply to another copy's request. There is none if this copy has another version of the row:
/// then one of the two is behind, and the log will either bring the value here or replace it there.
pub(super) fn reply(
    copy: &ShardCopy,
    request: RowRequest,
    env: &Env,
) -> storage::Result<Option<RowReply>> {
    let DamagedRow { key, checksum: wanted } = &request.row;
    let read = |store| catch_damage(Store::new(&env.table, store).get(key));
    let stored = read(copy.header.store)?;
    let previous =
        copy.header.previous.as_ref().map(|previous| read(previous.store)).transpose()?;
    let in_table = [Some(&stored), previous.as_ref()].into_iter().flatten().flatten().flatten();
    let changes = copy.log.since(copy.log.start()).flat_map(|logged| &logged.entry.changes);
    let in_log =
        changes.filter(|change| change.key == key).filter_map(|change| change.value.as_ref());
    let value = in_table.chain(in_log).find(|value| checksum(value) == *wanted).cloned();

    let is_damaged_too =
        stored.is_err_and(|damage| damage.is_hole() || damage.extent == Extent::Row(*wanted));
    let has_answer = value.is_some() || is_damaged_too || !copy.is_whole();
    Ok(has_answer.then_some(RowReply { request, value }))
}
