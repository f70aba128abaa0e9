//! The observed history of the leases on a few locks, and a checker for each of their guarantees.
//!
//! A client never sees the instant at which a lease starts or ends. It only knows that each of its
//! requests took effect at some point within that request's span. The checkers therefore reason
//! from evidence. A grant, a renewal or a successful release proves that a lease was held at some
//! point in its span. A conflicting grant, a failed renewal or a listing without the lease proves
//! that it had ended. A checker reports a violation only if no timing within the spans could
//! explain the evidence.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::workload::TimeSpan;

/// Allows for the clocks of two simulated hosts being read at different points of a step.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(10);

/// Maps each lock name to whether it is requested in shared mode.
pub type LockModes = BTreeMap<String, bool>;

/// One owner's request for a lease, with all its attempts. Each owner makes only one request.
#[derive(Clone, Debug, Default)]
pub struct LockRequest {
    pub modes: LockModes,
    pub ttl: Duration,
    /// From the start of the first attempt to the end of the last.
    pub span: TimeSpan,
    pub attempts: usize,
    /// Whether every attempt was definitely rejected.
    pub was_rejected: bool,
    pub lease: Option<ObservedLease>,
}

#[derive(Clone, Debug, Default)]
pub struct ObservedLease {
    pub token: u64,
    /// The attempt that acquired the lease, and each successful renewal.
    pub renewals: Vec<TimeSpan>,
    /// The release that ended the lease, or that may have ended it.
    pub release: Option<TimeSpan>,
    /// Whether the release was acknowledged.
    pub was_released: bool,
    /// A renewal or release whose response said that the lease had already ended.
    pub loss: Option<TimeSpan>,
}

/// One response that lists every holder and waiter.
#[derive(Clone, Debug, Default)]
pub struct LockListing {
    pub span: TimeSpan,
    /// The owner and token of each holder.
    pub holders: BTreeSet<(String, u64)>,
    /// The owner and queue position of each waiter.
    pub waiters: BTreeSet<(String, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct LeaseHistory {
    /// By owner.
    pub requests: BTreeMap<String, LockRequest>,
    pub listings: Vec<LockListing>,
    /// The forced releases that broke a lock or may still do so, with the name of the lock.
    pub force_releases: Vec<(String, TimeSpan)>,
}

type Holder<'a> = (&'a String, &'a LockRequest, &'a ObservedLease);

impl LeaseHistory {
    pub fn check(&self, min_ttl_fraction: f64) -> Result<(), String> {
        self.tokens_increase()?;
        self.holders_exclude_each_other()?;
        self.none_ends_early(min_ttl_fraction)?;
        self.waiters_are_served_in_order()?;
        self.no_rejected_request_holds_a_lock()
    }

    /// Tokens are unique, and a request that starts after another was granted gets a higher token.
    fn tokens_increase(&self) -> Result<(), String> {
        for ((one, first, a), (other, second, b)) in self.pairs() {
            if a.token == b.token || (first.span.is_before(second.span) && a.token > b.token) {
                return Err(format!(
                    "tokens did not increase: {one} got {}, and {other} got {}",
                    a.token, b.token
                ));
            }
        }
        Ok(())
    }

    /// Once a lease is granted, no older conflicting lease may be renewed or released successfully.
    /// And no listing may show two conflicting holders.
    fn holders_exclude_each_other(&self) -> Result<(), String> {
        let violation =
            |one, other| Err(format!("no exclusion: {one} and {other} held a lock at once"));
        for ((one, first, old), (other, second, new)) in self.pairs() {
            let mut proofs =
                old.renewals.iter().chain(old.release.iter().filter(|_| old.was_released));
            if old.token < new.token
                && first.conflicts_with(second)
                && proofs.any(|proof| second.span.is_before(*proof))
            {
                return violation(one, other);
            }
        }

        for LockListing { holders, .. } in &self.listings {
            for ((one, _), (other, _)) in
                holders.iter().flat_map(|a| holders.iter().map(move |b| (a, b)))
            {
                if one != other && self.requests[one].conflicts_with(&self.requests[other]) {
                    return violation(one, other);
                }
            }
        }
        Ok(())
    }

