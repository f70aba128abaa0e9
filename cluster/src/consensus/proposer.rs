//! Proposes local clients' metadata changes to Raft, and serves their reads of the cluster status.
//!
//! A change is proposed repeatedly until its outcome appears in the applied state. Its request id
//! keeps it from taking effect twice. The reply then waits until the change is *acknowledged*, in
//! Elasticsearch's sense: every available member has applied it, so the client's next request sees
//! it on any of them. If the deadline passes first, the client gets the outcome unacknowledged.

use std::collections::{BTreeMap, BTreeSet};

use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::{AdminRequest, MetadataChanged, NodeId, Outcome, RequestOrigin, command};

use super::Consensus;
use crate::env::{
    CallId, Env, MetadataChangeResult, Reply, RequestDeadline, RequestFailure, ResendTimer,
};
use crate::metadata::{Catalog, ClusterStatus};
use crate::timing::Ticks;

#[derive(Debug)]
struct Proposal {
    call: CallId,
    change: Change,
    deadline: RequestDeadline,
    resend: ResendTimer,
    outcome: Option<Outcome>,
}

#[derive(Debug)]
struct PendingRead {
    call: CallId,
    round: u64,
    deadline: Ticks,
}

/// This node's unfinished metadata changes, by request number, and its unfinished reads.
#[derive(Debug, Default)]
pub(crate) struct MetadataProposer {
    changes: BTreeMap<u64, Proposal>,
    next_number: u64,
    reads: Vec<PendingRead>,
}

impl MetadataProposer {
    pub fn change(&mut self, call: CallId, change: Change, deadline: Ticks) {
        let proposal = Proposal {
            call,
            change,
            deadline: RequestDeadline::new(deadline),
            resend: ResendTimer::fixed(),
            outcome: None,
        };
        self.changes.insert(self.next_number, proposal);
        self.next_number += 1;
    }

    /// Requests a status that reflects every change committed before this call.
    pub fn read(&mut self, call: CallId, deadline: Ticks, consensus: &mut Consensus) {
        self.reads.push(PendingRead { call, round: consensus.rounds.request_next(), deadline });
    }

    /// Replies to the requests that have finished or timed out, and proposes the changes that are
    /// due.
    pub fn advance(&mut self, consensus: &mut Consensus, env: &mut Env) {
        self.reads.retain(|read| {
            let result = match read.round <= consensus.rounds.confirmed() {
                true => Ok(status(consensus, env)),
                false if env.now >= read.deadline => Err(RequestFailure::NoLeader),
                false => return true,
            };
            env.reply(read.call, Reply::Status(result));
            false
        });

        let oldest_open = self.changes.keys().next().copied().unwrap_or(self.next_number);
        let origin = RequestOrigin { node: env.me, incarnation: env.incarnation, oldest_open };
        self.changes.retain(|&number, proposal| {
            let result = proposal.advance(origin, number, consensus, env);
            result.map(|result| env.reply(proposal.call, Reply::MetadataChanged(result))).is_none()
        });
    }
}

impl Proposal {
    /// Proposes the change if that is due. Returns the result once the client should get it.
    fn advance(
        &mut self,
        origin: RequestOrigin,
        number: u64,
        consensus: &mut Consensus,
        env: &Env,
    ) -> Option<Result<MetadataChangeResult, RequestFailure>> {
        let is_timed_out = self.deadline.has_passed(env.now);
        if self.outcome.is_none() {
            self.outcome = consensus.state.sessions.get(&origin, number).cloned();
        }

        if let Some(outcome) = &self.outcome {
            let acknowledged = match &outcome.kind {
                Some(Kind::MetadataChanged(changed)) => {
                    is_acknowledged(changed, &consensus.state.catalog, env)
                }
                _ => true,
            };
            return (acknowledged || is_timed_out)
                .then(|| Ok(MetadataChangeResult { outcome: outcome.clone(), acknowledged }));
        }

        if is_timed_out {
            return Some(Err(self.deadline.write_failure(RequestFailure::NoLeader)));
        }

        let leader = consensus.leader()?;
        if self.resend.is_due(leader, env.now) {
            let request = AdminRequest { origin, number, change: Some(self.change.clone()) };
            if consensus.propose(command::Kind::Admin(request)) {
                self.resend.record_send(leader, env.now);
                self.deadline.record_send(env.now);
            }
        }
        None
    }
}

/// Whether every member has durably applied a change, and any index deletion that it started has
/// finished. Members that are down or have a stalled disk are not waited for.
fn is_acknowledged(changed: &MetadataChanged, catalog: &Catalog, env: &Env) -> bool {
    let has_applied = |node: &NodeId| env.peers.durable_applied_index(*node) >= changed.raft_index;
    let is_exempt = |node: &NodeId| env.peers.is_down(*node) || env.peers.is_disk_stalled(*node);
    catalog.members.keys().all(|node| has_applied(node) || is_exempt(node))
        && catalog
            .pending_deletions
            .iter()
            .all(|deletion| deletion.raft_index != changed.raft_index)
}

/// The cluster as this node sees it now, which may be out of date.
pub(crate) fn status(consensus: &Consensus, env: &Env) -> ClusterStatus {
    let catalog = consensus.state.catalog.clone();
    let running = catalog.members.values().filter(|member| env.peers.is_running(&member.info));
    let lock_documents = consensus.state.lock_documents.iter();
    let running: BTreeSet<NodeId> = running.map(|member| member.info.id).collect();
    let faults = running.iter().flat_map(|node| env.peers.faults(*node));
    ClusterStatus {
        stalled: running.iter().copied().filter(|node| env.peers.is_disk_stalled(*node)).collect(),
        faults: faults.map(|fault| (fault.copy, fault.kind())).collect(),
        lagging_indices: running
            .iter()
            .flat_map(|it| env.peers.lagging_indices(*it))
            .copied()
            .collect(),
        running,
        leader: consensus.leader().map(|leader| leader.node),
        voters: consensus.voters(),
        lock_documents: lock_documents
            .map(|(index, table)| (*index, table.applied_state.docs))
            .collect(),
        leases: consensus.state.leases.stats(),
        catalog,
    }
}
