//! A switch with no management processor of its own: a subnet manager programs its tables.

use bareib_mad::wire::{NO_ROUTE, Notice, NoticeType, SwitchInfo, TrapNumber};
use bareib_verbs::wire::{Class, Mad, MadStatus, Method, NodeType, Smp, SmpAttribute};
use bareib_verbs::{Guid, Lid, PortNumber, PortState, Qpn};

use super::node::{Block, table_block};
use super::{Node, Packet, Port, PortChange, record_hop, reply_to};

/// The InfiniScale IV.
const DEVICE_ID: u16 = 0xbd36;
const MANAGEMENT_PORT: PortNumber = PortNumber(0);
const MULTICAST_GROUPS: u16 = 1024;
/// A multicast entry names ports in masks of this many.
const PORTS_PER_MASK: usize = 16;
const PKEYS: usize = 8;
/// The `PortInfo` capabilities: traps, lane mapping and a system image GUID.
const CAPABILITIES: u32 = 1 << 3 | 1 << 6 | 1 << 11;

pub(crate) struct Switch {
    pub node: Node,
    tables: Tables,
    traps: u64,
}

struct Tables {
    info: SwitchInfo,
    unicast: Vec<PortNumber>,
    /// For each run of 16 ports, every group's mask.
    multicast: Vec<Vec<u16>>,
}

impl Tables {
    fn attribute(&mut self, request: &Mad, new: Option<Block>) -> Result<Block, MadStatus> {
        let modifier = request.modifier();
        match SmpAttribute(request.attribute()) {
            SmpAttribute::SWITCH_INFO => {
                if let Some(wanted) = new.map(SwitchInfo) {
                    self.info.set_linear_top(wanted.linear_top());
                    self.info.set_life_time(wanted.life_time());
                    self.info.set_port_state_change(self.info.port_state_change() && !wanted.port_state_change());
                }
                Ok(self.info.0)
            }
            SmpAttribute::LINEAR_FORWARDING => table_block(&mut self.unicast, modifier, new, 0, || ()),
            SmpAttribute::MULTICAST_FORWARDING => {
                let masks = self.multicast.get_mut((modifier >> 28) as usize).ok_or(MadStatus::BAD_VALUE)?;
                table_block(masks, modifier & 0x1ff, new, 0, || ())
            }
            _ => Err(MadStatus::BAD_ATTRIBUTE),
        }
    }

    fn route(&self, lid: Lid) -> Option<PortNumber> {
        let port = self.unicast.get(usize::from(lid.0)).filter(|_| lid <= self.info.linear_top());
        port.copied().filter(|&port| port != NO_ROUTE)
    }

    fn members(&self, group: Lid) -> impl Iterator<Item = PortNumber> {
        let index = usize::from(group.0 - Lid::FIRST_MULTICAST.0);
        let masks = self.multicast.iter().map(move |masks| masks.get(index).copied().unwrap_or(0));
        let flags = masks.flat_map(|mask| (0..PORTS_PER_MASK).map(move |bit| mask >> bit & 1 != 0));
        (0..=u8::MAX).zip(flags).filter_map(|(port, member)| member.then_some(PortNumber(port)))
    }
}

impl Switch {
    pub fn new(guid: Guid, count: u8) -> Self {
        let mut ports: Vec<_> = (0..=count).map(|_| Port { enabled: true, ..Port::new(guid, PKEYS, 1) }).collect();
        ports[0].set_link(true);
        ports[0].info = ports[0].info.with_state(PortState::ACTIVE).with_capabilities(CAPABILITIES);
        let unicast = Lid::FIRST_MULTICAST.0;
        let tables = Tables {
            info: SwitchInfo::new().with_linear_capacity(unicast).with_multicast_capacity(MULTICAST_GROUPS),
            unicast: vec![NO_ROUTE; unicast.into()],
            multicast: vec![vec![0; MULTICAST_GROUPS.into()]; ports.len().div_ceil(PORTS_PER_MASK)],
        };
        Self { node: Node::new(NodeType::SWITCH, guid, DEVICE_ID, "bareib emulated switch", ports), tables, traps: 0 }
    }

