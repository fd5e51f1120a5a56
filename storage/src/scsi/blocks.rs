//! Commands that address one range of blocks.

use bareib_verbs::layout::{Place, bits};

use super::command::Kind;
use super::dispatch::{Lun, ValidCdb};
use super::status::Sense;
use super::{Continuation, Status, Step};
use crate::catalog::Extent;
use crate::poll_group::{Action, BlockIo, Command, MAX_COMPARE_AND_WRITE_BYTES, MAX_TRANSFER_BYTES, Operation};

/// The maximum length of a WRITE SAME. A slow disk still completes it within an initiator's usual timeout of 30 s.
pub const MAX_WRITE_SAME_BYTES: u32 = 256 << 20;

/// VERIFY and WRITE AND VERIFY: what the blocks are compared with.
const BYTCHK: Place = bits(13, 2);
/// WRITE SAME: whether it may unmap.
const UNMAP: Place = bits(12, 1);
/// WRITE SAME: whether it writes zeros and takes no data.
const NDOB: Place = bits(15, 1);
/// SEND DIAGNOSTIC: whether it asks for the default self-test.
const SELFTEST: Place = bits(13, 1);

fn get_extent(lun: &Lun, valid: &ValidCdb) -> Result<Extent, Sense> {
    let ValidCdb { spec, cdb, length } = *valid;
    let (lba, block_count) = match spec.len() {
        6 => (cdb.lba_6().into(), if length == 0 { 256 } else { length }),
        16 => (cdb.lba_16(), length),
        _ => (cdb.lba_10().into(), length),
    };
    lun.unit.map_blocks(lba, block_count).ok_or(Sense::OUT_OF_RANGE)
}

fn run_io(operation: Operation, extent: Extent, fua: bool) -> Step {
    Step::Act(Action::Block(BlockIo { operation, extent, fua }), Continuation::Finish)
}

pub fn start_block_command(lun: &Lun, valid: &ValidCdb) -> Result<Step, Sense> {
    let (extent, cdb) = (get_extent(lun, valid)?, &valid.cdb);
    let (fua, invalid_length) =
        (valid.spec.len() != 6 && cdb.force_unit_access(), Sense::invalid_field(valid.spec.get_length_field()));
    let (step, max_len) = match valid.spec.kind {
        Kind::Read => (run_io(Operation::Read, extent, fua), MAX_TRANSFER_BYTES),
        Kind::Write => (run_io(Operation::Write, extent, fua), MAX_TRANSFER_BYTES),
        Kind::CompareAndWrite => (run_io(Operation::CompareAndWrite, extent, fua), MAX_COMPARE_AND_WRITE_BYTES),
        // It is the medium that is verified, so these bypass the cache.
        Kind::Verify | Kind::WriteAndVerify => {
            let operation = match (valid.spec.kind, cdb.get_field(BYTCHK)) {
                (Kind::WriteAndVerify, 0 | 1) => Operation::WriteAndVerify,
                (_, 0) => Operation::Verify,
                (_, 1) => Operation::Compare,
                _ => return Err(Sense::invalid_field(BYTCHK)),
            };
            (run_io(operation, extent, true), MAX_TRANSFER_BYTES)
        }
        // For WRITE SAME, 0 blocks would mean the rest of the unit. The Block Limits page says that this is refused.
        _ if extent.len == 0 => return Err(invalid_length),
        _ if cdb.get_flag(NDOB) => {
            (run_io(Operation::Zero { deallocate: cdb.get_flag(UNMAP) }, extent, false), MAX_WRITE_SAME_BYTES)
        }
        _ => (Step::Act(Action::ReceiveData(lun.unit.block_size()), Continuation::WriteSame), MAX_WRITE_SAME_BYTES),
    };
    if extent.len > max_len.into() { Err(invalid_length) } else { Ok(step) }
}

/// Runs when the block of a WRITE SAME has been received. A block of zeros needs no data transfer to the disk.
pub fn continue_write_same(lun: &Lun, valid: &ValidCdb, command: &Command) -> Result<Step, Sense> {
    let block = command.get_received_data(lun.unit.block_size() as usize);
    let operation = match (0..block.size()).step_by(8).all(|offset| block.load(offset) == [0; 8]) {
        true => Operation::Zero { deallocate: valid.cdb.get_flag(UNMAP) },
        false => Operation::Fill { pattern_len: block.size() as u16 },
    };
    Ok(run_io(operation, get_extent(lun, valid)?, false))
}

pub fn start_synchronize(lun: &Lun, valid: &ValidCdb) -> Result<Step, Sense> {
    get_extent(lun, valid).map(|_| lun.flush())
}

/// SEND DIAGNOSTIC. The default self-test reads the unit's first block.
pub fn start_self_test(lun: &Lun, valid: &ValidCdb) -> Result<Step, Sense> {
    let extent = lun.unit.map_blocks(0, 1).filter(|_| valid.cdb.get_flag(SELFTEST));
    Ok(extent.map_or(Step::Finish(Status::Good), |extent| run_io(Operation::Verify, extent, false)))
}
