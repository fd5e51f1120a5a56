//! What a sweep found: a tree that spans the subnet from the manager's port.
//!
//! All traffic follows that tree. It has no cycles, so the routes cannot deadlock.

use bareib_verbs::{Gid, Guid, Lid, Mtu, PKey, PortCapabilities, PortNumber, PortState};
use heapless::Vec;

use super::{End, MAX_NODES};
use crate::wire::{NO_ROUTE, NodeInfo, NodeType, PortInfo, Rate};

/// The rates, slowest first, each with its multiple of 2.5 Gb/s.
pub const RATES: [(u8, Rate); 9] = [
    (1, Rate::GBPS_2_5),
    (2, Rate::GBPS_5),
    (4, Rate::GBPS_10),
    (8, Rate::GBPS_20),
    (12, Rate::GBPS_30),
    (16, Rate::GBPS_40),
    (24, Rate::GBPS_60),
    (32, Rate::GBPS_80),
    (48, Rate::GBPS_120),
];

/// What a link or a path can carry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Capacity {
    pub mtu: Mtu,
    /// An index into [`RATES`].
    pub speed: u8,
}

impl Capacity {
    /// A rate that has no name counts as the slowest.
    pub const fn new(mtu: Mtu, rate: Rate) -> Self {
        let mut speed = RATES.len() - 1;
        while speed > 0 && RATES[speed].1.0 != rate.0 {
            speed -= 1;
        }
        Self { mtu, speed: speed as u8 }
    }

    pub fn rate(self) -> Rate {
        RATES[usize::from(self.speed)].1
    }

    pub fn of(port: &PortInfo) -> Self {
        let speed = RATES.iter().rposition(|(multiple, _)| *multiple <= port.link_rate()).unwrap_or(0);
        Self { mtu: port.mtu_capability().clamp(Mtu::BYTES_256, Mtu::BYTES_4096), speed: speed as u8 }
    }

    pub fn min(self, other: Self) -> Self {
        Self { mtu: self.mtu.min(other.mtu), speed: self.speed.min(other.speed) }
    }
}

/// What has a LID: a switch, or one port of an adapter.
#[derive(Clone, Copy)]
pub struct Node {
    pub identity: NodeInfo,
    pub description: [u8; 64],
    /// Of the port that holds its LID, as last read or written.
    pub info: PortInfo,
    /// The first block of that port's partition keys.
    pub pkeys: [u8; 64],
    pub lid: Lid,
    pub prefix: u64,
    /// The way to it, and its port towards the manager.
    pub entry: End,
    /// The node before it, which comes earlier in the list, and that node's port to it.
    pub parent: (usize, PortNumber),
    /// Of the link to its parent.
    pub capacity: Capacity,
    /// Whether it gave this sweep no answer, so that all this is from an earlier one.
    pub silent: bool,
    /// Whether its clients have been told to register with this administrator.
    pub greeted: bool,
}

impl Node {
    pub fn guid(&self) -> Guid {
        self.identity.port_guid()
    }

    pub fn gid(&self) -> Gid {
        Gid::new(self.prefix, self.guid())
    }

    /// How many ports it has, if it is a switch.
    pub fn switch_ports(&self) -> Option<u8> {
        (self.identity.node_type() == NodeType::SWITCH).then_some(self.identity.port_count())
    }

    /// The port that holds its LID.
    pub fn addressed_port(&self) -> End {
        End { port: self.switch_ports().map_or(self.entry.port, |_| PortNumber(0)), ..self.entry }
    }

    pub fn can(&self, capability: PortCapabilities) -> bool {
        PortCapabilities::from_bits_retain(self.info.capabilities()).contains(capability)
    }

    /// The port that holds a switch's LID need not have a state.
    pub fn is_in_service(&self) -> bool {
        self.info.state() == PortState::ACTIVE || self.switch_ports().is_some()
    }

    pub fn partitions(&self) -> impl Iterator<Item = PKey> {
        self.pkeys.as_chunks().0.iter().map(|key| PKey(u16::from_be_bytes(*key))).filter(|key| key.partition() != 0)
    }
}

/// The switches and adapter ports of a subnet.
#[derive(Clone, Default)]
pub struct Topology {
    pub(super) nodes: Vec<Node, MAX_NODES>,
}

impl Topology {
    /// A subnet of which nothing is known.
    pub(super) const fn new() -> Self {
        Self { nodes: Vec::new() }
    }

    /// Each one's GUID and LID, the manager's own port first.
    pub fn ports(&self) -> impl ExactSizeIterator<Item = (Guid, Lid)> {
        self.nodes.iter().map(|node| (node.guid(), node.lid))
    }

    /// The same without the switches.
    pub fn adapter_ports(&self) -> impl Iterator<Item = (Guid, Lid)> {
        self.nodes.iter().filter(|node| node.switch_ports().is_none()).map(|node| (node.guid(), node.lid))
    }

    pub(super) fn find(&self, guid: Guid) -> Option<&Node> {
        self.nodes.iter().find(|node| node.guid() == guid)
    }

    /// The node that the tree reaches through `port` of node `parent`.
    pub(super) fn behind(&self, parent: Guid, port: PortNumber) -> Option<&Node> {
        self.nodes.iter().skip(1).find(|node| (self.nodes[node.parent.0].guid(), node.parent.1) == (parent, port))
    }

    /// The port by which node `switch` sends packets for `lid`.
    pub(super) fn exit(&self, switch: usize, lid: Lid) -> PortNumber {
        let Some(mut node) = self.nodes.iter().position(|node| node.lid == lid) else { return NO_ROUTE };
        let mut port = PortNumber(0);
        while node > switch {
            (node, port) = self.nodes[node].parent;
        }
        if node == switch { port } else { self.nodes[switch].entry.port }
    }

    /// The least of the links between two nodes.
    pub(super) fn capacity(&self, mut from: usize, mut to: usize) -> Capacity {
        let mut capacity = self.nodes[from.max(to)].capacity;
        while from != to {
            let later = &self.nodes[from.max(to)];
            capacity = capacity.min(later.capacity);
            (from, to) = (from.min(to), later.parent.0);
        }
        capacity
    }
}
