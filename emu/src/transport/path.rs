//! Addressing: the headers that a path gives, the packets that it admits, and migration to another.

use bareib_verbs::wire::{Bth, Grh, Lrh};
use bareib_verbs::{Gid, Lid, PortNumber, Psn};

use super::{Arrival, Chip, Event, Qp};
use crate::Packet;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Global {
    pub destination: Gid,
    pub source_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Path {
    pub port: PortNumber,
    pub pkey_index: u8,
    pub destination: Lid,
    pub path_bits: u8,
    pub service_level: u8,
    pub global: Option<Global>,
    pub ack_timeout: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Migration {
    #[default]
    Migrated,
    Rearm,
    Armed,
}

impl Path {
    pub(super) fn transmit(&self, chip: &mut impl Chip, bth: Bth, body: Vec<u8>) {
        let Some(port) = chip.port(self.port) else { return };
        let lrh = Lrh::new()
            .with_service_level(self.service_level)
            .with_source(port.source_lid(self.path_bits))
            .with_destination(self.destination);
        let grh = self.global.map(|global| {
            Grh::new()
                .with_traffic_class(global.traffic_class)
                .with_flow_label(global.flow_label)
                .with_hop_limit(global.hop_limit)
                .with_source(port.gid(global.source_index))
                .with_destination(global.destination)
        });
        let packet = Packet::new(lrh, grh, bth.with_pkey(port.pkey(self.pkey_index)), body);
        chip.transmit(self.port, packet);
    }

    fn carried(&self, port: PortNumber, packet: &Packet) -> bool {
        port == self.port && packet.lrh.source() == self.destination
    }
}

impl Qp {
    /// The base transport header of a packet to the peer.
    pub(super) fn bth(&self, opcode: u8, psn: Psn) -> Bth {
        Bth::new()
            .with_opcode(opcode)
            .with_psn(psn)
            .with_destination(self.attributes.remote_qpn)
            .with_migrated(self.attributes.migration == Migration::Migrated)
    }

    /// Moves to the alternate path, if there is one.
    pub fn migrate(&mut self, chip: &mut impl Chip) {
        self.attributes.migration = Migration::Migrated;
        if let Some(alternate) = self.attributes.alternate.take() {
            self.attributes.path = alternate;
            self.requester.retries = 0;
            chip.event(Event::PathMigrated);
        }
    }

    /// Follows the peer's migration state, and says whether the packet belongs to the connection.
    pub(super) fn follows_path(&mut self, chip: &mut impl Chip, port: PortNumber, packet: &Packet) -> bool {
        if self.attributes.migration == Migration::Armed && packet.bth.migrated() {
            if !self.attributes.alternate.is_some_and(|alternate| alternate.carried(port, packet)) {
                chip.event(Event::PathMigrationFailed);
                return false;
            }
            self.migrate(chip);
        }
        let path = self.attributes.path;
        let ours = path.carried(port, packet) && partition(chip, port, packet, Some(path.pkey_index)).is_some();
        if ours && self.attributes.migration == Migration::Rearm && !packet.bth.migrated() {
            self.attributes.migration = Migration::Armed;
        }
        ours
    }
}

/// The index of the P_Key that admits a packet: the `required` one, or else any. A refusal is counted.
pub(super) fn partition(chip: &mut impl Chip, port: PortNumber, packet: &Packet, required: Option<u8>) -> Option<u8> {
    let port = chip.port(port)?;
    let mut candidates = required.map_or(0..=u8::MAX, |index| index..=index);
    let index = candidates.find(|&index| port.pkey(index).admits(packet.bth.pkey()));
    if index.is_none() {
        port.info.set_pkey_violations(port.info.pkey_violations().saturating_add(1));
    }
    index
}

impl Arrival {
    /// What a message's last packet says of it.
    pub(super) fn ending_with(packet: &Packet) -> Self {
        Self {
            solicited: packet.bth.solicited(),
            source: packet.lrh.source(),
            service_level: packet.lrh.service_level(),
            global: packet.grh.is_some(),
            ..Self::default()
        }
    }
}
