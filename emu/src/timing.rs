//! When a card acts, within what a real one may do.

use bareib_verbs::time::Duration;

/// How far a card strays from acting at each doorbell and answering at once, which is the default.
///
/// It needs a driver that stands still while the card works, and that reports its [barriers](crate::Fabric::barrier).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    /// Whether it reads ahead in the send queues that it has served last.
    pub reads_ahead: bool,
    /// How likely a ConnectX is, from 0 to 1, to start on a WQE that it has found before the doorbell.
    pub early_start: f64,
    /// How likely each command, and each write of a completion, event or interrupt, is to be late.
    pub lateness: f64,
    /// The most that one is late by. A late start of the firmware takes as long as a real one.
    pub max_delay: Duration,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl Timing {
    /// What the cards of an [in-process](crate::inprocess) machine start with.
    pub const AWKWARD: Self = Self {
        reads_ahead: true,
        early_start: 0.5,
        lateness: 0.2,
        max_delay: Duration::from_micros(200),
        _non_exhaustive: (),
    };
}

/// A card's timing, and the dice that go with it.
#[derive(Clone)]
pub(crate) struct Pace {
    pub timing: Timing,
    random: fastrand::Rng,
}

impl Pace {
    pub fn new(timing: Timing, seed: u64) -> Self {
        Self { timing, random: fastrand::Rng::with_seed(seed) }
    }

    pub fn starts_early(&mut self) -> bool {
        self.random.f64() < self.timing.early_start
    }

    /// How late the next answer is, if it is. Short delays are the most common, since they land within a driver's next steps.
    pub fn delay(&mut self) -> Option<Duration> {
        let late = self.random.f64() < self.timing.lateness;
        late.then(|| self.timing.max_delay.mul_f64(self.random.f64().powi(3)).max(Duration::from_nanos(1)))
    }
}
