//! All that is kept for one identifier.

use core::fmt;

use bareib_mad::wire::timeout;
use bareib_verbs::time::Duration;
use bareib_verbs::{Guid, Mtu, PKey, Psn, Qpn, ServiceId};

use super::Route;
use super::table::{By, Key, Keyed, Place};
use crate::wire::{CommunicationId, Envelope, Ids, Kind, Transport};
use crate::{Listen, Patience};

/// Names one identifier of one device, and never a later one in the same slot.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Id {
    pub(super) place: Place,
    pub(super) generation: u32,
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}.{:x}", self.place, self.generation)
    }
}

/// Where an identifier stands. It serves one listen, connection or resolution, and never goes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It is new.
    Idle,
    /// It takes requests.
    Listening,
    /// It waits for the peer to accept.
    RequestSent,
    /// It waits for the application to accept.
    RequestReceived,
    /// It waits for the peer to confirm.
    ReplySent,
    /// It waits for the application to confirm.
    ReplyReceived,
    /// It is connected.
    Established,
    /// It is connected, and waits for the peer to answer an alternate path.
    AlternateSent,
    /// It is connected, and waits for the application to answer an alternate path.
    AlternateReceived,
    /// It waits for the peer to disconnect too.
    DisconnectSent,
    /// It waits for the application to disconnect too.
    DisconnectReceived,
    /// It waits for the connection's packets to leave the fabric.
    Timewait,
    /// It waits for the peer to name a queue pair.
    ResolveSent,
    /// It waits for the application to name a queue pair.
    ResolveReceived,
    /// It has ended.
    Closed,
}

impl State {
    /// Whether the connection is up.
    pub fn is_connected(self) -> bool {
        matches!(self, Self::Established | Self::AlternateSent | Self::AlternateReceived)
    }

    /// Whether the connection is being made or is up.
    pub(super) fn is_open(self) -> bool {
        matches!(self, Self::RequestSent | Self::RequestReceived | Self::ReplySent | Self::ReplyReceived)
            || self.is_connected()
    }
}

/// What the two ends have agreed so far: all that a queue pair needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Terms {
    /// The kind of connection.
    pub transport: Transport,
    /// The path in use.
    pub primary: Route,
    /// The path to migrate to.
    pub alternate: Option<Route>,
    /// The partition.
    pub pkey: PKey,
    /// The largest payload.
    pub mtu: Mtu,
    /// The peer's node.
    pub remote_guid: Guid,
    /// The peer's queue pair.
    pub remote_qpn: Qpn,
    /// The first sequence number to expect.
    pub receive_psn: Psn,
    /// The first sequence number to send.
    pub send_psn: Psn,
    /// How many RDMA reads and atomics to serve at once.
    pub responder_resources: u8,
    /// How many to have in flight.
    pub initiator_depth: u8,
    /// How often to resend a packet.
    pub retry_count: u8,
    /// How often to resend to a peer that has no receive posted.
    pub rnr_retry_count: u8,
}

/// What an identifier is for.
#[derive(Clone, Copy)]
pub enum Role {
    /// Nothing yet, or asking.
    Active,
    Listener {
        listen: Listen,
        pending: u16,
        next: Option<Place>,
    },
    /// Answering. It counts towards the backlog of `listener` for as long as it names it.
    Passive {
        listener: Option<Id>,
        service: ServiceId,
    },
    /// Connected, from either side, with the path of the last LAP.
    Rerouting(Route),
    /// Nothing any more: it has been told that its device is gone.
    Orphan,
}

/// An identifier whose events go to an `O`.
pub struct Entry<O> {
    pub(super) generation: u32,
    /// None once it is retired. It then lingers for as long as the protocol needs.
    pub(super) owner: Option<O>,
    pub(super) state: State,
    pub(super) role: Role,
    pub(super) terms: Terms,
    pub(super) local_id: CommunicationId,
    pub(super) remote_id: CommunicationId,
    pub(super) local_qpn: Qpn,
    pub(super) patience: Patience,
    pub(super) retries_left: u8,
    /// The time that the peer's MRA asked for.
    pub(super) service_time: Option<u8>,
    /// The exchange in progress, and the last message sent in it, kept to be sent again.
    pub(super) last: Envelope,
    /// Whether `last` waits for its turn to be sent.
    pub(super) unsent: bool,
}

impl<O> Entry<O> {
    pub(super) fn vacant(generation: u32) -> Self {
        Self {
            generation,
            owner: None,
            state: State::Closed,
            role: Role::Active,
            terms: Terms::default(),
            local_id: CommunicationId(0),
            remote_id: CommunicationId(0),
            local_qpn: Qpn(0),
            patience: Patience::default(),
            retries_left: 0,
            service_time: None,
            last: Envelope { kind: Kind(0), transaction: 0, payload: Ids::new().0 },
            unsent: false,
        }
    }

    /// The bytes of a message to the peer, with nothing but the two communication IDs.
    pub(super) fn addressed(&self) -> [u8; Ids::SIZE] {
        Ids::new().with_local_id(self.local_id).with_remote_id(self.remote_id).0
    }

    /// Starts on an exchange that the peer began, in which nothing has been sent.
    pub(super) fn join(&mut self, transaction: u64) {
        self.last.transaction = transaction;
        self.last.kind = Kind(0);
        self.unsent = false;
    }

    pub(super) fn proposed(&self) -> Option<Route> {
        if let Role::Rerouting(route) = self.role { Some(route) } else { None }
    }

    /// How long an answer may take to arrive.
    pub(super) fn answer_time(&self) -> Duration {
        timeout(self.service_time.unwrap_or(self.patience.response_time)) + timeout(self.terms.primary.round_trip)
    }
}

impl<O> Keyed for Entry<O> {
    fn key(&self, by: By) -> Key {
        match by {
            By::RemoteId => (self.terms.remote_guid.0, self.remote_id.0),
            By::RemoteQp => (self.terms.remote_guid.0, self.terms.remote_qpn.0),
            By::LocalQp => (0, self.local_qpn.0),
        }
    }
}
