//! Gets this node's clients' operations to whoever can run them, through any failover.
//!
//! A part keeps its request ids for all its attempts, so it can be sent as often as need be. Only
//! an answer from the latest term that it was sent to counts: an earlier term's refusal says
//! nothing of what the later attempt did.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use pawl_proto::forward::Mode;
use pawl_proto::peer_message::Kind;
use pawl_proto::{Answer, Forward, Lane, NodeId, Origin, Outcome, Placement, Shard, Term};
use prost::Message;
use rand::seq::IndexedRandom;

use super::{CallId, Copies, Env, Failure, Part, Reply, Source};
use crate::document;
use crate::limits::{OPEN_PARTS, RETURNING_PARTS};
use crate::meta::{Catalog, Consensus};
use crate::timing::{ANSWER_GRACE, RESEND, RESEND_MAX, Ticks};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Target {
    node: NodeId,
    term: Term,
}

#[derive(Debug)]
struct Open {
    call: CallId,
    /// The operations that have no outcome yet.
    part: Part,
    outcomes: Vec<Outcome>,
    deadline: Ticks,
    /// Where it was last sent.
    target: Option<Target>,
    copies: Copies,
    send_at: Ticks,
    patience: Ticks,
    admission: Admission,
}

/// Whether a part may be sent.
#[derive(Debug)]
enum Admission {
    Free,
    /// It returns written documents, so it needs one of the [`RETURNING_PARTS`] slots.
    Needed,
    Queued,
    Granted {
        _slot: Arc<()>,
    },
}

impl Open {
    fn close(self, failure: Option<Failure>, env: &mut Env) {
        let leftover = failure.map(|failure| (failure, self.part.operations));
        env.reply(self.call, Reply::Ran { outcomes: self.outcomes, copies: self.copies, leftover });
    }

    /// "Not applied" may be said only of a write that no one can have seen.
    fn unless_written(&self, failure: Failure) -> Failure {
        if self.target.is_some() && !self.reads() { Failure::Unknown } else { failure }
    }

    fn reads(&self) -> bool {
        self.part.operations.iter().all(document::is_read)
    }

    fn searches(&self) -> bool {
        document::as_search(&self.part.operations).is_some()
    }

    /// A part that has been sent goes on, whatever has become of the copies since.
    fn check_active(&self, active: usize) -> Result<(), Failure> {
        let needed = self.part.active_copies;
        if active < needed && self.target.is_none() {
            Err(Failure::TooFewCopies { active, needed })
        } else {
            Ok(())
        }
    }
}

/// The open parts, by lane and by the request number of their first operation.
#[derive(Debug, Default)]
pub(super) struct Forwarder {
    open: BTreeMap<(Lane, u64), Open>,
    next_number: u64,
    /// The parts to look at in this turn.
    due: Vec<(Lane, u64)>,
    /// Each slot that is taken is a further reference to this.
    slots: Arc<()>,
    awaiting_slots: VecDeque<(Lane, u64)>,
}

impl Forwarder {
    pub fn submit(&mut self, call: CallId, part: Part, deadline: Ticks, env: &mut Env) {
        let key = (part.lane, self.next_number);
        self.next_number += part.operations.len().max(1) as u64;
        let needs_slot = part.operations.iter().any(document::returns_written);
        let open = Open {
            admission: if needs_slot { Admission::Needed } else { Admission::Free },
            call,
            part,
            outcomes: Vec::new(),
            deadline,
            target: None,
            copies: Copies::default(),
            send_at: Ticks(0),
            patience: RESEND,
        };
        if self.open.len() >= OPEN_PARTS {
            return open.close(Some(Failure::Overloaded), env);
        }
        self.open.insert(key, open);
        self.due.push(key);
    }

    pub fn on_answer(&mut self, from: NodeId, answer: Answer, env: &mut Env) {
        let key = (answer.lane, answer.number);
        let target = Some(Target { node: from, term: answer.term });
        let is_expected = |open: &&mut Open| open.target == target && answer.boot == env.boot;
        let Some(open) = self.open.get_mut(&key).filter(is_expected) else { return };
        if answer.outcomes.is_empty() {
            // One of the two is behind with the metadata, or a row is being repaired.
            (open.send_at, open.patience) = (env.now + Ticks(1), RESEND);
            return;
        }
        let Some(mut open) = self.open.remove(&key) else { return };
        let answered = answer.outcomes.len().min(open.part.operations.len());
        if let Err(failure) = open.part.claim.add_outcomes(answer.encoded_len(), open.reads()) {
            return open.close(Some(failure), env);
        }
        open.outcomes.extend(answer.outcomes.into_iter().take(answered));
        open.part.operations.drain(..answered);
        if open.part.operations.is_empty() {
            return open.close(None, env);
        }
        // Its place in the queue was under its old number.
        if matches!(open.admission, Admission::Queued) {
            open.admission = Admission::Needed;
        }
        let rest = (answer.lane, answer.number + answered as u64);
        self.open.insert(rest, Open { send_at: Ticks(0), patience: RESEND, ..open });
        self.due.push(rest);
    }

