//! A poll group's data buffers, and the quotas that keep one path or one disk from taking them all.

use bareib_verbs::Wait;
use bareib_verbs::platform::{Platform, PlatformError};
use bareib_verbs::raw::{Array, Memory};

use super::RequestId;
use crate::block::Bytes;
use crate::table::{Key, List, Table, key};
use crate::{DiskId, MAX_DISKS};

/// The size of a data buffer.
pub const BUFFER_BYTES: usize = 64 << 10;

key! {
    /// Identifies the connections of one protocol between one initiator port and one target port.
    PathId
}

/// Adjacent buffers of one bitmap word. A `count` of 0 means none.
#[derive(Clone, Copy, Default)]
pub struct BufferRun {
    first: u16,
    pub count: u16,
}

impl BufferRun {
    #[inline(always)]
    fn get_mask(self) -> u64 {
        (u64::MAX >> (64 - self.count)) << (self.first % 64)
    }
}

pub struct BufferPool {
    memory: Bytes,
    /// A set bit for each free buffer.
    bitmap: Array<u64>,
    /// No earlier word has a set bit.
    first_word: usize,
    count: u16,
    path_usage: Table<PathId, u16>,
    disk_usage: [u16; MAX_DISKS],
    /// Half of the buffers, so that a dead path leaves some for the others.
    path_quota: u16,
    /// Three quarters if there are several disks, so that a hung disk leaves some for the others.
    disk_quota: u16,
    /// What each disk may use regardless of the path quota, which a host may have spent on a hung disk.
    disk_reserve: u16,
    pub waiters: List<RequestId>,
    /// How many buffers may be offered to the waiters: those that were freed since the last offer.
    pub offer_count: u16,
}

impl BufferPool {
    pub fn new(wait: Wait, platform: &impl Platform, count: u16, path_count: u16) -> Result<Self, PlatformError> {
        let create_word = |index: usize| u64::MAX >> (64 * (index + 1)).saturating_sub(count.into());
        Ok(Self {
            memory: Memory::new(wait, platform, usize::from(count) * BUFFER_BYTES)?.leak(),
            bitmap: Array::new(wait, platform, count.div_ceil(64).into(), create_word)?,
            first_word: 0,
            count,
            path_usage: Table::new(wait, platform, path_count, |_| 0)?,
            disk_usage: [0; _],
            path_quota: count.div_ceil(2),
            disk_quota: count,
            disk_reserve: count.div_ceil(8),
            waiters: List::default(),
            offer_count: 0,
        })
    }

    pub fn enable_disk_quota(&mut self) {
        self.disk_quota = self.count - self.count / 4;
    }

    pub fn get_used_count(&self) -> u16 {
        self.disk_usage.iter().sum()
    }

    pub fn get_path_usage(&self, path: PathId) -> u16 {
        self.path_usage[path]
    }

    pub fn is_under_quota(&self, path: PathId) -> bool {
        self.path_usage[path] < self.path_quota
    }

    /// Allocates between 1 and `max_count` adjacent buffers, where `max_count` is at most 64.
    #[inline(always)]
    pub fn allocate(&mut self, path: PathId, disk: DiskId, max_count: u16) -> Option<BufferRun> {
        let (path_usage, disk_usage) = (&mut self.path_usage[path], &mut self.disk_usage[disk.to_usize() % MAX_DISKS]);
        let mut max_count = max_count;
        if *path_usage + max_count > self.path_quota || *disk_usage + max_count > self.disk_quota {
            let quota = self.path_quota.saturating_sub(*path_usage).min(self.disk_quota.saturating_sub(*disk_usage));
            max_count = max_count.min(quota.max(self.disk_reserve.saturating_sub(*disk_usage)));
            if max_count == 0 {
                return None;
            }
        }
        let word = loop {
            match self.bitmap.get_mut(self.first_word)? {
                0 => self.first_word += 1,
                word => break word,
            }
        };
        let bit = word.trailing_zeros();
        let count = if max_count == 1 { 1 } else { max_count.min((*word >> bit).trailing_ones() as u16) };
        let run = BufferRun { first: self.first_word as u16 * 64 + bit as u16, count };
        *word &= !run.get_mask();
        (*path_usage, *disk_usage) = (*path_usage + count, *disk_usage + count);
        Some(run)
    }

    #[inline(always)]
    pub fn free(&mut self, path: PathId, disk: DiskId, run: BufferRun) {
        let word = usize::from(run.first / 64);
        self.bitmap[word] |= run.get_mask();
        self.first_word = self.first_word.min(word);
        self.path_usage[path] -= run.count;
        self.disk_usage[disk.to_usize() % MAX_DISKS] -= run.count;
        if !self.waiters.is_empty() {
            self.offer_count = self.offer_count.saturating_add(run.count);
        }
    }

    /// Returns the first `len` bytes of `run`.
    #[inline(always)]
    pub fn get_bytes(&self, run: BufferRun, len: u32) -> Bytes {
        self.memory.part(usize::from(run.first) * BUFFER_BYTES, len as usize)
    }
}
