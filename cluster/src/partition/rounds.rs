//! Numbers the rounds in which a leader confirms that it has not been deposed, as in Raft's read
//! index.
//!
//! A read may rely only on a round that began after the read arrived. A round that is already in
//! flight may have collected its confirmations before another leader took over.

/// Counts rounds. All requests that arrive while one round is in flight share the next.
#[derive(Debug, Default)]
pub(crate) struct LeadershipRounds {
    requested: u64,
    started: u64,
    confirmed: u64,
}

impl LeadershipRounds {
    /// Requests a round that has not begun yet, and returns its number.
    pub fn request_next(&mut self) -> u64 {
        self.requested = self.started + 1;
        self.requested
    }

    /// Whether a request is waiting for a round to begin.
    pub fn is_requested(&self) -> bool {
        self.requested > self.started
    }

    pub fn is_in_flight(&self) -> bool {
        self.started > self.confirmed
    }

    pub fn start(&mut self) -> u64 {
        self.started += 1;
        self.started
    }

    pub fn started(&self) -> u64 {
        self.started
    }

    /// Confirms `round` and all earlier rounds, but none that has yet to begin.
    pub fn confirm(&mut self, round: u64) {
        self.confirmed = self.confirmed.max(round.min(self.started));
    }

    pub fn confirmed(&self) -> u64 {
        self.confirmed
    }
}
