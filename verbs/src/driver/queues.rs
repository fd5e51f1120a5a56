//! The data path: rings that verbs works under each queue's own lock.
//!
//! Verbs counts the requests, so a ring always has room for what it is given. A `sequence`
//! counts requests from the last reset, and wraps.

use crate::{Arm, Destination, Direction, DmaAddr, Failure, LKey, Lid, Mapping, Outcome, Qpn, RKey, Remote};

/// A piece of local memory, as a card names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Its first byte.
    pub address: DmaAddr,
    /// Its length. A driver is never given an empty one.
    pub len: u32,
    /// The key that covers it.
    pub key: LKey,
}

/// What a send request does. See the constructors of [`SendRequest`](crate::SendRequest).
#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    /// A message.
    Send,
    /// A message, and a word for the peer's completion.
    SendWithImmediate(u32),
    /// A message that invalidates a key of the peer's.
    SendWithInvalidate(RKey),
    /// An RDMA write.
    Write(Remote),
    /// An RDMA write that completes a receive with a word.
    WriteWithImmediate(Remote, u32),
    /// An RDMA read.
    Read(Remote),
    /// An atomic compare-and-swap.
    CompareAndSwap {
        /// The peer's word.
        at: Remote,
        /// What it must hold.
        compare: u64,
        /// What it then gets.
        swap: u64,
    },
    /// An atomic addition.
    FetchAndAdd {
        /// The peer's word.
        at: Remote,
        /// What is added.
        add: u64,
    },
    /// A fast registration.
    Register(&'a Mapping<'a>),
    /// The invalidation of a local key.
    Invalidate(RKey),
}

bitflags::bitflags! {
    /// How a send request is treated.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SendFlags: u8 {
        /// It gets a completion even on success.
        const SIGNALLED = 1;
        /// It raises a solicited event at the peer.
        const SOLICITED = 2;
        /// It waits for earlier reads and atomics.
        const FENCED = 4;
    }
}

/// The most bytes in the headers of a management datagram: LRH, GRH, BTH and DETH.
pub const MAX_HEADERS: usize = 68;

/// The headers of a datagram from QP0 or QP1, which software builds whole.
#[derive(Clone, Debug)]
pub struct RawHeaders {
    /// The headers, as they go on the wire.
    pub bytes: heapless::Vec<u8, MAX_HEADERS>,
    /// Where it goes.
    pub lid: Lid,
    /// Its service level.
    pub service_level: u8,
    /// Whether it travels on the management lane.
    pub management: bool,
}

/// How a request finds its peer.
#[derive(Clone, Copy, Debug)]
pub enum Route<'a> {
    /// By its queue pair's connection.
    Connected,
    /// By an address that the card turns into headers.
    Datagram(&'a Destination),
    /// By ready-made headers.
    Raw(&'a RawHeaders),
}

/// A send request that suits its queue pair.
#[derive(Clone, Copy, Debug)]
pub struct Work<'a> {
    /// What it does.
    pub operation: Operation<'a>,
    /// How it is treated.
    pub flags: SendFlags,
    /// Where it goes.
    pub route: Route<'a>,
    /// Its inline data. A request has this or segments, never both.
    pub inline: &'a [u8],
}

/// The send and receive rings of a queue pair.
pub trait WorkQueues: Send + 'static {
    /// Writes a send request, which the card may start at once.
    fn write_send(&mut self, sequence: u32, work: &Work<'_>, segments: impl Iterator<Item = Segment>);
    /// Tells the card that `posted` send requests have been written.
    fn ring_send(&mut self, posted: u32);
    /// Stops [`write_send`](Self::write_send) from ringing a doorbell, until `release_sends` or `reset`.
    ///
    /// The QP is in RTR, where the card accepts no send doorbell.
    fn hold_sends(&mut self) {}
    /// Ends that hold. Of `posted` send requests, it rings for those that the next `ring_send` could not cover.
    fn release_sends(&mut self, _posted: u32) {}
    /// Writes a receive request.
    fn write_receive(&mut self, sequence: u32, segments: impl Iterator<Item = Segment>);
    /// Tells the card that `posted` receive requests have been written.
    fn ring_receive(&mut self, posted: u32);
    /// Empties both rings of a queue pair in the reset state.
    fn reset(&mut self);
    /// The low bits of the sequence of the send request at a completion's `position`.
    fn send_sequence(&self, position: u32) -> u32;
    /// The position and chain of the next request, if the card reported only `failed` for both.
    fn next_flushed(&self, _failed: &CompletionEntry) -> Option<(u32, u16)> {
        None
    }
}

/// The ring of a shared receive queue, whose entries form a linked list.
pub trait SharedQueue: Send + 'static {
    /// Writes a request into `entry`.
    fn write(&mut self, entry: u16, segments: impl Iterator<Item = Segment>);
    /// Makes `next` follow `entry`.
    fn link(&mut self, entry: u16, next: u16);
    /// Tells the card that `posted` requests have been written.
    fn ring(&mut self, posted: u32);
    /// The entry at a completion's `position`.
    fn entry(&self, position: u32) -> u32;
}

/// A completion as the card wrote it. Verbs checks every number.
#[derive(Clone, Copy, Debug)]
pub struct CompletionEntry {
    /// The queue pair's slot.
    pub qp: u32,
    /// The queue pair's number.
    pub number: Qpn,
    /// Which of its queues.
    pub direction: Direction,
    /// Where the request lies, in terms that its ring knows.
    pub position: u32,
    /// How far a failure reaches past that request, in the same terms. See [`WorkQueues::next_flushed`].
    pub chain: u16,
    /// How it went.
    pub result: Result<Outcome, Failure>,
}

/// Why a completion queue gives no success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoSuccess {
    /// It has no completion.
    Empty,
    /// Its oldest completion is a failure, and stays.
    Failure,
}

/// The ring of a completion queue.
pub trait CompletionQueue: Send + 'static {
    /// Takes the oldest completion if it is a success.
    fn pop_success(&mut self) -> Result<CompletionEntry, NoSuccess>;
    /// Takes the oldest completion.
    fn pop(&mut self) -> Option<CompletionEntry>;
    /// Makes the failure just taken the oldest entry again, as the flush that [`WorkQueues::next_flushed`] gave.
    fn put_back(&mut self, _position: u32, _chain: u16) {}
    /// Tells the card which entries have been taken, before it could run out of room.
    fn publish(&mut self);
    /// Asks for an event, which comes at once if such a completion is waiting. `events` counts those so far.
    fn arm(&mut self, arm: Arm, events: u32);
    /// Takes out the completions that `unwanted` picks, and keeps the rest in order. They count as taken.
    fn purge(&mut self, unwanted: impl FnMut(&CompletionEntry) -> bool);
}

/// The doorbells of all a device's queues. Touching a card while it resets can hang the bus.
pub trait Doorbells: Sync {
    /// When this returns, none is being rung, and none is rung again until the device is next opened.
    fn silence(&self);
}
