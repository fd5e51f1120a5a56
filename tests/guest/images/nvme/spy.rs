//! A PCI function that counts what the driver does, and can lose or falsify it. Offsets are the test's own, so that it
//! shares no mistake with the driver.
#![expect(unsafe_code, reason = "wraps a platform")]

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use core::task::Waker;

use bareib_kernel::Mask;
use bareib_kernel::pci::{Function, Mmio};
use bareib_verbs::Wait;
use bareib_verbs::platform::{DmaBlock, InterruptHandler, Platform, PlatformError, Registers};
use bareib_verbs::time::{Clock, Instant};

const CAPABILITIES: usize = 0;
const STATUS: usize = 0x1c;
/// That of the first I/O queue. The others follow, 8 bytes apart.
const IO_SUBMISSION_DOORBELL: usize = 0x1008;
/// The size of QEMU's I/O queues, by which their memory is known, and where the completions start in it.
const IO_QUEUES: usize = 1024 * 80;
const COMPLETIONS: usize = 1024 * 64;
pub const READY: u32 = 1;
pub const FATAL: u32 = 2;

pub static READS: AtomicU32 = AtomicU32::new(0);
pub static DOORBELLS: AtomicU32 = AtomicU32::new(0);
/// How many of the next submission doorbells get lost.
pub static DOORBELLS_TO_LOSE: AtomicU32 = AtomicU32::new(0);
/// Bits that the status shows until the controller has been reset, or for ever if `STUCK`.
pub static FALSE_STATUS: AtomicU32 = AtomicU32::new(0);
pub static STUCK: AtomicBool = AtomicBool::new(false);
static QUEUES: AtomicUsize = AtomicUsize::new(0);

/// An entry of the I/O submission queue.
pub fn submission(index: usize) -> [u8; 64] {
    // SAFETY: the queue is never freed, and the tests stay inside it.
    unsafe { (QUEUES.load(Relaxed) as *const [u8; 64]).add(index).read_volatile() }
}

/// Writes a success of command `id` into the I/O completion queue, on its first pass.
pub fn forge_completion(index: usize, id: u16) {
    let entry = [0, 0, 1 << 16, 1 << 16 | u32::from(id)];
    // SAFETY: as for `submission`.
    unsafe { ((QUEUES.load(Relaxed) + COMPLETIONS) as *mut [u32; 4]).add(index).write_volatile(entry) }
}

pub struct Spy(pub Function);

#[derive(Clone, Copy)]
pub struct SpiedRegisters(Mmio);

impl Registers for SpiedRegisters {
    fn size(&self) -> usize {
        self.0.size()
    }

    fn read32(&self, offset: usize) -> [u8; 4] {
        READS.fetch_add(1, Relaxed);
        let value = u32::from_le_bytes(self.0.read32(offset));
        if offset == STATUS && value & READY == 0 && !STUCK.load(Relaxed) {
            FALSE_STATUS.store(0, Relaxed);
        }
        match offset {
            STATUS => value | FALSE_STATUS.load(Relaxed),
            // QEMU asks for 7.5 s to reset in, and needs none.
            CAPABILITIES => value & 0x00ff_ffff,
            _ => value,
        }
        .to_le_bytes()
    }

    fn write32(&self, offset: usize, value: [u8; 4]) {
        if offset >= IO_SUBMISSION_DOORBELL && offset.is_multiple_of(8) {
            DOORBELLS.fetch_add(1, Relaxed);
            if DOORBELLS_TO_LOSE.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
                return;
            }
        }
        self.0.write32(offset, value);
    }

    fn write64(&self, offset: usize, value: [u8; 8]) {
        self.0.write64(offset, value);
    }
}

impl Clock for Spy {
    fn now(&self) -> Instant {
        self.0.now()
    }

    fn wake_at(&self, deadline: Instant, waker: &Waker) {
        self.0.wake_at(deadline, waker);
    }
}

// SAFETY: every promise is the inner function's.
unsafe impl Platform for Spy {
    type Mask = Mask;
    type Registers = SpiedRegisters;

    fn read_config(&self, offset: u16) -> u32 {
        self.0.read_config(offset)
    }

    unsafe fn write_config(&self, offset: u16, value: u32) {
        // SAFETY: the caller's promise.
        unsafe { self.0.write_config(offset, value) }
    }

    unsafe fn map_bar(&self, index: u8) -> Result<SpiedRegisters, PlatformError> {
        // SAFETY: the caller's promise.
        unsafe { self.0.map_bar(index) }.map(SpiedRegisters)
    }

    fn allocate(&self, wait: Wait, size: usize, align: usize) -> Result<DmaBlock, PlatformError> {
        let block = self.0.allocate(wait, size, align)?;
        if size == IO_QUEUES {
            QUEUES.store(block.pointer.as_ptr() as usize, Relaxed);
        }
        Ok(block)
    }

    unsafe fn free(&self, wait: Wait, block: DmaBlock) {
        // SAFETY: the caller's promise.
        unsafe { self.0.free(wait, block) }
    }

    fn attach_interrupt(
        &self,
        wait: Wait,
        vector: u16,
        handler: &'static dyn InterruptHandler,
    ) -> Result<(), PlatformError> {
        self.0.attach_interrupt(wait, vector, handler)
    }

    fn detach_interrupt(&self, wait: Wait, vector: u16) {
        self.0.detach_interrupt(wait, vector);
    }

    fn attach_pin(&self, wait: Wait, handler: &'static dyn InterruptHandler) -> Result<(), PlatformError> {
        self.0.attach_pin(wait, handler)
    }

    fn detach_pin(&self, wait: Wait) {
        self.0.detach_pin(wait);
    }

    fn cpu_count(&self) -> usize {
        self.0.cpu_count()
    }

    fn current_cpu(&self) -> usize {
        self.0.current_cpu()
    }

    fn vector_count(&self) -> usize {
        self.0.vector_count()
    }

    fn attach_cpu(
        &self,
        wait: Wait,
        cpu: usize,
        by_message: bool,
        handler: &'static dyn InterruptHandler,
    ) -> Result<(), PlatformError> {
        self.0.attach_cpu(wait, cpu, by_message, handler)
    }

    fn detach_cpus(&self, wait: Wait) {
        self.0.detach_cpus(wait);
    }

    fn interrupt_cpu(&self, cpu: usize) {
        self.0.interrupt_cpu(cpu);
    }

    fn entropy(&self) -> u64 {
        self.0.entropy()
    }
}
