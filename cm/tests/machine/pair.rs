//! Two machines, a clock, and a wire that the test works by hand.

use std::collections::VecDeque;

use bareib_cm::machine::{Endpoint, Machine, Node, Ports, Report, Slot};
use bareib_cm::wire::{Kind, Message, Reason, Rej, Transport};
use bareib_cm::{Connect, Event, Id, Listen, Offer};
use bareib_mad::Peer;
use bareib_mad::wire::{Mad, PathRecord};
use bareib_verbs::time::Instant;
use bareib_verbs::{Gid, Guid, Lid, Mtu, PKey, PortNumber, Qpn, ServiceId};

pub const SERVICE: ServiceId = ServiceId(0x1000);

/// Takes the next event of a side, which must match, and gives its identifier and `$value`.
macro_rules! event {
    ($side:expr, $pattern:pat $(=> $value:expr)?) => {
        match $side.events.pop_front() {
            Some(bareib_cm::machine::Report { id: _id, event: $pattern, .. }) => (_id $(, $value)?),
            other => panic!("expected {}, not {other:?}", stringify!($pattern)),
        }
    };
}
pub(crate) use event;

/// Port `p` of node `n` has GUID and LID `16 n + p`.
#[derive(Clone, Copy)]
pub struct Card(pub u16);

impl Card {
    pub fn lid(self, port: u8) -> Lid {
        Lid(self.0 * 16 + u16::from(port))
    }

    pub fn gid(self, port: u8) -> Gid {
        Gid::new(Gid::DEFAULT_PREFIX, Guid(self.lid(port).0.into()))
    }
}

impl Ports for Card {
    fn port_of(&self, gid: Gid) -> Option<PortNumber> {
        [1, 2].into_iter().find(|port| self.gid(*port) == gid).map(PortNumber)
    }

    fn is_member(&self, _: PortNumber, pkey: PKey) -> bool {
        [1, 0x7fff].contains(&pkey.partition())
    }
}

pub const A: Card = Card(1);
pub const B: Card = Card(2);

pub fn path(from: Card, to: Card, port: u8) -> PathRecord {
    PathRecord::new()
        .with_source_gid(from.gid(port))
        .with_source_lid(from.lid(port))
        .with_destination_gid(to.gid(port))
        .with_destination_lid(to.lid(port))
        .with_pkey(PKey::DEFAULT)
        .with_mtu(Mtu::BYTES_2048)
        .with_packet_life(14)
}

pub fn to_b() -> Connect<'static> {
    Connect::new(SERVICE, path(A, B, 1))
}

pub fn qp(number: u32) -> Endpoint {
    Endpoint { qpn: Qpn(number), transport: Transport::RELIABLE, shared_receive: false }
}

pub fn kinds(datagrams: &[(Peer, Mad)]) -> Vec<Kind> {
    datagrams.iter().map(|(_, mad)| Kind(mad.attribute())).collect()
}

pub fn reason(datagrams: &[(Peer, Mad)]) -> Reason {
    assert_eq!(kinds(datagrams), [Kind::REJ]);
    Rej(datagrams[0].1.payload()).reason()
}

pub struct Side {
    pub card: Card,
    pub machine: Machine<'static, u32>,
    pub events: VecDeque<Report<u32>>,
}

impl Side {
    pub fn new<const N: usize>(card: Card, seed: u64) -> Self {
        Self::unusual::<N>(card, seed, |node| node)
    }

    fn unusual<const N: usize>(card: Card, seed: u64, change: fn(Node) -> Node) -> Self {
        let guid = Guid(0x0002_c903_0000_0000 | u64::from(card.0));
        let node = Node { guid, ack_delay: 15, responder_resources: 16, initiator_depth: 64, migrates: true };
        let storage: &mut heapless::Vec<Slot<u32>, N> = super::lasting(heapless::Vec::new());
        Self { card, machine: Machine::new(change(node), seed, storage), events: VecDeque::new() }
    }

    pub fn sent(&mut self) -> Vec<(Peer, Mad)> {
        std::iter::from_fn(|| self.machine.transmit()).collect()
    }

    /// Takes in what the other side has sent.
    pub fn take(&mut self, now: Instant, datagrams: &[(Peer, Mad)]) {
        for (to, mad) in datagrams {
            let from = Peer { lid: Card(A.0 + B.0 - self.card.0).lid(to.port.0), ..*to };
            self.events.extend(self.machine.receive(now, from, mad, &self.card));
        }
    }

    pub fn expire(&mut self, now: Instant) {
        while self.machine.deadline().is_some_and(|deadline| deadline <= now) {
            self.events.extend(self.machine.expire(now));
        }
    }

