//! An emulated card as a driver's platform.
#![expect(unsafe_code, reason = "the platform trait is unsafe to implement")]

use std::task::Waker;

use bareib_hca_layout::registers::{CONTROL_BAR, RESET};
use bareib_verbs::Wait;
use bareib_verbs::platform::{DmaBlock, InterruptHandler, Platform, PlatformError, Registers};
use bareib_verbs::time::{Clock, Duration, Instant};

use super::bridge::Bridge;
use super::interrupts::{Raised, current_cpu};
use super::machine::{Slot, message_address};
use super::{Machine, Mask};
use crate::pci::registers::{COMMAND, ENTRY_MASKED, ENTRY_SIZE, MSIX_ENABLED, PIN_DISABLED};
use crate::usage::{BRIDGE, UseKind};
use crate::{CardId, Fabric};

/// What one access to the card costs.
pub(super) const ACCESS: Duration = Duration::from_nanos(500);

/// The data of vector 0's message. Zero is what an entry holds after a reset.
const FIRST_MESSAGE: u32 = 0x20;

/// One card of a simulated machine, from one boot to the next.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    machine: Machine,
    pub(super) slot: usize,
    card: CardId,
    boot: u32,
}

impl Function {
    pub(super) fn new(machine: Machine, index: usize, slot: &Slot) -> Self {
        Self { machine, slot: index, card: slot.card, boot: slot.boot }
    }

    /// The card in the fabric.
    pub fn card(self) -> CardId {
        self.card
    }

    /// The machine that it sits in.
    pub fn machine(self) -> Machine {
        self.machine
    }

    /// Has the card seem to have only `count` MSI-X vectors, until the machine reboots.
    pub fn limit_vectors(self, count: u16) {
        self.slot(|slot| slot.msix.as_mut().map(|msix| msix.vectors = msix.vectors.min(count)));
    }

    /// How many handlers its vectors and its pin lead to.
    pub fn handler_count(self) -> usize {
        self.slot(|slot| Some(slot.handlers.len())).unwrap_or(0)
    }

    /// Lends the slot, unless the machine has rebooted since this handle was made.
    pub(super) fn slot<T>(self, access: impl FnOnce(&mut Slot) -> Option<T>) -> Option<T> {
        let world = self.machine.world.get();
        Some(&mut world.slots.borrow_mut()[self.slot]).filter(|slot| slot.boot == self.boot).and_then(access)
    }

    pub(super) fn is_alive(self) -> bool {
        self.slot(|_| Some(())).is_some()
    }

    fn bridge<T>(self, access: impl FnOnce(&mut Bridge) -> T) -> Option<T> {
        self.slot(|slot| slot.bridge.as_mut().map(access))
    }

    /// One transaction on the bus, if any bridge `passes` it. An interrupt may come after it.
    fn access<T>(self, passes: fn(&Bridge) -> bool, transaction: impl FnOnce(&mut Fabric) -> T) -> Option<T> {
        let world = self.machine.world.get();
        world.spend(ACCESS);
        let arrives = self.is_alive() && self.bridge(|bridge| passes(bridge)) != Some(false);
        let result = arrives.then(|| world.fabric(transaction));
        world.maybe_deliver();
        result
    }

    /// Routes the pin to `handler`, or disables it.
    fn route_pin(self, handler: Option<&'static dyn InterruptHandler>) -> Option<()> {
        let msix = self.slot(|slot| {
            slot.handlers.remove(&(0, Raised::PIN));
            slot.handlers.extend(handler.map(|handler| ((0, Raised::PIN), handler)));
            Some(slot.msix.filter(|_| handler.is_some()))
        })?;
        self.access(Bridge::passes_configuration, |fabric| {
            if let Some(msix) = msix.filter(|msix| fabric.read_config(self.card, msix.control, 2) & MSIX_ENABLED != 0) {
                fabric.write_config(self.card, msix.control, 2, 0);
            }
            let command = fabric.read_config(self.card, COMMAND, 2) & !PIN_DISABLED;
            fabric.write_config(self.card, COMMAND, 2, command | if handler.is_some() { 0 } else { PIN_DISABLED });
        })
    }

    /// Routes a vector to `handler` on `cpu`, or masks it.
    fn route(self, vector: u16, cpu: usize, handler: Option<&'static dyn InterruptHandler>) -> Option<()> {
        let data = FIRST_MESSAGE + u32::from(vector);
        let msix = self.slot(|slot| {
            let msix = slot.msix.filter(|msix| vector < msix.vectors)?;
            slot.handlers.remove(&(cpu, data));
            slot.handlers.extend(handler.map(|handler| ((cpu, data), handler)));
            Some(msix)
        })?;
        self.access(Bridge::passes_memory, |fabric| {
            let entry = msix.table_offset + ENTRY_SIZE * u64::from(vector);
            let words = [message_address(cpu), 0, data, if handler.is_some() { 0 } else { ENTRY_MASKED }];
            for (word, offset) in words.into_iter().zip((entry..).step_by(4)) {
                fabric.write_bar(self.card, msix.table_bar, offset, 4, word.into());
            }
            if handler.is_some() {
                fabric.write_config(self.card, msix.control, 2, MSIX_ENABLED);
            }
        })
    }
}

impl Clock for Function {
    fn now(&self) -> Instant {
        self.machine.world.get().now()
    }

    fn wake_at(&self, deadline: Instant, waker: &Waker) {
        self.machine.world.get().wake_at(deadline, waker);
    }
}

// SAFETY: each block is a fresh zeroed mapping, and all cards of a machine share one arena.
unsafe impl Platform for Function {
    type Mask = Mask;
    type Registers = MappedBar;

