//! Sees this node's clients' requests for the metadata through: changes, and fresh reads.

use std::collections::{BTreeMap, BTreeSet};

use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::{AdminRequest, Changed, NodeId, Origin, Outcome, Term, command};

use super::{Catalog, Consensus, Status};
use crate::machine::{Applied, CallId, Env, Failure, Reply};
use crate::timing::{ANSWER_GRACE, RESEND, Ticks};

#[derive(Debug)]
struct Proposal {
    call: CallId,
    change: Change,
    deadline: Ticks,
    /// When it was last proposed, and to which leader.
    sent: Option<(Ticks, (NodeId, Term))>,
    outcome: Option<Outcome>,
}

#[derive(Debug)]
struct Read {
    call: CallId,
    round: u64,
    deadline: Ticks,
}

/// The open requests. A change is proposed until its outcome shows in the state, where its request
/// id keeps it from taking effect twice.
#[derive(Debug, Default)]
pub(crate) struct Proposals {
    changes: BTreeMap<u64, Proposal>,
    next_number: u64,
    reads: Vec<Read>,
}

impl Proposals {
    pub fn change(&mut self, call: CallId, change: Change, deadline: Ticks) {
        let proposal = Proposal { call, change, deadline, sent: None, outcome: None };
        self.changes.insert(self.next_number, proposal);
        self.next_number += 1;
    }

    /// Asks for a status that has every change committed before now.
    pub fn read(&mut self, call: CallId, deadline: Ticks, consensus: &mut Consensus) {
        self.reads.push(Read { call, round: consensus.rounds.join(), deadline });
    }

    pub fn advance(&mut self, consensus: &mut Consensus, env: &mut Env) {
        self.reads.retain(|read| {
            let result = match read.round <= consensus.rounds.confirmed() {
                true => Ok(status(consensus, env)),
                false if env.now >= read.deadline => Err(Failure::NoLeader),
                false => return true,
            };
            env.reply(read.call, Reply::Status(result));
            false
        });
        let oldest_open = self.changes.keys().next().copied().unwrap_or(self.next_number);
        let origin = Origin { node: env.me, boot: env.boot, oldest_open };
        self.changes.retain(|&number, proposal| {
            let result = proposal.advance(origin, number, consensus, env);
            result.map(|result| env.reply(proposal.call, Reply::Applied(result))).is_none()
        });
    }
}

impl Proposal {
    fn advance(
        &mut self,
        origin: Origin,
        number: u64,
        consensus: &mut Consensus,
        env: &Env,
    ) -> Option<Result<Applied, Failure>> {
        let is_late = env.now >= self.deadline;
        if self.outcome.is_none() {
            self.outcome = consensus.state.requests.get(&origin, number).cloned();
        }
        if let Some(outcome) = &self.outcome {
            let acknowledged = match &outcome.kind {
                Some(Kind::Changed(changed)) => {
                    is_acknowledged(changed, &consensus.state.catalog, env)
                }
                _ => true,
            };
            return (acknowledged || is_late)
                .then(|| Ok(Applied { outcome: outcome.clone(), acknowledged }));
        }
        if is_late {
            return Some(Err(if self.sent.is_some() {
                Failure::Unknown
            } else {
                Failure::NoLeader
            }));
        }
        let leader = consensus.leader()?;
        if self.sent.is_none_or(|(at, to)| to != leader || env.now - at >= RESEND) {
            let request = AdminRequest { origin, number, change: Some(self.change.clone()) };
            if consensus.propose(command::Kind::Admin(request)) {
                if self.sent.is_none() {
                    self.deadline = self.deadline.max(env.now + ANSWER_GRACE);
                }
                self.sent = Some((env.now, leader));
            }
        }
        None
    }
}

/// Whether every member that is up has acted on a change, and any index that it deleted is sealed.
fn is_acknowledged(changed: &Changed, catalog: &Catalog, env: &Env) -> bool {
    let has_acted = |node: &NodeId| env.peers.settled_index(*node) >= changed.raft_index;
    let is_excused = |node: &NodeId| env.peers.is_down(*node) || env.peers.is_disk_stalled(*node);
    catalog.members.keys().all(|node| has_acted(node) || is_excused(node))
        && catalog.seals.iter().all(|seal| seal.raft_index != changed.raft_index)
}

/// The cluster as this node sees it now, which may be out of date.
pub(crate) fn status(consensus: &Consensus, env: &Env) -> Status {
    let catalog = consensus.state.catalog.clone();
    let running = catalog.members.values().filter(|member| env.peers.is_running(&member.profile));
    let locks = consensus.state.lock_documents.iter();
    let running: BTreeSet<NodeId> = running.map(|member| member.profile.id).collect();
    let faults = running.iter().flat_map(|node| env.peers.faults(*node));
    Status {
        stalled: running.iter().copied().filter(|node| env.peers.is_disk_stalled(*node)).collect(),
        faults: faults.map(|fault| (fault.copy, fault.kind())).collect(),
        running,
        leader: consensus.leader().map(|(leader, _)| leader),
        voters: consensus.voters(),
        lock_documents: locks.map(|(index, table)| (*index, table.settled.docs)).collect(),
        leases: consensus.state.leases.census(),
        catalog,
    }
}
