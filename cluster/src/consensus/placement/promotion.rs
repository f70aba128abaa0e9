//! Promotion: replacing a shard's primary with another of its copies.
//!
//! Copies do not elect their primary. The Raft leader chooses one in this file, Raft commits the
//! choice, and the chosen copy takes over. No acknowledged write may be lost on the way, even if
//! the old primary is in fact still running. (In one case, described in step 4, the chosen copy
//! passes the promotion on.)
//!
//! # 1. When
//!
//! The leader's planner examines every shard whenever the catalog or a peer's health changes, and
//! at least every [`RETRY_INTERVAL`](crate::timing::RETRY_INTERVAL). It distinguishes two cases:
//!
//! - The primary has *failed*. Its node is down (silent for
//!   [`PEER_TIMEOUT`](crate::timing::PEER_TIMEOUT), or refusing connections), has restarted or was
//!   removed, or its copy is incomplete or has diverged. Any promotable copy is better than none.
//! - The primary is *impaired*. Its node is shutting down, its disk is stalled, part of its table
//!   is unreadable, or it has resigned because it cannot reach enough replicas. It is replaced only
//!   if another copy is healthy.
//!
//! A restart counts as a failure because the primary may have sent entries that its own disk lost,
//! and would reuse their sequence numbers. The same copy can be promoted again, in a new term. The
//! planner also promotes in order to drop the primary's copy or to balance the load.
//!
//! # 2. Which copy
//!
//! Only a copy in the shard's *in-sync set* is promoted. A primary acknowledges a write only when
//! every in-sync copy has synced it, so each of them has every acknowledged write, and the leader
//! need not compare logs. Any other copy may lack some. If no in-sync copy is available, the shard
//! stays unavailable rather than lose writes.
//!
//! The copy must also be complete, and on a node that is up and not shutting down. Copies with a
//! responsive disk and a readable table come first. Among those, the planner prefers the least
//! serious fault, then a node that is not leaving, then a search index that is current, and then
//! the node with the fewest primaries.
//!
//! # 3. The compare-and-set
//!
//! The leader proposes a `Reconfigure` command, which names the copy, its node's incarnation, and
//! the `config_version` that the plan was based on. Every node applies the command in
//! `metadata/shard_config.rs`. It is ignored if the version has changed, as it would have if the
//! old primary had meanwhile removed the copy from the in-sync set. It is also ignored if the copy
//! is not in sync, or its node has restarted again. The planner then simply plans again.
//!
//! Otherwise the copy becomes the primary, and both the shard's *term* and its `config_version`
//! increase by one. So a term has one primary, in one incarnation of its node.
//!
//! # 4. The new primary takes over
//!
//! When the chosen node applies the command, `Primary::promote` in `replication/primary/` runs:
//!
//! 1. The copy keeps its log up to the first gap. Entries beyond a gap cannot have been
//!    acknowledged. The new term starts at that position.
//! 2. It records that position in its term history, and sends the history to the replicas. They
//!    discard the entries that conflict with it, and receive the ones that they lack.
//! 3. It commits nothing until the new term is on its own disk and every in-sync copy has reached
//!    the start of the term. An old primary that is down is still in that set, so the new primary
//!    first has it removed through Raft, provided that `min_in_sync` copies remain.
//!
//! Coordinators resend their open requests to the new primary. Request ids are replicated with the
//! writes, so a write that survived is not executed twice.
//!
//! A copy whose node has restarted may be *unverified*: its disk could have lost synced writes, and
//! no primary has checked it since. Such a copy first becomes a candidate
//! (`replication/candidate.rs`), and asks the other in-sync copies how far their logs go. With
//! enough replies, it takes over if no log is ahead of its own. Otherwise it proposes to promote
//! the copy with the most up-to-date log.
//!
//! # Why the old primary is harmless
//!
//! Before it replies to any write or read, a primary needs confirmation from every in-sync copy.
//! The new primary is one of those, and rejects messages from earlier terms. Nor can the old
//! primary remove it from the set, because that is a compare-and-set on a `config_version` that is
//! now outdated. So wrongly suspecting a primary costs a failover, but never a lost write or a
//! stale read. Only clients that opt out, with `replication=async` or a read from any copy, skip
//! that confirmation.

use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::reconfigure::Change;
use pawl_proto::{Placement, Promote, ShardConfig};

use super::PlacementPlan;

impl PlacementPlan<'_> {
    /// Plans a promotion if the primary has failed, or if it is impaired and another copy is
    /// healthy.
    pub(super) fn plan_promotion(&mut self, shard: &ShardConfig) -> Option<Change> {
        let primary = shard.primary;
        let fault = self.peers.fault(shard.primary);
        let has_failed = !shard.assigned.contains(&primary)
            || !self.catalog.has_admitted(primary.node, shard.primary_incarnation)
            || self.peers.is_down(primary.node)
            || fault >= Some(Fault::Incomplete);
        let is_impaired = shard.resigned
            || self.peers.is_stopping(primary.node)
            || self.peers.is_disk_stalled(primary.node)
            || fault == Some(Fault::UnreadableRange);
        if !has_failed && !is_impaired {
            return None;
        }

        // A failed primary may succeed itself after a restart. An impaired one would gain nothing.
        let is_eligible = |it: &Placement| has_failed || *it != primary;
        let healthy =
            self.pick_new_primary(self.healthy_copies(shard).into_iter().filter(is_eligible));

        // If the primary has failed, settle for an unhealthy copy. One with a slow disk, or that
        // can serve most of its rows, is better than no primary.
        let new_primary = healthy.or_else(|| {
            self.pick_new_primary(self.promotable_copies(shard)).filter(|_| has_failed)
        })?;
        Some(self.promotion_to(shard, new_primary))
    }

    /// The in-sync copies that could take over now. Faults are ordered by severity, so this
    /// includes unverified copies.
    fn promotable_copies(&self, shard: &ShardConfig) -> impl Iterator<Item = Placement> {
        shard.in_sync.iter().copied().filter(|copy| {
            shard.assigned.contains(copy)
                && self.is_serving(copy.node)
                && self.peers.fault(*copy) < Some(Fault::Incomplete)
        })
    }

    /// The promotable copies whose disk is not stalled and that report no unreadable range. A copy
    /// reports only its most serious fault, and `Unverified` hides `UnreadableRange`. So a
    /// restarted copy can count as healthy despite such a range, until it is verified.
    pub(super) fn healthy_copies(&self, shard: &ShardConfig) -> Vec<Placement> {
        let is_healthy = |copy: &Placement| {
            !self.peers.is_disk_stalled(copy.node)
                && self.peers.fault(*copy) != Some(Fault::UnreadableRange)
        };
        self.promotable_copies(shard).filter(is_healthy).collect()
    }

    /// Picks the best of `copies`: by least serious fault, then on a node that is staying, then
    /// with a current search index, then on the node with the fewest primaries.
    pub(super) fn pick_new_primary(
        &self,
        copies: impl Iterator<Item = Placement>,
    ) -> Option<Placement> {
        copies.min_by_key(|it| {
            (
                self.peers.fault(*it),
                !self.keeps_copies(it.node),
                self.peers.is_index_lagging(*it),
                self.load.primaries(it.node),
            )
        })
    }

    /// Builds the change that promotes `new_primary`, and counts it in the planned load.
    pub(super) fn promotion_to(&mut self, shard: &ShardConfig, new_primary: Placement) -> Change {
        self.load.move_primary(Some(shard.primary.node), new_primary.node);
        Change::Promote(Promote {
            copy: new_primary.copy,
            incarnation: self.catalog.members[&new_primary.node].info.incarnation,
        })
    }
}
