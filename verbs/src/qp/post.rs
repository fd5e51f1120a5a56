//! Checking work requests and handing them to the card.

use super::queues::Queues;
use super::{QpKind, QpRef, QpSizes, QpState};
use crate::driver::{Driver, Operation, Route, Work, WorkQueues};
use crate::object::Lifecycle;
use crate::wire::Mad;
use crate::work::{Pending, post_batch};
use crate::{Capabilities, Device, Features, Payload, PostError, ReceiveRequest, Refusal, SendRequest};

const ATOMIC_SIZE: u64 = 8;

bitflags::bitflags! {
    /// Operations, grouped by which queue pairs can do them.
    #[derive(Clone, Copy)]
    pub struct Operations: u8 {
        const SEND = 1;
        const SEND_WITH_IMMEDIATE = 2;
        const WRITE = 4;
        const READ = 8;
        const ATOMIC = 16;
        const KEYS = 32;
    }
}

/// What a queue pair can send, worked out once so that a post checks little.
pub struct Limits {
    operations: Operations,
    /// The same on a connection, and otherwise none.
    pub connected: Operations,
    read_segments: u32,
    pub message_bytes: u32,
}

impl Limits {
    pub fn new(kind: QpKind, sizes: &QpSizes, card: &Capabilities) -> Self {
        let sends = Operations::SEND | Operations::SEND_WITH_IMMEDIATE;
        let (mut operations, message_bytes) = match kind {
            QpKind::Rc => (Operations::all(), card.message_bytes),
            QpKind::Uc => (sends | Operations::WRITE, card.message_bytes),
            QpKind::Ud => (sends, card.message_bytes),
            QpKind::Smi(_) | QpKind::Gsi(_) => (Operations::SEND, Mad::SIZE as u32),
        };
        for (needs, operation) in
            [(Features::ATOMICS, Operations::ATOMIC), (Features::FAST_REGISTRATION, Operations::KEYS)]
        {
            if !card.features.contains(needs) {
                operations -= operation;
            }
        }
        let connected = if kind.is_connected() { operations } else { Operations::empty() };
        Self { operations, connected, read_segments: sizes.send_segments.min(card.read_segments), message_bytes }
    }
}

impl<D: Driver> Queues<D> {
    /// Whether the card accepts a send doorbell. In RTR it does not, so sends are written and their doorbell is held.
    #[inline(always)]
    pub(super) fn can_ring_sends(&self) -> bool {
        !matches!(self.state, QpState::Reset | QpState::Init | QpState::Rtr)
    }

    /// Checks that the request suits this queue pair, and gives its length.
    #[inline(always)]
    fn check_send(&self, device: &Device<D>, request: &SendRequest<'_>) -> Result<u64, Refusal> {
        let (segments, inline) = (self.sizes.send_segments, self.sizes.inline_bytes);
        let (group, segments, inline) = match request.operation {
            Operation::Send => (Operations::SEND, segments, inline),
            Operation::SendWithImmediate(_) => (Operations::SEND_WITH_IMMEDIATE, segments, inline),
            Operation::SendWithInvalidate(_) => (Operations::KEYS, segments, inline),
            Operation::Write(_) | Operation::WriteWithImmediate(..) => (Operations::WRITE, segments, inline),
            Operation::Read(_) => (Operations::READ, self.limits.read_segments, 0),
            Operation::CompareAndSwap { .. } | Operation::FetchAndAdd { .. } => (Operations::ATOMIC, 1, 0),
            Operation::Register(_) | Operation::Invalidate(_) => (Operations::KEYS, 0, 0),
        };
        if matches!(self.state, QpState::Reset | QpState::Init) {
            return Err(Refusal::WrongState(self.state));
        }
        if !self.limits.operations.contains(group) {
            return Err(Refusal::WrongOperation);
        }
        let len = match request.payload {
            Payload::Inline(bytes) if bytes.len() > inline as usize => return Err(Refusal::BadInline),
            Payload::Inline(bytes) => bytes.len() as u64,
            _ => request.payload.measure(device.id(), segments, false)?,
        };
        match request.operation {
            Operation::CompareAndSwap { at, .. } | Operation::FetchAndAdd { at, .. }
                if !at.address.is_multiple_of(ATOMIC_SIZE) =>
            {
                Err(Refusal::Misaligned)
            }
            Operation::CompareAndSwap { .. } | Operation::FetchAndAdd { .. } if len != ATOMIC_SIZE => {
                Err(Refusal::BadLength)
            }
            _ if len > self.limits.message_bytes.into() => Err(Refusal::BadLength),
            _ if self.send.room() == 0 => Err(Refusal::QueueFull),
            _ => Ok(len),
        }
    }

