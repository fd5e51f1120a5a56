//! The segments of work queue entries (WQEs).
//!
//! A send WQE is a [`ControlSegment`], then what its transport and opcode need, then data. A
//! receive WQE is only [`DataSegment`](crate::DataSegment)s, after an [`SrqLink`] if it belongs to an SRQ.

use bareib_verbs::layout::{at, flag, word};
use bareib_verbs::{DmaAddr, Lid, Qpn, RKey, layout};

use crate::SendOpcode;

/// The card reads a send queue in chunks of this size. No inline segment may cross one.
pub const WQE_CHUNK: usize = 64;
/// How far past the last posted WQE the card may read. That much, and one WQE, stays unused.
pub const PREFETCH_SIZE: usize = 2048;
/// Starts each chunk of an unused send WQE, except its first.
pub const STAMP: [u8; 4] = [0xff; 4];

layout! {
    /// The start of a send WQE. Its first word is written last.
    pub struct ControlSegment[16] {
        /// Clear on even passes through the queue and set on odd ones; so a new queue has it set.
        owner: bool = flag(0, 31),
        /// For BlueFlame: how many WQEs were posted before this one.
        blueflame_index: u16 = word(0, 23, 8),
        /// What to do.
        opcode: SendOpcode = word(0, 4, 0),
        /// For BlueFlame: the queue pair.
        blueflame_qpn: Qpn = word(4, 31, 8),
        /// Whether to wait for earlier reads and atomics.
        fence: bool = flag(4, 6),
        /// The whole WQE's size in [`WQE_UNIT`](crate::WQE_UNIT)s.
        units: u8 = word(4, 5, 0),
        /// On QP0 and QP1: whether it travels on the management lane.
        management_lane: bool = flag(8, 17),
        /// On QP0 and QP1: whether to keep the header's source LID, as a permissive route needs.
        keep_source_lid: bool = flag(8, 16),
        /// On QP0 and QP1: as [`QpPath::static_rate`](crate::QpPath::static_rate).
        static_rate: u8 = word(8, 15, 12),
        /// On QP0 and QP1: the service level.
        service_level: u8 = word(8, 11, 8),
        /// Whether to wait for every earlier WQE; set for registration and invalidation.
        strong_order: bool = flag(8, 7),
        /// [`ControlSegment::SIGNALLED`], or 0 for no completion on success.
        completion: u8 = word(8, 3, 2),
        /// Whether the receiver should raise a solicited event.
        solicited: bool = flag(8, 1),
        /// The immediate data, or the key to invalidate.
        immediate: u32 = at(12),
        /// On QP0 and QP1, in place of `immediate`: the destination LID.
        destination: Lid = at(12),
    }

    /// A fast registration.
    pub struct RegisterSegment[48] {
        /// Whether a peer may use atomics.
        atomic: bool = flag(0x00, 31),
        /// Whether a peer may write.
        remote_write: bool = flag(0x00, 30),
        /// Whether a peer may read.
        remote_read: bool = flag(0x00, 29),
        /// Whether receives and reads may land in it.
        local_write: bool = flag(0x00, 28),
        /// Whether it may be sent from.
        local_read: bool = flag(0x00, 27),
        /// The region's new key, of which only the low byte may differ from the last.
        key: RKey = at(0x04),
        /// Its pages, as [`Mtt`](crate::Mtt) entries aligned to 64 bytes.
        page_list: DmaAddr = at(0x08),
        /// The address of its first byte.
        start: u64 = at(0x10),
        /// Its length.
        length: u64 = at(0x18),
        /// The size of its pages, in bytes as a power of two.
        page_shift: u32 = at(0x24),
    }

    /// A local invalidation.
    pub struct InvalidateSegment[32] {
        /// The key.
        key: RKey = at(8),
    }

    /// The start of an SRQ's WQE.
    pub struct SrqLink[16] {
        /// The entry that will be posted after this one.
        next: u16 = at(2),
    }
}

impl ControlSegment {
    /// Asks for a completion.
    pub const SIGNALLED: u8 = 3;
}
