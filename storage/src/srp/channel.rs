//! SRP's data path: request IUs in, response IUs out.

use bareib_mad::wire::fill;

use super::buffer::parse_data_location;
use super::wire::{self, FunctionResult, Kind, Logout, LogoutReason, Response, TaskManagement};
use crate::DisconnectReason;
use crate::poll_group::{Action, BlockIo, Command, CommandContext, DataDirection, Failure, ResponseContext};
use crate::protocol::{CommandState, FabricProtocol, MAX_RESPONSE_BYTES, ResponseSink};
use crate::scsi::{self, Continuation, Nexus, Status, Step, Task};
use crate::shared::SharedState;

// Task attributes.
const SIMPLE: u8 = 0;
const HEAD_OF_QUEUE: u8 = 1;
const ORDERED: u8 = 2;

/// The parameters that a channel's login has negotiated.
#[derive(Clone, Copy)]
pub struct SrpChannel {
    pub(super) nexus: Nexus,
    pub(super) max_iu_len: u32,
    /// The offset of immediate data in a command IU, or 0 if there is to be none.
    pub(super) immediate_offset: u16,
}

#[derive(Clone, Copy)]
pub enum SrpCommandState {
    /// A SCSI command. `overflow` counts data that did not fit the initiator's buffer.
    Running {
        continuation: Continuation,
        overflow: u32,
    },
    Finished {
        status: Status,
        overflow: u32,
    },
    TaskManagement(FunctionResult),
    Logout(LogoutReason),
}

impl SrpChannel {
    #[inline(always)]
    fn is_valid_len(&self, command: &Command, min_len: usize) -> bool {
        (min_len as u32..=self.max_iu_len).contains(&command.message_len)
    }

    /// Sets the location of the command's data, and returns whether its description is well formed.
    #[inline(always)]
    fn parse_data(&self, iu: &wire::Command, command: &mut Command) -> bool {
        let message = command.message.part(0, command.message_len as usize);
        let location = parse_data_location(iu, message, self.immediate_offset);
        if let Ok(Some(location)) = location {
            command.set_data(location);
        }
        location.is_ok()
    }

    fn get_task(&self, iu: &wire::Command) -> Task<'_> {
        Task { nexus: &self.nexus, lun: iu.lun(), cdb: iu.cdb() }
    }

    fn start_task(&self, context: &mut CommandContext<'_>, iu: &wire::Command, command: &mut Command) -> Action {
        let (task, attribute) = (self.get_task(iu), iu.attribute());
        let step = if !self.parse_data(iu, command) {
            Step::Finish(Status::INVALID_IU_FIELD)
        } else if !matches!(attribute, SIMPLE | HEAD_OF_QUEUE | ORDERED) {
            Step::Finish(Status::INVALID_MESSAGE)
        } else if attribute == ORDERED && !context.has_waited || attribute == SIMPLE && context.is_behind_barrier {
            // Task management must find it by its unit meanwhile.
            command.unit = task.find_grant().map(|grant| grant.unit);
            return Action::WaitForOrder { is_barrier: attribute == ORDERED };
        } else {
            task.start(context, command)
        };
        apply_step(command, step, 0)
    }
}

fn apply_step(command: &mut Command, step: Step, mut overflow: u32) -> Action {
    let (action, state) = match step {
        Step::Finish(status) => (Action::Respond, SrpCommandState::Finished { status, overflow }),
        Step::Act(action, continuation) => {
            if let Action::SendData(len) = action {
                overflow = len.saturating_sub(command.data.get_available(DataDirection::ToInitiator));
            }
            (action, SrpCommandState::Running { continuation, overflow })
        }
    };
    command.state = match state {
        SrpCommandState::Running { continuation: Continuation::Finish, overflow: 0 }
        | SrpCommandState::Finished { status: Status::Good, overflow: 0 } => CommandState::None,
        _ => CommandState::Srp(state),
    };
    action
}

impl FabricProtocol for SrpChannel {
    #[inline(always)]
    fn parse_transfer(&self, shared: &'static SharedState, command: &mut Command) -> Option<BlockIo> {
        let iu = wire::Command(command.message.load(0));
        if iu.kind() != Kind::COMMAND || iu.attribute() != SIMPLE || !self.is_valid_len(command, wire::Command::SIZE) {
            return None;
        }
        let (unit, io) = scsi::decode_transfer(shared, &self.nexus, iu.lun(), iu.cdb())?;
        command.unit = Some(unit);
        self.parse_data(&iu, command).then_some(io)
    }

