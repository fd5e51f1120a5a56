//! Cards, switches and cables on one virtual clock.

mod cabling;
mod capture;
mod faults;
mod hooks;
mod link_timing;
mod sink;
mod tracing;

use std::collections::VecDeque;

use bareib_verbs::Guid;
use bareib_verbs::time::Instant;
pub use cabling::{CableError, CableId, CardId, Endpoint, SwitchId};
pub use faults::{PacketFaults, Verdict};
pub use hooks::Objects;
pub use link_timing::LinkTiming;

use self::cabling::{Cable, NodeId};
use self::faults::Interference;
use self::link_timing::LinkScheduler;
use self::sink::Sink;
use crate::card::{Card, Model};
use crate::mlx4::Mlx4;
use crate::mthca::Mthca;
use crate::net::{Packet, Switch};
use crate::usage::Recorder;
use crate::{CardConfig, CardKind, Host, Violation};

/// A broken driver can repeat its mistake without end, and the first ones tell the story.
const MAX_VIOLATIONS: usize = 1000;
/// The most ports that a switch can number.
const MAX_SWITCH_PORTS: u8 = 254;
/// A packet that has passed more switches than a directed route can name is caught in a loop.
const MAX_HOPS: u8 = 64;

/// A subnet. Packets take no time: every call returns only once all that it set off has happened,
/// but for what a card's [`Timing`](crate::Timing) makes late, and unless cables have a [`LinkTiming`].
///
/// A method panics if it is given an identifier from another fabric.
pub struct Fabric {
    now: Instant,
    cards: Vec<Box<dyn Model>>,
    switches: Vec<Switch>,
    cables: Vec<Cable>,
    /// The packets on the cables: where each left from, and how many switches it has passed.
    in_flight: VecDeque<(Endpoint, Packet, u8)>,
    links: LinkScheduler,
    interference: Interference,
    capture: Option<Sink>,
    trace: Option<Sink>,
    violations: Vec<Violation>,
    recorder: Option<Recorder>,
}

impl Fabric {
    /// An empty fabric at time zero. The seed decides every random fault.
    pub fn new(seed: u64) -> Self {
        Self {
            now: Instant::ZERO,
            cards: Vec::new(),
            switches: Vec::new(),
            cables: Vec::new(),
            in_flight: VecDeque::new(),
            links: LinkScheduler::default(),
            interference: Interference::new(seed),
            capture: None,
            trace: None,
            violations: Vec::new(),
            recorder: None,
        }
    }

    /// Plugs a card into a machine.
    pub fn add_card(&mut self, config: CardConfig, host: Box<dyn Host>) -> CardId {
        let card = self.cards.push_mut(match CardKind::MTHCA.contains(&config.kind) {
            true => Box::new(Card::<Mthca>::new(config, host)),
            false => Box::new(Card::<Mlx4>::new(config, host)),
        });
        card.bus_mut().recorder = self.recorder.clone();
        card.set_traced(self.trace.is_some());
        card.set_time(self.now);
        CardId(self.cards.len() - 1)
    }

    /// Adds a switch with that many ports, at most 254.
    pub fn add_switch(&mut self, guid: Guid, ports: u8) -> SwitchId {
        self.switches.push(Switch::new(guid, ports.min(MAX_SWITCH_PORTS)));
        SwitchId(self.switches.len() - 1)
    }

    /// Which model a card is.
    pub fn kind(&self, card: CardId) -> CardKind {
        self.cards[card.0].bus().card.kind
    }

    /// Reads 1, 2 or 4 bytes of configuration space.
    pub fn read_config(&mut self, card: CardId, offset: u16, width: usize) -> u32 {
        self.with_card(card, |card| card.bus_mut().flush());
        let (bus, width) = (self.cards[card.0].bus_mut(), width.min(4));
        bus.activity.note_config_read(self.now);
        (if bus.is_present(self.now) { bus.config.read(offset, width) } else { (1 << (8 * width)) - 1 }) as u32
    }

    /// Writes 1, 2 or 4 bytes of configuration space.
    pub fn write_config(&mut self, card: CardId, offset: u16, width: usize, value: u32) {
        if self.cards[card.0].bus_mut().is_present(self.now) {
            self.with_card(card, |card| card.write_config(offset, width, value));
        }
    }

    /// The BAR and offset at which a card answers a bus address.
    pub fn decode_address(&self, card: CardId, address: u64) -> Option<(u8, u64)> {
        self.cards[card.0].bus().config.decode(address)
    }

    /// Reads up to 8 bytes of a BAR. The first is the value's lowest.
    pub fn read_bar(&mut self, card: CardId, bar: u8, offset: u64, width: usize) -> u64 {
        let mut bytes = [0; 8];
        self.with_card(card, |card| card.read_bar(bar, offset, &mut bytes[..width.min(8)]));
        u64::from_le_bytes(bytes)
    }

