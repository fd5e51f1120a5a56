//! The registers that lie in the same place on every card.

use bareib_verbs::layout::{at, word};
use bareib_verbs::{codes, layout};

/// The BAR of the control registers.
pub const CONTROL_BAR: u8 = 0;
/// The BAR of the user access region (UAR) pages, followed on mlx4 by as many BlueFlame pages.
pub const DOORBELL_BAR: u8 = 2;
/// The [`CommandRegister`](crate::CommandRegister), written one 32-bit word at a time.
pub const COMMAND: usize = 0x8_0680;
/// Its two words that hold a polled command's immediate result.
pub const COMMAND_OUTPUT: usize = 0x8_068c;
/// Its last word, a [`CommandControl`](crate::CommandControl).
pub const COMMAND_CONTROL: usize = 0x8_0698;
/// Writing [`RESET_REQUEST`] here resets the card, its configuration space included.
pub const RESET: usize = 0xf_0010;
/// mlx4: reads 0 for the one driver that thereby owns the card. Writing 0 gives it up.
pub const OWNER: usize = 0x8_069c;
/// mlx4: reads 0 for whoever may reset the card. A read between reset and `RUN_FW` hangs the firmware.
pub const RESET_LOCK: usize = 0xf_03fc;
/// The bytes that ask for a reset.
pub const RESET_REQUEST: [u8; 4] = 1_u32.to_be_bytes();
/// The size of a UAR page.
pub const UAR_PAGE_SIZE: usize = 4096;
/// The [`CqDoorbell`] within a UAR page.
pub const CQ_DOORBELL: usize = 0x20;

codes! {
    /// Which completion a CQ should report with an event.
    pub struct ArmCommand(u8) {
        /// The next solicited or failed one.
        SOLICITED = 1,
        /// The next one.
        NEXT = 2,
    }
}

layout! {
    /// Arms a CQ, in one 64-bit write after its record was updated. Tavor mode has another.
    pub struct CqDoorbell[8] {
        /// One more than the completion events that this CQ has raised, modulo 4.
        sequence: u8 = word(0, 29, 28),
        /// What to report.
        command: ArmCommand = word(0, 26, 24),
        /// The CQ.
        cq: u32 = word(0, 23, 0),
        /// How many entries software has taken. Any beyond them is reported at once.
        consumer_index: u32 = word(4, 23, 0),
        /// mthca: the same, with all its bits.
        consumer_count: u32 = at(4),
    }
}

/// The offset within a 64-bit register of the word that has a bit, and that word with only this bit.
pub const fn set_bit(bit: u8) -> (usize, [u8; 4]) {
    (if bit < 32 { 4 } else { 0 }, (1_u32 << (bit % 32)).to_be_bytes())
}
