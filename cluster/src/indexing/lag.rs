//! Computes the lag for which a primary's [writers wait](crate::partition).
//!
//! That is normally the size of the writes that the index lacks. But after a restart or a failover
//! the index may lack minutes of them, and writers cannot wait that long. They are then charged
//! only for their own writes, and get credit for half of what the indexer does. So they run at half
//! its speed until it has caught up.

/// The part of an index's lag that is charged to the writers.
#[derive(Debug, Default)]
pub(super) struct ChargedLag(usize);

impl ChargedLag {
    pub fn bytes(&self) -> usize {
        self.0
    }

    pub fn add(&mut self, bytes: usize) {
        self.0 += bytes;
    }

    /// Records that the indexer has dealt with `bytes`, which leaves a lag of `remaining`. That is
    /// unknown during a scan.
    pub fn credit(&mut self, bytes: usize, remaining: Option<usize>) {
        let is_fully_charged = remaining.is_some_and(|remaining| self.0 >= remaining + bytes);
        let credit = if is_fully_charged { bytes } else { bytes / 2 };
        self.0 = self.0.saturating_sub(credit).min(remaining.unwrap_or(usize::MAX));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_get_half_of_the_indexing_speed_until_the_index_has_caught_up() {
        let (limit, batch) = (100, 20);
        let mut charged = ChargedLag::default();
        let mut lag = 1000;
        let mut admitted = Vec::new();
        for _ in 0..200 {
            let written = limit - charged.bytes();
            charged.add(written);
            lag = lag + written - batch;
            charged.credit(batch, Some(lag));
            admitted.push(written);
        }
        assert_eq!(admitted[..3], [limit, batch / 2, batch / 2]);
        assert_eq!((admitted[199], lag), (batch, limit - batch));
    }
}
