//! Deletes a shard's overdue documents, in the background or just before an operation sees them.
//!
//! | rule | without it |
//! | --- | --- |
//! | A delete is logged before any operation runs on an overdue document. | A get returns the document, or an update revives it. |
//! | The reply waits for that entry, as for any write that it saw. | A successor with a slower clock shows the document again. |
//! | A held document is not deleted. An operation on it waits instead. | The decision of a transaction overwrites the delete. |

use bytes::Bytes;
use pawl_proto::{Entry, Operation};

use super::{Executor, StopReason};
use crate::counters::Counter;
use crate::document::{self, PartitionKind, STEPS_PER_OPERATION, expiry};
use crate::env::{Env, PendingRead};
use crate::limits::MAX_EXPIRED_DOCUMENTS_PER_TICK;
use crate::log::Overlay;
use crate::partition::{ExecContext, TurnBudget};
use crate::storage::{self, StorageError, key};

impl Executor {
    /// Deletes the overdue documents that an operation names. Returns why the operation must wait,
    /// if one of them cannot be deleted yet.
    pub(super) fn expire_before(
        &mut self,
        operation: &Operation,
        context: &mut ExecContext<'_>,
        steps: &mut u64,
        env: &Env,
    ) -> storage::Result<Option<StopReason>> {
        if !self.may_expire(context, env) {
            return Ok(None);
        }

        // The operation finds any damage itself, and reports it.
        let keys =
            document::read_documents(operation, &mut Overlay::new(context.log, context.rows));
        for key in storage::catch_damage(keys)?.unwrap_or_default() {
            *steps += STEPS_PER_OPERATION;
            match storage::catch_damage(self.expiry_entry(&key, context, env))? {
                Ok(None) | Err(_) => {}
                Ok(Some(_)) if self.holds.contains(&key) => return Ok(Some(StopReason::Held)),
                Ok(Some(_)) if !context.has_room() => return Ok(Some(StopReason::Yielded)),
                Ok(Some(entry)) => self.append_expiry(entry, context, env)?,
            }
        }
        Ok(None)
    }

    /// Deletes the overdue documents among the rows that are about to be held.
    pub(super) fn expire_before_hold<'k>(
        &mut self,
        keys: impl Iterator<Item = &'k Bytes>,
        context: &mut ExecContext<'_>,
        env: &Env,
    ) -> storage::Result<()> {
        let may_expire = self.may_expire(context, env);
        for key in keys.filter(|key| may_expire && key::is_document(key)) {
            if let Ok(Some(entry)) = storage::catch_damage(self.expiry_entry(key, context, env))? {
                self.append_expiry(entry, context, env)?;
            }
        }
        Ok(())
    }

    /// Deletes the documents that have been overdue for longest, as far as this tick's budget
    /// allows.
    pub(super) fn expire_oldest(
        &mut self,
        context: &mut ExecContext<'_>,
        turn_budget: &mut TurnBudget,
        env: &Env,
    ) -> storage::Result<()> {
        // Clients may write documents with a ttl faster than the budget would delete them. So each
        // such write pays for one more delete.
        let paid = self.expirer.added();

        // The shards of an index share one budget, because a node also applies the deletes of its
        // replicas.
        let shard_share =
            MAX_EXPIRED_DOCUMENTS_PER_TICK.div_ceil(context.index.shards.len().max(1));
        let node_rest =
            MAX_EXPIRED_DOCUMENTS_PER_TICK.saturating_sub(turn_budget.expired_documents);
        let limit = paid + shard_share.min(node_rest);
        if limit == 0 || !self.may_expire(context, env) {
            self.expirer.spend_added(paid);
            return Ok(());
        }

        let mut overlay = Overlay::new(context.log, context.rows);
        let overdue =
            self.expirer.take_overdue(&mut overlay, env.time_bounds.earliest_ms, limit)?;
        turn_budget.expired_documents += overdue.len().saturating_sub(paid);
        let mut items = overdue.into_iter().enumerate();
        while let Some((position, item)) = items.next() {
            match self.expiry_entry(&item.row, context, env) {
                Ok(Some(entry)) if !self.holds.contains(&item.row) => {
                    self.append_expiry(entry, context, env)?;
                }
                Ok(_) | Err(StorageError::Damaged(_)) => self.expirer.put_back(item),
                Err(StorageError::NotInMemory(mut read)) => {
                    // The blocks of the documents that are done need not stay in memory.
                    if position > 0 {
                        self.reads.expiry = PendingRead::default();
                    }
                    self.expirer.spend_added(position);
                    self.expirer.put_back(item);
                    read.add_keys(items.map(|(_, item)| item.row));
                    return Err(StorageError::NotInMemory(read));
                }
                Err(error) => return Err(error),
            }
        }
        self.expirer.spend_added(paid);
        Ok(())
    }

    /// Nothing expires during a restore, since a later page of the backup may still bring a newer
    /// state of the document.
    fn may_expire(&self, context: &ExecContext<'_>, env: &Env) -> bool {
        self.expirer.may_have_overdue(env.time_bounds.earliest_ms)
            && context.kind == PartitionKind::Shard
            && !context.catalog.is_restoring
    }

    /// Returns the entry that would delete a document, if it is overdue.
    fn expiry_entry(
        &self,
        key: &Bytes,
        context: &ExecContext<'_>,
        env: &Env,
    ) -> storage::Result<Option<Entry>> {
        let changes = expiry::delete_if_overdue(
            key,
            env.time_bounds.earliest_ms,
            context.next_stamp(),
            self.retention.reading_ms(env.now),
            &mut Overlay::new(context.log, context.rows),
        )?;
        Ok(changes.map(|changes| Entry { changes, docs_delta: -1, ..Entry::default() }))
    }

    fn append_expiry(
        &mut self,
        entry: Entry,
        context: &mut ExecContext<'_>,
        env: &Env,
    ) -> storage::Result<()> {
        env.counters.increment(Counter::Expired);
        self.append_entry(entry, context, env)
    }
}
