//! Access to a mapped BAR.

use core::ptr::NonNull;
use core::sync::atomic::{Ordering, compiler_fence};

use bareib_platform::Registers;
use volatile::VolatilePtr;

/// A mapped BAR. An access that is outside it or not aligned panics.
#[derive(Clone, Copy, Debug)]
pub struct Mmio {
    base: NonNull<u8>,
    size: usize,
}

// SAFETY: device memory is reached only by single volatile accesses, which any CPU may make.
unsafe impl Send for Mmio {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mmio {}

impl Mmio {
    /// The BAR at `base`, which is mapped for good. Like every BAR, it is aligned to its size of 16 or more.
    pub(super) unsafe fn new(base: NonNull<u8>, size: usize) -> Self {
        Self { base, size }
    }

    #[inline(always)]
    fn register<T>(&self, offset: usize) -> VolatilePtr<'_, T> {
        assert!(offset < self.size && offset.is_multiple_of(size_of::<T>()), "no such register in the BAR");
        // SAFETY: an aligned register that starts inside the BAR also ends there.
        unsafe { VolatilePtr::new(self.base.add(offset).cast()) }
    }
}

// The CPU keeps uncached accesses in order with all others, so only the compiler needs a fence.
impl Registers for Mmio {
    fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    fn read32(&self, offset: usize) -> [u8; 4] {
        let value: u32 = self.register(offset).read();
        compiler_fence(Ordering::Acquire);
        value.to_ne_bytes()
    }

    #[inline(always)]
    fn write32(&self, offset: usize, value: [u8; 4]) {
        compiler_fence(Ordering::Release);
        self.register(offset).write(u32::from_ne_bytes(value));
    }

    #[inline(always)]
    fn write64(&self, offset: usize, value: [u8; 8]) {
        compiler_fence(Ordering::Release);
        self.register(offset).write(u64::from_ne_bytes(value));
    }
}
