//! All the copies on one node: which exist, in what role, and which message goes to which.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use pawl_proto::forward::Mode;
use pawl_proto::{
    Ack, CopyFault, CopyId, CopyStats, Forward, Lane, LogQuery, LogReport, NodeId, PullRows,
    Replicate, RowReply, RowRequest, Rows, SeqNo, StoreId, peer_message, record,
};
use pawl_script::limits::BYTES_PER_STEP;

use super::copy::ShardCopy;
use super::hosted::{Hosted, Role};
use super::leftovers::{self, Leftovers};
use super::{StoredCopy, repair};
use crate::document;
use crate::finder::Notice;
use crate::ledger::{self, Rota, Spent, View};
use crate::limits::{HEARTBEAT_FAULTS, PART_BYTES, REPAIRS_PER_TICK, TURN_STEPS};
use crate::machine::Env;
use crate::meta::Catalog;
use crate::storage::{self, Store, catch_damage};
use crate::timing::{RESEND, Ticks};

/// The shard copies of this node.
#[derive(Debug, Default)]
pub(crate) struct Shards {
    hosted: BTreeMap<Lane, Hosted>,
    /// The copies to look at in this turn. An idle one costs nothing between ticks.
    active: BTreeSet<Lane>,
    rota: Rota<Lane>,
    /// Whether the catalog knows this run. Until then it may lack terms and copies that an earlier
    /// run knew of.
    is_admitted: bool,
    leftovers: Option<Leftovers>,
}

impl Shards {
    pub fn open(
        stored: impl IntoIterator<Item = StoredCopy>,
        env: &mut Env,
    ) -> storage::Result<Self> {
        let mut shards = Self::default();
        for stored in stored {
            let copy = ShardCopy::open(stored, env)?;
            shards.hosted.insert(copy.header.lane, Hosted::new(copy, env));
        }
        shards.leftovers = Some(Leftovers::find(env)?);
        Ok(shards)
    }

    /// Drops, creates, promotes and demotes copies as the metadata says.
    ///
    /// The Raft log and the copies share one journal, so after a restart the metadata is never
    /// older than a copy: one that it does not list is really unassigned.
    pub fn configure(&mut self, catalog: &Catalog, env: &mut Env) -> storage::Result<()> {
        self.hosted.retain(|lane, Hosted { copy, .. }| {
            let mut assigned = catalog.shard(*lane).into_iter().flat_map(|shard| &shard.assigned);
            let is_assigned = assigned.any(|placement| placement.copy == copy.header.copy);
            if !is_assigned {
                env.tell_finder(Notice::Forget(*lane));
                env.disk.journal(record::Kind::CopyDropped(copy.header.copy));
                copy.stores().for_each(|store| env.disk.purge_when_synced(store));
            }
            is_assigned
        });
        for (lane, index, shard) in catalog.shards() {
            let Some(mine) = shard.assigned.iter().find(|it| it.node == env.me) else { continue };
            let hosted = match self.hosted.entry(lane) {
                Entry::Occupied(hosted) => hosted.into_mut(),
                Entry::Vacant(free) => {
                    let copy = ShardCopy::create(mine.copy, lane, self.is_admitted, env)?;
                    free.insert(Hosted::new(copy, env))
                }
            };
            hosted.configure(shard, catalog.floor(index), env);
            self.active.insert(lane);
        }
        self.is_admitted = catalog.has_admitted(env.me, env.boot);
        Ok(())
    }

    pub fn on_forward(&mut self, forward: Forward, env: &mut Env) -> storage::Result<()> {
        self.wake(forward.lane);
        match self.hosted.get_mut(&forward.lane) {
            Some(Hosted { copy, .. }) if forward.mode() == Mode::Local && copy.is_whole() => {
                let turn = env.turn;
                return self
                    .rota
                    .serve(forward.lane, turn, |spent| read_local(copy, &forward, spent, env));
            }
            Some(Hosted { copy, role: Role::Primary(primary), .. })
                if forward.term == copy.header.term =>
            {
                primary.submit(forward, env);
            }
            _ => ledger::decline(&forward, env),
        }
        Ok(())
    }

    pub fn on_replicate(&mut self, from: NodeId, message: Replicate, env: &mut Env) {
        if self.is_admitted
            && let Some(hosted) = self.addressed(message.session.lane, message.session.copy)
        {
            hosted.on_replicate(from, message, env);
        }
    }

    pub fn on_log_query(&mut self, from: NodeId, query: LogQuery, env: &mut Env) {
        if let Some(hosted) = self.addressed(query.lane, query.copy) {
            hosted.note_term(query.term);
            env.send(from, peer_message::Kind::LogReport(hosted.copy.report(query, env.boot)));
        }
    }

    pub fn on_log_report(&mut self, report: LogReport) {
        if let Some(Hosted { role: Role::Candidate(candidate), .. }) = self.wake(report.query.lane)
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
        if let Some(hosted) = self.addressed(request.lane, request.copy)
            && let Some(reply) = repair::reply(&hosted.copy, request, env)?
        {
            env.send(from, peer_message::Kind::RowReply(reply));
        }
        Ok(())
    }

    pub fn on_row_reply(&mut self, reply: RowReply, env: &mut Env) {
        if let Some(Hosted { copy, repairs, .. }) = self.hosted.get_mut(&reply.request.lane) {
            repairs.on_reply(copy, reply, env);
        }
    }

