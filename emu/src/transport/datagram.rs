//! Unreliable datagrams, those of QP0 and QP1 included.

use bareib_verbs::wire::{Deth, Grh};
use bareib_verbs::{PortNumber, QKey, Qpn};

use super::headers::{Headers, Kind};
use super::path::partition;
use super::requester::Pending;
use super::{Access, Arrival, Chip, Operation, Path, Qp, Service, Status, buffer};
use crate::Packet;

/// In a work request's Q_Key: send the QP's own instead.
const USE_OWN_QKEY: u32 = 1 << 31;

impl Qp {
    pub(super) fn send_datagram(&self, chip: &mut impl Chip, pending: &Pending) -> Result<(), Status> {
        let (request, own) = (&pending.request, self.attributes.path);
        match request.operation {
            Operation::Datagram { path, qpn, qkey, extra } => {
                let qkey = if qkey.0 & USE_OWN_QKEY == 0 { qkey } else { self.attributes.qkey };
                let deth = Deth::new().with_qkey(qkey).with_source(self.number);
                let headers = Headers { extra, deth, ..Headers::only(Kind::Send) };
                let (opcode, mut body) = headers.encode(self.service, pending.length);
                buffer::gather(chip, &request.data, 0, pending.length, &mut body)?;
                let bth = self.bth(opcode, pending.first).with_destination(qpn).with_solicited(request.solicited);
                Path { port: own.port, pkey_index: own.pkey_index, ..path }.transmit(chip, bth, body);
            }
            Operation::Raw { keep_source } => {
                let mut bytes = Vec::new();
                buffer::gather(chip, &request.data, 0, pending.length, &mut bytes)?;
                let mut packet = Packet::parse(&bytes).ok_or(Status::LocalOperation)?;
                if let Some(port) = chip.port(own.port).filter(|_| !keep_source) {
                    packet.lrh.set_source(port.source_lid(packet.lrh.source().0 as u8));
                }
                chip.transmit(own.port, packet);
            }
            _ => return Err(Status::LocalOperation),
        }
        Ok(())
    }

    pub(super) fn receive_datagram(
        &mut self,
        chip: &mut impl Chip,
        port: PortNumber,
        packet: &Packet,
        headers: &Headers,
        payload: &[u8],
    ) {
        let Some(pkey_index) = self.admit_datagram(chip, port, packet, headers.deth.qkey()) else { return };
        let Some(receive) = chip.next_receive() else { return };
        let arrival = Arrival {
            length: (Grh::SIZE + payload.len()) as u32,
            extra: headers.extra,
            source_qpn: headers.deth.source(),
            path_bits: (packet.lrh.destination().0 & chip.port(port).map_or(0, |port| port.path_mask())) as u8,
            pkey_index,
            ..Arrival::ending_with(packet)
        };
        let outcome = buffer::scatter(chip, &receive.data, Grh::SIZE as u32, Access::Receive, payload).and_then(|()| {
            packet.grh.map_or(Ok(()), |grh| buffer::scatter(chip, &receive.data, 0, Access::Receive, &grh.0))
        });
        chip.complete_receive(&receive, outcome.map(|()| arrival));
        if outcome.is_err() {
            self.fail(chip, None);
        }
    }

    /// Checks a datagram's keys, and gives the index of its P_Key.
    fn admit_datagram(&self, chip: &mut impl Chip, port: PortNumber, packet: &Packet, qkey: QKey) -> Option<u8> {
        let own = self.attributes.path;
        let (required_index, required_qkey) = match self.service {
            _ if port != own.port => return None,
            Service::Special(Qpn::SMI) => return Some(0),
            Service::Special(_) => (None, QKey::GSI),
            _ => (Some(own.pkey_index), self.attributes.qkey),
        };
        let index = partition(chip, port, packet, required_index)?;
        if qkey != required_qkey {
            let info = &mut chip.port(port)?.info;
            info.set_qkey_violations(info.qkey_violations().saturating_add(1));
            return None;
        }
        Some(index)
    }
}
