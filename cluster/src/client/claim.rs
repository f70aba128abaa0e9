//! Bounds the memory that clients' requests and their answers hold on one node.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::limits::{ANSWER_BYTES, IN_FLIGHT_BYTES, SMALL_REQUEST_BYTES};
use crate::machine::Failure;

/// The bytes of all claims on a node.
#[derive(Debug, Default)]
pub(super) struct Pool(Arc<AtomicUsize>);

impl Pool {
    pub fn claim(&self) -> Arc<Claim> {
        Arc::new(Claim { pool: self.0.clone(), bytes: 0.into(), answer_bytes: 0.into() })
    }
}

/// One request's share of the node's memory. It only grows, and is given back when it is dropped.
#[derive(Debug, Default)]
pub struct Claim {
    pool: Arc<AtomicUsize>,
    bytes: AtomicUsize,
    answer_bytes: AtomicUsize,
}

impl Claim {
    /// Asks for `bytes` more. A small request is never refused, so large ones cannot shut it out.
    pub fn grow(&self, bytes: usize) -> Result<(), Failure> {
        match self.bytes.load(Relaxed).saturating_add(bytes) {
            own if own <= SMALL_REQUEST_BYTES => {}
            own if own > IN_FLIGHT_BYTES => return Err(Failure::RequestTooLarge),
            _ if self.pool.load(Relaxed) + bytes > IN_FLIGHT_BYTES => {
                return Err(Failure::NoMemory);
            }
            _ => {}
        }
        self.take(bytes);
        Ok(())
    }

    /// Counts outcomes that have arrived, and the answer that they will be copied into. Those of
    /// reads may be refused. Those of writes must be told, so they may overdraw the pool.
    pub(crate) fn add_outcomes(&self, bytes: usize, are_reads: bool) -> Result<(), Failure> {
        if are_reads {
            self.grow(2 * bytes)?
        } else {
            self.take(2 * bytes)
        }
        self.answer_bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// Whether more operations may be sent, which may be writes that return their documents.
    pub(crate) fn check_room(&self, returns_written: bool) -> Result<(), Failure> {
        if self.answer_bytes.load(Relaxed) >= ANSWER_BYTES {
            return Err(Failure::AnswerTooLarge);
        }
        let is_overdrawn = self.pool.load(Relaxed) > IN_FLIGHT_BYTES;
        if is_overdrawn && returns_written { Err(Failure::NoMemory) } else { Ok(()) }
    }

    fn take(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.pool.fetch_add(bytes, Relaxed);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.pool.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_pool_takes_only_small_requests_until_a_claim_is_dropped() {
        let pool = Pool::default();
        let (large, other) = (pool.claim(), pool.claim());
        assert_eq!(large.grow(IN_FLIGHT_BYTES + 1), Err(Failure::RequestTooLarge));
        assert_eq!(large.grow(IN_FLIGHT_BYTES), Ok(()));
        assert_eq!(other.grow(SMALL_REQUEST_BYTES), Ok(()));
        assert_eq!(other.grow(1), Err(Failure::NoMemory));
        drop(large);
        assert_eq!(other.grow(1), Ok(()));
    }

    #[test]
    fn the_outcome_of_a_write_is_never_refused_but_holds_back_more_of_its_kind() {
        let pool = Pool::default();
        let (large, other) = (pool.claim(), pool.claim());
        large.grow(IN_FLIGHT_BYTES).unwrap();
        assert_eq!(other.add_outcomes(1 << 20, true), Err(Failure::NoMemory));
        assert_eq!(other.add_outcomes(1 << 20, false), Ok(()));
        assert_eq!(other.check_room(true), Err(Failure::NoMemory));
        assert_eq!(other.check_room(false), Ok(()));
    }
}
