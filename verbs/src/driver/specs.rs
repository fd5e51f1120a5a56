//! What verbs hands a driver to make and move objects. Every value has been checked.

use super::{CommandChannel, Doorbells, FirstConfiguration, FirstVector};
use crate::platform::Platform;
use crate::{Access, Delivery, DeviceConfig, DmaAddr, MAX_PORTS, PortNumber, QpAttributes, QpKind, QpSizes, QpState};

/// The first slots of the queue pair table: QP0 of each port, then QP1 of each.
pub const SPECIAL_QPS: u16 = 4;

/// The sizes of a device's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacities {
    /// Queue pairs, the special ones included.
    pub qps: u16,
    /// Completion queues.
    pub cqs: u16,
    /// Shared receive queues.
    pub srqs: u16,
    /// Memory regions.
    pub regions: u16,
    /// Protection domains.
    pub pds: u16,
}

/// What a driver starts from. Only verbs can make one, so only verbs holds a driver.
#[non_exhaustive]
pub struct Start<P: Platform> {
    /// The card's function.
    pub platform: &'static P,
    /// Where the event queue leaves the results of commands.
    pub commands: &'static CommandChannel<P::Mask>,
    /// What the driver restores the card's configuration space from.
    pub configuration: &'static FirstConfiguration<P::Mask>,
    /// What the driver silences before it resets the card.
    pub doorbells: &'static dyn Doorbells,
    /// What the driver attaches before it makes the first event queue, if events come by MSI-X.
    pub vector: &'static dyn FirstVector,
    /// How many objects there can be.
    pub capacities: Capacities,
    /// How the first event queue will be served: from MSI-X vector 0, from the pin, or with no interrupt.
    pub delivery: Delivery,
    /// The integrator's other choices.
    pub config: DeviceConfig,
}

/// A memory region to make.
#[derive(Clone, Copy, Debug)]
pub enum RegionSpec {
    /// Registered for as long as it exists.
    Fixed {
        /// Its protection domain.
        pd: u16,
        /// Its first byte, on a page boundary. Work requests name it by the same address.
        address: DmaAddr,
        /// Its size in bytes.
        len: usize,
        /// What it allows.
        access: Access,
    },
    /// Invalid until a work request registers it.
    Fast {
        /// Its protection domain.
        pd: u16,
        /// The most pages that it maps.
        pages: u32,
    },
}

/// A completion queue to make.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CqSpec {
    /// The least number of entries that it holds.
    pub depth: u32,
    /// Its notices go to this CPU's event queue, or to the first if the CPU has none.
    pub cpu: usize,
}

/// A queue pair to make.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QpSpec {
    /// Its transport.
    pub kind: QpKind,
    /// Its protection domain.
    pub pd: u16,
    /// Where its sends complete.
    pub send_cq: u16,
    /// Where its receives complete.
    pub receive_cq: u16,
    /// The shared queue that it receives through.
    pub srq: Option<u16>,
    /// Its sizes. Each ring must have a power of two of entries, and at least its depth.
    pub sizes: QpSizes,
}

/// A legal move of a queue pair.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transition {
    /// The state that it is in.
    pub from: QpState,
    /// The state that it goes to.
    pub to: QpState,
    /// Its port after the move.
    pub port: PortNumber,
    /// Each port's [`link_rate`](crate::PortAttributes::link_rate), to which some cards relate a path's rate.
    pub link_rates: [u8; MAX_PORTS],
    /// What changes. `access` is what the card should allow, given the responder resources.
    pub attributes: QpAttributes,
}

/// A shared receive queue to make.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SrqSpec {
    /// Its protection domain.
    pub pd: u16,
    /// Its entries, a power of two. One is always kept free.
    pub entries: u32,
    /// The most segments in a request.
    pub segments: u32,
}
