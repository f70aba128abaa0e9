//! Tells the peers how far this node has durably acted on the metadata.

use std::collections::VecDeque;

use super::Env;
use crate::storage::Ticket;

/// Raft indices that will be settled when their tickets are synced.
#[derive(Debug, Default)]
pub(super) struct Settling(VecDeque<(Ticket, u64)>);

impl Settling {
    /// Notes that all records that follow from the metadata up to `applied` are journalled.
    pub fn note(&mut self, applied: u64, env: &mut Env) {
        self.0.push_back((env.disk.barrier(), applied));
    }

    pub fn advance(&mut self, env: &mut Env) {
        let mut settled = None;
        while let Some((_, applied)) = self.0.pop_front_if(|(it, _)| env.disk.is_synced(*it)) {
            settled = Some(applied);
        }
        if let Some(applied) = settled {
            env.peers.own().settled_index = applied;
            // A client is probably waiting for this.
            env.beat_all();
        }
    }
}
