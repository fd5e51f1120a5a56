//! Memory on the card. It takes room only where it has been written.

use std::collections::BTreeMap;
use std::ops::Range;

const PAGE_SIZE: usize = 4096;

#[derive(Default)]
pub(super) struct CardMemory(BTreeMap<u64, Box<[u8; PAGE_SIZE]>>);

/// The pages that hold some bytes: each with the part of it, and the part of those bytes.
fn parts(address: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (position, start) = (address + done as u64, done);
        let within = position as usize % PAGE_SIZE;
        let count = (PAGE_SIZE - within).min(length - done);
        done += count;
        (count > 0).then_some((position / PAGE_SIZE as u64, within..within + count, start..done))
    })
}

impl CardMemory {
    pub fn read(&self, address: u64, bytes: &mut [u8]) {
        for (page, within, part) in parts(address, bytes.len()) {
            bytes[part].copy_from_slice(&self.0.get(&page).map_or(&[0; PAGE_SIZE], |page| page)[within]);
        }
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        for (page, within, part) in parts(address, bytes.len()) {
            self.0.entry(page).or_insert_with(|| Box::new([0; PAGE_SIZE]))[within].copy_from_slice(&bytes[part]);
        }
    }
}
