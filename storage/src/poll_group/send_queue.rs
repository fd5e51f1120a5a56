//! A connection's send queue. Requests join it during a batch, and it is posted once at the end of the batch.
//!
//! Work requests complete in order, so a signalled one completes all before it. A work request's ID is its sequence
//! number.

use core::ops::ControlFlow::Break;

use bareib_verbs::{RKey, Remote};

use super::request::{OnAcknowledge, Request, RequestState, Transition};
use super::{ConnectionId, PollGroup, RequestId, Scheduler};
use crate::block::Bytes;
use crate::table::{Links, List};

/// The number of WQEs in a send queue.
pub const SEND_QUEUE_DEPTH: u32 = 128;
/// At least one in this many work requests is signalled, so a full send queue always has a completion coming.
const MAX_SIGNAL_INTERVAL: u64 = SEND_QUEUE_DEPTH as u64 / 2;

pub enum WorkRequest<'a> {
    Write {
        local: Bytes,
        remote: Remote,
    },
    Read {
        local: Bytes,
        remote: Remote,
    },
    /// An RDMA write of 0 bytes.
    Empty,
    Send {
        response: &'a [u8],
        invalidated_key: Option<RKey>,
    },
}

/// A connection's QP. If it refuses a work request, it ignores the rest, and its owner closes the connection.
pub trait QueuePair {
    fn get_free_send_slots(&self) -> usize;
    /// Posts a work request, which is signalled if it has an `id`.
    fn post_send(&mut self, work_request: WorkRequest<'_>, id: Option<u64>);
    /// Posts `buffer` to the QP's receive queue or SRQ.
    fn post_receive(&mut self, id: RequestId, buffer: Bytes);
}

/// What a queued request posts, and what follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TransferKind {
    /// Its segment, whose completion it awaits.
    Awaited,
    /// The last segment of a read, and then its response.
    BeforeResponse,
    /// The segment of a child request, which its parent need not await.
    LastOfChild,
    /// An empty RDMA write.
    Probe,
}

#[derive(Default)]
pub struct SendQueue {
    /// Whether the connection is open and its QP is in RTS.
    pub(super) is_enabled: bool,
    /// Whether the connection is in the list of those that have something to post.
    is_scheduled: bool,
    /// Whether a request awaits a work request that no signalled one follows yet.
    pub(super) needs_signal: bool,
    /// Whether a signalled work request is to follow everything that is queued.
    is_fence_requested: bool,
    /// The number of requests that hold it until the control plane has seen them.
    pub(super) pause_count: u16,
    /// Requests with something to post.
    pub(super) queued: List<RequestId>,
    /// Requests that await a completion, in the order of their sequence numbers.
    in_flight: List<RequestId>,
    posted_sequence: u64,
    signalled_sequence: u64,
    fence_sequence: u64,
    pub(super) completed_sequence: u64,
}

impl SendQueue {
    /// Numbers the next work request, and returns its ID if it is to be signalled.
    #[inline(always)]
    pub(super) fn number_work_request(&mut self, is_awaited: bool, may_signal: bool) -> Option<u64> {
        self.posted_sequence += 1;
        self.needs_signal |= is_awaited;
        if may_signal && self.needs_signal || self.posted_sequence - self.signalled_sequence >= MAX_SIGNAL_INTERVAL {
            (self.signalled_sequence, self.needs_signal) = (self.posted_sequence, false);
            return Some(self.posted_sequence);
        }
        None
    }

    /// Makes a request wait for the completion of the next work request.
    #[inline(always)]
    pub(super) fn await_next_completion(&mut self, links: &mut Links<RequestId>, id: RequestId, request: &mut Request) {
        request.sequence = self.posted_sequence + 1;
        self.in_flight.push_back(links, id);
    }

    /// Numbers an empty RDMA write if a request or a fence needs a completion that nothing else will bring.
    #[inline(always)]
    pub(super) fn number_final_signal(&mut self) -> Option<u64> {
        if core::mem::take(&mut self.is_fence_requested) {
            (self.fence_sequence, self.needs_signal) = (self.posted_sequence + 1, true);
        }
        if self.needs_signal { self.number_work_request(true, true) } else { None }
    }

    pub(super) fn awaits_completion(&self) -> bool {
        self.signalled_sequence > self.completed_sequence
    }

    pub(super) fn is_fencing(&self) -> bool {
        self.is_fence_requested || self.fence_sequence > self.completed_sequence
    }

    pub(super) fn has_requests(&self) -> bool {
        !(self.queued.is_empty() && self.in_flight.is_empty())
    }

