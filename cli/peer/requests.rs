//! What both Linux and bareib are asked for, so that what they hand to the card can be compared.
//! Both exercises are built with this file.

use Attribute::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Rc,
    Uc,
    Ud,
}

pub const TRANSPORTS: [Transport; 3] = [Transport::Rc, Transport::Uc, Transport::Ud];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Reset,
    Init,
    Rtr,
    Rts,
    Sqd,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute {
    Port,
    PKey,
    QKey,
    Access,
    /// With the MTU, the peer's number and the first PSN to expect.
    Connection,
    /// The path alone, which also names the port.
    Path,
    SendPsn,
    ResponderDepth,
    RnrTimer,
    /// The time-out, both retry counts and the initiator depth.
    Retrying,
    Alternate,
    Migration,
    ReportDrained,
}

const RUNNING: &[Attribute] = &[QKey, Access, RnrTimer, Alternate, Migration];

/// A QP's way through every state, with all that each move can take. A connection for traffic needs less.
pub const TOUR: [(State, &[Attribute]); 11] = [
    CONNECTING[0],
    CONNECTING[0],
    (State::Rtr, &[Connection, ResponderDepth, RnrTimer, PKey, QKey, Access, Alternate]),
    (State::Rts, &[SendPsn, Retrying, QKey, Access, RnrTimer, Alternate, Migration]),
    (State::Rts, RUNNING),
    (State::Sqd, &[ReportDrained]),
    (State::Sqd, &[Path, PKey, ResponderDepth, Retrying, QKey, Access, RnrTimer, Alternate, Migration]),
    (State::Rts, RUNNING),
    (State::Sqd, &[]),
    (State::Error, &[]),
    (State::Reset, &[]),
];

pub const CONNECTING: [(State, &[Attribute]); 3] = [
    (State::Init, &[Port, PKey, QKey, Access]),
    (State::Rtr, &[Connection, ResponderDepth, RnrTimer]),
    (State::Rts, &[SendPsn, Retrying]),
];

/// The move that restarts a send queue after its error.
pub const RECOVERY: (State, &[Attribute]) = (State::Rts, &[QKey, Access]);

impl Attribute {
    pub fn suits(self, transport: Transport) -> bool {
        match self {
            Port | PKey | SendPsn | ReportDrained => true,
            QKey => transport == Transport::Ud,
            Access | Connection | Alternate | Migration => transport != Transport::Ud,
            // Linux lets no program change the path of an unreliable connection.
            Path | ResponderDepth | RnrTimer | Retrying => transport == Transport::Rc,
        }
    }
}

/// What differs from one tour to the next.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub transport: Transport,
    /// In the standard code.
    pub mtu: u8,
    pub port: u8,
    /// Migrated, rearm or armed, counted from 0.
    pub migration: u8,
    pub shared: bool,
}

/// For each transport and MTU, a tour with the other choices in turn.
pub fn variants(ports: u8, largest_mtu: u8) -> impl Iterator<Item = Variant> {
    TRANSPORTS.into_iter().flat_map(move |transport| {
        (1..=largest_mtu).map(move |mtu| Variant {
            transport,
            mtu,
            port: 1 + mtu % ports,
            migration: mtu % 3,
            shared: mtu > 2,
        })
    })
}

// The values of every QP.
pub const DEPTH: u32 = 32;
pub const SEGMENTS: u32 = 4;
pub const INLINE_BYTES: u32 = 200;
pub const QKEY: u32 = 0x0123_4567;
pub const PSN: u32 = 0xff_fffe;
pub const READS: u8 = 4;
pub const RNR_TIMER: u8 = 1;
pub const ACK_TIMEOUT: u8 = 8;
pub const RETRIES: u8 = 2;
/// The MTU of traffic: 1,024 bytes.
pub const MTU: u8 = 3;

// Those of a tour, and of a datagram's address that leaves no field 0.
pub const PKEY_INDEX: u16 = 1;
pub const PEER_QPN: u32 = 0x12_3456;
pub const PEER_LID: u16 = 0x0345;
pub const PEER_GID: [u8; 16] = [0xfe, 0x80, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8];
pub const SERVICE_LEVEL: u8 = 1;
pub const PATH_BITS: u8 = 1;
/// 2.5 Gb/s, which every card can keep to.
pub const RATE: u8 = 2;
pub const GID_INDEX: u8 = 1;
pub const HOP_LIMIT: u8 = 9;
pub const TRAFFIC_CLASS: u8 = 0x21;
pub const FLOW_LABEL: u32 = 0x5_4321;

/// Multicast groups that share the first chain under the model's hash.
pub const GROUPS: [[u8; 16]; 2] = [
    [0xff, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 44, 249],
    [0xff, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 45, 218],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    SendImmediate,
    Write,
    WriteImmediate,
    Read,
    Swap,
    Add,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// That many segments of [`SEGMENT`] bytes.
    Segments(usize),
    Inline(usize),
}

pub const SEGMENT: usize = 8;
pub const IMMEDIATE: u32 = 0x0102_0304;
/// A request is posted this often in one list: fenced and solicited, unsignalled, and plain.
pub const BATCH: usize = 3;
/// As many as RC has forms.
const BATCHES: usize = 25;

/// One form of request.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub operation: Operation,
    pub data: Data,
}

impl Form {
    /// Every one that a transport has, and the first ones again until the send queue has gone round.
    pub fn all(transport: Transport) -> impl Iterator<Item = Self> {
        use Operation::*;
        let operations = [Send, SendImmediate, Write, WriteImmediate, Read, Swap, Add];
        let count = match transport {
            Transport::Rc => operations.len(),
            Transport::Uc => 4,
            Transport::Ud => 2,
        };
        let shapes = [Data::Segments(1), Data::Segments(0), Data::Segments(3), Data::Inline(5), Data::Inline(150)];
        let forms = operations.into_iter().take(count).flat_map(move |operation| {
            let count = match operation {
                Swap | Add => 1,
                Read => 3,
                _ => shapes.len(),
            };
            shapes.into_iter().take(count).map(move |data| Self { operation, data })
        });
        forms.cycle().take(BATCHES)
    }

    pub fn length(self) -> usize {
        match self.data {
            Data::Segments(count) => count * SEGMENT,
            Data::Inline(length) => length,
        }
    }

    /// How many segments the receive has that it takes, if it takes one.
    pub fn receive_segments(self, transport: Transport) -> Option<usize> {
        match (self.operation, self.data) {
            (Operation::WriteImmediate, _) => Some(0),
            (Operation::Send | Operation::SendImmediate, Data::Segments(0)) if transport != Transport::Ud => Some(0),
            (Operation::Send, _) => Some(1),
            (Operation::SendImmediate, _) => Some(2),
            _ => None,
        }
    }
}
