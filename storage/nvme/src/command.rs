//! Encoding a [`Request`] as an NVM command.

use bareib_block::{Bytes, DiskError, Request};
use bareib_nvme_layout::{Command, IoOpcode, Range, Status};
use bareib_platform::{DmaAddr, PAGE_SIZE};

/// The size of a request's PRP list. It divides the page size, so no list is chained.
pub const PRP_LIST_BYTES: usize = 256;
/// The maximum length of a read or write: one page for each PRP list entry. PRP1 covers an unaligned start.
pub const MAX_TRANSFER_BYTES: usize = PRP_LIST_BYTES / size_of::<DmaAddr>() * PAGE_SIZE;
/// PRP entries are written in unrolled groups of this size.
const PRP_GROUP_ENTRIES: usize = 8;
/// The indices of an SQE's 64-bit words that hold CDW0 and NSID, PRP1, PRP2, CDW10 and 11, and CDW12 and 13.
const USED_WORDS: [usize; 5] = [0, 3, 4, 5, 6];

/// The words of an SQE that I/O commands use. All others stay zero in an I/O SQ, so they are never written.
#[derive(Clone, Copy, Default)]
pub struct IoCommand([u64; USED_WORDS.len()]);

impl IoCommand {
    #[inline(always)]
    fn pack(command: Command) -> Self {
        let words = command.0.as_chunks().0;
        Self(USED_WORDS.map(|index| u64::from_ne_bytes(words[index])))
    }

    #[inline(always)]
    pub fn write_to(&self, sqe: Bytes) {
        for (index, word) in USED_WORDS.into_iter().zip(self.0) {
            sqe.write64(index * size_of::<u64>(), word.to_ne_bytes());
        }
    }

    pub fn opcode(&self) -> IoOpcode {
        IoOpcode(self.0[0].to_ne_bytes()[0])
    }
}

/// What a successful command does to the volatile write cache.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum CacheEffect {
    #[default]
    None,
    Dirty,
    Flush,
}

/// The parameters of a namespace that commands depend on.
#[derive(Clone, Copy)]
pub struct CommandEncoder {
    pub nsid: u32,
    /// The base-2 logarithm of the block size.
    pub block_shift: u32,
}

impl CommandEncoder {
    /// Encodes `request` with the command identifier `cid`.
    ///
    /// `get_prp_list` returns [`PRP_LIST_BYTES`] that belong to the request, for its PRP list or deallocate range.
    #[inline(always)]
    pub fn encode_request(
        self,
        request: &Request,
        cid: u16,
        get_prp_list: impl FnOnce() -> Bytes,
    ) -> (IoCommand, CacheEffect) {
        let header = Command::new().with_id(cid).with_namespace(self.nsid);
        let (opcode, offset, data, fua, effect) = match *request {
            Request::Read { offset, into } => (IoOpcode::READ, offset, into, false, CacheEffect::None),
            Request::Write { offset, from, durable } => {
                (IoOpcode::WRITE, offset, from, durable, if durable { CacheEffect::None } else { CacheEffect::Dirty })
            }
            Request::Flush => return (IoCommand::pack(header.with_io_opcode(IoOpcode::FLUSH)), CacheEffect::Flush),
            Request::Zero { offset, len, deallocate } => {
                let command = self.set_lba_range(header, offset, len as usize);
                let command = command.with_io_opcode(IoOpcode::WRITE_ZEROES).with_deallocate_zeroes(deallocate);
                return (IoCommand::pack(command), CacheEffect::Dirty);
            }
            Request::Discard { offset, len } => {
                let range_list = get_prp_list();
                self.write_deallocate_range(range_list, offset, len);
                let command = header
                    .with_io_opcode(IoOpcode::DATASET_MANAGEMENT)
                    .with_deallocate_ranges(true)
                    .with_first_page(range_list.address());
                return (IoCommand::pack(command), CacheEffect::None);
            }
        };
        let command = self
            .set_lba_range(header, offset, data.size())
            .with_io_opcode(opcode)
            .with_force_unit_access(fua)
            .with_first_page(data.address())
            .with_second_page(build_prp2(data, get_prp_list));
        (IoCommand::pack(command), effect)
    }

    #[inline(always)]
    fn set_lba_range(self, command: Command, offset: u64, byte_count: usize) -> Command {
        command.with_first_block(offset >> self.block_shift).with_blocks(((byte_count >> self.block_shift) - 1) as u16)
    }

    #[inline(always)]
    fn write_deallocate_range(self, range_list: Bytes, offset: u64, byte_count: u32) {
        let range =
            Range::new().with_first_block(offset >> self.block_shift).with_blocks(byte_count >> self.block_shift);
        for (index, word) in range.0.as_chunks().0.iter().enumerate() {
            range_list.write64(index * size_of::<u64>(), *word);
        }
    }
}

/// Returns PRP2: zero if `data` lies in one page, its second page if it has two, or else a list that this fills.
#[inline(always)]
fn build_prp2(data: Bytes, get_prp_list: impl FnOnce() -> Bytes) -> DmaAddr {
    let page_offset = data.address().0 as usize % PAGE_SIZE;
    let end_offset = page_offset + data.size();
    if end_offset <= PAGE_SIZE {
        return DmaAddr(0);
    }
    let second_page = data.address().plus(PAGE_SIZE - page_offset);
    if end_offset <= 2 * PAGE_SIZE {
        return second_page;
    }
    let entry_count = (end_offset - 1) / PAGE_SIZE;
    let list = get_prp_list();
    // The last group may run past `entry_count`. The controller uses only the entries that the transfer length needs.
    for group_index in 0..entry_count.div_ceil(PRP_GROUP_ENTRIES) {
        const GROUP_BYTES: usize = PRP_GROUP_ENTRIES * size_of::<DmaAddr>();
        let group = list.part(group_index * GROUP_BYTES, GROUP_BYTES);
        let first_page = second_page.plus(group_index * PRP_GROUP_ENTRIES * PAGE_SIZE);
        for index in 0..PRP_GROUP_ENTRIES {
            group.write64(index * size_of::<DmaAddr>(), first_page.plus(index * PAGE_SIZE).0.to_le_bytes());
        }
    }
    list.address()
}

/// Translates a status other than success.
#[cold]
pub fn translate_error(status: Status) -> DiskError {
    match status {
        Status::UNRECOVERED_READ => DiskError::Unreadable,
        Status::WRITE_FAULT => DiskError::Unwritable,
        Status::WRITE_PROTECTED | Status::READ_ONLY_RANGE => DiskError::ReadOnly,
        Status::CAPACITY_EXCEEDED => DiskError::NoSpace,
        Status(other) => DiskError::Failed(other.into()),
    }
}
