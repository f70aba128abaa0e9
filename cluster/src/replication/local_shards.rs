//! All the shard copies on this node: creates and drops them as the catalog changes, dispatches
//! messages to them, and gives each its share of a turn.
//!
//! A message handler records its input and marks the copy as active. Executing, sending entries and
//! acknowledging happen afterwards in [`LocalShards::advance`], once for all the messages of the
//! turn, so batches grow with the load.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use pawl_proto::forward_request::Mode;
use pawl_proto::peer_message::Kind;
use pawl_proto::{
    Ack, CopyFault, CopyId, CopyStats, Empty, ForwardRequest, LogQuery, LogReport, NodeId,
    ParticipantReply, ParticipantRequest, PartitionId, PullRows, Replicate, RowChunk, RowReply,
    RowRequest, SeqNo, StoreId, outcome, record,
};
use pawl_script::limits::BYTES_PER_STEP;

use super::copy::ShardCopy;
use super::hosted_copy::{CopyRole, HostedCopy};
use super::orphans::{self, OrphanStores};
use super::primary::Service;
use super::{StoredCopy, repair, split};
use crate::counters::Counter;
use crate::document;
use crate::document::expiry;
use crate::env::{Env, SearchEvent};
use crate::limits::{
    MAX_BATCH_BYTES, MAX_FAULTS_PER_HEARTBEAT, MAX_REPAIRS_PER_TICK, MAX_STEPS_PER_TURN,
};
use crate::log::Overlay;
use crate::metadata::Catalog;
use crate::partition::{self, FairScheduler, TurnBudget};
use crate::sequencer::Sequencer;
use crate::storage::{self, Store, catch_damage};
use crate::timing::{RESEND_INTERVAL, Ticks};

/// The shard copies of this node.
#[derive(Debug, Default)]
pub(crate) struct LocalShards {
    hosted: BTreeMap<PartitionId, HostedCopy>,
    /// The copies to advance in this turn. An idle copy costs nothing between ticks.
    active: BTreeSet<PartitionId>,
    scheduler: FairScheduler<PartitionId>,
    /// Whether the catalog includes this incarnation of the node. Until it does, it may lack terms
    /// and copies that an earlier incarnation knew of.
    is_admitted: bool,
    /// `None` once the orphans have been removed.
    orphans: Option<OrphanStores>,
}

impl LocalShards {
    /// Opens the copies that were recovered from the journal. Each starts as a replica.
    pub fn open(
        stored: impl IntoIterator<Item = StoredCopy>,
        env: &mut Env,
    ) -> storage::Result<Self> {
        let mut shards = Self::default();
        for stored in stored {
            let copy = ShardCopy::open(stored, env)?;
            shards.hosted.insert(copy.header.partition, HostedCopy::new(copy, env));
        }
        shards.orphans = Some(OrphanStores::find(env)?);
        Ok(shards)
    }

    /// Drops, creates, promotes and demotes copies to match the catalog.
    ///
    /// The Raft log and the copies share one journal, so even after a restart the catalog is never
    /// older than a copy. A copy that the catalog does not list has really been unassigned.
    pub fn apply_catalog(&mut self, catalog: &Catalog, env: &mut Env) -> storage::Result<()> {
        let is_unassigned = |partition: &PartitionId, hosted: &mut HostedCopy| {
            let mut assigned =
                catalog.shard(*partition).into_iter().flat_map(|shard| &shard.assigned);
            !assigned.any(|placement| placement.copy == hosted.copy.header.copy)
        };
        let mut inherited = BTreeMap::new();
        for (_, HostedCopy { mut copy, .. }) in self.hosted.extract_if(.., is_unassigned) {
            let children = split::take_children(&mut copy, catalog, env)?;
            env.counters.add(Counter::CopiesSplit, (!children.is_empty()).into());
            inherited.extend(children);

            copy.partitions().for_each(|it| env.notify_search_service(SearchEvent::CopyClosed(it)));
            env.disk.journal(record::Kind::CopyDropped(copy.header.copy));
            copy.stores().for_each(|store| env.disk.purge_when_synced(store));
        }

        for (partition, index, shard) in catalog.shards() {
            let Some(own) = shard.assigned.iter().find(|it| it.node == env.me) else { continue };
            let hosted = match self.hosted.entry(partition) {
                Entry::Occupied(hosted) => hosted.into_mut(),
                Entry::Vacant(vacant) => {
                    let copy = match index.parent(partition).and_then(|it| index.split_end(it)) {
                        Some(start) => {
                            let inheritance = inherited.remove(&partition);
                            ShardCopy::create_after_split(
                                own.copy,
                                partition,
                                start,
                                inheritance,
                                env,
                            )?
                        }
                        None => ShardCopy::create(own.copy, partition, self.is_admitted, env)?,
                    };
                    vacant.insert(HostedCopy::new(copy, env))
                }
            };
            hosted.update_role(shard, catalog.min_in_sync(index), env);
            self.active.insert(partition);
        }

        // These children were moved to other nodes, or split again, before this node learned of
        // them.
        for (partition, inheritance) in inherited {
            env.notify_search_service(SearchEvent::CopyClosed(partition));
            env.disk.purge_when_synced(inheritance.store);
        }

        // Update this last. A copy that first appears in the catalog that admits this incarnation
        // may have been assigned to an earlier one, so it must not be created as new.
        self.is_admitted = catalog.has_admitted(env.me, env.incarnation);
        Ok(())
    }

