//! The administrator's records of nodes and ports.

use bareib_verbs::layout::at;
use bareib_verbs::{Lid, PortNumber, layout};

use super::{NodeInfo, PortInfo, SmInfo};

layout! {
    /// A switch, or an adapter as one of its ports shows it.
    pub struct NodeRecord[108] {
        /// The port.
        lid: Lid = at(0),
        /// The part of [`NodeInfo`] that is in use.
        identity: [u8; 40] = at(4),
        /// The text by which tools show it.
        description: [u8; 64] = at(44),
    }

    /// A port.
    pub struct PortRecord[68] {
        /// Its LID, or its switch's.
        lid: Lid = at(0),
        /// Its number.
        port: PortNumber = at(2),
        /// Its state, without the management key.
        info: PortInfo = at(4),
    }

    /// A block of a port's partition keys.
    pub struct PKeyRecord[72] {
        /// The port's LID, or its switch's.
        lid: Lid = at(0),
        /// Which block of 32.
        block: u16 = at(2),
        /// The port's number.
        port: PortNumber = at(4),
        /// The keys.
        keys: [u8; 64] = at(8),
    }

    /// A subnet manager.
    pub struct ManagerRecord[25] {
        /// Its port.
        lid: Lid = at(0),
        /// The part of [`SmInfo`] that the specification defines.
        info: [u8; 21] = at(4),
    }
}

impl NodeRecord {
    /// The node's identity.
    pub fn node_info(&self) -> NodeInfo {
        NodeInfo(super::fill(self.identity()))
    }
}

impl ManagerRecord {
    /// The manager's identity and state.
    pub fn sm_info(&self) -> SmInfo {
        SmInfo(super::fill(self.info()))
    }
}

impl PortRecord {
    /// The bit of [`SaMad::components`](super::SaMad::components) for the port's capabilities.
    pub const CAPABILITIES: u64 = 1 << 7;
    /// In a query's modifier: a port matches if it has those capabilities, whatever others it has.
    pub const AT_LEAST: u32 = 1 << 31;
}
