//! The card as the transport of one QP sees it.

use bareib_hca_layout::{EventType, Syndrome};
use bareib_verbs::PortNumber;
use bareib_verbs::time::Instant;

use super::{Buffer, Context, Core, Entry, Family, Outcome, Summary, WorkQueues};
use crate::Packet;
use crate::net::Port;
use crate::transport::{
    Access, Arrival, Chip, Denied, Event, ReceiveRequest, Registration, Segment, SendRequest, Status,
};

pub(super) struct View<'a, F: Family> {
    pub core: &'a mut Core<F>,
    queues: &'a mut F::Queues,
    qp: Summary,
    /// A queue that the QP depends on has failed.
    pub fatal: bool,
}

/// The syndrome of a status, and the vendor code that goes with it. The vendor codes are assumed.
pub(crate) fn syndromes(status: Status) -> (Syndrome, u8) {
    match status {
        Status::LocalLength => (Syndrome::LOCAL_LENGTH, 0x69),
        Status::LocalOperation => (Syndrome::LOCAL_QP_OPERATION, 0x6f),
        Status::LocalProtection => (Syndrome::LOCAL_PROTECTION, 0x52),
        Status::LocalAccess => (Syndrome::LOCAL_ACCESS, 0x32),
        Status::MemoryManagement => (Syndrome::MEMORY_MANAGEMENT, 0x78),
        Status::Flushed => (Syndrome::FLUSHED, 0xf9),
        Status::BadResponse => (Syndrome::BAD_RESPONSE, 0x80),
        Status::RemoteInvalidRequest => (Syndrome::REMOTE_INVALID_REQUEST, 0x8a),
        Status::RemoteAccess => (Syndrome::REMOTE_ACCESS, 0x88),
        Status::RemoteOperation => (Syndrome::REMOTE_OPERATION, 0x89),
        Status::RetryExceeded => (Syndrome::RETRY_EXCEEDED, 0x81),
        Status::RnrRetryExceeded => (Syndrome::RNR_RETRY_EXCEEDED, 0x87),
    }
}

impl<'a, F: Family> View<'a, F> {
    pub(super) fn new(core: &'a mut Core<F>, queues: &'a mut F::Queues) -> Self {
        Self { core, qp: queues.context().summary(), queues, fatal: false }
    }

    fn recorded<T>(&mut self, outcome: Outcome<T>) -> Result<T, Denied> {
        outcome.map_err(|refusal| {
            refusal.record(&mut self.core.bus, format_args!("QP {}", self.qp.qpn));
            Denied
        })
    }

    fn fetched<T>(&mut self, outcome: Outcome<Option<T>>) -> Option<T> {
        self.fatal |= outcome.is_err();
        self.recorded(outcome).ok()?
    }

    fn granted(&mut self, outcome: Outcome<bool>) -> Result<(), Denied> {
        self.recorded(outcome)?.then_some(()).ok_or(Denied)
    }

    fn locate(&mut self, segment: Segment, access: Access) -> Result<(Buffer, u64), Denied> {
        let local = matches!(access, Access::Gather | Access::Scatter | Access::Receive);
        if local && self.queues.is_reserved_key(self.core, segment.key) {
            return Ok((Buffer::Physical, segment.address));
        }
        let shared = self.qp.srq.filter(|_| access == Access::Receive).and_then(|srq| self.core.srqs.get(&srq));
        self.core.translate(segment, access, shared.map_or(self.qp.pd, |srq| srq.pd())).ok_or(Denied)
    }

    fn complete(&mut self, cq: u32, entry: Option<Entry>, solicited: bool) {
        self.fatal |= entry.is_some_and(|entry| !self.core.complete(cq, entry, solicited));
    }
}

impl<F: Family> Chip for View<'_, F> {
    fn now(&self) -> Instant {
        self.core.now
    }

    fn port(&mut self, number: PortNumber) -> Option<&mut Port> {
        self.core.node.port(number)
    }

    fn transmit(&mut self, port: PortNumber, packet: Packet) {
        self.core.transmit(port, packet);
    }

    fn next_send(&mut self) -> Option<SendRequest> {
        let outcome = self.queues.next_send(self.core);
        self.fetched(outcome)
    }

    fn next_receive(&mut self) -> Option<ReceiveRequest> {
        let outcome = match self.qp.srq {
            Some(srq) => self.core.take_shared(srq),
            None => self.queues.next_receive(self.core),
        };
        self.fetched(outcome).inspect(|request| self.core.bus.note(|usage| usage.receive(&self.qp, request)))
    }

    fn complete_send(&mut self, request: &SendRequest, outcome: Result<u32, Status>) {
        let entry = self.queues.sent(request, outcome);
        self.complete(self.qp.send_cq, entry, outcome.is_err());
    }

    fn complete_receive(&mut self, request: &ReceiveRequest, outcome: Result<Arrival, Status>) {
        let entry = self.queues.received(request, outcome);
        self.complete(self.qp.receive_cq, entry, outcome.map_or(true, |arrival| arrival.solicited));
    }

    fn event(&mut self, event: Event) {
        let event_type = match event {
            Event::Established => EventType::COMMUNICATION_ESTABLISHED,
            Event::SendQueueDrained => EventType::SQ_DRAINED,
            Event::PathMigrated => EventType::PATH_MIGRATED,
            Event::PathMigrationFailed => EventType::PATH_MIGRATION_FAILED,
            Event::RequestError => EventType::QP_REQUEST_ERROR,
            Event::AccessError => EventType::QP_ACCESS_ERROR,
            Event::Fatal => EventType::QP_FATAL,
            Event::LastWqeReached => EventType::LAST_WQE_REACHED,
        };
        self.core.raise_for(event_type, self.qp.qpn.0);
    }

    fn check(&mut self, segment: Segment, access: Access) -> Result<(), Denied> {
        self.locate(segment, access).map(drop)
    }

    fn read(&mut self, segment: Segment, access: Access, bytes: &mut [u8]) -> Result<(), Denied> {
        let (buffer, offset) = self.locate(segment, access)?;
        let outcome = self.core.read_buffer(buffer, offset, bytes);
        self.recorded(outcome)
    }

    fn write(&mut self, segment: Segment, access: Access, bytes: &[u8]) -> Result<(), Denied> {
        let (buffer, offset) = self.locate(segment, access)?;
        let outcome = self.core.write_buffer(buffer, offset, bytes);
        self.recorded(outcome)
    }

    fn register(&mut self, registration: &Registration) -> Result<(), Denied> {
        let outcome = self.queues.register(self.core, registration);
        self.granted(outcome)
    }

    fn invalidate(&mut self, key: u32, by_peer: bool) -> Result<(), Denied> {
        let outcome = self.queues.invalidate(self.core, key, by_peer);
        self.granted(outcome)
    }
}
