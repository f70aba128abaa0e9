//! The sequencer's requests to each shard.
//!
//! A shard has at most one open request, which is resent until the shard confirms it. A new request
//! replaces the open one. That is safe because each request has a higher id than all before it,
//! and repeats the shard's decision for as long as that is unconfirmed.
//!
//! # Late shards
//!
//! A batch waits only briefly for a hold, since all other transactions wait meanwhile. A shard that
//! misses that time is *late*: it is released, and takes part in no batch until it has confirmed
//! the release. So a dead shard delays other transactions once at most. A shard that is merely slow
//! gets twice the time on each attempt, so its own transactions finish too. A shard that has no
//! room for a hold says so at once.
//!
//! # Broken links
//!
//! If only the link between the sequencer and a primary is broken, neither of them fails over, and
//! a hold would last as long as the fault. So requests to a primary that seems to be down go
//! through a third node. Once the shard has replied that way, it takes part in batches again.

use std::collections::BTreeMap;

use pawl_proto::peer_message::Kind;
use pawl_proto::{
    BatchId, Decision, HoldRequest, NodeId, ParticipantReply, ParticipantRequest, PartitionId,
};

use crate::env::{Env, ResendTimer, Target};
use crate::metadata::Catalog;
use crate::timing::{MAX_HOLD_TIMEOUT, MIN_HOLD_TIMEOUT, Ticks};

#[derive(Debug)]
struct OpenRequest {
    batch: BatchId,
    /// The hold to begin, and when it was requested.
    hold: Option<(HoldRequest, Ticks)>,
    resend: ResendTimer,
}

#[derive(Debug, Default)]
struct ShardLink {
    request: Option<OpenRequest>,
    /// A committed decision that the shard has not confirmed.
    decision: Option<Decision>,
    /// Whether the sequencer has a row with a decision for this shard.
    has_row: bool,
    /// Whether the shard takes part in the current batch.
    is_in_batch: bool,
    is_late: bool,
    /// Whether the shard's latest reply came through a third node.
    is_relayed: bool,
    /// How much longer than [`MIN_HOLD_TIMEOUT`] to wait for the shard.
    extra_time: Ticks,
}

impl ShardLink {
    fn is_idle(&self) -> bool {
        self.request.is_none() && !self.is_in_batch
    }

    fn hold_timeout(&self) -> Ticks {
        MIN_HOLD_TIMEOUT + self.extra_time
    }

    fn set_hold_timeout(&mut self, timeout: Ticks) {
        self.extra_time = timeout.clamp(MIN_HOLD_TIMEOUT, MAX_HOLD_TIMEOUT) - MIN_HOLD_TIMEOUT;
    }
}

#[derive(Debug)]
pub(super) struct ShardLinks {
    links: BTreeMap<PartitionId, ShardLink>,
    last_id: BatchId,
}

impl ShardLinks {
    /// The ids of the requests follow `last_id`.
    pub fn new(last_id: BatchId) -> Self {
        Self { links: BTreeMap::new(), last_id }
    }

    pub fn next_batch_id(&mut self) -> BatchId {
        self.last_id.number += 1;
        self.last_id
    }

    /// Whether a shard may take part in a new batch.
    pub fn is_available(&self, shard: PartitionId, catalog: &Catalog, env: &Env) -> bool {
        let link = self.links.get(&shard);
        let is_relayed = link.is_some_and(|it| it.is_relayed);
        target(shard, catalog).is_some_and(|it| is_relayed || !env.peers.is_down(it.node))
            && link.is_none_or(|it| !it.is_late)
    }

    /// If a shard's primary seems to be down, finds out whether a third node can reach it.
    pub fn probe_if_down(&mut self, shard: PartitionId, catalog: &Catalog, env: &Env) {
        if target(shard, catalog).is_some() && !self.is_available(shard, catalog, env) {
            self.release_if_idle(shard);
        }
    }

    /// Whether a shard has confirmed its decision for `batch`, or had none.
    pub fn has_applied(&self, shard: PartitionId, batch: BatchId) -> bool {
        let decision = self.links.get(&shard).and_then(|link| link.decision.as_ref());
        decision.is_none_or(|decision| decision.batch != batch)
    }

    /// Asks a shard to hold rows for a batch.
    pub fn hold(&mut self, shard: PartitionId, batch: BatchId, hold: HoldRequest, now: Ticks) {
        let link = self.links.entry(shard).or_default();
        link.is_in_batch = true;
        link.request = Some(OpenRequest {
            batch,
            hold: Some((hold, now)),
            resend: ResendTimer::with_backoff(),
        });
    }