    /// Forwards a packet. Returns a copy of any that the switch itself sent in answer.
    pub fn receive(&mut self, arrival: PortNumber, packet: Packet) -> Option<Packet> {
        let destination = packet.lrh.destination();
        if !self.node.admit(arrival, &packet) {
            None
        } else if destination == Lid::PERMISSIVE {
            self.directed(arrival, &packet)
        } else if destination.is_multicast() {
            for port in self.tables.members(destination).filter(|&port| port != arrival && port != MANAGEMENT_PORT) {
                self.node.transmit(port, packet.clone());
            }
            None
        } else if self.node.port(MANAGEMENT_PORT)?.owns(destination) {
            let response = self.answer(arrival, &packet.mad()?)?;
            self.originate(reply_to(&packet, &response))
        } else {
            match self.tables.route(destination).filter(|&port| port != arrival && port != MANAGEMENT_PORT) {
                Some(port) => self.node.transmit(port, packet),
                None => self.node.port(arrival)?.counters.unroutable += 1,
            }
            None
        }
    }

    /// Tells the subnet manager if a link has come or gone, and returns a copy of that trap.
    pub fn report_links(&mut self) -> Option<Packet> {
        let changes = self.node.ports().flat_map(|(_, port)| port.changes.drain(..));
        if changes.filter(|&change| change == PortChange::Link).count() == 0 {
            return None;
        }
        self.tables.info.set_port_state_change(true);
        let own = self.node.port(MANAGEMENT_PORT)?.info;
        let notice = Notice::new()
            .with_generic(true)
            .with_kind(NoticeType::URGENT)
            .with_producer(NodeType::SWITCH.0.into())
            .with_trap(TrapNumber::LINK_STATE)
            .with_issuer(own.lid())
            .with_switch_lid(own.lid());
        self.traps += 1;
        let trap = Mad::smp(Method::TRAP, SmpAttribute::NOTICE, 0).with_transaction(self.traps);
        let trap = Mad(Smp(trap.0).with_data(notice.0).0);
        self.originate(Packet::management(own.lid(), own.sm_lid(), Qpn::SMI, &trap))
    }

    fn answer(&mut self, arrival: PortNumber, request: &Mad) -> Option<Mad> {
        self.node.answer(arrival, request, true, |request, new| self.tables.attribute(request, new))
    }

    fn originate(&mut self, packet: Packet) -> Option<Packet> {
        self.node.transmit(self.tables.route(packet.lrh.destination())?, packet.clone());
        Some(packet)
    }

    /// Moves a directed-route packet one hop, or answers it if its path ends here.
    fn directed(&mut self, arrival: PortNumber, packet: &Packet) -> Option<Packet> {
        let mad = record_hop(packet.mad().filter(|mad| mad.class() == Class::SUBNET_DIRECTED)?, arrival);
        let (smp, hop) = (Smp(mad.0), mad.hop_pointer());
        let (next, path) = if mad.returning() {
            (hop.checked_sub(1).filter(|&next| next > 0)?, smp.return_path())
        } else if hop < mad.hop_count() {
            (hop + 1, smp.initial_path())
        } else {
            let reply = reply_to(packet, &self.answer(arrival, &mad)?);
            self.node.transmit(arrival, reply.clone());
            return Some(reply);
        };
        let port = path.get(usize::from(next)).copied().map(PortNumber).filter(|&port| port != MANAGEMENT_PORT)?;
        let onward = Packet::management(Lid::PERMISSIVE, Lid::PERMISSIVE, Qpn::SMI, &mad.with_hop_pointer(next));
        self.node.transmit(port, onward);
        None
    }
}
