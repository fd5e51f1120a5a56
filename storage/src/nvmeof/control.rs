//! NVMe's control plane: it routes admin and fabrics commands to their controllers, and runs the timers.

use bareib_nvme_layout::fabrics::FabricsKind;
use bareib_nvme_layout::registers::Shutdown;
use bareib_nvme_layout::{AdminOpcode, Status};
use bareib_verbs::Wait;
use bareib_verbs::platform::{Platform, PlatformError};
use bareib_verbs::time::Instant;

use super::capsule::{Capsule, has_valid_flags};
use super::controller::Controller;
use super::portal::Portals;
use super::scan::ScanState;
use super::{ADMIN_QUEUE, CommandError, Continuation, NvmeCommandState, NvmeQueue, Step, StepResult, connect};
use crate::control::ControlContext;
use crate::host_table::HostTable;
use crate::poll_group::{Action, ConnectionId, ControlRequest, RequestHandle};
use crate::protocol::{Acceptance, CommandState, Login, ProtocolControl, ReceiveSource, Refusal, Session};
use crate::table::Table;
use crate::{DisconnectReason, Limits, UnitId};

/// The control plane's record of a connection.
#[derive(Clone, Copy)]
pub(super) struct QueueRecord {
    pub id: u16,
    pub entry_count: u16,
    /// The maximum depth that a further connection could have had when this one was accepted.
    pub max_io_depth: u16,
    pub receives: ReceiveSource,
    /// The index of the portal that it came through.
    pub portal: u8,
    /// Its controller's admin queue, once it has connected.
    pub admin: Option<ConnectionId>,
    /// When it closes, unless it has connected by then or, as an admitted host's admin queue, has been kept alive.
    pub deadline: Instant,
    /// What its poll group was last given.
    pub published: NvmeQueue,
}

pub(crate) struct NvmeControl {
    pub(super) portals: Portals,
    pub(super) queues: Table<ConnectionId, Option<QueueRecord>>,
    /// Each at the index of its admin queue.
    pub(super) controllers: Table<ConnectionId, Option<Controller>>,
    /// Hosts that lost a controller after its first scan. Each one's next controller skips that scan.
    pub(super) disconnected_hosts: HostTable<()>,
    pub(super) last_controller_id: u16,
}

impl NvmeControl {
    pub fn new(wait: Wait, platform: &impl Platform, limits: &Limits) -> Result<Self, PlatformError> {
        Ok(Self {
            portals: Portals::new(),
            queues: Table::new(wait, platform, limits.channels, |_| None)?,
            controllers: Table::new(wait, platform, limits.channels, |_| None)?,
            disconnected_hosts: HostTable::new(wait, platform, limits)?,
            // After a reboot a host still has the IDs of its lost controllers, and refuses a new one that repeats any.
            last_controller_id: platform.entropy() as u16,
        })
    }

    fn get_controller_mut(&mut self, connection: ConnectionId) -> Option<&mut Controller> {
        self.controllers[self.queues[connection]?.admin?].as_mut()
    }

    fn start_command(
        &mut self,
        context: &mut ControlContext,
        capsule: &mut Capsule,
        queue: &QueueRecord,
    ) -> StepResult {
        let entry = capsule.entry;
        if !has_valid_flags(&entry) {
            return Err(Status::INVALID_FIELD.into());
        }
        let fabrics = (entry.admin_opcode() == AdminOpcode::FABRICS).then(|| entry.fabrics_kind());
        let Some(controller) = queue.admin.and_then(|admin| self.controllers[admin].as_mut()) else {
            return match fabrics {
                Some(FabricsKind::CONNECT) => connect::start_connect(capsule),
                _ => Err(Status::OUT_OF_SEQUENCE.into()),
            };
        };
        match (fabrics, queue.id) {
            (Some(FabricsKind::CONNECT), _) => Err(Status::OUT_OF_SEQUENCE.into()),
            (Some(FabricsKind::PROPERTY_GET), ADMIN_QUEUE) => controller.get_property(&entry),
            (Some(FabricsKind::PROPERTY_SET), ADMIN_QUEUE) => controller.set_property(context, capsule),
            (Some(_), _) => Err(Status::INVALID_OPCODE.into()),
            (None, ADMIN_QUEUE) if controller.is_running() => controller.execute_admin(context, &self.portals, capsule),
            // An I/O command comes here only if it arrived before its queue was running.
            (None, _) => Err(Status::OUT_OF_SEQUENCE.into()),
        }
    }

    fn continue_command(
        &mut self,
        context: &mut ControlContext,
        capsule: &mut Capsule,
        next: Continuation,
    ) -> StepResult {
        let admin = self.queues[capsule.handle.connection].and_then(|queue| queue.admin);
        match (next, admin.and_then(|admin| self.controllers[admin].as_mut())) {
            (Continuation::Finish, _) => Ok(Step::Finish(0)),
            (Continuation::Connect, None) => self.finish_connect(context, capsule),
            (Continuation::HostBehavior, Some(controller)) => controller.set_host_behavior(capsule),
            (Continuation::Log(sent_len), Some(controller)) => {
                controller.send_log(context, &self.portals, capsule, sent_len)
            }
            _ => Err(Status::OUT_OF_SEQUENCE.into()),
        }
    }

