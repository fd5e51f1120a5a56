//! Where the registers are, and the doorbells with their records in host memory.
//!
//! Each doorbell of a UAR page is one 64-bit write. A *set* is a 64-bit register with a bit for each EQ or
//! pin, accessed a word at a time: see [`set_bit`].

pub use bareib_hca_layout::registers::*;
use bareib_verbs::layout::{at, flag, word};
use bareib_verbs::time::Duration;
use bareib_verbs::{Qpn, codes, layout};

use crate::SendOpcode;

/// How long the card must be left alone after a reset.
pub const RESET_TIME: Duration = Duration::from_secs(1);
/// Tavor mode: the BAR of the card's own memory, unless that is hidden.
pub const MEMORY_BAR: u8 = 4;

/// Tavor mode: the set of EQs that have interrupted.
pub const EVENT_CAUSE: usize = 0x8_0700;
/// Tavor mode: writing a set here takes it out of [`EVENT_CAUSE`].
pub const CLEAR_EVENT_CAUSE: usize = 0x8_0708;
/// Tavor mode: writing a set of pins here lowers them. In mem-free mode the firmware says where this is.
pub const CLEAR_INTERRUPT: usize = 0xf_00d8;
/// Mem-free mode: the distance between the EQs' consumer indexes, each a 32-bit count of the entries taken.
pub const EQ_CONSUMER_STRIDE: usize = 8;

/// The [`SendDoorbell`] or [`TavorSendDoorbell`] within a UAR page.
pub const SEND_DOORBELL: usize = 0x10;
/// The [`TavorReceiveDoorbell`] within a UAR page.
pub const RECEIVE_DOORBELL: usize = 0x18;
/// The [`TavorEqDoorbell`] within a UAR page.
pub const EQ_DOORBELL: usize = 0x28;
/// The most WQEs for one [`SendDoorbell`].
pub const SENDS_PER_DOORBELL: u32 = 255;
/// The most WQEs for one [`TavorReceiveDoorbell`].
pub const RECEIVES_PER_DOORBELL: u32 = 256;

codes! {
    /// What a [`TavorCqDoorbell`] does.
    pub struct CqCommand(u8) {
        /// Frees one entry more than the parameter says.
        CONSUME = 1,
        /// Asks for an event on the next completion, or at once if one is not yet freed.
        ARM_NEXT = 2,
        /// The same for a solicited or failed completion.
        ARM_SOLICITED = 3,
    }

    /// What a [`TavorEqDoorbell`] does.
    pub struct EqCommand(u8) {
        /// Asks for one more interrupt.
        ARM = 2,
        /// Acknowledges the completion event of the CQ in the parameter, which cannot be armed before.
        DISARM_CQ = 3,
        /// Frees the entries before the index in the parameter, which is modulo the EQ's size.
        SET_CONSUMER = 4,
    }

    /// What a [`Record`] counts.
    pub struct RecordKind(u8) {
        /// The entries taken from a CQ.
        CQ_CONSUMER = 1,
        /// The same, as of its last [`CqDoorbell`].
        CQ_ARM = 2,
        /// The WQEs posted to a send queue, modulo 2^16.
        SEND = 3,
        /// The same for a receive queue.
        RECEIVE = 4,
        /// The same for an SRQ.
        SRQ = 5,
    }
}

layout! {
    /// Mem-free mode: says that a send queue has new WQEs, after its record was updated.
    pub struct SendDoorbell[8] {
        /// How many.
        count: u8 = at(0),
        /// How many were posted before them.
        index: u16 = word(0, 23, 8),
        /// Whether the first waits for earlier reads and atomics.
        fence: bool = flag(0, 5),
        /// What the first does.
        opcode: SendOpcode = word(0, 4, 0),
        /// The queue pair.
        qpn: Qpn = word(4, 31, 8),
        /// The first one's size.
        units: u8 = word(4, 5, 0),
    }

    /// Tavor mode: says that a send queue has a new chain of WQEs.
    pub struct TavorSendDoorbell[8] {
        /// Where the first is, as in a [`Link`](crate::Link).
        position: u32 = word(0, 31, 6),
        /// Whether it waits for earlier reads and atomics.
        fence: bool = flag(0, 5),
        /// What it does.
        opcode: SendOpcode = word(0, 4, 0),
        /// The queue pair.
        qpn: Qpn = word(4, 31, 8),
        /// The first one's size.
        units: u8 = word(4, 5, 0),
    }

    /// Tavor mode: says that a receive queue or SRQ has new WQEs.
    pub struct TavorReceiveDoorbell[8] {
        /// Where the first is, as in a [`Link`](crate::Link).
        position: u32 = word(0, 31, 6),
        /// Its size, or 0 for an SRQ.
        units: u8 = word(0, 5, 0),
        /// The QP or SRQ.
        number: u32 = word(4, 31, 8),
        /// How many; 0 stands for [`RECEIVES_PER_DOORBELL`].
        count: u8 = at(7),
    }

    /// Tavor mode: what lies at [`CQ_DOORBELL`].
    pub struct TavorCqDoorbell[8] {
        /// What to do.
        command: CqCommand = word(0, 27, 24),
        /// The CQ.
        cq: u32 = word(0, 23, 0),
        /// For arming: [`TavorCqDoorbell::AS_CONSUMED`].
        parameter: u32 = at(4),
    }

    /// Tavor mode: the doorbell of every EQ that names this UAR page.
    pub struct TavorEqDoorbell[8] {
        /// What to do.
        command: EqCommand = word(0, 27, 24),
        /// The EQ.
        eq: u8 = word(0, 5, 0),
        /// See the command.
        parameter: u32 = at(4),
    }

    /// Mem-free mode: a doorbell record. Those of a UAR page are an array in its context in ICM, with
    /// `CQ_ARM` and `SEND` records counted from its start and the others from its end.
    pub struct Record[8] {
        /// What its kind counts.
        counter: u32 = at(0),
        /// Its QP, CQ or SRQ.
        number: u32 = word(4, 31, 8),
        /// What it counts; 0 in a free record.
        kind: RecordKind = word(4, 7, 5),
        /// `CQ_ARM`: as in the doorbell. The whole record is written at once.
        sequence: u8 = word(4, 4, 3),
        /// `CQ_ARM`: as in the doorbell.
        command: ArmCommand = word(4, 2, 0),
    }
}

impl TavorCqDoorbell {
    /// Arms from the first entry that is not yet freed.
    pub const AS_CONSUMED: u32 = u32::MAX;
}
