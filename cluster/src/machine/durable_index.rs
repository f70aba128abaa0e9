//! Tells the peers how far this node has durably acted on the metadata.

use std::collections::VecDeque;

use crate::env::Env;
use crate::storage::JournalTicket;

/// Raft indices that will be settled when their tickets are synced.
#[derive(Debug, Default)]
pub(super) struct DurableIndexTracker(VecDeque<(JournalTicket, u64)>);

impl DurableIndexTracker {
    /// Notes that all records that follow from the metadata up to `applied` are journalled.
    pub fn record_applied(&mut self, applied: u64, env: &mut Env) {
        self.0.push_back((env.disk.barrier(), applied));
    }

    pub fn advance(&mut self, env: &mut Env) {
        let mut durable = None;
        while let Some((_, applied)) = self.0.pop_front_if(|(it, _)| env.disk.is_synced(*it)) {
            durable = Some(applied);
        }
        if let Some(applied) = durable {
            env.peers.own_heartbeat_mut().durable_applied_index = applied;
            // A client is probably waiting for this.
            env.broadcast_heartbeat();
        }
    }
}
