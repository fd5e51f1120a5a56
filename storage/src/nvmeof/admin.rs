//! Admin commands: features, and Abort.

use bareib_nvme_layout::logs::ErrorEntry;
use bareib_nvme_layout::{AdminOpcode, Command, Feature, Status};

use super::capsule::Capsule;
use super::control::complete_command;
use super::controller::Controller;
use super::portal::Portals;
use super::{Continuation, MAX_IO_QUEUES, Step, StepResult};
use crate::control::ControlContext;
use crate::poll_group::{AbortMode, Action, ConnectionId, DataDirection, OutstandingCommand, RequestHandle};
use crate::protocol::ReceiveSource;

/// The result of an Abort that did not end its command.
const NOT_ABORTED: u64 = 1;
/// Arbitration takes any number of commands from a queue.
const NO_BURST_LIMIT: u32 = 7;
/// In the value of the temperature threshold: the bit that selects the lower one, and the threshold itself.
const LOWER_THRESHOLD: u32 = 1 << 20;
const KELVINS: u32 = 0xffff;
/// Asks for the host identifier of 128 bits, the only one on a fabric.
const LONG_HOST_ID: u32 = 1;
/// The length of Host Behavior Support's data, whose first byte is ACRE.
const HOST_BEHAVIOR_BYTES: usize = 512;
/// The events about health, which a host may enable, and which never come.
const HEALTH_EVENTS: u32 = 0xff;

/// An Abort that waits for its victim, whose completion must come first.
#[derive(Clone, Copy)]
pub struct PendingAbort {
    handle: RequestHandle,
    victim: RequestHandle,
}

impl Controller {
    pub fn execute_admin(&mut self, context: &ControlContext, portals: &Portals, capsule: &mut Capsule) -> StepResult {
        let command = &{ capsule.entry };
        let is_host_behavior = command.feature() == Feature::HOST_BEHAVIOR && !self.is_discovery();
        match command.admin_opcode() {
            // It comes here only if it arrived before the controller was running.
            AdminOpcode::KEEP_ALIVE => Ok(Step::Finish(0)),
            AdminOpcode::ABORT if !self.is_discovery() => self.abort_command(context, capsule),
            AdminOpcode::IDENTIFY => self.identify(context, capsule),
            AdminOpcode::GET_LOG_PAGE => self.send_log(context, portals, capsule, 0),
            AdminOpcode::EVENT_REQUEST => self.request_event(context, capsule.handle),
            AdminOpcode::GET_FEATURES if command.select() != 0 => Err(Status::INVALID_FIELD.into()),
            AdminOpcode::GET_FEATURES if command.feature() == Feature::HOST_ID => self.send_host_id(capsule),
            AdminOpcode::GET_FEATURES if is_host_behavior => self.send_host_behavior(capsule),
            AdminOpcode::SET_FEATURES if is_host_behavior && !command.save() => {
                capsule.expect_data(DataDirection::FromInitiator, HOST_BEHAVIOR_BYTES)?;
                Ok(Step::Act(Action::ReceiveData(HOST_BEHAVIOR_BYTES as u32), Continuation::HostBehavior))
            }
            // Connect has set it.
            AdminOpcode::SET_FEATURES if command.feature() == Feature::HOST_ID => Err(Status::OUT_OF_SEQUENCE.into()),
            AdminOpcode::GET_FEATURES => Ok(Step::Finish(self.get_feature(command)?.into())),
            AdminOpcode::SET_FEATURES => Ok(Step::Finish(self.set_feature(context, command)?.into())),
            _ => Err(Status::INVALID_OPCODE.into()),
        }
    }

    fn send_host_id(&self, capsule: &mut Capsule) -> StepResult {
        if capsule.entry.value() != LONG_HOST_ID {
            return Err(Status::INVALID_FIELD.into());
        }
        capsule.expect_data(DataDirection::ToInitiator, self.host_id.len())?;
        capsule.command.scratch().write(0, &self.host_id);
        Ok(Step::Act(Action::SendData(self.host_id.len() as u32), Continuation::Finish))
    }

    fn send_host_behavior(&self, capsule: &mut Capsule) -> StepResult {
        capsule.expect_data(DataDirection::ToInitiator, HOST_BEHAVIOR_BYTES)?;
        let data = capsule.command.scratch().part(0, HOST_BEHAVIOR_BYTES);
        data.clear();
        data.write(0, &[self.has_retry_delay.into()]);
        Ok(Step::Act(Action::SendData(HOST_BEHAVIOR_BYTES as u32), Continuation::Finish))
    }

    /// Runs when the data of Host Behavior Support has been received.
    pub fn set_host_behavior(&mut self, capsule: &Capsule) -> StepResult {
        let [acre @ (0 | 1)] = capsule.command.get_received_data(HOST_BEHAVIOR_BYTES).load(0) else {
            return Err(Status::INVALID_FIELD.into());
        };
        self.has_retry_delay = acre == 1;
        Ok(Step::Finish(0))
    }

