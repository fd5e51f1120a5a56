//! Subnet administration: the queries by which nodes learn about the subnet.

use bareib_verbs::layout::{at, bits};
use bareib_verbs::{Gid, Lid, Mtu, PKey, Rate, ServiceId, codes, layout};

use super::{Class, Mad, MadStatus, Method, fill, request};

codes! {
    /// What an administration datagram is about.
    pub struct SaAttribute(u16) {
        /// [`ClassPortInfo`](super::ClassPortInfo).
        CLASS_PORT_INFO = 0x01,
        /// A [`Report`](super::Report).
        NOTICE = 0x02,
        /// [`InformInfo`](super::InformInfo).
        INFORM_INFO = 0x03,
        /// [`NodeRecord`](super::NodeRecord).
        NODE_RECORD = 0x11,
        /// [`PortRecord`](super::PortRecord).
        PORT_RECORD = 0x12,
        /// [`ManagerRecord`](super::ManagerRecord).
        MANAGER_RECORD = 0x18,
        /// [`PKeyRecord`](super::PKeyRecord).
        PKEY_RECORD = 0x33,
        /// [`PathRecord`].
        PATH_RECORD = 0x35,
        /// [`MemberRecord`](super::MemberRecord).
        MEMBER_RECORD = 0x38,
        /// [`InformRecord`](super::InformRecord).
        INFORM_RECORD = 0xf3,
    }

    /// What a datagram of the multi-packet protocol is.
    pub struct RmppType(u8) {
        /// A segment.
        DATA = 1,
        /// The receiver has every segment up to one, and will take those up to another.
        ACKNOWLEDGEMENT = 2,
        /// The receiver has no room.
        STOP = 3,
        /// Either end gives up.
        ABORT = 4,
    }

    /// Why a transfer was given up.
    pub struct RmppStatus(u8) {
        /// A datagram had no known type.
        BAD_TYPE = 121,
        /// An acknowledgement's window ended before its segment.
        WINDOW_TOO_SMALL = 122,
        /// A segment was acknowledged that cannot have been sent.
        SEGMENT_TOO_BIG = 123,
        /// No acknowledgement came.
        TOO_MANY_RETRIES = 126,
        /// For another reason.
        UNSPECIFIED = 127,
    }

    /// How a query's value bounds the answer's.
    pub struct Selector(u8) {
        /// The answer's is greater.
        GREATER = 0,
        /// The answer's is less.
        LESS = 1,
        /// They are equal. Every answer says this.
        EXACTLY = 2,
        /// The answer's is the best there is.
        BEST = 3,
    }

}

layout! {
    /// A [`Mad`] of the administration class, seen past the common header.
    pub struct SaMad[256] {
        /// The version of the multi-packet protocol: 1 if `rmpp_active`.
        rmpp_version: u8 = at(24),
        /// What it is in that protocol.
        rmpp_type: RmppType = at(25),
        /// How long the sender takes to respond; 31 if it does not say.
        rmpp_response_time: u8 = bits(208, 5),
        /// Whether this is the last segment.
        rmpp_last: bool = bits(213, 1),
        /// Whether this is the first segment.
        rmpp_first: bool = bits(214, 1),
        /// Whether the multi-packet protocol is in use.
        rmpp_active: bool = bits(215, 1),
        /// Why a transfer was stopped or aborted.
        rmpp_status: RmppStatus = at(27),
        /// The segment's number, from 1.
        rmpp_segment: u32 = at(28),
        /// In the first and last segment: the bytes from `sm_key` on, in all and in this one.
        /// In an acknowledgement: the end of the window.
        rmpp_length: u32 = at(32),
        /// Proves a trusted requester.
        sm_key: u64 = at(36),
        /// The distance between records of a table, in 8-byte words.
        record_words: u16 = at(44),
        /// Which fields of the record the query gives.
        components: u64 = at(48),
        /// The records.
        data: [u8; 200] = at(56),
    }

    /// A way from one port to another.
    pub struct PathRecord[64] {
        /// The service that the path is for.
        service: ServiceId = at(0),
        /// The far port.
        destination_gid: Gid = at(8),
        /// The near port.
        source_gid: Gid = at(24),
        /// The far port's LID.
        destination_lid: Lid = at(40),
        /// The near port's LID.
        source_lid: Lid = at(42),
        /// Whether it is for raw packets.
        raw: bool = bits(352, 1),
        /// The flow label of a global route header.
        flow_label: u32 = bits(356, 20),
        /// How many routers it may pass. Above 1, packets need a global route header.
        hop_limit: u8 = at(47),
        /// The traffic class of a global route header.
        traffic_class: u8 = at(48),
        /// Whether it works backwards too.
        reversible: bool = bits(392, 1),
        /// In a query: the most paths to return.
        path_count: u8 = bits(393, 7),
        /// The partition.
        pkey: PKey = at(50),
        /// The quality of service asked for.
        qos_class: u16 = bits(416, 12),
        /// The service level.
        service_level: u8 = bits(428, 4),
        /// How `mtu` is meant.
        mtu_selector: Selector = bits(432, 2),
        /// The largest payload.
        mtu: Mtu = bits(434, 6),
        /// How `rate` is meant.
        rate_selector: Selector = bits(440, 2),
        /// The speed.
        rate: Rate = bits(442, 6),
        /// How `packet_life` is meant.
        packet_life_selector: Selector = bits(448, 2),
        /// The longest trip, for [`timeout`](super::timeout).
        packet_life: u8 = bits(450, 6),
        /// Its rank among the paths returned, 0 for the best.
        preference: u8 = at(57),
    }
}