    /// A lease lasts for its time to live, counted from when its last renewal was sent, unless it
    /// is released by its owner or by force.
    fn none_ends_early(&self, min_ttl_fraction: f64) -> Result<(), String> {
        for (owner, request, lease) in self.holders() {
            let renewed_at = lease.renewals.iter().map(|it| it.start.at).max().unwrap_or_default();
            let valid_until = renewed_at + request.ttl.mul_f64(min_ttl_fraction);

            // Collect the evidence that the lease had ended: later conflicting grants, and listings
            // without it.
            let successors = self.holders().filter(|(_, other, next)| {
                next.token > lease.token && request.conflicts_with(other)
            });
            let misses = self.listings.iter().filter(|listing| {
                request.span.is_before(listing.span)
                    && !listing.holders.contains(&(owner.clone(), lease.token))
            });
            let ends = successors.map(|(_, other, _)| other.span).chain(misses.map(|it| it.span));

            // Collect the requests that could legitimately have ended it.
            let force_releases = self.force_releases.iter().filter(|(name, force_release)| {
                request.modes.contains_key(name) && !force_release.is_before(request.span)
            });
            let causes: Vec<TimeSpan> = force_releases
                .map(|(_, force_release)| *force_release)
                .chain(lease.release)
                .collect();

            // The lease ended early if it was seen to be over before it was due to expire, and
            // before any of those requests had started.
            let is_early = |seen: &TimeSpan| {
                seen.end.at + CLOCK_TOLERANCE < valid_until
                    && causes.iter().all(|cause| seen.is_before(*cause))
            };
            if let Some(seen) = ends.chain(lease.loss).find(is_early) {
                return Err(format!(
                    "early expiry: {owner}'s lease was valid until {valid_until:?}, but had ended by {:?}",
                    seen.end.at
                ));
            }
        }
        Ok(())
    }

    /// While a waiter keeps its position in the queue, no later request gets a conflicting lock.
    ///
    /// A waiter can lose its position when its node fails. So a grant counts as overtaking only if
    /// a listing shows the waiter still at the same position afterwards.
    fn waiters_are_served_in_order(&self) -> Result<(), String> {
        let mut listings_by_waiter: BTreeMap<&(String, u64), Vec<&LockListing>> = BTreeMap::new();
        for listing in &self.listings {
            listing
                .waiters
                .iter()
                .for_each(|waiter| listings_by_waiter.entry(waiter).or_default().push(listing));
        }

        for ((waiter, position), listings) in &listings_by_waiter {
            for (owner, request, lease) in self.holders() {
                // Queue positions are compared only for a request with a single attempt. With
                // several, the attempt that was seen in the queue may not be the one that was
                // granted.
                let queued_behind = |(other, other_position): &&(String, u64)| {
                    other == owner && other_position > position
                };
                let is_later = listings.iter().any(|listing| listing.span.is_before(request.span))
                    || (request.attempts == 1 && listings_by_waiter.keys().any(queued_behind));
                let has_overtaken = listings.iter().any(|listing| {
                    request.span.is_before(listing.span)
                        || listing.holders.contains(&(owner.clone(), lease.token))
                });
                if owner != waiter
                    && is_later
                    && has_overtaken
                    && request.conflicts_with(&self.requests[waiter])
                {
                    return Err(format!("out of order: {owner} went before {waiter}"));
                }
            }
        }
        Ok(())
    }

    /// After its rejection, a request neither holds a lock nor waits for one.
    ///
    /// Earlier listings prove nothing, because the request may have been granted a lease that had
    /// already ended when its node learnt of it.
    fn no_rejected_request_holds_a_lock(&self) -> Result<(), String> {
        for listing in &self.listings {
            for (owner, _) in listing.holders.iter().chain(&listing.waiters) {
                let request = &self.requests[owner];
                if request.was_rejected && request.span.is_before(listing.span) {
                    return Err(format!(
                        "{owner} was rejected, but later held or waited for a lock"
                    ));
                }
            }
        }
        Ok(())
    }

