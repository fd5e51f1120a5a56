//! What a driver has cost the bus.

use bareib_verbs::time::{Duration, Instant};

/// Counts of what a card and its driver have done. They last through resets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// Doorbells of send queues. A whole BlueFlame copy is one.
    pub send_doorbells: u64,
    /// Writes that arm a completion queue.
    pub cq_arms: u64,
    /// Writes that acknowledge events, arm an event queue, or do both.
    pub eq_writes: u64,
    /// Reads of a BAR, but for those of the error buffer, which every driver looks at now and then.
    pub register_reads: u64,
    /// Firmware commands, whatever became of them.
    pub commands: u64,
    /// Interrupts raised, by a vector or by the pin.
    pub interrupts: u64,
    /// Reads and writes of the machine's memory.
    pub transfers: u64,
    /// How long the driver has left the card alone after resetting it.
    pub reset_time: Duration,
    /// When the driver reset the card, until it next looks at it.
    pub(crate) reset_at: Option<Instant>,
}

impl Activity {
    /// Every driver learns from configuration space that a reset has ended.
    pub(crate) fn note_config_read(&mut self, now: Instant) {
        self.reset_time += self.reset_at.take().map_or(Duration::ZERO, |reset| now - reset);
    }
}
