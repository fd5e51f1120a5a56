//! A machine's DMA memory. No address is used twice, so a card that touches a freed block faults.
#![expect(unsafe_code, reason = "the card and the driver share this memory through raw pointers")]

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bareib_verbs::DmaAddr;
use bareib_verbs::platform::{DmaBlock, PAGE_SIZE, PlatformError};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::DmaFault;

/// Addresses start here, so that a driver which drops the upper half is caught.
const FIRST_ADDRESS: u64 = 0x12_0000_0000;
const DEFAULT_LIMIT: usize = 1 << 30;

/// A block inside a mapping of its own, which costs nothing until it is touched.
struct Block {
    mapping: *mut c_void,
    mapping_size: usize,
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: the pointers name a mapping that belongs to no thread.
unsafe impl Send for Block {}

impl Block {
    fn map(size: usize, align: usize) -> Option<Self> {
        let mapping_size = size.checked_add(align - PAGE_SIZE)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the system picks an unused place.
        let mapping = unsafe { mmap_anonymous(ptr::null_mut(), mapping_size, access, MapFlags::PRIVATE) }.ok()?;
        let start = NonNull::new(mapping.cast::<u8>().map_addr(|address| address.next_multiple_of(align)))?;
        Some(Self { mapping, mapping_size, start, size })
    }

    /// # Safety
    ///
    /// Nothing touches the block again.
    unsafe fn unmap(self) {
        // SAFETY: this is the whole of a mapping that `map` made.
        unsafe { munmap(self.mapping, self.mapping_size) }.expect("the mapping should exist");
    }
}

pub(super) struct Arena {
    blocks: BTreeMap<DmaAddr, Block>,
    /// What was live when the machine last lost power. Its old drivers still point there.
    abandoned: Vec<Block>,
    next_address: u64,
    pub limit: usize,
    /// How many allocations were asked for, and the number of the one that fails.
    pub requests: usize,
    pub doomed_request: Option<usize>,
}

impl Arena {
    pub fn live_blocks(&self) -> usize {
        self.blocks.len()
    }

    pub fn live_bytes(&self) -> usize {
        self.blocks.values().map(|block| block.size).sum()
    }

    pub fn allocate(&mut self, size: usize, align: usize) -> Result<DmaBlock, PlatformError> {
        assert!(size > 0 && size.is_multiple_of(PAGE_SIZE), "{size} bytes are not a number of pages");
        assert!(align.is_power_of_two() && align >= PAGE_SIZE, "{align} is not an alignment of pages");
        self.requests += 1;
        let granted =
            self.doomed_request != Some(self.requests) && size <= self.limit.saturating_sub(self.live_bytes());
        let block = granted.then(|| Block::map(size, align)).flatten().ok_or(PlatformError::OutOfMemory(size))?;
        // An odd multiple has just the alignment that was asked for, and leaves a gap before the block.
        let address = DmaAddr(self.next_address.next_multiple_of(2 * align as u64) + align as u64);
        self.next_address = address.0 + size as u64;
        let pointer = block.start;
        self.blocks.insert(address, block);
        Ok(DmaBlock { pointer, address, size, align })
    }

    /// # Safety
    ///
    /// The CPU does not touch the block again.
    pub unsafe fn free(&mut self, freed: &DmaBlock) {
        let block = self.blocks.remove(&freed.address).expect("a freed block should be live");
        assert!((block.start, block.size) == (freed.pointer, freed.size), "{freed:?} is not as it was allocated");
        // SAFETY: the caller vouches for the CPU, and no card can find it any more.
        unsafe { block.unmap() };
    }

    pub fn abandon(&mut self) {
        self.abandoned.extend(std::mem::take(&mut self.blocks).into_values());
    }

    fn locate(&self, address: DmaAddr, length: usize) -> Result<*mut u8, DmaFault> {
        let (start, block) = self.blocks.range(..=address).next_back().ok_or(DmaFault)?;
        let offset = (address.0 - start.0) as usize;
        let inside = offset.checked_add(length).is_some_and(|end| end <= block.size);
        inside.then(|| block.start.as_ptr().wrapping_add(offset)).ok_or(DmaFault)
    }
}

/// An arena that a machine shares with its cards.
#[derive(Clone)]
pub(super) struct Memory(Arc<Mutex<Arena>>);

impl Memory {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Arena {
            blocks: BTreeMap::new(),
            abandoned: Vec::new(),
            next_address: FIRST_ADDRESS,
            limit: DEFAULT_LIMIT,
            requests: 0,
            doomed_request: None,
        })))
    }

    pub fn arena(&self) -> MutexGuard<'_, Arena> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read(&self, address: DmaAddr, bytes: &mut [u8]) -> Result<(), DmaFault> {
        let arena = self.arena();
        // SAFETY: the range lies in a live block, which the lock keeps alive.
        unsafe { ptr::copy(arena.locate(address, bytes.len())?, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    pub fn write(&self, address: DmaAddr, bytes: &[u8]) -> Result<(), DmaFault> {
        let arena = self.arena();
        // SAFETY: as for `read`; and a driver holds no reference to what it has given its card.
        unsafe { ptr::copy(bytes.as_ptr(), arena.locate(address, bytes.len())?, bytes.len()) };
        Ok(())
    }

    /// # Safety
    ///
    /// The CPU touches none of the blocks again.
    pub unsafe fn release_all(&self) {
        let mut arena = self.arena();
        arena.abandon();
        for block in arena.abandoned.drain(..) {
            // SAFETY: the caller vouches for the CPU, and no card can find it any more.
            unsafe { block.unmap() };
        }
    }
}
