//! Ranges of disks.

use heapless::String;

use super::DiskId;

/// A unit's name, for people.
pub type Name = String<32>;

/// A range of a disk: a logical unit to SRP, and a namespace to NVMe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unit {
    /// What people call it.
    pub name: Name,
    /// The disk that holds it.
    pub disk: DiskId,
    /// Its first byte there.
    pub offset: u64,
    /// Its size in blocks.
    pub blocks: u64,
    /// The bytes in a block: 512 or 4,096.
    pub block_size: u32,
    /// Tells it from every other unit in the world. Give it the same one on every boot.
    ///
    /// On a volatile medium the catalog adds a random number to it, which changes with each boot.
    pub identity: [u8; 16],
    #[doc(hidden)]
    pub _non_exhaustive: (),
}

/// A range of a disk in bytes, known to lie inside a unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub(crate) disk: DiskId,
    pub(crate) offset: u64,
    pub(crate) len: u64,
}

impl Unit {
    /// The first `blocks` blocks of a disk, of 512 bytes each.
    pub const fn new(name: Name, disk: DiskId, blocks: u64, identity: [u8; 16]) -> Self {
        Self { name, disk, offset: 0, blocks, block_size: 512, identity, _non_exhaustive: () }
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.blocks.saturating_mul(self.block_size.into())
    }

    pub(crate) fn get_extent(&self) -> Extent {
        Extent { disk: self.disk, offset: self.offset, len: self.size() }
    }
}

impl Extent {
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.disk == other.disk && self.offset < other.offset + other.len && other.offset < self.offset + self.len
    }
}
