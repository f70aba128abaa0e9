//! A copy that is not the primary: it logs what arrives, and says how far its disk has come.

use pawl_proto::ack::State;
use pawl_proto::peer_message::Kind;
use pawl_proto::{Ack, CopyHeader, NodeId, Replicate, ReplicationSession, RowChunk, SeqNo};

use super::copy::ShardCopy;
use super::rebuild::Rebuild;
use crate::counters::Counter;
use crate::env::{Env, MemoryAllowance};
use crate::limits::MAX_PARTITION_BACKLOG_BYTES;
use crate::log::{InsertResult, LoggedEntry, term_history};

/// A replica's part in one session. Nothing here needs to survive a restart.
#[derive(Debug, Default)]
pub(super) struct Replica {
    /// Unknown until the primary has spoken.
    primary: Option<NodeId>,
    round: u64,
    must_ack: bool,
    last_ack: Option<Ack>,
    rebuild: Option<Rebuild>,
    /// The copy is verified once its disk has come this far.
    verification_point: Option<SeqNo>,
    /// Whether the latest primary lacks entries that this copy knows to be committed.
    has_diverged: bool,
}

impl Replica {
    /// Joins the later session that a message opens, if it does.
    fn join_session(&mut self, copy: &mut ShardCopy, message: &Replicate, env: &mut Env) {
        let ReplicationSession { term, rebuild, .. } = message.session;
        let is_later = (term, rebuild) > (copy.header.term, copy.header.rebuild);
        let Some(session_start) = message.start.as_ref().filter(|_| is_later) else { return };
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
        let rebuild = session_start.base.as_ref().map(|base| {
            copy.reset(rebuild, base, env);
            Rebuild::default()
        });
        *self = Self { rebuild, ..Self::default() };
    }

    pub fn has_diverged(&self) -> bool {
        self.has_diverged
    }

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
        if self.ack_state(copy) == State::NeedsRebuild {
            return;
        }
        copy.commit = copy.commit.max(message.commit);
        copy.retain_from = message.retain_from;
        // The primary now counts only what this run acknowledges. So whatever an earlier run helped
        // to commit lies below its commit point, or before its term.
        if message.incarnation == env.incarnation {
            let term_start = copy.header.history.last().map(|term| term.start).unwrap_or_default();
            self.verification_point.get_or_insert(message.commit.max(term_start));
        }
        let mut new_entries = Vec::with_capacity(message.entries.len());
        for encoded in message.entries {
            let Ok(logged) = LoggedEntry::decode(encoded.clone()) else {
                tracing::warn!(
                    peer = env.peers.name(from),
                    "a primary sent an entry that does not decode"
                );
                break;
            };
            if !term_history::contains(&copy.header.history, logged.entry.stamp) {
                tracing::warn!(
                    peer = env.peers.name(from),
                    "a primary sent an entry that its own history disowns"
                );
                break;
            }
            match copy.log.insert_dropping_stale(logged) {
                InsertResult::Newest => new_entries.push(encoded),
                InsertResult::Stale => {
                    env.counters.increment(Counter::StaleWritesDropped);
                    new_entries.push(encoded);
                }
                InsertResult::Duplicate => {
                    env.counters.increment(Counter::DuplicateWritesDropped);
                    // The acknowledgement of the first may have been lost.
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

    /// Does what has become possible, and returns whether it waits for the disk.
    pub fn advance(
        &mut self,
        copy: &mut ShardCopy,
        backlog: MemoryAllowance,
        has_unreadable_range: bool,
        env: &mut Env,
    ) -> bool {
        copy.poll_disk(env);
        match (self.rebuild.take(), self.primary) {
            (Some(rebuild), Some(primary)) => self.rebuild = rebuild.advance(copy, primary, env),
            (rebuild, _) => {
                self.rebuild = rebuild;
                if copy.is_complete() {
                    copy.apply_committed(env);
                }
            }
        }
        copy.is_verified |=
            copy.is_complete() && self.verification_point.is_some_and(|at| copy.durable >= at);
        self.acknowledge(copy, backlog, has_unreadable_range, env);
        copy.awaits_disk(env) || self.rebuild.is_some()
    }

    fn acknowledge(
        &mut self,
        copy: &ShardCopy,
        backlog: MemoryAllowance,
        has_unreadable_range: bool,
        env: &mut Env,
    ) {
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
        // A new round or commit point is no news unless someone asks: it rides on the next ack.
        let has_changed = self
            .last_ack
            .is_none_or(|last| Ack { round: ack.round, commit: ack.commit, ..last } != ack);
        if has_changed || self.must_ack {
            env.send(primary, Kind::Ack(ack));
            (self.last_ack, self.must_ack) = (Some(ack), false);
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

/// Whether the primary should send no more entries for now.
///
/// Entries that wait for another copy are bounded by their primary's node, and pausing for them
/// would make this copy look as stalled as the one at fault. So they count only once the primaries
/// of many nodes have added up to too much here. Entries beyond a gap never count alone, since
/// only further entries can fill the gap.
fn is_congested(copy: &ShardCopy, backlog: MemoryAllowance) -> bool {
    let is_full =
        copy.log.backlog_bytes() > backlog.partition_bytes.min(2 * MAX_PARTITION_BACKLOG_BYTES);
    let has_unapplied = copy.log.applied() < copy.log.end();
    is_full && (copy.has_entries_to_apply() || (backlog.is_node_exhausted() && has_unapplied))
}

/// The session that a copy is in.
pub(super) fn current_session(header: &CopyHeader) -> ReplicationSession {
    ReplicationSession {
        partition: header.partition,
        copy: header.copy,
        term: header.term,
        rebuild: header.rebuild,
    }
}