    fn get_feature(&self, command: &Command) -> Result<u32, Status> {
        Ok(match command.feature() {
            Feature::EVENTS => self.events.enabled,
            Feature::KEEP_ALIVE_TIMER => self.keep_alive,
            _ if self.is_discovery() => return Err(Status::INVALID_FIELD),
            Feature::QUEUE_COUNT => u32::from(self.granted_queues - 1) * 0x1_0001,
            Feature::ARBITRATION => NO_BURST_LIMIT,
            Feature::WRITE_CACHE if self.reports_write_cache => 1,
            Feature::TEMPERATURE_THRESHOLD if command.value() & LOWER_THRESHOLD != 0 => LOWER_THRESHOLD,
            Feature::TEMPERATURE_THRESHOLD => KELVINS,
            Feature::POWER_MANAGEMENT | Feature::ERROR_RECOVERY | Feature::WRITE_ATOMICITY => 0,
            _ => return Err(Status::INVALID_FIELD),
        })
    }

    fn set_feature(&mut self, context: &ControlContext, command: &Command) -> Result<u32, Status> {
        let (current, value) = (self.get_feature(command)?, command.value());
        match command.feature() {
            _ if command.save() => return Err(Status::NOT_SAVEABLE),
            Feature::EVENTS if value & !(self.get_notice().1 | HEALTH_EVENTS) != 0 => {
                return Err(Status::INVALID_FIELD);
            }
            Feature::EVENTS => self.events.enabled = value,
            Feature::KEEP_ALIVE_TIMER => self.keep_alive = value,
            Feature::QUEUE_COUNT if self.iter_io_queues().next().is_some() => return Err(Status::OUT_OF_SEQUENCE),
            Feature::QUEUE_COUNT => {
                let requested = (value as u16).max((value >> 16) as u16).checked_add(1).ok_or(Status::INVALID_FIELD)?;
                self.granted_queues = requested.min(self.count_available_queues(context)).clamp(1, MAX_IO_QUEUES);
                return self.get_feature(command);
            }
            _ if value != current => return Err(Status::NOT_CHANGEABLE),
            _ => {}
        }
        Ok(0)
    }

    /// The number of I/O queues of full depth that connections and receive buffers can back. Linux gives up on a controller
    /// that refuses a queue which it has granted.
    fn count_available_queues(&self, context: &ControlContext) -> u16 {
        let endpoints = context.get_connection(self.admin).endpoints;
        let receive_count = match self.admin_record.receives {
            ReceiveSource::Shared(count) => count,
            ReceiveSource::Dedicated(card_quota) => context.get_receive_quota(endpoints, card_quota),
        };
        context.count_spare_connections(endpoints.initiator).min(receive_count / self.admin_record.max_io_depth)
    }

    /// A command has been answered.
    pub fn record_completion(&mut self, context: &ControlContext, capsule: &Capsule, queue: u16, status: Status) {
        if self.shutting_down.take_if(|id| *id == capsule.handle).is_some() {
            self.finish_shutdown(status == Status::SUCCESS);
        }
        if let Some(abort) = self.abort.take_if(|abort| abort.victim == capsule.handle) {
            complete_command(
                context,
                abort.handle,
                Status::SUCCESS,
                if status == Status::ABORTED { 0 } else { NOT_ABORTED },
            );
        }
        if status != Status::SUCCESS {
            let (command, entry) = (&capsule.entry, ErrorEntry::new().with_count(self.last_error.count() + 1));
            self.last_error = entry.with_queue(queue).with_id(command.id()).with_status(status).with_location(u16::MAX);
            if queue != super::ADMIN_QUEUE {
                self.last_error.set_namespace(command.namespace());
                self.last_error.set_block(command.first_block());
            }
        }
    }

    /// An I/O queue is closing, so its commands get no completion.
    pub fn cancel_abort(&mut self, context: &ControlContext, connection: ConnectionId) {
        if let Some(abort) = self.abort.take_if(|abort| abort.victim.connection == connection) {
            complete_command(context, abort.handle, Status::SUCCESS, NOT_ABORTED);
        }
    }

    fn abort_command(&mut self, context: &ControlContext, capsule: &Capsule) -> StepResult {
        if self.abort.is_some() {
            return Err(Status::TOO_MANY_ABORTS.into());
        }
        let connection = match usize::from(capsule.entry.queue()).checked_sub(1) {
            None => Some(self.admin),
            Some(index) => self.queues.get(index).copied().flatten().filter(|id| context.get_connection(*id).is_open),
        };
        let Some(connection) = connection else { return Ok(Step::Finish(NOT_ABORTED)) };
        let mut victim = None;
        let select = |outstanding: &OutstandingCommand<'_>| {
            let is_victim = victim.is_none()
                && outstanding.handle.connection == connection
                && outstanding.handle != capsule.handle
                && !outstanding.is_complete
                && Command(outstanding.command.message.load(0)).id() == capsule.entry.victim();
            is_victim.then(|| victim = Some(outstanding.handle)).map(|()| AbortMode::Reported)
        };
        context.with_group_of(connection, |group| group.abort_commands(select));
        let Some(victim) = victim else { return Ok(Step::Finish(NOT_ABORTED)) };
        if let Some(index) = self.events.requests.iter().position(|request| *request == victim) {
            complete_command(context, self.events.requests.swap_remove(index), Status::ABORTED, 0);
            return Ok(Step::Finish(0));
        }
        self.abort = Some(PendingAbort { handle: capsule.handle, victim });
        Ok(Step::Hold)
    }
}
