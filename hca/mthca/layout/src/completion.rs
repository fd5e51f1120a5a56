//! Completion queue entries.

use bareib_verbs::layout::{at, flag, word};
use bareib_verbs::{Lid, Qpn, codes, layout};

use crate::Syndrome;

codes! {
    /// What a completion reports. A successful send's has its [`SendOpcode`](crate::SendOpcode), and a
    /// successful receive's the opcode of the message's last packet, of which [`Cqe::operation`] is named here.
    pub struct CqeOpcode(u8) {
        /// A send of several packets arrived.
        SEND_LAST = 0x02,
        /// The same with immediate data.
        SEND_LAST_IMMEDIATE = 0x03,
        /// A send of one packet arrived.
        SEND_ONLY = 0x04,
        /// The same with immediate data.
        SEND_ONLY_IMMEDIATE = 0x05,
        /// An RDMA write of several packets arrived, with immediate data.
        WRITE_LAST_IMMEDIATE = 0x09,
        /// The same of one packet.
        WRITE_ONLY_IMMEDIATE = 0x0b,
        /// A receive failed.
        RECEIVE_ERROR = 0xfe,
        /// A send failed.
        SEND_ERROR = 0xff,
    }
}

layout! {
    /// A completion. A failed one has only the QP, the syndromes, `doorbells`, the WQE, the opcode and the owner.
    ///
    /// In Tavor mode a failed one also stands for later WQEs of its queue, unless that is an SRQ. Software
    /// follows their [`Link`](crate::Link)s and flushes each, until a link has no size, or has
    /// `new_doorbell` set when `doorbells` such links have been passed.
    pub struct Cqe[32] {
        /// The queue pair.
        qpn: Qpn = word(0x00, 23, 0),
        /// The QP that sent the message.
        remote_qpn: Qpn = word(0x08, 23, 0),
        /// Its service level.
        service_level: u8 = word(0x0c, 31, 28),
        /// Whether it had a global route header.
        global: bool = flag(0x0c, 23),
        /// The low bits of the LID that it was sent to.
        path_bits: u8 = word(0x0c, 22, 16),
        /// The port that sent it.
        remote_lid: Lid = at(0x0e),
        /// The immediate data.
        immediate: u32 = at(0x10),
        /// For a datagram without immediate data: the index of its P_Key.
        pkey_index: u16 = at(0x10),
        /// Why it failed.
        syndrome: Syndrome = at(0x10),
        /// The maker's detail on a failure.
        vendor_syndrome: u8 = at(0x11),
        /// Tavor mode: how many later doorbells a failure covers. Each receive counts as one.
        doorbells: u16 = at(0x12),
        /// The bytes received or read. A datagram counts 40 more, for the global route header.
        length: u32 = at(0x14),
        /// The lower half of the WQE's address. Low bits may be set. Some mem-free firmware gives one entry
        /// before the start of a receive queue for its last entry.
        wqe: u32 = at(0x18),
        /// What it reports.
        opcode: CqeOpcode = at(0x1c),
        /// The opcode without the bits that name a transport.
        operation: CqeOpcode = word(0x1c, 28, 24),
        /// Whether a successful one is from the send queue.
        is_send: bool = flag(0x1c, 23),
        /// The card clears it, and software sets it to give the entry back.
        owner: bool = flag(0x1c, 7),
    }
}