    #[inline(never)]
    pub(super) fn post_send(&mut self, device: &Device<D>, request: &mut SendRequest<'_>) -> Result<(), Refusal> {
        if device.is_silent() {
            return Err(Refusal::DeviceFailed);
        }
        let len = self.check_send(device, request)?;
        let headers;
        let route = match (self.kind, request.destination) {
            (QpKind::Rc | QpKind::Uc, None) => Route::Connected,
            (QpKind::Rc | QpKind::Uc, Some(_)) | (_, None) => return Err(Refusal::BadDestination),
            (_, Some(to)) if to.handle.address().port != self.kept.port => return Err(Refusal::BadDestination),
            (QpKind::Ud, Some(to)) => Route::Datagram(to),
            (QpKind::Smi(_) | QpKind::Gsi(_), Some(to)) => {
                headers = self.special_headers(device, to, request.flags, len as usize)?;
                Route::Raw(&headers)
            }
        };
        let region = match request.operation {
            Operation::Register(mapping) => {
                let (owner, region) = mapping.region;
                if owner != device.id() {
                    return Err(Refusal::WrongDevice);
                }
                device.regions.add_user(region).map_err(|_| Refusal::Stale)?;
                Some(region.index)
            }
            _ => None,
        };
        let inline = if let Payload::Inline(bytes) = request.payload { bytes } else { &[] };
        let work = Work { operation: request.operation, flags: request.flags, route, inline };
        self.rings.write_send(self.send.head, &work, request.payload.segments(self.local_key, false));
        self.send.push(&mut self.records, Pending { id: request.id, buffers: request.payload.take_buffers(), region });
        Ok(())
    }

    #[inline(always)]
    pub(super) fn ring_sends(&mut self, device: &Device<D>) {
        if self.can_ring_sends()
            && !device.is_silent()
            && let Some(posted) = self.send.take_unrung()
        {
            self.rings.ring_send(posted);
        }
    }

    /// Tells the card after the `last` of a batch, and after a refusal.
    #[inline(never)]
    pub(super) fn post_receive(
        &mut self,
        device: &Device<D>,
        request: &mut ReceiveRequest<'_>,
        last: bool,
    ) -> Result<(), Refusal> {
        if device.is_silent() {
            return Err(Refusal::DeviceFailed);
        }
        let outcome = self.write_receive(device, request);
        if (last || outcome.is_err())
            && let Some(posted) = self.receive.take_unrung()
        {
            self.rings.ring_receive(posted);
        }
        outcome
    }

    #[inline(always)]
    fn write_receive(&mut self, device: &Device<D>, request: &mut ReceiveRequest<'_>) -> Result<(), Refusal> {
        if self.state == QpState::Reset {
            return Err(Refusal::WrongState(self.state));
        }
        if self.receive.room() == 0 {
            return Err(if self.srq.is_some() { Refusal::SharedReceive } else { Refusal::QueueFull });
        }
        request.check(device.id(), self.sizes.receive_segments)?;
        self.rings.write_receive(self.receive.head, request.payload.segments(self.local_key, true));
        self.receive.push(&mut self.records, request.take_pending());
        Ok(())
    }
}

impl<D: Driver> QpRef<D> {
    /// Posts sends in order, with one doorbell for them all.
    ///
    /// In RTR the doorbell is held: the sends start when the QP reaches RTS, and are flushed if it fails first.
    #[inline]
    pub fn post_send<'r>(self, requests: impl IntoIterator<Item = SendRequest<'r>>) -> Result<(), PostError> {
        post_batch(requests, |request| request.payload.take_buffers(), |request, last| self.send(request, last))
    }

    /// Rings the doorbell for the sends that have had none. In RTR that is left to the next state change.
    #[inline(never)]
    pub fn ring_doorbell(self) {
        // A queue pair that has gone has nothing to ring for.
        let _ = self.with_queues(|queues| queues.ring_sends(self.0.device));
    }

    #[inline(never)]
    pub(super) fn send(self, request: &mut SendRequest<'_>, last: bool) -> Result<(), Refusal> {
        let outcome = self.with_queues(|queues| {
            let outcome = queues.post_send(self.0.device, request);
            if last || outcome.is_err() {
                queues.ring_sends(self.0.device);
            }
            outcome
        });
        outcome.unwrap_or(Err(Refusal::Stale))
    }

    /// Posts receives in order, and tells the card once.
    #[inline]
    pub fn post_receive<'r>(
        self,
        requests: impl IntoIterator<Item = impl Into<ReceiveRequest<'r>>>,
    ) -> Result<(), PostError> {
        let post = |request: &mut ReceiveRequest<'r>, last| self.receive(request, last);
        post_batch(requests.into_iter().map(Into::into), |request| request.payload.take_buffers(), post)
    }

    #[inline(never)]
    fn receive(self, request: &mut ReceiveRequest<'_>, last: bool) -> Result<(), Refusal> {
        self.with_queues(|queues| queues.post_receive(self.0.device, request, last)).unwrap_or(Err(Refusal::Stale))
    }
}
