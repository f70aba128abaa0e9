//! A whole node as one state machine: inputs in, effects out.
//!
//! It has no clock, no random source, no socket and no file. It does read the document table,
//! through a trait. The [engine](crate::engine) hands it whatever has arrived and then calls
//! [`Machine::turn`], so under load each turn makes larger batches: one sync, and one message to
//! each replica, for however many writes came in the meantime.

mod calls;
mod disk;
mod env;
mod forwarder;
mod peers;
mod settling;
mod stall;
mod survey;

use std::sync::Arc;

use pawl_proto::peer_message::Kind;
use pawl_proto::rejection::Cause;
use pawl_proto::{Answer, Boot, Forward, Heartbeat, Identity, NodeId, Profile, command, record};

pub use calls::{Applied, Copies, Failure, Source};
pub(crate) use calls::{Call, CallId, Part, Reply};
pub(crate) use disk::DiskJobs;
pub(crate) use env::{Effects, Env};
pub(crate) use peers::Peers;

use self::forwarder::Forwarder;
use self::settling::Settling;
use self::survey::Surveys;
use crate::counters::Counter;
use crate::finder::Notice;
use crate::lease::{Clerk, Keeper, Listings};
use crate::ledger;
use crate::meta::{self, Admission, Catalog, Consensus, LockDesks, Planner, Proposals, RaftLog};
use crate::shard::{Shards, StoredCopy};
use crate::storage::{self, DiskEvent, Ticket};
use crate::timing::{CLOCK_WARNING, CONTENTION_SPAN, HANDOVER, HEARTBEAT, Ticks};
use crate::wall_clock::{ClockOffsets, PeerClocks, Reading};

/// Something that happened.
#[derive(Debug)]
pub(crate) enum Input {
    Tick,
    Call(CallId, Call),
    Message(NodeId, Kind),
    /// A connection with the peer broke or was made anew, so messages may have been lost.
    Reconnected(NodeId),
    /// Nothing listens where the peer did, or another node does.
    Gone(NodeId),
    /// Members that a node with no metadata can ask for admission.
    Contacts(Vec<NodeId>),
    Disk(DiskEvent),
    /// The finder's answer to a search, for this node.
    Searched(NodeId, Answer),
}

/// What a machine starts from.
pub(crate) struct Genesis {
    pub profile: Profile,
    pub raft: RaftLog,
    pub copies: Vec<StoredCopy>,
    /// Members to ask for admission, if the node has no metadata yet.
    pub contacts: Vec<NodeId>,
    pub rebuild_delay: Ticks,
}

/// The parts of a node.
pub(crate) struct Machine {
    env: Env,
    name: String,
    consensus: Consensus,
    admission: Admission,
    planner: Planner,
    proposals: Proposals,
    lock_documents: LockDesks,
    clerk: Clerk,
    keeper: Keeper,
    listings: Listings,
    shards: Shards,
    forwarder: Forwarder,
    surveys: Surveys,
    settling: Settling,
    /// The revisions of the catalog and of the peers that the other parts have seen.
    seen: (u64, u64),
    rejected: Option<Cause>,
    /// Whether this run has seen that the node is to leave.
    is_leaving: bool,
    /// Who waits for this node to hand its roles over, and until when.
    hand_over: Option<(CallId, Ticks)>,
    /// The record of a later run of this node than the journal knew of, if the cluster knows one.
    later_boot: Option<Ticket>,
    clock_offsets: ClockOffsets,
    peer_clocks: PeerClocks,
}

impl Machine {
    pub fn new(genesis: Genesis, mut env: Env) -> storage::Result<Self> {
        let Genesis { profile, raft, copies, contacts, rebuild_delay } = genesis;
        let shards = Shards::open(copies, &mut env)?;
        env.peers.report(false, shards.faults());
        Ok(Self {
            name: profile.name.clone(),
            consensus: Consensus::open(raft, &mut env)?,
            admission: Admission::new(profile, contacts),
            planner: Planner::new(rebuild_delay),
            proposals: Proposals::default(),
            lock_documents: LockDesks::default(),
            clerk: Clerk::default(),
            keeper: Keeper::default(),
            listings: Listings::default(),
            shards,
            forwarder: Forwarder::default(),
            surveys: Surveys::default(),
            settling: Settling::default(),
            seen: (0, 0),
            rejected: None,
            is_leaving: false,
            hand_over: None,
            later_boot: None,
            clock_offsets: ClockOffsets::default(),
            peer_clocks: PeerClocks::default(),
            env,
        })
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.consensus.state.catalog
    }

