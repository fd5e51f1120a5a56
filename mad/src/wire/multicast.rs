//! Membership of multicast groups.

use bareib_verbs::layout::{at, bits};
use bareib_verbs::{Address, Gid, GlobalRoute, Lid, Mtu, PKey, PortNumber, QKey, layout};

use super::{Rate, Selector};

layout! {
    /// A multicast group, and one port's place in it.
    pub struct MemberRecord[52] {
        /// The group.
        group: Gid = at(0),
        /// The member.
        port: Gid = at(16),
        /// The key of its datagrams.
        qkey: QKey = at(32),
        /// The LID that they go to.
        lid: Lid = at(36),
        /// How `mtu` is meant.
        mtu_selector: Selector = bits(304, 2),
        /// The largest payload.
        mtu: Mtu = bits(306, 6),
        /// The traffic class of the global route header.
        traffic_class: u8 = at(39),
        /// The partition.
        pkey: PKey = at(40),
        /// How `rate` is meant.
        rate_selector: Selector = bits(336, 2),
        /// The speed.
        rate: Rate = bits(338, 6),
        /// How `packet_life` is meant.
        packet_life_selector: Selector = bits(344, 2),
        /// The longest trip, for [`timeout`](super::timeout).
        packet_life: u8 = bits(346, 6),
        /// The service level.
        service_level: u8 = bits(352, 4),
        /// The flow label of the global route header.
        flow_label: u32 = bits(356, 20),
        /// How many routers its datagrams may pass.
        hop_limit: u8 = at(47),
        /// How far it reaches; 2 is the subnet.
        scope: u8 = bits(384, 4),
        /// The member's roles, from [`join_state`].
        join_state: u8 = bits(388, 4),
        /// Whether another port joined on its behalf.
        proxy: bool = bits(392, 1),
    }
}

impl MemberRecord {
    /// The IPv4 broadcast group of a partition.
    pub fn broadcast_group(pkey: PKey) -> Gid {
        Gid(core::net::Ipv6Addr::new(0xff12, 0x401b, pkey.full().0, 0, 0, 0, 0xffff, 0xffff).octets())
    }

    /// The way from `port` to the group.
    pub fn address(&self, port: PortNumber) -> Address {
        let global = Some(GlobalRoute {
            destination: self.group(),
            source_index: 0,
            hop_limit: self.hop_limit(),
            traffic_class: self.traffic_class(),
            flow_label: self.flow_label(),
        });
        Address { service_level: self.service_level(), rate: self.rate(), global, ..Address::new(port, self.lid()) }
    }
}

/// The bits of [`MemberRecord::join_state`].
pub mod join_state {
    /// It sends and receives, and keeps the group in being.
    pub const FULL: u8 = 1;
    /// It sends and receives.
    pub const NON_MEMBER: u8 = 2;
    /// It sends.
    pub const SEND_ONLY: u8 = 4;
    /// It sends, and keeps the group in being.
    pub const SEND_ONLY_FULL: u8 = 8;
}

/// The bits of [`SaMad::components`](super::SaMad::components) for a [`MemberRecord`].
pub mod member_component {
    /// [`group`](super::MemberRecord::group).
    pub const GROUP: u64 = 1 << 0;
    /// [`port`](super::MemberRecord::port).
    pub const PORT: u64 = 1 << 1;
    /// [`qkey`](super::MemberRecord::qkey).
    pub const QKEY: u64 = 1 << 2;
    /// [`lid`](super::MemberRecord::lid).
    pub const LID: u64 = 1 << 3;
    /// [`mtu_selector`](super::MemberRecord::mtu_selector).
    pub const MTU_SELECTOR: u64 = 1 << 4;
    /// [`mtu`](super::MemberRecord::mtu).
    pub const MTU: u64 = 1 << 5;
    /// [`traffic_class`](super::MemberRecord::traffic_class).
    pub const TRAFFIC_CLASS: u64 = 1 << 6;
    /// [`pkey`](super::MemberRecord::pkey).
    pub const PKEY: u64 = 1 << 7;
    /// [`rate_selector`](super::MemberRecord::rate_selector).
    pub const RATE_SELECTOR: u64 = 1 << 8;
    /// [`rate`](super::MemberRecord::rate).
    pub const RATE: u64 = 1 << 9;
    /// [`packet_life_selector`](super::MemberRecord::packet_life_selector).
    pub const PACKET_LIFE_SELECTOR: u64 = 1 << 10;
    /// [`packet_life`](super::MemberRecord::packet_life).
    pub const PACKET_LIFE: u64 = 1 << 11;
    /// [`service_level`](super::MemberRecord::service_level).
    pub const SERVICE_LEVEL: u64 = 1 << 12;
    /// [`flow_label`](super::MemberRecord::flow_label).
    pub const FLOW_LABEL: u64 = 1 << 13;
    /// [`hop_limit`](super::MemberRecord::hop_limit).
    pub const HOP_LIMIT: u64 = 1 << 14;
    /// [`scope`](super::MemberRecord::scope).
    pub const SCOPE: u64 = 1 << 15;
    /// [`join_state`](super::MemberRecord::join_state).
    pub const JOIN_STATE: u64 = 1 << 16;
    /// [`proxy`](super::MemberRecord::proxy).
    pub const PROXY: u64 = 1 << 17;
}
