//! Transport opcodes, and the extended headers that each brings with it.

use bareib_verbs::layout;
use bareib_verbs::layout::{Layout, at, bits};
use bareib_verbs::wire::Deth;

use super::{Atomic, Extra, Segment, Service};
use crate::Packet;

layout! {
    /// The RDMA extended transport header.
    struct Reth[16] {
        /// The responder's memory.
        address: u64 = at(0),
        /// Its key.
        key: u32 = at(8),
        /// The whole message's length.
        length: u32 = at(12),
    }

    /// The atomic extended transport header.
    struct AtomicEth[28] {
        /// The responder's memory.
        address: u64 = at(0),
        /// Its key.
        key: u32 = at(8),
        /// The value to swap in or to add.
        operand: u64 = at(12),
        /// The value to compare with.
        compare: u64 = at(20),
    }

    /// The acknowledgement extended transport header.
    pub(super) struct Aeth[4] {
        /// [`Aeth::ACK`], [`Aeth::NOT_READY`] or [`Aeth::NAK`].
        class: u8 = bits(1, 2),
        /// Accordingly a credit count, a wait or a reason.
        value: u8 = bits(3, 5),
        /// How many messages the responder has finished.
        messages: u32 = bits(8, 24),
    }

    /// Immediate data, or the key to invalidate.
    struct ExtraEth[4] {
        /// Its value.
        value: u32 = at(0),
    }
}

impl Aeth {
    pub const ACK: u8 = 0;
    pub const NOT_READY: u8 = 1;
    pub const NAK: u8 = 3;
    /// The credit count that says nothing.
    pub const NO_CREDITS: u8 = 0x1f;
    pub const OUT_OF_SEQUENCE: u8 = 0;
    pub const INVALID_REQUEST: u8 = 1;
    pub const ACCESS_ERROR: u8 = 2;
    pub const OPERATION_ERROR: u8 = 3;
}

pub(super) const ATOMIC_SIZE: u32 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Send,
    Write,
    Read,
    Atomic(Atomic),
    ReadResponse,
    Acknowledge,
    AtomicAcknowledge,
}

impl Kind {
    pub fn is_response(self) -> bool {
        matches!(self, Self::ReadResponse | Self::Acknowledge | Self::AtomicAcknowledge)
    }
}

const IMMEDIATE: Extra = Extra::Immediate(0);
const INVALIDATE: Extra = Extra::Invalidate(0);
/// By the low five bits of the opcode: the kind, whether it starts a message, whether it ends one, and the extra.
const OPCODES: [(u8, Kind, bool, bool, Extra); 23] = [
    (0x00, Kind::Send, true, false, Extra::None),
    (0x01, Kind::Send, false, false, Extra::None),
    (0x02, Kind::Send, false, true, Extra::None),
    (0x03, Kind::Send, false, true, IMMEDIATE),
    (0x04, Kind::Send, true, true, Extra::None),
    (0x05, Kind::Send, true, true, IMMEDIATE),
    (0x06, Kind::Write, true, false, Extra::None),
    (0x07, Kind::Write, false, false, Extra::None),
    (0x08, Kind::Write, false, true, Extra::None),
    (0x09, Kind::Write, false, true, IMMEDIATE),
    (0x0a, Kind::Write, true, true, Extra::None),
    (0x0b, Kind::Write, true, true, IMMEDIATE),
    (0x0c, Kind::Read, true, true, Extra::None),
    (0x0d, Kind::ReadResponse, true, false, Extra::None),
    (0x0e, Kind::ReadResponse, false, false, Extra::None),
    (0x0f, Kind::ReadResponse, false, true, Extra::None),
    (0x10, Kind::ReadResponse, true, true, Extra::None),
    (0x11, Kind::Acknowledge, true, true, Extra::None),
    (0x12, Kind::AtomicAcknowledge, true, true, Extra::None),
    (0x13, Kind::Atomic(Atomic::CompareSwap { compare: 0, swap: 0 }), true, true, Extra::None),
    (0x14, Kind::Atomic(Atomic::FetchAdd(0)), true, true, Extra::None),
    (0x16, Kind::Send, false, true, INVALIDATE),
    (0x17, Kind::Send, true, true, INVALIDATE),
];

impl Service {
    /// The top three bits of its opcodes.
    fn prefix(self) -> u8 {
        match self {
            Self::Reliable => 0x00,
            Self::Unreliable => 0x20,
            Self::Datagram | Self::Special(_) => 0x60,
        }
    }
}

