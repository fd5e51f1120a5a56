//! The start of a work queue entry (WQE), and the destination of a datagram in Tavor mode.
//!
//! A WQE does not say what it is: a doorbell does that for the first of a batch, and the [`Link`] of
//! the WQE before it for every one. A send WQE is a [`NextSegment`], then what its transport and opcode need,
//! then data. A receive WQE is a `NextSegment` and [`DataSegment`](crate::DataSegment)s.
//!
//! | queue | its links |
//! |---|---|
//! | send, Tavor mode | A new WQE's own is cleared. The last one's gets address and opcode, then size and `fence`, with `new_doorbell` for the first of a batch. |
//! | send, mem-free | The same, but none is cleared and all have `new_doorbell`. |
//! | receive, Tavor mode | All addresses are set at the start, with [`Link::RECEIVE`]. A new WQE's has `new_doorbell` and no size; the last one's gets the size. |
//! | receive, mem-free | All addresses and sizes are set at the start. A WQE that is not full ends with [`END_OF_LIST`](crate::END_OF_LIST). |
//! | SRQ | The address of the WQE to be posted next, with `RECEIVE`. In Tavor mode the last one's gets `new_doorbell`. A WQE that is not full ends in the same way. |

use bareib_verbs::layout::{at, flag, word};
use bareib_verbs::{LKey, Lid, QKey, Qpn, layout};

use crate::SendOpcode;

/// The alignment of every WQE.
pub const WQE_ALIGNMENT: usize = 64;
/// An address vector is this much of the start of a [`DatagramSegment`](crate::DatagramSegment), and is aligned to it.
pub const ADDRESS_VECTOR_SIZE: usize = 32;
/// The last byte of the GID in an address vector that has no global route header.
pub const LOCAL_GID_MARK: u8 = 2;

layout! {
    /// What the next WQE is. Its second word is written last.
    pub struct Link[8] {
        /// The lower half of its address, in units of [`WQE_ALIGNMENT`].
        position: u32 = word(0, 31, 6),
        /// What it does.
        opcode: SendOpcode = word(0, 4, 0),
        /// Whether the card must wait for a doorbell before it.
        new_doorbell: bool = flag(4, 7),
        /// Whether it waits for earlier reads and atomics.
        fence: bool = flag(4, 6),
        /// Its size in [`WQE_UNIT`](crate::WQE_UNIT)s, or 0 if there is none.
        units: u8 = word(4, 5, 0),
    }

    /// The start of a WQE.
    pub struct NextSegment[16] {
        /// The WQE after this one.
        link: Link = at(0),
        /// On QP0 and QP1: whether it travels on the management lane.
        management_lane: bool = flag(8, 17),
        /// On QP0 and QP1: whether to keep the header's source LID, as a permissive route needs.
        keep_source_lid: bool = flag(8, 16),
        /// On QP0 and QP1: as [`QpPath::static_rate`](crate::QpPath::static_rate).
        static_rate: u8 = word(8, 14, 12),
        /// On QP0 and QP1: the service level.
        service_level: u8 = word(8, 11, 8),
        /// Whether a send has a completion on success.
        signalled: bool = flag(8, 3),
        /// Whether the receiver should raise a solicited event. Clear on QP0 and QP1.
        solicited: bool = flag(8, 1),
        /// Set in every send WQE but those of QP0 and QP1.
        always: bool = flag(8, 0),
        /// The immediate data. In a receive WQE it is software's to use.
        immediate: u32 = at(12),
        /// On QP0 and QP1, in place of `immediate`: the destination LID.
        destination: Lid = at(12),
    }

    /// The destination of a UD send in Tavor mode. The address vector must stay until the send completes.
    pub struct TavorDatagramSegment[48] {
        /// The region of the address vector.
        key: LKey = at(0x04),
        /// Its address there.
        vector: u64 = at(0x08),
        /// The destination's QP.
        qpn: Qpn = word(0x20, 23, 0),
        /// Its Q_Key. With the top bit set, the QP's own is sent.
        qkey: QKey = at(0x24),
    }
}

impl Link {
    /// The opcode in the links of an SRQ, and of a receive queue in Tavor mode.
    pub const RECEIVE: SendOpcode = SendOpcode(1);

    /// A link to the WQE whose address has this lower half.
    #[inline]
    pub fn to(address: u32) -> Self {
        Self::new().with_position(address / WQE_ALIGNMENT as u32)
    }

    /// The lower half of the next WQE's address.
    #[inline]
    pub fn address(&self) -> u32 {
        self.position() * WQE_ALIGNMENT as u32
    }
}
