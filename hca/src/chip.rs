//! What differs from one family of cards to the next.

use bareib_verbs::driver::{CompletionQueue, CqSpec, EventQueue, QpSpec, SharedQueue, SrqSpec, Transition, WorkQueues};
use bareib_verbs::platform::Platform;
use bareib_verbs::{Error, QpKind, QpStatus, Qpn, Wait};

use crate::Card;

/// Cards whose firmware behaves alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Family {
    /// Keeps its contexts in memory of its own, and lies behind its own PCI-X bridge.
    Tavor,
    /// Behaves as Tavor does, on PCI Express.
    ArbelCompat,
    /// Keeps its contexts in host memory.
    Arbel,
    /// Behaves as Arbel does, and finds keys faster if two of their bits agree.
    Sinai,
    /// Every mlx4 card.
    ConnectX,
}

impl Family {
    /// Whether its contexts lie in memory of its own, and all that it is told goes through doorbells.
    pub const fn is_tavor_mode(self) -> bool {
        matches!(self, Self::Tavor | Self::ArbelCompat)
    }
}

/// A card that a driver knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Model {
    /// The chip's name.
    pub name: &'static str,
    /// How it behaves.
    pub family: Family,
}

/// The part of a driver that is its family's own. An [`Adapter`](crate::Adapter) does the rest,
/// and destroys whatever was made through the [`Card`], however far a dropped future had got.
///
/// # Safety
///
/// - It points the card only at memory from the [`Card`], and at what verbs posts.
/// - It hands over an object's context only by [`Card::give`], and uses its memory only in the
///   queue that it returns for that object.
#[expect(unsafe_code, reason = "the driver's promise to verbs rests on it")]
#[expect(async_fn_in_trait, reason = "these futures hold a `Wait`, so they are never `Send`")]
pub unsafe trait Chip<P: Platform>: Sized + Send + 'static {
    /// One of the card's event queues.
    type Events: EventQueue;
    /// The ring of a completion queue.
    type Completions: CompletionQueue;
    /// The two rings of a queue pair.
    type Work: WorkQueues;
    /// The ring of a shared receive queue.
    type Shared: SharedQueue;

    /// The card with these PCI IDs, if it is one of this chip's.
    fn model(vendor: u16, device: u16) -> Option<Model>;

    /// Brings up a card that has just been reset.
    async fn start(wait: Wait, card: &mut Card<P>) -> Result<(Self, Self::Events), Error>;

    /// Makes the card's next event queue, for completions alone, unless it is to have no more.
    async fn create_events(&self, _: Wait, _: &mut Card<P>) -> Result<Option<Self::Events>, Error> {
        Ok(None)
    }

    /// The mailbox that brings a port's link up, if it needs one.
    fn link_settings(&self) -> &[u8];

    /// Makes a completion queue.
    async fn create_cq(
        &self,
        wait: Wait,
        card: &mut Card<P>,
        index: u16,
        spec: CqSpec,
    ) -> Result<Self::Completions, Error>;

    /// Makes the rings of a queue pair.
    async fn create_qp(&self, wait: Wait, card: &mut Card<P>, index: u16, spec: &QpSpec) -> Result<Self::Work, Error>;

    /// The mailbox for a move of that queue pair to any state but reset.
    fn qp_mailbox(&mut self, card: &Card<P>, index: u16, spec: &QpSpec, transition: &Transition) -> [u8; 256];

    /// Asks the card about a queue pair.
    async fn query_qp(&self, wait: Wait, card: &mut Card<P>, qpn: Qpn, kind: QpKind) -> Result<QpStatus, Error>;

    /// Makes a shared receive queue whose entries are linked in order.
    async fn create_srq(
        &self,
        wait: Wait,
        card: &mut Card<P>,
        index: u16,
        spec: &SrqSpec,
    ) -> Result<Self::Shared, Error>;

    /// The limit that the shared receive queue with the card's `number` is armed with, or 0.
    async fn query_srq(&self, wait: Wait, card: &mut Card<P>, number: u32) -> Result<u16, Error>;
}
