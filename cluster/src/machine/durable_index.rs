//! Tracks how far one machine has durably acted on the metadata.
//!
//! Applying a Raft command can make a machine journal records of its own, for example to drop the
//! copies of a deleted index. Once all machines have synced those records, the node advertises the
//! command's Raft index in its heartbeats. A metadata change is acknowledged, and an index deletion
//! finished, on the basis of these reports.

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

    /// Returns the highest index that has become durable since the last call, if any has.
    pub fn take_durable(&mut self, env: &Env) -> Option<u64> {
        let synced = std::iter::from_fn(|| self.0.pop_front_if(|(it, _)| env.disk.is_synced(*it)));
        synced.last().map(|(_, applied)| applied)
    }
}
