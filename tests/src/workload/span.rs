//! The interval during which a request was in flight.

use std::time::Duration;

/// An instant on the clock that all clients share.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timestamp {
    /// A logical time, which orders instants that the clock cannot tell apart.
    pub order: i64,
    pub at: Duration,
}

/// The interval from sending a request to receiving its response.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimeSpan {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl TimeSpan {
    /// Whether this request ended before `other` started. If neither of two requests is before the
    /// other, they were concurrent, and may have taken effect in either order.
    pub fn is_before(self, other: Self) -> bool {
        self.end.order < other.start.order
    }

    /// Extends the span indefinitely, for a request that may take effect at any later time.
    pub fn open_ended(self) -> Self {
        Self { end: Timestamp { order: i64::MAX, ..self.end }, ..self }
    }

    #[cfg(test)]
    pub fn from_millis(start: u64, end: u64) -> Self {
        let [start, end] =
            [start, end].map(|ms| Timestamp { order: ms as i64, at: Duration::from_millis(ms) });
        Self { start, end }
    }
}
