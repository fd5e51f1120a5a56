//! The controller state that tasks and interrupt handlers share.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use bareib_block::Bytes;
use bareib_platform::dma::Memory;
use bareib_platform::sync::{Lock, Masked, Padded, Signal};
use bareib_platform::time::Duration;
use bareib_platform::{Delivery, Interrupt, InterruptHandler, MAX_CPUS, PAGE_SIZE, Platform, PlatformError, Wait};
use spin::Once;

use crate::admin::AdminQueue;
use crate::function::Function;
use crate::io_queue::{IoQueue, QueueMode};
use crate::{Error, Health};

/// The MSI-X vector of the admin queue and of the first I/O queue.
const FIRST_VECTOR: u16 = 0;

pub struct Device<P: Platform> {
    pub function: Function<P>,
    pub admin_queue: Padded<Lock<P::Mask, AdminQueue<P::Registers>>>,
    /// Indexed by the CPU that handles the queue's interrupt. Only a prefix is initialized.
    pub io_queue_cells: [Once<Padded<IoQueue<P>>>; MAX_CPUS],
    pub health: Lock<P::Mask, Health>,
    /// The number of flushes submitted, on any queue.
    pub flush_count: Padded<AtomicU64>,
    /// Wakes the watchdog, and the tasks that wait for a state change.
    pub watchdog_signal: Signal<P::Mask>,
    /// [`ControllerConfig::timeout`](crate::ControllerConfig::timeout).
    pub timeout: Duration,
    pub identify_buffer: Bytes,
    uses_pin: AtomicBool,
}

impl<P: Platform> Device<P> {
    pub fn new(wait: Wait, platform: P, timeout: Duration) -> Result<Self, Error> {
        let function = Function::new(platform)?;
        Ok(Self {
            admin_queue: Padded(Lock::new(AdminQueue::new(wait, &function)?)),
            identify_buffer: Memory::new(wait, &function.platform, PAGE_SIZE)?.leak(),
            function,
            io_queue_cells: [const { Once::new() }; _],
            health: Lock::default(),
            flush_count: Padded::default(),
            watchdog_signal: Signal::new(),
            timeout,
            uses_pin: AtomicBool::new(false),
        })
    }

    pub fn io_queues(&self) -> impl Iterator<Item = &IoQueue<P>> + Clone {
        self.io_queue_cells.iter().map_while(|cell| Some(&cell.get()?.0))
    }

    pub fn set_queue_mode(&self, mode: QueueMode) {
        for queue in self.io_queues() {
            queue.state.lock().mode = mode;
        }
    }

    /// Whether no request is pending or submitted.
    pub fn is_idle(&self) -> bool {
        self.io_queues().all(|queue| queue.state.lock().requests.is_idle())
    }

    /// Attaches CPU 0's interrupt by the first of `deliveries` that the platform supports.
    pub fn attach_interrupt(&'static self, wait: Wait, deliveries: &[Delivery]) -> Result<Delivery, PlatformError> {
        let platform = &self.function.platform;
        let attached = deliveries.iter().copied().find(|delivery| match delivery {
            Delivery::Message => platform.attach_interrupt(wait, FIRST_VECTOR, self).is_ok(),
            Delivery::Pin => platform.attach_pin(wait, self).is_ok(),
            Delivery::Polling => true,
        });
        self.uses_pin.store(attached == Some(Delivery::Pin), Relaxed);
        attached.ok_or(PlatformError::NoVector(FIRST_VECTOR))
    }

    pub fn detach_interrupts(&self, wait: Wait) {
        self.function.platform.detach_interrupt(wait, FIRST_VECTOR);
        self.function.platform.detach_pin(wait);
        self.function.platform.detach_cpus(wait);
    }

    /// Runs every I/O queue's interrupt handler: on its own CPU, or on this one once interrupts have been detached.
    pub fn poll_io_queues(&self, _: Wait) {
        let is_attached = !self.health.lock().state.is_terminal();
        for queue in self.io_queues() {
            if is_attached && queue.cpu != 0 {
                self.function.platform.interrupt_cpu(queue.cpu.into());
                continue;
            }
            let _masked = Masked::<P::Mask>::new();
            #[expect(unsafe_code, reason = "replaces the system's interrupt entry")]
            // SAFETY: `_masked` keeps interrupts masked, and outlives the token.
            queue.interrupt(&unsafe { Interrupt::new() });
        }
    }
}

/// CPU 0's interrupt, which the admin queue shares with the first I/O queue.
impl<P: Platform> InterruptHandler for Device<P> {
    fn interrupt(&self, interrupt: &Interrupt) {
        // Admin commands are polled, but the pin stays asserted until the admin CQ is empty.
        if self.uses_pin.load(Relaxed) {
            self.admin_queue.lock().poll_completion();
        }
        if let Some(queue) = self.io_queue_cells[0].get() {
            queue.interrupt(interrupt);
        }
    }
}
