//! Turns a connection's queued requests into work requests.

use bareib_verbs::{RKey, Remote};

use super::command::{Failure, ResponseContext};
use super::connection::Connection;
use super::data::DataDirection;
use super::request::{AbortMode, OnAcknowledge, Request, RequestState};
use super::send_queue::{QueuePair, SendQueue, TransferKind, WorkRequest};
use super::trace::Tracer;
use super::{ConnectionId, PollGroup, RequestId, Scheduler};
use crate::block::Bytes;
use crate::protocol::{FabricProtocol, ResponseSink};
use crate::table::{Key, Links, List};

/// A segment of this length is signalled without waiting for the end of the batch.
const MIN_SIGNALLED_SEGMENT_BYTES: usize = 32 << 10;

/// Why [`post_requests`] has returned before the queue was empty or the QP full. Each case needs the whole poll group.
#[derive(Clone, Copy)]
enum Interruption {
    /// The first queued request has been aborted, and nothing more is to be posted for it.
    Aborted(RequestId),
    /// The first queued request needs a work request that carries no data.
    NoData(RequestId),
    ChildPosted(RequestId),
    /// A response has been posted while the connection has a barrier.
    OrderedResponse(RequestId),
}

/// Posts a response, after the receive buffer that the initiator's next command may need.
struct ResponsePoster<'a, Q> {
    qp: &'a mut Q,
    receiver: Option<RequestId>,
    message: Bytes,
    id: Option<u64>,
}

impl<Q: QueuePair> ResponseSink for ResponsePoster<'_, Q> {
    #[inline(always)]
    fn send_response(self, response: &[u8], invalidated_key: Option<RKey>) {
        if let Some(request) = self.receiver {
            self.qp.post_receive(request, self.message);
        }
        self.qp.post_send(WorkRequest::Send { response, invalidated_key }, self.id);
    }
}

impl PollGroup {
    /// Posts what a connection has queued, as far as its send queue has free slots.
    #[inline(always)]
    pub fn post_work_requests(&mut self, connection_id: ConnectionId, qp: &mut impl QueuePair) {
        loop {
            let Scheduler { connections, links, spare_requests, tracer, .. } = &mut self.scheduler;
            let connection = &mut connections[connection_id];
            if !connection.send_queue.is_enabled || connection.send_queue.pause_count != 0 {
                return;
            }
            match post_requests(self.requests.as_mut_slice(), connection, links, spare_requests, tracer, qp) {
                None => break,
                Some(Interruption::Aborted(id)) => self.skip_aborted_request(id),
                Some(Interruption::NoData(id)) => self.post_without_data(id, qp),
                Some(Interruption::ChildPosted(id)) => self.notify_parent(id),
                Some(Interruption::OrderedResponse(id)) => {
                    connection.order.handle_request_end(id);
                    self.scheduler.schedule_connection(connection_id);
                }
            }
        }
        let queue = &mut self.scheduler.connections[connection_id].send_queue;
        if qp.get_free_send_slots() != 0
            && let signal @ Some(_) = queue.number_final_signal()
        {
            qp.post_send(WorkRequest::Empty, signal);
        }
    }

    #[cold]
    fn skip_aborted_request(&mut self, id: RequestId) {
        let (scheduler, request) = (&mut self.scheduler, &mut self.requests[id]);
        let queue = &mut scheduler.connections[request.connection].send_queue;
        queue.queued.pop_front(&scheduler.links);
        if request.state == RequestState::ReadyToComplete {
            // Its data may be in flight.
            (request.on_acknowledge, queue.needs_signal) = (OnAcknowledge::Nothing, true);
            queue.await_next_completion(&mut scheduler.links, id, request);
            scheduler.tracer.set_state(id, request, RequestState::TransferToInitiator);
        } else {
            scheduler.runnable.push_back(&mut scheduler.links, id);
        }
    }

    /// Posts a probe, or fetches descriptors, or fails a request whose table has none left.
    #[cold]
    #[inline(never)]
    fn post_without_data(&mut self, id: RequestId, qp: &mut impl QueuePair) {
        let (scheduler, request) = (&mut self.scheduler, &mut self.requests[id]);
        let mut work_request = WorkRequest::Empty;
        if request.transfer != TransferKind::Probe {
            match request.command.data.fetch_descriptors(request.command.message) {
                Some((local, remote)) => {
                    scheduler.counters.tables_fetched += 1;
                    (work_request, request.is_fetching_table) = (WorkRequest::Read { local, remote }, true);
                }
                // Earlier work requests may still be using the request's memory.
                None => request.failure = Some(Failure::ShortTable),
            }
        }
        let queue = &mut scheduler.connections[request.connection].send_queue;
        queue.queued.pop_front(&scheduler.links);
        queue.await_next_completion(&mut scheduler.links, id, request);
        qp.post_send(work_request, queue.number_work_request(true, true));
    }
}

