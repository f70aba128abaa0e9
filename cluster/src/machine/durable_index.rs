//! Reports to the peers how far this node has durably acted on the metadata.
//!
//! Applying a Raft command can make a node journal records of its own, for example to drop the
//! copies of a deleted index. Once those records are synced, the node advertises the command's Raft
//! index in its heartbeats. A metadata change is acknowledged, and an index deletion finished, on
//! the basis of these reports.

use std::collections::VecDeque;

use crate::env::Env;
use crate::storage::JournalTicket;

/// Applied Raft indices, each with the journal ticket that makes its effects durable.
#[derive(Debug, Default)]
pub(super) struct DurableIndexTracker(VecDeque<(JournalTicket, u64)>);

impl DurableIndexTracker {
    /// Notes that every record caused by the metadata up to `applied` has been queued for the
    /// journal.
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
            // A client is probably waiting for this acknowledgement, so do not wait for the next
            // heartbeat interval.
            env.broadcast_heartbeat();
        }
    }
}
