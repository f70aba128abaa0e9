//! Bounds the memory that client requests and their responses use on one node.
//!
//! Each request has a [`MemoryReservation`], which it grows before it allocates. All reservations
//! draw on one pool of [`MAX_IN_FLIGHT_BYTES`]. A request that does not fit is rejected rather than
//! queued. The limit is soft in two places: small requests are always admitted, and so are the
//! outcomes of writes, which have already taken effect.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::RequestFailure;
use crate::limits::{MAX_IN_FLIGHT_BYTES, MAX_MULTI_RESPONSE_BYTES, SMALL_REQUEST_BYTES};

/// The total size of all reservations on a node.
#[derive(Debug, Default)]
pub(crate) struct MemoryPool(Arc<AtomicUsize>);

impl MemoryPool {
    pub fn new_reservation(&self) -> Arc<MemoryReservation> {
        Arc::new(MemoryReservation { pool: self.0.clone(), bytes: 0.into(), reply_bytes: 0.into() })
    }
}

/// One request's share of the node's memory. It only grows, and is released when it is dropped.
#[derive(Debug, Default)]
pub struct MemoryReservation {
    pool: Arc<AtomicUsize>,
    bytes: AtomicUsize,
    reply_bytes: AtomicUsize,
}

impl MemoryReservation {
    /// Reserves `bytes` more. A small request always succeeds, so large requests cannot starve it.
    pub fn grow(&self, bytes: usize) -> Result<(), RequestFailure> {
        match self.bytes.load(Relaxed).saturating_add(bytes) {
            total if total <= SMALL_REQUEST_BYTES => {}
            total if total > MAX_IN_FLIGHT_BYTES => return Err(RequestFailure::RequestTooLarge),
            _ if self.pool.load(Relaxed) + bytes > MAX_IN_FLIGHT_BYTES => {
                return Err(RequestFailure::NoMemory);
            }
            _ => {}
        }
        self.force_grow(bytes);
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
        if self.reply_bytes.load(Relaxed) >= MAX_MULTI_RESPONSE_BYTES {
            return Err(RequestFailure::ReplyTooLarge);
        }
        let is_over_limit = self.pool.load(Relaxed) > MAX_IN_FLIGHT_BYTES;
        if is_over_limit && returns_source { Err(RequestFailure::NoMemory) } else { Ok(()) }
    }

    fn force_grow(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.pool.fetch_add(bytes, Relaxed);
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        self.pool.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_pool_accepts_only_small_requests_until_a_reservation_is_dropped() {
        let pool = MemoryPool::default();
        let (large, other) = (pool.new_reservation(), pool.new_reservation());
        assert_eq!(large.grow(MAX_IN_FLIGHT_BYTES + 1), Err(RequestFailure::RequestTooLarge));
        assert_eq!(large.grow(MAX_IN_FLIGHT_BYTES), Ok(()));
        assert_eq!(other.grow(SMALL_REQUEST_BYTES), Ok(()));
        assert_eq!(other.grow(1), Err(RequestFailure::NoMemory));
        drop(large);
        assert_eq!(other.grow(1), Ok(()));
    }

    #[test]
    fn a_write_outcome_is_never_rejected_but_blocks_further_writes_that_return_a_source() {
        let pool = MemoryPool::default();
        let (large, other) = (pool.new_reservation(), pool.new_reservation());
        large.grow(MAX_IN_FLIGHT_BYTES).unwrap();
        assert_eq!(other.add_outcomes(1 << 20, true), Err(RequestFailure::NoMemory));
        assert_eq!(other.add_outcomes(1 << 20, false), Ok(()));
        assert_eq!(other.check_capacity(true), Err(RequestFailure::NoMemory));
        assert_eq!(other.check_capacity(false), Ok(()));
    }
}
