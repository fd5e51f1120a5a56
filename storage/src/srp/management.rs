//! Task management. A function completes only when the commands that it aborted can access neither disk nor initiator.
//!
//! Linux takes any response to an abort for success and reuses the tag, so a function that cannot be queued closes its
//! channel.

use super::wire::{self, Function, FunctionResult, Kind, TaskManagement};
use super::{SrpCommandState, SrpControl};
use crate::control::ControlContext;
use crate::logical_unit::NexusId;
use crate::poll_group::{AbortMode, Action, ControlRequest, OutstandingCommand, RequestHandle};
use crate::protocol::{CommandState, Session};
use crate::scsi::decode_lun;
use crate::{DisconnectReason, UnitId};

/// The maximum number of one channel's functions that wait at once.
pub const MAX_PENDING_FUNCTIONS: usize = 8;

/// The commands that a function aborts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Task(NexusId, u64),
    TaskSet(NexusId, UnitId),
    LogicalUnit(UnitId),
}

impl Scope {
    fn contains(self, outstanding: &OutstandingCommand<'_>) -> bool {
        let (Session::Srp(channel), command) = (outstanding.session, outstanding.command) else { return false };
        let iu = wire::Command(command.message.load(0));
        iu.kind() == Kind::COMMAND
            && match self {
                Self::Task(nexus, tag) => (nexus, tag) == (channel.nexus.id, iu.tag()),
                Self::TaskSet(nexus, unit) => (nexus, Some(unit)) == (channel.nexus.id, command.unit),
                Self::LogicalUnit(unit) => Some(unit) == command.unit,
            }
    }
}

#[derive(Clone, Copy)]
pub struct PendingFunction {
    handle: RequestHandle,
    scope: Scope,
    /// Whether its commands have ended, and the session's other channels have been fenced.
    has_fenced: bool,
}

impl SrpControl {
    pub(super) fn start_task_management(&mut self, context: &mut ControlContext, request: &ControlRequest) {
        let (handle, iu) = (request.handle, TaskManagement(request.command.message.load(0)));
        let Some(channel) = &mut self.channels[handle.connection] else { return };
        let (nexus, function) = (channel.nexus.id, iu.function());
        let scope = match (function, decode_lun(iu.lun()).and_then(|lun| channel.nexus.map.get(lun))) {
            (Function::ABORT_TASK, _) => Scope::Task(nexus, iu.victim()),
            // An initiator that may not write a unit may not disturb those that do.
            (Function::CLEAR_TASK_SET | Function::LOGICAL_UNIT_RESET, Some(grant)) if !grant.read_only => {
                Scope::LogicalUnit(grant.unit)
            }
            (Function::ABORT_TASK_SET | Function::CLEAR_TASK_SET | Function::LOGICAL_UNIT_RESET, grant) => {
                match grant {
                    Some(grant) => Scope::TaskSet(nexus, grant.unit),
                    None => return send_result(context, handle, FunctionResult::FAILED),
                }
            }
            _ => return send_result(context, handle, FunctionResult::UNSUPPORTED),
        };
        if channel.pending_functions.push(PendingFunction { handle, scope, has_fenced: false }).is_err() {
            let reason = DisconnectReason::Protocol("too many of the initiator's aborts are waiting");
            return context.close_connection(handle.connection, reason);
        }
        if let (Function::LOGICAL_UNIT_RESET, Scope::LogicalUnit(unit)) = (function, scope) {
            context.shared.protocols.scsi.report_reset(unit);
            context.shared.logical_units[unit].reset();
        }
        // Only a response can return a credit to another channel, even within the session.
        let select = |outstanding: &OutstandingCommand<'_>| match outstanding.handle.connection == handle.connection {
            _ if !scope.contains(outstanding) => None,
            true => Some(AbortMode::Silent),
            false => (!outstanding.is_complete).then_some(AbortMode::Reported),
        };
        context.for_each_group(|group| group.abort_commands(select));
        self.complete_task_management(context);
    }

    /// Responds to each function that has nothing left to wait for.
    pub(super) fn complete_task_management(&mut self, context: &ControlContext) {
        for id in self.channels.keys() {
            let Some(channel) = self.channels[id].as_mut().filter(|it| !it.pending_functions.is_empty()) else {
                continue;
            };
            let (nexus, mut pending) = (channel.nexus.id, core::mem::take(&mut channel.pending_functions));
            pending.retain_mut(|function| {
                let is_complete = self.advance_function(context, nexus, function);
                if is_complete {
                    send_result(context, function.handle, FunctionResult::COMPLETE);
                }
                !is_complete
            });
            self.channels[id].iter_mut().for_each(|channel| channel.pending_functions = core::mem::take(&mut pending));
        }
    }

    /// Returns whether a function of `nexus` is complete.
    fn advance_function(&self, context: &ControlContext, nexus: NexusId, function: &mut PendingFunction) -> bool {
        let is_pending = |outstanding: OutstandingCommand<'_>| {
            outstanding.abort.is_some_and(|mode| mode == AbortMode::Silent || !outstanding.is_complete)
                && function.scope.contains(&outstanding)
        };
        if !function.has_fenced && context.is_true_for_any_group(|group| group.iter_outstanding().any(is_pending)) {
            return false;
        }
        // An abort comes on its command's channel, so its response follows whatever that has sent.
        if let Scope::Task(..) = function.scope {
            return true;
        }
        let siblings = || {
            let members = self.channels.iter().filter(|(_, it)| it.as_ref().is_some_and(|it| it.nexus.id == nexus));
            members.map(|(id, _)| id).filter(|id| *id != function.handle.connection)
        };
        if !core::mem::replace(&mut function.has_fenced, true) {
            siblings().for_each(|id| context.with_group_of(id, |group| group.fence_connection(id)));
        }
        siblings().all(|id| !context.get_activity(id).is_fencing)
    }
}

fn send_result(context: &ControlContext, handle: RequestHandle, result: FunctionResult) {
    context.resume_request(handle, |command| {
        command.state = CommandState::Srp(SrpCommandState::TaskManagement(result));
        Action::Respond
    });
}
