//! What the stack needs from the system beneath it: one PCI function, DMA memory, interrupts and time.
#![expect(unsafe_code, reason = "the contract with the system is unsafe to implement")]

use core::ptr::NonNull;

use crate::sync::InterruptMask;
use crate::time::Clock;
use crate::{DmaAddr, Interrupt, Wait};

/// The size of a page as the cards count it, and the least alignment of DMA memory.
pub const PAGE_SIZE: usize = 4096;
/// The most CPUs that take interrupts.
pub const MAX_CPUS: usize = 8;

/// Why the system refused a driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlatformError {
    /// No block of that size and alignment is free.
    #[error("out of DMA memory: no free block of {0} bytes")]
    OutOfMemory(usize),
    /// The BAR is absent, has no address or cannot be mapped.
    #[error("BAR {0} cannot be mapped")]
    NoBar(u8),
    /// The function lacks that MSI-X vector, or the system has no room for it.
    #[error("MSI-X vector {0} cannot be routed")]
    NoVector(u16),
    /// The system has no such CPU, or no room for another interrupt on it.
    #[error("no interrupt can be routed to CPU {0}")]
    NoCpu(usize),
    /// The system does not know where the function's interrupt pin leads.
    #[error("the interrupt pin cannot be routed")]
    NoPin,
}

/// Contiguous memory that a card can reach. Dropping it leaks the memory, which is always safe.
#[derive(Debug)]
pub struct DmaBlock {
    /// Where the CPU finds it.
    pub pointer: NonNull<u8>,
    /// Where a card finds it.
    pub address: DmaAddr,
    /// The size that was asked for.
    pub size: usize,
    /// The alignment that was asked for.
    pub align: usize,
}

// SAFETY: a block only names memory; every access goes through `pointer`, which is unsafe.
unsafe impl Send for DmaBlock {}
// SAFETY: as for `Send`.
unsafe impl Sync for DmaBlock {}

/// A mapped BAR. Offsets count bytes from its start, and one outside it panics.
///
/// Values are the bytes in bus order. A write reaches the card after every earlier write to
/// DMA memory or to a register, and is never merged with another.
pub trait Registers: Copy + Send + Sync + 'static {
    /// The size of the BAR in bytes.
    fn size(&self) -> usize;
    /// Reads four bytes in one access.
    fn read32(&self, offset: usize) -> [u8; 4];
    /// Writes four bytes in one access.
    fn write32(&self, offset: usize, value: [u8; 4]);
    /// Writes eight bytes in one access.
    fn write64(&self, offset: usize, value: [u8; 8]);

    /// Has the card see every earlier write to DMA memory before any later one.
    ///
    /// It parts a send request from the word that hands it over, since the card reads ahead of its doorbell.
    #[inline(always)]
    fn order_writes(&self) {
        core::sync::atomic::fence(core::sync::atomic::Ordering::Release);
    }
}

/// What the system calls when a vector fires.
pub trait InterruptHandler: Sync {
    /// Services the interrupt.
    fn interrupt(&self, interrupt: &Interrupt);
}

/// One PCI function, and the services of the system that it sits in.
///
/// # Safety
///
/// - A block from [`allocate`](Self::allocate) is zeroed, cache-coherent and used by nothing else.
///   Its `address` reaches the same bytes from every function of the machine.
/// - Only the holder of this value programs the function.
pub unsafe trait Platform: Clock + Send + Sync + 'static {
    /// How this system masks interrupts.
    type Mask: InterruptMask;
    /// A mapped BAR.
    type Registers: Registers;

    /// Reads the word of configuration space at `offset`, a multiple of 4.
    fn read_config(&self, offset: u16) -> u32;

    /// Writes the word of configuration space at `offset`, a multiple of 4.
    ///
    /// # Safety
    ///
    /// The function must not end up decoding addresses that it was not given.
    unsafe fn write_config(&self, offset: u16, value: u32);

    /// Reads a word of the PCI bridge that the function lies directly behind, if there is one.
    ///
    /// Only Tavor needs it: its reset clears its own bridge, and it does not answer until that is restored.
    fn read_bridge_config(&self, _offset: u16) -> Option<u32> {
        None
    }

    /// Writes a word of that bridge.
    ///
    /// # Safety
    ///
    /// The bridge must not end up forwarding addresses or buses that it was not given.
    unsafe fn write_bridge_config(&self, _offset: u16, _value: u32) {}

    /// Maps a memory BAR, uncached and for good. Mapping it again costs nothing.
    ///
    /// # Safety
    ///
    /// Through its registers the card can write anywhere. The caller points it only at blocks
    /// that it has allocated.
    unsafe fn map_bar(&self, index: u8) -> Result<Self::Registers, PlatformError>;

    /// Allocates `size` bytes whose two addresses are multiples of `align`.
    ///
    /// `size` is a multiple of [`PAGE_SIZE`]; `align` is a power of two, no smaller than a page.
    fn allocate(&self, wait: Wait, size: usize, align: usize) -> Result<DmaBlock, PlatformError>;

    /// Gives a block back.
    ///
    /// # Safety
    ///
    /// It came from [`allocate`](Self::allocate), and neither CPU nor card will touch it again.
    unsafe fn free(&self, wait: Wait, block: DmaBlock);

    /// Enables MSI-X and routes one vector to `handler`, on CPU 0. A reset of the card undoes the routing.
    fn attach_interrupt(
        &self,
        wait: Wait,
        vector: u16,
        handler: &'static dyn InterruptHandler,
    ) -> Result<(), PlatformError>;

    /// Masks a vector and forgets its handler.
    fn detach_interrupt(&self, wait: Wait, vector: u16);

    /// Enables the function's pin and disables MSI-X. Calls `handler` while the line is asserted, by it or by another.
    fn attach_pin(&self, _: Wait, _handler: &'static dyn InterruptHandler) -> Result<(), PlatformError> {
        Err(PlatformError::NoPin)
    }

    /// Disables the pin and forgets its handler.
    fn detach_pin(&self, _: Wait) {}

    /// How many CPUs take interrupts, from 1 to [`MAX_CPUS`]. It never changes. Tasks run on CPU 0.
    ///
    /// A system with one CPU needs none of the next five methods either.
    fn cpu_count(&self) -> usize {
        1
    }

    /// The CPU that the caller runs on.
    fn current_cpu(&self) -> usize {
        0
    }

    /// How many MSI-X vectors the function has.
    fn vector_count(&self) -> usize {
        1
    }

    /// Gives the function an interrupt on a `cpu` other than 0, which leads to `handler`.
    ///
    /// [`interrupt_cpu`](Self::interrupt_cpu) raises it. If it is `by_message`, so does the MSI-X vector with that
    /// CPU's number.
    fn attach_cpu(
        &self,
        _: Wait,
        cpu: usize,
        _by_message: bool,
        _handler: &'static dyn InterruptHandler,
    ) -> Result<(), PlatformError> {
        Err(PlatformError::NoCpu(cpu))
    }

    /// Undoes every [`attach_cpu`](Self::attach_cpu). None of those handlers is running afterwards.
    fn detach_cpus(&self, _: Wait) {}

    /// Raises the function's interrupt on `cpu`, from any context. Its handler sees all earlier writes.
    fn interrupt_cpu(&self, _cpu: usize) {}

    /// A number that differs from call to call and from boot to boot. It need not be secret.
    fn entropy(&self) -> u64;
}
