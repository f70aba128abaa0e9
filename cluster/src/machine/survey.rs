//! Collects statistics from members.

use std::collections::BTreeMap;

use pawl_proto::peer_message::Kind;
use pawl_proto::{NodeId, Stats};

use super::{CallId, Env, Reply};
use crate::counters::Counter;
use crate::shard::Shards;
use crate::timing::{SURVEY, Ticks};

#[derive(Debug)]
struct Survey {
    asked: usize,
    answers: BTreeMap<NodeId, Stats>,
    deadline: Ticks,
}

/// The open surveys.
#[derive(Debug, Default)]
pub(super) struct Surveys(BTreeMap<CallId, Survey>);

impl Surveys {
    pub fn start(&mut self, call: CallId, mut nodes: Vec<NodeId>, env: &mut Env) {
        nodes.retain(|node| !env.peers.is_down(*node));
        nodes.iter().for_each(|node| env.send(*node, Kind::StatsRequest(call.0)));
        let deadline = env.now + SURVEY;
        self.0.insert(call, Survey { asked: nodes.len(), answers: BTreeMap::new(), deadline });
    }

    pub fn on_stats(&mut self, from: NodeId, stats: Stats) {
        if let Some(survey) = self.0.get_mut(&CallId(stats.request)) {
            survey.answers.insert(from, stats);
        }
    }

    /// Replies to the surveys that are complete, or late, with what they have.
    pub fn advance(&mut self, env: &mut Env) {
        let now = env.now;
        let is_over =
            |_: &CallId, it: &mut Survey| it.answers.len() >= it.asked || now >= it.deadline;
        for (call, survey) in self.0.extract_if(.., is_over) {
            env.reply(call, Reply::Surveyed(survey.answers));
        }
    }
}

/// This node's answer to a survey.
pub(super) fn own_stats(request: u64, shards: &Shards, env: &Env) -> Stats {
    let counters = Counter::ALL.iter().map(|it| (it.name().into(), env.counters.get(*it)));
    Stats {
        request,
        counters: counters.collect(),
        copies: shards.stats(),
        contended: env.counters.contention.worst(),
        disk_full: env.peers.is_disk_full(env.me),
    }
}
