//! Work requests and their results, and the services that the engine needs from a chip.

use bareib_verbs::time::Instant;
use bareib_verbs::{DmaAddr, Lid, PortNumber, QKey, Qpn};

use super::Path;
use crate::Packet;
use crate::net::Port;

/// Registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Segment {
    pub key: u32,
    pub address: u64,
    pub length: u32,
}

impl Segment {
    /// The part that starts `offset` bytes in and is at most `length` long.
    pub fn part(self, offset: u32, length: u32) -> Self {
        let address = self.address.wrapping_add(offset.into());
        Self { key: self.key, address, length: length.min(self.length.saturating_sub(offset)) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Piece {
    Inline(Vec<u8>),
    Memory(Segment),
}

/// Why memory is touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Gather,
    /// For the response to a read or atomic.
    Scatter,
    /// For a receive, whose queue may be in another protection domain than its QP.
    Receive,
    RemoteRead,
    RemoteWrite,
    Atomic,
}

/// What a peer may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rights {
    pub read: bool,
    pub write: bool,
    pub atomic: bool,
}

/// A key does not allow an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Denied;

/// What the last packet of a message carries for the receiver's completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Extra {
    #[default]
    None,
    Immediate(u32),
    Invalidate(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Atomic {
    CompareSwap { compare: u64, swap: u64 },
    FetchAdd(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Registration {
    pub key: u32,
    pub page_list: DmaAddr,
    pub page_shift: u32,
    pub start: u64,
    pub length: u64,
    pub local_write: bool,
    pub remote: Rights,
}

/// The segments that name a peer's memory have no length: that of the request's data counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Nop,
    Send(Extra),
    Write(Segment, Extra),
    Read(Segment),
    Atomic(Segment, Atomic),
    Datagram {
        path: Path,
        qpn: Qpn,
        qkey: QKey,
        extra: Extra,
    },
    /// The data is a whole packet.
    Raw {
        keep_source: bool,
    },
    Register(Registration),
    Invalidate(u32),
    /// The chip does not know the opcode, or the QP may not use it.
    Invalid,
}

#[derive(Clone, Debug)]
pub(crate) struct SendRequest {
    /// The chip's own index and opcode, for the completion.
    pub index: u16,
    pub opcode: u8,
    pub operation: Operation,
    pub data: Vec<Piece>,
    pub signalled: bool,
    pub solicited: bool,
    pub fence: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct ReceiveRequest {
    /// The chip's own index or address, for the completion.
    pub index: u32,
    pub data: Vec<Piece>,
}

/// A message that has arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Arrival {
    pub length: u32,
    pub is_write: bool,
    pub extra: Extra,
    pub solicited: bool,
    pub source: Lid,
    pub source_qpn: Qpn,
    pub service_level: u8,
    pub path_bits: u8,
    pub pkey_index: u8,
    pub global: bool,
}

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    LocalLength,
    LocalOperation,
    LocalProtection,
    LocalAccess,
    MemoryManagement,
    Flushed,
    BadResponse,
    RemoteInvalidRequest,
    RemoteAccess,
    RemoteOperation,
    RetryExceeded,
    RnrRetryExceeded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Established,
    SendQueueDrained,
    PathMigrated,
    PathMigrationFailed,
    RequestError,
    AccessError,
    Fatal,
    LastWqeReached,
}

/// A card, as one of its queue pairs sees it.
pub(crate) trait Chip {
    fn now(&self) -> Instant;
    fn port(&mut self, number: PortNumber) -> Option<&mut Port>;
    fn transmit(&mut self, port: PortNumber, packet: Packet);

    fn next_send(&mut self) -> Option<SendRequest>;
    fn next_receive(&mut self) -> Option<ReceiveRequest>;
    /// Reports the bytes moved, or the failure.
    fn complete_send(&mut self, request: &SendRequest, outcome: Result<u32, Status>);
    fn complete_receive(&mut self, request: &ReceiveRequest, outcome: Result<Arrival, Status>);
    fn event(&mut self, event: Event);

    fn check(&mut self, segment: Segment, access: Access) -> Result<(), Denied>;
    /// Fills `bytes`, which is as long as the segment.
    fn read(&mut self, segment: Segment, access: Access, bytes: &mut [u8]) -> Result<(), Denied>;
    fn write(&mut self, segment: Segment, access: Access, bytes: &[u8]) -> Result<(), Denied>;
    fn register(&mut self, registration: &Registration) -> Result<(), Denied>;
    fn invalidate(&mut self, key: u32, by_peer: bool) -> Result<(), Denied>;
}