    pub fn on_reconnect(&mut self, peer: NodeId) {
        for (key, open) in &mut self.open {
            if open.target.is_some_and(|target| target.node == peer) {
                open.send_at = Ticks(0);
                self.due.push(*key);
            }
        }
    }

    /// `has_changed` says whether the catalog or a peer has since the last call.
    pub fn advance(&mut self, consensus: &Consensus, has_changed: bool, env: &mut Env) {
        if has_changed || env.is_tick {
            self.due = self.open.keys().copied().collect();
        }
        loop {
            for key in std::mem::take(&mut self.due) {
                if let Err(failure) = self.attend(key, consensus, env)
                    && let Some(open) = self.open.remove(&key)
                {
                    open.close(Some(failure), env);
                }
            }
            self.grant_slots();
            if self.due.is_empty() {
                return;
            }
        }
    }

    fn grant_slots(&mut self) {
        while Arc::strong_count(&self.slots) <= RETURNING_PARTS
            && let Some(key) = self.awaiting_slots.pop_front()
        {
            if let Some(open) = self.open.get_mut(&key) {
                open.admission = Admission::Granted { _slot: self.slots.clone() };
                self.due.push(key);
            }
        }
    }

    /// Sends a part if that is due, or says why it must be given up.
    fn attend(
        &mut self,
        (lane, number): (Lane, u64),
        consensus: &Consensus,
        env: &mut Env,
    ) -> Result<(), Failure> {
        // A search may take long, and no outcome has to be remembered for its sake.
        let mut earlier =
            self.open.range((lane, 0)..(lane, number)).filter(|(_, it)| !it.searches());
        let oldest_open = earlier.next().map_or(number, |((_, first), _)| *first);
        let Some(open) = self.open.get_mut(&(lane, number)) else { return Ok(()) };
        if consensus.state.catalog.index(lane.index).is_none() {
            return Err(open.unless_written(Failure::NoIndex));
        }
        // A write that has been sent is seen through, short of the limit on its answer.
        let returns_written = open.target.is_none() && !matches!(open.admission, Admission::Free);
        open.part.claim.check_room(returns_written).map_err(|it| open.unless_written(it))?;
        let route = route(open, consensus, env);
        if route == Err(Failure::ViewLost) {
            return Err(Failure::ViewLost);
        }
        // Only a part that could be sent has a slot, so a shard that is down holds no other up.
        match open.admission {
            Admission::Needed if route.is_ok() => {
                open.admission = Admission::Queued;
                self.awaiting_slots.push_back((lane, number));
                return Ok(());
            }
            Admission::Queued if env.now >= open.deadline => {
                return Err(open.unless_written(Failure::Overloaded));
            }
            Admission::Queued => return Ok(()),
            Admission::Granted { .. } if route.is_err() => open.admission = Admission::Needed,
            _ => {}
        }
        if open.target.is_none() && route.is_ok() {
            open.deadline = open.deadline.max(env.now + ANSWER_GRACE);
        }
        if env.now >= open.deadline {
            let silent = match lane.shard {
                _ if open.searches() => Failure::SearchTimedOut,
                Some(_) => Failure::NoPrimary,
                None => Failure::NoLeader,
            };
            return Err(open.unless_written(route.err().unwrap_or(silent)));
        }
        let Ok((target, mode, copies)) = route else { return Ok(()) };
        if open.target != Some(target) {
            open.patience = RESEND;
        } else if env.now < open.send_at {
            return Ok(());
        }
        (open.target, open.copies, open.send_at) = (Some(target), copies, env.now + open.patience);
        open.patience = RESEND_MAX.min(open.patience + open.patience);
        let forward = Forward {
            lane,
            term: target.term,
            origin: Origin { node: env.me, boot: env.boot, oldest_open },
            number,
            operations: open.part.operations.clone(),
            mode: mode.into(),
            opaque_id: open.part.opaque_id.clone(),
        };
        env.send(target.node, Kind::Forward(forward));
        Ok(())
    }
}

