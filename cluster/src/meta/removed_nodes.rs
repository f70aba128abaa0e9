//! Has Raft forget the request outcomes of nodes that were removed.
//!
//! This is a command of its own and no effect of the removal, so that a log from a release without
//! it still replays to the state that it had.

use pawl_proto::command;

use super::Consensus;
use crate::machine::Env;
use crate::timing::RESEND;

/// Proposes, on the leader, to forget each removed node that the state still has outcomes of.
pub(crate) fn forget_removed_nodes(consensus: &Consensus, env: &mut Env) {
    if env.now.is_every(RESEND) && consensus.reign().is_some() {
        for node in consensus.state.removed_senders() {
            env.propose(command::Kind::Forget(node));
        }
    }
}
