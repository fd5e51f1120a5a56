//! Memory that a card may read or write at any moment.

use core::marker::PhantomData;
use core::ptr::NonNull;

use volatile::VolatilePtr;

use crate::{DmaAddr, DmaBlock, PAGE_SIZE, Platform, PlatformError, Wait};

/// Allocates at least `size` bytes, in whole pages.
pub(super) fn allocate(
    wait: Wait,
    platform: &impl Platform,
    size: usize,
    align: usize,
) -> Result<DmaBlock, PlatformError> {
    let rounded = size.max(1).checked_next_multiple_of(PAGE_SIZE).filter(|size| *size <= isize::MAX as usize);
    platform.allocate(wait, rounded.ok_or(PlatformError::OutOfMemory(size))?, align)
}

/// Zeroed pages that are reached only through a [`MemoryView`]. Dropping them leaks them.
#[derive(Debug)]
pub struct Memory(DmaBlock);

impl Memory {
    /// Allocates at least `size` bytes.
    pub fn new(wait: Wait, platform: &impl Platform, size: usize) -> Result<Self, PlatformError> {
        allocate(wait, platform, size, PAGE_SIZE).map(Self)
    }

    /// Allocates at least `size` bytes at a multiple of `align`, a power of two.
    pub fn aligned(wait: Wait, platform: &impl Platform, size: usize, align: usize) -> Result<Self, PlatformError> {
        assert!(align.is_power_of_two());
        allocate(wait, platform, size, align.max(PAGE_SIZE)).map(Self)
    }

    /// All of it.
    #[inline]
    pub fn view(&self) -> MemoryView<'_> {
        MemoryView { pointer: self.0.pointer, address: self.0.address, len: self.0.size, borrows: PhantomData }
    }

    /// Keeps it for ever, so that any request of any card may name it.
    pub fn leak(self) -> MemoryView<'static> {
        // SAFETY: only `free` gives the memory back, and that takes the owner that ends here.
        unsafe { self.view().into_static() }
    }

    /// Gives the memory back.
    ///
    /// # Safety
    ///
    /// `platform` is the one that it came from. No card and no view that was made static will touch it again.
    pub unsafe fn free(self, wait: Wait, platform: &impl Platform) {
        // SAFETY: the caller's promise.
        unsafe { platform.free(wait, self.0) }
    }
}

/// Bytes that a card shares. Every access is a copy, never a reference.
///
/// An access outside the view panics, as it does on a slice. No copy is atomic: one that races the card or another
/// CPU may mix old and new bytes, so order those by a completion or a lock.
#[derive(Clone, Copy, Debug)]
pub struct MemoryView<'a> {
    pointer: NonNull<u8>,
    address: DmaAddr,
    len: usize,
    borrows: PhantomData<&'a Memory>,
}

// SAFETY: the bytes lie outside every Rust allocation's invariants and are only ever copied.
unsafe impl Send for MemoryView<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for MemoryView<'_> {}

