//! Context memory: tables that the card keeps in an address space of its own, mostly backed by host memory.

use bareib_verbs::platform::PAGE_SIZE;

/// The largest block that is mapped in one piece. Larger ones would need memory aligned to match.
const LARGEST_BLOCK: usize = 256 << 10;

/// One table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Table {
    /// Its address in the card's space.
    pub base: u64,
    /// The bytes in an entry.
    pub entry_size: u32,
    /// How many entries will be used, the firmware's own included.
    pub entries: u32,
}

impl Table {
    /// A table that has no address yet.
    pub const fn new(entry_size: u32, entries: u32) -> Self {
        Self { base: 0, entry_size, entries }
    }

    /// How many entries the card is told of, as a power of two.
    pub const fn log_entries(&self) -> u8 {
        (self.entries as u64).next_power_of_two().ilog2() as u8
    }

    /// The address space that it takes.
    pub fn extent(&self) -> u64 {
        (u64::from(self.entry_size) << self.log_entries()).next_power_of_two().max(PAGE_SIZE as u64)
    }

    /// The memory that it needs: only the pages that are used.
    pub fn backed_size(&self) -> usize {
        (self.entry_size as usize * self.entries as usize).next_multiple_of(PAGE_SIZE)
    }
}

/// Gives each table an address from `start`, aligned to its extent, and tells where they end.
///
/// The largest go first, so there are no gaps.
///
/// ```
/// # use bareib_hca::icm::{Table, lay_out};
/// let mut tables = [Table::new(64, 100), Table::new(256, 1000)];
/// assert_eq!(lay_out(0, &mut tables.each_mut()), 256 * 1024 + 64 * 128);
/// assert_eq!(tables.map(|table| table.base), [256 * 1024, 0]);
/// ```
pub fn lay_out(start: u64, tables: &mut [&mut Table]) -> u64 {
    tables.sort_unstable_by_key(|table| core::cmp::Reverse(table.extent()));
    tables.iter_mut().fold(start, |end, table| {
        // An absurd start from the card ends past every limit.
        table.base = end.checked_next_multiple_of(table.extent()).unwrap_or(u64::MAX);
        table.base.saturating_add(table.extent())
    })
}

/// The alignment that memory of `size` bytes needs for [`blocks`] to be aligned.
pub(crate) fn alignment(size: usize) -> usize {
    1 << size.clamp(PAGE_SIZE, LARGEST_BLOCK).ilog2()
}

/// Cuts `size` bytes, in whole pages, into offsets and sizes: each a power of two at a multiple of itself, both from 0
/// and from `base`.
pub(crate) fn blocks(base: u64, size: usize) -> impl Iterator<Item = (usize, usize)> {
    let largest = 1 << (base | LARGEST_BLOCK as u64).trailing_zeros();
    let block_at = move |offset: usize| (offset < size).then(|| (offset, alignment(size - offset).min(largest)));
    core::iter::successors(block_at(0), move |(offset, len)| block_at(offset + len))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_cover_the_memory_exactly() {
        for size in (1..=200).chain([1542]).map(|pages| pages * PAGE_SIZE) {
            for base in [0, 1, 38, 64].map(|page| page * PAGE_SIZE) {
                let end = blocks(base as u64, size).fold(0, |expected, (offset, len)| {
                    assert_eq!((offset, offset % len, base % len), (expected, 0, 0));
                    assert!(len.is_power_of_two() && len <= alignment(size));
                    offset + len
                });
                assert_eq!(end, size);
            }
        }
        assert_eq!(blocks(0, 4 * LARGEST_BLOCK).count(), 4);
    }

    #[test]
    fn a_table_larger_than_the_start_is_still_aligned() {
        let mut tables = [Table::new(1, 1), Table::new(8, 1 << 20)];
        assert_eq!(lay_out(4096, &mut tables.each_mut()), (16 << 20) + 4096);
        assert_eq!(tables.map(|table| table.base), [16 << 20, 8 << 20]);
    }
}
