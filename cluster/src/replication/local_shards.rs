//! All the shard copies of one data machine: dispatches messages to them, and gives each its share
//! of a turn.
//!
//! A message handler records its input and marks the copy as active. Executing, sending entries and
//! acknowledging happen afterwards in [`LocalShards::advance`], once for all the messages of the
//! turn, so batches grow with the load.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pawl_proto::forward_request::Mode;
use pawl_proto::peer_message::Kind;
use pawl_proto::{
    Ack, CopyFault, CopyId, CopyStats, ForwardRequest, LogQuery, LogReport, NodeId,
    ParticipantReply, ParticipantRequest, PartitionId, PullRows, Replicate, RowChunk, RowReply,
    RowRequest, SeqNo,
};

use super::StoredCopy;
use super::copy::ShardCopy;
use super::hosted_copy::{CopyRole, HostedCopy};
use super::local_reads::LocalRead;
use super::primary::Service;
use crate::counters::Counter;
use crate::env::Env;
use crate::limits::{MAX_FAULTS_PER_HEARTBEAT, MAX_REPAIRS_PER_TICK};
use crate::metadata::Catalog;
use crate::partition::{self, FairScheduler};
use crate::sequencer::Sequencer;
use crate::storage;
use crate::timing::Ticks;

/// The shard copies of one data machine.
#[derive(Debug, Default)]
pub(crate) struct LocalShards {
    pub(super) hosted: BTreeMap<PartitionId, HostedCopy>,
    /// The copies to advance in this turn. An idle copy costs nothing between ticks.
    active: BTreeSet<PartitionId>,
    scheduler: FairScheduler<PartitionId>,
    /// The catalog that the copies were last matched to.
    pub(super) catalog: Option<Arc<Catalog>>,
    /// Whether the catalog includes this incarnation of the node. Until it does, it may lack terms
    /// and copies that an earlier incarnation knew of.
    pub(super) is_admitted: bool,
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
        Ok(shards)
    }

    pub fn is_admitted(&self) -> bool {
        self.is_admitted
    }

    /// Has a copy advanced in the next turn.
    pub fn activate(&mut self, partition: PartitionId) {
        self.active.insert(partition);
    }

    /// Handles a batch from a coordinator. Any complete copy serves a local read. Everything else
    /// needs the primary of exactly the term that the request names.
    pub fn on_forward_request(&mut self, request: ForwardRequest, env: &mut Env) {
        match self.wake(request.partition) {
            Some(HostedCopy { local_reads, .. }) if request.mode() == Mode::Local => {
                local_reads.push(LocalRead::Documents(request));
            }
            Some(HostedCopy { copy, role: CopyRole::Primary(primary), .. })
                if request.term == copy.header.term =>
            {
                primary.service.submit(request, env);
            }
            _ => partition::reply_retry_later(&request, env),
        }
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

    pub fn on_row_request(&mut self, from: NodeId, request: RowRequest) {
        if let Some(hosted) = self.wake_copy(request.partition, request.copy) {
            hosted.local_reads.push(LocalRead::Row(from, request));
        }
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

    /// Repairs damage.
    pub fn tick(&mut self, catalog: &Catalog, env: &mut Env) -> storage::Result<()> {
        env.pending_reads.tick(env.now);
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
        Ok(())
    }

    /// Advances the active copies, or all copies on a tick.
    pub fn advance(&mut self, catalog: &Catalog, env: &mut Env) -> storage::Result<()> {
        if env.is_tick {
            self.limit_retained_entries(env.sizes.retained_bytes / env.layout.data_machine_count());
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

    /// Journals all copies again, and returns the size of those records.
    pub fn checkpoint(&mut self, env: &mut Env) -> u64 {
        self.hosted.values_mut().map(|hosted| hosted.copy.checkpoint(env)).sum()
    }

    /// Returns the faults of these copies for the node's heartbeats, the most severe first.
    pub fn faults(&self) -> Vec<CopyFault> {
        let fault = |it: &HostedCopy| {
            Some(CopyFault { copy: it.copy.header.copy, kind: it.fault()?.into() })
        };
        let mut faults: Vec<CopyFault> = self.hosted.values().filter_map(fault).collect();
        faults.sort_by_key(|fault| std::cmp::Reverse(fault.kind));
        faults.truncate(MAX_FAULTS_PER_HEARTBEAT);
        faults
    }

    /// Returns the copies whose search index is behind.
    pub fn lagging_indices(&self) -> Vec<CopyId> {
        let lagging = self.copies().filter(|copy| copy.index_progress.is_behind());
        lagging.map(|copy| copy.header.copy).take(MAX_FAULTS_PER_HEARTBEAT).collect()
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
