//! What happens to an identifier.

use bareib_verbs::{Lid, PortNumber};

use crate::Id;
use crate::wire::{Apr, Drep, Dreq, Lap, Mra, Rej, Rep, Req, Rtu, SidrRep, SidrReq};

/// A peer's request for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The listener that it matched.
    pub listener: Id,
    /// The port that it arrived on.
    pub port: PortNumber,
    /// The message, in which "local" is the peer.
    pub message: Req,
}

/// A peer's question for the queue pair behind a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResolveRequest {
    /// The listener that it matched.
    pub listener: Id,
    /// The port that it arrived on.
    pub port: PortNumber,
    /// The port that it came from.
    pub lid: Lid,
    /// The message.
    pub message: SidrReq,
}

/// Something that happened to an identifier. It owns a copy of the peer's whole message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The first event of a new identifier. Answer with `accept` or `reject`.
    Request(Request),
    /// The peer accepted. Make the queue pair ready to send and `confirm`, or `reject`.
    Reply(Rep),
    /// The peer confirmed, or, with no message, its first packet overtook that.
    Established(Option<Rtu>),
    /// The peer needs longer to answer.
    Delayed(Mra),
    /// The connection is refused or given up. A stale reply is reported with the REJ that it was sent.
    Rejected(Rej),
    /// A REQ, REP or SIDR REQ had no answer, or the peer rebooted half-way.
    TimedOut,
    /// The peer wants to disconnect. Put the queue pair in error and `disconnect`.
    DisconnectRequest(Dreq),
    /// The connection has ended. With no message, the peer never answered.
    Disconnected(Option<Drep>),
    /// None of the connection's packets is left in the fabric, so its queue pair may be used again.
    TimewaitExit,
    /// The peer offers an alternate path. Reply with `answer_alternate`.
    AlternateRequest(Lap),
    /// The peer's answer to an alternate path. With no message it gave none; the connection goes on.
    AlternateReply(Option<Apr>),
    /// The alternate path has become the primary one.
    Migrated,
    /// The first event of a new identifier. Reply with `answer_resolve`.
    ResolveRequest(ResolveRequest),
    /// The peer's answer to `resolve`.
    Resolved(SidrRep),
    /// The device is gone. No event follows.
    DeviceRemoved,
}

impl Event {
    /// The listener, if this is the first event of a request's identifier.
    pub fn listener(&self) -> Option<Id> {
        match self {
            Self::Request(Request { listener, .. }) | Self::ResolveRequest(ResolveRequest { listener, .. }) => {
                Some(*listener)
            }
            _ => None,
        }
    }
}
