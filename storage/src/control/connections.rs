//! The admission of connections, and the assignment of connections and receive buffers to poll groups.

use bareib_verbs::Guid;

use super::ControlContext;
use super::health::ConnectionHealth;
use crate::logical_unit::InitiatorId;
use crate::poll_group::{ConnectionActivity, ConnectionConfig, ConnectionId, MESSAGE_BYTES, PathId, ReceiveQueue};
use crate::protocol::Acceptance;
use crate::table::Key;
use crate::{DisconnectReason, Endpoints};

/// The control plane's record of a connection, from its acceptance until it has drained.
#[derive(Clone, Copy)]
pub struct ConnectionRecord {
    pub endpoints: Endpoints,
    pub cpu: usize,
    pub depth: u16,
    /// The size of its own receive queue, or 0 if it uses an SRQ.
    pub receive_count: u16,
    /// Cleared once the control plane knows that it is closing.
    pub is_open: bool,
    /// Whether its QP has reached RTS.
    pub is_connected: bool,
    pub health: ConnectionHealth,
    path: PathId,
}

/// The part of a connection `limit` that only a session's first connection may use.
fn get_reserve(limit: u16) -> u16 {
    limit / 16 * 4
}

impl ControlContext {
    pub fn find_connection(&self, id: ConnectionId) -> Option<&ConnectionRecord> {
        self.connections[id].as_ref()
    }

    pub fn get_connection(&self, id: ConnectionId) -> &ConnectionRecord {
        self.find_connection(id).unwrap_or_else(|| unreachable!("a connection was used after it had drained"))
    }

    /// Every connection that is open or closing.
    pub fn iter_connections(&self) -> impl Iterator<Item = (ConnectionId, &ConnectionRecord)> {
        self.connections.iter().filter_map(|(id, record)| Some((id, record.as_ref()?)))
    }

    pub fn get_activity(&self, id: ConnectionId) -> ConnectionActivity {
        self.with_group_of(id, |group| group.get_activity(id))
    }

    fn iter_connections_of(&self, initiator: Guid) -> impl Iterator<Item = (ConnectionId, &ConnectionRecord)> {
        self.iter_connections().filter(move |(_, record)| record.endpoints.initiator == initiator)
    }

