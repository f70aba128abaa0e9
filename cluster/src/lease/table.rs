//! The leases and their waiters, and the rules by which they come and go.
//!
//! A request gets all its locks at once or none, and all waiters stand in one order. So a waiter
//! waits only for holders and for earlier waiters, and waiters can never wait for each other in a
//! ring.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::{
    Absent, Acquire, Asker, Boot, Force, Held, Hold, Holder, Lapse, LeaseSnapshot, LockConflict,
    Names, NodeId, Place, StoredLease, StoredWaiter, Terms, Token,
};

use super::lock::{BACK, FRONT, Lock};
use super::{Census, Event};
use crate::limits::{CONFLICT_HOLDERS, LOCK_ENTRY_BYTES, LOCK_TABLE_BYTES};
use crate::meta::covers;

pub(super) const NOT_HELD: Reason = Reason::LockNotHeld(Absent {});

/// A lease as its holder is told of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// Higher than that of every lease before it.
    pub token: Token,
    /// Whose it is, and what it holds.
    pub terms: Arc<Terms>,
    /// It lasts at least this long after each renewal.
    pub ttl_ms: u64,
}

#[derive(Debug)]
pub(super) struct Lease {
    pub terms: Arc<Terms>,
    pub ttl_ms: u64,
    pub renewals: u64,
    /// The requests that were answered with this lease, renewals too, less those that gave it back
    /// untold. An owner's retry through another node may be using what its first try abandons.
    takers: u64,
    /// The requests that it was granted to from the queue, whose nodes may hear of it by snapshot.
    pub askers: Vec<Asker>,
}

#[derive(Debug)]
pub(super) struct Waiter {
    pub terms: Arc<Terms>,
    pub ttl_ms: u64,
    /// Requests with the same terms share a place, so an owner that asks again keeps its own.
    askers: BTreeSet<Asker>,
}

/// What has become of some terms.
#[derive(Clone, Copy, Debug)]
enum Standing {
    Holding(Token),
    Waiting(Place),
}

#[derive(Debug, Default)]
pub(super) struct Table {
    pub leases: BTreeMap<Token, Lease>,
    pub waiters: BTreeMap<Place, Waiter>,
    pub locks: BTreeMap<String, Lock>,
    pub askers: BTreeMap<Asker, Place>,
    standings: BTreeMap<Arc<Terms>, Standing>,
    last_token: Token,
    last_place: Place,
    /// What the leases and waiters count for against [`LOCK_TABLE_BYTES`].
    bytes: usize,
    /// No part of the state: each node takes them as they come.
    pub events: Vec<Event>,
}

impl Table {
    pub fn grant(&self, token: Token) -> Option<Grant> {
        let Lease { terms, ttl_ms, .. } = self.leases.get(&token)?;
        Some(Grant { token, terms: terms.clone(), ttl_ms: *ttl_ms })
    }

    pub fn acquire(&mut self, asker: Asker, acquire: Acquire) -> Result<Kind, Reason> {
        self.assert_consistent();
        let Acquire { mut terms, ttl_ms, may_wait } = acquire;
        match self.standings.get(&terms).copied() {
            Some(Standing::Holding(token)) => return Ok(Kind::Held(self.extend(token, ttl_ms))),
            Some(Standing::Waiting(place)) if may_wait => {
                return Ok(self.join(asker, place, ttl_ms));
            }
            Some(Standing::Waiting(_)) | None => {}
        }
        let is_blocked = self.obstacle(&terms, BACK).is_some();
        if is_blocked && !may_wait {
            return Err(self.conflict(&terms, BACK));
        }
        if self.bytes + size_bytes(&terms) > LOCK_TABLE_BYTES {
            return Err(Reason::LocksFull(Absent {}));
        }
        terms.holds.shrink_to_fit();
        let terms = Arc::new(terms);
        if !is_blocked {
            return Ok(Kind::Held(self.begin(terms, ttl_ms, Vec::new())));
        }
        self.last_place.0 += 1;
        self.insert_waiter(self.last_place, Waiter { terms, ttl_ms, askers: [asker].into() });
        Ok(Kind::Queued(self.last_place))
    }