    /// Passes the state of the controller of `connection` to the poll groups of its queues.
    fn publish_queues(&mut self, context: &ControlContext, connection: ConnectionId) {
        let admin = self.queues[connection].and_then(|queue| queue.admin);
        let Some(controller) = admin.and_then(|admin| self.controllers[admin].as_ref()) else { return };
        for id in controller.iter_io_queues().chain([controller.admin]) {
            let Some(record) = &mut self.queues[id] else { continue };
            let queue = NvmeQueue { id: record.id, entry_count: record.entry_count, ..controller.get_queue_state() };
            if core::mem::replace(&mut record.published, queue) != queue {
                context.with_group_of(id, |group| *group.get_session_mut(id) = Session::Nvme(queue));
            }
        }
    }
}

/// Completes a command that the control plane owns.
pub(super) fn complete_command(context: &ControlContext, handle: RequestHandle, status: Status, result: u64) {
    context.resume_request(handle, |command| {
        command.state = CommandState::Nvme(NvmeCommandState::Finished(status, result));
        Action::Respond
    });
}

impl ProtocolControl for NvmeControl {
    fn accept_connection(&mut self, context: &mut ControlContext, login: &Login<'_>) -> Result<Acceptance, Refusal> {
        let (connection, record, acceptance) = self.portals.accept_queue(context, login)?;
        self.queues[connection] = Some(record);
        Ok(acceptance)
    }

    fn handle_request(&mut self, context: &mut ControlContext, request: ControlRequest) {
        let (capsule, handle) = (&mut Capsule::new(request), request.handle);
        let Some(queue) = self.queues[handle.connection] else { return };
        let step = match request.command.state {
            CommandState::Nvme(NvmeCommandState::Finished(status, result)) => Err(CommandError(status, result)),
            CommandState::Nvme(NvmeCommandState::Running(next)) => self.continue_command(context, capsule, next),
            _ => self.start_command(context, capsule, &queue),
        };
        self.publish_queues(context, handle.connection);
        let (status, result) = match step {
            Ok(Step::Hold) => return,
            Ok(Step::Act(action, continuation)) => {
                capsule.command.state = CommandState::Nvme(NvmeCommandState::Running(continuation));
                return context.resume_request(handle, |command| {
                    *command = capsule.command;
                    action
                });
            }
            Ok(Step::Finish(result)) => (Status::SUCCESS, result),
            Err(CommandError(status, result)) => (status, result),
        };
        complete_command(context, handle, status, result);
        if let Some(controller) = self.get_controller_mut(handle.connection) {
            controller.record_completion(context, capsule, queue.id, status);
        }
    }

    fn handle_disconnect(&mut self, context: &mut ControlContext, connection: ConnectionId) {
        if let Some(controller) = self.controllers[connection].take() {
            // A host shuts a controller down only to delete it.
            if controller.scan == ScanState::Complete && controller.status.shutdown() == Shutdown::NONE {
                self.disconnected_hosts.insert(controller.get_host_key(context), ());
            }
            controller.close_io_queues(context, "its controller has gone");
            for id in controller.iter_io_queues().chain([connection]) {
                self.queues[id].iter_mut().for_each(|queue| queue.admin = None);
            }
        } else if let Some(controller) = self.get_controller_mut(connection) {
            controller.cancel_abort(context, connection);
        }
    }

    fn handle_drained(&mut self, _: &mut ControlContext, connection: ConnectionId) {
        if let Some(controller) = self.get_controller_mut(connection) {
            controller.remove_queue(connection);
        }
        self.queues[connection] = None;
    }

    fn handle_timer(&mut self, context: &mut ControlContext) {
        for (id, queue) in self.queues.iter_mut().filter_map(|(id, queue)| Some((id, queue.as_mut()?))) {
            let reason = match &mut self.controllers[id] {
                Some(controller) if !controller.is_admitted => "no access rule names its host",
                Some(controller) => {
                    queue.deadline = controller.renew_deadline(context).unwrap_or(queue.deadline);
                    "the host's keep-alive timer ran out"
                }
                None if queue.admin.is_none() => "the host did not connect the queue in time",
                None => continue,
            };
            if context.now >= queue.deadline {
                context.close_connection(id, DisconnectReason::Protocol(reason));
            }
        }
    }

    fn handle_catalog_change(&mut self, context: &mut ControlContext, _: Option<UnitId>) {
        for controller in self.controllers.iter_mut().filter_map(|(_, controller)| controller.as_mut()) {
            if let Some(rule) = controller.rule {
                controller.report_changed_namespaces(context, context.catalog.get_changed_luns(rule));
            }
        }
    }
}
