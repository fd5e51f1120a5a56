//! Completion queue entries.

use bareib_verbs::layout::{at, flag, word};
use bareib_verbs::{Lid, Qpn, codes, layout};

use crate::Syndrome;

codes! {
    /// What a completion reports, unless it is a successful send's: that has its [`SendOpcode`](crate::SendOpcode).
    pub struct CqeOpcode(u8) {
        /// An RDMA write with immediate data arrived.
        WRITE_IMMEDIATE = 0x00,
        /// A send arrived.
        SEND = 0x01,
        /// A send with immediate data arrived.
        SEND_IMMEDIATE = 0x02,
        /// A send arrived and invalidated a key.
        SEND_INVALIDATE = 0x03,
        /// Later entries are in the CQ's new buffer.
        RESIZE = 0x16,
        /// A WQE of either queue failed.
        ERROR = 0x1e,
    }
}

layout! {
    /// A completion. A failed one has only the QP, the index, the two syndromes and the last byte.
    pub struct Cqe[32] {
        /// The queue pair.
        qpn: Qpn = word(0x00, 23, 0),
        /// The immediate data, or the key that was invalidated.
        immediate: u32 = at(0x04),
        /// For a datagram without immediate data: the index of its P_Key.
        pkey_index: u8 = word(0x04, 6, 0),
        /// Whether the packet had a global route header.
        global: bool = flag(0x08, 31),
        /// The low bits of the LID that it was sent to.
        path_bits: u8 = word(0x08, 30, 24),
        /// The QP that sent it.
        remote_qpn: Qpn = word(0x08, 23, 0),
        /// Its service level.
        service_level: u8 = word(0x0c, 31, 28),
        /// The port that sent it.
        remote_lid: Lid = at(0x0e),
        /// The bytes received or read. A datagram counts 40 more, for the global route header.
        length: u32 = at(0x14),
        /// How many WQEs of its queue came before this one; for an SRQ, the entry's index.
        wqe_index: u16 = at(0x18),
        /// The maker's detail on a failure.
        vendor_syndrome: u8 = at(0x1a),
        /// Why it failed.
        syndrome: Syndrome = at(0x1b),
        /// The card writes it clear on even passes through the queue and set on odd ones.
        owner: bool = flag(0x1c, 7),
        /// Whether it is from the send queue.
        is_send: bool = flag(0x1c, 6),
        /// What it reports.
        opcode: CqeOpcode = word(0x1c, 4, 0),
    }
}
