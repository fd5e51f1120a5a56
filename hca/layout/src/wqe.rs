//! The segments of work queue entries (WQEs), and how one can fail.

use bareib_verbs::layout::{at, flag, word};
use bareib_verbs::{Gid, LKey, Lid, PortNumber, QKey, Qpn, RKey, codes, layout};

/// The unit of a WQE's size, to which every segment is padded.
pub const WQE_UNIT: usize = 16;
/// The key of the segment that ends a receive WQE which is not full.
pub const END_OF_LIST: LKey = LKey(0x100);

codes! {
    /// What a send WQE does. Its completion repeats it.
    pub struct SendOpcode(u8) {
        /// Nothing.
        NOP = 0x00,
        /// mlx4: a send that invalidates the receiver's key in `immediate`.
        SEND_INVALIDATE = 0x01,
        /// An RDMA write: a [`RemoteSegment`], then data.
        WRITE = 0x08,
        /// The same with immediate data.
        WRITE_IMMEDIATE = 0x09,
        /// A send. On a UD QP a [`DatagramSegment`] precedes the data.
        SEND = 0x0a,
        /// The same with immediate data.
        SEND_IMMEDIATE = 0x0b,
        /// An RDMA read: a [`RemoteSegment`], then where the data goes.
        READ = 0x10,
        /// Compare and swap: a [`RemoteSegment`], an [`AtomicSegment`], then where the old value goes.
        COMPARE_SWAP = 0x11,
        /// Fetch and add, with the same segments.
        FETCH_ADD = 0x12,
        /// mlx4: a `RegisterSegment` follows.
        FAST_REGISTER = 0x19,
        /// mlx4: an `InvalidateSegment` follows.
        LOCAL_INVALIDATE = 0x1b,
    }

    /// Why a WQE failed.
    pub struct Syndrome(u8) {
        /// The message does not fit.
        LOCAL_LENGTH = 0x01,
        /// The WQE does not suit its QP.
        LOCAL_QP_OPERATION = 0x02,
        /// A data segment's key does not allow the access.
        LOCAL_PROTECTION = 0x04,
        /// The QP is in error.
        FLUSHED = 0x05,
        /// A registration or invalidation was refused.
        MEMORY_MANAGEMENT = 0x06,
        /// The response does not suit the request.
        BAD_RESPONSE = 0x10,
        /// The incoming request's key does not allow the access.
        LOCAL_ACCESS = 0x11,
        /// The peer found the request invalid.
        REMOTE_INVALID_REQUEST = 0x12,
        /// The peer refused the key.
        REMOTE_ACCESS = 0x13,
        /// The peer failed to carry it out.
        REMOTE_OPERATION = 0x14,
        /// The peer never answered.
        RETRY_EXCEEDED = 0x15,
        /// The peer never had a receive.
        RNR_RETRY_EXCEEDED = 0x16,
        /// The peer gave the operation up.
        REMOTE_ABORTED = 0x22,
    }
}

layout! {
    /// The destination of a UD send.
    pub struct DatagramSegment[48] {
        /// The QP's port.
        port: PortNumber = word(0x00, 25, 24),
        /// The QP's protection domain.
        pd: u32 = word(0x00, 23, 0),
        /// Whether the packet has a global route header.
        global: bool = flag(0x04, 23),
        /// The low bits of the source LID.
        path_bits: u8 = word(0x04, 22, 16),
        /// The destination's LID.
        lid: Lid = at(0x06),
        /// The index of the source GID. On mthca, port 2's follow those of port 1.
        gid_index: u8 = word(0x08, 22, 16),
        /// mthca: the longest message, in units of 256 bytes.
        log_message_size: u8 = word(0x08, 13, 12),
        /// As in a QP's path.
        static_rate: u8 = word(0x08, 11, 8),
        /// For the global route header.
        hop_limit: u8 = at(0x0b),
        /// The service level.
        service_level: u8 = word(0x0c, 31, 28),
        /// For the global route header.
        traffic_class: u8 = word(0x0c, 27, 20),
        /// For the global route header.
        flow_label: u32 = word(0x0c, 19, 0),
        /// The destination's GID. Without a global route header, mthca needs its last byte to be 2.
        gid: Gid = at(0x10),
        /// The destination's QP.
        qpn: Qpn = word(0x20, 23, 0),
        /// Its Q_Key. With the top bit set, the QP's own is sent.
        qkey: QKey = at(0x24),
    }

    /// The peer's memory.
    pub struct RemoteSegment[16] {
        /// Its address.
        address: u64 = at(0),
        /// Its key.
        key: RKey = at(8),
    }

    /// The operands of an atomic operation.
    pub struct AtomicSegment[16] {
        /// The value to swap in or to add.
        operand: u64 = at(0),
        /// The value to compare with.
        compare: u64 = at(8),
    }

    /// Local memory. Where it starts a 64-byte chunk of an mlx4 WQE, its length is written last.
    pub struct DataSegment[16] {
        /// Its length. In a send WQE, 0 means 2 GiB.
        length: u32 = word(0, 30, 0),
        /// Its key.
        key: LKey = at(4),
        /// Its address.
        address: u64 = at(8),
    }

    /// Precedes data that lies in the WQE itself. On QP0 and QP1 the packet's headers come first,
    /// on mlx4 in this form, and four bytes of room for the invariant CRC come last.
    pub struct InlineSegment[4] {
        /// Set, which tells it from a [`DataSegment`].
        inline: bool = flag(0, 31),
        /// How many bytes follow.
        length: u32 = word(0, 30, 0),
    }
}
