//! The reads that any copy serves, whatever its role: clients' reads that may be stale, and other
//! copies' requests for a damaged row. Those that need the disk wait here for their prefetch.

use pawl_proto::peer_message::Kind;
use pawl_proto::{Empty, ForwardRequest, NodeId, Outcome, RowRequest, outcome};
use pawl_script::limits::BYTES_PER_STEP;

use super::copy::ShardCopy;
use super::repair;
use crate::document::{self, expiry};
use crate::env::{Env, PendingRead};
use crate::limits::{MAX_BATCH_BYTES, MAX_STEPS_PER_TURN};
use crate::log::Overlay;
use crate::partition::{self, TurnBudget};
use crate::storage::{self, StorageError, Store};

#[derive(Debug)]
pub(super) enum LocalRead {
    Documents(ForwardRequest),
    Row(NodeId, RowRequest),
}

#[derive(Debug, Default)]
pub(super) struct LocalReads(Vec<(LocalRead, PendingRead)>);

impl LocalReads {
    pub fn push(&mut self, read: LocalRead) {
        self.0.push((read, PendingRead::default()));
    }

    /// Serves the reads that are not waiting for the disk.
    pub fn advance(
        &mut self,
        copy: &ShardCopy,
        turn_budget: &mut TurnBudget,
        env: &mut Env,
    ) -> storage::Result<()> {
        let ready: Vec<_> = self.0.extract_if(.., |(_, pending)| !pending.is_waiting()).collect();
        for (read, mut pending) in ready {
            let result = match &read {
                LocalRead::Documents(request) => read_documents(copy, request, turn_budget, env),
                LocalRead::Row(from, request) => {
                    repair::build_row_reply(copy, request.clone(), env).map(|reply| {
                        reply.into_iter().for_each(|it| env.send(*from, Kind::RowReply(it)))
                    })
                }
            };

            // If too many prefetches are open, the read is dropped, and its sender repeats it.
            let is_dropped = matches!(result, Err(StorageError::NotInMemory(_)))
                && !pending.has_started()
                && !env.can_prefetch();
            if !is_dropped && pending.complete(result, copy.header.partition, env)?.is_none() {
                self.0.push((read, pending));
            }
        }
        Ok(())
    }
}

/// Serves reads from one copy's newest state, without waiting for a commit or a round. The result
/// may be outdated or uncommitted. If this turn's read budget is spent, the coordinator must retry.
fn read_documents(
    copy: &ShardCopy,
    request: &ForwardRequest,
    turn_budget: &mut TurnBudget,
    env: &mut Env,
) -> storage::Result<()> {
    if turn_budget.read_steps >= MAX_STEPS_PER_TURN || !copy.is_complete() {
        partition::reply_retry_later(request, env);
        return Ok(());
    }

    let rows = Store::non_blocking(&env.table, copy.header.store);
    let mut overlay = Overlay::new(&copy.log, &rows);
    let mut outcomes: Vec<Outcome> = Vec::new();
    for operation in &request.operations {
        let outcome =
            match document::reject_if_lost(document::read(operation, &mut overlay), Into::into) {
                Ok(outcome) => outcome,
                Err(StorageError::NotInMemory(mut read)) if outcomes.is_empty() => {
                    read.add_keys(request.operations.iter().flat_map(document::likely_rows));
                    return Err(StorageError::NotInMemory(read));
                }
                // End the reply before a row that is being repaired or is not in memory. The
                // coordinator resends the rest.
                Err(StorageError::Damaged(_) | StorageError::NotInMemory(_)) => break,
                Err(error) => return Err(error),
            };

        // Only the primary can delete an overdue document. This read may go back in time anyway.
        let is_overdue = matches!(&outcome.kind, Some(outcome::Kind::Found(found))
            if expiry::is_overdue(&found.document, env.time_bounds.earliest_ms));
        outcomes.push(if is_overdue { outcome::Kind::Missing(Empty {}).into() } else { outcome });
        if overlay.read_bytes() >= MAX_BATCH_BYTES {
            break;
        }
    }
    turn_budget.read_steps += (overlay.read_bytes() / BYTES_PER_STEP) as u64;
    env.send(request.origin.node, Kind::ForwardReply(partition::build_reply(request, outcomes)));
    Ok(())
}
