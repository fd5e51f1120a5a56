//! The application's side of one identifier: what it has said, and checks on each event that it hears.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Mutex, MutexGuard};

use bareib_cm::wire::{Kind, Reason, Rep, ResolveStatus};
use bareib_cm::{Event, Handler, State};
use bareib_emu::inprocess::Mask;
use bareib_verbs::sync::{InterruptMask, Signal};
use bareib_verbs::{Interrupt, ServiceId, Wait};

use super::Id;
use super::Reached;
use super::plants::Plant;
use super::run::Run;
use crate::lock;
use crate::{Hca, leak};

/// How an identifier's events reach the application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// By a handler.
    Direct,
    /// Through a channel that one task reads.
    Queued,
    /// Through the manager's calls that wait.
    Awaited,
}

impl Style {
    pub const ALL: [Self; 3] = [Self::Direct, Self::Queued, Self::Awaited];

    /// What its listeners listen for.
    pub fn service(self) -> ServiceId {
        ServiceId(0x1000 + self as u64)
    }
}

/// A machine, from one loss of its device to the next.
#[derive(Clone, Copy, Debug)]
pub struct Era {
    pub machine: usize,
    pub losses: u32,
}

impl Era {
    pub fn is_over(self, run: &Run) -> bool {
        run.record().losses[self.machine] != self.losses
    }
}

#[derive(Default)]
pub struct Facts {
    pub id: Option<Id>,
    /// The end whose request it is, or whose reply it took.
    pub partner: Option<&'static End>,
    /// On the active side, the two communication IDs, its own first.
    pub wire_ids: Option<[u32; 2]>,
    said: Vec<Kind>,
    /// The place in an identifier's life of the last event.
    progress: u8,
    /// How many events it has heard. For a listener, that counts its requests.
    pub heard: u32,
    inbox: VecDeque<Event>,
    /// For a listener, the ends of the requests that have no task yet.
    pub requests: Vec<&'static End>,
    pub established: bool,
    /// Whether its identifier has been retired or destroyed.
    pub retired: bool,
    /// Whether its task has ended.
    pub finished: bool,
    /// Whether its queues were retired while it was using them.
    pub sabotaged: bool,
    /// How many messages the peer's card has acknowledged, and the number of the next to arrive.
    pub acknowledged: u8,
    pub expected: u8,
}

pub struct End {
    pub run: &'static Run,
    pub serial: u64,
    pub era: Era,
    pub style: Style,
    pub changed: Signal<Mask>,
    facts: Mutex<Facts>,
}

impl End {
    pub fn new(run: &'static Run, era: Era, style: Style) -> &'static Self {
        let ends = &mut run.record().ends;
        let serial = ends.len() as u64;
        let end = leak(Self { run, serial, era, style, changed: Signal::new(), facts: Mutex::default() });
        ends.push(end);
        end
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        lock(&self.facts)
    }

    pub fn tell(&self, what: impl fmt::Debug) {
        self.run.tell(format_args!("{self:?}: {what:?}"));
    }

    /// Bytes that only this end would send, and only for the purpose that `tag` stands for.
    pub fn signature(&self, tag: u8, len: usize) -> Vec<u8> {
        let mut bytes = vec![tag; len];
        fastrand::Rng::with_seed(self.serial << 8 | u64::from(tag)).fill(&mut bytes[3..]);
        bytes[1..3].copy_from_slice(&(self.serial as u16).to_le_bytes());
        bytes
    }

    /// The private data of its message of `kind`, which holds `len` bytes.
    pub fn say(&self, kind: Kind, len: usize) -> Vec<u8> {
        self.tell(kind);
        if !(kind == Kind::REP && self.run.has(Plant::ForgedReply)) {
            self.facts().said.push(kind);
        }
        self.signature(kind.0 as u8, len)
    }

    /// The end that wrote `data`. A message that the manager made by itself has none.
    fn author(&self, kind: Kind, data: &[u8]) -> Option<&'static End> {
        let author = self.run.end(u16::from_le_bytes([data[1], data[2]]).into());
        let genuine = || author.facts().said.contains(&kind) && data == author.signature(kind.0 as u8, data.len());
        let signed = data.iter().any(|byte| *byte != 0);
        assert!(!signed || genuine(), "{self:?} heard a {kind:?} that nobody sent");
        signed.then_some(author)
    }

