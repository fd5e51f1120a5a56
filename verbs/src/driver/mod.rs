//! What a chip's driver implements. Programs only name [`Driver`], as a bound.
//!
//! Verbs checks every request, owns the tables, and calls the driver from one task at a time.
//! Objects are named by their index in those tables; the driver maps that to the card's numbers.
#![expect(unsafe_code, reason = "the safe verbs rest on what a driver promises")]

mod configuration;
mod events;
mod queues;
mod specs;

pub use configuration::FirstConfiguration;
pub use events::*;
pub use queues::*;
pub use specs::*;

use crate::platform::Platform;
use crate::wire::Mad;
use crate::{
    Capabilities, DmaAddr, Error, Fault, Gid, LKey, PortCapabilities, PortNumber, QpStatus, Qpn, Source, Wait,
};

/// How the system under driver `D` masks interrupts: the first parameter of a lock that its handlers use.
pub type MaskOf<D> = <<D as Driver>::Platform as Platform>::Mask;

/// A running card.
///
/// Any of these futures may be dropped. Verbs calls [`settle`](Self::settle) before the next,
/// and destroys every object that it began to create, so destroying must accept one that is
/// partly made, partly destroyed or absent.
///
/// # Safety
///
/// - The card touches no memory but the driver's own and what verbs posts or registers.
/// - Once an object's destruction or a move to the reset state has succeeded, the card has let go
///   of all that was posted to it or registered by it. If the card will not, the driver stops it.
/// - A queue that the driver returns is valid until its object is destroyed.
#[expect(async_fn_in_trait, reason = "these futures hold a `Wait`, so they are never `Send`")]
pub unsafe trait Driver: Sized + Send + 'static {
    /// The system that it runs on.
    type Platform: Platform;
    /// One of the card's event queues.
    type Events: EventQueue;
    /// The ring of a completion queue.
    type Completions: CompletionQueue;
    /// The two rings of a queue pair.
    type Work: WorkQueues;
    /// The ring of a shared receive queue.
    type Shared: SharedQueue;

    /// Resets the card and brings it up. On failure, the card is quiet and no memory is kept.
    async fn start(wait: Wait, start: Start<Self::Platform>) -> Result<(Self, Self::Events), Error>;

    /// The event queue is now served: completes commands through it, and runs one to prove that.
    async fn use_interrupts(&mut self, wait: Wait) -> Result<(), Error>;

    /// Makes an event queue for the next CPU that has none, unless the card has no more.
    ///
    /// It raises the MSI-X vector with that CPU's number, and gives its sink only completions, its own
    /// overflow and unknown events.
    async fn create_events(&mut self, wait: Wait) -> Result<Option<Self::Events>, Error>;

    /// Takes the card down and frees all memory. The event queues are no longer served.
    async fn stop(&mut self, wait: Wait);

    /// Waits for a command whose future was dropped, and finishes stopping a card that has failed.
    async fn settle(&mut self, wait: Wait);

    /// Looks for a fault that the card shows without raising an event.
    fn check_health(&mut self);

    /// Cuts the card off from memory. From now on, objects can only be destroyed.
    fn fail(&mut self, fault: Fault);

    /// Why the card was stopped, if it was.
    fn fault(&self) -> Option<Fault>;

    /// The card's limits. Verbs fills in the GUID.
    fn capabilities(&self) -> Capabilities;

    /// Hands a datagram to the firmware's agents. With no `source`, its keys are not checked.
    async fn process_mad(
        &mut self,
        wait: Wait,
        port: PortNumber,
        mad: &Mad,
        source: Option<&Source>,
    ) -> Result<Mad, Error>;

    /// Sets the services that a port advertises.
    async fn set_port(&mut self, wait: Wait, port: PortNumber, capabilities: PortCapabilities) -> Result<(), Error>;

    /// Tells the firmware the node's new description.
    async fn set_description(&mut self, wait: Wait, description: &[u8; 64]) -> Result<(), Error>;

    /// Makes a protection domain, and a key for local access to all memory within it.
    async fn create_pd(&mut self, wait: Wait, index: u16) -> Result<LKey, Error>;
    /// Undoes [`create_pd`](Self::create_pd).
    async fn destroy_pd(&mut self, wait: Wait, index: u16);

    /// Registers memory, or makes a fast region. The key serves for local and remote access.
    async fn create_region(&mut self, wait: Wait, index: u16, spec: &RegionSpec) -> Result<LKey, Error>;
    /// Undoes [`create_region`](Self::create_region).
    async fn destroy_region(&mut self, wait: Wait, index: u16);
    /// A page as it stands in a fast region's page list.
    fn page_list_entry(page: DmaAddr) -> [u8; 8];

    /// Makes a completion queue.
    async fn create_cq(&mut self, wait: Wait, index: u16, spec: CqSpec) -> Result<Self::Completions, Error>;
    /// Undoes [`create_cq`](Self::create_cq). When this returns, its events have all been delivered, or lie in the
    /// queue of a further CPU.
    async fn destroy_cq(&mut self, wait: Wait, index: u16);

    /// Makes a queue pair in the reset state.
    async fn create_qp(&mut self, wait: Wait, index: u16, spec: &QpSpec) -> Result<(Qpn, Self::Work), Error>;
    /// Moves a queue pair. After a move to reset, which cannot fail, its events have all been delivered.
    async fn modify_qp(&mut self, wait: Wait, index: u16, transition: &Transition) -> Result<(), Error>;
    /// Asks the card about a queue pair that is not in the reset state.
    async fn query_qp(&mut self, wait: Wait, index: u16) -> Result<QpStatus, Error>;
    /// Takes a queue pair that has been reset out of its multicast groups, and frees it.
    async fn destroy_qp(&mut self, wait: Wait, index: u16);

    /// Makes a queue pair a member of a multicast group, or not.
    async fn set_membership(&mut self, wait: Wait, qp: u16, group: Gid, member: bool) -> Result<(), Error>;

    /// Makes a shared receive queue whose entries are linked in order.
    async fn create_srq(&mut self, wait: Wait, index: u16, spec: &SrqSpec) -> Result<Self::Shared, Error>;
    /// Asks for an event when it holds fewer than `limit` requests.
    async fn arm_srq(&mut self, wait: Wait, index: u16, limit: u16) -> Result<(), Error>;
    /// The limit that it is armed with, or 0.
    async fn query_srq(&mut self, wait: Wait, index: u16) -> Result<u16, Error>;
    /// Undoes [`create_srq`](Self::create_srq). Its events have all been delivered when this returns.
    async fn destroy_srq(&mut self, wait: Wait, index: u16);
}
