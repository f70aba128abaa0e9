//! Which writes a search must see.
//!
//! As a rule that is all of them, so a refresh has nothing to do, and holds on any node and through
//! any failover. An index with a `refresh_interval` lets searches share an older view, back to the
//! last refresh. A term begins with one, since earlier terms' refreshes are not known.

use std::time::Duration;

use pawl_proto::search::Freshness;
use pawl_proto::{SeqNo, Settings};

use crate::timing::Ticks;

/// The last refresh of a lane in one term.
#[derive(Debug)]
pub(super) struct Visibility {
    point: SeqNo,
    at: Ticks,
}

impl Visibility {
    /// `end` is that of the log when the term begins.
    pub fn new(end: SeqNo) -> Self {
        Self { point: end, at: Ticks(0) }
    }

    pub fn refresh(&mut self, end: SeqNo, now: Ticks) {
        (self.point, self.at) = (end, now);
    }

    /// The point that a search must reach, and whether it should stay behind if it can.
    pub fn demand(
        &mut self,
        freshness: Freshness,
        settings: &Settings,
        end: SeqNo,
        now: Ticks,
    ) -> (SeqNo, bool) {
        let interval =
            settings.refresh_interval_ms.map(|it| Ticks::covering(Duration::from_millis(it)));
        if freshness != Freshness::Usual
            || interval.is_none_or(|interval| now - self.at >= interval)
        {
            self.refresh(end, now);
        }
        (self.point, interval.is_some())
    }
}
