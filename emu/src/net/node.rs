//! A card or switch as the subnet sees it, with its subnet management agent.

use std::collections::{BTreeMap, VecDeque};

use bareib_mad::wire::response;
use bareib_verbs::layout::{Field, bits};
use bareib_verbs::wire::{Class, Deth, Mad, MadStatus, Method, NodeInfo, NodeType, PortInfo, Smp, SmpAttribute};
use bareib_verbs::{Guid, Lid, PortNumber};

use super::{Packet, Port, PortChange};

/// The attribute in a subnet management packet.
pub(super) type Block = [u8; 64];

const MELLANOX_OUI: u32 = 0x0002c9;
/// Mellanox's own attribute for link speeds beyond the standard ones, of which there are none here.
const EXTENDED_PORT_INFO: SmpAttribute = SmpAttribute(0xff90);
/// From this level on, even a `Get` needs the management key.
const PROTECT_READS: u8 = 2;

pub(crate) struct Node {
    info: NodeInfo,
    pub description: Block,
    /// A switch's ports count from 0, a card's from 1.
    ports: Vec<Port>,
    /// Lane mappings and weights by attribute, port and modifier. They are kept, but all data uses lane 0.
    lane_tables: BTreeMap<(SmpAttribute, PortNumber, u32), Block>,
    /// The packets that have left a port and wait for its cable.
    pub outbox: VecDeque<(PortNumber, Packet)>,
}

impl Node {
    pub fn new(node_type: NodeType, guid: Guid, device_id: u16, description: &str, ports: Vec<Port>) -> Self {
        let is_switch = node_type == NodeType::SWITCH;
        let info = NodeInfo::new()
            .with_base_version(Mad::BASE_VERSION)
            .with_class_version(1)
            .with_node_type(node_type)
            .with_port_count((ports.len() - usize::from(is_switch)) as u8)
            .with_node_guid(guid)
            .with_system_guid(if is_switch { guid } else { Guid(guid.0.wrapping_add(3)) })
            .with_partition_capacity(ports[0].pkeys.len() as u16)
            .with_device_id(device_id)
            .with_vendor_id(MELLANOX_OUI);
        let mut text = [0; 64];
        text[..description.len()].copy_from_slice(description.as_bytes());
        Self { info, description: text, ports, lane_tables: BTreeMap::new(), outbox: VecDeque::new() }
    }

    fn is_switch(&self) -> bool {
        self.info.node_type() == NodeType::SWITCH
    }

    pub fn port(&mut self, number: PortNumber) -> Option<&mut Port> {
        let index = usize::from(number.0).checked_sub(usize::from(!self.is_switch()))?;
        self.ports.get_mut(index)
    }

    pub fn ports(&mut self) -> impl Iterator<Item = (PortNumber, &mut Port)> {
        (u8::from(!self.is_switch())..=u8::MAX).map(PortNumber).zip(&mut self.ports)
    }

    /// The port that a request names. On a card, 0 is the one that it came in by.
    pub(super) fn selected(&mut self, number: PortNumber, arrival: PortNumber) -> Result<&mut Port, MadStatus> {
        self.port(if number.0 == 0 && !self.is_switch() { arrival } else { number }).ok_or(MadStatus::BAD_VALUE)
    }

    /// Sends a packet out of a port, if the port's state allows.
    pub fn transmit(&mut self, number: PortNumber, packet: Packet) {
        let Some(port) = self.port(number) else { return };
        if port.sends(&packet) {
            port.counters.sent.count(&packet);
            self.outbox.push_back((number, packet));
        } else {
            port.counters.discarded += 1;
        }
    }

    /// Whether a port lets a packet in from its cable.
    pub fn admit(&mut self, number: PortNumber, packet: &Packet) -> bool {
        let port = self.port(number).filter(|port| port.receives(packet));
        port.map(|port| port.counters.received.count(packet)).is_some()
    }

    /// The agents' response to a request, or nothing if they drop it. `other` serves the attributes of a switch.
    pub fn answer(
        &mut self,
        arrival: PortNumber,
        request: &Mad,
        check_key: bool,
        other: impl FnOnce(&Mad, Option<Block>) -> Result<Block, MadStatus>,
    ) -> Option<Mad> {
        let is_smp = matches!(request.class(), Class::SUBNET | Class::SUBNET_DIRECTED);
        if !matches!(request.method(), Method::GET | Method::SET)
            || is_smp && check_key && !self.key_fits(arrival, request)
        {
            return None;
        }
        let outcome = if request.base_version() != Mad::BASE_VERSION || request.class_version() != 1 {
            Err(MadStatus::BAD_VERSION)
        } else if is_smp {
            let new = (request.method() == Method::SET).then(|| Smp(request.0).data());
            let data = match self.attribute(arrival, request, new) {
                Err(MadStatus::BAD_ATTRIBUTE) => other(request, new),
                data => data,
            };
            data.map(|data| Mad(Smp(request.0).with_data(data).0))
        } else if request.class() == Class::PERFORMANCE {
            self.performance(arrival, request)
        } else {
            Err(MadStatus::BAD_ATTRIBUTE)
        };
        Some(outcome.map_or_else(|status| response(request, status), |filled| response(&filled, MadStatus::OK)))
    }