    pub fn on_rows(&mut self, rows: Rows, env: &mut Env) {
        if let Some(Hosted { copy, role: Role::Replica(replica), .. }) =
            self.addressed(rows.pull.session.lane, rows.pull.session.copy)
        {
            replica.on_rows(copy, rows, env);
        }
    }

    pub fn on_ack(&mut self, ack: &Ack, env: &Env) {
        if let Some(Hosted { copy, role: Role::Primary(primary), .. }) = self.wake(ack.session.lane)
        {
            primary.on_ack(copy, ack, env);
        }
    }

    pub fn on_pull(&mut self, pull: PullRows) {
        if let Some(Hosted { copy, role: Role::Primary(primary), .. }) =
            self.wake(pull.session.lane)
        {
            primary.on_pull(copy, pull);
        }
    }

    pub fn on_reconnect(&mut self, node: NodeId, now: Ticks) {
        for (lane, hosted) in &mut self.hosted {
            if let Role::Primary(primary) = &mut hosted.role {
                primary.on_reconnect(node, now);
                self.active.insert(*lane);
            }
        }
    }

    /// Attends to damage and leftovers.
    pub fn tick(&mut self, catalog: &Catalog, env: &mut Env) -> storage::Result<()> {
        let has_damage = env.table.has_damage();
        let mut budget = REPAIRS_PER_TICK;
        for (lane, Hosted { copy, repairs, .. }) in &mut self.hosted {
            // An old catalog may lack the copies that could help.
            if (has_damage || repairs.fault().is_some())
                && let Some(shard) = catalog.shard(*lane).filter(|_| self.is_admitted)
            {
                repairs.tick(copy, shard, &mut budget, env)?;
            }
        }
        if let Some(leftovers) = self.leftovers.take_if(|_| Leftovers::can_go(catalog, env)) {
            leftovers.remove(&self.stores(), env);
        }
        if has_damage && env.now.is_every(RESEND) {
            self.copies().try_for_each(|copy| copy.restore_summary(env))?;
            if self.leftovers.is_none() {
                leftovers::discard_unowned_holes(self.stores(), env);
            }
        }
        Ok(())
    }

    pub fn advance(&mut self, catalog: &Catalog, env: &mut Env) -> storage::Result<()> {
        if env.is_tick {
            self.bound_retention(env.sizes.retained_bytes);
            self.active.extend(self.hosted.keys());
        }
        for lane in self.rota.order(std::mem::take(&mut self.active)) {
            let Some(hosted) = self.hosted.get_mut(&lane) else { continue };
            if self.rota.serve(lane, env.turn, |spent| hosted.advance(catalog, spent, env))? {
                self.active.insert(lane);
            }
        }
        Ok(())
    }

    pub fn checkpoint(&mut self, env: &mut Env) {
        self.hosted.values_mut().for_each(|hosted| hosted.copy.checkpoint(env));
    }

    /// What this node's heartbeats say of its copies.
    pub fn faults(&self) -> Vec<CopyFault> {
        let fault =
            |it: &Hosted| Some(CopyFault { copy: it.copy.header.copy, kind: it.fault()?.into() });
        let mut faults: Vec<CopyFault> = self.hosted.values().filter_map(fault).collect();
        faults.sort_by_key(|fault| std::cmp::Reverse(fault.kind));
        faults.truncate(HEARTBEAT_FAULTS);
        faults
    }

    pub fn stats(&self) -> Vec<CopyStats> {
        let stats = |Hosted { copy, role, .. }: &Hosted| match role {
            Role::Primary(primary) => CopyStats { lags: primary.lags(copy), ..copy.stats() },
            Role::Candidate(_) | Role::Replica(_) => copy.stats(),
        };
        self.hosted.values().map(stats).collect()
    }

    /// Shares the memory for applied entries among the copies that keep some.
    fn bound_retention(&mut self, max_bytes: usize) {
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

    fn wake(&mut self, lane: Lane) -> Option<&mut Hosted> {
        let hosted = self.hosted.get_mut(&lane)?;
        self.active.insert(lane);
        Some(hosted)
    }

    fn addressed(&mut self, lane: Lane, copy: CopyId) -> Option<&mut Hosted> {
        self.wake(lane).filter(|hosted| hosted.copy.header.copy == copy)
    }
}

/// Answers reads from one copy's newest state, without waiting for anything. If the turn has
/// read too much already, the sender must ask again.
fn read_local(
    copy: &ShardCopy,
    forward: &Forward,
    spent: &mut Spent,
    env: &mut Env,
) -> storage::Result<()> {
    if spent.reads >= TURN_STEPS {
        ledger::decline(forward, env);
        return Ok(());
    }
    let rows = Store::new(&env.table, copy.header.store);
    let mut view = View::new(&copy.log, &rows);
    let mut outcomes = Vec::new();
    for operation in &forward.operations {
        let outcome = document::refuse_if_lost(document::read(operation, &mut view), Into::into);
        // The sender asks again for a row that is being repaired.
        let Ok(outcome) = catch_damage(outcome)? else { break };
        outcomes.push(outcome);
        if view.read_bytes() >= PART_BYTES {
            break;
        }
    }
    spent.reads += (view.read_bytes() / BYTES_PER_STEP) as u64;
    env.send(forward.origin.node, peer_message::Kind::Answer(ledger::answer(forward, outcomes)));
    Ok(())
}
