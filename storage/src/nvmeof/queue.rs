//! NVMe's data path: command capsules in, completions out.

use bareib_nvme_layout::{self as nvme, AdminOpcode, Completion, IoOpcode, Status};

use super::capsule::{get_key_to_invalidate, is_unfused_sgl};
use super::{ADMIN_QUEUE, Continuation, NvmeCommandState};
use crate::block::DiskError;
use crate::poll_group::{Action, BlockIo, Command, CommandContext, Failure, Operation, ResponseContext};
use crate::protocol::{CommandState, FabricProtocol, ResponseSink};
use crate::shared::SharedState;
use crate::{DisconnectReason, RuleId};

const TO_CONTROL_PLANE: Action = Action::Control { pauses_responses: false };

/// What a queue's CPU knows of the queue and its controller. The control plane updates it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct NvmeQueue {
    pub(super) id: u16,
    pub(super) entry_count: u16,
    /// The controller's namespaces.
    pub(super) rule: RuleId,
    /// Whether the queue is connected, and its controller accepts more than fabrics commands.
    pub(super) is_running: bool,
    /// Whether temporary namespaces are active.
    pub(super) is_scan_complete: bool,
    /// Whether the host was told that there is no volatile write cache, and so never flushes.
    pub(super) forces_fua: bool,
    /// ACRE: whether the host honours a command retry delay.
    pub(super) has_retry_delay: bool,
}

/// A failure passes through the control plane, which keeps the error log and may have an Abort waiting for it.
#[cold]
fn fail_command(command: &mut Command, status: Status) -> Action {
    command.state = CommandState::Nvme(NvmeCommandState::Finished(status, 0));
    TO_CONTROL_PLANE
}

fn get_failure_status(failure: Failure) -> Status {
    match failure {
        Failure::Aborted => Status::ABORTED,
        Failure::Busy => Status::NAMESPACE_NOT_READY,
        Failure::Disk { error: DiskError::Unreadable, .. } => Status::UNRECOVERED_READ,
        Failure::Disk { error: DiskError::Unwritable, .. } | Failure::LostWrites => Status::WRITE_FAULT,
        Failure::Disk { error: DiskError::ReadOnly, .. } => Status::WRITE_PROTECTED,
        Failure::Disk { error: DiskError::NoSpace, .. } => Status::CAPACITY_EXCEEDED,
        Failure::Disk { .. } | Failure::Miscompare { .. } => Status::INTERNAL_ERROR,
        Failure::ShortBuffer | Failure::ShortTable => Status::INVALID_DATA_LENGTH,
    }
}

impl FabricProtocol for NvmeQueue {
    #[inline(always)]
    fn parse_transfer(&self, shared: &'static SharedState, command: &mut Command) -> Option<BlockIo> {
        let entry = nvme::Command(command.message.load(0));
        let is_io = self.id != ADMIN_QUEUE && self.is_running && command.message_len >= nvme::Command::SIZE as u32;
        match entry.io_opcode() {
            _ if !is_io || !is_unfused_sgl(&entry) => None,
            IoOpcode::READ => self.start_transfer(shared, &entry, command, Operation::Read).ok(),
            IoOpcode::WRITE => self.start_transfer(shared, &entry, command, Operation::Write).ok(),
            _ => None,
        }
    }

    fn parse_command(&self, context: &mut CommandContext<'_>, command: &mut Command) -> Action {
        let entry = nvme::Command(command.message.load(0));
        if command.message_len < nvme::Command::SIZE as u32 {
            // It has no identifier that a completion could name.
            return Action::Close(DisconnectReason::Protocol("the host sent a capsule shorter than a command"));
        }
        if !self.is_running || !is_unfused_sgl(&entry) || entry.admin_opcode() == AdminOpcode::FABRICS {
            return TO_CONTROL_PLANE;
        }
        match (self.id, entry.admin_opcode()) {
            // Its arrival is all that counts.
            (ADMIN_QUEUE, AdminOpcode::KEEP_ALIVE) => Action::Respond,
            (ADMIN_QUEUE, _) => TO_CONTROL_PLANE,
            _ => self.start_io(context, &entry, command).unwrap_or_else(|status| fail_command(command, status)),
        }
    }

    fn continue_command(
        &self,
        context: &mut CommandContext<'_>,
        command: &mut Command,
        result: Result<(), Failure>,
    ) -> Action {
        let action = match (result, command.state) {
            (Err(failure), _) => Err(get_failure_status(failure)),
            (_, CommandState::Nvme(NvmeCommandState::Running(continuation))) => match continuation {
                Continuation::FlushAll { flushed_disks, is_shutdown } => {
                    Ok(self.flush_next_disk(context.shared, command, flushed_disks, is_shutdown))
                }
                Continuation::Discard(index) => self.discard_range(context, command, index),
                _ => Ok(TO_CONTROL_PLANE),
            },
            _ => Ok(Action::Respond),
        };
        action.unwrap_or_else(|status| fail_command(command, status))
    }

    #[inline(always)]
    fn build_response(&self, context: ResponseContext<'_>, command: &Command, sink: impl ResponseSink) {
        let head = context.arrival_count.checked_rem(self.entry_count.into()).unwrap_or(0) as u16;
        let id = u16::from_le_bytes({
            let [_, _, low, high, ..] = command.message.load::<8>(0);
            [low, high]
        });
        let completion = Completion::new().with_id(id).with_queue(self.id).with_head(head);
        let key = get_key_to_invalidate(command.message);
        match command.state {
            CommandState::Nvme(NvmeCommandState::Finished(status, result)) => {
                sink.send_response(&self.add_status(completion, status, result).0, key)
            }
            _ => sink.send_response(&completion.0, key),
        }
    }
}

impl NvmeQueue {
    #[inline(never)]
    fn add_status(&self, completion: Completion, status: Status, result: u64) -> Completion {
        let is_retryable = matches!(
            status,
            Status::SUCCESS
                | Status::ABORTED
                | Status::INTERNAL_ERROR
                | Status::NAMESPACE_NOT_READY
                | Status::TOO_MANY_ABORTS
        );
        let retry_delay = u8::from(self.has_retry_delay && status == Status::NAMESPACE_NOT_READY);
        completion
            .with_result(result)
            .with_status(status)
            .with_do_not_retry(!is_retryable)
            .with_retry_delay(retry_delay)
    }
}
