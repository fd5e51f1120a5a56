//! Reports a lost disk cache to each initiator once per logical unit, by failing its next flush.
//!
//! The state outlives the initiator's sessions. A loss counts as reported only when the initiator's HCA has
//! acknowledged the failed flush's response.

use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::Relaxed;

use bareib_verbs::Wait;
use bareib_verbs::platform::{Platform, PlatformError};

use crate::table::{Key, Table, key};
use crate::{Limits, MAX_INITIATORS, MAX_UNITS, UnitId};

key! {
    /// Identifies an initiator port and its protocol, across sessions.
    InitiatorId
}

/// For each initiator and logical unit, the low 16 bits of the last reported value of
/// [`Disk::losses`](crate::block::Disk::losses).
pub struct WriteLossTracker(Table<InitiatorId, [AtomicU16; MAX_UNITS]>);

impl WriteLossTracker {
    pub fn get_capacity(limits: &Limits) -> u16 {
        limits.channels.max(MAX_INITIATORS as u16)
    }

    pub fn new(wait: Wait, platform: &impl Platform, limits: &Limits) -> Result<Self, PlatformError> {
        Table::new(wait, platform, Self::get_capacity(limits), |_| [const { AtomicU16::new(0) }; _]).map(Self)
    }

    pub fn is_reported(&self, initiator: InitiatorId, unit: UnitId, loss_count: u32) -> bool {
        self.0[initiator][unit.to_usize()].load(Relaxed) == loss_count as u16
    }

    pub fn mark_reported(&self, initiator: InitiatorId, unit: UnitId, loss_count: u32) {
        self.0[initiator][unit.to_usize()].store(loss_count as u16, Relaxed);
    }

    /// Exempts a new logical unit from the `loss_count` losses that its disk has had so far.
    pub fn initialize_unit(&self, unit: UnitId, loss_count: u32) {
        self.0.keys().for_each(|initiator| self.mark_reported(initiator, unit, loss_count));
    }
}
