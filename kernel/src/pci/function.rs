//! A claimed function: the platform that a driver stands on.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;
use core::task::Waker;

use bareib_platform::time::{Clock, Instant};
use bareib_platform::{DmaAddr, DmaBlock, InterruptHandler, MAX_CPUS, Platform, PlatformError, Wait};
use pci_types::capability::{MsixCapability, PciCapability};
use pci_types::{CommandRegister, EndpointHeader, MAX_BARS, PciAddress, PciHeader};

use super::bars::{self, MemoryBar};
use super::config::Config;
use super::msix::MsixEntry;
use super::{Mmio, pins};
use crate::interrupts::{self, Source, apic};
use crate::memory::{self, Access};
use crate::{Lock, Mask, SystemClock, cpu_count, cpus, current_cpu, in_interrupt};

const MAX_CLAIMS: usize = 32;
/// No more fit in configuration space, so a longer list is a loop.
const MAX_CAPABILITIES: usize = 48;

/// No claim ever moves, so a crash in the midst of a change hides no other.
pub(super) static CLAIMS: Lock<[Option<PciAddress>; MAX_CLAIMS]> = Lock::new([None; _]);

/// Why a function cannot be claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClaimError {
    /// Another driver has it.
    #[error("PCI function {0} is already claimed")]
    Busy(PciAddress),
    /// The table of claims is full.
    #[error("at most {MAX_CLAIMS} PCI functions can be claimed at once")]
    TooMany,
}

/// A PCI function that one driver has to itself. Memory decoding and bus mastering are the driver's to enable.
///
/// Dropping it stops its DMA and its interrupts. Only a task may do that: in a handler it panics.
#[derive(Debug)]
pub struct Function {
    config: Config,
    /// Found at the claim, since a bridge that has been reset no longer says where it leads.
    bridge: Option<Config>,
    bars: [Option<MemoryBar>; MAX_BARS],
    /// Its vector on each further CPU, or 0.
    cpu_vectors: [AtomicU8; MAX_CPUS],
}

impl Function {
    pub(super) fn claim(config: Config, bridge: Option<Config>) -> Result<Self, ClaimError> {
        let mut claims = CLAIMS.lock();
        if claims.contains(&Some(config.address)) {
            return Err(ClaimError::Busy(config.address));
        }
        *claims.iter_mut().find(|claim| claim.is_none()).ok_or(ClaimError::TooMany)? = Some(config.address);
        drop(claims);
        Ok(Self { config, bridge, bars: bars::probe(config), cpu_vectors: Default::default() })
    }

    /// Where it is.
    pub fn address(&self) -> PciAddress {
        self.config.address
    }

    /// The addresses of a memory BAR, if it has been given any.
    pub fn bar_range(&self, index: u8) -> Option<Range<u64>> {
        (*self.bars.get(usize::from(index))?)?.range()
    }

    fn bar(&self, index: u8) -> Option<Mmio> {
        let bar = (*self.bars.get(usize::from(index))?)?;
        memory::map(bar.range()?, Access::Device).ok()?;
        // SAFETY: it has just been mapped, and nothing is ever unmapped.
        Some(unsafe { Mmio::new(NonNull::new(bar.address as *mut u8)?, bar.size as usize) })
    }

    fn msix_capability(&self) -> Option<MsixCapability> {
        let header = EndpointHeader::from_header(PciHeader::new(self.address()), self.config)?;
        header.capabilities(self.config).take(MAX_CAPABILITIES).find_map(|capability| match capability {
            PciCapability::MsiX(msix) => Some(msix),
            _ => None,
        })
    }

    /// The capability and one entry of its table, if that entry exists and can be reached now.
    fn msix(&self, vector: u16) -> Option<(MsixCapability, MsixEntry)> {
        let msix = self.msix_capability()?;
        let entry = MsixEntry::new(self.bar(msix.table_bar())?, msix.table_offset() as usize, vector)?;
        let decoded = self.config.command().contains(CommandRegister::MEMORY_ENABLE);
        (vector < msix.table_size() && decoded).then_some((msix, entry))
    }

    /// Leads one of the function's vectors to `handler` on `cpu`, and gives the vector that it has there.
    fn route(&self, vector: u16, cpu: usize, handler: &'static dyn InterruptHandler) -> Option<u8> {
        let (mut msix, entry) = self.msix(vector)?;
        let address = apic::message_address(cpus::apic_id(cpu)?);
        // Some devices ignore their table until MSI-X is enabled. The mask keeps stale entries quiet.
        msix.set_function_mask(true, self.config);
        msix.set_enabled(true, self.config);
        entry.set_masked(true);
        let routed = interrupts::attach(cpu, Source::Msix(self.address(), vector), handler).inspect(|&cpu_vector| {
            entry.aim(address, cpu_vector);
            entry.set_masked(false);
        });
        msix.set_function_mask(false, self.config);
        routed
    }

    fn mask(&self, vector: u16) {
        if let Some((_, entry)) = self.msix(vector) {
            entry.set_masked(true);
        }
    }