/// Who should get a part now.
fn route(
    open: &Open,
    consensus: &Consensus,
    env: &mut Env,
) -> Result<(Target, Mode, Copies), Failure> {
    let (catalog, part) = (&consensus.state.catalog, &open.part);
    if let Source::Node(node) = part.source {
        let is_lost = !catalog.members.contains_key(&node) || env.peers.is_down(node);
        let route = (Target { node, term: Term(0) }, Mode::Local, Copies::default());
        return if is_lost { Err(Failure::ViewLost) } else { Ok(route) };
    }
    let (Some(index), Some(shard)) = (catalog.index(part.lane.index), catalog.shard(part.lane))
    else {
        let (node, term) = consensus.live_leader(&env.peers).ok_or(Failure::NoLeader)?;
        let members = catalog.members.keys();
        open.check_active(members.filter(|member| !env.peers.is_down(**member)).count())?;
        let total = consensus.voter_count();
        return Ok((
            Target { node, term },
            Mode::Safe,
            Copies { total, successful: total / 2 + 1 },
        ));
    };
    let is_active =
        |copy: &&Placement| shard.assigned.contains(copy) && !env.peers.is_down(copy.node);
    let active = shard.in_sync.iter().filter(is_active);
    let copies = Copies { total: catalog.copies_asked(index), successful: active.clone().count() };
    let (node, mode) = match part.source {
        Source::Local | Source::Replica => {
            let nodes: Vec<NodeId> = active.map(|copy| copy.node).collect();
            (any_copy(open, shard, &nodes, env).ok_or(Failure::NoPrimary)?, Mode::Local)
        }
        _ if !has_primary(catalog, shard, env) => return Err(Failure::NoPrimary),
        Source::Primary | Source::Node(_) => (shard.primary.node, Mode::Safe),
        Source::PrimaryAlone => (shard.primary.node, Mode::Async),
    };
    open.check_active(copies.successful)?;
    let successful = if mode == Mode::Async { 1 } else { copies.successful };
    Ok((Target { node, term: shard.term }, mode, Copies { successful, ..copies }))
}

fn has_primary(catalog: &Catalog, shard: &Shard, env: &Env) -> bool {
    catalog.is_primary_current(shard) && !env.peers.is_down(shard.primary.node)
}

/// Picks among the nodes with an active copy, for a read that need not be safe.
fn any_copy(open: &Open, shard: &Shard, nodes: &[NodeId], env: &mut Env) -> Option<NodeId> {
    let waited_on = open.target.filter(|_| env.now < open.send_at).map(|target| target.node);
    if let Some(node) = waited_on.filter(|node| nodes.contains(node)) {
        return Some(node);
    }
    let is_preferred = |node: &NodeId| match open.part.source {
        Source::Local => *node == env.me,
        _ => *node != shard.primary.node,
    };
    let preferred: Vec<NodeId> = nodes.iter().copied().filter(is_preferred).collect();
    preferred.choose(&mut env.rng).or(nodes.first()).copied()
}

#[cfg(test)]
mod tests {
    use pawl_proto::{Boot, Operation};

    use super::*;
    use crate::limits::Sizes;
    use crate::storage::memory_table;

    /// A refusal from term 1 must not stand for an attempt that term 2 may have applied.
    #[test]
    fn only_the_latest_term_that_was_tried_is_believed() {
        let (me, primary, table) = (NodeId(1), NodeId(2), memory_table());
        let mut env = Env::new((me, Boot(1)), 0, Sizes::default(), table, Arc::default());
        let (lane, operations) = (Lane::default(), vec![Operation::default()]);
        let mut forwarder = Forwarder::default();
        let part = Part {
            lane,
            operations,
            source: Source::Primary,
            active_copies: 1,
            claim: Arc::default(),
            opaque_id: None,
        };
        forwarder.submit(CallId(1), part, Ticks(10), &mut env);
        forwarder.open.get_mut(&(lane, 0)).unwrap().target =
            Some(Target { node: primary, term: Term(2) });
        for (term, replies) in [(Term(1), 0), (Term(2), 1)] {
            let answer =
                Answer { lane, term, boot: Boot(1), number: 0, outcomes: vec![Outcome::default()] };
            forwarder.on_answer(primary, answer, &mut env);
            assert_eq!(env.take_effects().replies.len(), replies);
        }
    }
}
