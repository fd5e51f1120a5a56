//! The NVMe model as a driver's platform.
#![expect(unsafe_code, reason = "the platform trait is unsafe to implement")]

use std::future::poll_fn;
use std::task::{Poll, Waker};

use bareib_verbs::platform::{DmaBlock, InterruptHandler, MAX_CPUS, Platform, PlatformError, Registers};
use bareib_verbs::time::{Clock, Instant};
use bareib_verbs::{DmaAddr, Wait};

use super::function::ACCESS;
use super::host::Socket;
use super::interrupts::Raised;
use super::{Function, Mask};
use crate::nvme::{BAR_SIZE, Controller};
use crate::pci::registers::{BUS_MASTER, COMMAND};
use crate::{DriveConfig, DriveFault, Medium, MsixMessage};

/// The data of its messages, on any CPU. No card's are as high.
const MESSAGE: u32 = 0x1000;

/// A controller, and the task that lets its time pass.
pub(super) struct Bay {
    controller: Controller,
    task: Waker,
}

/// An NVMe disk of a simulated machine, from one boot to the next. It has MSI-X, and a volatile cache.
#[derive(Clone, Copy, Debug)]
pub struct Drive {
    /// The card whose place in the machine's interrupt table it shares.
    beside: Function,
    index: usize,
}

impl Drive {
    /// Puts a disk of `size` bytes into the machine of a card that has none `beside` it yet.
    pub fn new(beside: Function, medium: Medium, size: u64) -> Self {
        Self::with_config(beside, medium, size, DriveConfig::default())
    }

    /// The same, with other limits or with a timing model.
    pub fn with_config(beside: Function, medium: Medium, size: u64, config: DriveConfig) -> Self {
        let (machine, world) = (beside.machine(), beside.machine().world.get());
        let route = |message: MsixMessage| Some((message.vector.into(), MESSAGE));
        let socket = Socket { memory: machine.memory(), pending: world.pending.clone(), slot: beside.slot, route };
        let controller = Controller::new(Box::new(socket), world.random.borrow_mut().fork(), medium, size, config);
        let drive = Self { beside, index: world.drives.borrow().len() };
        world.drives.borrow_mut().push(Bay { controller, task: Waker::noop().clone() });
        machine.spawn(async move |_| poll_fn(|context| drive.work(context.waker())).await);
        drive
    }

    /// Lends its contents.
    pub fn medium<T>(self, access: impl FnOnce(&mut Medium) -> T) -> T {
        self.bay(|bay| access(&mut bay.controller.medium))
    }

    /// Makes it go wrong.
    pub fn inject(self, fault: DriveFault) {
        self.bay(|bay| bay.controller.inject(fault));
    }

    /// Takes back the faults that no command has met yet.
    pub fn heal(self) {
        self.bay(|bay| bay.controller.heal());
    }

    /// Whether it has failed, and has not been started again.
    pub fn needs_reset(self) -> bool {
        self.bay(|bay| bay.controller.is_dead)
    }

    /// Whether it has an unfinished command whose data starts at `address`.
    pub fn holds(self, address: DmaAddr) -> bool {
        self.bay(|bay| bay.controller.holds(address))
    }

    /// The most times that its driver has sent any one command.
    pub fn max_sends(self) -> u8 {
        self.bay(|bay| bay.controller.max_sends)
    }

    fn bay<T>(self, access: impl FnOnce(&mut Bay) -> T) -> T {
        access(&mut self.beside.machine().world.get().drives.borrow_mut()[self.index])
    }

    fn work(self, waker: &Waker) -> Poll<()> {
        let now = self.now();
        let next = self.bay(|bay| {
            bay.task.clone_from(waker);
            bay.controller.advance(now);
            bay.controller.next_deadline()
        });
        next.into_iter().for_each(|deadline| self.wake_at(deadline, waker));
        Poll::Pending
    }

