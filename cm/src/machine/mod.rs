//! The protocol as a state machine, which owns neither clock nor device.
//!
//! Calls, datagrams and the time go in. After each, take datagrams from [`Machine::transmit`] as
//! there is room to send them, and call [`Machine::expire`] when [`Machine::deadline`] has passed.
//! A call never yields an event by itself, so a handler may make any.

mod alternate;
mod connect;
mod disconnect;
mod entry;
mod input;
mod listen;
mod resolve;
mod route;
mod table;
mod timers;

use bareib_mad::Peer;
use bareib_mad::wire::Mad;
use bareib_verbs::time::Instant;
use bareib_verbs::{Guid, Psn, Qpn};
use entry::{Entry, Role};
pub use entry::{Id, State, Terms};
use heapless::{Deque, VecView};
pub use route::{Ports, Route};
use table::{By, Place, Queue, Table, mix};

use crate::wire::{CommunicationId, Message, Transport};
use crate::{Error, Event};

/// The room for one identifier whose events go to an `O`.
pub type Slot<O> = table::Slot<Entry<O>>;

/// The most identifiers that a machine has, however large its storage.
pub const MAX_IDENTIFIERS: usize = table::MAX_SLOTS;

/// How many answers that belong to no identifier may wait to be sent.
const LOOSE_ANSWERS: usize = 8;

/// The device that a machine speaks for.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// Its GUID.
    pub guid: Guid,
    /// Its longest delay before an acknowledgement, as a power of two of 4.096 µs.
    pub ack_delay: u8,
    /// The most RDMA reads and atomics that a queue pair serves at once.
    pub responder_resources: u8,
    /// The most that it has in flight.
    pub initiator_depth: u8,
    /// Whether its queue pairs can migrate to an alternate path.
    pub migrates: bool,
}

/// The local queue pair of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    /// Its number.
    pub qpn: Qpn,
    /// Its kind.
    pub transport: Transport,
    /// Whether it has a shared receive queue.
    pub shared_receive: bool,
}

/// An event, and whom to tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report<O> {
    /// The identifier.
    pub id: Id,
    /// Its owner. A request's identifier starts with its listener's.
    pub owner: O,
    /// What happened.
    pub event: Event,
}

/// What a manager has seen since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Datagrams taken in.
    pub received: u64,
    /// Datagrams given out.
    pub sent: u64,
    /// Messages sent again for lack of an answer.
    pub retries: u64,
    /// Messages that had come before.
    pub duplicates: u64,
    /// Messages of an unknown version, method or kind, or with an unusable field.
    pub malformed: u64,
    /// Messages for no identifier, or for one in the wrong state.
    pub unexpected: u64,
    /// Requests and answers dropped for lack of room. Their senders retry.
    pub overflowed: u64,
    /// Identifiers in use now, with the retired ones that the protocol still needs.
    pub identifiers: usize,
}

/// The connection manager of one device. Each identifier has an owner `O`, which its events carry.
pub struct Machine<'a, O> {
    node: Node,
    table: Table<'a, Entry<O>>,
    first_listener: Option<Place>,
    loose_answers: Deque<(Peer, Mad), LOOSE_ANSWERS>,
    /// Turns a slot and its generation into a communication ID, and back.
    disguise: u32,
    /// Counts up from the seed.
    sequence: u64,
    removed: bool,
    counters: Counters,
}

impl<'a, O: Copy> Machine<'a, O> {
    /// A machine with as many identifiers as `storage` holds. `seed` must differ from boot to boot.
    pub fn new(node: Node, seed: u64, storage: &'a mut VecView<Slot<O>>) -> Self {
        let [salt, disguise, generation, sequence] = [0, 1, 2, 3].map(|stream| mix(mix(seed) ^ stream));
        Self {
            node,
            table: Table::new(storage, salt, || Entry::vacant(generation as u32)),
            first_listener: None,
            loose_answers: Deque::new(),
            disguise: disguise as u32,
            sequence,
            removed: false,
            counters: Counters::default(),
        }
    }

    /// What it has seen so far.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Makes an idle identifier.
    pub fn create(&mut self, owner: O) -> Result<Id, Error> {
        if self.removed {
            return Err(Error::DeviceRemoved);
        }
        let place = self.table.pop(Queue::Free).ok_or(Error::Full(self.table.capacity().into()))?;
        let mut entry = Entry::vacant(self.table[place].generation);
        // On the wire, zero stands for no ID.
        while entry.local_id.0 == 0 {
            entry.generation = entry.generation.wrapping_add(1);
            entry.local_id = CommunicationId((entry.generation << Place::BITS | u32::from(place)) ^ self.disguise);
        }
        entry.terms.receive_psn = Psn(mix(self.next_number()) as u32 & Psn::MAX.0);
        self.table[place] = Entry { owner: Some(owner), state: State::Idle, ..entry };
        self.counters.identifiers += 1;
        Ok(self.id(place))
    }