    /// Handles a batch from a coordinator. Any complete copy serves a local read. Everything else
    /// needs the primary of exactly the term that the request names.
    pub fn on_forward_request(
        &mut self,
        request: ForwardRequest,
        env: &mut Env,
    ) -> storage::Result<()> {
        self.wake(request.partition);
        match self.hosted.get_mut(&request.partition) {
            Some(HostedCopy { copy, .. })
                if request.mode() == Mode::Local && copy.is_complete() =>
            {
                let turn = env.turn;
                return self.scheduler.run(request.partition, turn, |turn_budget| {
                    read_local(copy, &request, turn_budget, env)
                });
            }
            Some(HostedCopy { copy, role: CopyRole::Primary(primary), .. })
                if request.term == copy.header.term =>
            {
                primary.service.submit(request, env);
            }
            _ => partition::reply_retry_later(&request, env),
        }
        Ok(())
    }

    /// Handles a message between the sequencer and a shard, or relays it. Ignores any other.
    pub fn on_sequencer_message(&mut self, from: NodeId, message: Kind, env: &mut Env) {
        let (from, message, is_relayed) = match message {
            Kind::Relay(relay) if relay.to != env.me => {
                return env.send(relay.to, Kind::Relay(relay));
            }
            Kind::Relay(relay) => {
                env.counters.increment(Counter::MessagesRelayed);
                (relay.from, relay.message.kind, true)
            }
            direct => (from, Some(direct), false),
        };
        match message {
            Some(Kind::ParticipantRequest(request)) => {
                self.on_participant_request(from, *request, env)
            }
            Some(Kind::ParticipantReply(reply)) => {
                if let Some(sequencer) = self.wake_sequencer(reply.sequencer) {
                    sequencer.on_participant_reply(*reply, is_relayed, env.now);
                }
            }
            Some(Kind::DecisionQuery(query)) => {
                if let Some(sequencer) = self.wake_sequencer(query.sequencer) {
                    sequencer.on_decision_query(query.partition);
                }
            }
            _ => {}
        }
    }

    /// Handles a request from the sequencer, which needs the primary of the term that it names.
    fn on_participant_request(&mut self, from: NodeId, request: ParticipantRequest, env: &mut Env) {
        if let Some(HostedCopy { copy, role: CopyRole::Primary(primary), .. }) =
            self.wake(request.partition)
            && request.term == copy.header.term
            && let Service::Documents(executor) = &mut primary.service
        {
            executor.submit_participant_request(from, request);
        } else {
            let reply =
                ParticipantReply { is_misrouted: true, ..partition::participant_reply(&request) };
            env.send_or_relay(from, Kind::ParticipantReply(reply.into()));
        }
    }

    pub fn on_replicate(&mut self, from: NodeId, message: Replicate, env: &mut Env) {
        // A restarted copy may have forgotten a term. Until the catalog is current, it cannot tell
        // whether the sender has been deposed.
        if self.is_admitted
            && let Some(hosted) = self.wake_copy(message.session.partition, message.session.copy)
        {
            hosted.on_replicate(from, message, env);
        }
    }

