//! A copy that is promoted after its node has restarted, and must first show that it lost nothing.
//!
//! A disk can lose writes that it has reported as synced, and the copy cannot tell. So a restarted
//! copy is *unverified* until a primary has seen it hold every committed entry. If it is promoted
//! before that, it asks the other in-sync copies for the state of their logs, as in the view change
//! of Viewstamped Replication. The question also stops them from helping any earlier primary.
//!
//! The answers are enough when they surely include a sound copy, given one faulty disk:
//!
//! - one of them is verified, or
//! - every in-sync copy has answered, or
//! - two have, and the nodes of the others are down.
//!
//! The candidate then leads if no log is further than its own. Otherwise it passes the promotion on.

use std::collections::BTreeMap;

use pawl_proto::peer_message::Kind;
use pawl_proto::reconfigure::Step;
use pawl_proto::{
    CopyId, Lane, LogQuery, LogReport, Placement, Promote, Reconfigure, Shard, Term, command,
};

use super::copy::ShardCopy;
use crate::counters::Counter;
use crate::machine::Env;
use crate::timing::{HEARTBEAT, Ticks};

#[derive(Debug)]
pub(super) struct Candidate {
    shard: Shard,
    reports: BTreeMap<CopyId, LogReport>,
    ask_at: Ticks,
}

impl Candidate {
    pub fn new(shard: &Shard) -> Self {
        Self { shard: shard.clone(), reports: BTreeMap::new(), ask_at: Ticks(0) }
    }

    pub fn term(&self) -> Term {
        self.shard.term
    }

    pub fn configure(&mut self, shard: &Shard) {
        assert_eq!(shard.term, self.shard.term, "a candidate stands for one term");
        self.shard = shard.clone();
    }

    pub fn on_report(&mut self, report: LogReport) {
        if report.query.term == self.shard.term {
            let is_first = self.reports.insert(report.query.copy, report).is_none();
            if is_first {
                self.ask_at = Ticks(0);
            }
        }
    }

    /// Asks, or passes the promotion on, when that is due. Returns whether the copy may lead.
    pub fn advance(&mut self, copy: &ShardCopy, env: &mut Env) -> bool {
        let lane = copy.header.lane;
        let own = copy.report(self.query(lane, self.shard.primary), env.boot);
        let furthest = self.furthest(own, env);
        if furthest == Some(own) {
            return true;
        }
        if env.now < self.ask_at {
            return false;
        }
        self.ask_at = env.now + HEARTBEAT;
        for other in self.others() {
            env.send(other.node, Kind::LogQuery(self.query(lane, other)));
        }
        if let Some(LogReport { query, boot, .. }) = furthest {
            env.counters.count(Counter::PromotionsYielded);
            let step = Some(Step::Promote(Promote { copy: query.copy, boot }));
            env.propose(command::Kind::Reconfigure(Reconfigure {
                lane,
                config: self.shard.config,
                step,
            }));
        }
        false
    }

    /// The report of a copy that has every committed entry, once there are enough to tell.
    fn furthest(&self, own: LogReport, env: &Env) -> Option<LogReport> {
        // A copy on a stalled disk could not take the promotion, so it counts as down.
        let is_away =
            |copy: &Placement| env.peers.is_down(copy.node) || env.peers.is_disk_stalled(copy.node);
        let present = self.others().filter(|copy| !is_away(copy));
        let mut reports: Vec<LogReport> =
            present.filter_map(|copy| self.reports.get(&copy.copy)).copied().collect();
        let awaited = self.others().filter(|copy| !is_away(copy)).count() - reports.len();
        let away = self.others().filter(is_away).count();
        // Last, so that it wins a tie.
        reports.push(own);

        let committed =
            self.reports.values().map(|report| report.commit).fold(own.commit, Ord::max);
        reports.retain(|report| report.is_complete && report.end >= committed);
        let is_enough = reports.iter().any(|report| report.is_verified)
            || (awaited == 0 && (away == 0 || reports.len() >= 2));
        reports.into_iter().filter(|_| is_enough).max_by_key(|report| (report.log_term, report.end))
    }

    /// The other in-sync copies that still exist.
    fn others(&self) -> impl Iterator<Item = Placement> {
        let Shard { primary, in_sync, assigned, .. } = &self.shard;
        in_sync.iter().copied().filter(move |copy| copy != primary && assigned.contains(copy))
    }

    fn query(&self, lane: Lane, copy: Placement) -> LogQuery {
        LogQuery { lane, copy: copy.copy, term: self.shard.term }
    }
}
