//! The unit attention conditions that are pending for one nexus on each logical unit.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::table::Key;
use crate::{MAX_UNITS, UnitId};

/// A condition and its bit. The lowest bit is reported first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnitAttention {
    PowerOn = 1,
    LogicalUnitReset = 2,
}

pub struct UnitAttentions([AtomicU8; MAX_UNITS]);

impl UnitAttentions {
    pub const fn new() -> Self {
        Self([const { AtomicU8::new(0) }; _])
    }

    #[inline(always)]
    fn get_bits(&self, unit: UnitId) -> &AtomicU8 {
        &self.0[unit.to_usize() % MAX_UNITS]
    }

    #[inline(always)]
    pub fn is_pending(&self, unit: UnitId) -> bool {
        self.get_bits(unit).load(Acquire) != 0
    }

    pub fn raise(&self, unit: UnitId, attention: UnitAttention) {
        self.get_bits(unit).fetch_or(attention as u8, AcqRel);
    }

    /// Clears and returns the pending condition with the highest priority.
    pub fn take(&self, unit: UnitId) -> Option<UnitAttention> {
        [UnitAttention::PowerOn, UnitAttention::LogicalUnitReset]
            .into_iter()
            .find(|attention| self.get_bits(unit).fetch_and(!(*attention as u8), AcqRel) & *attention as u8 != 0)
    }

    pub fn clear(&self, unit: UnitId) {
        self.get_bits(unit).store(0, Release);
    }

    pub fn clear_all(&self) {
        self.0.iter().for_each(|bits| bits.store(0, Release));
    }
}
