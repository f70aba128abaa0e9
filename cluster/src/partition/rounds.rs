//! Rounds in which a leader has others confirm that it still leads.

/// Counts rounds. Everyone who asks while one is under way shares the next.
#[derive(Debug, Default)]
pub(crate) struct LeadershipRounds {
    requested: u64,
    started: u64,
    confirmed: u64,
}

impl LeadershipRounds {
    /// A round that has not begun yet.
    pub fn request_next(&mut self) -> u64 {
        self.requested = self.started + 1;
        self.requested
    }

    /// Whether someone waits for a round to begin.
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

    /// A round that is confirmed stands for all that began before it.
    pub fn confirm(&mut self, round: u64) {
        self.confirmed = self.confirmed.max(round.min(self.started));
    }

    pub fn confirmed(&self) -> u64 {
        self.confirmed
    }
}
