//! The SCSI device server (SPC-4, SBC-3), independent of SRP. `docs/scsi.md` lists its commands.
//!
//! Every command runs on its connection's CPU. The state that commands share is atomic.

mod attachment;
mod blocks;
mod command;
mod dispatch;
mod inquiry;
mod mode;
mod nexus;
mod reports;
mod status;
mod unmap;

pub use attachment::ScanProgress;
use command::{Cdb, CommandSpec};
pub use dispatch::Task;
pub use nexus::{DeviceServer, Nexus};
pub use status::Status;

use crate::UnitId;
use crate::poll_group::{Action, BlockIo, MAX_TRANSFER_BYTES, Operation};
use crate::shared::SharedState;

/// What a task needs next.
pub enum Step {
    Act(Action, Continuation),
    Finish(Status),
}

/// What a task does when its action has succeeded.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Continuation {
    #[default]
    Finish,
    /// Writes the block that has been received to the whole range.
    WriteSame,
    /// Checks the parameter list that has been received.
    ModeSelect,
    /// Discards the range with this index in the parameter list.
    Unmap(u16),
}

/// Decodes a LUN of the only form that the target reports: single level, peripheral device addressing.
#[inline(always)]
pub fn decode_lun(lun: [u8; 8]) -> Option<u8> {
    let [_, number, ..] = lun;
    (u64::from_le_bytes(lun) & !0xff00 == 0).then_some(number)
}

/// Returns the I/O of a valid READ or WRITE of 10 or 16 bytes to a unit that is ready for `nexus`.
/// For anything else [`Task::start`] finds the right status.
#[inline(always)]
pub fn decode_transfer(shared: &SharedState, nexus: &Nexus, lun: [u8; 8], cdb: [u8; 16]) -> Option<(UnitId, BlockIo)> {
    let cdb = Cdb(cdb);
    let (operation, (lba, block_count)) = if cdb.is_valid(CommandSpec::READ_10) {
        (Operation::Read, cdb.range_10())
    } else if cdb.is_valid(CommandSpec::WRITE_10) {
        (Operation::Write, cdb.range_10())
    } else if cdb.is_valid(CommandSpec::READ_16) {
        (Operation::Read, cdb.range_16())
    } else if cdb.is_valid(CommandSpec::WRITE_16) {
        (Operation::Write, cdb.range_16())
    } else {
        return None;
    };
    let lun = decode_lun(lun)?;
    let grant = nexus.map.get(lun)?;
    let unit = &shared.logical_units[grant.unit];
    let is_ready = !nexus.has_attention(grant.unit)
        && (!grant.temporary || nexus.is_attached(lun))
        && (!grant.read_only || matches!(operation, Operation::Read))
        && !unit.reservation.conflicts_with(nexus.id)
        && !unit.is_stopped();
    let extent =
        unit.map_blocks(lba, block_count).filter(|extent| is_ready && extent.len <= MAX_TRANSFER_BYTES.into())?;
    Some((grant.unit, BlockIo { operation, extent, fua: cdb.force_unit_access() }))
}
