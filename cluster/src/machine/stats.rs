//! Collects statistics from the members.
//!
//! Collection is best effort. Requests are not retried, nodes that are down are skipped, and after
//! [`STATS_TIMEOUT`] the client gets the replies that have arrived.

use std::collections::BTreeMap;

use pawl_proto::peer_message::Kind;
use pawl_proto::{NodeId, NodeStats};

use super::coordinator::Coordinator;
use crate::counters::Counter;
use crate::env::{CallId, Env, Reply};
use crate::timing::{STATS_TIMEOUT, Ticks};

#[derive(Debug)]
struct StatsCollection {
    expected: usize,
    replies: BTreeMap<NodeId, NodeStats>,
    deadline: Ticks,
}

/// The stats collections in progress.
#[derive(Debug, Default)]
pub(super) struct StatsCollector(BTreeMap<CallId, StatsCollection>);

impl StatsCollector {
    pub fn start(&mut self, call: CallId, mut nodes: Vec<NodeId>, env: &mut Env) {
        nodes.retain(|node| !env.peers.is_down(*node));
        nodes.iter().for_each(|node| env.send(*node, Kind::StatsRequest(call.0)));
        let deadline = env.now + STATS_TIMEOUT;
        self.0.insert(
            call,
            StatsCollection { expected: nodes.len(), replies: BTreeMap::new(), deadline },
        );
    }

    pub fn on_stats(&mut self, from: NodeId, stats: NodeStats) {
        if let Some(collection) = self.0.get_mut(&CallId(stats.request)) {
            collection.replies.insert(from, stats);
        }
    }

    /// Replies to each collection that is complete or has timed out.
    pub fn advance(&mut self, env: &mut Env) {
        let now = env.now;
        let is_finished = |_: &CallId, it: &mut StatsCollection| {
            it.replies.len() >= it.expected || now >= it.deadline
        };
        for (call, collection) in self.0.extract_if(.., is_finished) {
            env.reply(call, Reply::StatsCollected(collection.replies));
        }
    }
}

/// Starts this node's reply to a stats request. The data machines add their parts.
pub(super) fn node_stats(request: u64, coordinator: &Coordinator, env: &Env) -> NodeStats {
    let counters = Counter::ALL.iter().map(|it| (it.name().into(), env.counters.get(*it)));
    NodeStats {
        request,
        counters: counters.collect(),
        copies: Vec::new(),
        contended: env.counters.contention.most_contended(),
        operations: coordinator.operation_stats(),
        disk_full: env.peers.is_disk_full(env.me),
    }
}
