//! What a completion queue gives back.

use core::fmt;

use crate::driver::Driver;
use crate::{Buffers, Lid, QpRef, Qpn, RKey};

/// Which queue of a pair a request was posted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The send queue.
    Send,
    /// The receive queue, or a shared one.
    Receive,
}

/// Where a datagram came from. On a connection it has no meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// The sender's queue pair.
    pub qpn: Qpn,
    /// The sender's port.
    pub lid: Lid,
    /// The service level that it came on.
    pub service_level: u8,
    /// The low bits of the LID that it was sent to.
    pub path_bits: u8,
    /// On QP1, which of the port's P_Keys admitted it.
    pub pkey_index: u16,
    /// Whether the first 40 bytes of the buffer hold a global route header.
    pub global: bool,
}

/// A message that has arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Received {
    /// Its length, with a datagram's 40 leading bytes.
    pub len: u32,
    /// Whether it was an RDMA write with immediate data, which leaves the buffers empty.
    pub written: bool,
    /// The word that came with it.
    pub immediate: Option<u32>,
    /// The local key that it invalidated.
    pub invalidated: Option<RKey>,
    /// Where it came from.
    pub source: Source,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

/// What a request did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It sent a message.
    Sent,
    /// It wrote the peer's memory.
    Written,
    /// It read the peer's memory.
    Read,
    /// It did a compare-and-swap.
    Swapped,
    /// It did a fetch-and-add.
    Added,
    /// It made a mapping valid.
    Registered,
    /// It made a key invalid.
    Invalidated,
    /// It took a message.
    Received(Received),
}

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Status {
    /// The message is longer than the receive, or than the port allows.
    #[error("the message does not fit")]
    LocalLength,
    /// The request does not suit its queue pair.
    #[error("the queue pair cannot do the request")]
    LocalOperation,
    /// A segment lies outside its region, or the region has gone.
    #[error("the local key does not cover the memory")]
    LocalProtection,
    /// The request was not carried out, because its queue is in an error state.
    #[error("the queue pair is in error, so the request was flushed")]
    Flushed,
    /// A fast registration or an invalidation was refused.
    #[error("the memory could not be bound or registered")]
    Bind,
    /// The peer's response does not suit the request.
    #[error("the peer's response makes no sense")]
    BadResponse,
    /// The peer's RDMA write with immediate data named memory that it may not write.
    #[error("the peer's write with immediate data was not allowed")]
    LocalAccess,
    /// The peer takes no such request, or its receive was too short.
    #[error("the peer found the request invalid")]
    RemoteInvalidRequest,
    /// The remote key does not allow the operation on that range.
    #[error("the peer does not allow the access")]
    RemoteAccess,
    /// The request failed at the peer for a reason of its own.
    #[error("the peer could not finish the request")]
    RemoteOperation,
    /// No acknowledgement came within the [retries](crate::QpAttributes::retry_count).
    #[error("the peer did not answer")]
    RetryExceeded,
    /// The peer had no receive within the [retries for that](crate::QpAttributes::rnr_retry_count).
    #[error("the peer had no receive posted")]
    RnrRetryExceeded,
    /// The peer gave the operation up.
    #[error("the peer gave the operation up")]
    RemoteAborted,
    /// Only the [vendor's code](Failure::vendor_code) says more.
    #[error("the card gave a reason that has no name")]
    General,
}

/// A request's failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{status} (vendor code {vendor_code:#04x})")]
pub struct Failure {
    /// Why it failed.
    pub status: Status,
    /// The card's own code for that.
    pub vendor_code: u8,
}

/// A finished request, and the buffers that the card no longer owns.
#[non_exhaustive]
pub struct Completion<D: Driver> {
    /// The request's number.
    pub id: u64,
    /// The queue pair that did it.
    pub qp: QpRef<D>,
    /// That queue pair's [context](crate::QpConfig::context).
    pub context: u32,
    /// Which of its queues.
    pub direction: Direction,
    /// How it went.
    pub result: Result<Outcome, Failure>,
    /// The request's own buffers. After a receive, their lengths add up to what was put in them.
    pub buffers: Buffers,
    /// The buffers of the unsignalled requests before it, oldest first.
    pub unsignalled: Buffers,
}

impl<D: Driver> Completion<D> {
    /// The message, if this is a receive that succeeded.
    #[inline]
    pub fn received(&self) -> Option<Received> {
        if let Ok(Outcome::Received(received)) = self.result { Some(received) } else { None }
    }
}

impl<D: Driver> fmt::Debug for Completion<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {} on {:?}: {:?}", self.direction, self.id, self.qp, self.result)
    }
}
