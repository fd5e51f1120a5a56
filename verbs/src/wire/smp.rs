//! Subnet management packets, and the attributes that describe an adapter.

use super::{Class, Mad, Method};
use crate::layout::{at, bits};
use crate::{Guid, Lid, Mtu, PortNumber, PortState, codes, layout};

codes! {
    /// What a subnet management packet is about.
    pub struct SmpAttribute(u16) {
        /// A trap's contents.
        NOTICE = 0x02,
        /// 64 bytes of text.
        NODE_DESCRIPTION = 0x10,
        /// [`NodeInfo`].
        NODE_INFO = 0x11,
        /// A switch's capacities and state.
        SWITCH_INFO = 0x12,
        /// A block of 8 GUIDs.
        GUID_INFO = 0x14,
        /// [`PortInfo`].
        PORT_INFO = 0x15,
        /// A block of 32 partition keys.
        PKEY_TABLE = 0x16,
        /// The virtual lane of each service level.
        SL_TO_VL_TABLE = 0x17,
        /// The weights of the virtual lanes.
        VL_ARBITRATION = 0x18,
        /// A block of 64 unicast routes.
        LINEAR_FORWARDING = 0x19,
        /// A block of 32 multicast routes.
        MULTICAST_FORWARDING = 0x1b,
        /// A subnet manager's identity and state.
        SM_INFO = 0x20,
    }

    /// What kind of thing a node is.
    pub struct NodeType(u8) {
        /// A channel adapter.
        ADAPTER = 1,
        /// A switch.
        SWITCH = 2,
        /// A router.
        ROUTER = 3,
    }

    /// The state of a port's physical layer.
    pub struct PhysicalState(u8) {
        /// In a request: leave the state as it is.
        UNCHANGED = 0,
        /// It listens but does not signal.
        SLEEP = 1,
        /// It looks for the other end.
        POLLING = 2,
        /// It is switched off.
        DISABLED = 3,
        /// The link is up.
        LINK_UP = 5,
    }
}

