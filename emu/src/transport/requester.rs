//! The send queue: from work requests to packets.

use std::collections::VecDeque;

use bareib_verbs::Psn;
use bareib_verbs::time::Instant;

use super::headers::{ATOMIC_SIZE, Headers, Kind};
use super::{Access, Chip, Extra, Operation, Qp, Segment, SendRequest, Service, State, Status, buffer};

/// A long message asks for an acknowledgement this often, so that a loss does not cost all of it.
const ACK_INTERVAL: u32 = 16;

/// A request that has been fetched and not yet completed.
pub(super) struct Pending {
    pub request: SendRequest,
    pub length: u32,
    pub first: Psn,
    /// The packets of the connection that it takes. Without any, it runs once all before it are complete.
    pub packets: u32,
    failure: Option<Status>,
}

impl Pending {
    pub fn end(&self) -> Psn {
        self.first.plus(self.packets)
    }

    pub fn awaits_data(&self) -> bool {
        matches!(self.request.operation, Operation::Read(_) | Operation::Atomic(..))
    }
}

#[derive(Default)]
pub(super) struct Requester {
    pub pending: VecDeque<Pending>,
    /// The request and the packet to send next. Both go back for a retry.
    pub cursor: usize,
    pub next: Psn,
    /// The oldest packet that is not acknowledged, and the first that no request has taken.
    pub unacknowledged: Psn,
    pub fresh: Psn,
    /// The retries used since the last progress.
    pub retries: u8,
    pub rnr_retries: u8,
    /// A retry is under way, so further signs of the same loss are ignored.
    pub recovering: bool,
    /// The deadline ends a wait for the receiver, not for an acknowledgement.
    pub paused: bool,
    pub deadline: Option<Instant>,
}

impl Requester {
    pub fn starting_at(psn: Psn) -> Self {
        Self { next: psn, unacknowledged: psn, fresh: psn, ..Self::default() }
    }
}

impl Qp {
    /// Takes one step through the send queue, if it can.
    pub(super) fn request(&mut self, chip: &mut impl Chip) -> bool {
        if self.requester.paused || self.requester.cursor == self.requester.pending.len() && !self.fetch(chip) {
            return false;
        }
        let Requester { pending, cursor, .. } = &self.requester;
        let current = &pending[*cursor];
        if current.packets == 0 || current.failure.is_some() {
            if *cursor > 0 {
                return false;
            }
            let outcome = current.failure.map_or_else(|| self.run_at_once(chip, current), Err);
            self.requester.fresh = self.requester.fresh.plus(self.service.is_datagram().into());
            self.finish(chip, outcome);
            return true;
        }
        if current.request.fence || current.awaits_data() {
            let limit = if current.request.fence { 1 } else { self.attributes.initiator_depth };
            if pending.range(..*cursor).filter(|earlier| earlier.awaits_data()).count() >= limit {
                return false;
            }
        }
        if let Err(status) = self.send_packet(chip) {
            self.requester.pending[self.requester.cursor].failure = Some(status);
        }
        true
    }

    fn fetch(&mut self, chip: &mut impl Chip) -> bool {
        let Some(request) = (self.state == State::ReadyToSend).then(|| chip.next_send()).flatten() else {
            return false;
        };
        let length = buffer::length(&request.data).try_into().unwrap_or(u32::MAX);
        let measured = self.measure(chip, &request, length);
        let (packets, failure) = (measured.unwrap_or(0), measured.err());
        let pending = Pending { request, length, first: self.requester.fresh, packets, failure };
        self.requester.fresh = pending.end();
        self.requester.pending.push_back(pending);
        true
    }

