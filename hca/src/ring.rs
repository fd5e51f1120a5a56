//! A queue's entries in shared memory, checked once so that the data path need not.
#![expect(unsafe_code, reason = "ring access")]

use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::{Ordering, fence};

use bareib_verbs::raw::MemoryView;
use volatile::VolatilePtr;

/// The least size and alignment of an entry.
const UNIT: usize = 16;

/// A power of two of entries, each a power of two of bytes, and no fewer than `LEAST`.
///
/// An access within those first bytes needs no check at run time.
#[derive(Clone, Copy)]
pub struct Ring<const LEAST: usize = UNIT> {
    memory: MemoryView<'static>,
    stride: usize,
    /// How many bytes of each entry can be reached.
    entry_size: usize,
    entries: u32,
    mask: u32,
}

impl<const LEAST: usize> Ring<LEAST> {
    /// The ring at the start of `memory`.
    pub fn new(memory: MemoryView<'static>, log_entries: u8, log_stride: u8) -> Self {
        Self::of_tails(memory, log_entries, log_stride, 1 << log_stride)
    }

    /// The same, if only the last `size` bytes of each entry count.
    pub(crate) fn of_tails(memory: MemoryView<'static>, log_entries: u8, log_stride: u8, size: usize) -> Self {
        let (entries, stride) = (1u32 << log_entries, 1usize << log_stride);
        assert!((UNIT.max(LEAST)..=stride).contains(&size));
        let memory = memory.part(stride - size, (entries as usize).saturating_mul(stride) - (stride - size));
        assert!(memory.as_ptr().addr().get().is_multiple_of(UNIT));
        Self { memory, stride, entry_size: size, entries, mask: entries - 1 }
    }

    /// How many entries it has.
    #[inline(always)]
    pub fn entries(&self) -> u32 {
        self.entries
    }

    /// Which entry `sequence` falls on.
    #[inline(always)]
    pub fn index(&self, sequence: u32) -> u32 {
        sequence & self.mask
    }

    /// Whether `sequence` falls on an odd pass through the ring, which is what ownership bits record.
    #[inline(always)]
    pub fn is_odd_pass(&self, sequence: u32) -> bool {
        sequence & self.entries != 0
    }

    /// The entry that `sequence` falls on.
    #[inline(always)]
    pub fn entry(&self, sequence: u32) -> Entry<'_> {
        // SAFETY: the mask keeps the entry within the memory that `of_tails` checked.
        let start = unsafe { self.memory.as_ptr().add(self.index(sequence) as usize * self.stride) };
        Entry { start, size: self.entry_size, least: LEAST, ring: PhantomData }
    }
}

/// The word in shared memory through which a card learns how far a queue has come.
#[derive(Clone, Copy)]
pub struct Counter(MemoryView<'static>);

impl Counter {
    /// The first word of `record`.
    pub fn new(record: MemoryView<'static>) -> Self {
        assert!(record.as_ptr().cast::<u32>().is_aligned() && record.size() >= size_of::<u32>());
        Self(record)
    }

    /// All of its record.
    #[inline(always)]
    pub fn record(&self) -> MemoryView<'static> {
        self.0
    }

    /// Writes it, after all that has been written to its queue.
    #[inline(always)]
    pub fn set(&self, bytes: [u8; 4]) {
        fence(Ordering::Release);
        // SAFETY: `new` found the word aligned and within the view.
        unsafe { VolatilePtr::new(self.0.as_ptr().cast()) }.write(u32::from_ne_bytes(bytes));
    }
}

/// One entry of a [`Ring`]. An access outside it, or out of alignment, panics.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    start: NonNull<u8>,
    size: usize,
    /// The least that its size can be, which the compiler knows.
    least: usize,
    ring: PhantomData<&'a ()>,
}

impl<'a> Entry<'a> {
    /// Its size in bytes.
    #[inline(always)]
    pub fn size(self) -> usize {
        self.size
    }

