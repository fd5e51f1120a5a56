//! Runs of numbers, such as entries of a translation table.

use core::ops::{DerefMut, Range};

/// Hands out runs of numbers from a bitmap `B`, each aligned to its length rounded up to a power of two.
#[derive(Default)]
pub struct RangeAllocator<B> {
    taken: B,
    numbers: Range<u32>,
    /// Where the last search ended. Going on from there keeps a search short however many runs are out.
    cursor: u32,
}

impl<B: DerefMut<Target = [u64]>> RangeAllocator<B> {
    /// How many words the bitmap needs for numbers below `end`.
    pub const fn words(end: u32) -> usize {
        end.div_ceil(u64::BITS) as usize
    }

    /// An allocator of `numbers`, over a zeroed bitmap.
    pub fn new(taken: B, numbers: Range<u32>) -> Self {
        assert!(taken.len() >= Self::words(numbers.end));
        Self { taken, cursor: numbers.start, numbers }
    }

    /// Takes `count` numbers in a row.
    pub fn allocate(&mut self, count: u32) -> Option<Range<u32>> {
        let align = count.checked_next_power_of_two()?;
        let last_start = self.numbers.end.checked_sub(count)?;
        let starts =
            |from: u32| (from.checked_next_multiple_of(align).unwrap_or(u32::MAX)..=last_start).step_by(align as usize);
        let is_free = |number: u32| self.taken[(number / u64::BITS) as usize] >> (number % u64::BITS) & 1 == 0;
        let start =
            starts(self.cursor).chain(starts(self.numbers.start)).find(|start| (*start..start + count).all(is_free))?;
        self.cursor = start + count;
        self.flip(start..self.cursor);
        Some(start..self.cursor)
    }

    /// Gives back a run that [`allocate`](Self::allocate) returned.
    pub fn free(&mut self, run: Range<u32>) {
        self.flip(run);
    }

    fn flip(&mut self, run: Range<u32>) {
        run.for_each(|number| self.taken[(number / u64::BITS) as usize] ^= 1 << (number % u64::BITS));
    }

    /// Gives up the bitmap.
    pub fn into_bitmap(self) -> B {
        self.taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_aligned_and_come_back() {
        let mut bitmap = [0; 2];
        let mut numbers = RangeAllocator::new(&mut bitmap[..], 5..100);
        assert_eq!(numbers.allocate(3), Some(8..11));
        assert_eq!(numbers.allocate(32), Some(32..64));
        assert_eq!(numbers.allocate(33), Some(64..97));
        assert_eq!(numbers.allocate(32), None);
        assert_eq!(numbers.allocate(16), Some(16..32));
        numbers.free(32..64);
        assert_eq!(numbers.allocate(32), Some(32..64));
        assert_eq!(numbers.allocate(101), None);
        assert_eq!(numbers.allocate(u32::MAX), None);
    }
}
