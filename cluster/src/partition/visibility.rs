//! Decides which writes a search must see.
//!
//! By default a search sees every acknowledged write. A refresh then has nothing to do, and its
//! guarantee holds on any node and across any failover. An index with a `refresh_interval` lets
//! searches share an older snapshot, as old as the last refresh. Each term begins with a refresh,
//! because the new leader does not know about the refreshes of earlier terms.

use std::time::Duration;

use pawl_proto::search::Freshness;
use pawl_proto::{IndexSettings, SeqNo};

use crate::timing::Ticks;

/// The last refresh of a partition in the current term.
#[derive(Debug)]
pub(super) struct SearchVisibility {
    point: SeqNo,
    refreshed_at: Ticks,
}

impl SearchVisibility {
    /// `end` is the end of the log when the term begins.
    pub fn new(end: SeqNo) -> Self {
        Self { point: end, refreshed_at: Ticks(0) }
    }

    pub fn refresh(&mut self, end: SeqNo, now: Ticks) {
        self.point = end;
        self.refreshed_at = now;
    }

    /// Returns the point below which a search must see every entry, and whether the search should
    /// reuse an older snapshot that reaches that point. Refreshes first, if a refresh is due.
    pub fn required_point(
        &mut self,
        freshness: Freshness,
        settings: &IndexSettings,
        end: SeqNo,
        now: Ticks,
    ) -> (SeqNo, bool) {
        let interval =
            settings.refresh_interval_ms.map(|it| Ticks::at_least(Duration::from_millis(it)));
        if freshness != Freshness::Default
            || interval.is_none_or(|interval| now - self.refreshed_at >= interval)
        {
            self.refresh(end, now);
        }
        (self.point, interval.is_some())
    }
}