    /// One transaction on the bus, unless the machine has rebooted. An interrupt may come after it.
    fn access<T>(self, transaction: impl FnOnce(&mut Controller) -> T) -> Option<T> {
        let world = self.beside.machine().world.get();
        world.spend(ACCESS);
        let result = self.beside.is_alive().then(|| {
            self.bay(|bay| {
                bay.task.wake_by_ref();
                transaction(&mut bay.controller)
            })
        });
        world.maybe_deliver();
        result
    }

    fn route(self, cpu: usize, handler: Option<&'static dyn InterruptHandler>) -> Option<()> {
        self.beside.slot(|slot| {
            slot.handlers.remove(&(cpu, MESSAGE));
            slot.handlers.extend(handler.map(|handler| ((cpu, MESSAGE), handler)));
            Some(())
        })
    }
}

impl Clock for Drive {
    fn now(&self) -> Instant {
        self.beside.now()
    }

    fn wake_at(&self, deadline: Instant, waker: &Waker) {
        self.beside.wake_at(deadline, waker);
    }
}

// SAFETY: its memory is that of the card beside it.
unsafe impl Platform for Drive {
    type Mask = Mask;
    type Registers = Self;

    fn read_config(&self, offset: u16) -> u32 {
        self.access(|drive| if offset == COMMAND && drive.is_bus_master { BUS_MASTER } else { 0 }).unwrap_or(u32::MAX)
    }

    unsafe fn write_config(&self, offset: u16, value: u32) {
        assert_eq!(offset, COMMAND, "the NVMe model has no other word of configuration");
        self.access(|drive| drive.is_bus_master = value & BUS_MASTER != 0);
    }

    unsafe fn map_bar(&self, index: u8) -> Result<Self, PlatformError> {
        (index == 0).then_some(*self).ok_or(PlatformError::NoBar(index))
    }

    fn allocate(&self, wait: Wait, size: usize, align: usize) -> Result<DmaBlock, PlatformError> {
        self.beside.allocate(wait, size, align)
    }

    unsafe fn free(&self, wait: Wait, block: DmaBlock) {
        // SAFETY: the caller's promise.
        unsafe { self.beside.free(wait, block) }
    }

    fn attach_interrupt(
        &self,
        _: Wait,
        vector: u16,
        handler: &'static dyn InterruptHandler,
    ) -> Result<(), PlatformError> {
        self.route(0, Some(handler)).ok_or(PlatformError::NoVector(vector))
    }

    fn detach_interrupt(&self, _: Wait, _: u16) {
        self.route(0, None);
    }

    fn cpu_count(&self) -> usize {
        self.beside.cpu_count()
    }

    fn current_cpu(&self) -> usize {
        self.beside.current_cpu()
    }

    fn vector_count(&self) -> usize {
        MAX_CPUS
    }

    fn attach_cpu(
        &self,
        _: Wait,
        cpu: usize,
        _: bool,
        handler: &'static dyn InterruptHandler,
    ) -> Result<(), PlatformError> {
        self.route(cpu, Some(handler)).ok_or(PlatformError::NoCpu(cpu))
    }

    fn detach_cpus(&self, _: Wait) {
        (1..self.cpu_count()).for_each(|cpu| _ = self.route(cpu, None));
    }

    fn interrupt_cpu(&self, cpu: usize) {
        self.beside.machine().world.get().pending.raise(Raised { slot: self.beside.slot, cpu, data: MESSAGE });
    }

    fn entropy(&self) -> u64 {
        self.beside.entropy()
    }
}

impl Registers for Drive {
    fn size(&self) -> usize {
        BAR_SIZE
    }

    fn read32(&self, offset: usize) -> [u8; 4] {
        self.access(|drive| drive.read(offset)).unwrap_or([0xff; 4])
    }

    fn write32(&self, offset: usize, value: [u8; 4]) {
        let now = self.now();
        self.access(|drive| drive.write(now, offset, value));
    }

    fn write64(&self, offset: usize, _: [u8; 8]) {
        panic!("some NVMe controllers take no access of 64 bits, as at {offset:#x}");
    }
}
