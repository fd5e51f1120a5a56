//! The reservation of RESERVE and RELEASE (SPC-2). It excludes every other initiator, over every protocol.

use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::table::{Key, key};

key! {
    /// Identifies an I_T nexus: the relation between one initiator port and one target port.
    NexusId
}

const UNRESERVED: u16 = 0;

/// The holder's index plus 1, or [`UNRESERVED`].
#[derive(Default)]
pub struct Reservation(AtomicU16);

impl Reservation {
    #[inline(always)]
    pub fn holder(&self) -> Option<NexusId> {
        self.0.load(Acquire).checked_sub(1).map(NexusId::new)
    }

    /// Whether a nexus other than `nexus` holds it.
    #[inline(always)]
    pub fn conflicts_with(&self, nexus: NexusId) -> bool {
        self.holder().is_some_and(|holder| holder != nexus)
    }

    /// Returns whether `nexus` holds it afterwards.
    pub fn try_reserve(&self, nexus: NexusId) -> bool {
        let encoded = nexus.index() + 1;
        self.0.compare_exchange(UNRESERVED, encoded, AcqRel, Acquire).unwrap_or_else(|holder| holder) == UNRESERVED
            || self.holder() == Some(nexus)
    }

    /// Releases it if `nexus` is the holder.
    pub fn release(&self, nexus: NexusId) {
        let _ = self.0.compare_exchange(nexus.index() + 1, UNRESERVED, AcqRel, Acquire);
    }

    pub fn clear(&self) {
        self.0.store(UNRESERVED, Release);
    }
}