    pub(super) fn iter_requests<'a>(&self, links: &'a Links<RequestId>) -> impl Iterator<Item = RequestId> + use<'a> {
        self.in_flight.iter(links).chain(self.queued.iter(links))
    }

    pub(super) fn take_requests(&mut self) -> [List<RequestId>; 2] {
        [&mut self.in_flight, &mut self.queued].map(core::mem::take)
    }
}

impl Scheduler {
    /// Has a connection's send queue and task order serviced at the end of the batch.
    #[inline(always)]
    pub(super) fn schedule_connection(&mut self, id: ConnectionId) {
        let connection = &mut self.connections[id];
        if !connection.send_queue.is_scheduled && connection.is_open() {
            connection.send_queue.is_scheduled = true;
            self.scheduled_connections.push_back(&mut self.scheduled_links, id);
        }
    }

    #[inline(always)]
    fn enqueue_request(&mut self, id: RequestId, request: &Request, state: RequestState) -> Transition {
        let queue = &mut self.connections[request.connection].send_queue;
        queue.queued.push_back(&mut self.links, id);
        if !queue.is_scheduled {
            self.schedule_connection(request.connection);
        }
        Break(state)
    }

    /// Transfers all of `request.local`, which does not exceed the initiator's buffer.
    #[inline(always)]
    pub(super) fn queue_transfer(
        &mut self,
        id: RequestId,
        request: &mut Request,
        state: RequestState,
        kind: TransferKind,
    ) -> Transition {
        (request.posted_len, request.transfer) = (0, kind);
        self.enqueue_request(id, request, state)
    }

    #[inline(always)]
    pub(super) fn queue_response(&mut self, id: RequestId, request: &Request) -> Transition {
        self.enqueue_request(id, request, RequestState::ReadyToComplete)
    }
}

impl PollGroup {
    /// Returns a connection for which [`post_work_requests`](Self::post_work_requests) is due.
    #[inline(always)]
    pub fn pop_scheduled_connection(&mut self) -> Option<ConnectionId> {
        let scheduler = &mut self.scheduler;
        let id = scheduler.scheduled_connections.pop_front(&scheduler.scheduled_links)?;
        let connection = &mut scheduler.connections[id];
        connection.send_queue.is_scheduled = false;
        if connection.order.is_active() {
            self.release_delayed_requests(id);
        }
        Some(id)
    }

    /// Processes the successful completion of the work request with the ID `sequence`, and of all before it.
    #[inline(never)]
    pub fn handle_send_completion(&mut self, connection_id: ConnectionId, sequence: u64) {
        let connection = &mut self.scheduler.connections[connection_id];
        // A closing connection's requests end together, when it is detached.
        if !connection.is_open() {
            return;
        }
        let queue = &mut connection.send_queue;
        self.scheduler.has_progress |= queue.fence_sequence > queue.completed_sequence;
        queue.completed_sequence = sequence;
        if !queue.queued.is_empty() || queue.is_fence_requested {
            self.scheduler.schedule_connection(connection_id);
        }
        // Only posting adds to the list, and nothing here posts.
        let mut in_flight = self.scheduler.connections[connection_id].send_queue.in_flight;
        while let Some(id) = in_flight.front() {
            let (scheduler, request) = (&mut self.scheduler, &mut self.requests[id]);
            if request.sequence > sequence {
                break;
            }
            in_flight.pop_front(&scheduler.links);
            if request.state == RequestState::Completing {
                if request.on_acknowledge != OnAcknowledge::Nothing {
                    scheduler.handle_acknowledgement(request);
                }
                let state = scheduler.release_request(id, request);
                scheduler.tracer.set_state(id, request, state);
            } else if request.is_fetching_table {
                request.is_fetching_table = false;
                let _ = scheduler.enqueue_request(id, request, request.state);
            } else {
                self.process_request(id);
            }
        }
        self.scheduler.connections[connection_id].send_queue.in_flight = in_flight;
    }

    /// Has a signalled work request follow everything that the connection has queued. If the initiator has gone, it
    /// fails and closes the connection.
    pub fn fence_connection(&mut self, id: ConnectionId) {
        let connection = &mut self.scheduler.connections[id];
        connection.send_queue.is_fence_requested |= connection.send_queue.is_enabled || !connection.is_open();
        self.scheduler.schedule_connection(id);
    }
}

impl Scheduler {
    #[cold]
    fn handle_acknowledgement(&mut self, request: &Request) {
        match request.on_acknowledge {
            OnAcknowledge::Nothing => {}
            OnAcknowledge::ConsumeLoss => self.mark_losses_reported(request),
            OnAcknowledge::CloseConnection => {
                self.close_connection(request.connection, self.connections[request.connection].close_reason);
            }
        }
    }
}