    /// Where an identifier stands.
    pub fn state(&self, id: Id) -> Result<State, Error> {
        self.owned(id).map(|entry| entry.state)
    }

    /// An identifier's owner.
    pub fn owner(&self, id: Id) -> Result<O, Error> {
        self.owned(id)?.owner.ok_or(Error::Stale)
    }

    /// Gives an identifier another owner.
    pub fn set_owner(&mut self, id: Id, owner: O) -> Result<(), Error> {
        self.owned(id)?;
        self.table[id.place].owner = Some(owner);
        Ok(())
    }

    /// The terms of a connection that has begun and not ended. The peer's part is zero until it has spoken.
    pub fn terms(&self, id: Id) -> Result<(State, Terms), Error> {
        let lasts =
            |state: State| state.is_open() || matches!(state, State::DisconnectSent | State::DisconnectReceived);
        let entry = &self.table[self.expect(id, lasts)?];
        Ok((entry.state, entry.terms))
    }

    /// The next datagram to send.
    pub fn transmit(&mut self) -> Option<(Peer, Mad)> {
        let next = self.next_message().or_else(|| self.loose_answers.pop_front());
        next.inspect(|_| self.counters.sent += 1)
    }

    fn next_message(&mut self) -> Option<(Peer, Mad)> {
        loop {
            let place = self.table.pop(Queue::Sending)?;
            let entry = &mut self.table[place];
            let unsent = core::mem::take(&mut entry.unsent);
            let datagram = unsent.then(|| (entry.terms.primary.peer(entry.terms.pkey), entry.last.to_mad()));
            self.free_if_done(place);
            if datagram.is_some() {
                return datagram;
            }
        }
    }

    fn id(&self, place: Place) -> Id {
        Id { place, generation: self.table[place].generation }
    }

    fn next_number(&mut self) -> u64 {
        self.sequence = self.sequence.wrapping_add(1);
        self.sequence
    }

    fn owned(&self, id: Id) -> Result<&Entry<O>, Error> {
        let entry = self.table.get(id.place);
        entry.filter(|entry| entry.generation == id.generation && entry.owner.is_some()).ok_or(Error::Stale)
    }

    /// The slot of an identifier whose state `allows` a call.
    fn expect(&self, id: Id, allows: impl FnOnce(State) -> bool) -> Result<Place, Error> {
        match self.owned(id)?.state {
            _ if self.removed => Err(Error::DeviceRemoved),
            state if allows(state) => Ok(id.place),
            state => Err(Error::WrongState(state)),
        }
    }

    fn report(&self, place: Place, event: Event) -> Option<Report<O>> {
        self.table[place].owner.map(|owner| Report { id: self.id(place), owner, event })
    }

    /// Changes state, and lets go of whatever the new one does not need.
    fn enter(&mut self, place: Place, state: State) {
        self.table.clear_timer(place);
        self.table[place].state = state;
        self.table[place].service_time = None;
        if state != State::ReplySent && state != State::RequestReceived && state != State::ResolveReceived {
            self.leave_backlog(place);
        }
        if !state.is_open() {
            self.table.remove(By::LocalQp, place);
        }
        if let State::Timewait | State::Closed = state {
            self.table.remove(By::RemoteQp, place);
        }
        if state == State::Closed {
            self.table.remove(By::RemoteId, place);
            self.free_if_done(place);
        }
    }

    fn free_if_done(&mut self, place: Place) {
        let entry = &self.table[place];
        if entry.state == State::Closed && entry.owner.is_none() && !self.table.is_queued(place) {
            self.table.clear_timer(place);
            self.table.push(Queue::Free, place);
            self.counters.identifiers -= 1;
        }
    }

    /// Sends a message of the exchange in progress. It replaces one that has not left yet.
    fn send(&mut self, place: Place, message: impl Message) {
        self.table[place].last = message.seal(self.table[place].last.transaction);
        self.send_again(place);
    }

    fn send_again(&mut self, place: Place) {
        self.table[place].unsent = true;
        self.table.push(Queue::Sending, place);
    }

    /// Begins an exchange with `message`, and waits in `state` for the answer.
    fn ask(&mut self, now: Instant, place: Place, state: State, message: impl Message) {
        self.table[place].last.transaction = self.next_number();
        self.send(place, message);
        self.await_answer(now, place, state);
    }

    /// Sends a datagram that no identifier keeps.
    fn send_loose(&mut self, to: Peer, mad: Mad) {
        if self.loose_answers.push_back((to, mad)).is_err() {
            self.counters.overflowed += 1;
        }
    }
}
