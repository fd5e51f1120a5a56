//! The contents of a disk with a volatile cache.

use std::collections::BTreeMap;

const SECTOR: usize = Medium::SECTOR;

/// Sectors by their first byte. Only those that were written take memory.
#[derive(Default)]
pub struct Medium {
    durable: BTreeMap<u64, [u8; SECTOR]>,
    cached: BTreeMap<u64, [u8; SECTOR]>,
}

impl Medium {
    /// What every offset and length is a multiple of.
    pub const SECTOR: usize = 512;

    /// What a read would give.
    pub fn contents(&self, offset: u64, len: usize) -> Vec<u8> {
        let sector = |at| self.cached.get(&at).or(self.durable.get(&at)).unwrap_or(&[0; SECTOR]).as_slice();
        (offset..offset + len as u64).step_by(SECTOR).map(sector).collect::<Vec<_>>().concat()
    }

    /// Writes to the cache, or past it.
    pub fn store(&mut self, offset: u64, bytes: &[u8], durable: bool) {
        for (at, sector) in (offset..).step_by(SECTOR).zip(bytes.as_chunks().0) {
            self.cached.remove(&at);
            if durable { &mut self.durable } else { &mut self.cached }.insert(at, *sector);
        }
    }

    /// Makes the cache durable.
    pub fn flush(&mut self) {
        self.durable.extend(std::mem::take(&mut self.cached));
    }

    /// Loses the cache.
    pub fn cut_power(&mut self) {
        self.cached.clear();
    }
}