    fn key_fits(&mut self, arrival: PortNumber, request: &Mad) -> bool {
        let Ok(Port { info, .. }) = self.selected(PortNumber(0), arrival) else { return false };
        let open = request.method() == Method::GET && info.m_key_protection() < PROTECT_READS;
        let fits = open || info.m_key() == 0 || info.m_key() == Smp(request.0).m_key();
        info.set_m_key_violations(info.m_key_violations().saturating_add((!fits).into()));
        fits
    }

    fn attribute(&mut self, arrival: PortNumber, request: &Mad, new: Option<Block>) -> Result<Block, MadStatus> {
        let (attribute, modifier) = (SmpAttribute(request.attribute()), request.modifier());
        let own = PortNumber(0);
        match (attribute, new) {
            (SmpAttribute::NODE_DESCRIPTION, None) => Ok(self.description),
            (SmpAttribute::NODE_INFO, None) => {
                let guid = self.selected(own, arrival)?.guids[0];
                Ok(self.info.with_port_guid(guid).with_local_port(arrival).0)
            }
            (SmpAttribute::PORT_INFO, _) => {
                let port = self.selected(PortNumber(modifier as u8), arrival)?;
                new.map_or(Ok(()), |new| port.configure(&PortInfo(new)))?;
                Ok(port.info.with_local_port(arrival).0)
            }
            (EXTENDED_PORT_INFO, None) => self.selected(PortNumber(modifier as u8), arrival).map(|_| [0; 64]),
            (SmpAttribute::PKEY_TABLE, _) => {
                let number = if self.is_switch() { PortNumber((modifier >> 16) as u8) } else { own };
                let Port { pkeys, changes, .. } = self.selected(number, arrival)?;
                table_block(pkeys, modifier & 0xffff, new, 0, || changes.push(PortChange::PKeys))
            }
            (SmpAttribute::GUID_INFO, _) => {
                let Port { guids, changes, .. } = self.selected(own, arrival)?;
                table_block(guids, modifier, new, 1, || changes.push(PortChange::Guids))
            }
            (SmpAttribute::SL_TO_VL_TABLE | SmpAttribute::VL_ARBITRATION, _) => {
                let key = (attribute, if self.is_switch() { own } else { arrival }, modifier);
                self.lane_tables.extend(new.map(|new| (key, new)));
                Ok(self.lane_tables.get(&key).copied().unwrap_or([0; 64]))
            }
            _ => Err(MadStatus::BAD_ATTRIBUTE),
        }
    }
}

/// Reads one block of a table, after writing `new` to all but the table's first `fixed` entries.
pub(super) fn table_block<T: Field + Copy + PartialEq>(
    table: &mut [T],
    block: u32,
    new: Option<Block>,
    fixed: usize,
    on_change: impl FnOnce(),
) -> Result<Block, MadStatus> {
    let per_block = size_of::<Block>() * 8 / T::BITS;
    let entries = table.chunks_mut(per_block).nth(block as usize).ok_or(MadStatus::BAD_VALUE)?;
    let (mut data, mut changed) = ([0; 64], false);
    for (index, entry) in entries.iter_mut().enumerate() {
        let place = bits(index * T::BITS, T::BITS);
        if let Some(new) = new.filter(|_| block > 0 || index >= fixed) {
            changed |= std::mem::replace(entry, T::extract(&new, place)) != *entry;
        }
        entry.insert(&mut data, place);
    }
    changed.then(on_change);
    Ok(data)
}

/// The packet that takes an agent's response back to the sender of `request`.
pub(crate) fn reply_to(request: &Packet, response: &Mad) -> Packet {
    let (source, destination) = match response.class() {
        Class::SUBNET_DIRECTED => (Lid::PERMISSIVE, Lid::PERMISSIVE),
        _ => (request.lrh.destination(), request.lrh.source()),
    };
    let qpn = Deth::read(&request.body).unwrap_or_default().source();
    let mut reply = Packet::management(source, destination, qpn, response);
    reply.lrh.set_service_level(request.lrh.service_level());
    reply.bth.set_pkey(request.bth.pkey());
    reply
}

/// Notes in a directed-route request the port by which it reached this hop. Other MADs stay as they are.
pub(crate) fn record_hop(mad: Mad, arrival: PortNumber) -> Mad {
    let mut path = Smp(mad.0).return_path();
    let outbound = mad.class() == Class::SUBNET_DIRECTED && !mad.returning();
    if let Some(hop) = path.get_mut(usize::from(mad.hop_pointer())).filter(|_| outbound) {
        *hop = arrival.0;
    }
    Mad(Smp(mad.0).with_return_path(path).0)
}
