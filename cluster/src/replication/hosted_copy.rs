//! One copy on this node, and its changes of role.
//!
//! Every copy starts as a replica. When the catalog names it as primary, it is promoted at once if
//! it is verified and has every committed entry, and otherwise becomes a candidate first. A primary
//! or candidate that learns of a later term becomes a replica again. The promotion itself is in
//! `primary/mod.rs`.

use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::{NodeId, Replicate, ShardConfig, Term};

use super::candidate::Candidate;
use super::copy::ShardCopy;
use super::local_reads::LocalReads;
use super::primary::Primary;
use super::repair::RowRepairs;
use super::replica::Replica;
use super::split::SplitState;
use crate::counters::Counter;
use crate::env::{Env, MemoryUsage};
use crate::metadata::Catalog;
use crate::partition::TurnBudget;
use crate::storage;

#[derive(Debug)]
pub(super) enum CopyRole {
    Primary(Box<Primary>),
    Candidate(Box<Candidate>),
    Replica(Box<Replica>),
}

/// A copy together with the state of its current role.
#[derive(Debug)]
pub(super) struct HostedCopy {
    pub copy: ShardCopy,
    pub role: CopyRole,
    pub repairs: RowRepairs,
    pub local_reads: LocalReads,
    split: SplitState,
    /// The latest term seen in the catalog, a candidate's query or a primary's message. The copy
    /// rejects entries from earlier terms, even before it has entered this one.
    latest_term: Term,
    /// The copy's share of the node's backlog, as of its last turn.
    backlog: MemoryUsage,
}

impl HostedCopy {
    pub fn new(copy: ShardCopy, env: &Env) -> Self {
        let mut backlog = env.budgets.backlog.register();
        backlog.set(copy.log.backlog_bytes());
        Self {
            copy,
            role: CopyRole::Replica(Box::default()),
            repairs: RowRepairs::default(),
            local_reads: LocalReads::default(),
            split: SplitState::default(),
            latest_term: Term(0),
            backlog,
        }
    }

    /// Adopts the role that the shard's configuration gives this copy.
    pub fn update_role(&mut self, shard: &ShardConfig, min_in_sync: usize, env: &mut Env) {
        self.observe_term(shard.term);

        // A promotion is valid for one incarnation and is used once. A primary that has restarted
        // still finds itself in the catalog, but must wait for a new term.
        let is_promoted = shard.primary.copy == self.copy.header.copy
            && shard.primary_incarnation == env.incarnation
            && shard.term == self.latest_term
            && shard.term > self.copy.header.term;
        if is_promoted && matches!(self.role, CopyRole::Replica(_)) {
            self.role = match self.copy.is_verified && self.copy.has_all_committed() {
                true => CopyRole::Primary(Primary::promote(&mut self.copy, shard.term, env).into()),
                false => CopyRole::Candidate(Candidate::new(shard).into()),
            };
        }

        match &mut self.role {
            CopyRole::Primary(primary) => primary.apply_config(shard, min_in_sync, env),
            CopyRole::Candidate(candidate) => candidate.apply_config(shard),
            CopyRole::Replica(_) => {}
        }
    }

    /// Records a term. A primary or candidate of an earlier term steps down, and drops its queued
    /// requests and pending replies, which their coordinators will retry.
    pub fn observe_term(&mut self, term: Term) {
        self.latest_term = self.latest_term.max(term);
        let is_deposed = match &self.role {
            CopyRole::Primary(_) => self.copy.header.term < term,
            CopyRole::Candidate(candidate) => candidate.term() < term,
            CopyRole::Replica(_) => false,
        };
        if is_deposed {
            self.role = CopyRole::Replica(Box::default());
        }
    }

    /// Passes a primary's message to the replica, unless it is from an old term. This rejection is
    /// what stops a deposed primary from committing.
    pub fn on_replicate(&mut self, from: NodeId, message: Replicate, env: &mut Env) {
        if message.session.term < self.latest_term.max(self.copy.header.term) {
            return env.counters.increment(Counter::OldTermsRejected);
        }
        self.observe_term(message.session.term);
        if let CopyRole::Replica(replica) = &mut self.role {
            replica.on_replicate(&mut self.copy, from, message, env);
        }
    }

    /// Does one turn's work in the current role. Returns whether the copy must be polled again even
    /// if no message arrives for it.
    pub fn advance(
        &mut self,
        catalog: &Catalog,
        turn_budget: &mut TurnBudget,
        env: &mut Env,
    ) -> storage::Result<bool> {
        let partition = self.copy.header.partition;
        if let CopyRole::Candidate(candidate) = &mut self.role
            && candidate.advance(&self.copy, env)
        {
            self.copy.is_verified = true;
            let mut primary = Primary::promote(&mut self.copy, candidate.term(), env);
            let (index, shard) = catalog
                .index(partition.index)
                .zip(catalog.shard(partition))
                .expect("a copy is dropped when its index is deleted");
            primary.apply_config(shard, catalog.min_in_sync(index), env);
            self.role = CopyRole::Primary(primary.into());
        }

        let copy = &mut self.copy;
        // Any damage was in the store that the rebuild replaces.
        if !copy.is_complete() {
            self.repairs = RowRepairs::default();
        }
        let is_primary = matches!(self.role, CopyRole::Primary(_));
        copy.announce_role(is_primary, env);
        self.local_reads.advance(copy, turn_budget, env)?;

        // A split goes before the role, which would otherwise keep the table busy under load.
        copy.poll_disk(env);
        let is_splitting = self.split.advance(copy, is_primary, catalog, env)?;

        let allowance = self.backlog.allowance(env.sizes.node_backlog_bytes);
        let is_busy = match &mut self.role {
            CopyRole::Primary(primary) => {
                primary.advance(copy, catalog, allowance, turn_budget, env)?
            }
            CopyRole::Replica(replica) => replica.advance(
                copy,
                allowance,
                self.repairs.fault() == Some(Fault::UnreadableRange),
                env,
            )?,
            CopyRole::Candidate(_) => false,
        };
        self.backlog.set(copy.log.backlog_bytes());
        copy.assert_consistent();
        Ok(is_busy || is_splitting)
    }

    /// Returns the copy's most severe fault.
    pub fn fault(&self) -> Option<Fault> {
        match &self.role {
            CopyRole::Replica(replica) if replica.has_diverged() => Some(Fault::Diverged),
            _ if !self.copy.is_complete() => Some(Fault::Incomplete),
            _ if !self.copy.is_verified => Some(Fault::Unverified),
            _ => self.repairs.fault(),
        }
    }
}
