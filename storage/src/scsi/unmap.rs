//! UNMAP: its whole parameter list is checked, and then each range is discarded in turn.

use bareib_verbs::layout;
use bareib_verbs::layout::{Place, at};

use super::dispatch::{Lun, ValidCdb};
use super::status::Sense;
use super::{Continuation, Status, Step};
use crate::poll_group::{Action, BlockIo, Command, Operation, SCRATCH_BYTES};

/// The maximum number of block descriptors in one list.
pub const MAX_UNMAP_DESCRIPTORS: usize = (SCRATCH_BYTES - Header::SIZE) / BlockDescriptor::SIZE;

const DESCRIPTOR_DATA_LENGTH: Place = at(2);

layout! {
    /// The header of the parameter list.
    struct Header[8] {
        /// The length in bytes of the block descriptors.
        descriptor_data_length: u16 = DESCRIPTOR_DATA_LENGTH,
    }

    /// A range to unmap.
    struct BlockDescriptor[16] {
        /// Its first block.
        lba: u64 = at(0),
        /// Its length in blocks.
        block_count: u32 = at(8),
    }
}

/// The maximum number of blocks in one command: 1 GiB, and at most 2^20, above which initiators distrust the limit.
pub fn get_max_unmap_blocks(lun: &Lun) -> u32 {
    lun.count_blocks(1 << 30).min(1 << 20)
}

fn get_list_len(valid: &ValidCdb) -> usize {
    SCRATCH_BYTES.min(valid.length as usize)
}

pub fn start_unmap(valid: &ValidCdb) -> Result<Step, Sense> {
    match get_list_len(valid) {
        0 => Ok(Step::Finish(Status::Good)),
        1..Header::SIZE => Err(Sense::LIST_LENGTH),
        len => Ok(Step::Act(Action::ReceiveData(len as u32), Continuation::Unmap(0))),
    }
}

/// Discards the range with `index`, after the list has been received or the previous range has been discarded.
pub fn discard_range(lun: &Lun, valid: &ValidCdb, command: &Command, index: u16) -> Result<Step, Sense> {
    let list = command.get_received_data(get_list_len(valid));
    // An incomplete last descriptor is ignored.
    let count = usize::from(Header(list.load(0)).descriptor_data_length()) / BlockDescriptor::SIZE;
    let get_offset = |index: usize| Header::SIZE + index * BlockDescriptor::SIZE;
    let get_extent = |index: usize| {
        let descriptor = BlockDescriptor(list.load(get_offset(index)));
        lun.unit.map_blocks(descriptor.lba(), descriptor.block_count()).ok_or(Sense::OUT_OF_RANGE)
    };
    let exceeds_limit = Sense::invalid_parameter(DESCRIPTOR_DATA_LENGTH);
    if count > MAX_UNMAP_DESCRIPTORS {
        return Err(exceeds_limit);
    }
    if get_offset(count) > list.size() {
        return Err(Sense::LIST_LENGTH);
    }
    let max_len = u64::from(get_max_unmap_blocks(lun)) * u64::from(lun.unit.block_size());
    if index == 0 && (0..count).try_fold(0, |sum, index| Ok(sum + get_extent(index)?.len))? > max_len {
        return Err(exceeds_limit);
    }
    if usize::from(index) == count {
        return Ok(Step::Finish(Status::Good));
    }
    let io = BlockIo { operation: Operation::Discard, extent: get_extent(index.into())?, fua: false };
    Ok(Step::Act(Action::Block(io), Continuation::Unmap(index + 1)))
}