    fn parse_command(&self, context: &mut CommandContext<'_>, command: &mut Command) -> Action {
        let iu = wire::Command(command.message.load(0));
        let (reason, description) = match iu.kind() {
            Kind::COMMAND if self.is_valid_len(command, wire::Command::SIZE) => {
                return self.start_task(context, &iu, command);
            }
            Kind::TASK_MANAGEMENT if self.is_valid_len(command, TaskManagement::SIZE) => {
                return Action::Control { pauses_responses: true };
            }
            Kind::INITIATOR_LOGOUT if self.is_valid_len(command, Logout::SIZE) => {
                return Action::Close(DisconnectReason::Disconnected);
            }
            kind if command.message_len == 0
                || matches!(kind, Kind::COMMAND | Kind::TASK_MANAGEMENT | Kind::INITIATOR_LOGOUT) =>
            {
                (LogoutReason::INVALID_LENGTH, "the initiator sent a request of the wrong length")
            }
            _ => (LogoutReason::INVALID_KIND, "the initiator sent something that is not a request"),
        };
        command.state = CommandState::Srp(SrpCommandState::Logout(reason));
        Action::RespondAndClose(description)
    }

    fn continue_command(
        &self,
        context: &mut CommandContext<'_>,
        command: &mut Command,
        result: Result<(), Failure>,
    ) -> Action {
        let (continuation, overflow) = match command.state {
            CommandState::Srp(SrpCommandState::Running { continuation, overflow }) => (continuation, overflow),
            _ => (Continuation::Finish, 0),
        };
        let step =
            self.get_task(&wire::Command(command.message.load(0))).resume(context, command, continuation, result);
        apply_step(command, step, overflow)
    }

    #[inline(always)]
    fn build_response(&self, context: ResponseContext<'_>, command: &Command, sink: impl ResponseSink) {
        const TAG_OFFSET: usize = 8;
        let tag = u64::from_be_bytes(command.message.load(TAG_OFFSET));
        // It also returns the credits of commands that were aborted without a response.
        let credits = 1 + core::mem::take(context.dropped_count);
        let response = Response::new().with_kind(Kind::RESPONSE).with_credits(credits).with_tag(tag);
        if matches!(command.state, CommandState::None) && command.data.residual() == 0 {
            sink.send_response(&response.0, None);
        } else {
            let (bytes, len) = build_other_response(response, command);
            sink.send_response(&bytes[..len], None);
        }
    }
}

/// Returns an IU with a residual, a status, a task management result or a logout, and its length.
#[inline(never)]
fn build_other_response(response: Response, command: &Command) -> ([u8; MAX_RESPONSE_BYTES], usize) {
    let append = |response: Response, data: &[u8]| {
        let (mut bytes, len): ([u8; MAX_RESPONSE_BYTES], _) = (fill(response.0), Response::SIZE + data.len());
        bytes[Response::SIZE..len].copy_from_slice(data);
        (bytes, len)
    };
    let (status, overflow) = match command.state {
        CommandState::Srp(SrpCommandState::Finished { status, overflow }) => (status, overflow),
        CommandState::Srp(SrpCommandState::TaskManagement(FunctionResult(result))) => {
            return append(response.with_has_result(true).with_result_length(4), &[0, 0, 0, result]);
        }
        CommandState::Srp(SrpCommandState::Logout(reason)) => {
            return (fill(Logout::new().with_kind(Kind::TARGET_LOGOUT).with_reason(reason).0), Logout::SIZE);
        }
        _ => (Status::Good, 0),
    };
    let residual = command.data.residual();
    let mut response = match command.data.direction() {
        DataDirection::FromInitiator => response.with_out_under(residual != 0).with_out_residual(residual),
        DataDirection::ToInitiator => response.with_in_under(residual != 0).with_in_residual(residual),
    };
    if overflow != 0 {
        response = response.with_in_over(true).with_in_residual(overflow);
    }
    match status {
        Status::Good => append(response, &[]),
        Status::Other(code) => append(response.with_status(code), &[]),
        Status::Check(sense) => {
            let response = response.with_status(Response::CHECK_CONDITION).with_has_sense(true);
            append(response.with_sense_length(sense.len() as u32), &sense)
        }
    }
}
