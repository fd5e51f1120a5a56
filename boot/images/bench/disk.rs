//! The initiator's memory, and what it knows the target's disk to hold.
//!
//! Every block starts with a stamp that tells its place and how often it has been written. The rest is one pattern.

use bareib_boot::{Card, Error};
use bareib_kernel::entropy;
use bareib_verbs::platform::PAGE_SIZE;
use bareib_verbs::{Access, Pd, Region, Remote, Span, Wait};
use static_cell::ConstStaticCell;

use crate::address_map::AddressMap;

pub const MAX_DISK_SIZE: usize = 16 << 20;
pub const BLOCK_SIZE: usize = 512;
pub const MAX_TRANSFER_SIZE: usize = 256 << 10;
/// The commands that can be in flight. Each has a slot of memory.
pub const SLOTS: usize = 32;
/// The size of a command in either protocol.
pub const COMMAND_SIZE: usize = 64;
/// A page that ends with the command, so that one segment can hold it and the data that follows.
const SLOT_SIZE: usize = PAGE_SIZE + MAX_TRANSFER_SIZE;
const STAMP_SIZE: usize = size_of::<u64>();
/// The bit of a block's generation that marks its contents as unspecified, from a discard to the next write.
const DISCARDED: u16 = 1 << 15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Read,
    /// The target fetches the data.
    Write,
    /// The data goes with the command.
    WriteInline,
    Flush,
    Discard,
}

/// How much of each block is prepared and compared.
#[derive(Clone, Copy)]
pub enum Checking {
    Stamps,
    EveryByte,
}

/// A command's slot, and the whole blocks of the disk that it addresses.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub operation: Operation,
    pub slot: usize,
    pub offset: usize,
    pub bytes: usize,
}

impl Transfer {
    /// Where each block is in the region, and on the disk.
    fn blocks(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.bytes).step_by(BLOCK_SIZE).map(move |at| (data_offset(self.slot) + at, self.offset + at))
    }
}

const fn data_offset(slot: usize) -> usize {
    slot * SLOT_SIZE + PAGE_SIZE
}

pub struct Disk<'a> {
    region: Region<'a, Card>,
    pub address_map: AddressMap,
    seed: u64,
    /// The write count of each block, and [`DISCARDED`].
    generations: &'static mut [u16],
    pattern: [u8; BLOCK_SIZE - STAMP_SIZE],
}

impl<'a> Disk<'a> {
    pub async fn new(wait: Wait, pd: &'a Pd<Card>, address_map: AddressMap) -> Result<Self, Error> {
        static GENERATIONS: ConstStaticCell<[u16; MAX_DISK_SIZE / BLOCK_SIZE]> = ConstStaticCell::new([0; _]);
        let access = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
        let region = pd.create_region(wait, SLOTS * SLOT_SIZE, access).await?;
        Ok(Self {
            region,
            address_map,
            seed: entropy(),
            generations: GENERATIONS.take(),
            pattern: core::array::from_fn(|at| (at % 251) as u8 + 1),
        })
    }

    /// Where the target finds a slot's data.
    pub fn remote(&self, slot: usize) -> Remote {
        self.region.remote().plus(data_offset(slot) as u64)
    }

    /// Replaces the start of a slot's data, and so its pattern.
    pub fn put(&self, slot: usize, data: &[u8]) -> Result<(), Error> {
        Ok(self.region.write(data_offset(slot), data)?)
    }

    /// Puts a command in its slot, and gives the message of that and `inline` bytes of the slot's data.
    pub fn message(&self, slot: usize, command: &[u8; COMMAND_SIZE], inline: usize) -> Result<Span<'_>, Error> {
        let start = data_offset(slot) - COMMAND_SIZE;
        self.region.write(start, command)?;
        Ok(self.region.span(start..data_offset(slot) + inline)?)
    }

    fn stamp(&self, offset: usize) -> [u8; STAMP_SIZE] {
        (self.seed ^ offset as u64 ^ u64::from(self.generations[offset / BLOCK_SIZE]) << 32).to_ne_bytes()
    }

    /// Gives a write its data, or clears what a read must replace.
    ///
    /// With stamps alone, the slot's pattern is what an earlier transfer left, and its old stamps are another place's.
    pub fn prepare(&mut self, transfer: Transfer, checking: Checking) -> Result<(), Error> {
        let generations = &mut self.generations[transfer.offset / BLOCK_SIZE..][..transfer.bytes / BLOCK_SIZE];
        match (transfer.operation, checking) {
            (Operation::Read, Checking::EveryByte) => {
                return Ok(transfer.blocks().try_for_each(|(at, _)| self.region.write(at, &[0; BLOCK_SIZE]))?);
            }
            (Operation::Read | Operation::Flush, _) => return Ok(()),
            (Operation::Discard, _) => {
                generations.iter_mut().for_each(|generation| *generation |= DISCARDED);
                return Ok(());
            }
            (Operation::Write | Operation::WriteInline, _) => {
                generations.iter_mut().for_each(|generation| *generation = generation.wrapping_add(1) & !DISCARDED);
            }
        }
        for (at, offset) in transfer.blocks() {
            self.region.write(at, &self.stamp(offset))?;
            if let Checking::EveryByte = checking {
                self.region.write(at + STAMP_SIZE, &self.pattern)?;
            }
        }
        Ok(())
    }

    /// Compares what a read has brought with what was last written there.
    pub fn check(&self, transfer: Transfer, checking: Checking) -> Result<(), Error> {
        let mut stamp = [0; STAMP_SIZE];
        let is_specified = |offset: usize| self.generations[offset / BLOCK_SIZE] & DISCARDED == 0;
        let read_blocks = transfer.blocks().take_while(|_| transfer.operation == Operation::Read);
        for (at, offset) in read_blocks.filter(|(_, offset)| is_specified(*offset)) {
            self.region.read(at, &mut stamp)?;
            if stamp != self.stamp(offset) || matches!(checking, Checking::EveryByte) && !self.has_pattern(at) {
                return Err("a block that was read differs from what was written".into());
            }
        }
        Ok(())
    }

    fn has_pattern(&self, block: usize) -> bool {
        let mut found = [0; BLOCK_SIZE - STAMP_SIZE];
        self.region.read(block + STAMP_SIZE, &mut found).is_ok() && found == self.pattern
    }
}
