//! The published LUN map of one access rule. The control plane writes it, and every poll group reads it.

use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicU16, AtomicU32};

use crate::table::Key;
use crate::{Grant, UnitId};

// The low byte of an entry is the unit's index.
const MAPPED: u16 = 1 << 8;
const READ_ONLY: u16 = 1 << 9;
const TEMPORARY: u16 = 1 << 10;

pub struct LunMap {
    entries: [AtomicU16; 256],
    generation: AtomicU32,
}

impl LunMap {
    pub const fn new() -> Self {
        Self { entries: [const { AtomicU16::new(0) }; _], generation: AtomicU32::new(0) }
    }

    #[inline(always)]
    pub fn get(&self, lun: u8) -> Option<Grant> {
        let entry = self.entries[usize::from(lun)].load(Acquire);
        (entry & MAPPED != 0).then(|| Grant {
            read_only: entry & READ_ONLY != 0,
            temporary: entry & TEMPORARY != 0,
            ..Grant::new(UnitId::new(entry & 0xff))
        })
    }

    /// The mapped LUNs, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = (u8, Grant)> {
        (0..=u8::MAX).filter_map(|lun| Some((lun, self.get(lun)?)))
    }

    /// Increases before each change. A reader that has seen a new entry therefore sees a new generation.
    #[inline(always)]
    pub fn generation(&self) -> u32 {
        self.generation.load(Acquire)
    }

    /// Replaces the entries of the LUNs in `changes`.
    pub fn update(&self, changes: impl Iterator<Item = (u8, Option<Grant>)>) {
        self.generation.fetch_add(1, Release);
        for (lun, grant) in changes {
            let entry = grant.map_or(0, |Grant { unit, read_only, temporary, .. }| {
                unit.index() | MAPPED | (u16::from(read_only) * READ_ONLY) | (u16::from(temporary) * TEMPORARY)
            });
            self.entries[usize::from(lun)].store(entry, Release);
        }
    }
}
