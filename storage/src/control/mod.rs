//! The control plane's protocol-independent state: the catalog, and which poll group has each connection and receive
//! buffer.
//!
//! It runs in tasks with interrupts enabled, and locks one poll group at a time for a bounded step. So the time for
//! which interrupts are masked does not depend on the number of connections or LUNs.

mod connections;
mod health;
mod units;

use bareib_verbs::platform::{MAX_CPUS, Platform, PlatformError};
use bareib_verbs::raw::Memory;
use bareib_verbs::time::Instant;
use bareib_verbs::{Guid, Wait};
use connections::ConnectionRecord;
pub use health::TIMER_PERIOD;

use crate::block::Bytes;
use crate::logical_unit::{InitiatorId, WriteLossTracker};
use crate::poll_group::{
    Action, Command, ConnectionId, MESSAGE_BYTES, PathId, PollGroup, ReceiveBufferId, RequestHandle,
};
use crate::shared::SharedState;
use crate::table::{FreeList, Table};
use crate::{Catalog, Counters, Endpoints, Event, HostName, Limits, LogEntry, MAX_DISKS, Protocol};

/// The poll groups and the event log, independent of the HCA driver's type.
pub trait DataPlane: Sync {
    /// Locks the poll group of `cpu` for `operation`, and then posts whatever that has queued.
    fn with_group(&self, cpu: usize, operation: &mut dyn FnMut(&mut PollGroup));
    fn log_event(&self, time: Instant, event: Event) -> LogEntry;
}

pub struct ControlContext {
    pub catalog: Catalog,
    pub limits: Limits,
    pub shared: &'static SharedState,
    pub cpu_count: usize,
    /// The time at which the control plane last woke.
    pub now: Instant,
    pub last_refusal: Option<LogEntry>,
    data_plane: &'static dyn DataPlane,
    /// The counters that belong to no poll group.
    counters: Counters,
    connections: Table<ConnectionId, Option<ConnectionRecord>>,
    free_connections: FreeList<ConnectionId>,
    connection_counts: [u16; MAX_CPUS],
    free_paths: FreeList<PathId>,
    /// The owner of each entry of the write loss tracker. Entries are reused in turn.
    initiators: Table<InitiatorId, Option<(Protocol, Guid)>>,
    last_initiator: InitiatorId,
    receive_memory: Bytes,
    free_receive_buffers: FreeList<ReceiveBufferId>,
    logged_loss_counts: [u32; MAX_DISKS],
}

impl ControlContext {
    pub fn new(
        wait: Wait,
        platform: &impl Platform,
        limits: Limits,
        cpu_count: usize,
        shared: &'static SharedState,
        data_plane: &'static dyn DataPlane,
    ) -> Result<Self, PlatformError> {
        Ok(Self {
            catalog: Catalog::new(wait, platform)?,
            limits,
            shared,
            cpu_count,
            now: platform.now(),
            last_refusal: None,
            data_plane,
            counters: Counters::default(),
            connections: Table::new(wait, platform, limits.channels, |_| None)?,
            free_connections: FreeList::new(wait, platform, limits.channels)?,
            connection_counts: [0; _],
            free_paths: FreeList::new(wait, platform, limits.channels)?,
            initiators: Table::new(wait, platform, WriteLossTracker::get_capacity(&limits), |_| None)?,
            last_initiator: InitiatorId::default(),
            receive_memory: Memory::new(wait, platform, usize::from(limits.commands) * MESSAGE_BYTES)?.leak(),
            free_receive_buffers: FreeList::new(wait, platform, limits.commands)?,
            logged_loss_counts: [0; _],
        })
    }

    pub fn with_group<T>(&self, cpu: usize, operation: impl FnOnce(&mut PollGroup) -> T) -> T {
        let (mut operation, mut result) = (Some(operation), None);
        self.data_plane.with_group(cpu, &mut |group| result = operation.take().map(|operation| operation(group)));
        result.unwrap_or_else(|| unreachable!("the data plane calls its operation once"))
    }

    /// Locks the poll group of a connection that has not been freed.
    pub fn with_group_of<T>(&self, connection: ConnectionId, operation: impl FnOnce(&mut PollGroup) -> T) -> T {
        self.with_group(self.get_connection(connection).cpu, operation)
    }

    /// Locks each poll group in turn.
    pub fn for_each_group(&self, mut operation: impl FnMut(&mut PollGroup)) {
        (0..self.cpu_count).for_each(|cpu| self.data_plane.with_group(cpu, &mut operation));
    }

    pub fn is_true_for_any_group(&self, mut predicate: impl FnMut(&mut PollGroup) -> bool) -> bool {
        (0..self.cpu_count).any(|cpu| self.with_group(cpu, &mut predicate))
    }

    /// See [`PollGroup::resume_request`].
    pub fn resume_request(&self, handle: RequestHandle, update: impl FnOnce(&mut Command) -> Action) {
        self.with_group_of(handle.connection, |group| group.resume_request(handle.id, update));
    }

    pub fn sum_counters(&self) -> Counters {
        let mut sum = self.counters;
        self.for_each_group(|group| sum.add(group.counters()));
        sum
    }

    pub fn log_event(&self, event: Event) {
        self.data_plane.log_event(self.now, event);
    }

    /// Records a refused login. `host` is an NVMe host's NQN, or empty.
    pub fn log_refusal(&mut self, endpoints: Endpoints, host: &[u8], reason: &'static str) {
        self.counters.refusals += 1;
        let event = Event::Refused { endpoints, host: HostName::new(host), reason };
        self.last_refusal = Some(self.data_plane.log_event(self.now, event));
    }
}