/// All that a packet's opcode and extended headers say. The value of an atomic acknowledgement counts as payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Headers {
    pub kind: Kind,
    pub first: bool,
    pub last: bool,
    pub extra: Extra,
    pub remote: Segment,
    pub aeth: Aeth,
    pub deth: Deth,
}

impl Headers {
    /// A message of one packet.
    pub fn only(kind: Kind) -> Self {
        Self { kind, first: true, last: true, ..Self::default() }
    }

    /// Whether the packet needs one of the responder's receives.
    pub fn takes_receive(&self) -> bool {
        self.kind == Kind::Send || self.extra != Extra::None
    }

    fn has_reth(&self) -> bool {
        self.first && matches!(self.kind, Kind::Write | Kind::Read)
    }

    fn has_aeth(&self) -> bool {
        self.kind.is_response() && (self.first || self.last)
    }

    /// The opcode, and a body that holds the extended headers and has room for a payload.
    pub fn encode(&self, service: Service, payload: u32) -> (u8, Vec<u8>) {
        let mut body = Vec::with_capacity(AtomicEth::SIZE + payload as usize);
        let Segment { key, address, length } = self.remote;
        if service.is_datagram() {
            body.extend(self.deth.0);
        }
        if self.has_reth() {
            body.extend(Reth::new().with_address(address).with_key(key).with_length(length).0);
        }
        if self.has_aeth() {
            body.extend(self.aeth.0);
        }
        // Taking the values out leaves the kind and the extra as the table has them.
        let (mut kind, mut extra) = (self.kind, self.extra);
        if let Kind::Atomic(atomic) = &mut kind {
            let (operand, compare) = match atomic {
                Atomic::CompareSwap { compare, swap } => (std::mem::take(swap), std::mem::take(compare)),
                Atomic::FetchAdd(addend) => (std::mem::take(addend), 0),
            };
            let eth = AtomicEth::new().with_address(address).with_key(key);
            body.extend(eth.with_operand(operand).with_compare(compare).0);
        }
        if let Extra::Immediate(value) | Extra::Invalidate(value) = &mut extra {
            body.extend(ExtraEth::new().with_value(std::mem::take(value)).0);
        }
        let row = OPCODES.iter().find(|row| (row.1, row.2, row.3, row.4) == (kind, self.first, self.last, extra));
        (service.prefix() | row.expect("the engine builds only packets that exist").0, body)
    }

    /// The headers and payload of a packet, if it is one of this service's.
    pub fn parse(packet: &Packet, service: Service) -> Option<(Self, &[u8])> {
        let operation = packet.bth.opcode() ^ service.prefix();
        let &(_, kind, first, last, extra) = OPCODES.iter().find(|row| row.0 == operation)?;
        let (mut headers, mut rest) = (Self { kind, first, last, extra, ..Self::default() }, &packet.body[..]);
        let offered = match service {
            Service::Reliable => true,
            Service::Unreliable => matches!(kind, Kind::Send | Kind::Write) && extra != INVALIDATE,
            _ => kind == Kind::Send && first && last && extra != INVALIDATE,
        };
        if service.is_datagram() {
            headers.deth = take(&mut rest)?;
        }
        if headers.has_reth() {
            let reth: Reth = take(&mut rest)?;
            headers.remote = Segment { key: reth.key(), address: reth.address(), length: reth.length() };
        }
        if headers.has_aeth() {
            headers.aeth = take(&mut rest)?;
        }
        if let Kind::Atomic(atomic) = &mut headers.kind {
            let eth: AtomicEth = take(&mut rest)?;
            headers.remote = Segment { key: eth.key(), address: eth.address(), length: ATOMIC_SIZE };
            match atomic {
                Atomic::CompareSwap { compare, swap } => (*compare, *swap) = (eth.compare(), eth.operand()),
                Atomic::FetchAdd(addend) => *addend = eth.operand(),
            }
        }
        if let Extra::Immediate(value) | Extra::Invalidate(value) = &mut headers.extra {
            *value = take::<ExtraEth>(&mut rest)?.value();
        }
        offered.then_some((headers, rest))
    }
}

fn take<L: Layout>(bytes: &mut &[u8]) -> Option<L> {
    let mut header = L::default();
    header.as_mut().copy_from_slice(bytes.split_off(..size_of::<L>())?);
    Some(header)
}
