//! What a card is and what it can do.

use core::fmt;

use crate::{Error, Guid, PortNumber};

bitflags::bitflags! {
    /// Abilities that some cards lack. Asking for a missing one gives [`Error::Unsupported`], or in a post
    /// [`Refusal::WrongOperation`](crate::Refusal::WrongOperation).
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u32 {
        /// Unreliable connections.
        const UNRELIABLE_CONNECTION = 1 << 0;
        /// Shared receive queues.
        const SHARED_RECEIVE = 1 << 1;
        /// Compare-and-swap and fetch-and-add.
        const ATOMICS = 1 << 2;
        /// Multicast groups for datagrams.
        const MULTICAST = 1 << 3;
        /// Alternate paths and migration to them.
        const PATH_MIGRATION = 1 << 4;
        /// Fast registration, and local and remote invalidation.
        const FAST_REGISTRATION = 1 << 5;
        /// The firmware itself reports what the subnet manager changes.
        const PORT_CHANGE_EVENTS = 1 << 6;
    }
}

/// The version of a card's firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FirmwareVersion(pub u16, pub u16, pub u16);

impl fmt::Display for FirmwareVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

/// The maker's name for a board and its firmware settings, also called its PSID. Zeros pad it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BoardId(pub [u8; 32]);

impl fmt::Display for BoardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default().escape_ascii().fmt(f)
    }
}

/// A card's identity and limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// The chip's name.
    pub model: &'static str,
    /// The firmware that it runs.
    pub firmware: FirmwareVersion,
    /// The board that it sits on.
    pub board: BoardId,
    /// The node's GUID.
    pub guid: Guid,
    /// How many ports it has.
    pub port_count: u8,
    /// Bit `n - 1` is set if port `n` can only do Ethernet.
    pub ethernet_ports: u8,
    /// Its optional abilities.
    pub features: Features,
    /// The most requests in a send or receive queue.
    pub queue_depth: u32,
    /// The most requests in a shared receive queue.
    pub shared_depth: u32,
    /// The most entries in a completion queue.
    pub completion_depth: u32,
    /// The most segments in a send request.
    pub send_segments: u32,
    /// The most segments in an RDMA read.
    pub read_segments: u32,
    /// The most segments in a receive request.
    pub receive_segments: u32,
    /// The most segments in a request to a shared receive queue.
    pub shared_segments: u32,
    /// The most bytes of inline data.
    pub inline_bytes: u32,
    /// The most bytes in a message.
    pub message_bytes: u32,
    /// The most pages that a fast region maps.
    pub fast_pages: u32,
    /// The most RDMA reads and atomics that a queue pair has in flight.
    pub initiator_depth: u8,
    /// The most of them that it serves at once.
    pub responder_resources: u8,
    /// The longest delay before an acknowledgement, as a power of two of 4.096 µs.
    pub ack_delay: u8,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl Capabilities {
    /// The ports that do InfiniBand.
    pub fn ports(&self) -> impl Iterator<Item = PortNumber> + use<> {
        let this = *self;
        (1..=self.port_count).map(PortNumber).filter(move |port| this.check_port(*port).is_ok())
    }

    /// Refuses a port that the card lacks, or that cannot do InfiniBand.
    pub fn check_port(&self, port: PortNumber) -> Result<(), Error> {
        if !(1..=self.port_count).contains(&port.0) {
            return Err(Error::NoSuchPort(port));
        }
        if self.ethernet_ports >> (port.0 - 1) & 1 != 0 { Err(Error::EthernetPort(port)) } else { Ok(()) }
    }

    /// Refuses features that the card lacks.
    pub fn require(&self, features: Features) -> Result<(), Error> {
        let missing = features - self.features;
        if missing.is_empty() { Ok(()) } else { Err(Error::Unsupported(missing)) }
    }
}
