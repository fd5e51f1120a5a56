//! The commands of an I/O queue.

use bareib_nvme_layout::{self as nvme, EVERY_NAMESPACE, IoOpcode, Range, Status};

use super::capsule::{expect_data, get_lun};
use super::{Continuation, NvmeCommandState, NvmeQueue};
use crate::logical_unit::LogicalUnit;
use crate::poll_group::{Action, BlockIo, Command, CommandContext, DataDirection, MAX_TRANSFER_BYTES, Operation};
use crate::protocol::CommandState;
use crate::shared::SharedState;
use crate::table::Key;
use crate::{Grant, UnitId};

fn set_continuation(command: &mut Command, continuation: Continuation) {
    command.state = CommandState::Nvme(NvmeCommandState::Running(continuation));
}

fn get_range_list_len(entry: &nvme::Command) -> u32 {
    (u32::from(entry.ranges()) + 1) * Range::SIZE as u32
}

impl NvmeQueue {
    /// Returns the namespace that `entry` addresses, if the host may use it.
    #[inline(always)]
    fn find_namespace(
        &self,
        shared: &'static SharedState,
        entry: &nvme::Command,
        modifies_blocks: bool,
    ) -> Result<(UnitId, &'static LogicalUnit), Status> {
        let grant = shared.lun_maps[self.rule].get(get_lun(entry).ok_or(Status::INVALID_NAMESPACE)?);
        // The specification has a valid but inactive NSID fail as an invalid field.
        let Grant { unit: id, read_only, .. } =
            grant.filter(|grant| !grant.temporary || self.is_scan_complete).ok_or(Status::INVALID_FIELD)?;
        let unit = &shared.logical_units[id];
        if unit.reservation.holder().is_some() {
            return Err(Status::RESERVATION_CONFLICT);
        }
        if modifies_blocks && read_only { Err(Status::WRITE_PROTECTED) } else { Ok((id, unit)) }
    }

    /// Decodes a command that has a starting LBA and a block count.
    #[inline(always)]
    fn build_block_io(
        &self,
        shared: &'static SharedState,
        entry: &nvme::Command,
        command: &mut Command,
        operation: Operation,
    ) -> Result<BlockIo, Status> {
        let is_write = !matches!(operation, Operation::Read);
        let (id, unit) = self.find_namespace(shared, entry, is_write)?;
        command.unit = Some(id);
        let extent = unit.map_blocks(entry.first_block(), u32::from(entry.blocks()) + 1).ok_or(Status::OUT_OF_RANGE)?;
        Ok(BlockIo { operation, extent, fua: entry.force_unit_access() || is_write && self.forces_fua })
    }

    /// Read and Write.
    #[inline(always)]
    pub(super) fn start_transfer(
        &self,
        shared: &'static SharedState,
        entry: &nvme::Command,
        command: &mut Command,
        operation: Operation,
    ) -> Result<BlockIo, Status> {
        let direction = if matches!(operation, Operation::Read) {
            DataDirection::ToInitiator
        } else {
            DataDirection::FromInitiator
        };
        let io = self.build_block_io(shared, entry, command, operation)?;
        if io.extent.len > MAX_TRANSFER_BYTES.into() {
            return Err(Status::INVALID_FIELD);
        }
        expect_data(entry, command, direction, |len| u64::from(len) == io.extent.len).map(|()| io)
    }

    pub(super) fn start_io(
        &self,
        context: &CommandContext<'_>,
        entry: &nvme::Command,
        command: &mut Command,
    ) -> Result<Action, Status> {
        match entry.io_opcode() {
            IoOpcode::READ => self.start_transfer(context.shared, entry, command, Operation::Read).map(Action::Block),
            IoOpcode::WRITE => self.start_transfer(context.shared, entry, command, Operation::Write).map(Action::Block),
            IoOpcode::WRITE_ZEROES => {
                let operation = Operation::Zero { deallocate: entry.deallocate_zeroes() };
                self.build_block_io(context.shared, entry, command, operation).map(Action::Block)
            }
            IoOpcode::FLUSH if entry.namespace() == EVERY_NAMESPACE => {
                Ok(self.flush_next_disk(context.shared, command, 0, false))
            }
            IoOpcode::FLUSH => {
                let (id, unit) = self.find_namespace(context.shared, entry, false)?;
                command.unit = Some(id);
                Ok(Action::Block(BlockIo::flush(unit.disk(), true)))
            }
            IoOpcode::DATASET_MANAGEMENT => {
                command.unit = Some(self.find_namespace(context.shared, entry, entry.deallocate_ranges())?.0);
                // Linux always offers a buffer for the maximum number of ranges.
                expect_data(entry, command, DataDirection::FromInitiator, |len| len >= get_range_list_len(entry))?;
                set_continuation(command, Continuation::Discard(0));
                Ok(Action::ReceiveData(get_range_list_len(entry)))
            }
            _ => Err(Status::INVALID_OPCODE),
        }
    }

    /// Returns the flush of the next disk of the controller's namespaces that has no bit in `flushed_disks`.
    pub(super) fn find_next_flush(
        &self,
        shared: &SharedState,
        flushed_disks: u32,
        is_shutdown: bool,
    ) -> Option<(Action, Continuation)> {
        let mut disks = shared.lun_maps[self.rule].iter().map(|(_, grant)| shared.logical_units[grant.unit].disk());
        let disk = disks.find(|disk| flushed_disks & 1 << disk.index() == 0)?;
        let continuation = Continuation::FlushAll { flushed_disks: flushed_disks | 1 << disk.index(), is_shutdown };
        // Linux ignores a failed shutdown, and may go on through another controller, which must report the loss again.
        Some((Action::Block(BlockIo::flush(disk, !is_shutdown)), continuation))
    }

    pub(super) fn flush_next_disk(
        &self,
        shared: &SharedState,
        command: &mut Command,
        flushed_disks: u32,
        is_shutdown: bool,
    ) -> Action {
        let last_action = if is_shutdown { Action::Control { pauses_responses: false } } else { Action::Respond };
        let (action, continuation) =
            self.find_next_flush(shared, flushed_disks, is_shutdown).unwrap_or((last_action, Continuation::Finish));
        set_continuation(command, continuation);
        action
    }

    /// Discards the range with `index` of a Dataset Management command, whose range list has been received.
    pub(super) fn discard_range(
        &self,
        context: &CommandContext<'_>,
        command: &mut Command,
        index: u16,
    ) -> Result<Action, Status> {
        let entry = nvme::Command(command.message.load(0));
        let unit = match self.find_namespace(context.shared, &entry, entry.deallocate_ranges()) {
            Ok((id, unit)) if command.unit == Some(id) => unit,
            // The NSID has changed its meaning. The host retries.
            _ => return Err(Status::NAMESPACE_NOT_READY),
        };
        let (list, last_index) =
            (command.get_received_data(get_range_list_len(&entry) as usize), u16::from(entry.ranges()));
        let get_extent = |index: u16| {
            let range = Range(list.load(usize::from(index) * Range::SIZE));
            unit.map_blocks(range.first_block(), range.blocks()).ok_or(Status::OUT_OF_RANGE)
        };
        if index == 0 {
            (0..=last_index).try_for_each(|index| get_extent(index).map(drop))?;
        }
        // The other attributes are only hints.
        if !entry.deallocate_ranges() || index > last_index {
            return Ok(Action::Respond);
        }
        set_continuation(command, Continuation::Discard(index + 1));
        Ok(Action::Block(BlockIo { operation: Operation::Discard, extent: get_extent(index)?, fua: false }))
    }
}
