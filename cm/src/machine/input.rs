//! Sorting the datagrams that arrive, and finding the identifier that each is for.

use bareib_mad::Peer;
use bareib_mad::wire::{ClassPortInfo, Mad, MadStatus, Method, response};
use bareib_verbs::time::Instant;

use super::table::Place;
use super::{Machine, Ports, Report, State};
use crate::Patience;
use crate::wire::*;

/// In the class's capabilities: reliable and unreliable connections, and service ID resolution.
const CAPABILITIES: u16 = 1 << 9 | 1 << 12 | 1 << 13;

/// The circumstances of a message.
pub(super) struct Arrival {
    pub now: Instant,
    pub from: Peer,
    pub transaction: u64,
}

/// Why a message changed nothing. It may still have been answered.
pub(super) enum Dropped {
    Duplicate,
    Malformed,
    Unexpected,
    Overflow,
}

pub(super) type Outcome<O> = Result<Option<Report<O>>, Dropped>;

impl<O: Copy> Machine<'_, O> {
    /// Takes in a datagram of the connection management class.
    pub fn receive(&mut self, now: Instant, from: Peer, mad: &Mad, ports: &impl Ports) -> Option<Report<O>> {
        self.counters.received += 1;
        let arrival = Arrival { now, from, transaction: mad.transaction() };
        self.sort(&arrival, mad, ports).unwrap_or_else(|dropped| {
            *match dropped {
                Dropped::Duplicate => &mut self.counters.duplicates,
                Dropped::Malformed => &mut self.counters.malformed,
                Dropped::Unexpected => &mut self.counters.unexpected,
                Dropped::Overflow => &mut self.counters.overflowed,
            } += 1;
            None
        })
    }

    fn sort(&mut self, arrival: &Arrival, mad: &Mad, ports: &impl Ports) -> Outcome<O> {
        let (kind, payload) = (Kind(mad.attribute()), mad.payload());
        match mad.method() {
            _ if self.removed => return Err(Dropped::Unexpected),
            Method::GET | Method::SET => return self.describe_class(arrival, mad),
            Method::SEND => {}
            _ => return Err(Dropped::Malformed),
        }
        if mad.class_version() != CLASS_VERSION {
            match kind {
                Kind::REQ => self.turn_away(arrival, &Req(payload), Reason::INVALID_CLASS_VERSION),
                Kind::SIDR_REQ => self.refuse_resolve(arrival, &SidrReq(payload), ResolveStatus::UNSUPPORTED_VERSION),
                _ => {}
            }
            return Err(Dropped::Malformed);
        }
        match kind {
            Kind::REQ => self.on_request(arrival, Req(payload), ports),
            Kind::MRA => self.on_delay(arrival, Mra(payload)),
            Kind::REJ => self.on_reject(arrival, Rej(payload)),
            Kind::REP => self.on_reply(arrival, Rep(payload)),
            Kind::RTU => self.on_ready(Rtu(payload)),
            Kind::DREQ => self.on_disconnect_request(arrival, Dreq(payload)),
            Kind::DREP => self.on_disconnect_reply(arrival, Drep(payload)),
            Kind::SIDR_REQ => self.on_resolve_request(arrival, SidrReq(payload), ports),
            Kind::SIDR_REP => self.on_resolve_reply(SidrRep(payload)),
            Kind::LAP => self.on_alternate_request(arrival, Lap(payload), ports),
            Kind::APR => self.on_alternate_reply(arrival, Apr(payload)),
            _ => Err(Dropped::Malformed),
        }
    }

    /// Answers a `GET` or `SET`, of which the class has only one.
    fn describe_class(&mut self, arrival: &Arrival, mad: &Mad) -> Outcome<O> {
        let status = match (mad.class_version(), mad.method(), mad.attribute()) {
            (CLASS_VERSION, Method::GET, ClassPortInfo::ATTRIBUTE) => MadStatus::OK,
            (CLASS_VERSION, ..) => MadStatus::BAD_ATTRIBUTE,
            _ => MadStatus::BAD_VERSION,
        };
        let info = ClassPortInfo::new()
            .with_base_version(Mad::BASE_VERSION)
            .with_class_version(CLASS_VERSION)
            .with_capabilities(CAPABILITIES)
            .with_response_time(Patience::default().response_time);
        self.send_loose(arrival.from, response(mad, status).with_payload(bareib_mad::wire::fill(info)));
        if status == MadStatus::OK { Ok(None) } else { Err(Dropped::Malformed) }
    }

    /// Answers a message without keeping anything.
    pub(super) fn answer(&mut self, arrival: &Arrival, message: impl Message) {
        self.send_loose(arrival.from, message.seal(arrival.transaction).to_mad());
    }

    /// The identifier that the wire knows as `local_id`.
    pub(super) fn by_local_id(&self, local_id: CommunicationId) -> Result<Place, Dropped> {
        let place = (local_id.0 ^ self.disguise) as Place;
        let entry = self.table.get(place).filter(|entry| entry.local_id == local_id && entry.state != State::Closed);
        entry.map(|_| place).ok_or(Dropped::Unexpected)
    }

    /// The identifier that a message names. Before the peer's reply, only our own ID can be compared.
    pub(super) fn addressee(&self, message: [u8; Ids::SIZE]) -> Result<(Place, State), Dropped> {
        let ids = Ids(message);
        let place = self.by_local_id(ids.remote_id())?;
        match self.table[place].state {
            State::Idle | State::Listening | State::ResolveSent | State::ResolveReceived => Err(Dropped::Unexpected),
            State::RequestSent => Ok((place, State::RequestSent)),
            state if self.table[place].remote_id == ids.local_id() => Ok((place, state)),
            _ => Err(Dropped::Unexpected),
        }
    }

    /// Sends the last message again if it is one of `kinds`, and tells whether it was.
    pub(super) fn repeat(&mut self, place: Place, kinds: &[Kind]) -> bool {
        let kept = kinds.contains(&self.table[place].last.kind);
        if kept {
            self.send_again(place);
        }
        kept
    }
}

/// The bytes of an answer to `message`, with nothing but the two communication IDs.
pub(super) fn mirrored(message: [u8; Ids::SIZE]) -> [u8; Ids::SIZE] {
    Ids::new().with_local_id(Ids(message).remote_id()).with_remote_id(Ids(message).local_id()).0
}