    /// Frees all the vectors that it has on `cpu`.
    fn release(&self, cpu: usize) {
        self.cpu_vectors[cpu].store(0, Relaxed);
        interrupts::detach(cpu, |source| match source {
            Source::Msix(owner, vector) if owner == self.address() => {
                self.mask(vector);
                true
            }
            _ => source == Source::Relay(self.address()),
        });
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // It waits for every running handler, which would include the caller.
        assert!(!in_interrupt(), "an interrupt handler has dropped a PCI function");
        self.config.stop_dma();
        (0..cpu_count()).for_each(|cpu| self.release(cpu));
        pins::detach(self.config);
        CLAIMS.lock().iter_mut().for_each(|claim| _ = claim.take_if(|claim| *claim == self.address()));
    }
}

impl Clock for Function {
    #[inline]
    fn now(&self) -> Instant {
        SystemClock.now()
    }

    fn wake_at(&self, deadline: Instant, waker: &Waker) {
        SystemClock.wake_at(deadline, waker);
    }
}

// SAFETY: blocks are zeroed RAM from the arena, which x86 keeps coherent and every function reaches
// at the CPU's address. The table of claims lets one `Function` exist for each function.
unsafe impl Platform for Function {
    type Mask = Mask;
    type Registers = Mmio;

    fn read_config(&self, offset: u16) -> u32 {
        self.config.get(offset)
    }

    unsafe fn write_config(&self, offset: u16, value: u32) {
        // SAFETY: the caller's promise.
        unsafe { self.config.set(offset, value) }
    }

    fn read_bridge_config(&self, offset: u16) -> Option<u32> {
        self.bridge.map(|bridge| bridge.get(offset))
    }

    unsafe fn write_bridge_config(&self, offset: u16, value: u32) {
        if let Some(bridge) = self.bridge {
            // SAFETY: the caller's promise.
            unsafe { bridge.set(offset, value) }
        }
    }

    unsafe fn map_bar(&self, index: u8) -> Result<Mmio, PlatformError> {
        self.bar(index).ok_or(PlatformError::NoBar(index))
    }

    fn allocate(&self, _: Wait, size: usize, align: usize) -> Result<DmaBlock, PlatformError> {
        let pointer = Layout::from_size_align(size, align).ok().and_then(|layout| memory::allocate_zeroed(layout).ok());
        let pointer = pointer.ok_or(PlatformError::OutOfMemory(size))?;
        Ok(DmaBlock { pointer, address: DmaAddr(pointer.as_ptr() as u64), size, align })
    }

    unsafe fn free(&self, _: Wait, block: DmaBlock) {
        // SAFETY: the block came from `allocate`, which made this layout.
        unsafe { memory::free(block.pointer, Layout::from_size_align_unchecked(block.size, block.align)) }
    }

    fn attach_interrupt(
        &self,
        _: Wait,
        vector: u16,
        handler: &'static dyn InterruptHandler,
    ) -> Result<(), PlatformError> {
        self.route(vector, 0, handler).map(drop).ok_or(PlatformError::NoVector(vector))
    }

    fn detach_interrupt(&self, _: Wait, vector: u16) {
        self.mask(vector);
        interrupts::detach(0, |source| source == Source::Msix(self.address(), vector));
    }

    fn attach_pin(&self, _: Wait, handler: &'static dyn InterruptHandler) -> Result<(), PlatformError> {
        pins::attach(self.config, handler).ok_or(PlatformError::NoPin)?;
        // While MSI-X is enabled the pin is silent, even if no vector is routed.
        if let Some(mut msix) = self.msix_capability().filter(|msix| msix.enabled(self.config)) {
            msix.set_enabled(false, self.config);
        }
        Ok(())
    }

    fn detach_pin(&self, _: Wait) {
        pins::detach(self.config);
    }

    #[inline]
    fn cpu_count(&self) -> usize {
        cpu_count()
    }

    #[inline]
    fn current_cpu(&self) -> usize {
        current_cpu()
    }

    fn vector_count(&self) -> usize {
        self.msix(0).map_or(0, |(msix, _)| msix.table_size().into())
    }

    fn attach_cpu(
        &self,
        _: Wait,
        cpu: usize,
        by_message: bool,
        handler: &'static dyn InterruptHandler,
    ) -> Result<(), PlatformError> {
        if !(1..cpu_count()).contains(&cpu) {
            return Err(PlatformError::NoCpu(cpu));
        }
        self.release(cpu);
        let vector = if by_message {
            self.route(cpu as u16, cpu, handler).ok_or(PlatformError::NoVector(cpu as u16))
        } else {
            interrupts::attach(cpu, Source::Relay(self.address()), handler).ok_or(PlatformError::NoCpu(cpu))
        };
        vector.map(|vector| self.cpu_vectors[cpu].store(vector, Relaxed))
    }

    fn detach_cpus(&self, _: Wait) {
        (1..cpu_count()).for_each(|cpu| self.release(cpu));
    }

    fn interrupt_cpu(&self, cpu: usize) {
        if let Some(vector @ 1..) = self.cpu_vectors.get(cpu).map(|vector| vector.load(Relaxed)) {
            cpus::interrupt(cpu, vector);
        }
    }

    fn entropy(&self) -> u64 {
        crate::entropy()
    }
}
