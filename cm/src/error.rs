//! Why a call was refused, or a connection was not made.

use bareib_verbs::{Gid, Guid, PKey, ServiceId};

use crate::wire::Rej;
use crate::{Id, State};

/// Why the connection manager refused a call. A refused call changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A verb failed.
    #[error(transparent)]
    Verbs(#[from] bareib_verbs::Error),
    /// The device's agent failed.
    #[error(transparent)]
    Management(#[from] bareib_mad::Error),
    /// The channel has as many identifiers as its storage holds.
    #[error("the channel has all the {0} identifiers that it can")]
    ChannelFull(usize),
    /// So has the manager. Those in timewait count.
    #[error("all {0} identifiers are in use or in timewait")]
    Full(usize),
    /// The reference has outlived its identifier.
    #[error("the identifier has been retired or destroyed")]
    Stale,
    /// The call does not apply in this state. An event may have changed it just now.
    #[error("the call does not apply to an identifier in state {0:?}")]
    WrongState(State),
    /// The listen overlaps another on the same device.
    #[error("listener {holder:?} already holds service {service} with mask {mask:#018x}")]
    ServiceTaken {
        /// The other listener.
        holder: Id,
        /// Its service.
        service: ServiceId,
        /// Its mask.
        mask: u64,
    },
    /// Some bytes do not fit their message.
    #[error("the message holds {most} bytes of {what}, not {given}")]
    TooLong {
        /// What they are.
        what: &'static str,
        /// How many were given.
        given: usize,
        /// How many fit.
        most: usize,
    },
    /// A number does not fit its field.
    #[error("{what} is {given}, but must be at most {most}")]
    TooLarge {
        /// What it counts.
        what: &'static str,
        /// Its value.
        given: u8,
        /// The most that is allowed.
        most: u8,
    },
    /// The arguments break the rule that the text gives.
    #[error("{0}")]
    Invalid(&'static str),
    /// The path starts at a port of another device.
    #[error("{0} is not a GID of the identifier's device")]
    ForeignPort(Gid),
    /// The path's partition is not in the port's table.
    #[error("the port is not a member of partition {0}")]
    NoPartition(PKey),
    /// Another connection has the queue pair.
    #[error("the queue pair carries another connection")]
    QpInUse,
    /// The manager has stopped.
    #[error("the device has been removed")]
    DeviceRemoved,
    /// No manager that is attached to the channel has a device with this GUID.
    #[error("no device has GUID {0}")]
    UnknownDevice(Guid),
    /// The identifier is direct, or belongs to another channel.
    #[error("the identifier does not belong to the channel")]
    NotInChannel,
    /// A queued identifier cannot exchange paths while it has unread events.
    #[error("the identifier's events must be read first")]
    Unread,
}

/// Why a connection was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// A step at this end was refused.
    #[error(transparent)]
    Local(#[from] Error),
    /// One end sent this REJ.
    #[error("the connection was rejected: {:?}", .0.reason())]
    Rejected(Rej),
    /// The [patience](crate::Patience) ran out.
    #[error("the peer did not answer")]
    TimedOut,
    /// The peer disconnected before this end had finished.
    #[error("the peer disconnected")]
    Disconnected,
    /// The queue pair went into error before it could send, as it does if the peer's first request is not allowed.
    #[error("the queue pair failed during the handshake")]
    QpFailed,
}

impl From<bareib_verbs::Error> for Failure {
    fn from(error: bareib_verbs::Error) -> Self {
        Self::Local(error.into())
    }
}

impl From<bareib_verbs::PostError> for Failure {
    fn from(error: bareib_verbs::PostError) -> Self {
        bareib_verbs::Error::from(error).into()
    }
}

impl Error {
    pub(crate) fn check_most(what: &'static str, given: u8, most: u8) -> Result<u8, Self> {
        if given <= most { Ok(given) } else { Err(Self::TooLarge { what, given, most }) }
    }
}

/// `bytes`, padded with zeros to the size of a message's field.
pub(crate) fn padded<const N: usize>(what: &'static str, bytes: &[u8]) -> Result<[u8; N], Error> {
    let mut field = [0; N];
    let start = field.get_mut(..bytes.len()).ok_or(Error::TooLong { what, given: bytes.len(), most: N })?;
    start.copy_from_slice(bytes);
    Ok(field)
}

/// A message's private data.
pub(crate) fn private<const N: usize>(bytes: &[u8]) -> Result<[u8; N], Error> {
    padded("private data", bytes)
}

/// A message's additional information, and the value of its length field.
pub(crate) fn information<const N: usize>(bytes: &[u8]) -> Result<([u8; N], u8), Error> {
    Ok((padded("additional information", bytes)?, bytes.len() as u8))
}
