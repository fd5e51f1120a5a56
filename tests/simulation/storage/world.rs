//! The machines of one run on their switch, and all that their tasks share.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::sync::Mutex;
use std::task::Waker;

use bareib_emu::inprocess::{Drive, Function, Machine, Mask, Sim};
use bareib_emu::{CableId, CardConfig, CardKind, Endpoint, Medium, Timing, Verdict};
use bareib_storage::Protocol;
use bareib_test_support::build_path;
use bareib_verbs::sync::Signal;
use bareib_verbs::time::{Clock, Duration, Instant};
use bareib_verbs::{Guid, PortState};
use embassy_futures::select::{Either, select};

use super::appliance::Appliance;
use super::card::Card;
use super::reference::{BYTES, Reference};
use super::resources::create_resources;
use super::session::Way;
use super::subnet::Post;
use super::worker::Worker;
use super::{Chronicle, Reached};
use crate::weather::Weather;
use crate::{leak, lock};

/// What a run is played with.
#[derive(Debug)]
pub struct Cast {
    /// The target's cards, and whether each lacks shared receive queues.
    pub cards: Vec<(CardKind, bool)>,
    pub cpus: usize,
    pub uses_pin: bool,
    /// Whether they fetch requests early, which would be a third of every run's cost.
    pub reads_ahead: bool,
    pub disk_time_out: Duration,
    /// Whether the NVMe disk is added as write-back.
    pub write_back: bool,
    /// Whether each SRP worker starts with as many flushes as a card has command slots.
    pub has_flush_bursts: bool,
    pub hosts: Vec<(CardKind, Protocol)>,
    pub has_resident_managers: bool,
}

/// The ports at the two ends of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub host_port: u8,
    pub card: usize,
    pub port: u8,
}

/// An initiator's machine, from one boot to the next.
pub struct Host {
    pub card: &'static Card,
    pub post: Post,
}

pub struct World {
    pub chronicle: &'static Chronicle,
    pub cast: Cast,
    /// The target's cards.
    pub functions: RefCell<Vec<Function>>,
    pub drive: Cell<Drive>,
    pub appliance: Cell<Option<&'static Appliance>>,
    pub hosts: RefCell<Vec<&'static Host>>,
    /// One for each host.
    pub workers: Vec<Worker>,
    /// Every port has one.
    pub cables: Vec<(Endpoint, CableId)>,
    pub weather: &'static Mutex<Weather>,
    pub reference: RefCell<Reference>,
    /// Tells the workers to look at their duties.
    pub changed: Signal<Mask>,
}

