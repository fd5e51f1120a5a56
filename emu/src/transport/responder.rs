//! The receiving side of a connection: from packets to memory and completions.

use std::collections::VecDeque;

use bareib_verbs::Psn;

use super::headers::{ATOMIC_SIZE, Aeth, Headers, Kind};
use super::replies::Reply;
use super::{Access, Arrival, Atomic, Chip, Event, Extra, Qp, ReceiveRequest, Segment, Service, State, Status, buffer};
use crate::Packet;

/// A sequence number that is further ahead than this lies in the past.
const HALF_RANGE: u32 = 1 << 23;

/// A message whose first packet has come.
#[derive(Clone, Copy)]
struct Inbound {
    kind: Kind,
    target: Segment,
    received: u32,
}

/// Why a request was not carried out.
#[derive(Clone, Copy)]
enum Refusal {
    NotReady,
    Invalid,
    Access,
    /// Its receive completes with this status.
    Receive(Status),
}

#[derive(Default)]
pub(super) struct Responder {
    pub expected: Psn,
    pub messages: u32,
    pub replies: VecDeque<Reply>,
    established: bool,
    /// The requester has been told to go back, so what it had already sent is dropped in silence.
    awaits_retry: bool,
    inbound: Option<Inbound>,
    /// The receive that is being filled, or that an abandoned message left over.
    receive: Option<ReceiveRequest>,
    /// The results of the latest atomics, which a repeated request must get again.
    atomics: VecDeque<(Psn, u64)>,
}

impl Responder {
    /// Gives up all that is under way, and returns the receive that it held.
    pub fn abandon(&mut self) -> Option<ReceiveRequest> {
        self.replies.clear();
        self.receive.take()
    }

    fn acknowledge(&mut self, psn: Psn, class: u8, value: u8) {
        self.replies.push_back(Reply::Acknowledge { psn, class, value });
    }
}

impl Qp {
    pub(super) fn take_request(&mut self, chip: &mut impl Chip, packet: &Packet, headers: &Headers, payload: &[u8]) {
        let (psn, reliable) = (packet.bth.psn(), self.service == Service::Reliable);
        let responder = &mut self.responder;
        match psn.since(responder.expected) {
            _ if !reliable && headers.first => responder.inbound = None,
            0 => responder.awaits_retry = false,
            _ if !reliable => return responder.inbound = None,
            1..HALF_RANGE if responder.awaits_retry => return,
            1..HALF_RANGE => {
                responder.awaits_retry = true;
                return responder.acknowledge(responder.expected, Aeth::NAK, Aeth::OUT_OF_SEQUENCE);
            }
            _ => return self.take_duplicate(packet, headers),
        }
        if self.state == State::ReadyToReceive && !std::mem::replace(&mut responder.established, true) {
            chip.event(Event::Established);
        }
        let outcome = match headers.kind {
            Kind::Send | Kind::Write => self.take_part(chip, packet, headers, payload).map(|()| 1),
            _ => self.take_read_or_atomic(chip, psn, headers),
        };
        match outcome {
            Ok(packets) => {
                self.responder.expected = psn.plus(packets);
                self.responder.messages = self.responder.messages.wrapping_add(headers.last.into());
            }
            Err(refusal) if reliable => self.refuse(chip, psn, refusal),
            Err(Refusal::Receive(status)) => self.fail_receive(chip, status),
            Err(_) => self.responder.inbound = None,
        }
    }

    fn take_duplicate(&mut self, packet: &Packet, headers: &Headers) {
        let (psn, responder) = (packet.bth.psn(), &mut self.responder);
        match headers.kind {
            Kind::Read if self.attributes.remote.read => {
                responder.replies.push_back(Reply::read(psn, headers.remote, true))
            }
            Kind::Atomic(_) => {
                let saved = responder.atomics.iter().find(|saved| saved.0 == psn);
                responder.replies.extend(saved.map(|&(psn, original)| Reply::Atomic { psn, original, repeated: true }));
            }
            _ if packet.bth.ack_request() => responder.acknowledge(psn, Aeth::ACK, Aeth::NO_CREDITS),
            _ => {}
        }
    }

