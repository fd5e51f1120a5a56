//! The attributes of switches and subnet managers.

use bareib_verbs::layout::{at, bits};
use bareib_verbs::{Guid, Lid, PortNumber, codes, layout};

/// How many LIDs a block of a linear forwarding table holds, one byte for each.
pub const FORWARDING_BLOCK: usize = 64;
/// How many groups a block of a multicast forwarding table holds, one mask of ports for each.
pub const MULTICAST_BLOCK: usize = 32;
/// How many ports such a mask names.
pub const PORTS_PER_MASK: u8 = 16;
/// In a forwarding table: the LID is not reachable.
pub const NO_ROUTE: PortNumber = PortNumber(0xff);

codes! {
    /// What a subnet manager is doing.
    pub struct SmState(u8) {
        /// Nothing.
        INACTIVE = 0,
        /// It explores the subnet.
        DISCOVERING = 1,
        /// It watches the master.
        STANDBY = 2,
        /// It runs the subnet.
        MASTER = 3,
    }
}

layout! {
    /// A switch's capacities and state.
    pub struct SwitchInfo[64] {
        /// The entries in the linear forwarding table.
        linear_capacity: u16 = at(0),
        /// The entries in the random forwarding table.
        random_capacity: u16 = at(2),
        /// The entries in the multicast forwarding table.
        multicast_capacity: u16 = at(4),
        /// The highest LID that the linear table forwards.
        linear_top: Lid = at(6),
        /// Where a LID that the random table lacks goes.
        default_port: PortNumber = at(8),
        /// Where multicast with no entry goes.
        default_multicast_primary: PortNumber = at(9),
        /// Where it goes if it came in by that port.
        default_multicast_secondary: PortNumber = at(10),
        /// How long a packet may stay in the switch, for [`timeout`](super::timeout).
        life_time: u8 = bits(88, 5),
        /// Whether a port went up or down. Writing it set clears it.
        port_state_change: bool = bits(93, 1),
        /// Whether one request can program the lanes of all ports.
        optimized_lane_mapping: u8 = bits(94, 2),
        /// How many LIDs a port may have in the random table.
        lids_per_port: u16 = at(12),
        /// The entries in each port's partition enforcement table.
        enforcement_capacity: u16 = at(14),
        /// The partition and raw-packet filters that it has.
        enforcement: u8 = bits(128, 4),
        /// Whether port 0 has the states of an adapter's port.
        enhanced_port_0: bool = bits(132, 1),
        /// The highest LID that the multicast table forwards.
        multicast_top: Lid = at(18),
    }

    /// A subnet manager's identity and state.
    pub struct SmInfo[64] {
        /// Its port.
        guid: Guid = at(0),
        /// The key by which managers trust each other.
        key: u64 = at(8),
        /// A count that rises while it works.
        activity: u32 = at(16),
        /// Its claim to be master. The highest wins, and then the lowest GUID.
        priority: u8 = bits(160, 4),
        /// What it is doing.
        state: SmState = bits(164, 4),
        /// Padding to the specification. The built-in manager marks itself here.
        signature: u64 = at(56),
    }
}

impl SmInfo {
    /// The modifier of a `Set` by which the master makes another manager master.
    pub const HANDOVER: u32 = 1;
    /// The modifier of a `Set` by which that one confirms it.
    pub const ACKNOWLEDGE: u32 = 2;
}

/// The modifier that names a block of groups, and by `position` which run of ports its masks are for.
pub const fn multicast_modifier(block: usize, position: u8) -> u32 {
    (position as u32) << 28 | block as u32
}
