//! A simulated machine: its memory, its cards and its tasks.

use std::collections::BTreeMap;

use bareib_verbs::Wait;
use bareib_verbs::platform::{InterruptHandler, MAX_CPUS};

use super::Function;
use super::bridge::Bridge;
use super::host::Socket;
use super::memory::Memory;
use super::world::{World, WorldId};
use crate::pci::registers::{self, COMMAND, MEMORY_DECODING};
use crate::probe::{Bar, Msix};
use crate::{CardConfig, CardId, CardKind, Fabric, MsixMessage, Timing};

/// Where BARs go: 64-bit ones above 4 GiB, and each at a distance that fits the largest.
const NARROW_WINDOW: u64 = 0x8000_0000;
const WIDE_WINDOW: u64 = 0x380_0000_0000;
const BAR_DISTANCE: u64 = 0x1000_0000;

/// Where a CPU takes MSI-X messages.
pub(super) fn message_address(cpu: usize) -> u32 {
    0xfee0_0000 | (cpu as u32) << 12
}

fn route_by_address(message: MsixMessage) -> Option<(usize, u32)> {
    (0..MAX_CPUS).find(|cpu| message.address == u64::from(message_address(*cpu))).map(|cpu| (cpu, message.data))
}

/// A machine's CPUs.
pub(super) struct Cpus {
    pub count: usize,
    /// Which take no interrupt for now.
    pub held: [bool; MAX_CPUS],
}

/// A card, and what its machine knows about it.
pub(super) struct Slot {
    pub machine: usize,
    pub card: CardId,
    /// How often the machine has rebooted. Handles from before then are dead.
    pub boot: u32,
    pub bars: Vec<Bar>,
    pub msix: Option<Msix>,
    pub bridge: Option<Bridge>,
    /// By their CPU and the data of their message.
    pub handlers: BTreeMap<(usize, u32), &'static dyn InterruptHandler>,
}

impl Slot {
    /// Does what firmware does: gives the BARs addresses and has them decoded. Bus mastering stays off.
    fn enumerate(fabric: &mut Fabric, machine: usize, card: CardId, boot: u32) -> Self {
        let bars = Bar::all(fabric, card);
        for bar in &bars {
            let address = if bar.wide { WIDE_WINDOW } else { NARROW_WINDOW } + BAR_DISTANCE * u64::from(bar.index);
            fabric.write_config(card, registers::bar(bar.index), 4, address as u32);
            if bar.wide {
                fabric.write_config(card, registers::bar(bar.index + 1), 4, (address >> 32) as u32);
            }
        }
        fabric.write_config(card, COMMAND, 2, MEMORY_DECODING);
        let bridge = (fabric.kind(card) == CardKind::Tavor).then(Bridge::configured);
        Self { machine, card, boot, bars, msix: Msix::find(fabric, card), bridge, handlers: BTreeMap::new() }
    }
}

/// A machine of a [`Sim`](super::Sim). Its cards share its DMA memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    pub(super) world: WorldId,
    pub(super) index: usize,
}

impl Machine {
    pub(super) fn new(world: &World) -> Self {
        let mut memories = world.memories.borrow_mut();
        memories.push(Memory::new());
        world.cpus.borrow_mut().push(Cpus { count: 1, held: [false; _] });
        Self { world: world.id, index: memories.len() - 1 }
    }

    /// Gives it `count` CPUs in place of one. This comes before any driver starts.
    #[must_use]
    pub fn with_cpus(self, count: usize) -> Self {
        assert!((1..=MAX_CPUS).contains(&count), "a machine has 1 to {MAX_CPUS} CPUs");
        self.world.get().cpus.borrow_mut()[self.index].count = count;
        self
    }

    /// Keeps a CPU from taking its interrupts, or lets it again.
    pub fn hold_cpu(self, cpu: usize, held: bool) {
        self.world.get().cpus.borrow_mut()[self.index].held[cpu] = held;
    }

    /// Adds a card with a GUID of its own. Its BARs are assigned and decoded; bus mastering is off.
    pub fn add_card(self, kind: CardKind) -> Function {
        self.add_custom_card(CardConfig::new(kind, self.world.get().next_guid()))
    }

    /// Adds a card that differs from the usual.
    pub fn add_custom_card(self, mut config: CardConfig) -> Function {
        config.lockstep = true;
        let world = self.world.get();
        let index = world.slots.borrow().len();
        let socket =
            Socket { memory: self.memory(), pending: world.pending.clone(), slot: index, route: route_by_address };
        let slot = world.fabric(|fabric| {
            let card = fabric.add_card(config, Box::new(socket));
            fabric.set_timing(card, Timing::AWKWARD);
            Slot::enumerate(fabric, self.index, card, 0)
        });
        let function = Function::new(self, index, &slot);
        world.slots.borrow_mut().push(slot);
        function
    }

    /// Starts a background task, which ends when the machine reboots.
    pub fn spawn(self, task: impl AsyncFnOnce(Wait) + 'static) {
        self.world.get().spawn(Some(self.index), task);
    }

    /// Cuts the power and restores it, and gives the machine's cards anew.
    ///
    /// Its tasks and handlers are gone, its memory is empty and its cards are reset. Through an older
    /// [`Function`], reads give all ones and writes go nowhere.
    pub fn reboot(self) -> Vec<Function> {
        let world = self.world.get();
        let mut functions = Vec::new();
        for (index, slot) in
            world.slots.borrow_mut().iter_mut().enumerate().filter(|(_, slot)| slot.machine == self.index)
        {
            *slot = world.fabric(|fabric| {
                fabric.reset_card(slot.card);
                Slot::enumerate(fabric, self.index, slot.card, slot.boot + 1)
            });
            world.pending.queue().retain(|raised| raised.slot != index);
            functions.push(Function::new(self, index, slot));
        }
        self.memory().arena().abandon();
        world.drop_tasks(|task| task.machine == Some(self.index));
        functions
    }

    /// Sets the most DMA memory that may be allocated at once. It starts as 1 GiB.
    pub fn set_memory_limit(self, bytes: usize) {
        self.memory().arena().limit = bytes;
    }

    /// Makes one allocation fail: the next for 0, the one after it for 1, and so on.
    pub fn fail_allocation(self, skipped: usize) {
        let doomed = self.allocations() + skipped + 1;
        self.memory().arena().doomed_request = Some(doomed);
    }

    /// How many allocations were asked for so far, failed ones included.
    pub fn allocations(self) -> usize {
        self.memory().arena().requests
    }

    /// How many DMA blocks are allocated.
    pub fn live_blocks(self) -> usize {
        self.memory().arena().live_blocks()
    }

    /// How many bytes they hold.
    pub fn live_bytes(self) -> usize {
        self.memory().arena().live_bytes()
    }

    pub(super) fn memory(self) -> Memory {
        self.world.get().memories.borrow()[self.index].clone()
    }
}
