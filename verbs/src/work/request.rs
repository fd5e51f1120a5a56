//! What is posted to a queue.

use crate::device::DeviceId;
use crate::driver::{Operation, SendFlags};
use crate::{Buffer, Buffers, Destination, Mapping, Payload, RKey, Refusal, Remote};

/// A request to a send queue. It is signalled unless said otherwise.
#[derive(Debug)]
#[must_use]
pub struct SendRequest<'a> {
    pub(crate) id: u64,
    pub(crate) operation: Operation<'a>,
    pub(crate) flags: SendFlags,
    pub(crate) destination: Option<&'a Destination>,
    pub(crate) payload: Payload<'a>,
}

impl<'a> SendRequest<'a> {
    #[inline(always)]
    fn new(operation: Operation<'a>, payload: impl Into<Payload<'a>>) -> Self {
        Self { id: 0, operation, flags: SendFlags::SIGNALLED, destination: None, payload: payload.into() }
    }

    /// The same request, built anew. A rare path that calls this does not make the usual one keep it in memory.
    #[inline(always)]
    pub(crate) fn spilled(self) -> Self {
        let Self { id, operation, flags, destination, payload } = self;
        Self { id, operation, flags, destination, payload }
    }

    /// Sends a message.
    #[inline(always)]
    pub fn send(payload: impl Into<Payload<'a>>) -> Self {
        Self::new(Operation::Send, payload)
    }

    /// Sends a message, and a word that the peer finds in its completion.
    #[inline(always)]
    pub fn send_with_immediate(payload: impl Into<Payload<'a>>, immediate: u32) -> Self {
        Self::new(Operation::SendWithImmediate(immediate), payload)
    }

    /// Sends a message that invalidates the peer's `key` as it arrives.
    #[inline(always)]
    pub fn send_with_invalidate(payload: impl Into<Payload<'a>>, key: RKey) -> Self {
        Self::new(Operation::SendWithInvalidate(key), payload)
    }

    /// Writes to the peer's memory.
    #[inline(always)]
    pub fn write(payload: impl Into<Payload<'a>>, to: Remote) -> Self {
        Self::new(Operation::Write(to), payload)
    }

    /// Writes to the peer's memory, and completes one of its receives with a word.
    #[inline(always)]
    pub fn write_with_immediate(payload: impl Into<Payload<'a>>, to: Remote, immediate: u32) -> Self {
        Self::new(Operation::WriteWithImmediate(to, immediate), payload)
    }

    /// Reads as much of the peer's memory as `into` is long.
    #[inline(always)]
    pub fn read(into: impl Into<Payload<'a>>, from: Remote) -> Self {
        Self::new(Operation::Read(from), into)
    }

    /// Sets the peer's 64-bit word to `swap` if it equals `compare`. The 8 bytes of `into` get its old value.
    #[inline(always)]
    pub fn compare_and_swap(into: impl Into<Payload<'a>>, at: Remote, compare: u64, swap: u64) -> Self {
        Self::new(Operation::CompareAndSwap { at, compare, swap }, into)
    }

    /// Adds to the peer's 64-bit word. The 8 bytes of `into` get its old value.
    #[inline(always)]
    pub fn fetch_and_add(into: impl Into<Payload<'a>>, at: Remote, add: u64) -> Self {
        Self::new(Operation::FetchAndAdd { at, add }, into)
    }

    /// Makes a fast region's mapping valid.
    #[inline(always)]
    pub fn register(mapping: &'a Mapping<'a>) -> Self {
        Self::new(Operation::Register(mapping), ())
    }

    /// Makes a local fast region's `key` invalid.
    #[inline(always)]
    pub fn invalidate(key: RKey) -> Self {
        Self::new(Operation::Invalidate(key), ())
    }

    /// Gives it a number that its completion returns.
    #[inline(always)]
    pub fn id(mut self, id: u64) -> Self {
        self.id = id;
        self
    }

    /// Says where a datagram goes.
    #[inline(always)]
    pub fn to(mut self, destination: &'a Destination) -> Self {
        self.destination = Some(destination);
        self
    }

    /// Asks for no completion on success. Its place and buffers return with the queue's next one.
    #[inline(always)]
    pub fn unsignalled(mut self) -> Self {
        self.flags -= SendFlags::SIGNALLED;
        self
    }

    /// Wakes a peer that is armed for solicited completions.
    #[inline(always)]
    pub fn solicited(mut self) -> Self {
        self.flags |= SendFlags::SOLICITED;
        self
    }

    /// Holds it back until earlier reads and atomics have finished.
    #[inline(always)]
    pub fn fenced(mut self) -> Self {
        self.flags |= SendFlags::FENCED;
        self
    }
}

/// A request to a receive queue. Buffers convert into one whose number is 0.
#[derive(Debug)]
#[must_use]
pub struct ReceiveRequest<'a> {
    id: u64,
    pub(crate) payload: Payload<'a>,
}

impl<'a> ReceiveRequest<'a> {
    /// The most bytes that one may offer. A card has 31 bits for a segment's length.
    pub const MAX_LEN: u32 = i32::MAX as u32;

    /// Offers memory for one message. A datagram spends its first 40 bytes on the global route header.
    #[inline(always)]
    pub fn new(into: impl Into<Payload<'a>>) -> Self {
        Self { id: 0, payload: into.into() }
    }

    /// Gives it a number that its completion returns.
    #[inline(always)]
    pub fn id(mut self, id: u64) -> Self {
        self.id = id;
        self
    }

    /// As [`SendRequest::spilled`].
    #[inline(always)]
    pub(crate) fn spilled(self) -> Self {
        let Self { id, payload } = self;
        Self { id, payload }
    }

    #[inline(always)]
    pub(crate) fn check(&self, device: DeviceId, most_segments: u32) -> Result<(), Refusal> {
        match self.payload {
            Payload::Inline(_) => Err(Refusal::BadInline),
            _ if self.payload.measure(device, most_segments, true)? > Self::MAX_LEN.into() => Err(Refusal::BadLength),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    pub(crate) fn take_pending(&mut self) -> Pending {
        Pending { id: self.id, buffers: self.payload.take_buffers(), region: None }
    }
}

impl From<Buffer> for ReceiveRequest<'_> {
    #[inline(always)]
    fn from(buffer: Buffer) -> Self {
        Self::new(buffer)
    }
}

impl From<Buffers> for ReceiveRequest<'_> {
    #[inline(always)]
    fn from(buffers: Buffers) -> Self {
        Self::new(buffers)
    }
}

/// What is kept of a request while the card has it.
#[derive(Default)]
pub struct Pending {
    pub id: u64,
    pub buffers: Buffers,
    /// The fast region whose page list the card has yet to read.
    pub region: Option<u16>,
}

impl Pending {
    /// Whether it has nothing to give back.
    #[inline(always)]
    pub fn is_bare(&self) -> bool {
        self.buffers.is_empty() && self.region.is_none()
    }

    /// Fills a record that is bare, without the cost of dropping it.
    #[inline(always)]
    pub fn fill(&mut self, request: Self) {
        debug_assert!(self.is_bare());
        self.id = request.id;
        if !request.is_bare() {
            core::mem::forget(core::mem::replace(self, request));
        }
    }
}
