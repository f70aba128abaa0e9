//! Has Raft forget the request outcomes of nodes that were removed.
//!
//! This is a command of its own and no effect of the removal, so that a log from a release without
//! it still replays to the state that it had.

use pawl_proto::command;

use super::Consensus;
use crate::env::Env;
use crate::timing::RESEND_INTERVAL;

/// Proposes, on the leader, to forget each removed node that the state still has outcomes of.
pub(crate) fn close_removed_node_sessions(consensus: &Consensus, env: &mut Env) {
    if env.now.is_multiple_of(RESEND_INTERVAL) && consensus.leader_term().is_some() {
        for node in consensus.state.removed_nodes_with_sessions() {
            env.propose(command::Kind::CloseSessions(node));
        }
    }
}