impl World {
    /// Builds the machines, and boots the hosts.
    pub fn new(sim: &Sim, chronicle: &'static Chronicle, cast: Cast) -> &'static Self {
        chronicle.tell(format_args!("{cast:?}"));
        let machine = sim.add_machine().with_cpus(cast.cpus);
        let add = |(&(kind, without_srq), guid)| {
            machine.add_custom_card(CardConfig { without_srq, ..CardConfig::new(kind, Guid(guid)) })
        };
        let functions: Vec<_> = cast.cards.iter().zip((0x100..).step_by(0x100)).map(add).collect();
        let hosts: Vec<_> = cast.hosts.iter().map(|(kind, _)| sim.add_card(*kind)).collect();
        sim.fabric(|fabric| {
            let timing = Timing { reads_ahead: cast.reads_ahead, ..Timing::AWKWARD };
            functions.iter().for_each(|function| fabric.set_timing(function.card(), timing));
            hosts.iter().for_each(|function| fabric.set_timing(function.card(), Timing::default()));
        });
        let world = leak(Self {
            chronicle,
            cables: cable(sim, &[&functions[..], &hosts].concat()),
            drive: Cell::new(Drive::new(functions[0], Medium::default(), BYTES as u64)),
            functions: RefCell::new(functions),
            appliance: Cell::new(None),
            hosts: RefCell::default(),
            workers: cast
                .hosts
                .iter()
                .enumerate()
                .map(|(index, (_, protocol))| Worker::new(index, *protocol))
                .collect(),
            weather: watch_packets(sim, chronicle),
            reference: RefCell::new(Reference::new(cast.write_back)),
            changed: Signal::new(),
            cast,
        });
        world.hosts.replace(hosts.into_iter().enumerate().map(|(index, card)| world.boot_host(index, card)).collect());
        world
    }

    pub fn boot_host(&'static self, index: usize, function: Function) -> &'static Host {
        let host = leak(Host { card: Card::new(self.chronicle, function, false), post: Post::new() });
        function.machine().spawn(async move |wait| {
            let work = async |cm| {
                let resources = create_resources(wait, cm).await;
                match select(self.workers[index].run(wait, self, &resources), host.post.keep(wait, self, cm)).await {
                    Either::First(never) | Either::Second(never) => never,
                }
            };
            host.card.live(wait, work).await;
        });
        host
    }

    /// The target's.
    pub fn machine(&self) -> Machine {
        self.functions.borrow()[0].machine()
    }

    /// Those of every machine that has booted.
    pub fn cards(&self) -> Vec<&'static Card> {
        let targets = self.appliance.get().into_iter().flat_map(|appliance| appliance.cards.iter().copied());
        targets.chain(self.hosts.borrow().iter().map(|host| host.card)).collect()
    }

    /// Any path between active ports, from a host to this card of the target or to any.
    pub fn pick_route(&self, host: usize, card: Option<usize>) -> Option<(Route, Way)> {
        let pick = |card: &Card| {
            let active: Vec<_> = card.ports().zip(1..).filter(|(port, _)| port.state == PortState::ACTIVE).collect();
            (!active.is_empty()).then(|| self.pick(&active))
        };
        let cards = &self.appliance.get()?.cards;
        let card = card.unwrap_or_else(|| self.below(cards.len()));
        let ((near, host_port), (far, port)) = (pick(self.hosts.borrow()[host].card)?, pick(cards[card])?);
        let way = Way { card: cards[card].device.guid(), path: build_path(near, far) };
        Some((Route { host_port, card, port }, way))
    }
}

fn cable(sim: &Sim, functions: &[Function]) -> Vec<(Endpoint, CableId)> {
    sim.fabric(|fabric| {
        let ports = |function: &Function| {
            (1..=fabric.kind(function.card()).ports()).map(|n| function.card().port(n)).collect::<Vec<_>>()
        };
        let ports: Vec<_> = functions.iter().flat_map(ports).collect();
        let switch = fabric.add_switch(Guid(0x1000), ports.len() as u8);
        ports.into_iter().zip(1..).map(|(port, n)| (port, fabric.add_cable(port, switch.port(n)).unwrap())).collect()
    })
}

fn watch_packets(sim: &Sim, chronicle: &'static Chronicle) -> &'static Mutex<Weather> {
    let weather = leak(Mutex::new(Weather::default()));
    let judge = |_, packet: &_| {
        let verdict = lock(weather).judge(chronicle, packet).unwrap_or(Verdict::Pass);
        match verdict {
            Verdict::Drop => chronicle.reach(Reached::LostPacket),
            Verdict::Duplicate => chronicle.reach(Reached::RepeatedPacket),
            Verdict::Delay(_) => chronicle.reach(Reached::DelayedPacket),
            _ => {}
        }
        verdict
    };
    sim.fabric(|fabric| fabric.set_filter(judge));
    weather
}

impl Deref for World {
    type Target = Chronicle;

    fn deref(&self) -> &Chronicle {
        self.chronicle
    }
}

impl Clock for World {
    fn now(&self) -> Instant {
        self.drive.get().now()
    }

    fn wake_at(&self, deadline: Instant, waker: &Waker) {
        self.drive.get().wake_at(deadline, waker);
    }
}