impl<'a> MemoryView<'a> {
    /// The same view, no longer tied to its owner.
    ///
    /// # Safety
    ///
    /// Neither it nor a request that names it is used after the memory has been freed.
    pub unsafe fn into_static(self) -> MemoryView<'static> {
        MemoryView { pointer: self.pointer, address: self.address, len: self.len, borrows: PhantomData }
    }

    /// Where a card finds the first byte.
    #[inline]
    pub fn address(self) -> DmaAddr {
        self.address
    }

    /// Its size in bytes.
    #[inline]
    pub fn size(self) -> usize {
        self.len
    }

    /// The `len` bytes from `offset`.
    #[inline(always)]
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(len <= self.len && offset <= self.len - len, "access outside shared memory");
        // SAFETY: the range lies inside the view.
        Self { pointer: unsafe { self.pointer.add(offset) }, address: self.address.plus(offset), len, ..self }
    }

    #[inline(always)]
    fn cell<T: Copy>(self, offset: usize) -> VolatilePtr<'a, T> {
        let pointer = self.part(offset, size_of::<T>()).pointer.cast::<T>();
        assert!(pointer.is_aligned(), "misaligned access to shared memory");
        // SAFETY: the place is in bounds and aligned, and only integers are put in or taken out.
        unsafe { VolatilePtr::new(pointer) }
    }

    /// Reads an aligned word in one access.
    #[inline(always)]
    pub fn read32(self, offset: usize) -> [u8; 4] {
        self.cell::<u32>(offset).read().to_ne_bytes()
    }

    /// Writes an aligned word in one access.
    #[inline(always)]
    pub fn write32(self, offset: usize, bytes: [u8; 4]) {
        self.cell(offset).write(u32::from_ne_bytes(bytes));
    }

    /// Writes an aligned double word in one access.
    #[inline(always)]
    pub fn write64(self, offset: usize, bytes: [u8; 8]) {
        self.cell(offset).write(u64::from_ne_bytes(bytes));
    }

    /// How many of `len` bytes from `offset` come before the first aligned double word.
    #[inline(always)]
    fn unaligned(self, offset: usize, len: usize) -> usize {
        (self.pointer.addr().get().wrapping_add(offset).wrapping_neg() % 8).min(len)
    }

    /// Copies bytes out.
    pub fn read(self, offset: usize, into: &mut [u8]) {
        let from = self.part(offset, into.len());
        let (head, rest) = into.split_at_mut(from.unaligned(0, into.len()));
        let (words, tail) = rest.as_chunks_mut::<8>();
        let (words_at, tail_at) = (head.len(), from.len - tail.len());
        head.iter_mut().enumerate().for_each(|(n, byte)| *byte = from.cell(n).read());
        words
            .iter_mut()
            .enumerate()
            .for_each(|(n, word)| *word = from.cell::<u64>(words_at + n * 8).read().to_ne_bytes());
        tail.iter_mut().enumerate().for_each(|(n, byte)| *byte = from.cell(tail_at + n).read());
    }

    /// Copies bytes in.
    pub fn write(self, offset: usize, bytes: &[u8]) {
        let into = self.part(offset, bytes.len());
        let (head, rest) = bytes.split_at(into.unaligned(0, bytes.len()));
        let (words, tail) = rest.as_chunks::<8>();
        head.iter().enumerate().for_each(|(n, byte)| into.cell(n).write(*byte));
        words.iter().enumerate().for_each(|(n, word)| into.write64(head.len() + n * 8, *word));
        tail.iter().enumerate().for_each(|(n, byte)| into.cell(into.len - tail.len() + n).write(*byte));
    }

    /// The first `len` bytes, and the rest.
    #[inline(always)]
    pub fn split(self, len: usize) -> (Self, Self) {
        (self.part(0, len), self.part(len, self.len - len))
    }

    /// Copies `N` bytes out, from any place, by double words as far as they go.
    #[inline(always)]
    pub fn load<const N: usize>(self, offset: usize) -> [u8; N] {
        #[derive(Clone, Copy)]
        #[repr(C, packed)]
        struct Unaligned(u64);

        let (from, mut bytes, mut done) = (self.part(offset, N), [0; N], 0);
        while N - done >= 8 {
            bytes[done..done + 8].copy_from_slice(&{ from.cell::<Unaligned>(done).read().0 }.to_ne_bytes());
            done += 8;
        }
        while done < N {
            bytes[done] = from.cell(done).read();
            done += 1;
        }
        bytes
    }

    /// Copies all of `from` to the start of this view.
    #[inline]
    pub fn copy_from(self, from: MemoryView<'_>) {
        // SAFETY: both ranges are in bounds, and no reference covers either.
        unsafe { self.part(0, from.len).pointer.copy_from(from.pointer, from.len) }
    }

    /// Sets every byte to zero.
    pub fn clear(self) {
        // SAFETY: the range is the view, which no reference covers.
        unsafe { self.pointer.write_bytes(0, self.len) }
    }

    /// Where the CPU finds the first byte.
    #[inline]
    pub fn as_ptr(self) -> NonNull<u8> {
        self.pointer
    }
}
