//! The rules for retrying a request inside the cluster.
//!
//! A message can be lost, and its receiver can fail or be deposed before it replies. So a node
//! keeps each request open and sends it again until it has an outcome. That is safe because every
//! attempt carries the same request id, and the receiver's
//! [client sessions](crate::log::ClientSessions) execute each id at most once.
//!
//! The coordinator, the metadata proposer and the lease proposer all follow these rules:
//!
//! | rule | without it |
//! | --- | --- |
//! | A request goes to a new primary or leader at once. | Every failover adds a resend interval to the outage. |
//! | It goes to the same one again after an interval. | One lost message makes the request time out. |
//! | The first attempt always gets [`REPLY_GRACE_PERIOD`] for its reply. | A write that is sent just before its deadline ends with an unknown outcome. |
//! | A write that has been sent never fails as "not applied". | The client repeats a write that took effect. |
//!
//! [`ResendTimer`] has the first two rules, and [`RequestDeadline`] the other two. They are
//! separate because a lease request can outlive the client that waits for it.

use pawl_proto::{NodeId, Term};

use super::RequestFailure;
use crate::timing::{MAX_RESEND_INTERVAL, REPLY_GRACE_PERIOD, RESEND_INTERVAL, Ticks};

/// The receiver of an attempt: a primary or a Raft leader, in one term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub node: NodeId,
    pub term: Term,
}

/// Decides when a request is sent again.
#[derive(Debug)]
pub(crate) struct ResendTimer {
    /// The receiver of the latest attempt.
    target: Option<Target>,
    resend_at: Ticks,
    /// How long the next attempt waits for its reply.
    interval: Ticks,
    max_interval: Ticks,
}

impl ResendTimer {
    /// For small requests, which cost little to repeat.
    pub fn fixed() -> Self {
        Self {
            target: None,
            resend_at: Ticks(0),
            interval: RESEND_INTERVAL,
            max_interval: RESEND_INTERVAL,
        }
    }

    /// For large requests, whose repeats would add to the load of a slow receiver. The interval
    /// doubles with each attempt.
    pub fn with_backoff() -> Self {
        Self { max_interval: MAX_RESEND_INTERVAL, ..Self::fixed() }
    }

    /// The receiver of the latest attempt, if there has been one.
    pub fn target(&self) -> Option<Target> {
        self.target
    }

    /// Whether no attempt is still within its time for a reply.
    pub fn has_elapsed(&self, now: Ticks) -> bool {
        now >= self.resend_at
    }

    /// Whether the request should be sent to `target` now.
    pub fn is_due(&self, target: Target, now: Ticks) -> bool {
        self.target != Some(target) || self.has_elapsed(now)
    }

    pub fn record_send(&mut self, target: Target, now: Ticks) {
        if self.target.replace(target) != Some(target) {
            self.interval = RESEND_INTERVAL;
        }
        self.resend_at = now + self.interval;
        self.interval = self.max_interval.min(self.interval + self.interval);
    }

    /// Schedules the next attempt after a reply that did not finish the request. The receiver is
    /// responding, so the backoff starts again.
    pub fn restart_at(&mut self, resend_at: Ticks) {
        self.resend_at = resend_at;
        self.interval = RESEND_INTERVAL;
    }

    /// Makes the request due if its latest attempt went to `peer`, because a broken connection may
    /// have lost that attempt or its reply. Returns whether it did.
    pub fn on_reconnect(&mut self, peer: NodeId) -> bool {
        let is_affected = self.target.is_some_and(|target| target.node == peer);
        if is_affected {
            self.resend_at = Ticks(0);
        }
        is_affected
    }
}

/// Decides when a request times out, and what its client may then be told.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestDeadline {
    at: Ticks,
    was_sent: bool,
}

impl RequestDeadline {
    pub fn new(at: Ticks) -> Self {
        Self { at, was_sent: false }
    }

    pub fn was_sent(&self) -> bool {
        self.was_sent
    }

    pub fn has_passed(&self, now: Ticks) -> bool {
        now >= self.at
    }

    /// Moves the deadline. Earlier attempts still count as sent.
    pub fn move_to(&mut self, at: Ticks) {
        self.at = at;
    }

    pub fn record_send(&mut self, now: Ticks) {
        if !self.was_sent {
            self.was_sent = true;
            self.at = self.at.max(now + REPLY_GRACE_PERIOD);
        }
    }

    /// The failure to report for a write that is abandoned because of `cause`. Every other failure
    /// guarantees that nothing was changed, which is certain only if the write was never sent.
    pub fn write_failure(&self, cause: RequestFailure) -> RequestFailure {
        if self.was_sent { RequestFailure::OutcomeUnknown } else { cause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: Target = Target { node: NodeId(1), term: Term(1) };
    const NEW: Target = Target { term: Term(2), ..OLD };

    /// Sends whenever that is due, and returns the times between the first `count` + 1 attempts.
    fn intervals(timer: &mut ResendTimer, target: Target, count: usize) -> Vec<Ticks> {
        let mut sent_at = Vec::new();
        for now in (0..).map(Ticks) {
            if timer.is_due(target, now) {
                timer.record_send(target, now);
                sent_at.push(now);
            }
            if sent_at.len() > count {
                break;
            }
        }
        sent_at.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    #[test]
    fn only_a_timer_with_backoff_doubles_its_interval_and_a_new_target_resets_it() {
        assert_eq!(intervals(&mut ResendTimer::fixed(), OLD, 3), [RESEND_INTERVAL; 3]);

        let mut timer = ResendTimer::with_backoff();
        for target in [OLD, NEW] {
            let intervals = intervals(&mut timer, target, 10);
            assert_eq!(intervals[..2], [RESEND_INTERVAL, RESEND_INTERVAL + RESEND_INTERVAL]);
            assert_eq!(intervals[8..], [MAX_RESEND_INTERVAL; 2]);
        }
    }

    #[test]
    fn a_new_target_or_a_reconnection_makes_a_request_due_at_once() {
        let mut timer = ResendTimer::fixed();
        timer.record_send(OLD, Ticks(5));
        assert!(timer.is_due(NEW, Ticks(5)));

        assert!(!timer.on_reconnect(NodeId(2)));
        assert!(!timer.is_due(OLD, Ticks(5)));
        assert!(timer.on_reconnect(OLD.node));
        assert!(timer.is_due(OLD, Ticks(5)));
    }

    #[test]
    fn only_the_first_attempt_extends_the_deadline() {
        let mut deadline = RequestDeadline::new(Ticks(10));
        deadline.record_send(Ticks(9));
        let extended = Ticks(9) + REPLY_GRACE_PERIOD;
        deadline.record_send(extended - Ticks(1));
        assert!(!deadline.has_passed(extended - Ticks(1)));
        assert!(deadline.has_passed(extended));
    }

    #[test]
    fn a_write_that_was_sent_fails_with_an_unknown_outcome() {
        let mut deadline = RequestDeadline::new(Ticks(10));
        assert_eq!(deadline.write_failure(RequestFailure::NoLeader), RequestFailure::NoLeader);

        deadline.record_send(Ticks(0));
        deadline.move_to(Ticks(20));
        assert_eq!(
            deadline.write_failure(RequestFailure::NoLeader),
            RequestFailure::OutcomeUnknown
        );
    }
}