    pub fn renew(&mut self, held: &Held) -> Result<Token, Reason> {
        self.find(held).map(|token| self.extend(token, 0))
    }

    /// This and the next two return how many leases have ended.
    pub fn release(&mut self, held: &Held) -> Result<u64, Reason> {
        self.find(held).map(|token| self.end(&[token]))
    }

    pub fn force(&mut self, Force { name, within }: &Force) -> Result<u64, Reason> {
        let holders = self.locks.get(name).into_iter().flat_map(|lock| &lock.holders);
        let holders: Vec<Token> = holders.copied().collect();
        holders.iter().try_for_each(|token| check_rights(within, &self.leases[token].terms))?;
        if holders.is_empty() { Err(NOT_HELD) } else { Ok(self.end(&holders)) }
    }

    pub fn abandon(&mut self, token: Token) -> u64 {
        let Some(lease) = self.leases.get_mut(&token) else { return 0 };
        lease.takers = lease.takers.saturating_sub(1);
        if lease.takers == 0 { self.end(&[token]) } else { 0 }
    }

    /// A renewal that the leader had not applied when it proposed this has come first, and stands.
    pub fn lapse(&mut self, Lapse { token, renewals }: Lapse) {
        if self.leases.get(&token).is_some_and(|lease| lease.renewals == renewals) {
            self.end(&[token]);
        }
    }

    /// Takes requests out of the queue, and refuses each that was in it. All are out before anyone
    /// moves up, so none is granted because another has gone.
    pub fn withdraw(&mut self, askers: &[Asker]) {
        let mut gaps = Vec::new();
        for asker in askers {
            let Some(place) = self.askers.remove(asker) else { continue };
            let refusal = self.conflict(&self.waiters[&place].terms, place);
            self.events.push(Event::Answered(*asker, refusal.into()));
            let waiter = self.waiters.get_mut(&place).expect("an asker has its waiter");
            waiter.askers.remove(asker);
            if waiter.askers.is_empty() {
                gaps.push((place, self.remove_waiter(place).terms));
            }
        }
        self.move_up(&gaps);
        self.assert_consistent();
    }

    pub fn evict(&mut self, node: NodeId, boot: Boot) {
        let [first, last] = [0, u64::MAX].map(|number| Asker { node, boot, number });
        let askers: Vec<Asker> = self.askers.range(first..=last).map(|(asker, _)| *asker).collect();
        self.withdraw(&askers);
    }

    pub fn skip_tokens(&mut self, count: u64) {
        self.last_token.0 += count;
    }

    pub fn census(&self) -> Census {
        Census {
            leases: self.leases.len(),
            waiters: self.waiters.len(),
            last_token: self.last_token,
        }
    }

    pub fn to_snapshot(&self) -> LeaseSnapshot {
        let leases = self.leases.iter().map(|(&token, lease)| {
            let Lease { ttl_ms, renewals, takers, .. } = *lease;
            let (terms, askers) = (Terms::clone(&lease.terms), lease.askers.clone());
            StoredLease { token, terms, ttl_ms, renewals, takers, askers }
        });
        let waiters = self.waiters.iter().map(|(&place, waiter)| StoredWaiter {
            place,
            terms: Terms::clone(&waiter.terms),
            ttl_ms: waiter.ttl_ms,
            askers: waiter.askers.iter().copied().collect(),
        });
        LeaseSnapshot {
            last_token: self.last_token,
            last_place: self.last_place,
            leases: leases.collect(),
            waiters: waiters.collect(),
            requests: Vec::new(),
        }
    }

    pub fn from_snapshot(snapshot: LeaseSnapshot) -> Self {
        let LeaseSnapshot { last_token, last_place, leases, waiters, .. } = snapshot;
        let mut table = Self { last_token, last_place, ..Self::default() };
        for StoredLease { token, mut terms, ttl_ms, renewals, takers, askers } in leases {
            terms.holds.shrink_to_fit();
            table.insert_lease(
                token,
                Lease { terms: terms.into(), ttl_ms, renewals, takers, askers },
            );
        }
        for StoredWaiter { place, terms, ttl_ms, askers } in waiters {
            let askers = askers.into_iter().collect();
            table.insert_waiter(place, Waiter { terms: terms.into(), ttl_ms, askers });
        }
        // The assertions are about this table's own steps, and not about what it was given.
        table.last_token = table.leases.keys().copied().fold(last_token, Ord::max);
        table.last_place = table.waiters.keys().copied().fold(last_place, Ord::max);
        table
    }

