//! One copy on this node, in the role that it has now.

use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::{NodeId, Replicate, Shard, Term};

use super::candidate::Candidate;
use super::copy::ShardCopy;
use super::primary::Primary;
use super::repair::Repairs;
use super::replica::Replica;
use crate::counters::Counter;
use crate::ledger::{Spent, Usage};
use crate::machine::Env;
use crate::meta::Catalog;
use crate::storage;

#[derive(Debug)]
pub(super) enum Role {
    Primary(Box<Primary>),
    Candidate(Box<Candidate>),
    Replica(Box<Replica>),
}

#[derive(Debug)]
pub(super) struct Hosted {
    pub copy: ShardCopy,
    pub role: Role,
    pub repairs: Repairs,
    /// The latest term that the catalog or a candidate has named. The copy helps no earlier one.
    latest_term: Term,
    /// The copy's part of the node's backlog, as of its last turn.
    backlog: Usage,
}

impl Hosted {
    pub fn new(copy: ShardCopy, env: &Env) -> Self {
        let mut backlog = env.budgets.backlog.join();
        backlog.set(copy.log.backlog_bytes());
        Self {
            copy,
            role: Role::Replica(Box::default()),
            repairs: Repairs::default(),
            latest_term: Term(0),
            backlog,
        }
    }

    /// Takes the role that the metadata gives this copy.
    pub fn configure(&mut self, shard: &Shard, floor: usize, env: &mut Env) {
        self.note_term(shard.term);
        let is_promoted = shard.primary.copy == self.copy.header.copy
            && shard.primary_boot == env.boot
            && shard.term == self.latest_term
            && shard.term > self.copy.header.term;
        if is_promoted && matches!(self.role, Role::Replica(_)) {
            self.role = match self.copy.is_verified && self.copy.is_complete() {
                true => Role::Primary(Primary::promote(&mut self.copy, shard.term, env).into()),
                false => Role::Candidate(Candidate::new(shard).into()),
            };
        }
        match &mut self.role {
            Role::Primary(primary) => primary.configure(shard, floor, env),
            Role::Candidate(candidate) => candidate.configure(shard),
            Role::Replica(_) => {}
        }
    }

    /// Stops leading, or standing to lead, if `term` is a later one.
    pub fn note_term(&mut self, term: Term) {
        self.latest_term = self.latest_term.max(term);
        let is_deposed = match &self.role {
            Role::Primary(_) => self.copy.header.term < term,
            Role::Candidate(candidate) => candidate.term() < term,
            Role::Replica(_) => false,
        };
        if is_deposed {
            self.role = Role::Replica(Box::default());
        }
    }

    pub fn on_replicate(&mut self, from: NodeId, message: Replicate, env: &mut Env) {
        if message.session.term < self.latest_term.max(self.copy.header.term) {
            return env.counters.count(Counter::OldTermsRefused);
        }
        self.note_term(message.session.term);
        if let Role::Replica(replica) = &mut self.role {
            replica.on_replicate(&mut self.copy, from, message, env);
        }
    }

    /// Does what has become possible, and returns whether there is more to do without being told.
    pub fn advance(
        &mut self,
        catalog: &Catalog,
        spent: &mut Spent,
        env: &mut Env,
    ) -> storage::Result<bool> {
        let lane = self.copy.header.lane;
        if let Role::Candidate(candidate) = &mut self.role
            && candidate.advance(&self.copy, env)
        {
            self.copy.is_verified = true;
            let mut primary = Primary::promote(&mut self.copy, candidate.term(), env);
            let (index, shard) = catalog
                .index(lane.index)
                .zip(catalog.shard(lane))
                .expect("a copy goes with its index");
            primary.configure(shard, catalog.floor(index), env);
            self.role = Role::Primary(primary.into());
        }

        let copy = &mut self.copy;
        // The damage was in the store that a rebuild has replaced.
        if !copy.is_whole() {
            self.repairs = Repairs::default();
        }
        copy.announce(matches!(self.role, Role::Primary(_)), env);
        let allowance = self.backlog.allowance(env.sizes.node_backlog_bytes);
        let is_busy = match &mut self.role {
            Role::Primary(primary) => primary.advance(copy, catalog, allowance, spent, env)?,
            Role::Replica(replica) => {
                replica.advance(copy, allowance, self.repairs.fault() == Some(Fault::Hole), env)
            }
            Role::Candidate(_) => false,
        };
        self.backlog.set(copy.log.backlog_bytes());
        copy.assert_consistent();
        Ok(is_busy)
    }

    /// The worst that is wrong with the copy.
    pub fn fault(&self) -> Option<Fault> {
        match &self.role {
            Role::Replica(replica) if replica.is_conflicting() => Some(Fault::Conflicting),
            _ if !self.copy.is_whole() => Some(Fault::Incomplete),
            _ if !self.copy.is_verified => Some(Fault::Unverified),
            _ => self.repairs.fault(),
        }
    }
}
