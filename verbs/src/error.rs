//! Why a call was refused or failed.

use core::fmt;

use crate::platform::PlatformError;
use crate::{AttributeMask, Buffers, Delivery, Fault, Features, PortNumber, QpState};

/// Something that there is a limited number of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Resource {
    /// The `PDS` of the device's [storage](crate::DeviceStorage).
    #[error("protection domains")]
    Domains,
    /// Its `REGIONS`.
    #[error("memory regions and buffer pools")]
    Regions,
    /// Its `CQS`.
    #[error("completion queues")]
    CompletionQueues,
    /// Its `QPS`.
    #[error("queue pairs")]
    QueuePairs,
    /// Its `SRQS`.
    #[error("shared receive queues")]
    SharedQueues,
    /// A completion queue's [depth](crate::CqConfig::depth), which must cover every queue that completes on it.
    #[error("entries in the completion queue for every request that could be outstanding")]
    CompletionEntries,
    /// [`DeviceConfig::mapped_bytes`](crate::DeviceConfig::mapped_bytes).
    #[error("address translations")]
    Translations,
    /// [`DeviceConfig::multicast_groups`](crate::DeviceConfig::multicast_groups).
    #[error("multicast groups")]
    MulticastGroups,
    /// The queue pairs that the card attaches to one group.
    #[error("members of a multicast group")]
    MulticastMembers,
    /// The `DEVICES` of a [`Registry`](crate::Registry).
    #[error("devices in the registry")]
    Devices,
    /// Its `CLIENTS`.
    #[error("clients of the registry")]
    Clients,
}