layout! {
    /// A [`Mad`] of the two subnet management classes, seen past the common header.
    pub struct Smp[256] {
        /// The management key.
        m_key: u64 = at(24),
        /// Where the directed part of the route starts; permissive if at the sender.
        route_source: Lid = at(32),
        /// Where the packet goes after the directed part; permissive if nowhere.
        route_destination: Lid = at(34),
        /// The attribute.
        data: [u8; 64] = at(64),
        /// The port to leave by at each hop, from index 1.
        initial_path: [u8; 64] = at(128),
        /// The port that it entered by at each hop, from index 1.
        return_path: [u8; 64] = at(192),
    }

    /// A node's identity.
    pub struct NodeInfo[64] {
        /// The newest datagram version that it supports.
        base_version: u8 = at(0),
        /// The newest subnet management version that it supports.
        class_version: u8 = at(1),
        /// What kind of node it is.
        node_type: NodeType = at(2),
        /// How many ports it has.
        port_count: u8 = at(3),
        /// The system that it is part of.
        system_guid: Guid = at(4),
        /// The node.
        node_guid: Guid = at(12),
        /// The port that the request came in by.
        port_guid: Guid = at(20),
        /// The entries in each P_Key table.
        partition_capacity: u16 = at(28),
        /// The maker's number for the chip.
        device_id: u16 = at(30),
        /// The chip's revision.
        revision: u32 = at(32),
        /// The port that the request came in by.
        local_port: PortNumber = at(36),
        /// The maker.
        vendor_id: u32 = bits(296, 24),
    }

    /// A port's address, state and abilities.
    pub struct PortInfo[64] {
        /// The management key.
        m_key: u64 = at(0),
        /// The subnet prefix.
        gid_prefix: u64 = at(8),
        /// The base LID.
        lid: Lid = at(16),
        /// Where the master subnet manager is.
        sm_lid: Lid = at(18),
        /// The optional services that it offers.
        capabilities: u32 = at(20),
        /// The maker's diagnostic code.
        diagnostic: u16 = at(24),
        /// Seconds for which the management key holds after a failed check.
        m_key_lease: u16 = at(26),
        /// The port that the request came in by.
        local_port: PortNumber = at(28),
        /// The link widths allowed.
        width_enabled: u8 = at(29),
        /// The link widths possible.
        width_supported: u8 = at(30),
        /// The link width in use.
        width_active: u8 = at(31),
        /// The lane speeds possible.
        speed_supported: u8 = bits(256, 4),
        /// The logical state.
        state: PortState = bits(260, 4),
        /// The physical state.
        physical_state: PhysicalState = bits(264, 4),
        /// The physical state to fall back to when the link drops.
        link_down_state: PhysicalState = bits(268, 4),
        /// How strictly the management key is checked.
        m_key_protection: u8 = bits(272, 2),
        /// How many low bits of a LID select a path to this port.
        lmc: u8 = bits(277, 3),
        /// The lane speed in use.
        speed_active: u8 = bits(280, 4),
        /// The lane speeds allowed.
        speed_enabled: u8 = bits(284, 4),
        /// The MTU in use on the link.
        neighbor_mtu: Mtu = bits(288, 4),
        /// The service level that reaches the subnet manager.
        sm_service_level: u8 = bits(292, 4),
        /// The virtual lanes possible.
        lane_capability: u8 = bits(296, 4),
        /// What the port asks of the subnet manager's set-up.
        init_type: u8 = bits(300, 4),
        /// How much high-priority traffic may pass before low-priority gets a turn.
        lane_high_limit: u8 = at(38),
        /// The entries in the high-priority arbitration table.
        arbitration_high_capacity: u8 = at(39),
        /// The entries in the low-priority arbitration table.
        arbitration_low_capacity: u8 = at(40),
        /// The subnet manager's answer to `init_type`.
        init_type_reply: u8 = bits(328, 4),
        /// The largest MTU possible.
        mtu_capability: Mtu = bits(332, 4),
        /// How many discarded packets stall a lane.
        lane_stall_count: u8 = bits(336, 3),
        /// How long a packet may wait at the head of a queue.
        head_of_queue_life: u8 = bits(339, 5),
        /// The virtual lanes in use.
        operational_lanes: u8 = bits(344, 4),
        /// Partition and raw-packet filters of a switch port.
        enforcement: u8 = bits(348, 4),
        /// Packets refused for their management key.
        m_key_violations: u16 = at(44),
        /// Packets refused for their partition key.
        pkey_violations: u16 = at(46),
        /// Packets refused for their queue key.
        qkey_violations: u16 = at(48),
        /// The entries in the GUID table.
        guid_capacity: u8 = at(50),
        /// In a request: the port's clients must register with the SA again.
        client_reregister: bool = bits(408, 1),
        /// The longest trip across the subnet, as a power of two of 4.096 µs.
        subnet_timeout: u8 = bits(411, 5),
        /// The agent's longest response time, in the same unit.
        response_time: u8 = bits(419, 5),
        /// How many physical errors bring the link down.
        physical_error_limit: u8 = bits(424, 4),
        /// How many buffer overruns bring the link down.
        overrun_error_limit: u8 = bits(428, 4),
    }
}

impl PortInfo {
    /// What has been read, as a request that changes nothing. In these fields, writing it back would.
    #[must_use]
    pub fn unchanging(self) -> Self {
        self.with_state(PortState::UNCHANGED)
            .with_physical_state(PhysicalState::UNCHANGED)
            .with_link_down_state(PhysicalState::UNCHANGED)
            .with_width_enabled(0)
            .with_speed_enabled(0)
            .with_client_reregister(false)
    }
}

impl Mad {
    /// A subnet management request routed by LID.
    pub fn smp(method: Method, attribute: SmpAttribute, modifier: u32) -> Self {
        Self::new()
            .with_base_version(Self::BASE_VERSION)
            .with_class(Class::SUBNET)
            .with_class_version(1)
            .with_method(method)
            .with_attribute(attribute.0)
            .with_modifier(modifier)
    }
}
