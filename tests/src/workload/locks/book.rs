//! What was seen of the leases on a few locks, and a checker for each thing that is promised of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::workload::Span;

/// Two simulated hosts do not pass through a step at the same moment.
const CLOCK_SLACK: Duration = Duration::from_millis(10);

/// Names, each with whether it is shared.
pub type Holds = BTreeMap<String, bool>;

/// All that one owner asked for. No owner comes twice.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub holds: Holds,
    pub ttl: Duration,
    /// From its first try to the answer to its last.
    pub span: Span,
    pub tries: usize,
    /// Whether each try was told no.
    pub was_refused: bool,
    pub lease: Option<Lease>,
}

#[derive(Clone, Debug, Default)]
pub struct Lease {
    pub token: u64,
    /// The try that won it, and each renewal.
    pub renewals: Vec<Span>,
    /// A release that did end it, or may have.
    pub release: Option<Span>,
    /// Whether that release was told that it had.
    pub was_released: bool,
    /// A request that was told that it is over.
    pub loss: Option<Span>,
}

/// One answer that shows every holder and waiter.
#[derive(Clone, Debug, Default)]
pub struct Sight {
    pub span: Span,
    /// Owners and tokens.
    pub holders: BTreeSet<(String, u64)>,
    /// Owners and places.
    pub waiters: BTreeSet<(String, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct Book {
    /// By owner.
    pub requests: BTreeMap<String, Request>,
    pub sights: Vec<Sight>,
    /// Forced releases that did break a lock, or may yet.
    pub forces: Vec<(String, Span)>,
}

type Holder<'a> = (&'a String, &'a Request, &'a Lease);

impl Book {
    pub fn check(&self, lease_share: f64) -> Result<(), String> {
        self.tokens_rise()?;
        self.holders_exclude_each_other()?;
        self.none_ends_early(lease_share)?;
        self.waiters_are_served_in_order()?;
        self.no_refused_request_holds()
    }

    fn tokens_rise(&self) -> Result<(), String> {
        for ((one, first, a), (other, second, b)) in self.pairs() {
            if a.token == b.token || (first.span.is_before(second.span) && a.token > b.token) {
                return Err(format!(
                    "tokens did not rise: {one} got {}, and {other} got {}",
                    a.token, b.token
                ));
            }
        }
        Ok(())
    }

    /// Once a lease is granted, nothing shows that an older one in its way still stands.
    fn holders_exclude_each_other(&self) -> Result<(), String> {
        let broken =
            |one, other| Err(format!("no exclusion: {one} and {other} held a lock at once"));
        for ((one, first, old), (other, second, new)) in self.pairs() {
            let mut proofs =
                old.renewals.iter().chain(old.release.iter().filter(|_| old.was_released));
            if old.token < new.token
                && first.conflicts_with(second)
                && proofs.any(|proof| second.span.is_before(*proof))
            {
                return broken(one, other);
            }
        }
        for Sight { holders, .. } in &self.sights {
            for ((one, _), (other, _)) in
                holders.iter().flat_map(|a| holders.iter().map(move |b| (a, b)))
            {
                if one != other && self.requests[one].conflicts_with(&self.requests[other]) {
                    return broken(one, other);
                }
            }
        }
        Ok(())
    }

    /// A lease lasts for its time to live from when its last renewal was sent, unless it is
    /// released or broken.
    fn none_ends_early(&self, lease_share: f64) -> Result<(), String> {
        for (owner, request, lease) in self.holders() {
            let renewed_at = lease.renewals.iter().map(|it| it.start.at).max().unwrap_or_default();
            let sure_until = renewed_at + request.ttl.mul_f64(lease_share);
            let successors = self.holders().filter(|(_, other, next)| {
                next.token > lease.token && request.conflicts_with(other)
            });
            let misses = self.sights.iter().filter(|sight| {
                request.span.is_before(sight.span)
                    && !sight.holders.contains(&(owner.clone(), lease.token))
            });
            let ends = successors.map(|(_, other, _)| other.span).chain(misses.map(|it| it.span));
            let forces = self.forces.iter().filter(|(name, force)| {
                request.holds.contains_key(name) && !force.is_before(request.span)
            });
            let causes: Vec<Span> = forces.map(|(_, force)| *force).chain(lease.release).collect();
            let is_early = |seen: &Span| {
                seen.end.at + CLOCK_SLACK < sure_until
                    && causes.iter().all(|cause| seen.is_before(*cause))
            };
            if let Some(seen) = ends.chain(lease.loss).find(is_early) {
                return Err(format!(
                    "early expiry: {owner}'s lease was good until {sure_until:?}, and over at {:?}",
                    seen.end.at
                ));
            }
        }
        Ok(())
    }

