//! Drops the request outcomes that the Raft state still stores for removed nodes.
//!
//! This is a separate command rather than a side effect of the removal, so that a log written by a
//! release without the command still replays to the same state.

use pawl_proto::command;

use super::Consensus;
use crate::env::Env;
use crate::timing::RESEND_INTERVAL;

/// On the leader, periodically proposes to close the sessions of every removed node that has any.
pub(crate) fn close_removed_node_sessions(consensus: &Consensus, env: &mut Env) {
    if env.now.is_multiple_of(RESEND_INTERVAL) && consensus.leader_term().is_some() {
        for node in consensus.state.removed_nodes_with_sessions() {
            env.propose(command::Kind::CloseSessions(node));
        }
    }
}
