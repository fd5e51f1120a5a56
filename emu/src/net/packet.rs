//! A packet as it crosses a link.

use bareib_verbs::wire::{Bth, Class, Deth, Grh, ICRC_SIZE, Lrh, MANAGEMENT_LANE, Mad, NextHeader};
use bareib_verbs::{Lid, PKey, QKey, Qpn};
use crc::{Algorithm, CRC_32_ISO_HDLC, Crc};

static INVARIANT_CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);
static VARIANT_CRC: Crc<u16> = Crc::<u16>::new(&Algorithm {
    width: 16,
    poly: 0x100b,
    init: 0xffff,
    refin: true,
    refout: true,
    xorout: 0xffff,
    check: 0,
    residue: 0,
});
/// The byte of the base transport header that the invariant CRC does not cover.
const BTH_VARIANT_BYTE: usize = 4;

/// An InfiniBand packet. No link corrupts one, so its CRCs are computed only for [`Packet::to_wire`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    pub(crate) lrh: Lrh,
    pub(crate) grh: Option<Grh>,
    pub(crate) bth: Bth,
    /// The extended transport headers and the payload, without padding.
    pub(crate) body: Vec<u8>,
}

impl Packet {
    /// Completes the headers with what follows from the packet's shape.
    pub(crate) fn new(lrh: Lrh, grh: Option<Grh>, bth: Bth, body: Vec<u8>) -> Self {
        let padded = body.len().next_multiple_of(4);
        let transport = Bth::SIZE + padded + ICRC_SIZE;
        let (next, routing) = match grh {
            Some(_) => (NextHeader::GLOBAL, Lrh::SIZE + Grh::SIZE),
            None => (NextHeader::TRANSPORT, Lrh::SIZE),
        };
        Self {
            lrh: lrh.with_next_header(next).with_words(((routing + transport) / 4) as u16),
            grh: grh.map(|grh| {
                grh.with_version(Grh::VERSION).with_next_header(Grh::TRANSPORT).with_payload_length(transport as u16)
            }),
            bth: bth.with_padding((padded - body.len()) as u8),
            body,
        }
    }

    /// A management datagram from the special QP of its class.
    pub(crate) fn management(source: Lid, destination: Lid, qpn: Qpn, mad: &Mad) -> Self {
        let (lane, from, qkey) = match mad.class() {
            Class::SUBNET | Class::SUBNET_DIRECTED => (MANAGEMENT_LANE, Qpn::SMI, QKey(0)),
            _ => (0, Qpn::GSI, QKey::GSI),
        };
        let lrh = Lrh::new().with_lane(lane).with_source(source).with_destination(destination);
        let bth = Bth::new().with_opcode(Bth::UD_SEND).with_pkey(PKey::DEFAULT).with_destination(qpn);
        Self::new(lrh, None, bth, [&Deth::new().with_qkey(qkey).with_source(from).0[..], &mad.0].concat())
    }

    /// Reads a packet that ends with room for its invariant CRC, if its headers agree with its shape.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let (lrh, mut rest) = (Lrh::read(bytes)?, &bytes[Lrh::SIZE..]);
        let grh = match lrh.next_header() {
            NextHeader::GLOBAL => Grh::read(rest.split_off(..Grh::SIZE)?),
            _ => None,
        };
        let bth = Bth::read(rest.split_off(..Bth::SIZE)?)?;
        let body = &rest[..rest.len().checked_sub(ICRC_SIZE + usize::from(bth.padding()))?];
        let packet = Self::new(lrh, grh, bth, body.to_vec());
        ((packet.lrh, packet.grh, packet.bth) == (lrh, grh, bth)).then_some(packet)
    }

    /// The local route header.
    pub fn lrh(&self) -> Lrh {
        self.lrh
    }

    /// The base transport header.
    pub fn bth(&self) -> Bth {
        self.bth
    }

    /// The management datagram inside, if it goes to QP0 or QP1.
    pub fn mad(&self) -> Option<Mad> {
        let special = self.bth.opcode() == Bth::UD_SEND && self.bth.destination() <= Qpn::GSI;
        Mad::read(self.body.get(Deth::SIZE..).filter(|_| special)?)
    }

    /// Whether it travels on the lane of subnet management.
    pub(crate) fn is_management(&self) -> bool {
        self.lrh.lane() == MANAGEMENT_LANE
    }

    /// The length of [`to_wire`](Self::to_wire): what LRH.PktLen counts, and the variant CRC.
    pub(crate) fn wire_size(&self) -> usize {
        4 * usize::from(self.lrh.words()) + size_of::<u16>()
    }

    /// Its bytes on the wire, from the local route header through both CRCs.
    pub fn to_wire(&self) -> Vec<u8> {
        let mut masked = self.bth;
        masked.0[BTH_VARIANT_BYTE] = 0xff;
        let invariant = match self.grh {
            None => self.join(self.lrh.with_lane(0xf), None, masked),
            Some(grh) => {
                let grh = grh.with_traffic_class(0xff).with_flow_label(u32::MAX).with_hop_limit(0xff);
                self.join(Lrh([0xff; Lrh::SIZE]), Some(grh), masked)
            }
        };
        let mut wire = self.join(self.lrh, self.grh, self.bth);
        wire.extend(INVARIANT_CRC.checksum(&invariant).to_le_bytes());
        wire.extend(VARIANT_CRC.checksum(&wire).to_le_bytes());
        wire
    }

    fn join(&self, lrh: Lrh, grh: Option<Grh>, bth: Bth) -> Vec<u8> {
        let grh = grh.as_ref().map_or(&[][..], |grh| &grh.0);
        [&lrh.0, grh, &bth.0, &self.body, &[0; 3][..bth.padding().into()]].concat()
    }
}
