//! A connection: one QP, whose requests end before it does.

use super::buffer_pool::PathId;
use super::ordering::TaskOrder;
use super::request::RequestState;
use super::send_queue::SendQueue;
use super::{PollGroup, Scheduler};
use crate::logical_unit::InitiatorId;
use crate::protocol::Session;
use crate::table::key;
use crate::{DisconnectReason, Endpoints};

key! {
    /// Identifies a connection within the target.
    ConnectionId
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum ConnectionState {
    #[default]
    Free,
    Open,
    /// It accepts no commands, but its QP may still transfer data.
    Closing,
    /// Its QP has been destroyed, and its last requests are at disks.
    Draining,
    Drained,
}

/// What the control plane has yet to learn of a connection.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ConnectionEvents {
    /// The CM handshake has completed.
    pub is_established: bool,
    pub close_reason: Option<DisconnectReason>,
    pub is_drained: bool,
}

pub struct ConnectionConfig {
    pub endpoints: Endpoints,
    pub session: Session,
    pub depth: u16,
    pub path: PathId,
    pub initiator: InitiatorId,
}

/// A snapshot for the control plane.
#[derive(Clone, Copy, Default)]
pub struct ConnectionActivity {
    pub active_count: u16,
    /// Whether a command, or the orphan of one, is unfinished.
    pub has_requests: bool,
    pub arrival_count: u64,
    /// The sequence number of the last completed work request.
    pub completed_sequence: u64,
    /// Whether a signalled work request is outstanding.
    pub awaits_completion: bool,
    /// Whether it holds receive buffers or data buffers.
    pub holds_buffers: bool,
    /// Whether a transfer to or from the memory of a disk holds a range lock.
    pub holds_range_lock: bool,
    /// Whether something that was queued at the last [fence](PollGroup::fence_connection) may still arrive.
    pub is_fencing: bool,
}

#[repr(align(64))]
pub struct Connection {
    state: ConnectionState,
    pub(super) endpoints: Endpoints,
    pub(super) session: Session,
    pub(super) path: PathId,
    pub(super) initiator: InitiatorId,
    /// The maximum of `active_count`.
    pub(super) depth: u16,
    /// Commands that have been received and not answered.
    pub(super) active_count: u16,
    /// Requests that still run although their commands have been answered.
    pub(super) orphan_count: u16,
    /// Commands that count against its quota on stalled disks, and the timer period in which they were counted.
    pub(super) stalled_count: u16,
    pub(super) stalled_period: u32,
    /// See [`ResponseContext`](super::ResponseContext).
    pub(super) dropped_count: u32,
    pub(super) arrival_count: u64,
    pub(super) send_queue: SendQueue,
    pub(super) order: TaskOrder,
    /// The reason for closing after an [`Action::RespondAndClose`](super::Action::RespondAndClose).
    pub(super) close_reason: DisconnectReason,
    events: ConnectionEvents,
}

impl Default for Connection {
    fn default() -> Self {
        Self {
            state: ConnectionState::Free,
            endpoints: Endpoints::default(),
            session: Session::default(),
            path: PathId::default(),
            initiator: InitiatorId::default(),
            depth: 0,
            active_count: 0,
            orphan_count: 0,
            stalled_count: 0,
            stalled_period: 0,
            dropped_count: 0,
            arrival_count: 0,
            send_queue: SendQueue::default(),
            order: TaskOrder::default(),
            close_reason: DisconnectReason::Card,
            events: ConnectionEvents::default(),
        }
    }
}

impl Connection {
    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        self.state == ConnectionState::Open
    }

    /// Counts a command that has arrived, and returns whether the connection may have it.
    #[inline(always)]
    pub(super) fn admit_command(&mut self) -> bool {
        (self.active_count, self.arrival_count) = (self.active_count + 1, self.arrival_count + 1);
        self.active_count <= self.depth && self.is_open()
    }
}

impl Scheduler {
    fn update_events(&mut self, id: ConnectionId, update: impl FnOnce(&mut ConnectionEvents)) {
        let events = &mut self.connections[id].events;
        if *events == ConnectionEvents::default() {
            self.changed_connections.push_back(&mut self.changed_links, id);
        }
        update(events);
    }

