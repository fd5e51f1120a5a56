//! What an application says when it listens, connects and answers.

use bareib_mad::wire::PathRecord;
use bareib_verbs::{QKey, Qpn, ServiceId};

use crate::wire::{Reason, ResolveStatus};

/// Which requests a listener takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listen {
    /// The service.
    pub service: ServiceId,
    /// The bits of a request's service ID that must match.
    pub mask: u64,
    /// How many requests may be neither established nor ended. More are dropped, and their senders retry.
    pub backlog: u16,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl Listen {
    /// Exactly `service`, with a backlog of 16.
    pub const fn new(service: ServiceId) -> Self {
        Self { service, mask: u64::MAX, backlog: 16, _non_exhaustive: () }
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        (self.service.0 ^ other.service.0) & self.mask & other.mask == 0
    }
}

/// How long to wait for the peer's manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    /// How long either side may take to answer, as a power of two of 4.096 µs, up to 31.
    pub response_time: u8,
    /// How often a message is sent again, up to 15.
    pub retries: u8,
}

impl Default for Patience {
    /// About half a second, 16 times.
    fn default() -> Self {
        Self { response_time: 17, retries: 15 }
    }
}

/// What one end brings to a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer<'a> {
    /// The most RDMA reads and atomics to serve at once. It is cut to what the card and the peer can do.
    pub responder_resources: u8,
    /// The most to have in flight, cut likewise.
    pub initiator_depth: u8,
    /// How often the peer resends when no receive is posted here, up to 7, which is for ever.
    pub rnr_retry_count: u8,
    /// For the peer's application: up to 92 bytes in a request and 196 in a reply.
    pub private_data: &'a [u8],
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl<'a> Offer<'a> {
    /// As many reads as can be had, endless patience for receives, and `private_data`.
    pub const fn new(private_data: &'a [u8]) -> Self {
        Self {
            responder_resources: u8::MAX,
            initiator_depth: u8::MAX,
            rnr_retry_count: 7,
            private_data,
            _non_exhaustive: (),
        }
    }
}

impl Default for Offer<'_> {
    fn default() -> Self {
        Self::new(&[])
    }
}

/// A connection to ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connect<'a> {
    /// The service.
    pub service: ServiceId,
    /// The path, whose source is a port of the identifier's device.
    pub path: PathRecord,
    /// A path to migrate to when that one fails.
    pub alternate: Option<PathRecord>,
    /// How often either queue pair resends a packet, up to 7.
    pub retry_count: u8,
    /// How long both managers wait for each other.
    pub patience: Patience,
    /// This end's terms.
    pub offer: Offer<'a>,
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl<'a> Connect<'a> {
    /// A connection to `service` over `path`, with the default terms.
    pub fn new(service: ServiceId, path: PathRecord) -> Self {
        Self {
            service,
            path,
            alternate: None,
            retry_count: 7,
            patience: Patience::default(),
            offer: Offer::default(),
            _non_exhaustive: (),
        }
    }

    /// The same with `private_data`.
    #[must_use]
    pub fn with_private_data(self, private_data: &'a [u8]) -> Self {
        Self { offer: Offer { private_data, ..self.offer }, ..self }
    }
}

/// Why a request or reply is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reject<'a> {
    /// The reason.
    pub reason: Reason,
    /// Up to 72 bytes whose meaning belongs to the reason.
    pub information: &'a [u8],
    /// Up to 148 bytes for the peer's application.
    pub private_data: &'a [u8],
}

impl<'a> Reject<'a> {
    /// The application's own refusal, which `private_data` may explain.
    pub const fn consumer(private_data: &'a [u8]) -> Self {
        Self { reason: Reason::CONSUMER, information: &[], private_data }
    }
}

/// A question for the datagram queue pair behind a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resolve<'a> {
    /// The service.
    pub service: ServiceId,
    /// The path to the port to ask.
    pub path: PathRecord,
    /// How long to wait.
    pub patience: Patience,
    /// Up to 216 bytes for the peer's application.
    pub private_data: &'a [u8],
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

impl Resolve<'_> {
    /// A question for `service` over `path`, with no private data.
    pub fn new(service: ServiceId, path: PathRecord) -> Self {
        Self { service, path, patience: Patience::default(), private_data: &[], _non_exhaustive: () }
    }
}

/// The answer to a [`Resolve`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resolution<'a> {
    /// Whether the service is given.
    pub status: ResolveStatus,
    /// The queue pair that gives it.
    pub qpn: Qpn,
    /// That queue pair's key.
    pub qkey: QKey,
    /// Up to 72 bytes whose meaning belongs to the status.
    pub information: &'a [u8],
    /// Up to 136 bytes for the peer's application.
    pub private_data: &'a [u8],
}

impl Resolution<'_> {
    /// The service is given by `qpn`.
    pub const fn found(qpn: Qpn, qkey: QKey) -> Self {
        Self { status: ResolveStatus::FOUND, qpn, qkey, information: &[], private_data: &[] }
    }

    /// The service is not given.
    pub const fn refused(status: ResolveStatus) -> Self {
        Self { status, ..Self::found(Qpn(0), QKey(0)) }
    }
}
