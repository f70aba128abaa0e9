//! When a request was under way.

use std::time::Duration;

/// A moment on the clients' one clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timestamp {
    /// Orders moments that the clock cannot tell apart.
    pub order: i64,
    pub at: Duration,
}

/// From the sending of a request to its answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimeSpan {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl TimeSpan {
    pub fn is_before(self, other: Self) -> bool {
        self.end.order < other.start.order
    }

    /// For a request that may take effect at any later time.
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