    /// Takes one packet of a send or write.
    fn take_part(
        &mut self,
        chip: &mut impl Chip,
        packet: &Packet,
        headers: &Headers,
        payload: &[u8],
    ) -> Result<(), Refusal> {
        let (count, mtu) = (payload.len() as u32, self.attributes.mtu);
        let Inbound { kind, target, received } = match (self.responder.inbound, headers.first) {
            (None, true) => Inbound { kind: headers.kind, target: headers.remote, received: 0 },
            (Some(inbound), false) if inbound.kind == headers.kind => inbound,
            _ => return Err(Refusal::Invalid),
        };
        let well_cut = count == mtu || headers.last && count < mtu;
        let length = received.checked_add(count).filter(|_| well_cut).ok_or(Refusal::Invalid)?;
        if headers.takes_receive() && self.responder.receive.is_none() {
            self.responder.receive = Some(chip.next_receive().ok_or(Refusal::NotReady)?);
        }
        if kind == Kind::Write {
            self.place(chip, target, received, headers, payload)?;
        } else if let Some(receive) = &self.responder.receive {
            buffer::scatter(chip, &receive.data, received, Access::Receive, payload).map_err(Refusal::Receive)?;
        }
        if let Extra::Invalidate(key) = headers.extra {
            chip.invalidate(key, true).map_err(|_| Refusal::Receive(Status::LocalAccess))?;
        }

        self.responder.inbound = (!headers.last).then_some(Inbound { kind, target, received: length });
        if let Some(receive) = self.responder.receive.take_if(|_| headers.last && headers.takes_receive()) {
            let (is_write, extra, source_qpn) = (kind == Kind::Write, headers.extra, self.attributes.remote_qpn);
            let arrival = Arrival { length, is_write, extra, source_qpn, ..Arrival::ending_with(packet) };
            chip.complete_receive(&receive, Ok(arrival));
        }
        if packet.bth.ack_request() && self.service == Service::Reliable {
            self.responder.acknowledge(packet.bth.psn(), Aeth::ACK, Aeth::NO_CREDITS);
        }
        Ok(())
    }

    /// Puts one packet of a write into memory. An empty write needs no key.
    fn place(
        &self,
        chip: &mut impl Chip,
        target: Segment,
        offset: u32,
        headers: &Headers,
        payload: &[u8],
    ) -> Result<(), Refusal> {
        let end = offset + payload.len() as u32;
        if end > target.length || headers.last && end < target.length {
            return Err(Refusal::Invalid);
        }
        let mut write = || {
            if headers.first {
                chip.check(target, Access::RemoteWrite)?;
            }
            chip.write(target.part(offset, end - offset), Access::RemoteWrite, payload)
        };
        if self.attributes.remote.write && (target.length == 0 || write().is_ok()) {
            Ok(())
        } else if headers.takes_receive() && self.service == Service::Reliable {
            Err(Refusal::Receive(Status::LocalAccess))
        } else {
            Err(Refusal::Access)
        }
    }

    /// Returns the packets of the response.
    fn take_read_or_atomic(&mut self, chip: &mut impl Chip, psn: Psn, headers: &Headers) -> Result<u32, Refusal> {
        let (responder, target, depth) = (&mut self.responder, headers.remote, self.attributes.responder_depth);
        let busy = responder.replies.iter().filter(|reply| reply.takes_resources()).count();
        if responder.inbound.is_some() || busy >= depth || target.length > self.attributes.max_message {
            return Err(Refusal::Invalid);
        }
        let Kind::Atomic(atomic) = headers.kind else {
            if !self.attributes.remote.read || target.length > 0 && chip.check(target, Access::RemoteRead).is_err() {
                return Err(Refusal::Access);
            }
            responder.replies.push_back(Reply::read(psn, target, false));
            return Ok(target.length.div_ceil(self.attributes.mtu).max(1));
        };
        if !target.address.is_multiple_of(ATOMIC_SIZE.into()) {
            return Err(Refusal::Invalid);
        }
        let mut bytes = [0; ATOMIC_SIZE as usize];
        if !self.attributes.remote.atomic || chip.read(target, Access::Atomic, &mut bytes).is_err() {
            return Err(Refusal::Access);
        }
        let original = u64::from_le_bytes(bytes);
        let new = match atomic {
            Atomic::CompareSwap { compare, swap } => (original == compare).then_some(swap),
            Atomic::FetchAdd(addend) => Some(original.wrapping_add(addend)),
        };
        if let Some(new) = new {
            chip.write(target, Access::Atomic, &new.to_le_bytes()).map_err(|_| Refusal::Access)?;
        }
        responder.atomics.push_front((psn, original));
        responder.atomics.truncate(depth);
        responder.replies.push_back(Reply::Atomic { psn, original, repeated: false });
        Ok(1)
    }

    fn refuse(&mut self, chip: &mut impl Chip, psn: Psn, refusal: Refusal) {
        let (class, value) = match refusal {
            Refusal::NotReady => (Aeth::NOT_READY, self.attributes.min_rnr_timer),
            Refusal::Invalid | Refusal::Receive(Status::LocalLength) => (Aeth::NAK, Aeth::INVALID_REQUEST),
            Refusal::Access | Refusal::Receive(Status::LocalAccess) => (Aeth::NAK, Aeth::ACCESS_ERROR),
            Refusal::Receive(_) => (Aeth::NAK, Aeth::OPERATION_ERROR),
        };
        self.responder.awaits_retry = true;
        self.responder.acknowledge(psn, class, value);
        // The error state sends nothing, so the answers that are owed go first.
        while class == Aeth::NAK && self.reply(chip) {}
        match refusal {
            Refusal::NotReady => {}
            Refusal::Invalid => self.fail(chip, Some(Event::RequestError)),
            Refusal::Access => self.fail(chip, Some(Event::AccessError)),
            Refusal::Receive(status) => self.fail_receive(chip, status),
        }
    }

    fn fail_receive(&mut self, chip: &mut impl Chip, status: Status) {
        if let Some(receive) = self.responder.receive.take() {
            chip.complete_receive(&receive, Err(status));
        }
        self.fail(chip, None);
    }
}
