//! Receive buffers. Each belongs to one request at a time, whose ID is that of its work request.

use super::request::RequestState;
use super::{ConnectionId, PollGroup, RequestId};
use crate::block::Bytes;
use crate::table::key;

key! {
    /// Identifies a receive buffer within the target.
    ReceiveBufferId
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiveQueue {
    /// The poll group's SRQ on the card with this index.
    Shared(u8),
    /// A connection's own.
    Dedicated(ConnectionId),
}

#[derive(Clone, Copy)]
pub struct ReceiveBuffer {
    pub(super) queue: ReceiveQueue,
    id: ReceiveBufferId,
    /// Whether [`PollGroup::repost_receives`] has found it in its queue.
    is_in_queue: bool,
}

impl PollGroup {
    /// Adds a buffer for `queue`. It is posted by the next [`repost_receives`](Self::repost_receives).
    pub fn add_receive_buffer(&mut self, queue: ReceiveQueue, id: ReceiveBufferId, message: Bytes) {
        let scheduler = &mut self.scheduler;
        let Some(request) = scheduler.reserved_requests.pop_front(&scheduler.links) else {
            unreachable!("a poll group reserves a request for every receive buffer of the target")
        };
        let request = &mut self.requests[request];
        request.receive = Some(ReceiveBuffer { queue, id, is_in_queue: false });
        (request.command.message, request.state) = (message, RequestState::Posted);
        scheduler.receive_buffer_count += 1;
    }

    /// Passes each buffer of a destroyed `queue`, whose commands have all ended, to `free_buffer`.
    pub fn remove_receive_buffers(&mut self, queue: ReceiveQueue, mut free_buffer: impl FnMut(ReceiveBufferId)) {
        let scheduler = &mut self.scheduler;
        for (id, request) in self.requests.iter_mut() {
            if let Some(buffer) = request.receive.take_if(|buffer| buffer.queue == queue) {
                debug_assert_eq!(request.state, RequestState::Posted);
                request.state = RequestState::Free;
                scheduler.reserved_requests.push_front(&mut scheduler.links, id);
                scheduler.receive_buffer_count -= 1;
                free_buffer(buffer.id);
            }
        }
    }

    /// Records that a request's buffer is in its queue, for the next [`repost_receives`](Self::repost_receives).
    pub fn mark_receive_posted(&mut self, id: RequestId) {
        self.requests[id].receive.iter_mut().for_each(|buffer| buffer.is_in_queue = true);
    }

    /// Posts the idle buffers of `queue` that were not marked. Destroying a QP drops its unpolled SRQ completions.
    pub fn repost_receives(&mut self, queue: ReceiveQueue) {
        let scheduler = &mut self.scheduler;
        debug_assert!(scheduler.unposted_requests.is_empty());
        for (id, request) in self.requests.iter_mut() {
            if let Some(buffer) = &mut request.receive
                && buffer.queue == queue
                && !core::mem::take(&mut buffer.is_in_queue)
                && request.state == RequestState::Posted
            {
                scheduler.unposted_requests.push_back(&mut scheduler.links, id);
            }
        }
    }

    /// Returns a buffer that must be posted to its queue.
    #[inline(always)]
    pub fn pop_unposted_receive(&mut self) -> Option<(RequestId, ReceiveQueue, Bytes)> {
        loop {
            let id = self.scheduler.unposted_requests.pop_front(&self.scheduler.links)?;
            let request = &self.requests[id];
            match request.receive?.queue {
                // A QP in the error state would flush it straight back.
                ReceiveQueue::Dedicated(connection) if !self.scheduler.connections[connection].is_open() => {}
                queue => return Some((id, queue, request.command.message)),
            }
        }
    }

    /// Processes a receive completion, with a message of `len` bytes.
    #[inline(always)]
    pub fn handle_receive(&mut self, connection_id: ConnectionId, id: RequestId, len: u32) {
        let request = &mut self.requests[id];
        debug_assert_eq!(request.state, RequestState::Posted);
        self.scheduler.start_command(id, request, connection_id, len);
        self.run_family_work(id);
    }

    /// Whether the control plane holds more than half of the SRQ that a request came from.
    pub fn is_srq_crowded(&self, id: RequestId) -> bool {
        let Some(ReceiveBuffer { queue: queue @ ReceiveQueue::Shared(_), .. }) = self.requests[id].receive else {
            return false;
        };
        let iter_members = || self.requests.values().filter(|other| other.receive.is_some_and(|it| it.queue == queue));
        2 * iter_members().filter(|other| other.state == RequestState::InControl).count() > iter_members().count()
    }
}