    /// Asks a shard to end its hold. A `decision` must be committed in the sequencer's log.
    pub fn release(&mut self, shard: PartitionId, decision: Option<Decision>) {
        let batch = self.next_batch_id();
        let link = self.links.entry(shard).or_default();
        if decision.is_some() {
            assert!(link.decision.is_none(), "a shard applies a decision before its next hold");
            link.decision = decision;
            link.has_row = true;
        }
        link.is_in_batch = false;
        link.request = Some(OpenRequest { batch, hold: None, resend: ResendTimer::with_backoff() });
    }

    /// Asks a shard to end its hold, unless a request of this term is doing so or has done so.
    pub fn release_if_idle(&mut self, shard: PartitionId) {
        if self.links.get(&shard).is_none_or(ShardLink::is_idle) {
            self.release(shard, None);
        }
    }

    /// Whether the current batch should stop waiting for a shard's hold.
    pub fn give_up_if_late(&mut self, shard: PartitionId, catalog: &Catalog, env: &Env) -> bool {
        let Some(link) = self.links.get_mut(&shard) else { return true };
        let Some(OpenRequest { hold: Some((_, since)), .. }) = link.request else { return false };
        let timeout = link.hold_timeout();
        if env.now - since > timeout {
            link.is_late = true;
            link.set_hold_timeout(timeout + timeout);
        }
        !self.is_available(shard, catalog, env)
    }

    /// Records a reply, and returns whether it confirms the shard's open request.
    pub fn on_reply(&mut self, reply: &ParticipantReply, is_relayed: bool, now: Ticks) -> bool {
        let is_own = reply.batch.term == self.last_id.term;
        let Some(link) = self.links.get_mut(&reply.partition).filter(|_| is_own) else {
            return false;
        };
        let request = link.request.as_mut().filter(|request| request.batch == reply.batch);
        if reply.is_misrouted {
            // The shard's catalog or this node's is out of date.
            request.into_iter().for_each(|request| request.resend.restart_at(now + Ticks(1)));
            return false;
        }

        // Even a superseded request carried the decision, if it came after that.
        link.decision.take_if(|decision| decision.batch < reply.batch);
        let Some(request) = link.request.take_if(|it| it.batch == reply.batch) else {
            return false;
        };
        if let Some((_, since)) = request.hold {
            let elapsed = now - since;
            link.set_hold_timeout((link.hold_timeout() - Ticks(1)).max(elapsed + elapsed));
        }
        link.is_late = false;
        link.is_relayed = is_relayed;
        true
    }

    pub fn on_reconnect(&mut self, node: NodeId) {
        for request in self.links.values_mut().filter_map(|link| link.request.as_mut()) {
            request.resend.on_reconnect(node);
        }
    }

    /// Sends the open requests that are due.
    pub fn send_due(&mut self, catalog: &Catalog, env: &mut Env) {
        for (&partition, link) in &mut self.links {
            if let Some(OpenRequest { batch, hold, resend }) = &mut link.request
                && let Some(target) = target(partition, catalog)
                && resend.is_due(target, env.now)
            {
                resend.record_send(target, env.now);
                let request = ParticipantRequest {
                    partition,
                    term: target.term,
                    batch: *batch,
                    decision: link.decision.clone(),
                    hold: hold.as_ref().map(|(hold, _)| hold.clone()),
                };
                env.send_or_relay(target.node, Kind::ParticipantRequest(request.into()));
            }
        }
    }

    /// Forgets the shards that need nothing more, and returns those whose row can be removed.
    pub fn take_obsolete(&mut self, catalog: &Catalog) -> Vec<PartitionId> {
        let mut obsolete = Vec::new();
        self.links.retain(|shard, link| {
            let is_deleted = catalog.shard(*shard).is_none() && !link.is_in_batch;
            if (is_deleted || link.is_idle()) && std::mem::take(&mut link.has_row) {
                obsolete.push(*shard);
            }
            !is_deleted && (!link.is_idle() || link.is_relayed || link.extra_time > Ticks(0))
        });
        obsolete
    }
}

/// Returns a shard's primary, unless it has none at the moment.
fn target(shard: PartitionId, catalog: &Catalog) -> Option<Target> {
    let config = catalog.shard(shard).filter(|config| catalog.is_primary_current(config))?;
    Some(Target { node: config.primary.node, term: config.term })
}