impl SaMad {
    /// The version of the class.
    pub const CLASS_VERSION: u8 = 2;
    /// The version of the multi-packet protocol.
    pub const RMPP_VERSION: u8 = 1;
    /// In the class's capabilities: it keeps multicast groups.
    pub const MULTICAST: u16 = 1 << 9;
    /// In the class's capabilities: it heeds [`PortRecord::AT_LEAST`](super::PortRecord::AT_LEAST).
    pub const CAPABILITY_MATCH: u16 = 1 << 13;
    /// In the class's further capabilities: it knows [`SEND_ONLY_FULL`](super::join_state::SEND_ONLY_FULL).
    pub const SEND_ONLY_FULL_MEMBERS: u32 = 1 << 12;
    /// The status of a request for which a table has no room.
    pub const NO_RESOURCES: MadStatus = MadStatus(0x0100);
    /// The status of a request that cannot be met.
    pub const INVALID: MadStatus = MadStatus(0x0200);
    /// The status of a query that nothing matches.
    pub const NO_RECORDS: MadStatus = MadStatus(0x0300);
    /// The status of a `Get` that several records match.
    pub const TOO_MANY_RECORDS: MadStatus = MadStatus(0x0400);
    /// The status of a request that names the wrong port or group.
    pub const INVALID_GID: MadStatus = MadStatus(0x0500);
    /// The status of a query that gives too few fields.
    pub const TOO_FEW_COMPONENTS: MadStatus = MadStatus(0x0600);

    /// A request that gives the fields of `record` that `components` names.
    pub fn request(method: Method, attribute: SaAttribute, components: u64, record: &[u8]) -> Mad {
        let header = request(Class::ADMINISTRATION, Self::CLASS_VERSION, method, attribute.0);
        Mad(Self(header.0).with_components(components).with_data(fill(record)).0)
    }
}

/// The bits of [`SaMad::components`] for a [`PathRecord`].
pub mod path_component {
    /// [`service`](super::PathRecord::service).
    pub const SERVICE: u64 = 0b11;
    /// [`destination_gid`](super::PathRecord::destination_gid).
    pub const DESTINATION_GID: u64 = 1 << 2;
    /// [`source_gid`](super::PathRecord::source_gid).
    pub const SOURCE_GID: u64 = 1 << 3;
    /// [`destination_lid`](super::PathRecord::destination_lid).
    pub const DESTINATION_LID: u64 = 1 << 4;
    /// [`source_lid`](super::PathRecord::source_lid).
    pub const SOURCE_LID: u64 = 1 << 5;
    /// [`traffic_class`](super::PathRecord::traffic_class).
    pub const TRAFFIC_CLASS: u64 = 1 << 10;
    /// [`reversible`](super::PathRecord::reversible).
    pub const REVERSIBLE: u64 = 1 << 11;
    /// [`path_count`](super::PathRecord::path_count).
    pub const PATH_COUNT: u64 = 1 << 12;
    /// [`pkey`](super::PathRecord::pkey).
    pub const PKEY: u64 = 1 << 13;
    /// [`service_level`](super::PathRecord::service_level).
    pub const SERVICE_LEVEL: u64 = 1 << 15;
    /// [`mtu_selector`](super::PathRecord::mtu_selector).
    pub const MTU_SELECTOR: u64 = 1 << 16;
    /// [`mtu`](super::PathRecord::mtu).
    pub const MTU: u64 = 1 << 17;
    /// [`rate_selector`](super::PathRecord::rate_selector).
    pub const RATE_SELECTOR: u64 = 1 << 18;
    /// [`rate`](super::PathRecord::rate).
    pub const RATE: u64 = 1 << 19;
}
