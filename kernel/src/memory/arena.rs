//! Free RAM, from which come DMA blocks, page tables and the optional heap.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr::{self, NonNull};

use heapless::Vec;
use linked_list_allocator::Heap as Region;

use crate::ranges::{MAX_RANGES, size};
use crate::{Lock, in_interrupt};

/// No free block is large enough.
#[derive(Debug, thiserror::Error)]
#[error("out of memory")]
pub(crate) struct OutOfMemory;

/// What is free, and how often memory has been asked for since boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes of RAM that are free.
    pub free: usize,
    /// Requests of every kind: DMA blocks, page tables and the [`Heap`].
    pub allocations: u64,
    /// Those of them that an interrupt handler made.
    pub allocations_in_interrupts: u64,
}

struct Arena {
    /// One more than the memory map has, because its range across 4 GiB comes in two parts.
    regions: Vec<Region, { MAX_RANGES + 1 }>,
    allocations: u64,
    allocations_in_interrupts: u64,
}

static ARENA: Lock<Arena> = Lock::new(Arena { regions: Vec::new(), allocations: 0, allocations_in_interrupts: 0 });

/// The state of memory now.
pub fn usage() -> Usage {
    let Arena { ref regions, allocations, allocations_in_interrupts } = *ARENA.lock();
    Usage { free: regions.iter().map(Region::free).sum(), allocations, allocations_in_interrupts }
}

/// Adds whole pages, which are mapped and belong to nobody.
pub(super) unsafe fn add(pages: Range<u64>) {
    if !pages.is_empty() {
        // SAFETY: the caller's promise.
        let region = unsafe { Region::new(pages.start as *mut u8, size(&pages) as usize) };
        assert!(ARENA.lock().regions.push(region).is_ok(), "the arena has room for the whole memory map");
    }
}

fn allocate(layout: Layout) -> Result<NonNull<u8>, OutOfMemory> {
    let mut arena = ARENA.lock();
    arena.allocations += 1;
    arena.allocations_in_interrupts += u64::from(in_interrupt());
    arena.regions.iter_mut().find_map(|region| region.allocate_first_fit(layout).ok()).ok_or(OutOfMemory)
}

pub(crate) fn allocate_zeroed(layout: Layout) -> Result<NonNull<u8>, OutOfMemory> {
    let block = allocate(layout)?;
    // SAFETY: the block is ours and of that size.
    unsafe { block.write_bytes(0, layout.size()) };
    Ok(block)
}

/// Takes back a block that was allocated with `layout` and is no longer used.
pub(crate) unsafe fn free(block: NonNull<u8>, layout: Layout) {
    let mut arena = ARENA.lock();
    let region = arena.regions.iter_mut().find(|region| (region.bottom()..region.top()).contains(&block.as_ptr()));
    // SAFETY: the caller's promise.
    unsafe { region.expect("a freed block lies in the arena").deallocate(block, layout) }
}

/// A global allocator, for an image that wants `alloc` while it starts. It shares RAM with DMA blocks.
///
/// ```no_run
/// #[global_allocator]
/// static HEAP: bareib_kernel::memory::Heap = bareib_kernel::memory::Heap;
/// ```
#[derive(Debug)]
pub struct Heap;

// SAFETY: the arena hands out separate blocks of the given layout.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        allocate(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `alloc`, so it is not null.
        unsafe { free(NonNull::new_unchecked(block), layout) }
    }
}