    /// The address of `len` bytes.
    #[inline(always)]
    fn place(self, offset: usize, len: usize, align: usize) -> NonNull<u8> {
        let fits = |size: usize| len <= size && offset <= size - len;
        assert!(offset.is_multiple_of(align) && (fits(self.least) || fits(self.size)), "access outside a ring's entry");
        // SAFETY: the bytes lie within the entry.
        unsafe { self.start.add(offset) }
    }

    /// Reads a word in one access.
    #[inline(always)]
    pub fn read32(self, offset: usize) -> [u8; 4] {
        // SAFETY: the word is aligned and lies within the entry.
        unsafe { self.place(offset, 4, 4).cast::<u32>().read_volatile() }.to_ne_bytes()
    }

    /// Writes a word in one access.
    #[inline(always)]
    pub fn write32(self, offset: usize, bytes: [u8; 4]) {
        // SAFETY: as for `read32`.
        unsafe { self.place(offset, 4, 4).cast().write_volatile(u32::from_ne_bytes(bytes)) }
    }

    /// Writes one byte.
    #[inline(always)]
    pub(crate) fn write8(self, offset: usize, byte: u8) {
        // SAFETY: the byte lies within the entry.
        unsafe { self.place(offset, 1, 1).write_volatile(byte) }
    }

    /// Reads the 32 bytes of a completion or event.
    #[inline(always)]
    pub(crate) fn read_head(self) -> [u8; 32] {
        // SAFETY: the bytes lie within the entry. The card has handed it over, and leaves it alone until it is freed.
        unsafe { self.place(0, 32, 8).cast().read() }
    }

    /// Writes 8 bytes in one access.
    #[inline(always)]
    pub fn write64(self, offset: usize, bytes: [u8; 8]) {
        // SAFETY: the bytes are aligned and lie within the entry.
        unsafe { self.place(offset, 8, 8).cast().write_volatile(u64::from_ne_bytes(bytes)) }
    }

    /// Writes 16 bytes, the first half last.
    #[inline(always)]
    pub fn write_unit(self, offset: usize, bytes: &[u8; UNIT]) {
        let (place, halves) = (self.place(offset, UNIT, 8).cast::<u64>(), bytes.as_chunks().0);
        // SAFETY: both halves are aligned and lie within the entry.
        unsafe {
            place.add(1).write_volatile(u64::from_ne_bytes(halves[1]));
            place.write_volatile(u64::from_ne_bytes(halves[0]));
        }
    }

    /// Writes 16 bytes but for their first word, which it returns.
    #[inline(always)]
    pub fn write_unit_but_first(self, offset: usize, bytes: &[u8; UNIT]) -> [u8; 4] {
        let (place, words) = (self.place(offset, UNIT, 8), bytes.as_chunks().0);
        // SAFETY: the second word and the second half are aligned and lie within the entry.
        unsafe {
            place.cast::<u32>().add(1).write_volatile(u32::from_ne_bytes(words[1]));
            place.cast::<u64>().add(1).write_volatile(u64::from_ne_bytes(bytes.as_chunks().0[1]));
        }
        words[0]
    }

    /// Writes any bytes in any order, to a part of the entry that the card has not been given.
    #[inline(always)]
    pub fn write_bytes(self, offset: usize, bytes: &[u8]) {
        // SAFETY: the place lies within the entry, to which no slice refers.
        unsafe { copy_short(bytes, self.place(offset, bytes.len(), 1)) }
    }
}

/// Copies in two pieces of a fixed size where it can. `memcpy` takes longer to start than that to end.
///
/// # Safety
///
/// `to` can be written for as many bytes as `from` has, and is no part of it.
#[inline(always)]
unsafe fn copy_short(from: &[u8], to: NonNull<u8>) {
    let (from, to, len) = (from.as_ptr(), to.as_ptr(), from.len());
    // SAFETY: the caller's promise; each piece lies within the first `len` bytes.
    let ends = |first: usize, last: usize| unsafe {
        from.copy_to_nonoverlapping(to, first);
        from.add(len - last).copy_to_nonoverlapping(to.add(len - last), last);
    };
    match len {
        32..=48 => ends(32, 16),
        16..32 => ends(16, 16),
        _ => ends(len, 0),
    }
}