    /// Why the cluster will not have this node, if it will not.
    pub fn rejection(&self) -> Option<Cause> {
        self.rejected.or(self.catalog().was_removed(self.env.me).then_some(Cause::Removed))
    }

    /// Whether this run cannot take part, and the next one will.
    pub fn must_restart(&self) -> bool {
        self.later_boot.is_some_and(|ticket| self.env.disk.is_synced(ticket))
    }

    pub fn now(&self) -> Ticks {
        self.env.now
    }

    pub fn peer_clocks(&self) -> &PeerClocks {
        &self.peer_clocks
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    /// Whether this node has a role that another could take.
    fn has_role_to_hand_over(&self) -> bool {
        let (me, peers) = (self.env.me, &self.env.peers);
        let is_heir = |node: NodeId| node != me && peers.is_up(node) && !peers.is_stopping(node);
        let leads = self.consensus.leader().is_some_and(|(leader, _)| leader == me)
            && self.consensus.voters().into_iter().any(is_heir);
        let is_primary = self.catalog().shards().any(|(.., shard)| {
            shard.primary.node == me && shard.in_sync.iter().any(|copy| is_heir(copy.node))
        });
        leads || is_primary
    }

    /// Takes an input. Most of what follows from it happens in the next turn.
    pub fn handle(&mut self, input: Input) -> storage::Result<()> {
        match input {
            Input::Tick => self.tick()?,
            Input::Call(id, call) => self.on_call(id, call),
            Input::Message(from, message) => self.on_message(from, message)?,
            Input::Reconnected(peer) => {
                self.consensus.on_reconnect(peer);
                self.shards.on_reconnect(peer, self.env.now);
                self.forwarder.on_reconnect(peer);
                self.clerk.on_reconnect(peer);
            }
            Input::Searched(to, answer) => self.env.send(to, Kind::Answer(answer)),
            Input::Contacts(contacts) => self.admission.contacts = contacts,
            Input::Gone(peer) => self.env.peers.on_gone(peer),
            Input::Disk(DiskEvent::Space { is_low }) => self.env.peers.own().disk_full = is_low,
            Input::Disk(DiskEvent::SnapshotEncoded(snapshot)) => {
                self.consensus.offer_snapshot(snapshot, self.env.now);
            }
            Input::Disk(event) => self.env.disk.on_event(&event),
        }
        Ok(())
    }

    /// Does all that the inputs so far make possible.
    pub fn turn(&mut self, time: Reading) -> storage::Result<Effects> {
        self.env.wants_another_turn = false;
        self.follow_clocks(time);
        loop {
            self.advance()?;
            self.env.is_tick = false;
            if !self.env.has_local_work() && !self.consensus.has_work() {
                break;
            }
        }
        if let Some((call, deadline)) = self.hand_over
            && (self.env.now >= deadline || !self.has_role_to_hand_over())
        {
            self.hand_over = None;
            self.env.reply(call, Reply::HandedOver);
        }
        self.env.peers.own().raft = self.consensus.status();
        if self.env.disk.is_checkpoint_due(self.env.sizes.segment_bytes)
            && self.later_boot.is_none()
        {
            self.checkpoint();
        }
        Ok(self.env.take_effects())
    }

    fn follow_clocks(&mut self, own: Reading) {
        self.env.peers.own().wall_ms = Some(own.wall_ms);
        if self.env.is_tick {
            let heard = self.env.peers.fresh_clocks();
            self.peer_clocks = self.clock_offsets.update(heard, own.monotonic_ms, self.env.now);
            if let Some(others_ms) = self.peer_clocks.objection(own)
                && self.env.now.is_every(CLOCK_WARNING)
            {
                tracing::warn!(
                    own_ms = own.wall_ms,
                    others_ms,
                    "this node's clock differs from the other members'"
                );
            }
        }
        self.env.wall_ms = self.peer_clocks.corrected(own);
    }

    fn advance(&mut self) -> storage::Result<()> {
        for command in self.env.take_proposals() {
            self.consensus.propose(command);
        }
        self.consensus.advance(&mut self.env)?;
        let (state, env) = (&self.consensus.state, &mut self.env);
        if state.revision != self.seen.0 {
            env.peers.track(state.catalog.members.keys().copied());
            self.is_leaving |= state.catalog.members.get(&env.me).is_some_and(|me| me.leaving);
            self.shards.configure(&state.catalog, env)?;
            self.settling.note(self.consensus.applied(), env);
        }
        let revisions = (state.revision, env.peers.revision());
        let has_changed = std::mem::replace(&mut self.seen, revisions) != revisions;
        self.settling.advance(env);
        if self.consensus.reign().is_some() {
            self.planner.advance(&self.consensus, env);
        }
        self.proposals.advance(&mut self.consensus, env);
        self.forwarder.advance(&self.consensus, has_changed, env);
        for message in self.env.take_loopback() {
            self.on_message(self.env.me, message)?;
        }
        self.surveys.advance(&mut self.env);
        self.advance_leases();
        self.lock_documents.advance(&mut self.consensus, &mut self.env)?;
        self.shards.advance(&self.consensus.state.catalog, &mut self.env)
    }

    fn advance_leases(&mut self) {
        let (consensus, env) = (&mut self.consensus, &mut self.env);
        let events = consensus.take_lease_events();
        self.keeper.advance(&events, consensus, env);
        self.clerk.follow(events, &consensus.state.leases, env);
        let leader = consensus.live_leader(&env.peers);
        self.clerk.advance(leader, |batch| consensus.propose(command::Kind::Leases(batch)), env);
        self.listings.advance(consensus, env);
    }

    fn tick(&mut self) -> storage::Result<()> {
        let (catalog, env) = (&self.consensus.state.catalog, &mut self.env);
        (env.now, env.is_tick) = (env.now + Ticks(1), true);
        env.peers.tick(env.now);
        let was_stalled = env.disk.is_stalled();
        env.disk.tick(env.now, env.sizes.segment_bytes, env.peers.is_disk_full(env.me));
        match (was_stalled, env.disk.is_stalled()) {
            (false, true) => {
                tracing::error!("the disk is slow or hung; giving up primaries and the Raft lead");
                env.counters.count(Counter::DiskStalls);
            }
            (true, false) => tracing::warn!("the disk responds again; rejoining"),
            _ => {}
        }
        self.shards.tick(catalog, env)?;
        let is_news = env.peers.report(env.disk.is_stalled(), self.shards.faults());
        if is_news || env.now.is_every(HEARTBEAT) {
            env.beat_all();
        }
        if env.now.is_every(CONTENTION_SPAN) {
            env.counters.contention.start_span();
        }
        self.consensus.tick(env);
        meta::forget_removed_nodes(&self.consensus, env);
        self.admission.tick(&self.consensus.state.catalog, env);
        let known = self.catalog().members.get(&self.env.me).map(|member| member.profile.boot);
        self.note_own_boot(known.unwrap_or_default());
        Ok(())
    }

    fn on_heartbeat(&mut self, from: NodeId, heartbeat: Heartbeat) {
        self.note_own_boot(heartbeat.your_boot);
        let (boot, is_current, raft) =
            (heartbeat.boot, heartbeat.your_boot == self.env.boot, heartbeat.raft);
        self.env.on_heartbeat(from, heartbeat);
        if is_current && self.env.peers.boot(from) == boot {
            self.consensus.on_status(from, boot, raft, &self.env.peers);
        }
    }

    /// The cluster ignores all but the latest run of a node. It can know of a later one than this
    /// only if the journal has lost that run, and the clock has gone back too.
    fn note_own_boot(&mut self, known: Boot) {
        if known > self.env.boot && self.later_boot.is_none() {
            self.later_boot = Some(self.journal_identity(known));
        }
    }

    fn journal_identity(&mut self, boot: Boot) -> Ticket {
        let identity = Identity { node: self.env.me, name: self.name.clone(), boot };
        self.env.disk.journal(record::Kind::Identity(identity))
    }

    fn on_call(&mut self, id: CallId, call: Call) {
        let env = &mut self.env;
        match call {
            Call::Run(part, timeout) => self.forwarder.submit(id, part, env.now + timeout, env),
            Call::Change(change, timeout) => self.proposals.change(id, change, env.now + timeout),
            Call::Lease(errand) => self.clerk.submit(id, errand, env),
            Call::List(query, timeout) => {
                self.listings.ask(id, query, env.now + timeout, &mut self.consensus, env);
            }
            Call::FreshStatus(timeout) => {
                self.proposals.read(id, env.now + timeout, &mut self.consensus);
            }
            Call::LocalStatus => {
                env.reply(id, Reply::Status(Ok(meta::status(&self.consensus, env))))
            }
            Call::HandOver => {
                env.peers.own().stopping = true;
                env.beat_all();
                self.hand_over = Some((id, env.now + HANDOVER));
            }
            Call::Survey(nodes) => self.surveys.start(id, nodes, env),
        }
    }

    fn on_message(&mut self, from: NodeId, message: Kind) -> storage::Result<()> {
        let (catalog, env) = (&self.consensus.state.catalog, &mut self.env);
        if let Kind::Forward(Forward { opaque_id: Some(opaque_id), lane, operations, .. }) =
            &message
        {
            let (index, count) = (catalog.index(lane.index).map(|it| &it.name), operations.len());
            tracing::debug!(opaque_id, %from, index, lane.shard, count, "took operations");
        }
        match message {
            Kind::Raft(message) => self.consensus.on_message(from, &message, env),
            Kind::Heartbeat(_) if catalog.was_removed(from) => {
                Admission::reject(from, Cause::Removed, env);
            }
            Kind::Heartbeat(heartbeat) => self.on_heartbeat(from, heartbeat),
            Kind::Announce(announce) => Admission::on_announce(announce, catalog, env),
            Kind::Rejection(rejection) if self.admission.is_final(&rejection, env) => {
                self.rejected = Some(rejection.cause());
            }
            Kind::Rejection(_) => {}
            // A view that is kept depends on no copy and no role.
            Kind::Forward(forward) if let Some(ask) = ledger::ask_of_context(&forward) => {
                env.tell_finder(Notice::Ask(ask));
            }
            Kind::Forward(forward) if forward.lane.shard.is_none() => {
                self.lock_documents.on_forward(forward, &self.consensus, env)?;
            }
            Kind::Forward(forward) => self.shards.on_forward(forward, env)?,
            Kind::Answer(answer) => self.forwarder.on_answer(from, answer, env),
            Kind::Replicate(replicate) => self.shards.on_replicate(from, replicate, env),
            Kind::Ack(ack) => self.shards.on_ack(&ack, env),
            Kind::PullRows(pull) => self.shards.on_pull(pull),
            Kind::Rows(rows) => self.shards.on_rows(rows, env),
            Kind::LogQuery(query) => self.shards.on_log_query(from, query, env),
            Kind::LogReport(report) => self.shards.on_log_report(report),
            Kind::RowRequest(request) => self.shards.on_row_request(from, request, env)?,
            Kind::RowReply(reply) => self.shards.on_row_reply(reply, env),
            Kind::StatsRequest(request) => {
                env.send(from, Kind::Stats(survey::own_stats(request, &self.shards, env)));
            }
            Kind::Stats(stats) => self.surveys.on_stats(from, stats),
        }
        Ok(())
    }

    /// Starts a new journal segment with all that the old ones still mean.
    fn checkpoint(&mut self) {
        self.env.disk.begin_checkpoint(self.consensus.capture_state());
        self.journal_identity(self.env.boot);
        self.env.disk.journal(record::Kind::Raft(self.consensus.checkpoint()));
        self.shards.checkpoint(&mut self.env);
    }
}
