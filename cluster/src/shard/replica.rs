//! A copy that is not the primary: it logs what arrives, and says how far its disk has come.

use pawl_proto::ack::Condition;
use pawl_proto::copy_header::Contents;
use pawl_proto::peer_message::Kind;
use pawl_proto::{Ack, CopyHeader, NodeId, Replicate, Rows, Session};

use super::copy::ShardCopy;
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
}

impl Replica {
    /// Joins the later session that a message opens, if it does.
    pub fn open(copy: &mut ShardCopy, message: &Replicate, env: &mut Env) -> Option<Self> {
        let Session { term, rebuild, .. } = message.session;
        let opening = message.opening.as_ref()?;
        let is_later = (term, rebuild) > (copy.header.term, copy.header.rebuild);
        if !is_later || copy.header.contents() == Contents::Lost {
            return None;
        }
        if term > copy.header.term {
            copy.enter_term(term, opening.history.clone(), env);
        }
        let rebuild = opening.base.as_ref().map(|base| {
            copy.start_over(rebuild, base, env);
            Rebuild::default()
        });
        Some(Self { rebuild, ..Self::default() })
    }

    pub fn on_replicate(
        &mut self,
        copy: &mut ShardCopy,
        from: NodeId,
        message: Replicate,
        env: &mut Env,
    ) {
        if message.session.term < copy.header.term {
            env.counters.count(Counter::OldTermsRefused);
        }
        if message.session != session(&copy.header) || copy.header.contents() == Contents::Lost {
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
        let mut fresh = Vec::with_capacity(message.entries.len());
        for encoded in message.entries {
            let Ok(logged) = Logged::decode(encoded.clone()) else {
                tracing::warn!(%from, "a primary sent an entry that does not decode");
                break;
            };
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
    pub fn advance(&mut self, copy: &mut ShardCopy, backlog: Allowance, env: &mut Env) -> bool {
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
        self.acknowledge(copy, backlog, env);
        copy.awaits_disk(env) || self.rebuild.is_some()
    }

    fn acknowledge(&mut self, copy: &ShardCopy, backlog: Allowance, env: &mut Env) {
        let Some(primary) = self.primary.filter(|_| copy.is_header_durable(env)) else { return };
        let ack = Ack {
            session: session(&copy.header),
            durable: copy.durable,
            round: self.round,
            commit: copy.commit,
            condition: self.condition(copy).into(),
            congested: is_congested(copy, backlog),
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
