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
use pawl_proto::reconfigure::Change;
use pawl_proto::{
    CopyId, LogQuery, LogReport, PartitionId, Placement, Promote, Reconfigure, ShardConfig, Term,
    command,
};

use super::copy::ShardCopy;
use crate::counters::Counter;
use crate::env::Env;
use crate::timing::{HEARTBEAT_INTERVAL, Ticks};

#[derive(Debug)]
pub(super) struct Candidate {
    shard: ShardConfig,
    reports: BTreeMap<CopyId, LogReport>,
    next_query_at: Ticks,
}

impl Candidate {
    pub fn new(shard: &ShardConfig) -> Self {
        Self { shard: shard.clone(), reports: BTreeMap::new(), next_query_at: Ticks(0) }
    }

    pub fn term(&self) -> Term {
        self.shard.term
    }

    pub fn apply_config(&mut self, shard: &ShardConfig) {
        assert_eq!(shard.term, self.shard.term, "a candidate stands for one term");
        self.shard = shard.clone();
    }

    pub fn on_report(&mut self, report: LogReport) {
        if report.query.term == self.shard.term {
            let is_first = self.reports.insert(report.query.copy, report).is_none();
            if is_first {
                self.next_query_at = Ticks(0);
            }
        }
    }

    /// Asks, or passes the promotion on, when that is due. Returns whether the copy may lead.
    pub fn advance(&mut self, copy: &ShardCopy, env: &mut Env) -> bool {
        let partition = copy.header.partition;
        let own = copy.log_report(self.query(partition, self.shard.primary), env.incarnation);
        let most_up_to_date = self.most_up_to_date(own, env);
        if most_up_to_date == Some(own) {
            return true;
        }
        if env.now < self.next_query_at {
            return false;
        }
        self.next_query_at = env.now + HEARTBEAT_INTERVAL;
        for other in self.other_in_sync_copies() {
            env.send(other.node, Kind::LogQuery(self.query(partition, other)));
        }
        if let Some(LogReport { query, incarnation, .. }) = most_up_to_date {
            env.counters.increment(Counter::PromotionsYielded);
            let change = Some(Change::Promote(Promote { copy: query.copy, incarnation }));
            env.propose(command::Kind::Reconfigure(Reconfigure {
                partition,
                config_version: self.shard.config_version,
                change,
            }));
        }
        false
    }

    /// The report of a copy that has every committed entry, once there are enough to tell.
    fn most_up_to_date(&self, own: LogReport, env: &Env) -> Option<LogReport> {
        // A copy on a stalled disk could not take the promotion, so it counts as down.
        let is_unavailable =
            |copy: &Placement| env.peers.is_down(copy.node) || env.peers.is_disk_stalled(copy.node);
        let available = self.other_in_sync_copies().filter(|copy| !is_unavailable(copy));
        let mut reports: Vec<LogReport> =
            available.filter_map(|copy| self.reports.get(&copy.copy)).copied().collect();
        let outstanding = self.other_in_sync_copies().filter(|copy| !is_unavailable(copy)).count()
            - reports.len();
        let unavailable = self.other_in_sync_copies().filter(is_unavailable).count();
        // Last, so that it wins a tie.
        reports.push(own);

        let committed =
            self.reports.values().map(|report| report.commit).fold(own.commit, Ord::max);
        reports.retain(|report| report.has_all_committed && report.end >= committed);
        let is_enough = reports.iter().any(|report| report.is_verified)
            || (outstanding == 0 && (unavailable == 0 || reports.len() >= 2));
        reports.into_iter().filter(|_| is_enough).max_by_key(|report| (report.log_term, report.end))
    }

    /// The other in-sync copies that still exist.
    fn other_in_sync_copies(&self) -> impl Iterator<Item = Placement> {
        let ShardConfig { primary, in_sync, assigned, .. } = &self.shard;
        in_sync.iter().copied().filter(move |copy| copy != primary && assigned.contains(copy))
    }

    fn query(&self, partition: PartitionId, copy: Placement) -> LogQuery {
        LogQuery { partition, copy: copy.copy, term: self.shard.term }
    }
}