    /// Checks that a message belongs to this end's connection, and gives its author.
    fn check_message(&self, kind: Kind, data: &[u8]) -> Option<&'static End> {
        let (author, partner) = (self.author(kind, data)?, self.facts().partner);
        let belongs = partner.map_or_else(|| author.facts().partner == Some(self), |partner| partner == author);
        assert!(belongs, "{self:?} heard the {kind:?} of {author:?}, which is not its peer");
        Some(author)
    }

    /// Makes the end of a request that this listener has heard.
    pub fn adopt(&self, id: Id, event: &Event) -> &'static End {
        assert!(!self.facts().retired, "{self:?} heard a request after it was destroyed");
        let caller = match event {
            Event::Request(request) => self.author(Kind::REQ, &request.message.private_data()),
            Event::ResolveRequest(request) => self.author(Kind::SIDR_REQ, &request.message.private_data()),
            _ => None,
        };
        let end = End::new(self.run, self.era, self.style);
        *end.facts() = Facts { id: Some(id), partner: Some(caller.expect("a request is signed")), ..Facts::default() };
        end.tell(("answers", caller));
        self.facts().heard += 1;
        self.facts().requests.push(end);
        self.changed.notify();
        end
    }

    pub fn take_reply(&self, reply: &Rep) {
        let partner = self.check_message(Kind::REP, &reply.private_data());
        let mut facts = self.facts();
        facts.partner = Some(partner.expect("a reply is signed"));
        facts.wire_ids = Some([reply.remote_id().0, reply.local_id().0]);
    }

    /// Checks an event, and keeps it for the end's task.
    pub fn hear(&self, event: &Event) {
        let (progress, reached, message) = classify(event, &self.facts().said);
        self.tell(("hears", progress, reached));
        assert!(!self.facts().retired, "{self:?} heard an event after it was destroyed: {event:?}");
        let before = std::mem::replace(&mut self.facts().progress, progress);
        assert!(before < progress, "{self:?} heard an event out of order: {event:?}");
        reached.inspect(|reached| self.run.reach(*reached));
        message.inspect(|(kind, data)| _ = self.check_message(*kind, data));
        match event {
            Event::Reply(reply) => self.take_reply(reply),
            Event::Established(_) => self.facts().established = true,
            Event::DeviceRemoved => assert!(self.era.is_over(self.run), "{self:?} lost a device that is there"),
            _ => {}
        }
        self.facts().heard += u32::from(event.listener().is_none());
        self.facts().inbox.push_back(*event);
        self.changed.notify();
    }

    pub async fn next_event(&self, wait: Wait) -> Event {
        self.changed.until(wait, || self.facts().inbox.pop_front()).await
    }
}

/// A message's kind and private data.
type Message = (Kind, Vec<u8>);

/// An event's place in an identifier's life, what it counts as, and its message.
fn classify(event: &Event, said: &[Kind]) -> (u8, Option<Reached>, Option<Message>) {
    let message = |kind, data: &[u8]| Some((kind, data.to_vec()));
    match event {
        Event::Request(_) | Event::ResolveRequest(_) => (1, None, None),
        Event::Delayed(mra) => (2, Some(Reached::Delayed), message(Kind::MRA, &mra.private_data())),
        Event::Reply(_) => (3, None, None),
        Event::Established(Some(rtu)) => (3, None, message(Kind::RTU, &rtu.private_data())),
        Event::Established(None) => (3, Some(Reached::EstablishedByData), None),
        Event::Rejected(rej) => {
            let reached = match rej.reason() {
                Reason::CONSUMER => Reached::RejectedByPeer,
                Reason::INVALID_SERVICE_ID => Reached::RejectedUnheard,
                Reason::STALE_CONNECTION => Reached::RejectedStale,
                Reason::TIMEOUT | Reason::INVALID_COMMUNICATION_ID => Reached::PeerGaveUp,
                reason => panic!("no end has cause for {reason:?}"),
            };
            (4, Some(reached), message(Kind::REJ, &rej.private_data()))
        }
        Event::TimedOut => (4, Some(Reached::TimedOut), None),
        Event::DisconnectRequest(dreq) => {
            let reached =
                if said.contains(&Kind::DREQ) { Reached::CrossedDisconnects } else { Reached::DisconnectRequest };
            (4, Some(reached), message(Kind::DREQ, &dreq.private_data()))
        }
        Event::Disconnected(Some(drep)) => (4, Some(Reached::Disconnected), message(Kind::DREP, &drep.private_data())),
        Event::Disconnected(None) => (4, Some(Reached::DisconnectUnanswered), None),
        Event::Resolved(reply) => {
            let reached =
                if reply.status() == ResolveStatus::FOUND { Reached::Resolved } else { Reached::ResolveRefused };
            (4, Some(reached), message(Kind::SIDR_REP, &reply.private_data()))
        }
        Event::TimewaitExit => (5, Some(Reached::TimewaitExit), None),
        Event::DeviceRemoved => (6, Some(Reached::DeviceRemoved), None),
        _ => panic!("no end has cause for {event:?}"),
    }
}

/// An end is the handler of its direct identifier. At times it acts without leaving the interrupt.
impl Handler<Hca> for End {
    fn event(&self, _: &Interrupt, id: Id, context: u64, event: &Event) {
        assert!(!Mask::mask() && context == self.serial, "{self:?} was called in the wrong context");
        let run = self.run;
        let end = if event.listener().is_some() { self.adopt(id, event) } else { self };
        id.set_handler(run.end(end.serial), end.serial).unwrap();
        end.hear(event);
        if run.has(Plant::RepeatedEvent) {
            end.hear(event);
        }
        if run.whim(16) {
            if id.ignore().is_err() {
                id.retire();
            }
            end.tell("retired by its handler");
            run.reach(Reached::RetiredInHandler);
            end.facts().retired = true;
            end.changed.notify();
        } else if id.state() == Ok(State::DisconnectReceived) && run.whim(2) {
            id.disconnect(&end.say(Kind::DREP, 224)).unwrap();
        }
    }
}

impl PartialEq for End {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl fmt::Debug for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "end {} ({:?}, machine {})", self.serial, self.style, self.era.machine)
    }
}