    /// Checks what can be checked without a walk over the table.
    fn assert_consistent(&self) {
        let count = self.leases.len() + self.waiters.len();
        assert!(self.standings.len() <= count, "terms stand only for a lease or a waiter");
        let last = self.waiters.last_key_value();
        assert!(last.is_none_or(|(place, _)| *place <= self.last_place), "places only rise");
        assert!(self.askers.is_empty() || !self.waiters.is_empty(), "an asker has its waiter");
        assert!(self.locks.is_empty() || count > 0, "a lock is held or waited for");
        assert!(self.bytes >= count * LOCK_ENTRY_BYTES, "every lease and waiter is counted");
    }

    fn find(&self, Held { token, name, within }: &Held) -> Result<Token, Reason> {
        let terms = &self.leases.get(token).ok_or(NOT_HELD)?.terms;
        // Tokens are easy to guess, so having one proves nothing.
        check_rights(within, terms)?;
        let holds = &terms.holds;
        let is_named = name.as_ref().is_none_or(|name| holds.iter().any(|it| it.name == *name));
        if is_named { Ok(*token) } else { Err(NOT_HELD) }
    }

    /// The first lock that does not admit these terms at `place`.
    fn obstacle(&self, terms: &Terms, place: Place) -> Option<(&String, &Lock)> {
        terms.holds.iter().find_map(|Hold { name, shared }| {
            self.locks.get_key_value(name).filter(|(_, lock)| !lock.admits(*shared, place))
        })
    }

    fn conflict(&self, terms: &Terms, place: Place) -> Reason {
        let conflict = self.obstacle(terms, place).map(|(name, lock)| {
            let holders = lock.holders.iter().take(CONFLICT_HOLDERS).map(|&token| {
                let Lease { terms, ttl_ms, .. } = &self.leases[&token];
                Holder {
                    owner: terms.owner.clone(),
                    shared: lock.is_shared,
                    token,
                    ttl_ms: *ttl_ms,
                }
            });
            LockConflict { name: name.clone(), holders: holders.collect() }
        });
        // Only a waiter that is evicted together with the one before it has nothing in its way.
        Reason::LockConflict(conflict.unwrap_or_default())
    }

    fn begin(&mut self, terms: Arc<Terms>, ttl_ms: u64, askers: Vec<Asker>) -> Token {
        for Hold { name, shared } in &terms.holds {
            let lock = self.locks.get(name);
            assert!(lock.is_none_or(|it| it.admits(*shared, FRONT)), "only readers share a lock");
        }
        let newest = self.leases.last_key_value();
        assert!(newest.is_none_or(|(token, _)| *token <= self.last_token), "tokens only rise");
        let takers = askers.len().max(1) as u64;
        self.last_token.0 += 1;
        self.insert_lease(self.last_token, Lease { terms, ttl_ms, renewals: 0, takers, askers });
        self.events.push(Event::Changed(self.last_token));
        self.last_token
    }

    /// The time to live never shrinks, since whoever asked before counts on it.
    fn extend(&mut self, token: Token, ttl_ms: u64) -> Token {
        let lease = self.leases.get_mut(&token).expect("the caller has found it");
        lease.ttl_ms = lease.ttl_ms.max(ttl_ms);
        lease.renewals += 1;
        lease.takers += 1;
        self.events.push(Event::Changed(token));
        token
    }

    fn join(&mut self, asker: Asker, place: Place, ttl_ms: u64) -> Kind {
        let waiter = self.waiters.get_mut(&place).expect("the caller has found it");
        waiter.ttl_ms = waiter.ttl_ms.max(ttl_ms);
        waiter.askers.insert(asker);
        self.askers.insert(asker, place);
        Kind::Queued(place)
    }