    /// While a waiter keeps its place, nobody who came later gets a lock that it waits for. It may
    /// lose its place with its node, so only what happened between two sights of it counts.
    fn waiters_are_served_in_order(&self) -> Result<(), String> {
        let mut stays: BTreeMap<&(String, u64), Vec<&Sight>> = BTreeMap::new();
        for sight in &self.sights {
            sight.waiters.iter().for_each(|waiter| stays.entry(waiter).or_default().push(sight));
        }
        for ((waiter, place), sights) in &stays {
            for (owner, request, lease) in self.holders() {
                // Of several tries, any may be the one that stood in the queue.
                let stood_behind = |(other, its): &&(String, u64)| other == owner && its > place;
                let is_later = sights.iter().any(|sight| sight.span.is_before(request.span))
                    || (request.tries == 1 && stays.keys().any(stood_behind));
                let has_passed = sights.iter().any(|sight| {
                    request.span.is_before(sight.span)
                        || sight.holders.contains(&(owner.clone(), lease.token))
                });
                if owner != waiter
                    && is_later
                    && has_passed
                    && request.conflicts_with(&self.requests[waiter])
                {
                    return Err(format!("out of order: {owner} went before {waiter}"));
                }
            }
        }
        Ok(())
    }

    /// Before its refusal it may have had a lease that was over when its node learnt of it.
    fn no_refused_request_holds(&self) -> Result<(), String> {
        for sight in &self.sights {
            for (owner, _) in sight.holders.iter().chain(&sight.waiters) {
                let request = &self.requests[owner];
                if request.was_refused && request.span.is_before(sight.span) {
                    return Err(format!("{owner} was refused, and then held or waited"));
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

impl Request {
    fn conflicts_with(&self, other: &Self) -> bool {
        self.holds
            .iter()
            .any(|(name, shared)| other.holds.get(name).is_some_and(|it| !(*it && *shared)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holder(token: u64, start: u64) -> Request {
        let span = Span::of_millis(start, start + 10);
        let lease = Lease { token, renewals: vec![span], ..Lease::default() };
        let (holds, ttl) = ([("job".to_owned(), false)].into(), Duration::from_secs(1));
        Request { holds, ttl, span, tries: 1, was_refused: false, lease: Some(lease) }
    }

    fn sight(start: u64, holders: &[(&str, u64)], waiters: &[(&str, u64)]) -> Sight {
        let owned =
            |all: &[(&str, u64)]| all.iter().map(|(it, id)| (it.to_string(), *id)).collect();
        Sight {
            span: Span::of_millis(start, start + 1),
            holders: owned(holders),
            waiters: owned(waiters),
        }
    }

    /// `a` holds from 0 ms, `b` from 2000 ms, and `c` is refused at 3000 ms.
    fn check(change: impl FnOnce(&mut Book)) -> String {
        let refused = Request {
            span: Span::of_millis(20, 3000),
            was_refused: true,
            lease: None,
            ..holder(0, 0)
        };
        let requests = [("a", holder(1, 0)), ("b", holder(2, 2000)), ("c", refused)];
        let mut book = Book {
            requests: requests.map(|(owner, it)| (owner.into(), it)).into(),
            ..Book::default()
        };
        change(&mut book);
        book.check(1.0).err().unwrap_or_default()
    }

    #[test]
    fn each_checker_can_fail() {
        let with_b = |b| check(|book| drop(book.requests.insert("b".into(), b)));
        let with_sights = |sights: &[Sight]| check(|book| book.sights = sights.to_vec());
        assert_eq!(with_sights(&[sight(500, &[("a", 1)], &[("c", 1)])]), "");
        assert!(with_b(holder(0, 2000)).starts_with("tokens did not rise"));
        assert!(
            with_sights(&[sight(2005, &[("a", 1), ("b", 2)], &[])]).starts_with("no exclusion")
        );
        assert!(with_b(holder(2, 900)).starts_with("early expiry"));
        assert!(with_sights(&[sight(500, &[], &[])]).starts_with("early expiry"));
        let passed = [sight(1500, &[], &[("c", 1)]), sight(2500, &[("b", 2)], &[("c", 1)])];
        assert!(with_sights(&passed).starts_with("out of order"));
        assert!(with_sights(&[sight(4000, &[("c", 3)], &[])]).contains("was refused"));
    }

    #[test]
    fn a_release_or_a_forced_one_may_end_a_lease_at_any_time() {
        let early = |book: &mut Book| drop(book.requests.insert("b".into(), holder(2, 900)));
        let span = Span::of_millis(800, 950);
        let released = check(|book| {
            early(book);
            book.requests.get_mut("a").unwrap().lease.as_mut().unwrap().release = Some(span);
        });
        let forced = check(|book| {
            early(book);
            book.forces.push(("job".into(), span));
        });
        assert_eq!([released, forced], ["", ""]);
    }
}
