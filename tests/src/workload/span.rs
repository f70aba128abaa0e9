//! When a request was under way.

use std::time::Duration;

/// A moment on the clients' one clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// Orders moments that the clock cannot tell apart.
    pub order: i64,
    pub at: Duration,
}

/// From the sending of a request to its answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub start: Moment,
    pub end: Moment,
}

impl Span {
    pub fn is_before(self, other: Self) -> bool {
        self.end.order < other.start.order
    }

    /// For a request that may take effect at any later time.
    pub fn unending(self) -> Self {
        Self { end: Moment { order: i64::MAX, ..self.end }, ..self }
    }

    #[cfg(test)]
    pub fn of_millis(start: u64, end: u64) -> Self {
        let [start, end] =
            [start, end].map(|ms| Moment { order: ms as i64, at: Duration::from_millis(ms) });
        Self { start, end }
    }
}
