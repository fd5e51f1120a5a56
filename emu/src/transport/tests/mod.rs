//! Two queue pairs on the simplest of chips.

mod failures;
mod losses;
mod operations;

use std::collections::VecDeque;

use bareib_verbs::time::Instant;
use bareib_verbs::{Guid, Lid, PortNumber, Psn, QKey, Qpn};

use super::*;
use crate::net::Port;

const KEY: u32 = 0x55;
const MTU: u32 = 256;
const MEMORY: usize = 1 << 16;
const QKEY: QKey = QKey(0x1234);
/// Close to the top, so that most tests wrap round.
const FIRST_PSN: Psn = Psn(0xff_fffd);

struct Plain {
    now: Instant,
    ports: [Port; 2],
    memory: Vec<u8>,
    key_valid: bool,
    sends: VecDeque<SendRequest>,
    receives: VecDeque<ReceiveRequest>,
    outbox: Vec<(PortNumber, Packet)>,
    sent: Vec<Result<u32, Status>>,
    received: Vec<Result<Arrival, Status>>,
    events: Vec<Event>,
}

impl Chip for Plain {
    fn now(&self) -> Instant {
        self.now
    }

    fn port(&mut self, number: PortNumber) -> Option<&mut Port> {
        self.ports.get_mut(usize::from(number.0) - 1)
    }

    fn transmit(&mut self, port: PortNumber, packet: Packet) {
        self.outbox.push((port, packet));
    }

    fn next_send(&mut self) -> Option<SendRequest> {
        self.sends.pop_front()
    }

    fn next_receive(&mut self) -> Option<ReceiveRequest> {
        self.receives.pop_front()
    }

    fn complete_send(&mut self, _: &SendRequest, outcome: Result<u32, Status>) {
        self.sent.push(outcome);
    }

    fn complete_receive(&mut self, _: &ReceiveRequest, outcome: Result<Arrival, Status>) {
        self.received.push(outcome);
    }

    fn event(&mut self, event: Event) {
        self.events.push(event);
    }

    fn check(&mut self, segment: Segment, _: Access) -> Result<(), Denied> {
        let inside = segment.address + u64::from(segment.length) <= MEMORY as u64;
        (self.key_valid && segment.key == KEY && inside).then_some(()).ok_or(Denied)
    }

    fn read(&mut self, segment: Segment, access: Access, bytes: &mut [u8]) -> Result<(), Denied> {
        self.check(segment, access)
            .map(|()| bytes.copy_from_slice(&self.memory[segment.address as usize..][..bytes.len()]))
    }

    fn write(&mut self, segment: Segment, access: Access, bytes: &[u8]) -> Result<(), Denied> {
        self.check(segment, access)
            .map(|()| self.memory[segment.address as usize..][..bytes.len()].copy_from_slice(bytes))
    }

    fn register(&mut self, _: &Registration) -> Result<(), Denied> {
        (!std::mem::replace(&mut self.key_valid, true)).then_some(()).ok_or(Denied)
    }

    fn invalidate(&mut self, key: u32, _: bool) -> Result<(), Denied> {
        (key == KEY).then(|| self.key_valid = false).ok_or(Denied)
    }
}

fn at(address: u64, length: u32) -> Segment {
    Segment { key: KEY, address, length }
}

/// The path from side 0 or 1 to the same port of the other. A LID is ten times the side plus the port.
fn path(side: u16, port: u8) -> Path {
    Path {
        port: PortNumber(port),
        destination: Lid(10 * (1 - side) + u16::from(port)),
        ack_timeout: 10,
        ..Path::default()
    }
}

struct End {
    qp: Qp,
    chip: Plain,
}

impl End {
    fn new(side: u16, service: Service) -> Self {
        let attributes = Attributes {
            path: path(side, 1),
            qkey: QKEY,
            mtu: MTU,
            max_message: 1 << 15,
            retry_count: 7,
            rnr_retry: 2,
            min_rnr_timer: 12,
            initiator_depth: 4,
            responder_depth: 4,
            remote: Rights { read: true, write: true, atomic: true },
            ..Attributes::default()
        };
        let mut qp = Qp::new(Qpn(0x40 + u32::from(side)), service, attributes);
        qp.start_receiving(FIRST_PSN);
        qp.start_sending(Some(FIRST_PSN));
        let ports = [1, 2].map(|number| {
            let mut port = Port::new(Guid(number.into()), 2, 1);
            port.info.set_lid(Lid(10 * side + number));
            port
        });
        let mut random = fastrand::Rng::with_seed(side.into());
        let memory = (0..MEMORY).map(|_| random.u8(..)).collect();
        let (sends, receives, outbox, sent, received, events) = Default::default();
        let chip = Plain {
            now: Instant::ZERO,
            ports,
            memory,
            key_valid: true,
            sends,
            receives,
            outbox,
            sent,
            received,
            events,
        };
        Self { qp, chip }
    }

    fn post(&mut self, operation: Operation, data: &[Segment]) -> &mut SendRequest {
        let data = data.iter().copied().map(Piece::Memory).collect();
        let request =
            SendRequest { index: 0, opcode: 0, operation, data, signalled: true, solicited: false, fence: false };
        self.chip.sends.push_back_mut(request)
    }

    fn expect(&mut self, data: &[Segment]) {
        self.chip
            .receives
            .push_back(ReceiveRequest { index: 0, data: data.iter().copied().map(Piece::Memory).collect() });
    }

    fn bytes(&self, address: usize, length: usize) -> Vec<u8> {
        self.chip.memory[address..][..length].to_vec()
    }

    fn lengths(&self) -> Vec<Result<u32, Status>> {
        self.chip.received.iter().map(|outcome| outcome.map(|arrival| arrival.length)).collect()
    }
}

fn pair(service: Service) -> (End, End) {
    (End::new(0, service), End::new(1, service))
}

type Flight = Vec<(PortNumber, Packet)>;

/// Runs until nothing is left to do. `wire` may change each burst of packets. Returns the opcodes that were sent.
fn run_over(a: &mut End, b: &mut End, mut wire: impl FnMut(&mut Flight)) -> Vec<u8> {
    let (mut ends, mut opcodes, mut idle_turns) = ([a, b], Vec::new(), 0);
    for _ in 0..1_000_000 {
        let [from, to] = &mut ends;
        let busy = from.qp.work(&mut from.chip) || !from.chip.outbox.is_empty();
        let mut flight = std::mem::take(&mut from.chip.outbox);
        opcodes.extend(flight.iter().map(|(_, packet)| packet.bth.opcode()));
        wire(&mut flight);
        flight.iter().for_each(|(port, packet)| to.qp.receive(&mut to.chip, *port, packet));
        ends.reverse();
        idle_turns = if busy { 0 } else { idle_turns + 1 };
        if idle_turns > 2 {
            let Some(now) = ends.iter().filter_map(|end| end.qp.deadline()).min() else { return opcodes };
            for end in &mut ends {
                end.chip.now = now;
                end.qp.expire(&mut end.chip);
            }
            idle_turns = 0;
        }
    }
    panic!("the queue pairs never come to rest");
}

fn run(a: &mut End, b: &mut End) -> Vec<u8> {
    run_over(a, b, |_| ())
}

const SEND: Operation = Operation::Send(Extra::None);