    /// Begins to close a connection, unless that has begun.
    #[cold]
    pub(super) fn close_connection(&mut self, id: ConnectionId, reason: DisconnectReason) {
        let connection = &mut self.connections[id];
        if connection.is_open() {
            (connection.state, connection.send_queue.is_enabled) = (ConnectionState::Closing, false);
            self.update_events(id, |events| events.close_reason = Some(reason));
        }
    }

    pub(super) fn check_drained(&mut self, id: ConnectionId) {
        let connection = &mut self.connections[id];
        if connection.state == ConnectionState::Draining && connection.active_count + connection.orphan_count == 0 {
            connection.state = ConnectionState::Drained;
            self.update_events(id, |events| events.is_drained = true);
        }
    }
}

impl PollGroup {
    pub fn open_connection(&mut self, id: ConnectionId, config: &ConnectionConfig) {
        let ConnectionConfig { endpoints, session, depth, path, initiator } = *config;
        self.scheduler.connections[id] = Connection {
            state: ConnectionState::Open,
            endpoints,
            session,
            depth,
            path,
            initiator,
            ..Default::default()
        };
    }

    /// Passes the end of the CM handshake on to the control plane.
    pub fn mark_established(&mut self, id: ConnectionId) {
        if self.scheduler.connections[id].is_open() {
            self.scheduler.update_events(id, |events| events.is_established = true);
        }
    }

    /// Lets an open connection send, because its QP has reached RTS.
    pub fn enable_sending(&mut self, id: ConnectionId) {
        let connection = &mut self.scheduler.connections[id];
        connection.send_queue.is_enabled = connection.is_open();
        self.scheduler.schedule_connection(id);
    }

    pub fn get_session_mut(&mut self, id: ConnectionId) -> &mut Session {
        &mut self.scheduler.connections[id].session
    }

    #[inline]
    pub fn close_connection(&mut self, id: ConnectionId, reason: DisconnectReason) {
        self.scheduler.close_connection(id, reason);
    }

    /// Ends what waited for a closing connection's QP, which has been destroyed, or for the control plane.
    pub fn detach_connection(&mut self, id: ConnectionId) {
        let connection = &mut self.scheduler.connections[id];
        debug_assert_eq!(connection.state, ConnectionState::Closing);
        let (send_queue, delayed) = (connection.send_queue.take_requests(), connection.order.take_delayed());
        for mut list in send_queue.into_iter().chain([delayed]) {
            while let Some(request) = list.pop_front(&self.scheduler.links) {
                match self.requests[request].state {
                    RequestState::Completing => self.free_request(request),
                    _ => self.scheduler.runnable.push_back(&mut self.scheduler.links, request),
                }
            }
        }
        let scheduler = &mut self.scheduler;
        for (request_id, request) in self.requests.iter() {
            if request.state == RequestState::InControl && request.connection == id {
                scheduler.runnable.push_back(&mut scheduler.links, request_id);
            }
        }
        // A fence no longer waits for this connection.
        (scheduler.has_progress, scheduler.buffers.offer_count) = (true, u16::MAX);
        scheduler.connections[id].state = ConnectionState::Draining;
        scheduler.check_drained(id);
    }

    pub fn take_connection_events(&mut self) -> Option<(ConnectionId, ConnectionEvents)> {
        let scheduler = &mut self.scheduler;
        let id = scheduler.changed_connections.pop_front(&scheduler.changed_links)?;
        Some((id, core::mem::take(&mut scheduler.connections[id].events)))
    }

    pub fn get_activity(&self, id: ConnectionId) -> ConnectionActivity {
        let (scheduler, connection) = (&self.scheduler, &self.scheduler.connections[id]);
        let (queue, has_qp) =
            (&connection.send_queue, connection.is_open() || connection.state == ConnectionState::Closing);
        ConnectionActivity {
            active_count: connection.active_count,
            has_requests: connection.active_count + connection.orphan_count != 0,
            arrival_count: connection.arrival_count,
            completed_sequence: queue.completed_sequence,
            awaits_completion: queue.awaits_completion(),
            holds_buffers: connection.active_count != 0 || scheduler.buffers.get_path_usage(connection.path) != 0,
            holds_range_lock: queue.iter_requests(&scheduler.links).any(|id| self.requests[id].lock_node != 0),
            is_fencing: has_qp && queue.is_fencing(),
        }
    }
}