/// The poll group's parts are separate parameters, so that the compiler knows that they do not overlap.
#[inline(never)]
fn post_requests(
    requests: &mut [Request],
    connection: &mut Connection,
    links: &mut Links<RequestId>,
    spare_requests: &mut List<RequestId>,
    tracer: &mut Tracer,
    qp: &mut impl QueuePair,
) -> Option<Interruption> {
    let mut free_slots = qp.get_free_send_slots();
    while free_slots != 0 {
        let id = connection.send_queue.queued.front()?;
        let request = &mut requests[id.to_usize()];
        if request.abort.is_some() && must_skip(request) {
            return Some(Interruption::Aborted(id));
        }
        if request.state == RequestState::TransferToInitiator
            && request.transfer == TransferKind::BeforeResponse
            && request.posted_len == 0
            && free_slots >= 2
            && let Some(remote) = request.command.data.take_contiguous(request.local.size() as u32)
        {
            // The usual read: one RDMA write, and its response directly behind it.
            free_slots -= 1;
            qp.post_send(
                WorkRequest::Write { local: request.local, remote },
                connection.send_queue.number_work_request(false, false),
            );
            tracer.set_state(id, request, RequestState::ReadyToComplete);
        } else if request.state != RequestState::ReadyToComplete {
            free_slots -= 1;
            match post_data(id, request, &mut connection.send_queue, links, qp, free_slots == 0) {
                Err(()) => return Some(Interruption::NoData(id)),
                Ok(Some(TransferKind::BeforeResponse)) => tracer.set_state(id, request, RequestState::ReadyToComplete),
                Ok(Some(TransferKind::LastOfChild)) => {
                    tracer.set_state(id, request, RequestState::Completing);
                    return Some(Interruption::ChildPosted(id));
                }
                Ok(_) => continue,
            }
            if free_slots == 0 {
                break;
            }
        }
        free_slots -= 1;

        let queue = &mut connection.send_queue;
        queue.queued.pop_front(links);
        connection.active_count -= 1;
        let may_signal = queue.queued.is_empty() || free_slots == 0;
        if request.buffers.count == 0 && request.lock_node == 0 && request.on_acknowledge == OnAcknowledge::Nothing {
            tracer.set_state(id, request, RequestState::Posted);
            let signal = queue.number_work_request(false, may_signal);
            post_response(request, connection, qp, Some(id), signal);
        } else {
            tracer.set_state(id, request, RequestState::Completing);
            queue.await_next_completion(links, id, request);
            let signal =
                queue.number_work_request(true, may_signal || request.local.size() >= MIN_SIGNALLED_SEGMENT_BYTES);
            // Without a spare request, the receive buffer is posted at the completion.
            let spare_id = spare_requests.pop_front(links);
            if let Some(spare_id) = spare_id {
                let (receive, message) = (request.receive.take(), request.command.message);
                let spare = &mut requests[spare_id.to_usize()];
                (spare.receive, spare.command.message, spare.state) = (receive, message, RequestState::Posted);
            }
            post_response(&requests[id.to_usize()], connection, qp, spare_id, signal);
        }
        if connection.order.is_active() {
            return Some(Interruption::OrderedResponse(id));
        }
    }
    None
}

#[inline(always)]
fn post_response(
    request: &Request,
    connection: &mut Connection,
    qp: &mut impl QueuePair,
    receiver: Option<RequestId>,
    id: Option<u64>,
) {
    let context =
        ResponseContext { arrival_count: connection.arrival_count, dropped_count: &mut connection.dropped_count };
    let poster = ResponsePoster { qp, receiver, message: request.command.message, id };
    connection.session.build_response(context, &request.command, poster);
}

/// Whether nothing more is to be posted for an aborted request. A transfer that has begun is finished and awaited, since
/// the HCA may be using its memory.
#[cold]
fn must_skip(request: &mut Request) -> bool {
    if request.state == RequestState::ReadyToComplete {
        return request.abort == Some(AbortMode::Silent);
    }
    request.transfer = TransferKind::Awaited;
    request.posted_len == 0
}

/// Posts the next RDMA operation of the first queued request. Returns its kind if that was its last one, or `Err` if it has
/// no descriptor to use.
#[inline(always)]
fn post_data(
    id: RequestId,
    request: &mut Request,
    queue: &mut SendQueue,
    links: &mut Links<RequestId>,
    qp: &mut impl QueuePair,
    is_last_slot: bool,
) -> Result<Option<TransferKind>, ()> {
    let (kind, command) = (request.transfer, &mut request.command);
    if kind == TransferKind::Probe {
        return Err(());
    }
    let (direction, total_len) = (command.data.direction(), request.local.size() as u32);
    let (local, remote) = match (request.posted_len == 0).then(|| command.data.take_contiguous(total_len)).flatten() {
        Some(remote) => (request.local, remote),
        None => take_piece(request).ok_or(())?,
    };
    request.posted_len += local.size() as u32;
    let is_complete = request.posted_len == total_len;
    let signal = if !is_complete || kind == TransferKind::BeforeResponse {
        queue.number_work_request(false, is_last_slot)
    } else {
        queue.queued.pop_front(links);
        queue.await_next_completion(links, id, request);
        let is_long = request.local.size() >= MIN_SIGNALLED_SEGMENT_BYTES;
        queue.number_work_request(true, is_last_slot || is_long || queue.queued.is_empty())
    };
    match direction {
        DataDirection::ToInitiator => qp.post_send(WorkRequest::Write { local, remote }, signal),
        DataDirection::FromInitiator => qp.post_send(WorkRequest::Read { local, remote }, signal),
    }
    Ok(is_complete.then_some(kind))
}

/// Returns the next part of a segment that spans several descriptors.
#[inline(never)]
fn take_piece(request: &mut Request) -> Option<(Bytes, Remote)> {
    let (_, unposted) = request.local.split(request.posted_len as usize);
    let (remote, len) = request.command.data.take_remote(request.command.message, unposted.size() as u32)?;
    Some((unposted.part(0, len as usize), remote))
}
