//! A logical unit as the data path sees it: one state for all protocols and all CPUs.

mod range_lock;
mod reservation;
#[cfg(test)]
mod tests;
mod unit_attention;
mod write_loss;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

pub use range_lock::{LockOwner, LockRange, MAX_NARROW_LOCK_BYTES, RangeLocks, WIDE_SLOT_COUNT};
pub use reservation::{NexusId, Reservation};
pub use unit_attention::{UnitAttention, UnitAttentions};
pub use write_loss::{InitiatorId, WriteLossTracker};

use crate::catalog::Extent;
use crate::table::Key;
use crate::{DiskId, Unit};

/// The published form of a [`Unit`]. Its geometry is written only while no LUN map and no request refers to it.
#[derive(Default)]
pub struct LogicalUnit {
    offset: AtomicU64,
    block_count: AtomicU64,
    identity: [AtomicU64; 2],
    disk: AtomicU8,
    block_shift: AtomicU8,
    /// Set by SCSI's START STOP UNIT.
    is_stopped: AtomicBool,
    pub reservation: Reservation,
}

impl LogicalUnit {
    pub fn initialize(&self, unit: &Unit) {
        let identity = u128::from_be_bytes(unit.identity);
        self.offset.store(unit.offset, Relaxed);
        self.block_count.store(unit.blocks, Relaxed);
        self.identity[0].store((identity >> 64) as u64, Relaxed);
        self.identity[1].store(identity as u64, Relaxed);
        self.disk.store(unit.disk.index() as u8, Relaxed);
        self.block_shift.store(unit.block_size.ilog2() as u8, Relaxed);
        self.reset();
    }

    /// Releases the reservation and starts the unit.
    pub fn reset(&self) {
        self.reservation.clear();
        self.set_stopped(false);
    }

    #[inline(always)]
    pub fn disk(&self) -> DiskId {
        DiskId::new(self.disk.load(Relaxed).into())
    }

    pub fn block_count(&self) -> u64 {
        self.block_count.load(Relaxed)
    }

    pub fn block_size(&self) -> u32 {
        1 << self.block_shift.load(Relaxed)
    }

    pub fn identity(&self) -> [u8; 16] {
        let [high, low] = self.identity.each_ref().map(|half| u128::from(half.load(Relaxed)));
        (high << 64 | low).to_be_bytes()
    }

    #[inline(always)]
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed)
    }

    pub fn set_stopped(&self, is_stopped: bool) {
        self.is_stopped.store(is_stopped, Relaxed);
    }

    /// Maps `block_count` blocks from `lba` to the disk. Returns `None` if they exceed the unit's capacity.
    #[inline(always)]
    pub fn map_blocks(&self, lba: u64, block_count: u32) -> Option<Extent> {
        let shift = self.block_shift.load(Relaxed);
        (lba.checked_add(block_count.into())? <= self.block_count()).then(|| Extent {
            disk: self.disk(),
            offset: self.offset.load(Relaxed) + (lba << shift),
            len: u64::from(block_count) << shift,
        })
    }

    /// Returns the LBA that holds the byte at `disk_offset`, which is inside the unit.
    pub fn get_lba(&self, disk_offset: u64) -> u64 {
        (disk_offset - self.offset.load(Relaxed)) >> self.block_shift.load(Relaxed)
    }
}
