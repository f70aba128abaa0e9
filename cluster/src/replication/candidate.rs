//! Checks that a restarted copy has lost no committed entry, before it becomes primary.
//!
//! A disk can lose writes that it reported as synced, and the copy cannot tell. So a restarted copy
//! is *unverified* until it holds everything that a primary has committed. If it is promoted before
//! then, it becomes a candidate, and asks the other in-sync copies for the state of their logs, as
//! in the view change of Viewstamped Replication. The query also stops those copies from accepting
//! entries of earlier terms. Otherwise the old primary could commit more, on the strength of an
//! acknowledgement whose entries the candidate has lost.
//!
//! Assuming one faulty disk, the reports are sure to include an intact log when:
//!
//! - one of them is from a verified copy, or
//! - every in-sync copy has reported, or
//! - two copies have reported, counting the candidate, and the rest are unavailable.
//!
//! The candidate then becomes primary if no log is more up to date than its own. Otherwise it
//! proposes the promotion of the copy with the best log. One log is more up to date than another if
//! it reaches the start of a later term, or reaches the same term and is longer.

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

/// A copy that Raft has promoted, but that may not act as primary yet.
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
        assert_eq!(shard.term, self.shard.term, "a candidate lasts for one term");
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

    /// Returns whether the copy may become primary. Until it may, this periodically queries the
    /// other copies, and yields the promotion if one of them has a better log.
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

        // Another copy has a better log, so ask Raft to promote that copy instead.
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

    /// Returns the report of the most up-to-date log, once there are enough reports to be sure that
    /// it has every committed entry.
    fn most_up_to_date(&self, own: LogReport, env: &Env) -> Option<LogReport> {
        // A copy on a stalled disk could not take over as primary, so it counts as down.
        let is_unavailable =
            |copy: &Placement| env.peers.is_down(copy.node) || env.peers.is_disk_stalled(copy.node);
        let available = self.other_in_sync_copies().filter(|copy| !is_unavailable(copy));
        let mut reports: Vec<LogReport> =
            available.filter_map(|copy| self.reports.get(&copy.copy)).copied().collect();
        let outstanding = self.other_in_sync_copies().filter(|copy| !is_unavailable(copy)).count()
            - reports.len();
        let unavailable = self.other_in_sync_copies().filter(is_unavailable).count();
        // `max_by_key` returns the last of equal elements, so the candidate wins a tie.
        reports.push(own);

        // Ignore logs that are known to lack committed entries. Any report is evidence of what was
        // committed, even one from a copy that has since become unavailable.
        let committed =
            self.reports.values().map(|report| report.commit).fold(own.commit, Ord::max);
        reports.retain(|report| report.has_all_committed && report.end >= committed);

        let is_enough = reports.iter().any(|report| report.is_verified)
            || (outstanding == 0 && (unavailable == 0 || reports.len() >= 2));
        reports.into_iter().filter(|_| is_enough).max_by_key(|report| (report.log_term, report.end))
    }

    /// Returns the other in-sync copies that still exist.
    fn other_in_sync_copies(&self) -> impl Iterator<Item = Placement> {
        let ShardConfig { primary, in_sync, assigned, .. } = &self.shard;
        in_sync.iter().copied().filter(move |copy| copy != primary && assigned.contains(copy))
    }

    fn query(&self, partition: PartitionId, copy: Placement) -> LogQuery {
        LogQuery { partition, copy: copy.copy, term: self.shard.term }
    }
}
