//! When to join the broadcast group.

use bareib_verbs::time::{Duration, Instant};

/// The pause after a first failure. It doubles with each.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Old firmware cannot tell its clients that a restarted administrator has forgotten them.
const RENEWAL: Duration = Duration::from_secs(60);

/// The timing of one interface's joins. It starts with one due.
#[derive(Clone, Copy, Debug, Default)]
pub struct Schedule {
    due: Instant,
    pause: Duration,
    /// Whether something has changed since the last join began.
    disturbed: bool,
}

impl Schedule {
    /// When the next join is to begin.
    pub fn due(&self) -> Instant {
        self.due
    }

    /// The port or its subnet manager has changed, so no earlier join counts.
    pub fn disturb(&mut self) {
        *self = Self { disturbed: true, ..Self::default() };
    }

    /// A join begins.
    pub fn begin(&mut self) {
        self.disturbed = false;
    }

    /// It has ended.
    pub fn finish(&mut self, now: Instant, joined: bool) {
        if !self.disturbed {
            self.pause = if joined { Duration::ZERO } else { (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE) };
            self.due = now + if joined { RENEWAL } else { self.pause };
        }
    }
}