    /// Reports a copy's log to a candidate. From then on the copy rejects earlier terms, so the old
    /// primary cannot commit anything that the report omits.
    pub fn on_log_query(&mut self, from: NodeId, query: LogQuery, env: &mut Env) {
        if let Some(hosted) = self.wake_copy(query.partition, query.copy) {
            hosted.observe_term(query.term);
            env.send(from, Kind::LogReport(hosted.copy.log_report(query, env.incarnation)));
        }
    }

    pub fn on_log_report(&mut self, report: LogReport) {
        if let Some(HostedCopy { role: CopyRole::Candidate(candidate), .. }) =
            self.wake(report.query.partition)
        {
            candidate.on_report(report);
        }
    }

    pub fn on_row_request(
        &mut self,
        from: NodeId,
        request: RowRequest,
        env: &mut Env,
    ) -> storage::Result<()> {
        if let Some(hosted) = self.wake_copy(request.partition, request.copy)
            && let Some(reply) = repair::build_row_reply(&hosted.copy, request, env)?
        {
            env.send(from, Kind::RowReply(reply));
        }
        Ok(())
    }

    pub fn on_row_reply(&mut self, reply: RowReply, env: &mut Env) {
        if let Some(HostedCopy { copy, repairs, .. }) =
            self.hosted.get_mut(&reply.request.partition)
        {
            repairs.on_row_reply(copy, reply, env);
        }
    }

    pub fn on_row_chunk(&mut self, chunk: RowChunk, env: &mut Env) {
        if let Some(HostedCopy { copy, role: CopyRole::Replica(replica), .. }) =
            self.wake_copy(chunk.pull.session.partition, chunk.pull.session.copy)
        {
            replica.on_row_chunk(copy, chunk, env);
        }
    }

    pub fn on_ack(&mut self, ack: &Ack, env: &Env) {
        if let Some(HostedCopy { copy, role: CopyRole::Primary(primary), .. }) =
            self.wake(ack.session.partition)
        {
            primary.on_ack(copy, ack, env);
        }
    }

    pub fn on_pull_rows(&mut self, pull: PullRows) {
        if let Some(HostedCopy { copy, role: CopyRole::Primary(primary), .. }) =
            self.wake(pull.session.partition)
        {
            primary.on_pull_rows(copy, pull);
        }
    }

    pub fn on_reconnect(&mut self, node: NodeId, now: Ticks) {
        for (partition, hosted) in &mut self.hosted {
            if let CopyRole::Primary(primary) = &mut hosted.role {
                primary.on_reconnect(node, now);
                self.active.insert(*partition);
            }
        }
    }

    /// Repairs damage and removes orphans.
    pub fn tick(&mut self, catalog: &Catalog, env: &mut Env) -> storage::Result<()> {
        let has_damage = env.table.has_damage();
        let mut budget = MAX_REPAIRS_PER_TICK;
        for (partition, HostedCopy { copy, repairs, .. }) in &mut self.hosted {
            // An outdated catalog may lack the copies that could help.
            if (has_damage || repairs.fault().is_some())
                && let Some(shard) = catalog.shard(*partition).filter(|_| self.is_admitted)
            {
                repairs.tick(copy, shard, &mut budget, env)?;
            }
        }

        if let Some(orphans) = self.orphans.take_if(|_| OrphanStores::can_remove(catalog, env)) {
            orphans.remove(&self.stores(), env);
        }

        if has_damage && env.now.is_multiple_of(RESEND_INTERVAL) {
            self.copies().try_for_each(|copy| copy.repair_summary(env))?;
            if self.orphans.is_none() {
                orphans::discard_unowned_unreadable_ranges(self.stores(), env);
            }
        }
        Ok(())
    }

