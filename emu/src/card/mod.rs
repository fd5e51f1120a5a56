//! What the cards of both families have in common. A [`Family`] supplies the rest.
//!
//! `registers` decodes BAR 0, `command` dispatches firmware commands to the modules of the
//! objects that they concern, and `traffic` runs the queue pairs on the shared transport.

#[macro_use]
mod refusal;
#[macro_use]
mod context;

mod chip;
mod command;
mod cq;
mod eq;
mod family;
mod firmware;
mod icm;
mod memory;
mod model;
mod multicast;
mod ports;
mod prefetch;
mod profile;
mod qp;
mod registers;
mod ring;
mod srq;
mod traffic;
mod transition;
mod uses;
pub mod wqe;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bareib_hca_layout::{Eqe, EventType, InitHca};
use bareib_verbs::time::Instant;
use bareib_verbs::{DmaAddr, Gid, PortNumber};
pub(crate) use chip::syndromes;
pub use command::CommandFault;
pub(crate) use command::{Command, JUNK, Victim};
pub(crate) use context::{Context, Summary};
pub(crate) use cq::CompletionQueue;
pub(crate) use eq::EventQueue;
pub(crate) use family::{Family, SharedEntries, WorkQueues};
pub(crate) use firmware::Stage;
pub(crate) use icm::Table;
pub(crate) use memory::{Buffer, PAGE_SHIFTS};
pub(crate) use model::Model;
pub(crate) use profile::{Profile, board_id};
pub(crate) use qp::SPECIAL_PORTS;
pub(crate) use refusal::{Outcome, Refusal};
pub(crate) use registers::{SET_SIZE, Word, whole};
pub(crate) use ring::{Entry, Ring};
pub(crate) use srq::available;
pub use traffic::LoopbackFault;

use self::firmware::Firmware;
use self::qp::QueuePair;
use self::registers::Registers;
use crate::net::Node;
use crate::pci::Bus;
use crate::{CardConfig, Host, Objects, Packet};

pub(crate) struct Card<F: Family> {
    pub core: Core<F>,
    registers: Registers,
    pub firmware: Firmware,
    /// By their index in the context table.
    pub qps: BTreeMap<u32, QueuePair<F>>,
    /// The QPs that may have something to do, and those that wait for a moment.
    ready: VecDeque<u32>,
    timers: BTreeSet<(Instant, u32)>,
    /// The QPs whose send queues it reads ahead in, the last served first.
    watched: VecDeque<u32>,
    /// The indexes of port 1's QP0 and QP1, once software serves them. Port 2's follow each.
    pub special: [Option<u32>; 2],
    /// The commands that are to go wrong, each once.
    command_faults: Vec<(Victim, CommandFault)>,
    loopback_fault: Option<LoopbackFault>,
}

/// All that a queue pair works with.
pub(crate) struct Core<F: Family> {
    /// The state that only this family has.
    pub own: F,
    pub profile: Profile,
    pub bus: Bus,
    pub node: Node,
    pub now: Instant,
    /// Host pages by their page number in the ICM address space.
    icm: BTreeMap<u64, DmaAddr>,
    pub tables: InitHca,
    pub eqs: BTreeMap<u32, EventQueue>,
    /// The EQ of each event type.
    event_map: BTreeMap<u8, u32>,
    /// The EQ that a test has made overflow. It takes no more events.
    overflowed: Option<u32>,
    /// The type of event that a test keeps from the driver, and those that it has kept.
    withheld: Option<(EventType, Vec<Eqe>)>,
    pub cqs: BTreeMap<u32, CompletionQueue<F::CqContext>>,
    srqs: BTreeMap<u32, srq::SharedQueue<F>>,
    /// The MPTs that the card holds. Their contents are in ICM.
    mpts: BTreeSet<u32>,
    /// The multicast groups that have members. Those are in ICM.
    groups: BTreeSet<Gid>,
    /// The packets that a port has sent to itself.
    looped: VecDeque<(PortNumber, Packet)>,
}

impl<F: Family> Card<F> {
    pub fn new(config: CardConfig, host: Box<dyn Host>) -> Self {
        Self::on_bus(Bus::new(F::new(config.kind).1.pci, config, host), Instant::ZERO)
    }

    fn on_bus(bus: Bus, now: Instant) -> Self {
        let (own, mut profile) = F::new(bus.card.kind);
        profile.device.set_srq(!bus.card.without_srq);
        let core = Core {
            own,
            profile,
            node: profile.node(bus.card.guid),
            bus,
            now,
            icm: BTreeMap::new(),
            tables: InitHca::new(),
            eqs: BTreeMap::new(),
            event_map: BTreeMap::new(),
            overflowed: None,
            withheld: None,
            cqs: BTreeMap::new(),
            srqs: BTreeMap::new(),
            mpts: BTreeSet::new(),
            groups: BTreeSet::new(),
            looped: VecDeque::new(),
        };
        Self {
            core,
            registers: Registers::new(F::FIRST_CONTROL),
            firmware: Firmware::default(),
            qps: BTreeMap::new(),
            ready: VecDeque::new(),
            timers: BTreeSet::new(),
            watched: VecDeque::new(),
            special: [None; 2],
            command_faults: Vec::new(),
            loopback_fault: None,
        }
    }

    /// Forgets everything but the faults that a test has planted.
    pub fn power_on(&mut self) {
        let fresh = Self::on_bus(self.core.bus.after_reset(), self.core.now);
        let old = std::mem::replace(self, fresh);
        (self.command_faults, self.loopback_fault) = (old.command_faults, old.loopback_fault);
    }

    /// Whether it runs, and has nothing to do or to hand over.
    pub fn is_quiet(&self) -> bool {
        let Core { looped, node, bus, .. } = &self.core;
        let is_idle =
            self.ready.is_empty() && looped.is_empty() && bus.trace.as_ref().is_none_or(|trace| trace.lines.is_empty());
        self.firmware.stage != Stage::Reset && is_idle && node.outbox.is_empty() && bus.violations.is_empty()
    }

    pub fn needs_reset(&self) -> bool {
        self.firmware.dead || self.firmware.hung || self.core.overflowed.is_some() || self.core.bus.returns.is_some()
    }

    pub fn objects(&self) -> Objects {
        let Core { eqs, cqs, srqs, mpts, groups, .. } = &self.core;
        Objects {
            qps: self.qps.len(),
            cqs: cqs.len(),
            srqs: srqs.len(),
            eqs: eqs.len(),
            regions: mpts.len(),
            groups: groups.len(),
        }
    }
}