    /// Checks a request, and counts its packets.
    fn measure(&self, chip: &mut impl Chip, request: &SendRequest, length: u32) -> Result<u32, Status> {
        let (reliable, mtu) = (self.service == Service::Reliable, self.attributes.mtu);
        let packets = length.div_ceil(mtu).max(1);
        let (access, fits, packets) = match request.operation {
            Operation::Nop | Operation::Register(_) | Operation::Invalidate(_) => return Ok(0),
            Operation::Invalid => return Err(Status::LocalOperation),
            Operation::Read(_) | Operation::Atomic(..) | Operation::Send(Extra::Invalidate(_)) if !reliable => {
                return Err(Status::LocalOperation);
            }
            Operation::Datagram { .. } | Operation::Raw { .. } => (Access::Gather, length <= mtu, 0),
            Operation::Send(_) | Operation::Write(..) => (Access::Gather, true, packets),
            Operation::Read(_) => (Access::Scatter, true, packets),
            Operation::Atomic(..) => (Access::Scatter, length == ATOMIC_SIZE, 1),
        };
        if !fits || length > self.attributes.max_message {
            return Err(Status::LocalLength);
        }
        buffer::check(chip, &request.data, access).map(|()| packets)
    }

    fn run_at_once(&self, chip: &mut impl Chip, pending: &Pending) -> Result<(), Status> {
        match pending.request.operation {
            Operation::Nop => Ok(()),
            Operation::Register(registration) => chip.register(&registration).map_err(|_| Status::MemoryManagement),
            Operation::Invalidate(key) => chip.invalidate(key, false).map_err(|_| Status::MemoryManagement),
            _ => self.send_datagram(chip, pending),
        }
    }

    fn send_packet(&mut self, chip: &mut impl Chip) -> Result<(), Status> {
        let (psn, mtu) = (self.requester.next, self.attributes.mtu);
        let pending = &self.requester.pending[self.requester.cursor];
        let (request, length, index) = (&pending.request, pending.length, psn.since(pending.first));
        let (offset, last) = (index * mtu, index + 1 == pending.packets || pending.awaits_data());
        let part = |kind, extra| Headers {
            first: index == 0,
            last,
            extra: if last { extra } else { Extra::None },
            ..Headers::only(kind)
        };
        let rest = |remote: Segment| Segment { length, ..remote }.part(offset, length);
        let headers = match request.operation {
            Operation::Send(extra) => part(Kind::Send, extra),
            Operation::Write(remote, extra) => Headers { remote: rest(remote), ..part(Kind::Write, extra) },
            Operation::Read(remote) => Headers { remote: rest(remote), ..Headers::only(Kind::Read) },
            Operation::Atomic(remote, atomic) => Headers { remote, ..Headers::only(Kind::Atomic(atomic)) },
            _ => return Err(Status::LocalOperation),
        };
        let count = if pending.awaits_data() { 0 } else { mtu.min(length - offset) };
        let (opcode, mut body) = headers.encode(self.service, count);
        buffer::gather(chip, &request.data, offset, count, &mut body)?;

        let reliable = self.service == Service::Reliable;
        let bth = self
            .bth(opcode, psn)
            .with_solicited(last && headers.takes_receive() && request.solicited)
            .with_ack_request(reliable && (last || (index + 1).is_multiple_of(ACK_INTERVAL)));
        self.attributes.path.transmit(chip, bth, body);

        self.requester.next = if last { pending.end() } else { psn.plus(1) };
        self.requester.cursor += usize::from(last);
        if reliable {
            self.requester.deadline = self.requester.deadline.or_else(|| self.ack_deadline(chip));
        } else if last {
            self.finish(chip, Ok(()));
        }
        Ok(())
    }

    /// Completes the oldest request. A failure stops the send queue, and a reliable QP altogether.
    pub(super) fn finish(&mut self, chip: &mut impl Chip, outcome: Result<(), Status>) {
        let Some(Pending { request, length, .. }) = self.requester.pending.pop_front() else { return };
        self.requester.cursor = self.requester.cursor.saturating_sub(1);
        if request.signalled || outcome.is_err() {
            chip.complete_send(&request, outcome.map(|()| length));
        }
        if outcome.is_err() && self.service == Service::Reliable {
            self.fail(chip, None);
        } else if outcome.is_err() {
            self.state = State::SendError;
            self.flush(chip);
        }
    }
}