    fn end(&mut self, tokens: &[Token]) -> u64 {
        let gaps: Vec<_> = tokens.iter().map(|it| (FRONT, self.remove_lease(*it).terms)).collect();
        self.events.extend(tokens.iter().copied().map(Event::Changed));
        self.move_up(&gaps);
        self.assert_consistent();
        tokens.len() as u64
    }

    /// Grants, in order, what has become possible because these terms have left these places. A
    /// grant makes no further one possible: as a holder it is in the way of the same requests.
    fn move_up(&mut self, gaps: &[(Place, Arc<Terms>)]) {
        // A lock's first gap uncovers all that its later ones do, so its queue is walked once.
        let mut firsts = BTreeMap::<&Hold, Place>::new();
        for (place, terms) in gaps {
            for hold in &terms.holds {
                firsts.entry(hold).and_modify(|it| *it = *place.min(it)).or_insert(*place);
            }
        }
        let mut candidates = BTreeSet::new();
        for (Hold { name, shared }, place) in firsts {
            let lock = self.locks.get(name).into_iter();
            candidates.extend(lock.flat_map(|lock| lock.unblocked_by(*shared, place)));
        }
        for place in candidates {
            if self.obstacle(&self.waiters[&place].terms, place).is_none() {
                let Waiter { terms, ttl_ms, askers } = self.remove_waiter(place);
                let token = self.begin(terms, ttl_ms, askers.iter().copied().collect());
                let answer = |asker| Event::Answered(asker, Kind::Held(token).into());
                self.events.extend(askers.into_iter().map(answer));
            }
        }
    }

    fn insert_lease(&mut self, token: Token, lease: Lease) {
        self.enter(&lease.terms, Standing::Holding(token), |lock, shared| {
            lock.holders.insert(token);
            lock.is_shared = shared;
        });
        self.leases.insert(token, lease);
    }

    fn remove_lease(&mut self, token: Token) -> Lease {
        let lease = self.leases.remove(&token).expect("the caller has found it");
        self.leave(&lease.terms, |lock, _| lock.holders.remove(&token));
        lease
    }

    fn insert_waiter(&mut self, place: Place, waiter: Waiter) {
        self.enter(&waiter.terms, Standing::Waiting(place), |lock, shared| {
            lock.queue(shared).insert(place);
        });
        self.askers.extend(waiter.askers.iter().map(|asker| (*asker, place)));
        self.waiters.insert(place, waiter);
    }

    fn remove_waiter(&mut self, place: Place) -> Waiter {
        let waiter = self.waiters.remove(&place).expect("the caller has found it");
        self.leave(&waiter.terms, |lock, shared| lock.queue(shared).remove(&place));
        for asker in &waiter.askers {
            self.askers.remove(asker);
        }
        waiter
    }

    fn enter(&mut self, terms: &Arc<Terms>, standing: Standing, add: impl Fn(&mut Lock, bool)) {
        for Hold { name, shared } in &terms.holds {
            add(self.locks.entry(name.clone()).or_default(), *shared);
        }
        self.standings.insert(terms.clone(), standing);
        self.bytes += size_bytes(terms);
    }

    fn leave(&mut self, terms: &Terms, remove: impl Fn(&mut Lock, bool) -> bool) {
        for Hold { name, shared } in &terms.holds {
            if self.locks.get_mut(name).is_some_and(|it| remove(it, *shared) && it.is_free()) {
                self.locks.remove(name);
            }
        }
        self.standings.remove(terms);
        self.bytes -= size_bytes(terms);
    }
}

fn check_rights(within: &Option<Names>, terms: &Terms) -> Result<(), Reason> {
    let is_covered = within.as_ref().is_none_or(|patterns| covers(patterns, &terms.holds));
    is_covered.then_some(()).ok_or(Reason::Forbidden(Absent {}))
}

/// A name is kept twice: in the terms, and as the key of its lock.
fn size_bytes(terms: &Terms) -> usize {
    let locks = terms.holds.iter().map(|hold| LOCK_ENTRY_BYTES + 2 * hold.name.len());
    LOCK_ENTRY_BYTES + terms.owner.len() + locks.sum::<usize>()
}
