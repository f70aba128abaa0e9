//! A copy that is not the primary: it logs what arrives, and says how far its disk has come.

use pawl_proto::ack::Condition;
use pawl_proto::peer_message::Kind;
use pawl_proto::{Ack, CopyHeader, NodeId, Replicate, Rows, SeqNo, Session};

use super::copy::ShardCopy;
use super::history;
use super::rebuild::Rebuild;
use crate::counters::Counter;
use crate::ledger::{Allowance, Arrival, Logged};
use crate::limits::BACKLOG_BYTES;
use crate::machine::Env;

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
    verified_at: Option<SeqNo>,
    /// Whether the latest primary lacks entries that this copy knows to be committed.
    is_conflicting: bool,
}

impl Replica {
    /// Joins the later session that a message opens, if it does.
    fn open(&mut self, copy: &mut ShardCopy, message: &Replicate, env: &mut Env) {
        let Session { term, rebuild, .. } = message.session;
        let is_later = (term, rebuild) > (copy.header.term, copy.header.rebuild);
        let Some(opening) = message.opening.as_ref().filter(|_| is_later) else { return };
        if term > copy.header.term {
            if copy.conflicts_with(term, &opening.history) {
                if !self.is_conflicting {
                    tracing::error!(copy = %copy.header.copy, "the new primary lacks committed entries; keeping this copy as it is");
                }
                *self = Self { is_conflicting: true, ..Self::default() };
                return;
            }
            copy.enter_term(term, opening.history.clone(), env);
        }
        let rebuild = opening.base.as_ref().map(|base| {
            copy.start_over(rebuild, base, env);
            Rebuild::default()
        });
        *self = Self { rebuild, ..Self::default() };
    }

    pub fn is_conflicting(&self) -> bool {
        self.is_conflicting
    }

    pub fn on_replicate(
        &mut self,
        copy: &mut ShardCopy,
        from: NodeId,
        message: Replicate,
        env: &mut Env,
    ) {
        self.open(copy, &message, env);
        if message.session != session(&copy.header) {
            return;
        }
        self.primary = Some(from);
        self.round = self.round.max(message.round);
        self.must_ack |= message.confirm_now;
        if self.condition(copy) == Condition::Broken {
            return;
        }
        copy.commit = copy.commit.max(message.commit);
        copy.retain_from = message.retain_from;
        // The primary now counts only what this run acknowledges. So whatever an earlier run helped
        // to commit lies below its commit point, or before its term.
        if message.boot == env.boot {
            let term_start = copy.header.history.last().map(|term| term.start).unwrap_or_default();
            self.verified_at.get_or_insert(message.commit.max(term_start));
        }
        let mut fresh = Vec::with_capacity(message.entries.len());
        for encoded in message.entries {
            let Ok(logged) = Logged::decode(encoded.clone()) else {
                tracing::warn!(%from, "a primary sent an entry that does not decode");
                break;
            };
            if !history::owns(&copy.header.history, logged.entry.stamp) {
                tracing::warn!(%from, "a primary sent an entry that its own history disowns");
                break;
            }
            match copy.log.offer(logged) {
                Arrival::Newest => fresh.push(encoded),
                Arrival::Stale => {
                    env.counters.count(Counter::StaleWritesDropped);
                    fresh.push(encoded);
                }
                Arrival::Repeat => {
                    env.counters.count(Counter::RepeatedWritesDropped);
                    // The acknowledgement of the first may have been lost.
                    self.must_ack = true;
                }
            }
        }
        copy.journal(fresh, env);
    }

    pub fn on_rows(&mut self, copy: &ShardCopy, rows: Rows, env: &mut Env) {
        if let Some(rebuild) = &mut self.rebuild {
            rebuild.on_rows(copy, rows, env);
        }
    }

    /// Does what has become possible, and returns whether it waits for the disk.
    pub fn advance(
        &mut self,
        copy: &mut ShardCopy,
        backlog: Allowance,
        has_hole: bool,
        env: &mut Env,
    ) -> bool {
        copy.follow_disk(env);
        match (self.rebuild.take(), self.primary) {
            (Some(rebuild), Some(primary)) => self.rebuild = rebuild.advance(copy, primary, env),
            (rebuild, _) => {
                self.rebuild = rebuild;
                if copy.is_whole() {
                    copy.feed(env);
                }
            }
        }
        copy.is_verified |=
            copy.is_whole() && self.verified_at.is_some_and(|at| copy.durable >= at);
        self.acknowledge(copy, backlog, has_hole, env);
        copy.awaits_disk(env) || self.rebuild.is_some()
    }

    fn acknowledge(&mut self, copy: &ShardCopy, backlog: Allowance, has_hole: bool, env: &mut Env) {
        let Some(primary) = self.primary.filter(|_| copy.is_header_durable(env)) else { return };
        let ack = Ack {
            session: session(&copy.header),
            durable: copy.durable,
            round: self.round,
            commit: copy.commit,
            condition: self.condition(copy).into(),
            congested: is_congested(copy, backlog),
            boot: env.boot,
            has_hole,
        };
        // A new round or commit point is no news unless someone asks: it rides on the next ack.
        let is_news = self
            .last_ack
            .is_none_or(|last| Ack { round: ack.round, commit: ack.commit, ..last } != ack);
        if is_news || self.must_ack {
            env.send(primary, Kind::Ack(ack));
            (self.last_ack, self.must_ack) = (Some(ack), false);
        }
    }

    fn condition(&self, copy: &ShardCopy) -> Condition {
        match self.rebuild {
            _ if copy.is_whole() => Condition::Whole,
            Some(_) => Condition::Rebuilding,
            None => Condition::Broken,
        }
    }
}

/// Whether the primary should send no more entries for now.
///
/// Entries that wait for another copy are bounded by their primary's node, and pausing for them
/// would make this copy look as stalled as the one at fault. So they count only once the primaries
/// of many nodes have added up to too much here. Entries beyond a gap never count alone, since
/// only further entries can fill the gap.
fn is_congested(copy: &ShardCopy, backlog: Allowance) -> bool {
    let is_full = copy.log.backlog_bytes() > backlog.lane_bytes.min(2 * BACKLOG_BYTES);
    let has_unapplied = copy.log.applied() < copy.log.end();
    is_full && (copy.has_feed() || (backlog.is_node_exhausted() && has_unapplied))
}

/// The session that a copy is in.
pub(super) fn session(header: &CopyHeader) -> Session {
    Session { lane: header.lane, copy: header.copy, term: header.term, rebuild: header.rebuild }
}
