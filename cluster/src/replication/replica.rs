//! A replica: logs the primary's entries in whatever order they arrive, drops stale writes, and
//! acknowledges how much of the log is durable.
//!
//! A replica executes nothing. Each entry holds the complete new value of every row that it
//! changes, and a *stamp* (term and sequence number) that gives its place in the primary's order.
//! The replica acknowledges its *durable point*, below which its journal is synced and has no gap.
//! Entries from an older term's primary never get here: `hosted_copy.rs` rejects them.
//!
//! # Stale writes
//!
//! The primary sends entries over several connections without waiting, so version 3 of a document
//! can arrive before version 2. A write is *stale* if the replica already holds a write of the same
//! document with a higher stamp. [`Replica::on_replicate`] passes each entry to
//! [`Log::insert_dropping_stale`](crate::log::Log::insert_dropping_stale) in `log/entries.rs`,
//! which compares the stamps. For a stale write:
//!
//! - **The value is dropped.** The document stays at version 3. A late arrival never moves it
//!   backwards; only a failover's truncation can.
//! - **The entry is kept.** It is logged, journalled and acknowledged like any other, and counted
//!   in `replication.stale_writes_dropped`. Without it the log would have a permanent gap, and the
//!   primary could commit nothing beyond that gap.
//!
//! This is safe because version 3 is a complete document, which the primary computed after version
//! 2. The replica ends in the same state as if the two had arrived in order. And the
//! acknowledgement is honest, because version 2 really is in the journal: if a failover truncates
//! version 3, version 2 becomes the document's state again.
//!
//! A stale write differs from a *duplicate*, which is a resent entry that the log already has. A
//! duplicate changes nothing, and is only acknowledged again.

use pawl_proto::ack::State;
use pawl_proto::peer_message::Kind;
use pawl_proto::{Ack, CopyHeader, NodeId, Replicate, ReplicationSession, RowChunk, SeqNo};

use super::copy::ShardCopy;
use super::rebuild::Rebuild;
use crate::counters::Counter;
use crate::env::{Env, MemoryAllowance};
use crate::limits::MAX_PARTITION_BACKLOG_BYTES;
use crate::log::{InsertResult, LoggedEntry, term_history};
use crate::storage;

/// A replica's state in one replication session, which lasts until the term changes or a rebuild
/// starts. None of it needs to survive a restart.
#[derive(Debug, Default)]
pub(super) struct Replica {
    /// The primary's node, once a message of this session has arrived.
    primary: Option<NodeId>,
    /// The latest leadership round received, which acknowledgements echo.
    round: u64,
    /// Whether to acknowledge even if nothing has changed since `last_ack`.
    must_ack: bool,
    last_ack: Option<Ack>,
    rebuild: Option<Rebuild>,
    /// The copy becomes verified when its durable point reaches this.
    verification_point: Option<SeqNo>,
    /// Whether the latest primary lacks entries that this copy knows to be committed.
    has_diverged: bool,
}

impl Replica {
    /// Joins the session that `message` starts, if it is later than the copy's current session.
    fn join_session(&mut self, copy: &mut ShardCopy, message: &Replicate, env: &mut Env) {
        let ReplicationSession { term, rebuild, .. } = message.session;
        let is_later = (term, rebuild) > (copy.header.term, copy.header.rebuild);
        let Some(session_start) = message.start.as_ref().filter(|_| is_later) else { return };

        // A new term brings a new history, by which the copy truncates its log. If that would drop
        // committed entries, stay in the old term: this may be the last copy that has them.
        if term > copy.header.term {
            if copy.diverges_from(term, &session_start.history) {
                if !self.has_diverged {
                    tracing::error!(copy = %copy.header.copy, "the new primary lacks committed entries; keeping this copy as it is");
                }
                *self = Self { has_diverged: true, ..Self::default() };
                return;
            }
            copy.enter_term(term, session_start.history.clone(), env);
        }

        // A base means that the primary has ordered a rebuild from that point.
        let rebuild = session_start.base.as_ref().map(|base| {
            copy.reset(rebuild, base, env);
            Rebuild::default()
        });
        *self = Self { rebuild, ..Self::default() };
    }

    pub fn has_diverged(&self) -> bool {
        self.has_diverged
    }

