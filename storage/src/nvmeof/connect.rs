//! The Connect command, which makes a controller or gives one another queue.

use bareib_nvme_layout::Status;
use bareib_nvme_layout::fabrics::{
    ANY_CONTROLLER, ConnectData, DISCOVERY_NAME, InvalidParameter, MAX_NQN_LEN, RESERVED_CONTROLLERS,
};

use super::capsule::Capsule;
use super::control::{NvmeControl, QueueRecord};
use super::controller::Controller;
use super::scan::ScanState;
use super::{ADMIN_QUEUE, CommandError, Continuation, Step, StepResult};
use crate::control::ControlContext;
use crate::poll_group::{Action, ConnectionId, DataDirection};
use crate::{HostName, Initiator};

/// A refusal, and its reason for the event log.
type ConnectError = (CommandError, &'static str);

pub fn start_connect(capsule: &mut Capsule) -> StepResult {
    capsule.expect_data(DataDirection::FromInitiator, ConnectData::SIZE)?;
    Ok(Step::Act(Action::ReceiveData(ConnectData::SIZE as u32), Continuation::Connect))
}

fn reject_parameter(parameter: InvalidParameter, reason: &'static str) -> ConnectError {
    (CommandError(Status::CONNECT_PARAMETERS, u64::from_le_bytes(parameter.0)), reason)
}

fn require(is_valid: bool, parameter: InvalidParameter, reason: &'static str) -> Result<(), ConnectError> {
    if is_valid { Ok(()) } else { Err(reject_parameter(parameter, reason)) }
}

fn trim_name(field: &[u8]) -> &[u8] {
    field.split(|byte| *byte == 0).next().unwrap_or_default()
}

impl NvmeControl {
    /// Runs when the data of a Connect has been received.
    pub(super) fn finish_connect(&mut self, context: &mut ControlContext, capsule: &Capsule) -> StepResult {
        let mut data = ConnectData::new();
        capsule.command.get_received_data(ConnectData::SIZE).read(0, &mut data.0);
        let mut queue = self.queues[capsule.handle.connection].ok_or(Status::OUT_OF_SEQUENCE)?;
        let (admin, id) = self.attach_queue(context, capsule, &queue, &data).map_err(|(fault, reason)| {
            context.log_refusal(
                context.get_connection(capsule.handle.connection).endpoints,
                trim_name(&data.host()),
                reason,
            );
            fault
        })?;
        (queue.admin, queue.entry_count) = (Some(admin), capsule.entry.connect_entries() + 1);
        self.queues[capsule.handle.connection] = Some(queue);
        Ok(Step::Finish(id.into()))
    }

    /// Returns the admin queue and the ID of the queue's controller.
    fn attach_queue(
        &mut self,
        context: &mut ControlContext,
        capsule: &Capsule,
        queue: &QueueRecord,
        data: &ConnectData,
    ) -> Result<(ConnectionId, u16), ConnectError> {
        let (command, subsystem) = (&capsule.entry, data.subsystem());
        if command.record_format() != 0 {
            return Err((Status::CONNECT_FORMAT.into(), "its Connect has an unknown format"));
        }
        require(command.connect_queue() == queue.id, InvalidParameter::QUEUE, "its Connect names another queue")?;
        let fits = (1..queue.entry_count).contains(&command.connect_entries());
        require(fits, InvalidParameter::ENTRIES, "its Connect has another queue size than its connection")?;
        // An empty host NQN is accepted, as by Linux and SPDK.
        require(
            trim_name(&data.host()).len() <= MAX_NQN_LEN,
            InvalidParameter::HOST,
            "its host NQN exceeds 223 bytes",
        )?;
        let host = HostName::new(trim_name(&data.host()));
        let subsystem = [DISCOVERY_NAME, self.portals.get_subsystem_name(queue.portal)]
            .into_iter()
            .find(|ours| ours.as_bytes() == trim_name(&subsystem))
            .ok_or(reject_parameter(InvalidParameter::SUBSYSTEM, "it asked for another subsystem"))?;
        if queue.id != ADMIN_QUEUE {
            return self.attach_io_queue(context, capsule.handle.connection, queue, data, &host, subsystem);
        }

        require(data.controller() == ANY_CONTROLLER, InvalidParameter::CONTROLLER, "it asked for a static controller")?;
        let rule = context
            .catalog
            .find_rule(|initiator| matches!(initiator, Initiator::Host(name) if name.as_bytes() == host.as_bytes()));
        match (rule, subsystem) {
            (None, DISCOVERY_NAME) => {
                let endpoints = context.get_connection(capsule.handle.connection).endpoints;
                context.log_refusal(endpoints, host.as_bytes(), "no access rule names it, so it discovers nothing");
            }
            (None, _) => return Err((Status::CONNECT_HOST.into(), "no access rule names it")),
            _ => {}
        }
        let id = self.allocate_controller_id();
        let mut controller = Controller::new(id, capsule.handle.connection, *queue, subsystem, host, data.host_id());
        controller.rule = rule.filter(|_| subsystem != DISCOVERY_NAME);
        (controller.is_admitted, controller.keep_alive) = (rule.is_some(), command.keep_alive());
        controller.reports_write_cache = context.catalog.has_write_back_disk();
        if controller.rule.is_some() && self.disconnected_hosts.remove(controller.get_host_key(context)).is_some() {
            controller.scan = ScanState::Complete;
        }
        self.controllers[capsule.handle.connection] = Some(controller);
        Ok((capsule.handle.connection, id))
    }

    fn attach_io_queue(
        &mut self,
        context: &ControlContext,
        connection: ConnectionId,
        queue: &QueueRecord,
        data: &ConnectData,
        host: &HostName,
        subsystem: &str,
    ) -> Result<(ConnectionId, u16), ConnectError> {
        let unknown = || reject_parameter(InvalidParameter::CONTROLLER, "its controller is not running on this portal");
        let controller = self.find_controller(data.controller()).and_then(|admin| self.controllers[admin].as_mut());
        let controller = controller
            .filter(|found| {
                found.is_running()
                    && context.get_connection(found.admin).is_open
                    && found.admin_record.portal == queue.portal
            })
            .ok_or_else(unknown)?;
        require(controller.host == *host, InvalidParameter::HOST, "its controller is another host's")?;
        require(controller.host_id == data.host_id(), InvalidParameter::HOST_ID, "its controller is another host's")?;
        require(
            controller.subsystem == subsystem,
            InvalidParameter::SUBSYSTEM,
            "its controller is another subsystem's",
        )?;
        let granted = !controller.is_discovery() && queue.id <= controller.granted_queues;
        require(granted, InvalidParameter::QUEUE, "its controller has fewer queues")?;
        let slot = &mut controller.queues[usize::from(queue.id - 1)];
        if slot.is_some() {
            return Err((Status::OUT_OF_SEQUENCE.into(), "its controller has that queue already"));
        }
        *slot = Some(connection);
        Ok((controller.admin, controller.id))
    }

    fn find_controller(&self, id: u16) -> Option<ConnectionId> {
        let mut controllers = self.controllers.iter();
        controllers
            .find(|(_, controller)| controller.as_ref().is_some_and(|controller| controller.id == id))
            .map(|(admin, _)| admin)
    }

    /// There are more IDs than channels, so one is free.
    fn allocate_controller_id(&mut self) -> u16 {
        loop {
            self.last_controller_id = self.last_controller_id % (RESERVED_CONTROLLERS - 1) + 1;
            if self.find_controller(self.last_controller_id).is_none() {
                return self.last_controller_id;
            }
        }
    }
}
