//! The headers of an unreliable datagram. All but the last lead other packets too.

use crate::layout::{at, bits};
use crate::{Gid, Lid, PKey, Psn, QKey, Qpn, codes, layout};

/// The virtual lane of subnet management packets.
pub const MANAGEMENT_LANE: u8 = 15;
/// The bytes of invariant CRC that end each packet and count towards its length.
pub const ICRC_SIZE: usize = 4;

codes! {
    /// What follows the local route header.
    pub struct NextHeader(u8) {
        /// The base transport header.
        TRANSPORT = 2,
        /// A global route header.
        GLOBAL = 3,
    }
}

layout! {
    /// The local route header.
    pub struct Lrh[8] {
        /// The virtual lane.
        lane: u8 = bits(0, 4),
        /// The link protocol's version, 0.
        version: u8 = bits(4, 4),
        /// The service level.
        service_level: u8 = bits(8, 4),
        /// What follows.
        next_header: NextHeader = bits(14, 2),
        /// The port that it goes to.
        destination: Lid = at(2),
        /// The length in 4-byte words, from this header through the invariant CRC.
        words: u16 = bits(37, 11),
        /// The port that it comes from.
        source: Lid = at(6),
    }

    /// The global route header.
    pub struct Grh[40] {
        /// [`Grh::VERSION`].
        version: u8 = bits(0, 4),
        /// The traffic class.
        traffic_class: u8 = bits(4, 8),
        /// The flow label.
        flow_label: u32 = bits(12, 20),
        /// The bytes after this header, through the invariant CRC.
        payload_length: u16 = at(4),
        /// [`Grh::TRANSPORT`].
        next_header: u8 = at(6),
        /// How many routers it may still pass.
        hop_limit: u8 = at(7),
        /// The port that it comes from.
        source: Gid = at(8),
        /// The port or group that it goes to.
        destination: Gid = at(24),
    }

    /// The base transport header.
    pub struct Bth[12] {
        /// The transport in the top three bits, and the operation.
        opcode: u8 = at(0),
        /// Whether the receiver should raise a solicited event.
        solicited: bool = bits(8, 1),
        /// Whether the sender's path is in the migrated state.
        migrated: bool = bits(9, 1),
        /// The bytes added to round the payload up to a word.
        padding: u8 = bits(10, 2),
        /// The transport's version, 0.
        version: u8 = bits(12, 4),
        /// The partition.
        pkey: PKey = at(2),
        /// The queue pair that it goes to.
        destination: Qpn = bits(40, 24),
        /// Whether the sender asks for an acknowledgement.
        ack_request: bool = bits(64, 1),
        /// The sequence number.
        psn: Psn = bits(72, 24),
    }

    /// The datagram extended transport header.
    pub struct Deth[8] {
        /// The key that the receiver must hold.
        qkey: QKey = at(0),
        /// The queue pair that it comes from.
        source: Qpn = bits(40, 24),
    }
}

impl Grh {
    /// The only version there is.
    pub const VERSION: u8 = 6;
    /// Says that the base transport header follows.
    pub const TRANSPORT: u8 = 0x1b;
}

impl Bth {
    /// The opcode of a datagram without immediate data.
    pub const UD_SEND: u8 = 0x64;
}
