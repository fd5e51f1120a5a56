//! A controller's state: its properties, its queues and its keep-alive timer.

use bareib_nvme_layout::fabrics::DISCOVERY_NAME;
use bareib_nvme_layout::logs::ErrorEntry;
use bareib_nvme_layout::registers::{self, Capabilities, Configuration, ControllerStatus, Shutdown};
use bareib_nvme_layout::{Command, Completion, Status};
use bareib_verbs::time::{Duration, Instant};

use super::admin::PendingAbort;
use super::capsule::Capsule;
use super::control::QueueRecord;
use super::events::Events;
use super::scan::ScanState;
use super::{MAX_IO_QUEUES, NvmeQueue, Step, StepResult};
use crate::control::ControlContext;
use crate::poll_group::{ConnectionId, RequestHandle};
use crate::{DisconnectReason, HostName, RuleId};

/// 1.4.0.
pub const VERSION: u32 = 0x1_04_00;
/// What the keep-alive time is rounded up to, and is given on top.
pub const KEEP_ALIVE_STEP: Duration = Duration::from_secs(1);
/// How long a discovery controller with no keep-alive time may be idle.
const DISCOVERY_IDLE_TIME: Duration = Duration::from_secs(120);
/// A reset waits for the disks, which may have to be reset themselves.
const HALF_SECONDS_TO_RESET: u8 = 120;

pub struct Controller {
    pub id: u16,
    pub admin: ConnectionId,
    /// Its admin queue's record at the Connect.
    pub admin_record: QueueRecord,
    pub subsystem: &'static str,
    pub host: HostName,
    pub host_id: [u8; 16],
    /// What it serves. A discovery controller has none.
    pub rule: Option<RuleId>,
    /// Whether a rule named its host when it was made.
    pub is_admitted: bool,
    pub scan: ScanState,
    /// Identify Controller's VWC bit. If it is clear the host never flushes, so every write gets FUA, even to a
    /// write-back disk that was added later.
    pub reports_write_cache: bool,
    /// The Host Behavior Support feature's ACRE.
    pub has_retry_delay: bool,
    /// In milliseconds; 0 for none.
    pub keep_alive: u32,
    /// How many commands its queues had brought at the last timer period.
    arrival_count: u64,
    configuration: Configuration,
    pub status: ControllerStatus,
    /// The Property Set that is flushing the disks.
    pub shutting_down: Option<RequestHandle>,
    pub granted_queues: u16,
    /// Each I/O queue's connection, until that has closed.
    pub queues: [Option<ConnectionId>; MAX_IO_QUEUES as usize],
    pub events: Events,
    pub abort: Option<PendingAbort>,
    pub last_error: ErrorEntry,
}

impl Controller {
    pub fn new(
        id: u16,
        admin: ConnectionId,
        admin_record: QueueRecord,
        subsystem: &'static str,
        host: HostName,
        host_id: [u8; 16],
    ) -> Self {
        Self {
            id,
            admin,
            admin_record,
            subsystem,
            host,
            host_id,
            rule: None,
            is_admitted: false,
            scan: ScanState::NotStarted,
            reports_write_cache: false,
            has_retry_delay: false,
            keep_alive: 0,
            arrival_count: 0,
            configuration: Configuration::new(),
            status: ControllerStatus::new(),
            shutting_down: None,
            granted_queues: MAX_IO_QUEUES,
            queues: [None; _],
            events: Events::default(),
            abort: None,
            last_error: ErrorEntry::new(),
        }
    }

    pub fn is_discovery(&self) -> bool {
        self.subsystem == DISCOVERY_NAME
    }

    /// Whether it takes more than fabrics commands.
    pub fn is_running(&self) -> bool {
        self.status == ControllerStatus::new().with_ready(true)
    }

    /// The fields that are the same for all its queues.
    pub fn get_queue_state(&self) -> NvmeQueue {
        NvmeQueue {
            rule: self.rule.unwrap_or_default(),
            is_running: self.is_running(),
            is_scan_complete: self.scan == ScanState::Complete,
            forces_fua: !self.reports_write_cache,
            has_retry_delay: self.has_retry_delay,
            ..NvmeQueue::default()
        }
    }

    pub fn iter_io_queues(&self) -> impl Iterator<Item = ConnectionId> {
        self.queues.iter().flatten().copied()
    }

