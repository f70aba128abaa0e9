//! Bounds the memory that client requests and their responses use on one node.
//!
//! Each request has a [`MemoryReservation`], which it grows before it allocates. All reservations
//! draw on one pool of [`Sizes::in_flight_bytes`]. A request that does not fit is rejected rather
//! than queued. The limit is soft in two places: small requests are always admitted, and so are the
//! outcomes of writes, which have already taken effect.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::RequestFailure;
use crate::limits::{SMALL_REQUEST_BYTES, Sizes};

/// The total size of all reservations on a node.
#[derive(Debug)]
pub(crate) struct MemoryPool {
    used_bytes: AtomicUsize,
    max_bytes: usize,
    max_reply_bytes: usize,
}

impl MemoryPool {
    pub fn new(sizes: &Sizes) -> Arc<Self> {
        Arc::new(Self {
            used_bytes: 0.into(),
            max_bytes: sizes.in_flight_bytes,
            max_reply_bytes: sizes.response_bytes,
        })
    }

    pub fn new_reservation(self: &Arc<Self>) -> Arc<MemoryReservation> {
        Arc::new(MemoryReservation { pool: self.clone(), bytes: 0.into(), reply_bytes: 0.into() })
    }
}

/// A pool without limits, for the node's own requests, which limit themselves.
impl Default for MemoryPool {
    fn default() -> Self {
        Self { used_bytes: 0.into(), max_bytes: usize::MAX, max_reply_bytes: usize::MAX }
    }
}

/// One request's share of the node's memory. It only grows, and is released when it is dropped.
#[derive(Debug, Default)]
pub struct MemoryReservation {
    pool: Arc<MemoryPool>,
    bytes: AtomicUsize,
    reply_bytes: AtomicUsize,
}

impl MemoryReservation {
    /// Reserves `bytes` more. A small request always succeeds, so large requests cannot starve it.
    pub fn grow(&self, bytes: usize) -> Result<(), RequestFailure> {
        let MemoryPool { used_bytes, max_bytes, .. } = &*self.pool;
        let total = self.bytes.load(Relaxed).saturating_add(bytes);
        if total > *max_bytes {
            return Err(RequestFailure::RequestTooLarge(*max_bytes));
        }
        let add = |used| {
            Some(used + bytes).filter(|used| used <= max_bytes || total <= SMALL_REQUEST_BYTES)
        };
        used_bytes
            .fetch_update(Relaxed, Relaxed, add)
            .map_err(|_| RequestFailure::NoMemory(*max_bytes))?;
        self.bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// Accounts for outcomes that have arrived. They count twice, because they will be copied into
    /// the response.
    ///
    /// The outcomes of reads may be rejected. The outcomes of writes must reach the client, so they
    /// may overdraw the pool.
    pub(crate) fn add_outcomes(&self, bytes: usize, are_reads: bool) -> Result<(), RequestFailure> {
        if are_reads {
            self.grow(2 * bytes)?
        } else {
            self.force_grow(2 * bytes)
        }
        self.reply_bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// Checks whether the request may send more operations. `returns_source` says that they include
    /// writes that return their documents, whose outcomes would overdraw a full pool further.
    pub(crate) fn check_capacity(&self, returns_source: bool) -> Result<(), RequestFailure> {
        let MemoryPool { used_bytes, max_bytes, max_reply_bytes } = &*self.pool;
        if self.reply_bytes.load(Relaxed) >= *max_reply_bytes {
            return Err(RequestFailure::ReplyTooLarge(*max_reply_bytes));
        }
        match returns_source && used_bytes.load(Relaxed) > *max_bytes {
            true => Err(RequestFailure::NoMemory(*max_bytes)),
            false => Ok(()),
        }
    }

    fn force_grow(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.pool.used_bytes.fetch_add(bytes, Relaxed);
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        self.pool.used_bytes.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_IN_FLIGHT_BYTES: usize = 8 << 20;

    #[test]
    fn a_full_pool_accepts_only_small_requests_until_a_reservation_is_dropped() {
        let pool =
            MemoryPool::new(&Sizes { in_flight_bytes: MAX_IN_FLIGHT_BYTES, ..Sizes::default() });
        let (large, other) = (pool.new_reservation(), pool.new_reservation());
        assert_eq!(
            large.grow(MAX_IN_FLIGHT_BYTES + 1),
            Err(RequestFailure::RequestTooLarge(MAX_IN_FLIGHT_BYTES))
        );
        assert_eq!(large.grow(MAX_IN_FLIGHT_BYTES), Ok(()));
        assert_eq!(other.grow(SMALL_REQUEST_BYTES), Ok(()));
        assert_eq!(other.grow(1), Err(RequestFailure::NoMemory(MAX_IN_FLIGHT_BYTES)));
        drop(large);
        assert_eq!(other.grow(1), Ok(()));
    }

    #[test]
    fn a_write_outcome_is_never_rejected_but_blocks_further_writes_that_return_a_source() {
        let pool =
            MemoryPool::new(&Sizes { in_flight_bytes: MAX_IN_FLIGHT_BYTES, ..Sizes::default() });
        let (large, other) = (pool.new_reservation(), pool.new_reservation());
        large.grow(MAX_IN_FLIGHT_BYTES).unwrap();
        assert_eq!(
            other.add_outcomes(1 << 20, true),
            Err(RequestFailure::NoMemory(MAX_IN_FLIGHT_BYTES))
        );
        assert_eq!(other.add_outcomes(1 << 20, false), Ok(()));
        assert_eq!(other.check_capacity(true), Err(RequestFailure::NoMemory(MAX_IN_FLIGHT_BYTES)));
        assert_eq!(other.check_capacity(false), Ok(()));
    }
}
