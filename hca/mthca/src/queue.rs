//! A work queue: a ring in which each request says where the next one is, and what it is.

use core::sync::atomic::{Ordering, fence};

use bareib_hca::work::log_ceiling;
use bareib_hca::{Entry, Ring};
use bareib_mthca_layout::{Link, NextSegment, WQE_ALIGNMENT, WQE_UNIT};
use bareib_verbs::raw::MemoryView;

/// Where the second word of a link is, which says whether a request follows.
const LINK_CONTROL: usize = 4;

/// Where a queue lies in its region.
#[derive(Clone, Copy)]
pub struct Shape {
    pub start: u32,
    pub log_entries: u8,
    pub log_stride: u8,
}

impl Shape {
    /// A queue of `depth` requests of `size` bytes, at or after address `from`.
    pub fn new(from: usize, depth: u32, size: usize) -> Self {
        // With one entry, a request's link would be that of the one before it.
        let (log_entries, log_stride) = (log_ceiling(depth.max(2) as usize), log_ceiling(size.max(WQE_ALIGNMENT)));
        Self { start: from.next_multiple_of(1 << log_stride) as u32, log_entries, log_stride }
    }

    /// A queue at the start of its region, whose requests are scatter lists.
    pub fn for_receives(depth: u32, segments: u32) -> Self {
        Self::new(0, depth, NextSegment::SIZE + segments as usize * WQE_UNIT)
    }

    pub fn size(&self) -> usize {
        1 << (self.log_entries + self.log_stride)
    }

    pub fn end(&self) -> usize {
        self.start as usize + self.size()
    }
}

#[derive(Clone, Copy)]
pub struct Queue {
    pub ring: Ring<WQE_ALIGNMENT>,
    start: u32,
    log_stride: u8,
}

impl Queue {
    pub fn new(region: MemoryView<'static>, shape: Shape) -> Self {
        let Shape { start, log_entries, log_stride } = shape;
        Self { ring: Ring::new(region.part(start as usize, shape.size()), log_entries, log_stride), start, log_stride }
    }

    /// A link to the entry that `sequence` falls on.
    #[inline(always)]
    pub fn link_to(&self, sequence: u32) -> Link {
        Link::to(self.start + (self.ring.index(sequence) << self.log_stride))
    }

    /// The entry at a completion's address, which may lie outside the ring.
    #[inline(always)]
    pub fn index(&self, address: u32) -> u32 {
        address.wrapping_sub(self.start) >> self.log_stride
    }

    /// Gives every entry a link to the next, as `amend` completes it.
    pub fn link_in_order(&self, amend: impl Fn(Link) -> Link) {
        for sequence in 0..self.ring.entries() {
            let link = amend(self.link_to(sequence + 1));
            self.ring.entry(sequence).write_unit(0, &NextSegment::new().with_link(link).0);
        }
    }

    /// The address of the request after a failed one and the `chain` that is left, if the failure covers it too.
    #[cold]
    pub fn follow(&self, address: u32, chain: u16) -> Option<(u32, u16)> {
        let link = read_link(self.ring.entry(self.index(address)));
        let chain = chain.checked_sub(link.new_doorbell().into()).filter(|left| *left != 0)?;
        (link.units() != 0).then(|| (link.address(), chain))
    }
}

/// Reads the link in `entry`, which describes the next WQE.
pub fn read_link(entry: Entry<'_>) -> Link {
    Link::read([entry.read32(0), entry.read32(LINK_CONTROL)].as_flattened()).unwrap_or_default()
}

/// Writes where an entry's link leads.
#[inline(always)]
pub fn point(entry: Entry<'_>, link: Link) {
    entry.write32(0, link.0.as_chunks().0[0]);
}

/// Writes the rest of an entry's link, on which the card may act at once.
#[inline(always)]
pub fn seal(entry: Entry<'_>, link: Link) {
    entry.write32(LINK_CONTROL, link.0.as_chunks().0[1]);
}

/// The same for a receive, after all earlier writes.
#[inline(always)]
pub fn commit(entry: Entry<'_>, link: Link) {
    fence(Ordering::Release);
    seal(entry, link);
}