    /// Returns the ID that [`open_connection`](Self::open_connection) would give `initiator`, or why it would fail.
    pub fn find_free_connection(&self, initiator: Guid) -> Result<ConnectionId, &'static str> {
        if self.iter_connections_of(initiator).count() >= self.limits.channels_per_initiator.into() {
            return Err("the initiator has all the channels that one may");
        }
        self.free_connections.peek().ok_or("the target has all the channels that it can")
    }

    /// The number of further SRP channels or NVMe I/O queues that `initiator` may open. A quarter of each limit is left
    /// for other sessions, so that a host with many CPUs keeps its other paths.
    pub fn count_spare_connections(&self, initiator: Guid) -> u16 {
        let (limit, used_count) = (self.limits.channels_per_initiator, self.iter_connections_of(initiator).count());
        let own = (limit - get_reserve(limit)).saturating_sub(used_count as u16);
        own.min(self.free_connections.len().saturating_sub(get_reserve(self.limits.channels)))
    }

    /// Whether a connection of `initiator` is closing, and will free its slot.
    pub fn has_closing_connection(&self, initiator: Guid) -> bool {
        self.iter_connections_of(initiator).any(|(_, record)| !record.is_open)
    }

    /// Whether a closing connection of the same initiator could still write what connection `id` would overwrite.
    pub fn has_predecessor(&self, id: ConnectionId) -> bool {
        let mut siblings = self.iter_connections_of(self.get_connection(id).endpoints.initiator);
        siblings.any(|(other, record)| !record.is_open && self.get_activity(other).has_requests)
    }

    /// Opens the connection that [`find_free_connection`](Self::find_free_connection) has named, on the CPU that has
    /// the fewest. `receive_count` buffers are assigned to its own receive queue.
    pub fn open_connection(&mut self, endpoints: Endpoints, acceptance: &Acceptance, receive_count: u16) {
        let initiator = self.register_initiator(endpoints);
        let sibling = self.iter_connections().find(|(_, record)| record.endpoints == endpoints);
        let path = sibling.map(|(_, record)| record.path).or_else(|| self.free_paths.pop());
        let cpu = (0..self.cpu_count).min_by_key(|cpu| self.connection_counts[*cpu]);
        let (Some(id), Some(path), Some(cpu)) = (self.free_connections.pop(), path, cpu) else {
            unreachable!("a connection was accepted without a free slot")
        };
        let (depth, session, health) = (acceptance.depth, acceptance.session, ConnectionHealth::default());
        self.connections[id] = Some(ConnectionRecord {
            endpoints,
            cpu,
            depth,
            receive_count,
            is_open: true,
            is_connected: false,
            health,
            path,
        });
        self.connection_counts[cpu] += 1;
        self.counters.logins += 1;
        let config = ConnectionConfig { endpoints, session, depth, path, initiator };
        self.with_group(cpu, |group| group.open_connection(id, &config));
        self.assign_receive_buffers(cpu, ReceiveQueue::Dedicated(id), receive_count);
    }

    /// Lets a connection send, because its QP has reached RTS. Returns whether it is still open.
    pub fn mark_connected(&mut self, id: ConnectionId) -> bool {
        self.with_group_of(id, |group| group.enable_sending(id));
        self.connections[id].as_mut().is_some_and(|record| {
            record.is_connected = true;
            record.is_open
        })
    }

    /// Begins to close a connection, unless that has begun.
    pub fn close_connection(&mut self, id: ConnectionId, reason: DisconnectReason) {
        self.with_group_of(id, |group| group.close_connection(id, reason));
        self.connections[id].iter_mut().for_each(|record| record.is_open = false);
    }

    /// Closes every connection that `select` accepts.
    pub fn close_connections(
        &mut self,
        reason: DisconnectReason,
        select: impl Fn(ConnectionId, &ConnectionRecord) -> bool,
    ) {
        for id in self.connections.keys() {
            if self.connections[id].as_ref().is_some_and(|record| select(id, record)) {
                self.close_connection(id, reason);
            }
        }
    }

    /// Frees the ID and the receive buffers of a connection that has drained.
    pub fn free_connection(&mut self, id: ConnectionId) {
        let ConnectionRecord { cpu, path, receive_count, .. } = *self.get_connection(id);
        if receive_count != 0 {
            self.reclaim_receive_buffers(cpu, ReceiveQueue::Dedicated(id));
        }
        self.connections[id] = None;
        self.free_connections.push(id);
        self.connection_counts[cpu] -= 1;
        if self.iter_connections().all(|(_, record)| record.path != path) {
            self.free_paths.push(path);
        }
    }

    /// Returns the initiator's entry in the write loss tracker. A new one starts with no unreported loss, and may
    /// replace that of an initiator without connections.
    fn register_initiator(&mut self, endpoints: Endpoints) -> InitiatorId {
        let get_key = |endpoints: Endpoints| Some((endpoints.protocol, endpoints.initiator));
        if let Some((id, _)) = self.initiators.iter().find(|(_, key)| **key == get_key(endpoints)) {
            return id;
        }
        let is_unused = |id: &InitiatorId| {
            self.iter_connections().all(|(_, record)| get_key(record.endpoints) != self.initiators[*id])
        };
        let mut candidates =
            self.initiators.keys().skip(self.last_initiator.to_usize() + 1).chain(self.initiators.keys());
        // There are at least as many entries as connections.
        let id = candidates.find(is_unused).unwrap_or_default();
        (self.initiators[id], self.last_initiator) = (get_key(endpoints), id);
        for (unit_id, unit) in self.catalog.units() {
            self.shared.write_losses.mark_reported(id, unit_id, self.catalog.get_device(unit.disk).disk.losses());
        }
        id
    }

    /// The number of receive buffers that no queue has.
    pub fn count_free_receive_buffers(&self) -> u16 {
        self.free_receive_buffers.len()
    }

    /// The number of further buffers that an initiator's own receive queues may take. In total it gets half of what
    /// other initiators have left, both of the target's buffers and of the `card_quota` of the card that it calls.
    pub fn get_receive_quota(&self, endpoints: Endpoints, card_quota: u16) -> u16 {
        let sum_buffers = |same_initiator: bool, same_card: bool| -> u16 {
            let is_counted = |other: Endpoints| {
                (!same_initiator || other.initiator == endpoints.initiator)
                    && (!same_card || other.card == endpoints.card)
            };
            self.iter_connections().filter(|(_, it)| is_counted(it.endpoints)).map(|(_, it)| it.receive_count).sum()
        };
        let get_share = |used: u16, free: u16| used.midpoint(free).saturating_sub(used);
        let on_card = get_share(sum_buffers(true, true), card_quota.saturating_sub(sum_buffers(false, true)));
        on_card.min(get_share(sum_buffers(true, false), self.count_free_receive_buffers()))
    }

    /// Gives `count` free receive buffers to `queue`. They are not posted yet.
    pub fn assign_receive_buffers(&mut self, cpu: usize, queue: ReceiveQueue, count: u16) {
        for _ in 0..count {
            let Some(id) = self.free_receive_buffers.pop() else { return };
            let message = self.receive_memory.part(id.to_usize() * MESSAGE_BYTES, MESSAGE_BYTES);
            self.with_group(cpu, |group| group.add_receive_buffer(queue, id, message));
        }
    }

    /// Frees the buffers of a destroyed `queue`, whose commands have all ended.
    pub fn reclaim_receive_buffers(&mut self, cpu: usize, queue: ReceiveQueue) {
        let free_buffers = &mut self.free_receive_buffers;
        self.data_plane.with_group(cpu, &mut |group| group.remove_receive_buffers(queue, |id| free_buffers.push(id)));
    }
}