    /// Handles a message from the primary: logs and journals its entries, and records its commit
    /// point and round. [`Self::advance`] acknowledges the entries once the journal is synced.
    pub fn on_replicate(
        &mut self,
        copy: &mut ShardCopy,
        from: NodeId,
        message: Replicate,
        env: &mut Env,
    ) {
        self.join_session(copy, &message, env);
        if message.session != current_session(&copy.header) {
            return;
        }

        self.primary = Some(from);
        self.round = self.round.max(message.round);
        self.must_ack |= message.confirm_now;
        // An incomplete copy has no use for entries until its rebuild starts. It still
        // acknowledges, which is how it requests that rebuild.
        if self.ack_state(copy) == State::NeedsRebuild {
            return;
        }
        copy.commit = copy.commit.max(message.commit);
        copy.retain_from = message.retain_from;

        // If the message names this incarnation, the primary has seen the restart and discarded our
        // old acknowledgements. Every entry that was committed with those acknowledgements lies
        // below the primary's commit point or the start of its term. Reaching the higher of those
        // two points verifies this copy.
        if message.incarnation == env.incarnation {
            let term_start = copy.header.history.last().map(|term| term.start).unwrap_or_default();
            self.verification_point.get_or_insert(message.commit.max(term_start));
        }

        let mut new_entries = Vec::with_capacity(message.entries.len());
        for encoded in message.entries {
            let Ok(logged) = LoggedEntry::decode(encoded.clone()) else {
                tracing::warn!(
                    peer = env.peers.name(from),
                    "cannot decode an entry from the primary"
                );
                break;
            };
            if !term_history::contains(&copy.header.history, logged.entry.stamp) {
                tracing::warn!(
                    peer = env.peers.name(from),
                    "the primary sent an entry that conflicts with its own term history"
                );
                break;
            }

            match copy.log.insert_dropping_stale(logged) {
                InsertResult::Newest => new_entries.push(encoded),
                // A newer write of the document arrived first, so the log has dropped this value.
                // The entry is still journalled, because the durable point cannot pass a gap.
                InsertResult::Stale => {
                    env.counters.increment(Counter::StaleWritesDropped);
                    new_entries.push(encoded);
                }
                InsertResult::Duplicate => {
                    env.counters.increment(Counter::DuplicateWritesDropped);
                    // The first acknowledgement may have been lost, so send another.
                    self.must_ack = true;
                }
            }
        }
        copy.journal_entries(new_entries, env);
    }

    pub fn on_row_chunk(&mut self, copy: &ShardCopy, chunk: RowChunk, env: &mut Env) {
        if let Some(rebuild) = &mut self.rebuild {
            rebuild.on_row_chunk(copy, chunk, env);
        }
    }

    /// Does one turn's work: continues a rebuild, applies committed entries, and acknowledges.
    ///
    /// Returns whether the replica is waiting for the disk or for a rebuild, and so must be polled
    /// again.
    pub fn advance(
        &mut self,
        copy: &mut ShardCopy,
        backlog: MemoryAllowance,
        has_unreadable_range: bool,
        env: &mut Env,
    ) -> storage::Result<bool> {
        // During a rebuild, the rebuild decides when entries may be applied.
        match (self.rebuild.take(), self.primary) {
            (Some(rebuild), Some(primary)) => self.rebuild = rebuild.advance(copy, primary, env)?,
            (rebuild, _) => {
                self.rebuild = rebuild;
                if copy.is_complete() {
                    copy.apply_committed(None, env)?;
                }
            }
        }

        copy.is_verified |=
            copy.is_complete() && self.verification_point.is_some_and(|at| copy.durable >= at);
        self.acknowledge(copy, backlog, has_unreadable_range, env);
        Ok(copy.awaits_disk(env) || self.rebuild.is_some())
    }

    /// Sends an acknowledgement if the replica's state has changed or the primary needs one.
    fn acknowledge(
        &mut self,
        copy: &ShardCopy,
        backlog: MemoryAllowance,
        has_unreadable_range: bool,
        env: &mut Env,
    ) {
        // An acknowledgement confirms the term, so the term must be durable first. A crash could
        // otherwise take this copy back to the old term, where it would help the old primary.
        let Some(primary) = self.primary.filter(|_| copy.is_header_durable(env)) else { return };
        let ack = Ack {
            session: current_session(&copy.header),
            durable: copy.durable,
            round: self.round,
            commit: copy.commit,
            state: self.ack_state(copy).into(),
            congested: is_congested(copy, backlog),
            incarnation: env.incarnation,
            has_unreadable_range,
        };

        // A new round or commit point alone is not worth a message, unless the primary has asked
        // for one. It is reported with the next acknowledgement.
        let has_changed = self
            .last_ack
            .is_none_or(|last| Ack { round: ack.round, commit: ack.commit, ..last } != ack);
        if has_changed || self.must_ack {
            env.send(primary, Kind::Ack(ack));
            self.last_ack = Some(ack);
            self.must_ack = false;
        }
    }

    fn ack_state(&self, copy: &ShardCopy) -> State {
        match self.rebuild {
            _ if copy.is_complete() => State::Complete,
            Some(_) => State::Rebuilding,
            None => State::NeedsRebuild,
        }
    }
}

/// Whether the primary should pause sending entries, because this copy's backlog is too large.
///
/// What matters is why the entries have not been applied:
///
/// - Committed entries wait for this node's table, so a pause helps.
/// - Uncommitted entries wait for another copy. The primary's node already bounds them, and a pause
///   would make this copy look as stalled as the one at fault. By themselves they cause a pause
///   only when the primaries of many nodes together have exhausted this node's memory budget.
/// - Entries beyond a gap never cause a pause alone, because only more entries can fill the gap.
fn is_congested(copy: &ShardCopy, backlog: MemoryAllowance) -> bool {
    let is_full =
        copy.log.backlog_bytes() > backlog.partition_bytes.min(2 * MAX_PARTITION_BACKLOG_BYTES);
    let has_unapplied = copy.log.applied() < copy.log.end();
    is_full && (copy.has_entries_to_apply() || (backlog.is_node_exhausted() && has_unapplied))
}

/// Returns the replication session that a copy is in.
pub(super) fn current_session(header: &CopyHeader) -> ReplicationSession {
    ReplicationSession {
        partition: header.partition,
        copy: header.copy,
        term: header.term,
        rebuild: header.rebuild,
    }
}
