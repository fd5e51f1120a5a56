//! The headers of datagrams from QP0 and QP1, which the cards leave to software.

use super::QpKind;
use super::queues::Queues;
use crate::driver::{Driver, RawHeaders, SendFlags};
use crate::wire::{Bth, Deth, Grh, ICRC_SIZE, Lrh, MANAGEMENT_LANE, NextHeader};
use crate::{Destination, Device, Lid, QKey, Refusal};

impl<D: Driver> Queues<D> {
    pub(super) fn special_headers(
        &mut self,
        device: &Device<D>,
        to: &Destination,
        flags: SendFlags,
        len: usize,
    ) -> Result<RawHeaders, Refusal> {
        let (address, management) = (to.handle.address(), matches!(self.kind, QpKind::Smi(_)));
        let port = device.with_port(address.port, |port| (port.attributes.lid, port.lane(address.service_level)));
        let (lid, lane) = port.ok_or(Refusal::BadDestination)?;
        // A subnet manager bars a service level by mapping it to the management lane.
        if !management && lane == MANAGEMENT_LANE {
            return Err(Refusal::BadDestination);
        }
        let pkey_index = if management { self.kept.pkey_index } else { to.pkey_index };
        let transport_len = Bth::SIZE + Deth::SIZE + len.next_multiple_of(4) + ICRC_SIZE;

        let grh = match address.global {
            Some(route) => Some(
                Grh::new()
                    .with_version(Grh::VERSION)
                    .with_traffic_class(route.traffic_class)
                    .with_flow_label(route.flow_label)
                    .with_payload_length(transport_len as u16)
                    .with_next_header(Grh::TRANSPORT)
                    .with_hop_limit(route.hop_limit)
                    .with_source(device.gid(address.port, route.source_index).ok_or(Refusal::BadDestination)?)
                    .with_destination(route.destination),
            ),
            None => None,
        };
        let grh = grh.as_ref().map_or(&[][..], |grh| &grh.0);
        let lrh = Lrh::new()
            .with_lane(if management { MANAGEMENT_LANE } else { lane })
            .with_service_level(address.service_level)
            .with_next_header(if grh.is_empty() { NextHeader::TRANSPORT } else { NextHeader::GLOBAL })
            .with_destination(address.lid)
            .with_words(((Lrh::SIZE + grh.len() + transport_len) / 4) as u16)
            .with_source(if address.lid == Lid::PERMISSIVE {
                address.lid
            } else {
                Lid(lid.0 | u16::from(address.path_bits))
            });
        let bth = Bth::new()
            .with_opcode(Bth::UD_SEND)
            .with_solicited(flags.contains(SendFlags::SOLICITED))
            .with_padding((len.next_multiple_of(4) - len) as u8)
            .with_pkey(device.pkey(address.port, pkey_index).ok_or(Refusal::BadDestination)?)
            .with_destination(to.qpn)
            .with_psn(self.kept.send_psn);
        let qkey = if to.qkey.0 & QKey::OWN.0 != 0 { self.kept.qkey } else { to.qkey };
        let deth = Deth::new().with_qkey(qkey).with_source(self.wire_number());
        self.kept.send_psn = self.kept.send_psn.plus(1);

        let bytes = [&lrh.0[..], grh, &bth.0, &deth.0].into_iter().flatten().copied().collect();
        Ok(RawHeaders { bytes, lid: address.lid, service_level: address.service_level, management })
    }
}
