//! Sets of free addresses.

use core::ops::Range;

use heapless::Vec;

pub(crate) const MAX_RANGES: usize = 32;

/// A set of addresses, kept as up to 32 separate ranges. Past that, the smallest is forgotten.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RangeSet(Vec<Range<u64>, MAX_RANGES>);

impl RangeSet {
    /// Adds `range`, joining it with what it touches.
    pub fn add(&mut self, mut range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        while let Some(index) = self.0.iter().position(|other| other.start <= range.end && range.start <= other.end) {
            let other = self.0.remove(index);
            range = range.start.min(other.start)..range.end.max(other.end);
        }
        if self.0.is_full() {
            self.forget_one_smaller_than(size(&range));
        }
        let index = self.0.iter().take_while(|other| other.start < range.start).count();
        // If there is still no room, this range is the smallest.
        let _ = self.0.insert(index, range);
    }

    /// Takes `range` out.
    pub fn remove(&mut self, range: Range<u64>) {
        let overlaps = |other: &Range<u64>| other.start.max(range.start) < other.end.min(range.end);
        while let Some(index) = self.0.iter().position(overlaps) {
            let other = self.0.remove(index);
            self.add(other.start..range.start);
            self.add(range.end..other.end);
        }
    }

    /// Takes out the lowest block of `size` that starts at a multiple of `align` and ends by `limit`.
    pub(crate) fn take(&mut self, size: u64, align: u64, limit: u64) -> Option<Range<u64>> {
        let block = self.iter().find_map(|range| {
            let start = range.start.checked_next_multiple_of(align)?;
            Some(start..start.checked_add(size)?).filter(|block| block.end <= range.end.min(limit))
        })?;
        self.remove(block.clone());
        Some(block)
    }

    /// The ranges, lowest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().cloned()
    }

    fn forget_one_smaller_than(&mut self, limit: u64) {
        let smallest = self.0.iter().map(size).enumerate().min_by_key(|&(_, size)| size);
        if let Some((index, _)) = smallest.filter(|&(_, size)| size < limit) {
            self.0.remove(index);
        }
    }
}

impl From<Range<u64>> for RangeSet {
    fn from(range: Range<u64>) -> Self {
        let mut set = Self::default();
        set.add(range);
        set
    }
}

/// How many addresses `range` holds.
pub(crate) fn size(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

/// The largest part of `range` whose ends are multiples of `align`.
pub(crate) fn inner(range: Range<u64>, align: u64) -> Range<u64> {
    let end = range.end - range.end % align;
    range.start.min(end).next_multiple_of(align)..end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_join_and_split() {
        let mut set = RangeSet::from(20..30);
        set.add(0..10);
        set.add(10..22);
        set.add(40..50);
        set.remove(5..8);
        set.remove(25..45);
        set.remove(9..9);
        assert_eq!(set.0, [0..5, 8..25, 45..50]);
    }

    #[test]
    fn blocks_are_aligned_and_the_gaps_stay_free() {
        let mut set = RangeSet::from(1..64);
        assert_eq!(set.take(16, 16, u64::MAX), Some(16..32));
        assert_eq!(set.take(32, 32, 63), None);
        assert_eq!(set.take(8, 8, 63), Some(8..16));
        assert_eq!(set.take(u64::MAX, 1, u64::MAX), None);
    }

    #[test]
    fn a_full_set_forgets_its_smallest_range() {
        let mut set = RangeSet::default();
        for index in 1..=MAX_RANGES as u64 {
            set.add(index * 100..index * 100 + index + 1);
        }
        set.add(0..1);
        assert_eq!(set.iter().next(), Some(100..102));
        set.add(9000..9900);
        assert_eq!((set.iter().next(), set.iter().last()), (Some(200..203), Some(9000..9900)));
    }
}
