//! The commit rule of a shard.
//!
//! An entry is committed only when it, and every entry before it, is durable on the primary and on
//! **every** in-sync replica. Unlike in Raft, a majority is not enough. In return, any in-sync copy
//! can be promoted without an election. Replicas that are joining the set count too, and a new
//! primary commits nothing until all these copies have reached the start of its term.
//!
//! Each copy reports its *durable point*, below which its journal is synced and has no gap. The
//! *commit point* is the lowest of those. Both are exclusive bounds. A write is acknowledged to its
//! client, and applied to a table, only after the commit point has passed it. (With
//! `replication=async`, the reply waits only for the primary's disk.)

use super::Primary;
use crate::env::{Env, SearchEvent};
use crate::partition::PartitionProgress;
use crate::replication::copy::ShardCopy;
use crate::replication::in_sync::SyncState;
use crate::replication::progress::ReplicaProgress;

impl Primary {
    /// Advances the commit point to the lowest durable point among the primary and the replicas
    /// that it waits for. Then sends the replies that have become safe.
    ///
    /// For example, if the primary is durable up to 12 and its two replicas up to 10 and 15, the
    /// commit point is 10: entries 0 to 9 are committed.
    pub(super) fn advance_commit_point(&mut self, copy: &mut ShardCopy, env: &mut Env) {
        // Commit and confirm nothing until this term is in the primary's own journal. After a
        // crash, this copy could otherwise forget the term and acknowledge the old primary's
        // writes.
        if !copy.is_header_durable(env) {
            return;
        }

        // Take the minimum, not a majority. Any in-sync copy may be promoted without a comparison
        // of logs, so each of them must have every committed entry. The price is that a slow or
        // dead replica blocks commits until Raft has removed it from the in-sync set.
        //
        // The primary's own disk counts like any other, and can be the slowest, since entries are
        // sent before they are synced here. A replica counts as 0 if it has not acknowledged since
        // this term began or since it restarted, or if it is being rebuilt.
        let min_durable =
            self.awaited_replicas().map(ReplicaProgress::match_point).fold(copy.durable, Ord::min);

        // Commit nothing, not even entries inherited from earlier terms, until every awaited copy
        // has reached the start of this term. When logs are compared after a restart (see
        // `candidate.rs`), the one that reaches the start of the latest term wins. A copy that held
        // a committed entry but stopped short of this term could lose to a copy that lacks the
        // entry. Figure 8 of the Raft paper shows the same hazard.
        if min_durable >= self.in_sync_tracker.term_start() {
            // The minimum can fall, as when a replica restarts, but a commit is final.
            copy.commit = copy.commit.max(min_durable);
        }

        // Reads wait for a round, which is confirmed once every awaited replica has echoed its
        // number. Any successor would be one of those replicas, so no other primary had taken over
        // when the round began.
        let round = self.awaited_replicas().map(|replica| replica.round).fold(u64::MAX, Ord::min);
        self.rounds.confirm(round);

        // Retain applied entries for the slowest replica, even one that is out of sync, so that it
        // can catch up without a rebuild. A backup in progress needs them too.
        let existing = self.replicas.iter().filter(|replica| replica.exists);
        let needed_from = self.service.backup_retain_point(env.now).unwrap_or(copy.commit);
        copy.retain_from = existing.map(|replica| replica.durable).fold(needed_from, Ord::min);

        // Release the replies that waited for this commit point or round. A released search still
        // needs its entries in the table, from which the search index is built.
        let confirmed_round = self.rounds.confirmed();
        let progress =
            PartitionProgress { commit: copy.commit, durable: copy.durable, confirmed_round };
        for search in self.service.release_replies(progress, env) {
            copy.apply_target = copy.apply_target.max(search.point);
            env.notify_search_service(SearchEvent::Search(search.into()));
        }
    }

    /// Returns the replicas that every commit and round waits for: those in the in-sync set, and
    /// those that are joining it. A joining replica is awaited so that it can catch up under
    /// constant writes. Once it is proposed, it could also be promoted at any moment.
    pub(super) fn awaited_replicas(&self) -> impl Iterator<Item = &ReplicaProgress> {
        self.replicas.iter().filter(|replica| replica.sync_state != SyncState::OutOfSync)
    }
}
