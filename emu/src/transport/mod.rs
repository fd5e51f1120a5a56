//! The InfiniBand transport of one queue pair, for any chip.
//!
//! A chip turns its contexts into [`Attributes`] and its WQEs into requests, and lends the
//! engine its queues, memory and ports through [`Chip`].

mod acknowledge;
mod buffer;
mod datagram;
mod headers;
mod path;
mod replies;
mod requester;
mod responder;
#[cfg(test)]
mod tests;
mod work;

use bareib_verbs::time::Instant;
use bareib_verbs::{PortNumber, Psn, QKey, Qpn};
pub(crate) use path::{Global, Migration, Path};
pub(crate) use work::*;

use self::headers::Headers;
use self::requester::Requester;
use self::responder::Responder;
use crate::Packet;

/// The packets that a queue pair sends in each direction before others get their turn.
const BURST: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Reliable,
    Unreliable,
    Datagram,
    /// QP0 or QP1, which receive datagrams and send packets that software has built.
    Special(Qpn),
}

impl Service {
    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Datagram | Self::Special(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Init,
    ReadyToReceive,
    ReadyToSend,
    Draining { report: bool },
    Drained,
    SendError,
    Error,
}

/// What software may set. Times are in the codes of the specification.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Attributes {
    pub path: Path,
    pub alternate: Option<Path>,
    pub migration: Migration,
    pub remote_qpn: Qpn,
    pub qkey: QKey,
    pub mtu: u32,
    pub max_message: u32,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
    pub initiator_depth: usize,
    pub responder_depth: usize,
    pub remote: Rights,
    pub uses_srq: bool,
}

pub(crate) struct Qp {
    number: Qpn,
    service: Service,
    state: State,
    pub attributes: Attributes,
    requester: Requester,
    responder: Responder,
}

impl Qp {
    pub fn new(number: Qpn, service: Service, attributes: Attributes) -> Self {
        let (requester, responder) = Default::default();
        Self { number, service, state: State::Init, attributes, requester, responder }
    }

    pub fn service(&self) -> Service {
        self.service
    }

    pub fn state(&self) -> State {
        self.state
    }

    /// The next sequence numbers to send and to receive.
    pub fn psns(&self) -> (Psn, Psn) {
        (self.requester.fresh, self.responder.expected)
    }

    pub fn start_receiving(&mut self, psn: Psn) {
        self.responder.expected = psn;
        self.state = State::ReadyToReceive;
    }

    /// Enters RTS: for the first time if a `psn` is given.
    pub fn start_sending(&mut self, psn: Option<Psn>) {
        if let Some(psn) = psn {
            self.requester = Requester::starting_at(psn);
        }
        self.state = State::ReadyToSend;
    }

    pub fn drain(&mut self, report: bool) {
        self.state = State::Draining { report };
    }

    /// Enters the error state, in which all work is flushed.
    pub fn fail(&mut self, chip: &mut impl Chip, cause: Option<Event>) {
        if self.state == State::Error {
            return;
        }
        self.state = State::Error;
        cause.into_iter().for_each(|event| chip.event(event));
        self.flush(chip);
        if self.attributes.uses_srq {
            chip.event(Event::LastWqeReached);
        }
    }

    /// Sends a burst of packets, and says whether there may be more.
    pub fn work(&mut self, chip: &mut impl Chip) -> bool {
        if matches!(self.state, State::Error | State::SendError) {
            self.flush(chip);
            return false;
        }
        let replying = (0..BURST).all(|_| self.reply(chip));
        let requesting = (0..BURST).all(|_| self.request(chip));
        if let (State::Draining { report }, true) = (self.state, self.requester.pending.is_empty()) {
            self.state = State::Drained;
            report.then(|| chip.event(Event::SendQueueDrained));
        }
        replying || requesting
    }

    /// Takes a packet. Call [`Qp::work`] afterwards.
    pub fn receive(&mut self, chip: &mut impl Chip, port: PortNumber, packet: &Packet) {
        let parsed = Headers::parse(packet, self.service);
        let Some((headers, payload)) = parsed.filter(|_| !matches!(self.state, State::Init | State::Error)) else {
            return;
        };
        if self.service.is_datagram() {
            self.receive_datagram(chip, port, packet, &headers, payload);
        } else if self.follows_path(chip, port, packet) {
            if headers.kind.is_response() {
                self.take_response(chip, packet.bth.psn(), &headers, payload);
            } else {
                self.take_request(chip, packet, &headers, payload);
            }
        }
    }

    /// When [`Qp::expire`] is next due.
    pub fn deadline(&self) -> Option<Instant> {
        self.requester.deadline
    }

    fn flush(&mut self, chip: &mut impl Chip) {
        let idle = Requester::starting_at(self.requester.fresh);
        for pending in std::mem::replace(&mut self.requester, idle).pending {
            chip.complete_send(&pending.request, Err(Status::Flushed));
        }
        while let Some(request) = chip.next_send() {
            chip.complete_send(&request, Err(Status::Flushed));
        }
        if self.state == State::Error {
            let mut begun = self.responder.abandon();
            let shared = self.attributes.uses_srq;
            while let Some(request) = begun.take().or_else(|| if shared { None } else { chip.next_receive() }) {
                chip.complete_receive(&request, Err(Status::Flushed));
            }
        }
    }
}