    fn holders(&self) -> impl Iterator<Item = Holder<'_>> {
        self.requests.iter().filter_map(|(owner, it)| Some((owner, it, it.lease.as_ref()?)))
    }

    fn pairs(&self) -> impl Iterator<Item = (Holder<'_>, Holder<'_>)> {
        let pairs = self.holders().flat_map(|one| self.holders().map(move |other| (one, other)));
        pairs.filter(|(one, other)| one.0 != other.0)
    }
}

impl LockRequest {
    /// Whether the two requests have a lock in common that at least one of them wants exclusively.
    fn conflicts_with(&self, other: &Self) -> bool {
        self.modes
            .iter()
            .any(|(name, shared)| other.modes.get(name).is_some_and(|it| !(*it && *shared)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holder(token: u64, start: u64) -> LockRequest {
        let span = TimeSpan::from_millis(start, start + 10);
        let lease = ObservedLease { token, renewals: vec![span], ..ObservedLease::default() };
        let (modes, ttl) = ([("job".to_owned(), false)].into(), Duration::from_secs(1));
        LockRequest { modes, ttl, span, attempts: 1, was_rejected: false, lease: Some(lease) }
    }

    fn listing(start: u64, holders: &[(&str, u64)], waiters: &[(&str, u64)]) -> LockListing {
        let owned =
            |all: &[(&str, u64)]| all.iter().map(|(it, id)| (it.to_string(), *id)).collect();
        LockListing {
            span: TimeSpan::from_millis(start, start + 1),
            holders: owned(holders),
            waiters: owned(waiters),
        }
    }

    /// Checks a valid history after applying `change` to it. In that history, `a` holds the lock
    /// from 0 ms, `b` holds it from 2000 ms, and `c` is rejected at 3000 ms.
    fn check(change: impl FnOnce(&mut LeaseHistory)) -> String {
        let rejected = LockRequest {
            span: TimeSpan::from_millis(20, 3000),
            was_rejected: true,
            lease: None,
            ..holder(0, 0)
        };
        let requests = [("a", holder(1, 0)), ("b", holder(2, 2000)), ("c", rejected)];
        let mut history = LeaseHistory {
            requests: requests.map(|(owner, it)| (owner.into(), it)).into(),
            ..LeaseHistory::default()
        };
        change(&mut history);
        history.check(1.0).err().unwrap_or_default()
    }

    #[test]
    fn each_checker_can_fail() {
        let with_b = |b| check(|history| drop(history.requests.insert("b".into(), b)));
        let with_listings =
            |listings: &[LockListing]| check(|history| history.listings = listings.to_vec());
        assert_eq!(with_listings(&[listing(500, &[("a", 1)], &[("c", 1)])]), "");
        assert!(with_b(holder(0, 2000)).starts_with("tokens did not increase"));
        assert!(
            with_listings(&[listing(2005, &[("a", 1), ("b", 2)], &[])]).starts_with("no exclusion")
        );
        assert!(with_b(holder(2, 900)).starts_with("early expiry"));
        assert!(with_listings(&[listing(500, &[], &[])]).starts_with("early expiry"));
        let overtaken = [listing(1500, &[], &[("c", 1)]), listing(2500, &[("b", 2)], &[("c", 1)])];
        assert!(with_listings(&overtaken).starts_with("out of order"));
        assert!(with_listings(&[listing(4000, &[("c", 3)], &[])]).contains("was rejected"));
    }

    #[test]
    fn a_release_or_a_forced_one_may_end_a_lease_at_any_time() {
        let early =
            |history: &mut LeaseHistory| drop(history.requests.insert("b".into(), holder(2, 900)));
        let span = TimeSpan::from_millis(800, 950);
        let released = check(|history| {
            early(history);
            history.requests.get_mut("a").unwrap().lease.as_mut().unwrap().release = Some(span);
        });
        let forced = check(|history| {
            early(history);
            history.force_releases.push(("job".into(), span));
        });
        assert_eq!([released, forced], ["", ""]);
    }
}
