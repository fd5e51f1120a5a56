//! Why a management request failed.

use bareib_verbs::{Gid, Lid, PKey, PortNumber};

use crate::wire::{Class, MadStatus};

/// Why a datagram was not sent, or had no useful response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A verb failed.
    #[error(transparent)]
    Verbs(#[from] bareib_verbs::Error),
    /// No try had a response.
    #[error("LID {lid} did not answer a request of class {class:?}")]
    TimedOut {
        /// The request's class.
        class: Class,
        /// Where it went.
        lid: Lid,
    },
    /// The response had this status.
    #[error("the request was refused with status {0:?}")]
    Refused(MadStatus),
    /// The subnet administrator knows no path to this port, perhaps not yet.
    #[error("the subnet administrator knows no path to {0}")]
    NoPath(Gid),
    /// The group does not exist.
    #[error("the subnet administrator has no multicast group {0}")]
    NoGroup(Gid),
    /// The partition is not in the port's table.
    #[error("the port is not a member of partition {0}")]
    NoPartition(PKey),
    /// The source of a global route is not in the port's table.
    #[error("{0} is not a GID of the port")]
    ForeignGid(Gid),
    /// A directed route's next hop is not this port.
    #[error("the directed route does not lead out of port {0}")]
    BadRoute(PortNumber),
    /// The agent was stopped, or its device has failed or closed.
    #[error("the agent has stopped")]
    Stopped,
    /// There is no room to send until a send completes.
    #[error("every send buffer of the port is in use")]
    NoBuffer,
    /// The class has a handler on that port.
    #[error("class {0:?} has a handler on that port already")]
    ClassTaken(Class),
    /// The device's ports have this many handlers between them, which is the most.
    #[error("the device has all the {0} class handlers that it can")]
    TooManyClasses(usize),
}
