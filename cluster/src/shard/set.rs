//! All the copies on one node: which exist, in what role, and which message goes to which.

use std::collections::{BTreeMap, BTreeSet};

use pawl_proto::copy_header::Contents;
use pawl_proto::forward::Mode;
use pawl_proto::{
    Ack, CopyId, CopyStats, Forward, Lane, NodeId, PullRows, Replicate, Rows, SeqNo, Session,
    Shard, StoreId, peer_message, record,
};
use pawl_script::limits::BYTES_PER_STEP;

use super::StoredCopy;
use super::copy::ShardCopy;
use super::primary::Primary;
use super::replica::Replica;
use crate::document;
use crate::finder::Notice;
use crate::ledger::{self, Rota, Spent, Usage, View};
use crate::limits::{PART_BYTES, TURN_STEPS};
use crate::machine::Env;
use crate::meta::Catalog;
use crate::storage::{self, Store};
use crate::timing::Ticks;

#[derive(Debug)]
enum Role {
    Primary(Box<Primary>),
    Replica(Box<Replica>),
}

#[derive(Debug)]
struct Hosted {
    copy: ShardCopy,
    role: Role,
    /// The copy's part of the node's backlog, as of its last turn.
    backlog: Usage,
}

impl Hosted {
    fn new(copy: ShardCopy, env: &Env) -> Self {
        let mut backlog = env.budgets.backlog.join();
        backlog.set(copy.log.backlog_bytes());
        Self { copy, role: Role::Replica(Box::default()), backlog }
    }

    /// Takes the role that the metadata gives this copy.
    fn configure(&mut self, shard: &Shard, floor: usize, env: &mut Env) {
        let header = &self.copy.header;
        if shard.term > header.term {
            if shard.primary.copy == header.copy && shard.primary_boot == env.boot {
                let primary = Primary::promote(&mut self.copy, shard.term, env);
                self.role = Role::Primary(Box::new(primary));
            } else if matches!(self.role, Role::Primary(_)) {
                self.role = Role::Replica(Box::default());
            }
        }
        if let Role::Primary(primary) = &mut self.role {
            primary.configure(shard, floor, env);
        }
    }
}

/// The shard copies of this node.
#[derive(Debug, Default)]
pub(crate) struct Shards {
    hosted: BTreeMap<Lane, Hosted>,
    /// The copies to look at in this turn. An idle one costs nothing between ticks.
    active: BTreeSet<Lane>,
    rota: Rota<Lane>,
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
        let owned: BTreeSet<StoreId> = shards.copies().map(|copy| copy.header.store).collect();
        for store in Store::all(&env.table)? {
            if !owned.contains(&store) {
                env.disk.purge_when_synced(store);
            }
        }
        Ok(shards)
    }

    /// Drops, creates, promotes and demotes copies as the metadata says.
    ///
    /// The Raft log and the copies share one journal, so after a restart the metadata is never
    /// older than a copy: one that it does not list is really unassigned.
    pub fn configure(&mut self, catalog: &Catalog, env: &mut Env) {
        self.hosted.retain(|lane, Hosted { copy, .. }| {
            let mut assigned = catalog.shard(*lane).into_iter().flat_map(|shard| &shard.assigned);
            let is_assigned = assigned.any(|placement| placement.copy == copy.header.copy);
            if !is_assigned {
                env.tell_finder(Notice::Forget(*lane));
                env.disk.journal(record::Kind::CopyDropped(copy.header.copy));
                env.disk.purge_when_synced(copy.header.store);
            }
            is_assigned
        });
        for (lane, index, shard) in catalog.shards() {
            let Some(mine) = shard.assigned.iter().find(|it| it.node == env.me) else { continue };
            let create = || Hosted::new(ShardCopy::create(mine.copy, lane, env), env);
            self.hosted.entry(lane).or_insert_with(create).configure(
                shard,
                catalog.floor(index),
                env,
            );
            self.active.insert(lane);
        }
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
        let Some(Hosted { copy, role, .. }) = self.addressed(message.session) else { return };
        if let Some(replica) = Replica::open(copy, &message, env) {
            *role = Role::Replica(Box::new(replica));
        }
        if let Role::Replica(replica) = role {
            replica.on_replicate(copy, from, message, env);
        }
    }

    pub fn on_rows(&mut self, rows: Rows, env: &mut Env) {
        if let Some(Hosted { copy, role: Role::Replica(replica), .. }) =
            self.addressed(rows.pull.session)
        {
            replica.on_rows(copy, rows, env);
        }
    }

    pub fn on_ack(&mut self, ack: &Ack, now: Ticks) {
        if let Some(Hosted { copy, role: Role::Primary(primary), .. }) = self.wake(ack.session.lane)
        {
            primary.on_ack(copy, ack, now);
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

    pub fn advance(&mut self, catalog: &Catalog, env: &mut Env) -> storage::Result<()> {
        if env.is_tick {
            self.bound_retention(env.sizes.retained_bytes);
            self.active.extend(self.hosted.keys());
        }
        for lane in self.rota.order(std::mem::take(&mut self.active)) {
            let Some(Hosted { copy, role, backlog }) = self.hosted.get_mut(&lane) else { continue };
            copy.announce(matches!(role, Role::Primary(_)), env);
            let allowance = backlog.allowance(env.sizes.node_backlog_bytes);
            let is_busy = match role {
                Role::Primary(primary) => self.rota.serve(lane, env.turn, |spent| {
                    primary.advance(copy, catalog, allowance, spent, env)
                })?,
                Role::Replica(replica) => replica.advance(copy, allowance, env),
            };
            backlog.set(copy.log.backlog_bytes());
            if is_busy {
                self.active.insert(lane);
            }
        }
        Ok(())
    }

    pub fn checkpoint(&mut self, env: &mut Env) {
        self.hosted.values_mut().for_each(|hosted| hosted.copy.checkpoint(env));
    }

    /// The copies that this node was given and no longer has.
    pub fn lost(&self) -> Vec<CopyId> {
        let lost = self.copies().filter(|copy| copy.header.contents() == Contents::Lost);
        lost.map(|copy| copy.header.copy).collect()
    }

    pub fn stats(&self) -> Vec<CopyStats> {
        let stats = |Hosted { copy, role, .. }: &Hosted| match role {
            Role::Primary(primary) => CopyStats { lags: primary.lags(copy), ..copy.stats() },
            Role::Replica(_) => copy.stats(),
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

    fn wake(&mut self, lane: Lane) -> Option<&mut Hosted> {
        let hosted = self.hosted.get_mut(&lane)?;
        self.active.insert(lane);
        Some(hosted)
    }

    fn addressed(&mut self, session: Session) -> Option<&mut Hosted> {
        self.wake(session.lane).filter(|hosted| hosted.copy.header.copy == session.copy)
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
        outcomes.push(document::read(operation, &mut view)?);
        if view.read_bytes() >= PART_BYTES {
            break;
        }
    }
    spent.reads += (view.read_bytes() / BYTES_PER_STEP) as u64;
    env.send(forward.origin.node, peer_message::Kind::Answer(ledger::answer(forward, outcomes)));
    Ok(())
}
