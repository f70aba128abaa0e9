//! What a primary does with the requests that it receives.

use pawl_proto::{ForwardRequest, PartitionId, SeqNo};

use crate::env::{Env, ShardSearch};
use crate::partition::{ExecContext, Executor, PartitionProgress, TurnBudget};
use crate::replication::copy::ShardCopy;
use crate::sequencer::Sequencer;
use crate::storage;
use crate::timing::Ticks;

/// Produces a primary's entries. Replication treats both kinds alike.
#[derive(Debug)]
pub(in crate::replication) enum Service {
    Documents(Box<Executor>),
    Sequencer(Box<Sequencer>),
}

impl Service {
    /// Creates the service of a copy that has just entered its term as primary. It recovers the
    /// outcomes of earlier requests from the table's summary and the log, so that a retry of a
    /// write that survived gets its original outcome, and does not run twice.
    pub(super) fn new(copy: &ShardCopy, env: &Env) -> Self {
        let ShardCopy { header, applied_state, log, .. } = copy;
        if header.partition.index == PartitionId::SEQUENCER.index {
            let sequencer = Sequencer::new(header.partition, header.term, applied_state, log, env);
            Self::Sequencer(sequencer.into())
        } else {
            Self::Documents(Executor::new(applied_state, log, env).into())
        }
    }

    /// Queues a batch of operations, which must be addressed to this primary's term.
    pub fn submit(&mut self, request: ForwardRequest, env: &mut Env) {
        match self {
            Self::Documents(executor) => executor.submit(request, env),
            Self::Sequencer(sequencer) => sequencer.submit(request),
        }
    }

    /// Does one turn's work, and leaves the new entries at the end of the log.
    pub(super) fn run(
        &mut self,
        context: &mut ExecContext<'_>,
        turn_budget: &mut TurnBudget,
        env: &mut Env,
    ) -> storage::Result<()> {
        match self {
            Self::Documents(executor) => {
                executor.run_queued(context, turn_budget, env)?;
                if env.is_tick { executor.tick(context, turn_budget, env) } else { Ok(()) }
            }
            Self::Sequencer(sequencer) => sequencer.advance(context, turn_budget, env),
        }
    }

    /// Sends the replies that have become safe, and returns the searches that may now run.
    pub(super) fn release_replies(
        &mut self,
        progress: PartitionProgress,
        env: &mut Env,
    ) -> Vec<ShardSearch> {
        match self {
            Self::Documents(executor) => executor.release_replies(progress, env),
            Self::Sequencer(sequencer) => {
                sequencer.release_replies(progress, env);
                Vec::new()
            }
        }
    }

    /// See [`Executor::backup_retain_point`].
    pub(super) fn backup_retain_point(&self, now: Ticks) -> Option<SeqNo> {
        match self {
            Self::Documents(executor) => executor.backup_retain_point(now),
            Self::Sequencer(_) => None,
        }
    }
}