    /// Advances the active copies, or all copies on a tick.
    pub fn advance(&mut self, catalog: &Catalog, env: &mut Env) -> storage::Result<()> {
        if env.is_tick {
            self.limit_retained_entries(env.sizes.retained_bytes);
            self.active.extend(self.hosted.keys());
        }
        for partition in self.scheduler.run_order(std::mem::take(&mut self.active)) {
            let Some(hosted) = self.hosted.get_mut(&partition) else { continue };
            if self
                .scheduler
                .run(partition, env.turn, |turn_budget| hosted.advance(catalog, turn_budget, env))?
            {
                self.active.insert(partition);
            }
        }
        Ok(())
    }

    pub fn checkpoint(&mut self, env: &mut Env) {
        self.hosted.values_mut().for_each(|hosted| hosted.copy.checkpoint(env));
    }

    /// Returns the faults of this node's copies for its heartbeats, the most severe first.
    pub fn faults(&self) -> Vec<CopyFault> {
        let fault = |it: &HostedCopy| {
            Some(CopyFault { copy: it.copy.header.copy, kind: it.fault()?.into() })
        };
        let mut faults: Vec<CopyFault> = self.hosted.values().filter_map(fault).collect();
        faults.sort_by_key(|fault| std::cmp::Reverse(fault.kind));
        faults.truncate(MAX_FAULTS_PER_HEARTBEAT);
        faults
    }

    pub fn stats(&self) -> Vec<CopyStats> {
        let stats = |HostedCopy { copy, role, .. }: &HostedCopy| match role {
            CopyRole::Primary(primary) => CopyStats { lags: primary.lags(copy), ..copy.stats() },
            CopyRole::Candidate(_) | CopyRole::Replica(_) => copy.stats(),
        };
        self.hosted.values().map(stats).collect()
    }

    /// Keeps the retained entries of all copies within `max_bytes`, by cutting each copy down to an
    /// equal share when the total is exceeded.
    fn limit_retained_entries(&mut self, max_bytes: usize) {
        let retained = || self.copies().map(|copy| copy.log.retained_bytes());
        if retained().sum::<usize>() > max_bytes {
            let share = max_bytes / retained().filter(|bytes| *bytes > 0).count();
            self.hosted.values_mut().for_each(|hosted| hosted.copy.log.trim(SeqNo(0), share));
        }
    }

    fn copies(&self) -> impl Iterator<Item = &ShardCopy> {
        self.hosted.values().map(|hosted| &hosted.copy)
    }

    fn stores(&self) -> BTreeSet<StoreId> {
        self.copies().flat_map(ShardCopy::stores).collect()
    }

    /// Returns this node's copy of a shard, and marks it as active.
    fn wake(&mut self, partition: PartitionId) -> Option<&mut HostedCopy> {
        let hosted = self.hosted.get_mut(&partition)?;
        self.active.insert(partition);
        Some(hosted)
    }

    /// Returns the sequencer, if this node is its primary.
    fn wake_sequencer(&mut self, partition: PartitionId) -> Option<&mut Sequencer> {
        let CopyRole::Primary(primary) = &mut self.wake(partition)?.role else { return None };
        if let Service::Sequencer(sequencer) = &mut primary.service {
            Some(sequencer)
        } else {
            None
        }
    }

    /// Like [`Self::wake`], but returns `None` if the message was meant for a different copy of the
    /// shard.
    fn wake_copy(&mut self, partition: PartitionId, copy: CopyId) -> Option<&mut HostedCopy> {
        self.wake(partition).filter(|hosted| hosted.copy.header.copy == copy)
    }
}

/// Serves reads from one copy's newest state, without waiting for a commit or a round. The result
/// may be outdated or uncommitted. If this turn's read budget is spent, the coordinator must retry.
fn read_local(
    copy: &ShardCopy,
    request: &ForwardRequest,
    turn_budget: &mut TurnBudget,
    env: &mut Env,
) -> storage::Result<()> {
    if turn_budget.read_steps >= MAX_STEPS_PER_TURN {
        partition::reply_retry_later(request, env);
        return Ok(());
    }

    let rows = Store::new(&env.table, copy.header.store);
    let mut overlay = Overlay::new(&copy.log, &rows);
    let mut outcomes = Vec::new();
    for operation in &request.operations {
        let outcome = document::reject_if_lost(document::read(operation, &mut overlay), Into::into);
        // End the reply before a row that is being repaired. The coordinator resends the rest.
        let Ok(outcome) = catch_damage(outcome)? else { break };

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