    pub fn in_use(&self) -> usize {
        self.machine.counters().identifiers
    }
}

/// `b` listens for [`SERVICE`], with owner 1.
pub struct Pair {
    pub now: Instant,
    pub a: Side,
    pub b: Side,
    pub listener: Id,
}

impl Pair {
    pub fn new() -> Self {
        Self::sized::<16>(Listen::new(SERVICE))
    }

    pub fn sized<const N: usize>(listen: Listen) -> Self {
        Self::of(Side::new::<N>(A, 1), Side::new::<N>(B, 2), listen)
    }

    /// With another kind of card in `b`.
    pub fn unlike(change: fn(Node) -> Node) -> Self {
        Self::of(Side::new::<16>(A, 1), Side::unusual::<16>(B, 2, change), Listen::new(SERVICE))
    }

    fn of(a: Side, mut b: Side, listen: Listen) -> Self {
        let listener = b.machine.create(1).unwrap();
        b.machine.listen(listener, listen).unwrap();
        Self { now: Instant::ZERO, a, b, listener }
    }

    /// Carries what `a` has to send, and gives a copy.
    pub fn a_to_b(&mut self) -> Vec<(Peer, Mad)> {
        let datagrams = self.a.sent();
        self.b.take(self.now, &datagrams);
        datagrams
    }

    pub fn b_to_a(&mut self) -> Vec<(Peer, Mad)> {
        let datagrams = self.b.sent();
        self.a.take(self.now, &datagrams);
        datagrams
    }

    /// Gives `b` datagrams again, and takes its answers off the wire.
    pub fn replay(&mut self, datagrams: &[(Peer, Mad)]) -> Vec<(Peer, Mad)> {
        self.b.take(self.now, datagrams);
        self.b.sent()
    }

    /// Gives `b` a message that `a` never sent, and tells which kinds answer it.
    pub fn forge(&mut self, message: impl Message) -> Vec<Kind> {
        kinds(&self.replay(&[(Peer::general(PortNumber(1), B.lid(1)), message.seal(0).to_mad())]))
    }

    pub fn deliver(&mut self) {
        while self.a_to_b().len() + self.b_to_a().len() > 0 {}
    }

    /// Goes to the next deadline of either side, if there is one.
    pub fn tick(&mut self) -> bool {
        let Some(deadline) = [&self.a, &self.b].iter().filter_map(|side| side.machine.deadline()).min() else {
            return false;
        };
        self.now = self.now.max(deadline);
        self.a.expire(self.now);
        self.b.expire(self.now);
        true
    }

    /// Runs until no timer is left.
    pub fn settle(&mut self) {
        self.deliver();
        while self.tick() {
            self.deliver();
        }
    }

    /// Runs likewise with the wire cut, and tells what `a` and `b` sent into it.
    pub fn settle_cut(&mut self) -> [Vec<Kind>; 2] {
        let mut lost = [Vec::new(), Vec::new()];
        loop {
            lost[0].extend(kinds(&self.a.sent()));
            lost[1].extend(kinds(&self.b.sent()));
            if !self.tick() {
                return lost;
            }
        }
    }

    /// Has `a` ask, with owner 2.
    pub fn ask(&mut self, qpn: u32, connect: &Connect) -> Id {
        let id = self.a.machine.create(2).unwrap();
        self.a.machine.connect(self.now, id, qp(qpn), connect, &A).unwrap();
        id
    }

    /// Goes as far as `a` having the reply. `b`'s queue pair is the one after `qpn`.
    pub fn until_reply(&mut self, qpn: u32, connect: &Connect) -> (Id, Id) {
        let active = self.ask(qpn, connect);
        self.deliver();
        let passive = event!(self.b, Event::Request(_));
        self.b.machine.accept(self.now, passive, qp(qpn + 1), &Offer::default()).unwrap();
        self.deliver();
        event!(self.a, Event::Reply(_));
        (active, passive)
    }

    pub fn establish(&mut self, qpn: u32, connect: &Connect) -> (Id, Id) {
        let (active, passive) = self.until_reply(qpn, connect);
        self.a.machine.confirm(active, &[]).unwrap();
        self.deliver();
        event!(self.b, Event::Established(Some(_)));
        (active, passive)
    }

    /// Retires both, and checks that nothing but the listener stays.
    pub fn finish(mut self, (active, passive): (Id, Id)) {
        assert_eq!((self.a.events.front(), self.b.events.front()), (None, None));
        self.a.machine.retire(self.now, active).unwrap();
        self.b.machine.retire(self.now, passive).unwrap();
        self.settle();
        assert_eq!((self.a.in_use(), self.b.in_use()), (0, 1));
        assert_eq!((self.a.events.front(), self.b.events.front()), (None, None));
    }
}
