//! The entries that a leader logs without being asked: purges, expiries and changes to the start of
//! the change feed.

use pawl_proto::{Entry, FeedStart, NodeId};

use super::Executor;
use crate::counters::Counter;
use crate::env::Env;
use crate::log::Overlay;
use crate::partition::{ExecContext, TurnBudget};
use crate::storage;
use crate::timing::RESEND_INTERVAL;

impl Executor {
    /// Does periodic cleanup: expires old replies and jobs, asks about an orphaned hold, and
    /// removes whatever has outlived its time.
    pub fn tick(
        &mut self,
        context: &mut ExecContext<'_>,
        turn_budget: &mut TurnBudget,
        env: &mut Env,
    ) -> storage::Result<()> {
        if env.now.is_multiple_of(RESEND_INTERVAL) {
            self.pending_replies.expire(env.now);
            self.holds.take_expired(env.now).iter().for_each(|job| self.remove_job(job));
        }
        self.holds.query_if_orphaned(context.partition, context.catalog, env);

        if context.is_sealed() || !self.retention.is_running() {
            return Ok(());
        }
        if !self.reads.feed.is_waiting()
            && let trimmed = self.feed.trim(context, &self.retention, env.now)
            && let Some(Some(start)) = self.reads.feed.complete(trimmed, context.partition, env)?
        {
            env.counters.increment(Counter::FeedTrims);
            self.append_feed_start(start, context, env)?;
        }

        // These entries can be large, so they wait while memory is short.
        if !context.has_room_for_cleanup() || context.backlog.is_node_exhausted() {
            return Ok(());
        }
        if !self.reads.purge.is_waiting() {
            let purged = self.purge(context, env);
            self.reads.purge.complete(purged, context.partition, env)?;
        }
        if !self.reads.expiry.is_waiting() {
            let expired = self.expire_oldest(context, turn_budget, env);
            self.reads.expiry.complete(expired, context.partition, env)?;
        }
        Ok(())
    }

    /// Turns the change feed on or off, if the settings have changed. That waits for the end of a
    /// hold, because the sequencer has been told whether its decision must list every write.
    pub(super) fn switch_feed(
        &mut self,
        context: &mut ExecContext<'_>,
        env: &Env,
    ) -> storage::Result<()> {
        match self.feed.follow_settings(context) {
            Some(start) if !self.holds.is_holding() && !context.is_sealed() => {
                self.append_feed_start(start, context, env)
            }
            _ => Ok(()),
        }
    }

    /// Purges the rows whose retention period has ended, and drops the sessions of removed nodes.
    fn purge(&mut self, context: &mut ExecContext<'_>, env: &Env) -> storage::Result<()> {
        let removed_nodes: Vec<NodeId> =
            self.sessions.open_nodes().filter(|node| context.catalog.was_removed(*node)).collect();
        let mut overlay = Overlay::new(context.log, context.rows);
        let settings = &context.index.settings;
        let changes =
            self.sweeper.sweep(&mut overlay, settings, &self.retention, &self.holds, env.now)?;
        let records_clock = self.retention.needs_recording(env.now)
            && (self.sweeper.has_pending_rows(settings) || self.feed.has_records());

        if !changes.is_empty() || !removed_nodes.is_empty() || records_clock {
            env.counters.add(Counter::Purged, changes.len() / 2);
            let entry = Entry { changes, removed_nodes, ..Entry::default() };
            self.sessions.record_entry(&entry);
            self.append_entry(entry, context, env)?;
        }
        Ok(())
    }

    fn append_feed_start(
        &mut self,
        start: FeedStart,
        context: &mut ExecContext<'_>,
        env: &Env,
    ) -> storage::Result<()> {
        self.append_entry(
            Entry { feed_start: Some(start.into()), ..Entry::default() },
            context,
            env,
        )
    }
}
