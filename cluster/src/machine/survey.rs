//! Collects statistics from every member.

use std::collections::BTreeMap;

use pawl_proto::peer_message::Kind;
use pawl_proto::{NodeId, Stats};

use super::{CallId, Env, Reply};
use crate::meta::Catalog;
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
    pub fn start(&mut self, call: CallId, catalog: &Catalog, env: &mut Env) {
        let nodes: Vec<NodeId> =
            catalog.members.keys().copied().filter(|node| !env.peers.is_down(*node)).collect();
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