    fn read_config(&self, offset: u16) -> u32 {
        self.access(Bridge::passes_configuration, |fabric| fabric.read_config(self.card, offset, 4)).unwrap_or(u32::MAX)
    }

    unsafe fn write_config(&self, offset: u16, value: u32) {
        self.access(Bridge::passes_configuration, |fabric| fabric.write_config(self.card, offset, 4, value));
    }

    fn read_bridge_config(&self, offset: u16) -> Option<u32> {
        self.bridge(|bridge| bridge.read(offset))
    }

    unsafe fn write_bridge_config(&self, offset: u16, value: u32) {
        self.machine.world.get().fabric(|fabric| fabric.note(self.card, |usage| usage.add(UseKind::Register, BRIDGE)));
        self.bridge(|bridge| bridge.write(offset, value));
    }

    unsafe fn map_bar(&self, index: u8) -> Result<MappedBar, PlatformError> {
        let size = self.slot(|slot| Some(slot.bars.iter().find(|bar| bar.index == index)?.size as usize));
        Ok(MappedBar { function: *self, index, size: size.ok_or(PlatformError::NoBar(index))? })
    }

    fn allocate(&self, _: Wait, size: usize, align: usize) -> Result<DmaBlock, PlatformError> {
        if !self.is_alive() {
            return Err(PlatformError::OutOfMemory(size));
        }
        self.machine.memory().arena().allocate(size, align)
    }

    unsafe fn free(&self, _: Wait, block: DmaBlock) {
        if self.is_alive() {
            // SAFETY: the caller is done with it.
            unsafe { self.machine.memory().arena().free(&block) };
        }
    }

    fn attach_interrupt(
        &self,
        _: Wait,
        vector: u16,
        handler: &'static dyn InterruptHandler,
    ) -> Result<(), PlatformError> {
        self.route(vector, 0, Some(handler)).ok_or(PlatformError::NoVector(vector))
    }

    fn detach_interrupt(&self, _: Wait, vector: u16) {
        self.route(vector, 0, None);
    }

    fn attach_pin(&self, _: Wait, handler: &'static dyn InterruptHandler) -> Result<(), PlatformError> {
        self.route_pin(Some(handler)).ok_or(PlatformError::NoPin)
    }

    fn detach_pin(&self, _: Wait) {
        self.route_pin(None);
    }

    fn cpu_count(&self) -> usize {
        self.machine.world.get().cpus.borrow()[self.machine.index].count
    }

    fn current_cpu(&self) -> usize {
        current_cpu()
    }

    fn vector_count(&self) -> usize {
        self.slot(|slot| slot.msix).map_or(0, |msix| msix.vectors.into())
    }

    fn attach_cpu(
        &self,
        _: Wait,
        cpu: usize,
        by_message: bool,
        handler: &'static dyn InterruptHandler,
    ) -> Result<(), PlatformError> {
        if !(1..self.cpu_count()).contains(&cpu) {
            return Err(PlatformError::NoCpu(cpu));
        }
        if by_message {
            return self.route(cpu as u16, cpu, Some(handler)).ok_or(PlatformError::NoVector(cpu as u16));
        }
        self.slot(|slot| slot.handlers.insert((cpu, FIRST_MESSAGE + cpu as u32), handler));
        Ok(())
    }

    fn detach_cpus(&self, _: Wait) {
        for cpu in 1..self.cpu_count() {
            self.route(cpu as u16, cpu, None);
            self.slot(|slot| slot.handlers.remove(&(cpu, FIRST_MESSAGE + cpu as u32)));
        }
    }

    fn interrupt_cpu(&self, cpu: usize) {
        if self.is_alive() {
            self.machine.world.get().pending.raise(Raised { slot: self.slot, cpu, data: FIRST_MESSAGE + cpu as u32 });
        }
    }

    fn entropy(&self) -> u64 {
        self.machine.world.get().random.borrow_mut().u64(..)
    }
}

/// A BAR of a [`Function`].
#[derive(Clone, Copy, Debug)]
pub struct MappedBar {
    function: Function,
    index: u8,
    size: usize,
}

impl MappedBar {
    fn checked(&self, offset: usize, width: usize) -> u64 {
        assert!(offset <= self.size - width, "offset {offset:#x} lies outside BAR {}", self.index);
        offset as u64
    }

    fn write(&self, offset: usize, width: usize, value: u64) {
        let offset = self.checked(offset, width);
        let write = |fabric: &mut Fabric| fabric.write_bar(self.function.card, self.index, offset, width, value);
        if self.function.access(Bridge::passes_memory, write).is_some()
            && (self.index, offset) == (CONTROL_BAR, RESET as u64)
        {
            self.function.bridge(Bridge::reset);
        }
    }
}

impl Registers for MappedBar {
    fn size(&self) -> usize {
        self.size
    }

    fn read32(&self, offset: usize) -> [u8; 4] {
        let offset = self.checked(offset, 4);
        let value = self
            .function
            .access(Bridge::passes_memory, |fabric| fabric.read_bar(self.function.card, self.index, offset, 4));
        value.map_or(u32::MAX, |value| value as u32).to_le_bytes()
    }

    fn write32(&self, offset: usize, value: [u8; 4]) {
        self.write(offset, 4, u32::from_le_bytes(value).into());
    }

    fn write64(&self, offset: usize, value: [u8; 8]) {
        self.write(offset, 8, u64::from_le_bytes(value));
    }

    fn order_writes(&self) {
        let world = self.function.machine.world.get();
        if self.function.is_alive() && !world.loses_barriers.get() {
            world.fabric(|fabric| fabric.barrier(self.function.card));
        }
    }
}