    /// Writes up to 8 bytes of a BAR. The first is the value's lowest.
    pub fn write_bar(&mut self, card: CardId, bar: u8, offset: u64, width: usize, value: u64) {
        self.with_card(card, |card| card.write_bar(bar, offset, &value.to_le_bytes()[..width.min(8)]));
    }

    /// Resets a card as its machine does when it starts.
    pub fn reset_card(&mut self, card: CardId) {
        self.cards[card.0].bus_mut().trace(|trace| trace.reset("machine"));
        self.with_card(card, |card| card.power_on());
    }

    /// The present moment.
    pub fn now(&self) -> Instant {
        self.now
    }

    /// When something will next happen of its own accord.
    pub fn next_deadline(&self) -> Option<Instant> {
        let packets = [self.interference.next_deadline(), self.links.next_deadline()].into_iter().flatten();
        self.cards.iter().filter_map(|card| card.next_deadline()).chain(packets).min()
    }

    /// Lets time pass until `now`, stopping at each deadline on the way. Time never goes back.
    pub fn advance(&mut self, now: Instant) {
        while let Some(deadline) = self.next_deadline().filter(|&deadline| deadline <= now) {
            self.set_time(deadline);
            while let Some((from, packet)) = self.interference.release(self.now) {
                self.in_flight.push_back((from, packet, 0));
            }
            while let Some(transmission) = self.links.pop_arrival(self.now) {
                self.deliver_packet(transmission);
            }
            self.cards.iter_mut().for_each(|card| card.expire());
            self.settle();
        }
        self.set_time(now);
    }

    /// The first thousand mistakes of the cards' drivers.
    pub fn violations(&self) -> &[Violation] {
        &self.violations
    }

    /// Moves the clock without stopping at any deadline.
    pub(crate) fn set_time(&mut self, now: Instant) {
        self.now = self.now.max(now);
        self.cards.iter_mut().for_each(|card| card.set_time(self.now));
    }

    fn with_card(&mut self, card: CardId, action: impl FnOnce(&mut dyn Model)) {
        let card = &mut *self.cards[card.0];
        let commands = card.bus_mut().activity.commands;
        action(card);
        // Only a command or a reset makes a card change a link.
        if card.bus_mut().activity.commands != commands || !card.is_quiet() {
            self.settle();
        }
    }

    /// Lets the cards work in turn, a burst at a time, until none has anything left to do.
    fn settle(&mut self) {
        let mut busy = true;
        while busy {
            self.train_links();
            busy = !self.in_flight.is_empty();
            self.deliver();
            for index in 0..self.cards.len() {
                busy |= self.cards[index].work();
                busy |= self.collect(CardId(index));
                self.deliver();
            }
        }
    }

    /// Takes what a card has produced, and says whether that included a packet.
    fn collect(&mut self, card: CardId) -> bool {
        if let Some(trace) = &mut self.cards[card.0].bus_mut().trace {
            std::mem::take(&mut trace.lines).iter().for_each(|line| self.log(card, line));
        }
        for (rule, detail) in std::mem::take(&mut self.cards[card.0].bus_mut().violations) {
            self.log(card, format_args!("violation {rule:?}: {detail}"));
            if self.violations.len() < MAX_VIOLATIONS {
                self.violations.push(Violation { card, rule, detail });
            }
        }
        let mut sent = false;
        while let Some((port, packet)) = self.cards[card.0].node().outbox.pop_front() {
            self.capture(&packet);
            let from = card.port(port.0);
            self.interference.apply(self.now, from, packet, |packet| self.in_flight.push_back((from, packet, 0)));
            sent = true;
        }
        sent
    }

    fn deliver(&mut self) {
        while let Some(transmission) = self.in_flight.pop_front() {
            if let Some(transmission) = self.links.schedule(self.now, transmission) {
                self.deliver_packet(transmission);
            }
        }
    }

    fn deliver_packet(&mut self, (from, packet, hops): (Endpoint, Packet, u8)) {
        match self.far_end(from) {
            Some(Endpoint { node: NodeId::Card(card), port }) => self.cards[card.0].receive(port, packet),
            Some(Endpoint { node: NodeId::Switch(switch), port }) if hops < MAX_HOPS => {
                let own = self.switches[switch.0].receive(port, packet);
                self.forward(switch, own, hops + 1);
            }
            _ => {}
        }
    }

    /// Puts a switch's output on its cables. Only a packet of its `own` making is new to the capture.
    fn forward(&mut self, switch: SwitchId, own: Option<Packet>, hops: u8) {
        own.iter().for_each(|packet| self.capture(packet));
        let hops = if own.is_some() { 0 } else { hops };
        let outbox = self.switches[switch.0].node.outbox.drain(..);
        self.in_flight.extend(outbox.map(|(port, packet)| (switch.port(port.0), packet, hops)));
    }
}
