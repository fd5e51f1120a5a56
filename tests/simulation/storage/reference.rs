//! What each read may give, by the writes and flushes that have been acknowledged.
//!
//! One worker writes each block, one version after another. Every word of it names its place and its version, so a
//! read that races a write, or follows one that was cut short, is checked word by word.

use std::ops::Range;

pub const BLOCK: usize = 512;
pub const WORKERS: usize = 3;
pub const BLOCKS_EACH: usize = 80;
/// The size of each LUN.
pub const BYTES: usize = WORKERS * BLOCKS_EACH * BLOCK;
const WORDS: usize = BLOCK / size_of::<u64>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lun {
    Ram,
    Nvme,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Read,
    Write,
    /// A write with FUA.
    Force,
    Flush,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    pub verb: Verb,
    pub lun: Lun,
    /// For a flush, all those of its worker.
    pub blocks: Range<usize>,
}

impl Operation {
    pub fn writes(&self) -> bool {
        matches!(self.verb, Verb::Write | Verb::Force)
    }
}

/// The versions of one block. It starts as zeros, which are version 0.
#[derive(Clone, Copy, Debug, Default)]
struct Block {
    /// The latest that was sent.
    newest: u32,
    /// The oldest that a read may give.
    oldest: u32,
    /// The same once the disk's cache is lost.
    durable: u32,
    /// What the success of its worker's next flush would vouch for.
    unflushed: u32,
}

/// An operation that has been sent, and how things stood then.
pub struct Ticket {
    pub operation: Operation,
    before: Vec<Block>,
    losses: u32,
    boots: u32,
}

pub struct Reference {
    blocks: [Vec<Block>; 2],
    /// How often each LUN has lost what was volatile.
    losses: [u32; 2],
    boots: u32,
    /// If not, every acknowledged write to the NVMe disk is durable.
    write_back: bool,
}

pub fn blocks_of(worker: usize) -> Range<usize> {
    worker * BLOCKS_EACH..(worker + 1) * BLOCKS_EACH
}

/// The upper half of each word of a block.
fn places(lun: Lun, block: usize) -> Range<u64> {
    let first = (1 + lun as u64) << 24 | (block * WORDS) as u64;
    first..first + WORDS as u64
}

impl Reference {
    pub fn new(write_back: bool) -> Self {
        Self { blocks: [(); 2].map(|()| vec![Block::default(); BYTES / BLOCK]), losses: [0; 2], boots: 0, write_back }
    }

    pub fn begin(&mut self, operation: Operation) -> Ticket {
        let blocks = &mut self.blocks[operation.lun as usize][operation.blocks.clone()];
        blocks.iter_mut().for_each(|block| block.newest += u32::from(operation.writes()));
        Ticket { before: blocks.to_vec(), losses: self.losses[operation.lun as usize], boots: self.boots, operation }
    }

    /// A write or a flush has been acknowledged.
    pub fn acknowledge(&mut self, Ticket { operation, before, losses, boots }: &Ticket) {
        let (lun, lasts) = (operation.lun as usize, operation.lun == Lun::Nvme);
        for (block, before) in self.blocks[lun][operation.blocks.clone()].iter_mut().zip(before) {
            match operation.verb {
                // Its worker may have heard meanwhile that those writes are in doubt.
                Verb::Flush if lasts => block.durable = block.durable.max(before.unflushed.min(block.unflushed)),
                Verb::Force if lasts => block.durable = before.newest,
                Verb::Write if lasts && !self.write_back => block.durable = before.newest,
                Verb::Write if *boots == self.boots => block.unflushed = before.newest,
                _ => {}
            }
            let is_intact = operation.writes() && *losses == self.losses[lun];
            block.oldest = block.oldest.max(if is_intact { before.newest } else { block.durable });
        }
    }

    pub fn check_read(&self, Ticket { operation, before, losses, .. }: &Ticket, bytes: &[u8]) {
        let lun = operation.lun;
        for ((number, before), bytes) in operation.blocks.clone().zip(before).zip(bytes.chunks(BLOCK)) {
            let oldest = if *losses == self.losses[lun as usize] { before.oldest } else { before.durable };
            let newest = self.blocks[lun as usize][number].newest;
            for (place, word) in places(lun, number).zip(bytes.as_chunks().0) {
                let word = u64::from_le_bytes(*word);
                let is_genuine = word == 0 || word >> 32 == place && word as u32 <= newest;
                assert!(is_genuine, "block {number} of {lun:?} holds {word:#x}, which nobody wrote there");
                assert!(
                    word as u32 >= oldest,
                    "block {number} of {lun:?} has gone back to {}: {before:?}",
                    word as u32
                );
            }
        }
    }

    /// A LUN has lost whatever was not durable.
    pub fn lose_cache(&mut self, lun: Lun) {
        self.losses[lun as usize] += 1;
        self.blocks[lun as usize].iter_mut().for_each(|block| block.oldest = block.durable);
    }

    pub fn has_lost_cache(&self, lun: Lun) -> bool {
        self.write_back && self.losses[lun as usize] != 0
    }

    /// No later flush vouches for what a worker has written so far.
    pub fn write_off(&mut self, worker: usize) {
        self.blocks[Lun::Nvme as usize][blocks_of(worker)].iter_mut().for_each(|block| block.unflushed = 0);
    }

    /// The target has started anew, and knows of no earlier write.
    pub fn reboot(&mut self) {
        self.boots += 1;
        self.lose_cache(Lun::Ram);
        (0..WORKERS).for_each(|worker| self.write_off(worker));
    }
}

impl Ticket {
    /// What it writes.
    pub fn data(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (number, block) in self.operation.blocks.clone().zip(&self.before) {
            for place in places(self.operation.lun, number) {
                bytes.extend_from_slice(&(place << 32 | u64::from(block.newest)).to_le_bytes());
            }
        }
        bytes
    }
}
