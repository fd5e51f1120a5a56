//! Where the registers are, and the doorbells with their records in host memory.

pub use bareib_hca_layout::registers::*;
use bareib_verbs::layout::{flag, word};
use bareib_verbs::{Qpn, layout};

/// The pages below this one hold EQ doorbells, however few the firmware says are reserved.
pub const FIRST_QUEUE_UAR: u32 = 128;
/// How many EQs have their doorbell in one page.
pub const EQS_PER_UAR: u32 = 4;
/// The [`SendDoorbell`] within a UAR page.
pub const SEND_DOORBELL: usize = 0x14;
/// The first [`EqDoorbell`] within a UAR page.
pub const EQ_DOORBELLS: usize = 0x800;
/// The distance between two of them.
pub const EQ_DOORBELL_STRIDE: usize = 8;

/// Where the doorbell of an EQ lies in [`DOORBELL_BAR`].
pub const fn eq_doorbell(eq: u32) -> usize {
    (eq / EQS_PER_UAR) as usize * UAR_PAGE_SIZE + EQ_DOORBELLS + (eq % EQS_PER_UAR) as usize * EQ_DOORBELL_STRIDE
}

layout! {
    /// Says that a send queue has new entries.
    pub struct SendDoorbell[4] {
        /// The queue pair.
        qpn: Qpn = word(0, 31, 8),
    }

    /// Frees an EQ's entries, and may ask for the next interrupt.
    pub struct EqDoorbell[4] {
        /// Whether to interrupt once more.
        arm: bool = flag(0, 31),
        /// How many entries software has taken.
        consumer_index: u32 = word(0, 23, 0),
    }

    /// The first word of a CQ's doorbell record, which is aligned to 8 bytes.
    pub struct CqConsumerRecord[4] {
        /// How many entries software has taken.
        consumer_index: u32 = word(0, 23, 0),
    }

    /// The second word of a CQ's doorbell record: a copy of the last [`CqDoorbell`].
    pub struct CqArmRecord[4] {
        /// As in the doorbell.
        sequence: u8 = word(0, 29, 28),
        /// As in the doorbell.
        command: ArmCommand = word(0, 26, 24),
        /// As in the doorbell.
        consumer_index: u32 = word(0, 23, 0),
    }

    /// The doorbell record of a receive queue or SRQ, which is aligned to 4 bytes.
    pub struct ReceiveRecord[4] {
        /// How many entries software has posted.
        posted: u16 = word(0, 15, 0),
    }
}