    pub fn close_io_queues(&self, context: &mut ControlContext, reason: &'static str) {
        self.iter_io_queues()
            .for_each(|connection| context.close_connection(connection, DisconnectReason::Protocol(reason)));
    }

    pub fn remove_queue(&mut self, connection: ConnectionId) {
        self.queues.iter_mut().for_each(|slot| _ = slot.take_if(|id| *id == connection));
    }

    /// Returns a new keep-alive deadline if a command has arrived since the last call.
    pub fn renew_deadline(&mut self, context: &ControlContext) -> Option<Instant> {
        let arrival_count = self
            .iter_io_queues()
            .chain([self.admin])
            .map(|connection| context.get_connection(connection).health.arrival_count)
            .sum();
        let time = match self.keep_alive {
            0 if self.is_discovery() => DISCOVERY_IDLE_TIME,
            0 => Duration::MAX,
            milliseconds => Duration::from_secs(milliseconds.div_ceil(1000).into()) + KEEP_ALIVE_STEP,
        };
        (core::mem::replace(&mut self.arrival_count, arrival_count) != arrival_count).then(|| context.now + time)
    }

    pub fn get_property(&self, command: &Command) -> StepResult {
        let capabilities = Capabilities::new()
            .with_max_entries(self.admin_record.max_io_depth - 1)
            .with_contiguous_queues(true)
            .with_half_seconds(HALF_SECONDS_TO_RESET)
            .with_nvm_commands(true);
        let mut status = self.status;
        // Neither a reset nor a shutdown is over while a write of its queues could still reach a disk.
        if self.iter_io_queues().next().is_some() {
            status.set_ready(true);
            status.set_shutdown(status.shutdown().min(Shutdown::RUNNING));
        }
        Ok(Step::Finish(match (command.property() as usize, command.property_size()) {
            (registers::CAPABILITIES, 1) => u64::from_le_bytes(capabilities.0),
            (registers::VERSION, 0) => VERSION.into(),
            (registers::CONFIGURATION, 0) => u32::from_le_bytes(self.configuration.0).into(),
            (registers::STATUS, 0) => u32::from_le_bytes(status.0).into(),
            _ => return Err(Status::INVALID_FIELD.into()),
        }))
    }

    pub fn set_property(&mut self, context: &mut ControlContext, capsule: &mut Capsule) -> StepResult {
        let command = &{ capsule.entry };
        if (command.property() as usize, command.property_size()) != (registers::CONFIGURATION, 0) {
            return Err(Status::INVALID_FIELD.into());
        }
        let new = Configuration((command.property_value() as u32).to_le_bytes());
        let old = core::mem::replace(&mut self.configuration, new);
        match (old.enabled(), new.enabled()) {
            (false, true) => {
                // Hosts may leave the sizes of entries unset until they make I/O queues.
                let is_size = |log: u8, size: usize| log == 0 || 1 << log == size;
                let is_known = (new.command_set(), new.page_size(), new.arbitration()) == (0, 0, 0)
                    && is_size(new.log_command_size(), Command::SIZE)
                    && is_size(new.log_completion_size(), Completion::SIZE);
                self.status = ControllerStatus::new().with_ready(is_known).with_fatal(!is_known);
            }
            (true, false) => {
                self.close_io_queues(context, "its controller was reset");
                self.events.reset(context);
                self.has_retry_delay = false;
                (self.status, self.granted_queues) = (ControllerStatus::new(), MAX_IO_QUEUES);
            }
            _ => {}
        }
        if new.shutdown() == 0 || old.shutdown() != 0 {
            return Ok(Step::Finish(0));
        }
        self.close_io_queues(context, "its controller was shut down");
        self.status.set_shutdown(Shutdown::RUNNING);
        self.shutting_down = Some(capsule.handle);
        if self.rule.is_none() {
            return Ok(Step::Finish(0));
        }
        let next = self.get_queue_state().find_next_flush(context.shared, 0, true);
        Ok(next.map_or(Step::Finish(0), |(action, continuation)| Step::Act(action, continuation)))
    }

    /// The Property Set that began a shutdown has flushed every disk, or failed to.
    pub fn finish_shutdown(&mut self, is_flushed: bool) {
        match self.status.shutdown() {
            Shutdown::RUNNING if is_flushed => self.status.set_shutdown(Shutdown::COMPLETE),
            Shutdown::RUNNING => self.status.set_fatal(true),
            _ => {}
        }
    }
}