/// Why a verb failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system has no memory, mapping or interrupt to give.
    #[error(transparent)]
    Platform(#[from] PlatformError),
    /// The driver does not know the card.
    #[error("PCI device {vendor:04x}:{device:04x} is not a supported InfiniBand card")]
    UnsupportedDevice {
        /// Its PCI vendor ID.
        vendor: u16,
        /// Its PCI device ID.
        device: u16,
    },
    /// The card or its firmware does not behave as the driver needs, in the way that the text says.
    #[error("the card cannot be used: {0}")]
    Unusable(&'static str),
    /// The firmware refused a command.
    #[error("firmware command {command} failed: {meaning} (status {status:#04x})")]
    CommandFailed {
        /// The command's name.
        command: &'static str,
        /// The firmware's code.
        status: u8,
        /// That code in words.
        meaning: &'static str,
    },
    /// A command hung, and the card has been stopped.
    #[error("firmware command {command} did not finish in time")]
    CommandTimedOut {
        /// The command's name.
        command: &'static str,
    },
    /// The last of the [ways](crate::DeviceConfig::delivery) to deliver events was routed, but did not work.
    #[error("the card's test event never came by {0}")]
    NoInterrupt(Delivery),
    /// The card has been stopped. Close the device and open it again.
    #[error("the card has been stopped: {0}")]
    DeviceFailed(Fault),
    /// The device has not been opened, or has been closed.
    #[error("the device is not open")]
    Closed,
    /// What the text names has another user.
    #[error("{0} is taken")]
    Busy(&'static str),
    /// The call needs these features, which the card lacks.
    #[error("the card lacks {0:?}")]
    Unsupported(Features),
    /// A table is full.
    #[error("there are not enough {0}")]
    Exhausted(Resource),
    /// A number is too small or too large.
    #[error("{what} is {given}, but must be from {least} to {most}")]
    OutOfRange {
        /// What it counts.
        what: &'static str,
        /// Its value.
        given: u64,
        /// The least that is allowed.
        least: u64,
        /// The most.
        most: u64,
    },
    /// The arguments break the rule that the text gives.
    #[error("{0}")]
    Invalid(&'static str),
    /// The card has no port of this number. The first is 1.
    #[error("the card has no port {0}")]
    NoSuchPort(PortNumber),
    /// The port cannot do InfiniBand.
    #[error("port {0} can only do Ethernet")]
    EthernetPort(PortNumber),
    /// The port is down.
    #[error("port {0} has no link: check its cable")]
    NoLink(PortNumber),
    /// The port's link is up, but the port is not active.
    #[error("port {0} has a link, but no subnet manager has activated it")]
    NoSubnetManager(PortNumber),
    /// The reference has outlived its object.
    #[error("the object has been retired or destroyed")]
    Stale,
    /// The call names objects of two devices.
    #[error("the object belongs to another device")]
    WrongDevice,
    /// Other objects need this one. It is retired, and goes with the last of them.
    #[error("the object is still in use, and goes when its last user does")]
    InUse,
    /// No such move exists.
    #[error("a queue pair cannot go from {from:?} to {to:?}")]
    IllegalTransition {
        /// The queue pair's state.
        from: QpState,
        /// The state that was asked for.
        to: QpState,
    },
    /// The move needs these attributes too.
    #[error("the transition needs {0:?}")]
    MissingAttributes(AttributeMask),
    /// The move, or the transport, does not take these attributes.
    #[error("the transition does not take {0:?}")]
    ExtraAttributes(AttributeMask),
    /// A [`PostError`] that has been stripped of its buffers.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Error {
    /// Refuses a value outside `range`, naming it `what`.
    pub fn check_range<T: Into<u64> + Copy>(
        what: &'static str,
        given: T,
        range: core::ops::RangeInclusive<T>,
    ) -> Result<(), Self> {
        let (given, least, most) = (given.into(), (*range.start()).into(), (*range.end()).into());
        if (least..=most).contains(&given) { Ok(()) } else { Err(Self::OutOfRange { what, given, least, most }) }
    }
}

/// Why a work request was not posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The queue, or a fast region in the request, has gone.
    #[error("the queue, or a region that the request names, has been retired or destroyed")]
    Stale,
    /// Receives are taken from INIT on, and sends from RTR on.
    #[error("the queue pair takes no such request in state {0:?}")]
    WrongState(QpState),
    /// The card has been stopped.
    #[error("the card has failed and been stopped")]
    DeviceFailed,
    /// The queue has no room until a completion is polled.
    #[error("the queue is full")]
    QueueFull,
    /// The request has more segments than the queue's [sizes](crate::QpSizes) or the card allow.
    #[error("the request has more segments than the queue was made for")]
    TooManySegments,
    /// The inline data is too long, or the request is not a send or RDMA write.
    #[error("the request has more inline data than the queue was made for, or cannot take any")]
    BadInline,
    /// The transport or the card lacks the operation.
    #[error("this kind of queue pair, or this card, cannot do the operation")]
    WrongOperation,
    /// A datagram has no usable [destination](crate::SendRequest::to), or a connection's request has one.
    #[error("a datagram needs a destination on its queue pair's port, and other requests take none")]
    BadDestination,
    /// The message or receive is too long, or an atomic operation's payload is not 8 bytes.
    #[error("the request's length is not one that the operation allows")]
    BadLength,
    /// An atomic operation's remote address is not a multiple of 8.
    #[error("an atomic operation needs a remote address that is a multiple of 8")]
    Misaligned,
    /// A span or mapping belongs to another device.
    #[error("the request names memory of another device")]
    WrongDevice,
    /// The receive belongs on the queue pair's shared receive queue.
    #[error("the queue pair receives through a shared queue")]
    SharedReceive,
}

/// A batch that was posted only in part.
#[derive(Debug)]
#[non_exhaustive]
pub struct PostError {
    /// How many requests, from the first, the card was given.
    pub posted: usize,
    /// Why the next was refused.
    pub cause: Refusal,
    /// The buffers of that request and of all after it.
    pub buffers: Buffers,
}

impl fmt::Display for PostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "request {} of the batch was refused: {}", self.posted + 1, self.cause)
    }
}

impl core::error::Error for PostError {}

impl From<PostError> for Error {
    fn from(error: PostError) -> Self {
        Self::Refused(error.cause)
    }
}
