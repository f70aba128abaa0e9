//! Which writes a search must see.
//!
//! As a rule that is all of them, so a refresh has nothing to do, and holds on any node and through
//! any failover. An index with a `refresh_interval` lets searches share an older view, back to the
//! last refresh. A term begins with one, since earlier terms' refreshes are not known.

use std::time::Duration;

use pawl_proto::search::Freshness;
use pawl_proto::{IndexSettings, SeqNo};

use crate::timing::Ticks;

/// The last refresh of a lane in one term.
#[derive(Debug)]
pub(super) struct SearchVisibility {
    point: SeqNo,
    refreshed_at: Ticks,
}

impl SearchVisibility {
    /// `end` is that of the log when the term begins.
    pub fn new(end: SeqNo) -> Self {
        Self { point: end, refreshed_at: Ticks(0) }
    }

    pub fn refresh(&mut self, end: SeqNo, now: Ticks) {
        (self.point, self.refreshed_at) = (end, now);
    }

    /// The point that a search must reach, and whether it should stay behind if it can.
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
